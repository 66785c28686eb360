"""The meaning of a query: a term for each column, and the facts that decide its rows.

Aliases, CTEs and subqueries are seen through, so that moving logic between them changes nothing.
It errs on one side: what it cannot show to be the same, it spells differently.
"""

from dataclasses import replace

from sqlglot import exp

from downriver.impact.diff.canonical import (
    Aspect,
    Meaning,
    Rows,
    Star,
    Term,
    before_step,
    spell_rows,
    stacked,
)
from downriver.impact.diff.scopes import Scope, operands
from downriver.sql.behaviour.fingerprints import digest
from downriver.sql.text.templates import with_placeholders

# MERGED impact.diff.sources
# What a query's FROM and JOINs put in its scope, and what they do to its rows.


def add_sources(node: exp.Select, scope: Scope) -> None:
    if first := node.args.get("from_"):
        source = _source(first.this, scope)
        scope.sources.append((first.this.alias_or_name.lower(), source))
        scope.rows = source.rows
    joined = 0
    for join in node.args.get("joins") or ():
        alias, source = join.this.alias_or_name.lower(), _source(join.this, scope)
        using = {column.name.lower() for column in join.args.get("using") or ()}
        scope.merged |= using
        if not source.is_open:
            lacked = using - source.columns.keys()
            scope.statement.missing |= {name: list(source.columns) for name in lacked}
        if join.method == "NATURAL":
            scope.merged |= set(source.columns)
        if lookup := _as_lookup(join, alias, source, scope):
            scope.sources.append((alias, lookup))
            continue
        joined += 1
        source = source.within(f"{joined}:")
        scope.sources.append((alias, source))
        if join.side in ("RIGHT", "FULL"):
            scope.rows |= {(Aspect.JOIN, spell_rows(scope.rows))}
        scope.rows |= source.rows | {(Aspect.JOIN, f"{joined}:{_condition(join, scope)}")}
    for lateral in node.args.get("laterals") or ():
        source = _source(lateral, scope)
        scope.sources.append((lateral.alias.lower(), source))
        scope.rows |= source.rows


def alias_columns(node: exp.Expr) -> list[str]:
    return [name.lower() for name in node.alias_column_names]


def _source(node: exp.Expr, scope: Scope) -> Meaning:
    is_plain = not any(
        value for key, value in node.args.items() if key not in ("this", "db", "catalog", "alias")
    )
    if is_plain and isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
        found = scope.table(node)
    elif is_plain and isinstance(node, exp.Subquery):
        found = scope.statement.query(node.this, scope)
    else:
        parts = (f"{k}={scope.spell(v)}" for k, v in sorted(node.args.items()) if k != "alias")
        inner = scope.spell(node) if isinstance(node, exp.Table | exp.Subquery) else ""
        found = Meaning.opaque(digest([node.key, inner, *parts]))
    return found.named(alias_columns(node))


def _condition(join: exp.Join, scope: Scope) -> str:
    kind = "" if join.kind in ("INNER", "OUTER", "CROSS") else join.kind
    clauses = [scope.spell(join.args.get(key) or []) for key in ("on", "match_condition")]
    using = sorted(column.name.lower() for column in join.args.get("using") or ())
    keys = [term.text for name in using for _, s in scope.sources if (term := s.column(name))]
    common = [source.whole for _, source in scope.sources] if join.method == "NATURAL" else []
    return digest([join.method, join.side, kind, *clauses, *keys, *common])


def _as_lookup(join: exp.Join, alias: str, source: Meaning, scope: Scope) -> Meaning | None:
    """A LEFT JOIN on the whole of a key keeps every row once, so it bears only on its columns."""
    if join.side != "LEFT" or join.kind not in ("", "OUTER") or source.key is None:
        return None
    matched = [column.name.lower() for column in join.args.get("using") or ()]
    for part in operands(join.args["on"], exp.And) if join.args.get("on") else ():
        own = [column for column in part.find_all(exp.Column) if column.table.lower() == alias]
        if isinstance(part, exp.EQ) and len(own) == 1 and own[0].parent is part:
            matched.append(own[0].name.lower())
    if not source.key <= {term.text for name in matched if (term := source.column(name))}:
        return None
    trial = replace(scope, sources=[*scope.sources, (alias, source.within("lookup:"))])
    return source.within(f"{digest([_condition(join, trial), spell_rows(source.rows)])}:")


# MERGED impact.diff.queries

UNDERSTOOD = {"with_", "expressions", "from_", "joins", "laterals", "where", "group", "having"}
UNDERSTOOD |= {"qualify", "windows", "distinct", "order", "limit", "offset", "into"}
WITHOUT_EFFECT = {"hint", "locks", "sort", "cluster", "distribute"}
MAKE_ROWS = (exp.Explode, exp.Unnest, exp.ExplodingGenerateSeries)


