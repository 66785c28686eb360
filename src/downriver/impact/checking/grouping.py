"""Find ungrouped columns, and aggregates and windows where they cannot be."""

import re
from collections.abc import Callable, Iterable, Iterator

from sqlglot import exp

from downriver.impact.checking.names import is_column
from downriver.impact.checking.results import Certainty
from downriver.impact.checking.statements import Statement, is_placeholder, spelling, within
from downriver.sql.lineage.expressions import is_star
from downriver.sql.lineage.relations import Column

# sqlglot also counts as aggregates some functions that are not, or not in every engine.
_AGGREGATES = (
    *(exp.Sum, exp.Avg, exp.Count, exp.CountIf, exp.Min, exp.Max, exp.AnyValue, exp.Median),
    *(exp.ArrayAgg, exp.GroupConcat, exp.LogicalAnd, exp.LogicalOr, exp.ArgMin, exp.ArgMax),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop, exp.ApproxDistinct),
)
_NEEDING_A_WINDOW = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Lag, exp.Lead, exp.Ntile)
_MAY_AGGREGATE = (exp.AggFunc, exp.Anonymous, exp.List, exp.Filter, exp.WithinGroup)
_AROUND_A_CALL = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)
_KEY_LISTS = (exp.Group, exp.Tuple, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Paren)
_LIKE_A_KEY = re.compile(r"(.*_)?(id|key|pk|uuid|code|no|number)|.*id")
_CLAUSES = {"where": "WHERE", "joins": "a join", "group": "GROUP BY", "having": "HAVING"}


def check_placement(select: exp.Select, statement: Statement) -> None:
    """Report an aggregate or a window in a clause that is worked out before it can be."""
    for key, clause in _CLAUSES.items():
        parts = _keys(select) if key == "group" else _parts(select, key)
        for node in (inner for part in parts for inner in _through_aliases(part, statement)):
            if _is_window(node):
                statement.report(f"has a window function in {clause}", node)
            elif key != "having" and _is_own_aggregate(node, statement):
                statement.report(f"has an aggregate in {clause}", node)
    for node in (inner for item in select.expressions for inner in within(item)):
        if isinstance(node, _NEEDING_A_WINDOW) and not isinstance(_user(node), exp.Window):
            if not isinstance(node.parent, exp.WithinGroup):
                statement.report(f"calls {node.sql_name().lower()} with no OVER", node)
        elif _is_aggregate(node) and statement.script.dialect not in ("", "oracle"):
            inside = (inner for part in node.iter_expressions() for inner in within(part))
            if any(_is_aggregate(inner) or _is_window(inner) for inner in inside):
                statement.report("has an aggregate or a window within an aggregate", node)
    _check_ordinals(select, statement)


def _check_ordinals(select: exp.Select, statement: Statement) -> None:
    if any(is_star(item) or isinstance(item, exp.Aliases) for item in select.expressions):
        return
    for clause in filter(None, map(select.args.get, ("group", "order"))):
        for item in clause.expressions:
            number = _ordinal(item.this if isinstance(item, exp.Ordered) else item)
            if number > len(select.expressions):
                what = f"has no column {number} for its {clause.key.upper()} BY"
                statement.report(what, select.expressions[-1] if select.expressions else select)


def check_grouped(
    select: exp.Select, statement: Statement, key_of: Callable[[Column], frozenset[str] | None]
) -> None:
    """Report the columns of a grouped query that are neither grouped nor aggregated."""
    group, certainty = select.args.get("group"), statement.engine.ungrouped
    used = [*select.expressions, *_parts(select, "having"), *_parts(select, "qualify")]
    if not certainty or (group and group.args.get("all")) or any(map(is_star, select.expressions)):
        return
    if not group and not any(_is_own_aggregate(n, statement) for p in used for n in within(p)):
        return
    ordered = [item.this for order in _parts(select, "order") for item in order.expressions]
    used += [key for key in ordered if not statement.outputs(select, key.name.lower())]
    keys = _GroupKeys(select, statement)
    for node in (column for part in used for column in keys.outside(part)):
        reference = statement.references.get(id(node))
        is_output = statement.place(node).clause in ("having", "qualify") and statement.outputs(
            select, node.name.lower()
        )
        if reference and reference.is_own and not is_output and is_column(node, statement):
            key = key_of(reference.column) if statement.engine.groups_by_key else frozenset()
            names = keys.of_same_table(node)
            if key and key <= names:
                continue
            doubt = _doubt_by_key(names) if key is None else None
            what = f"neither groups by {spelling(node)} nor aggregates it"
            statement.report(what, node, doubt or certainty)


