"""Evaluate an operator's expressions: their columns' lineage, functions, parameters and types."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from downriver.model.roles import Role, compose
from downriver.redaction import is_secret_name
from downriver.sources.spark.plans.expressions import (
    NO_COLUMN,
    Attribute,
    Call,
    Expression,
    Form,
    Literal,
    Reference,
    mark_references,
    parse_expression,
    read_named,
)
from downriver.sql.text.literals import SECRET_ARGUMENTS

RANKS = {"rank", "dense_rank", "percent_rank"}
PICKS_A_ROW = {"lag", "lead", "nth_value", "first_value", "last_value"}
KEEPS_THE_VALUE = {
    "empty2null",
    "knownfloatingpointnormalized",
    "knownnotnull",
    "normalizenanandzero",
    "assertnotnull",
    "promote_precision",
}
"""Wrappers that the planner adds."""
OPERATIONS = {
    "arithmetic": {"+", "-", "*", "/", "%", "div", "power"},
    "comparison": {"=", "<>", "<=>", "<", "<=", ">", ">=", "in", "like", "rlike"},
    "null_check": {"isnull", "isnotnull"},
    "case": {"case", "if"},
    "coalesce": {"coalesce"},
    "count": {"count", "approx_count_distinct"},
    "aggregate": {"sum", "avg", "min", "max", "stddev", "stddev_samp", "var_samp"},
}

MAX_VALUES = 20
MAX_PLACES = 500
MAX_PLACE_DEPTH = 4
MAX_ARGUMENTS = 6

MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>", "<=>": "<=>"}
COMPARES = {*MIRRORED, "IN", "LIKE", "RLIKE", "Contains", "StartsWith", "EndsWith"}
# A literal given to any other function may well be written out, as by `concat` or `coalesce`.
TUNED_BY_A_NUMBER = {
    *("+", "-", "*", "/", "%", "div", "pmod", "POWER", "round", "bround", "substring"),
    *("date_add", "date_sub", "add_months", "percentile", "percentile_approx"),
}
PLANNERS_OWN = KEEPS_THE_VALUE | {
    *("isnotnull", "CheckOverflow", "MakeDecimal", "UnscaledValue", "lambdafunction"),
    *("staticinvoke", "static_invoke", "invoke", "toprettystring", "dynamicpruningexpression"),
}
PLANNERS_COLUMNS = {"gid", "spark_grouping_id"}
NUMBER = re.compile(r"-?\d{1,18}(?:\.\d{1,30})?(?:E-?\d{1,2})?")

RUNTIME_FILTERS = {"might_contain", "dynamicpruningexpression", "dynamicpruning"}


class Place(NamedTuple):
    """A dataset as a plan names it."""

    path: str | None = None
    table: str | None = None
    is_jdbc: bool = False
    url: str | None = None


class Use(NamedTuple):
    place: Place
    column: str
    role: Role


@dataclass(frozen=True, slots=True)
class Lineage:
    """Where the values of a column come from."""

    uses: Mapping[Use, frozenset[str]] = field(default_factory=dict)
    """With the operations on the way."""
    type: str | None = None
    is_complete: bool = True

    def through(self, role: Role, operation: str = "") -> "Lineage":
        added = frozenset([operation] if operation else [])
        uses: dict[Use, frozenset[str]] = {}
        for use, operations in self.uses.items():
            changed = use._replace(role=compose(use.role, role))
            uses[changed] = uses.get(changed, added) | operations
        return Lineage(uses, None, self.is_complete)


UNKNOWN = Lineage(is_complete=False)


class Column(NamedTuple):
    attribute: Attribute
    lineage: Lineage


@dataclass(frozen=True)
class Relation:
    columns: list[Column]
    is_ordered: bool = True
    """Whether these are all the columns and in their order, so that positions mean something."""
    partial_results: tuple[Lineage, ...] = ()
    """Between the steps of an aggregate: what each of its functions has taken in."""


def merged(lineages: Iterable[Lineage]) -> Lineage:
    uses: dict[Use, frozenset[str]] = {}
    types, is_complete = set(), True
    for lineage in lineages:
        for use, operations in lineage.uses.items():
            uses[use] = uses.get(use, operations) | operations
        types.add(lineage.type)
        is_complete &= lineage.is_complete
    return Lineage(uses, types.pop() if len(types) == 1 else None, is_complete)


@dataclass
class Usage:
    """The functions, parameters and types of a plan."""

    functions: Counter[str] = field(default_factory=Counter)
    parameters: dict[str, list[str]] = field(default_factory=dict)
    types: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Usage") -> None:
        self.functions += other.functions
        self.types += other.types
        for place, values in other.parameters.items():
            self.note_values(place, values)

    def note_values(self, place: str, values: list[str]) -> None:
        if values and (place in self.parameters or len(self.parameters) < MAX_PLACES):
            known = dict.fromkeys([*self.parameters.get(place, []), *values])
            self.parameters[place] = list(known)[:MAX_VALUES]

    def note_type(self, name: str) -> None:
        if kind := re.match("[a-z_]{1,20}", name):
            self.types[kind[0]] += 1

    def note(self, expression: Expression, names: Mapping[int, str]) -> None:
        if not isinstance(expression, Call):
            return
        if expression.form is Form.CAST:
            self.note_type(expression.name)
        elif expression.form is Form.FUNCTION and expression.name not in PLANNERS_OWN:
            self.functions[_step_free(expression.name).lower()] += 1
        if expression.form in (Form.FUNCTION, Form.OPERATOR):
            self._note_parameters(expression, names)
        if expression.name.upper() not in SECRET_ARGUMENTS:
            for part in (*expression.arguments, *expression.indirect):
                self.note(part, names)

    def _note_parameters(self, call: Call, names: Mapping[int, str]) -> None:
        values = [part.text for part in call.arguments if isinstance(part, Literal)]
        if _step_free(call.name) in TUNED_BY_A_NUMBER:
            values = [value for value in values if NUMBER.fullmatch(value)]
        elif call.name not in COMPARES:
            return
        if not values:
            return
        columns = {names.get(found, "") for found in _references(call)}
        if any(map(is_secret_name, columns)) or columns & PLANNERS_COLUMNS or _may_hide_one(call):
            return
        self.note_values(_place(call, names), [v for v in values if not v.endswith("more fields")])


@dataclass
class Findings:
    reads: dict[Place, dict[str, str | None]] = field(default_factory=dict)
    """The columns read from each dataset, with their types."""
    indirect: set[Use] = field(default_factory=set)
    """The columns that bear on the whole result."""
    null_checks: set[Use] = field(default_factory=set)
    usage: Usage = field(default_factory=Usage)
    gaps: set[str] = field(default_factory=set)
    """What may hide an input."""
    column_gaps: set[str] = field(default_factory=set)
    """What may hide a column's sources."""

    def whole_result(self) -> set[Use]:
        """Give the indirect lineage. The optimizer's null check on a join key is not a filter."""
        checks = {
            use for use in self.null_checks if use._replace(role=Role.JOIN) not in self.indirect
        }
        return self.indirect | checks