def meaning_of_query(node: exp.Expr, outer: Scope) -> Meaning:
    scope = with_ctes(node, outer)
    if isinstance(node, exp.Select):
        return _limited(node, _select(node, scope), scope)
    if isinstance(node, exp.SetOperation):
        return _limited(node, _set_operation(node, scope), scope)
    if isinstance(node, exp.Subquery):
        return _limited(node, meaning_of_query(node.this, scope), scope)
    return Meaning.opaque(scope.spell(node))


def with_ctes(node: exp.Expr, outer: Scope) -> Scope:
    scope = outer.inner()
    clause = node.args.get("with_")
    for cte in clause.expressions if clause else ():
        name = cte.alias.lower()
        if is_recursive := clause and clause.args.get("recursive"):
            scope.ctes[name] = Meaning.opaque("recursion")
        found = meaning_of_query(cte.this, scope).named(alias_columns(cte))
        if is_recursive and any(t.name.lower() == name for t in cte.this.find_all(exp.Table)):
            found = replace(found, rows=found.rows | {(Aspect.OTHER, found.whole)})
        scope.ctes[name] = found
    return scope


def _select(node: exp.Select, scope: Scope) -> Meaning:
    add_sources(node, scope)
    scope.windows = scope.spell(node.args.get("windows") or [])
    # WHERE comes before any window, but in some dialects may use the outputs' aliases.
    where = _conditions(node, "where", scope)
    scope.rows |= where
    outputs = _outputs(node, scope)
    if (aliased := _conditions(node, "where", scope)) != where:
        scope.rows |= aliased
    scope.prefers_aliases = True
    key = scope.sources[0][1].key if len(scope.sources) == 1 else None
    rows = scope.rows
    if node.args.get("group") or any(map(_aggregates, node.expressions)):
        key = _grouping(node, outputs, scope)
        rows = _grouped(rows, key)
    rows |= _conditions(node, "having", scope) | _conditions(node, "qualify", scope)
    rows |= {
        (Aspect.OTHER, clause + scope.spell(value))
        for clause, value in node.args.items()
        if value and clause not in UNDERSTOOD | WITHOUT_EFFECT
    }
    found = replace(outputs, rows=rows, key=key)
    if not (distinct := node.args.get("distinct")):
        return found
    if on := distinct.args.get("on"):
        kept = [scope.spell(on), _ordering(node, found, scope)]
        return replace(found, rows=_grouped(rows, frozenset({digest(kept)})))
    return _distinct(found)


def _conditions(node: exp.Select, clause: str, scope: Scope) -> Rows:
    parts = operands(node.args[clause].this, exp.And) if node.args.get(clause) else ()
    return frozenset((Aspect.FILTER, scope.spell(part)) for part in parts)


def _outputs(node: exp.Select, scope: Scope) -> Meaning:
    columns: dict[str, Term] = {}
    stars: list[Star] = []
    is_partial = bool(node.args.get("kind"))  # SELECT AS VALUE
    for position, output in enumerate(node.expressions, 1):
        name = _name_of(output)
        if isinstance(output, exp.Star | exp.Column) and output.is_star:
            expanded = _star(output, scope)
            columns |= {n: term for n, term in expanded.columns.items() if n not in columns}
            stars += expanded.stars
            is_partial |= expanded.is_partial
        elif isinstance(output, exp.Column) and with_placeholders(name) != name:
            # A macro may stand for any number of columns.
            stars.append(Star(f"{name}."))
        else:
            term = scope.term(output)
            # The engine or a template makes up its name.
            is_partial |= name in ("", "*") or name in columns or with_placeholders(name) != name
            is_partial |= output.find(exp.Columns, *MAKE_ROWS) is not None
            columns[name if name and name not in columns else f"{name}_{position}"] = term
            inputs = {column.name.lower() for column in output.find_all(exp.Column)}
            if isinstance(output, exp.Alias) and name not in inputs:
                scope.aliases[name] = term
            if output.find(*MAKE_ROWS):
                scope.rows |= {(Aspect.JOIN, term.text)}
    return Meaning(columns, tuple(stars), is_partial=is_partial)


def _name_of(output: exp.Expr) -> str:
    while isinstance(output, exp.Paren | exp.Cast):
        output = output.this
    return (
        output.output_name.lower() if isinstance(output, exp.Alias | exp.Column | exp.Dot) else ""
    )


