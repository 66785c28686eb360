"""Changes whose outcomes are known, kept for training."""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from sqlalchemy import Column, Connection, LargeBinary, Table, Text, select

from downriver.model.changes import LabelledChange, Origin
from downriver.model.names import id_of
from downriver.model.training import Evaluation
from downriver.store.durable import metadata
from downriver.store.properties import read_property, write_property
from downriver.store.queries import Moment, delete_in, select_in, upsert

# MERGED store.labelled_changes

labelled_changes = Table(
    "labelled_changes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Moment),
    Column("body", Text, nullable=False),
)


def add_labelled_changes(connection: Connection, changes: Iterable[LabelledChange]) -> int:
    """Gives how many were new. Newer outcomes replace those of the same change and time."""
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
    """Oldest first, then those that have no time."""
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
    """Outcomes are keyed by name, and a sweep takes a key that is a plain word for structure."""
    for row in connection.execute(select(labelled_changes)).all():
        labelled = msgspec.json.decode(row.body, type=LabelledChange)
        renamed = {name.replace(text, replacement): o for name, o in labelled.outcomes.items()}
        if renamed != labelled.outcomes:
            body = msgspec.json.encode(msgspec.structs.replace(labelled, outcomes=renamed)).decode()
            update = labelled_changes.update().where(labelled_changes.c.id == row.id)
            connection.execute(update.values(body=body))


def _id(labelled: LabelledChange) -> str:
    # With no time, only their outcomes tell two occasions of one change apart.
    return id_of((labelled.change, labelled.time or sorted(labelled.outcomes.items())))


# MERGED store.predictions
# Predictions, kept to be compared with what then happens.

predictions = Table(
    "predictions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("dataset_id", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)


# MERGED store.trained_models
# The impact model that was trained on this store's history, and the latest evaluation.

EVALUATION = "impact_evaluation"

# At most one row. Its id is the body's digest, so that a reader can tell when its copy is stale.
trained_models = Table(
    "trained_models",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)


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
