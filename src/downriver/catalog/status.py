"""What the store holds."""

from sqlalchemy import ColumnElement, Connection, Table, func, select

from downriver.catalog.keys import token_warnings
from downriver.graph.health import possible_duplicates, unresolved_problems, wide_events
from downriver.model.reports import Problem, Status
from downriver.model.runs import RunState
from downriver.projection.misdated import misdated_problems
from downriver.store import sources, unredacted
from downriver.store.derived import datasets, jobs, runs, skipped
from downriver.store.durable import events
from downriver.store.formats import FORMAT
from downriver.store.tokens import read_tokens


def read_status(connection: Connection, label: str, behind: str | None) -> Status:
    def count(table: Table, *conditions: ColumnElement[bool]) -> int:
        return connection.scalar(select(func.count()).select_from(table).where(*conditions)) or 0

    span = select(func.min(runs.c.first_seen), func.max(runs.c.last_seen))
    first_event, last_event = connection.execute(span).one()
    return Status(
        store=label,
        format=FORMAT,
        events=count(events),
        first_event=first_event,
        last_event=last_event,
        datasets=count(datasets, datasets.c.id == datasets.c.node_id),
        jobs=count(jobs),
        runs=count(runs, runs.c.state != RunState.DECLARED, runs.c.echo_of.is_(None)),
        unfinished_runs=count(runs, runs.c.state == RunState.RUNNING),
        ingests=tuple(sources.list_ingests(connection)),
        unresolved=(*sorted(misdated_problems(connection)), *unresolved_problems(connection)),
        skipped_events=tuple(sorted(Problem(*row) for row in connection.execute(select(skipped)))),
        possible_duplicates=tuple(possible_duplicates(connection)),
        token_warnings=tuple(token_warnings(read_tokens(connection).values())),
        unredacted_events=count(events, events.c.seq <= unredacted.last_seq(connection)),
        wide_events=tuple(wide_events(connection)),
        behind=behind,
    )
