"""Reading the tables that were asked for."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import duckdb
from sqlalchemy import URL

from downriver.connectors.base import ENGINES
from downriver.connectors.urls import parse_url, without_passwords
from downriver.infer.scanning.base import Listed, Rows
from downriver.infer.scanning.duck import duckdb_tables
from downriver.infer.scanning.encoding import encode
from downriver.infer.scanning.file_tables import (
    FileTable,
    TableFormat,
    file_tables,
    has_local_files,
    table_name,
    versioned_tables,
)
from downriver.infer.scanning.folders import READING_FILES, absolute, read_files, read_versioned
from downriver.infer.scanning.servers import server_tables
from downriver.infer.tables import Table
from downriver.model.errors import InputError
from downriver.model.names import FILE_SYSTEMS, Name, scheme_of
from downriver.model.reports import Problem, Progress
from downriver.sources.databases import engine_of
from downriver.sources.files import open_files
from downriver.sources.spark.work import path_name

# MERGED infer.scanning.opening
# From what a user gives as a source to its tables, under the engine that was asked for.

if TYPE_CHECKING:
    from downriver.infer.scanning.spark import SparkReader

CATALOG = "catalog"
SPARK_SCHEMES = FILE_SYSTEMS | {CATALOG, "viewfs", "webhdfs", "swebhdfs", "adl", "oss", "ofs"}
THROUGH_THE_CATALOG = (
    "its files hold old versions too, in {}'s format: read it with --engine spark, by catalog://"
)
URI = re.compile(r"([^:]+://[^/]*)(.*)", re.DOTALL)


class Engine(StrEnum):
    DUCKDB = "duckdb"
    SPARK = "spark"


class Opener:
    """What it opens stays open until `stack` closes."""

    def __init__(self, engine: Engine, stack: ExitStack, notices: list[Problem]) -> None:
        self._on_spark = engine is Engine.SPARK
        self._stack = stack
        self._notices = notices

    def tables(self, database: str, source: str) -> list[Listed]:
        url = None
        try:
            if "://" not in source:
                return self._local(database, source)
            url = _url(source)
            if scheme_of(source) in SPARK_SCHEMES:
                return self._through_spark(database, source, url)
            return self._database(database, url)
        except InputError as error:
            reason = without_passwords(str(error), url) if url else error
            raise InputError(f"{database}: {reason}") from None

    def _database(self, database: str, url: URL) -> list[Listed]:
        if self._on_spark:
            self._notices.append(Problem(database, "it is sampled by its database, not by Spark"))
        tables = duckdb_tables if url.drivername == "duckdb" else server_tables
        return self._stack.enter_context(tables(url))

    def _local(self, database: str, source: str) -> list[Listed]:
        if source in ("", "-"):
            raise InputError("give a database's URL or file, or a folder")
        files, root = open_files(source), absolute(source)
        if os.path.isfile(root) and (engine := engine_of(files[0])):  # noqa: PTH113
            return self._database(database, URL.create(engine, database=str(root)))
        paths = [absolute(file.path) for file in files if file.path]
        read = partial(read_files, self._duckdb)
        if self._on_spark:
            read = partial(_or_here, partial(self._spark.read_files, "file://"), read)
        versioned = versioned_tables(root, paths, has_local_files)
        plain = [
            Listed(table.name, Name("file", str(table.path)), partial(read, table))
            for table in self._file_tables(database, root, paths, versioned)
        ]
        return plain + [
            Listed(
                table_name(root, folder), Name("file", str(folder)), self._reader(root, folder, own)
            )
            for folder, own in versioned.items()
        ]

    def _reader(
        self, root: PurePosixPath, folder: PurePosixPath, table_format: TableFormat
    ) -> Callable[[int], Rows]:
        if folder in root.parents:
            return partial(
                _refuse, f"it is only a part of a table in {table_format}'s format: give {folder}"
            )
        if table_format is TableFormat.HUDI:
            return partial(_refuse, THROUGH_THE_CATALOG.format(table_format))
        return partial(read_versioned, self._duckdb, Path(folder), table_format)

    def _through_spark(self, database: str, source: str, url: URL) -> list[Listed]:
        if url.password:
            raise InputError("give credentials in Spark's configuration, not in the URI")
        if not self._on_spark:
            raise InputError(f"reading {url.drivername}:// needs --engine spark")
        if scheme_of(source) == CATALOG:
            return self._spark.catalog_tables(source.partition("://")[2].strip("/"))
        server, path = URI.findall(source)[0]
        root = PurePosixPath(path or "/")
        read = partial(self._spark.read_files, server)
        paths = self._spark.paths(server, root)
        versioned = versioned_tables(root, paths, partial(self._spark.has_files, server))
        plain = [
            Listed(table.name, path_name(f"{server}{table.path}"), partial(read, table))
            for table in self._file_tables(database, root, paths, versioned)
        ]
        return plain + [
            Listed(
                table_name(root, folder),
                path_name(f"{server}{folder}"),
                partial(_refuse, THROUGH_THE_CATALOG.format(own)),
            )
            for folder, own in versioned.items()
        ]

    def _file_tables(
        self,
        database: str,
        root: PurePosixPath,
        paths: Sequence[PurePosixPath],
        versioned: Collection[PurePosixPath],
    ) -> list[FileTable]:
        plain = (path for path in paths if not any(f in versioned for f in path.parents))
        tables, others = file_tables(root, plain)
        if others:
            more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
            reason = f"passed over what is neither Parquet nor CSV: {others[0].name}{more}"
            self._notices.append(Problem(database, reason))
        return tables

    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        return self._stack.enter_context(duckdb.connect(config=READING_FILES))

    @cached_property
    def _spark(self) -> "SparkReader":
        from downriver.infer.scanning.spark import users_session

        session = users_session()
        from downriver.infer.scanning.spark import SparkReader

        return SparkReader(session, self._duckdb)


def _url(text: str) -> URL:
    """Our own engines choose their driver. For any other, the URL's stands."""
    url = parse_url(text)
    return url if url.drivername in ENGINES else url.set(drivername=text.partition("://")[0])


