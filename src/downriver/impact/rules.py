"""The rules: what a change does to its own dataset, and how that spreads downstream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from downriver.impact.diff.edits import compare
from downriver.impact.subgraph import FILLING, DownstreamSubgraph, Reader
from downriver.impact.tables import NARROWINGS, NUMBERS, Family, Table, family_of
from downriver.lineage.bundles import Bundle
from downriver.lineage.search import suggest
from downriver.lineage.signatures import Script
from downriver.model.changes import Change, ChangeKind, EditKind
from downriver.model.errors import UnknownNameError
from downriver.model.lineage import ColumnEdge
from downriver.model.roles import Role
from downriver.redaction import as_hash
from downriver.sql import known_dialect
from downriver.sql.redaction import redact_code
from downriver.sql.text.outline import MASK

# The rules' own rough odds, which the models start from.
CERTAIN = 1.0
LIKELY = 0.95
PLAUSIBLE = 0.75
EVEN = 0.6
UNLIKELY = 0.2
REMOTE = 0.03


class Harm(IntEnum):
    GONE = auto()
    FAILED = auto()
    COLUMN_GONE = auto()
    COLUMN_RENAMED = auto()
    COLUMN_ADDED = auto()
    RETYPED = auto()
    NULLS = auto()
    VALUES = auto()
    ROWS = auto()
    REPEATS = auto()
    LATE = auto()


class Effect(NamedTuple):
    harm: Harm
    column: str | None = None
    """In lower case."""
    becomes: Family | None = None
    """For a column that is retyped."""


NAME_LOST = (Harm.COLUMN_GONE, Harm.COLUMN_RENAMED)
FAILURE = Effect(Harm.FAILED)

Notes = tuple[str, ...]
Effects = tuple[list[Effect], Notes]

OF_WHOLE_DATASET = {
    ChangeKind.DROP: Harm.GONE,
    ChangeKind.RENAME: Harm.GONE,
    ChangeKind.DUPLICATE_ROWS: Harm.REPEATS,
    ChangeKind.LATE: Harm.LATE,
}


INDIRECT = (Role.CONDITIONAL, Role.WINDOW)
ROW_VERBS = {Role.FILTER: "filters on", Role.JOIN: "joins on", Role.GROUP_BY: "groups by"}
COPIED = {
    Harm.COLUMN_GONE: "takes {} through *, and loses it",
    Harm.COLUMN_RENAMED: "takes {} through *, under its new name",
    Harm.RETYPED: "copies {}, whose type changes",
}
ROWS = Effect(Harm.ROWS)
FAINT = 0.3
STRUCTURAL = (Harm.FAILED, *NAME_LOST, Harm.COLUMN_ADDED, Harm.RETYPED)


class Consequence(NamedTuple):
    effect: Effect
    odds: float
    why: str
    link: ColumnEdge | None = None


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


Hits = dict[str, dict[Effect, Hit]]
"""By dataset: the origin, then the likeliest first, both among datasets and within one."""
Crossings = dict[tuple[str, str], tuple[float, Step]]
"""The likeliest step over each edge, and the odds of the whole way to its far end."""


def direct_effects(subgraph: DownstreamSubgraph, origin: str, change: Change) -> Effects:
    """List the effects of a change on its own dataset, with any reasons to doubt them."""
    table = subgraph.tables[origin]
    if change.kind is not ChangeKind.LOGIC or not change.sql:
        notes = _check_column(subgraph, origin, change.column) if change.column else ()
        return _of_change(table, change), notes
    if script := subgraph.current_script(origin):
        return _of_edit(subgraph, origin, script, change.sql)
    name = table.dataset.name
    note = f"The SQL that makes {name} is not known, so the new SQL cannot be compared with it."
    return _of_change(table, change), (note,)


def _of_change(table: Table, change: Change) -> list[Effect]:
    column = (change.column or "").lower()
    match change.kind:
        case ChangeKind.DROP if column:
            return [Effect(Harm.COLUMN_GONE, column)]
        case ChangeKind.RENAME if column:
            return [Effect(Harm.COLUMN_RENAMED, column)]
        case ChangeKind.RETYPE if column:
            was, becomes = table.values(column).family, family_of(change.to)
            rounded = [Effect(Harm.VALUES, column)] if (was, becomes) in NARROWINGS else []
            return [Effect(Harm.RETYPED, column, becomes), *rounded]
        case ChangeKind.NULLS if column:
            return [Effect(Harm.NULLS, column)]
        case ChangeKind.RESCALE | ChangeKind.LOGIC if column:
            return [Effect(Harm.VALUES, column)]
    return [Effect(OF_WHOLE_DATASET.get(change.kind, Harm.ROWS))]


def _of_edit(subgraph: DownstreamSubgraph, origin: str, script: Script, sql: str) -> Effects:
    name = subgraph.tables[origin].dataset.name
    inputs = [subgraph.tables[edge.source] for edge in subgraph.inputs_of(origin)]
    edits = compare(
        script.text,
        _with_hashed_literals(subgraph, script, sql),
        name,
        dialect=known_dialect(script.dialect),
        schema={table.dataset.name: table.types for table in inputs if table.types},
        default_database=script.context.default_database if script.context else None,
        default_schema=script.context.default_schema if script.context else None,
    )
    effects = []
    for edit in edits:
        if edit.change:
            effects += _of_change(subgraph.tables[origin], edit.change)
        elif edit.kind is EditKind.ADDED and edit.column:
            effects.append(Effect(Harm.COLUMN_ADDED, edit.column.lower()))
    summary = "; ".join(edit.what for edit in edits) or "is made just as it is now"
    return effects, (f"With the new SQL, {name} {summary}.",)


def _with_hashed_literals(subgraph: DownstreamSubgraph, script: Script, sql: str) -> str:
    """Hash new SQL's literals as the stored SQL's were. Removed ones cannot be shown equal."""
    has_hashes = any(map(as_hash, re.findall(r"#?\d{15,}", script.text)))
    if MASK in script.text or not has_hashes or (hasher := subgraph.hasher) is None:
        return sql
    return redact_code(sql, script.dialect, hasher, is_written=script.text.__contains__)


def _check_column(subgraph: DownstreamSubgraph, origin: str, column: str) -> Notes:
    """Check that the column exists. Without a schema, one that lineage lacks may be unused."""
    table, wanted = subgraph.tables[origin], column.lower()
    if wanted in table.types:
        return ()
    graph = subgraph.graph
    read = [link.source_column for reader in subgraph.readers[origin] for link in reader.links]
    edges = graph.edges([origin], "upstream")
    made = [link.target_column for edge in edges for link in graph.column_edges(edge)]
    known = {name.lower() for name in [*table.types, *read, *made] if name}
    outer = wanted.partition(".")[0]
    has_known_fields = any(name.startswith(f"{outer}.") for name in known)
    if wanted in known or (outer in known and not has_known_fields):
        return ()
    name, near = table.dataset.name, suggest(column, known)
    if table.types:
        raise UnknownNameError(f"{name} has no column {column!r}{near}")
    return (f"{name} has no known schema, and no lineage names {column!r}{near or '.'}",)


class Rules:
    def __init__(self, subgraph: DownstreamSubgraph) -> None:
        self._subgraph = subgraph
        self._steps = cache(self._steps_from)

    def spread(self, origin: str, effects: Iterable[Effect]) -> tuple[Hits, Crossings]:
        """Follow each effect on each dataset once, the likeliest first, by Dijkstra's search."""
        hits: Hits = {origin: {}}
        crossings: Crossings = {}
        order, bundled = count(), _BundleCrossings(self._subgraph)
        waiting = [(-1.0, next(order), origin, effect, Hit(1.0, 1.0, ())) for effect in effects]
        while waiting:
            _, _, node, effect, hit = heappop(waiting)
            if hits.setdefault(node, {}).setdefault(effect, hit) is not hit:
                continue
            for step in (*self._steps(node, effect), *bundled.steps_from(node, effect)):
                odds, target = hit.odds * step.odds, step.target
                crossed = crossings.get((node, target))
                if (crossed is None or crossed[0] < odds) and target not in (node, origin):
                    crossings[node, target] = odds, step
                if step.effect not in hits.get(target, ()):
                    led = Hit(odds, hit.confidence * step.confidence, (*hit.steps, step))
                    heappush(waiting, (-led.likelihood, next(order), target, step.effect, led))
        return hits, crossings

    def _steps_from(self, node: str, effect: Effect) -> list[Step]:
        readers = self._subgraph.readers[node]
        return [step for reader in readers for step in _steps_through(reader, effect)]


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
                yield from _steps_through(reader, effect)