class Scope:
    """The columns that one operator can refer to."""

    def __init__(self, findings: Findings, subquery: Callable[[int], Lineage]) -> None:
        self.findings = findings
        self._subquery = subquery
        self._columns: dict[int, Column] = {}
        self._names: dict[int, str] = {}

    def add(self, columns: Iterable[Column]) -> None:
        for column in columns:
            if column.attribute.id is not None:
                self._columns[column.attribute.id] = column
                self._names[column.attribute.id] = column.attribute.name

    def column(self, attribute: Attribute) -> Column:
        known = None if attribute.id is None else self._columns.get(attribute.id)
        return known or Column(attribute, UNKNOWN)

    def marked(self, text: str) -> str:
        return mark_references(text, self._names)

    def evaluate(self, marked: str) -> Lineage:
        return self._evaluate(parse_expression(marked))

    def select(self, text: str) -> list[Column]:
        return [
            self.column(attribute) if marked is None else Column(attribute, self.evaluate(marked))
            for attribute, marked in read_named(text, self._names)
        ]

    def add_indirect(self, lineage: Lineage, role: Role) -> None:
        self.findings.indirect.update(lineage.through(role).uses)
        if not lineage.is_complete:
            self.findings.column_gaps.add(f"not every {role} column could be traced")

    def filter(self, marked: str) -> None:
        conditions = [parse_expression(marked)]
        while conditions:
            condition = conditions.pop()
            name = condition.name if isinstance(condition, Call) else ""
            if isinstance(condition, Call) and name == "AND":
                conditions += reversed(condition.arguments)
            elif name == "isnotnull":
                checked = _lineage_of(condition, self._resolve)
                self.findings.null_checks.update(checked.through(Role.FILTER).uses)
            elif name not in RUNTIME_FILTERS:
                self.add_indirect(self._evaluate(condition), Role.FILTER)

    def _evaluate(self, expression: Expression) -> Lineage:
        self.findings.usage.note(expression, self._names)
        return _lineage_of(expression, self._resolve)

    def _resolve(self, attribute_id: int) -> Lineage:
        if column := self._columns.get(attribute_id):
            return column.lineage
        return Lineage() if attribute_id == NO_COLUMN else self._subquery(attribute_id)


