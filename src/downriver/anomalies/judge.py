"""Taking a job's runs in order: judge each against its norms, then add it to its history."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from downriver.anomalies.detector import WHOLE_RUN, Evidence
from downriver.anomalies.detectors import DETECTORS, OF_BACKFILLS
from downriver.anomalies.examining import Examination, examine
from downriver.anomalies.pruned_past import PrunedPast
from downriver.anomalies.records import StoredRecords
from downriver.anomalies.tuning import read_tuning
from downriver.model.findings import AnomalyKind
from downriver.model.names import id_of
from downriver.model.profiles import RunBehaviour
from downriver.model.runs import RunState
from downriver.profiles.occasions import BEHAVIOUR, Occasion
from downriver.profiles.steps import JobHistory, Track
from downriver.store.decisions import accepted_kinds
from downriver.store.derived import jobs


class Judgement(NamedTuple):
    occasion_id: str
    """The run's key, or one for the stream's window."""
    run: Evidence
    track: Track
    previous: datetime | None
    """When the track's run before this one began."""
    examination: Examination


class Judge:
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
        touched = self._records.touched(row.shape_id)
        did.sources = touched.reads
        track = history.track_for(did, row.time)
        run = Evidence(
            key=row.run_key,
            job_id=row.job_id,
            shape_id=row.shape_id,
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
