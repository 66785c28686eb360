"""Find which SQL dialect a name means. The empty name is sqlglot's generic dialect."""

from difflib import get_close_matches
from functools import cache, lru_cache

from sqlglot.dialects import DIALECT_MODULE_NAMES
from sqlglot.dialects.dialect import Dialect

from downriver.model.errors import InputError

GENERIC = ""
TSQL_FAMILY = ("fabric", "tsql")

_ALIASES = {
    GENERIC: "ansi generic",
    "athena": "awsathena",
    "bigquery": "bq googlesql",
    "duckdb": "motherduck",
    "hive": "hive2 hiveql",
    "mysql": "mariadb tidb",
    "oracle": "plsql",
    "postgres": "alloydb cockroachdb greenplum pg pgsql plpgsql postgresql timescaledb",
    "presto": "prestodb",
    "singlestore": "memsql",
    "spark": "pyspark sparksql",
    "sqlite": "sqlite3",
    "tsql": "azuresql mssql sqlserver synapse transactsql",
}
_NAMES = {name: name for name in DIALECT_MODULE_NAMES}
_NAMES |= {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


@lru_cache(maxsize=256)
def known_dialect(name: str | None) -> str | None:
    """Find the sqlglot dialect for a name or a URL scheme, or None if there is none.

    >>> known_dialect("postgresql+psycopg"), known_dialect("ansi"), known_dialect("kafka")
    ('postgres', '', None)
    """
    if name is None:
        return None
    scheme = name.lower().removeprefix("jdbc:").partition(":")[0].partition("+")[0]
    return _NAMES.get("".join(filter(str.isalnum, scheme)))


def require_dialect(name: str | None) -> str:
    if not name:
        return GENERIC
    dialect = known_dialect(name)
    if dialect is None:
        near = get_close_matches(name.lower(), _NAMES) or sorted(DIALECT_MODULE_NAMES)
        raise InputError(f"no SQL dialect is named {name!r}; try one of {', '.join(near)}")
    return dialect


@cache
def grammar(dialect: str) -> Dialect:
    return Dialect.get_or_raise(dialect)
