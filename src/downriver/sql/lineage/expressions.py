"""Resolve values: which columns an expression, a `*` or a select list uses, and in what role."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from downriver.model.roles import Role, compose
from downriver.sql.lineage.canonical import term_of
from downriver.sql.lineage.relations import (
    STAR,
    UNNAMED,
    Column,
    Origin,
    Origins,
    Relation,
    through,
    without,
)
from downriver.sql.lineage.scopes import Scope
from downriver.sql.text.tokens import words

# A pattern with no group and few repeats cannot backtrack for long.
_SAFE_PATTERN = re.compile(r"(?:[^*+{]*+(?<!\))[*+]){0,3}[^*+{]*+")
_DATE_PARTS = words(
    """day dayofweek dayofyear dd hh hour isoweek microsecond millisecond minute mm month quarter
    second week year yy yyyy"""
)
_TRANSPARENT = (exp.Paren, exp.Alias, exp.Aliases, exp.Ordered, exp.Where, exp.Having, exp.Qualify)
_STRUCTURAL = (exp.Window, exp.Filter, exp.WithinGroup, exp.Order, exp.Distinct, exp.IgnoreNulls)
_OPERATIONS: list[tuple[type | tuple[type, ...], Role, str]] = [
    ((*_TRANSPARENT, *_STRUCTURAL, exp.RespectNulls), Role.IDENTITY, ""),
    (exp.Cast, Role.TRANSFORMATION, "cast"),
    ((exp.Case, exp.If, exp.DecodeCase), Role.TRANSFORMATION, "case"),
    (exp.Coalesce, Role.TRANSFORMATION, "coalesce"),
    ((exp.Count, exp.CountIf, exp.ApproxDistinct), Role.AGGREGATION, "count"),
    ((exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue), Role.TRANSFORMATION, ""),
    (exp.AggFunc, Role.AGGREGATION, "aggregate"),
    ((exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod), Role.TRANSFORMATION, "arithmetic"),
    ((exp.IntDiv, exp.Pow, exp.Neg), Role.TRANSFORMATION, "arithmetic"),
    (exp.Is, Role.TRANSFORMATION, "null_check"),
    (exp.Predicate, Role.TRANSFORMATION, "comparison"),
    ((exp.Connector, exp.Not), Role.TRANSFORMATION, ""),
    ((exp.Dot, exp.Bracket, exp.JSONExtract, exp.JSONExtractScalar), Role.TRANSFORMATION, "field"),
    ((exp.Func, exp.DPipe), Role.TRANSFORMATION, "function"),
]
_ORDERED_SETS = (exp.PercentileCont, exp.PercentileDisc, exp.Mode)

_WRAPPERS = (exp.Paren, exp.IgnoreNulls, exp.RespectNulls, exp.Limit)
_GATHERING = (exp.ArrayAgg, exp.AnyValue)
_MULTIPLYING = (exp.Explode, exp.Unnest, exp.Inline)


Fields = tuple[Column, ...]


class _Visit(NamedTuple):
    node: exp.Expr
    role: Role
    operations: frozenset[str]
    bound: frozenset[str]
    """The variables of enclosing lambdas and comprehensions."""


def origins_of(node: exp.Expr, scope: Scope, role: Role = Role.IDENTITY) -> Origins:
    """Find an expression's origins. What decides its subqueries' rows goes to the scope."""
    found: set[Origin] = set()
    # A stack, since generated SQL chains more operators than recursion allows.
    stack = [_Visit(node, role, frozenset(), frozenset())]
    while stack:
        visit = stack.pop()
        origins = _leaf_origins(visit, scope)
        if origins is None:
            stack.extend(_children(visit, scope))
        else:
            found |= through(origins, visit.role, visit.operations)
    return frozenset(found)


def add_indirect(node: exp.Expr | None, scope: Scope, role: Role, *operations: str) -> None:
    """Record that the columns of a clause bear on the scope's whole result."""
    if node:
        origins = through(origins_of(node, scope, role), role, operations)
        scope.indirect |= origins


def is_star(node: exp.Expr) -> bool:
    if isinstance(node, exp.Column):
        return isinstance(node.this, exp.Star)
    return isinstance(node, exp.Star | exp.Columns)


def star_of(node: exp.Expr) -> exp.Expr:
    """Give the node that holds a star's EXCLUDE, REPLACE and RENAME."""
    return node if isinstance(node, exp.Star) else node.this


