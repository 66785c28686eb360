"""What a change would do: the rules say what it can reach, and the model how likely that is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from downriver.impact.checking.results import Certainty, Mistake
from downriver.impact.consumers import Consumer, consumers_of
from downriver.impact.effects import FAILURE, Effect, Notes
from downriver.impact.ensemble import current_model
from downriver.impact.features import FeatureExtractor
from downriver.impact.spreading import Hit, Spread, steps_through
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.impact.unknowns import Behind, behind_gaps, unchecked
from downriver.lineage.graph import LineageGraph
from downriver.model.changes import (
    AssetImpact,
    Change,
    Impact,
    Outcome,
    Unchecked,
    worst_first,
)
from downriver.model.lineage import Dataset, DatasetKind, Job, grouped
from downriver.store.store import Connection

LIKELY = 0.5
UNKNOWN = 0.25
"""The probability of a change where nothing could be read that speaks for or against one."""
MAX_CONSUMERS = 200
FOR_MISTAKES = "Correct the SQL, or ingest the database so that its tables' columns are known."
OUT_OF_REACH = "uses no column that the change reaches"


class Reached(NamedTuple):
    hits: Mapping[Effect, Hit]
    """The likeliest first."""
    probability: float
    """That it is affected."""


def predict(
    graph: LineageGraph, change: Change, connection: Connection | None = None, odds: float = 1.0
) -> Impact:
    """Predict a change's impact, with the model of the store at `connection` or the shipped one.

    For an edit that comes without its SQL, `odds` may be those that `edit_odds` gave it.
    """
    graph = graph.with_seldom_inputs
    origin = graph.find(change.dataset, change.namespace, "dataset").id
    subgraph = DownstreamSubgraph(graph, connection)
    with graph.leading_away_from(origin):
        spread, reached, notes = _reach(subgraph, origin, change, odds)
        changed = reached if reached[origin].hits else {}
        direct = {reader.edge.target for node in changed for reader in subgraph.readers[node]}
        gaps, behind = behind_gaps(graph, changed.keys(), direct - changed.keys())
        routes = graph.routes_from([origin])
        apart = behind.keys() - routes.keys()
        subgraph.survey(*apart)
        routes |= {node: (origin, *behind[node].route) for node in apart}
    verdicts = {
        node: _verdict(subgraph, subgraph.tables[node].dataset, route, reached.get(node))
        for node, route in routes.items()
        if node != origin
    }
    verdicts |= {n: _doubted(verdicts[n], behind[n]) for n in behind.keys() - reached.keys()}
    by_column = {node for node, (hits, _) in changed.items() if any(e.column for e in hits)}
    consumers = list(consumers_of(subgraph, routes.keys(), by_column))
    readers = _of_consumers(subgraph, consumers, spread, changed, routes, behind)
    own, mistakes = _of_mistakes(subgraph, origin, spread.direct.mistakes)
    pipelines = _pipelines(subgraph, [origin, *apart], verdicts, readers, own)
    if len(readers) > MAX_CONSUMERS:
        notes += (f"Only the {MAX_CONSUMERS} worst of {len(readers):,} consumers are listed.",)
    assets = [*own, *verdicts.values(), *pipelines, *(a for a, _ in readers[:MAX_CONSUMERS])]
    unread = (*mistakes, *unchecked(subgraph, spread.hits, gaps, consumers))
    return Impact(change, tuple(sorted(assets, key=worst_first)), notes, unread)


def reachable_datasets(
    subgraph: DownstreamSubgraph, origin: str, change: Change
) -> list[AssetImpact]:
    """Predict only for the datasets that a change can reach. Many changes may share a subgraph."""
    _, reached, _ = _reach(subgraph, origin, change)
    verdicts = [
        _verdict(subgraph, subgraph.tables[node].dataset, (origin, node), reached[node])
        for node in reached
        if node != origin
    ]
    return sorted(verdicts, key=worst_first)


def _reach(
    subgraph: DownstreamSubgraph, origin: str, change: Change, odds: float = 1.0
) -> tuple[Spread, dict[str, Reached], Notes]:
    samples, spread = FeatureExtractor(subgraph).describe(origin, change, odds=odds)
    chosen = current_model(subgraph.connection)
    reached = map(Reached, spread.hits.values(), chosen.model.probabilities(samples).tolist())
    return spread, dict(zip(spread.hits, reached, strict=True)), spread.direct.notes + chosen.notes


def _verdict(
    subgraph: DownstreamSubgraph, dataset: Dataset, route: tuple[str, ...], reached: Reached | None
) -> AssetImpact:
    outcome, probability, why = Outcome.UNAFFECTED, 0.0, OUT_OF_REACH
    if reached:
        hit, failure = next(iter(reached.hits.values())), reached.hits.get(FAILURE)
        # What the rules can reach is never rounded down to nothing.
        outcome, probability = Outcome.MAY_CHANGE, max(round(reached.probability, 3), 0.001)
        if probability >= LIKELY and failure and failure.likelihood >= LIKELY:
            outcome, hit = Outcome.FAILS, failure
        elif probability >= LIKELY and dataset.kind is not DatasetKind.CHECK:
            # Whether a check still passes on other rows cannot be foreseen.
            outcome = Outcome.CHANGES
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
        path=tuple(
            dataset.name if n == dataset.id else subgraph.tables[n].dataset.name for n in route
        ),
        why=why,
        owners=dataset.owners,
    )


def _doubted(asset: AssetImpact, behind: Behind) -> AssetImpact:
    why = f"lies behind {behind.gap.where}, which was not read in full"
    return replace(asset, outcome=Outcome.MAY_CHANGE, probability=UNKNOWN, reachable=True, why=why)


def _of_mistakes(
    subgraph: DownstreamSubgraph, origin: str, mistakes: Iterable[Mistake]
) -> tuple[list[AssetImpact], list[Unchecked]]:
    """Fail the changed dataset itself if its new SQL cannot run, or else list the doubts."""
    dataset, doubts = subgraph.tables[origin].dataset, []
    for mistake in mistakes:
        if mistake.certainty is Certainty.CERTAIN:
            own = replace(_verdict(subgraph, dataset, (origin,), None), why=str(mistake))
            return [replace(own, outcome=Outcome.FAILS, probability=1.0, reachable=True)], []
        is_suspect = mistake.certainty is Certainty.SUSPECT
        doubts.append(Unchecked(dataset.name, str(mistake), FOR_MISTAKES, blocking=is_suspect))
    return [], doubts


def _of_consumers(
    subgraph: DownstreamSubgraph,
    consumers: Iterable[Consumer],
    spread: Spread,
    changed: Mapping[str, Reached],
    routes: Mapping[str, tuple[str, ...]],
    behind: Mapping[str, Behind],
) -> list[tuple[AssetImpact, Job | None]]:
    """Judge each consumer by the worst of its reads. Gives the worst first, each with its job."""
    found = []
    for own in grouped((consumer.edge.target, consumer) for consumer in consumers).values():
        kind, dataset = own[0].kind, own[0].target.dataset
        dataset = replace(dataset, kind=DatasetKind.CHECK) if kind == "check" else dataset
        reads = []
        for consumer in own:
            source = consumer.edge.source
            reached = _through(consumer, changed[source], spread) if source in changed else None
            asset = _verdict(subgraph, dataset, (*routes[source], dataset.id), reached)
            is_doubted = source in behind and not reached
            reads.append(_doubted(asset, behind[source]) if is_doubted else asset)
        worst = replace(min(reads, key=worst_first), kind=kind)
        found.append((worst, None if own[0].user else own[0].job))
    return sorted(found, key=lambda pair: worst_first(pair[0]))


def _through(consumer: Consumer, source: Reached, spread: Spread) -> Reached | None:
    """Take a dataset's effects one step on. No model has seen consumers, so the rules rank them."""
    led = [
        (step.effect, hit.then(step))
        for effect, hit in source.hits.items()
        for step in steps_through(consumer, effect, spread.rechecks)
    ]
    if not led:
        return None
    led.sort(key=lambda pair: -pair[1].likelihood)
    hits = {effect: own[0] for effect, own in grouped(led).items()}
    best, likeliest = led[0][1], next(iter(source.hits.values()))
    probability = source.probability * best.likelihood / likeliest.likelihood
    last = best.steps[-1]
    is_guess = last.cause.column and not (last.link or consumer.is_described)
    return Reached(hits, min(probability, UNKNOWN) if is_guess else probability)


