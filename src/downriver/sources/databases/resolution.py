"""Working out a statement's search path, which the database does not record, from its tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from downriver.sources.databases.snapshots import Snapshot
from downriver.sql import sql_lineage


class Schemas:
    def __init__(self, snapshot: Snapshot) -> None:
        self._dialect = snapshot.dialect
        self._holding: defaultdict[str, list[str]] = defaultdict(list)
        for relation in snapshot.relations.values():
            bare = relation.name.rpartition(f"{relation.schema}.")[2]
            self._holding[bare.lower()].append(relation.schema)

    def search_path(self, sql: str, preferred: str) -> list[str]:
        """Gives a path that finds each unqualified table which only one schema holds.

        It begins with that of the table that is written. Failing that it begins with `preferred`,
        unless one other schema holds more of the tables.
        """
        reads, writes = _unqualified(sql, self._dialect)
        tables = reads | writes
        held = Counter(schema for table in tables for schema in self._holding.get(table, ()))
        best = [schema for schema, count in held.items() if count == max(held.values())]
        likeliest = best[0] if len(best) == 1 else preferred
        first = next(iter(self._only_holders(writes)), likeliest)
        others = tables - {table for table in tables if first in self._holding.get(table, ())}
        shared = [likeliest] if any(likeliest in self._holding.get(t, ()) for t in others) else []
        return list(dict.fromkeys([first, *shared, *self._only_holders(others)]))

    def _only_holders(self, tables: frozenset[str]) -> list[str]:
        holders = (self._holding.get(table, []) for table in sorted(tables))
        return [schemas[0] for schemas in holders if len(schemas) == 1]


@lru_cache(maxsize=10_000)
def _unqualified(sql: str, dialect: str) -> tuple[frozenset[str], frozenset[str]]:
    """Gives those that are read, and those that are written."""

    def bare(names: Iterable[str]) -> frozenset[str]:
        return frozenset(name.lower() for name in names if "." not in name)

    found = sql_lineage(sql, dialect)
    return bare(found.reads), bare(found.writes)
