"""Resolve what makes a new relation in a FROM clause: functions, PIVOT and MATCH_RECOGNIZE."""

from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.canonical import opaque
from downriver.sql.lineage.expressions import (
    add_indirect,
    excluding,
    is_star,
    origins_of,
    star_columns,
)
from downriver.sql.lineage.relations import (
    STAR,
    Column,
    Origins,
    Relation,
    through,
    unknown_relation,
)
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.lineage.select_list import fields_of, output_columns
from downriver.sql.parsing import marked_position
from downriver.sql.text.literals import FILE_READERS

_FLATTEN_COLUMNS = ("SEQ", "KEY", "PATH", "INDEX", "VALUE", "THIS")
_GENERATORS = (exp.GenerateSeries, exp.Generator, exp.UDTF, exp.JSONTable, exp.OpenJSON)


def function_source(node: exp.Expr, names: list[str], scope: Scope) -> Source:
    """Resolve a function that reads files or unnests a value. `names` are its alias's."""
    call = node if isinstance(node, exp.Unnest) else node.this or node
    if isinstance(call, exp.Literal) and marked_position(call.name) is None:
        table = scope.script.names.written(call.name)
        return Source(table.lower().rpartition(".")[2], scope.script.read(table), table)
    if paths := file_paths(call):
        scope.script.reads.update(paths)
        relation = scope.script.relation(paths[0]) if len(paths) == 1 else unknown_relation(*paths)
        return Source("", opaque(relation, scope, node))
    arguments = call.expressions if isinstance(call, exp.Unnest) else [call]
    values = [
        through(origins_of(argument, scope), Role.TRANSFORMATION, ["unnest"])
        for argument in arguments
    ]
    fields = fields_of(arguments[0], scope) if len(arguments) == 1 else ()
    element = Column(STAR, frozenset().union(*values), fields=fields)
    is_aliased = bool(names)
    if not element.origins and not isinstance(call, _GENERATORS):
        scope.script.report(f"cannot see what the table function {_name(call).lower()} reads")
    names = names or _declared_names(node, call, scope)
    if len(names) != len(values):
        values = [element.origins] * len(names)
    columns = [Column(name, value) for name, value in zip(names, values, strict=True)]
    if len(names) == 1:
        columns = [element.renamed(names[0])]
    if isinstance(offset := call.args.get("offset"), exp.Identifier):
        columns.append(element.renamed(scope.script.names.column(offset)))
    given = [
        table for table in call.find_all(exp.Table) if table.parent_select is call.parent_select
    ]
    indirect = [origin for table in given for origin in scope.query(table).indirect]
    relation = Relation(columns, through(element.origins, Role.JOIN).union(indirect))
    relation = opaque(relation, scope, node)
    element = replace(element, term=relation.term)
    alias = names[0] if len(names) == 1 else _name(call)
    return Source(alias.lower(), relation, element=element, is_aliased=is_aliased)


def _declared_names(node: exp.Expr, call: exp.Expr, scope: Scope) -> list[str]:
    if scope.script.dialect == "snowflake" and isinstance(call, exp.Explode):
        return list(_FLATTEN_COLUMNS)
    if _name(call).removesuffix("_TEXT") in ("JSON_EACH", "JSONB_EACH"):
        return ["key", "value"]
    declared = call.find_all(exp.JSONColumnDef, exp.OpenJSONColumnDef, exp.ColumnDef)
    names = [scope.script.names.column(column.this) for column in declared if column.this]
    if names or not node.alias:
        return names or [_name(call).lower()]
    return [scope.script.names.column(node.args["alias"].this)]


def _name(call: exp.Expr) -> str:
    if isinstance(call, exp.Func) and not isinstance(call, exp.Anonymous):
        return call.sql_name()
    return "TABLE" if isinstance(call, exp.Literal) else call.name.upper()


def file_paths(call: exp.Expr) -> list[str]:
    first = next(call.iter_expressions(), None)
    if _name(call) not in FILE_READERS or first is None:
        return []
    paths = first.expressions if isinstance(first, exp.Array) else [first]
    return [path.name for path in paths if path.is_string and marked_position(path.name) is None]


def pivoted(source: Source, pivot: exp.Expr, outer: Scope) -> Relation:
    """Apply a PIVOT, an UNPIVOT or a MATCH_RECOGNIZE to a source."""
    scope = outer.child()
    scope.add(source)
    if isinstance(pivot, exp.MatchRecognize):
        columns = _matches(pivot, source, scope)
    else:
        columns = _unpivot(pivot, scope) if pivot.args.get("unpivot") else _pivot(pivot, scope)
    return opaque(scope.relation(columns), scope, source.relation.named_term, pivot)


