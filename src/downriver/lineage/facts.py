"""Facts about jobs and datasets, such as owners, where the latest statement wins."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any
from zlib import crc32

import msgspec
from sqlalchemy import Connection, select

from downriver.model.events import Facets
from downriver.model.facets import (
    DatasetType,
    Documentation,
    Facet,
    OutputStatistics,
    Ownership,
    QualityAssertions,
    QualityMetrics,
    Survey,
    is_deleted,
    read_facet,
)
from downriver.model.graph import Fact as Fact
from downriver.store.graph_tables import facts
from downriver.store.queries import Query, select_in, upsert


def _owners(facet: Ownership) -> list[str]:
    return sorted({owner.name for owner in facet.owners or ()})


READERS: tuple[tuple[Fact, type[Facet], Any], ...] = (
    (Fact.OWNERS, Ownership, _owners),
    (Fact.DESCRIPTION, Documentation, lambda facet: facet.description),
    (Fact.TYPE, DatasetType, lambda facet: facet.dataset_type.upper()),
    (Fact.ROWS, OutputStatistics, lambda facet: facet.row_count),
    (Fact.ROWS, QualityMetrics, lambda facet: facet.row_count),
    (Fact.COLUMN_METRICS, QualityMetrics, lambda facet: facet.column_metrics),
    (Fact.ASSERTIONS, QualityAssertions, lambda facet: facet.assertions),
    (Fact.SURVEY, Survey, lambda facet: facet),
)
TELLING = frozenset(kind.key for _, kind, _ in READERS)


def facts_in(facets: Facets) -> Iterator[tuple[Fact, object]]:
    for fact, kind, value_of in READERS:
        if kind.key not in facets:
            continue
        if is_deleted(facets[kind.key]):
            yield fact, None
        elif (facet := read_facet(facets, kind)) and (value := value_of(facet)) is not None:
            yield fact, value


class FactWriter:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, Fact], tuple[datetime, int, bytes]] = {}

    def state(self, owner_id: str, fact: Fact, value: object, time: datetime) -> None:
        known = self._latest.get((owner_id, fact))
        if known is None or known[0] <= time:
            encoded = msgspec.json.encode(value)
            stated = (time, crc32(encoded), encoded)
            self._latest[owner_id, fact] = max(stated, known or stated)

    def note(self, owner_id: str, facets: Facets, time: datetime) -> None:
        """Cheapest when told the latest first, since what is outdated is then not decoded."""
        news = {
            kind.key: facets[kind.key]
            for fact, kind, _ in READERS
            if kind.key in facets
            if (known := self._latest.get((owner_id, fact))) is None or known[0] <= time
        }
        for fact, value in facts_in(news) if news else ():
            self.state(owner_id, fact, value, time)

    def write(self, connection: Connection) -> None:
        rows = [
            {"owner_id": owner, "key": fact, "time": time, "tiebreak": tie, "value": value.decode()}
            for (owner, fact), (time, tie, value) in self._latest.items()
        ]
        upsert(connection, facts, rows, if_greater=("time", "tiebreak"))


def read_facts(
    connection: Connection, owners: dict[str, str], wanted: Iterable[Fact]
) -> defaultdict[str, dict[str, Any]]:
    """`owners` maps each id to the one to report it under, so merged datasets pool their facts."""
    rows = select_in(connection, _stating(*wanted), facts.c.owner_id, owners)
    found: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (row.time, row.tiebreak)):
        found[owners[row.owner_id]][row.key] = msgspec.json.decode(row.value)
    return found


@cache
def _stating(*wanted: Fact) -> Query:
    return select(facts).where(facts.c.key.in_(wanted))
