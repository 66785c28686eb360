"""Watches pandas: assigns a rule to each function, and traces its readers and writers."""

from __future__ import annotations

import sys
from operator import attrgetter
from types import FunctionType
from typing import Any

from .. import files
from ..operations import (
    Call,
    Plan,
    StepByStep,
    by_name,
    listed,
    unknown,
    watch_class,
    watch_function,
)
from ..traces import FILTER, SORT, UNTRACED, Trace, table_level
from . import frames
from . import pandas_rules as rules

SOURCES = ("filepath_or_buffer", "path", "path_or_buf", "path_or_buffer", "io")
TARGETS = ("path_or_buf", "path", "excel_writer", "path_or_buffer")
READERS = "csv table fwf parquet json excel feather orc pickle stata sas xml"
MUTATORS = ("__setitem__", "__init__", "_set_axis", "insert", "update", "isetitem")
REDUCTIONS = "sum mean median min max std var count nunique prod sem skew quantile any all"
OPERATORS = "add sub mul truediv floordiv mod pow and or xor"


def describe(frame: Any) -> tuple[dict[Any, str], int | None]:
    if not hasattr(frame, "iloc"):
        return {}, None
    types = frame.dtypes.tolist() if frame.ndim == 2 else [frame.dtype]
    return dict(zip(rules.names_of(frame), map(str, types))), len(frame)


def _nulls_in(frame: Any) -> dict[Any, int]:
    """Count each column's nulls. pandas' own `count` takes over three times as long."""
    names, count = rules.names_of(frame), sys.modules["numpy"].count_nonzero
    columns = (frame.iloc[:, place] for place in range(len(names))) if frame.ndim == 2 else [frame]
    return {name: int(count(column.array.isna())) for name, column in zip(names, columns)}


def _as_written(call: Call) -> tuple[dict[Any, str], int | None, Trace, files.Nulls]:
    frame, given = call.subject, call.arguments
    schema, rows = describe(frame)
    if given.get("columns") is not None:
        schema = {name: schema[name] for name in given["columns"] if name in schema}
    if given.get("index") is not False:
        levels = [frame.index] if frame.index.nlevels == 1 else frame.index.levels
        named = {level.name: str(level.dtype) for level in levels if level.name is not None}
        schema = {**named, **schema}
    trace = rules.as_frame(frame, call.this)
    nulls = {name: count for name, count in _nulls_in(frame).items() if name in schema}
    if aliases := [name for name in listed(given.get("header")) if isinstance(name, str)]:
        renamed = dict(zip(reversed(schema), reversed(aliases)))
        trace = trace.with_columns({renamed.get(n, n): trace.columns.get(n) for n in schema})
        schema = {renamed.get(name, name): kind for name, kind in schema.items()}
        nulls = {renamed.get(name, name): count for name, count in nulls.items()}
    return schema, rows, trace, nulls


def _read(call: Call) -> Plan:
    location = frames.location_in(call, SOURCES)
    return lambda result: files.read(location, *describe(result))


_written_to_file = frames.writing_file(TARGETS, _as_written)


def _written_to_table(call: Call) -> Plan:
    return frames.writing_table(*_as_written(call))


def _chunk_read(call: Call) -> Plan:
    location = next(iter(call.this.sources - UNTRACED.sources), None)
    return lambda chunk: files.read(location, *describe(chunk))


def _ufunc_applied(call: Call) -> Plan:
    if call.arguments["method"] != "__call__":
        return unknown(call)
    inputs = [value for value in call.arguments["inputs"] if value is not call.subject]
    call.arguments = {"self": call.subject, "other": inputs[0] if inputs else None, "all": inputs}
    return rules.transformed(call)


def _reshaped(call: Call) -> Plan:
    return table_level([call.this])


