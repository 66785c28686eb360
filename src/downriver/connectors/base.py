"""The contract of a database engine, and the engines, each imported only when it is used."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import msgspec
from sqlalchemy import URL

from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.plugins.extras import needs_extra

# MERGED sources.databases.snapshots
# What a database says about itself at one moment.


class Relation(NamedTuple):
    name: str
    """Fully qualified."""
    schema: str
    is_view: bool
    columns: Sequence[SchemaField]
    """Empty where they cannot all be seen."""
    definition: str | None = None
    """A view's whole CREATE statement, where the login may see it."""
    description: str | None = None


class Counter(msgspec.Struct):
    """The totals of one statement in pg_stat_statements."""

    key: str
    user: str
    sql: str
    calls: int
    milliseconds: float
    rows: int
    since: str | None
    """When its counting began, on servers that say."""


class Counters(NamedTuple):
    statements: Sequence[Counter]
    only_of: str | None
    """The login, where it may see no one else's statements."""


@dataclass(frozen=True)
class Snapshot:
    origin: str
    """Tells this database from every other, and holds no login."""
    namespace: str
    dialect: str
    time: datetime
    database: str | None
    relations: Mapping[str, Relation]
    counters: Counters | None = None
    remarks: Sequence[str] = ()
    is_hidden: Callable[[str], bool] = lambda _name: False
    """Whether a relation that is no longer listed may only be out of the login's sight."""


def quoted(*parts: str, quote: str = '"') -> str:
    return ".".join(quote + part.replace(quote, quote * 2) + quote for part in parts)


# MERGED sources.databases.drivers

ENGINES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
}
SECONDS_TO_CONNECT = 10
SECONDS_FOR_A_QUERY = 60


class Engine(Protocol):
    """A module of `downriver.connectors`."""

    def look(self, url: URL) -> AbstractContextManager[Snapshot]:
        """Connect read-only for the length of the block. Raises `InputError` with the cause."""

    def connect(self, url: URL) -> Any:
        """The driver's own connection, which cannot write. Raises the driver's errors."""


def engine_for(scheme: str) -> Engine:
    name = ENGINES[scheme]
    try:
        return cast(Engine, import_module(f"downriver.connectors.{name}"))
    except ImportError:
        raise InputError(needs_extra(f"reading {scheme}://", name)) from None
