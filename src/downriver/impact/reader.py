"""How one job reads one dataset, as far as its lineage, its SQL and statistics tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from heapq import nlargest
from typing import TYPE_CHECKING

from downriver.impact.job_sql import JobSql
from downriver.impact.tables import Table, Values, names_of
from downriver.lineage.graph import GraphEdge
from downriver.model.graph import EdgeRecord
from downriver.model.lineage import ColumnEdge, column_key, grouped
from downriver.model.names import leaf_of
from downriver.model.roles import VALUE_ROLES, Role

if TYPE_CHECKING:
    from downriver.impact.subgraph import DownstreamSubgraph

FILLING = frozenset({"coalesce", "count", "case"})
"""Operations that give a value even where the source has no row."""
MONTH = timedelta(days=35)
# That a job will again use what it has not used of late: while that is due, and once it is overdue.
DUE, OVERDUE = 0.9, 0.4


class InputSizes:
    """The sizes of a dataset's inputs, summed up so that asking about each one costs little."""

    def __init__(self, rows: Mapping[str, float]) -> None:
        self.rows = rows
        self.total = sum(rows.values())
        self.sizes = set(rows.values())
        self.largest = nlargest(2, rows, key=rows.__getitem__)


@dataclass(eq=False)
class Reader:
    """How one job reads one dataset to write another."""

    subgraph: "DownstreamSubgraph"
    edge: GraphEdge
    source: Table
    target: Table
    inputs: Sequence[InputSizes]
    """All of the target's, each in one group."""
    is_passed_over: bool
    """The job states column lineage for its other inputs, but not for this one."""

    @cached_property
    def links(self) -> list[ColumnEdge]:
        return [link for link in self.subgraph.graph.column_edges(self.edge) if link.current]

    @cached_property
    def is_described(self) -> bool:
        """Whether its lineage lists every use. That cannot be if it names what the source lacks."""
        known = {name.partition(".")[0] for name in self.source.types}
        is_stray = self.source.schema.is_complete and not known.issuperset(self._by_outer_column)
        is_vague = "*" in self._by_outer_column or (is_stray and not self.sql)
        return self.edge.columns_known and not is_vague

    def knows_use_of(self, column: str) -> bool:
        """Check whether lineage shows that it uses a column, or else that it does not."""
        used = self.links_from(column)
        return any(link.confidence is None for link in used) or self.is_described

    def links_from(self, column: str) -> list[ColumnEdge]:
        """List the links of the column, of its fields, and of what it is a field of."""
        path, near = f"{column}.", self._by_outer_column.get(column.partition(".")[0], ())
        return [link for own, link in near if own.startswith(path) or path.startswith(own)]

    @cached_property
    def _by_outer_column(self) -> dict[str, list[tuple[str, ColumnEdge]]]:
        paths = ((f"{column_key(link.source_column)}.", link) for link in self.links)
        return grouped((path.partition(".")[0], (path, link)) for path, link in paths)

    @cached_property
    def rows_read(self) -> float:
        """The rows of all the target's inputs. A target that reads itself counts as one."""
        is_counted = any(self.edge.source in group.rows for group in self.inputs)
        return sum(group.total for group in self.inputs) + (0 if is_counted else self.source.rows)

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
        source, rows = self.edge.source, self.target.rows
        others = [group.rows[n] for group in self.inputs for n in group.largest if n != source]
        if not others or (self.links and Role.JOIN not in self.roles):
            return True
        if self.is_passed_over or (self.links and not self._passed):
            return False
        if self.source.rows == rows:
            return self.matched >= rows
        is_matched_by_another = any(rows in group.sizes for group in self.inputs)
        return not is_matched_by_another and self.source.rows >= max(others)

    @cached_property
    def joins_in_vain(self) -> bool:
        """Whether the source is looked up by an outer join, and then nothing is taken from it."""
        takes = any(link.target_column for link in self.links) or self.filters_by_match
        return "outer" in self.operations and not (self.leads or takes or self.made_from_rows)

    @cached_property
    def filters_by_match(self) -> bool:
        """Whether it keeps rows by their having a match in the source, as an anti-join does."""
        keys = {link.source_column for link in self.links if link.role is Role.JOIN}
        tests = (link for link in self.links if link.role is Role.FILTER)
        return any("null_check" in t.operations and t.source_column in keys for t in tests)

    @cached_property
    def made_from_rows(self) -> list[str]:
        """The target's columns that may depend on the source's rows and on none of its columns."""
        if not self.sql or self.inserts_by_position:
            return self.subgraph.unexplained(self.edge.target)
        names = self.sql.demands.made_from_rows
        return sorted(names & self.target.types.keys() if self.target.types else names)

    @cached_property
    def matched(self) -> float:
        """How many of the target's rows seem to have found a row of the source."""
        if self._passed:
            return max(made.filled for _, made in self._passed)
        outputs = [column_key(link.target_column) for link in self.links if link.target_column]
        varied = max((self.target.values(output).distinct for output in outputs), default=2.0)
        return self.target.rows if varied > 1 else 0.0

    @cached_property
    def carried(self) -> tuple[float, float]:
        """The share of a column's distinct values that reach the target: least, and on average."""
        shares = [min(to.distinct / was.distinct, 1.0) for was, to in self._passed if was.distinct]
        return (min(shares), sum(shares) / len(shares)) if shares else (1.0, 1.0)

    @cached_property
    def columns_shared(self) -> float:
        """The share of the source's columns whose names the target has too."""
        names = self.source.types.keys()
        return len(names & self.target.types.keys()) / len(names) if names else 0.0

    @cached_property
    def _passed(self) -> list[tuple[Values, Values]]:
        """Both ends of each link that leaves a null where the source has no row."""
        was, made = self.source.values, self.target.values
        return [
            (was(column_key(link.source_column)), made(column_key(link.target_column)))
            for link in self.links
            if link.target_column and link.role in VALUE_ROLES
            if FILLING.isdisjoint(link.operations)
        ]

    @cached_property
    def sql(self) -> JobSql | None:
        """The job's latest SQL, where that is known."""
        return self._sql_in(self.edge.latest_record)

    @cached_property
    def every_sql(self) -> list[JobSql | None]:
        """The SQL of each kind of run that the job still has."""
        edge, has = self.edge, self.subgraph.graph.validity.job_still_has
        current = [one for one in edge.records if has(edge.job_id, one.seen, [edge.target])]
        return [self._sql_in(record) for record in current] or [self.sql]

    def _sql_in(self, record: EdgeRecord) -> JobSql | None:
        target = self.edge.target if self.edge.target in self.subgraph.tables else None
        sql = self.subgraph.sql_of(record.signature_id, target) if record.has_sql else None
        # A job may read the source by other means than its SQL.
        names = (leaf_of(name.name) for name in names_of(self.source.dataset))
        return sql if sql and any(map(sql.may_name, names)) else None

    @property
    def inserts_by_position(self) -> bool:
        name = self.target.dataset.name.lower().rpartition(".")[2]
        return bool(self.sql and name in self.sql.demands.filled_by_position)

    def confidence(self, link: ColumnEdge | None) -> tuple[float, str]:
        """Say how sure it is that a link holds, and why that is less than certain."""
        edge = self.edge
        stated = (edge.confidence, link.confidence if link else None)
        if (inferred := min((one for one in stated if one is not None), default=None)) is not None:
            caveat = f" (inferred, with confidence {inferred:.2f})" if inferred < 1 else ""
            is_either = edge.inferred and edge.inferred.may_run_either_way
            return inferred, caveat + (", unless it is the original" if is_either else "")
        first, last = (
            (link.first_seen, link.last_seen) if link else (edge.seen.first, edge.seen.last)
        )
        if (idle := self.subgraph.graph.validity.unused_for(edge.job_id, last)) is None:
            return 1.0, ""
        is_due = idle <= max(MONTH, 2 * (last - first))
        return DUE if is_due else OVERDUE, f" (last read on {last:%Y-%m-%d})"
