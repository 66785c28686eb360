"""Connectors: the plug-ins that reach a live database, for both `ingest` and `infer`.

Register a class that implements `Connector` in the entry point group `downriver.connectors`. The
entry point's name is the URL scheme that it serves.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from sqlalchemy import URL as URL

from downriver.model.errors import InputError as InputError
from downriver.model.facets import SchemaField as SchemaField
from downriver.plugins.registry import Registry


class Relation(NamedTuple):
    """A table or a view."""

    name: str
    """Fully qualified: the snapshot's database if it has one, the schema, and the table."""
    schema: str
    is_view: bool
    columns: Sequence[SchemaField]
    """Empty where they cannot all be seen."""
    definition: str | None = None
    """A view's whole CREATE statement, where the login may see it."""
    description: str | None = None
    primary_key: Sequence[str] = ()


class StatementCounter(NamedTuple):
    """The running totals of one statement, as pg_stat_statements keeps them."""

    key: str
    """The user's id, the statement's id and anything else that sets it apart, between spaces."""
    user: str
    sql: str
    calls: int
    milliseconds: float
    rows: int
    since: str | None
    """When its counting began, on servers that say."""


class Counters(NamedTuple):
    statements: Sequence[StatementCounter]
    only_of: str | None
    """The login, where it may see no one else's statements."""


@dataclass(frozen=True)
class Snapshot:
    """What a database says about itself at one moment."""

    origin: str
    """Tells this database from every other, and holds no login."""
    namespace: str
    dialect: str
    """The SQL dialect of its views and statements, as `--dialect` names it."""
    time: datetime
    database: str | None
    relations: Mapping[str, Relation]
    """By name."""
    counters: Counters | None = None
    remarks: Sequence[str] = ()
    """Notices for the user, such as a privilege that is missing."""
    is_hidden: Callable[[str], bool] = lambda _name: False
    """Whether a relation that is no longer listed may only be out of the login's sight."""


class Connector(Protocol):
    sqlalchemy_dialect: str
    """How SQLAlchemy builds queries for `connect`'s connections, such as `mysql+pymysql`."""

    def snapshot(self, url: URL) -> AbstractContextManager[Snapshot]:
        """Read the catalog, and stay connected for the block. Raises `InputError` with a cause."""

    def connect(self, url: URL) -> Any:
        """Open a DB-API connection that cannot write. Raises the driver's errors."""


registry: Registry[Connector] = Registry("connectors")