def _star(output: exp.Expr, scope: Scope) -> Meaning:
    star = output.this if isinstance(output, exp.Column) else output
    qualifier = output.table.lower() if isinstance(output, exp.Column) else ""
    sources = [source for alias, source in scope.sources if qualifier in ("", alias)]
    if not sources or star.args.get("ilike"):
        return Meaning.opaque(scope.spell(output))
    renamed = star.args.get("rename") or ()
    gone = {node.name.lower() for node in star.args.get("except_") or ()}
    gone |= {node.this.name.lower() for node in renamed}
    columns: dict[str, Term] = {}
    for source in sources:
        columns |= {n: t for n, t in source.columns.items() if n not in gone and n not in columns}
    for node in (*(star.args.get("replace") or ()), *renamed):
        columns[node.alias.lower()] = scope.term(node)
    gone |= {node.alias.lower() for node in star.args.get("replace") or ()}
    stars = (Star(s.prefix, s.excluded | gone) for source in sources for s in source.stars)
    return Meaning(columns, tuple(stars), is_partial=any(source.is_open for source in sources))


def _aggregates(output: exp.Expr) -> bool:
    nodes = output.walk(prune=lambda node: isinstance(node, exp.Window | exp.Query))
    return any(isinstance(node, exp.AggFunc) for node in nodes)


def _grouping(node: exp.Select, outputs: Meaning, scope: Scope) -> frozenset[str]:
    if not (group := node.args.get("group")):
        return frozenset()
    if group.args.get("all") and not group.expressions:
        aggregated = {scope.spell(output) for output in node.expressions if _aggregates(output)}
        return _every_column(outputs) - aggregated
    keys = {_by_position(key, outputs, scope) for key in group.expressions}
    sets = {k + scope.spell(v) for k, v in group.args.items() if v and k != "expressions"}
    return frozenset(keys | sets)


def _by_position(node: exp.Expr, outputs: Meaning, scope: Scope) -> str:
    if not (isinstance(node, exp.Literal) and node.is_int and len(node.name) < 5):
        return scope.spell(node)
    terms = list(outputs.columns.values())
    is_known = not outputs.stars and 0 < int(node.name) <= len(terms)
    return terms[int(node.name) - 1].text if is_known else f"{outputs.whole}#{node.name}"


def _every_column(found: Meaning) -> frozenset[str]:
    terms = (term.text for term in found.columns.values())
    return frozenset(terms).union(star.text for star in found.stars)


def _grouped(rows: Rows, key: frozenset[str]) -> Rows:
    return before_step("grouping", rows) | {(Aspect.GROUPING, digest(sorted(key)))}


def _distinct(found: Meaning) -> Meaning:
    key = _every_column(found)
    return replace(found, rows=_grouped(found.rows, key), key=key)


def _set_operation(node: exp.SetOperation, scope: Scope) -> Meaning:
    def form(link: exp.Expr) -> tuple[object, ...]:
        return link.key, bool(link.args.get("distinct")), bool(link.args.get("by_name"))

    links: list[exp.Expr] = [node]
    while form(links[-1].this) == form(node):
        links.append(links[-1].this)
    parts = [links[-1].this, *(link.expression for link in reversed(links))]
    branches = [meaning_of_query(part, scope) for part in parts]
    by_name = bool(node.args.get("by_name"))
    if not by_name and len({len(branch.columns) for branch in branches if not branch.stars}) > 1:
        scope.statement.faults.add(f"has a {node.key.upper()} of different numbers of columns")
    found = stacked(branches, by_name=by_name)
    if not isinstance(node, exp.Union):
        found = replace(found, rows=found.rows | {(Aspect.FILTER, node.key + found.whole)})
    return _distinct(found) if node.args.get("distinct") else found


def _limited(node: exp.Expr, found: Meaning, scope: Scope) -> Meaning:
    """An order matters only where some of the rows are then kept."""
    bounds = [scope.spell(node.args.get(clause) or []) for clause in ("limit", "offset")]
    if not any(bounds):
        return found
    # A subquery's own order often decides what an outer limit keeps.
    orders = [] if node.args.get("order") else [o.sql() for o in node.root().find_all(exp.Order)]
    limit = digest([*bounds, _ordering(node, found, scope), *orders])
    return replace(found, rows=before_step("limit", found.rows) | {(Aspect.LIMIT, limit)})


def _ordering(node: exp.Expr, outputs: Meaning, scope: Scope) -> str:
    def spell(key: exp.Expr) -> str:
        if isinstance(key, exp.Column) and not key.table and key.name.lower() in outputs.columns:
            return outputs.columns[key.name.lower()].text
        return outputs.whole if isinstance(key, exp.Var) else _by_position(key, outputs, scope)

    order = node.args.get("order")
    return digest(
        f"{spell(key.this)} {bool(key.args.get('desc'))} {bool(key.args.get('nulls_first'))}"
        for key in (order.expressions if order else ())
    )
