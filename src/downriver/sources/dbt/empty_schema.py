"""Undo what a macro writes where it finds no table: a typed NULL for each column that it expects.

`fivetran_utils.fill_staging_columns` is one such. A build compiles it after the table is made.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.model.builds import Template
from downriver.model.definitions import UNKNOWN
from downriver.model.names import id_of
from downriver.sources.dbt.macros import Code, digest_of

TYPED_NULL = re.compile(r"\bcast\s*\(\s*(null)\s+as\b", re.IGNORECASE)
Place = tuple[str, ...]
"""The names of the CTEs around a select, from the innermost out."""


class Refilled(NamedTuple):
    sql: str
    is_as_before: bool


def jinja_digest(own: list[Code], macros: list[Code]) -> str:
    """Digest what decides a node's typed NULLs: its Jinja, and how many it spells out itself."""
    written = [(code.tags.split(), len(TYPED_NULL.findall(code.text))) for code in own]
    return id_of(written, digest_of(macros))


def refilled(sql: str, before: str, template: Template, dialect: str | None) -> Refilled | None:
    """Give each such column the value that it had `before`, or else one that is unknown."""
    if not (template.introspects and TYPED_NULL.search(sql)):
        return None
    with suppress(SqlglotError, RecursionError):
        old = sqlglot.parse_one(before, dialect) if before else exp.Null()
        new = sqlglot.parse_one(sql, dialect)
        if found := sorted(_replacements(sql, new, old, template, dialect), reverse=True):
            for start, end, text in found:
                sql = sql[:start] + text + sql[end:]
            return Refilled(
                sql, UNKNOWN not in sql and _is_same(sqlglot.parse_one(sql, dialect), old)
            )
    return None


def _replacements(
    sql: str, new: exp.Expr, old: exp.Expr, template: Template, dialect: str | None
) -> Iterator[tuple[int, int, str]]:
    earlier, nulls = dict(_selects(old)), list(TYPED_NULL.finditer(sql))
    for place, select in _selects(new):
        filled = [one for one in select.selects if _is_filled(one)]
        if not select.args.get("from_") or 2 * len(filled) <= len(select.selects):
            continue
        was = earlier[place].selects if place in earlier else []
        values = {one.alias_or_name.lower(): one.unalias() for one in was}
        for one in filled:
            name, end = one.alias.lower(), one.args["alias"].meta.get("start", 0)
            null = next((found for found in reversed(nulls) if found.start() < end), None)
            value = values.get(name)
            # A variable may have given a name that no code spells out another meaning.
            is_known = name in template.macro_words or not template.reads_variables
            if null is None or value == one.this:
                continue
            if is_known and isinstance(value, exp.Column):
                yield null.start(), end, f"{value.sql(dialect, comments=False)} as "
            else:
                yield *null.span(1), UNKNOWN


def _selects(tree: exp.Expr) -> Iterator[tuple[Place, exp.Select]]:
    """Yield each select but those of a union, where a NULL stands for what another table has."""
    for select in tree.find_all(exp.Select):
        if not isinstance(select.parent, exp.SetOperation):
            place, inner = list[str](), select.find_ancestor(exp.CTE, exp.Subquery)
            while inner:
                place.append(inner.alias.lower())
                inner = inner.find_ancestor(exp.CTE, exp.Subquery)
            yield tuple(place), select


def _is_filled(projection: exp.Expr) -> bool:
    value = projection.this if isinstance(projection, exp.Alias) else None
    return isinstance(value, exp.Cast) and isinstance(value.this, exp.Null)


def _is_same(one: exp.Expr, other: exp.Expr) -> bool:
    """Compare two queries, in which `a as a` is `a`."""
    for alias in [*one.find_all(exp.Alias), *other.find_all(exp.Alias)]:
        if isinstance(alias.this, exp.Column) and alias.this.this == alias.args["alias"]:
            alias.replace(alias.this)
    return one == other
