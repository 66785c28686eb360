"""Which datasets exist, and which edges and gaps are current, at one time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate

from msgspec.structs import replace

from downriver.model.gaps import ANY, Gap
from downriver.model.graph import GraphRecords, JobActivity, JobVersion, Sightings, total
from downriver.model.lineage import grouped
from downriver.model.names import Name, dataset_id, has_suffix, leaf_of

# An edge lapses when its job has gone on without it for twice its usual interval, within these
# bounds, and for this many runs.
MIN_GRACE = timedelta(days=14)
MAX_GRACE = timedelta(days=100)
RUNS_WITHOUT = 3
# What a job reads seldom may be read again until a year's end has come and gone without it.
SELDOM_GRACE = timedelta(days=400)


class Validity:
    """The rules of validity. Call `prepare` with nodes and jobs before asking about them.

    With `keeps_seldom`, what a job reads only now and then stays current for much longer.
    """

    def __init__(self, records: GraphRecords, *, keeps_seldom: bool = False) -> None:
        self._records = records
        self._keeps_seldom = keeps_seldom
        self._history = cache(lambda job_id: _JobHistory(records.versions(job_id)))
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
        return self.job_still_has(job_id, seen, [target])

    def job_still_has(self, job_id: str | None, seen: Sightings, targets: Iterable[str]) -> bool:
        """Say whether the job has what was `seen`: it was not declared or run on without it.

        `targets` are the nodes that the job made with it.
        """
        if (activity := self._activity[job_id]) is None or activity.last <= seen.last:
            return True
        if seen.ever_declared and activity.last_declared and activity.last_declared > seen.last:
            return False
        if self._is_replaced(job_id, seen, targets):
            return False
        # What was seen only once or twice may be a year-end input, whatever came before it.
        is_new = self._keeps_seldom and seen.count < RUNS_WITHOUT
        grace = SELDOM_GRACE if is_new else max(self.seldom_grace(job_id, seen), MIN_GRACE)
        return not self.has_gone_on(job_id, seen, activity.last, grace)

    def seldom_grace(self, job_id: str | None, seen: Sightings) -> timedelta:
        """Give the longer grace of what the job has had only now and then, or else none."""
        activity = self._activity[job_id]
        may_lapse = self._keeps_seldom and activity is not None and activity.last > seen.last
        is_seldom = may_lapse and not self._history(job_id).is_usual(seen)
        return SELDOM_GRACE if is_seldom else timedelta(0)

    def _is_replaced(self, job_id: str | None, seen: Sightings, targets: Iterable[str]) -> bool:
        """Say whether new SQL has taken the place of the job's usual SQL, which had this."""
        history = self._history(job_id)
        if self.is_still_declared(job_id, seen) or not history.ends_code(seen):
            return False
        # New SQL that has only failed may yet be taken back.
        has_completed = any(time > seen.last for time in self._completions(job_id))
        later = (new for new in map(history.newest_code.get, [*targets] or [""]) if new)
        return any(new.first > seen.last and (new.ever_declared or has_completed) for new in later)

    def unused_for(self, job_id: str | None, last_seen: datetime) -> timedelta | None:
        """Say how long the job has gone on since then, unless it has hardly run at all."""
        activity = self._activity[job_id]
        if activity is None or last_seen >= activity.last or last_seen == activity.last_declared:
            return None
        runs = sum(time > last_seen for time in self._completions(job_id))
        return activity.last - last_seen if runs >= RUNS_WITHOUT else None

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
        grace = max(min(2 * usual_interval, MAX_GRACE), min_grace)
        if until - seen.last <= grace:
            return False
        since = [time for time in self._completions(job_id) if time > seen.last]
        return len(since) >= RUNS_WITHOUT and since[0] - seen.last > grace

    def gaps(
        self, about: tuple[Iterable[str], Iterable[str], str | None] | None
    ) -> tuple[Gap, ...]:
        """List current gaps: all, or those that may read some nodes, write some, or are a job's."""
        records = self._records
        if not records.has_gaps:
            return ()
        read, written, own_job = about or ((), (), None)
        reads, writes = _Names(records, read), _Names(records, written)
        keys = {*reads.by_leaf, *writes.by_leaf, *filter(None, [own_job])}
        found = records.gaps(keys if about else None)
        job_ids = {job_id for _, job_id, _ in found if job_id}
        self.prepare((), job_ids)
        jobs = records.job_names(job_ids)
        sightings: defaultdict[tuple[str | None, Gap], list[Sightings]] = defaultdict(list)
        for seen, job_id, groups in found:
            job = jobs.get(job_id or "")
            for group in groups:
                its_reads = tuple(sorted({*group.reads, *reads.matching(group.may_read)}))
                its_writes = tuple(sorted({*group.writes, *writes.matching(group.may_write)}))
                is_own = about is None or (job_id is not None and job_id == own_job)
                if is_own or reads.meets(its_reads) or writes.meets(its_writes):
                    place = next((one.name for one in (job, *its_writes, *its_reads) if one), "")
                    for gap in group.gaps:
                        placed = replace(gap, job=job, reads=its_reads, writes=its_writes)
                        sightings[job_id, replace(placed, where=gap.where or place)].append(seen)
        merged: dict[tuple[str, str, str], Gap] = {}
        for (job_id, gap), every in sightings.items():
            if self.job_still_has(job_id, total(every), nodes_named(records, gap.writes)):
                other = merged.get(key := (gap.where, gap.reason, job_id or ""), gap)
                its_reads = tuple(sorted({*gap.reads, *other.reads}))
                its_writes = tuple(sorted({*gap.writes, *other.writes}))
                merged[key] = replace(gap, reads=its_reads, writes=its_writes)
        return tuple(merged[key] for key in sorted(merged))


