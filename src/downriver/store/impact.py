"""Store labelled changes, trained models and predictions, and read the history of runs."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterable
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

import msgspec
from sqlalchemy import Column, Connection, LargeBinary, Table, Text, case, func, select

from downriver.model.anomalies import Finding
from downriver.model.changes import KeptPrediction, LabelledChange, Origin
from downriver.model.graph import Access, Columns, decode_columns
from downriver.model.names import id_of
from downriver.model.runs import RunState
from downriver.model.training import Evaluation
from downriver.store.durable import metadata
from downriver.store.graph_tables import accesses, datasets, schemas
from downriver.store.monitoring import anomalies
from downriver.store.properties import read_property, write_property
from downriver.store.queries import Moment, delete_in, select_in, upsert
from downriver.store.runs import runs

labelled_changes = Table(
    "labelled_changes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Moment),
    Column("body", Text, nullable=False),
)
predictions = Table(
    "predictions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("dataset_id", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)
EVALUATION = "impact_evaluation"
# At most one row. Its id is the body's digest, so that a reader can tell when its copy is stale.
trained_models = Table(
    "trained_models",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

MAX_PREDICTIONS = 1_000
NEWEST_FIRST = (predictions.c.time.desc(), predictions.c.id)
HAS_FAILED = runs.c.state == RunState.FAILED
IS_FINISHED = runs.c.state.in_([RunState.COMPLETED, RunState.FAILED]) & runs.c.duplicate_of.is_(
    None
)
WRITTEN = accesses.join(datasets, datasets.c.id == accesses.c.dataset_id)
IS_WRITE = accesses.c.access == Access.WRITE
WRITES = (
    select(*datasets.c["node_id", "namespace", "name"])
    .add_columns(*runs.c["id", "first_seen", "last_seen", "duplicate_of"])
    .select_from(WRITTEN.join(runs, runs.c.signature_id == accesses.c.signature_id))
    .where(IS_WRITE)
)


class Write(NamedTuple):
    """One run's writing of one dataset."""

    node: str
    namespace: str
    name: str
    run_key: str
    began: datetime
    ended: datetime
    duplicate_of: str | None


class FinishedRun(NamedTuple):
    key: str
    began: datetime
    ended: datetime
    failed: bool


def add_labelled_changes(connection: Connection, changes: Iterable[LabelledChange]) -> int:
    """Store changes, and count the new ones. Newer outcomes replace a change's older ones."""
    by_id = {_id(labelled): labelled for labelled in changes}
    ids = labelled_changes.c.id
    known = select_in(connection, select(ids), ids, by_id)
    rows = [
        {"id": key, "time": labelled.time, "body": msgspec.json.encode(labelled).decode()}
        for key, labelled in by_id.items()
    ]
    upsert(connection, labelled_changes, rows)
    return len(by_id) - len(known)


def read_labelled_changes(connection: Connection) -> list[LabelledChange]:
    """List the stored changes, oldest first, and then those that have no time."""
    order = labelled_changes.c.time.asc().nulls_last(), labelled_changes.c.id
    bodies = connection.scalars(select(labelled_changes.c.body).order_by(*order))
    return [msgspec.json.decode(body, type=LabelledChange) for body in bodies]


def remove_labelled_changes(connection: Connection, origin: Origin) -> None:
    unwanted = [
        row.id
        for row in connection.execute(select(labelled_changes))
        if msgspec.json.decode(row.body, type=LabelledChange).origin is origin
    ]
    delete_in(connection, labelled_changes.c.id, unwanted)


def replace_in_names(connection: Connection, text: str, replacement: str) -> None:
    """Replace a text in the names of outcomes, which a sweep takes for structure and skips."""
    for row in connection.execute(select(labelled_changes)).all():
        labelled = msgspec.json.decode(row.body, type=LabelledChange)
        renamed = {name.replace(text, replacement): o for name, o in labelled.outcomes.items()}
        if renamed != labelled.outcomes:
            body = msgspec.json.encode(msgspec.structs.replace(labelled, outcomes=renamed)).decode()
            update = labelled_changes.update().where(labelled_changes.c.id == row.id)
            connection.execute(update.values(body=body))


def _id(labelled: LabelledChange) -> str:
    # With no time, only their outcomes tell two instances of one change apart.
    return id_of((labelled.change, labelled.time or sorted(labelled.outcomes.items())))


def trained_model_id(connection: Connection) -> str | None:
    found: str | None = connection.scalar(select(trained_models.c.id))
    return found


def read_trained_model(connection: Connection) -> bytes:
    return bytes(connection.scalar(select(trained_models.c.body)) or b"")


def replace_trained_model(connection: Connection, body: bytes) -> None:
    connection.execute(trained_models.delete())
    connection.execute(trained_models.insert().values(id=sha256(body).hexdigest(), body=body))


def remove_trained_model(connection: Connection) -> None:
    connection.execute(trained_models.delete())
    write_property(connection, EVALUATION, "")


