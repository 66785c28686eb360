"""An index that finds names by any part, on both databases and with no extension.

A name is listed under each of its words, shortest names first, and every suffix of every word
points to that word. So a search looks up the words that contain its text, and reads only the
names under the rarest.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, func, select

from downriver.model.graph import decode_columns
from downriver.model.lineage import with_nested
from downriver.store.graph_tables import (
    datasets,
    jobs,
    names,
    schema_columns,
    schemas,
    search_entries,
    search_suffixes,
)
from downriver.store.queries import Query, execute_many, insert_new, select_in

Kind = Literal["dataset", "alias", "job", "column"]
"""Aliases are apart, so that one dataset's many partitions do not crowd out other datasets."""
TABLES = {"dataset": datasets, "alias": names, "job": jobs}

WORD = re.compile(r"[^\W_]+")
SPECIAL = re.compile("[%_/]")
EVERY_NAME, LONG_NAMES = "", "*"
MAX_INDEXED_LENGTH = 300
"""PostgreSQL cannot index a long text. Longer names are read by every search."""
MAX_SUFFIX_LENGTH = 12
MAX_PIECES = 8
MAX_WORDS = 500
# Reading this many entries takes a few milliseconds. Under the smaller, looking further takes more.
FEW_ENTRIES, MANY_ENTRIES = 500, 5_000

# PostgreSQL cannot tell how many names match, and would read or sort all where a few will do.
# A plan that must still sort then looks costly enough to be compiled, which is slow.
USE_INDEXES = "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off"

ENTRY, SUFFIX = search_entries.c, search_suffixes.c.suffix
IS_LISTED = ENTRY.word.in_(bindparam("words", expanding=True))
WORDS = select(search_suffixes.c.word).distinct().limit(MAX_WORDS)
WORDS = WORDS.where(bindparam("first") <= SUFFIX, bindparam("last") >= SUFFIX)
COUNT = select(func.count()).select_from(
    select(ENTRY.word).where(IS_LISTED).order_by(ENTRY.word).limit(MANY_ENTRIES).subquery()
)
ANY_LONG = select(ENTRY.word).where(ENTRY.word == LONG_NAMES).limit(1)
REMOVE = search_entries.delete().where(
    *(column == bindparam(column.name) for column in search_entries.primary_key)
)
KNOWN_WORDS = select(search_suffixes.c.word).where(search_suffixes.c.word == SUFFIX)
WITH_COLUMN = (
    select(datasets.c.id, schemas.c["columns"])
    .select_from(schema_columns)
    .join(schemas, schemas.c.id == schema_columns.c.schema_id)
    .join(datasets, datasets.c.schema_id == schema_columns.c.schema_id)
    .where(schema_columns.c.lowered == bindparam("name"), datasets.c.id == datasets.c.node_id)
    .order_by(schema_columns.c.schema_id, datasets.c.id)
    .limit(bindparam("most"))
)


def index_names(connection: Connection, kind: Kind, lowered: Mapping[str, str]) -> None:
    """Make these names, in lower case and by id, findable."""
    entries = _entries(kind, lowered)
    # PostgreSQL keeps rows in the order given, so a word's entries then share a few pages.
    insert_new(connection, search_entries, sorted(entries, key=itemgetter("word")))
    words = {entry["word"] for entry in entries} - {EVERY_NAME, LONG_NAMES}
    known = select_in(connection, KNOWN_WORDS, SUFFIX, words)
    suffixes = [
        {"suffix": word[start : start + MAX_SUFFIX_LENGTH], "word": word}
        for word in words - {word for (word,) in known}
        for start in range(len(word))
    ]
    insert_new(connection, search_suffixes, suffixes)


def unindex_names(connection: Connection, kind: Kind, lowered: Mapping[str, str]) -> None:
    execute_many(connection, REMOVE, _entries(kind, lowered))


