"""List the edits that lead from one version of a table's SQL to another."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.scripts import PADDING_INSERTS, CanonicalScript
from downriver.model.changes import Change, ChangeKind, Edit, EditKind
from downriver.sql.dialects import require_dialect
from downriver.sql.lineage.relations import STAR, Aspect, Column
from downriver.sql.lineage.script import Names, Schema, SchemaIndex
from downriver.sql.syntax import first_fault

OF_SHAPE = frozenset(
    [EditKind.DROPPED, EditKind.RENAMED, EditKind.RETYPED, EditKind.ADDED, EditKind.REORDERED]
)
"""The edits that change a table whatever its rows are."""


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

    An edit that can do harm has a `change`. SQL that never parsed is compared word by word.

    >>> edits = compare("SELECT a, b + 1 AS c FROM t", "SELECT t.a AS id, b + 2 AS c FROM t", "v")
    >>> [edit.what for edit in edits]
    ['renames a to id', 'computes c differently']
    """
    index = SchemaIndex(schema or {})

    def table(name: str) -> CanonicalQuery | None:
        return CanonicalQuery.of_table(name, types) if (types := index.types(name)) else None

    names = Names(require_dialect(dialect), default_database, default_schema)
    fault = first_fault(after, names.dialect)
    if fault and not first_fault(before, names.dialect):
        return [broken(dataset, f"cannot be parsed (line {fault.line}: {fault.reason})")]
    old, new = (CanonicalScript(table, names).read(sql, dataset) for sql in (before, after))
    edits = edits_between(dataset, old, new)
    return edits or ([] if before == after else [cosmetic(dataset)])


def edits_between(dataset: str, old: CanonicalScript, new: CanonicalScript) -> list[Edit]:
    """Compare two scripts, and each branch of their templates."""
    if any(script.unread and not script.writes_table for script in (old, new)):
        what = "is edited in SQL that cannot be parsed, so any row may differ"
        edits = [any_row(dataset, what)] if old.code != new.code else []
    else:
        edits = [
            *differences(dataset, old.result, _by_position(old, new)),
            *_unproven(dataset, old, new),
        ]
    if old.branches.keys() != new.branches.keys():
        edits.append(any_row(dataset, "changes its template's conditions, so any row may differ"))
    for branch in (branch for branch in new.branches if branch in old.branches):
        edits += edits_between(dataset, old.branches[branch], new.branches[branch])
    return list(dict.fromkeys(edits))


def cosmetic(dataset: str) -> Edit:
    return Edit(dataset, EditKind.COSMETIC, None, "is edited, but gives the same result", None)


def broken(dataset: str, why: str) -> Edit:
    return Edit(dataset, EditKind.BROKEN, None, why, Change(ChangeKind.DROP, dataset))


def any_row(dataset: str, what: str) -> Edit:
    return Edit(dataset, EditKind.ROWS, None, what, Change(ChangeKind.LOGIC, dataset))


def reconfigured(dataset: str, what: str) -> Edit:
    return Edit(dataset, EditKind.CONFIGURATION, None, what, Change(ChangeKind.LOGIC, dataset))


def dropped(dataset: str, column: str) -> Edit:
    change = Change(ChangeKind.DROP, dataset, column)
    return Edit(dataset, EditKind.DROPPED, column, f"drops {column}", change)


def differences(dataset: str, old: CanonicalQuery, new: CanonicalQuery) -> Iterator[Edit]:
    """Compare two results: their columns, their rows, and the order of their columns."""
    hidden = [name for star in (*old.stars, *new.stars) for name in sorted(star.excluded)]
    names = dict.fromkeys([*old.columns, *new.columns, *hidden])
    was = {name: column for name in names if (column := _column(name, old, new))}
    now = {name: column for name in names if (column := _column(name, new, old))}
    added = {name: column for name, column in now.items() if name not in was}
    heirs, former = defaultdict[str, deque[str]](deque), {}
    for name, column in added.items():
        heirs[column.term].append(name)
    for name, column in was.items():
        if name in now:
            yield from _of_column(dataset, name, column, now[name])
        elif heirs[column.term]:
            former[heir := heirs[column.term].popleft()] = name
            change = Change(ChangeKind.RENAME, dataset, name, heir)
            yield Edit(dataset, EditKind.RENAMED, name, f"renames {name} to {heir}", change)
            yield from _of_column(dataset, heir, column, added.pop(heir))
        else:
            yield dropped(dataset, name)
    yield from _of_rows(dataset, old, new)
    for name in added:
        yield Edit(dataset, EditKind.ADDED, name, f"adds {name}", None)
    if len(new.stars) > len(old.stars):
        yield Edit(dataset, EditKind.ADDED, STAR, "adds the columns of a *", None)
    elif _is_reordered(old, new, former):
        yield Edit(dataset, EditKind.REORDERED, None, "puts its columns in another order", None)


def respelt(old: CanonicalScript, new: CanonicalScript) -> set[str]:
    """Find the names that are now written only in another case, where the engine minds that."""
    lowered = {name.lower() for name in new.spellings}
    return {name for name in old.spellings - new.spellings if name.lower() in lowered}