def read_evaluation(connection: Connection) -> Evaluation | None:
    stored = read_property(connection, EVALUATION)
    return msgspec.json.decode(stored, type=Evaluation) if stored else None


def write_evaluation(connection: Connection, evaluation: Evaluation) -> None:
    write_property(connection, EVALUATION, msgspec.json.encode(evaluation).decode())


def add_predictions(connection: Connection, kept: Iterable[tuple[str, KeptPrediction]]) -> None:
    """Log predictions by dataset id: one a day for each change, and only the newest of all."""
    rows = {}
    for node, one in kept:
        key, body = id_of(one.change, one.time.date()), msgspec.msgpack.encode(one)
        rows[key] = {"id": key, "time": one.time, "dataset_id": node, "body": body}
    upsert(connection, predictions, list(rows.values()))
    newest = select(predictions.c.id).order_by(*NEWEST_FIRST).limit(MAX_PREDICTIONS)
    connection.execute(predictions.delete().where(predictions.c.id.not_in(newest)))


def read_predictions(connection: Connection) -> list[tuple[str, KeptPrediction]]:
    """List the logged predictions, newest first, each with its dataset's id."""
    rows = connection.execute(select(predictions).order_by(*NEWEST_FIRST))
    return [(row.dataset_id, msgspec.msgpack.decode(row.body, type=KeptPrediction)) for row in rows]


def schema_histories(connection: Connection) -> list[list[tuple[Write, Columns, bool]]]:
    """List the writes of each dataset whose schema varied, with the schema and if it was stated."""
    has_schema = accesses.c.schema_id.is_not(None)
    varied = (
        select(datasets.c.node_id)
        .select_from(WRITTEN)
        .where(IS_WRITE, has_schema)
        .group_by(datasets.c.node_id)
        .having(func.count(accesses.c.schema_id.distinct()) > 1)
    )
    query = WRITES.add_columns(*accesses.c["schema_id", "schema_is_stated"])
    query = query.where(has_schema, datasets.c.node_id.in_(varied))
    rows = connection.execute(query.order_by(*runs.c["last_seen", "id"])).all()
    used = {row.schema_id for row in rows}
    stored = select_in(connection, select(*schemas.c["id", "columns"]), schemas.c.id, used)
    columns, histories = {key: decode_columns(text) for key, text in stored}, defaultdict(list)
    for *write, schema_id, is_stated in rows:
        histories[write[0]].append((Write(*write), columns[schema_id], is_stated))
    return list(histories.values())


def anomalous_writes(
    connection: Connection, kind: str
) -> list[tuple[Write, Finding, datetime | None]]:
    """List the writes whose runs began an episode of this kind, and when it was cleared."""
    query = (
        WRITES.add_columns(*anomalies.c["finding", "cleared"])
        .join(anomalies, anomalies.c.run_key == runs.c.id)
        .where(anomalies.c.id == anomalies.c.episode, anomalies.c.kind == kind)
    )
    return [
        (Write(*write), msgspec.msgpack.decode(finding, type=Finding), cleared)
        for *write, finding, cleared in connection.execute(query)
    ]


def anomaly_kinds_by_run(connection: Connection) -> dict[str, set[str]]:
    kinds = defaultdict(set)
    for run_key, kind in connection.execute(select(*anomalies.c["run_key", "kind"])):
        kinds[run_key].add(kind)
    return kinds


def finished_runs(
    connection: Connection, jobs: Collection[str], start: datetime, end: datetime
) -> Generator[FinishedRun, None, None]:
    """Stream the jobs' runs within a period, oldest first. Close it if you stop early."""
    query = select(*runs.c["id", "first_seen", "last_seen"], HAS_FAILED).where(
        IS_FINISHED, runs.c.job_id.in_(jobs), runs.c.last_seen.between(start, end)
    )
    query = query.where(runs.c.first_seen >= start).order_by(*runs.c["last_seen", "id"])
    with connection.execute(query) as found:
        yield from map(FinishedRun._make, found)


def was_failing(connection: Connection, jobs: Collection[str], time: datetime) -> bool:
    query = select(HAS_FAILED).where(IS_FINISHED, runs.c.job_id.in_(jobs), runs.c.last_seen < time)
    return bool(connection.scalar(query.order_by(runs.c.last_seen.desc()).limit(1)))


def failure_counts(connection: Connection) -> list[tuple[str, int, int]]:
    """List each job with its numbers of failed and of finished runs."""
    counts = select(runs.c.job_id, func.count(case((HAS_FAILED, 1))), func.count())
    rows = connection.execute(counts.where(IS_FINISHED).group_by(runs.c.job_id))
    return [(job, failed, finished) for job, failed, finished in rows]


def latest_failures(connection: Connection, limit: int) -> list[tuple[datetime, str]]:
    """List the times and jobs of the latest failed runs, oldest first."""
    query = select(runs.c.last_seen, runs.c.job_id).where(IS_FINISHED, HAS_FAILED)
    query = query.order_by(runs.c.last_seen.desc())
    return sorted(map(tuple, connection.execute(query.limit(limit))))
