"""Bringing a subject's history, anomalies and expected run up to date with its observations."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec

from downriver.model.anomalies import CHANGES_OF_CODE, Finding, Resolution
from downriver.model.events import storable
from downriver.model.names import id_of
from downriver.model.profiles import DURATION
from downriver.model.settings import Settings
from downriver.model.times import BEFORE_ANY_EVENT, from_seconds
from downriver.monitoring.detection import DEVIATION, Detection, Monitor, Replay, read_settings
from downriver.monitoring.detectors import SETTINGS_KEY, DetectorError
from downriver.monitoring.history import Step, SubjectHistory
from downriver.monitoring.profiles import HISTORY, load_history
from downriver.store import monitoring as repository
from downriver.store.monitoring import Unchecked, Update
from downriver.store.observations import ObservedRow, observations_after
from downriver.store.properties import write_property
from downriver.store.store import Store

# A history is saved after each page of observations, so a late event replays only a few pages.
PAGE = 200
MIN_RUNS_FOR_A_DURATION = 7
MIN_OVERRUN_SECONDS = 600

Row = dict[str, Any]


def use_detection_settings(store: Store, settings: Settings) -> None:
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


def examine(monitor: Monitor, subject_id: str, since: datetime) -> Update:
    """Replay a subject from its last history before `since`, so order of arrival cannot matter.

    It only reads. A detector that is missing or fails is left out, and its anomalies stay.
    """
    has_outside = monitor.settings.detectors or monitor.unavailable
    earlier = repository.read_unchecked(monitor.connection, subject_id) if has_outside else {}
    unchecked = {kind: why for kind, why in earlier.items() if why.has_raised}
    for kind, reason in monitor.unavailable.items():
        unchecked[kind] = Unchecked(False, _with_remedy(kind, reason))
    if earlier.keys() - unchecked.keys():
        since = BEFORE_ANY_EVENT
    while True:
        try:
            return _replay(monitor, subject_id, since, unchecked)
        except DetectorError as error:
            unchecked[error.kind] = Unchecked(True, _with_remedy(error.kind, error.reason))


def _with_remedy(kind: str, reason: str) -> str:
    return (
        f"{storable(reason).rstrip('.')}, so its anomalies are not up to date. Install or fix it, "
        f"or set `enabled = false` under [plugins.detectors.{kind}]"
    )


def _replay(
    monitor: Monitor, subject_id: str, since: datetime, unchecked: dict[str, Unchecked]
) -> Update:
    history, start, rows = _resume(monitor, subject_id, since)
    update = Update(subject_id, since, start or BEFORE_ANY_EVENT, unchecked)
    replay = Replay(monitor, subject_id, history, unchecked)
    through, saved = start, history.position
    open_episodes = history.open_episodes()
    for row in rows:
        # A saved history must hold every observation of its last moment.
        if history.position // PAGE > saved // PAGE and through and row.time > through:
            saved = history.position
            update.add_history((saved - 1) // PAGE, through, replay.encode())
        through = row.time
        if detection := replay.take(row):
            _follow_episodes(update, history, open_episodes, detection)
    if through and history.position > saved:
        update.add_history((history.position - 1) // PAGE, through, replay.encode())
    if through and history.last_run:
        update.expected_run = _expected_run(subject_id, history, through, replay.sensitivity)
    return update


def _resume(
    monitor: Monitor, subject_id: str, since: datetime
) -> tuple[SubjectHistory, datetime | None, Iterable[ObservedRow]]:
    """Load the last history from before `since`, the time that it reaches, and what follows."""
    if (ahead := monitor.ahead.get(subject_id)) and ahead.through < since:
        return HISTORY.decode(ahead.state), ahead.through, ahead.rows
    connection = monitor.connection
    history, start = load_history(connection, subject_id, before=since)
    return history, start, observations_after(connection, subject_id, start or BEFORE_ANY_EVENT)


def _follow_episodes(
    update: Update, history: SubjectHistory, was_open: set[str], detection: Detection
) -> None:
    """Record an observation's anomalies, and the episodes and failures that it ends."""
    episodes, results, time = detection.track.episodes, detection.results, detection.time
    if episodes.retries and (failure := episodes.failure_retried_by(detection.observation)):
        update.retried[failure] = time
    ended = episodes.end_finished(results, detection.observation, update.unchecked)
    for finding in [result.finding for result in results.values() if result.finding]:
        update.anomalies.append(_anomaly(history, detection, finding))
        if finding.kind in episodes.open:
            was_open.update(episode.id for episode in episodes.open[finding.kind])
            ended |= episodes.end_surplus(finding.kind)
    if was_open:
        # Those that did not end went with a step that was forgotten.
        for episode in was_open - history.open_episodes():
            update.cleared[episode] = time, ended.get(episode, Resolution.UNMEASURED)
            was_open.remove(episode)


def _anomaly(history: SubjectHistory, detection: Detection, finding: Finding) -> Row:
    observation, track, kind = detection.observation, detection.track, finding.kind
    result, time = detection.results[kind], detection.time
    episode = anomaly_id = id_of(observation.id, kind)
    is_accepted = result.accepted_ahead or kind in observation.accepted
    # A low similarity that other findings account for has no life of its own.
    is_summary = kind == DEVIATION and not result.ongoing
    if kind not in CHANGES_OF_CODE and not is_summary:
        episode = track.episodes.join(kind, anomaly_id, result, is_accepted)
    retry_due = time + timedelta(seconds=result.retry_seconds) if result.retry_seconds else None
    if retry_due:
        track.episodes.await_retry(anomaly_id, retry_due, observation)
    if isinstance(track, Step) and history.name_of(track):
        step = f"Reported by {track.kind}" if observation.is_dataset else f"Step {track.name}"
        finding = msgspec.structs.replace(finding, details=f"{finding.details} ({step})")
    return {
        "id": anomaly_id,
        "subject_id": observation.subject_id,
        "job_id": None if observation.is_dataset else observation.subject_id,
        "run_key": observation.run_key,
        "observation_id": observation.id,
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


def _expected_run(job_id: str, history: SubjectHistory, time: datetime, sensitivity: float) -> Row:
    due = history.schedule.due(sensitivity)
    durations = history.whole.history.metrics.get(DURATION)
    took = durations.summary() if durations and durations.count >= MIN_RUNS_FOR_A_DURATION else None
    overrun = max(2 * took.p95, MIN_OVERRUN_SECONDS) / sensitivity if took else 0
    return {
        "job_id": job_id,
        "last_run": history.last_run,
        "through": time,
        "expected": from_seconds(due.expected) if due else None,
        "due": from_seconds(due.overdue) if due else None,
        "interval_seconds": due.interval if due else None,
        "usual_seconds": took.median if took else None,
        "longest_seconds": took.p95 + overrun if took else None,
    }