def _steps_through(reader: Reader, cause: Effect) -> Iterator[Step]:
    for consequence in _consequences(cause, reader):
        effect, odds, why, link = consequence
        rows = _support(cause, consequence, reader)
        odds *= _visibility(consequence, reader, rows)
        why += "" if rows else ", though its statistics show no row that this would touch"
        confidence = reader.confidence(link)
        why += f" (inferred, with confidence {confidence:.2f})" if confidence < 1 else ""
        flow = reader.edge.inferred
        why += ", unless it is the original" if flow and flow.may_run_either_way else ""
        yield Step(reader, reader.edge.target, link, cause, effect, odds, confidence, rows, why)


def _consequences(effect: Effect, reader: Reader) -> Iterator[Consequence]:
    """List what an effect on the reader's source does to its target."""
    source = reader.source.dataset.name
    if effect.harm is Harm.COLUMN_ADDED:
        if not any(link.via_star and link.target_column for link in reader.links):
            return
        column = f"{source}.{effect.column}"
        if reader.inserts_by_position:
            yield Consequence(FAILURE, CERTAIN, f"inserts * by position, and {column} is new")
        else:
            yield Consequence(effect, CERTAIN, f"gains {column} through *")
    elif effect.column is not None:
        used = reader.links_from(effect.column)
        yield from filter(None, (_of_column(effect, link, reader) for link in used))
        if not reader.edge.columns_known and all(link.confidence is not None for link in used):
            yield from _without_lineage(effect, effect.column, reader)
    elif effect.harm in (Harm.GONE, Harm.FAILED):
        state = "is gone" if effect.harm is Harm.GONE else "fails"
        yield Consequence(FAILURE, CERTAIN, f"reads {source}, which {state}")
    elif effect.harm is Harm.LATE:
        yield Consequence(effect, CERTAIN, f"waits for {source}, which is late")
    else:
        yield from _of_rows(effect, reader)


