"""Past runs beside what was expected of each. Judging them again is cheaper than storing that."""

from collections import deque
from datetime import datetime
from itertools import takewhile

from sqlalchemy import ColumnElement, Connection, select

from downriver.model.profiles import JudgedRun
from downriver.monitoring.detection import JobMonitor, Judgement
from downriver.monitoring.detector import score
from downriver.monitoring.observations import Occasion, occasions_after
from downriver.monitoring.profiles import load_history
from downriver.monitoring.steps import WINDOW
from downriver.store.runs import heartbeats, runs


def judged_runs(
    connection: Connection, job_id: str, limit: int, until: datetime | None
) -> list[JudgedRun]:
    """The last `limit` up to `until`, oldest first."""
    start = _start(connection, job_id, limit, until)
    if start is None:
        return []
    history, through = load_history(connection, job_id, before=start)
    judge = JobMonitor(connection)
    kept: deque[tuple[Occasion, Judgement]] = deque(maxlen=limit)
    occasions = occasions_after(connection, job_id, through)
    for row in takewhile(lambda row: until is None or row.time <= until, occasions):
        if judgement := judge.take(history, row):
            kept.append((row, judgement))
    return [_describe(row, judged, history.name_of(judged.track)) for row, judged in kept]


def _start(
    connection: Connection, job_id: str, limit: int, until: datetime | None
) -> datetime | None:
    def latest(time: ColumnElement[datetime], job: ColumnElement[str]) -> list[datetime]:
        query = select(time).where(job == job_id).order_by(time.desc()).limit(limit)
        return list(connection.scalars(query.where(time <= until) if until else query))

    beaten = latest(heartbeats.c.time, heartbeats.c.job_id)
    windows = [min(beaten[-1], beaten[0] - limit * WINDOW)] if beaten else []
    return min([*latest(runs.c.last_seen, runs.c.job_id), *windows], default=None)


def _describe(row: Occasion, judged: Judgement, step: str | None) -> JudgedRun:
    examination = judged.examination
    return JudgedRun(
        run_id=row.run_id,
        time=row.time,
        state=judged.run.state,
        step=step,
        metrics=judged.run.behaviour.metrics,
        bands=tuple(judged.run.bands),
        similarity=examination.similarity,
        parts=score(examination.distances)[1],
        anomalies=tuple(
            kind
            for kind, opinion in examination.opinions.items()
            if opinion.finding and not opinion.retry_seconds
        ),
    )
