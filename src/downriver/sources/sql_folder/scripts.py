"""Split SQL files into statements, and group the statements by the table that they write."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlglot import exp

from downriver.model.definitions import Context
from downriver.sql import (
    UNCLOSED_COMMENT,
    UNCLOSED_QUOTE,
    SqlLineage,
    Statement,
    analysis_of,
    split_statements,
    sql_lineage,
)
from downriver.sql.dialects import require_dialect
from downriver.sql.text.blocks import with_blocks_whole

SEPARATOR = ";\n\n"
MAX_UNPARSED_LENGTH = 200_000
MIN_SKIPPED_LENGTH = 2_000
TOO_LONG = "millions of characters long, or holds a quote that is never closed"

ROWS_HEADER = re.compile(r"(?:insert|replace)\s[^';]{1,20000}?\bvalues\b", re.IGNORECASE)
SUBQUERY = re.compile(r"\(\s*+(?:select|with)\b", re.IGNORECASE)

BLOCK = re.compile(
    r"do\b|(?:begin|declare|for|if|loop|repeat|while)\b[^;]*+;"
    r"|(?:alter|create|replace)\s+(?:or\s+\w+\s+)?"
    r"(?:definer\s*=\s*\S+\s+|(?:aggregate|editionable|secure|table(?=\s+function\s))\s+)*"
    r"(?:event|function|package|proc|procedure|task|trigger)\s",
    re.IGNORECASE,
)

# Each replaces the last one that began in the same way.
SESSION_STATEMENT = re.compile(
    r"use\s+(?:database|catalog|schema|role|warehouse)\b|use\b"
    r"|set\s+(?:session\s+|local\s+)?search_path\b|declare\s+\S+"
    r"|create\s+(?:or\s+replace\s+)?temp(?:orary)?\s+(?:function|macro)\s+[^\s(]+",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One statement, with the tables that it touches."""

    line: int
    text: str
    session: tuple[str, ...]
    """The file's earlier statements that decide what its names mean, such as USE."""
    kind: str
    tables: SqlLineage
    context: Context | None = None
    """What surrounds it, if it was taken out of a routine."""
    needs: tuple["Step", ...] = ()
    """The statements of that routine which it may depend on, other than through a table."""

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
    parser: "Parser"
    steps: list[Step] = field(default_factory=list)
    errors: list[BadStatement] = field(default_factory=list)
    others: list[Statement] = field(default_factory=list)
    """With `keeps_repeats`, the statements that touch no table and set nothing for later ones."""
    result: Step | None = None
    """The query that it ends with, if all before that only prepares for it."""

    def read_in(self, database: str | None, schema: str | None) -> None:
        """Complete its short names with this database and schema."""
        self.parser = replace(self.parser, default_database=database, default_schema=schema)
        for index, step in enumerate(self.steps):
            if any(table.count(".") < 2 for table in (*step.tables.reads, *step.targets)):
                self.steps[index] = self.parser.step(step.line, step.text, step.session)

    def make_view(self, name: Sequence[str], written: Collection[str] | None) -> None:
        """Make its result a view, unless it reads a table of that name or one is `written`."""
        assert self.result
        query, dialect = self.result, self.parser.dialect
        for quoted in (None, True):
            parts = [exp.to_identifier(part, quoted).sql(dialect) for part in name]
            header = f"CREATE VIEW {'.'.join(parts)} AS\n"
            if not analysis_of(f"{header}SELECT 1", dialect).error:
                break
        view = self.parser.step(query.line, header + query.text, query.session)
        is_taken = written is not None and any(
            table in written or table in query.tables.reads for table in view.targets
        )
        if view.targets and not is_taken:
            self.steps = [*(step for step in self.steps if step.tables.temporary), view]
            self.others = [other for other in self.others if other.text != query.text]


@dataclass(frozen=True)
class Parser:
    dialect: str | None
    default_database: str | None
    default_schema: str | None
    keeps_repeats: bool
    """Whether to keep a statement that differs from the last only in values, as a dump's do."""

    def script(self, lines: Iterable[str]) -> Script:
        script = Script(self)
        session: dict[str, str] = {}
        last_key, last_step = None, None
        statements = split_statements(lines, self.dialect)
        if self.keeps_repeats:
            statements = with_blocks_whole(statements, require_dialect(self.dialect))
        else:
            statements = _without_repeated_rows(statements)
        for statement in statements:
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
                    script.result = None
                    continue
                if last_step or not self.keeps_repeats:
                    continue
            last_key, last_step = analysis.lineage_key, None
            step = self.step(line, text, tuple(session.values()))
            is_prepared = step.kind == "select" and all(s.tables.temporary for s in script.steps)
            script.result = (
                step if is_prepared and not (step.targets or BLOCK.match(text)) else None
            )
            if step.tables.reads or step.targets or step.tables.drops:
                script.steps.append(last_step := step)
            elif (setting := SESSION_STATEMENT.match(text)) and not BLOCK.match(text):
                key = " ".join(setting[0].lower().split())
                session.pop(key, None)
                session[key] = text
            elif self.keeps_repeats:
                script.others.append(statement)
        return script

    def step(self, line: int, text: str, session: tuple[str, ...]) -> Step:
        sql = SEPARATOR.join([*session, text])
        tables = sql_lineage(sql, self.dialect, None, self.default_database, self.default_schema)
        return Step(line, text, session, analysis_of(text, self.dialect).kind, tables)


def steps_by_table(steps: Sequence[Step]) -> dict[str, TableSteps]:
    """Group one file's statements by the lasting table that they write."""
    scratch, clean_ups = scratch_tables(steps)
    filling: dict[str, list[Step]] = {}
    wanted: defaultdict[str, set[Step]] = defaultdict(set)
    for step in steps:
        used = [table for one in (*step.needs, step) for table in one.tables.reads]
        used += () if step.creates else step.targets
        earlier = (s for table in used for s in filling.get(table, ()))
        needed = list(dict.fromkeys([*earlier, *step.needs, step]))
        filling |= {table: needed for table in step.targets if table in scratch}
        for target in (table for table in step.targets if table not in scratch):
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


def scratch_tables(steps: Sequence[Step]) -> tuple[set[str], dict[str, Step]]:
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