def inserts_too_many(old: CanonicalScript, new: CanonicalScript) -> bool:
    """Tell whether an INSERT by position no longer fits a table whose columns are unknown."""
    if new.result.stars or not (old.inserts_by_position and new.inserts_by_position):
        return False
    more = len(new.result.columns) - len(old.result.columns)
    # PostgreSQL gives the last columns their defaults.
    return more > 0 or (more < 0 and new.names.dialect not in PADDING_INSERTS)


def is_misaligned(old: CanonicalScript, new: CanonicalScript) -> bool:
    """Tell whether a UNION or an INSERT needs a `*` to be of another width than it had."""
    stars = {text for text, _ in old.widths}
    return any(text in stars for text, _ in new.widths - old.widths)


def _by_position(old: CanonicalScript, new: CanonicalScript) -> CanonicalQuery:
    """Give the new result. Where both insert by position, its columns keep their old names."""
    was, now = old.result, new.result
    is_aligned = len(was.columns) == len(now.columns) and was.star_places == now.star_places
    if not (old.inserts_by_position and new.inserts_by_position and is_aligned):
        return now
    pairs = zip(was.columns, now.columns.values(), strict=True)
    return replace(now, columns={name: column.renamed(name) for name, column in pairs})


def _names(query: CanonicalQuery) -> list[str]:
    return [column.name for column in query.layout]


def _unproven(dataset: str, old: CanonicalScript, new: CanonicalScript) -> Iterator[Edit]:
    """Find what may change the result and does not show in the canonical query."""
    if old.storage != new.storage and old.creates_table == new.creates_table:
        yield reconfigured(dataset, "is stored or constrained differently")
    if names := respelt(old, new) | respelt(new, old):
        yield any_row(dataset, f"writes {min(names)} in another case, which makes another name")
    if new.inserts_by_position and _names(old.result) != _names(_by_position(old, new)):
        yield any_row(dataset, "inserts other columns by position, so any row may differ")
    if new.refreshes < old.refreshes:
        yield any_row(dataset, "is refreshed less often, so any row may differ")
    if new.widths - old.widths:
        yield any_row(dataset, "lines up other columns with a *, so any row may differ")
    if new.is_random and old.code != new.code and old.result == new.result:
        yield any_row(dataset, "is edited, and draws random values, so any row may differ")


def _column(name: str, version: CanonicalQuery, other: CanonicalQuery) -> Column | None:
    """Find a column. A `*` is not taken to hold one that the other version makes beside it."""
    prefixes = [star.term for star in version.stars if name not in star.excluded]
    if name in version.columns or not prefixes:
        return version.columns.get(name)
    is_replaced = any(name in star.excluded for star in other.stars)
    is_beside_it = version.prefixes <= other.prefixes and not is_replaced
    return None if is_beside_it else Column(name, term="|".join(prefixes) + name)


def _of_column(dataset: str, name: str, old: Column, new: Column) -> Iterator[Edit]:
    is_same_value = (old.uncast or old.term) == (new.uncast or new.term)
    is_same_type = _plain(new.type) == _plain(old.type)
    if new.type and not is_same_type and (old.type or is_same_value):
        change = Change(ChangeKind.RETYPE, dataset, name, new.type)
        yield Edit(dataset, EditKind.RETYPED, name, f"makes {name} a {new.type}", change)
        if is_same_value:
            return
    is_idle_cast = is_same_value and new.type and is_same_type and not (old.uncast and new.uncast)
    if (old.term != new.term or not is_same_type) and not is_idle_cast:
        change = Change(ChangeKind.LOGIC, dataset, name)
        yield Edit(dataset, EditKind.EXPRESSION, name, f"computes {name} differently", change)


def _is_reordered(old: CanonicalQuery, new: CanonicalQuery, former: dict[str, str]) -> bool:
    was = [column.term if column.name == STAR else column.name for column in old.layout]
    now = [c.term if c.name == STAR else former.get(c.name, c.name) for c in new.layout]
    common = set(was) & set(now)
    return [name for name in was if name in common] != [name for name in now if name in common]


def _plain(type_: str | None) -> str:
    return "".join((type_ or "").lower().split())


def _of_rows(dataset: str, old: CanonicalQuery, new: CanonicalQuery) -> Iterator[Edit]:
    changed = {clause.aspect for clause in old.rows ^ new.rows}
    if any(_count(step, old) != _count(step, new) for step in (Aspect.GROUPING, Aspect.LIMIT)):
        # Such a step changes every clause before it, so only those that come or go are named.
        changed = {aspect for aspect in changed if _count(aspect, old) != _count(aspect, new)}
    if aspects := " and ".join(aspect for aspect in Aspect if aspect in changed):
        yield any_row(dataset, f"changes its {aspects}, so any row may differ")
    elif old.prefixes - new.prefixes or len(old.stars) > len(new.stars):
        what = "takes other columns through a * or a macro, and their names are unknown"
        yield any_row(dataset, what)


def _count(aspect: Aspect, query: CanonicalQuery) -> int:
    return sum(clause.size for clause in query.rows if clause.aspect is aspect)
