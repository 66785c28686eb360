"""What a change would do: the rules say what it can reach, and the model how likely that is."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from downriver.impact.ensemble import current_model
from downriver.impact.features import FeatureExtractor
from downriver.impact.rules import FAILURE, Effect, Hit, Notes
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.graph import LineageGraph
from downriver.model.changes import SEVERITY, AssetImpact, Change, Impact, Outcome, Unchecked
from downriver.store.store import Connection

MAX_NAMED = 8
LIKELY = 0.5
Reached = tuple[Mapping[Effect, Hit], float]
"""The effects on a dataset, and the model's probability that it is affected."""


def predict(graph: LineageGraph, change: Change, connection: Connection | None = None) -> Impact:
    """Predict a change's impact, with the model of the store at `connection` or the shipped one."""
    origin = graph.find(change.dataset, change.namespace, "dataset").id
    subgraph = DownstreamSubgraph(graph, connection)
    with graph.leading_away_from(origin):
        reached, notes = _reach(subgraph, origin, change)
        routes = graph.routes_from([origin])
        verdicts = {n: _verdict(subgraph, routes[n], reached.get(n)) for n in routes if n != origin}
        changed = set(reached) if reached[origin][0] else set()
        gaps = graph.gaps_touching(read=changed)
    notes += _other_readers(graph, changed)
    assets = sorted([*verdicts.values(), *_pipelines(subgraph, origin, verdicts)], key=_worst_first)
    return Impact(change, tuple(assets), notes, tuple(map(Unchecked.of, gaps)))


def reachable_datasets(
    subgraph: DownstreamSubgraph, origin: str, change: Change
) -> list[AssetImpact]:
    """Predict only for the datasets that a change can reach. Many changes may share a subgraph."""
    reached, _ = _reach(subgraph, origin, change)
    verdicts = [_verdict(subgraph, (origin, n), reached[n]) for n in reached if n != origin]
    return sorted(verdicts, key=_worst_first)


def _reach(
    subgraph: DownstreamSubgraph, origin: str, change: Change
) -> tuple[dict[str, Reached], Notes]:
    samples, hits, notes = FeatureExtractor(subgraph).describe(origin, change)
    chosen = current_model(subgraph.connection)
    reached = zip(hits.values(), chosen.model.probabilities(samples).tolist(), strict=True)
    return dict(zip(hits, reached, strict=True)), notes + chosen.notes


def _other_readers(graph: LineageGraph, nodes: set[str]) -> tuple[str, ...]:
    readers = [use.user for use in graph.records.usage(nodes)]
    more = f" and {len(readers) - MAX_NAMED} more" if len(readers) > MAX_NAMED else ""
    named = ", ".join(readers[:MAX_NAMED]) + more
    return (f"What changes is also read, with no output stated, by {named}.",) if readers else ()


def _verdict(
    subgraph: DownstreamSubgraph, route: tuple[str, ...], reached: Reached | None
) -> AssetImpact:
    dataset = subgraph.tables[route[-1]].dataset
    outcome, probability, why = Outcome.UNAFFECTED, 0.0, "uses no column that the change reaches"
    if reached:
        hits, probability = reached
        hit, failure = next(iter(hits.values())), hits.get(FAILURE)
        # What the rules can reach is never rounded down to nothing.
        outcome, probability = Outcome.MAY_CHANGE, max(round(probability, 3), 0.001)
        if probability >= LIKELY:
            outcome = Outcome.CHANGES
            if failure and failure.likelihood >= LIKELY:
                outcome, hit = Outcome.FAILS, failure
        route = tuple(dict.fromkeys([route[0], *(step.target for step in hit.steps)]))
        why = hit.steps[-1].why
    return AssetImpact(
        id=dataset.id,
        namespace=dataset.namespace,
        name=dataset.name,
        kind=dataset.kind,
        outcome=outcome,
        probability=probability,
        reachable=reached is not None,
        path=tuple(subgraph.tables[node].dataset.name for node in route),
        why=why,
        owners=dataset.owners,
    )


def _pipelines(
    subgraph: DownstreamSubgraph, origin: str, verdicts: Mapping[str, AssetImpact]
) -> Iterator[AssetImpact]:
    """Judge each pipeline as the worst of the datasets that its jobs write."""
    for pipeline, written in subgraph.descendants(origin)[1].items():
        assets = [verdicts[node] for node in written]
        worst = min(assets, key=_worst_first)
        yield replace(
            worst,
            id=pipeline.id,
            namespace=pipeline.namespace,
            name=pipeline.name,
            kind="pipeline",
            probability=max(asset.probability for asset in assets),
            reachable=any(asset.reachable for asset in assets),
            why=f"writes {worst.name}, which {worst.why}",
            owners=pipeline.owners,
        )


def _worst_first(asset: AssetImpact) -> tuple[int, float, int, bool, str]:
    is_pipeline = asset.kind == "pipeline"
    return SEVERITY(asset.outcome), -asset.probability, len(asset.path), is_pipeline, asset.name
