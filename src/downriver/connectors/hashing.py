"""Read-only queries that hash a database's values where they are, in each engine's SQL."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from math import ceil
from threading import Timer
from typing import Any, NamedTuple

from downriver.connectors.base import Database
from downriver.connectors.urls import READ_TIMEOUT_OPTION, without_passwords
from downriver.model.errors import DownriverError, InputError
from downriver.model.names import quoted

# Well within SQLite's limit on the depth of an expression.
MAX_JOINED = 40
STOPS = ("interrupt", "cancel")
Row = tuple[Any, ...]


class Engine(NamedTuple):
    """Templates of SQL, in which `{0}` is the operand."""

    hash: str
    """Of a text, as an integer of at most 64 bits."""
    text: str = "CAST({0} AS VARCHAR)"
    rounded: str = text
    """A finite float as text, to eleven digits."""
    text_by_type: tuple[tuple[str, str], ...] = ()
    """For the types with these words in their names."""
    joined: str | None = None
    """Makes one text of a list of integers, if `||` does not, or does so slowly."""
    remainder: str = "MOD({0}, {1})"
    quote: str = '"'
    setup: str | None = None
    """Sets the timeout, and whatever makes two servers write a value alike."""


SPARK = Engine(
    "xxhash64({0})", "CAST({0} AS STRING)", "format_string('%.10e', DOUBLE({0}))", quote="`"
)
ENGINES = {
    "duckdb": Engine(
        # Bytes, since the hash of a text follows its collation.
        "CAST(hash(encode({0})) >> 1 AS BIGINT)",
        rounded="printf('%.10e', CAST({0} AS DOUBLE))",
        joined="concat_ws(',', {0})",
        remainder="{0} % {1}",
    ),
    "postgres": Engine(
        'hashtextextended(({0}) COLLATE "C", 0)',
        "CAST({0} AS TEXT)",
        "to_char(CAST({0} AS FLOAT8), '9.9999999999EEEE')",
        (("[]", "CAST({0} AS TEXT)"), ("numeric", "CAST(trim_scale({0}) AS TEXT)")),
        setup="SET LOCAL statement_timeout = {milliseconds}; SET LOCAL TimeZone = 'UTC'; "
        "SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres'; "
        "SET LOCAL bytea_output = 'hex'; SET LOCAL extra_float_digits = 1; SET LOCAL jit = off",
    ),
    "mysql": Engine(
        "CAST(CONV(LEFT(MD5({0}), 15), 16, 10) AS SIGNED)",
        "CONVERT({0} USING utf8mb4)",
        "CONCAT(ROUND({0} / POW(10, FLOOR(LOG10(ABS({0})))), 10), 'e', FLOOR(LOG10(ABS({0}))))",
        tuple(
            (word, "HEX({0})") for word in ("blob", "binary", "bit(", "geom", "point", "polygon")
        ),
        joined="CONCAT_WS(',', {0})",
        quote="`",
        setup="SET time_zone = '+00:00' "
        "/*M! , max_statement_time = {seconds} */ "
        "/*!50708 , max_execution_time = {milliseconds} */",
    ),
    # Any column may hold any type, so the function looks at each value.
    "sqlite": Engine("downriver_hash({0})", "({0})", "({0})", remainder="{0} % {1}"),
    "bigquery": Engine(
        "FARM_FINGERPRINT({0})", "FORMAT('%T', {0})", "FORMAT('%.10e', {0})", quote="`"
    ),
    "redshift": Engine("FNV_HASH({0})", "CAST({0} AS VARCHAR(MAX))", "CAST({0} AS VARCHAR)"),
    "snowflake": Engine("HASH({0})", "TO_VARCHAR({0})", "TO_VARCHAR({0}, '9.9999999999EE')"),
    "databricks": SPARK,
    "spark": SPARK,
}


class QueryError(DownriverError):
    """A query failed. The message names only the kind of error, since an engine quotes values."""

    def __init__(self, kind: str, detail: str, *, is_of_data: bool = False) -> None:
        super().__init__(kind)
        self.detail = detail
        self.is_of_data = is_of_data
        """Whether a value cannot be converted or computed."""


class Session:
    """A way to query a database, and the SQL that hashes values in it."""

    def __init__(self, dialect: str, rows: Callable[[str], list[Row]]) -> None:
        self.dialect, self.engine, self.rows = dialect, ENGINES[dialect], rows

    def name(self, *parts: str) -> str:
        return quoted(*parts, quote=self.engine.quote)

    def text(self, value: str, type_: str = "") -> str:
        special = (form for word, form in self.engine.text_by_type if word in type_.lower())
        return next(special, self.engine.text).format(value)

    def hash(self, text: str) -> str:
        return f"COALESCE({self.engine.hash.format(text)}, 0)"

    def combined(self, hashes: Sequence[str]) -> str:
        """Make one hash of several, in their order."""
        if len(hashes) <= 1:
            return hashes[0] if hashes else "0"
        if len(hashes) > MAX_JOINED:
            starts = range(0, len(hashes), MAX_JOINED)
            return self.combined([self.combined(hashes[at : at + MAX_JOINED]) for at in starts])
        if joined := self.engine.joined:
            return self.engine.hash.format(joined.format(", ".join(hashes)))
        return self.engine.hash.format(" || ',' || ".join(map(self.text, hashes)))

    def remainder(self, number: str, divisor: int) -> str:
        return self.engine.remainder.format(number, divisor)


@contextmanager
def open_session(database: Database, dialect: str, seconds: float) -> Iterator[Session]:
    if dialect not in ENGINES:
        raise InputError(
            f"{database.label}: tables cannot be compared in the dialect {dialect!r}, "
            f"only in {', '.join(sorted(ENGINES))}"
        )
    url = database.url
    if url.drivername == "mysql":
        # The server stops the query, and the driver waits a little longer to hear so.
        url = url.update_query_dict({READ_TIMEOUT_OPTION: str(ceil(seconds) + 10)})
    with closing(database.at(url).connect()) as connection:
        if isinstance(connection, sqlite3.Connection):
            connection.create_function("downriver_hash", 1, _hash_for_sqlite, deterministic=True)

        def rows(sql: str) -> list[Row]:
            try:
                return _query(connection, sql, ENGINES[dialect].setup, seconds)
            except Exception as error:
                detail = without_passwords(str(error).partition("\n")[0], url)
                kinds = [kind.__name__ for kind in type(error).__mro__]
                codes = [str(code) for code in error.args[:1] if isinstance(code, int)]
                kind = " ".join([kinds[0], *codes])
                raise QueryError(kind, detail, is_of_data="DataError" in kinds) from None
            finally:
                # No lock on production outlasts a query.
                with suppress(Exception):
                    connection.rollback()

        yield Session(dialect, rows)


def _query(connection: Any, sql: str, setup: str | None, seconds: float) -> list[Row]:
    with closing(connection.cursor()) as cursor:
        # The DB-API has no way to stop a query, but drivers agree on these names.
        ways = (getattr(one, name, None) for one in (cursor, connection) for name in STOPS)
        timer = Timer(seconds, next(filter(None, ways), lambda: None))
        if setup:
            cursor.execute(setup.format(seconds=seconds, milliseconds=ceil(seconds * 1000)))
        else:
            timer.start()
        try:
            cursor.execute(sql)
            return list(cursor.fetchall())
        finally:
            timer.cancel()


def _hash_for_sqlite(value: object) -> int:
    text = f"{value:.10e}" if isinstance(value, float) else repr(value)
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1