def star_columns(node: exp.Expr, scope: Scope) -> list[Column]:
    """Give the columns that a star stands for, less those it excludes."""
    if isinstance(node, exp.Columns):
        return star_columns(node.this, scope) if is_star(node.this) else _matching(node, scope)
    qualifier = [part.name for part in node.parts[:-1]] if isinstance(node, exp.Column) else []
    columns = _qualified(qualifier, scope) if qualifier else scope.columns
    scope.resolution.spend(len(columns))
    if star_of(node).args.get("ilike"):
        scope.report("cannot tell which columns ILIKE selects")
        return [Column(STAR)]
    return excluding(columns, star_of(node).args.get("except_") or [], scope)


def excluding(columns: list[Column], nodes: Iterable[exp.Expr], scope: Scope) -> list[Column]:
    """Leave out the columns that these nodes name, which counts as naming them."""
    if not (names := scope.names(nodes)):
        return columns
    relation = Relation(columns)
    for name in names:
        members = relation.members(name) if len(relation.named(STAR)) == 1 else []
        for column in relation.named(name) or members:
            scope.mention(column)
    return without(columns, names)


def _qualified(qualifier: list[str], scope: Scope) -> list[Column]:
    source = scope.source(qualifier)
    if source and not (source.element and scope.script.dialect == "bigquery"):
        return source.relation.columns
    struct = scope.find(qualifier)
    if struct.fields:
        return [replace(f, term=struct.term and f"{struct.term}.{f.name}") for f in struct.fields]
    scope.report(f"the fields of {'.'.join(qualifier)} are unknown")
    return [Column(STAR, through(struct.origins, Role.TRANSFORMATION, ["field"]))]


def _matching(node: exp.Columns, scope: Scope) -> list[Column]:
    pattern = node.this.name if isinstance(node.this, exp.Literal) else None
    is_known = all(column.name != STAR for column in scope.columns)
    if is_known and pattern and _SAFE_PATTERN.fullmatch(pattern):
        with suppress(re.error):
            return [column for column in scope.columns if re.search(pattern, column.name)]
    scope.report("cannot tell which columns COLUMNS selects")
    return [Column(STAR)]


def _leaf_origins(visit: _Visit, scope: Scope) -> Origins | None:
    node = visit.node
    if isinstance(node, exp.Literal | exp.Identifier | exp.DataType | exp.Var):
        return frozenset()
    if is_star(node):
        counts_rows = isinstance(node.parent, exp.Count)
        return frozenset() if counts_rows else scope.whole(star_columns(node, scope), visit.role)
    if isinstance(node, exp.Column):
        is_bound = bool(visit.bound) and scope.name_parts(node)[0].lower() in visit.bound
        return frozenset() if is_bound or _is_date_part(node) else scope.column(node).origins
    if isinstance(node, exp.Parameter) and scope.script.dialect == "snowflake":
        return _numbered(node.name, scope) if node.name.isdigit() else frozenset()
    if isinstance(node, exp.Dot) and not visit.bound and (receiver := _receiver(node, scope)):
        inputs = receiver | origins_of(node.expression, scope)
        return through(inputs, Role.TRANSFORMATION, ["function"])
    if isinstance(node, exp.Query):
        relation = scope.query(node)
        scope.indirect |= relation.indirect
        if isinstance(node.parent, exp.Exists):
            return frozenset()
        return scope.whole(relation.columns, Role.IDENTITY)
    return None


def _numbered(number: str, scope: Scope) -> Origins:
    """Resolve Snowflake's `$2`: a table's second column, or a file's second field."""
    leading = scope.columns[: int(number)]
    if leading and len(leading) == int(number) and not Relation(leading).is_open:
        return scope.mention(leading[-1]).origins
    return scope.find(["$" + number]).origins


def _receiver(call: exp.Dot, scope: Scope) -> Origins:
    """Resolve the column in `name.lower()`, which the parser takes for the schema of a function."""
    if scope.script.dialect not in ("duckdb", "tsql") or not isinstance(call.expression, exp.Func):
        return frozenset()
    path = list(call.this.flatten()) if isinstance(call.this, exp.Dot) else [call.this]
    if not all(isinstance(part, exp.Identifier) for part in path):
        return frozenset()
    parts = scope.names(path)
    is_known = any(source.relation.named(parts[0]) for source in scope.sources)
    is_qualified = len(parts) > 1 and scope.source(parts[:1]) is not None
    return scope.find(parts).origins if is_known or is_qualified else frozenset()


