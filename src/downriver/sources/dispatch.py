"""Deciding which source reads each thing that the user named."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from downriver.model.errors import InputError
from downriver.redaction import without_login
from downriver.sources.base import (
    FileSource,
    ReadOptions,
    SourceItem,
    Stream,
    UrlSource,
    notice,
    rejected,
)
from downriver.sources.databases import DatabaseFiles, DatabaseUrls
from downriver.sources.datahub.source import DataHubFiles
from downriver.sources.dbt.source import DbtArtifacts
from downriver.sources.files import (
    READ_ERRORS,
    STANDARD_INPUT,
    InputFile,
    describe_read_error,
    open_files,
)
from downriver.sources.openlineage import MarquezUrls, OpenLineageFiles
from downriver.sources.query_logs.source import MysqlSlowLogs, PostgresLogs
from downriver.sources.spark.source import SparkEventLogs
from downriver.sources.sql_folder.source import SQL_FILE_NAME, SqlFiles, withdraw_folder
from downriver.sources.warehouses.source import WarehouseExports

# MERGED sources.registry
# The formats that `ingest` knows, in the order in which they are asked.

FILE_SOURCES: tuple[FileSource, ...] = (
    SparkEventLogs(),
    DataHubFiles(),
    DbtArtifacts(),
    DatabaseFiles(),
    PostgresLogs(),
    MysqlSlowLogs(),
    WarehouseExports(),
    SqlFiles(),
    OpenLineageFiles(),
)
URL_SOURCES: tuple[UrlSource, ...] = (DatabaseUrls(), MarquezUrls())


# MERGED sources.dispatch

IS_URL = re.compile(r"[A-Za-z][\w+.-]+://")
LOOKS_LIKE_JSON = re.compile(r"\s*[\[{]")
STORE_SUFFIXES = {"", "-wal", "-shm", ".lock", ".lock-queue"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def open_streams(
    arguments: Sequence[str], options: ReadOptions, store: Path | None
) -> list[Stream]:
    """Raises `InputError` before anything is read if an argument names nothing."""
    streams = []
    claims: dict[FileSource, dict[str, list[InputFile]]] = {}
    for argument in arguments:
        if IS_URL.match(argument):
            streams.append(Stream(without_login(argument), _read_url(argument, options)))
            continue
        origin = "standard input" if argument == STANDARD_INPUT else str(Path(argument).resolve())
        passed_over = []
        files = [file for file in open_files(argument) if not _is_of_store(file, store)]
        for file in files:
            if source := _source_of(file):
                claims.setdefault(source, {}).setdefault(origin, []).append(file)
            else:
                passed_over.append(_explain(file))
        if options.follow and not files:
            passed_over.append(rejected(argument, "holds no log to follow yet"))
        if files and files[0].folder and len(passed_over) == len(files):
            passed_over.append(rejected(argument, "holds no file of a known format"))
        if Path(argument).is_dir() and not any(SQL_FILE_NAME.search(f.label) for f in files):
            passed_over += withdraw_folder(origin, options)
        streams.append(Stream(origin, passed_over))
    for source, by_origin in claims.items():
        groups = [list(by_origin)] if source.files_belong_together else [[o] for o in by_origin]
        for origins in groups:
            files = [file for origin in origins for file in by_origin[origin]]
            streams.append(Stream(" + ".join(origins), source.read(files, options)))
    return streams


def _read_url(url: str, options: ReadOptions) -> Iterator[SourceItem]:
    for source in URL_SOURCES:
        if source.recognises(url):
            return source.read(url, options)
    raise InputError(f"{without_login(url)}: not a kind of URL that can be ingested")


def _is_of_store(file: InputFile, store: Path | None) -> bool:
    """Merely to open and close one of those would release this process's locks on it."""
    if store is None or file.path is None or not file.path.name.startswith(store.name):
        return False
    path = file.path.resolve()
    return path.parent == store.parent and path.name.removeprefix(store.name) in STORE_SUFFIXES


def _source_of(file: InputFile) -> FileSource | None:
    for source in FILE_SOURCES:
        if source.recognises(file):
            return source
    # The user meant this very file to be read, so say what is wrong with each of its events.
    if file.folder is None and (file.suffix in JSON_SUFFIXES or LOOKS_LIKE_JSON.match(file.head)):
        return next(source for source in FILE_SOURCES if isinstance(source, OpenLineageFiles))
    return None


def _explain(file: InputFile) -> SourceItem:
    try:
        with file.binary() if file.folder else file.text() as stream:
            stream.read(1)
    except READ_ERRORS as error:
        if file.folder and isinstance(error, FileNotFoundError):
            return notice(file.label, "passed over: it is no longer there")
        return rejected(file.label, describe_read_error(error))
    if not file.head.strip():
        return notice(file.label, "empty")
    if file.folder:
        return notice(file.label, "passed over: not a known format")
    return rejected(file.label, "not a known format")
