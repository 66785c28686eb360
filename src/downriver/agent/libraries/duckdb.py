"""Watches DuckDB's SQL and relations, and the frames that go in and come out."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .. import files, natives
from ..calls import call_stats
from ..journal import journal
from ..operations import by_name, deliver, listed
from ..statements import Database, Statement, database_at
from ..traces import UNTRACED, Trace, follow, table_level, trace_of, traces_among
from .drivers import Arguments, Keywords, connected, database_of, in_memory

TABLE_WORD = re.compile(r"""(?:\bfrom|\bjoin|\busing|,)\s*"?(\w+)""", re.IGNORECASE)
FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "duckdb", "_duckdb")
GIVEN_FRAME = "given_frame"


class Called(NamedTuple):
    owner: Any
    """The connection or the relation."""
    arguments: tuple[Any, ...]
    """Keywords follow the others, which is their place in all but unusual calls."""
    keywords: dict[str, Any]
    result: Any
    seconds: float
    caller: FrameType


class Session:
    def __init__(self) -> None:
        self.registered: dict[str, Trace] = {}
        self.pending: Statement | None = None


class DefaultConnection:
    """Stands for the one behind the module's own functions."""


Handler = Callable[[Called], None]

_default = DefaultConnection()
_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()


def _database(owner: Any) -> Database:
    return database_of(owner) or in_memory("duckdb", _default)


def _session(owner: Any) -> Session:
    return _sessions.setdefault(owner, Session())


def _as_table(frame: Any) -> Trace:
    trace = trace_of(frame)
    is_lazy = type(frame).__name__ == "LazyFrame"
    names = trace.columns if is_lazy else getattr(frame, "column_names", None) or frame.columns
    return trace.with_only(names)


def _is_frame(value: object) -> bool:
    kind = type(value)
    return kind.__module__.partition(".")[0] in FRAME_LIBRARIES and hasattr(kind, "columns")


def _run(called: Called, sql: str, binds: object = None, frame: Any = None) -> Statement | None:
    statement = _database(called.owner).statement_for(sql)
    if statement is None:
        return None
    if frame is not None:
        statement.reads_frame(GIVEN_FRAME, _as_table(frame))
    elif not statement.inserts_only_rows:
        registered = _session(called.owner).registered
        scopes = natives.variables_seen_by(called.caller), called.caller.f_globals
        for word in set(TABLE_WORD.findall(sql)):
            value = scopes[0].get(word, scopes[1].get(word))
            if word in registered or _is_frame(value):
                statement.reads_frame(word, registered.get(word) or _as_table(value))
    statement.executed(sql, binds, -1, called.seconds)
    return statement


def _connected(called: Called) -> None:
    is_positional = len(called.arguments) > len(called.keywords)
    path = os.fspath(called.arguments[0] if is_positional else called.keywords.get("database", ""))
    if not path or path.startswith(":"):
        database = in_memory("duckdb", called.result if path != ":default:" else _default)
    else:
        name = os.path.basename(path.partition("?")[0]).removeprefix("md:").partition(".")[0]
        database = database_at(dialect="duckdb", database=name, schema="main")
    connected(called.result, database)


def _duplicated(called: Called) -> None:
    connected(called.result, _database(called.owner))


def _executed(called: Called) -> None:
    sql, *rest = called.arguments
    statement = _run(called, getattr(sql, "query", sql), rest[0] if rest else None)
    _session(called.owner).pending = statement


def _executed_many(called: Called) -> None:
    _executed(called._replace(arguments=called.arguments[:1]))


def _fetched_frame(called: Called) -> None:
    statement, frame = _session(called.owner).pending, called.result
    if statement and _is_frame(frame) and type(frame).__name__ != "LazyFrame":
        deliver(frame, statement.result(frame.columns, len(frame)))


def _related(called: Called, trace: Trace) -> None:
    follow(called.result, trace)
    connected(called.result, _database(called.owner))


def _queried(called: Called, sql: Any = None) -> None:
    sql = sql or called.arguments[0]
    statement = _run(called, getattr(sql, "query", sql), called.keywords.get("params"))
    if statement and called.result is not None:
        _related(called, statement.result(called.result.columns, None))


