"""What people decided about inferred edges.

An edge is a digest of its ends' names as they were sent. So a verdict outlasts a rebuild and a
merged alias, and there is nothing in it to forget.
"""

from collections.abc import Iterable

from sqlalchemy import Column, Connection, Table, Text, select

from downriver.model.flows import Verdict
from downriver.model.identity import identify
from downriver.model.names import Name, id_of
from downriver.store.durable import metadata
from downriver.store.queries import delete_in, upsert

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
