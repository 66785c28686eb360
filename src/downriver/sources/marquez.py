"""Pulls the OpenLineage events that a Marquez server holds."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any

import httpx
import msgspec

from downriver.model.errors import InputError
from downriver.model.runs import OWN_PRODUCER, PUBLISHER
from downriver.model.settings import Settings
from downriver.model.times import EPOCH, parse_time
from downriver.plugins.sources import (
    Bookmark,
    Idle,
    ReadOptions,
    SourceEvent,
    SourceItem,
    notice,
    rejected,
)
from downriver.redaction import without_login
from downriver.sources.files import errors_at
from downriver.sources.http import bearer_header, checked_url, expanded, http_client
from downriver.sources.json_values import TOO_DEEP

ROUTE = "/api/v1/events/lineage"
PAGE = 500
TIMEOUT_SECONDS = 120
POLL_SECONDS = 30
# Marquez orders events by when they happened, not by when they came, so one may appear behind us.
LOOK_BACK = timedelta(days=1)
LOOK_BACK_WHILE_FOLLOWING = timedelta(minutes=10)
# One that is later still shows in the number of events from before these ages. The older of the two
# spares reading everything again.
COUNTED_AGES = (LOOK_BACK, timedelta(days=30))
RECOUNT_SECONDS = 3_600
# Unless told, it leaves out all from 2030 on.
END_OF_TIME = datetime(3000, 1, 1, tzinfo=UTC)

Counts = list[tuple[datetime, int | None]]
"""How many events Marquez held from before each time, the latest time first."""


class Page(msgspec.Struct, rename="camel"):
    events: list[dict[str, Any]]
    total_count: int | None = None


class Marquez:
    def recognises_url(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))

    def read_url(self, url: str, options: ReadOptions) -> Iterator[SourceItem]:
        with errors_at("Marquez"):
            base = _base_of(checked_url(url))
            client = http_client(bearer_header(_token_for(base, options.settings)), TIMEOUT_SECONDS)
        with client:
            history = _History(client, base, options)
            yield from history.pull()
            while options.follow:
                yield Idle()
                if options.follow.wait(POLL_SECONDS):
                    return
                yield from history.pull()


class _History:
    def __init__(self, client: httpx.Client, base: str, options: ReadOptions) -> None:
        self._client = client
        self._url = base + ROUTE
        self._where = without_login(base)
        self._key = f"marquez {self._where}"
        self._counts_key = f"{self._key} counts"
        marks = options.bookmarks(self._key)
        self._reached = parse_time(marks[self._key]) if self._key in marks else None
        self._counts = msgspec.json.decode(marks.get(self._counts_key, "[]"), type=Counts)
        self._recount_due = monotonic()
        self._has_answered = False

    def pull(self) -> Iterator[SourceItem]:
        try:
            if is_thorough := monotonic() >= self._recount_due:
                yield from self._rewind_for_late_events()
            look_back = LOOK_BACK if is_thorough else LOOK_BACK_WHILE_FOLLOWING
            start = self._reached - look_back if self._reached else EPOCH
            yield from self._pages(max(start, EPOCH))
            if is_thorough:
                self._recount_due = monotonic() + RECOUNT_SECONDS
        except InputError as error:
            if not self._has_answered:
                raise InputError(f"{self._where}: {error}") from None
            yield rejected(self._where, f"{error}; another `ingest` goes on from there")

    def _rewind_for_late_events(self) -> Iterator[SourceItem]:
        """Go back to the latest time before which Marquez has gained nothing."""
        # Counted first, so that whatever is in these numbers is also read.
        now = datetime.now(UTC)
        counts = [(now - age, self._count_before(now - age)) for age in COUNTED_AGES]
        if self._reached:
            unchanged = (t for t, n in self._counts if n is not None and n == self._count_before(t))
            self._reached = min(self._reached, next(unchanged, EPOCH) + LOOK_BACK)
            yield Bookmark(self._key, self._reached.isoformat())
        self._counts = counts
        yield Bookmark(self._counts_key, msgspec.json.encode(counts).decode())

    def _count_before(self, time: datetime) -> int | None:
        return self._get(EPOCH, 1, before=time).total_count

    def _pages(self, after: datetime) -> Iterator[SourceItem]:
        """Page by time and not by offset, since events of one moment come in no fixed order."""
        is_first, limit, given = self._reached is None, PAGE, 0
        page = self._get(after, limit)
        held, seen = page.total_count or 0, dict[bytes, datetime]()
        while True:
            for event in page.events:
                if (content := msgspec.json.encode(event)) not in seen:
                    seen[content] = _time_of(event) or after
                    given += 1
                    if event.get("producer") != OWN_PRODUCER + PUBLISHER:
                        yield _event_of(f"{self._where} at {event.get('eventTime')}", event)
            latest = max([after, *seen.values()])
            # One event from a clock that is years fast must not hide all that follow.
            self._reached = max(min(latest, datetime.now(UTC)), self._reached or EPOCH)
            yield Bookmark(self._key, self._reached.isoformat())
            if len(page.events) < limit:
                break
            limit = PAGE if latest > after else limit * 2
            after, seen = latest, {content: t for content, t in seen.items() if t >= latest}
            page = self._get(after, limit)
        if is_first and held > given:
            reason = "are Job or Dataset events, which Marquez does not give out, or are repeats"
            yield notice(self._where, f"{held - given:,} of its {held:,} events {reason}")

    def _get(self, after: datetime, limit: int, before: datetime = END_OF_TIME) -> Page:
        since, until = (time.strftime("%Y-%m-%dT%H:%M:%S.%fZ") for time in (after, before))
        query = {"sortDirection": "asc", "after": since, "before": until, "limit": str(limit)}
        try:
            answer = self._client.get(self._url, params=query)
        except httpx.HTTPError as error:
            raise InputError(f"it cannot be reached: {error}") from None
        if not answer.is_success:
            raise InputError(f"it answered {answer.status_code} when asked for Marquez's events")
        try:
            page = msgspec.json.decode(answer.content, type=Page)
        except (ValueError, RecursionError):
            raise InputError("its answer is not Marquez's list of events") from None
        self._has_answered = True
        return page


def _time_of(event: dict[str, Any]) -> datetime | None:
    """Read an event's time to the millisecond, so that no rounding can step past the event."""
    with suppress(InputError, OverflowError):
        time = parse_time(str(event.get("eventTime"))).astimezone(UTC)
        return time.replace(microsecond=time.microsecond // 1_000 * 1_000)
    return None


def _event_of(where: str, event: dict[str, Any]) -> SourceItem:
    try:
        return SourceEvent(where, _without_nulls(event))
    except RecursionError:
        return rejected(where, TOO_DEEP)


def _without_nulls(value: Any) -> Any:
    """Drop the nulls that Marquez writes for each known facet that an event did not have."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _base_of(url: str) -> str:
    return url.partition("?")[0].partition("/api/v1")[0].rstrip("/")


def _token_for(base: str, settings: Settings) -> str:
    for table in settings.catalogs.values():
        with suppress(InputError):
            if table["kind"] == "marquez" and _base_of(expanded(table.get("url", ""))) == base:
                return str(table.get("token", ""))
    return ""
