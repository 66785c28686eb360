"""The part of the graph that changes reach, read once however many are asked about."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from heapq import nlargest
from typing import NamedTuple

import msgspec
from sqlglot import exp

from downriver.impact.tables import Table, Values, read_tables
from downriver.lineage.bundles import Bundle
from downriver.lineage.graph import GraphEdge, LineageGraph, edge_in
from downriver.lineage.signatures import Script, Signature, signature_of, sql_of
from downriver.model.lineage import ColumnEdge, Job, grouped
from downriver.model.names import Name
from downriver.model.roles import VALUE_ROLES, Role
from downriver.redaction import Hasher
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import scan
from downriver.sql.text.procedural import steps
from downriver.sql.text.tokens import tokenize
from downriver.store.properties import read_hasher
from downriver.store.store import Connection

MAX_DEPTH = 3
FILLING = frozenset({"coalesce", "count", "case"})
"""Operations that give a value even where the source has no row."""
SPREADS = (exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
NUMERIC_AGGREGATES = (exp.Sum, exp.Avg, exp.Corr, exp.CovarPop, exp.CovarSamp, *SPREADS)


class InputSizes:
    """The sizes of a dataset's inputs, summed up so that asking about each one costs little."""

    def __init__(self, rows: Mapping[str, float]) -> None:
        self.rows = rows
        self.total = sum(rows.values())
        self.sizes = set(rows.values())
        self.largest = nlargest(2, rows, key=rows.__getitem__)


class Demands(NamedTuple):
    """What a job's SQL says that its column lineage does not."""

    filled_by_position: set[str]
    """The last part of the name of each table that an INSERT fills by position."""
    summed: set[str]
    """The columns inside aggregates that need numbers, such as `sum`."""
    picked: set[str]
    """The columns inside other aggregates, such as `max`."""


@lru_cache(maxsize=1024)
def demands_of(sql: str, dialect: str | None) -> Demands:
    dialect, trees = known_dialect(dialect) or GENERIC, []
    for step in steps(tokenize(*scan(plain_script(sql, dialect), dialect)), dialect):
        with suppress(UnreadableError):
            trees.append(parse(step, dialect))
    demands = Demands(set(), set(), set())
    for node in (node for tree in trees for node in tree.find_all(exp.Insert, exp.AggFunc)):
        if isinstance(node, exp.AggFunc):
            names = demands.summed if isinstance(node, NUMERIC_AGGREGATES) else demands.picked
            names.update(column.name.lower() for column in node.find_all(exp.Column))
        elif node.this and not node.args.get("by_name") and (table := node.this.find(exp.Table)):
            demands.filled_by_position.add(table.name.lower())
    return demands


@dataclass(eq=False)
class Reader:
    """How one job reads one dataset to write another."""

    graph: LineageGraph
    edge: GraphEdge
    source: Table
    target: Table
    inputs: Sequence[InputSizes]
    """All of the target's, each in one group."""
    is_passed_over: bool
    """The job states column lineage for its other inputs, but not for this one."""

    @cached_property
    def links(self) -> list[ColumnEdge]:
        return [link for link in self.graph.column_edges(self.edge) if link.current]

    def links_from(self, column: str) -> list[ColumnEdge]:
        """List the links of the column, of its fields, and of what it is a field of."""
        path, near = f"{column}.", self._by_outer_column.get(column.partition(".")[0], ())
        return [link for own, link in near if own.startswith(path) or path.startswith(own)]

    @cached_property
    def _by_outer_column(self) -> dict[str, list[tuple[str, ColumnEdge]]]:
        paths = ((f"{link.source_column.lower()}.", link) for link in self.links)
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
            (was(link.source_column.lower()), made(link.target_column.lower()))
            for link in self.links
            if link.target_column and link.role in VALUE_ROLES
            if FILLING.isdisjoint(link.operations)
        ]

    @cached_property
    def demands(self) -> Demands | None:
        """What the job's SQL demands, or None where that SQL is not known."""
        latest = self.edge.latest_record
        if not latest.has_sql:
            return None
        (body,) = self.graph.records.signatures([latest.signature_id]).values()
        script = msgspec.json.decode(body, type=Signature).script
        return demands_of(script.text, script.dialect) if script else None

    @property
    def inserts_by_position(self) -> bool:
        name = self.target.dataset.name.lower().rpartition(".")[2]
        return bool(self.demands and name in self.demands.filled_by_position)

    def confidence(self, link: ColumnEdge | None) -> float:
        """Say how sure a link is, which is below 1 where it or its edge was inferred."""
        stated = (self.edge.confidence, link.confidence if link else None)
        return min((confidence for confidence in stated if confidence is not None), default=1.0)