def _pipelines(
    subgraph: DownstreamSubgraph,
    starts: list[str],
    verdicts: Mapping[str, AssetImpact],
    consumers: Iterable[tuple[AssetImpact, Job | None]],
    own: Sequence[AssetImpact],
) -> Iterator[AssetImpact]:
    """Judge each pipeline as the worst of the datasets that its jobs write, and of its checks."""
    parts = grouped(
        (pipeline, _as_part("writes", verdicts[node]))
        for pipeline, written in subgraph.descendants(*starts)[1].items()
        for node in written
    )
    failing = {job.id: asset for asset, job in consumers if job and asset.outcome is Outcome.FAILS}
    for job_id, pipeline in subgraph.pipelines_of(failing).items():
        parts[pipeline].append(_as_part("runs", failing[job_id]))
    for asset in own:
        writers = {edge.job_id for edge in subgraph.inputs_of(asset.id) if edge.job_id}
        for pipeline in subgraph.pipelines_of(writers).values():
            parts[pipeline].append(_as_part("writes", asset))
    for pipeline, assets in parts.items():
        yield replace(
            min(assets, key=worst_first),
            id=pipeline.id,
            namespace=pipeline.namespace,
            name=pipeline.name,
            kind="pipeline",
            probability=max(asset.probability for asset in assets),
            reachable=any(asset.reachable for asset in assets),
            owners=pipeline.owners,
        )


def _as_part(verb: str, asset: AssetImpact) -> AssetImpact:
    return replace(asset, why=f"{verb} {asset.name}, which {asset.why}")