def nodes_named(records: GraphRecords, names: Iterable[Name]) -> Iterator[str]:
    """Find the nodes with these names, once they are asked for."""
    yield from records.resolve_ids("dataset", map(dataset_id, names)).values()


class _JobHistory:
    """When each of a job's signatures was seen, arranged so that a question costs little."""

    def __init__(self, versions: list[JobVersion]) -> None:
        begun = sorted((version.seen for version in versions), key=lambda seen: seen.first)
        ended = sorted(begun, key=lambda seen: seen.last)
        self._firsts, self._lasts = [seen.first for seen in begun], [seen.last for seen in ended]
        self._runs_begun = [0, *accumulate(seen.count for seen in begun)]
        self._runs_ended = [0, *accumulate(seen.count for seen in ended)]
        code = sorted((one for one in versions if one.is_code), key=lambda one: one.seen.first)
        self._ends_of_code = {version.seen.last for version in code}
        self.newest_code = {
            target: version.seen for version in code for target in version.targets or [""]
        }
        """By the node that it makes, or by the empty string if it only reads."""

    def ends_code(self, seen: Sightings) -> bool:
        """Say whether it was in the job's usual SQL, and nothing from before was seen since."""
        all_ended = bisect_right(self._firsts, seen.last) == bisect_right(self._lasts, seen.last)
        return all_ended and seen.last in self._ends_of_code and self.is_usual(seen)

    def is_usual(self, seen: Sightings) -> bool:
        """Say whether it was in most runs of the signatures that were in use at the time."""
        begun = self._runs_begun[bisect_right(self._firsts, seen.last)]
        return 2 * seen.count > begun - self._runs_ended[bisect_left(self._lasts, seen.first)]


class _Names:
    """The names of some nodes, ready to be matched against gaps."""

    def __init__(self, records: GraphRecords, nodes: Iterable[str]) -> None:
        self._names = {spelling.identity for spelling in records.spellings(nodes)}
        self._names |= {Name(name.namespace, ANY) for name in self._names}
        self.by_leaf = grouped((leaf_of(name.name), name) for name in self._names)

    def meets(self, names: Iterable[Name]) -> bool:
        return not self._names.isdisjoint(names)

    def matching(self, patterns: Iterable[Name]) -> set[Name]:
        """Find the names that these patterns may mean. Either may lack its leading parts."""
        return {
            name
            for pattern in patterns
            for name in self.by_leaf.get(leaf_of(pattern.name), ())
            if pattern.namespace in ("", name.namespace)
            for short, long in [sorted((name.name.lower(), pattern.name), key=len)]
            if has_suffix(long, short)
        }
