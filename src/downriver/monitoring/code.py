"""The code that a run ran, from the log, and how it differs from another's."""

from difflib import unified_diff
from itertools import islice

from downriver.model.facets import JobType, Program, SourceCode, Sql, read_facet
from downriver.model.names import id_of, scheme_of
from downriver.model.runs import Run, assemble_run, event_order
from downriver.sql import known_dialect, sql_behaviour
from downriver.sql.parsing import format_sql
from downriver.store import log
from downriver.store.entries import read_logged
from downriver.store.observations import events_of_run
from downriver.store.store import Connection

MAX_LINES = 200
MAX_LINE_LENGTH = 500
# Laying out and comparing take time that grows faster than the text.
MAX_CODE_LENGTH = 200_000
MAX_PARTS = 200

Code = Sql | SourceCode | Program


def sql_of(run: Run) -> Sql | None:
    """Read a run's SQL, in the dialect that it states or that its engine or tables imply."""
    sql = read_facet(run.job_facets, Sql)
    if sql is None or not sql.query.strip():
        return None
    if dialect := known_dialect(sql.dialect):
        return Sql(sql.query, dialect)
    job_type = read_facet(run.job_facets, JobType) or JobType()
    schemes = [scheme_of(name.namespace) for name in (*sorted(run.outputs), *sorted(run.inputs))]
    return Sql(
        sql.query, next(filter(None, map(known_dialect, [job_type.integration, *schemes])), None)
    )


def parts_of(program: Program) -> dict[str, Sql | None]:
    """Split a program by fingerprint, into its statements and its modules, which have no SQL."""
    parts: dict[str, Sql | None] = dict.fromkeys(map(id_of, program.modules[:MAX_PARTS]))
    for statement in program.statements[:MAX_PARTS]:
        sql = Sql(statement.query, known_dialect(statement.dialect))
        if fingerprint := sql_behaviour(sql.query, sql.dialect).fingerprint:
            parts[fingerprint] = sql
    return parts


def read_run(connection: Connection, run_key: str) -> Run | None:
    logged = log.read_at(connection, events_of_run(connection, run_key))
    if not logged:
        return None
    events = [read_logged(entry.body) for entry in sorted(logged, key=lambda e: e.digest)]
    return assemble_run(sorted(events, key=event_order))


def code_of(connection: Connection, run_key: str) -> Code | None:
    if (run := read_run(connection, run_key)) is None:
        return None
    facets = run.job_facets
    return sql_of(run) or read_facet(facets, SourceCode) or read_facet(facets, Program)


def code_diff(connection: Connection, earlier_run: str | None, later_run: str) -> str | None:
    """Diff two runs' code: as it was written, unless a standard layout gives a shorter diff."""
    before = code_of(connection, earlier_run) if earlier_run else SourceCode("")
    after = code_of(connection, later_run)
    if before is None or after is None:
        return None
    old, new = _text(before), _text(after)
    diffs = [_diff(old, new)]
    if isinstance(before, Sql) and isinstance(after, Sql):
        diffs.append(_diff(format_sql(old, before.dialect), format_sql(new, after.dialect)))
    shortest = min(filter(None, diffs), key=_size, default=[])
    shown = [line[:MAX_LINE_LENGTH] for line in shortest[:MAX_LINES]]
    return "\n".join([*shown, *["…"] * (len(shortest) > MAX_LINES)]) or None


def _text(code: Code) -> str:
    if isinstance(code, Program):
        statements = [statement.query.strip() for statement in code.statements]
        return "\n\n".join([*statements, *code.modules])[:MAX_CODE_LENGTH]
    return (code.query if isinstance(code, Sql) else code.source_code)[:MAX_CODE_LENGTH]


def _diff(old: str, new: str) -> list[str]:
    return list(islice(unified_diff(old.splitlines(), new.splitlines(), lineterm=""), 2, None))


def _size(diff: list[str]) -> int:
    return sum(len(line) for line in diff if line[0] in "+-")