def _of_rows(effect: Effect, reader: Reader) -> Iterator[Consequence]:
    """Propagate changed rows. A lookup or a sum mostly changes only the columns made from it."""
    source, repeats = reader.source.dataset.name, effect.harm is Harm.REPEATS
    how = f"{source}, whose rows {'repeat' if repeats else 'change'}"
    if reader.is_passed_over:
        yield Consequence(effect, UNLIKELY, f"reads {how}, but states no use of its columns")
    elif repeats and reader.summarises:
        yield Consequence(ROWS, UNLIKELY, f"groups {how}")
    elif repeats or reader.leads or "outer" not in reader.operations:
        yield Consequence(effect, LIKELY, f"reads {how}")
    else:
        odds = EVEN if "inner" in reader.operations else UNLIKELY
        yield Consequence(effect, odds, f"reads {how}")
    if reader.leads and not (repeats and reader.summarises):
        return
    for link in reader.links:
        if link.target_column and (not repeats or link.role is Role.AGGREGATION):
            odds = UNLIKELY if repeats and _only_picks(link, reader) else LIKELY
            made = Effect(Harm.VALUES, link.target_column.lower())
            yield Consequence(made, odds, f"makes {link.target_column} from {how}", link)


def _without_lineage(effect: Effect, column: str, reader: Reader) -> Iterator[Consequence]:
    """Guess without column lineage: an output column of the same name is the only clue."""
    source = reader.source.dataset.name
    why = f"reads {source}, and no column lineage says whether it uses {column}"
    if reader.is_passed_over:
        yield Consequence(ROWS, UNLIKELY, why)
    elif column in reader.target.types:
        why = f"reads {source} and also has {column}, though no column lineage links them"
        if effect.harm in NAME_LOST:
            yield Consequence(FAILURE, EVEN, why)
        yield Consequence(effect, LIKELY, why)
        yield Consequence(ROWS, UNLIKELY, why)
    else:
        yield Consequence(ROWS, EVEN if reader.target.types else PLAUSIBLE, why)


