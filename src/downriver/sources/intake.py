"""From what sources find to the log: check, scrub, and commit in groups."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import Document, Event, read_event, storable
from downriver.model.reports import IngestReport, Problem
from downriver.model.times import explain_future_events
from downriver.plugins.sources import Bookmark, Idle, Notice, Rejected, SourceEvent, SourceItem
from downriver.redaction import redact_text, without_secrets
from downriver.sources.dispatch import Stream
from downriver.sources.json_values import TOO_DEEP, decode_json
from downriver.store import log
from downriver.store.entries import Entry, digest_of, entry_of_json, make_entry
from downriver.store.progress import read_backlog
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store

MAX_DATASETS = 100_000
# An answer repeats a name for each edge that has it.
MAX_NAME = 10_000
# No event of this size can be over those limits in the form that `JsonScrubber` takes.
MAX_USUAL_BYTES = 1 << 20
MAX_GROUP = 1_000
MAX_GROUP_BYTES = 16 << 20
# Each is kept for the report, and input with so many faults is not what the user takes it for.
MAX_REJECTED = 100_000
# With more events than this yet to project, a server's commits wait for the projection's turns.
MAX_LAG = 5_000


def checked(event: Any, scrubber: Scrubber) -> tuple[Document, datetime]:
    """Check and scrub an event, which needs no store. Raise `InputError` if it is not usable."""
    try:
        read = read_event(event)
        _check_limits(read)
        return scrubber.event(event), read.time
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except UnicodeError:
        raise InputError("a field's name is not valid Unicode") from None
    except TypeError as error:
        raise InputError(f"not JSON: {error}") from None


def prepare(event: Any, scrubber: Scrubber, subject: str | None = None) -> Entry:
    """Make the log's entry for an event, which may be `msgspec.Raw`. Raise as `checked` does."""
    if isinstance(event, msgspec.Raw):
        text = bytes(event)
        if (
            len(text) <= MAX_USUAL_BYTES
            and not subject
            and (entry := _prepare_usual(text, scrubber))
        ):
            return entry
        event = decode_json(text)
    document, time = checked(event, scrubber)
    try:
        entry = make_entry(document, time, subject and storable(subject))
        return entry if document == event else entry._replace(as_sent=digest_of(event))
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except TypeError as error:
        raise InputError(f"not JSON: {error}") from None


class Intake:
    """One ingest. A group and its bookmarks commit together, so stopping halfway is safe."""

    def __init__(
        self, store: Store, scrubber: Scrubber, after_commit: Callable[[int], None]
    ) -> None:
        self._store = store
        self._scrubber = scrubber
        self._after_commit = after_commit
        self._entries: list[Entry] = []
        self._bytes = 0
        self._bookmarks: dict[str, str] = {}
        self._accepted = 0
        self._duplicates = 0
        self._rejected: list[Problem] = []
        self._notices: list[Problem] = []
        self._from_future: dict[str, tuple[str, int, datetime]] = {}
        """For each source: where its first event from the future is, how many, and the latest."""

    def take(self, streams: Iterable[Stream]) -> None:
        for stream in streams:
            self._take(stream.readings, storable(without_secrets(stream.source)))

    def _take(self, items: Iterable[SourceItem], source: str) -> None:
        enough = len(self._rejected) + MAX_REJECTED
        for item in items:
            if len(self._rejected) >= enough:
                reason = f"the rest was not read: {MAX_REJECTED:,} rejections is the limit"
                self._rejected.append(Problem(source, reason))
                break
            match item:
                case SourceEvent():
                    self._add(item, source)
                case Bookmark(key, value):
                    self._bookmarks[storable(key)] = storable(value)
                case Rejected(problem):
                    self._rejected.append(_scrubbed(problem))
                case Notice(problem):
                    self._notices.append(_scrubbed(problem))
            if isinstance(item, Idle) or self._is_full():
                self._commit(source)
        self._commit(source)

    def report(self) -> IngestReport:
        from_future = [
            _scrubbed(Problem(where, explain_future_events(count, latest)))
            for where, count, latest in self._from_future.values()
        ]
        return IngestReport(
            self._accepted, self._duplicates, tuple(self._rejected), (*from_future, *self._notices)
        )

    def _add(self, found: SourceEvent, source: str) -> None:
        try:
            entry = prepare(found.event, self._scrubber, found.subject)
        except InputError as error:
            self._rejected.append(_scrubbed(Problem(found.where, str(error))))
        else:
            bookmark = found.bookmark and storable(found.bookmark)
            self._entries.append(entry._replace(bookmark=bookmark) if bookmark else entry)
            self._bytes += len(entry.body)
            if time := entry.future_time:
                where, count, latest = self._from_future.get(source, (found.where, 0, time))
                self._from_future[source] = where, count + 1, max(latest, time)

    def _is_full(self) -> bool:
        return len(self._entries) >= MAX_GROUP or self._bytes >= MAX_GROUP_BYTES

    def _commit(self, source: str) -> None:
        if not self._entries and not self._bookmarks:
            return
        with self._store.writing(log_only=True) as connection:
            added = log.append(connection, self._entries, source)
            log.write_bookmarks(connection, self._bookmarks, source)
        self._accepted += added
        self._duplicates += len(self._entries) - added
        self._entries, self._bytes, self._bookmarks = [], 0, {}
        self._after_commit(self._accepted + self._duplicates)


