"""Poll a database: its tables and views, and the runs that pg_stat_statements has counted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from threading import Event
from typing import NamedTuple

import msgspec
from sqlalchemy import URL

from downriver.connectors.base import Database, has_connector
from downriver.connectors.urls import DEFAULT_POLL_SECONDS, parse_url, poll_seconds_of
from downriver.model.errors import InputError
from downriver.model.events import Facets
from downriver.model.facets import DatasetType, Documentation, Lifecycle, Schema, Sql, SqlContext
from downriver.model.names import Name, id_of
from downriver.plugins.connectors import Counters, Relation, Snapshot, StatementCounter
from downriver.plugins.sources import (
    Idle,
    ReadOptions,
    SourceEvent,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.events import EventBuilder, stated
from downriver.sources.executions import Execution, StatementReader, job_writing
from downriver.sources.files import READ_ERRORS, InputFile, errors_at
from downriver.sources.ledger import Ledger
from downriver.sql import analysis_of, sql_lineage

SQLITE_MAGIC = b"SQLite format 3\0"
DUCKDB_MAGIC = b"DUCK"
DUCKDB_MAGIC_AT = 8
MAKES_TEMPORARY = re.compile(r"\b(?:create|into|local|global)\s+temp(?:orary)?\s", re.I)
DROPS_LAST = timedelta(microseconds=1)
# A counter's statement ran before the poll, so it must not bring back what the poll found gone.
AFTER_STATEMENTS = timedelta(milliseconds=1)


class Totals(NamedTuple):
    calls: int
    milliseconds: float
    rows: int
    since: str | None = None


class Poll(msgspec.Struct):
    """The counters at one poll, without any statement's text."""

    time: datetime
    only_of: str | None
    totals: dict[str, Totals]


class DatabaseState(msgspec.Struct):
    """What a database's ledger keeps between polls."""

    listing: dict[str, bool] = {}
    """The names of its relations, each with whether it is a view."""
    poll: Poll | None = None


DatabaseLedger = Ledger[DatabaseState]


class Databases:
    """The source for database URLs, and for SQLite and DuckDB files."""

    files_belong_together = False

    def recognises_url(self, url: str) -> bool:
        return has_connector(url)

    def recognises(self, file: InputFile) -> bool:
        return engine_of(file) is not None

    def read_url(self, url: str, options: ReadOptions) -> Iterator[SourceItem]:
        parsed = parse_url(url)
        return each_problem_once(_read_url(Poller(parsed, options), poll_seconds_of(parsed)))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        return each_problem_once(_read_files(files, options))


