"""The part of the graph that changes reach, read once however many are asked about."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, lru_cache
from heapq import nlargest
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select
from sqlglot import exp

from downriver.impact.tables import Table, Values, read_tables
from downriver.lineage.bundles import Bundle
from downriver.lineage.edges import Script, Signature, signature_of
from downriver.lineage.graph import Arc, LineageGraph, arc_in
from downriver.model.lineage import ColumnEdge, Job
from downriver.model.names import Name
from downriver.model.roles import VALUE_ROLES, Role
from downriver.monitoring.code import read_run, sql_of
from downriver.redaction import Hasher
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import scan
from downriver.sql.text.procedural import steps
from downriver.sql.text.tokens import tokenize
from downriver.store.entries import decompress
from downriver.store.graph_tables import signatures
from downriver.store.properties import read_hasher
from downriver.store.runs import runs

# MERGED impact.context.inputs
# The sizes of a dataset's inputs, summed up so that asking about each one costs little.


class InputSizes:
    def __init__(self, rows: Mapping[str, float]) -> None:
        self.rows = rows
        self.total = sum(rows.values())
        self.counts = Counter(rows.values())
        self.largest = nlargest(2, rows, key=rows.__getitem__)


class OtherInputs(NamedTuple):
    """A target's inputs but one."""

    most_rows: float | None
    """None where there is no other."""
    rows: float
    matches_target: bool
    """One of them has as many rows as the target."""


def inputs_but(source: str, groups: Sequence[InputSizes], target_rows: float) -> OtherInputs:
    """No input may be in two of the `groups`."""
    own = [group.rows[source] for group in groups if source in group.rows]
    largest = [group.rows[node] for group in groups for node in group.largest if node != source]
    return OtherInputs(
        most_rows=max(largest, default=None),
        rows=sum(group.total for group in groups) - sum(own),
        matches_target=sum(group.counts[target_rows] for group in groups) > own.count(target_rows),
    )


# MERGED impact.context.statements
# What a job's SQL says that its column lineage does not.

