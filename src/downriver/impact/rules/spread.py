"""Following a change's effects downstream."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from downriver.graph.bundles import Bundle
from downriver.impact.context.landscape import Landscape
from downriver.impact.context.readers import Reader
from downriver.impact.rules.consequences import consequences
from downriver.impact.rules.effects import Effect
from downriver.impact.rules.visibility import support, visibility
from downriver.model.lineage import ColumnEdge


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
    """In the inferred edges on the way."""
    steps: tuple[Step, ...]

    @property
    def likelihood(self) -> float:
        return self.odds * self.confidence


class Spread(NamedTuple):
    origin: str
    hits: dict[str, dict[Effect, Hit]]
    """The origin, then the likeliest first, both among datasets and within one."""
    crossings: dict[tuple[str, str], tuple[float, Step]]
    """The likeliest step over each edge, and the odds of the whole way to its far end."""


class Rules:
    def __init__(self, landscape: Landscape) -> None:
        self.landscape = landscape
        self._steps: dict[tuple[str, Effect], list[Step]] = {}

    def spread(self, origin: str, effects: Iterable[Effect]) -> Spread:
        """Dijkstra's search, so each effect on each dataset is followed once and cycles end."""
        hits: dict[str, dict[Effect, Hit]] = {origin: {}}
        crossings: dict[tuple[str, str], tuple[float, Step]] = {}
        order, bundled = count(), _BundleCrossings(self.landscape)
        waiting = [(-1.0, next(order), origin, effect, Hit(1.0, 1.0, ())) for effect in effects]
        while waiting:
            _, _, node, effect, hit = heapq.heappop(waiting)
            if hits.setdefault(node, {}).setdefault(effect, hit) is not hit:
                continue
            for step in (*self._steps_from(node, effect), *bundled.steps_from(node, effect)):
                odds, target = hit.odds * step.odds, step.target
                crossed = crossings.get((node, target))
                if (crossed is None or crossed[0] < odds) and target not in (node, origin):
                    crossings[node, target] = odds, step
                if step.effect not in hits.get(target, ()):
                    led = Hit(odds, hit.confidence * step.confidence, (*hit.steps, step))
                    heapq.heappush(
                        waiting, (-led.likelihood, next(order), target, step.effect, led)
                    )
        return Spread(origin, hits, crossings)

    def _steps_from(self, node: str, effect: Effect) -> list[Step]:
        if (steps := self._steps.get((node, effect))) is None:
            readers = self.landscape.readers[node]
            steps = [step for reader in readers for step in _steps_through(reader, effect)]
            self._steps[node, effect] = steps
        return steps


class _BundleCrossings:
    """Takes each effect to each target of a bundle once, from the likeliest source that has it."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape = landscape
        self._unreached: dict[tuple[Bundle, Effect, bool], Sequence[str]] = {}
        self._crossed = 0

    def steps_from(self, node: str, effect: Effect) -> Iterator[Step]:
        landscape = self._landscape
        for bundle in landscape.bundles.get(node, ()):
            # A source with no rows passes little on, so it must not speak for those that have some.
            table = landscape.tables[node]
            held = table.values(effect.column).filled if effect.column else table.rows
            key = (bundle, effect, held > 0)
            targets = self._unreached.get(key, bundle.targets)
            self._crossed += len(targets)
            landscape.graph.check_edges(self._crossed, bundle)
            readers = {target: landscape.reader_in(bundle, node, target) for target in targets}
            self._unreached[key] = [target for target in targets if readers[target] is None]
            for reader in filter(None, readers.values()):
                yield from _steps_through(reader, effect)


def _steps_through(reader: Reader, cause: Effect) -> Iterator[Step]:
    for consequence in consequences(cause, reader):
        effect, odds, why, link = consequence
        rows = support(cause, consequence, reader)
        odds *= visibility(consequence, reader, rows)
        why += "" if rows else ", though its statistics show no row that this would touch"
        confidence = reader.confidence(link)
        why += f" (inferred, with confidence {confidence:.2f})" if confidence < 1 else ""
        flow = reader.arc.inferred
        why += ", unless it is the original" if flow and flow.may_run_either_way else ""
        yield Step(reader, reader.arc.target, link, cause, effect, odds, confidence, rows, why)