class _GroupKeys:
    def __init__(self, select: exp.Select, statement: Statement) -> None:
        self._statement = statement
        self._shapes: dict[int, int] = {}
        aliased = {item.alias.lower(): item.unalias() for item in select.expressions if item.alias}
        keys = list(_keys(select))
        keys += [aliased[k.name.lower()] for k in keys if _is_bare(k) and k.name.lower() in aliased]
        # A cast to the type that a value has already is no cast.
        keys = [key.unnest() if isinstance(key, exp.Paren) else key for key in keys]
        keys += [key.this for key in keys if isinstance(key, exp.Cast)]
        self._columns: dict[str, list[exp.Column]] = {}
        for key in keys:
            if isinstance(key, exp.Column):
                self._columns.setdefault(key.name.lower(), []).append(key)
        self._expressions = {self._shape(key) for key in keys if not isinstance(key, exp.Column)}

    def outside(self, part: exp.Expr) -> Iterator[exp.Column]:
        """Find the columns that are in no key and no aggregate."""
        self._shape(part)
        for node in part.dfs(prune=self._is_covered):
            if isinstance(node, exp.Column) and not self._is_covered(node):
                yield node

    def of_same_table(self, node: exp.Column) -> set[str]:
        """Name the keys that may be columns of this column's table."""
        keys = (key for alike in self._columns.values() for key in alike)
        return {key.name.lower() for key in keys if _may_share_table(key, node)}

    def _is_covered(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Column):
            # Grouping by a struct groups its fields.
            is_field = any(part.name.lower() in self._columns for part in node.parts[:-1])
            keys = self._columns.get(node.name.lower(), ())
            return is_field or any(_may_share_table(key, node) for key in keys)
        if isinstance(node, _MAY_AGGREGATE) and not isinstance(_user(node), exp.Window):
            return True
        is_whole_aggregate = isinstance(node, exp.Window) and not _is_window(node)
        is_key = self._shapes.get(id(node)) in self._expressions
        return is_key or is_whole_aggregate or isinstance(node, exp.Query)

    def _shape(self, root: exp.Expr) -> int:
        """Number an expression and its parts, so that those which are written alike are equal."""
        for node in reversed(list(within(root))):
            parts: tuple[object, ...]
            if isinstance(node, exp.Query):
                parts = ()
            elif isinstance(node, exp.Literal | exp.Column | exp.Var | exp.Identifier):
                # The parser makes a word of some literals, as of the unit in `date_trunc`.
                parts = ((self._statement.written(node) or "").lower(),)
            else:
                parts = tuple(self._shapes[id(inner)] for inner in node.iter_expressions())
            is_bracket = isinstance(node, exp.Paren)
            self._shapes[id(node)] = (
                self._shapes[id(node.this)] if is_bracket else hash((node.key, parts))
            )
        return self._shapes[id(root)]


def _doubt_by_key(names: set[str]) -> Certainty | None:
    """Judge whether these columns may hold a primary key that is not known."""
    if not names:
        return None
    return Certainty.POSSIBLE if any(map(_LIKE_A_KEY.fullmatch, names)) else Certainty.SUSPECT


def has_placeholder(select: exp.Select) -> bool:
    """Tell whether a template stands for some of a query's outputs or keys."""
    parts = [*select.expressions, *_parts(select, "group")]
    names = (node.name for part in parts for node in within(part) if isinstance(node, exp.Column))
    return any(map(is_placeholder, names))


def _parts(select: exp.Select, key: str) -> list[exp.Expr]:
    if key == "joins":
        return [join.args["on"] for join in select.args.get(key) or () if join.args.get("on")]
    return [select.args[key]] if select.args.get(key) else []


def _keys(select: exp.Select) -> Iterator[exp.Expr]:
    """Give the keys of GROUP BY, with each position replaced by its item."""
    waiting, items = _parts(select, "group"), select.expressions
    is_numbered = not any(map(is_star, items))
    while waiting:
        if isinstance(key := waiting.pop(), _KEY_LISTS):
            waiting += key.iter_expressions()
        else:
            number = _ordinal(key) if is_numbered else 0
            yield items[number - 1].unalias() if 0 < number <= len(items) else key


def _ordinal(key: exp.Expr) -> int:
    # A longer number is the parser's marker for a constant.
    return int(key.name) if isinstance(key, exp.Literal) and key.is_int and not key.name[5:] else 0


def _through_aliases(part: exp.Expr, statement: Statement) -> Iterable[exp.Expr]:
    """Walk an expression, and once each the items whose aliases it uses."""
    nodes = list(within(part))
    references = filter(None, (statement.references.get(id(node)) for node in nodes))
    items = {id(found.alias): found.alias for found in references if found.alias}
    return [*nodes, *(node for item in items.values() for node in within(item))]


def _user(call: exp.Expr) -> exp.Expr | None:
    """Give what a call is the main part of, past its FILTER and the like."""
    while call.arg_key == "this" and isinstance(call.parent, _AROUND_A_CALL):
        call = call.parent
    return call.parent if call.arg_key == "this" else None


def _is_window(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window) and node.text("over").upper() != "KEEP"


def _is_aggregate(node: exp.Expr) -> bool:
    # With several arguments, SQLite's MAX picks among them.
    is_scalar = isinstance(node, exp.Min | exp.Max) and bool(node.expressions)
    is_call = isinstance(node, _AGGREGATES) and not is_scalar
    return is_call and not isinstance(_user(node), exp.Window)


def _is_own_aggregate(node: exp.Expr, statement: Statement) -> bool:
    """Recognise an aggregate of this query's rows. One of outer columns is the outer query's."""
    if not _is_aggregate(node):
        return False
    found = [statement.references.get(id(column)) for column in node.find_all(exp.Column)]
    return not found or any(reference and reference.is_own for reference in found)


def _is_bare(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _may_share_table(one: exp.Column, other: exp.Column) -> bool:
    return not one.table or not other.table or one.table.lower() == other.table.lower()
