"""Keep the stored incidents up to date, by regrouping only those around what has changed.

The result is that of grouping every anomaly afresh. Ingest only marks what it has touched, and
whoever next needs the incidents calls `update_incidents`.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from time import monotonic

import msgspec

from downriver.incidents import dependencies, grouping
from downriver.incidents.anomalous_runs import AnomalousRun, gather_runs
from downriver.incidents.dependencies import Digests, On
from downriver.incidents.grouping import CauseFinder, Group
from downriver.incidents.missing_runs import missing_run_anomalies
from downriver.lineage.graph import LineageGraph, stored_graph
from downriver.model.anomalies import StoredAnomaly
from downriver.model.incidents import Decision, IncidentStatus
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.store import incidents
from downriver.store.decisions import read_decisions
from downriver.store.incidents import FOR_EVER, Dependency, encode
from downriver.store.monitoring import read_anomalies
from downriver.store.store import Connection, Store

# Intake waits during each transaction, so more jobs are taken at once only while that is quick.
MIN_AT_ONCE, MAX_AT_ONCE = 16, 2_048
QUICK_SECONDS = 0.25

GROUP = msgspec.msgpack.Decoder(Group)
MEMBER = msgspec.msgpack.Decoder(StoredAnomaly)

Changes = dict[str, StoredAnomaly | None]
"""Anomalies by id, each as it now is. None where it is gone."""


def update_incidents(store: Store, *, is_due: bool = False) -> str | None:
    """Take in all that has been projected. Return the store's generation, or None in a rebuild."""
    if not is_due:
        with store.reading() as connection:
            progress = incidents.read_progress(connection)
            if progress and incidents.is_idle(connection, progress, datetime.now(UTC)):
                return progress.generation
    size = MIN_AT_ONCE
    while True:
        with store.projecting() as (connection, start_writing):
            start_writing()
            began, now = monotonic(), datetime.now(UTC)
            progress = incidents.read_progress(connection)
            progress = progress or incidents.begin_progress(connection, now)
            if progress is None:
                return None
            if (redone := _update_some(connection, progress, now, size)) is None:
                return progress.generation
        size = size * 2 if monotonic() - began < QUICK_SECONDS else size // 2
        # A large incident is regrouped whole each time, so small steps would be quadratic.
        size = min(max(size, 2 * redone, MIN_AT_ONCE), MAX_AT_ONCE)


def anomalies_to_keep(connection: Connection, horizon: datetime) -> list[StoredAnomaly]:
    """List the anomalies of the incidents that are unresolved, or that go on past a horizon."""
    rows = (r for status in IncidentStatus for r in incidents.list_incidents(connection, status))
    return [
        stored
        for group in (GROUP.decode(row.body) for row in rows)
        if not group.resolution or any(s.anomaly.time >= horizon for s in group.anomalies)
        for stored in group.anomalies
    ]


def _update_some(
    connection: Connection, progress: incidents.Progress, now: datetime, size: int
) -> int | None:
    """Do one transaction's worth. If more is left, count the subjects that were grouped again."""
    graph = stored_graph(connection)
    changed, checked = incidents.changes_after(connection, progress.checked, MAX_AT_ONCE)
    affected = dependencies.affected_by_lineage(connection, graph, changed, now)
    incidents.invalidate(connection, affected)
    incidents.mark_stale(connection, incidents.come_due(connection, progress.clock, now))
    incidents.write_progress(connection, checked, now)
    if checked < progress.last_change:
        return 0

    stale = incidents.claim_stale(connection, size)
    affected = dependencies.affected_by_runs(connection, stale)
    incidents.invalidate(connection, (found for found in affected if found.of_description))
    changes = _changed_anomalies(connection, stale, min(stale.values(), default=now), now)
    # A mark with an anomaly's own id, as after a decision, counts as a change of it.
    marked = incidents.read_members(connection, stale)
    changes = {key: MEMBER.decode(body) for key, body in marked.items()} | changes
    outdated = {found.incident_id for found in affected if not found.of_description}
    regrouping = _Regrouping(connection, graph, changes)
    if changes or outdated:
        regrouping.run(outdated)
    redone = {run.subject_id for group in regrouping.old.values() for run in group.runs}
    return None if len(stale) < size else len(redone)


def _changed_anomalies(
    connection: Connection, subject_ids: Collection[str], since: datetime, now: datetime
) -> Changes:
    """Compare these subjects' anomalies with those grouped, but for what was over by `since`."""
    detected = read_anomalies(connection, now, subject_ids, since)
    late_runs = [stored for stored in detected if stored.is_late_run]
    grouped = incidents.members_of(connection, subject_ids, since)
    earliest = min([since, *(stored.began for stored in late_runs)])
    known = incidents.members_of(connection, subject_ids, earliest) if late_runs else grouped
    missing = list(missing_run_anomalies(connection, subject_ids, earliest, known))
    awaited = {(s.subject_id, s.cleared): s for s in sorted(missing, key=lambda s: s.anomaly.id)}
    for stored in late_runs:
        for moment in (stored.began, stored.anomaly.time):
            # People have heard of it as a run that never came, and now it has.
            if same := awaited.get((stored.subject_id, moment)):
                stored.episode, stored.cleared = same.episode, same.cleared
    current = {stored.anomaly.id: stored for stored in (*detected, *missing)}
    gone = grouped.keys() - current.keys()
    if gone and since > BEFORE_ANY_EVENT:
        # They may only have cleared earlier than was known.
        return _changed_anomalies(connection, subject_ids, BEFORE_ANY_EVENT, now)
    grouped |= incidents.read_members(connection, current.keys() - grouped.keys())
    changed = {key: stored for key, stored in current.items() if encode(stored) != grouped.get(key)}
    return {**dict.fromkeys(gone), **changed}


