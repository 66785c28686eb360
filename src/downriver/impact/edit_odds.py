"""Estimate how likely an edit of SQL is to change any value, from the kind of edit that it is.

A new factor nearly always does. A guard against what seldom happens, such as a null or a key with
no match, mostly does not. These odds only rank: they never show that an edit is harmless.
"""

from collections.abc import Iterator, Sequence
from math import prod

from sqlglot import exp

from downriver.impact.job_sql import trees_of
from downriver.impact.tables import Family, Table

NEARLY_ALWAYS = 0.97
USUALLY = 0.9
OFTEN = 0.7
SOMETIMES = 0.35
SELDOM = 0.15
RULED_OUT = 0.03
"""By statistics, which may be stale."""

BOUNDS = ({exp.GT, exp.GTE}, {exp.LT, exp.LTE})
CONDITIONS = ("where", "having", "qualify", "on")
JOIN_TYPE = ("side", "kind")
ON_THE_BOUND = {Family.DATE: USUALLY, Family.INTEGER: OFTEN}


def edit_odds(before: str, after: str, dialect: str | None, tables: Sequence[Table] = ()) -> float:
    """Give the odds that the new SQL gives other values. `tables` are its target, then its inputs.

    >>> edit_odds("SELECT a * 2 AS b FROM t", "SELECT a * 3 AS b FROM t", None)
    0.97
    >>> edit_odds("SELECT a FROM t JOIN u USING (k)", "SELECT a FROM t LEFT JOIN u USING (k)", None)
    0.15
    """
    try:
        trees = trees_of(before, dialect), trees_of(after, dialect)
        found = list(_Edits(tables).between(*trees))
    except RecursionError:
        found = []
    return round(1 - prod(1 - odds for odds in found), 3) if found else USUALLY


class _Edits:
    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        # Where every row of the one input arrives, no filter or join is removing any.
        target, *inputs = [table.rows for table in tables if table.is_counted] or [0]
        self._keeps_all = 1 < len(tables) == len(inputs) + 1 and target == max(inputs)

    def between(self, old: object, new: object) -> Iterator[float]:
        """Yield the odds of each of the smallest parts in which two trees differ."""
        if old == new:
            return
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            for pair in zip(old, new, strict=True):
                yield from self.between(*pair)
        elif isinstance(old, exp.Expr) and isinstance(new, exp.Expr):
            yield from self._of_nodes(old.unalias().unnest(), new.unalias().unnest())
        else:
            yield USUALLY

    def _of_nodes(self, old: exp.Expr, new: exp.Expr) -> Iterator[float]:
        if old == new:
            return
        if isinstance(new, exp.Func) and new.this == old:
            yield self._of_wrapping(new, old)
        elif {type(old), type(new)} in BOUNDS and old.args == new.args:
            # It matters only if a value lies exactly on the bound.
            families = map(self._family, old.find_all(exp.Column))
            yield max((ON_THE_BOUND.get(one, SOMETIMES) for one in families), default=SOMETIMES)
        elif isinstance(old, exp.Literal) and isinstance(new, exp.Literal):
            is_threshold = isinstance(old.parent, exp.Predicate | exp.Coalesce)
            yield OFTEN if is_threshold else NEARLY_ALWAYS
        elif type(old) is not type(new):
            yield USUALLY
        else:
            yield from self._of_parts(old, new)

    def _of_parts(self, old: exp.Expr, new: exp.Expr) -> Iterator[float]:
        is_other_join = isinstance(old, exp.Join) and old.text("side") != new.text("side")
        if is_other_join:
            # An outer join is written where rows are known to lack a match. Most keys have one.
            yield OFTEN if old.text("side") else RULED_OUT if self._keeps_all else SELDOM
        for key in {*old.args, *new.args}:
            was, now = old.args.get(key) or None, new.args.get(key) or None
            if key in CONDITIONS and isinstance(old, exp.Select | exp.Join):
                yield from self._of_conditions(_conjuncts(was), _conjuncts(now))
            elif not (is_other_join and key in JOIN_TYPE):
                yield from self.between(was, now)

    def _of_conditions(self, old: list[exp.Expr], new: list[exp.Expr]) -> Iterator[float]:
        both = set(old) & set(new)
        removed, added = ([part for part in parts if part not in both] for parts in (old, new))
        if len(removed) == len(added):
            yield from self.between(removed, added)
            return
        for part in added:
            yield self._of_filter(part, self._tables, SOMETIMES)
        for part in removed:
            # The target shows only the rows that passed, and somebody saw a need for the filter.
            yield SELDOM if self._keeps_all else self._of_filter(part, self._tables[1:], OFTEN)

    def _of_filter(self, condition: exp.Expr, tables: Sequence[Table], of_nulls: float) -> float:
        """Give the odds that some row fails a condition."""
        test = condition.this.unnest() if isinstance(condition, exp.Not) else condition
        if isinstance(test, exp.Is) and (test is not condition or test.args.get("negate")):
            is_null = isinstance(test.expression, exp.Null)
            return _of_nulls(test.this, tables, of_nulls) if is_null else USUALLY
        if isinstance(test, exp.GT | exp.GTE) and test.expression == exp.Literal.number(0):
            is_key = test.this.name.lower().rpartition("_")[2] in ("id", "key")
            return SELDOM if is_key else OFTEN
        return USUALLY

    def _of_wrapping(self, call: exp.Expr, value: exp.Expr) -> float:
        if isinstance(call, exp.Coalesce):
            return _of_nulls(value, self._tables, SOMETIMES)
        if isinstance(call, exp.Abs):
            return USUALLY if value.find(exp.Neg, exp.Sub) else SOMETIMES
        if isinstance(call, exp.Round | exp.Floor | exp.Ceil):
            is_whole = isinstance(value, exp.Count) or self._family(value) is Family.INTEGER
            return RULED_OUT if is_whole else USUALLY
        return SELDOM if isinstance(call, exp.Trim) else USUALLY

    def _family(self, value: exp.Expr) -> Family:
        families = (table.values(_name(value)).family for table in self._tables)
        return next((one for one in families if one is not Family.UNKNOWN), Family.UNKNOWN)


def _of_nulls(value: exp.Expr, tables: Sequence[Table], otherwise: float) -> float:
    """Give the odds that a value is null in some row, by the first table that has counted them."""
    joins = value.parent_select.args.get("joins") if value.parent_select else None
    if any(j.side and j.this.alias_or_name == value.text("table") for j in joins or ()):
        return OFTEN
    counts = (table.nulls(_name(value)) for table in tables)
    nulls = next((count for count in counts if count is not None), None)
    return otherwise if nulls is None else USUALLY if nulls else RULED_OUT


def _name(value: exp.Expr) -> str:
    """Name the column that a value is, or that it becomes."""
    if isinstance(value.parent, exp.Alias):
        return value.parent.alias.lower()
    return value.name.lower() if isinstance(value, exp.Column) else ""


def _conjuncts(clause: exp.Expr | None) -> list[exp.Expr]:
    if isinstance(clause, exp.Where | exp.Having | exp.Qualify):
        clause = clause.this
    if clause is None:
        return []
    condition = clause.unnest()
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
