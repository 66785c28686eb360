"""The connector for DuckDB files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import duckdb

from downriver.connectors.urls import existing_file
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.plugins.connectors import URL, Relation, Snapshot

SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,
}
_OWN = "database_name = current_database() AND NOT internal"
RELATIONS = f"""
    SELECT schema_name, table_name, NULL, comment FROM duckdb_tables() WHERE {_OWN}
    UNION ALL
    SELECT schema_name, view_name, sql, comment FROM duckdb_views() WHERE {_OWN}
    ORDER BY 1, 2
"""
COLUMNS = f"""
    SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()
    WHERE {_OWN} AND column_name IS NOT NULL ORDER BY column_index
"""
PRIMARY_KEYS = """
    SELECT schema_name, table_name, constraint_column_names FROM duckdb_constraints()
    WHERE database_name = current_database() AND constraint_type = 'PRIMARY KEY'
"""


class DuckDB:
    sqlalchemy_dialect = "duckdb"

    @contextmanager
    def snapshot(self, url: URL) -> Iterator[Snapshot]:
        path = existing_file(url)
        now = datetime.now(UTC)
        columns = defaultdict(list)
        try:
            with self.connect(url) as connection:
                ((database,),) = connection.execute("SELECT current_database()").fetchall()
                rows = connection.execute(RELATIONS).fetchall()
                keys = {row[:2]: row[2] for row in connection.execute(PRIMARY_KEYS).fetchall()}
                for schema, table, column, type_name in connection.execute(COLUMNS).fetchall():
                    columns[schema, table].append(SchemaField(column, type_name))
        except duckdb.Error as error:
            raise InputError(str(error).partition("\n")[0]) from None
        relations = {}
        for schema, table, sql, comment in rows:
            name = f"{database}.{schema}.{table}"
            fields, key = columns[schema, table], keys.get((schema, table), ())
            relations[name] = Relation(name, schema, bool(sql), fields, sql, comment, key)
        yield Snapshot(
            origin=f"duckdb://{path.as_posix()}",
            namespace=f"duckdb://{database}",
            dialect="duckdb",
            time=now,
            database=database,
            relations=relations,
        )

    def connect(self, url: URL) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(existing_file(url), read_only=True, config=SETTINGS)
