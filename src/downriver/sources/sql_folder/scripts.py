"""Split SQL files into statements, and group the statements by the table that they write."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from sqlglot import exp

from downriver.sql import (
    UNCLOSED_COMMENT,
    UNCLOSED_QUOTE,
    SqlLineage,
    Statement,
    analysis_of,
    split_statements,
    sql_lineage,
)

SEPARATOR = ";\n\n"
MAX_UNPARSED_LENGTH = 200_000
MIN_SKIPPED_LENGTH = 2_000
TOO_LONG = "millions of characters long, or holds a quote that is never closed"

ROWS_HEADER = re.compile(r"(?:insert|replace)\s[^';]{1,20000}?\bvalues\b", re.IGNORECASE)
SUBQUERY = re.compile(r"\(\s*+(?:select|with)\b", re.IGNORECASE)

# Each replaces the last one that began in the same way.
SESSION_STATEMENT = re.compile(
    r"use\s+(?:database|catalog|schema|role|warehouse)\b|use\b"
    r"|set\s+(?:session\s+|local\s+)?search_path\b|declare\s+\S+",
    re.IGNORECASE,
)

# Where each table has a folder of its own, the file's name says nothing.
GENERIC_NAMES = {"query", "view", "select", "model", "main", "index"}
FILE_ENDINGS = {"sql", "ddl", "dml", "hql", "bql", "psql", "pgsql", "tsql", "mysql"}
WRAPPERS = {"j2", "jinja", "jinja2", "tpl", "tmpl", "gz", "zst"}
MAX_PARTS = 3
MIN_AGREEING = 2

Parts = tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One statement, with the tables that it touches."""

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


TableSteps = list[Step]
"""All that one file does to one table, with the scratch tables that it uses on the way."""


class BadStatement(NamedTuple):
    line: int
    reason: str
    is_left_out: bool


@dataclass
class Script:
    steps: list[Step] = field(default_factory=list)
    errors: list[BadStatement] = field(default_factory=list)


@dataclass(frozen=True)
class Parser:
    dialect: str | None
    default_database: str | None
    default_schema: str | None
    keeps_repeats: bool
    """Whether to keep a statement that differs from the last only in values, as a dump's do."""

    def script(self, lines: Iterable[str]) -> Script:
        script = Script()
        session: dict[str, str] = {}
        last_key, last_step = None, None
        statements = split_statements(lines, self.dialect)
        for statement in statements if self.keeps_repeats else _without_repeated_rows(statements):
            line, text = statement.line, statement.text
            if statement.is_cut_short:
                script.errors.append(BadStatement(line, TOO_LONG, True))
                continue
            analysis = analysis_of(text, self.dialect)
            if error := analysis.error:
                is_unclosed = error in (UNCLOSED_QUOTE, UNCLOSED_COMMENT)
                error += ", so the file is not read from here on" if is_unclosed else ""
                # Unless it is enormous, it stays for the tables that its words plainly name.
                is_left_out = is_unclosed or len(text) > MAX_UNPARSED_LENGTH
                script.errors.append(BadStatement(line, error, is_left_out))
                if is_left_out:
                    continue
            if analysis.lineage_key == last_key:
                if self.keeps_repeats and last_step:
                    script.steps.append(replace(last_step, line=line, text=text))
                continue
            last_key, last_step = analysis.lineage_key, None
            step = self.step(line, text, tuple(session.values()))
            if step.tables.reads or step.targets or step.tables.drops:
                script.steps.append(last_step := step)
            elif setting := SESSION_STATEMENT.match(text):
                key = " ".join(setting[0].lower().split())
                session.pop(key, None)
                session[key] = text
        return script

    def step(self, line: int, text: str, session: tuple[str, ...]) -> Step:
        sql = SEPARATOR.join([*session, text])
        tables = sql_lineage(sql, self.dialect, None, self.default_database, self.default_schema)
        return Step(line, text, session, analysis_of(text, self.dialect).kind, tables)


def steps_by_table(steps: Sequence[Step]) -> dict[str, TableSteps]:
    """Group one file's statements by the lasting table that they write."""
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
    for own in wanted.values():
        own |= {clean_ups[table] for step in own for table in step.targets if table in clean_ups}
    return {table: sorted(own, key=position.__getitem__) for table, own in wanted.items()}


def as_one_script(files: Iterable[TableSteps]) -> str:
    """Join what several files do to a table.

    A USE cannot be taken back, so the files without one go first. Then those that create it do.
    """
    texts: list[str] = []
    session: tuple[str, ...] = ()
    for steps in sorted(files, key=lambda steps: (bool(steps[0].session), not _defines(steps))):
        for step in steps:
            texts += [*(step.session if step.session != session else ()), step.text]
            session = step.session
    return SEPARATOR.join(texts)


def name_models(scripts: Sequence[tuple[PurePosixPath | None, Script]], parser: Parser) -> None:
    """Make a view of each file that is one query. Piped SQL has no path, and stays a query."""
    steps = [step for _, script in scripts for step in script.steps]
    written = {table for step in steps for table in step.targets}
    queries = [(p, s) for p, s in scripts if p and [step.kind for step in s.steps] == ["select"]]
    names = _model_names([path for path, _ in queries])
    if not parser.default_schema:
        unmade = {table for step in steps for table in step.tables.reads} - written
        own_reads = [script.steps[0].tables.reads for _, script in queries]
        names = _with_schemas(names, own_reads, unmade)
    for (_, script), name in zip(queries, names, strict=True):
        if model := _as_model(script.steps[0], name, parser, written):
            script.steps = [model]


def _without_repeated_rows(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Skip a dump's repeats of one INSERT, where they are long and so slow to analyse."""
    last_header = None
    for statement in statements:
        text = statement.text
        header = found[0] if (found := ROWS_HEADER.match(text)) else None
        is_long_repeat = header and header == last_header and len(text) > MIN_SKIPPED_LENGTH
        if not is_long_repeat or text[-1] != ")" or ";\n" in text or SUBQUERY.search(text):
            yield statement
        last_header = header


def _defines(steps: TableSteps) -> bool:
    return any(step.creates and not step.tables.temporary for step in steps)


def _scratch_tables(steps: Sequence[Step]) -> tuple[set[str], dict[str, Step]]:
    """Find the tables that do not outlast the file, and the DROP of each non-temporary one."""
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


def _as_model(
    query: Step, name: Sequence[str], parser: Parser, written: Collection[str]
) -> Step | None:
    """Make a query a view, unless it reads a table of that name or other SQL writes one."""
    for quoted in (None, True):
        parts = [exp.to_identifier(part, quoted).sql(parser.dialect) for part in name]
        header = f"CREATE VIEW {'.'.join(parts)} AS\n"
        if not analysis_of(f"{header}SELECT 1", parser.dialect).error:
            break
    view = parser.step(query.line, header + query.text, query.session)
    is_new = all(table not in written and table not in query.tables.reads for table in view.targets)
    return view if view.targets and is_new else None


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
