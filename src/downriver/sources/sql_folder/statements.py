"""Sort the statements of a file that write no table: queries, routines, drops and settings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from downriver.model.definitions import Context
from downriver.model.migrations import NUMBERED, UNDOES_A_MIGRATION
from downriver.sources.sql_folder.scripts import Script, Step, scratch_tables
from downriver.sql import SqlLineage, Statement, analysis_of
from downriver.sql.text.flow import called

NAME = r"""((?:"[^"]+"|`[^`]+`|\[[^\]]+\]|[\w.$-])+)"""
ROUTINE = re.compile(
    r"(?:create|alter)\s+(?:or\s+\w+\s+)?(?:definer\s*=\s*\S+\s+|(?:aggregate|secure|table)\s+)*"
    rf"(?:function|macro|proc|procedure)\s+(?:if\s+not\s+exists\s+)?{NAME}",
    re.IGNORECASE,
)
CONSTRAINT = re.compile(
    r"(?:alter\s+table\s+(?:if\s+exists\s+)?|create\s+unique\s[^(]{0,300}?\bon\s+)"
    rf"(?:only\s+)?{NAME}",
    re.IGNORECASE,
)
TRIGGER = re.compile(
    rf"create\s+(?:\w+\s+){{0,3}}trigger\s[^(]{{0,300}}?\bon\s+{NAME}", re.IGNORECASE
)
FOR_THIS_FILE = re.compile(r"(?:set|pragma|alter\s+session|create\s+(?:or\s+\w+\s+)?temp)", re.I)
# What decides neither which tables there are nor what they hold.
IDLE = re.compile(
    r"(?:analyze|begin|checkpoint|comment|commit|desc|describe|end|explain|grant|install|load"
    r"|print|revoke|show|start|vacuum)\b(?!\s+(?:data|try))"
    r"|(?:alter|create|drop)\s+(?:\w+\s+)?(?:index|role|statistics|user)\b"
    r"|create\s+(?:or\s+replace\s+)?(?:database|domain|extension|schema|sequence|type)\b"
    r"|(?:set|pragma)\s+(?:\w+\s+)?\S*?"
    r"(?:abort|client_|director|mem|nocount|parallel|progress|query_tag|role|thread|timeout)",
    re.IGNORECASE,
)
DROPS_ROUTINE = re.compile(r"drop\s+(?:function|macro|proc|procedure)\b", re.IGNORECASE)


def adopt_statements(script: Script, place: str | None) -> None:
    """Give a target to each statement that is an asset, or part of one, though it writes nothing.

    A query's is its file, a routine's is its name with `()`, and a constraint's is its table.
    With no `place`, as in a SQLMesh model, a query is an audit of the table that it reads.
    """
    parser, others = script.parser, []
    steps = list(script.steps)
    for other in script.others:
        if found := ROUTINE.match(other.text) or CONSTRAINT.match(other.text):
            steps.append(parser.step(other.line, found.string, ()))
        else:
            others.append(other)
    script.others = others
    steps += (step for other in others for step in _triggered(other, script))
    steps.sort(key=lambda step: step.line)
    script.steps = [step if step.context else with_target(step, script, place) for step in steps]


def settings_of(script: Script) -> list[Statement]:
    """Find the settings and the temporary routines, which bear on their file's own tables."""
    return [other for other in not_followed(script) if FOR_THIS_FILE.match(other.text)]


def not_followed(script: Script) -> list[Statement]:
    """Find the statements that parse and touch no table, but may do something that matters."""
    defines_routine = any(ROUTINE.match(step.text) for step in script.steps)
    return [
        other
        for other in script.others
        if not IDLE.match(other.text)
        and not (defines_routine and DROPS_ROUTINE.match(other.text))
        and not analysis_of(other.text, script.parser.dialect).error
    ]


def lasting_drops(scripts: Sequence[tuple[PurePosixPath, Script]]) -> Iterator[dict[str, int]]:
    """Find the tables that each file drops or renames, and that are not then made again.

    Files are given in order. One is known to follow another only if both are numbered.
    """
    last_made = {
        (path.parent, table.lower()): index
        for index, (path, script) in enumerate(scripts)
        if NUMBERED.match(path.name)
        for step in script.steps
        for table in _made_by(step)
    }
    for index, (path, script) in enumerate(scripts):
        drops = {} if UNDOES_A_MIGRATION.search(str(path)) else _drops(script.steps)
        yield {
            table: line
            for table, line in drops.items()
            if not NUMBERED.match(path.name) or last_made.get((path.parent, table), 0) <= index
        }


def with_target(step: Step, script: Script, place: str | None) -> Step:
    def table(name: str) -> str:
        named = script.parser.step(step.line, f"SELECT 1 FROM {name}", step.session)
        return next(iter(named.tables.reads), name)

    if step.targets or step.tables.drops or analysis_of(step.text, script.parser.dialect).error:
        return step
    if routine := ROUTINE.match(step.text):
        target = f"{table(routine[1])}()"
    elif constraint := CONSTRAINT.match(step.text):
        target = table(constraint[1])
    elif (target := place or next(iter(step.tables.reads), "")) == "":
        return step
    return replace(step, tables=replace(step.tables, writes=(target,)))


def _triggered(statement: Statement, script: Script) -> Iterator[Step]:
    """Let the table of a trigger depend on the functions that the trigger calls."""
    if found := TRIGGER.match(statement.text):
        table = script.parser.step(statement.line, f"SELECT 1 FROM {found[1]}", ()).tables.reads
        callees = frozenset(called(statement.text))
        context = Context(code=callees, callees=callees)
        yield Step(statement.line, "SELECT 1", (), "select", SqlLineage(writes=table), context)


def _drops(steps: Sequence[Step]) -> dict[str, int]:
    drops: dict[str, int] = {}
    for step in steps:
        gone = (*step.tables.drops, *(old for old, _ in step.tables.renames))
        drops |= dict.fromkeys(gone, step.line)
        for table in _made_by(step):
            drops.pop(table, None)
    scratch, _ = scratch_tables(steps)
    return {table.lower(): line for table, line in drops.items() if table not in scratch}


def _made_by(step: Step) -> Iterable[str]:
    return (*(step.targets if step.creates else ()), *(new for _, new in step.tables.renames))
