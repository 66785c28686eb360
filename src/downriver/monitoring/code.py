"""The code that a run ran, from the log, and how it differs from another's."""

from difflib import unified_diff
from itertools import islice

import msgspec
from sqlalchemy import Connection, select

from downriver.model.facets import JobType, Program, SourceCode, Sql, read_facet
from downriver.model.names import id_of, scheme_of
from downriver.model.runs import Run, assemble_run, event_order
from downriver.sql import known_dialect, sql_behaviour
from downriver.sql.parsing import format_sql
from downriver.store import log
from downriver.store.entries import read_logged
from downriver.store.runs import runs

MAX_LINES = 200
LONGEST_LINE = 500
# Laying out and comparing take time that grows faster than the text.
LONGEST_CODE = 200_000
MAX_PARTS = 200

Code = Sql | SourceCode | Program


def sql_of(run: Run) -> Sql | None:
    """The run's SQL, in the dialect that it states or else the one its engine or tables imply."""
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
    """By fingerprint, each statement; and nothing for each module."""
    parts: dict[str, Sql | None] = dict.fromkeys(map(id_of, program.modules[:MAX_PARTS]))
    for statement in program.statements[:MAX_PARTS]:
        sql = Sql(statement.query, known_dialect(statement.dialect))
        if fingerprint := sql_behaviour(sql.query, sql.dialect).fingerprint:
            parts[fingerprint] = sql
    return parts


def read_run(connection: Connection, run_key: str) -> Run | None:
    places = connection.scalar(select(runs.c.events).where(runs.c.id == run_key))
    logged = log.read_at(connection, msgspec.msgpack.decode(places)) if places else []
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
    """Of the text as it was written, unless a standard layout shows the change in less."""
    before = code_of(connection, earlier_run) if earlier_run else SourceCode("")
    after = code_of(connection, later_run)
    if before is None or after is None:
        return None
    old, new = _text(before), _text(after)
    diffs = [_diff(old, new)]
    if isinstance(before, Sql) and isinstance(after, Sql):
        diffs.append(_diff(format_sql(old, before.dialect), format_sql(new, after.dialect)))
    shortest = min(filter(None, diffs), key=_size, default=[])
    shown = [line[:LONGEST_LINE] for line in shortest[:MAX_LINES]]
    return "\n".join([*shown, *["…"] * (len(shortest) > MAX_LINES)]) or None


def _text(code: Code) -> str:
    if isinstance(code, Program):
        statements = [statement.query.strip() for statement in code.statements]
        return "\n\n".join([*statements, *code.modules])[:LONGEST_CODE]
    return (code.query if isinstance(code, Sql) else code.source_code)[:LONGEST_CODE]


def _diff(old: str, new: str) -> list[str]:
    return list(islice(unified_diff(old.splitlines(), new.splitlines(), lineterm=""), 2, None))


def _size(diff: list[str]) -> int:
    return sum(len(line) for line in diff if line[0] in "+-")