class DownstreamSubgraph:
    """The datasets downstream of some origins, and how each is read.

    `connection` is to the store whose trained model and hasher apply, if there is one.
    """

    def __init__(self, graph: LineageGraph, connection: Connection | None = None) -> None:
        self.graph = graph
        self.connection = connection
        self.tables: dict[str, Table] = {}
        self.readers: dict[str, list[Reader]] = {}
        """Without the readers in `bundles`, which `reader_in` makes when they are needed."""
        self.bundles: defaultdict[str, list[Bundle]] = defaultdict(list)
        """By source."""
        self._inputs: dict[str, list[GraphEdge]] = {}
        self._bundles_into: defaultdict[str, tuple[Bundle, ...]] = defaultdict(tuple)
        self._sizes = cache(self._sum_up_inputs)
        self._bundled_sizes = cache(self._sum_up_bundles)
        self._with_columns: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
        """By target and job: the sources that have column lineage."""
        self._pipelines: dict[str | None, Job] = {}
        """By the id of a job in it."""

    @property
    def hasher(self) -> Hasher | None:
        return read_hasher(self.connection) if self.connection else None

    def current_script(self, node: str) -> Script | None:
        """Read the SQL that last made a dataset, with its literals, unless several jobs do."""
        edges = self.inputs_of(node)
        if len({edge.job_id for edge in edges}) != 1:
            return None
        edge = max(edges, key=lambda edge: edge.seen.last)
        run = self.graph.records.latest_run(edge.latest_record.signature_id)
        found = run and signature_of(run, edge.job_id, sql_of(run))
        return found[1].script if found else None

    def survey(self, *origins: str) -> None:
        """Read these datasets, all that is downstream of them, and the other inputs of those."""
        if all(origin in self.readers for origin in origins):
            return
        graph = self.graph
        nodes = sorted(graph.routes_from(origins).keys() - self.readers.keys())
        needed = {*nodes, *self._survey_inputs(nodes)}
        self.tables |= read_tables(graph, needed - self.tables.keys())
        self.readers |= {node: [] for node in nodes}
        outgoing = graph.unbundled_edges(nodes, "downstream")
        bundled = graph.bundles(nodes, "downstream")
        for edge in outgoing:
            self.readers[edge.source].append(self._reader(edge))
        for bundle, sources in bundled.items():
            for source in sources:
                self.bundles[source].append(bundle)
        jobs = graph.jobs([*(a.job_id for a in outgoing), *(b.job_id for b in bundled)]).values()
        by_name = {Name(job.namespace, job.name): job for job in jobs}
        self._pipelines |= {job.id: by_name[job.parent] for job in jobs if job.parent}

    def inputs_of(self, node: str) -> list[GraphEdge]:
        return [edge for edge in self.graph.edges([node], "upstream") if edge.source != node]

    def degrees(self, node: str) -> tuple[int, int]:
        """Count the edges into a dataset, and those out of it."""
        into = len(self._inputs[node]) + sum(len(b.sources) for b in self._bundles_into[node])
        return into, len(self.readers[node]) + sum(len(b.targets) for b in self.bundles[node])

    def reader_in(self, bundle: Bundle, source: str, target: str) -> Reader | None:
        """Make the reader of one edge of a bundle, unless it has columns and so is in `readers`."""
        if source in self._with_columns.get((target, bundle.job_id), ()):
            return None
        return self._reader(edge_in(bundle, source, target))

    def descendants(self, origin: str) -> tuple[list[str], dict[Job, list[str]]]:
        """List the datasets downstream, and each pipeline with those that its jobs write."""
        found, seen, pipelines = [origin], {origin}, defaultdict(list)
        crossed: set[Bundle] = set()
        for node in found:
            onward = [(reader.edge.target, reader.edge.job_id) for reader in self.readers[node]]
            for bundle in self.bundles[node]:
                if bundle not in crossed:
                    crossed.add(bundle)
                    onward += [(target, bundle.job_id) for target in bundle.targets]
            for target, job_id in onward:
                if target != origin and job_id in self._pipelines:
                    pipelines[self._pipelines[job_id]].append(target)
                if target not in seen:
                    seen.add(target)
                    found.append(target)
        return found[1:], pipelines

    def depth(self, node: str) -> int:
        """Count the hops that lead back from a dataset towards its sources, up to a few."""
        level = {node}
        for depth in range(MAX_DEPTH):
            edges = self.graph.spanning_edges(sorted(level), "upstream")
            if not (level := {edge.source for edge in edges if edge.source != edge.target}):
                return depth
        return MAX_DEPTH

    def _survey_inputs(self, nodes: list[str]) -> set[str]:
        """Read the edges into these datasets. Gives all that they are made from."""
        sources = set()
        self._inputs |= {node: [] for node in nodes}
        for edge in self.graph.unbundled_edges(nodes, "upstream"):
            if edge.source != edge.target:
                sources.add(edge.source)
                self._inputs[edge.target].append(edge)
                if edge.columns_known:
                    self._with_columns[edge.target, edge.job_id].add(edge.source)
        for bundle, targets in self.graph.bundles(nodes, "upstream").items():
            sources.update(bundle.sources)
            for target in targets:
                self._bundles_into[target] += (bundle,)
        return sources

    def _reader(self, edge: GraphEdge) -> Reader:
        source, target = self.tables[edge.source], self.tables[edge.target]
        stated = self._with_columns.get((edge.target, edge.job_id), ())
        is_passed_over = not edge.columns_known and len(stated) > (edge.source in stated)
        return Reader(self.graph, edge, source, target, self._sizes(edge.target), is_passed_over)

    def _sum_up_inputs(self, target: str) -> tuple[InputSizes, InputSizes]:
        bundled = self._bundled_sizes(self._bundles_into[target])
        own = sorted({e.source for e in self._inputs[target] if e.source not in bundled.rows})
        return bundled, InputSizes({node: self.tables[node].rows for node in own})

    def _sum_up_bundles(self, bundles: tuple[Bundle, ...]) -> InputSizes:
        return InputSizes({node: self.tables[node].rows for b in bundles for node in b.sources})