SPREADS = (exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
NUMERIC_AGGREGATES = (exp.Sum, exp.Avg, exp.Corr, exp.CovarPop, exp.CovarSamp, *SPREADS)


class Demands(NamedTuple):
    filled_by_position: frozenset[str]
    """The last part of the name of each table that an INSERT fills by position."""
    summed: frozenset[str]
    """The columns inside aggregates that need numbers, such as `sum`."""
    picked: frozenset[str]
    """The columns inside other aggregates, such as `max`."""


def script_of(connection: Connection, arc: Arc) -> Script | None:
    """The SQL that last made this edge, with the literals of any one of its runs."""
    body = connection.scalar(
        select(signatures.c.body).where(signatures.c.id == _latest_shape(arc), signatures.c.has_sql)
    )
    return msgspec.json.decode(decompress(body), type=Signature).script if body else None


def exact_script_of(connection: Connection, arc: Arc) -> Script | None:
    """The same with the literals of its latest run, which must be read from the log."""
    its_runs = select(runs.c.id).where(runs.c.signature_id == _latest_shape(arc))
    key = connection.scalar(its_runs.order_by(runs.c.last_seen.desc(), runs.c.id).limit(1))
    run = read_run(connection, key) if key else None
    found = run and signature_of(run, arc.job_id, sql_of(run))
    return found[1].script if found else None


def _latest_shape(arc: Arc) -> str:
    latest, _ = max(arc.parts, key=lambda part: (part[1].last, part[0].signature_id))
    return str(latest.signature_id)


@lru_cache(maxsize=1024)
def demands_of(sql: str, dialect: str | None) -> Demands:
    trees = list(_trees(sql, known_dialect(dialect) or GENERIC))
    inserts = [insert for tree in trees for insert in tree.find_all(exp.Insert)]
    filled = [
        insert.this.find(exp.Table)
        for insert in inserts
        if insert.this and not insert.args.get("by_name")
    ]
    aggregated = [
        (isinstance(call, NUMERIC_AGGREGATES), column.name.lower())
        for tree in trees
        for call in tree.find_all(exp.AggFunc)
        for column in call.find_all(exp.Column)
    ]
    return Demands(
        filled_by_position=frozenset(table.name.lower() for table in filled if table),
        summed=frozenset(name for is_numeric, name in aggregated if is_numeric),
        picked=frozenset(name for is_numeric, name in aggregated if not is_numeric),
    )


def _trees(sql: str, dialect: str) -> Iterator[exp.Expr]:
    for step in steps(tokenize(*scan(plain_script(sql, dialect), dialect)), dialect):
        try:
            yield parse(step, dialect)
        except UnreadableError:
            continue


# MERGED impact.context.readers
# How one job reads one dataset to write another.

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

    @property
    def edge(self) -> Arc:
        return self.arc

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


# MERGED impact.context.landscape

DEEPEST = 3


class Descendants(NamedTuple):
    datasets: list[str]
    pipelines: dict[Job, list[str]]
    """With those of the datasets that each one's jobs write."""


class DownstreamSubgraph:
    """`at` must be the time that `graph` was opened at."""

    def __init__(
        self, graph: LineageGraph, connection: Connection | datetime | None = None
    ) -> None:
        self.graph = graph
        self.at = graph._at
        self.connection = graph.connection
        self.tables: dict[str, Table] = {}
        self.readers: dict[str, list[Reader]] = {}
        """Without the readers in `bundles`, which `reader_in` makes when they are needed."""
        self.bundles: defaultdict[str, list[Bundle]] = defaultdict(list)
        """By source."""
        self._inputs: dict[str, list[Arc]] = {}
        self._bundles_into: defaultdict[str, tuple[Bundle, ...]] = defaultdict(tuple)
        self._sizes = cache(self._sum_up_inputs)
        self._bundled_sizes = cache(self._sum_up_bundles)
        self._with_columns: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
        """By target and job: the sources that have column lineage."""
        self._pipelines: dict[str | None, Job] = {}
        """By the id of a job in it."""

    @property
    def hasher(self) -> Hasher | None:
        return read_hasher(self.connection)

    def latest_script(self, edge: Arc) -> Script | None:
        return exact_script_of(self.connection, edge)

    def survey(self, *origins: str) -> None:
        """Read these datasets, all that is downstream of them, and the other inputs of those."""
        if all(origin in self.readers for origin in origins):
            return
        graph = self.graph
        nodes = sorted(graph.routes_from(origins).keys() - self.readers.keys())
        needed = {*nodes, *self._survey_inputs(nodes)}
        self.tables |= read_tables(graph, needed - self.tables.keys(), self.at)
        self.readers |= {node: [] for node in nodes}
        outgoing, bundled = (
            graph.unbundled_arcs(nodes, "downstream"),
            graph.bundles(nodes, "downstream"),
        )
        for arc in outgoing:
            self.readers[arc.source].append(self._reader(arc))
        for bundle, sources in bundled.items():
            for source in sources:
                self.bundles[source].append(bundle)
        jobs = graph.jobs([*(a.job_id for a in outgoing), *(b.job_id for b in bundled)]).values()
        by_name = {Name(job.namespace, job.name): job for job in jobs}
        self._pipelines |= {job.id: by_name[job.parent] for job in jobs if job.parent}

    def inputs_of(self, node: str) -> list[Arc]:
        return [arc for arc in self.graph.arcs([node], "upstream") if arc.source != node]

    def degrees(self, node: str) -> tuple[int, int]:
        """How many edges lead into a dataset, and how many out of it."""
        return (
            len(self._inputs[node]) + sum(len(b.sources) for b in self._bundles_into[node]),
            len(self.readers[node]) + sum(len(b.targets) for b in self.bundles[node]),
        )

    def reader_in(self, bundle: Bundle, source: str, target: str) -> Reader | None:
        """None where other runs of the job gave that edge column lineage, so it is in `readers`."""
        if source in self._with_columns.get((target, bundle.job_id), ()):
            return None
        return self._reader(arc_in(bundle, source, target))

    def descendants(self, origin: str) -> Descendants:
        found, seen, pipelines = [origin], {origin}, defaultdict(list)
        crossed: set[Bundle] = set()
        for node in found:
            onward = [(reader.arc.target, reader.arc.job_id) for reader in self.readers[node]]
            onward += [
                (target, bundle.job_id)
                for bundle in self.bundles[node]
                if bundle not in crossed
                for target in bundle.targets
            ]
            crossed.update(self.bundles[node])
            for target, job_id in onward:
                if target != origin and job_id in self._pipelines:
                    pipelines[self._pipelines[job_id]].append(target)
                if target not in seen:
                    seen.add(target)
                    found.append(target)
        return Descendants(found[1:], pipelines)

    def depth(self, node: str) -> int:
        """How many hops lead back from a dataset towards its sources, up to a few."""
        level = {node}
        for depth in range(DEEPEST):
            arcs = self.graph.spanning_arcs(sorted(level), "upstream")
            if not (level := {arc.source for arc in arcs if arc.source != arc.target}):
                return depth
        return DEEPEST

    def _survey_inputs(self, nodes: list[str]) -> set[str]:
        """Gives all that these datasets are made from."""
        sources = set()
        self._inputs |= {node: [] for node in nodes}
        for arc in self.graph.unbundled_arcs(nodes, "upstream"):
            if arc.source != arc.target:
                sources.add(arc.source)
                self._inputs[arc.target].append(arc)
                if arc.columns_known:
                    self._with_columns[arc.target, arc.job_id].add(arc.source)
        for bundle, targets in self.graph.bundles(nodes, "upstream").items():
            sources.update(bundle.sources)
            for target in targets:
                self._bundles_into[target] += (bundle,)
        return sources

    def _reader(self, arc: Arc) -> Reader:
        target = self.tables[arc.target]
        with_columns = self._with_columns.get((arc.target, arc.job_id), ())
        return Reader(
            self.graph,
            arc,
            source=self.tables[arc.source],
            target=target,
            others=inputs_but(arc.source, self._sizes(arc.target), target.rows),
            is_passed_over=not arc.columns_known
            and len(with_columns) > (arc.source in with_columns),
        )

    def _sum_up_inputs(self, target: str) -> tuple[InputSizes, InputSizes]:
        bundled = self._bundled_sizes(self._bundles_into[target])
        own = sorted({arc.source for arc in self._inputs[target] if arc.source not in bundled.rows})
        return bundled, InputSizes({node: self.tables[node].rows for node in own})

    def _sum_up_bundles(self, bundles: tuple[Bundle, ...]) -> InputSizes:
        return InputSizes({node: self.tables[node].rows for b in bundles for node in b.sources})
