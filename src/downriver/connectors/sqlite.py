"""The connector for SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from downriver.connectors.urls import existing_file
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.plugins.connectors import URL, Relation, Snapshot
from downriver.store.formats import VERSION_TABLE

WAL_FLAG_AT = 18
RELATIONS = r"""
    SELECT m.name, m.type = 'view', m.sql
    FROM sqlite_master m JOIN pragma_table_list t ON t.schema = 'main' AND t.name = m.name
    WHERE m.type IN ('table', 'view') AND t.type <> 'shadow'
      AND m.name NOT LIKE 'sqlite\_%' ESCAPE '\'
    ORDER BY 1
"""
COLUMNS = "SELECT name, nullif(type, '') FROM pragma_table_xinfo(?) WHERE hidden <> 1 ORDER BY cid"
PRIMARY_KEY = "SELECT name FROM pragma_table_xinfo(?) WHERE pk ORDER BY pk"


class SQLite:
    sqlalchemy_dialect = "sqlite"

    @contextmanager
    def snapshot(self, url: URL) -> Iterator[Snapshot]:
        path = existing_file(url)
        now = datetime.now(UTC)
        try:
            with closing(self.connect(url)) as connection:
                rows = connection.execute(RELATIONS).fetchall()
                is_store = any(name == VERSION_TABLE for name, _, _ in rows)
                relations = [] if is_store else [_relation(connection, *row) for row in rows]
        except sqlite3.Error as error:
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(f"cannot be read: {str(error.strerror).lower()}") from None
        yield Snapshot(
            origin=f"sqlite://{path.as_posix()}",
            namespace=f"sqlite://{path.as_posix()}",
            dialect="sqlite",
            time=now,
            database=None,
            relations={relation.name: relation for relation in relations},
            remarks=["passed over: it is a Downriver store"] if is_store else [],
        )

    def connect(self, url: URL) -> sqlite3.Connection:
        return sqlite3.connect(_read_only_uri(existing_file(url)), uri=True)


def _read_only_uri(path: Path) -> str:
    # Even a read-only connection leaves files beside a WAL database that nobody has open.
    with path.open("rb") as file:
        is_wal = file.read(WAL_FLAG_AT + 1)[WAL_FLAG_AT:] == b"\2"
    is_at_rest = is_wal and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?mode=ro" + ("&immutable=1" if is_at_rest else "")


def _relation(connection: sqlite3.Connection, name: str, is_view: int, sql: str) -> Relation:
    try:
        columns = [SchemaField(*row) for row in connection.execute(COLUMNS, [name])]
        key = [column for (column,) in connection.execute(PRIMARY_KEY, [name])]
    except sqlite3.OperationalError:
        # A view of a table that is gone, or a virtual table whose module is not loaded.
        columns, key = [], []
    definition = sql if is_view else None
    return Relation(f"main.{name}", "main", bool(is_view), columns, definition, primary_key=key)
