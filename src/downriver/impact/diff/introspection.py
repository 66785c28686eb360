"""Foresee the SQL of a model whose macros look up its inputs' columns, as `dbt_utils.star` does.

It was compiled against the tables as they stood. A build compiles it after they have changed.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.contracts import lacks
from downriver.impact.diff.edits import OF_SHAPE
from downriver.impact.diff.table_effects import Inputs, Roots
from downriver.model.builds import Template
from downriver.model.definitions import Definition, query_in
from downriver.model.names import is_same_table

InputVersions = Mapping[str, tuple[CanonicalQuery, CanonicalQuery]]
"""A table's inputs before and after, by their names in lower case."""


class _List(NamedTuple):
    """A select that lists an input's columns, and that input before and after."""

    select: exp.Select
    old: CanonicalQuery
    new: CanonicalQuery
    written: frozenset[str]
    """The names that are in it because the template has them."""

    def naming(self, column: str) -> list[exp.Expr]:
        return [one for one in self.select.selects if column in (_column(one), one.alias.lower())]


def is_blind(definition: Definition, made: CanonicalQuery) -> bool:
    """Tell whether a model's macros may have found no column, as in an empty schema."""
    template = definition.template
    if not (template and template.introspects):
        return False
    # A placeholder, for what was not rendered, is no identifier.
    return set(filter(str.isidentifier, made.columns)) <= template.words | template.macro_words


def stale_through(definition: Definition, inputs: Inputs) -> tuple[str, Roots] | None:
    """Find an input that a model's macros may have looked up as it was before these edits."""
    template = definition.template
    if not (template and template.introspects):
        return None
    found = [
        (source, roots)
        for source, edit, roots in inputs.used(None)
        if template.reads_rows or edit.kind in OF_SHAPE
    ]
    return (found[0][0], frozenset().union(*[roots for _, roots in found])) if found else None


def as_built(definition: Definition, inputs: InputVersions) -> Definition | None:
    """Rewrite the lists of looked-up columns, if the inputs gain or lose any."""
    template = definition.template
    if not (template and template.introspects and definition.sql):
        return None
    if all(old.columns.keys() == new.columns.keys() for old, new in inputs.values()):
        return None

    def rewritten(sql: str) -> str:
        with suppress(SqlglotError, RecursionError):
            tree = sqlglot.parse_one(query := query_in(sql), definition.dialect)
            original = tree.copy()
            _rewrite(tree, template, inputs)
            if tree != original:
                return sql.removesuffix(query) + tree.sql(definition.dialect, pretty=True)
        return sql

    branches = {when: rewritten(sql) for when, sql in definition.branches.items()}
    return replace(definition, sql=rewritten(definition.sql), branches=branches)


def _rewrite(tree: exp.Expr, template: Template, inputs: InputVersions) -> None:
    lists = [
        _List(select, *inputs[table], written)
        for select in tree.find_all(exp.Select)
        for written in [_written(select, template)]
        for table in _inputs_of(select, inputs)
        if (set(map(_column, select.selects)) - written) & inputs[table][0].columns.keys()
    ]
    # In a union, a column that only some of the tables have is NULL in the others.
    united = [one for one in lists if one.select.find_ancestor(exp.Union)]
    for one in lists:
        arms = united if one.select.find_ancestor(exp.Union) else [one]
        found = one.old.columns.keys() - one.written
        if found - template.macro_words and all(map(one.naming, found)):
            _add_gained(one, arms, min(found))
        for lost in (column for column in found if lacks(one.new, column)):
            # A macro that spells a column out fills it with NULL where it is missing.
            if lost in template.macro_words or not all(lacks(arm.new, lost) for arm in arms):
                for projection in one.naming(lost):
                    projection.replace(exp.null().as_(projection.alias_or_name))
            else:
                for projection in [found for arm in arms for found in arm.naming(lost)]:
                    projection.pop()


def _written(select: exp.Select, template: Template) -> frozenset[str]:
    cte = select.parent.alias.lower() if isinstance(select.parent, exp.CTE) else ""
    return template.lists.get(cte, template.words)


def _add_gained(one: _List, arms: list[_List], sample: str) -> None:
    """List an input's new columns too, with the prefix or suffix that a `sample` one was given."""
    prefix, _, suffix = one.naming(sample)[0].alias_or_name.lower().rpartition(sample)
    for gained in (c for c in one.new.columns if c not in {*one.old.columns, *one.written}):
        for arm in (arm for arm in arms if not arm.naming(gained)):
            value = exp.column(gained) if gained in arm.new.columns else exp.null()
            arm.select.select(value.as_(prefix + gained + suffix), copy=False)


def _inputs_of(select: exp.Select, inputs: InputVersions) -> list[str]:
    """Name the inputs that a select reads, directly or through a CTE that takes all of one."""
    ctes = {cte.alias: cte.this for cte in select.root().find_all(exp.CTE)}
    clauses = [select.args.get("from_"), *select.args.get("joins", ())]
    found = []
    for source in (clause.this for clause in clauses if clause):
        cte = ctes.get(source.name)
        is_copy = isinstance(cte, exp.Select) and cte.is_star and cte.args.get("from_")
        table = cte.args["from_"].this if cte and is_copy else source
        if isinstance(table, exp.Table) and table.db:
            name = ".".join(part.name for part in table.parts)
            found += [one for one in inputs if is_same_table(name, one)]
    return found


def _column(projection: exp.Expr) -> str | None:
    """Name the column that a projection passes on, cast or renamed at most."""
    value = projection.unalias()
    value = value.this if isinstance(value, exp.Cast) else value
    return value.name.lower() if isinstance(value, exp.Column) else None