class Search:
    """A search for the names that contain each of some texts, which are in lower case."""

    def __init__(self, connection: Connection, texts: list[str], limit: int) -> None:
        self._connection = connection
        self._texts = texts
        self._patterns = {f"text{n}": SPECIAL.sub(r"/\g<0>", text) for n, text in enumerate(texts)}
        self._limit = limit
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(USE_INDEXES)
        self._words = self._rarest_words()

    def ids(self, kind: Kind) -> set[str]:
        """Find the best names: those that end in the last text, and the shortest."""
        asked = {"leaf": self._texts[-1], "most": self._limit, **self._patterns}
        ending = self._connection.scalars(_ending_in(kind, len(self._texts)), asked)
        return {*ending, *islice(self._shortest(kind), self._limit)}

    def columns(self) -> list[tuple[str, str]]:
        """Find the columns with the shortest names, each after its node."""
        found: list[tuple[str, str]] = []
        for name in self._shortest("column"):
            asked = {"name": name, "most": self._limit - len(found)}
            found += [
                (node, column.name)
                for node, stored in self._connection.execute(WITH_COLUMN, asked)
                for column in with_nested(decode_columns(stored))
                if column.name.lower()[:MAX_INDEXED_LENGTH] == name
            ]
            if len(found) >= self._limit:
                break
        return found[: self._limit]

    def _shortest(self, kind: Kind) -> Iterator[str]:
        """Yield the ids of the matches, shortest name first, reading more as they are asked for."""
        query = _listed(len(self._texts))
        asked = {"words": self._words, "kind": kind, **self._patterns}
        # A name may be under two of the words. With DISTINCT, SQLite would sort every match.
        seen, page, start = set[str](), 2 * self._limit, 0
        while self._words and page:
            ids = self._connection.scalars(query, {**asked, "most": page, "start": start}).all()
            yield from (key for key in dict.fromkeys(ids) if key not in seen)
            seen.update(ids)
            start, page = start + page, 4 * page if len(ids) == page else 0

    def _rarest_words(self) -> list[str]:
        """Choose words so that every match is listed under one, and little else is."""
        pieces = {piece for text in self._texts for piece in WORD.findall(text)}
        best, fewest = [EVERY_NAME], MANY_ENTRIES + 1
        for piece in sorted(pieces, key=lambda piece: (-len(piece), piece))[:MAX_PIECES]:
            first = piece[:MAX_SUFFIX_LENGTH]
            span = {"first": first, "last": f"{first}\U0010ffff"}
            words = list(self._connection.scalars(WORDS, span))
            count = self._connection.execute(COUNT, {"words": words}).scalar_one()
            # What is in very many names is soon met among the shortest.
            is_common = len(words) == MAX_WORDS or (count == MANY_ENTRIES and len(words) > 1)
            if count < fewest and not is_common:
                best, fewest = words, count
            if fewest <= FEW_ENTRIES:
                break
        return [*best, *self._connection.scalars(ANY_LONG)]


@cache
def _ending_in(kind: Kind, texts: int) -> Query:
    name = TABLES[kind].c
    query = select(name.id).where(name.leaf == bindparam("leaf"), *_holding(name.lowered, texts))
    return query.order_by(func.length(name.lowered), name.lowered, name.id).limit(bindparam("most"))


@cache
def _listed(texts: int) -> Query:
    query = select(ENTRY.id).where(IS_LISTED, ENTRY.kind == bindparam("kind"))
    query = query.where(*_holding(ENTRY.lowered, texts)).order_by(*ENTRY["length", "lowered", "id"])
    return query.limit(bindparam("most")).offset(bindparam("start"))


def _holding(lowered: Any, texts: int) -> list[Any]:
    return [lowered.contains(bindparam(f"text{n}"), escape="/") for n in range(texts)]


def _entries(kind: Kind, lowered: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"word": word, "kind": kind, "length": len(name), "id": key, "lowered": name}
        for key, name in lowered.items()
        for word in (
            {EVERY_NAME, *WORD.findall(name)} if len(name) <= MAX_INDEXED_LENGTH else [LONG_NAMES]
        )
    ]