class _Regrouping:
    """Regroups the changed anomalies, and takes in other incidents until none is left to affect."""

    def __init__(self, connection: Connection, graph: LineageGraph, changes: Changes) -> None:
        self._connection = connection
        self._graph = graph
        self._changes = changes
        self.old: dict[str, Group] = {}
        """The incidents that are being replaced."""

    def run(self, outdated: set[str]) -> None:
        before = incidents.read_members(self._connection, self._changes).values()
        versions = [*map(MEMBER.decode, before), *filter(None, self._changes.values())]
        more = outdated | incidents.holding(self._connection, self._changes)
        more |= self._depending_on(map(dependencies.lasting, versions))
        while True:
            self._take_in(more)
            old = {s.anomaly.id: s for group in self.old.values() for s in group.anomalies}
            anomalies = filter(None, {**old, **self._changes}.values())
            runs = gather_runs(self._connection, self._graph, anomalies)
            effects = dependencies.offered(On.CAUSE, self._altered(runs))
            if more := self._depending_on([*dependencies.shared(runs), *effects]):
                continue
            finder = CauseFinder(runs, self._graph)
            nearby = self._read(self._depending_on(dependencies.sought(On.LABEL, runs, finder)))
            others = {run: key for key, group in nearby.items() for run in group.runs}
            links = finder.link(others)
            causes = set(links.values())
            if not (more := {key for run, key in others.items() if run.id in causes}):
                return self._replace(grouping.group_by_root(runs, links), finder)

    def _take_in(self, incident_ids: set[str]) -> None:
        while groups := self._read(incident_ids):
            self.old |= groups
            runs = (run for group in groups.values() for run in group.runs)
            incident_ids = self._depending_on(dependencies.shared(runs))

    def _altered(self, runs: list[AnomalousRun]) -> list[AnomalousRun]:
        """List the runs that are new or gone, and both versions of those that differ."""
        old = {encode(run): run for group in self.old.values() for run in group.runs}
        new = {encode(run): run for run in runs}
        return [old.get(body) or new[body] for body in old.keys() ^ new.keys()]

    def _depending_on(self, spans: Iterable[Dependency]) -> set[str]:
        found = incidents.dependents(self._connection, spans).values()
        return {one.incident_id for some in found for one in some} - self.old.keys()

    def _read(self, incident_ids: set[str]) -> dict[str, Group]:
        rows = incidents.read_incidents(self._connection, incident_ids)
        return {row.id: GROUP.decode(row.body) for row in rows}

    def _replace(self, groups: list[Group], finder: CauseFinder) -> None:
        connection = self._connection
        incidents.delete_incidents(connection, self.old)
        anomalies = [stored for group in groups for stored in group.anomalies]
        decisions = self._decisions_on(anomalies)
        for group in groups:
            group.status = grouping.status_of(group, decisions)

        resolved = [group for group in groups if group.status is IncidentStatus.RESOLVED]
        cleared = [(s.subject_id, s.cleared) for g in resolved for s in g.anomalies if s.cleared]
        since = min((time for _, time in cleared), default=FOR_EVER)
        others = incidents.members_of(connection, dict(cleared), since).values()
        faults = grouping.first_faults([*anomalies, *map(MEMBER.decode, others)])
        decisions |= self._decisions_on(fault for some in faults.values() for fault in some)
        for group in resolved:
            group.resolution = grouping.resolution_of(group, decisions, faults)

        digests = Digests(On.UPSTREAM, connection, self._graph)
        # Reading them all at once takes no more queries than reading one.
        digests.around(finder.nodes_above(run for group in groups for run in group.runs))
        for group in groups:
            depends_on = dependencies.of_grouping(group, finder, digests)
            incidents.write_incident(connection, _row(group), group.anomalies, depends_on)

    def _decisions_on(self, anomalies: Iterable[StoredAnomaly]) -> dict[str, Decision]:
        made = read_decisions(self._connection, (stored.anomaly.id for stored in anomalies))
        return {key: Decision(one.decision) for key, one in made.items()}


def _row(group: Group) -> Mapping[str, object]:
    ended, tiebreak = group.root.order
    return {
        "id": group.root.id,
        "status": group.status.value,
        "urgency": 0 if group.resolution else group.severity.rank,
        "ended": ended,
        "tiebreak": tiebreak,
        "body": encode(group),
    }
