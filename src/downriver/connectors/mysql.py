"""The connector for MySQL and MariaDB, whose catalog shows only what a login may use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from downriver.connectors.base import SECONDS_FOR_A_QUERY, SECONDS_TO_CONNECT
from downriver.connectors.urls import READ_TIMEOUT_OPTION, options_of, server_namespace
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.model.names import DEFAULT_PORTS, quoted
from downriver.plugins.connectors import URL, Relation, Snapshot
from downriver.plugins.extras import needs_extra

try:
    import pymysql
    from pymysql.constants import ER
    from pymysql.cursors import Cursor
except ImportError:
    raise InputError(needs_extra("reading mysql://", "mysql")) from None

TEXT_OPTIONS = ("charset", "unix_socket", "read_default_file", "ssl_ca", "ssl_cert", "ssl_key")
FLAG_OPTIONS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
OPTIONS = (*TEXT_OPTIONS, *FLAG_OPTIONS, READ_TIMEOUT_OPTION)

_IN_SCOPE = """table_schema = coalesce(database(), table_schema)
    AND table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"""
TABLES = f"""SELECT table_schema, table_name, table_type, table_comment
    FROM information_schema.tables WHERE {_IN_SCOPE} AND table_type <> 'SEQUENCE' ORDER BY 1, 2"""
COLUMNS = f"""SELECT table_schema, table_name, column_name, column_type, column_key = 'PRI'
    FROM information_schema.columns WHERE {_IN_SCOPE} ORDER BY ordinal_position"""
VIEWS = f"""SELECT table_schema, table_name, view_definition
    FROM information_schema.views WHERE {_IN_SCOPE}"""
GRANTED_BY_COLUMN = f"""SELECT DISTINCT table_schema, table_name
    FROM information_schema.column_privileges WHERE {_IN_SCOPE}"""


class MySQL:
    sqlalchemy_dialect = "mysql+pymysql"

    @contextmanager
    def snapshot(self, url: URL) -> Iterator[Snapshot]:
        try:
            with self.connect(url) as connection, connection.cursor() as cursor:
                yield _snapshot(cursor, url)
        except UnicodeError:
            raise InputError("the login or the host cannot be encoded") from None
        except (pymysql.Error, OSError, RuntimeError) as error:
            raise InputError(str(error.args[-1] if error.args else error)) from None

    def connect(self, url: URL) -> "pymysql.Connection[Cursor]":
        return pymysql.connect(
            connect_timeout=SECONDS_TO_CONNECT,
            init_command="SET SESSION TRANSACTION READ ONLY",
            **url.translate_connect_args(username="user") | _options(url),
        )


def _options(url: URL) -> dict[str, Any]:
    options = options_of(url)
    if options.keys() - set(OPTIONS):
        raise InputError(f"the options of a URL are {', '.join(OPTIONS)}")
    seconds = options.get(READ_TIMEOUT_OPTION, str(SECONDS_FOR_A_QUERY))
    if not re.fullmatch("[1-9][0-9]{0,6}", seconds):
        raise InputError(f"{READ_TIMEOUT_OPTION} is a whole number of seconds")
    flags = {key: options[key].lower() in ("1", "true") for key in FLAG_OPTIONS if key in options}
    # The driver would encode a password as Latin-1, and names are read whatever the tables hold.
    fixed = {"password": (url.password or "").encode(), "charset": "utf8mb4"}
    return options | flags | fixed | {READ_TIMEOUT_OPTION: int(seconds)}


def _snapshot(cursor: Cursor, url: URL) -> Snapshot:
    now = datetime.now(UTC)
    relations = list(_relations(cursor))
    namespace = server_namespace("mysql", url.host, url.port or DEFAULT_PORTS["mysql"])
    return Snapshot(
        origin=f"{namespace}/{url.database or ''}",
        namespace=namespace,
        dialect="mysql",
        time=now,
        database=None,
        relations={relation.name: relation for relation in relations},
        remarks=[
            f"the definition of {view.name} is hidden: grant the login SHOW VIEW"
            for view in relations
            if view.is_view and not view.definition
        ],
        # The server refuses a login without privileges whether or not the table exists.
        is_hidden=lambda name: (
            _refusal(cursor, *name.split(".", 1)) not in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
        ),
    )


def _relations(cursor: Cursor) -> Iterator[Relation]:
    columns, keys = defaultdict(list), defaultdict(list)
    for schema, table, column, type_name, is_in_key in _rows(cursor, COLUMNS):
        columns[schema, table].append(SchemaField(column, type_name))
        if is_in_key:
            keys[schema, table].append(column)
    for schema, table in _rows(cursor, GRANTED_BY_COLUMN):
        if _refusal(cursor, schema, table):
            columns[schema, table] = []
    queries = {(schema, view): query for schema, view, query in _rows(cursor, VIEWS)}
    for schema, table, table_type, comment in _rows(cursor, TABLES):
        is_view, query = table_type == "VIEW", queries.get((schema, table))
        sql = f"CREATE VIEW {quoted(schema, table, quote='`')} AS\n{query}" if query else None
        fields, description = columns[schema, table], None if is_view else comment
        key = keys[schema, table]
        yield Relation(f"{schema}.{table}", schema, is_view, fields, sql, description, key)


def _rows(cursor: Cursor, query: str) -> list[tuple[Any, ...]]:
    cursor.execute(query)
    # MySQL 8 gives some of the catalog's text as bytes.
    return [
        tuple(value.decode() if isinstance(value, bytes) else value for value in row)
        for row in cursor.fetchall()
    ]


def _refusal(cursor: Cursor, schema: str, table: str) -> int | None:
    """Ask for a table's whole definition, and return the error number if that is refused."""
    try:
        cursor.execute(f"SHOW CREATE TABLE {quoted(schema, table, quote='`')}")
    except pymysql.DatabaseError as error:
        return int(error.args[0])
    return None
