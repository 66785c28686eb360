"""List the tables of each source, and read those that were asked for."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import duckdb
from sqlalchemy import URL

from downriver.connectors.base import Database, has_connector
from downriver.connectors.urls import parse_url, without_passwords
from downriver.infer.scanning import delta, duck
from downriver.infer.scanning.base import Listed, Rows, encode
from downriver.infer.scanning.csv_files import read_csv
from downriver.infer.scanning.file_tables import (
    FileTable,
    TableFormat,
    file_tables,
    has_local_files,
    table_name,
    versioned_tables,
)
from downriver.infer.scanning.servers import Server
from downriver.infer.tables import Table
from downriver.infer.workers import MAX_READERS, Workers, leave_to_parent
from downriver.model.errors import InputError
from downriver.model.names import FILE_SYSTEMS, Name, scheme_of
from downriver.model.reports import Problem, Progress
from downriver.model.settings import Settings
from downriver.plugins.extras import needs_extra
from downriver.sources.databases import engine_of
from downriver.sources.files import open_files
from downriver.sources.spark.work import path_name

if TYPE_CHECKING:
    from downriver.infer.scanning.spark import SparkReader

CATALOG = "catalog"
SPARK_SCHEMES = FILE_SYSTEMS | {CATALOG, "viewfs", "webhdfs", "swebhdfs", "adl", "oss", "ofs"}
THROUGH_THE_CATALOG = (
    "its files hold old versions too, in {}'s format: read it with --engine spark, by catalog://"
)
URI = re.compile(r"([^:]+://[^/]*)(.*)", re.DOTALL)
FIRST_ROWS = "it has no key to sample by, so only its first rows were read"

Location = PurePosixPath
Problems = Sequence[Problem]


class Engine(StrEnum):
    DUCKDB = "duckdb"
    SPARK = "spark"


class Selection(NamedTuple):
    include: Sequence[str]
    exclude: Sequence[str]
    sample_rows: int

    def wants(self, database: str, listed: Listed) -> bool:
        """Match the patterns. A view may be costly to read, so only its exact name includes it."""
        names = _names(database, listed)
        if listed.is_view and not any(pattern.lower() in names for pattern in self.include):
            return False
        is_included = not self.include or any(_matches(p, names) for p in self.include)
        return is_included and not any(_matches(pattern, names) for pattern in self.exclude)

    def idle_patterns(self, tables: Sequence[tuple[str, Listed]]) -> list[str]:
        names = [name for table in tables for name in _names(*table)]
        return [p for p in (*self.include, *self.exclude) if not _matches(p, names)]


def _names(database: str, listed: Listed) -> tuple[str, str]:
    return listed.name.lower(), f"{database}.{listed.name}".lower()


def _matches(pattern: str, names: Sequence[str]) -> bool:
    return any(name == pattern.lower() or fnmatchcase(name, pattern.lower()) for name in names)


class Scan(NamedTuple):
    tables: list[Table]
    problems: list[Problem]
    notices: list[Problem]
    workers: Workers
    """Those that read the tables, for the later stages to go on with."""


def scan(
    sources: Mapping[str, str | Path],
    selection: Selection,
    progress: Progress,
    engine: Engine = Engine.DUCKDB,
    settings: Settings | None = None,
) -> Scan:
    """Read the selected tables. A source that cannot be opened is an error; a table is not."""
    with ExitStack() as stack:
        opener = _Opener(engine, settings or Settings(), stack)
        tables = [(d, t) for d, source in sources.items() for t in opener.tables(d, str(source))]
        wanted = [table for table in tables if selection.wants(*table)]
        chosen, notices = {database for database, _ in wanted}, opener.notices
        notices += [Problem(d, "it has no table to read") for d in sources if d not in chosen]
        notices += [Problem(p, "no table matches") for p in selection.idle_patterns(tables)]
        wanted = list(_once_each(wanted, sources, notices))
        if not wanted:
            raise InputError(
                "no table to read: give databases, or folders of Parquet or CSV files, "
                "and check --include and --exclude"
            )
        tasks = [partial(_read, *table, selection.sample_rows) for table in wanted]
        # A Spark session cannot be shared with a fork.
        workers = Workers(progress, 1 if engine is Engine.SPARK else MAX_READERS)
        found = Scan([], [], notices, workers)
        for table, lost, noted in workers.run("Reading tables", tasks, opener.servers, reads=True):
            found.tables.extend(filter(None, [table]))
            found.problems.extend(lost)
            found.notices.extend(noted)
    return found


class _Opener:
    """Lists a source's tables. What it opens stays open until `stack` closes."""

    def __init__(self, engine: Engine, settings: Settings, stack: ExitStack) -> None:
        self._on_spark = engine is Engine.SPARK
        self._settings = settings
        self._stack = stack
        connect = partial(duckdb.connect, config=duck.READING_FILES)
        self._duckdb_of = cache(lambda _: stack.enter_context(connect()))
        self.notices: list[Problem] = []
        self.servers: list[Server] = []

    def tables(self, database: str, source: str) -> list[Listed]:
        url = None
        try:
            if "://" not in source:
                return self._local(database, source)
            url = parse_url(source)
            if not has_connector(url.drivername):
                # A connector chooses its own driver. Without one, the URL's stands.
                url = url.set(drivername=source.partition("://")[0])
            if scheme_of(source) in SPARK_SCHEMES:
                return self._remote(database, source, url)
            return self._database(database, url)
        except InputError as error:
            reason = without_passwords(str(error), url) if url else error
            raise InputError(f"{database}: {reason}") from None

    def _database(self, database: str, url: URL) -> list[Listed]:
        if self._on_spark:
            self.notices.append(Problem(database, "it is sampled by its database, not by Spark"))
        if url.drivername == "duckdb":
            return list(duck.duckdb_tables(Database(url, self._settings)))
        self.servers.append(Server(url, self._settings, self._stack))
        return self.servers[-1].tables

    def _local(self, database: str, source: str) -> list[Listed]:
        if source in ("", "-"):
            raise InputError("give a database's URL or file, or a folder")
        files, root = open_files(source), _absolute(source)
        if os.path.isfile(root) and (engine := engine_of(files[0])):  # noqa: PTH113
            return self._database(database, URL.create(engine, database=str(root)))
        return self._files(database, "", root, [_absolute(f.path) for f in files if f.path])

    def _remote(self, database: str, source: str, url: URL) -> list[Listed]:
        if url.password:
            raise InputError("give credentials in Spark's configuration, not in the URI")
        if not self._on_spark:
            raise InputError(f"reading {url.drivername}:// needs --engine spark")
        if scheme_of(source) == CATALOG:
            return self._spark.catalog_tables(source.partition("://")[2].strip("/"))
        server, path = URI.findall(source)[0]
        root = Location(path or "/")
        return self._files(database, server, root, self._spark.paths(server, root))

    def _files(
        self, database: str, host: str, root: Location, paths: list[Location]
    ) -> list[Listed]:
        """List the tables in some files. `host` is the start of their URIs, or empty if local."""
        spark = self._spark if self._on_spark else None
        has_files = partial(self._spark.has_files, host) if host else has_local_files
        versioned = versioned_tables(root, paths, has_files)
        plain = (path for path in paths if versioned.keys().isdisjoint(path.parents))
        tables, others = file_tables(root, plain)
        if others:
            more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
            reason = f"passed over what is neither Parquet nor CSV: {others[0].name}{more}"
            self.notices.append(Problem(database, reason))
        found = [(t.name, t.path, partial(self._read_files, spark, host, t)) for t in tables]
        for folder, kind in versioned.items():
            read = partial(self._read_versioned, host, root, folder, kind)
            found.append((table_name(root, folder), folder, read))
        identity = path_name if host else partial(Name, "file")
        return [Listed(name, identity(f"{host}{path}"), read) for name, path, read in found]

    def _read_files(
        self, spark: "SparkReader | None", host: str, table: FileTable, limit: int
    ) -> Rows:
        """Read files. Local ones are read here if Spark refuses a type, or does not see them."""
        notices = []
        if spark:
            try:
                return spark.read_files(host or "file://", table, limit)
            except InputError as error:
                if host:
                    raise
                notices.append(Problem(str(table.path), f"read on this machine, as {error}"))
        if table.is_parquet:
            rows = duck.read_parquet(self._duckdb, duck.parquet_snapshot(table), limit)
        else:
            rows = read_csv(table, limit)
        return rows._replace(notices=[*rows.notices, *notices])

    def _read_versioned(
        self, host: str, root: Location, folder: Location, kind: TableFormat, limit: int
    ) -> Rows:
        if folder in root.parents and not host:
            raise InputError(f"it is only a part of a table in {kind}'s format: give {folder}")
        if host or kind is TableFormat.HUDI:
            raise InputError(THROUGH_THE_CATALOG.format(kind))
        if kind is TableFormat.DELTA:
            snapshot = delta.current_snapshot(self._duckdb, Path(folder))
        elif find_spec("pyiceberg") and find_spec("pyarrow"):
            from downriver.infer.scanning import iceberg

            snapshot = iceberg.current_snapshot(self._duckdb, Path(folder))
        else:
            raise InputError(needs_extra("reading an Iceberg table", "iceberg"))
        return duck.read_parquet(self._duckdb, snapshot, limit)

    @property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        """A connection of this process's own, since a worker must not use its parent's."""
        return self._duckdb_of(os.getpid())

    @cached_property
    def _spark(self) -> "SparkReader":
        from downriver.infer.scanning.spark import SparkReader, users_session

        return SparkReader(users_session(), self._duckdb)


