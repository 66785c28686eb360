"""Turns executed SQL statements into runs, whichever log or history they were read from.

The statements that write one table are the runs of one job, named after that table. Those that
only read are the runs of a single job, `queries`, and count as usage of what they read.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from downriver.model.events import Facets
from downriver.model.facets import Behaviour, Environment, Gaps, Sql, SqlContext, Statement
from downriver.model.gaps import Gap
from downriver.model.names import READS_JOB, Name, identify, name_of_relation
from downriver.model.profiles import DURATION
from downriver.plugins.sources import SourceEvent, SourceItem, notice, rejected
from downriver.sources.events import EventBuilder, error_facet, run_uuid, stated
from downriver.sql import analysis_of, sql_lineage
from downriver.sql.dialects import GENERIC

SCHEMAS_OF_ANY = {"information_schema", "pg_catalog", "performance_schema"}
SCHEMAS_OF_ANY |= {"account_usage", "organization_usage"}
SCHEMAS = {"mysql": {"mysql", "sys"}, "tsql": {"sys"}, "oracle": {"sys"}, GENERIC: {"mysql", "sys"}}
PREFIXES = {
    "postgres": ("pg_",),
    "redshift": ("pg_",),
    "sqlite": ("sqlite_", "pragma_"),
    "duckdb": ("pg_", "sqlite_", "duckdb_", "pragma_"),
    GENERIC: ("pg_",),
}

UNPARSED = "a statement that ran could not be parsed"
FOR_UNPARSED = "See which statements `ingest` rejected, and check their dialect."

MAX_SIGNATURES = 20_000
MAX_TEMPORARY_STATEMENTS = 50
MAX_CONNECTIONS = 10_000
JUST_AFTER = timedelta(microseconds=1)
MAY_BE_TEMPORARY = re.compile(r"temp|volatile|#", re.I)
COMMENTS = r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+"
"""A pattern for what may come before a statement's first word."""
DEFINES_ROUTINE = re.compile(
    rf"{COMMENTS}create\s+(?:or\s+replace\s+)?(?:definer\s*=\s*\S+\s+)?"
    r"(?:function|procedure|trigger|event)\s+(?:if\s+not\s+exists\s+)?([^\s(]+)",
    re.I | re.S,
)

MAX_WRITES = 10_000
"""Of a longer transaction, the latest are followed."""
CONTROL = re.compile(
    rf"""{COMMENTS}(?:
        (?P<begin>start\s+transaction\b|begin\b\s*+(?=work|transaction|isolation|read|name|;?\s*\Z))
      | savepoint\s+(?P<savepoint>[^\s;]+)
      | rollback\s+(?:work\s+|transaction\s+)?to\s+(?:savepoint\s+)?(?P<back_to>[^\s;]+)
      | (?P<rollback>rollback|abort)\b
      | (?P<commit>commit|end|prepare\s+transaction)\b
      | (?:set|alter\s+session\s+set)\s+(?:session\s+|@@(?:session\.)?)?autocommit\s*=\s*
            (?P<autocommit>\w+)
      | (?P<may_commit>create|drop|alter|rename|truncate|grant|revoke|lock|unlock|analyze|optimize
            |flush|call)\b
    )""",
    re.I | re.S | re.X,
)
CHAINS = re.compile(r"\band\s+chain\b", re.I)


@dataclass(slots=True)
class Execution:
    """One statement that ran, as a log, a history or a counter shows it."""

    where: str
    key: str
    """What tells it from every other, and is the same when it is read again."""
    sql: str
    namespace: str
    ended: datetime
    seconds: float | None = None
    database: str | None = None
    schema: str | None = None
    user: str | None = None
    connection: str | None = None
    """Statements with the same one share their temporary tables. Give them in order."""
    binds: Mapping[str, str | None] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    rows: float | None = None
    """Counted as written or as returned, according to the statement."""
    error: str | None = None
    destination: str | None = None
    """The table that the result went to, where the engine says so and the SQL does not."""
    executions: int | None = None
    """For a counter. With zero, the statement gives lineage but stays out of profiles."""
    counted_since: datetime | None = None
    """With `executions`, for a counter: the time of the poll before."""
    search_path: Sequence[str] = ()
    """Where unqualified tables are sought. It begins with `schema`."""
    shows_transactions: bool = False
    """Whether `connection` is one session, whose BEGIN, COMMIT and ROLLBACK are given too."""


class _Tables(NamedTuple):
    target: str | None
    reads_user_data: bool
    local_target: str | None
    """This and the rest lack the default schema, which has no bearing on a temporary table."""
    touched: frozenset[str]
    temporary: frozenset[str]


