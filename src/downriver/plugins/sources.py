"""Sources: the plug-ins that turn a file or a URL into OpenLineage events for `ingest`.

A source is a class that implements `FileSource`, `UrlSource` or both. Register it in the entry
point group `downriver.sources`. It is asked before the built-in ones, so it should recognise only
what is surely its own. Downriver checks, redacts, deduplicates and commits what it yields.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from threading import Event
from typing import Protocol, runtime_checkable

from downriver.model.errors import InputError as InputError
from downriver.model.events import storable
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.plugins.registry import Registry


@dataclass(frozen=True, slots=True)
class SourceEvent:
    """An OpenLineage event as plain JSON, with its place in the input, such as `a.jsonl:7`."""

    where: str
    event: object
    subject: str | None = None
    """For a source with no clock: log the event only if this subject's last one differs."""
    bookmark: str | None = None
    """The key of the bookmark that will keep this event from being read again."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """Input that could not be used. The reason is shown as it is, so it must quote no value."""

    problem: Problem


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should know, although no input was lost."""

    problem: Problem


@dataclass(frozen=True, slots=True)
class Bookmark:
    """A source's own note of how far it got, committed with the events before it."""

    key: str
    value: str


@dataclass(frozen=True, slots=True)
class Idle:
    """A sign that the source will wait for input, so what it gave so far should be committed."""


SourceItem = SourceEvent | Rejected | Notice | Bookmark | Idle


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the input, and what earlier ingests noted."""

    namespace: str | None = None
    dialect: str | None = None
    default_database: str | None = None
    default_schema: str | None = None
    settings: Settings = field(default_factory=Settings)
    bookmarks: Callable[[str], Mapping[str, str]] = lambda _prefix: {}
    """Gives the committed bookmarks whose keys begin with a prefix."""
    follow: Event | None = None
    """When given, a source that can keeps reading what is new until this is set."""

    def __post_init__(self) -> None:
        for name in (self.namespace, self.default_database, self.default_schema):
            if name and storable(name) != name:
                raise InputError(f"{name!a} is not a name: it is not UTF-8, or holds a NUL")


class SourceFile(Protocol):
    """A file or piped input, already uncompressed. It can be read more than once."""

    label: str
    """How messages name it."""
    path: Path | None
    folder: Path | None
    """The folder that the user named, if the file was found in one."""

    @property
    def suffix(self) -> str:
        """In lower case, and from before any compression: `.json` for `A.JSON.gz`."""

    @property
    def head(self) -> str:
        """About the first 64 KiB, as text."""

    def binary(self) -> AbstractContextManager[BufferedReader]: ...

    def lines(self) -> Iterator[str]:
        """Yield the text line by line. Raises `OSError` with the cause."""


@runtime_checkable
class FileSource(Protocol):
    files_belong_together: bool
    """Whether one call of `read` must get the files of all the ingest's arguments."""

    def recognises(self, file: SourceFile) -> bool:
        """Decide from its name and its `head` whether this source should read a file."""

    def read(self, files: Sequence[SourceFile], options: ReadOptions) -> Iterable[SourceItem]:
        """Yield what the files hold. Reject bad input with its place, and read on."""


@runtime_checkable
class FolderSource(Protocol):
    """A file source that takes a deleted file to mean that what it declared is gone."""

    def withdraw_missing(
        self, folder: str, files: Sequence[SourceFile], options: ReadOptions
    ) -> Iterable[SourceItem]:
        """Yield withdrawals for an ingested folder, given all of its files, of whatever format."""


@runtime_checkable
class UrlSource(Protocol):
    def recognises_url(self, url: str) -> bool: ...

    def read_url(self, url: str, options: ReadOptions) -> Iterable[SourceItem]:
        """Yield what is there. Raises `InputError` if none of it can be read."""


registry: Registry[FileSource | UrlSource] = Registry("sources")


def rejected(where: str, reason: str) -> Rejected:
    return Rejected(Problem(where, reason))


def notice(where: str, reason: str) -> Notice:
    return Notice(Problem(where, reason))


def each_problem_once(items: Iterable[SourceItem]) -> Iterator[SourceItem]:
    """Drop repeats: keep a rejection once for each place, and a notice only at its first place."""
    seen: set[object] = set()
    for item in items:
        if isinstance(item, Notice | Rejected):
            key = item.problem.reason if isinstance(item, Notice) else item.problem
            if key in seen:
                continue
            seen.add(key)
        yield item
