"""The edits that lead from one meaning of a table to another."""

from collections.abc import Iterator

from msgspec.structs import replace

from downriver.impact.diff.meanings import Aspect, Meaning, Term
from downriver.impact.diff.scripts import Script
from downriver.model.changes import Change, ChangeKind
from downriver.model.edits import Edit, EditKind
from downriver.model.reports import Problem
from downriver.sql.text.templates import with_placeholders


def cosmetic(dataset: str) -> Edit:
    return Edit(dataset, EditKind.COSMETIC, None, "is edited, but gives the same result", None)


def broken(dataset: str, why: str) -> Edit:
    return Edit(dataset, EditKind.BROKEN, None, why, Change(ChangeKind.DROP, dataset))


def unparsed(error: Problem) -> str:
    return f"can no longer be parsed ({error.where}: {error.reason})"


def any_row(dataset: str, what: str) -> Edit:
    return Edit(dataset, EditKind.ROWS, None, what, Change(ChangeKind.LOGIC, dataset))


def edits_between(dataset: str, old: Script, new: Script) -> list[Edit]:
    faults = [broken(dataset, fault) for fault in sorted(new.faults - old.faults)]
    if any(script.unread and not script.made for script in (old, new)):
        what = "is edited in SQL that cannot be parsed, so any row may differ"
        return [any_row(dataset, what)] if old.result != new.result else []
    return [*faults, *map(_readable, _differences(dataset, old.result, new.result))]


def _readable(edit: Edit) -> Edit:
    """A column that a template names is spelled as lineage spells it."""
    column = edit.column and with_placeholders(edit.column)
    change = edit.change and replace(edit.change, column=column)
    return replace(edit, column=column, what=with_placeholders(edit.what), change=change)


def _differences(dataset: str, old: Meaning, new: Meaning) -> Iterator[Edit]:
    hidden = [name for star in (*old.stars, *new.stars) for name in sorted(star.excluded)]
    names = dict.fromkeys([*old.columns, *new.columns, *hidden])
    was = {name: term for name in names if (term := _term(name, old, new))}
    now = {name: term for name in names if (term := _term(name, new, old))}
    added = [name for name in now if name not in was]
    for name, term in was.items():
        if name in now:
            yield from _of_column(dataset, name, term, now[name])
        elif heir := next((other for other in added if now[other].text == term.text), None):
            added.remove(heir)
            change = Change(ChangeKind.RENAME, dataset, name, heir)
            yield Edit(dataset, EditKind.RENAMED, name, f"renames {name} to {heir}", change)
        else:
            change = Change(ChangeKind.DROP, dataset, name)
            yield Edit(dataset, EditKind.DROPPED, name, f"drops {name}", change)
    yield from _of_rows(dataset, old, new)
    for name in added:
        yield Edit(dataset, EditKind.ADDED, name, f"adds {name}", None)


def _term(name: str, version: Meaning, other: Meaning) -> Term | None:
    """A `*` of unknown columns is not taken to hold one that the other version makes beside it."""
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


def _of_rows(dataset: str, old: Meaning, new: Meaning) -> Iterator[Edit]:
    changed = {aspect for aspect, _ in old.rows ^ new.rows}
    if any(_count(step, old) != _count(step, new) for step in (Aspect.GROUPING, Aspect.LIMIT)):
        # Such a step respells every fact before it, so only those that come or go are named.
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


def _count(aspect: Aspect, meaning: Meaning) -> int:
    return sum(other is aspect for other, _ in meaning.rows)
