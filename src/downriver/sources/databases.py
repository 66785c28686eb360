"""The databases that `ingest` reads, once or again and again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from threading import Event
from typing import NamedTuple

import msgspec
from sqlalchemy import URL

from downriver.connectors.base import ENGINES, Counters, Relation, Snapshot, engine_for
from downriver.connectors.base import Counter as CountersCounter
from downriver.connectors.urls import (
    DEFAULT_POLL_SECONDS,
    label_of,
    parse_url,
    poll_seconds_of,
    scheme_in,
    without_passwords,
)
from downriver.model.errors import InputError
from downriver.model.events import Facets
from downriver.model.facets import DatasetType, Documentation, Lifecycle, Schema, Sql, SqlContext
from downriver.model.names import Name, id_of
from downriver.sources.base import (
    Bookmark,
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
from downriver.sources.files import READ_ERRORS, InputFile
from downriver.sql import analysis_of, sql_lineage

# MERGED sources.databases.resolution
# Working out a statement's search path, which the database does not record, from its tables.


class Schemas:
    def __init__(self, snapshot: Snapshot) -> None:
        self._dialect = snapshot.dialect
        self._holding: defaultdict[str, list[str]] = defaultdict(list)
        for relation in snapshot.relations.values():
            bare = relation.name.rpartition(f"{relation.schema}.")[2]
            self._holding[bare.lower()].append(relation.schema)

    def search_path(self, sql: str, preferred: str) -> list[str]:
        """Gives a path that finds each unqualified table which only one schema holds.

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


@lru_cache(maxsize=10_000)
def _unqualified(sql: str, dialect: str) -> tuple[frozenset[str], frozenset[str]]:
    """Gives those that are read, and those that are written."""

    def bare(names: Iterable[str]) -> frozenset[str]:
        return frozenset(name.lower() for name in names if "." not in name)

    found = sql_lineage(sql, dialect)
    return bare(found.reads), bare(found.writes)


# MERGED sources.databases.counters
# pg_stat_statements as runs: what each statement did between one poll and the next.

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

    def since(self, before: Poll | None, counters: Counters) -> Iterator[SourceItem]:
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

    def _execution(self, counter: CountersCounter) -> Execution:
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


def _growth(counter: CountersCounter, before: Poll | None) -> Totals | None:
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


# MERGED sources.databases.relations
# Tables as Dataset events, views as declared jobs, and the end of those that have vanished.

Listing = dict[str, bool]
"""The names of relations, each with whether it is a view."""

# A counter's statement ran before the poll, so it must not bring back what the poll found gone.
AFTER_STATEMENTS = timedelta(milliseconds=1)


class RelationEvents:
    def __init__(self, snapshot: Snapshot, label: str, earlier: Mapping[str, bool]) -> None:
        self._snapshot = snapshot
        self._label = label
        self._earlier = earlier
        self._builder = EventBuilder(f"{snapshot.dialect}-catalog")
        self._time = snapshot.time + AFTER_STATEMENTS
        unlisted = earlier.keys() - snapshot.relations.keys()
        self.listing: Listing = {
            **{name: earlier[name] for name in unlisted if snapshot.is_hidden(name)},
            **{name: relation.is_view for name, relation in snapshot.relations.items()},
        }

    def __iter__(self) -> Iterator[SourceEvent]:
        schemas = Schemas(self._snapshot)
        for relation in self._snapshot.relations.values():
            if relation.columns or relation.name not in self._earlier:
                yield self._dataset(relation.name, _facets(relation))
            if relation.definition:
                yield self._view(relation, relation.definition, schemas)
        # Date-suffixed views share one job, which stands while any of them does.
        standing = {self._job(name) for name, is_view in self.listing.items() if is_view}
        for name, was_view in self._earlier.items():
            if was_view and self._job(name) not in standing:
                withdrawal = self._builder.withdrawal(self._time, self._job(name))
                yield self._found("view", name, withdrawal)
            if name not in self.listing:
                yield self._dataset(name, stated(Lifecycle("DROP")))

    def _dataset(self, name: str, facets: Facets) -> SourceEvent:
        dataset = self._builder.dataset(Name(self._snapshot.namespace, name), facets)
        return self._found("relation", name, self._builder.dataset_event(self._time, dataset))

    def _view(self, view: Relation, definition: str, schemas: Schemas) -> SourceEvent:
        snapshot = self._snapshot
        # Only DuckDB keeps names as they were written, and looks for them in several schemas.
        is_open = snapshot.dialect == "duckdb"
        path = schemas.search_path(definition, view.schema) if is_open else [view.schema]
        several = path if len(path) > 1 else []
        context = SqlContext(snapshot.namespace, snapshot.database, path[0], search_path=several)
        facets = stated(Sql(definition, snapshot.dialect), context)
        event = self._builder.job_event(self._time, self._job(view.name), facets)
        return self._found("view", view.name, event)

    def _job(self, view: str) -> Name:
        return job_writing(view, self._snapshot.namespace)

    def _found(self, aspect: str, name: str, event: object) -> SourceEvent:
        return SourceEvent(
            f"{self._label}: {name}", event, f"{aspect} {self._snapshot.namespace} {name}"
        )


