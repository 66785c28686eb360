"""Work out the type of each expression, and find those that an engine's rules refuse.

A type is exact, as a cast or a schema spells it; or only a `Kind`; or None where nothing is sure.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp

from downriver.impact.checking.engines import BOOLEAN, DATE, NUMBER, TEXT, Literals, Use
from downriver.impact.checking.results import Certainty, Kind
from downriver.impact.checking.statements import Statement, spelling, within
from downriver.sql.lineage.relations import UNNAMED, Relation

MAX_TYPE_LENGTH = 5_000
STRING_LITERAL = "a string"
"""The type of a literal in quotes, which many engines read as whatever it meets."""
NULL = "a null"

_T = exp.DType
_KINDS = {
    **dict.fromkeys(exp.DataType.TEXT_TYPES, TEXT),
    **dict.fromkeys(exp.DataType.NUMERIC_TYPES - {_T.BIT, _T.MONEY, _T.SMALLMONEY}, NUMBER),
    **dict.fromkeys(exp.DataType.TEMPORAL_TYPES - {_T.TIME, _T.TIMETZ}, DATE),
    _T.BOOLEAN: BOOLEAN,
}
_MAY_BE_READ = {
    NUMBER: re.compile(r"\d|nan|inf", re.I),
    DATE: re.compile(r"\d|now|today|tomorrow|yesterday|epoch|inf", re.I),
}

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg)
_MATHS = (exp.Abs, exp.Round, exp.Floor, exp.Ceil, exp.Sqrt, exp.Ln, exp.Exp, exp.Pow)
_SPREADS = (exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
_SUMS = (exp.Sum, exp.Avg, *_SPREADS)
_DATE_PARTS = (exp.Year, exp.Quarter, exp.Month, exp.Day, exp.Extract)
_TRUNCATIONS = (exp.DateTrunc, exp.TimestampTrunc)
_EDITS_OF_TEXT = (exp.Upper, exp.Lower, exp.Trim, exp.Substring, exp.Replace, exp.SplitPart)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Nullif)
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
_CHOICES = (exp.Coalesce, exp.Greatest, exp.Least)
_SAME_TYPE = (exp.Paren, exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.Order)
_PICKS = (exp.Min, exp.Max, exp.AnyValue, exp.FirstValue, exp.LastValue, exp.Lag, exp.Lead)
_RETURNS: list[tuple[tuple[type[exp.Expr], ...], Kind]] = [
    ((exp.Count, exp.CountIf, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile), NUMBER),
    ((exp.Length, exp.StrPosition, exp.DateDiff, exp.Year, exp.Month, exp.Day), NUMBER),
    ((exp.Boolean, exp.Connector, exp.Not, exp.Is, exp.In, exp.Between, exp.Exists), BOOLEAN),
    ((exp.EQ, exp.NEQ, *_ORDERINGS, exp.Like, exp.ILike), BOOLEAN),
    ((exp.CurrentDate, exp.CurrentTimestamp, exp.StrToDate, exp.LastDay), DATE),
    ((exp.TimeToStr, exp.ToChar, exp.GroupConcat, exp.MD5), TEXT),
]
_NEEDS: list[tuple[tuple[type[exp.Expr], ...], Use, Kind]] = [
    (_MATHS, Use.MATHS, NUMBER),
    (_SUMS, Use.SUM, NUMBER),
    ((*_DATE_PARTS, *_TRUNCATIONS, exp.DateDiff), Use.DATES, DATE),
    ((*_EDITS_OF_TEXT, exp.Length, exp.Like, exp.ILike), Use.STRINGS, TEXT),
    ((exp.Where, exp.Having, exp.Qualify, exp.Not), Use.CONDITION, BOOLEAN),
]


@lru_cache(maxsize=1024)
def parsed_type(name: str, dialect: str) -> exp.DataType | None:
    try:
        return exp.DataType.build(name, dialect) if len(name) <= MAX_TYPE_LENGTH else None
    except Exception:
        # A catalog may hold any text, on which the parser raises errors of any type.
        return None


def kind_of(type_: str | None, dialect: str) -> Kind | None:
    """Give the family of a type, if it is one of those that engines have rules about."""
    if type_ is None or isinstance(type_, Kind):
        return type_
    parsed = parsed_type(type_, dialect)
    return _KINDS.get(parsed.this) if parsed else None


def stored(type_: str | None) -> str | None:
    """Give the type that a literal has once it is a column."""
    return TEXT if type_ is STRING_LITERAL else None if type_ is NULL else type_


class Operand(NamedTuple):
    type: str | None
    node: exp.Expr
    name: str = ""
    """What to call it, if its node is not a column."""


def values_of(query: exp.Expr, rows: Relation) -> list[Operand]:
    """Give each of a query's columns as a value, with its expression where that is plain to see."""
    items = query.expressions if isinstance(query, exp.Select) else []
    if len(items) != len(rows.columns):
        items = [query] * len(rows.columns)
    names = ("" if c.name.startswith(UNNAMED) else c.name.lower() for c in rows.columns)
    found = zip(rows.columns, items, names, strict=True)
    return [Operand(column.type, item.unalias(), name) for column, item, name in found]


