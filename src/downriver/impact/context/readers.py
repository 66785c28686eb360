"""How one job reads one dataset to write another."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from downriver.graph.lineage_graph import Arc, LineageGraph
from downriver.impact.context.inputs import OtherInputs
from downriver.impact.context.statements import Demands, demands_of, script_of
from downriver.impact.context.tables import Table, Values
from downriver.model.lineage import ColumnEdge
from downriver.model.roles import VALUE_ROLES, Role

FILLING = frozenset({"coalesce", "count", "case"})
"""Operations that give a value even where the source has no row."""


@dataclass(eq=False)
class Reader:
    graph: LineageGraph
    arc: Arc
    source: Table
    target: Table
    others: OtherInputs
    is_passed_over: bool
    """The job states column lineage for its other inputs, but not for this one."""

    @cached_property
    def links(self) -> list[ColumnEdge]:
        return [link for link in self.graph.column_edges(self.arc) if link.current]

    def links_from(self, column: str) -> list[ColumnEdge]:
        """Those of the column, of its fields, and of what it is a field of."""
        return [
            link
            for link in self._by_outer_column.get(column.partition(".")[0], ())
            if _overlap(link.source_column.lower(), column)
        ]

    @cached_property
    def _by_outer_column(self) -> dict[str, list[ColumnEdge]]:
        found = defaultdict(list)
        for link in self.links:
            found[link.source_column.lower().partition(".")[0]].append(link)
        return found

    @cached_property
    def roles(self) -> frozenset[Role]:
        return frozenset(link.role for link in self.links)

    @cached_property
    def operations(self) -> frozenset[str]:
        return frozenset(word for link in self.links for word in link.operations)

    @cached_property
    def summarises(self) -> bool:
        """Whether the source's rows are gathered into groups on the way."""
        folded = (link for link in self.links if link.role is Role.AGGREGATION)
        return Role.GROUP_BY in self.roles or any("window" not in f.operations for f in folded)

    @cached_property
    def leads(self) -> bool:
        """Whether the source seems to give the target its rows, rather than being looked up."""
        if self.others.most_rows is None or (self.links and Role.JOIN not in self.roles):
            return True
        if self.is_passed_over or (self.links and not self._passed):
            return False
        if self.source.rows == self.target.rows:
            return self.matched >= self.target.rows
        return not self.others.matches_target and self.source.rows >= self.others.most_rows

    @cached_property
    def joins_in_vain(self) -> bool:
        """Whether the source is looked up by an outer join, and then nothing is taken from it."""
        takes = any(link.target_column for link in self.links)
        return "outer" in self.operations and not self.leads and not takes

    @cached_property
    def matched(self) -> float:
        """How many of the target's rows seem to have found a row of the source."""
        if self._passed:
            return max(made.filled for _, made in self._passed)
        outputs = [link.target_column.lower() for link in self.links if link.target_column]
        varied = max((self.target.values(output).distinct for output in outputs), default=2.0)
        return self.target.rows if varied > 1 else 0.0

    @cached_property
    def carried(self) -> tuple[float, float]:
        """The share of a column's distinct values that reach the target: least, and on average."""
        shares = [
            min(made.distinct / was.distinct, 1.0) for was, made in self._passed if was.distinct
        ]
        return (min(shares), sum(shares) / len(shares)) if shares else (1.0, 1.0)

    @cached_property
    def columns_shared(self) -> float:
        """The share of the source's columns whose names the target has too."""
        names = self.source.types.keys()
        return len(names & self.target.types.keys()) / len(names) if names else 0.0

    @cached_property
    def _passed(self) -> list[tuple[Values, Values]]:
        """Both ends of each link that leaves a null where the source has no row."""
        return [
            (
                self.source.values(link.source_column.lower()),
                self.target.values(link.target_column.lower()),
            )
            for link in self.links
            if link.target_column and link.role in VALUE_ROLES
            if FILLING.isdisjoint(link.operations)
        ]

    @cached_property
    def demands(self) -> Demands | None:
        """None where the job's SQL is not known."""
        script = script_of(self.graph.connection, self.arc)
        return demands_of(script.text, script.dialect) if script else None

    @property
    def inserts_by_position(self) -> bool:
        name = self.target.dataset.name.lower().rpartition(".")[2]
        return bool(self.demands and name in self.demands.filled_by_position)

    def confidence(self, link: ColumnEdge | None) -> float:
        """Below 1 where the edge was inferred."""
        stated = (self.arc.confidence, link.confidence if link else None)
        return min((confidence for confidence in stated if confidence is not None), default=1.0)


def _overlap(one: str, other: str) -> bool:
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")