def _refuse(reason: str, _limit: int) -> Rows:
    raise InputError(reason)


def _or_here(
    on_spark: Callable[[FileTable, int], Rows],
    here: Callable[[FileTable, int], Rows],
    table: FileTable,
    limit: int,
) -> Rows:
    """Spark refuses some Parquet types, and its executors may not see this machine's files."""
    try:
        return on_spark(table, limit)
    except InputError as error:
        rows = here(table, limit)
        notice = Problem(str(table.path), f"read on this machine, as {error}")
        return rows._replace(notices=[*rows.notices, notice])


# MERGED infer.scanning.scan

FIRST_ROWS = "it has no key to sample by, so only its first rows were read"


class Selection(NamedTuple):
    include: Sequence[str]
    exclude: Sequence[str]
    sample_rows: int

    def wants(self, database: str, listed: Listed) -> bool:
        """A view stores nothing and may be costly to read, so only its very name includes it."""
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


@dataclass
class Scan:
    tables: list[Table] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notices: list[Problem] = field(default_factory=list)


def scan(
    sources: Mapping[str, str | Path],
    selection: Selection,
    progress: Progress,
    engine: Engine = Engine.DUCKDB,
) -> Scan:
    """A source that cannot be opened stops the scan before it starts. A table does not."""
    found = Scan()
    with ExitStack() as stack:
        opener = Opener(engine, stack, found.notices)
        tables = [(d, t) for d, source in sources.items() for t in opener.tables(d, str(source))]
        wanted = [table for table in tables if selection.wants(*table)]
        chosen = {database for database, _ in wanted}
        found.notices += [Problem(d, "it has no table to read") for d in sources if d not in chosen]
        found.notices += [Problem(p, "no table matches") for p in selection.idle_patterns(tables)]
        wanted = list(_once_each(wanted, sources, found.notices))
        if not wanted:
            raise InputError(
                "no table to read: give databases, or folders of Parquet or CSV files, "
                "and check --include and --exclude"
            )
        for done, (database, listed) in enumerate(wanted):
            progress("Reading tables", done, len(wanted))
            _read(database, listed, selection.sample_rows, found)
        progress("Reading tables", len(wanted), len(wanted))
    return found


def _once_each(
    wanted: Sequence[tuple[str, Listed]], sources: Mapping[str, str | Path], notices: list[Problem]
) -> Iterator[tuple[str, Listed]]:
    """A table that two sources share would be its own copy, and a candidate for removal."""
    seen: dict[tuple[Name, str], str] = {}
    for database, listed in wanted:
        # Only a path is sure to name one thing: a backup may have its database's names.
        is_file = scheme_of(listed.identity.namespace) in FILE_SYSTEMS
        key = listed.identity, "" if is_file else str(sources[database])
        if (first := seen.setdefault(key, database)) == database:
            yield database, listed
        else:
            notices.append(Problem(f"{database}.{listed.name}", f"it is read as a part of {first}"))


def _read(database: str, listed: Listed, limit: int, found: Scan) -> None:
    label = f"{database}.{listed.name}"
    try:
        rows = listed.read(limit)
    except InputError as error:
        found.problems.append(Problem(label, str(error)))
        return
    columns = tuple(map(encode, rows.columns))
    found.tables.append(
        Table(
            database,
            listed.name,
            listed.identity,
            columns,
            rows.total,
            rows.declared,
            rows.sampled_by,
            rows.full_scan,
        )
    )
    found.problems += rows.problems
    found.notices += rows.notices
    if not rows.total:
        found.notices.append(Problem(label, "it is empty"))
    elif rows.total > limit and not rows.sampled_by:
        found.notices.append(Problem(label, FIRST_ROWS))
