"""Searching datasets, jobs and columns by any part of their names."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from heapq import nlargest
from itertools import islice
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, and_, bindparam, func, select

from downriver.lineage.graph import LineageGraph
from downriver.lineage.inferred.claims import node_labelled, read_surveys
from downriver.lineage.registry import leaf_of
from downriver.lineage.schemas import LONGEST_SOUGHT, decode_columns
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.events import storable
from downriver.model.lineage import DatasetPage, JobPage, Match, with_nested
from downriver.model.names import has_suffix, normal_namespace
from downriver.store.graph_tables import (
    column_names,
    datasets,
    jobs,
    listing_key,
    names,
    schema_columns,
    schemas,
)
from downriver.store.queries import Query

# MERGED graph.search

MAX_WORDS = 20

IDENTITIES = select(datasets.c.node_id)
OTHER_SPELLINGS = select(
    select(datasets.c.node_id).where(datasets.c.id == names.c.dataset_id).scalar_subquery()
).where(names.c.id != names.c.dataset_id)
JOBS = select(*jobs.c["id", "namespace", "name"])
WITH_COLUMN = (
    select(datasets.c.id, schemas.c["columns"])
    .select_from(schema_columns)
    .join(schemas, schemas.c.id == schema_columns.c.schema_id)
    .join(datasets, datasets.c.schema_id == schema_columns.c.schema_id)
    .where(schema_columns.c.lowered == bindparam("name"), datasets.c.id == datasets.c.node_id)
    .order_by(schema_columns.c.schema_id, datasets.c.id)
    .limit(bindparam("most"))
)


def search(graph: LineageGraph, text: str, limit: int) -> list[Match]:
    """Names that hold every word. Whole names come first, then datasets, jobs and columns."""
    connection, words = graph.connection, storable(text).lower().split()[:MAX_WORDS]
    if not words:
        return []
    nodes = {
        node
        for table, query in ((datasets, IDENTITIES), (names, OTHER_SPELLINGS))
        for (node,) in _closest(connection, table, query, words, limit)
    }
    columns = list(islice(_columns(connection, words, limit), limit))
    described = graph.datasets([*nodes, *(node for node, _ in columns)])
    matches = [
        *(Match(d.id, d.kind, d.namespace, d.name) for d in map(described.__getitem__, nodes)),
        *(
            Match(job.id, "job", job.namespace, job.name)
            for job in _closest(connection, jobs, JOBS, words, limit)
        ),
        *(
            Match(node, "column", described[node].namespace, described[node].name, column)
            for node, column in columns
        ),
    ]
    return sorted(matches, key=lambda match: _rank(match, words[-1]))[:limit]


def _closest(
    connection: Connection, table: Table, query: Query, words: list[str], limit: int
) -> list[Row[*tuple[Any, ...]]]:
    """Those that end in the last word, and then the shortest."""
    query = query.where(_holds(table.c.lowered, words))
    query = query.order_by(func.length(table.c.lowered), table.c.lowered, table.c.id)
    found = list(connection.execute(query.where(table.c.leaf == words[-1]).limit(limit)))
    rest = query.where(table.c.leaf != words[-1]).limit(limit - len(found))
    return [*found, *connection.execute(rest)]


def _columns(connection: Connection, words: list[str], limit: int) -> Iterator[tuple[str, str]]:
    """Each with its dataset, those with the shortest names first."""
    lowered = column_names.c.lowered
    query = select(lowered).where(_holds(lowered, words)).order_by(func.length(lowered), lowered)
    for name in connection.scalars(query).all():
        for node, stored in connection.execute(WITH_COLUMN, {"name": name, "most": limit}).all():
            for column in with_nested(decode_columns(stored)):
                if column.name.lower()[:LONGEST_SOUGHT] == name:
                    yield node, column.name


def _holds(text: ColumnElement[str], words: list[str]) -> ColumnElement[bool]:
    return and_(*(text.contains(word, autoescape=True) for word in words))


def _rank(match: Match, word: str) -> tuple[bool, int, int, str, str]:
    name = (match.column or match.name).lower()
    group = {"job": 1, "column": 2}.get(match.kind, 0)
    return not has_suffix(name, word), group, len(name), match.name, match.namespace


# MERGED graph.listing
# Datasets and jobs by name, a page at a time. A late page costs what the first does.

NODES = select(datasets.c.id).where(datasets.c.id == datasets.c.node_id)
LISTING_JOBS = select(jobs.c.id)


def list_datasets(
    graph: LineageGraph, namespace: str | None, after: str | None, limit: int
) -> DatasetPage:
    namespace = namespace and normal_namespace(namespace)
    ids, following = _page(graph.connection, datasets, NODES, namespace, after, limit)
    described = graph.datasets(ids)
    return DatasetPage(tuple(described[key] for key in ids), following)


def list_jobs(graph: LineageGraph, namespace: str | None, after: str | None, limit: int) -> JobPage:
    ids, following = _page(graph.connection, jobs, LISTING_JOBS, namespace, after, limit)
    described = graph.jobs(ids)
    return JobPage(tuple(described[key] for key in ids), following)


def _page(
    connection: Connection,
    table: Table,
    query: Query,
    namespace: str | None,
    after: str | None,
    limit: int,
) -> tuple[list[str], str | None]:
    if limit < 1:
        raise InputError(f"a limit must be 1 or more: {limit}")
    key = listing_key(table)
    if namespace is not None:
        query = query.where(table.c.namespace == storable(namespace))
    if after is not None:
        after = storable(after)
        last = connection.scalar(select(key).where(table.c.id == after))
        if last is None:
            raise InputError(f"nothing has the id {after!r}: give the `next` of the page before")
        query = query.where(key >= last, (key > last) | (table.c.id > after))
    ids = list(connection.scalars(query.order_by(key, table.c.id).limit(limit + 1)))
    return ids[:limit], ids[limit - 1] if len(ids) > limit else None


# MERGED graph.lookup
# Finding the dataset or job that a person means.

Sort = Literal["dataset", "job"]
MAX_LISTED = 10
MAX_COMPARED = 500
LONGEST_COMPARED = 200


class Spelling(NamedTuple):
    id: str
    namespace: str
    name: str


class Found(NamedTuple):
    sort: Sort
    id: str


SPELLINGS: dict[Sort, list[tuple[Table, Select[*tuple[Any, ...]]]]] = {
    "dataset": [
        (
            names,
            select(datasets.c.node_id, names.c.namespace, names.c.name).join(
                datasets, datasets.c.id == names.c.dataset_id
            ),
        ),
        (datasets, select(datasets.c.node_id, datasets.c.namespace, datasets.c.name)),
    ],
    "job": [(jobs, select(jobs.c.id, jobs.c.namespace, jobs.c.name))],
}
BY_LEAF = {
    sort: [query.where(table.c.leaf == bindparam("leaf")) for table, query in spellings]
    for sort, spellings in SPELLINGS.items()
}


def find(connection: Connection, text: str, namespace: str | None, *sorts: Sort) -> Found:
    """By id, by name, or by a dotted suffix, and then the same whatever the letter case.

    Failing those, as `infer` names a table.
    """
    text = storable(text)
    candidates = {sort: _candidates(connection, sort, text, namespace) for sort in sorts}
    tests: list[Callable[[Spelling], bool]] = [
        lambda spelling: spelling.name == text,
        lambda spelling: has_suffix(spelling.name, text),
        lambda spelling: has_suffix(spelling.name.lower(), text.lower()),
    ]
    for sort in sorts:
        for test in tests:
            matches = {match.id: match for match in candidates[sort][::-1] if test(match)}
            if len(matches) > 1:
                raise AmbiguousNameError(_ambiguous(text, sort, matches.values()))
            if matches:
                return Found(sort, next(iter(matches)))
        for table, query in SPELLINGS[sort]:
            if by_id := connection.scalar(query.where(table.c.id == text)):
                return Found(sort, by_id)
    if "dataset" in sorts and namespace is None and (node := node_labelled(connection, text)):
        return Found("dataset", node)
    known = {name for sort in sorts for name in connection.scalars(_names_of(sort))}
    if "dataset" in sorts:
        known |= {table.table for _, survey in read_surveys(connection) for table in survey.scanned}
    where = f" in the namespace {namespace!r}" if namespace is not None else ""
    raise UnknownNameError(
        f"no {' or '.join(sorts)} is named {text!r}{where}{suggest(text, known)}"
    )


def suggest(text: str, known: Iterable[str]) -> str:
    """A sentence to end an error with, or nothing where no name is near."""
    parts = text.count(".") + 1
    by_suffix: dict[str, list[str]] = {}
    for name in sorted(known):
        by_suffix.setdefault(".".join(name.lower().split(".")[-parts:]), []).append(name)
    # Comparing closely takes seconds for a large catalog, so only those most alike are.
    pieces = {text.lower()[at : at + 3] for at in range(min(len(text), LONGEST_COMPARED))}
    alike = nlargest(MAX_COMPARED, by_suffix, key=lambda key: sum(map(key.__contains__, pieces)))
    near = [name for key in get_close_matches(text.lower(), alike) for name in by_suffix[key]]
    return f". Did you mean {', '.join(map(repr, near[:5]))}?" if near else ""


def _names_of(sort: Sort) -> Select[*tuple[Any, ...]]:
    return select(SPELLINGS[sort][0][0].c.name)


def _candidates(
    connection: Connection, sort: Sort, text: str, namespace: str | None
) -> list[Spelling]:
    wanted = None if namespace is None else normal_namespace(namespace)
    return [
        Spelling(*row)
        for query in BY_LEAF[sort]
        for row in connection.execute(query, {"leaf": leaf_of(text)})
        if wanted in (None, normal_namespace(row.namespace))
    ]


def _ambiguous(text: str, sort: Sort, matches: Iterable[Spelling]) -> str:
    lines = sorted(f"  {match.name!r} in {match.namespace!r}" for match in matches)
    more = [f"  and {len(lines) - MAX_LISTED} more"] if len(lines) > MAX_LISTED else []
    first = f"{text!r} could be any of these {sort}s. Give more of the name, or --namespace:"
    return "\n".join([first, *lines[:MAX_LISTED], *more])
