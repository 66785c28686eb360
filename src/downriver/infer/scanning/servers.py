"""Read the tables of a database that SQLAlchemy reaches, through a connector or by its URL."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import sqlalchemy as sa
from duckdb import DuckDBPyConnection
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SAWarning, SQLAlchemyError

from downriver.connectors.base import SECONDS_FOR_A_QUERY, Database, has_connector
from downriver.infer import workers
from downriver.infer.scanning import base
from downriver.infer.scanning.base import (
    Listed,
    RawColumn,
    Rows,
    StreamedColumn,
    file_id,
    objects,
    streamed,
)
from downriver.infer.tables import Batches, Declared, DeclaredReference, FullScan
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.model.names import Name, normal_namespace
from downriver.model.settings import Settings
from downriver.plugins.connectors import Relation
from downriver.redaction import UNKEYED, redact_error

KNOWN_DIALECTS = ("postgresql", "mysql", "sqlite")
"""Those that have MD5, and whose drivers are safe in a forked worker."""
STREAMING = {"yield_per": 5_000}
POSTGRES_SETTINGS = f"""SET LOCAL statement_timeout = '{SECONDS_FOR_A_QUERY}s';
    SET LOCAL datestyle = ISO; SET LOCAL timezone = UTC"""
# With row security off, a table whose policies would hide rows from this login is an error.
FULL_SCAN_SETTINGS = {
    "postgresql": f"""{POSTGRES_SETTINGS};
        SET LOCAL row_security = off; SET LOCAL extra_float_digits = 3""",
    "mysql": "SET time_zone = '+00:00'",
}
SERVER_IDS = {
    "postgresql": "SELECT extract(epoch FROM pg_postmaster_start_time())",
    "mysql": "SELECT concat_ws(' ', @@hostname, @@datadir)",
}
"""What is the same for a server under any of its addresses."""
SQLITE_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
UNSTORED_TABLES = {
    "postgresql": """SELECT nspname, relname
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind = 'f'
           OR (relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))""",
    "mysql": """SELECT table_schema, table_name FROM information_schema.tables
        WHERE upper(engine) IN ('FEDERATED', 'CONNECT', 'SPIDER', 'MRG_MYISAM')""",
    "sqlite": "SELECT schema, name FROM pragma_table_list WHERE type = 'virtual'",
}
"""Those that show the rows of other tables, as a parent does of those that inherit from it."""
POSTGRES_PLAIN = re.compile(
    r"(?:smallint|integer|bigint|numeric|double|boolean|bytea|uuid|char)[^[]*"
)
POSTGRES_CASTS = {
    "date": "DATE",
    "real": "FLOAT",
    "timestamp without time zone": "TIMESTAMP",
    "timestamp with time zone": "TIMESTAMPTZ",
}

Exact = tuple[sa.ColumnElement[Any], StreamedColumn]


class Server:
    """A database, with a connection that stays open until `stack` closes."""

    _engine: sa.Engine
    _connection: sa.Connection
    _place: str
    """Where its rows lie, whichever address leads there."""

    def __init__(self, url: sa.URL, settings: Settings, stack: ExitStack) -> None:
        with _explained():
            if has_connector(url.drivername):
                self._open_connector(Database(url, settings), stack)
            else:
                self._open_url(url, stack)
            self._dialect = self._engine.dialect.name
            if self._dialect == "sqlite":
                self._place = file_id(os.fsdecode(self._scalar(SQLITE_FILE) or self._place))
            elif query := SERVER_IDS.get(self._dialect):
                self._place = str(self._scalar(query))
            query = UNSTORED_TABLES.get(self._dialect)
            unstored = self._connection.execute(sa.text(query)) if query else ()
            self._unstored = set(map(tuple, unstored))
            self.tables = list(self._listed())
            self._connection.rollback()

    def _open_connector(self, database: Database, stack: ExitStack) -> None:
        with database.snapshot() as snapshot:
            self._relations = list(snapshot.relations.values())
        self._namespace, self._database = snapshot.namespace, snapshot.database
        self._place, self._engine = snapshot.origin, database.engine()
        self._connection = stack.enter_context(self._engine.connect())
        self._is_known = self._engine.dialect.name in KNOWN_DIALECTS

    def _open_url(self, url: sa.URL, stack: ExitStack) -> None:
        try:
            self._engine = sa.create_engine(url, poolclass=sa.NullPool)
        except (NoSuchModuleError, ImportError):
            advice = f"install SQLAlchemy's dialect and driver for {url.drivername}"
            raise InputError(advice) from None
        self._connection = stack.enter_context(self._engine.connect())
        inspector = sa.inspect(self._connection)
        schema = inspector.default_schema_name or ""
        self._database = url.database if url.host and url.database != schema else None
        self._relations = []
        for name in sorted(inspector.get_table_names()):
            columns = [SchemaField(c["name"], str(c["type"])) for c in inspector.get_columns(name)]
            full_name = ".".join(filter(None, [self._database, schema, name]))
            self._relations.append(Relation(full_name, schema, False, columns, None))
        place = f"{url.host}:{url.port}" if url.port else url.host or url.database
        self._place = self._namespace = normal_namespace(f"{url.get_backend_name()}://{place}")
        self._is_known = False

    def _scalar(self, query: str) -> Any:
        return self._connection.scalar(sa.text(query))

    def _listed(self) -> Iterator[Listed]:
        inspector, stored_views = sa.inspect(self._connection), set()
        with suppress(NotImplementedError):
            for schema in {relation.schema for relation in self._relations}:
                names = inspector.get_materialized_view_names(schema)
                stored_views |= {self._identity(schema, name).name for name in names}
        for relation in self._relations:
            bare = relation.name.removeprefix(self._identity(relation.schema, "").name)
            is_default = relation.schema == (inspector.default_schema_name or "")
            name = bare if is_default else f"{relation.schema}.{bare}"
            is_view = relation.is_view and relation.name not in stored_views
            read = partial(self._read, relation, bare)
            yield Listed(name, Name(self._namespace, relation.name), read, is_view)

    def _identity(self, schema: str, table: str) -> Name:
        return Name(self._namespace, ".".join([*filter(None, [self._database, schema]), table]))

    def _read(self, relation: Relation, bare: str, limit: int) -> Rows:
        if not relation.columns:
            raise InputError("its columns cannot be read")
        names = [column.name for column in relation.columns]
        table = sa.table(bare, *map(sa.column, names), schema=relation.schema or None)
        floats = {c.name for c in relation.columns if _is_mysql_float(self._dialect, c.type or "")}
        query = sa.select(*(_widened(c) if c.name in floats else c for c in table.columns))
        with _explained(reads_rows=True), self._sampling() as connection:

            def head() -> base.Head:
                return connection.execute(query.limit(base.HEAD_ROWS)).all()

            def fetch(cut: base.Cut) -> list[Sequence[Any]]:
                if cut.place is None:
                    return list(connection.execute(query.limit(cut.most)))
                if self._is_known:
                    text = sa.cast(table.c[cut.place], sa.String)
                    is_kept = sa.func.md5(sa.func.lower(sa.func.trim(text))) < cut.below
                    return list(connection.execute(query.where(is_kept).limit(cut.most)))
                with connection.execute(query, execution_options=STREAMING) as found:
                    return cut.of(found)

            declared = Declared() if relation.is_view else self._declared(connection, table)
            total = connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0
            key = names.index(declared.primary_key[0]) if declared.primary_key else None
            rows, place = base.draw(total, limit, head, fetch, len, key)
        cells: Iterable[Sequence[Any]] = zip(*rows, strict=True) if rows else [()] * len(names)
        columns = [
            RawColumn(c.name, c.type or "", objects(map(_short, own) if c.name in floats else own))
            for c, own in zip(relation.columns, cells, strict=True)
        ]
        total, sampled_by = max(total, len(rows)), None if place is None else names[place]
        is_stored = not relation.is_view and (relation.schema, bare) not in self._unstored
        storage = frozenset([f"{self._place}/{relation.name}"] if is_stored else [])
        exact = {raw.name: _exactly(self._dialect, table.c[raw.name], raw) for raw in columns}
        full = FullScan(partial(self._batches, exact, total), storage, is_streamed=True)
        return Rows(columns, total, sampled_by, declared, full_scan=full)

    @contextmanager
    def _sampling(self) -> Iterator[sa.Connection]:
        """Connect to sample one table. No transaction outlives it, and none is committed."""
        if not self._is_known:
            workers.leave_to_parent()
        in_worker = workers.running > 1
        with self._engine.connect() if in_worker else nullcontext(self._connection) as connection:
            raw: Any = connection.connection.driver_connection
            try:
                if self._dialect == "postgresql":
                    connection.exec_driver_sql(POSTGRES_SETTINGS)
                if self._engine.driver == "psycopg":
                    from psycopg.types.string import TextLoader

                    # The driver refuses times that Python lacks, and reformats JSON.
                    for type_name in ("date", "timestamp", "timestamptz", "json", "jsonb"):
                        raw.adapters.register_loader(type_name, TextLoader)
                elif self._dialect == "sqlite" and self._is_known:
                    raw.create_function("md5", 1, base.digest, deterministic=True)
                    raw.text_factory = partial(bytes.decode, errors="replace")
                yield connection
            finally:
                connection.rollback()

    def _declared(self, connection: sa.Connection, table: sa.TableClause) -> Declared:
        inspector, references = sa.inspect(connection), []
        key = inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]
        for found in inspector.get_foreign_keys(table.name, table.schema):
            schema = found["referred_schema"] or inspector.default_schema_name or table.schema or ""
            parent = self._identity(schema, found["referred_table"])
            own, theirs = tuple(found["constrained_columns"]), tuple(found["referred_columns"])
            references.append(DeclaredReference(own, parent, theirs))
        return Declared(tuple(key), tuple(sorted(references)))

    def _batches(
        self, exact: dict[str, Exact], total: int, scratch: DuckDBPyConnection, names: Sequence[str]
    ) -> Batches:
        rows = self._rows(sa.select(*(exact[name][0] for name in names)))
        return streamed(scratch, [exact[name][1] for name in names], total, rows)

    def _rows(self, query: sa.Executable) -> Iterator[Sequence[Any]]:
        if not self._is_known:
            workers.leave_to_parent()
        try:
            with self._engine.connect() as connection:
                if settings := FULL_SCAN_SETTINGS.get(self._dialect):
                    connection.exec_driver_sql(settings)
                with connection.execute(query, execution_options=STREAMING) as found:
                    yield from found
        except SQLAlchemyError as error:
            # The message may quote a value.
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise InputError(f"its database answered with {type(cause).__name__}") from None


def _exactly(dialect: str, column: sa.ColumnElement[Any], sample: RawColumn) -> Exact:
    """Choose what to select for a column, since drivers round or rearrange some types."""
    declared = re.sub(r"\(.*?\)", "", sample.type)
    if dialect == "postgresql" and not POSTGRES_PLAIN.fullmatch(declared):
        type_name = POSTGRES_CASTS.get(declared, "VARCHAR")
        return sa.cast(column, sa.Text), StreamedColumn(sample.name, type_name)
    if _is_mysql_float(dialect, declared):
        return _widened(column), StreamedColumn(sample.name, "FLOAT", (float,))
    return column, StreamedColumn.like(sample.name, sample.values)


def _is_mysql_float(dialect: str, type_name: str) -> bool:
    return dialect == "mysql" and type_name.startswith("float")


def _widened(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Select a FLOAT as a DOUBLE, since MySQL prints only six digits of the first."""
    return column.op("+")(sa.literal_column("0e0"))


def _short(widened: float | None) -> float | None:
    """Narrow it again by way of its shortest text, so that 0.1 stays 0.1."""
    return None if widened is None else float(str(np.float32(widened)))


@contextmanager
def _explained(*, reads_rows: bool = False) -> Iterator[None]:
    try:
        # Reflection warns of types that it does not know, and only keys are wanted of it.
        with warnings.catch_warnings(action="ignore", category=SAWarning):
            yield
    except SQLAlchemyError as error:
        cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
        said = str(cause.args[-1] if cause.args else type(cause).__name__)
        first_line = " ".join(said.partition("\n")[0].split())
        raise InputError(redact_error(first_line, UNKEYED) if reads_rows else first_line) from None
