"""Which datasets exist, and which edges and gaps are current, at one time."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache, reduce
from operator import add

from downriver.model.graph import GraphRecords, JobActivity, Sightings

# An edge lapses when its job has gone on without it for twice its usual interval, within these
# bounds, and for this many runs.
MIN_GRACE = timedelta(days=14)
MAX_GRACE = timedelta(days=100)
RUNS_WITHOUT = 3


def total(sightings: Iterable[Sightings]) -> Sightings:
    return reduce(add, sightings)


class Validity:
    """The rules of validity. Call `prepare` with nodes and jobs before asking about them."""

    def __init__(self, records: GraphRecords) -> None:
        self._records = records
        self._last_drop: dict[str, datetime | None] = {}
        self.dropped: set[str] = set()
        self._activity: dict[str | None, JobActivity | None] = {None: None}
        self._completions = cache(lambda job_id: records.completions(job_id, RUNS_WITHOUT))

    def prepare(self, nodes: Iterable[str], job_ids: Iterable[str | None] = ()) -> None:
        if unread := {node for node in nodes if node not in self._last_drop}:
            drops = self._records.last_drops(unread)
            self._last_drop |= {node: drops.get(node) for node in unread}
            self.dropped |= {n for n, t in drops.items() if not self._records.is_seen_after(n, t)}
        if unread := {job for job in job_ids if job and job not in self._activity}:
            found = self._records.activity(unread)
            self._activity |= {job: found.get(job) for job in unread}

    def is_current(self, source: str, target: str, job_id: str | None, seen: Sightings) -> bool:
        if source in self.dropped or target in self.dropped:
            return False
        emptied = self._last_drop[target]
        if emptied and seen.last < emptied and not seen.ever_declared:
            return False
        return self.job_still_has(job_id, seen)

    def job_still_has(self, job_id: str | None, seen: Sightings) -> bool:
        """Say whether the job has what was `seen`: it was not declared or run on without it."""
        if (activity := self._activity[job_id]) is None:
            return True
        if seen.ever_declared and activity.last_declared and activity.last_declared > seen.last:
            return False
        return not self.has_gone_on(job_id, seen, activity.last, MIN_GRACE)

    def is_still_declared(self, job_id: str | None, seen: Sightings) -> bool:
        activity = self._activity[job_id]
        declared = activity.last_declared if activity else None
        return declared is not None and seen.ever_declared and declared <= seen.last

    def has_gone_on(
        self, job_id: str | None, seen: Sightings, until: datetime, min_grace: timedelta
    ) -> bool:
        """Say whether, by `until`, the job had run for a good while without what was `seen`."""
        if (activity := self._activity[job_id]) is None or until == seen.last:
            return False
        usual_interval = (seen.last - activity.first) / seen.count
        grace = min(max(2 * usual_interval, min_grace), MAX_GRACE)
        if until - seen.last <= grace:
            return False
        since = [time for time in self._completions(job_id) if time > seen.last]
        return len(since) >= RUNS_WITHOUT and since[0] - seen.last > grace