def _absolute(path: str | Path) -> Location:
    """Make a path absolute. Links stay as they are, as in the paths that a watched job reports."""
    return Location(Path(os.path.abspath(path)).as_posix())  # noqa: PTH100


def _once_each(
    wanted: Sequence[tuple[str, Listed]], sources: Mapping[str, str | Path], notices: list[Problem]
) -> Iterator[tuple[str, Listed]]:
    """Drop a table that two sources share, which would otherwise be its own copy."""
    seen: dict[tuple[Name, str], str] = {}
    for database, listed in wanted:
        # Only a path is sure to name one thing: a backup may have its database's names.
        is_file = scheme_of(listed.identity.namespace) in FILE_SYSTEMS
        key = listed.identity, "" if is_file else str(sources[database])
        if (first := seen.setdefault(key, database)) == database:
            yield database, listed
        else:
            notices.append(Problem(f"{database}.{listed.name}", f"it is read as a part of {first}"))


def _read(database: str, listed: Listed, limit: int) -> tuple[Table | None, Problems, Problems]:
    """Read and encode a table. Also give its problems, and its notices."""
    label = f"{database}.{listed.name}"
    try:
        rows = listed.read(limit)
    except InputError as error:
        # The server may only have refused one connection more.
        leave_to_parent()
        return None, [Problem(label, str(error))], []
    columns, notices = tuple(map(encode, rows.columns)), list(rows.notices)
    details = rows.total, rows.declared, rows.sampled_by, rows.full_scan
    table = Table(database, listed.name, listed.identity, columns, *details)
    if not rows.total:
        notices.append(Problem(label, "it is empty"))
    elif rows.total > limit and not rows.sampled_by:
        notices.append(Problem(label, FIRST_ROWS))
    return table, rows.problems, notices
