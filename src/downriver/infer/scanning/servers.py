"""Databases that SQLAlchemy reaches. Each is read through one connection, a table at a time."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import sqlalchemy as sa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SAWarning, SQLAlchemyError

from downriver.connectors.base import ENGINES, SECONDS_FOR_A_QUERY, Relation, engine_for
from downriver.connectors.urls import existing_file
from downriver.infer.scanning import base
from downriver.infer.scanning.base import Listed, RawColumn, Rows, file_id
from downriver.infer.scanning.encoding import StreamedColumn, objects, streamed
from downriver.infer.tables import Declared, DeclaredReference, FullScan
from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.model.names import Name, normal_namespace
from downriver.redaction import UNKEYED, redact_error

DIALECTS = {"postgres": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}
FETCHED_AT_ONCE = 5_000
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


@contextmanager
def server_tables(url: sa.URL) -> Iterator[list[Listed]]:
    with ExitStack() as stack:
        with _explained():
            is_known = url.drivername in ENGINES
            server = _known(url, stack) if is_known else _other(url, stack)
            listed = server.listed()
        yield listed


def _known(url: sa.URL, stack: ExitStack) -> "_Server":
    driver = engine_for(url.drivername)
    with driver.look(url) as snapshot:
        dialect = DIALECTS[snapshot.dialect]
    engine = sa.create_engine(
        f"{dialect}://", creator=lambda: driver.connect(url), poolclass=sa.NullPool
    )
    connection = stack.enter_context(engine.connect())
    raw: Any = connection.connection.driver_connection
    if snapshot.dialect == "postgres":
        from psycopg.types.string import TextLoader

        # The driver refuses times that Python lacks, such as infinity, and respells JSON.
        for type_name in ("date", "timestamp", "timestamptz", "json", "jsonb"):
            raw.adapters.register_loader(type_name, TextLoader)
    if snapshot.dialect == "sqlite":
        raw.create_function("md5", 1, base.digest, deterministic=True)
        raw.text_factory = partial(bytes.decode, errors="replace")
    relations = list(snapshot.relations.values())
    query = SERVER_IDS.get(engine.dialect.name)
    place = str(connection.scalar(sa.text(query))) if query else file_id(existing_file(url))
    return _Server(
        connection, snapshot.namespace, snapshot.database, relations, place, can_hash=True
    )


def _other(url: sa.URL, stack: ExitStack) -> "_Server":
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except (NoSuchModuleError, ImportError):
        raise InputError(f"install SQLAlchemy's dialect and driver for {url.drivername}") from None
    connection = stack.enter_context(engine.connect())
    inspector = sa.inspect(connection)
    schema = inspector.default_schema_name or ""
    database = url.database if url.host and url.database != schema else None
    relations = [
        Relation(
            ".".join(filter(None, [database, schema, name])),
            schema,
            False,
            [SchemaField(c["name"], str(c["type"])) for c in inspector.get_columns(name)],
            None,
        )
        for name in sorted(inspector.get_table_names())
    ]
    place = f"{url.host}:{url.port}" if url.port else url.host or url.database
    namespace = normal_namespace(f"{url.get_backend_name()}://{place}")
    return _Server(connection, namespace, database, relations, namespace, can_hash=False)


class _Server:
    def __init__(
        self,
        connection: sa.Connection,
        namespace: str,
        database: str | None,
        relations: list[Relation],
        place: str,
        *,
        can_hash: bool,
    ) -> None:
        self._connection = connection
        self._inspector = sa.inspect(connection)
        self._namespace = namespace
        self._database = database
        self._relations = relations
        self._place = place
        self._can_hash = can_hash
        query = UNSTORED_TABLES.get(connection.dialect.name)
        self._unstored = set(map(tuple, connection.execute(sa.text(query)))) if query else set()

    def listed(self) -> list[Listed]:
        schemas = {relation.schema for relation in self._relations}
        stored_views = set()
        with suppress(NotImplementedError):
            for schema in schemas:
                names = self._inspector.get_materialized_view_names(schema)
                stored_views |= {self._identity(schema, name).name for name in names}
        listed = []
        for relation in self._relations:
            bare = relation.name.removeprefix(self._identity(relation.schema, "").name)
            is_usual = relation.schema == (self._inspector.default_schema_name or "")
            listed.append(
                Listed(
                    bare if is_usual else f"{relation.schema}.{bare}",
                    Name(self._namespace, relation.name),
                    partial(self._read, relation, bare),
                    relation.is_view and relation.name not in stored_views,
                )
            )
        return listed

    def _identity(self, schema: str, table: str) -> Name:
        return Name(self._namespace, ".".join([*filter(None, [self._database, schema]), table]))

    def _read(self, relation: Relation, bare: str, limit: int) -> Rows:
        if not relation.columns:
            raise InputError("its columns cannot be read")
        names = [column.name for column in relation.columns]
        table = sa.table(bare, *map(sa.column, names), schema=relation.schema or None)
        is_mysql = self._connection.dialect.name == "mysql"
        floats = {c.name for c in relation.columns if is_mysql and _is_float(c.type or "")}
        with _explained(reads_rows=True), self._briefly():
            declared = Declared() if relation.is_view else self._declared(relation.schema, bare)
            total = self._connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0
            key = names.index(declared.primary_key[0]) if declared.primary_key else None
            rows, place = self._sample(table, floats, key, limit, total)
        cells: Iterable[Sequence[Any]] = zip(*rows, strict=True) if rows else [()] * len(names)
        columns = [
            RawColumn(c.name, c.type or "", objects(map(_short, own) if c.name in floats else own))
            for c, own in zip(relation.columns, cells, strict=True)
        ]
        total, sampled_by = max(total, len(rows)), None if place is None else names[place]
        is_stored = not relation.is_view and (relation.schema, bare) not in self._unstored
        storage = frozenset([f"{self._place}/{relation.name}"] if is_stored else [])
        full = _full_scan(self._connection.engine, table, columns, total, storage)
        return Rows(columns, total, sampled_by, declared, full_scan=full)

    @contextmanager
    def _briefly(self) -> Iterator[None]:
        """No transaction outlives a table, and none is committed."""
        try:
            if self._connection.dialect.name == "postgresql":
                self._connection.exec_driver_sql(POSTGRES_SETTINGS)
            yield
        finally:
            self._connection.rollback()

    def _declared(self, schema: str, table: str) -> Declared:
        key = self._inspector.get_pk_constraint(table, schema or None)["constrained_columns"]
        references = [
            DeclaredReference(
                tuple(found["constrained_columns"]),
                self._identity(
                    found["referred_schema"] or self._inspector.default_schema_name or schema,
                    found["referred_table"],
                ),
                tuple(found["referred_columns"]),
            )
            for found in self._inspector.get_foreign_keys(table, schema or None)
        ]
        return Declared(tuple(key), tuple(sorted(references)))

    def _sample(
        self, table: sa.TableClause, floats: set[str], key: int | None, limit: int, total: int
    ) -> tuple[list[Sequence[Any]], int | None]:
        query = sa.select(*(_widened(c) if c.name in floats else c for c in table.columns))

        def head() -> base.Head:
            return self._connection.execute(query.limit(base.HEAD_ROWS)).all()

        def fetch(cut: base.Cut) -> list[Sequence[Any]]:
            if cut.place is None:
                return list(self._connection.execute(query.limit(cut.most)))
            if self._can_hash:
                text = sa.cast(list(table.columns)[cut.place], sa.String)
                is_kept = sa.func.md5(sa.func.lower(sa.func.trim(text))) < cut.below
                return list(self._connection.execute(query.where(is_kept).limit(cut.most)))
            streamed = query.execution_options(yield_per=FETCHED_AT_ONCE)
            with closing(self._connection.execute(streamed)) as rows:
                return cut.of(rows)

        return base.draw(total, limit, head, fetch, len, key)


def _full_scan(
    engine: sa.Engine,
    table: sa.TableClause,
    sample: Sequence[RawColumn],
    total: int,
    storage: frozenset[str],
) -> FullScan:
    columns = {raw.name: _exactly(engine.dialect.name, table.c[raw.name], raw) for raw in sample}

    def rows(names: Sequence[str]) -> Iterator[Sequence[Any]]:
        query = sa.select(*(columns[name][0] for name in names)).select_from(table)
        try:
            with engine.connect() as connection:
                if settings := FULL_SCAN_SETTINGS.get(engine.dialect.name):
                    connection.exec_driver_sql(settings)
                with connection.execute(
                    query.execution_options(yield_per=FETCHED_AT_ONCE)
                ) as found:
                    yield from found
        except SQLAlchemyError as error:
            # The message may quote a value.
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise InputError(f"its database answered with {type(cause).__name__}") from None

    def batches(scratch: DuckDBPyConnection, names: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        return streamed(scratch, [columns[name][1] for name in names], total, rows(names))

    return FullScan(batches, storage, is_streamed=True)


def _exactly(
    dialect: str, column: sa.ColumnElement[Any], sample: RawColumn
) -> tuple[sa.ColumnElement[Any], StreamedColumn]:
    """Choose what to select for a column, since drivers round or rearrange some types."""
    declared = re.sub(r"\(.*?\)", "", sample.type)
    if dialect == "postgresql" and not POSTGRES_PLAIN.fullmatch(declared):
        type_name = POSTGRES_CASTS.get(declared, "VARCHAR")
        return sa.cast(column, sa.Text), StreamedColumn(sample.name, type_name)
    if dialect == "mysql" and _is_float(declared):
        return _widened(column), StreamedColumn(sample.name, "FLOAT", (float,))
    return column, StreamedColumn.like(sample.name, sample.values)


def _is_float(type_name: str) -> bool:
    return type_name.startswith("float")


def _widened(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """MySQL prints only six digits of a FLOAT, and all of a DOUBLE."""
    return column.op("+")(sa.literal_column("0e0"))


def _short(widened: float | None) -> float | None:
    """By way of its shortest spelling, so that 0.1 stays 0.1."""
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
