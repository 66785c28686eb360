"""Resolve the columns of a select list, and the fields of the structs that it builds."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.canonical import term_of
from downriver.sql.lineage.expressions import excluding, is_star, origins_of, star_columns, star_of
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Origins, through
from downriver.sql.lineage.scopes import Scope

_WRAPPERS = (exp.Paren, exp.IgnoreNulls, exp.RespectNulls, exp.Limit)
_GATHERING = (exp.ArrayAgg, exp.AnyValue)
_MULTIPLYING = (exp.Explode, exp.Unnest, exp.Inline)


def output_columns(items: Sequence[exp.Expr], scope: Scope) -> list[Column]:
    """Resolve a select list, and give the scope each alias for later items and clauses."""
    columns: list[Column] = []
    for item in items:
        if is_star(item):
            columns += _expanded(item, scope)
            continue
        column = output_column(item, scope, len(columns))
        is_aliased = isinstance(item, exp.Alias | exp.Aliases)
        if isinstance(item.this if is_aliased else item, _MULTIPLYING):
            scope.indirect |= through(column.origins, Role.JOIN, ["unnest"])
        if isinstance(item, exp.Aliases):
            names = enumerate(map(scope.script.names.column, item.aliases))
            columns += [
                column.renamed(name).within(f"{n}:" * bool(column.term)) for n, name in names
            ]
        elif is_aliased:
            columns.append(column)
            scope.aliases[column.name.lower()] = column
        elif column.term and "{" in column.name:
            # A template's macro may stand for any number of columns.
            columns.append(Column(STAR, term=f"{column.name}."))
        else:
            columns.append(column)
    return columns


def output_column(item: exp.Expr, scope: Scope, position: int = 0) -> Column:
    value = item.this if isinstance(item, exp.Alias) else item
    while isinstance(value, exp.Paren):
        value = value.this
    if isinstance(value, exp.Column) and not is_star(value):
        column = scope.column(value)
    else:
        name = _implicit_name(value, scope) or f"{UNNAMED}{position}"
        column = Column(name, origins_of(value, scope), fields=fields_of(value, scope))
        column.term = term_of(value, scope)
        if isinstance(value, exp.Cast):
            column.type = scope.script.names.type(value.to)
            column.uncast = term_of(value.this, scope)
    if isinstance(item, exp.Alias):
        return column.renamed(scope.script.names.column(item.args["alias"]))
    return column


def _implicit_name(value: exp.Expr, scope: Scope) -> str | None:
    while isinstance(value, exp.Cast | exp.FormatPhrase | exp.Paren):
        value = value.this
    if isinstance(value, exp.Dot):
        value = value.expression
    if isinstance(value, exp.Subquery) and len(selected := value.unnest().expressions) == 1:
        value = selected[0].args.get("alias") or selected[0]
    is_named = isinstance(value, exp.Column | exp.Identifier) and not is_star(value)
    return scope.script.names.column(value) if is_named else None


def _expanded(item: exp.Expr, scope: Scope) -> list[Column]:
    """Expand a star, with its REPLACE and RENAME."""
    columns = star_columns(item, scope)
    if scope.script.is_canonical:
        columns = [c if c.term else replace(c, term=term_of(item, scope)) for c in columns]
    for key in ("replace", "rename"):
        if changes := star_of(item).args.get(key):
            old = [change.args["alias"] if key == "replace" else change.this for change in changes]
            new = [output_column(change, scope) for change in changes]
            columns = _substituted(columns, old, new, scope)
    return columns


def _substituted(
    columns: list[Column], old: list[exp.Expr], new: list[Column], scope: Scope
) -> list[Column]:
    """Put each new column in an old one's place, or last if a `STAR` hides that."""
    names = (scope.script.names.column(node).lower() for node in old)
    waiting = dict(zip(names, new, strict=True))
    replaced = set(waiting)
    kept = iter(excluding(columns, old, scope))
    found = [
        waiting.pop(c.name.lower(), None) if c.name.lower() in replaced else next(kept)
        for c in columns
    ]
    hidden = waiting.values() if any(column.name == STAR for column in columns) else ()
    return [*filter(None, found), *hidden]


def fields_of(value: exp.Expr, scope: Scope) -> tuple[Column, ...]:
    """Find the fields of a struct, or of each struct in an array, where they are plain to see."""
    while isinstance(value, _WRAPPERS) and value.this:
        value = value.this
    if isinstance(value, exp.Column):
        return () if is_star(value) else scope.column(value).fields
    if isinstance(value, exp.Struct) and not any(map(is_star, value.expressions)):
        scope.resolution.spend(10 * len(value.expressions))
        return tuple(_field(item, scope) for item in value.expressions)
    if isinstance(value, exp.Array):
        return merged_fields([fields_of(item, scope) for item in value.expressions])
    if isinstance(value, _GATHERING):
        return _derived(fields_of(value.this, scope), Role.AGGREGATION)
    if isinstance(value, exp.Order) and (fields := fields_of(value.this, scope)):
        keys = [origins_of(key, scope, Role.WINDOW) for key in value.expressions]
        return _derived(fields, Role.IDENTITY, frozenset().union(*keys))
    if isinstance(value, exp.Bracket) and all(key.is_number for key in value.expressions):
        return fields_of(value.this, scope)
    return ()


def merged_fields(structs: list[tuple[Column, ...]]) -> tuple[Column, ...]:
    """Merge structs by position, if the others repeat or leave out the first one's names."""
    if not structs or any(len(fields) != len(structs[0]) for fields in structs):
        return ()
    merged = []
    for alike in zip(*structs, strict=True):
        if any(field.name not in (alike[0].name, UNNAMED) for field in alike):
            return ()
        origins = frozenset().union(*[field.origins for field in alike])
        inner = merged_fields([field.fields for field in alike])
        merged.append(Column(alike[0].name, origins, fields=inner))
    return tuple(merged)


def _field(item: exp.Expr, scope: Scope) -> Column:
    name, value = item, item
    if isinstance(item, exp.PropertyEQ):
        name, value = item.this, item.expression
    is_named = isinstance(name, exp.Identifier | exp.Column)
    return Column(
        scope.script.names.column(name) if is_named else UNNAMED,
        origins_of(value, scope),
        fields=fields_of(value, scope),
    )


def _derived(
    fields: tuple[Column, ...], role: Role, indirect: Origins = frozenset()
) -> tuple[Column, ...]:
    operations = ["aggregate"] if role is Role.AGGREGATION else []
    return tuple(
        Column(
            field.name,
            through(field.origins, role, operations) | indirect,
            fields=_derived(field.fields, role, indirect),
        )
        for field in fields
    )