def _pivot(pivot: exp.Expr, scope: Scope) -> list[Column]:
    is_statement = pivot.this is not None
    aggregates = pivot.args.get("using" if is_statement else "expressions") or []
    fields = pivot.args.get("expressions" if is_statement else "fields") or []
    keys = [field.this if isinstance(field, exp.In) else field for field in fields]
    choosing = _origins(keys, scope, Role.CONDITIONAL)
    values = [origins_of(aggregate, scope) | choosing for aggregate in aggregates] or [choosing]
    if group := pivot.args.get("group"):
        kept = output_columns(group.expressions, scope)
    else:
        kept = _others([*aggregates, *keys], scope)
    scope.indirect |= through(Relation(kept).origins, Role.GROUP_BY)
    names = pivot.args.get("columns") or _listed_values(fields, aggregates)
    if not names or any(field.find(exp.PivotAny, exp.Select) for field in fields):
        _origins([query for field in fields if (query := field.find(exp.Select))], scope)
        scope.script.report("the columns that PIVOT makes depend on the data")
        return [*kept, Column(STAR, frozenset().union(*values))]
    name_of = scope.script.names.column
    return kept + [Column(name_of(name), values[i % len(values)]) for i, name in enumerate(names)]


def _listed_values(fields: list[exp.Expr], aggregates: list[exp.Expr]) -> list[exp.Expr]:
    is_simple = len(fields) == 1 and len(aggregates) == 1 and not aggregates[0].alias
    return fields[0].expressions if is_simple and isinstance(fields[0], exp.In) else []


def _unpivot(pivot: exp.Expr, scope: Scope) -> list[Column]:
    if pivot.this is None:
        field = pivot.args["fields"][0]
        label, targets, groups = field.this, pivot.expressions, field.expressions
    elif into := pivot.args.get("into"):
        label, targets, groups = into.this, into.expressions, pivot.expressions
    else:
        label, targets = exp.to_identifier("name"), [exp.to_identifier("value")]
        groups = pivot.expressions
    targets = [name for target in targets for name in _members(target)]
    rows = [_members(group) for group in groups]
    name_of = scope.script.names.column
    values = [
        Column(name_of(name), _origins([c for row in rows for c in row[i : i + 1]], scope))
        for i, name in enumerate(targets)
    ]
    stacked = Relation(values).origins
    if not pivot.args.get("include_nulls"):
        scope.indirect |= through(stacked, Role.FILTER)
    made = [Column(name_of(label), through(stacked, Role.CONDITIONAL)), *values]
    if pivot.args.get("value_columns_first"):
        made = [*values, made[0]]
    return _others(groups, scope) + made


def _matches(match: exp.Expr, source: Source, scope: Scope) -> list[Column]:
    definitions = match.args.get("define") or []
    variables = {column.table for column in match.find_all(exp.Column)} - {""}
    for variable in sorted(variables):
        scope.add(Source(variable.lower(), source.relation, hidden=True))
    partition = match.args.get("partition_by") or []
    for key in partition:
        add_indirect(key, scope, Role.GROUP_BY)
    add_indirect(match.args.get("order"), scope, Role.SORT)
    for definition in definitions:
        add_indirect(definition, scope, Role.FILTER)
    all_rows = match.text("rows").upper().startswith("ALL")
    kept = scope.columns if all_rows else output_columns(partition, scope)
    return kept + output_columns([item.this for item in match.args.get("measures") or []], scope)


def _members(node: exp.Expr) -> list[exp.Expr]:
    node = node.this if isinstance(node, exp.Alias) else node
    return node.expressions if isinstance(node, exp.Tuple) else [node]


def _origins(nodes: Iterable[exp.Expr], scope: Scope, role: Role = Role.IDENTITY) -> Origins:
    return frozenset().union(*[origins_of(node, scope, role) for node in nodes])


def _others(used: list[exp.Expr], scope: Scope) -> list[Column]:
    """Give the source's columns that these expressions do not use."""
    taken = {column.name for node in used if is_star(node) for column in star_columns(node, scope)}
    names = (
        column
        for node in used
        if not is_star(node)
        for column in node.find_all(exp.Column)
        if not is_star(column) and column.parent_select is node.parent_select
    )
    return excluding([c for c in scope.columns if c.name not in taken], names, scope)
