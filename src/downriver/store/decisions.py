"""What people decided about anomalies."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Column, Connection, Table, Text, select

from downriver.model.anomalies import AnomalyKind
from downriver.model.incidents import Decision, Silence
from downriver.model.inference import Verdict
from downriver.model.names import Name, id_of, identify
from downriver.store.durable import decisions, metadata, silences
from downriver.store.queries import delete_in, select_in, upsert

# MERGED store.decisions

ACCEPTED = select(*decisions.c["occasion", "kind"]).where(decisions.c.decision == Decision.ACCEPTED)


class Made(NamedTuple):
    decision: Decision
    note: str | None


class Subject(NamedTuple):
    anomaly_id: str
    occasion: str
    kind: AnomalyKind


def read_decisions(connection: Connection, anomaly_ids: Iterable[str]) -> dict[str, Made]:
    rows = select_in(connection, select(decisions), decisions.c.anomaly_id, anomaly_ids)
    return {row.anomaly_id: Made(Decision(row.decision), row.note) for row in rows}


def accepted_kinds(connection: Connection) -> dict[str, set[AnomalyKind]]:
    """By the run, or the window of a stream, that showed them."""
    found: defaultdict[str, set[AnomalyKind]] = defaultdict(set)
    for occasion, kind in connection.execute(ACCEPTED):
        found[occasion].add(AnomalyKind(kind))
    return found


def record_decision(
    connection: Connection, subjects: list[Subject], decision: Decision, note: str | None
) -> None:
    """An acknowledgement does not undo the others. With no new note, the old one stays."""
    earlier = read_decisions(connection, (subject.anomaly_id for subject in subjects))
    rows = [
        {
            **subject._asdict(),
            "decision": decision.value,
            "time": datetime.now(UTC),
            "note": note or made.note,
        }
        for subject in subjects
        for made in [earlier.get(subject.anomaly_id, Made(decision, None))]
        if decision is not Decision.ACKNOWLEDGED or made.decision is decision
    ]
    upsert(connection, decisions, rows)


# MERGED store.silences
# Jobs that are to alert nobody for a while.


def read_silences(connection: Connection, now: datetime) -> list[Silence]:
    query = select(silences).where(silences.c.until > now).order_by(*silences.c["until", "id"])
    return [
        Silence(
            row.id, row.job, row.namespace, row.kind and AnomalyKind(row.kind), row.until, row.note
        )
        for row in connection.execute(query)
    ]


def write_silences(connection: Connection, new: list[Silence], now: datetime) -> None:
    connection.execute(silences.delete().where(silences.c.until <= now))
    upsert(connection, silences, [asdict(silence) for silence in new])


def delete_silences(connection: Connection, ids: list[str]) -> None:
    delete_in(connection, silences.c.id, ids)


# MERGED store.verdicts
# What people decided about inferred edges.
#
# An edge is a digest of its ends' names as they were sent. So a verdict outlasts a rebuild and a
# merged alias, and there is nothing in it to forget.

verdicts = Table(
    "verdicts",
    metadata,
    Column("edge_id", Text, primary_key=True),
    Column("verdict", Text, nullable=False),
)


def edge_id_of(source: Name, target: Name, *columns: str | None) -> str:
    """Identify an edge by its tables and its two columns, which are None for a table's edge."""
    return id_of(identify(source).name, identify(target).name, *columns)


def read_verdicts(connection: Connection) -> dict[str, Verdict]:
    return {edge: Verdict(verdict) for edge, verdict in connection.execute(select(verdicts))}


def write_verdict(connection: Connection, edge_id: str, verdict: Verdict) -> None:
    upsert(connection, verdicts, [{"edge_id": edge_id, "verdict": verdict.value}])


def delete_verdicts(connection: Connection, edge_ids: Iterable[str]) -> None:
    delete_in(connection, verdicts.c.edge_id, edge_ids)
