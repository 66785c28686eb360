"""Chooses the source that reads each file and URL that the user named."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from queue import Queue
from threading import Event, Thread
from typing import Any, NamedTuple

from downriver.model.errors import DownriverError, InputError
from downriver.plugins.registry import PluginError
from downriver.plugins.sources import (
    FileSource,
    FolderSource,
    Idle,
    ReadOptions,
    SourceItem,
    UrlSource,
    notice,
    registry,
    rejected,
)
from downriver.redaction import without_login, without_secrets
from downriver.sources.files import (
    READ_ERRORS,
    STANDARD_INPUT,
    InputFile,
    describe_read_error,
    open_files,
)

# The order in which the built-in sources are asked, after any others. The first to recognise its
# input reads it, and the later ones are not imported.
FILE_ORDER = (
    "openlineage-lines",
    "spark",
    "datahub",
    "dbt",
    "database",
    "postgres-log",
    "mysql-slow-log",
    "warehouse",
    "sql",
    "openlineage",
)
URL_ORDER = ("database", "marquez")

IS_URL = re.compile(r"[A-Za-z][\w+.-]+://")
STORE_SUFFIXES = {"", "-wal", "-shm", ".lock", ".lock-queue", ".lock-log", ".lock-log-queue"}
MAX_PIECE = 1_000


class Stream(NamedTuple):
    """What one source yields, under the name that `status` and `forget` know it by."""

    source: str
    readings: Iterable[SourceItem]


def open_streams(
    arguments: Sequence[str], options: ReadOptions, store: Path | None
) -> list[Stream]:
    """Give each argument to its source. Raises before anything is read if one names nothing."""
    sources = _Sources(options)
    streams = []
    claims: dict[str, dict[str, list[InputFile]]] = {}
    for argument in arguments:
        if IS_URL.match(argument):
            streams.append(sources.read_url(argument))
            continue
        origin = "standard input" if argument == STANDARD_INPUT else str(Path(argument).resolve())
        items = []
        files = [file for file in open_files(argument) if not _is_of_store(file, store)]
        for file in files:
            if name := sources.reader_of(file):
                claims.setdefault(name, {}).setdefault(origin, []).append(file)
            else:
                items.append(_explain_unread(file))
        if options.follow and not files:
            items.append(rejected(argument, "holds no log to follow yet"))
        if files and files[0].folder and len(items) == len(files):
            items.append(rejected(argument, "holds no file of a known format"))
        if Path(argument).is_dir():
            items += sources.withdraw_missing(origin, files)
        streams.append(Stream(origin, items))
    for name, by_origin in claims.items():
        streams += sources.read_files(name, by_origin)
    return streams


def side_by_side(streams: Sequence[Stream], stop: Event) -> Iterator[Stream]:
    """Interleave streams that never end, piece by piece, so that none starves the others."""
    pieces: Queue[Stream | BaseException | None] = Queue(maxsize=4)

    def pump(stream: Stream) -> None:
        try:
            piece: list[SourceItem] = []
            for item in stream.readings:
                piece.append(item)
                if isinstance(item, Idle) or len(piece) >= MAX_PIECE:
                    pieces.put(Stream(stream.source, piece))
                    piece = []
            pieces.put(Stream(stream.source, piece))
            pieces.put(None)
        except BaseException as error:
            pieces.put(error)

    for stream in streams:
        Thread(target=pump, args=(stream,), daemon=True).start()
    try:
        for _ in streams:
            while (piece := pieces.get()) is not None:
                if isinstance(piece, BaseException):
                    raise piece
                yield piece
    finally:
        stop.set()


class _Sources:
    """The installed sources, each imported when it is first asked."""

    def __init__(self, options: ReadOptions) -> None:
        registry.check_names(options.settings)
        self._options = options
        self._outside = [name for name in registry.names() if name not in FILE_ORDER + URL_ORDER]
        self._loaded: dict[str, Any] = {}

    def reader_of(self, file: InputFile) -> str | None:
        for name, source in self._in_order(FILE_ORDER, FileSource):
            if self._ask(name, file.label, partial(source.recognises, file)):
                return name
        return None

    def read_files(self, name: str, by_origin: dict[str, list[InputFile]]) -> Iterator[Stream]:
        source = self._loaded[name]
        groups = [list(by_origin)] if source.files_belong_together else [[o] for o in by_origin]
        for origins in groups:
            files = [file for origin in origins for file in by_origin[origin]]
            yield self._stream(name, " + ".join(origins), source.read, files)

    def read_url(self, url: str) -> Stream:
        label = without_login(url)
        for name, source in self._in_order(URL_ORDER, UrlSource):
            if self._ask(name, label, partial(source.recognises_url, url)):
                return self._stream(name, label, source.read_url, url)
        raise InputError(f"{label}: not a kind of URL that can be ingested")

    def withdraw_missing(self, folder: str, files: Sequence[InputFile]) -> Iterator[SourceItem]:
        for name, source in self._in_order(FILE_ORDER, FileSource):
            if isinstance(source, FolderSource):
                yield from self._stream(name, folder, source.withdraw_missing, folder, files)[1]

    def _in_order(self, built_in: Sequence[str], protocol: type) -> Iterator[tuple[str, Any]]:
        for name in (*self._outside, *built_in):
            if name not in self._loaded:
                self._loaded[name] = registry.configured(name, self._options.settings)
                if not isinstance(self._loaded[name], FileSource | UrlSource):
                    raise PluginError(f"the source {name!r} is no FileSource and no UrlSource")
            if name in built_in or isinstance(self._loaded[name], protocol):
                yield name, self._loaded[name]

    def _ask(self, name: str, where: str, question: Callable[[], bool]) -> bool:
        try:
            return question()
        except Exception as error:
            if name not in self._outside:
                raise
            # Another source might misread what this one would have claimed.
            raise PluginError(without_secrets(f"{where}: {_failure(name, error)}")) from None

    def _stream(self, name: str, label: str, read: Callable[..., Any], *given: object) -> Stream:
        items = partial(read, *given, self._options)
        return Stream(label, _guarded(name, label, items) if name in self._outside else items())


def _guarded(name: str, label: str, read: Callable[[], Iterable[object]]) -> Iterator[SourceItem]:
    """Keep what an outside source yields before it fails, and report the failure as a rejection."""
    try:
        for item in read():
            if not isinstance(item, SourceItem):
                raise TypeError(f"it yielded a {type(item).__name__}, not a SourceItem")
            yield item
    except Exception as error:
        yield rejected(label, without_secrets(f"{_failure(name, error)}; the rest was not read"))


def _failure(name: str, error: Exception) -> str:
    kind = "" if isinstance(error, DownriverError | OSError) else f"{type(error).__name__}: "
    return f"the source {name!r} failed: {kind}{error}"


def _is_of_store(file: InputFile, store: Path | None) -> bool:
    """Spot the store's own files. To open and close one would release this process's locks."""
    if store is None or file.path is None or not file.path.name.startswith(store.name):
        return False
    path = file.path.resolve()
    return path.parent == store.parent and path.name.removeprefix(store.name) in STORE_SUFFIXES


def _explain_unread(file: InputFile) -> SourceItem:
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
