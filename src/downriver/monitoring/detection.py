"""Detection: each observation goes before every detector, and then joins its subject's history.

Distances add up as the squares of independent deviations do, so that several mild shifts count as
one strong one. Their sum gives the observation's similarity to its history.

>>> [similarity([distance]) for distance in (0, 0.5, 1, 3)], similarity([0.7, 0.7, 0.7])
([1.0, 0.914, 0.698, 0.143], 0.589)
"""

import math
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from downriver.model.anomalies import CAUSES_FIRST, AnomalyKind, Finding, Severity, SimilarityPart
from downriver.model.formatting import format_list
from downriver.model.names import id_of
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import Checkpoint, RunState
from downriver.monitoring.detectors import SETTINGS_KEY, DetectionSettings, DetectorError
from downriver.monitoring.history import SubjectHistory, Track
from downriver.monitoring.lookups import StoredLookups
from downriver.plugins.detectors import NORMAL, Detector, Observation, Result
from downriver.store import checkpoints
from downriver.store.decisions import accepted_kinds
from downriver.store.observations import BEHAVIOUR, Continuation, ObservedRow, continuations
from downriver.store.properties import read_property
from downriver.store.store import Connection

# One part at the edge of its band scores 0.7, so that it alone is no behavioural deviation.
RATE = 0.36
MAX_DISTANCE = 1e6
NOTABLE_SHARE = 0.1
DEVIATION = AnomalyKind.BEHAVIORAL_DEVIATION
SETTLED = Result(settled=True)
STATES = {state.value: state for state in RunState}
BUILT_IN = frozenset(CAUSES_FIRST)
PART_NAMES: dict[str, str] = {
    AnomalyKind.CPU: "CPU time",
    AnomalyKind.FRESHNESS: "timing",
    AnomalyKind.FAILURE: "outcome",
    AnomalyKind.NEW_FUNCTION: "functions",
    AnomalyKind.CALL_FREQUENCY: "call counts",
    AnomalyKind.PARAMETER_SHIFT: "parameters",
    AnomalyKind.TYPE_USAGE: "types",
    AnomalyKind.LOGIC_CHANGE: "logic",
    AnomalyKind.NEW_SOURCE: "sources",
    AnomalyKind.NEW_DESTINATION: "destinations",
}


class Detection(msgspec.Struct):
    """What all the detectors made of one observation."""

    observation: Observation
    track: Track
    time: datetime
    previous: datetime | None
    """When the track's observation before this one began."""
    results: dict[str, Result]
    similarity: float | None
    """None while every detector is learning."""

    @property
    def sure_kinds(self) -> list[str]:
        """List the kinds that were found, but for a failure that a retry may undo."""
        return [r.finding.kind for r in self.results.values() if r.finding and not r.retry_seconds]

    @property
    def parts(self) -> tuple[SimilarityPart, ...]:
        return _parts({kind: each for kind, each in self.results.items() if kind != DEVIATION})


