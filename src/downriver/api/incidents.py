# mypy: ignore-errors
"""The catalog's methods for incidents."""

import os
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from downriver.api.base import OpenStore, action_by, bounded, require_judged_runs
from downriver.incidents.board import board_with, latest_incidents
from downriver.incidents.missing_runs import record_missing_runs
from downriver.incidents.symptoms import Symptom
from downriver.lineage.search import find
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
from downriver.model.names import id_of
from downriver.model.settings import Settings
from downriver.model.times import format_time
from downriver.monitoring.detection import matches
from downriver.monitoring.lookups import record_release
from downriver.monitoring.projection import Staleness
from downriver.plugins.sources import ReadOptions
from downriver.redaction import without_secrets
from downriver.sources.definitions.reading import read_definitions
from downriver.sql.dialects import require_dialect
from downriver.sql.redaction import redact_code, redact_executed
from downriver.store.access import record_action, silencings
from downriver.store.decisions import (
    Subject,
    delete_silences,
    read_silences,
    record_decision,
    write_silences,
)
from downriver.store.graph_tables import jobs
from downriver.store.monitoring import anomalies
from downriver.store.properties import read_hasher
from downriver.store.store import Store

# MERGED catalog.deciding
# Recording what people decide, and having the runs that it bears on judged again.

# Long enough for a monthly job's first run. Later, the same SQL would be a rollback.
RELEASE_LASTS = timedelta(days=35)
LONGEST_SILENCE = timedelta(days=3_650)
SHORTEST_ID = 4


class Silenced(NamedTuple):
    job: str
    namespace: str | None
    kind: AnomalyKind | None
    incident_id: str | None

    def __str__(self) -> str:
        return f"{self.kind} alerts of {self.job}" if self.kind else f"alerts of {self.job}"


def decide(
    store: Store, symptoms: list[Symptom], decision: Decision, note: str | None, by: str | None
) -> None:
    first = symptoms[0].anomaly
    about = {"incident_id": first.id, "job": first.job.name, "namespace": first.job.namespace}
    action = action_by(by, ActionKind(decision), f"an incident in {first.job.name}", note, **about)
    subjects = [Subject(s.anomaly.id, s.occasion, s.kind) for s in symptoms]
    with store.writing() as connection:
        record_decision(connection, subjects, decision, action.note)
        record_action(connection, action)
        if decision is not Decision.ACKNOWLEDGED:
            staleness = Staleness()
            for symptom in symptoms:
                staleness.mark(symptom.anomaly.job_id, symptom.anomaly.time)
            staleness.write(connection)


def accept_release(
    store: Store,
    settings: Settings,
    source: str | os.PathLike[str],
    dialect: str | None,
    note: str | None,
    by: str | None,
) -> Release:
    options = ReadOptions(dialect=require_dialect(dialect) or None, settings=settings)
    try:
        definitions = read_definitions(os.fspath(source), options).definitions
    except OSError as error:
        raise InputError(f"{os.fspath(source)[:200]}: {error.strerror}") from None
    scripts = {each.target.name: Sql(each.sql, each.dialect) for each in definitions if each.sql}
    if not scripts:
        raise InputError(f"{source} holds no SQL that writes a table; compile a dbt project first")
    until = datetime.now(UTC) + RELEASE_LASTS
    with store.writing() as connection:
        hasher = read_hasher(connection, settings.literal_key)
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
        staleness = Staleness()
        unsettled = select(anomalies.c.job_id, anomalies.c.time).where(
            anomalies.c.cleared.is_(None)
        )
        for job_id, time in connection.execute(unsettled):
            staleness.mark(job_id, time)
        staleness.write(connection)
    return Release(len(scripts), until)


def check_pattern(connection: Connection, pattern: str, namespace: str | None) -> None:
    """A silence that matches nothing is a typing mistake, found out at three in the morning."""
    if "*" not in pattern:
        find(connection, pattern, namespace, "job")
    known = connection.execute(select(jobs.c.namespace, jobs.c.name))
    if not any(namespace in (None, job.namespace) and matches(job.name, pattern) for job in known):
        raise UnknownNameError(f"no job's name matches {pattern!r}")


def silence(
    store: Store, what: Silenced, duration: timedelta, note: str | None, by: str | None
) -> Silence:
    if not timedelta(0) < duration <= LONGEST_SILENCE:
        raise InputError("a silence lasts more than no time, and at most ten years")
    now = datetime.now(UTC)
    job, namespace, kind, incident_id = what
    key, until = id_of(job, namespace, kind), now + duration
    about = {"incident_id": incident_id, "silence_id": key, "job": job, "namespace": namespace}
    action = action_by(by, ActionKind.SILENCED, f"{what} until {format_time(until)}", note, **about)
    made = Silence(key, job, namespace, kind, until, action.note)
    with store.writing() as connection:
        write_silences(connection, [made], now)
        record_action(connection, action)
    return made


def unsilence(store: Store, standing: list[Silence], silence_id: str, by: str | None) -> Silence:
    found = [s for s in standing if len(silence_id) >= SHORTEST_ID and s.id.startswith(silence_id)]
    if len(found) != 1:
        raise UnknownNameError(
            f"no one silence has the id {silence_id!r}; `downriver incidents silence` lists them"
        )
    (lifted,) = found
    with store.writing() as connection:
        delete_silences(connection, [lifted.id])
        begun = silencings(connection, [lifted.id]).get(lifted.id)
        incident_id = begun.incident_id if begun else None
        subject = f"the silence on {Silenced(lifted.job, lifted.namespace, lifted.kind, None)}"
        about = {"silence_id": lifted.id, "job": lifted.job, "namespace": lifted.namespace}
        action = action_by(by, ActionKind.LIFTED, subject, incident_id=incident_id, **about)
        record_action(connection, action)
    return lifted


# MERGED catalog.methods.incidents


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
            record_missing_runs(self._store, now)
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
        return accept_release(self._store, self._settings, source, dialect, note, by)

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
                check_pattern(graph.connection, job or "", namespace)
            else:
                incident = board_with(graph, incident_id).details(incident_id).incident
                cause, wanted = incident.root_cause.job, wanted or incident.anomalies[0].kind
                job, namespace, incident_id = cause.name, cause.namespace, incident.id
        what = Silenced(job or "", namespace, wanted, incident_id)
        return silence(self._store, what, duration, note, by)

    def silences(self) -> list[Silence]:
        """Those in force."""
        with self._store.reading() as connection:
            return read_silences(connection, datetime.now(UTC))

    def unsilence(self, silence_id: str, *, by: str | None = None) -> Silence:
        """End a silence now."""
        return unsilence(self._store, self.silences(), silence_id, by)

    def _decide(
        self, incident_id: str, decision: Decision, note: str | None, by: str | None
    ) -> Incident:
        with self._graph() as graph:
            symptoms = board_with(graph, incident_id).symptoms(incident_id)
        decide(self._store, symptoms, decision, note, by)
        return self.incident(symptoms[0].anomaly.id).incident
