"""The catalog's methods for incidents, and for people's decisions about them."""

import os
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta

from downriver.api.base import OpenStore, action_by, bounded, require_monitored_runs
from downriver.incidents.missing_runs import record_missing_runs
from downriver.incidents.reading import MIN_ID_LENGTH, IncidentReader, reading_incidents
from downriver.model.access import ActionKind
from downriver.model.anomalies import AnomalyKind
from downriver.model.errors import InputError, UnknownNameError, one_of
from downriver.model.facets import Sql
from downriver.model.incidents import (
    Decision,
    Incident,
    IncidentDetails,
    IncidentStatus,
    Release,
    Silence,
)
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name, id_of
from downriver.model.times import format_time
from downriver.monitoring.detectors import matches
from downriver.monitoring.lookups import record_release
from downriver.plugins.detectors import DETECTORS
from downriver.plugins.sources import ReadOptions
from downriver.redaction import without_secrets
from downriver.sql.dialects import require_dialect
from downriver.sql.redaction import redact_code, redact_executed
from downriver.store import decisions, incidents, job_activity, monitoring
from downriver.store.access import record_action, silencings
from downriver.store.properties import read_hasher

# Long enough for a monthly job's first run. Later, the same SQL would be a rollback.
RELEASE_LASTS = timedelta(days=35)
MAX_SILENCE = timedelta(days=3_650)