def _of_column(effect: Effect, link: ColumnEdge, reader: Reader) -> Consequence | None:
    column = f"{reader.source.dataset.name}.{link.source_column}"
    output = link.target_column.lower() if link.target_column else None
    if failure := _failure(effect, column, link, reader):
        return failure
    if effect.harm is Harm.COLUMN_RENAMED and output and reader.inserts_by_position:
        why = f"inserts * by position, so the new name of {column} should not matter"
        return Consequence(Effect(Harm.VALUES, output), REMOTE, why, link)
    if link.role is Role.IDENTITY:
        why = COPIED.get(effect.harm, "copies {}, which changes").format(column)
        return Consequence(effect._replace(column=output), CERTAIN, why, link)
    if output:
        why = f"makes {link.target_column} from {column}, which changes"
        return Consequence(*_computed(effect, link, reader), why, link)
    if link.role in ROW_VERBS:
        why = f"{ROW_VERBS[link.role]} {column}, so any of its rows may change"
        is_harmless = effect.harm is Harm.RETYPED or reader.joins_in_vain
        return Consequence(ROWS, UNLIKELY if is_harmless else LIKELY, why, link)
    if link.role is Role.SORT:
        why = f"sorts by {column}, which matters only if it then keeps some of the rows"
        return Consequence(ROWS, UNLIKELY, why, link)
    return None


def _computed(effect: Effect, link: ColumnEdge, reader: Reader) -> tuple[Effect, float]:
    """Propagate into an expression. A new type passes through, unless cast or compared."""
    output = (link.target_column or "").lower()
    values = Effect(Harm.VALUES, output)
    is_indirect = link.role in INDIRECT
    if effect.harm is not Harm.RETYPED:
        return values, EVEN if is_indirect else LIKELY
    was = reader.source.values(link.source_column.lower()).family
    made = reader.target.values(output).family
    if is_indirect or "count" in link.operations:
        return values, UNLIKELY
    if made is Family.TEXT and was is not made:
        # As text, 1.0 is not 1.
        return values, UNLIKELY if effect.becomes in (Family.TEXT, was) else LIKELY
    keeps_type = was is made or {was, made} <= {*NUMBERS} or Family.UNKNOWN in (was, made)
    if keeps_type and "cast" not in link.operations:
        return effect._replace(column=output), LIKELY
    return values, UNLIKELY


def _failure(effect: Effect, column: str, link: ColumnEdge, reader: Reader) -> Consequence | None:
    if effect.harm in NAME_LOST and not link.via_star:
        return Consequence(FAILURE, CERTAIN, f"names {column}, which is gone", link)
    if effect.harm is Harm.COLUMN_GONE and link.target_column and reader.inserts_by_position:
        return Consequence(FAILURE, CERTAIN, f"inserts * by position, and {column} is gone", link)
    if effect.becomes is Family.TEXT and _breaks_as_text(link, reader):
        return Consequence(FAILURE, LIKELY, f"computes with {column}, which becomes text", link)
    return None


def _support(cause: Effect, consequence: Consequence, reader: Reader) -> float:
    """Estimate how many of the source's rows bear on the target this way."""
    source, target, link = reader.source, reader.target, consequence.link
    if consequence.effect.harm in STRUCTURAL:
        return max(source.rows, 1.0)
    column = link.source_column.lower() if link else cause.column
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
        varies = reader.source.values(link.source_column.lower()).distinct > 1
        if varies and reader.target.values(output).distinct <= 1 < reader.target.rows:
            return FAINT
    return 1.0


def _breaks_as_text(link: ColumnEdge, reader: Reader) -> bool:
    was = reader.source.values(link.source_column.lower()).family
    if was is Family.TEXT or link.role in INDIRECT or {"cast", "count"} & {*link.operations}:
        return False
    if "arithmetic" in link.operations:
        return True
    is_number = was in NUMBERS or (was is Family.UNKNOWN and reader.demands is not None)
    return is_number and "aggregate" in link.operations and not _only_picks(link, reader)


def _only_picks(link: ColumnEdge, reader: Reader) -> bool:
    """Check whether an aggregate picks among the values, as `max` does, or adds them up."""
    if "count" in link.operations:
        return False
    if (demands := reader.demands) is None:
        return "min or max" in link.operations
    name = link.source_column.lower()
    return name not in demands.summed and (name in demands.picked or not demands.summed)
