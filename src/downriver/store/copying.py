"""Copies the durable tables from one store to another, on either engine."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace
from sqlalchemy import Connection, Table, column, func, select, table
from sqlalchemy.exc import DataError

from downriver.model.errors import StoreError
from downriver.model.reports import Copied, Progress
from downriver.store import access
from downriver.store.durable import actions, events, properties
from downriver.store.formats import durable_tables
from downriver.store.log import PAGE
from downriver.store.private_files import make_folder
from downriver.store.properties import MOVED_TO, mark_moved
from downriver.store.queries import count_rows, insert
from downriver.store.store import Store

NUMBERED = (events, actions)
SQLITE_SEQUENCES = table("sqlite_sequence", column("name"), column("seq"))


def copy_store(source: Store, destination: Path | str, progress: Progress | None) -> Copied:
    """Copy the store as of one moment, suspend its tokens, and count what came after."""
    with source.reading() as old:
        copied = _copy(old, destination, progress, keeps_tokens=False)
        last_event, last_action = (old.scalar(select(func.max(t.c.seq))) or 0 for t in NUMBERED)
    with source.reading() as now:
        return replace(
            copied,
            missed_events=count_rows(now, events, events.c.seq > last_event),
            missed_actions=count_rows(now, actions, actions.c.seq > last_action),
        )


def move_store(source: Store, destination: Path | str, progress: Progress | None) -> Copied:
    """Copy the store and close the old place. Writers wait meanwhile, and are then refused.

    The mark is committed with the lock's release, so a move that is cut short changes nothing.
    """
    if isinstance(destination, Path):
        place = str(destination.resolve())
    else:
        with closing(Store(destination)) as new:
            place = new.label
    if place == str(source.file or source.label):
        raise StoreError(f"the store is at {place} already")
    with source.writing() as old:
        copied = _copy(old, destination, progress, keeps_tokens=True)
        mark_moved(old, place)
    return copied


def _copy(
    old: Connection, destination: Path | str, progress: Progress | None, *, keeps_tokens: bool
) -> Copied:
    if not isinstance(destination, Path) or destination.exists():
        return _copy_into(old, destination, progress, keeps_tokens)
    # A new file appears only once it is whole, so a backup that was cut short cannot pass for one.
    try:
        make_folder(destination.parent)
        with TemporaryDirectory(dir=destination.parent, prefix=".copying-") as folder:
            draft = Path(folder, destination.name)
            copied = _copy_into(old, draft, progress, keeps_tokens)
            _check_settled(draft, destination)
            draft.rename(destination)
    except OSError as error:
        raise StoreError(f"cannot write {destination}: {error.strerror}") from None
    return replace(copied, store=str(destination))


def _check_settled(draft: Path, destination: Path) -> None:
    if Path(f"{draft}-wal").exists():
        raise StoreError(f"cannot finish writing {destination}: its disk may be full")
    if Path(f"{destination}-wal").exists():
        # SQLite would apply it to the new file.
        raise StoreError(f"{destination}-wal is left from an earlier store: move it away first")
    if destination.exists():
        raise StoreError(
            f"{destination} was made by another process meanwhile, and is left as it is"
        )


def _copy_into(
    old: Connection, location: Path | str, progress: Progress | None, keeps_tokens: bool
) -> Copied:
    with closing(Store(location)) as destination, destination.writing() as new:
        tables = durable_tables(new)
        if any(_has_rows(new, tables[name]) for name in tables.keys() - {properties.name}):
            raise StoreError(f"{destination.label} is not empty, and was left as it is")
        new.execute(properties.delete())
        rows = _copy_tables(old, new, tables, progress)
        new.execute(properties.delete().where(properties.c.key == MOVED_TO))
        if keeps_tokens:
            for digest, token in access.read_tokens(old).items():
                if not token.suspended:
                    access.mark_valid(new, digest)
        else:
            access.suspend_all(new)
        suspended = tuple(t.name for t in access.read_tokens(new).values() if t.suspended)
        return Copied(destination.label, rows[events.name], suspended_tokens=suspended)


def _has_rows(connection: Connection, of: Table) -> bool:
    return bool(connection.scalar(select(select(of).exists())))


def _copy_tables(
    old: Connection, new: Connection, tables: Mapping[str, Table], progress: Progress | None
) -> Counter[str]:
    originals = durable_tables(old)
    total = sum(count_rows(old, originals[name]) for name in tables)
    copied: Counter[str] = Counter()
    for name, target in tables.items():
        with old.execute(select(originals[name]).execution_options(yield_per=PAGE)) as rows:
            for page in rows.partitions():
                try:
                    insert(new, target, [row._asdict() for row in page])
                except DataError as error:
                    cause = str(error.orig).partition("\n")[0]
                    raise StoreError(f"cannot copy the table {name}: {cause}") from None
                copied[name] += len(page)
                if progress:
                    progress("Copying", copied.total(), total)
        if (key := target.autoincrement_column) is not None:
            # Rows may have gone from the end. A relay's cursor would skip their numbers if reused.
            last = max(_last_number(old, name, key.name), new.scalar(select(func.max(key))) or 0)
            if last:
                _continue_from(new, name, key.name, last)
    return copied


def _last_number(connection: Connection, name: str, key: str) -> int:
    if connection.dialect.name == "sqlite":
        query = select(SQLITE_SEQUENCES.c.seq).where(SQLITE_SEQUENCES.c.name == name)
    else:
        query = select(func.pg_sequence_last_value(func.pg_get_serial_sequence(name, key)))
    return connection.scalar(query) or 0


def _continue_from(connection: Connection, name: str, key: str, last: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(SQLITE_SEQUENCES.delete().where(SQLITE_SEQUENCES.c.name == name))
        connection.execute(SQLITE_SEQUENCES.insert().values(name=name, seq=last))
    else:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(name, key), last)))