FRAME_RULES = by_name(
    (frames.same, "copy head tail sample take drop filter select_dtypes sort_index set_index"),
    (frames.same, "rename_axis convert_dtypes infer_objects explode __copy__ __deepcopy__"),
    (frames.same, "values to_numpy __array__ __iter__ __getstate__"),
    (rules.selected, "get"),
    (rules.queried, "query"),
    (rules.indirect_from("subset", FILTER), "dropna drop_duplicates"),
    (rules.indirect_from("columns", FILTER), "nlargest nsmallest"),
    (rules.indirect_from("by", SORT), "sort_values"),
    (rules.set_item, "__setitem__ insert"),
    (rules.assigned, "assign"),
    (rules.renamed, "rename"),
    (rules.relabelled, "set_axis add_prefix add_suffix"),
    (rules.made_a_frame, "reset_index to_frame"),
    (rules.applied, "apply map transform"),
    (StepByStep, "pipe"),
    (rules.reduced, REDUCTIONS),
    (rules.transformed, "astype fillna ffill bfill replace round abs clip"),
    (rules.transformed, "isin between where mask shift diff cumsum cummax cummin pct_change rank"),
    (rules.transformed, "add sub mul div truediv floordiv mod pow eq ne lt le gt ge combine_first"),
    (rules.transformed, "isna notna isnull notnull __neg__ __invert__ __abs__"),
    (rules.operated, "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"),
    (rules.operated, " ".join(f"__{op}__ __r{op}__ __i{op}__" for op in OPERATORS.split())),
    (_ufunc_applied, "__array_ufunc__"),
    (_reshaped, "T"),
    (rules.merged, "merge join"),
    (rules.grouped, "groupby"),
    (_written_to_file, "to_csv to_parquet to_json to_excel to_feather to_orc to_pickle to_xml"),
    (_written_to_table, "to_sql"),
    (None, "info memory_usage keys equals"),
)
GROUP_RULES = by_name(
    (rules.group_selected, "__getitem__ __getattr__"),
    (rules.aggregated, f"agg aggregate first last {REDUCTIONS}"),
    (rules.counted, "size"),
    (rules.windowed, "transform cumsum cummax cummin shift diff rank ffill bfill pct_change"),
    (frames.same, "__iter__ get_group head tail"),
    (StepByStep, "pipe"),
)


def watch(pandas: Any) -> None:
    _watch_functions(pandas)
    frame = pandas.DataFrame
    watch_function("pandas.DataFrame", frame.__init__, rules.constructed, mutates=True)
    _watch_columns(pandas)
    for kind in (frame, pandas.Series):
        watch_class("pandas", kind, FRAME_RULES, mutators=MUTATORS)
    core = pandas.core
    for kind in (core.groupby.DataFrameGroupBy, core.groupby.SeriesGroupBy):
        watch_class("pandas", kind, GROUP_RULES)
    for kind in (core.window.Rolling, core.window.Expanding, core.window.ExponentialMovingWindow):
        watch_class("pandas", kind, {"__getitem__": unknown})
    watch_class("pandas", core.resample.Resampler, {"__getitem__": unknown})
    reader = sys.modules["pandas.io.parsers.readers"].TextFileReader
    watch_class("pandas", reader, by_name((_chunk_read, "__next__ get_chunk read")), None)
    _watch_accessors(core)


def _watch_functions(pandas: Any) -> None:
    for name in (f"read_{kind}" for kind in READERS.split()):
        # `concat(map(read_csv, files))` calls the reader from inside pandas.
        watch_function(f"pandas.{name}", getattr(pandas, name), _read, even_inside=True)
    functions = by_name(
        (frames.reading_query(describe), "read_sql read_sql_query read_sql_table"),
        (rules.merged, "merge"),
        (rules.concatenated, "concat"),
        (rules.converted, "to_datetime to_numeric to_timedelta cut qcut"),
        (unknown, "merge_asof merge_ordered pivot pivot_table melt crosstab get_dummies"),
    )
    for name, rule in functions.items():
        watch_function(f"pandas.{name}", getattr(pandas, name), rule)


def _watch_columns(pandas: Any) -> None:
    """Watch columns being read and set.

    pandas itself often calls `__getattr__` and a Series' `_set_axis`, so neither is probed.
    """
    frame = pandas.DataFrame
    for kind in (frame, pandas.Series):
        name = f"pandas.{kind.__name__}.__getitem__"
        watch_function(name, kind.__getitem__, rules.selected, also_through=kind.__getattr__)
    name, by_dot = "pandas.DataFrame.__setitem__", frame.__setattr__
    watch_function(name, frame.__setitem__, rules.set_item, mutates=True, also_through=by_dot)
    shared = frame._set_axis
    frame._set_axis = FunctionType(shared.__code__.replace(), shared.__globals__)
    name = "pandas.DataFrame.columns"
    watch_function(name, frame._set_axis, rules.relabelled, mutates=True, callers_between=1)


def _watch_accessors(core: Any) -> None:
    cells = {"__getitem__": rules.indexed, "__setitem__": rules.set_cells}
    for name in ("_LocIndexer", "_iLocIndexer", "_AtIndexer", "_iAtIndexer"):
        kind = getattr(core.indexing, name)
        watch_class("pandas", kind, cells, None, mutators=MUTATORS, subject=attrgetter("obj"))
    strings = core.strings.accessor.StringMethods
    slicing = {"__getitem__": rules.transformed}
    watch_class("pandas", strings, slicing, rules.transformed, subject=attrgetter("_orig"))
    times = core.indexes.accessors.Properties
    for method in (times._delegate_property_get, times._delegate_method):
        watch_function(
            "pandas.Series.dt", method, rules.transformed, subject=_series_of, callers_between=1
        )


def _series_of(accessor: Any) -> Any:
    return accessor._parent if accessor.orig is None else accessor.orig
