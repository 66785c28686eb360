"""Give what the resolver finds a canonical text, so that equal texts mean equal results.

A column gets a term, and a relation gets the clauses that decide its rows. Names are replaced by
what they resolve to, so moving logic between aliases, CTEs and subqueries changes nothing. What
cannot be shown to be the same gets a different text. All of this is skipped for plain lineage.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from downriver.sql.fingerprints import digest
from downriver.sql.lineage.conditions import Condition, chain, equality, normal_form
from downriver.sql.lineage.relations import (
    STAR,
    Aspect,
    Clause,
    Column,
    Relation,
    rows_before,
    rows_term,
)
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.parsing import marked_position
from downriver.sql.text.tokens import at, words

_COMMUTATIVE = (exp.Mul, exp.BitwiseAnd, exp.BitwiseOr)
_PLUS_ONLY_ADDS = words("athena bigquery databricks mysql oracle postgres snowflake spark trino")
_NUMERIC = (exp.Avg, exp.Count, exp.Div, exp.Mul, exp.Round, exp.Sub, exp.Sum)
_NUMBER_TYPE = re.compile(r"(?:\w*int\w*|decimal|double|float|number|numeric|real)[\w (,)]*")
_UNSIZED = ("bigint", "boolean", "date", "double", "int", "smallint", "text")
# The aggregates whose value does not depend on the order in which rows arrive.
_ORDERLESS = (exp.Avg, exp.Count, exp.CountIf, exp.Max, exp.Min, exp.Sum)
_PARSING = (
    *(exp.Anonymous, exp.ParseJSON, exp.StrToDate, exp.StrToTime, exp.ToDouble, exp.ToNumber),
    *(exp.TsOrDsToDate, exp.TsOrDsToTimestamp),
)
_TAKING_ANY_TYPE = (
    *(exp.Cast, exp.Count, exp.Min, exp.Max, exp.Coalesce, exp.Nullif, exp.Concat),
    *(exp.Case, exp.If, exp.Connector),
)
_DIVIDING_BY_ZERO = words("duckdb mysql sqlite")
_TAKING_MANY_ROWS = (exp.All, exp.Any, exp.Array, exp.Exists, exp.In, exp.Lateral, exp.Subquery)
_MAKING_ROWS = (exp.Explode, exp.Unnest, exp.ExplodingGenerateSeries, exp.Inline)
_NAMING = words("this db catalog")
# The parts of a query or a source that the resolver understands, or that have no effect.
_UNDERSTOOD = _NAMING | words(
    """alias by_name cluster distinct distribute exclude expression expressions from_ group having
    hint into joins laterals limit locks offset order qualify sort where windows with_"""
)


def term_of(value: object, scope: Scope) -> str:
    """Give the canonical text of an expression, a list of them, or any other part of a tree."""
    if not scope.script.is_canonical:
        return ""
    return _Terms(value, scope).text(value)


def opaque(relation: Relation, scope: Scope, *parts: object) -> Relation:
    """Make every column, and the rows, depend on all of `parts`, whose logic is not followed."""
    if not scope.script.is_canonical:
        return relation
    term = digest(part if isinstance(part, str) else term_of(part, scope) for part in parts)
    known = enumerate(column for column in relation.columns if column.name != STAR)
    columns = [column.with_term(f"{term}#{n}") for n, column in known]
    rows = frozenset([Clause(Aspect.SOURCE, term)])
    return Relation([*columns, Column(STAR, term=f"{term}.")], relation.indirect, rows, None, True)


def with_options(relation: Relation, node: exp.Expr, scope: Scope) -> Relation:
    """Let whatever else a node says, such as a sample or a version, decide the rows too."""
    if not scope.script.is_canonical:
        return relation
    aspect = Aspect.SOURCE if isinstance(node, exp.Table) else Aspect.OTHER
    options = {
        Clause(aspect, key + term_of(value, scope))
        for key, value in node.args.items()
        if value and key not in _UNDERSTOOD
    }
    if not options:
        return relation
    return replace(relation, rows=relation.rows | options, key=None, is_partial=True)


def join_rows(
    join: exp.Join, first_source: int, first_column: int, before: set[Clause], scope: Scope
) -> None:
    """Set a join's right side apart from its left, and add its rows to those `before` it.

    The right side is what the scope has from `first_source` and `first_column` on, and its rows.
    """
    right, rows = scope.sources[first_source:], scope.rows
    plain = [(source, source.relation, source.element) for source in right]
    columns = scope.columns[first_column:]

    def mark(prefix: str) -> None:
        for source, relation, element in plain:
            source.relation = relation.within(prefix)
            source.element = element and element.within(prefix)
        scope.columns[first_column:] = [column.within(prefix) for column in columns]

    scope.rows = before
    is_lookup = len(right) == 1 and _is_lookup(join, right[0])
    mark("joined:")
    condition = _join_condition(join, right, scope)
    if is_lookup:
        mark(f"{digest([condition, rows_term(rows)])}:")
        return
    scope.joins += 1
    mark(f"{scope.joins}:")
    if join.side in ("RIGHT", "FULL"):
        # A filter before such a join keeps rows that one after it would not.
        condition += rows_term(clause for clause in before if clause.aspect is Aspect.FILTER)
    before |= rows_before(f"{scope.joins}:", rows)
    before.add(Clause(Aspect.JOIN, f"{scope.joins}:{condition}"))


def filters(clause: exp.Expr | None, scope: Scope) -> set[Clause]:
    """Give one clause for each of the conditions that a WHERE or the like joins with AND."""
    if not clause or not scope.script.is_canonical:
        return set()
    return {Clause(Aspect.FILTER, term) for term in _condition(clause.this, scope).conjuncts}


def selected(
    node: exp.Select, result: Relation, groups: list[str], first_row: str, scope: Scope
) -> Relation:
    """Add to a SELECT's rows what it does after WHERE, and work out their key.

    `groups` are the terms of GROUP BY, and `first_row` says which row a DISTINCT ON keeps.
    """
    values = [item for item in node.expressions if not item.is_star]
    multiplying = {Clause(Aspect.JOIN, term_of(v, scope)) for v in values if has(v, _MAKING_ROWS)}
    result.rows |= multiplying
    if not scope.sources:
        result.rows |= {Clause(Aspect.SOURCE, "one row")}
    starred = scope.sources if len(values) < len(node.expressions) else []
    result.is_partial = (
        bool(multiplying or node.args.get("kind"))
        or any(has(value, (exp.Columns,)) for value in values)
        or any(source.relation.is_partial for source in starred)
    )
    if len(scope.sources) == 1 and not scope.merged:
        result.key = scope.sources[0].relation.key
    if node.args.get("group") or any(has(value, (exp.AggFunc,), exp.Window) for value in values):
        result = grouped(result, groups)
    result.key = None if multiplying else result.key
    for clause in ("having", "qualify"):
        result.rows |= filters(node.args.get(clause), scope)
    if not (distinct := node.args.get("distinct")):
        return result
    if distinct.args.get("on"):
        return replace(grouped(result, [first_row]), key=result.key)
    return grouped(result, [column.text for column in result.columns])


def grouped(relation: Relation, key: Iterable[str]) -> Relation:
    terms = frozenset(key)
    grouping = Clause(Aspect.GROUPING, digest(sorted(terms)))
    return replace(relation, rows=rows_before("grouping", relation.rows) | {grouping}, key=terms)


def limited(node: exp.Expr, relation: Relation, order: str, scope: Scope) -> Relation:
    """Apply a query's options and its LIMIT, without which its order does not matter."""
    if not scope.script.is_canonical:
        return relation
    relation, resolution = with_options(relation, node, scope), scope.resolution
    resolution.ordering = digest([resolution.ordering, order]) if order else resolution.ordering
    bounds = [term_of(node.args.get(clause) or [], scope) for clause in ("limit", "offset")]
    if not any(bounds):
        return relation
    # A subquery's own order often decides what an outer limit keeps.
    limit = Clause(Aspect.LIMIT, digest([*bounds, order or resolution.ordering]))
    return replace(relation, rows=rows_before("limit", relation.rows) | {limit})