class IncidentMethods(OpenStore):
    def incidents(
        self, *, status: str | None = None, limit: int = 100, overdue: bool = False
    ) -> list[Incident]:
        """List incidents, open ones first. `status` is `open`, `acknowledged` or `resolved`.

        With `overdue`, runs that should have come or ended by now are recorded first, and a
        store with no finished run is an error.
        """
        statuses = [one_of(IncidentStatus, status, "a status")] if status else list(IncidentStatus)
        now = datetime.now(UTC)
        if overdue:
            self._catch_up_to_read()
            require_monitored_runs(self._store)
            record_missing_runs(self._store, now)
        with self._incidents() as reader:
            found = reader.in_full(reader.listed(statuses, bounded(limit)))
        # Only its description shows whether an incident is critical.
        unresolved = [incident for incident in found if not incident.resolution]
        unresolved.sort(key=lambda one: (one.status is not IncidentStatus.OPEN, -one.severity.rank))
        return unresolved + found[len(unresolved) :]

    def incident(self, incident_id: str) -> IncidentDetails:
        """Show one incident, with the part of the graph that it touches."""
        with self._incidents() as reader:
            return reader.details(reader.find(incident_id))

    def acknowledge(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that someone is on it."""
        return self._decide(incident_id, Decision.ACKNOWLEDGED, note, by)

    def accept(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that it was expected. It is resolved, and similar runs will no longer alert."""
        return self._decide(incident_id, Decision.ACCEPTED, note, by)

    def resolve(
        self, incident_id: str, *, note: str | None = None, by: str | None = None
    ) -> Incident:
        """Record that it is over. Similar runs will still alert."""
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
        # It brings in Jinja and YAML, which most commands do without.
        from downriver.sources.versions import read_definitions

        options = ReadOptions(dialect=require_dialect(dialect) or None, settings=self._settings)
        try:
            definitions = read_definitions(os.fspath(source), options).definitions
        except OSError as error:
            raise InputError(f"{os.fspath(source)[:200]}: {error.strerror}") from None
        scripts = {
            each.target.name: Sql(each.sql, each.dialect)
            for each in definitions
            if each.sql and each.kind not in (DatasetKind.CHECK, DatasetKind.METRIC)
        }
        if not scripts:
            raise InputError(
                f"{source} holds no SQL that writes a table; compile a dbt project first"
            )
        until = datetime.now(UTC) + RELEASE_LASTS
        with self._store.writing() as connection:
            hasher = read_hasher(connection, self._settings.literal_key)
            # As it will stand in the log, whether dbt reports it or a query log does.
            for redact in (redact_code, redact_executed):
                stored = {
                    target: Sql(redact(sql.query, sql.dialect, hasher), sql.dialect)
                    for target, sql in scripts.items()
                }
                record_release(connection, stored, until)
            subject = f"the SQL in {without_secrets(os.fspath(source))}"
            record_action(connection, action_by(by, ActionKind.ACCEPTED, subject, note))
            # It may have run already.
            monitoring.mark_open_anomalies_stale(connection)
        return Release(len(scripts), until)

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
        if not timedelta(0) < duration <= MAX_SILENCE:
            raise InputError("a silence must last longer than zero, and at most ten years")
        kind = _known_kind(kind) if kind else None
        with self._incidents() as reader:
            if incident_id is None:
                _check_pattern(reader, job := job or "", namespace)
            else:
                root = reader.find(incident_id).group.root
                job, namespace = root.name.name, root.name.namespace
                incident_id, kind = root.id, kind or root.kind
        now = datetime.now(UTC)
        key, until = id_of(job, namespace, kind), now + duration
        about = {"incident_id": incident_id, "silence_id": key, "job": job, "namespace": namespace}
        subject = f"{_format_silenced(job, kind)} until {format_time(until)}"
        action = action_by(by, ActionKind.SILENCED, subject, note, **about)
        made = Silence(key, job, namespace, kind, until, action.note)
        with self._store.writing() as connection:
            decisions.write_silences(connection, [made], now)
            record_action(connection, action)
        return made

    def silences(self) -> list[Silence]:
        """List the silences in force."""
        with self._store.reading() as connection:
            return decisions.read_silences(connection, datetime.now(UTC))

    def unsilence(self, silence_id: str, *, by: str | None = None) -> Silence:
        """End a silence now."""
        found = [silence for silence in self.silences() if silence.id.startswith(silence_id)]
        if len(found) != 1 or len(silence_id) < MIN_ID_LENGTH:
            raise UnknownNameError(
                f"no one silence has the id {silence_id!r}; "
                "`downriver incidents silence` lists them"
            )
        (lifted,) = found
        subject = f"the silence on {_format_silenced(lifted.job, lifted.kind)}"
        about = {"silence_id": lifted.id, "job": lifted.job, "namespace": lifted.namespace}
        with self._store.writing() as connection:
            decisions.delete_silences(connection, [lifted.id])
            begun = silencings(connection, [lifted.id]).get(lifted.id)
            incident_id = begun.incident_id if begun else None
            action = action_by(by, ActionKind.LIFTED, subject, incident_id=incident_id, **about)
            record_action(connection, action)
        return lifted

    def _incidents(self) -> AbstractContextManager[IncidentReader]:
        return reading_incidents(self._store, self._catch_up_to_read)

    def _decide(
        self, incident_id: str, decision: Decision, note: str | None, by: str | None
    ) -> Incident:
        with self._incidents() as reader:
            group = reader.find(incident_id).group
        first, anomalies = group.anomalies[0].anomaly, group.anomalies
        name = first.job or group.root.name
        about = {"incident_id": first.id, "job": name.name, "namespace": name.namespace}
        action = action_by(by, ActionKind(decision), f"an incident in {name.name}", note, **about)
        with self._store.writing() as connection:
            decisions.record_decision(connection, anomalies, decision, action.note)
            record_action(connection, action)
            regrouped = [(s.anomaly.id, incidents.FOR_EVER) for s in anomalies]
            incidents.mark_stale(connection, regrouped)
            if decision is not Decision.ACKNOWLEDGED:
                rescored = [(s.subject_id, s.anomaly.time) for s in anomalies]
                monitoring.mark_stale(connection, rescored)
        with self._incidents() as reader:
            return reader.in_full([reader.find(first.id)])[0]


def _known_kind(kind: str) -> str:
    known = dict.fromkeys([*AnomalyKind, *DETECTORS.names()])
    if found := next((name for name in (kind, kind.lower()) if name in known), None):
        return found
    raise InputError(f"a kind is one of {', '.join(known)}, not {kind!r}")


def _check_pattern(reader: IncidentReader, pattern: str, namespace: str | None) -> None:
    """Refuse a silence that matches nothing, since it is a typing mistake."""

    def is_among(names: list[Name]) -> bool:
        return any(namespace in (None, n.namespace) and matches(n.name, pattern) for n in names)

    if is_among(job_activity.monitored_dataset_names(reader.connection)):
        return
    if "*" not in pattern:
        reader.graph.find(pattern, namespace, "job")
    if not is_among(job_activity.job_names(reader.connection)):
        raise UnknownNameError(f"no job's name matches {pattern!r}")


def _format_silenced(name: str, kind: str | None) -> str:
    return f"{kind} alerts of {name}" if kind else f"alerts of {name}"