def _facets(relation: Relation) -> Facets:
    return stated(
        DatasetType("VIEW" if relation.is_view else "TABLE"),
        Schema(list(relation.columns)) if relation.columns else None,
        Documentation(relation.description) if relation.description else None,
    )


# MERGED sources.databases.polling
# Looking at one database, and telling what has changed since the last look.


class Memory(msgspec.Struct):
    listing: Listing = {}
    poll: Poll | None = None


class Poller:
    def __init__(self, url: URL, label: str, options: ReadOptions) -> None:
        self.label = label
        self._url = url
        self._engine = engine_for(url.drivername)
        self._options = options
        self._memory: Memory | None = None

    def poll(self) -> Iterator[SourceItem]:
        """Raises `InputError` with the cause alone, before it gives anything."""
        try:
            with self._engine.look(self._url) as seen:
                namespace = self._options.namespace or seen.namespace
                snapshot = replace(seen, namespace=namespace, time=seen.time.astimezone(UTC))
                key = f"database {id_of(snapshot.origin, namespace)}"
                memory = self._recall(key)
                relations = RelationEvents(snapshot, self.label, memory.listing)
        except InputError as error:
            raise InputError(without_passwords(str(error), self._url)) from None
        yield from (notice(self.label, remark) for remark in snapshot.remarks)
        yield from relations
        poll = memory.poll
        if snapshot.counters:
            schema = self._options.default_schema or "public"
            yield from CounterRuns(snapshot, self.label, schema).since(poll, snapshot.counters)
            poll = remember(snapshot.counters, snapshot.time)
        self._memory = Memory(relations.listing, poll)
        if self._memory != memory:
            yield Bookmark(key, msgspec.json.encode(self._memory).decode())

    def _recall(self, key: str) -> Memory:
        """From our own last poll if there was one, since its bookmark may not be committed yet."""
        if self._memory is None and (saved := self._options.bookmarks(key).get(key)):
            return msgspec.json.decode(saved, type=Memory)
        return self._memory or Memory()


# MERGED sources.databases.sources

SQLITE_MAGIC = b"SQLite format 3\0"
DUCKDB_MAGIC = b"DUCK"
DUCKDB_MAGIC_AT = 8


class DatabaseUrls:
    def recognises(self, url: str) -> bool:
        return scheme_in(url) in ENGINES

    def read(self, url: str, options: ReadOptions) -> Iterator[SourceItem]:
        parsed = parse_url(url)
        poller = Poller(parsed, label_of(parsed), options)
        return each_problem_once(self._read(poller, poll_seconds_of(parsed), options.follow))

    def _read(self, poller: Poller, seconds: float, stop: Event | None) -> Iterator[SourceItem]:
        try:
            yield from poller.poll()
        except InputError as error:
            raise InputError(f"{poller.label}: {error}") from None
        if stop:
            yield from _follow([poller], seconds, stop)


class DatabaseFiles:
    files_belong_together = False

    def recognises(self, file: InputFile) -> bool:
        return engine_of(file) is not None

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        return each_problem_once(self._read(files, options))

    def _read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        pollers = []
        for file in files:
            engine = engine_of(file)
            if engine is None or file.path is None or file.path.suffix in (".gz", ".zst"):
                yield rejected(file.label, "a database must be given as an uncompressed file")
                continue
            pollers.append(Poller(URL.create(engine, database=str(file.path)), file.label, options))
            try:
                yield from pollers[-1].poll()
            except InputError as error:
                yield rejected(file.label, str(error))
        if options.follow and pollers:
            yield from _follow(pollers, DEFAULT_POLL_SECONDS, options.follow)


def engine_of(file: InputFile) -> str | None:
    start = b""
    with suppress(*READ_ERRORS), file.binary() as stream:
        start = stream.read(len(SQLITE_MAGIC))
    if start == SQLITE_MAGIC:
        return "sqlite"
    # The version that follows has zero bytes, which no text does.
    is_duckdb = start.startswith(DUCKDB_MAGIC, DUCKDB_MAGIC_AT) and start.endswith(b"\0")
    return "duckdb" if is_duckdb else None


def _follow(pollers: Sequence[Poller], seconds: float, stop: Event) -> Iterator[SourceItem]:
    yield Idle()
    while not stop.wait(seconds):
        for poller in pollers:
            try:
                yield from poller.poll()
            except InputError as error:
                yield notice(poller.label, f"a poll was missed: {error}")
        yield Idle()