def _lineage_of(expression: Expression, resolve: Callable[[int], Lineage]) -> Lineage:
    if isinstance(expression, Reference):
        return resolve(expression.id)
    if isinstance(expression, Literal):
        return UNKNOWN if expression.text.endswith(" more fields") else Lineage()
    values = merged(_lineage_of(argument, resolve) for argument in expression.arguments)
    indirect = merged(_lineage_of(part, resolve) for part in expression.indirect)
    match expression.form:
        case Form.FUNCTION if expression.name in KEEPS_THE_VALUE:
            return values
        case Form.CAST:
            return replace(values.through(Role.TRANSFORMATION, "cast"), type=expression.name)
        case Form.WINDOW:
            return merged([values.through(_role_in(expression)), indirect.through(Role.WINDOW)])
    transformed = values.through(Role.TRANSFORMATION, _operation(expression))
    return merged([transformed, indirect.through(Role.CONDITIONAL)])


def _step_free(function: str) -> str:
    """Give an aggregate's name without the prefix that says which of its steps this is."""
    for prefix in ("partial_", "merge_", "finalmerge_"):
        function = function.removeprefix(prefix)
    return function


def _operation(call: Call) -> str:
    """Name a call's operation as lineage from SQL does, since impact's rules read those names."""
    if call.form is Form.FIELD:
        return "field"
    name = _step_free(call.name).lower()
    listed = (operation for operation, names in OPERATIONS.items() if name in names)
    return next(listed, "function" if call.form is Form.FUNCTION else "")


def _role_in(window: Call) -> Role:
    function = window.arguments[0]
    name = function.name if isinstance(function, Call) else ""
    if name in RANKS:
        return Role.WINDOW
    return Role.TRANSFORMATION if name in PICKS_A_ROW else Role.AGGREGATION


def _references(expression: Expression) -> list[int]:
    if isinstance(expression, Call):
        return [found for part in expression.arguments for found in _references(part)]
    return [expression.id] if isinstance(expression, Reference) else []


def _may_hide_one(expression: Expression) -> bool:
    """Tell whether it takes a secret out of a column, as `settings[password]` does."""
    if isinstance(expression, Call):
        is_secret_field = expression.form is Form.FIELD and is_secret_name(expression.name)
        return is_secret_field or any(map(_may_hide_one, expression.arguments))
    return isinstance(expression, Literal) and is_secret_name(expression.text)


def _place(call: Call, names: Mapping[int, str]) -> str:
    if call.name in MIRRORED and isinstance(call.arguments[0], Literal):
        call = Call(call.form, MIRRORED[call.name], call.arguments[::-1])
    return _render(call, names, 0)


def _render(expression: Expression, names: Mapping[int, str], depth: int) -> str:
    if isinstance(expression, Literal):
        return "?"
    if isinstance(expression, Reference):
        # A result with no name is called after its expression, literals and all.
        name, is_call, _ = names.get(expression.id, "…").lower().partition("(")
        return f"{name}(…)" if is_call else name
    if depth > MAX_PLACE_DEPTH:
        return "…"
    parts = [_render(part, names, depth + 1) for part in expression.arguments[:MAX_ARGUMENTS]]
    if expression.form is Form.CAST or expression.name in PLANNERS_OWN:
        return "".join(parts[:1])
    if expression.form is Form.FIELD:
        return f"{parts[0]}.{expression.name.lower()}"
    if expression.name == "IN":
        return f"{parts[0]} IN (?)"
    if expression.form is Form.OPERATOR and len(parts) == 2:
        return f" {expression.name} ".join(parts)
    return f"{_step_free(expression.name).lower()}({', '.join(parts)})"
