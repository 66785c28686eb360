"""The connector for PostgreSQL. It reads `pg_catalog`, which shows every login the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from downriver.connectors.base import SECONDS_FOR_A_QUERY, SECONDS_TO_CONNECT
from downriver.connectors.urls import options_of, server_namespace
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.model.names import quoted
from downriver.plugins.connectors import URL, Counters, Relation, Snapshot, StatementCounter
from downriver.plugins.extras import needs_extra

try:
    import psycopg
    from psycopg import sql
except ImportError:
    raise InputError(needs_extra("reading postgresql://", "postgres")) from None

Connection = psycopg.Connection[tuple[Any, ...]]

# With an empty search path, a view's definition qualifies every table.
SETTINGS = f"SET LOCAL search_path = ''; SET LOCAL statement_timeout = '{SECONDS_FOR_A_QUERY}s'"
RELATIONS = """
    SELECT n.nspname, c.relname, c.relkind IN ('v', 'm'),
           CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END,
           obj_description(c.oid, 'pg_class'),
           (SELECT json_agg(json_build_array(a.attname, format_type(a.atttypid, a.atttypmod))
                            ORDER BY a.attnum)
            FROM pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
           ARRAY(SELECT a.attname::text
                 FROM pg_index i JOIN pg_attribute a
                   ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
                 WHERE i.indrelid = c.oid AND i.indisprimary ORDER BY a.attnum)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT c.relispartition
      AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
      AND NOT EXISTS (SELECT FROM pg_depend d
                      WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid
                        AND d.deptype = 'e')
    ORDER BY 1, 2
"""
IS_PARTITION = """
    SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relispartition AND concat_ws('.', current_database(), n.nspname, c.relname) = %s
"""
EXTENSION = """
    SELECT n.nspname, to_regclass(quote_ident(n.nspname) || '.pg_stat_statements_info'),
           CASE WHEN NOT pg_has_role('pg_read_all_stats', 'USAGE') THEN current_user END
    FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
    WHERE e.extname = 'pg_stat_statements'
"""
# As JSON, since the view's columns differ between versions.
COUNTERS = sql.SQL("""
    SELECT to_jsonb(s), pg_get_userbyid(s.userid) FROM {}.pg_stat_statements s
    WHERE s.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND s.queryid IS NOT NULL AND s.query IS NOT NULL
""")
LAST_RESET = sql.SQL("SELECT extract(epoch FROM stats_reset)::text FROM {}.pg_stat_statements_info")


class PostgreSQL:
    sqlalchemy_dialect = "postgresql+psycopg"

    @contextmanager
    def snapshot(self, url: URL) -> Iterator[Snapshot]:
        try:
            with self.connect(url) as connection:
                connection.execute(SETTINGS)
                yield _snapshot(connection)
        except (psycopg.Error, UnicodeError) as error:
            raise InputError(_first_line(error)) from None

    def connect(self, url: URL) -> Connection:
        stated = url.translate_connect_args(username="user", database="dbname")
        defaults = {"connect_timeout": SECONDS_TO_CONNECT, "application_name": "downriver"}
        settings: dict[str, Any] = defaults | stated | options_of(url)
        conninfo = psycopg.conninfo.make_conninfo("", **settings)
        connection = psycopg.connect(conninfo, client_encoding="utf8")
        connection.read_only = True
        return connection


def _snapshot(connection: Connection) -> Snapshot:
    ((database, now),) = connection.execute("SELECT current_database(), clock_timestamp()")
    relations = {}
    for schema, table, is_view, query, comment, columns, key in connection.execute(RELATIONS):
        name, fields = f"{database}.{schema}.{table}", [SchemaField(*c) for c in columns or ()]
        definition = query and f"CREATE VIEW {quoted(schema, table)} AS\n{query.rstrip(';')}"
        relations[name] = Relation(name, schema, is_view, fields, definition, comment, key)
    namespace = server_namespace("postgres", connection.info.host, connection.info.port)
    counters, remarks = _counters(connection)
    return Snapshot(
        origin=f"{namespace}/{database}",
        namespace=namespace,
        dialect="postgres",
        time=now,
        database=database,
        relations=relations,
        counters=counters,
        remarks=remarks,
        is_hidden=lambda name: connection.execute(IS_PARTITION, [name]).rowcount > 0,
    )


def _counters(connection: Connection) -> tuple[Counters | None, list[str]]:
    extension = connection.execute(EXTENSION).fetchone()
    if extension is None:
        return None, ["no statements: CREATE EXTENSION pg_stat_statements, or ingest the log"]
    schema, has_info, only_of = sql.Identifier(extension[0]), *extension[1:]
    try:
        with connection.transaction():
            rows = connection.execute(COUNTERS.format(schema)).fetchall()
            reset = connection.execute(LAST_RESET.format(schema)).fetchone() if has_info else None
    except psycopg.DatabaseError as error:
        return None, [f"no statements: {_first_line(error)}"]
    # With track = all, CREATE TABLE AS is counted again as a statement nested in itself.
    outermost = {(user, row["query"]) for row, user in rows if row.get("toplevel")}
    statements = [
        StatementCounter(
            key=f"{row['userid']} {row['queryid']} {int(row.get('toplevel', True))}",
            user=user,
            sql=row["query"],
            calls=row["calls"],
            milliseconds=row.get("total_exec_time", row.get("total_time", 0)),
            rows=row["rows"],
            since=row.get("stats_since") or (reset[0] if reset else None),
        )
        for row, user in rows
        if row.get("toplevel") or (user, row["query"]) not in outermost
    ]
    remarks = ["only this login's statements are visible: grant it pg_read_all_stats"]
    return Counters(statements, only_of), remarks if only_of else []


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split())
