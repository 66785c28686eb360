"""Recording what people decide, and having the runs that it bears on judged again."""

import os
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from downriver.anomalies.releases import record_release
from downriver.anomalies.tuning import matches
from downriver.catalog.auditing import action_by
from downriver.graph.lookup import find
from downriver.incidents.symptoms import Symptom
from downriver.model.audit import ActionKind
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.facets import Sql
from downriver.model.findings import AnomalyKind
from downriver.model.incidents import Decision, Release, Silence
from downriver.model.names import id_of
from downriver.model.settings import Settings
from downriver.model.times import spell_time
from downriver.projection.staleness import Staleness
from downriver.redaction import without_secrets
from downriver.sources.definitions import read_definitions
from downriver.sources.source import ReadOptions
from downriver.sql.dialects import require_dialect
from downriver.sql.redaction import redact_code, redact_executed
from downriver.store.audit import record_action, silencings
from downriver.store.decisions import Subject, record_decision
from downriver.store.derived import anomalies, jobs
from downriver.store.properties import read_hasher
from downriver.store.silences import delete_silences, write_silences
from downriver.store.store import Store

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
    action = action_by(by, ActionKind.SILENCED, f"{what} until {spell_time(until)}", note, **about)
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