@dataclass(slots=True)
class _Temporaries:
    """One connection's temporary tables, each with the statements that filled it."""

    filled: dict[str, list[str]] = field(default_factory=dict)
    last_dropped_by: str | None = None
    """A log can give a statement twice: as it starts, and as it ends."""
    unclaimed_seconds: dict[str, float] = field(default_factory=dict)
    """Spent on filling each table, and not yet counted in any run."""
    last_claim: tuple[str, float] = ("", 0.0)

    def claim_seconds(self, key: str, tables: frozenset[str]) -> float:
        if self.last_claim[0] != key:
            self.last_claim = key, sum(self.unclaimed_seconds.pop(t, 0.0) for t in sorted(tables))
        return self.last_claim[1]


class StatementReader:
    """Makes the runs of executions, following their temporary tables and transactions."""

    def __init__(
        self, source: str, dialect: str, why_left_out: Callable[[str], str | None] | None = None
    ) -> None:
        self._why_left_out = why_left_out
        self._builder = EventBuilder(source)
        self._dialect = dialect
        self._tables: dict[tuple[str, str | None, str | None], _Tables] = {}
        self._temporary: dict[str, _Temporaries] = {}
        self._transactions = _Transactions(dialect)

    def read(self, execution: Execution) -> Iterator[SourceItem]:
        """Yield a statement's events: none if it touches no user's table, as SET does not."""
        for undone in self._transactions.undone_by(execution):
            yield from self._rolled_back(undone, by=execution)
        if self._why_left_out and (reason := self._why_left_out(execution.sql)):
            yield notice(execution.where, reason)
            return
        analysis = analysis_of(execution.sql, self._dialect)
        if analysis.error:
            yield from self._unparsed(execution, analysis.kind, analysis.error)
            return
        if analysis.kind == "other":
            return
        tables = self._tables_of(execution, analysis.lineage_key)
        if routine := DEFINES_ROUTINE.match(execution.sql):
            if tables.target and not execution.error:
                yield self._declaration(execution, routine[1])
            return
        work = self._follow_temporaries(execution, tables)
        target = execution.destination or tables.target
        if work and (target or tables.reads_user_data):
            self._transactions.add(execution)
            earlier, seconds = work
            if seconds and execution.seconds is not None:
                execution = replace(execution, seconds=execution.seconds + seconds)
            yield from self._events(execution, target, earlier)

    def recall(self, execution: Execution) -> None:
        """Note the temporary tables and transaction of a statement that an earlier ingest read."""
        self._transactions.undone_by(execution)
        if self._why_left_out and self._why_left_out(execution.sql):
            return
        if execution.connection in self._temporary or MAY_BE_TEMPORARY.search(execution.sql):
            tables = self._tables_if_a_run(execution)
            if tables and self._follow_temporaries(execution, tables) is None:
                return
        self._transactions.add(execution)

    def has_claimed_time(self, execution: Execution) -> bool:
        """Say whether the statement just read was given the time spent on a temporary table."""
        known = self._temporary.get(execution.connection or "")
        return bool(known and known.last_claim[0] == execution.key and known.last_claim[1])

    def _rolled_back(self, execution: Execution, by: Execution) -> Iterator[SourceItem]:
        """Amend the run of a statement whose write did not last."""
        tables = self._tables_if_a_run(execution)
        if tables and (target := execution.destination or tables.target):
            event = self._builder.run_event(
                "FAIL" if by.error else "ABORT",
                execution.ended + JUST_AFTER,
                job_writing(target, execution.namespace),
                run_uuid(self._builder.producer, execution.key),
                error_facet("its transaction was rolled back", "SQL"),
            )
            yield SourceEvent(execution.where, event)

    def _unparsed(self, execution: Execution, kind: str, error: str) -> Iterator[SourceItem]:
        """Reject a statement, and leave a gap on the tables that it names. Its text is not kept."""
        found = sql_lineage(
            execution.sql, self._dialect, None, execution.database, execution.schema
        )
        reads, writes = (
            tuple(name_of_relation(t, execution.namespace) for t in side if not self._is_system(t))
            for side in (found.reads, found.writes)
        )
        # A client's query of the catalog often has syntax that is not parsed.
        if kind == "select" and found.reads and not reads and not found.writes:
            return
        yield rejected(execution.where, error)
        if (reads or writes) and not execution.error:
            gaps = Gaps(gaps=[Gap("", UNPARSED, FOR_UNPARSED, reads=reads, writes=writes)])
            # Under the job of its target, it would count as a run without that job's edges.
            job = Name(execution.namespace, READS_JOB)
            run_id = run_uuid(self._builder.producer, execution.key)
            facets = stated(Statement(execution.user)), stated(gaps)
            event = self._builder.run_event("COMPLETE", execution.ended, job, run_id, *facets)
            yield SourceEvent(execution.where, event)

    def _is_system(self, table: str) -> bool:
        return is_system_table(table, self._dialect)

    def _tables_if_a_run(self, execution: Execution) -> _Tables | None:
        analysis = analysis_of(execution.sql, self._dialect)
        if analysis.error or analysis.kind == "other" or DEFINES_ROUTINE.match(execution.sql):
            return None
        return self._tables_of(execution, analysis.lineage_key)

    def _tables_of(self, execution: Execution, lineage_key: str) -> _Tables:
        key = (lineage_key, execution.database, execution.schema)
        if key not in self._tables:
            if len(self._tables) >= MAX_SIGNATURES:
                self._tables.clear()
            found = sql_lineage(execution.sql, self._dialect, None, *key[1:])
            # A swap moves the old table aside before it puts the new one in its place.
            changed = [*found.writes, *(new for _, new in reversed(found.renames)), *found.drops]
            lasting = [table for table in changed if table not in found.temporary] or changed
            target = next((table for table in lasting if not self._is_system(table)), None)
            default = "".join(f"{part}." for part in key[1:] if part)
            self._tables[key] = _Tables(
                target=target,
                reads_user_data=not all(map(self._is_system, found.reads)),
                local_target=target and target.removeprefix(default),
                touched=frozenset(t.removeprefix(default) for t in (*found.reads, *changed)),
                temporary=frozenset(t.removeprefix(default) for t in found.temporary),
            )
        return self._tables[key]

    def _follow_temporaries(
        self, execution: Execution, tables: _Tables
    ) -> tuple[list[str], float] | None:
        """Give the SQL and seconds that went into its temporary tables. None if it fills one."""
        key = execution.connection or ""
        known = self._temporary.get(key) or _Temporaries()
        if known.last_dropped_by == execution.key:
            return None
        filled = known.filled
        if not filled and not tables.temporary:
            return [], 0.0
        needed = sorted(tables.touched - tables.temporary)
        earlier = list(dict.fromkeys(sql for table in needed for sql in filled.get(table, ())))
        target = tables.local_target
        if target is None or not (target in tables.temporary or target in filled):
            writes = (target or execution.destination) and not execution.error
            return earlier, known.claim_seconds(execution.key, tables.touched) if writes else 0.0
        if key and not execution.error:
            filled[target] = [*earlier[:MAX_TEMPORARY_STATEMENTS], execution.sql]
            spent = known.claim_seconds(execution.key, tables.touched)
            known.unclaimed_seconds[target] = spent + (execution.seconds or 0.0)
            if analysis_of(execution.sql, self._dialect).kind == "drop":
                for table in tables.touched:
                    filled.pop(table, None)
                    known.unclaimed_seconds.pop(table, None)
                known.last_dropped_by = execution.key
            self._temporary[key] = self._temporary.pop(key, known)
            if len(self._temporary) > MAX_CONNECTIONS:
                del self._temporary[next(iter(self._temporary))]
        return None

    def _declaration(self, execution: Execution, routine: str) -> SourceEvent:
        """Declare a routine as a job, since its calls will not show what it does."""
        parts = [part.strip('"`') for part in routine.split(".")]
        qualifiers = [part for part in (execution.database, execution.schema) if part]
        missing = qualifiers[: max(len(qualifiers) + 1 - len(parts), 0)]
        job = Name(execution.namespace, ".".join([*missing, *parts]) + "()")
        context = SqlContext(execution.namespace, execution.database, execution.schema)
        facets = stated(Sql(execution.sql, self._dialect), context)
        return SourceEvent(execution.where, self._builder.job_event(execution.ended, job, facets))

    def _events(
        self, execution: Execution, target: str | None, earlier: list[str]
    ) -> Iterator[SourceItem]:
        namespace = execution.namespace
        job = job_writing(target, namespace) if target else Name(namespace, READS_JOB)
        run_id = run_uuid(self._builder.producer, execution.key)
        if execution.counted_since:
            start = self._builder.run_event("START", execution.counted_since, job, run_id)
            yield SourceEvent(execution.where, start)
        path = list(execution.search_path) if len(execution.search_path) > 1 else []
        context = SqlContext(namespace, execution.database, execution.schema, earlier, path)
        destinations = [Name(namespace, execution.destination)] if execution.destination else []
        event = self._builder.run_event(
            "FAIL" if execution.error else "COMPLETE",
            execution.ended,
            job,
            run_id,
            _run_facets(execution, writes=target is not None),
            stated(Sql(execution.sql, self._dialect), context),
            outputs=[self._builder.dataset(name) for name in destinations],
        )
        yield SourceEvent(execution.where, event)