class Committed(NamedTuple):
    errors: list[Exception | None]
    """For each request, why it was not stored."""
    accepted: int
    duplicates: int


class Committer:
    """Commits a server's requests in groups. Each brings entries, or one event's JSON."""

    def __init__(self, store: Store, literal_key: str | None) -> None:
        self._store = store
        self._scrubber = Scrubber(store.hasher(literal_key))
        self._lag = self._unmeasured = 0
        """The projection's lag when last read, and the events that have come since."""

    @classmethod
    def open(cls, location: Path | str, literal_key: str | None) -> Self:
        return cls(Store(location, create=False), literal_key)

    def commit(self, requests: list[list[Entry] | bytes]) -> Committed:
        entries: list[Entry] = []
        errors: list[Exception | None] = [None] * len(requests)
        for index, sent in enumerate(requests):
            try:
                entries += (
                    [prepare(msgspec.Raw(sent), self._scrubber)]
                    if isinstance(sent, bytes)
                    else sent
                )
            except Exception as error:
                errors[index] = error
        try:
            added = self._append(entries) if entries else 0
        except Exception as failure:
            return Committed([error or failure for error in errors], 0, 0)
        return Committed(errors, added, len(entries) - added)

    def _append(self, entries: list[Entry]) -> int:
        with self._store.writing(log_only=self._lag <= MAX_LAG) as connection:
            added = log.append(connection, entries, log.SERVED)
            self._unmeasured += added
            if self._lag + self._unmeasured > MAX_LAG // 2:
                self._lag, self._unmeasured = read_backlog(connection).lag, 0
        return added


def _prepare_usual(text: bytes, scrubber: Scrubber) -> Entry | None:
    """Try the quick way. What it declines or fails at, the general way takes or explains."""
    with suppress(ValueError, RecursionError):
        done = scrubber.json.event(text)
        entry = entry_of_json(done.canonical, done.time)
        return entry._replace(as_sent=digest_of(decode_json(text))) if done.is_changed else entry
    return None


def _check_limits(event: Event) -> None:
    datasets = event.datasets
    if len(datasets) > MAX_DATASETS:
        raise InputError(f"an event names at most {MAX_DATASETS:,} datasets, not {len(datasets):,}")
    for named in (*datasets, event.job):
        if named and len(named.namespace) + len(named.name) > MAX_NAME:
            raise InputError(f"a name and its namespace have at most {MAX_NAME:,} characters")


def _scrubbed(problem: Problem) -> Problem:
    return Problem(storable(without_secrets(problem.where)), storable(redact_text(problem.reason)))
