"""Traces where the data in an object came from, for as long as the object lives."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Optional
from weakref import ref

from .journal import Entry, journal
from .probes import identity

Origins = frozenset[tuple[str, str, str]]
"""Each is a source, its column, and the role that the column plays."""
Columns = dict[Any, Optional[Origins]]
"""A column that is missing, or None, is of unknown origin."""

IDENTITY, TRANSFORMATION, AGGREGATION = "identity", "transformation", "aggregation"
CONDITIONAL, WINDOW = "conditional", "window"
FILTER, JOIN, GROUP_BY, SORT = "filter", "join", "group_by", "sort"
RANKS = {IDENTITY: 0, TRANSFORMATION: 1, AGGREGATION: 2, CONDITIONAL: 3, WINDOW: 3}
WHOLE_RESULT_RANK = 4

UNTRACED_SOURCE = "?"
NOTHING: frozenset[Any] = frozenset()
SOME_COLUMNS = frozenset([(UNTRACED_SOURCE, "", IDENTITY)])
"""Stands for the unknown ones among the columns that bear indirectly on a frame."""
MAX_SCALARS = 64
MIN_LINKS_TO_SWEEP = 256
SIMPLEST = {str, int, float, bool, type(None)}
PLAIN = (str, int, float, bytes, type, type(None), slice, datetime.date, datetime.timedelta)

cached = lru_cache(maxsize=256)
"""For a step from traces to a trace: a loop takes the same steps again and again."""


class Trace:
    """The sources and column lineage of one object. It never changes, so objects share it."""

    __slots__ = ("columns", "indirect", "sources", "values")

    def __init__(
        self,
        sources: frozenset[str],
        columns: Columns,
        indirect: Origins = NOTHING,
        values: Origins | None = None,
    ) -> None:
        self.sources = sources
        self.columns = columns
        self.indirect = indirect
        """The columns that bear on the whole of it, as a filter does."""
        self.values = values
        """For a single column, such as a Series."""

    def with_columns(self, columns: Columns) -> Trace:
        return Trace(self.sources, columns, self.indirect)

    def with_only(self, names: Iterable[Any]) -> Trace:
        return self.with_columns({name: self.columns.get(name) for name in names})

    def with_values(self, values: Origins | None) -> Trace:
        return Trace(self.sources, self.columns, self.indirect, values)

    def with_indirect(self, by: Origins | None, role: str) -> Trace:
        indirect = self.indirect | cast(SOME_COLUMNS if by is None else by, role)
        return Trace(self.sources, self.columns, indirect, self.values)

    def with_sources_of(self, other: Trace) -> Trace:
        if other.sources <= self.sources:
            return self
        return Trace(self.sources | other.sources, self.columns, self.indirect, self.values)

    def origins_of(self, names: Iterable[Any]) -> Origins:
        return known_or_placeholder([self.columns.get(name) for name in names])

    def details(self) -> dict[str, Any]:
        return {
            "sources": list(self.sources),
            "columns": {
                str(name): None if origins is None else list(origins)
                for name, origins in self.columns.items()
            },
            "indirect": list(self.indirect),
        }


CONSTANT = Trace(NOTHING, {}, values=NOTHING)
UNTRACED = Trace(frozenset([UNTRACED_SOURCE]), {})


def read_from(source: str, names: Iterable[Any]) -> Trace:
    columns: Columns = {name: frozenset([(source, str(name), IDENTITY)]) for name in names}
    return Trace(frozenset([source]), columns)


def table_level(traces: Sequence[Trace]) -> Trace:
    return Trace(NOTHING.union(*[trace.sources for trace in traces]), {})


def stacked(traces: Sequence[Trace], names: Sequence[Iterable[Any]]) -> Trace:
    """Trace the union of several frames, each with the columns named."""
    parts: dict[Any, list[Origins | None]] = {}
    for trace, own in zip(traces, names):
        for name in own:
            parts.setdefault(name, []).append(trace.columns.get(name))
    return Trace(
        table_level(traces).sources,
        {name: mixed(origins, IDENTITY) for name, origins in parts.items()},
        NOTHING.union(*[trace.indirect for trace in traces]),
        mixed([trace.values for trace in traces], IDENTITY),
    )


def mixed(parts: Sequence[Origins | None], role: str) -> Origins | None:
    if None in parts:
        return None
    origins = NOTHING.union(*parts)  # type: ignore[arg-type]
    return origins if role == IDENTITY else cast(origins, role)


def known_or_placeholder(parts: Iterable[Origins | None]) -> Origins:
    return NOTHING.union(*[SOME_COLUMNS if part is None else part for part in parts])


@lru_cache(maxsize=1024)
def cast(origins: Origins, role: str) -> Origins:
    """Compose each origin's role with that of one more step."""
    return frozenset((source, name, compose(earlier, role)) for source, name, earlier in origins)


