"""What inference last said of each pair of tables, and what people said of that."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select

from downriver.lineage.edges import ANY_INFERRED, INFERRED_ROWS, SOURCE, TARGET, EdgeRow
from downriver.lineage.facts import Fact
from downriver.lineage.validity import Currency, Sightings
from downriver.model.facets import InferredFlow, Survey
from downriver.model.inference import FlowColumn, InferredTableEdge, ScannedTable, Verdict
from downriver.model.names import Name, dataset_id
from downriver.store.decisions import edge_id_of, read_verdicts
from downriver.store.graph_tables import datasets, facts, names
from downriver.store.queries import select_in

# MERGED graph.inferred.claims

Sighted = tuple[EdgeRow, Sightings]


class Statement(NamedTuple):
    """What an inferred edge's row holds in place of links."""

    target: Name
    facet: InferredFlow


STATEMENT = msgspec.msgpack.Decoder(Statement)


class Ends(NamedTuple):
    """An edge as verdicts know it. A table's edge has no columns."""

    source: Name
    target: Name
    source_column: str | None = None
    target_column: str | None = None

    @property
    def id(self) -> str:
        return edge_id_of(*self)

    def reversed(self) -> "Ends":
        return Ends(self.target, self.source, self.target_column, self.source_column)

    def of(self, column: FlowColumn) -> "Ends":
        return Ends(self.source, self.target, column.source_column, column.target_column)


@dataclass(eq=False)
class Claim:
    """`source` and `target` are nodes, the way round that inference put them."""

    source: str
    target: str
    ends: Ends
    found: InferredTableEdge
    columns: list[FlowColumn]
    places: tuple[str, str]
    row: EdgeRow
    seen: Sightings
    withdrawn: bool
    verdict: Verdict | None
    is_confirmed_backwards: bool
    current: bool = False

    @property
    def confidence(self) -> float:
        return 1.0 if self.verdict is Verdict.CONFIRMED else self.found.confidence

    @property
    def is_rejected(self) -> bool:
        """Rejecting each of its columns rejects it too."""
        verdicts = {column.verdict for column in self.columns if column.target_column}
        return self.verdict is Verdict.REJECTED or (
            self.verdict is None and verdicts == {Verdict.REJECTED}
        )


