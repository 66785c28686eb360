"""A live database, reached through the connector that its URL's scheme names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from downriver.connectors.urls import label_of, scheme_in, without_passwords
from downriver.model.errors import InputError
from downriver.model.settings import Settings
from downriver.plugins.connectors import Snapshot, registry

SECONDS_TO_CONNECT = 10
SECONDS_FOR_A_QUERY = 60


class Database:
    """Calls a connector, and turns its failures into an `InputError` that holds no password."""

    def __init__(self, url: sa.URL, settings: Settings) -> None:
        self.url = url
        self.label = label_of(url)
        self._settings = settings
        registry.check_names(settings)
        self._connector = registry.configured(url.drivername, settings)

    def at(self, url: sa.URL) -> "Database":
        """Reach another database, or the same with other options, under the same settings."""
        return Database(url, self._settings)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self._explained(), self._connector.snapshot(self.url) as snapshot:
            yield snapshot

    def connect(self) -> Any:
        """Open a read-only DB-API connection. A built-in connector raises its driver's errors."""
        with self._explained():
            return self._connector.connect(self.url)

    def engine(self) -> sa.Engine:
        """Make a SQLAlchemy engine whose connections cannot write."""
        with self._explained():
            dialect = self._connector.sqlalchemy_dialect
            return sa.create_engine(f"{dialect}://", creator=self.connect, poolclass=sa.NullPool)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(without_passwords(str(error), self.url)) from None
        except Exception as error:
            if registry.is_built_in(name := self.url.drivername):
                raise
            reason = f"the connector {name!r} failed: {type(error).__name__}: {error}"
            raise InputError(without_passwords(reason, self.url)) from None


def has_connector(url: str) -> bool:
    return scheme_in(url) in registry.names()
