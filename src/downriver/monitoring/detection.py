"""Taking a job's runs in order: judge each against its norms, then add it to its history."""

from collections.abc import Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select

from downriver.model.anomalies import AnomalyKind, Finding, Severity
from downriver.model.formatting import format_list
from downriver.model.names import id_of
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import Checkpoint, RunState
from downriver.monitoring.detector import (
    DEFAULT_THRESHOLD,
    NORMAL,
    WHOLE_RUN,
    Detector,
    Evidence,
    Opinion,
    score,
    similarity,
)
from downriver.monitoring.detectors import DETECTORS, OF_BACKFILLS
from downriver.monitoring.history import add_totals
from downriver.monitoring.job_baselines import JobBaselines
from downriver.monitoring.lookups import StoredRecords
from downriver.monitoring.observations import BEHAVIOUR, Occasion
from downriver.monitoring.steps import JobHistory, Track
from downriver.store import checkpoints
from downriver.store.decisions import accepted_kinds
from downriver.store.graph_tables import jobs
from downriver.store.properties import read_property, write_property

# MERGED anomalies.examining
# Putting a run before every detector.

DEVIATION = AnomalyKind.BEHAVIORAL_DEVIATION
NOTABLE_SHARE = 0.1
SETTLED = Opinion(settled=True)
RESPECTS = {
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


class Examination(NamedTuple):
    opinions: dict[AnomalyKind, Opinion]
    """From each detector that found its measure in the run."""
    distances: dict[str, float]
    """From those that have finished learning."""
    similarity: float | None


def examine(
    run: Evidence, detectors: Sequence[Detector], norms: JobBaselines, threshold: float
) -> Examination:
    opinions: dict[AnomalyKind, Opinion] = {}
    distances: dict[str, float] = {}
    for detector in detectors:
        if opinion := detector.examine(run, norms):
            opinions[detector.kind] = opinion
            if not opinion.is_learning:
                distances[detector.kind] = opinion.distance
    if not distances:
        return Examination(opinions, distances, None)
    whole = similarity(distances)
    # Baselines creep towards mild shifts that last, which leaves the score only just high enough.
    normal = SETTLED if whole < (1 + threshold) / 2 else NORMAL
    opinions[DEVIATION] = _deviation(opinions, threshold) if whole < threshold else normal
    return Examination(opinions, distances, whole)


def _deviation(opinions: dict[AnomalyKind, Opinion], threshold: float) -> Opinion:
    judged = {kind: opinion for kind, opinion in opinions.items() if not opinion.is_learning}
    whole, parts = score({kind: opinion.distance for kind, opinion in judged.items()})
    notable = [
        RESPECTS.get(AnomalyKind(part.name), part.name)
        for part in parts
        if part.contribution >= NOTABLE_SHARE * (1 - whole)
    ]
    details = (
        f"Its similarity to its history was {whole:.2f}, where {threshold:.2f} or more is normal, "
        f"mostly for its {format_list(notable)}."
    )
    unannounced: dict[str, float] = {
        kind: o.distance for kind, o in judged.items() if not o.announced
    }
    # Beside other findings it adds nothing to their urgency.
    is_alone = not any(opinion.finding for opinion in judged.values())
    return Opinion(
        finding=Finding(DEVIATION, details, Severity.MEDIUM if is_alone else Severity.LOW),
        troubled=is_alone,
        announced=similarity(unannounced) >= threshold,
    )


# MERGED anomalies.pruned_past
# What a replay must know of a job's pruned runs.


class PrunedPast:
    """Valid for one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._latest = checkpoints.latest_horizon(connection)
        self._jobs: dict[str, tuple[dict[str, Checkpoint], datetime | None]] = {}

    def covers(self, row: Occasion) -> bool:
        """Ask this first."""
        if self._latest is None or row.time >= self._latest:
            return False
        if row.job_id not in self._jobs:
            self._jobs[row.job_id] = checkpoints.of_job(self._connection, row.job_id)
        horizon = self._jobs[row.job_id][1]
        return horizon is not None and row.time < horizon

    def add_before_run(self, history: JobHistory, track: Track, row: Occasion) -> None:
        checkpoint = self._jobs[row.job_id][0].get(row.run_key)
        if checkpoint and checkpoint.since is None:
            # The gap that pruning left was no pause of the job's.
            until, schedule = checkpoint.until.timestamp(), history.schedule
            schedule.pauses = [pause for pause in schedule.pauses if pause.start > until]
            add_totals(history.whole.history, checkpoint.totals)
            if track is not history.whole:
                add_totals(track.history, checkpoint.totals)

    def skips_beat(self, history: JobHistory, row: Occasion) -> bool:
        """The beat that ends a stream's gap brings the gap's totals, and begins a window."""
        checkpoint = self._jobs[row.job_id][0].get(row.run_key)
        if checkpoint is None or checkpoint.since is None:
            return False
        since, until = checkpoint.since, checkpoint.until
        if row.time == until != history.windows.began:
            add_totals(history.whole.history, checkpoint.totals)
            history.windows.began, history.schedule.last = None, until.timestamp()
        return since < row.time < until

    def without_stale_findings(self, examination: Examination, occasion_id: str) -> Examination:
        """An old run teaches. With gaps before it, it may seem odd where it was not."""
        opinions = {
            kind: opinion._replace(finding=None)
            if opinion.finding and id_of(occasion_id, kind) not in self._kept
            else opinion
            for kind, opinion in examination.opinions.items()
        }
        return examination._replace(opinions=opinions)

    @cached_property
    def _kept(self) -> set[str]:
        return checkpoints.read_kept_anomalies(self._connection)


# MERGED anomalies.tuning
# The settings of detection. They live in the store, so that every process judges alike.

KEY = "tuning"


class Tuning(msgspec.Struct, frozen=True):
    similarity_threshold: float = DEFAULT_THRESHOLD
    sensitivity: dict[str, float] = {}

    def sensitivity_of(self, job_name: str) -> float:
        """Of the patterns that match, the longest counts."""
        matching = [pattern for pattern in self.sensitivity if matches(job_name, pattern)]
        return self.sensitivity[max(matching, key=len)] if matching else 1.0


def matches(job_name: str, pattern: str) -> bool:
    """A pattern stands for the whole name or a dotted suffix of it. Only `*` is special."""
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(job_name, literal) or fnmatchcase(job_name, f"*.{literal}")


def read_tuning(connection: Connection) -> Tuning:
    return msgspec.json.decode(read_property(connection, KEY) or "{}", type=Tuning)


def write_tuning(connection: Connection, tuning: Tuning) -> None:
    write_property(connection, KEY, msgspec.json.encode(tuning).decode())


# MERGED anomalies.judge


class Judgement(NamedTuple):
    occasion_id: str
    """The run's key, or one for the stream's window."""
    run: Evidence
    track: Track
    previous: datetime | None
    """When the track's run before this one began."""
    examination: Examination


class JobMonitor:
    """Valid for one transaction. It writes nothing."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._records = StoredRecords(connection)
        self._tuning = read_tuning(connection)
        self._accepted = accepted_kinds(connection)
        self._past = PrunedPast(connection)
        self._sensitivities: dict[str, float] = {}

    def take(self, history: JobHistory, row: Occasion) -> Judgement | None:
        """None for a beat that ends no window."""
        history.position += 1
        did = BEHAVIOUR.decode(row.behaviour)
        if row.beat is None:
            # What a stream did in its whole life is in its windows already.
            did = RunBehaviour(error=did.error) if row.is_stream else did
            return self._judge(history, row, row.run_key, row.first_seen, RunState(row.state), did)
        if self._past.covers(row) and self._past.skips_beat(history, row):
            return None
        window = history.windows.add(row.run_key, row.time, BEHAVIOUR.decode(row.beat))
        if window is None:
            return None
        occasion_id, seen = id_of(row.run_key, window.began), window.behaviour_of(did)
        return self._judge(history, row, occasion_id, window.began, RunState.COMPLETED, seen)

    def _judge(
        self,
        history: JobHistory,
        row: Occasion,
        occasion_id: str,
        began: datetime,
        state: RunState,
        did: RunBehaviour,
    ) -> Judgement:
        touched = self._records.touched(row.signature_id)
        did.sources = touched.reads
        track = history.track_for(did, row.time)
        run = Evidence(
            key=row.run_key,
            job_id=row.job_id,
            signature_id=row.signature_id,
            began=began,
            time=(began if row.beat is None else row.time).timestamp(),
            state=state,
            behaviour=did,
            touched=touched,
            user=row.user,
            is_first=track.last_began is None,
            schedule=history.schedule,
            sensitivity=self.sensitivity_of(row.job_id),
            expected=self._accepted.get(occasion_id) or set(),
            expected_before=track.expected,
            records=self._records,
            follows_failure=_has_failed(track),
        )
        is_backfill = did.nominal_time and history.schedule.goes_back_to(did.nominal_time, run.time)
        run.is_backfill, track.expected = bool(is_backfill), sorted(run.expected)
        detectors = OF_BACKFILLS if is_backfill else DETECTORS
        examination = examine(run, detectors, track.norms, self._tuning.similarity_threshold)
        if self._past.covers(row):
            examination = self._past.without_stale_findings(examination, occasion_id)
            self._past.add_before_run(history, track, row)
        previous, track.last_began = track.last_began, began
        track.learning = [k for k, opinion in examination.opinions.items() if opinion.is_learning]
        history.add(track, did, state, row.time)
        history.last_run, history.similarity = row.run_key, examination.similarity
        return Judgement(occasion_id, run, track, previous, examination)

    def sensitivity_of(self, job_id: str) -> float:
        if not self._tuning.sensitivity:
            return 1.0
        if job_id not in self._sensitivities:
            name = self._connection.scalar(select(jobs.c.name).where(jobs.c.id == job_id))
            self._sensitivities[job_id] = self._tuning.sensitivity_of(name or "")
        return self._sensitivities[job_id]


def _has_failed(track: Track) -> bool:
    """Whether a failure of the run itself, and not of a check, has yet to clear."""
    failures = track.troubles.get(AnomalyKind.FAILURE, ())
    return any(WHOLE_RUN in trouble.subjects for trouble in failures)