def compose(inner: str, outer: str) -> str:
    """Compose two roles. This copies `model.roles.compose`, which the agent cannot import."""
    is_stronger = RANKS.get(inner, WHOLE_RESULT_RANK) > RANKS.get(outer, WHOLE_RESULT_RANK)
    return inner if is_stronger else outer


_links: dict[int, tuple[ref[Any], Trace]] = {}
_links_before_a_sweep = MIN_LINKS_TO_SWEEP
_scalars: dict[int, tuple[object, Trace]] = {}
_escaped = {UNTRACED_SOURCE}


def known_trace(value: object) -> Trace | None:
    link = _links.get(identity(value))
    return link[1] if link and link[0]() is value else None


def trace_of(value: object) -> Trace:
    key = identity(value)
    link = _links.get(key)
    if link and link[0]() is value:
        return link[1]
    if type(value) in SIMPLEST:
        return CONSTANT
    if scalar := _scalars.get(key):
        return scalar[1]
    kind = type(value)
    if isinstance(value, PLAIN) or hasattr(kind, "to_datetime64"):
        return CONSTANT
    # What a loop over an array gives, such as a key to select by.
    is_numpy_integer = kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint"))
    return CONSTANT if is_numpy_integer else UNTRACED


def traces_among(values: Iterable[Any]) -> list[Trace]:
    """Find the traces of values, and of the first level of lists and dictionaries among them."""
    found = []
    for value in values:
        kind = type(value)
        if kind in SIMPLEST:
            continue
        if kind is list or kind is tuple or kind is dict:
            items = value.values() if kind is dict else value
            # A long one holds rows, and would cost more to search than the operation does.
            if len(items) <= 1000:
                found += [trace for item in items if (trace := known_trace(item))]
        elif trace := known_trace(value):
            found.append(trace)
    return found


def follow(value: object, trace: Trace) -> None:
    _links[identity(value)] = ref(value), trace
    if len(_links) > _links_before_a_sweep:
        _sweep()


def follow_scalar(value: object, trace: Trace) -> None:
    """Trace a NumPy scalar. It takes no weak reference, so the last few are held."""
    if len(_scalars) >= MAX_SCALARS:
        _scalars.clear()
    _scalars[identity(value)] = value, trace


def escape(trace: Trace) -> None:
    """Record that data went into plain Python values, where it cannot be followed."""
    if trace.sources <= _escaped:
        return
    for source in trace.sources - _escaped:
        _escaped.add(source)
        journal.count(Entry("escape", source))


def _sweep() -> None:
    """Drop dead references. A callback on each would cost more, and swallow the job's Ctrl-C."""
    global _links_before_a_sweep
    for key in list(_links):
        if (link := _links.get(key)) and link[0]() is None and _links.get(key) is link:
            _links.pop(key, None)
    _links_before_a_sweep = MIN_LINKS_TO_SWEEP + 2 * len(_links)
