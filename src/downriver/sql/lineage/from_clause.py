"""Bring a FROM clause into scope: its tables, subqueries, joins, table functions and pivots."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.canonical import join_rows, opaque, term_of, with_options
from downriver.sql.lineage.expressions import (
    add_indirect,
    excluding,
    fields_of,
    is_star,
    origins_of,
    output_column,
    output_columns,
    star_columns,
)
from downriver.sql.lineage.relations import (
    STAR,
    Aspect,
    Clause,
    Column,
    Origins,
    Relation,
    joined_terms,
    through,
    without,
)
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.parsing import marked_position
from downriver.sql.text.literals import FILE_READERS

_TABLE_NAMES = (exp.Identifier, exp.DynamicIdentifier, exp.Literal, exp.Var, exp.Parameter)

_KEEPING_PLACES = ("duckdb", "sqlite")  # Elsewhere the columns of USING come first.
_FLATTEN_COLUMNS = ("SEQ", "KEY", "PATH", "INDEX", "VALUE", "THIS")
_GENERATORS = (exp.GenerateSeries, exp.Generator, exp.UDTF, exp.JSONTable, exp.OpenJSON)


def add_sources(node: exp.Expr, scope: Scope) -> None:
    """Add one item of a FROM clause, with whatever is joined to it."""
    if isinstance(node, exp.Stream) or (_is_bracketed_join(node) and not node.alias):
        add_sources(node.this, scope)
    else:
        scope.add(source_of(node, scope))
    add_joins(node, scope)


def add_joins(node: exp.Expr, scope: Scope) -> None:
    for lateral in node.args.get("laterals") or []:
        scope.add(source_of(lateral, scope))
    for join in node.args.get("joins") or []:
        if join.kind == "ARRAY":
            _add_array_join(join, scope)
        else:
            _add_join(join, scope)
        for pivot in join.args.get("pivots") or []:
            pivot_scope(pivot, scope)


def pivot_scope(pivot: exp.Expr, scope: Scope) -> None:
    """Replace all that is in scope so far by its pivot."""
    whole = _pivoted(Source("", Relation(scope.columns)), pivot, scope)
    scope.clear_sources()
    scope.add(whole)


def source_of(node: exp.Expr, scope: Scope) -> Source:
    """Resolve one item of a FROM clause, without its joins."""
    alias = node.args.get("alias")
    names = scope.names(alias.columns) if isinstance(alias, exp.TableAlias) else []
    inner = node.this if isinstance(node, exp.Lateral) else node
    if isinstance(inner, exp.Table) and _names_table(inner.this):
        source = _table(inner, scope)
        scope.resolution.relations[id(inner)] = source.relation
        source.relation = with_options(source.relation, inner, scope)
    elif isinstance(inner.this, exp.SemanticView):
        source = _semantic_view(inner.this, scope)
    elif _is_bracketed_join(inner):
        nested = scope.child()
        add_sources(inner.this, nested)
        source = Source("", all_columns(nested))
    elif isinstance(inner, exp.Query | exp.Values):
        source = Source(inner.alias.lower(), _derived(node, inner, scope))
        if node is not inner:
            source.relation = with_options(source.relation, node, scope)
    else:
        source, names = function_source(node, names, scope), []
    if node.alias:
        source.alias, source.is_aliased = node.alias.lower(), True
    if names:
        source = Source(source.alias, with_column_names(source.relation, names, scope))
    for pivot in node.args.get("pivots") or []:
        source = _pivoted(source, pivot, scope)
    return source


def all_columns(scope: Scope) -> Relation:
    """Give what `SELECT *` would."""
    is_partial = any(source.relation.is_partial for source in scope.sources)
    return replace(scope.relation(scope.columns), is_partial=is_partial)


def with_column_names(relation: Relation, names: Sequence[str], scope: Scope) -> Relation:
    """Rename a relation's first columns."""
    rest = [] if relation.is_open else [column.name for column in relation.columns[len(names) :]]
    columns = by_position(relation, [*names, *rest], scope)
    return replace(relation, columns=columns, is_partial=relation.is_partial or relation.is_open)


