"""Name the table of each file that is only a query, as its project does."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

from downriver.model.errors import InputError
from downriver.model.names import leaf_of
from downriver.sources.sql_folder.scripts import Script

# Where each table has a folder of its own, the file's name says nothing.
GENERIC_NAMES = {"query", "view", "select", "model", "main", "index"}
FILE_ENDINGS = {"sql", "ddl", "dml", "hql", "bql", "psql", "pgsql", "tsql", "mysql"}
WRAPPERS = {"j2", "jinja", "jinja2", "tpl", "tmpl", "gz", "zst"}
TABLE_FILE = "query.sql"
FIELDS = ("database", "schema", "table")
MAX_PARTS = len(FIELDS)
MIN_AGREEING = 2

Parts = tuple[str, ...]
Scripts = Sequence[tuple[PurePosixPath, Script]]
Layout = tuple[bool, int]
"""Whether a file's folder is its table's own, and how many parts its path has."""


class PathNames:
    """The names that paths give to tables: by the user's patterns, or as the SQL itself shows."""

    def __init__(
        self, patterns: Iterable[str], scripts: Scripts, schema_files: Iterable[PurePosixPath]
    ) -> None:
        self._patterns = [_compiled(pattern) for pattern in patterns]
        self._qualifiers = _qualifiers_in_use(scripts)
        for path in schema_files:
            layout, parts = _layout(path.with_name(TABLE_FILE))
            if len(parts) >= MAX_PARTS:
                self._qualifiers.setdefault(layout, (MAX_PARTS, ()))

    def by_pattern(self, path: PurePosixPath) -> Parts:
        for pattern in self._patterns:
            if found := pattern.search(path.as_posix()):
                return tuple(filter(None, map(found.groupdict().get, FIELDS)))
        return ()

    def by_layout(self, path: PurePosixPath) -> Parts:
        layout, parts = _layout(path)
        length, prefix = self._qualifiers.get(layout, (0, ()))
        return (*prefix, *parts[-length:]) if length > 1 else ()

    def of_folder(self, path: PurePosixPath) -> Parts:
        """Name the table in whose own folder a file lies, if the paths give it in full."""
        query = path.with_name(TABLE_FILE)
        name = self.by_pattern(query) or self.by_layout(query)
        return name if name[-1:] == path.parent.parts[-1:] else ()


def name_queries(scripts: Scripts, names: PathNames) -> None:
    """Make a view of each file that is a query."""
    for path, script in scripts:
        # Such projects run each file in its table's own database and schema.
        if len(name := names.of_folder(path)) == MAX_PARTS:
            script.read_in(*name[:2])
    steps = [step for _, script in scripts for step in script.steps]
    written = {table for step in steps for table in step.targets}
    unmade = {table for step in steps for table in step.tables.reads} - written
    unnamed, own_reads = [], []
    for path, script in scripts:
        if script.result is None:
            continue
        in_table_folder = names.of_folder(path)
        if name := names.by_pattern(path) or (in_table_folder if _layout(path)[0][0] else ()):
            script.make_view(name, None)
        elif not in_table_folder:
            unnamed.append((path, script))
            own_reads.append(script.result.tables.reads)
    short = _model_names([path for path, _ in unnamed])
    if unnamed and not unnamed[0][1].parser.default_schema:
        short = _with_schemas(short, own_reads, unmade)
    read = {table.lower() for table in unmade}
    leaves = set(map(leaf_of, read))
    for (path, script), name, reads in zip(unnamed, short, own_reads, strict=True):
        # A query of no table may only call a function, so it takes a reader to make it a view.
        if reads or name[-1].lower() in leaves:
            is_read = ".".join(name).lower() in read
            script.make_view(name if is_read else names.by_layout(path) or name, written)


def _compiled(pattern: str) -> re.Pattern[str]:
    """Turn `{schema}/*/{table}.sql` into an expression that matches the end of a path."""
    pieces = re.split(r"(\{[^{}]*\}|\*)", pattern)
    fields = [piece[1:-1] for piece in pieces[1::2] if piece != "*"]
    if sorted(fields) not in (sorted(FIELDS[start:]) for start in range(MAX_PARTS)):
        raise InputError(
            f"the table pattern {pattern!r} needs {{table}} once. "
            "It may also have {schema}, or {schema} and {database}"
        )
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = ["[^/]*" if p == "*" else f"(?P<{p[1:-1]}>[^/]+?)" for p in pieces[1::2]]
    return re.compile(rf"(?:\A|/){''.join(pieces)}\Z")


