"""pg_stat_statements as runs: what each statement did between one poll and the next."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from downriver.sources.databases.resolution import Schemas
from downriver.sources.databases.snapshots import Counter, Counters, Snapshot
from downriver.sources.source import Reading
from downriver.sources.statements import Execution, StatementReader
from downriver.sql import analysis_of, sql_lineage

MAKES_TEMPORARY = re.compile(r"\b(?:create|into|local|global)\s+temp(?:orary)?\s", re.I)
DROPS_LAST = timedelta(microseconds=1)


class Totals(NamedTuple):
    calls: int
    milliseconds: float
    rows: int
    since: str | None = None


class Poll(msgspec.Struct):
    """What is remembered of a poll. It holds no statement's text."""

    time: datetime
    only_of: str | None
    totals: dict[str, Totals]


def remember(counters: Counters, time: datetime) -> Poll:
    totals = {c.key: Totals(c.calls, c.milliseconds, c.rows, c.since) for c in counters.statements}
    return Poll(time, counters.only_of, totals)


class CounterRuns:
    def __init__(self, snapshot: Snapshot, label: str, default_schema: str) -> None:
        self._snapshot = snapshot
        self._label = label
        self._default_schema = default_schema
        self._schemas = Schemas(snapshot)
        self._reader = StatementReader("pg_stat_statements", snapshot.dialect)

    def since(self, before: Poll | None, counters: Counters) -> Iterator[Reading]:
        changed = [
            (counter, growth)
            for counter in counters.statements
            if (growth := _growth(counter, before)) is None or growth.calls
        ]
        if changed:
            self._recall_temporaries(counters)
        for counter, growth in changed:
            kind = analysis_of(counter.sql, self._snapshot.dialect).kind
            if kind == "select" and growth is None:
                continue
            execution = self._execution(counter)
            if before and growth:
                _add_growth(execution, growth, before.time)
            if kind == "drop":
                if self._drops_what_stands(execution):
                    continue
                execution.ended += DROPS_LAST
            yield from self._reader.read(execution)

    def _recall_temporaries(self, counters: Counters) -> None:
        """Counters have no order, so assume that a user makes temporary tables and fills them."""
        making = [counter for counter in counters.statements if MAKES_TEMPORARY.search(counter.sql)]
        users = {counter.user for counter in making}
        filling = [
            counter
            for counter in counters.statements
            if counter.user in users and analysis_of(counter.sql, "postgres").kind == "insert"
        ]
        for counter in making + filling:
            self._reader.recall(self._execution(counter))

    def _execution(self, counter: Counter) -> Execution:
        snapshot = self._snapshot
        path = self._schemas.search_path(counter.sql, self._default_schema)
        return Execution(
            where=f"{self._label}: queryid {counter.key.split()[1]}",
            key=f"{snapshot.namespace} {snapshot.database} {counter.key}",
            sql=counter.sql,
            namespace=snapshot.namespace,
            ended=snapshot.time,
            database=snapshot.database,
            schema=path[0],
            search_path=path,
            user=counter.user,
            connection=counter.user,
            executions=0,
        )

    def _drops_what_stands(self, execution: Execution) -> bool:
        """A table that a statement dropped was made again if the poll still sees it."""
        found = sql_lineage(execution.sql, "postgres", None, execution.database, execution.schema)
        return any(table in self._snapshot.relations for table in found.drops)


def _growth(counter: Counter, before: Poll | None) -> Totals | None:
    """None where the last poll could not see the counter, so that it has no baseline."""
    if before is None or before.only_of not in (None, counter.user):
        return None
    now = Totals(counter.calls, counter.milliseconds, counter.rows)
    was = before.totals.get(counter.key)
    if was is None or was.since != counter.since:
        return now
    growth = Totals(now.calls - was.calls, now.milliseconds - was.milliseconds, now.rows - was.rows)
    was_evicted = min(growth.calls, growth.milliseconds, growth.rows) < 0
    return now if was_evicted else growth


def _add_growth(execution: Execution, growth: Totals, since: datetime) -> None:
    # Named for the poll before, so that a poll which is repeated after a crash is the same run.
    execution.key += f" {since.timestamp()}"
    execution.counted_since = since
    execution.executions = growth.calls
    execution.seconds = growth.milliseconds / growth.calls / 1000
    execution.rows = growth.rows / growth.calls