def with_alias_columns(relation: Relation, node: exp.Expr, scope: Scope) -> Relation:
    names = scope.names(node.args["alias"].columns) if node.args.get("alias") else []
    return with_column_names(relation, names, scope) if names else relation


def by_position(relation: Relation, names: Sequence[str], scope: Scope) -> list[Column]:
    """Give each name a column. Those that a `*` of unknown width would fill have no origins."""
    columns = relation.columns
    stars = [position for position, column in enumerate(columns) if column.name == STAR]
    if stars:
        scope.whole([columns[position] for position in stars], Role.IDENTITY)
        before, after = columns[: stars[0]], columns[stars[-1] + 1 :]
        columns = [*before, *[Column(STAR)] * (len(names) - len(before) - len(after)), *after]
    columns = [*columns, *[Column(STAR)] * (len(names) - len(columns))]
    renamed = [column.renamed(name) for column, name in zip(columns, names, strict=False)]
    if scope.script.is_canonical and (stars or len(relation.columns) != len(names)):
        # Any of its columns may be in any place.
        return [c.with_term(f"{relation.term}#{n}") for n, c in enumerate(renamed)]
    return renamed


def _names_table(name: exp.Expr | None) -> bool:
    while isinstance(name, exp.Dot):
        name = name.expression
    return isinstance(name, _TABLE_NAMES)


def _is_bracketed_join(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Subquery):
        return False
    inner = node.this
    if isinstance(inner, exp.Subquery):
        return bool(inner.args.get("joins") or inner.alias) or _is_bracketed_join(inner)
    return isinstance(inner, exp.Table | exp.TableFromRows)


def _derived(node: exp.Expr, query: exp.Expr, scope: Scope) -> Relation:
    """Resolve a subquery, which sees the sources before it only if it is lateral."""
    sees_sources = isinstance(node, exp.Lateral | exp.Values) or scope.script.dialect == "duckdb"
    outer = scope
    if not sees_sources:
        outer = type(scope)(scope.resolution, scope.parent)
        outer.ctes = scope.ctes
    return outer.query(query)


def _table(node: exp.Table, scope: Scope) -> Source:
    alias = node.name.lower().partition("@")[0]
    if not node.db and not node.this.args.get("temporary"):
        if (cte := scope.cte(alias)) is not None:
            return Source(alias, cte)
        if alias == "dual":
            return Source(alias, Relation([]))
    parts = [part.name for part in node.parts]
    if len(parts) > 1 and scope.script.dialect in ("bigquery", "redshift"):
        owner = scope.source(parts[:1])
        if owner is not None and (owner.is_aliased or owner.table is None):
            element = _element(scope.find(parts), scope).renamed(node.alias or alias)
            return Source(alias, Relation([element], is_partial=True), element=element)
    table = scope.script.names.table(node)
    return Source(alias, scope.script.read(table), table)


def _element(array: Column, scope: Scope) -> Column:
    """Unnest an array, which multiplies the scope's rows."""
    if term := joined_terms([array.term]):
        scope.rows.add(Clause(Aspect.JOIN, term))
    return Column(array.name, through(array.origins, Role.TRANSFORMATION, ["unnest"]), term=term)


def _semantic_view(view: exp.Expr, outer: Scope) -> Source:
    """Resolve a Snowflake semantic view, taking its dimensions, metrics and facts as columns."""
    scope, view = outer.child(), view.copy()
    scope.add(source := source_of(view.this, scope))
    term = term_of(view, scope)
    for column in view.find_all(exp.Column):
        column.set("table", None)
    chosen = (view.args.get(key) or [] for key in ("dimensions", "metrics", "facts"))
    columns = output_columns([item for items in chosen for item in items], scope)
    add_indirect(view.args.get("where"), scope, Role.FILTER)
    return Source(source.alias, opaque(scope.relation(columns), scope, term), source.table)