class Monitor:
    """What detection needs of the store, for one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.settings = read_settings(connection)
        self.detectors, self.unavailable = self.settings.load()
        self.lookups = StoredLookups(connection)
        self.accepted: Mapping[str, Collection[str]] = accepted_kinds(connection)
        self.horizon = checkpoints.latest_horizon(connection)
        self.ahead: dict[str, Continuation] = {}

    def read_ahead(self, subject_ids: Collection[str]) -> None:
        """Read what the next subjects will mostly need, in as few statements as one would take."""
        self.ahead = continuations(self.connection, subject_ids)
        rows = (row for found in self.ahead.values() for row in found.rows)
        self.lookups.read_accesses(row.signature_id for row in rows)

    @cached_property
    def kept_anomalies(self) -> set[str]:
        return checkpoints.read_kept_anomalies(self.connection)


class Replay:
    """Takes one subject's observations in event order, from a saved history. It writes nothing."""

    def __init__(
        self, monitor: Monitor, subject_id: str, history: SubjectHistory, skip: Collection[str]
    ) -> None:
        self.history = history
        names = monitor.lookups.names([subject_id]) if monitor.settings.sensitivity else {}
        self.sensitivity = monitor.settings.sensitivity_of(names.get(subject_id, ""))
        self._monitor = monitor
        self._subject_id = subject_id
        self._detectors = [item for item in monitor.detectors.items() if item[0] not in skip]
        self._states: dict[str, list[tuple[str, Detector[Any], Any]]] = {}
        self._pruned: tuple[dict[str, Checkpoint], datetime | None] | None = None

    def take(self, row: ObservedRow) -> Detection | None:
        """Examine a run, a Dataset event, or the window that a heartbeat ends, if it ends one."""
        history, did = self.history, BEHAVIOUR.decode(row.behaviour)
        history.position += 1
        is_pruned, checkpoint = self._checkpoint_at(row)
        observation_id, began = row.run_key, row.first_seen
        if row.heartbeat is not None:
            if checkpoint and self._is_in_gap(row, checkpoint):
                return None
            heartbeat = BEHAVIOUR.decode(row.heartbeat)
            window = history.windows.add(row.run_key, row.time, heartbeat, did)
            if window is None:
                return None
            began, did = window
            observation_id = id_of(row.run_key, began)
        elif row.is_stream:
            # What a stream did in its whole life is in its windows already.
            did = RunBehaviour(error=did.error)
        observation, track = self._observe(row, observation_id, began, did)
        results, whole = self._detect(observation, track)
        if is_pruned:
            self._pass_pruned(observation_id, results, track, checkpoint)
        previous, track.last_began = track.last_began, began
        history.whole.history.add(did, observation.state, row.time)
        if track is not history.whole:
            track.history.add(did, observation.state, row.time)
        history.last_run, history.similarity = row.job_id and row.run_key, whole
        return Detection(observation, track, row.time, previous, results, whole)

    def encode(self) -> bytes:
        """Encode the history, with each detector's state as it is now."""
        for track in self.history.tracks:
            for kind, _, state in self._states.get(track.name, ()):
                try:
                    track.states[kind] = msgspec.Raw(msgspec.msgpack.encode(state))
                except Exception as error:
                    raise _blamed(kind, error) from None
        self._states.clear()
        return msgspec.msgpack.encode(self.history)

    def _observe(
        self, row: ObservedRow, observation_id: str, began: datetime, did: RunBehaviour
    ) -> tuple[Observation, Track]:
        lookups, is_dataset = self._monitor.lookups, row.job_id is None
        did.sources, writes, schemas = lookups.accesses(row.signature_id)
        track = self.history.track_for(did, row.time)
        state = RunState.COMPLETED if is_dataset or row.heartbeat else STATES[row.state]
        observation = Observation(
            id=observation_id,
            run_key=row.run_key,
            subject_id=self._subject_id,
            is_dataset=is_dataset,
            began=began,
            time=(began if row.heartbeat is None else row.time).timestamp(),
            state=state,
            completed=state is RunState.COMPLETED,
            behaviour=did,
            reads=() if is_dataset else did.sources,
            writes=() if is_dataset else writes,
            schemas=schemas,
            signature_id=row.signature_id,
            user=row.user,
            is_first=track.last_began is None,
            follows_failure=track.episodes.has_failed_run(),
            sensitivity=self.sensitivity,
            accepted=self._monitor.accepted.get(observation_id, ()),
            accepted_before=track.accepted,
            lookups=lookups,
        )
        track.accepted = sorted(observation.accepted)
        # Some sources describe a dataset only when it changes, so its events keep no schedule.
        if not is_dataset:
            self.history.schedule.observe(observation)
        return observation, track

    def _detect(
        self, observation: Observation, track: Track
    ) -> tuple[dict[str, Result], float | None]:
        results, distances, track.learning = {}, [], []
        for kind, detector, state in self._states.get(track.name) or self._decode(track):
            try:
                result = detector.detect(observation, state)
                if result is None:
                    continue
                if kind not in BUILT_IN:
                    _check_result(kind, result)
            except Exception as error:
                raise _blamed(kind, error) from None
            results[kind] = result
            if result.is_learning:
                track.learning.append(kind)
            elif result.distance:
                distances.append(result.distance)
        if len(results) == len(track.learning):
            return results, None
        whole, threshold = similarity(distances), self._monitor.settings.similarity_threshold
        # Baselines creep towards mild shifts that last, which leaves the score just high enough.
        normal = SETTLED if whole < (1 + threshold) / 2 else NORMAL
        results[DEVIATION] = _deviation(results, whole, threshold) if whole < threshold else normal
        return results, whole

    def _decode(self, track: Track) -> list[tuple[str, Detector[Any], Any]]:
        states = self._states[track.name] = []
        for kind, detector in self._detectors:
            try:
                state = detector.new_state()
                if kind in track.states:
                    state = msgspec.msgpack.decode(track.states[kind], type=type(state))
            except Exception as error:
                raise _blamed(kind, error) from None
            states.append((kind, detector, state))
        return states

    def _checkpoint_at(self, row: ObservedRow) -> tuple[bool, Checkpoint | None]:
        """Say whether the subject was pruned around this row, and give the row's checkpoint."""
        if self._monitor.horizon is None or row.time >= self._monitor.horizon:
            return False, None
        found, horizon = self._pruned = self._pruned or checkpoints.of_subject(
            self._monitor.connection, self._subject_id, is_job=row.job_id is not None
        )
        is_pruned = horizon is not None and row.time < horizon
        return is_pruned, found.get(row.run_key) if is_pruned else None

    def _is_in_gap(self, row: ObservedRow, checkpoint: Checkpoint) -> bool:
        """Say whether a heartbeat was pruned. The one after the gap brings the gap's totals."""
        history, since, until = self.history, checkpoint.since, checkpoint.until
        if since and row.time == until != history.windows.began:
            history.whole.history.add_totals(checkpoint.totals)
            history.windows.began, history.schedule.last = None, until.timestamp()
        return since is not None and since < row.time < until

    def _pass_pruned(
        self, key: str, results: dict[str, Result], track: Track, checkpoint: Checkpoint | None
    ) -> None:
        """Only learn from an old observation: with gaps before it, it may wrongly seem abnormal."""
        for kind, result in results.items():
            if result.finding and id_of(key, kind) not in self._monitor.kept_anomalies:
                results[kind] = replace(result, finding=None)
        if checkpoint and checkpoint.since is None:
            # The gap that pruning left was no pause of the job's.
            until, schedule = checkpoint.until.timestamp(), self.history.schedule
            schedule.pauses = [pause for pause in schedule.pauses if pause.start > until]
            self.history.whole.history.add_totals(checkpoint.totals)
            if track is not self.history.whole:
                track.history.add_totals(checkpoint.totals)


