"""One file's statements, each with the tables that it touches."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sqlglot import exp

from downriver.sources.base import Notice, Rejected, rejected
from downriver.sql import (
    UNCLOSED_COMMENT,
    UNCLOSED_QUOTE,
    SqlLineage,
    Statement,
    analysis_of,
    split_statements,
    sql_behaviour,
    sql_lineage,
)

# MERGED sources.sql_folder.scripts

SEPARATOR = ";\n\n"
LONGEST_UNPARSED = 200_000
LONG_ROWS = 2_000
TOO_LONG = "millions of characters long, or holds a quote that is never closed"

ROWS_HEADER = re.compile(r"(?:insert|replace)\s[^';]{1,20000}?\bvalues\b", re.IGNORECASE)
SUBQUERY = re.compile(r"\(\s*+(?:select|with)\b", re.IGNORECASE)

# Each replaces the last one that began in the same way.
SESSION_STATEMENT = re.compile(
    r"use\s+(?:database|catalog|schema|role|warehouse)\b|use\b"
    r"|set\s+(?:session\s+|local\s+)?search_path\b|declare\s+\S+",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    line: int
    text: str
    session: tuple[str, ...]
    """The file's earlier statements that decide what its names mean, such as USE."""
    kind: str
    tables: SqlLineage

    @property
    def targets(self) -> tuple[str, ...]:
        return self.tables.writes

    @property
    def creates(self) -> bool:
        return self.kind in ("create", "view")


@dataclass
class Script:
    steps: list[Step] = field(default_factory=list)
    problems: list[Rejected | Notice] = field(default_factory=list)

    @property
    def is_faulty(self) -> bool:
        return any(isinstance(problem, Rejected) for problem in self.problems)


@dataclass(frozen=True)
class Parser:
    dialect: str | None
    default_database: str | None
    default_schema: str | None

    def script(self, lines: Iterable[str], label: str) -> Script:
        script = Script()
        session: dict[str, str] = {}
        last_shape = None
        for statement in _without_repeated_rows(split_statements(lines, self.dialect)):
            where = f"{label}:{statement.line}"
            if statement.is_cut_short:
                script.problems.append(rejected(where, TOO_LONG))
                continue
            did = sql_behaviour(statement.text, self.dialect)
            if did.error in (UNCLOSED_QUOTE, UNCLOSED_COMMENT):
                reason = f"{did.error}, so the file is not read from here on"
                script.problems.append(rejected(where, reason))
                continue
            if did.error:
                # Unless it is enormous, it stays for the tables that its words plainly name.
                script.problems.append(rejected(where, did.error))
                if len(statement.text) > LONGEST_UNPARSED:
                    continue
            # A dump repeats one INSERT for every row.
            if did.lineage_key == last_shape:
                continue
            last_shape = did.lineage_key
            step = self.step(statement.line, statement.text, tuple(session.values()))
            if step.tables.reads or step.targets or step.tables.drops:
                script.steps.append(step)
            elif setting := SESSION_STATEMENT.match(statement.text):
                key = " ".join(setting[0].lower().split())
                session.pop(key, None)
                session[key] = statement.text
        return script

    def step(self, line: int, text: str, session: tuple[str, ...]) -> Step:
        tables = sql_lineage(
            SEPARATOR.join([*session, text]),
            dialect=self.dialect,
            default_database=self.default_database,
            default_schema=self.default_schema,
        )
        return Step(line, text, session, analysis_of(text, self.dialect).kind, tables)


def _without_repeated_rows(statements: Iterable[Statement]) -> Iterator[Statement]:
    """A dump repeats one INSERT for every row or batch of rows. Long ones are slow to analyse."""
    last_header = None
    for statement in statements:
        text = statement.text
        header = ROWS_HEADER.match(text)
        is_only_rows = text.endswith(")") and ";\n" not in text and not SUBQUERY.search(text)
        if not (header and header[0] == last_header and is_only_rows and len(text) > LONG_ROWS):
            yield statement
        last_header = header[0] if header else None


# MERGED sources.sql_folder.recipes
# Sorting a file's statements by the lasting table that they write.

Recipe = list[Step]
"""All that one file does to one table, with the scratch tables that it takes on the way."""


def recipes_of(steps: Sequence[Step]) -> dict[str, Recipe]:
    scratch, clean_ups = _scratch_tables(steps)
    filling: dict[str, list[Step]] = {}
    wanted: defaultdict[str, set[Step]] = defaultdict(set)
    for step in steps:
        used = [*step.tables.reads, *(() if step.creates else step.targets)]
        needed = list(dict.fromkeys([*(s for table in used for s in filling.get(table, ())), step]))
        filling |= {table: needed for table in step.targets if table in scratch}
        if target := next((table for table in step.targets if table not in scratch), None):
            wanted[target].update(needed)
    position = {step: index for index, step in enumerate(steps)}
    return {
        table: sorted(used | _clean_ups_for(used, clean_ups), key=position.__getitem__)
        for table, used in wanted.items()
    }


def as_one_script(recipes: Iterable[Recipe]) -> str:
    """A USE cannot be taken back, so the files without one go first. Then definitions do."""
    texts: list[str] = []
    session: tuple[str, ...] = ()
    for recipe in sorted(recipes, key=lambda r: (bool(r[0].session), not _defines(r))):
        for step in recipe:
            texts += [*(step.session if step.session != session else ()), step.text]
            session = step.session
    return SEPARATOR.join(texts)


def _defines(recipe: Recipe) -> bool:
    return any(step.creates and not step.tables.temporary for step in recipe)


