"""Watches polars, and traces how it moves columns, eagerly or lazily.

Asking a LazyFrame for its columns could read files or run the job's code. So a trace here names
exactly its frame's columns, or else none.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from os import PathLike
from os.path import isdir, isfile
from typing import Any

from .. import files
from ..journal import reraise_job_error
from ..operations import (
    Again,
    Call,
    Plan,
    Rule,
    StepByStep,
    by_name,
    listed,
    unknown,
    watch_class,
    watch_function,
)
from ..traces import (
    AGGREGATION,
    FILTER,
    GROUP_BY,
    IDENTITY,
    NOTHING,
    SORT,
    TRANSFORMATION,
    UNTRACED,
    Columns,
    Origins,
    Trace,
    follow,
    known_or_placeholder,
    known_trace,
    mixed,
    stacked,
    table_level,
    trace_of,
    traces_among,
)
from . import frames

Output = tuple[Any, "Origins | None"]

TARGETS = ("file", "path", "workbook", "target")
OPERATORS = "add sub mul truediv floordiv mod pow and or eq ne lt le gt ge invert"
SCHEMA_OPTIONS = (
    "separator",
    "has_header",
    "new_columns",
    "skip_rows",
    "skip_lines",
    "comment_prefix",
    "quote_char",
    "encoding",
    "hive_partitioning",
)


def _expressions(call: Call, *arguments: str) -> Iterator[tuple[str | None, Any]]:
    for argument in arguments:
        given = call.arguments.get(argument)
        if isinstance(given, dict):
            yield from given.items()
        else:
            yield from ((None, each) for item in listed(given) for each in listed(item))


def _output(this: Trace, name: str | None, expression: Any, role: str) -> Output:
    """Name and trace an expression. The name is None if it may stand for several columns."""
    if isinstance(expression, str):
        is_pattern = expression == "*" or expression.startswith("^")
        return None if is_pattern else name or expression, this.columns.get(expression)
    if type(expression).__name__ == "Series":
        return name or expression.name, None
    if not hasattr(expression, "meta"):
        return name, NOTHING if isinstance(expression, (int, float)) else None
    meta = expression.meta
    if meta.has_multiple_outputs():
        return None, None
    role = IDENTITY if meta.undo_aliases().meta.is_column() and role != AGGREGATION else role
    origins = mixed([this.columns.get(root) for root in meta.root_names()], role)
    return name or meta.output_name(raise_if_undetermined=False), origins


def _outputs(call: Call, role: str, *arguments: str) -> Columns:
    return dict(_output(call.this, *each, role) for each in _expressions(call, *arguments))


def _used(call: Call, *arguments: str) -> Origins:
    outputs = [_output(call.this, *each, IDENTITY) for each in _expressions(call, *arguments)]
    return known_or_placeholder(origins for _, origins in outputs)


def projected(*, keeps_the_rest: bool) -> Rule:
    def rule(call: Call) -> Plan:
        columns = _outputs(call, TRANSFORMATION, "exprs", "named_exprs")
        trace = call.this.with_sources_of(unknown(call))
        if None in columns:
            return trace.with_columns({})
        if keeps_the_rest and not trace.columns:
            return trace
        return trace.with_columns({**trace.columns, **columns} if keeps_the_rest else columns)

    return rule


def with_indirect(role: str, *arguments: str) -> Rule:
    def rule(call: Call) -> Plan:
        this = call.this
        used = _used(call, *arguments) | this.origins_of(call.arguments.get("constraints", ()))
        if "subset" in arguments and call.arguments["subset"] is None:
            used = this.origins_of(this.columns)
        return this.with_indirect(used, role)

    return rule


def dropped(call: Call) -> Plan:
    gone = _outputs(call, IDENTITY, "columns")
    kept = {name: origins for name, origins in call.this.columns.items() if name not in gone}
    return unknown(call) if None in gone else call.this.with_columns(kept)


def renamed(call: Call) -> Plan:
    mapping, this = call.arguments["mapping"], call.this
    if not isinstance(mapping, dict):
        return unknown(call)
    return this.with_columns({mapping.get(name, name): o for name, o in this.columns.items()})


def recast(call: Call) -> Plan:
    this, named = call.this, call.arguments.get("dtypes")
    is_by_name = isinstance(named, dict) and all(isinstance(name, str) for name in named)
    if hasattr(call.arguments.get("value"), "meta") or not this.columns:
        return unknown(call)
    changed = named if isinstance(named, dict) and is_by_name else this.columns
    recast = {name: mixed([this.columns.get(name)], TRANSFORMATION) for name in changed}
    return this.with_columns({**this.columns, **recast})


def _joined(call: Call) -> Plan:
    given, left, right = call.arguments, call.this, trace_of(call.arguments["other"])
    how = given["how"]
    keys = [
        listed(given["on"] if given[side] is None else given[side])
        for side in ("left_on", "right_on")
    ]
    are_names = all(isinstance(key, str) for key in keys[0] + keys[1])
    if not (are_names and left.columns and right.columns) or how == "right":
        return unknown(call)
    columns = dict(left.columns)
    coalesces = how != "full" if given.get("coalesce") is None else given["coalesce"]
    for name, origins in right.columns.items() if how not in ("semi", "anti") else ():
        if not (coalesces and name in keys[1]):
            columns[name + given["suffix"] if name in left.columns else name] = origins
    for pair in zip(*keys) if coalesces else ():
        columns.update(frames.shared_key(left, right, pair, how))
    return frames.joined(left, right, columns, (keys[0], keys[1]))


def concatenated(call: Call) -> Plan:
    given = call.arguments
    parts = given.get("elems", given.get("items", [call.subject, given.get("other")]))
    if not isinstance(parts, (list, tuple)):
        return UNTRACED if "again" in given else Again
    if any(hasattr(part, "meta") for part in parts):
        return None
    traces = [trace_of(part) for part in parts]
    if not all(trace.columns for trace in traces) or "align" in given.get("how", ""):
        return table_level(traces)
    return stacked(traces, [trace.columns for trace in traces])


class Grouping(Trace):
    __slots__ = ("keys",)
    keys: Columns


def grouped(call: Call) -> Plan:
    this = call.this
    grouping = Grouping(this.sources, this.columns, this.indirect)
    grouping.keys = _outputs(call, TRANSFORMATION, "by", "named_by")
    return grouping


def aggregated(call: Call) -> Plan:
    this = call.this
    if not isinstance(this, Grouping):
        return unknown(call)
    columns = {**this.keys, **_outputs(call, AGGREGATION, "aggs", "named_aggs")}
    if None in columns:
        return unknown(call)
    trace = this.with_columns(columns)
    return trace.with_indirect(trace.origins_of(this.keys), GROUP_BY)


def converted(call: Call) -> Plan:
    """Trace a frame that came from pandas, whose traces may name more columns than there are."""
    data: Any = call.arguments.get("data")
    trace = trace_of(data).with_sources_of(table_level(traces_among(call.arguments.values())))
    return trace.with_only(data.columns) if hasattr(data, "iloc") else table_level([trace])


def collected(call: Call) -> Plan:
    given = call.arguments["lazy_frames"]
    traces = [trace_of(frame) for frame in given] if isinstance(given, (list, tuple)) else []

    def finish(results: Any) -> None:
        for frame, trace in zip(listed(results), traces):
            follow(frame, trace)

    return finish


def describe(frame: Any) -> tuple[dict[Any, str], int | None]:
    if hasattr(frame, "height"):
        return {name: str(kind) for name, kind in frame.schema.items()}, frame.height
    return dict.fromkeys((known_trace(frame) or UNTRACED).columns, ""), None


def _read(call: Call) -> Plan:
    locations = [files.location_of(source) for source in listed(call.arguments.get("source"))]
    return lambda frame: files.read_all(locations, *describe(frame))


def _scanned(scan: Callable[..., Any]) -> Rule:
    def rule(call: Call) -> Plan:
        given = call.arguments
        locations = [files.location_of(source) for source in listed(given["source"])]
        are_local = all(isinstance(source, (str, PathLike)) for source in listed(given["source"]))
        are_local &= all(location and "://" not in location for location in locations)
        options = {name: given[name] for name in SCHEMA_OPTIONS if name in given}
        if not are_local or given.get("with_column_names") or given.get("schema"):
            return lambda _: files.read_all(locations, {}, None)
        return lambda _: files.read_all(locations, _peek(scan, locations[0], options), None)

    return rule


def _peek(scan: Callable[..., Any], path: Any, options: dict[str, Any]) -> dict[Any, str]:
    """Read a schema by a scan of our own, since the job's scan would cache it."""
    if not (isfile(path) or isdir(path) or "*" in path):
        return {}
    try:
        return {name: str(kind) for name, kind in scan(path, **options).collect_schema().items()}
    except (OSError, sys.modules["polars"].exceptions.PolarsError) as error:
        reraise_job_error(error)
        return {}