def has(node: exp.Expr, kinds: tuple[type[exp.Expr], ...], *outside: type[exp.Expr]) -> bool:
    """Tell whether an expression holds one of these kinds, subqueries and `outside` aside."""
    parts = node.walk(prune=lambda part: isinstance(part, (exp.Query, *outside)))
    return any(isinstance(part, kinds) for part in parts)


def _is_lookup(join: exp.Join, right: Source) -> bool:
    """Tell a LEFT JOIN on the whole of a key. It keeps each row once, so it only adds columns."""
    if join.side != "LEFT" or join.kind not in ("", "OUTER") or right.relation.key is None:
        return False
    matched = [column.name for column in join.args.get("using") or ()]
    for part in chain(join.args["on"], exp.And) if join.args.get("on") else ():
        own = [c for c in part.find_all(exp.Column) if c.table.lower() == right.alias]
        if isinstance(part, exp.EQ) and len(own) == 1 and own[0].parent is part:
            matched.append(own[0].name)
    return right.relation.key <= {c.term for name in matched for c in right.relation.find(name)}


def _join_condition(join: exp.Join, right: list[Source], scope: Scope) -> str:
    kind = "" if join.kind in ("INNER", "OUTER", "CROSS") else join.kind
    match = term_of(join.args.get("match_condition") or [], scope)
    common = [s.relation.named_term for s in scope.sources] if join.method == "NATURAL" else []
    conditions = [_condition(join.args["on"], scope)] if join.args.get("on") else []
    left = scope.sources[: len(scope.sources) - len(right)]
    names = [column.name.lower() for column in join.args.get("using") or ()]
    for name in names:
        first = scope.merged[name].term if name in scope.merged else _term_among(left, name)
        conditions.append(equality(first, _term_among(right, name)))
    # In an ASOF join, the last column of USING is no equality.
    last = names[-1:] if join.method else []
    condition = Condition.joined(conditions, needs_all=True).term
    return digest([join.method, join.side, kind, match, condition, *last, *common])