class Claims:
    """Read as they are needed, in one transaction."""

    def __init__(
        self,
        connection: Connection,
        sighted: Callable[[Sequence[EdgeRow]], Iterable[Sighted]],
        currency: Currency,
    ) -> None:
        self._connection = connection
        self._sighted = sighted
        self._currency = currency
        self._read: dict[tuple[str, str], Claim | None] = {}
        self._by_node: defaultdict[str, list[Claim]] = defaultdict(list)
        self._complete: set[str] = set()
        self._has_read_all = False

    def all(self) -> list[Claim]:
        if not self._has_read_all:
            self._add(self._connection.execute(INFERRED_ROWS).all())
            self._has_read_all = True
        return _in_order(filter(None, self._read.values()))

    def touching(self, nodes: Sequence[str]) -> list[Claim]:
        if not self._has_read_all and self._are_any and (unread := set(nodes) - self._complete):
            for end in (SOURCE, TARGET):
                self._add(select_in(self._connection, INFERRED_ROWS, end.c.node_id, unread))
            self._complete |= unread
        return _in_order({claim for node in nodes for claim in self._by_node.get(node, ())})

    def between(self, one: str, other: str) -> list[Claim]:
        is_read = self._has_read_all or one in self._complete
        near = self.touching([one if is_read else other])
        return [claim for claim in near if {claim.source, claim.target} == {one, other}]

    @cached_property
    def _are_any(self) -> bool:
        return self._connection.scalar(ANY_INFERRED) is not None

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        return read_verdicts(self._connection)

    def _add(self, rows: Sequence[EdgeRow]) -> None:
        histories: defaultdict[tuple[str, str], list[Sighted]] = defaultdict(list)
        for row, seen in self._sighted(rows):
            if row.source != row.target and (row.source_id, row.target_id) not in self._read:
                histories[row.source_id, row.target_id].append((row, seen))
        read = {pair: self._claim(history) for pair, history in histories.items()}
        self._read |= read
        claims = list(filter(None, read.values()))
        self._currency.prepare(end for claim in claims for end in (claim.source, claim.target))
        for claim in claims:
            nodes = (claim.source, claim.target)
            is_vouched_for = Verdict.CONFIRMED in (
                claim.verdict,
                *(column.verdict for column in claim.columns),
            )
            claim.current = (is_vouched_for or not claim.withdrawn) and not any(
                map(self._currency.is_dropped, nodes)
            )
            for node in nodes:
                self._by_node[node].append(claim)

    def _claim(self, history: list[Sighted]) -> Claim | None:
        history.sort(key=lambda part: (part[1].last, part[0].signature_id), reverse=True)
        for age, (row, _) in enumerate(history):
            target, facet = STATEMENT.decode(row.links)
            if facet.found is None:
                continue
            ends = Ends(Name(facet.source.namespace, facet.source.name), target)
            earlier = (STATEMENT.decode(row.links).facet for row, _ in history[age + 1 :])
            return Claim(
                row.source,
                row.target,
                ends,
                facet.found,
                self._columns(ends, facet, earlier),
                facet.places or ("", ""),
                row,
                seen=reduce(add, (seen for _, seen in history[age:])),
                withdrawn=age > 0,
                verdict=self._verdict(ends),
                is_confirmed_backwards=self._verdicts.get(ends.reversed().id) is Verdict.CONFIRMED,
            )
        return None

    def _columns(
        self, ends: Ends, facet: InferredFlow, earlier: Iterable[InferredFlow]
    ) -> list[FlowColumn]:
        """A confirmed column stays when a later run no longer finds it."""
        if not self._verdicts:
            return list(_columns_in(facet))
        columns = [self._judged(ends, column) for column in _columns_in(facet)]
        met = set(map(ends.of, columns))
        for column in (column for older in earlier for column in _columns_in(older)):
            if ends.of(column) not in met:
                met.add(ends.of(column))
                if (judged := self._judged(ends, column)).verdict is Verdict.CONFIRMED:
                    columns.append(judged)
        return columns

    def _judged(self, ends: Ends, column: FlowColumn) -> FlowColumn:
        verdict = self._verdict(ends.of(column))
        confidence = 1.0 if verdict is Verdict.CONFIRMED else column.confidence
        return replace(column, verdict=verdict, confidence=confidence)

    def _verdict(self, ends: Ends) -> Verdict | None:
        """Either way round, since the next run may guess the other."""
        return self._verdicts.get(ends.id) or self._verdicts.get(ends.reversed().id)


def _columns_in(facet: InferredFlow) -> Iterator[FlowColumn]:
    for c in facet.columns:
        yield FlowColumn(
            c.source_column, c.target_column, c.role, c.confidence, c.expression, c.match
        )
    if facet.found:
        for used in facet.found.uses:
            yield FlowColumn(used.column, None, used.role, facet.found.confidence)


def _in_order(claims: Iterable[Claim]) -> list[Claim]:
    return sorted(claims, key=lambda claim: (claim.source, claim.target, claim.ends))


# MERGED graph.inferred.labels
# Inference names a table `database.table`, after the user. These are those tables' nodes.


def read_surveys(connection: Connection) -> Iterator[tuple[datetime, Survey]]:
    """The last of each set of databases, latest first."""
    query = select(facts.c.time, facts.c.value).where(facts.c.key == Fact.SURVEY)
    rows = connection.execute(query.order_by(facts.c.time.desc(), facts.c.tiebreak.desc())).all()
    for time, value in rows:
        if survey := msgspec.json.decode(value, type=Survey | None):
            yield time, survey


def dataset_ids(connection: Connection, scanned: Iterable[ScannedTable]) -> dict[str, str]:
    name_ids = {table.table: dataset_id(Name(table.namespace, table.name)) for table in scanned}
    query = select(names.c.id, datasets.c.node_id).join(
        datasets, datasets.c.id == names.c.dataset_id
    )
    rows = select_in(connection, query, names.c.id, name_ids.values())
    nodes = {row.id: row.node_id for row in rows}
    return {table: nodes[key] for table, key in name_ids.items() if key in nodes}


def node_labelled(connection: Connection, label: str) -> str | None:
    for _, survey in read_surveys(connection):
        if tables := [table for table in survey.scanned if table.table == label]:
            return dataset_ids(connection, tables).get(label)
    return None
