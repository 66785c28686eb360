"""Bringing a job's history, anomalies and outlook up to date with its runs."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from downriver.model.anomalies import CHANGES_OF_CODE, AnomalyKind, Finding, Resolution
from downriver.model.names import id_of
from downriver.model.profiles import DURATION
from downriver.model.settings import Settings
from downriver.model.times import BEFORE_ANY_EVENT, EPOCH, from_seconds
from downriver.monitoring.detection import JobMonitor, Judgement, read_tuning, write_tuning
from downriver.monitoring.detector import Opinion, Standing, score
from downriver.monitoring.job_baselines import LEARNING_RUNS
from downriver.monitoring.observations import occasions_after
from downriver.monitoring.profiles import PAGE, load_history, rewind_history, save_history
from downriver.monitoring.steps import AwaitedRetry, JobHistory, Track, Trouble
from downriver.store.graph_tables import signatures
from downriver.store.monitoring import anomalies, expected_runs, stale_jobs
from downriver.store.queries import execute_many, insert, select_in, upsert
from downriver.store.store import Store

# MERGED projection.episodes
# Storing a job's findings as anomalies, strung into episodes that begin and clear.

# One run that lacks a measure is no recovery. This many mean that it is no longer reported.
MAX_UNJUDGED_RUNS = 10
MAX_EPISODES = 20
MAX_AWAITED_RETRIES = 1_000
LONGEST_RETRY = timedelta(days=1)
AT_FAULT = (Standing.FAULTY, Standing.BROKEN)

_OF_JOB = anomalies.c.job_id == bindparam("job")
FORGET = anomalies.delete().where(_OF_JOB, anomalies.c.time > bindparam("through"))
REOPEN = (
    anomalies.update()
    .where(_OF_JOB, anomalies.c.cleared > bindparam("through"))
    .values(cleared=None, resolution=None)
)
UNDO_RETRY = (
    anomalies.update()
    .where(_OF_JOB, anomalies.c.retried > bindparam("through"))
    .values(retried=None)
)
RETRY = anomalies.update().where(anomalies.c.id == bindparam("failure"))
CLEAR = anomalies.update().where(
    anomalies.c.episode == bindparam("ended"), anomalies.c.cleared.is_(None)
)


class AnomalyWriter:
    """Replaces what was found of a job after `through`."""

    def __init__(
        self, connection: Connection, job_id: str, history: JobHistory, through: datetime | None
    ) -> None:
        self._connection = connection
        self._history = history
        self._since = {"job": job_id, "through": through or BEFORE_ANY_EVENT}
        self._rows: list[dict[str, Any]] = []
        self._open = history.open_episodes()
        self._cleared: dict[str, tuple[datetime, Resolution]] = {}
        self._retried: dict[str, datetime] = {}

    def add(self, judged: Judgement, time: datetime) -> None:
        track, opinions = judged.track, judged.examination.opinions
        if track.retries and (failure := _failure_retried_by(judged)):
            self._retried[failure] = time
        ended = dict(_end_what_is_over(judged)) if track.troubles else {}
        for opinion in opinions.values():
            if opinion.finding:
                self._rows.append(self._row(judged, opinion, opinion.finding, time))
                ended |= _end_the_surplus(track.troubles.get(opinion.finding.kind, []))
        if self._open:
            still_open = self._history.open_episodes()
            # Those that did not end went with a step that was forgotten.
            for episode in self._open - still_open:
                self._cleared[episode] = time, ended.get(episode, Resolution.UNMEASURED)
            self._open = still_open

    def write(self) -> None:
        for statement in (FORGET, REOPEN, UNDO_RETRY):
            execute_many(self._connection, statement, [self._since])
        insert(self._connection, anomalies, self._rows)
        if self._cleared:
            ended = [
                {"ended": key, "cleared": time, "resolution": resolution}
                for key, (time, resolution) in self._cleared.items()
            ]
            self._connection.execute(CLEAR, ended)
        if self._retried:
            tries = [{"failure": key, "retried": time} for key, time in self._retried.items()]
            self._connection.execute(RETRY, tries)

    def _row(
        self, judged: Judgement, opinion: Opinion, finding: Finding, time: datetime
    ) -> dict[str, Any]:
        episode = anomaly_id = id_of(judged.occasion_id, finding.kind)
        is_accepted = opinion.announced or finding.kind in judged.run.expected
        # A low similarity that other findings account for has no life of its own.
        is_summary = finding.kind is AnomalyKind.BEHAVIORAL_DEVIATION and not opinion.troubled
        if finding.kind not in CHANGES_OF_CODE and not is_summary:
            episode = _episode(judged.track, finding.kind, anomaly_id, opinion, is_accepted)
            self._open.add(episode)
        retry_due = None
        if opinion.retry_seconds:
            retry_due = time + timedelta(seconds=opinion.retry_seconds)
            did = judged.run.behaviour
            next_try = did.try_number + 1 if did.will_be_retried else 0
            judged.track.retries.append(AwaitedRetry(anomaly_id, retry_due, next_try))
        if step := self._history.name_of(judged.track):
            finding = msgspec.structs.replace(finding, details=f"{finding.details} (Step {step})")
        similarity, parts = score(judged.examination.distances)
        return {
            "id": anomaly_id,
            "job_id": judged.run.job_id,
            "run_key": judged.run.key,
            "subject_id": judged.run.job_id,
            "observation_id": judged.occasion_id,
            "accepted_ahead": opinion.announced,
            "occasion": judged.occasion_id,
            "previous": judged.previous,
            "began": judged.run.began,
            "time": time,
            "kind": finding.kind,
            "finding": msgspec.msgpack.encode(finding),
            "similarity": similarity,
            "parts": msgspec.msgpack.encode(parts),
            "announced": opinion.announced,
            "episode": episode,
            "cleared": time if is_accepted or is_summary else None,
            "resolution": Resolution.ACCEPTED if is_accepted else None,
            "retry_due": retry_due,
            "retried": None,
        }


def _failure_retried_by(judged: Judgement) -> str | None:
    """Tries of one task may overlap, as when it is mapped, so each undoes just one failure."""
    track, run = judged.track, judged.run
    recent = track.retries[-MAX_AWAITED_RETRIES:]
    track.retries = [retry for retry in recent if run.began - retry.due < LONGEST_RETRY]
    for retry in track.retries:
        if run.began <= retry.due and retry.try_number in (0, run.behaviour.try_number):
            track.retries.remove(retry)
            return retry.anomaly_id
    return None


def _end_what_is_over(judged: Judgement) -> Iterator[tuple[str, Resolution]]:
    troubles, run = judged.track.troubles, judged.run
    for kind, of_kind in list(troubles.items()):
        opinion = judged.examination.opinions.get(kind)
        for trouble in list(of_kind):
            if opinion is None or opinion.standings.keys().isdisjoint(trouble.subjects):
                trouble.unjudged_runs += run.completed and not run.is_backfill
            else:
                _follow(trouble, opinion)
            if resolution := _resolution(trouble):
                of_kind.remove(trouble)
                yield trouble.episode, resolution
        if not of_kind:
            del troubles[kind]


def _follow(trouble: Trouble, opinion: Opinion) -> None:
    standings = opinion.standings
    found = {subject: standings.get(subject) for subject in trouble.subjects}
    over = (Standing.NORMAL, Standing.SETTLED)
    trouble.subjects = [subject for subject, standing in found.items() if standing not in over]
    trouble.has_settled |= opinion.settled or Standing.SETTLED in found.values()
    trouble.is_breakdown |= Standing.BROKEN in found.values()
    trouble.unjudged_runs = 0


def _resolution(trouble: Trouble) -> Resolution | None:
    if not trouble.subjects:
        return Resolution.SETTLED if trouble.has_settled else Resolution.RECOVERED
    may_lapse = trouble.is_accepted or not trouble.is_breakdown
    is_lapsed = may_lapse and trouble.unjudged_runs > MAX_UNJUDGED_RUNS
    return Resolution.UNMEASURED if is_lapsed else None


def _end_the_surplus(troubles: list[Trouble]) -> dict[str, Resolution]:
    """The oldest hands its subjects on to the newest, which keeps the state bounded."""
    if len(troubles) <= MAX_EPISODES:
        return {}
    oldest, newest = troubles.pop(0), troubles[-1]
    if not oldest.is_accepted:
        newest.subjects = sorted({*newest.subjects, *oldest.subjects})
        newest.is_breakdown |= oldest.is_breakdown
    return {oldest.episode: Resolution.SUPERSEDED}


def _episode(
    track: Track, kind: AnomalyKind, anomaly_id: str, opinion: Opinion, is_accepted: bool
) -> str:
    """The latest that the finding goes on with. What comes after an accepted one is new."""
    troubles = track.troubles.setdefault(kind, [])
    faulty = {name: how for name, how in opinion.standings.items() if how in AT_FAULT}
    alike = [
        trouble
        for trouble in troubles
        if is_accepted >= trouble.is_accepted and not faulty.keys().isdisjoint(trouble.subjects)
    ]
    unclaimed = faulty.keys() - {subject for trouble in alike for subject in trouble.subjects}
    if opinion.begins or not alike:
        trouble = Trouble(anomaly_id, sorted(unclaimed or faulty), is_accepted)
        troubles.append(trouble)
    else:
        trouble = alike[-1]
        trouble.subjects += sorted(unclaimed)
    trouble.is_breakdown |= any(faulty.get(name) is Standing.BROKEN for name in trouble.subjects)
    return trouble.episode


# MERGED projection.staleness
# Which jobs must be judged again, and from when.

_OTHER = signatures.alias()
SAME_QUERY = (
    select(signatures.c.id, _OTHER.c.job_id, _OTHER.c.first_seen)
    .join(_OTHER, _OTHER.c.reading == signatures.c.reading)
    .where(_OTHER.c.job_id != signatures.c.job_id)
)


class Staleness:
    def __init__(self) -> None:
        self._since: dict[str, datetime] = {}

    def mark(self, job_id: str, since: datetime) -> None:
        self._since[job_id] = min(since, self._since.get(job_id, since))

    def mark_later_readers(self, connection: Connection, runs: Sequence[Mapping[str, Any]]) -> None:
        """A backfill can show that a query was known before another job first ran it."""
        earliest: dict[str, datetime] = {}
        for run in sorted(runs, key=lambda run: run["last_seen"]):
            earliest.setdefault(run["signature_id"] or "", run["last_seen"])
        others = select_in(connection, SAME_QUERY, signatures.c.id, earliest)
        for signature_id, job_id, first_seen in others:
            if first_seen > earliest[signature_id]:
                self.mark(job_id, first_seen)

    def write(self, connection: Connection) -> None:
        rows = [{"job_id": job_id, "since": since} for job_id, since in self._since.items()]
        upsert(connection, stale_jobs, rows, if_less=("since",))


# MERGED projection.judging

MIN_OVERRUN_SECONDS = 600


def monitor_job(connection: Connection, judge: JobMonitor, job_id: str, since: datetime) -> None:
    """Replay from the last saved history before `since`, so the order of arrival cannot matter."""
    rewind_history(connection, job_id, since)
    history, through = load_history(connection, job_id)
    writer = AnomalyWriter(connection, job_id, history, through)
    saved = history.position
    for row in occasions_after(connection, job_id, through):
        if through and row.time > through and history.position // PAGE > saved // PAGE:
            save_history(connection, job_id, history, through)
            saved = history.position
        through = row.time
        if judgement := judge.take(history, row):
            writer.add(judgement, through)
    if through and history.position > saved:
        save_history(connection, job_id, history, through)
    writer.write()
    _write_outlook(connection, job_id, history, through, judge.sensitivity_of(job_id))


def use_tuning(store: Store, settings: Settings) -> None:
    """Settings that are given replace those in the store, and every job is then judged again."""
    given = {
        "similarity_threshold": settings.similarity_threshold,
        "sensitivity": settings.sensitivity,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    if not changes:
        return
    with store.reading() as connection:
        stored = read_tuning(connection)
    if (tuning := replace(stored, **changes)) == stored:
        return
    with store.writing() as connection:
        write_tuning(connection, tuning)
        staleness = Staleness()
        for job_id in connection.scalars(select(expected_runs.c.job_id)):
            staleness.mark(job_id, EPOCH)
        staleness.write(connection)


def _write_outlook(
    connection: Connection,
    job_id: str,
    history: JobHistory,
    through: datetime | None,
    sensitivity: float,
) -> None:
    if through is None or history.last_run is None:
        connection.execute(expected_runs.delete().where(expected_runs.c.job_id == job_id))
        return
    due = history.schedule.due(sensitivity)
    durations = history.whole.history.metrics.get(DURATION)
    took = durations.summary() if durations and durations.count >= LEARNING_RUNS else None
    overrun = max(2 * took.p95, MIN_OVERRUN_SECONDS) / sensitivity if took else 0
    outlook = {
        "job_id": job_id,
        "last_run": history.last_run,
        "through": through,
        "expected": from_seconds(due.expected) if due else None,
        "due": from_seconds(due.overdue) if due else None,
        "interval_seconds": due.interval if due else None,
        "usual_seconds": took.median if took else None,
        "longest_seconds": took.p95 + overrun if took else None,
    }
    upsert(connection, expected_runs, [outlook])
