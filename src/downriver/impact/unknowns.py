"""What cannot be ruled out: all that lies behind a gap, and readers whose columns are unknown."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from downriver.impact.effects import NAME_LOST, Effect, Harm
from downriver.impact.reader import Reader
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.tables import names_of
from downriver.lineage.graph import LineageGraph
from downriver.lineage.parsed_edges import FOR_UNREAD
from downriver.lineage.validity import nodes_named
from downriver.model.changes import Unchecked, distinct_gaps
from downriver.model.gaps import ANY, Gap
from downriver.model.lineage import grouped
from downriver.model.names import Name

FOR_LINEAGE = "Send the job's SQL or its full column lineage in its events, or ingest its code."
Effects = Mapping[str, Collection[Effect]]
"""By node."""


class Behind(NamedTuple):
    gap: Gap
    route: tuple[str, ...]
    """From a dataset that the unread part may write."""


def behind_gaps(
    graph: LineageGraph, changed: Collection[str], spared: Collection[str]
) -> tuple[list[Gap], dict[str, Behind]]:
    """Find the gaps that may read what changes, and all that lies behind them.

    `spared` are direct readers that seem out of reach. A gap in their making puts that in doubt.
    """
    gaps = [gap for gap in graph.gaps_touching(written=spared) if not gap.reads]
    behind: dict[str, Behind] = {}
    found, frontier = [], set(changed)
    while frontier:
        gaps += graph.gaps_touching(read=frontier)
        seeds: dict[str, Gap] = {}
        for gap in gaps:
            written = graph.standing(nodes_named(graph.records, gap.writes))
            nodes = [dataset.id for dataset in written if dataset.id not in graph.closed]
            if nodes or not written:
                found.append(gap)
                seeds |= {node: gap for node in nodes if node not in behind}
        routes = graph.routes_from(seeds)
        fresh = {n: Behind(seeds[way[0]], way) for n, way in routes.items() if n not in behind}
        behind |= fresh
        gaps, frontier = [], fresh.keys() - changed
    return found, behind


def unchecked(
    subgraph: DownstreamSubgraph, effects: Effects, gaps: Sequence[Gap], consumers: Sequence[Reader]
) -> list[Unchecked]:
    """List what could not be read. It is blocking where it may use something that is gone."""
    takes_away = (Harm.GONE, *NAME_LOST)
    lost = {node: [e for e in own if e.harm in takes_away] for node, own in effects.items()}
    lost = {node: own for node, own in lost.items() if own}
    readers = [reader for node in lost for reader in _readers_of(subgraph, node)]
    readers += [reader for reader in consumers if reader.edge.source in lost]
    jobs = subgraph.graph.jobs(reader.edge.job_id for reader in readers)
    named = {key: Name(job.namespace, job.name) for key, job in jobs.items()}
    by_job = grouped(((named.get(r.edge.job_id or ""), r.edge.source), r) for r in readers)
    nodes = grouped(
        (spelling, node)
        for node in lost
        for name in names_of(subgraph.tables[node].dataset)
        for spelling in (name, Name(name.namespace, ANY))
    )

    def may_use(gap: Gap, node: str) -> bool:
        # Where the gap is in SQL that is at hand, its text may show that it does not.
        own = by_job.get((gap.job, node), []) if gap.remedy == FOR_UNREAD else []
        return not own or any(_may_need(r, effect) for r in own for effect in lost[node])

    found = [
        Unchecked.of(gap, blocking=any(may_use(gap, n) for name in gap.reads for n in nodes[name]))
        for gap in gaps
    ]
    blocked = {gap.job for gap in found if gap.blocking}
    for (job, node), own in by_job.items():
        unknown = [r for r in own if not r.edge.inferred and job not in blocked - {None}]
        found += _without_lineage(job, unknown, lost[node])
    return sorted(distinct_gaps(found), key=lambda gap: (gap.where, gap.reason))


def _readers_of(subgraph: DownstreamSubgraph, node: str) -> Iterator[Reader]:
    """List a node's readers, with one for each bundle."""
    yield from subgraph.readers[node]
    for bundle in subgraph.bundles[node]:
        readers = (subgraph.reader_in(bundle, node, target) for target in bundle.targets)
        if first := next(filter(None, readers), None):
            yield first


def _may_need(reader: Reader, effect: Effect) -> bool:
    """Check whether a reader's SQL may fail without something, judging by its text alone."""
    column = effect.column
    return column is None or any(sql is None or sql.may_need(column) for sql in reader.every_sql)


def _without_lineage(
    job: Name | None, readers: Sequence[Reader], lost: Sequence[Effect]
) -> Iterator[Unchecked]:
    for effect in lost:
        if (column := effect.column) is None:
            continue
        unknown = (r for r in readers if not r.knows_use_of(column) and _may_need(r, effect))
        if reader := next(unknown, None):
            source, target = reader.source.dataset, reader.target.dataset
            reason = f"no column lineage says whether it uses {source.name}.{column}, which is gone"
            read = (Name(source.namespace, source.name),)
            yield Unchecked((job or target).name, reason, FOR_LINEAGE, job, read, blocking=True)
