"""What earlier manifests of a project said, for reading the next one in any order."""

from collections import defaultdict
from collections.abc import Iterator, Set
from datetime import datetime

import msgspec

from downriver.model.events import Document
from downriver.model.names import id_of
from downriver.model.times import EPOCH, is_future
from downriver.sources.base import Bookmark, ReadOptions, SourceEvent
from downriver.sources.dbt.targets import Production
from downriver.store.entries import make_entry

JOB = "job "
EXPOSURE_JOB = f"{JOB}exposure."


class Said(msgspec.Struct, array_like=True):
    digest: bytes | None
    since: datetime
    confirmed: datetime
    """The time of the last artifact that said so."""
    wiring: str = ""
    """For a job, a digest of its inputs."""
    compiled: bool = False
    withdrawn: bool = False
    checksum: str = ""
    """For a model, a digest of its file."""


class _Stored(msgspec.Struct):
    production: Production = msgspec.field(default_factory=Production)
    said: dict[str, Said] = {}
    described: dict[str, dict[str, datetime]] = {}
    counts_rows_since: datetime | None = None
    test_failures: dict[str, dict[datetime, bool]] = {}
    """For each test that has ever failed, when it began to (true) and when it passed again."""


class Ledger:
    def __init__(self, project: str, warehouse: str, options: ReadOptions) -> None:
        self._key = f"dbt {id_of(project, warehouse)}"
        stored = options.bookmarks(self._key).get(self._key, "{}")
        self._stored = msgspec.json.decode(stored, type=_Stored)
        self.production = self._stored.production
        self.said = self._stored.said
        self.described = self._stored.described
        """When each node was first given each facet, so that one can be taken back."""

    def forget_future_dates(self) -> None:
        """What an artifact from the future said is set aside, so it must not outrank the next."""
        doubted = {topic: said for topic, said in self.said.items() if is_future(said.confirmed)}
        since = [said.since for said in doubted.values() if not is_future(said.since)]
        for topic, said in doubted.items():
            if is_future(said.since):
                said = self.said[topic] = Said(None, EPOCH, EPOCH)
            # One time for all, since `removed` knows a manifest's jobs by it.
            said.confirmed = max(since, default=EPOCH)

    def note_row_count(self, time: datetime) -> None:
        """Records that the adapter said how many rows a new table has."""
        self._stored.counts_rows_since = min(time, self._stored.counts_rows_since or time)

    def counts_rows_at(self, time: datetime) -> bool:
        since = self._stored.counts_rows_since
        return since is not None and since <= time

    def note_test(self, test: str, time: datetime, *, has_failed: bool) -> None:
        if has_failed != self.is_failing(test, time) and not is_future(time):
            self._stored.test_failures.setdefault(test, {})[time] = has_failed

    def is_failing(self, test: str, time: datetime) -> bool:
        """Whether the test failed the last time that it ran, up to `time`."""
        turns = self._stored.test_failures.get(test, {})
        latest = max((turn for turn in turns if turn <= time), default=None)
        return latest is not None and turns[latest]

    def failing_tests(self, time: datetime) -> list[str]:
        return [test for test in sorted(self._stored.test_failures) if self.is_failing(test, time)]

    def bookmark(self) -> Bookmark:
        return Bookmark(self._key, msgspec.json.encode(self._stored).decode())

    def tell(
        self, where: str, topic: str, event: Document, time: datetime
    ) -> Iterator[SourceEvent]:
        """An artifact that comes late adds history, but never replaces what a later one said."""
        subject, said = f"{self._key} {topic}", self.said.get(topic)
        if said and time < said.confirmed:
            if time < said.since:
                yield SourceEvent(where, event, f"{subject} earlier")
            return
        digest = make_entry(event, time, subject).content
        since = said.since if said and said.digest == digest else time
        self.said[topic] = Said(digest, since, time)
        yield SourceEvent(where, event, subject)

    def removed(self, listed: Set[str], time: datetime) -> dict[str, datetime]:
        """The jobs that a manifest shows to be gone, and when. Ask before telling of it.

        One manifest succeeds another only if it builds at least half of that one's tables.
        Otherwise it is a fragment, another deployment, or an unrelated project of the same name.
        """
        manifests: defaultdict[datetime, set[str]] = defaultdict(set)
        for topic, said in self.said.items():
            if topic.startswith(JOB) and not said.withdrawn and said.confirmed != time:
                manifests[said.confirmed].add(topic)
        gone: dict[str, datetime] = {}
        for then, jobs in sorted(manifests.items()):
            earlier, later = (jobs, listed) if then < time else (listed, jobs)
            tables = {topic for topic in earlier if not topic.startswith(EXPOSURE_JOB)}
            if tables and 2 * len(tables & later) >= len(tables):
                gone = dict.fromkeys(earlier - later, max(then, time)) | gone
        return gone
