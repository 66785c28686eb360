"""The rules for how pandas' operations move columns.

A rule that cannot be sure falls back on `unknown`. A trace may name more columns than its frame
has. That makes selecting free, and it is how a column that has moved into the index is found again.
"""

from __future__ import annotations

import dis
import re
from contextlib import suppress
from enum import Enum
from types import FunctionType
from typing import Any
from weakref import ref

from ..natives import variables_seen_by
from ..operations import Again, Call, Plan, Rule, StepByStep, listed, unknown
from ..own_code import original_code
from ..traces import (
    AGGREGATION,
    CONDITIONAL,
    CONSTANT,
    FILTER,
    GROUP_BY,
    IDENTITY,
    NOTHING,
    TRANSFORMATION,
    UNTRACED,
    WINDOW,
    Columns,
    Origins,
    Trace,
    cached,
    cast,
    known_trace,
    mixed,
    stacked,
    table_level,
    trace_of,
    traces_among,
)
from .frames import joined, shared_key

ACROSS = (1, "columns")
LABELS = (str, int, tuple)
LITERAL_COLLECTIONS = (list, set, tuple, Enum)
TAKE_LOOKUPS = {"func", "arg", "values", "to_replace"}
"""`map`, `isin` and `replace` may be given what the job took out of another input."""
LOOKED_UP = UNTRACED.with_values(NOTHING)
QUERY_WORD = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`|(@?)([^\W\d]\w*)""")
PICKS_BY_DOT = ("LOAD_ATTR", "LOAD_METHOD")
LOOKUPS = (dict, list, set)


def looks_things_up(function: object) -> bool:
    """Whether it names an outer collection or frame, which may hold another input's data."""
    if type(function) is not FunctionType:
        return False
    outside = [function.__globals__.get(name) for name in original_code(function).co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            outside.append(cell.cell_contents)
    return any(type(value) in LOOKUPS or known_trace(value) for value in outside)


def names_picked_by(function: object) -> set[str] | None:
    """Read from bytecode the names that a function uses as `row["name"]` or `row.name`.

    Return None if it uses the row in any other way.
    """
    if type(function) is not FunctionType or looks_things_up(function):
        return None
    code = original_code(function)
    if not code.co_argcount or code.co_varnames[0] in code.co_cellvars:
        return None
    row = code.co_varnames[0]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names = set()
    for step, key, then in zip(steps, steps[1:], [*steps[2:], steps[-1]]):
        # From 3.13 one instruction may name two variables.
        variables = step.argval if type(step.argval) is tuple else (step.argval,)
        if "FAST" not in step.opname or row not in variables:
            continue
        is_subscript = then.opname == "BINARY_SUBSCR" or then.argrepr == "[]"
        is_picked = key.opname in PICKS_BY_DOT or (key.opname == "LOAD_CONST" and is_subscript)
        if not is_picked or row in variables[:-1] or "LOAD" not in step.opname:
            return None
        names.add(key.argval)
    return names


def names_of(frame: Any) -> list[Any]:
    names: list[Any] = frame.columns.tolist() if frame.ndim == 2 else [frame.name]
    return names


def as_frame(subject: Any, trace: Trace) -> Trace:
    if subject.ndim == 2:
        return trace
    return trace.with_columns({**trace.columns, subject.name: trace.values})


def indirect_from(argument: str, role: str) -> Rule:
    def rule(call: Call) -> Plan:
        this = call.this
        if call.subject.ndim == 1:
            return this.with_indirect(this.values, role)
        names = listed(call.arguments.get(argument)) or names_of(call.subject)
        return this.with_indirect(this.origins_of(filter(is_label, names)), role)

    return rule


def selected(call: Call) -> Plan:
    key = call.arguments["key"]
    if type(key) is not str and type(key) is not int:
        return _masked(call.this, key)
    return call.this if call.subject.ndim == 1 else _column(call.this, key)


@cached
def _column(this: Trace, name: Any) -> Trace:
    return this.with_values(this.columns.get(name))


def indexed(call: Call) -> Plan:
    """Trace `loc`, `iloc`, `at` and `iat`."""
    key = call.arguments["key"]
    rows, column = key if type(key) is tuple and len(key) == 2 else (key, None)
    trace = _masked(call.this, rows)
    if call.subject.ndim == 1:
        return trace
    if type(column) is str:
        return _column(trace, column)
    # A row, or a column picked by position: its labels and its values are not the frame's.
    return lambda result: trace if getattr(result, "ndim", 0) == 2 else _as_a_whole(trace)


@cached
def _as_a_whole(trace: Trace) -> Trace:
    return table_level([trace])


def _masked(this: Trace, key: Any) -> Trace:
    if mask := known_trace(key):
        return _filtered(this, mask)
    if type(key) is slice or type(key) is int:
        return this
    if getattr(key, "dtype", None) == "bool":
        return _filtered(this, UNTRACED)
    return this.with_indirect(None, FILTER) if callable(key) else this


@cached
def _filtered(this: Trace, mask: Trace) -> Trace:
    return this.with_sources_of(mask).with_indirect(mask.values, FILTER)


def queried(call: Call) -> Plan:
    trace, names = call.this, []
    for quoted, is_variable, word in QUERY_WORD.findall(call.arguments["expr"]):
        if is_variable:
            variables = {**call.caller.f_globals, **variables_seen_by(call.caller)}
            trace = _masked(trace, variables.get(word))
        else:
            names.append(quoted or word)
    present = set(names_of(call.subject))
    return trace.with_indirect(trace.origins_of(present.intersection(names)), FILTER)


@cached
def _with_column(this: Trace, name: Any, value: Trace) -> Trace:
    origins = value.values
    if origins is not None and value.indirect is not this.indirect:
        origins |= cast(value.indirect - this.indirect, CONDITIONAL)
    return Trace(this.sources | value.sources, {**this.columns, name: origins}, this.indirect)


def set_item(call: Call) -> Plan:
    key = call.arguments.get("key", call.arguments.get("column"))
    this, value = call.this, trace_of(call.arguments["value"])
    if call.subject.ndim == 2 and is_label(key):
        return _with_column(this, key, value)
    if call.subject.ndim == 2 and type(key) is list and all(type(name) is str for name in key):
        return _with_columns(this, key, call.arguments["value"])
    return table_level([this, value, trace_of(key)])


def _with_columns(this: Trace, names: list[str], given: Any) -> Trace:
    """Assign a frame's columns, by position."""
    value = trace_of(given)
    theirs = names_of(given) if hasattr(given, "iloc") and given.ndim == 2 else []
    if len(theirs) != len(names):
        return this.with_columns({**this.columns, **dict.fromkeys(names)}).with_sources_of(value)
    for name, source in zip(names, theirs):
        this = _with_column(this, name, _column(value, source))
    return this


def set_cells(call: Call) -> Plan:
    key, this, value = call.arguments["key"], call.this, trace_of(call.arguments["value"])
    if call.subject.ndim == 1 or type(key) is not tuple or type(key[-1]) is not str:
        return table_level([this, value, *traces_among([key])])
    rows, name = key[0], key[-1]
    mask = known_trace(rows)
    if mask is None and type(rows) is not slice:
        # Cell by cell, with a value that the job worked out in plain Python.
        return _with_column(this, name, table_level([value, UNTRACED]))
    old = this.columns.get(name) if name in call.subject.columns else NOTHING
    condition = mixed([mask.values], CONDITIONAL) if mask else NOTHING
    origins = mixed([mixed([old, value.values], TRANSFORMATION), condition], IDENTITY)
    return _with_column(this.with_sources_of(mask or this), name, value.with_values(origins))


def assigned(call: Call) -> Plan:
    trace = call.this
    for name, value in call.arguments["kwargs"].items():
        if callable(value):
            return StepByStep(call)
        trace = _with_column(trace, name, trace_of(value))
    return trace


def renamed(call: Call) -> Plan:
    """Trace `rename` from its mapping where possible, since listing a frame's columns is slow."""
    this = call.this
    mapping: Any = call.arguments.get("columns")
    is_simple = type(mapping) is dict and call.arguments["level"] is None
    if not is_simple or not this.columns.keys().isdisjoint(mapping.values()):
        return relabelled(call)
    return _with_new_names(this, *mapping.items())


@cached
def _with_new_names(this: Trace, *pairs: tuple[Any, Any]) -> Trace:
    moved = {new: this.columns[old] for old, new in pairs if old in this.columns}
    return this.with_columns({**this.columns, **moved})


def relabelled(call: Call) -> Plan:
    """Pair old and new column names by position."""
    this = call.this
    if call.subject.ndim == 1:
        return this
    before = names_of(call.subject)
    origins = [this.columns.get(name) for name in before]
    frame = ref(call.subject)

    def finish(result: Any) -> Trace:
        after = names_of(frame() if result is None else result)
        return this.with_columns({**this.columns, **dict(zip(after, origins))})

    return finish if len(set(before)) == len(before) else unknown(call)


def made_a_frame(call: Call) -> Plan:
    """Trace `reset_index` and `to_frame`, which put a Series in the last column."""
    this = call.this
    if call.subject.ndim == 2:
        return this

    def finish(result: Any) -> Trace:
        if getattr(result, "ndim", 1) == 1:
            return this
        return this.with_columns({**this.columns, result.columns[-1]: this.values})

    return finish


def constructed(call: Call) -> Plan:
    data = call.arguments["data"]
    if type(data) is dict and len(data) <= 1000 and call.arguments["columns"] is None:
        trace = table_level([])
        for name, value in data.items():
            trace = _with_column(trace, name, trace_of(value))
        return trace
    if hasattr(data, "iloc") and call.arguments["columns"] is None:
        return as_frame(data, trace_of(data))
    return table_level([trace_of(data), *traces_among([data])])


def transformed(call: Call) -> Plan:
    """Derive each value from the same column, and from any other Series that is given."""
    this, arguments = call.this, call.arguments
    others = traces_among([value for value in arguments.values() if value is not call.subject])
    other = arguments.get("other", arguments.get("values"))
    if other is not None and not isinstance(other, LITERAL_COLLECTIONS):
        others.append(trace_of(other))
    if call.subject.ndim == 2:
        return _each_column(call, others)
    for name in arguments.keys() & TAKE_LOOKUPS:
        if type(arguments[name]) in LOOKUPS or looks_things_up(arguments[name]):
            others.append(LOOKED_UP)
    for each in others or [CONSTANT]:
        this = _combined(this, each, TRANSFORMATION)
    return lambda result: this if getattr(result, "ndim", 1) < 2 else _as_a_whole(this)


def operated(call: Call) -> Plan:
    """Trace an operator: a faster form of `transformed`."""
    this, other = call.this, trace_of(call.arguments["other"])
    if this.values is None or other.values is None or call.subject.ndim == 2:
        return transformed(call)
    return _combined(this, other, TRANSFORMATION)


@cached
def _combined(this: Trace, other: Trace, role: str) -> Trace:
    return this.with_sources_of(other).with_values(mixed([this.values, other.values], role))


def reduced(call: Call) -> Plan:
    if call.subject.ndim == 2:
        return table_level([call.this])
    return _combined(call.this, CONSTANT, AGGREGATION)


def _each_column(call: Call, others: list[Trace]) -> Plan:
    arguments = call.arguments
    if arguments.get("axis") in ACROSS or any(o.sources for o in others):
        return table_level([call.this, *others])
    named = next((arguments[k] for k in ("dtype", "value", "decimals") if k in arguments), None)
    columns = {
        name: origins and cast(origins, TRANSFORMATION)
        for name, origins in call.this.columns.items()
        if type(named) is not dict or name in named
    }
    return call.this.with_columns({**call.this.columns, **columns})


def applied(call: Call) -> Plan:
    """Trace `apply`. A function of a row may use any of it, unless it only picks by name."""
    if call.subject.ndim == 1:
        return transformed(call)
    given, anyhow = call.arguments, unknown(call)
    is_by_row = given.get("axis") in ACROSS and not (given.get("args") or given.get("kwargs"))
    picked = names_picked_by(given.get("func")) if is_by_row else None
    if not picked or not picked.issubset(names_of(call.subject)):
        return anyhow
    origins = mixed([call.this.columns.get(name) for name in picked], TRANSFORMATION)
    trace = call.this.with_values(origins)
    return lambda result: trace if getattr(result, "ndim", 2) == 1 else anyhow


def converted(call: Call) -> Plan:
    """Trace `to_datetime` and the like."""
    return call.this.with_values(mixed([call.this.values], TRANSFORMATION))


def is_label(key: object) -> bool:
    return isinstance(key, LABELS)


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
    sides = (left, ours, theirs), (right, theirs, ours)
    for (trace, names, others), suffix in zip(sides, suffixes):
        for name in names:
            is_suffixed = isinstance(suffix, str) and name in others and name not in shared
            columns[f"{name}{suffix}" if is_suffixed else name] = trace.columns.get(name)
    for name in shared:
        columns.update(shared_key(left, right, (name, name), given.get("how", "left")))
    our_keys, their_keys = ([name for name in side if name is not None] for side in keys)
    return joined(left, right, columns, (our_keys, their_keys))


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
    parts = parts.values() if type(parts) is dict else parts
    frames = [part for part in parts if part is not None]
    traces = [as_frame(each, trace_of(each)).with_values(trace_of(each).values) for each in frames]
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
