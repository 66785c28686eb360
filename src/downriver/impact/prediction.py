"""What a change would do: the rules say what it can reach, and the model how likely that is."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from downriver.impact.direct_effects import FAILURE, Effect, first_effects
from downriver.impact.features import Describer
from downriver.impact.models.files import current_model
from downriver.impact.propagation import Hit, Rules
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.details import usage_of
from downriver.lineage.graph import LineageGraph
from downriver.lineage.search import find
from downriver.model.changes import SEVERITY, AssetImpact, Change, Impact, Outcome
from downriver.store.store import Connection

MAX_NAMED = 8
LIKELY = 0.5


class _Reached(NamedTuple):
    hits: Mapping[Effect, Hit]
    probability: float


def predict(graph: LineageGraph, change: Change, connection: Connection | None = None) -> Impact:
    origin = find(graph.connection, change.dataset, change.namespace, "dataset").id
    with graph.leading_away_from(origin):
        return _predict_from(graph, origin, change)


def _predict_from(graph: LineageGraph, origin: str, change: Change) -> Impact:
    landscape = DownstreamSubgraph(graph)
    reached, notes = _reach(landscape, origin, change)
    verdicts = {
        node: _verdict(landscape, route, reached.get(node))
        for node, route in graph.routes_from([origin]).items()
        if node != origin
    }
    notes += _other_readers(graph, set(reached)) if reached[origin].hits else ()
    assets = [*verdicts.values(), *_pipelines(landscape, origin, verdicts)]
    return Impact(change, tuple(sorted(assets, key=_worst_first)), notes)


def reachable_datasets(
    landscape: DownstreamSubgraph, origin: str, change: Change
) -> list[AssetImpact]:
    """That part of `predict`, for one who asks of many changes in one landscape."""
    reached, _ = _reach(landscape, origin, change)
    verdicts = [_verdict(landscape, (origin, n), reached[n]) for n in reached if n != origin]
    return sorted(verdicts, key=_worst_first)


def _reach(
    landscape: DownstreamSubgraph, origin: str, change: Change
) -> tuple[dict[str, _Reached], tuple[str, ...]]:
    landscape.survey(origin)
    effects, notes = first_effects(landscape, origin, change)
    spread = Rules(landscape).spread(origin, effects)
    chosen = current_model(landscape.graph.connection)
    probabilities = chosen.model.probabilities(Describer(landscape).describe(change, spread))
    reached = map(_Reached, spread.hits.values(), probabilities.tolist())
    return dict(zip(spread.hits, reached, strict=True)), notes + chosen.notes


def _other_readers(graph: LineageGraph, nodes: set[str]) -> tuple[str, ...]:
    readers = [use.user for use in usage_of(graph.connection, nodes)]
    more = f" and {len(readers) - MAX_NAMED} more" if len(readers) > MAX_NAMED else ""
    named = ", ".join(readers[:MAX_NAMED]) + more
    return (f"What changes is also read, with no output stated, by {named}.",) if readers else ()


def _verdict(
    landscape: DownstreamSubgraph, route: tuple[str, ...], reached: _Reached | None
) -> AssetImpact:
    dataset = landscape.tables[route[-1]].dataset
    outcome, probability, why = Outcome.UNAFFECTED, 0.0, "uses no column that the change reaches"
    if reached:
        hit, failure = next(iter(reached.hits.values())), reached.hits.get(FAILURE)
        # What the rules can reach is never rounded down to nothing.
        probability = max(round(reached.probability, 3), 0.001)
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
        path=tuple(landscape.tables[node].dataset.name for node in route),
        why=why,
        owners=dataset.owners,
    )


def _pipelines(
    landscape: DownstreamSubgraph, origin: str, verdicts: Mapping[str, AssetImpact]
) -> Iterator[AssetImpact]:
    """A pipeline fares as the worst of the datasets that its jobs write."""
    for pipeline, written in landscape.descendants(origin).pipelines.items():
        assets = [verdicts[node] for node in written]
        worst = min(assets, key=_worst_first)
        yield msgspec.structs.replace(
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
