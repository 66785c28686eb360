"""The mark on a store that was moved, which stops anything from using the old place."""

from sqlalchemy import Connection

from downriver.model.errors import StoreMovedError
from downriver.store.properties import read_property, write_property

MOVED_TO = "moved_to"


def mark_moved(connection: Connection, destination: str) -> None:
    """The destination is a store's label, and so holds no password."""
    write_property(connection, MOVED_TO, destination)


def check_not_moved(connection: Connection, label: str) -> None:
    if destination := read_property(connection, MOVED_TO):
        raise StoreMovedError(
            f"{label} was moved to {destination}. Name that with --store or the `store` setting"
        )