def _written_to_table(call: Call) -> Plan:
    return frames.writing_table(*describe(call.subject), call.this)


_written_to_file = frames.writing_file(TARGETS, lambda call: (*describe(call.subject), call.this))
FRAME_RULES = by_name(
    (frames.same, "lazy collect clone cache rechunk to_pandas"),
    (frames.same, "head tail limit slice sample reverse"),
    (projected(keeps_the_rest=False), "select select_seq"),
    (projected(keeps_the_rest=True), "with_columns with_columns_seq"),
    (with_indirect(FILTER, "predicates"), "filter remove"),
    (with_indirect(FILTER, "subset"), "unique drop_nulls drop_nans"),
    (with_indirect(SORT, "by", "more_by"), "sort top_k bottom_k"),
    (dropped, "drop"),
    (renamed, "rename"),
    (recast, "cast fill_null fill_nan"),
    (_joined, "join"),
    (concatenated, "vstack extend"),
    (grouped, "group_by"),
    (StepByStep, "pipe"),
    (unknown, "__getitem__ __setitem__ __iter__ __array__ __getstate__ __arrow_c_stream__"),
    (_written_to_file, "write_csv write_parquet write_json write_ndjson"),
    (_written_to_file, "write_ipc write_avro write_excel write_delta"),
    (_written_to_file, "sink_csv sink_parquet sink_ndjson sink_ipc"),
    (_written_to_table, "write_database"),
    (None, "collect_schema explain is_empty estimated_size"),
)
MUTATORS = ("extend", "insert_column", "replace_column", "drop_in_place", "__setitem__")