def read_settings(connection: Connection) -> DetectionSettings:
    stored = read_property(connection, SETTINGS_KEY) or "{}"
    return msgspec.json.decode(stored, type=DetectionSettings)


def similarity(distances: Iterable[float]) -> float:
    return round(math.exp(-RATE * sum(map(_weight, distances))), 3)


def _weight(distance: float) -> float:
    # Logarithmic beyond the edge, or one gross part would leave no trace of the others.
    return distance * distance if distance <= 1 else 1 + 4 * math.log(min(distance, MAX_DISTANCE))


def _parts(results: Mapping[str, Result]) -> tuple[SimilarityPart, ...]:
    """Split a similarity into its parts, the one that lowers it most first."""
    distances = {kind: each.distance for kind, each in results.items() if not each.is_learning}
    total, loss = sum(map(_weight, distances.values())), 1 - similarity(distances.values())
    parts = [
        SimilarityPart(kind, similarity([far]), round(loss * _weight(far) / (total or 1), 3))
        for kind, far in distances.items()
    ]
    return tuple(sorted(parts, key=lambda part: part.similarity))


def _deviation(results: Mapping[str, Result], whole: float, threshold: float) -> Result:
    notable = [
        PART_NAMES.get(part.name, part.name)
        for part in _parts(results)
        if part.contribution >= NOTABLE_SHARE * (1 - whole)
    ]
    details = (
        f"Its similarity to its history was {whole:.2f}, where {threshold:.2f} or more is normal, "
        f"mostly for its {format_list(notable)}."
    )
    learned = [result for result in results.values() if not result.is_learning]
    unexpected = similarity(result.distance for result in learned if not result.accepted_ahead)
    # Beside other findings it adds nothing to their urgency.
    is_alone = not any(result.finding for result in learned)
    finding = Finding(DEVIATION, details, Severity.MEDIUM if is_alone else Severity.LOW)
    return Result(finding=finding, ongoing=is_alone, accepted_ahead=unexpected >= threshold)


def _check_result(kind: str, result: Result) -> None:
    """Raise unless a result from another package can be stored and read again."""
    if not isinstance(result, Result) or not result.distance >= 0:
        raise TypeError("detect() must return None, or a Result whose distance is 0 or more")
    if result.finding:
        finding = msgspec.json.decode(msgspec.json.encode(result.finding), type=Finding)
        if finding.kind != kind:
            raise ValueError(f"a finding's kind must be {kind!r}, the name of the entry point")


def _blamed(kind: str, error: Exception) -> Exception:
    """Name an outside detector in its error, so that the others can go on without it."""
    return error if kind in BUILT_IN else DetectorError(kind, error)
