"""Taking text out of the durable tables beside the log."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import msgspec
from sqlalchemy import ColumnElement, Connection, RowMapping, Table, and_, select

from downriver import model
from downriver.model.events import map_strings
from downriver.model.names import Name
from downriver.store import unredacted
from downriver.store.durable import properties
from downriver.store.formats import durable_tables
from downriver.store.properties import HASH_KEY

LOG_TABLES = ("events", "subjects", "pruned_events", "event_sources", "bookmarked_events")
# Losing a row of these could leave a server open.
ACCESS_TABLES = ("tokens", "sessions")
# A source's place is kept for the source, whatever jobs it told of.
SOURCE_TABLES = ("ingests", "bookmarks", "bookmark_sources", "properties")
# What people wrote there is prose, even where it looks like JSON or like one of our own words.
PROSE_COLUMNS = ("note", "source")
ID = re.compile(r"\b[0-9a-f]{20}\b")
TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
# Such a key is structure, even where a password happens to be `schema`.
PLAIN_KEY = re.compile(r"[A-Za-z_]+")


def replace_text(connection: Connection, text: str, replacement: str) -> None:
    """A row goes altogether where the text is in its key, or in bytes that we cannot edit."""

    def replaced(value: str) -> str:
        return value.replace(text, replacement)

    for table, row in _rows(connection, leaving=LOG_TABLES + ACCESS_TABLES):
        edited = {name: _edited(name, value, replaced) for name, value in row.items()}
        if table.name == properties.name:
            del edited["key"]
            if row["key"] in (HASH_KEY, unredacted.THROUGH):
                continue
        changed = {name: value for name, value in edited.items() if value != row[name]}
        is_opaque = any(
            isinstance(value, bytes) and text.encode() in value and _as_json(value) is None
            for value in row.values()
        )
        if is_opaque or any(table.c[name].primary_key for name in changed):
            connection.execute(table.delete().where(_is_row(table, row)))
        elif changed:
            connection.execute(table.update().where(_is_row(table, row)).values(changed))


def delete_mentions(connection: Connection, ids: Collection[str], job: Name) -> None:
    """Every row that holds one of the ids anywhere, or names the job in a `job` column."""
    for table, row in _rows(connection, leaving=LOG_TABLES + ACCESS_TABLES + SOURCE_TABLES):
        texts = [v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in row.values()]
        is_named = row.get("job") == job.name and row.get("namespace") in (None, job.namespace)
        if is_named or any(found in ids for text in texts for found in ID.findall(text)):
            connection.execute(table.delete().where(_is_row(table, row)))


def _rows(connection: Connection, leaving: Collection[str]) -> Iterator[tuple[Table, RowMapping]]:
    for name, table in durable_tables(connection).items():
        if name not in leaving:
            yield from ((table, row) for row in connection.execute(select(table)).mappings().all())


def _is_row(table: Table, row: RowMapping) -> ColumnElement[bool]:
    return and_(*(column == row[column.name] for column in table.primary_key or table.columns))


def _edited(column: str, value: object, replaced: Callable[[str], str]) -> object:
    def unless_ours(text: str) -> str:
        is_ours = text in _own_words() or ID.fullmatch(text) or TIME.fullmatch(text)
        return text if is_ours else replaced(text)

    if isinstance(value, str) and column in PROSE_COLUMNS:
        return replaced(value)
    if isinstance(value, str | bytes) and (document := _as_json(value)) is not None:
        edited = map_strings(document, unless_ours, sparing_plain_keys(replaced))
        if edited == document:
            return value
        encoded = msgspec.json.encode(edited)
        return encoded if isinstance(value, bytes) else encoded.decode()
    return unless_ours(value) if isinstance(value, str) else value


def sparing_plain_keys(replaced: Callable[[str], str]) -> Callable[[str], str]:
    return lambda key: key if PLAIN_KEY.fullmatch(key) else replaced(key)


def _as_json(value: str | bytes) -> object:
    with suppress(ValueError):
        return msgspec.json.decode(value)
    return None


@cache
def _own_words() -> frozenset[str]:
    """Statuses, kinds and the like. A row with one of them changed could not be read again."""
    modules = [import_module(f"{model.__name__}.{m.name}") for m in iter_modules(model.__path__)]
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
    return frozenset(word for kind in kinds if issubclass(kind, StrEnum) for word in kind)
