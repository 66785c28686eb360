"""Undo what a macro writes where it finds no table. A build compiles it after the table is made.

`fivetran_utils.fill_staging_columns` writes a typed NULL for each column that it expects, and
`dbt_utils.star` writes a plain `*`, whatever it was told to leave out or rename.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.model.builds import Template
from downriver.model.definitions import UNKNOWN
from downriver.model.names import id_of
from downriver.sources.dbt.macros import Code, digest_of

TYPED_NULL = re.compile(r"\bcast\s*\(\s*(null)\s+as\b", re.IGNORECASE)
BLIND_STAR = re.compile(r"\*\s*/\* No columns were returned\..*?\*/", re.DOTALL)
STAR_OPTIONS = frozenset({"except", "prefix", "suffix", "relation_alias"})
QUOTED = re.compile(r'"\w+"|`\w+`')
Place = tuple[str, ...]
"""The names of the CTEs around a select, from the innermost out."""
Replacement = tuple[int, int, str]


class Refilled(NamedTuple):
    sql: str
    is_as_before: bool


def jinja_digest(own: list[Code], macros: list[Code]) -> str:
    """Digest a node's Jinja, and what in its plain SQL could be taken for those macros' work."""
    written = [
        (code.tags.split(), len(TYPED_NULL.findall(code.text)), QUOTED.findall(code.text))
        for code in own
    ]
    return id_of(written, digest_of(macros))


def refilled(
    sql: str, before: str, template: Template, dialect: str | None, *, is_same_jinja: bool
) -> Refilled | None:
    """Put back the columns that were found `before`. The value of any other is unknown."""
    # Without these options, `*` is the better guess.
    has_star = is_same_jinja and template.words & STAR_OPTIONS and BLIND_STAR.search(sql)
    if not (template.introspects and (has_star or TYPED_NULL.search(sql))):
        return None
    with suppress(SqlglotError, RecursionError):
        old = sqlglot.parse_one(before, dialect) if before else exp.Null()
        new = sqlglot.parse_one(sql, dialect)
        found = list(_for_nulls(sql, new, old, template, dialect))
        found += _for_stars(sql, new, old, dialect) if has_star else ()
        for start, end, text in sorted(found, reverse=True):
            sql = sql[:start] + text + sql[end:]
        if found:
            is_same = UNKNOWN not in sql and _is_same(sqlglot.parse_one(sql, dialect), old)
            return Refilled(sql, is_same)
    return None


def _for_stars(
    sql: str, new: exp.Expr, old: exp.Expr, dialect: str | None
) -> Iterator[Replacement]:
    """Replace each such `*` with the run of quoted columns that stood in its place."""
    earlier, ends = dict(_selects(old)), dict(star.span() for star in BLIND_STAR.finditer(sql))
    for place, select in _selects(new):
        starts = [at for one in select.selects if (at := one.meta.get("start", -1)) in ends]
        was = earlier[place].selects if starts and place in earlier else []
        listed = [one if _is_quoted(one) and one not in select.selects else None for one in was]
        runs = [list(filter(None, run)) for is_run, run in groupby(listed, bool) if is_run]
        for start, run in zip(starts, runs, strict=True) if len(starts) == len(runs) else ():
            yield start, ends[start], ", ".join(one.sql(dialect, comments=False) for one in run)


def _for_nulls(
    sql: str, new: exp.Expr, old: exp.Expr, template: Template, dialect: str | None
) -> Iterator[Replacement]:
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


def _is_quoted(projection: exp.Expr) -> bool:
    value = projection.unalias()
    return isinstance(value, exp.Column) and bool(value.this.args.get("quoted"))


def _is_same(one: exp.Expr, other: exp.Expr) -> bool:
    """Compare two queries, in which `a as a` is `a`."""
    for alias in [*one.find_all(exp.Alias), *other.find_all(exp.Alias)]:
        if isinstance(alias.this, exp.Column) and alias.this.this == alias.args["alias"]:
            alias.replace(alias.this)
    return one == other