class SearchPaths:
    """Works out a statement's search path, which the database does not record."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._dialect = snapshot.dialect
        self._holding: defaultdict[str, list[str]] = defaultdict(list)
        for relation in snapshot.relations.values():
            bare = relation.name.rpartition(f"{relation.schema}.")[2]
            self._holding[bare.lower()].append(relation.schema)

    def search_path(self, sql: str, preferred: str) -> list[str]:
        """Give a path that finds each unqualified table which only one schema holds.

        It begins with that of the table that is written. Failing that it begins with `preferred`,
        unless one other schema holds more of the tables.
        """
        reads, writes = _unqualified(sql, self._dialect)
        tables = reads | writes
        held = Counter(schema for table in tables for schema in self._holding.get(table, ()))
        best = [schema for schema, count in held.items() if count == max(held.values())]
        likeliest = best[0] if len(best) == 1 else preferred
        first = next(iter(self._only_holders(writes)), likeliest)
        others = tables - {table for table in tables if first in self._holding.get(table, ())}
        shared = [likeliest] if any(likeliest in self._holding.get(t, ()) for t in others) else []
        return list(dict.fromkeys([first, *shared, *self._only_holders(others)]))

    def _only_holders(self, tables: frozenset[str]) -> list[str]:
        holders = (self._holding.get(table, []) for table in sorted(tables))
        return [schemas[0] for schemas in holders if len(schemas) == 1]


class Poller:
    """Reports what has changed in one database since the last poll."""

    def __init__(self, url: URL, options: ReadOptions, label: str | None = None) -> None:
        self._database = Database(url, options.settings)
        self.label = label or self._database.label
        self.options = options
        # Kept from poll to poll, since the last one's bookmark may not be committed yet.
        self._ledger: DatabaseLedger | None = None

    def poll(self) -> Iterator[SourceItem]:
        """Poll once. Any `InputError` comes before the first item, and gives only the cause."""
        with self._database.snapshot() as seen:
            namespace = self.options.namespace or seen.namespace
            snapshot = replace(seen, namespace=namespace, time=seen.time.astimezone(UTC))
            key = f"database {id_of(snapshot.origin, namespace)}"
            ledger = self._ledger = self._ledger or Ledger(key, DatabaseState, self.options, "")
            before = ledger.state
            unlisted = before.listing.keys() - snapshot.relations.keys()
            listing = {name: before.listing[name] for name in unlisted if snapshot.is_hidden(name)}
        listing |= {name: relation.is_view for name, relation in snapshot.relations.items()}
        yield from (notice(self.label, remark) for remark in snapshot.remarks)
        paths = SearchPaths(snapshot)
        yield from self._declare(snapshot, listing, ledger, paths)
        poll = before.poll
        if counters := snapshot.counters:
            yield from self._runs(snapshot, counters, poll, paths)
            totals = {
                c.key: Totals(c.calls, c.milliseconds, c.rows, c.since) for c in counters.statements
            }
            poll = Poll(snapshot.time, counters.only_of, totals)
        ledger.state = DatabaseState(listing, poll)
        if ledger.state != before:
            yield ledger.bookmark()

    def _declare(
        self,
        snapshot: Snapshot,
        listing: dict[str, bool],
        ledger: DatabaseLedger,
        paths: SearchPaths,
    ) -> Iterator[SourceEvent]:
        """Declare each table, and each view's job. Withdraw those that have gone."""
        builder, namespace = EventBuilder(f"{snapshot.dialect}-catalog"), snapshot.namespace
        time = snapshot.time + AFTER_STATEMENTS

        def describe(name: str, facets: Facets) -> SourceEvent:
            event = builder.dataset_event(time, builder.dataset(Name(namespace, name), facets))
            return ledger.declare(f"{self.label}: {name}", f"relation {namespace} {name}", event)

        for name, relation in snapshot.relations.items():
            if relation.columns or name not in ledger.state.listing:
                yield describe(name, _dataset_facets(relation))
            if sql := relation.definition:
                # Only DuckDB keeps names as they were written, and seeks them in several schemas.
                is_open = snapshot.dialect == "duckdb"
                path = paths.search_path(sql, relation.schema) if is_open else [relation.schema]
                several = path if path[1:] else []
                context = SqlContext(namespace, snapshot.database, path[0], search_path=several)
                facets = stated(Sql(sql, snapshot.dialect), context)
                event = builder.job_event(time, job_writing(name, namespace), facets)
                yield ledger.declare(f"{self.label}: {name}", f"view {namespace} {name}", event)
        # Date-suffixed views share one job, which stands while any of them does.
        jobs = {job_writing(name, namespace) for name, is_view in listing.items() if is_view}
        for name, was_view in ledger.state.listing.items():
            if was_view and (job := job_writing(name, namespace)) not in jobs:
                yield ledger.withdraw(f"view {namespace} {name}", job, time, builder)
            if name not in listing:
                yield describe(name, stated(Lifecycle("DROP")))

    def _runs(
        self, snapshot: Snapshot, counters: Counters, before: Poll | None, paths: SearchPaths
    ) -> Iterator[SourceItem]:
        """Turn what each statement of pg_stat_statements did between two polls into a run."""

        def execution_of(counter: StatementCounter) -> Execution:
            path = paths.search_path(counter.sql, self.options.default_schema or "public")
            return Execution(
                where=f"{self.label}: queryid {counter.key.split()[1]}",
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

        reader = StatementReader("pg_stat_statements", snapshot.dialect)
        changed = [
            (counter, growth)
            for counter in counters.statements
            if (growth := _growth(counter, before)) is None or growth.calls
        ]
        for counter in _filling_temporaries(counters.statements) if changed else ():
            reader.recall(execution_of(counter))
        for counter, growth in changed:
            kind = analysis_of(counter.sql, snapshot.dialect).kind
            if kind == "select" and growth is None:
                continue
            execution = execution_of(counter)
            if before and growth:
                # Named for the poll before, so that a repeat after a crash is the same run.
                execution.key += f" {before.time.timestamp()}"
                execution.counted_since, execution.executions = before.time, growth.calls
                execution.seconds = growth.milliseconds / growth.calls / 1000
                execution.rows = growth.rows / growth.calls
            if kind == "drop":
                found = sql_lineage(
                    counter.sql, "postgres", None, snapshot.database, execution.schema
                )
                # A dropped table that the poll still sees was made again.
                if any(table in snapshot.relations for table in found.drops):
                    continue
                execution.ended += DROPS_LAST
            yield from reader.read(execution)


def engine_of(file: InputFile) -> str | None:
    """Recognise a SQLite or DuckDB file by its first bytes."""
    start = b""
    with suppress(*READ_ERRORS), file.binary() as stream:
        start = stream.read(len(SQLITE_MAGIC))
    if start == SQLITE_MAGIC:
        return "sqlite"
    # The version that follows has zero bytes, which no text does.
    is_duckdb = start.startswith(DUCKDB_MAGIC, DUCKDB_MAGIC_AT) and start.endswith(b"\0")
    return "duckdb" if is_duckdb else None


def _read_url(poller: Poller, seconds: float) -> Iterator[SourceItem]:
    with errors_at(poller.label):
        yield from poller.poll()
    if poller.options.follow:
        yield from _follow([poller], seconds, poller.options.follow)


def _read_files(files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
    pollers = []
    for file in files:
        engine = engine_of(file)
        if engine is None or file.path is None or file.path.suffix in (".gz", ".zst"):
            yield rejected(file.label, "a database must be given as an uncompressed file")
            continue
        pollers.append(Poller(URL.create(engine, database=str(file.path)), options, file.label))
        try:
            yield from pollers[-1].poll()
        except InputError as error:
            yield rejected(file.label, str(error))
    if options.follow and pollers:
        yield from _follow(pollers, DEFAULT_POLL_SECONDS, options.follow)


def _follow(pollers: Sequence[Poller], seconds: float, stop: Event) -> Iterator[SourceItem]:
    yield Idle()
    while not stop.wait(seconds):
        for poller in pollers:
            try:
                yield from poller.poll()
            except InputError as error:
                yield notice(poller.label, f"a poll was missed: {error}")
        yield Idle()


def _dataset_facets(relation: Relation) -> Facets:
    return stated(
        DatasetType("VIEW" if relation.is_view else "TABLE"),
        Schema(list(relation.columns)) if relation.columns else None,
        Documentation(relation.description) if relation.description else None,
    )


@lru_cache(maxsize=10_000)
def _unqualified(sql: str, dialect: str) -> tuple[frozenset[str], frozenset[str]]:
    """Find the unqualified tables that a statement reads, and those that it writes."""

    def bare(names: Iterable[str]) -> frozenset[str]:
        return frozenset(name.lower() for name in names if "." not in name)

    found = sql_lineage(sql, dialect)
    return bare(found.reads), bare(found.writes)


def _filling_temporaries(counters: Sequence[StatementCounter]) -> list[StatementCounter]:
    """Assume that each user makes temporary tables and then fills them: counters have no order."""
    making = [counter for counter in counters if MAKES_TEMPORARY.search(counter.sql)]
    users = {counter.user for counter in making}
    theirs = (counter for counter in counters if counter.user in users)
    return making + [c for c in theirs if analysis_of(c.sql, "postgres").kind == "insert"]


def _growth(counter: StatementCounter, before: Poll | None) -> Totals | None:
    """Work out how a counter has grown. None if the last poll could not see it."""
    if before is None or before.only_of not in (None, counter.user):
        return None
    now = Totals(counter.calls, counter.milliseconds, counter.rows)
    was = before.totals.get(counter.key)
    if was is None or was.since != counter.since:
        return now
    growth = Totals(now.calls - was.calls, now.milliseconds - was.milliseconds, now.rows - was.rows)
    was_evicted = min(growth.calls, growth.milliseconds, growth.rows) < 0
    return now if was_evicted else growth
