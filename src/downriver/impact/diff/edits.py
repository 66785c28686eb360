"""List the edits that lead from one version of a table's SQL to another."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from downriver.impact.diff.canonical import CanonicalQuery, Script, Term
from downriver.model.changes import Change, ChangeKind, Definitions, Edit, EditKind
from downriver.model.reports import Problem
from downriver.sql.dialects import require_dialect
from downriver.sql.lineage.relations import Aspect
from downriver.sql.lineage.script import Names, Schema, SchemaIndex


def compare(
    before: str,
    after: str,
    dataset: str,
    *,
    dialect: str | None = None,
    schema: Schema | None = None,
    default_database: str | None = None,
    default_schema: str | None = None,
) -> list[Edit]:
    """Find what differs between two queries, statements or scripts that make `dataset`.

    An edit that can do harm has a `change`. SQL that cannot be parsed is compared word by word.

    >>> edits = compare("SELECT a, b + 1 AS c FROM t", "SELECT t.a AS id, b + 2 AS c FROM t", "v")
    >>> [edit.what for edit in edits]
    ['renames a to id', 'computes c differently']
    """
    index = SchemaIndex(schema or {})

    def table(name: str) -> CanonicalQuery | None:
        return CanonicalQuery.of_table(name, types) if (types := index.types(name)) else None

    grammar = require_dialect(dialect)
    names = Names(grammar, default_database, default_schema)
    old, new = (Script(table, names, grammar).read(sql, dataset) for sql in (before, after))
    edits = edits_between(dataset, old, new)
    return edits or ([] if before == after else [cosmetic(dataset)])


def edits_between(dataset: str, old: Script, new: Script) -> list[Edit]:
    faults = [broken(dataset, fault) for fault in sorted(new.faults - old.faults)]
    if any(script.unread and not script.writes_table for script in (old, new)):
        what = "is edited in SQL that cannot be parsed, so any row may differ"
        return [any_row(dataset, what)] if old.result != new.result else []
    return faults or list(_differences(dataset, old.result, new.result))


class SyntaxErrors(NamedTuple):
    by_table: dict[str, Problem]
    """Tables go by their names in lower case."""
    elsewhere: list[Edit]
    """Of the files that write no table."""


def new_syntax_errors(old: Definitions, new: Definitions, edited: Collection[str]) -> SyntaxErrors:
    """Find the files that no longer parse. An error falls on their edited tables, or on all."""
    found = SyntaxErrors({}, [])
    still_made = {definition.target.name.lower() for definition in new.definitions}
    for place, file in sorted(new.files.items()):
        was = old.files.get(place)
        if file.error is None or was is None or was.error:
            continue
        tables = file.tables | (was.tables - still_made)
        for table in tables.intersection(edited) or tables:
            found.by_table.setdefault(table, file.error)
        if not tables:
            found.elsewhere.append(Edit(place, EditKind.BROKEN, None, unparsed(file.error), None))
    return found


def cosmetic(dataset: str) -> Edit:
    return Edit(dataset, EditKind.COSMETIC, None, "is edited, but gives the same result", None)


def broken(dataset: str, why: str) -> Edit:
    return Edit(dataset, EditKind.BROKEN, None, why, Change(ChangeKind.DROP, dataset))


def unparsed(error: Problem) -> str:
    return f"can no longer be parsed ({error.where}: {error.reason})"


def any_row(dataset: str, what: str) -> Edit:
    return Edit(dataset, EditKind.ROWS, None, what, Change(ChangeKind.LOGIC, dataset))


def _differences(dataset: str, old: CanonicalQuery, new: CanonicalQuery) -> Iterator[Edit]:
    hidden = [name for star in (*old.stars, *new.stars) for name in sorted(star.excluded)]
    names = dict.fromkeys([*old.columns, *new.columns, *hidden])
    was = {name: term for name in names if (term := _term(name, old, new))}
    now = {name: term for name in names if (term := _term(name, new, old))}
    added = {name: term for name, term in now.items() if name not in was}
    heirs = defaultdict[str, deque[str]](deque)
    for name, term in added.items():
        heirs[term.text].append(name)
    for name, term in was.items():
        if name in now:
            yield from _of_column(dataset, name, term, now[name])
        elif heirs[term.text]:
            del added[heir := heirs[term.text].popleft()]
            change = Change(ChangeKind.RENAME, dataset, name, heir)
            yield Edit(dataset, EditKind.RENAMED, name, f"renames {name} to {heir}", change)
        else:
            change = Change(ChangeKind.DROP, dataset, name)
            yield Edit(dataset, EditKind.DROPPED, name, f"drops {name}", change)
    yield from _of_rows(dataset, old, new)
    for name in added:
        yield Edit(dataset, EditKind.ADDED, name, f"adds {name}", None)


def _term(name: str, version: CanonicalQuery, other: CanonicalQuery) -> Term | None:
    """Find a column. A `*` is not taken to hold one that the other version makes beside it."""
    if name in version.columns or not (possible := version.column(name)):
        return version.columns.get(name)
    is_beside_it = {star.prefix for star in version.stars} <= {s.prefix for s in other.stars}
    is_replaced = any(name in star.excluded for star in other.stars)
    return None if is_beside_it and not is_replaced else possible


def _of_column(dataset: str, name: str, old: Term, new: Term) -> Iterator[Edit]:
    is_same_value = (old.uncast or old.text) == (new.uncast or new.text)
    is_retyped = new.type and _plain(new.type) != _plain(old.type) and (old.type or is_same_value)
    if is_retyped and (old.type or old.text != new.text):
        change = Change(ChangeKind.RETYPE, dataset, name, new.type)
        yield Edit(dataset, EditKind.RETYPED, name, f"makes {name} a {new.type}", change)
        if is_same_value:
            return
    is_idle_cast = (
        is_same_value
        and new.type
        and _plain(new.type) == _plain(old.type)
        and not (old.uncast and new.uncast)
    )
    if old.text != new.text and not is_idle_cast:
        change = Change(ChangeKind.LOGIC, dataset, name)
        yield Edit(dataset, EditKind.EXPRESSION, name, f"computes {name} differently", change)


def _plain(type_: str | None) -> str:
    return "".join((type_ or "").lower().split())


def _of_rows(dataset: str, old: CanonicalQuery, new: CanonicalQuery) -> Iterator[Edit]:
    changed = {clause.aspect for clause in old.rows ^ new.rows}
    if any(_count(step, old) != _count(step, new) for step in (Aspect.GROUPING, Aspect.LIMIT)):
        # Such a step changes every clause before it, so only those that come or go are named.
        changed = {aspect for aspect in changed if _count(aspect, old) != _count(aspect, new)}
    if changed:
        what = (
            f"changes its {' and '.join(a for a in Aspect if a in changed)}, so any row may differ"
        )
    elif {star.prefix for star in old.stars} - {star.prefix for star in new.stars}:
        what = "takes other columns through a * or a macro, and their names are unknown"
    else:
        return
    yield any_row(dataset, what)


def _count(aspect: Aspect, query: CanonicalQuery) -> int:
    return sum(clause.size for clause in query.rows if clause.aspect is aspect)
