"""Read the stored incidents, and describe each that has no current description."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from downriver.incidents import dependencies
from downriver.incidents.description import Describer
from downriver.incidents.grouping import Group
from downriver.incidents.projection import GROUP, update_incidents
from downriver.lineage.graph import stored_graph
from downriver.model.errors import StoreUnavailableError, UnknownNameError
from downriver.model.incidents import Incident, IncidentDetails, IncidentStatus
from downriver.model.names import id_of, job_id
from downriver.monitoring.detectors import matches
from downriver.store import incidents
from downriver.store.access import actions_on, silencings
from downriver.store.decisions import read_decisions, read_silences
from downriver.store.impact import trained_model_id
from downriver.store.incidents import Dependency, IncidentRow, encode
from downriver.store.job_activity import count_gaps
from downriver.store.store import Connection, Store

MIN_ID_LENGTH = 4
# Probabilities also draw on the size of tables and the like, which drift with every run.
MAX_DESCRIPTION_AGE = timedelta(days=1)
FIRST_PAGE = 20


class Description(NamedTuple):
    incident: Incident
    expires: datetime
    basis: str
    """A digest of the impact model and of the gaps, on which every description depends."""


# An open page asks for the same ones again and again.
_decode_description = lru_cache(2 * FIRST_PAGE)(msgspec.msgpack.Decoder(Description).decode)


class StoredIncident:
    def __init__(self, row: IncidentRow) -> None:
        self.row = row

    @cached_property
    def group(self) -> Group:
        return GROUP.decode(self.row.body)

    @cached_property
    def description(self) -> Description | None:
        return _decode_description(self.row.description) if self.row.description else None


class IncidentReader:
    """Reads incidents within one read transaction. Call `save` once that has ended."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.graph = stored_graph(connection)
        self.progress = incidents.read_progress(connection)
        self._unsaved: list[tuple[StoredIncident, list[Dependency]]] = []

    def listed(self, statuses: Iterable[IncidentStatus], limit: int) -> list[StoredIncident]:
        """List incidents by status; then by severity, if unresolved; then the latest first."""
        rows: list[IncidentRow] = []
        for status in statuses:
            if len(rows) < limit:
                rows += incidents.list_incidents(self.connection, status, limit - len(rows))
        return list(map(StoredIncident, rows))

    def unresolved(self) -> list[StoredIncident]:
        return self.listed((IncidentStatus.OPEN, IncidentStatus.ACKNOWLEDGED), incidents.ALL)

    def holding(self, anomaly_ids: Iterable[str]) -> list[StoredIncident]:
        return self._read(incidents.holding(self.connection, anomaly_ids))

    def find(self, prefix: str) -> StoredIncident:
        """Find an incident by the id of any of its anomalies, which survives regrouping."""
        is_id = len(prefix) >= MIN_ID_LENGTH and prefix.isascii() and prefix.isalnum()
        found = incidents.holding_prefix(self.connection, prefix) if is_id else set()
        if len(found) != 1:
            raise UnknownNameError(
                f"no one incident has the id {prefix!r}; `downriver incidents` lists them"
            )
        return self._read(found)[0]

    def details(self, stored: StoredIncident) -> IncidentDetails:
        root, graph = stored.group.root, self.graph
        incoming = graph.spanning_edges(sorted(root.writes), "upstream")
        edges = [edge for edge in incoming if root.job_id in (None, edge.job_id)]
        edges += graph.spanning_walk(root.writes, "downstream")
        (incident,) = self.in_full([stored])
        return IncidentDetails(incident, graph.describe(root.reads | root.writes, edges))

    def in_full(self, found: Sequence[StoredIncident]) -> list[Incident]:
        """Describe incidents, with the silences, notes and actions that they have now."""
        connection, described = self.connection, self.describe(found)
        anomaly_ids = [anomaly.id for incident in described for anomaly in incident.anomalies]
        decisions = read_decisions(connection, anomaly_ids)
        actions = actions_on(connection, anomaly_ids)
        in_force = read_silences(connection, datetime.now(UTC))
        begun = silencings(connection, (silence.id for silence in in_force))

        def completed(stored: StoredIncident, incident: Incident) -> Incident:
            ids = [anomaly.id for anomaly in incident.anomalies]
            silences = [
                silence
                for silence in in_force
                if matches(stored.group.root.name.name, silence.job)
                and silence.namespace in (None, stored.group.root.name.namespace)
                and silence.kind in (None, stored.group.root.kind)
            ]
            notes = [decisions[key].note for key in ids if key in decisions]
            notes += [silence.note for silence in silences]
            done = {action for key in ids for action in actions.get(key, ())}
            done.update(begun[silence.id] for silence in silences if silence.id in begun)
            return replace(
                incident,
                silenced_until=max((silence.until for silence in silences), default=None),
                notes=tuple(dict.fromkeys(filter(None, notes))),
                actions=tuple(sorted(done, key=lambda action: action.time)),
            )

        return list(map(completed, found, described))

    def describe(self, found: Sequence[StoredIncident]) -> list[Incident]:
        """Give each incident's description. One that is out of date is made again, never shown."""
        now = datetime.now(UTC)
        if outdated := [stored for stored in found if not self._is_described(stored, now)]:
            describer = Describer(self.connection, self.graph, [s.group for s in outdated])
            digests = dependencies.Digests(dependencies.On.DOWNSTREAM, self.connection, self.graph)
            for stored in outdated:
                group, expires = stored.group, now + MAX_DESCRIPTION_AGE
                incident = describer.describe(group)
                stored.description = Description(incident, expires, self._basis)
                ids = {*self.graph.routes_from(group.root.writes)}
                ids.update(cause.job_id for cause in incident.causes if cause.job_id)
                ids.update(job_id(gap.job) for gap in incident.gaps if gap.job)
                depends_on = dependencies.of_description(group, ids, digests, expires)
                self._unsaved.append((stored, depends_on))
        return [stored.description.incident for stored in found if stored.description]

    def save(self, store: Store) -> None:
        """Store the new descriptions. Predicting can be slow, so it is done without the lock."""
        if not (self._unsaved and (then := self.progress)):
            return
        # The next reader can make them again, so a store that cannot be written is no error.
        with suppress(StoreUnavailableError), store.writing() as connection:
            now = incidents.read_progress(connection)
            if now and now.generation == then.generation:
                for stored, depends_on in self._unsaved:
                    body = encode(stored.description)
                    incidents.write_description(connection, stored.row, body, depends_on)
                # What has changed since they were read is checked again, against them too.
                incidents.write_progress(connection, min(now.checked, then.checked), now.clock)

    def _read(self, incident_ids: set[str]) -> list[StoredIncident]:
        return list(map(StoredIncident, incidents.read_incidents(self.connection, incident_ids)))

    def _is_described(self, stored: StoredIncident, now: datetime) -> bool:
        known = stored.description
        return known is not None and known.expires > now and known.basis == self._basis

    @cached_property
    def _basis(self) -> str:
        return id_of(trained_model_id(self.connection), count_gaps(self.connection))


@contextmanager
def reading_incidents(store: Store, catch_up: Callable[[], object]) -> Iterator[IncidentReader]:
    """Read incidents that take in all that was in the log, and never half a rebuild.

    `catch_up` may say whether it found work to do.
    """
    while True:
        generation = update_incidents(store, is_due=bool(catch_up()))
        with store.reading() as connection:
            reader = IncidentReader(connection)
            if reader.progress and reader.progress.generation == generation:
                yield reader
                break
    reader.save(store)


def refresh_incidents(store: Store) -> None:
    """Update the incidents and describe the first page of them, so that no reader has to."""
    if update_incidents(store):
        with store.reading() as connection:
            reader = IncidentReader(connection)
            reader.describe(reader.listed(IncidentStatus, FIRST_PAGE))
        reader.save(store)
