"""Check each reader's SQL again, against the schemas that a change would leave."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from downriver.impact.checking.results import Certainty, Mistake, TableSchema
from downriver.impact.job_sql import JobSql
from downriver.impact.reader import Reader
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.model.lineage import column_key, postorder

# Each takes about 30 ms. Past this many, the rules judge from column lineage alone.
MAX_RECHECKS = 500


class Recheck(NamedTuple):
    mistakes: list[Mistake]
    """Those that the change brings."""
    before: TableSchema
    """Of what the SQL makes."""
    after: TableSchema

    def types_of(self, column: str) -> tuple[str | None, str | None]:
        return _by_key(self.before).get(column), _by_key(self.after).get(column)


class Rechecks:
    """Follows a new schema downstream in order, so that SQL sees each input as it would be."""

    def __init__(
        self, subgraph: DownstreamSubgraph, origin: str, schema: TableSchema | None
    ) -> None:
        self._before: dict[str, TableSchema] = {}
        self._after: dict[str, TableSchema] = {}
        self._altered: dict[str, set[str]] = {}
        """The columns of each node that go, come or get another type."""
        self._done: dict[JobSql, Recheck] = {}
        if schema is None or not subgraph.has_sql:
            return
        self._alter(origin, subgraph.tables[origin].schema, schema)
        waiting: dict[str, list[Reader]] = {}
        for node in _upstream_first(subgraph, origin):
            for reader in waiting.get(node, ()):
                found = self.of(reader, self._altered[reader.edge.source])
                if found and all(one.certainty is not Certainty.CERTAIN for one in found.mistakes):
                    self._alter(node, *_in_place_of(reader.target.schema, found))
            for reader in subgraph.readers[node] if node in self._altered else ():
                waiting.setdefault(reader.edge.target, []).append(reader)

    def __contains__(self, node: str) -> bool:
        return node in self._altered

    def of(self, reader: Reader, columns: Collection[str]) -> Recheck | None:
        """Check a reader, if its SQL is known and one of these altered columns could matter."""
        source = reader.edge.source
        altered = self._altered.get(source, set()).intersection(columns)
        if not altered or (sql := reader.sql) is None:
            return None
        named = {column_key(link.source_column) for link in reader.links if not link.via_star}
        if reader.is_described and (named & altered) - _by_key(self._after[source]).keys():
            # It names a column that is gone, for which the rules fail it without a check.
            return None
        # A new name can clash with that of another input's column.
        names = altered | (_by_key(self._after[source]).keys() - _by_key(self._before[source]))
        matters = sql.has_star or any(reader.links_from(n) or sql.may_name(n) for n in names)
        if matters and sql not in self._done and len(self._done) < MAX_RECHECKS:
            before, after = sql.check(self._before), sql.check(self._after)
            self._done[sql] = Recheck(after.since(before), before.schema, after.schema)
        return self._done.get(sql) if matters else None

    def _alter(self, node: str, before: TableSchema, after: TableSchema) -> None:
        if altered := {name for name, _ in _by_key(before).items() ^ _by_key(after).items()}:
            self._before[node], self._after[node], self._altered[node] = before, after, altered


def _upstream_first(subgraph: DownstreamSubgraph, origin: str) -> list[str]:
    def onward(node: str) -> Iterator[str]:
        return (reader.edge.target for reader in subgraph.readers[node])

    return list(postorder([origin], onward))[::-1]


def _in_place_of(stored: TableSchema, found: Recheck) -> tuple[TableSchema, TableSchema]:
    """Give a table's schema before and after. A type that is not seen to change is as stored."""
    if not (found.before.is_complete and found.after.is_complete):
        return stored, stored
    known, was = _by_key(stored), found.before.types
    before = {name: known.get(column_key(name)) or type_ for name, type_ in was.items()}
    after = {
        name: before[name] if name in was and type_ == was[name] else type_
        for name, type_ in found.after.types.items()
    }
    return replace(found.before, types=before), replace(found.after, types=after)


def _by_key(schema: TableSchema) -> dict[str, str | None]:
    return {column_key(name): type_ for name, type_ in schema.types.items()}