def _scratch_tables(steps: Sequence[Step]) -> tuple[set[str], dict[str, Step]]:
    """The tables that do not outlast the file, and the DROP of each that is not temporary."""
    temporary = {table for step in steps for table in step.tables.temporary}
    made: set[str] = set()
    # A table that is made and dropped but never used is a migration with its undoing.
    served: set[str] = set()
    removed: dict[str, Step] = {}
    for step in steps:
        renamed_from = {old for old, _ in step.tables.renames}
        renamed_to = {new for _, new in step.tables.renames}
        served |= renamed_to | made.intersection(step.tables.reads)
        made |= renamed_to.union(step.targets if step.creates else ())
        for table in step.targets:
            removed.pop(table, None)
        gone = (renamed_from - renamed_to).union(step.tables.drops)
        removed |= dict.fromkeys(gone & served, step)
    drops = {t: step for t, step in removed.items() if t not in temporary and step.kind == "drop"}
    return temporary | removed.keys(), drops


def _clean_ups_for(steps: Iterable[Step], clean_ups: dict[str, Step]) -> set[Step]:
    return {clean_ups[table] for step in steps for table in step.targets if table in clean_ups}


# MERGED sources.sql_folder.qualifiers
# The schema that bare queries are saved to, going by how other files read them.

Parts = tuple[str, ...]

MIN_AGREEING = 2


def as_read(
    names: Sequence[Parts], own_reads: Sequence[Collection[str]], unmade: Collection[str]
) -> list[Parts]:
    """Each file's name, completed by a qualifier under which several such files are read.

    `unmade` are the tables that are read and not written. One match may be chance, and a file
    that reads its own name in some schema shows that schema to hold sources.
    """
    qualifiers: defaultdict[Parts, set[Parts]] = defaultdict(set)
    for table in unmade:
        parts = tuple(table.split("."))
        for length in range(len(parts)):
            qualifiers[_folded(parts[length:])].add(parts[:length])
    found = [qualifiers[_folded(name)] for name in names]
    of_sources = {
        qualifier
        for name, reads, candidates in zip(names, own_reads, found, strict=True)
        for qualifier in candidates
        if ".".join((*qualifier, *name)).lower() in map(str.lower, reads)
    }
    votes = Counter(qualifier for candidates in found for qualifier in candidates - of_sources)
    agreed = {qualifier for qualifier, count in votes.items() if count >= MIN_AGREEING}
    return [
        name if () in candidates else _completed(name, candidates & agreed or agreed)
        for name, candidates in zip(names, found, strict=True)
    ]


def _completed(name: Parts, qualifiers: set[Parts]) -> Parts:
    if len(qualifiers) != 1:
        return name
    (qualifier,) = qualifiers
    return (*qualifier, *name) if len(name) == 1 else name


def _folded(name: Parts) -> Parts:
    return tuple(part.lower() for part in name)


# MERGED sources.sql_folder.models
# A file that is one bare query defines a view, named after the file.

# Where each table has a folder of its own, the file's name says nothing.
GENERIC_NAMES = {"query", "view", "select", "model", "main", "index"}
FILE_ENDINGS = {"sql", "ddl", "dml", "hql", "bql", "psql", "pgsql", "tsql", "mysql"}
WRAPPERS = {"j2", "jinja", "jinja2", "tpl", "tmpl", "gz", "zst"}
MAX_PARTS = 3


def name_models(scripts: Sequence[tuple[PurePosixPath | None, Script]], parser: Parser) -> None:
    """Makes a view of each file that is one query. SQL that is not from a file has no path."""
    steps = [step for _, script in scripts for step in script.steps]
    written = {table for step in steps for table in step.targets}
    queries = [(path, script) for path, script in scripts if path and _is_one_query(script)]
    names = _model_names([path for path, _ in queries])
    if not parser.default_schema:
        unmade = {table for step in steps for table in step.tables.reads} - written
        names = as_read(names, [script.steps[0].tables.reads for _, script in queries], unmade)
    for (_, script), name in zip(queries, names, strict=True):
        if model := _as_model(script.steps[0], name, parser, written):
            script.steps = [model]


def _is_one_query(script: Script) -> bool:
    return len(script.steps) == 1 and script.steps[0].kind == "select"


def _model_names(paths: Sequence[PurePosixPath]) -> list[tuple[str, ...]]:
    """Each file's name, after as many of its folders as tell it from the others."""
    paths_as_names = [_as_name(path) for path in paths]
    endings = Counter(
        folders[len(folders) - depth :] + own
        for folders, own in set(paths_as_names)
        for depth in range(len(folders) + 1)
    )
    names = []
    for folders, own in paths_as_names:
        choices = [folders[len(folders) - depth :] + own for depth in range(len(folders) + 1)]
        name = next((choice for choice in choices if endings[choice] == 1), choices[-1])
        names.append(name[-MAX_PARTS:])
    return names


def _as_model(
    query: Step, name: Sequence[str], parser: Parser, written: Collection[str]
) -> Step | None:
    """None where the file is named after a table that it reads or that other SQL writes."""
    for quoted in (None, True):
        parts = [exp.to_identifier(part, quoted).sql(parser.dialect) for part in name]
        header = f"CREATE VIEW {'.'.join(parts)} AS\n"
        if not sql_behaviour(f"{header}SELECT 1", parser.dialect).error:
            break
    view = parser.step(query.line, header + query.text, query.session)
    is_new = all(table not in written and table not in query.tables.reads for table in view.targets)
    return view if view.targets and is_new else None


def _as_name(path: PurePosixPath) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folders, and the dotted parts of the file's own name."""
    folders, own = path.parent.parts, [part for part in path.name.split(".") if part]
    while len(own) > 1 and own[-1].lower() in FILE_ENDINGS | WRAPPERS:
        own.pop()
    if folders and ".".join(own).lower() in GENERIC_NAMES:
        return folders[:-1], folders[-1:]
    return folders, tuple(own)
