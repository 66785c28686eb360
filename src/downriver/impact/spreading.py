"""Spread a change's effects downstream by the rules, the likeliest first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from downriver.impact.effects import OF_SCHEMA, DirectEffects, Effect, Harm
from downriver.impact.reader import FILLING, Reader
from downriver.impact.rechecks import Rechecks
from downriver.impact.rules import REMOTE, Consequence, consequences
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.bundles import Bundle
from downriver.model.lineage import ColumnEdge, column_key

FAINT = 0.3


@dataclass(eq=False, slots=True)
class Step:
    """An effect on a reader's source leading to one on its target."""

    reader: Reader
    target: str
    link: ColumnEdge | None
    cause: Effect
    effect: Effect
    odds: float
    confidence: float
    support: float
    why: str


class Hit(NamedTuple):
    """An effect on a dataset, by the likeliest way there."""

    odds: float
    confidence: float
    """That the edit changes anything, and in the inferred or seldom used edges on the way."""
    steps: tuple[Step, ...]

    @property
    def likelihood(self) -> float:
        return self.odds * self.confidence

    def then(self, step: Step) -> "Hit":
        return Hit(self.odds * step.odds, self.confidence * step.confidence, (*self.steps, step))


class Spread(NamedTuple):
    direct: DirectEffects
    hits: dict[str, dict[Effect, Hit]]
    """By dataset: the origin, then the likeliest first, both among datasets and within one."""
    crossings: dict[tuple[str, str], tuple[float, Step]]
    """The likeliest step over each edge, and the odds of the whole way to its far end."""
    rechecks: Rechecks


class Spreader:
    """Remembers the steps that it has worked out, since many changes may share a subgraph."""

    def __init__(self, subgraph: DownstreamSubgraph) -> None:
        self._subgraph = subgraph
        self._steps = cache(self._steps_from)

    def spread(self, origin: str, direct: DirectEffects) -> Spread:
        """Follow each effect on each dataset once, by Dijkstra's search."""
        found = Spread(direct, {origin: {}}, {}, Rechecks(self._subgraph, origin, direct.schema))
        _, hits, crossings, rechecks = found
        order, bundled = count(), _BundleCrossings(self._subgraph)
        waiting = [(-p, next(order), origin, e, Hit(1.0, p, ())) for e, p in direct.odds.items()]
        heapify(waiting)
        while waiting:
            _, _, node, effect, hit = heappop(waiting)
            if hits.setdefault(node, {}).setdefault(effect, hit) is not hit:
                continue
            if node in rechecks and effect.harm in OF_SCHEMA:
                steps = self._steps_from(node, effect, rechecks)
            else:
                steps = self._steps(node, effect)
            for step in (*steps, *bundled.steps_from(node, effect)):
                odds, target = hit.odds * step.odds, step.target
                crossed = crossings.get((node, target))
                if (crossed is None or crossed[0] < odds) and target not in (node, origin):
                    crossings[node, target] = odds, step
                if step.effect not in hits.get(target, ()):
                    led = hit.then(step)
                    heappush(waiting, (-led.likelihood, next(order), target, step.effect, led))
        return found

    def _steps_from(
        self, node: str, effect: Effect, rechecks: Rechecks | None = None
    ) -> list[Step]:
        readers = self._subgraph.readers[node]
        return [step for reader in readers for step in steps_through(reader, effect, rechecks)]


class _BundleCrossings:
    """Takes each effect to each target of a bundle once, from the likeliest source that has it."""

    def __init__(self, subgraph: DownstreamSubgraph) -> None:
        self._subgraph = subgraph
        self._unreached: dict[tuple[Bundle, Effect, bool], Sequence[str]] = {}
        self._crossed = 0

    def steps_from(self, node: str, effect: Effect) -> Iterator[Step]:
        subgraph = self._subgraph
        for bundle in subgraph.bundles.get(node, ()):
            # A source with no rows passes little on, so it must not speak for those that have some.
            table = subgraph.tables[node]
            held = table.values(effect.column).filled if effect.column else table.rows
            key = (bundle, effect, held > 0)
            targets = self._unreached.get(key, bundle.targets)
            self._crossed += len(targets)
            subgraph.graph.check_edges(self._crossed, bundle)
            readers = {target: subgraph.reader_in(bundle, node, target) for target in targets}
            self._unreached[key] = [target for target in targets if readers[target] is None]
            for reader in filter(None, readers.values()):
                yield from steps_through(reader, effect)


def steps_through(
    reader: Reader, cause: Effect, rechecks: Rechecks | None = None
) -> Iterator[Step]:
    """List the steps from an effect on a reader's source, each weighed by the statistics."""
    altered = [cause.column] if cause.column and cause.harm in OF_SCHEMA else []
    recheck = rechecks.of(reader, altered) if rechecks else None
    for consequence in consequences(cause, reader, recheck):
        effect, odds, why, link = consequence
        rows = _support(cause, consequence, reader)
        odds *= _visibility(consequence, reader, rows)
        why += "" if rows else ", though its statistics show no row that this would touch"
        confidence, caveat = reader.confidence(link)
        target = reader.edge.target
        yield Step(reader, target, link, cause, effect, odds, confidence, rows, why + caveat)


def _support(cause: Effect, consequence: Consequence, reader: Reader) -> float:
    """Estimate how many of the source's rows bear on the target this way."""
    source, target, link = reader.source, reader.target, consequence.link
    if consequence.effect.harm in (Harm.FAILED, *OF_SCHEMA):
        return max(source.rows, 1.0)
    column = column_key(link.source_column) if link else cause.column
    held = source.values(column).filled if column else source.rows
    if output := consequence.effect.column:
        shown = target.values(output).filled
    else:
        shown = target.rows if reader.leads else reader.matched
    return held if shown and reader.summarises else min(held, shown)


def _visibility(consequence: Consequence, reader: Reader, rows: float) -> float:
    """Give the odds that a consequence would show. Nothing changes in an empty table or column."""
    if rows <= 0:
        return REMOTE
    link, (harm, output, _) = consequence.link, consequence.effect
    if harm is Harm.VALUES and output and link and not FILLING.isdisjoint(link.operations):
        # One value throughout, from a source that varies, is the default being filled in.
        varies = reader.source.values(column_key(link.source_column)).distinct > 1
        if varies and reader.target.values(output).distinct <= 1 < reader.target.rows:
            return FAINT
    return 1.0