def _layout(path: PurePosixPath) -> tuple[Layout, Parts]:
    folders, own = _as_name(path)
    return (len(folders) < len(path.parent.parts), len(folders + own)), folders + own


def _qualifiers_in_use(scripts: Scripts) -> dict[Layout, tuple[int, Parts]]:
    """Find how many of a path's parts the SQL names its table by, and what it puts before them.

    A file that reads a table named like its own path shows nothing, since that may be its source.
    """
    readers: defaultdict[Parts, set[tuple[Parts, PurePosixPath | None]]] = defaultdict(set)
    for path, script in scripts:
        for step in script.steps:
            for table in (*step.tables.reads, *step.targets):
                parts = tuple(table.split("."))
                reader = None if table in step.targets else path
                for start in range(max(len(parts) - 1, 1)):
                    readers[_lower(parts[start:])].add((parts[:start], reader))
    written = {table.lower() for _, s in scripts for step in s.steps for table in step.targets}
    found: defaultdict[Layout, set[tuple[int, Parts]]] = defaultdict(set)
    for path, script in scripts:
        layout, parts = _layout(path)
        for length in range(1, min(len(parts), MAX_PARTS) + 1):
            name = _lower(parts[-length:])
            uses = readers.get(name, ())
            is_about_it = layout[0] or (script.result and ".".join(name) not in written)
            if is_about_it and (layout[0] or all(reader != path for _, reader in uses)):
                found[layout] |= {(length, prefix) for prefix, reader in uses if reader != path}
    return {layout: _fullest(uses) for layout, uses in found.items() if uses}


def _fullest(uses: Collection[tuple[int, Parts]]) -> tuple[int, Parts]:
    length = max(length for length, _ in uses)
    prefixes = {prefix for used, prefix in uses if used == length and prefix}
    return length, prefixes.pop() if len(prefixes) == 1 else ()


def _model_names(paths: Sequence[PurePosixPath]) -> list[tuple[str, ...]]:
    """Name each file's view, with as many of its folders as tell it from the others."""
    split = [_as_name(path) for path in paths]
    choices = {
        (folders, own): [folders[start:] + own for start in range(len(folders), -1, -1)]
        for folders, own in split
    }
    uses = Counter(name for names in choices.values() for name in names)
    shortest = {
        path: next((n for n in names if uses[n] == 1), names[-1]) for path, names in choices.items()
    }
    return [shortest[path][-MAX_PARTS:] for path in split]


def _as_name(path: PurePosixPath) -> tuple[Parts, Parts]:
    """Split a path into its folders and the dotted parts of the file's own name."""
    folders, own = path.parent.parts, [part for part in path.name.split(".") if part]
    while len(own) > 1 and own[-1].lower() in FILE_ENDINGS | WRAPPERS:
        own.pop()
    if folders and ".".join(own).lower() in GENERIC_NAMES:
        return folders[:-1], folders[-1:]
    return folders, tuple(own)


def _with_schemas(
    names: Sequence[Parts], own_reads: Sequence[Collection[str]], unmade: Collection[str]
) -> list[Parts]:
    """Complete each view's name with the schema under which several such views are read.

    `unmade` are the tables that are read and not written. One match may be chance, and a file
    that reads its own name in some schema shows that schema to hold sources.
    """
    qualifiers: defaultdict[Parts, set[Parts]] = defaultdict(set)
    for table in unmade:
        parts = tuple(table.split("."))
        for length in range(len(parts)):
            qualifiers[_lower(parts[length:])].add(parts[:length])
    found = [qualifiers[_lower(name)] for name in names]
    of_sources = {
        qualifier
        for name, reads, candidates in zip(names, own_reads, found, strict=True)
        for qualifier in candidates
        if ".".join((*qualifier, *name)).lower() in map(str.lower, reads)
    }
    # The branches of one template have one name, and one vote.
    by_name = dict(zip(names, found, strict=True))
    votes = Counter(qualifier for each in by_name.values() for qualifier in each - of_sources)
    agreed = {qualifier for qualifier, count in votes.items() if count >= MIN_AGREEING}

    def completed(name: Parts) -> Parts:
        options = by_name[name] & agreed or agreed
        is_clear = len(options) == len(name) == 1 and () not in by_name[name]
        return (*min(options), *name) if is_clear else name

    return list(map(completed, names))


def _lower(name: Parts) -> Parts:
    return tuple(part.lower() for part in name)