def _opened_table(called: Called) -> None:
    _queried(called, f"SELECT * FROM {called.arguments[0]}")


def _schema(relation: Any) -> dict[str, str]:
    return dict(zip(relation.columns, map(str, relation.types)))


def _read_file(called: Called) -> None:
    locations = [files.location_of(path) for path in listed(called.arguments[0])]
    _related(called, files.read_all(locations, _schema(called.result), None))


def _took_frame(called: Called) -> None:
    _related(called, trace_of(called.arguments[0]))


def _registered(called: Called) -> None:
    name, frame = called.arguments[:2]
    _session(called.owner).registered[name] = _as_table(frame) if _is_frame(frame) else UNTRACED


def _unregistered(called: Called) -> None:
    _session(called.owner).registered.pop(called.arguments[0], None)


def _appended(called: Called) -> None:
    table, frame = called.arguments[:2]
    order = " BY NAME" if called.keywords.get("by_name") else ""
    _run(called, f"INSERT INTO {table}{order} SELECT * FROM {GIVEN_FRAME}", frame=frame)


def _derived(called: Called) -> None:
    _related(called, table_level([trace_of(called.owner), *traces_among(called.arguments)]))


def _materialised(called: Called) -> None:
    deliver(called.result, trace_of(called.owner))


def _wrote_file(called: Called) -> None:
    if location := files.location_of(called.arguments[0]):
        files.write(location, _schema(called.owner), None, trace_of(called.owner))


def _stored(template: str) -> Handler:
    def handler(called: Called) -> None:
        sql = f"{template.format(called.arguments[0])} SELECT * FROM {GIVEN_FRAME}"
        _run(called, sql, frame=called.owner)

    return handler


CONNECTION = by_name(
    (_executed, "execute"),
    (_executed_many, "executemany"),
    (_queried, "sql query from_query"),
    (_opened_table, "table view"),
    (_fetched_frame, "df fetchdf fetch_df fetch_df_chunk pl"),
    (_read_file, "read_csv read_parquet read_json from_csv_auto from_parquet"),
    (_took_frame, "from_df from_arrow"),
    (_registered, "register"),
    (_unregistered, "unregister"),
    (_appended, "append"),
    (_duplicated, "cursor duplicate"),
)
RELATION = by_name(
    (_derived, "filter project select aggregate order sort limit distinct set_alias query"),
    (_derived, "join cross union except_ intersect"),
    (_materialised, "df to_df fetchdf pl arrow to_arrow_table fetchall fetchone fetchnumpy"),
    (_wrote_file, "to_csv write_csv to_parquet write_parquet"),
    (_stored("CREATE TABLE {} AS"), "create to_table"),
    (_stored("CREATE OR REPLACE VIEW {} AS"), "create_view to_view"),
    (_stored("INSERT INTO {}"), "insert_into"),
)


def watch(duckdb: Any) -> None:
    functions = {**CONNECTION, "connect": _connected}
    del functions["df"]
    owners = {
        duckdb: functions,
        duckdb.DuckDBPyConnection: CONNECTION,
        duckdb.DuckDBPyRelation: RELATION,
    }
    for owner, handlers in owners.items():
        for name in handlers.keys() & dir(owner):
            listener = _listener(f"duckdb.{name}", handlers[name], is_method=owner is not duckdb)
            natives.follow(owner, name, listener, introspects="duckdb")


def _listener(name: str, handler: Handler, *, is_method: bool) -> natives.Listener:
    stats = call_stats(name)

    def listener(arguments: Arguments, keywords: Keywords, result: Any, seconds: float) -> None:
        caller = sys._getframe(2)
        if natives.is_in_package(caller, "duckdb"):
            return
        stats.seconds = (stats.seconds or 0) + seconds
        journal.count(stats)
        owner = arguments[0] if is_method else keywords.pop("connection", None) or _default
        given = (*arguments[is_method:], *keywords.values())
        handler(Called(owner, given, keywords, result, seconds, caller))

    return listener