def _is_date_part(node: exp.Column) -> bool:
    """Recognise `day` in `datediff(day, a, b)`, which the parser may leave as a column."""
    call = node.parent
    if node.table or not isinstance(call, exp.Func) or node.name.lower() not in _DATE_PARTS:
        return False
    if isinstance(call, exp.Anonymous):
        return node.index == 0 and call.name.lower().startswith(("date", "timestamp"))
    return node.arg_key == "unit"


def _children(visit: _Visit, scope: Scope) -> Iterator[_Visit]:
    node, role, operations, bound = visit
    kind: type = type(node)
    own_role, operation = _operation(kind)
    if isinstance(node, exp.Window):
        operation = "window"
        if (definition := scope.windows.get(node.text("alias").lower())) and definition is not node:
            scope.resolution.spend(100)
            yield _Visit(definition, role, operations, bound)
    elif isinstance(node, exp.Lambda):
        bound |= {variable.name.lower() for variable in node.expressions}
    elif isinstance(node, exp.Comprehension):
        bound |= {node.expression.name.lower()}
    if operation:
        operations |= {operation}
    for child in node.iter_expressions():
        child_role = compose(_argument_role(node, child) or own_role, role)
        yield _Visit(child, child_role, operations, bound)


def _argument_role(node: exp.Expr, child: exp.Expr) -> Role | None:
    """Give the role of an argument that chooses a value instead of flowing into it."""
    key = child.arg_key
    if isinstance(node, exp.Case | exp.If | exp.Nvl2):
        return Role.CONDITIONAL if key == "this" else None
    if isinstance(node, exp.Filter | exp.Nullif):
        return Role.CONDITIONAL if key == "expression" else None
    if isinstance(node, exp.Window):
        return None if key == "this" else Role.WINDOW
    if isinstance(node, exp.Order) and key == "expressions":
        call = node.parent
        is_value = isinstance(call, exp.WithinGroup) and isinstance(call.this, _ORDERED_SETS)
        return Role.AGGREGATION if is_value else Role.WINDOW
    if isinstance(node, exp.DecodeCase):
        position, last = child.index or 0, len(node.expressions) - 1
        return Role.CONDITIONAL if position == 0 or (position % 2 and position < last) else None
    return None


@cache
def _operation(kind: type) -> tuple[Role, str]:
    matches = ((role, word) for kinds, role, word in _OPERATIONS if issubclass(kind, kinds))
    return next(matches, (Role.TRANSFORMATION, ""))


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
            for position, name in enumerate(scope.names(item.aliases)):
                columns.append(column.renamed(name).within(column.term and f"{position}:"))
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
        column.term, column.type = term_of(value, scope), scope.type_of(value)
        if isinstance(value, exp.Cast):
            column.uncast = term_of(value.this, scope)
    if isinstance(item, exp.Alias):
        return column.renamed(scope.name(item.args["alias"]))
    return column


def _implicit_name(value: exp.Expr, scope: Scope) -> str | None:
    while isinstance(value, exp.Cast | exp.FormatPhrase | exp.Paren):
        value = value.this
    if isinstance(value, exp.Dot):
        value = value.expression
    if isinstance(value, exp.Subquery) and len(selected := value.unnest().expressions) == 1:
        value = selected[0].args.get("alias") or selected[0]
    is_named = isinstance(value, exp.Column | exp.Identifier) and not is_star(value)
    return scope.name(value) if is_named else None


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
    names = (scope.name(node).lower() for node in old)
    waiting = dict(zip(names, new, strict=True))
    replaced = set(waiting)
    kept = iter(excluding(columns, old, scope))
    found = [
        waiting.pop(c.name.lower(), None) if c.name.lower() in replaced else next(kept)
        for c in columns
    ]
    hidden = waiting.values() if any(column.name == STAR for column in columns) else ()
    return [*filter(None, found), *hidden]


def fields_of(value: exp.Expr, scope: Scope) -> Fields:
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


def merged_fields(structs: list[Fields]) -> Fields:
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
    written = scope.name(name) if is_named else UNNAMED
    return Column(written, origins_of(value, scope), fields=fields_of(value, scope))


def _derived(fields: Fields, role: Role, indirect: Origins = frozenset()) -> Fields:
    operations = ["aggregate"] if role is Role.AGGREGATION else []
    derived = []
    for field in fields:
        origins = through(field.origins, role, operations) | indirect
        derived.append(Column(field.name, origins, fields=_derived(field.fields, role, indirect)))
    return tuple(derived)
