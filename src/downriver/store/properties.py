"""Reads and writes single values that describe the store, such as its hash key."""

from sqlalchemy import Connection, bindparam, select

from downriver.model.errors import StoreMovedError
from downriver.redaction import Hasher
from downriver.store.durable import properties
from downriver.store.queries import upsert

HASH_KEY = "hash_key"
VALUE = select(properties.c.value).where(properties.c.key == bindparam("key"))


def read_property(connection: Connection, key: str) -> str | None:
    value: str | None = connection.scalar(VALUE, {"key": key})
    return value


def write_property(connection: Connection, key: str, value: str) -> None:
    upsert(connection, properties, [{"key": key, "value": value}])


def read_hasher(connection: Connection, literal_key: str | None = None) -> Hasher:
    """Make the hasher with the store's own key, unless the settings give one."""
    return Hasher.for_setting(literal_key, (read_property(connection, HASH_KEY) or "").encode())


MOVED_TO = "moved_to"


def mark_moved(connection: Connection, destination: str) -> None:
    """Close a moved store to all use. The destination is a label, so it holds no password."""
    write_property(connection, MOVED_TO, destination)


def check_not_moved(connection: Connection, label: str) -> None:
    if destination := read_property(connection, MOVED_TO):
        raise StoreMovedError(
            f"{label} was moved to {destination}. Name that with --store or the `store` setting"
        )
