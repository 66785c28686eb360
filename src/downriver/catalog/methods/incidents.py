"""The catalog's methods for incidents."""

import os
from datetime import UTC, datetime, timedelta

from downriver.catalog import deciding
from downriver.catalog.gates import require_judged_runs
from downriver.catalog.methods.arguments import bounded
from downriver.catalog.methods.base import OpenStore
from downriver.incidents.absences import notice_absences
from downriver.incidents.recalling import board_with, latest_incidents
from downriver.model.errors import InputError, one_of
from downriver.model.findings import AnomalyKind
from downriver.model.incidents import (
    Decision,
    Incident,
    IncidentDetails,
    IncidentStatus,
    Release,
    Silence,
)
from downriver.store.silences import read_silences


class IncidentMethods(OpenStore):
    def incidents(
        self, *, status: str | None = None, limit: int = 100, overdue: bool = False
    ) -> list[Incident]:
        """Open ones first. `status` keeps only the `open`, `acknowledged` or `resolved`.

        With `overdue`, runs that should have come or ended by now are recorded first, and a
        store with no run to judge is an error.
        """
        wanted = one_of(IncidentStatus, status, "a status") if status else None
        now = datetime.now(UTC)
        if overdue:
            self._catch_up_to_read()
            require_judged_runs(self._store)
            notice_absences(self._store, now)
        with self._graph() as graph:
            return latest_incidents(graph, wanted, bounded(limit))

    def incident(self, incident_id: str) -> IncidentDetails:
        """One incident, with the part of the graph that it touches."""
        with self._graph() as graph:
            return board_with(graph, incident_id).details(incident_id)

    def acknowledge(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that someone is on it."""
        return self._decide(incident_id, Decision.ACKNOWLEDGED, note, by)

    def accept(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that it was expected, which resolves it and makes its like normal."""
        return self._decide(incident_id, Decision.ACCEPTED, note, by)

    def resolve(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that it is over. Its like is still an anomaly."""
        return self._decide(incident_id, Decision.RESOLVED, note, by)

    def accept_release(
        self,
        source: str | os.PathLike[str],
        *,
        dialect: str | None = None,
        note: str | None = None,
        by: str | None = None,
    ) -> Release:
        """Accept, ahead of its first run, the SQL in a file, a folder or a dbt manifest."""
        return deciding.accept_release(self._store, self._settings, source, dialect, note, by)

    def silence(
        self,
        incident_id: str | None = None,
        *,
        job: str | None = None,
        namespace: str | None = None,
        kind: str | None = None,
        duration: timedelta = timedelta(days=1),
        note: str | None = None,
        by: str | None = None,
    ) -> Silence:
        """Send no alerts for a while: for an incident's cause, or for jobs by name or pattern."""
        if (incident_id is None) == (job is None):
            raise InputError("give either an incident or a job to silence")
        wanted = one_of(AnomalyKind, kind, "a kind") if kind else None
        with self._graph() as graph:
            if incident_id is None:
                deciding.check_pattern(graph.connection, job or "", namespace)
            else:
                incident = board_with(graph, incident_id).details(incident_id).incident
                cause, wanted = incident.root_cause.job, wanted or incident.anomalies[0].kind
                job, namespace, incident_id = cause.name, cause.namespace, incident.id
        what = deciding.Silenced(job or "", namespace, wanted, incident_id)
        return deciding.silence(self._store, what, duration, note, by)

    def silences(self) -> list[Silence]:
        """Those in force."""
        with self._store.reading() as connection:
            return read_silences(connection, datetime.now(UTC))

    def unsilence(self, silence_id: str, *, by: str | None = None) -> Silence:
        """End a silence now."""
        return deciding.unsilence(self._store, self.silences(), silence_id, by)

    def _decide(
        self, incident_id: str, decision: Decision, note: str | None, by: str | None
    ) -> Incident:
        with self._graph() as graph:
            symptoms = board_with(graph, incident_id).symptoms(incident_id)
        deciding.decide(self._store, symptoms, decision, note, by)
        return self.incident(symptoms[0].anomaly.id).incident
