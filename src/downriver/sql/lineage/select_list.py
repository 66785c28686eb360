"""The columns of a select list."""

from collections.abc import Sequence

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.expressions import (
    is_star,
    multiplies_rows,
    name_parts,
    origins_of,
    star_columns,
    star_of,
    without_column,
)
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Origins, through
from downriver.sql.lineage.scopes import Scope

# MERGED sql.lineage.structs
# The fields of structs that a statement builds, so that each keeps its own origins.

_WRAPPERS = (exp.Paren, exp.IgnoreNulls, exp.RespectNulls, exp.Limit)
_GATHERING = (exp.ArrayAgg, exp.AnyValue)


def fields_of(value: exp.Expr, scope: Scope) -> tuple[Column, ...]:
    """Of a struct, or of each struct in an array. Empty unless they are plain to see."""
    while isinstance(value, _WRAPPERS) and value.this:
        value = value.this
    if isinstance(value, exp.Column):
        return () if is_star(value) else scope.find(name_parts(value, scope)).fields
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
    """By position, under the first one's names, which the others must repeat or leave out."""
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
    fields: tuple[Column, ...], role: Role, steering: Origins = frozenset()
) -> tuple[Column, ...]:
    operations = ["aggregate"] if role is Role.AGGREGATION else []
    return tuple(
        Column(
            field.name,
            through(field.origins, role, operations) | steering,
            fields=_derived(field.fields, role, steering),
        )
        for field in fields
    )


# MERGED sql.lineage.outputs


def output_columns(items: Sequence[exp.Expr], scope: Scope) -> list[Column]:
    """Also gives the scope each alias, for later items and clauses to use."""
    columns: list[Column] = []
    for item in items:
        if is_star(item):
            columns += _expanded(item, scope)
            continue
        column = output_column(item, scope, len(columns))
        if multiplies_rows(item):
            scope.steering |= through(column.origins, Role.JOIN, ["unnest"])
        if isinstance(item, exp.Aliases):
            columns += [column.renamed(scope.script.names.column(name)) for name in item.aliases]
            continue
        columns.append(column)
        if isinstance(item, exp.Alias):
            scope.aliases[column.name.lower()] = column
    return columns


def output_column(item: exp.Expr, scope: Scope, position: int = 0) -> Column:
    value = item.this if isinstance(item, exp.Alias) else item
    while isinstance(value, exp.Paren):
        value = value.this
    if isinstance(value, exp.Column) and not is_star(value):
        column = scope.find(name_parts(value, scope))
    else:
        cast_to = scope.script.names.type(value.to) if isinstance(value, exp.Cast) else None
        name = _implicit_name(value, scope) or f"{UNNAMED}{position}"
        column = Column(name, origins_of(value, scope), cast_to, fields=fields_of(value, scope))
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
    columns = star_columns(item, scope)
    for change in star_of(item).args.get("replace") or []:
        new = output_column(change, scope)
        columns = _substituted(columns, new.name, new, scope)
    for change in star_of(item).args.get("rename") or []:
        new = output_column(change, scope)
        columns = _substituted(columns, scope.script.names.column(change.this), new, scope)
    return columns


def _substituted(columns: list[Column], name: str, new: Column, scope: Scope) -> list[Column]:
    names = [column.name.lower() for column in columns]
    rest = without_column(columns, name, scope)
    if name.lower() in names:
        rest.insert(names.index(name.lower()), new)
    elif STAR in names:
        rest.append(new)
    return rest
