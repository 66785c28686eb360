"""The rules for how pandas merges, concatenates and groups."""

from __future__ import annotations

from typing import Any

from ..operations import Again, Call, Plan, listed, unknown
from ..traces import (
    AGGREGATION,
    GROUP_BY,
    IDENTITY,
    NOTHING,
    TRANSFORMATION,
    UNTRACED,
    WINDOW,
    Columns,
    Origins,
    Trace,
    known_trace,
    mixed,
    stacked,
    table_level,
    trace_of,
)
from .frames import joined, shared_key
from .pandas_rules import ACROSS, as_frame, is_label, names_of


def merged(call: Call) -> Plan:
    given = call.arguments
    frames = call.subject, given.get("right", given.get("other"))
    if not hasattr(frames[1], "iloc"):
        return unknown(call)
    left, right = (as_frame(frame, trace_of(frame)) for frame in frames)
    ours, theirs = (names_of(frame) for frame in frames)
    keys = _keys(given, frames, [name for name in ours if name in theirs])
    if not all(key is None or is_label(key) for key in (*keys[0], *keys[1])):
        return unknown(call)
    by_index = "other" in given or given.get("left_index") or given.get("right_index")
    shared = [] if by_index else [a for a, b in zip(*keys) if a == b]
    suffixes: Any = given.get("suffixes")
    if not isinstance(suffixes, (list, tuple)):
        suffixes = given["lsuffix"], given["rsuffix"]
    columns: Columns = {name: left.columns.get(name) for name in keys[0]}
    for trace, names, others, suffix in zip(
        (left, right), (ours, theirs), (theirs, ours), suffixes
    ):
        for name in names:
            is_suffixed = isinstance(suffix, str) and name in others and name not in shared
            columns[f"{name}{suffix}" if is_suffixed else name] = trace.columns.get(name)
    for name in shared:
        columns.update(shared_key(left, right, (name, name), given.get("how", "left")))
    named = (
        [name for name in keys[0] if name is not None],
        [name for name in keys[1] if name is not None],
    )
    return joined(left, right, columns, named)


def _keys(given: dict[str, Any], frames: Any, common: list[Any]) -> tuple[list[Any], list[Any]]:
    on = listed(given["on"])
    if given.get("how") == "cross":
        return [], []
    if "other" in given:
        return on or list(frames[0].index.names), list(frames[1].index.names)
    left, right = (
        list(frame.index.names)
        if given[f"{side}_index"]
        else listed(given[f"{side}_on"]) or on or common
        for side, frame in zip(("left", "right"), frames)
    )
    return left, right


def concatenated(call: Call) -> Plan:
    given = call.arguments
    parts = given["op"].objs if "op" in given else given["objs"]
    if not isinstance(parts, (list, tuple, dict)):
        return UNTRACED if "again" in given else Again
    frames = [
        part for part in (parts.values() if type(parts) is dict else parts) if part is not None
    ]
    traces = [
        as_frame(frame, trace_of(frame)).with_values(trace_of(frame).values) for frame in frames
    ]
    if given["axis"] in ACROSS and (given["keys"] is not None or given["ignore_index"]):
        return table_level(traces)
    names = [[*names_of(frame), *frame.index.names] for frame in frames]
    return stacked(traces, names)


def group_selected(call: Call) -> Plan:
    key = call.arguments.get("key", call.arguments.get("attr"))
    return call.this.with_values(call.this.columns.get(key)) if is_label(key) else call.this


def aggregated(call: Call) -> Plan:
    this, keys = call.this, _group_keys(call)
    if keys is None:
        return unknown(call)
    is_of_one_column = call.subject.ndim == 1
    named = {} if call.arguments.get("func") else dict(call.arguments.get("kwargs") or {})

    def origins(name: Any) -> Origins | None:
        if is_of_one_column:
            return this.values
        if name in named:
            return this.columns.get(getattr(named[name], "column", None) or named[name][0])
        return this.columns.get(name[0] if type(name) is tuple else name)

    def finish(result: Any) -> Trace:
        names = names_of(result) if result.ndim == 2 else []
        columns = {name: mixed([origins(name)], AGGREGATION) for name in names}
        values = mixed([this.values], AGGREGATION) if is_of_one_column else None
        return _by_group(this, keys, columns, values)

    return finish


def counted(call: Call) -> Plan:
    keys = _group_keys(call)
    return unknown(call) if keys is None else _by_group(call.this, keys, {"size": NOTHING}, NOTHING)


def windowed(call: Call) -> Plan:
    """Trace `transform`, `cumsum` and the like, which give each row a value from its group."""
    keys = _group_keys(call)
    if keys is None or call.subject.ndim == 2:
        return unknown(call)
    parts = [mixed([call.this.values], TRANSFORMATION), mixed(list(keys.values()), WINDOW)]
    return call.this.with_values(mixed(parts, IDENTITY))


def grouped(call: Call) -> Plan:
    return call.this.with_sources_of(unknown(call))


def _group_keys(call: Call) -> Columns | None:
    keys: Columns = {}
    for key in listed(call.subject.keys):
        if is_label(key):
            keys[key] = call.this.columns.get(key)
        elif series := known_trace(key):
            keys[getattr(key, "name", None)] = series.values
        else:
            return None
    return keys or None


def _by_group(this: Trace, keys: Columns, columns: Columns, values: Origins | None) -> Trace:
    trace = Trace(this.sources, {**columns, **keys}, this.indirect, values)
    return trace.with_indirect(trace.origins_of(keys), GROUP_BY)
