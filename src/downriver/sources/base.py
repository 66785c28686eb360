"""The contract between a format's reader and intake."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from queue import Queue
from threading import Event, Thread
from typing import NamedTuple, Protocol

from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.sources.files import InputFile

# MERGED sources.source


@dataclass(frozen=True, slots=True)
class SourceEvent:
    """An OpenLineage event, not yet checked or scrubbed."""

    where: str
    event: object
    subject: str | None = None
    """For a source with no clock: log the event only if this subject's last one differs."""
    bookmark: str | None = None
    """The key of the bookmark that will keep this event from being read again."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """Input that could not be used. The reason must not quote values: it is shown as it is."""

    problem: Problem


@dataclass(frozen=True, slots=True)
class Notice:
    problem: Problem


@dataclass(frozen=True, slots=True)
class Bookmark:
    """A source's own note of how far it got, committed with the events before it."""

    key: str
    value: str


@dataclass(frozen=True, slots=True)
class Idle:
    """The source is about to wait for more input, so what it gave so far should be committed."""


SourceItem = SourceEvent | Rejected | Notice | Bookmark | Idle


def rejected(where: str, reason: str) -> Rejected:
    return Rejected(Problem(where, reason))


def notice(where: str, reason: str) -> Notice:
    return Notice(Problem(where, reason))


@dataclass(frozen=True)
class ReadOptions:
    namespace: str | None = None
    dialect: str | None = None
    default_database: str | None = None
    default_schema: str | None = None
    settings: Settings = field(default_factory=Settings)
    bookmarks: Callable[[str], Mapping[str, str]] = lambda _prefix: {}
    """The committed bookmarks whose keys begin with a prefix."""
    follow: Event | None = None
    """When given, a source that can keeps reading what is new until this is set."""

    def __post_init__(self) -> None:
        for name in (self.namespace, self.default_database, self.default_schema):
            if name and storable(name) != name:
                raise InputError(f"{name!a} is not a name: it is not UTF-8, or holds a NUL")


class FileSource(Protocol):
    files_belong_together: bool
    """Whether `read` must see the files of all the ingest's arguments at once."""

    def recognises(self, file: InputFile) -> bool:
        """Judge by `file.head` and its name. Sources are asked in order, and the first wins."""

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        """Bad input is `Rejected` with its place, and the rest is still read."""


class UrlSource(Protocol):
    def recognises(self, url: str) -> bool: ...

    def read(self, url: str, options: ReadOptions) -> Iterator[SourceItem]:
        """Raises `InputError` when the whole source is unusable."""


# MERGED sources.streams
# What one source finds, under the name that `status` and `forget` know it by.

HANDED_OVER_AT_ONCE = 1_000


class Stream(NamedTuple):
    source: str
    readings: Iterable[SourceItem]


def side_by_side(streams: Sequence[Stream], stop: Event) -> Iterator[Stream]:
    """Pieces of streams that never end, as they come, so that none starves the others."""
    pieces: Queue[Stream | BaseException | None] = Queue(maxsize=4)

    def pump(stream: Stream) -> None:
        try:
            piece: list[SourceItem] = []
            for reading in stream.readings:
                piece.append(reading)
                if isinstance(reading, Idle) or len(piece) >= HANDED_OVER_AT_ONCE:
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


# MERGED sources.problems
# Keeping a source that runs for days, or reads an archive, from repeating itself.


def each_problem_once(readings: Iterable[SourceItem]) -> Iterator[SourceItem]:
    """A rejection once for each place, and a notice only at the first."""
    said: set[object] = set()
    for reading in readings:
        if isinstance(reading, Notice | Rejected):
            gist = reading.problem.reason if isinstance(reading, Notice) else reading.problem
            if gist in said:
                continue
            said.add(gist)
        yield reading
