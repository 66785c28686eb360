"""What people decided: about anomalies, about silences, and about inferred edges."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Column, Connection, Table, Text, bindparam, func, select

from downriver.model.anomalies import StoredAnomaly
from downriver.model.incidents import Decision, Silence
from downriver.model.inference import Verdict
from downriver.model.names import Name, id_of, identify
from downriver.store.durable import absences, decisions, events, metadata, silences
from downriver.store.queries import delete_in, select_in, upsert

# A verdict's edge is a digest of its ends' names as they were sent. So the verdict outlasts a
# rebuild and a merged alias, and there is nothing in it to forget.
verdicts = Table(
    "verdicts",
    metadata,
    Column("edge_id", Text, primary_key=True),
    Column("verdict", Text, nullable=False),
)

_GROWING = (events.c.seq, decisions.c.time, absences.c.due)
LAST_ACTIVITY = select(*(select(func.max(column)).scalar_subquery() for column in _GROWING))
DECISIONS = select(decisions)
IN_FORCE = select(silences).where(silences.c.until > bindparam("now"))
IN_FORCE = IN_FORCE.order_by(*silences.c["until", "id"])
ACCEPTED = select(*decisions.c["occasion", "kind"]).where(decisions.c.decision == Decision.ACCEPTED)


def last_activity(connection: Connection) -> tuple[object, ...]:
    """Give a value that changes with each new event, decision or missing run."""
    return tuple(connection.execute(LAST_ACTIVITY).one())


def read_decisions(connection: Connection, anomaly_ids: Iterable[str]) -> dict[str, Any]:
    """Read the `decision` and the `note` on each of these anomalies that has one."""
    rows = select_in(connection, DECISIONS, decisions.c.anomaly_id, anomaly_ids)
    return {row.anomaly_id: row for row in rows}


def accepted_kinds(connection: Connection) -> dict[str, set[str]]:
    """List the kinds of anomaly that were accepted, by the observation that showed them."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for observation_id, kind in connection.execute(ACCEPTED):
        found[observation_id].add(kind)
    return found


def record_decision(
    connection: Connection, anomalies: list[StoredAnomaly], decision: Decision, note: str | None
) -> None:
    """Record a decision. An acknowledgement undoes no other, and with no note the old one stays."""
    earlier = read_decisions(connection, (stored.anomaly.id for stored in anomalies))
    rows = [
        {
            "anomaly_id": stored.anomaly.id,
            "occasion": stored.observation_id,
            "kind": str(stored.kind),
            "decision": decision.value,
            "time": datetime.now(UTC),
            "note": note or (made.note if made else None),
        }
        for stored in anomalies
        for made in [earlier.get(stored.anomaly.id)]
        if decision is not Decision.ACKNOWLEDGED or not made or made.decision == decision
    ]
    upsert(connection, decisions, rows)


def read_silences(connection: Connection, now: datetime) -> list[Silence]:
    return [Silence(**row) for row in connection.execute(IN_FORCE, {"now": now}).mappings()]


def write_silences(connection: Connection, new: list[Silence], now: datetime) -> None:
    connection.execute(silences.delete().where(silences.c.until <= now))
    upsert(connection, silences, [asdict(silence) for silence in new])


def delete_silences(connection: Connection, ids: list[str]) -> None:
    delete_in(connection, silences.c.id, ids)


def edge_id_of(source: Name, target: Name, *columns: str | None) -> str:
    """Identify an edge by its tables and its two columns, which are None for a table's edge."""
    return id_of(identify(source).name, identify(target).name, *columns)


def read_verdicts(connection: Connection) -> dict[str, Verdict]:
    return {edge: Verdict(verdict) for edge, verdict in connection.execute(select(verdicts))}


def write_verdict(connection: Connection, edge_id: str, verdict: Verdict) -> None:
    upsert(connection, verdicts, [{"edge_id": edge_id, "verdict": verdict.value}])


def delete_verdicts(connection: Connection, edge_ids: Iterable[str]) -> None:
    delete_in(connection, verdicts.c.edge_id, edge_ids)
