"""The store's format version, and the migrations between versions."""

from pathlib import Path
from secrets import token_hex

from sqlalchemy import Connection, MetaData, Table, column, inspect, select, table, text

from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.store import derived, graph_tables, incidents, monitoring, runs, unredacted
from downriver.store.durable import events
from downriver.store.properties import MOVED_TO, check_not_moved, read_property, write_property
from downriver.store.publications import drop_unsent_conclusions

FORMAT = 12
"""The revision of the latest migration."""

UNMARKED_BACKUPS_FORMAT = 8
LAST_UNREDACTED_FORMAT = 8
# Importing these declares their tables.
DERIVED_MODULES = (graph_tables, incidents, monitoring, runs)
MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "downriver_format"
DERIVED_VERSION = "derived_version"
VERSIONS = (
    f"SELECT version_num, value, EXISTS (SELECT 1 FROM properties WHERE key = '{MOVED_TO}') "
    f"FROM {VERSION_TABLE}, properties WHERE key = '{DERIVED_VERSION}'"
)


def is_current(connection: Connection, label: str) -> bool:
    """Say whether the store needs no upgrade. This only reads, so a refused store is unchanged."""
    return _versions(connection, label) == (FORMAT, derived.VERSION)


def check_writable(connection: Connection, label: str) -> None:
    """Refuse a store that has been moved or upgraded since it was opened.

    Servers are upgraded one by one, and a sender that is refused will try another.
    """
    for revision, version, is_moved in connection.exec_driver_sql(VERSIONS).all():
        if revision != str(FORMAT) or int(version) > derived.VERSION:
            raise StoreUnavailableError(
                f"a newer release of Downriver has upgraded {label}. Upgrade this one too."
            )
        if is_moved:
            check_not_moved(connection, label)


def upgrade(connection: Connection, label: str) -> None:
    stored_format, derived_version = _versions(connection, label)
    if stored_format < FORMAT:
        _migrate(connection)
    if 0 < stored_format <= LAST_UNREDACTED_FORMAT:
        if unredacted.check_inferences(connection):
            drop_unsent_conclusions(connection)
        unredacted.redact_messages(connection)
    if derived_version < derived.VERSION:
        _remake_derived(connection)


def is_unread_old_backup(connection: Connection, label: str, *, is_new_here: bool) -> bool:
    """Recognise a backup of format 8, which has no mark to set it apart from a used store.

    Nothing in a backup is projected. The same goes for a store that holds only tokens, but that
    one has been written where it lies.
    """
    if _versions(connection, label)[0] != UNMARKED_BACKUPS_FORMAT:
        return False
    is_unread = not connection.scalar(text("SELECT max(seq) FROM derived_cursor"))
    has_events = connection.scalar(text("SELECT EXISTS (SELECT 1 FROM events)"))
    return is_unread and (is_new_here or bool(has_events))


def reset_derived(connection: Connection) -> None:
    """Empty the projections, so that the next catch-up makes them from the whole log."""
    if connection.dialect.name == "sqlite":
        _remake_derived(connection)
        return
    # On PostgreSQL, dropping a table would wait for its readers, or deadlock with them.
    for derived_table in derived.metadata.tables.values():
        connection.execute(derived_table.delete())
    _begin_rebuild(connection)


def _remake_derived(connection: Connection) -> None:
    quote = connection.dialect.identifier_preparer.quote
    for name in inspect(connection).get_table_names():
        if name.startswith(derived.PREFIX):
            connection.exec_driver_sql(f"DROP TABLE {quote(name)}")
    derived.metadata.create_all(connection, checkfirst=False)
    _begin_rebuild(connection)
    write_property(connection, DERIVED_VERSION, str(derived.VERSION))


def _begin_rebuild(connection: Connection) -> None:
    rebuild = token_hex(8) if connection.scalar(select(select(events).exists())) else None
    connection.execute(runs.cursor.insert().values(seq=0, rebuild=rebuild))


def durable_tables(connection: Connection) -> dict[str, Table]:
    """Ask the database for its durable tables, so that a new one need not be listed."""
    found = MetaData()
    names = set(inspect(connection).get_table_names()) - {VERSION_TABLE}
    found.reflect(connection, only=[name for name in names if not name.startswith(derived.PREFIX)])
    return {each.name: each for each in found.sorted_tables}


def _versions(connection: Connection, label: str) -> tuple[int, int]:
    tables = inspect(connection).get_table_names()
    if not tables:
        return 0, 0
    if VERSION_TABLE not in tables:
        raise StoreError(f"{label} is a database of something else, not a Downriver store")
    revision = str(connection.scalar(select(table(VERSION_TABLE, column("version_num")))))
    if revision.isdecimal() and int(revision) <= FORMAT:
        derived_version = int(read_property(connection, DERIVED_VERSION) or 0)
        if derived_version <= derived.VERSION:
            return int(revision), derived_version
    raise StoreError(
        f"{label} was written by a newer release of Downriver, and was left as it is. "
        "Upgrade Downriver to open it."
    )


def _migrate(connection: Connection) -> None:
    # Alembic is slow to import, and an up-to-date store does not need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