def watch(polars: Any) -> None:
    for name in ("csv", "parquet", "json", "ndjson", "ipc", "avro", "excel", "delta"):
        watch_function(f"polars.read_{name}", getattr(polars, f"read_{name}"), _read)
    for name in ("csv", "parquet", "ndjson", "ipc"):
        scan = getattr(polars, f"scan_{name}")
        watch_function(f"polars.scan_{name}", scan, _scanned(scan))
    functions = by_name(
        (frames.reading_query(describe), "read_database read_database_uri"),
        (concatenated, "concat"),
        (converted, "from_pandas"),
        (collected, "collect_all"),
    )
    for name, rule in functions.items():
        watch_function(f"polars.{name}", getattr(polars, name), rule)
    watch_function("polars.DataFrame", polars.DataFrame.__init__, converted, mutates=True)
    for kind in (polars.DataFrame, polars.LazyFrame):
        watch_class("polars", kind, FRAME_RULES, mutators=MUTATORS)
    for kind in (polars.dataframe.group_by.GroupBy, polars.lazyframe.group_by.LazyGroupBy):
        watch_class("polars", kind, {"agg": aggregated, "__iter__": unknown, "__next__": unknown})
    watch_class("polars", polars.Expr, dict.fromkeys(f"__{op}__" for op in OPERATORS.split()), None)