class TypeChecker:
    """Applies the rules of one statement's engine."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._engine = statement.engine

    def check(self, root: exp.Expr) -> str | None:
        """Check an expression whose names are resolved, and give its type."""
        for node in reversed(list(within(root))):
            if not isinstance(node, exp.Identifier):
                self._check_operands(node)
                self._statement.types[id(node)] = self._type_of(node)
        return self._value(root).type

    def merged(self, values: Sequence[Operand], use: Use) -> str | None:
        """Check the values that one column or expression may take, and give its type."""
        values = [value for value in values if value.type is not NULL]
        typed = {self._kind(v): v for v in reversed(values) if v.type is not STRING_LITERAL}
        literals = [value for value in values if value.type is STRING_LITERAL]
        known = [value for kind, value in reversed(typed.items()) if kind]
        for first, second in [*pairwise(known), *((v, k) for v in literals for k in known[:1])]:
            self.meet(first, second, use)
        if not typed:
            return TEXT if literals else NULL
        if len({value.type for value in values}) == 1:
            return values[0].type
        kind = next(iter(typed)) if len(typed) == 1 else None
        return kind if kind is TEXT or not literals or self._reads_literals else None

    def meet(self, first: Operand, second: Operand, use: Use) -> None:
        """Check that two values may go together."""
        if second.type is STRING_LITERAL and use is not Use.INSERT:
            first, second = second, first
        if (kind := self._kind(second)) and (certainty := self._refusal(first, kind, use)):
            what = use.value.format(self._described(first), self._described(second))
            self._report(what, first.node, certainty)

    def need(self, node: exp.Expr | None, kind: Kind, use: Use) -> None:
        if node and (certainty := self._refusal(value := self._value(node), kind, use)):
            self._report(use.value.format(self._described(value)), node, certainty)

    def _refusal(self, value: Operand, kind: Kind, use: Use) -> Certainty | None:
        if value.type is STRING_LITERAL and self._engine.literals is not Literals.TEXT:
            return self._refusal_of_literal(value.node, kind, use)
        own = self._kind(value)
        if not own or own is kind or not self._engine.refuses:
            return None
        if (own, kind) in self._engine.refuses.get(use, ()):
            return Certainty.CERTAIN
        is_converted = own is TEXT or (kind is TEXT and use in (Use.EQUALITY, Use.ORDERING))
        return Certainty.POSSIBLE if is_converted and value.type is not STRING_LITERAL else None

    def _refusal_of_literal(self, literal: exp.Expr, kind: Kind, use: Use) -> Certainty | None:
        literals, text = self._engine.literals, self._statement.written(literal.unnest())
        if literals is Literals.DATES and kind in (NUMBER, BOOLEAN):
            return Certainty.CERTAIN
        if not literal.is_string or text is None or kind not in _MAY_BE_READ:
            return None
        if _MAY_BE_READ[kind].search(text):
            return None
        is_for_some_rows = literals is Literals.READ_LATE and use in (Use.BRANCHES, Use.UNION)
        return Certainty.POSSIBLE if is_for_some_rows else Certainty.CERTAIN

    def _report(self, what: str, node: exp.Expr, certainty: Certainty) -> None:
        what += ", which fails on some values" * (certainty is Certainty.POSSIBLE)
        self._statement.report(what, node.parent or node, certainty)

    def _check_operands(self, node: exp.Expr) -> None:
        if isinstance(node, _ARITHMETIC):
            self._check_arithmetic(node)
        elif isinstance(node, exp.Connector):
            self.need(node.this, BOOLEAN, Use.CONDITION)
            self.need(node.expression, BOOLEAN, Use.CONDITION)
        elif isinstance(node, exp.If):
            subject = node.parent.this if node.arg_key == "ifs" and node.parent else None
            self.need(None if subject else node.this, BOOLEAN, Use.CONDITION)
        for use, other in _compared(node):
            self.meet(self._value(node.this), self._value(other), use)
        for kinds, use, kind in _NEEDS:
            if isinstance(node, kinds):
                self.need(_argument(node), kind, use)

    def _check_arithmetic(self, node: exp.Expr) -> None:
        operands = list(node.iter_expressions())
        kinds = [self._kind(self._value(operand)) for operand in operands]
        if isinstance(node, exp.Add) and self._engine.adds_text and NUMBER not in kinds:
            return
        # PostgreSQL takes a key from JSON with `-`, and an extension compares texts with `%`.
        is_other_operator = isinstance(node, exp.Sub | exp.Mod) and kinds[0] is None
        if is_other_operator or (isinstance(node, exp.Mod) and NUMBER not in kinds):
            return
        is_of_dates = isinstance(node, exp.Add) and kinds != [DATE, DATE]
        is_of_dates |= isinstance(node, exp.Sub) and kinds[0] is DATE
        for operand, kind in zip(operands, kinds, strict=True):
            is_literal = self._value(operand).type is STRING_LITERAL
            if not is_literal and not (kind is DATE and is_of_dates):
                self.need(operand, NUMBER, Use.ARITHMETIC)

    def _type_of(self, node: exp.Expr) -> str | None:
        statement = self._statement
        if isinstance(node, exp.Column):
            reference = statement.references.get(id(node))
            is_literal = reference and reference.alias and reference.column.type is STRING_LITERAL
            return stored(reference.column.type) if reference and not is_literal else None
        if isinstance(node, exp.Literal):
            if node.is_string and statement.is_bind(node):
                return None
            return STRING_LITERAL if node.is_string else NUMBER
        if isinstance(node, exp.Null):
            return NULL
        if isinstance(node, exp.Cast):
            return statement.script.names.type(node.to)
        if isinstance(node, exp.Query):
            rows = statement.relations.get(id(node))
            is_value = rows and len(rows.columns) == 1 and not node.unnest().args.get("kind")
            return stored(rows.columns[0].type) if rows and is_value else None
        if isinstance(node, _SAME_TYPE) and node.this:
            return self._value(node.this).type
        if branches := _branches(node):
            return self.merged([self._value(branch) for branch in branches], Use.BRANCHES)
        return next((k for kinds, k in _RETURNS if isinstance(node, kinds)), None) or self._made(
            node
        )

    def _made(self, node: exp.Expr) -> Kind | None:
        """Give the kind of a result that depends on the kinds of the arguments."""
        kinds = [self._kind(self._value(operand)) for operand in node.iter_expressions()]
        first = self._kind(self._value(argument)) if (argument := _argument(node)) else None
        if isinstance(node, _ARITHMETIC):
            is_shift = isinstance(node.expression, exp.Interval) or kinds[1:] == [NUMBER]
            if isinstance(node, exp.Add | exp.Sub) and first is DATE and is_shift:
                return DATE
            return NUMBER if set(kinds) == {NUMBER} else None
        if isinstance(node, exp.Extract):
            return None if node.name.upper() in ("DATE", "DATETIME", "TIME") else NUMBER
        if isinstance(node, exp.DPipe | exp.Concat):
            return TEXT if all(kinds) and TEXT in kinds else None
        if isinstance(node, (*_PICKS, exp.Nullif)):
            return None if isinstance(node, exp.Min | exp.Max) and node.expressions else first
        keeps = {NUMBER: (*_MATHS, *_SUMS), DATE: _TRUNCATIONS, TEXT: _EDITS_OF_TEXT}
        return first if first in keeps and isinstance(node, keeps[first]) else None

    def _value(self, node: exp.Expr) -> Operand:
        return Operand(self._statement.types.get(id(node)), node)

    def _kind(self, value: Operand) -> Kind | None:
        return kind_of(stored(value.type), self._statement.script.dialect)

    def _described(self, value: Operand) -> str:
        if value.type is STRING_LITERAL:
            return STRING_LITERAL
        name = spelling(value.node) if isinstance(value.node, exp.Column) else value.name
        return f"{name} ({self._kind(value)})" if name else str(self._kind(value))

    @property
    def _reads_literals(self) -> bool:
        return self._engine.literals in (Literals.READ_AT_ONCE, Literals.DATES)


def _argument(node: exp.Expr) -> exp.Expr | None:
    """Give the argument that a function works on."""
    argument = node.expression if isinstance(node, exp.Extract) else node.this
    if isinstance(argument, exp.Distinct):
        argument = next(argument.iter_expressions(), None)
    return argument if isinstance(argument, exp.Expr) else None


def _compared(node: exp.Expr) -> Iterator[tuple[Use, exp.Expr]]:
    """Give what a node compares its first operand with."""
    others: Iterable[exp.Expr | None] = ()
    if isinstance(node, (*_EQUALITIES, *_ORDERINGS)):
        others = [node.expression]
    elif isinstance(node, exp.Between):
        others = map(node.args.get, ("low", "high"))
    elif isinstance(node, exp.In):
        others = [*node.expressions, node.args.get("query")]
    elif isinstance(node, exp.Case) and node.this:
        others = (branch.this for branch in node.args["ifs"])
    use = Use.ORDERING if isinstance(node, (*_ORDERINGS, exp.Between)) else Use.EQUALITY
    return ((use, other) for other in others if other)


def _branches(node: exp.Expr) -> list[exp.Expr]:
    """Give the values that an expression chooses among."""
    found = []
    if isinstance(node, exp.Case):
        found = [
            *(branch.args.get("true") for branch in node.args["ifs"]),
            node.args.get("default"),
        ]
    elif isinstance(node, exp.If) and node.arg_key != "ifs":
        found = [node.args.get("true"), node.args.get("false")]
    elif isinstance(node, _CHOICES):
        found = [node.this, *node.expressions]
    return [branch for branch in found if branch]
