"""Bringing a subject's history, anomalies and expected run up to date with its observations."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from downriver.model.anomalies import CHANGES_OF_CODE, Finding, Resolution
from downriver.model.names import id_of
from downriver.model.profiles import DURATION
from downriver.model.settings import Settings
from downriver.model.times import BEFORE_ANY_EVENT, from_seconds
from downriver.monitoring.detection import (
    DEVIATION,
    SETTINGS_KEY,
    Detection,
    JobMonitor,
    Replay,
    read_settings,
)
from downriver.monitoring.detectors import DetectorError
from downriver.monitoring.profiles import load_history
from downriver.monitoring.steps import Step, SubjectHistory
from downriver.plugins.detectors import Result
from downriver.store import monitoring as repository
from downriver.store.observations import observations_after
from downriver.store.properties import write_property
from downriver.store.store import Connection, Store

# A history is saved after each page of observations, so a late event replays only a few pages.
PAGE = 200
MIN_RUNS_FOR_A_DURATION = 7
MIN_OVERRUN_SECONDS = 600


def use_tuning(store: Store, settings: Settings) -> None:
    """Store this process's settings and detectors, and mark what they change as stale.

    What a detector left unchecked is tried again, if the detector is available here.
    """
    with store.reading() as connection:
        stored, unchecked = read_settings(connection), repository.unchecked_kinds(connection)
    if (wanted := stored.updated(settings)) != stored:
        with store.writing() as connection:
            wanted = read_settings(connection).updated(settings)
            write_property(connection, SETTINGS_KEY, msgspec.json.encode(wanted).decode())
            repository.mark_all_stale(connection)
    if unchecked and (available := unchecked - wanted.load()[1].keys()):
        with store.writing() as connection:
            repository.check_again(connection, available)


def monitor_job(
    connection: Connection, monitor: JobMonitor, subject_id: str, since: datetime
) -> None:
    """Replay a subject from its last history before `since`, so order of arrival cannot matter.

    A detector that is missing or fails is left out, and its anomalies stay as they are.
    """
    has_outside = monitor.settings.detectors or monitor.unavailable
    earlier = repository.read_unchecked(connection, subject_id) if has_outside else {}
    unchecked = {kind: True for kind, has_raised in earlier.items() if has_raised}
    unchecked |= dict.fromkeys(monitor.unavailable, False)
    if earlier.keys() - unchecked.keys():
        since = BEFORE_ANY_EVENT
    reasons = dict(monitor.unavailable)
    while True:
        if earlier or unchecked:
            advice = {kind: _advice(kind, reason) for kind, reason in reasons.items()}
            repository.write_unchecked(connection, subject_id, unchecked, advice)
        try:
            return _replay(monitor, subject_id, since, unchecked)
        except DetectorError as error:
            unchecked[error.kind], reasons[error.kind] = True, error.reason


def _advice(kind: str, reason: str) -> str:
    return (
        f"{reason.rstrip('.')}, so its anomalies are not up to date. Install or mend it, "
        f"or set `enabled = false` under [plugins.detectors.{kind}]"
    )


def _replay(monitor: JobMonitor, subject_id: str, since: datetime, skip: Collection[str]) -> None:
    connection = monitor.connection
    repository.rewind_history(connection, subject_id, since)
    history, start = load_history(connection, subject_id)
    replay, found = Replay(monitor, subject_id, history, skip), _Anomalies(history, skip)
    through, saved = start, history.position

    def save(through: datetime) -> int:
        page = (history.position - 1) // PAGE
        repository.save_history(connection, subject_id, page, through, replay.encode())
        return history.position

    for row in observations_after(connection, subject_id, start):
        # A saved history must hold every observation of its last moment.
        if history.position // PAGE > saved // PAGE and through and row.time > through:
            saved = save(through)
        through = row.time
        if detection := replay.take(row):
            found.add(detection, through)
    if through and history.position > saved:
        save(through)
    repository.replace_anomalies(
        connection, subject_id, start, found.rows, found.cleared, found.retried
    )
    repository.write_expected_run(connection, subject_id, _expected_run(replay, through))


class _Anomalies:
    """The anomalies that a replay finds, and the episodes and failures that it ends."""

    def __init__(self, history: SubjectHistory, unchecked: Collection[str]) -> None:
        self.rows: list[dict[str, Any]] = []
        self.cleared: dict[str, tuple[datetime, Resolution]] = {}
        self.retried: dict[str, datetime] = {}
        self._history = history
        self._unchecked = unchecked
        self._open = history.open_episodes()

    def add(self, detection: Detection, time: datetime) -> None:
        episodes, results = detection.track.episodes, detection.results
        if episodes.retries and (failure := episodes.failure_retried_by(detection.observation)):
            self.retried[failure] = time
        ended = {}
        if episodes.open:
            ended = episodes.end_finished(results, detection.observation, self._unchecked)
        for kind, result in results.items():
            if result.finding:
                self.rows.append(self._row(detection, result, result.finding, time))
                ended |= episodes.end_surplus(kind) if kind in episodes.open else {}
        if self._open:
            still_open = self._history.open_episodes()
            # Those that did not end went with a step that was forgotten.
            for episode in self._open - still_open:
                self.cleared[episode] = time, ended.get(episode, Resolution.UNMEASURED)
            self._open = still_open

    def _row(
        self, detection: Detection, result: Result, finding: Finding, time: datetime
    ) -> dict[str, Any]:
        observation, track, kind = detection.observation, detection.track, finding.kind
        episode = anomaly_id = id_of(observation.id, kind)
        is_accepted = result.accepted_ahead or kind in observation.accepted
        # A low similarity that other findings account for has no life of its own.
        is_summary = kind == DEVIATION and not result.ongoing
        if kind not in CHANGES_OF_CODE and not is_summary:
            episode = track.episodes.join(kind, anomaly_id, result, is_accepted)
            self._open.add(episode)
        retry_due = time + timedelta(seconds=result.retry_seconds) if result.retry_seconds else None
        if retry_due:
            track.episodes.await_retry(anomaly_id, retry_due, observation)
        if isinstance(track, Step) and self._history.name_of(track):
            step = f"Reported by {track.kind}" if observation.is_dataset else f"Step {track.name}"
            finding = msgspec.structs.replace(finding, details=f"{finding.details} ({step})")
        return {
            "id": anomaly_id,
            "subject_id": observation.subject_id,
            "job_id": None if observation.is_dataset else observation.subject_id,
            "run_key": observation.run_key,
            "observation_id": observation.id,
            "occasion": observation.id,  # TEMP
            "announced": result.accepted_ahead,  # TEMP
            "previous": detection.previous,
            "began": observation.began,
            "time": time,
            "kind": kind,
            "finding": msgspec.msgpack.encode(finding),
            "similarity": 1.0 if detection.similarity is None else detection.similarity,
            "parts": msgspec.msgpack.encode(detection.parts),
            "accepted_ahead": result.accepted_ahead,
            "episode": episode,
            "cleared": time if is_accepted or is_summary else None,
            "resolution": Resolution.ACCEPTED if is_accepted else None,
            "retry_due": retry_due,
            "retried": None,
        }


def _expected_run(replay: Replay, through: datetime | None) -> dict[str, Any] | None:
    history = replay.history
    if through is None or history.last_run is None:
        return None
    due = history.schedule.due(replay.sensitivity)
    durations = history.whole.history.metrics.get(DURATION)
    took = durations.summary() if durations and durations.count >= MIN_RUNS_FOR_A_DURATION else None
    overrun = max(2 * took.p95, MIN_OVERRUN_SECONDS) / replay.sensitivity if took else 0
    return {
        "last_run": history.last_run,
        "through": through,
        "expected": from_seconds(due.expected) if due else None,
        "due": from_seconds(due.overdue) if due else None,
        "interval_seconds": due.interval if due else None,
        "usual_seconds": took.median if took else None,
        "longest_seconds": took.p95 + overrun if took else None,
    }


class Staleness:  # TEMP
    def __init__(self) -> None:
        self._since: list[tuple[str, datetime]] = []

    def mark(self, job_id: str, since: datetime) -> None:
        self._since.append((job_id, since))

    def mark_later_readers(self, connection: Connection, runs: Sequence[Mapping[str, Any]]) -> None:
        pairs = sorted(((r["signature_id"] or "", r["last_seen"]) for r in runs), reverse=True)
        self._since += repository.later_readers(connection, dict(pairs))

    def write(self, connection: Connection) -> None:
        repository.mark_stale(connection, self._since)