def job_writing(table: str, namespace: str) -> Name:
    return identify(name_of_relation(table, namespace)).name


def is_system_table(table: str, dialect: str) -> bool:
    """Tell an engine's own tables. On another engine, `raw.pg_orders` is a user's."""
    *qualifiers, name = table.lower().split(".")
    if len(qualifiers) == 2 and qualifiers[0] == "system":
        return True
    schemas = SCHEMAS_OF_ANY.union(SCHEMAS.get(dialect, ()))
    return name.startswith(PREFIXES.get(dialect, ())) or not schemas.isdisjoint(qualifiers)


@dataclass(slots=True)
class _Transaction:
    writes: deque[tuple[int, Execution]] = field(default_factory=lambda: deque(maxlen=MAX_WRITES))
    """Each with the number of savepoints that were made before it."""
    savepoints: dict[str, int] = field(default_factory=dict)
    savepoints_made: int = 0
    has_failed: bool = False
    reopens: bool = False
    """Autocommit is off, so another begins as this one ends."""

    def undo(self, savepoint: int = 0) -> list[Execution]:
        undone = []
        while self.writes and self.writes[-1][0] >= savepoint:
            undone.append(self.writes.pop()[1])
        return undone[::-1]

    def use_savepoint(self, name: str, goes_back: bool) -> list[Execution]:
        if goes_back:
            self.has_failed = False
            return self.undo(self.savepoints[name]) if name in self.savepoints else []
        self.savepoints[name] = self.savepoints_made = self.savepoints_made + 1
        return []


