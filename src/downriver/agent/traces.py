"""Where the data in an object came from, kept beside the object for as long as it lives."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Optional
from weakref import ref

from .hooks.probes import identity
from .journal import Entry, journal

Origins = frozenset[tuple[str, str, str]]
"""Each is a source, its column, and the role that the column plays."""
Columns = dict[Any, Optional[Origins]]
"""A column that is missing, or None, is of unknown origin."""

IDENTITY, TRANSFORMATION, AGGREGATION = "identity", "transformation", "aggregation"
CONDITIONAL, WINDOW = "conditional", "window"
FILTER, JOIN, GROUP_BY, SORT = "filter", "join", "group_by", "sort"
STRENGTHS = {IDENTITY: 0, TRANSFORMATION: 1, AGGREGATION: 2}

UNTRACED_SOURCE = "?"
NOTHING: frozenset[Any] = frozenset()
SOME_COLUMNS = frozenset([(UNTRACED_SOURCE, "", IDENTITY)])
"""Stands for the unknown ones among the columns that steer a frame."""
MAX_SCALARS = 64
MIN_LINKS_TO_SWEEP = 256
SIMPLEST = {str, int, float, bool, type(None)}
PLAIN = (str, int, float, bytes, type, type(None), slice, datetime.date, datetime.timedelta)

remembered = lru_cache(maxsize=256)
"""For a step from traces to a trace: a loop takes the same steps again and again."""


class Trace:
    """Never changed once made, so objects share them."""

    __slots__ = ("columns", "sources", "steering", "values")

    def __init__(
        self,
        sources: frozenset[str],
        columns: Columns,
        steering: Origins = NOTHING,
        values: Origins | None = None,
    ) -> None:
        self.sources = sources
        self.columns = columns
        self.steering = steering
        """The columns that bear on the whole of it, as a filter does."""
        self.values = values
        """For a single column, such as a Series."""

    def with_columns(self, columns: Columns) -> Trace:
        return Trace(self.sources, columns, self.steering)

    def with_values(self, values: Origins | None) -> Trace:
        return Trace(self.sources, self.columns, self.steering, values)

    def steered(self, by: Origins | None, role: str) -> Trace:
        steering = self.steering | cast(SOME_COLUMNS if by is None else by, role)
        return Trace(self.sources, self.columns, steering, self.values)

    def drawing_on(self, other: Trace) -> Trace:
        if other.sources <= self.sources:
            return self
        return Trace(self.sources | other.sources, self.columns, self.steering, self.values)

    def origins_of(self, names: Iterable[Any]) -> Origins:
        return for_steering([self.columns.get(name) for name in names])

    def details(self) -> dict[str, Any]:
        return {
            "sources": list(self.sources),
            "columns": {
                str(name): None if origins is None else list(origins)
                for name, origins in self.columns.items()
            },
            "steering": list(self.steering),
        }


CONSTANT = Trace(NOTHING, {}, values=NOTHING)
UNTRACED = Trace(frozenset([UNTRACED_SOURCE]), {})


def read_from(source: str, names: Iterable[Any]) -> Trace:
    columns: Columns = {name: frozenset([(source, str(name), IDENTITY)]) for name in names}
    return Trace(frozenset([source]), columns)


def table_level(traces: Sequence[Trace]) -> Trace:
    return Trace(NOTHING.union(*[trace.sources for trace in traces]), {})


def stacked(traces: Sequence[Trace], names: Sequence[Iterable[Any]]) -> Trace:
    """Rows of several frames, each with the columns named."""
    parts: dict[Any, list[Origins | None]] = {}
    for trace, own in zip(traces, names):
        for name in own:
            parts.setdefault(name, []).append(trace.columns.get(name))
    return Trace(
        table_level(traces).sources,
        {name: mixed(origins, IDENTITY) for name, origins in parts.items()},
        NOTHING.union(*[trace.steering for trace in traces]),
        mixed([trace.values for trace in traces], IDENTITY),
    )


def mixed(parts: Sequence[Origins | None], role: str) -> Origins | None:
    if None in parts:
        return None
    origins = NOTHING.union(*parts)  # type: ignore[arg-type]
    return origins if role == IDENTITY else cast(origins, role)


def for_steering(parts: Iterable[Origins | None]) -> Origins:
    return NOTHING.union(*[SOME_COLUMNS if part is None else part for part in parts])


@lru_cache(maxsize=1024)
def cast(origins: Origins, role: str) -> Origins:
    """The same columns after one more step."""
    return frozenset((source, name, after(earlier, role)) for source, name, earlier in origins)


def after(earlier: str, later: str) -> str:
    if later not in STRENGTHS:
        return later
    return earlier if STRENGTHS.get(earlier, len(STRENGTHS)) > STRENGTHS[later] else later


class Escape(Entry):
    """A source's data went into plain Python values, where it cannot be followed."""

    kind = "escape"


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
    is_plain = isinstance(value, PLAIN) or hasattr(type(value), "to_datetime64")
    # What a loop over an array gives, such as a key to select by.
    is_plain = is_plain or _is_numpy_integer(type(value))
    return CONSTANT if is_plain else UNTRACED


def _is_numpy_integer(kind: type) -> bool:
    return kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint"))


def traces_among(values: Iterable[Any]) -> list[Trace]:
    """Of the values, and of the first level of any lists and dictionaries among them."""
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
    """A NumPy scalar takes no weak reference, so the last few are held."""
    if len(_scalars) >= MAX_SCALARS:
        _scalars.clear()
    _scalars[identity(value)] = value, trace


def escape(trace: Trace) -> None:
    if trace.sources <= _escaped:
        return
    for source in trace.sources - _escaped:
        _escaped.add(source)
        journal.count(Escape(source))


def _sweep() -> None:
    """A callback on each reference would cost more, and would swallow the job's Ctrl-C."""
    global _links_before_a_sweep
    for key in list(_links):
        if (link := _links.get(key)) and link[0]() is None and _links.get(key) is link:
            _links.pop(key, None)
    _links_before_a_sweep = MIN_LINKS_TO_SWEEP + 2 * len(_links)