def _pivoted(source: Source, pivot: exp.Expr, scope: Scope) -> Source:
    relation = with_alias_columns(pivoted(source, pivot, scope), pivot, scope)
    return Source(pivot.alias.lower() or source.alias, relation)


def _add_array_join(join: exp.Join, scope: Scope) -> None:
    for item in [join.this, *join.expressions]:
        element = _element(output_column(item, scope), scope)
        scope.merged[element.name.lower()] = element
        scope.indirect |= through(element.origins, Role.JOIN)
    if scope.script.is_canonical:
        scope.rows.add(Clause(Aspect.JOIN, term_of(join, scope)))


def _add_join(join: exp.Join, scope: Scope) -> None:
    first_source, first_column = len(scope.sources), len(scope.columns)
    rows, scope.rows = scope.rows, set()
    add_sources(join.this, scope)
    if scope.script.is_canonical:
        join_rows(join, first_source, first_column, rows, scope)
    operation = "outer" if join.side or join.kind in ("OUTER", "ANTI") else "inner"
    for key in ("on", "match_condition"):
        add_indirect(join.args.get(key), scope, Role.JOIN, operation)
    if join.args.get("using") or join.method == "NATURAL":
        _add_using(join, first_source, first_column, operation, scope)
    if join.kind in ("SEMI", "ANTI"):
        del scope.columns[first_column:]
        for source in scope.sources[first_source:]:
            source.hidden = True


def _add_using(
    join: exp.Join, first_source: int, first_column: int, operation: str, scope: Scope
) -> None:
    right = scope.sources[first_source:]
    using = join.args.get("using") or []
    scope.resolution.missing += [(n, right) for n in using if not scope.among(right, n.name)]
    names = scope.names(using)
    if join.method == "NATURAL":
        names = _shared_names(scope.columns[:first_column], scope.columns[first_column:], scope)
    # A long run of the same USING must not go over all the sources before it at each join.
    is_repeat = bool(using) and _repeats_last_join(join)
    merged = {}
    for name in names:
        first = scope.merged.get(name.lower()) or scope.among(scope.sources[:first_source], name)
        first, second = first or Column(name), scope.among(right, name) or Column(name)
        new = [scope.mention(column) for column in ([second] if is_repeat else [first, second])]
        origins = Relation(new).origins
        origins = through(origins, Role.TRANSFORMATION, ["coalesce"]) if join.side else origins
        scope.indirect |= through(origins, Role.JOIN, [operation])
        merged[name.lower()] = _merge(first, second, join.side)
        merged[name.lower()].origins = first.origins | origins if is_repeat else origins
    if join.kind not in ("SEMI", "ANTI"):
        _merge_columns(merged, first_column, scope, is_repeat=is_repeat)


def _repeats_last_join(join: exp.Join) -> bool:
    """Tell whether a join differs from the plain one before it only in its table."""
    is_plain = join.kind not in ("SEMI", "ANTI") and not join.args.get("pivots")
    if not (is_plain and join.parent and join.index) or join.this.find(exp.Join):
        return False
    last = join.parent.args["joins"][join.index - 1]
    return {**last.args, "this": None} == {**join.args, "this": None}


def _merge(first: Column, second: Column, side: str) -> Column:
    """Make the one column that USING makes of two, which SQL defines as their COALESCE."""
    if not side:
        return replace(first, fields=())
    if side == "LEFT":
        return Column(first.name, type=first.type, term=first.term)
    return Column(first.name, term=joined_terms([first.term, second.term]))


def _merge_columns(
    merged: dict[str, Column], first_right: int, scope: Scope, *, is_repeat: bool
) -> None:
    """Change what `*` expands to after USING."""
    columns = scope.columns
    columns[first_right:] = without(columns[first_right:], merged)
    if is_repeat and all(scope.merged[key] in columns for key in merged):
        for key, column in merged.items():
            columns[columns.index(scope.merged[key])] = column
    elif scope.script.dialect in _KEEPING_PLACES and not Relation(columns[:first_right]).is_open:
        scope.columns = [merged.get(column.name.lower(), column) for column in columns]
    else:
        scope.columns = [*merged.values(), *without(columns, merged)]
    scope.merged |= merged