class _Transactions:
    """Tells which writes were rolled back, in the transactions whose beginning was seen."""

    def __init__(self, dialect: str) -> None:
        # Elsewhere an error costs only its own statement, and a change of schema commits.
        self._is_postgres = dialect == "postgres"
        self._open: dict[str, _Transaction] = {}

    def add(self, write: Execution) -> None:
        """Add whatever may be a write. It is analysed only if it is rolled back."""
        transaction = self._open.get(write.connection or "")
        if transaction and write.shows_transactions and not write.error:
            transaction.writes.append((transaction.savepoints_made, write))

    def undone_by(self, execution: Execution) -> list[Execution]:
        """Take a connection's next statement, and return the writes that it undid."""
        if not (execution.shows_transactions and execution.connection):
            return []
        undone = self._follow(execution.connection, execution.sql, failed=bool(execution.error))
        # A log can give a statement twice: as it starts, and as it ends.
        latest = {earlier.key: earlier for earlier in undone}.values()
        return [one for one in latest if one.sql != execution.sql or one.key != execution.key]

    def _follow(self, connection: str, sql: str, *, failed: bool) -> list[Execution]:
        found = CONTROL.match(sql)
        kind, transaction = found and found.lastgroup, self._open.get(connection)
        if failed:
            return self._fail(connection, ends=kind == "commit")
        if found is None:
            return []
        if kind == "autocommit":
            if found[kind].lower() in ("0", "off", "false"):
                (transaction or self._begin(connection)).reopens = True
            elif transaction and transaction.reopens:
                del self._open[connection]
        elif kind == "begin" and not (transaction and self._is_postgres):
            self._begin(connection).reopens = bool(transaction and transaction.reopens)
        elif transaction and kind in ("savepoint", "back_to"):
            return transaction.use_savepoint(found[kind].strip('"`').lower(), kind == "back_to")
        elif transaction and (kind in ("rollback", "commit") or not self._is_postgres):
            del self._open[connection]
            if transaction.reopens or (kind != "may_commit" and CHAINS.search(sql)):
                self._begin(connection).reopens = transaction.reopens
            return transaction.undo() if kind == "rollback" or transaction.has_failed else []
        return []

    def _begin(self, connection: str) -> _Transaction:
        self._open.pop(connection, None)
        if len(self._open) >= MAX_CONNECTIONS:
            del self._open[next(iter(self._open))]
        return self._open.setdefault(connection, _Transaction())

    def _fail(self, connection: str, *, ends: bool) -> list[Execution]:
        """Return what an error has undone so far, since the client may leave with no ROLLBACK."""
        transaction = self._open.get(connection)
        if transaction and ends:
            return self._open.pop(connection).undo()
        if transaction is None or not self._is_postgres:
            return []
        transaction.has_failed = True
        return transaction.undo(transaction.savepoints_made)


def _run_facets(execution: Execution, *, writes: bool) -> Facets:
    metrics: dict[str, float | None] = dict(execution.metrics)
    if execution.seconds is not None:
        metrics[DURATION] = execution.seconds
    if execution.rows is not None:
        metrics["rows_written" if writes else "rows_returned"] = execution.rows
    facets = stated(
        Statement(execution.user, dict(execution.binds), execution.executions), Behaviour(metrics)
    )
    if execution.executions == 0:
        facets |= stated(Environment("before the first poll", production=False))
    if execution.error:
        facets |= error_facet(execution.error, "SQL")
    return facets