def _term_among(sources: list[Source], name: str) -> str:
    found = [column for source in sources for column in source.relation.named(name)]
    found = found or [column for source in sources for column in source.relation.members(name)]
    return "|".join(column.term for column in found)


def _condition(node: exp.Expr, scope: Scope) -> Condition:
    return _Terms(node, scope).condition(node)


def _operands(node: exp.Expr) -> Iterable[exp.Expr]:
    if isinstance(node, exp.And | exp.Or):
        return chain(node, type(node))
    is_resolved = isinstance(node, exp.Select | exp.SetOperation) or _is_name(node)
    return () if is_resolved else node.iter_expressions()


def _is_name(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.is_star


class _Terms:
    """The terms of some expressions, and of all their parts."""

    def __init__(self, value: object, scope: Scope) -> None:
        self._scope = scope
        self._terms: dict[int, str] = {}
        self._conditions: dict[int, Condition] = {}
        # With no recursion, since generated SQL chains thousands of operators.
        items = value if isinstance(value, list) else [value]
        nodes, waiting = [], [item for item in items if isinstance(item, exp.Expr)]
        while waiting:
            nodes.append(node := waiting.pop())
            waiting += _operands(node)
        for node in reversed(nodes):
            found = normal_form(node, self.text, self.condition, scope.script.dialect)
            if found is not None:
                self._conditions[id(node)] = found
            self._terms[id(node)] = self._term(node) if found is None else found.term
            if _is_fallible(node, scope) and not self._is_idle_cast(node):
                scope.resolution.fallible.add(self._terms[id(node)])
            if isinstance(node, exp.Func) and not isinstance(node, _TAKING_ANY_TYPE):
                columns = (one for one in _operands(node) if isinstance(one, exp.Column))
                untyped = (one for one in columns if _is_name(one) and not scope.column(one).type)
                scope.resolution.fallible.update(f"{node.key} {self.text(one)}" for one in untyped)

    def text(self, value: object) -> str:
        if isinstance(value, list):
            return ",".join([self.text(item) for item in value])
        if isinstance(value, exp.Expr):
            return self._terms[id(value)]
        # The parser saw a marker in place of each literal.
        position = marked_position(str(value))
        return str(value) if position is None else at(self._scope.resolution.step, position).text

    def condition(self, node: exp.Expr) -> Condition:
        while isinstance(node, exp.Paren):
            node = node.this
        found = self._conditions.get(id(node))
        return Condition.of(self.text(node)) if found is None else found

    def _term(self, node: exp.Expr) -> str:
        """Give one node's term, from those of its operands."""
        scope = self._scope
        if isinstance(node, exp.Column) and _is_name(node):
            return scope.column(node).term
        # Outside a select list, as in a PIVOT, an alias is part of the logic.
        is_output = isinstance(node, exp.Alias) and isinstance(node.parent, exp.Select | exp.Star)
        if is_output or isinstance(node, exp.Paren) or self._is_idle_cast(node):
            return self.text(node.this)
        if isinstance(node, exp.Var | exp.Literal) and node.arg_key == "unit":
            return self.text(node.name).strip("'").lower()
        if isinstance(node, exp.Identifier | exp.Var) and marked_position(node.name) is None:
            return node.name.lower()
        if isinstance(node, exp.Select | exp.SetOperation):
            found = scope.resolution.relations.get(id(node)) or scope.query(node)
            if isinstance(node.parent, exp.Exists):
                return rows_term(found.rows)
            is_value = isinstance(node.parent, exp.Subquery) and not node.args.get("kind")
            return found.term if is_value else found.named_term
        if isinstance(node, _COMMUTATIVE) or (isinstance(node, exp.Add) and self._adds(node)):
            return digest([node.key, *sorted(map(self.text, _operands(node)))])
        if isinstance(node, exp.Case | exp.If):
            return self._choice(node)
        parts = {key: self.text(value) for key, value in node.args.items() if value}
        parts |= self._rewritten(node) | _context(node, scope)
        return digest([node.key, *(f"{key}={text}" for key, text in sorted(parts.items()) if text)])

    def _choice(self, node: exp.Case | exp.If) -> str:
        """Give one term to both forms of CASE, and to IF."""
        is_case = isinstance(node, exp.Case)
        parts, subject = ["case"], node.this if is_case else None
        for branch in node.args["ifs"] if is_case else [node]:
            when = self.condition(branch.this)
            when = equality(self.text(subject), self.text(branch.this)) if subject else when
            parts += [when.term, self.text(branch.args.get("true"))]
        default = node.args.get("default" if is_case else "false")
        return digest([*parts, "" if isinstance(default, exp.Null) else self.text(default or [])])

    def _rewritten(self, node: exp.Expr) -> dict[str, str]:
        """Give the parts of a node that can be written in more than one way."""
        if isinstance(node, exp.TableAlias) and not node.find(exp.ColumnDef):
            return {"this": "", "columns": ""}
        if isinstance(node, exp.Anonymous):
            return {"this": node.name.lower()}
        if isinstance(node, exp.Count) and isinstance(node.this, exp.Star | exp.Literal):
            return {"this": ""}
        if isinstance(node, exp.In | exp.Window):
            key = "expressions" if isinstance(node, exp.In) else "partition_by"
            return {key: ",".join(sorted(set(map(self.text, node.args.get(key) or ()))))}
        return {}

    def _is_idle_cast(self, node: exp.Expr) -> bool:
        """Recognise a cast to the type that its operand is known to have."""
        if not isinstance(node, exp.Cast) or node.args.get("format"):
            return False
        # Without a size, other types may mean one thing in a catalog and another in a cast.
        is_exact = node.to.expressions or node.to.is_type(*_UNSIZED)
        known = self._type(node.this) if is_exact else ""
        return bool(known) and known == self._type(node)

    def _adds(self, node: exp.Add) -> bool:
        """Tell a sum from the joining of two strings or lists, whose order matters."""
        return self._scope.script.dialect in _PLUS_ONLY_ADDS or any(
            isinstance(operand := part.this if isinstance(part, exp.Paren) else part, _NUMERIC)
            or operand.is_number
            or _NUMBER_TYPE.fullmatch(self._type(operand))
            for part in _operands(node)
        )

    def _type(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Cast):
            return self._scope.script.names.type(node.to).lower()
        if isinstance(node, exp.Column) and _is_name(node):
            return (self._scope.column(node).type or "").lower()
        return ""


def _is_fallible(node: exp.Expr, scope: Scope) -> bool:
    """Recognise an expression that stops its statement if it meets the wrong values."""
    if isinstance(node, exp.Cast):
        is_safe = isinstance(node, exp.TryCast) or isinstance(node.this, exp.Null)
        return not (is_safe or node.this.is_number or node.to.is_type(*exp.DataType.TEXT_TYPES))
    if isinstance(node, exp.Div | exp.IntDiv | exp.Mod):
        is_guarded = node.expression.is_number or isinstance(node.expression, exp.Nullif)
        return not is_guarded and scope.script.dialect not in _DIVIDING_BY_ZERO
    if isinstance(node, exp.Subquery) and not isinstance(node.parent, _TAKING_MANY_ROWS):
        found = scope.resolution.relations.get(id(node.this))
        return not (node.this.args.get("limit") or (found and found.key == frozenset()))
    return isinstance(node, _PARSING)


def _context(node: exp.Expr, scope: Scope) -> dict[str, str]:
    """Give what a node depends on besides its own words, or in place of some."""
    if isinstance(node, exp.Table) and (table := scope.resolution.relations.get(id(node))):
        return dict.fromkeys(_NAMING, table.named_term)
    if isinstance(node, exp.Window) and node.arg_key != "windows":
        is_ordered = node.args.get("order") or node.args.get("alias")
        is_any_order = is_ordered or (
            isinstance(node.this, _ORDERLESS) and not node.args.get("spec")
        )
        arrival = "" if is_any_order else scope.resolution.ordering
        return {"input": _window_input(scope) + arrival, "named": _named_windows(node, scope)}
    if isinstance(node, exp.Star | exp.Columns) and not isinstance(node.parent, exp.Count):
        return {"of": digest(source.relation.named_term for source in scope.sources)}
    if isinstance(node, exp.AggFunc | exp.List) and not isinstance(node, _ORDERLESS):
        is_ordered = isinstance(node.parent, exp.Window | exp.WithinGroup) or node.find(exp.Order)
        return {"arrival": "" if is_ordered else scope.resolution.ordering}
    return {}


def _window_input(scope: Scope) -> str:
    if not scope.window_input:
        scope.window_input = "pending"  # A window in WHERE itself is a mistake, and must not loop.
        scope.window_input = digest([rows_term(scope.rows | filters(scope.where, scope))])
    return scope.window_input


def _named_windows(node: exp.Expr, scope: Scope) -> str:
    # A named window may build on another.
    found: dict[str, exp.Expr] = {}
    while (name := node.text("alias").lower()) in scope.windows and name not in found:
        found[name] = node = scope.windows[name]
    return term_of(list(found.values()), scope)
