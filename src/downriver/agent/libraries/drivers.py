"""Watches sqlite3, psycopg 2 and 3, and PyMySQL, and so whatever is built on them.

Nothing is ever sent to a database: where a connection leads is read from the connection itself.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any
from urllib.parse import unquote
from weakref import finalize

from .. import natives
from ..journal import journal, record_failure
from ..probes import MAX_OPEN_CALLS, PROBED_FRAME, Probe, attach, identity, variables_of
from ..statements import Database, database_at

MAX_CONNECTIONS = 10_000
SEARCH_PATH = re.compile(r"""search_path=(?:"?\$user"?,\s*)?"?(\w+)""")

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Locate = Callable[[Any], Database]

_databases: dict[int, Database] = {}


def connected(connection: object, database: Database) -> None:
    key = identity(connection)
    if _databases.pop(key, None) is None:
        # An sqlite3 connection takes no weak reference, but a new one replaces its entry.
        with suppress(TypeError):
            finalize(connection, _databases.pop, key, None).atexit = False
    if len(_databases) >= MAX_CONNECTIONS:
        del _databases[next(iter(_databases))]
    _databases[key] = database


def database_of(connection: object) -> Database | None:
    return _databases.get(identity(connection))


def in_memory(dialect: str, connection: object) -> Database:
    memory = f"{journal.name} {identity(connection)}"
    return database_at(dialect=dialect, memory=memory, schema="main")


def _executed(cursor: Any, sql: Any, binds: object, seconds: float, locate: Locate) -> None:
    connection = cursor.connection
    database = _databases.get(identity(connection))
    if database is None:
        database = locate(connection)
        connected(connection, database)
    if type(sql) is not str:
        sql = _text_of(sql, cursor)
    if statement := database.statement_for(sql):
        statement.executed(sql, binds, cursor.rowcount, seconds)
        if statement.new_schema:
            connected(connection, database.using(statement.new_schema))


def _text_of(sql: Any, cursor: object) -> str:
    if isinstance(sql, (bytes, bytearray)):
        return sql.decode(errors="replace")
    return str(sql.as_string(cursor) if hasattr(sql, "as_string") else sql)


def watch_sqlite(sqlite3: Any) -> None:
    def opened(arguments: Arguments, keywords: Keywords, connection: Any, _: float) -> None:
        path = os.fsdecode(arguments[0] if arguments else keywords["database"])
        if path.startswith("file:"):
            path = "" if "mode=memory" in path else unquote(path[5:].partition("?")[0])
        if path in ("", ":memory:"):
            connected(connection, in_memory("sqlite", connection))
        else:
            path = os.path.realpath(path)
            connected(connection, database_at(dialect="sqlite", path=path, schema="main"))

    def ran_one(arguments: Arguments, _: Keywords, cursor: Any, seconds: float) -> None:
        binds = arguments[2] if len(arguments) > 2 else None
        _executed(cursor, arguments[1], binds, seconds, _unknown_sqlite)

    def ran_many(arguments: Arguments, _: Keywords, cursor: Any, seconds: float) -> None:
        _executed(cursor, arguments[1], None, seconds, _unknown_sqlite)

    natives.follow(sqlite3, "connect", opened)
    sqlite3.dbapi2.connect = sqlite3.connect
    listeners = {"execute": ran_one, "executemany": ran_many, "executescript": ran_many}
    for name, listener in listeners.items():
        natives.follow(sqlite3.Cursor, name, listener)
    # The other shortcuts of a connection call its cursor's method.
    for name in ("execute", "executemany") if sys.version_info >= (3, 11) else ():
        natives.follow(sqlite3.Connection, name, listeners[name])


def _unknown_sqlite(connection: object) -> Database:
    journal.note("gap", "an sqlite3 connection was not made by connect(): its file is unknown")
    return in_memory("sqlite", connection)


def watch_psycopg2(psycopg2: Any) -> None:
    def ran(arguments: Arguments, keywords: Keywords, _: object, seconds: float) -> None:
        cursor, *rest = arguments
        sql = rest[0] if rest else keywords.get("query", keywords.get("sql"))
        binds = rest[1] if len(rest) > 1 else keywords.get("vars")
        _executed(cursor, sql, binds, seconds, _postgres)

    def ran_many(arguments: Arguments, keywords: Keywords, _: object, seconds: float) -> None:
        ran(arguments[:2], keywords, None, seconds)

    def copied(arguments: Arguments, keywords: Keywords, _: object, seconds: float) -> None:
        table = arguments[2] if len(arguments) > 2 else keywords["table"]
        _executed(arguments[0], f'COPY "{table}" FROM STDIN', None, seconds, _postgres)

    listeners = {"execute": ran, "executemany": ran_many, "copy_expert": ran_many}
    for name, listener in {**listeners, "copy_from": copied}.items():
        natives.follow(psycopg2.extensions.cursor, name, listener)


class Execute(Probe):
    """Records the statements of a cursor that is written in Python."""

    def __init__(self, sql: str, binds: str, locate: Locate) -> None:
        super().__init__()
        self.sql, self.binds, self.locate = sql, binds, locate

    def started(self) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            if len(self.open_calls) > MAX_OPEN_CALLS:
                self.open_calls.clear()
            # PyMySQL goes on to fill the values into its text.
            self.open_calls[identity(frame)] = variables_of(frame)[self.sql], perf_counter()
        except Exception as error:
            record_failure(error)

    def returned(self, result: object) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            if opened := self.open_calls.pop(identity(frame), None):
                sql, began = opened
                given, seconds = variables_of(frame), perf_counter() - began
                _executed(given["self"], sql, given.get(self.binds), seconds, self.locate)
        except Exception as error:
            record_failure(error)


def watch_psycopg(psycopg: Any) -> None:
    cursors = (psycopg.Cursor, psycopg.AsyncCursor, psycopg.ServerCursor, psycopg.AsyncServerCursor)
    for cursor in cursors:
        attach(cursor.execute, Execute("query", "params", _postgres))
    for cursor in cursors[:2]:
        attach(cursor.executemany, Execute("query", "", _postgres))
        attach(cursor.stream, Execute("query", "params", _postgres))
        attach(cursor.copy, Execute("statement", "params", _postgres))


def watch_pymysql(pymysql: Any) -> None:
    attach(pymysql.cursors.Cursor.execute, Execute("query", "args", _mysql))


def _postgres(connection: Any) -> Database:
    info = connection.info
    search_path = SEARCH_PATH.search(info.options or "")
    return database_at(
        dialect="postgres",
        host=info.host,
        port=int(info.port or 5432),
        database=info.dbname,
        schema=search_path[1] if search_path else "public",
        user=info.user,
    )


def _mysql(connection: Any) -> Database:
    schema, user = (name and os.fsdecode(name) for name in (connection.db, connection.user))
    host = None if connection.unix_socket else connection.host
    return database_at(dialect="mysql", host=host, port=connection.port, schema=schema, user=user)
