# mypy: ignore-errors
"""Symptoms gathered by the run to blame for them, with what that run read and wrote."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from downriver.incidents.symptoms import CAUSES_FIRST, Symptom
from downriver.lineage.edges import Access
from downriver.model.anomalies import CHANGES_OF_CODE, AnomalyKind
from downriver.model.runs import RunState
from downriver.store.graph_tables import IS_PARENT, accesses, datasets, facts, signatures
from downriver.store.queries import select_in
from downriver.store.runs import runs

OF_DATA = (AnomalyKind.VOLUME, AnomalyKind.NULLS, AnomalyKind.SCHEMA)
# These come and go at the edges of their bands while one trouble lasts.
SIDE_EFFECTS = (
    AnomalyKind.DURATION,
    AnomalyKind.CPU,
    AnomalyKind.MEMORY,
    AnomalyKind.CALL_FREQUENCY,
    AnomalyKind.BEHAVIORAL_DEVIATION,
)
TOUCHES = (
    select(signatures.c.id, signatures.c.job_id, accesses.c.access, datasets.c.node_id)
    .join(accesses, accesses.c.signature_id == signatures.c.id)
    .join(datasets, datasets.c.id == accesses.c.dataset_id)
)

Touches = defaultdict[tuple[str | None, str], set[str]]


@dataclass(eq=False)
class OddRun:
    key: str
    job_id: str
    run_id: str | None
    signature_id: str | None
    previous: datetime | None
    began: datetime
    ended: datetime
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    symptoms: list[Symptom] = field(default_factory=list)
    """The likeliest to have caused the others first."""
    continues: "OddRun | None" = None
    """The run with which its trouble began."""

    @property
    def kind(self) -> AnomalyKind:
        return self.symptoms[0].kind

    @property
    def changed_code(self) -> bool:
        return self.kind in CHANGES_OF_CODE

    @property
    def is_unstarted(self) -> bool:
        """It began late or not at all, as against one that began and never ended."""
        first = self.symptoms[0]
        return first.is_late_run or (first.is_absence and self.run_id is None)

    @property
    def broke_off(self) -> bool:
        return self.kind is AnomalyKind.FAILURE and not self.symptoms[0].is_failed_check

    @property
    def error(self) -> str:
        """What it failed with, if it did and said."""
        return self.symptoms[0].anomaly.details.partition(":")[2] if self.broke_off else ""

    @property
    def cleared(self) -> datetime | None:
        times = [symptom.cleared for symptom in self.symptoms]
        return max(filter(None, times)) if all(times) else None


def gather(connection: Connection, symptoms: Sequence[Symptom]) -> list[OddRun]:
    """In the order in which they ended."""
    by_signature = _touches(
        connection, signatures.c.id, {s.signature_id for s in symptoms if s.signature_id}
    )
    by_run: dict[str, OddRun] = {}
    for occasion in _by_occasion(symptoms):
        run = _run_to_blame(connection, occasion, by_signature)
        by_run.setdefault(run.key, run).symptoms += occasion
    _add_datasets(connection, list(by_run.values()))
    first_of_episode: dict[str, OddRun] = {}
    in_order = sorted(by_run.values(), key=lambda run: (run.ended, run.key))
    return [part for run in in_order for part in _old_and_new(run, first_of_episode)]


def _by_occasion(symptoms: Sequence[Symptom]) -> Iterable[list[Symptom]]:
    found: defaultdict[str, list[Symptom]] = defaultdict(list)
    for symptom in symptoms:
        found[symptom.occasion].append(symptom)
    return found.values()


def _run_to_blame(connection: Connection, found: list[Symptom], by_signature: Touches) -> OddRun:
    """What a job that only checks data finds in it is the doing of whoever wrote it."""
    last = found[-1]
    anomaly = last.anomaly
    own = OddRun(
        last.occasion,
        anomaly.job_id,
        anomaly.run_id,
        last.signature_id,
        last.previous,
        last.began,
        anomaly.time,
    )
    reads, writes = (
        by_signature[last.signature_id, Access.READ],
        by_signature[last.signature_id, Access.WRITE],
    )
    is_of_data = found[0].kind in OF_DATA or found[0].is_failed_check
    if is_of_data and len(reads) == 1 and not writes:
        return _last_writer(connection, reads, own) or own
    return own


def _last_writer(connection: Connection, nodes: set[str], check: OddRun) -> OddRun | None:
    writing = TOUCHES.where(datasets.c.node_id.in_(nodes), accesses.c.access == Access.WRITE)
    query = (
        select(runs)
        .where(runs.c.signature_id.in_(writing.with_only_columns(signatures.c.id)))
        .where(runs.c.last_seen <= check.ended, runs.c.state == RunState.COMPLETED)
        .where(runs.c.duplicate_of.is_(None))
        .order_by(runs.c.last_seen.desc(), runs.c.id)
    )
    run = connection.execute(query.limit(1)).first()
    if run is None:
        return None
    return OddRun(
        run.id, run.job_id, run.run_id, run.signature_id, None, run.first_seen, run.last_seen
    )


def _add_datasets(connection: Connection, odd_runs: list[OddRun]) -> None:
    """A run that names no datasets, such as a pipeline's, has those of its job and its tasks.

    One that broke off has its job's too, since it names only those that it came to.
    """
    by_signature = _touches(
        connection, signatures.c.id, {run.signature_id for run in odd_runs if run.signature_id}
    )
    for run in odd_runs:
        run.reads = by_signature[run.signature_id, Access.READ]
        run.writes = by_signature[run.signature_id, Access.WRITE]
    bare = [run for run in odd_runs if not (run.reads or run.writes)]
    tasks: defaultdict[str, list[str]] = defaultdict(list)
    query = select(facts.c.owner_id, facts.c.value).where(IS_PARENT)
    for task, parent in select_in(
        connection, query, facts.c.value, {f'"{r.job_id}"' for r in bare}
    ):
        tasks[parent.strip('"')].append(task)
    broken = [run for run in odd_runs if run.broke_off]
    job_ids = {job for run in (*bare, *broken) for job in (run.job_id, *tasks[run.job_id])}
    by_job = _touches(connection, signatures.c.job_id, job_ids)
    for run in broken:
        run.reads = run.reads | by_job[run.job_id, Access.READ]
        run.writes = run.writes | by_job[run.job_id, Access.WRITE]
    for run in bare:
        family = [run.job_id, *tasks[run.job_id]]
        run.reads = set().union(*(by_job[job, Access.READ] for job in family))
        # Only a pipeline that does not run holds back all that its tasks write.
        writers = (
            family if any(s.kind is AnomalyKind.FRESHNESS for s in run.symptoms) else family[:1]
        )
        run.writes = set().union(*(by_job[job, Access.WRITE] for job in writers))


def _touches(connection: Connection, column: ColumnElement[Any], keys: set[str]) -> Touches:
    found: Touches = defaultdict(set)
    for row in select_in(connection, TOUCHES, column, keys):
        found[row._mapping[column], row.access].add(row.node_id)
    return found


def _old_and_new(run: OddRun, first_of_episode: dict[str, OddRun]) -> list[OddRun]:
    """A job that is in trouble already can have a new one, which must not hide in the old."""
    run.symptoms.sort(key=lambda symptom: CAUSES_FIRST.index(symptom.kind))
    new = [symptom for symptom in run.symptoms if symptom.episode not in first_of_episode]
    is_news = any(symptom.kind not in SIDE_EFFECTS for symptom in new)
    old = [symptom for symptom in run.symptoms if symptom not in new]
    if is_news:
        # The score of the whole run goes with what is new in it.
        old = [s for s in old if s.kind is not AnomalyKind.BEHAVIORAL_DEVIATION]
    elif old:
        old = run.symptoms
    parts = [
        replace(run, symptoms=part)
        for part in (old, [s for s in run.symptoms if s not in old])
        if part
    ]
    if old:
        parts[0].continues = next(first_of_episode[s.episode] for s in old if s not in new)
    for part in parts:
        for symptom in part.symptoms:
            first_of_episode.setdefault(symptom.episode, part)
    return parts