def _shared_names(left: list[Column], right: list[Column], scope: Scope) -> list[str]:
    if any(column.name == STAR for column in (*left, *right)):
        scope.report("a NATURAL join needs the columns of both its sides")
    right_names = {column.name.lower() for column in right} - {STAR}
    return [column.name for column in left if column.name.lower() in right_names]


def function_source(node: exp.Expr, names: list[str], scope: Scope) -> Source:
    """Resolve a function that reads files or unnests a value. `names` are its alias's."""
    call = node if isinstance(node, exp.Unnest) else node.this or node
    if isinstance(call, exp.Literal) and marked_position(call.name) is None:
        table = scope.script.names.written(call.name)
        return Source(table.lower().rpartition(".")[2], scope.script.read(table), table)
    if paths := file_paths(call):
        scope.script.reads.update(paths)
        relation = scope.script.relation(paths[0]) if len(paths) == 1 else Relation.unknown(*paths)
        return Source("", opaque(relation, scope, node))
    arguments = call.expressions if isinstance(call, exp.Unnest) else [call]
    values = [through(origins_of(a, scope), Role.TRANSFORMATION, ["unnest"]) for a in arguments]
    fields = fields_of(arguments[0], scope) if len(arguments) == 1 else ()
    element = Column(STAR, frozenset().union(*values), fields=fields)
    is_aliased = bool(names)
    if not element.origins and not isinstance(call, _GENERATORS):
        scope.report(f"cannot see what the table function {_name(call).lower()} reads")
    names = names or _declared_names(node, call, scope)
    if len(names) != len(values):
        values = [element.origins] * len(names)
    columns = [Column(name, value) for name, value in zip(names, values, strict=True)]
    if len(names) == 1:
        columns = [element.renamed(names[0])]
    if isinstance(offset := call.args.get("offset"), exp.Identifier):
        columns.append(element.renamed(scope.name(offset)))
    given = [t for t in call.find_all(exp.Table) if t.parent_select is call.parent_select]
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
    names = [scope.name(column.this) for column in declared if column.this]
    if names or not node.alias:
        return names or [_name(call).lower()]
    return [scope.name(node.args["alias"].this)]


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
    names = pivot.args.get("columns")
    is_simple = len(fields) == len(aggregates) == 1 and not aggregates[0].alias
    if not names and is_simple and isinstance(fields[0], exp.In):
        names = fields[0].expressions
    if not names or any(field.find(exp.PivotAny, exp.Select) for field in fields):
        _origins([query for field in fields if (query := field.find(exp.Select))], scope)
        scope.report("the columns that PIVOT makes depend on the data")
        return [*kept, Column(STAR, frozenset().union(*values))]
    return [*kept, *map(Column, scope.names(names), cycle(values))]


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
    values = [
        Column(scope.name(name), _origins([c for row in rows for c in row[i : i + 1]], scope))
        for i, name in enumerate(targets)
    ]
    stacked = Relation(values).origins
    if not pivot.args.get("include_nulls"):
        scope.indirect |= through(stacked, Role.FILTER)
    labels = Column(scope.name(label), through(stacked, Role.CONDITIONAL))
    made = [*values, labels] if pivot.args.get("value_columns_first") else [labels, *values]
    return _others(groups, scope) + made


def _matches(match: exp.Expr, source: Source, scope: Scope) -> list[Column]:
    variables = {column.table for column in match.find_all(exp.Column)} - {""}
    for variable in sorted(variables):
        scope.add(Source(variable.lower(), source.relation, hidden=True))
    partition = match.args.get("partition_by") or []
    for key in partition:
        add_indirect(key, scope, Role.GROUP_BY)
    add_indirect(match.args.get("order"), scope, Role.SORT)
    for definition in match.args.get("define") or []:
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
