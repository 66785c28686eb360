"""Evaluate an operator's expressions: their columns' lineage, functions, parameters and types."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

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
    *("empty2null", "knownfloatingpointnormalized", "knownnotnull", "normalizenanandzero"),
    *("assertnotnull", "promote_precision"),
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


class Lineage(Struct, frozen=True):
    """Where the values of a column come from."""

    uses: Mapping[Use, frozenset[str]] = {}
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


class Relation(Struct, frozen=True):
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


class Usage(Struct):
    """The functions, parameters and types of a plan."""

    functions: Counter[str] = field(default_factory=Counter)
    parameters: dict[str, list[str]] = {}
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
        if not values or any(_is_private(part, names) for part in _parts(call)):
            return
        if call.name in MIRRORED and isinstance(call.arguments[0], Literal):
            call = Call(call.form, MIRRORED[call.name], call.arguments[::-1])
        self.note_values(_render(call, names), [v for v in values if not v.endswith("more fields")])


class Findings(Struct):
    reads: dict[Place, dict[str, str | None]] = {}
    """The columns read from each dataset, with their types."""
    indirect: set[Use] = set()
    """The columns that bear on the whole result."""
    null_checks: set[Use] = set()
    usage: Usage = field(default_factory=Usage)
    gaps: set[str] = set()
    """What may hide an input."""
    column_gaps: set[str] = set()
    """What may hide a column's sources."""

    def whole_result(self) -> set[Use]:
        """Give the indirect lineage. The optimizer's null check on a join key is not a filter."""
        filters = (u for u in self.null_checks if u._replace(role=Role.JOIN) not in self.indirect)
        return self.indirect.union(filters)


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
                self.findings.null_checks.update(self._lineage(condition).through(Role.FILTER).uses)
            elif name not in RUNTIME_FILTERS:
                self.add_indirect(self._evaluate(condition), Role.FILTER)

    def _evaluate(self, expression: Expression) -> Lineage:
        self.findings.usage.note(expression, self._names)
        return self._lineage(expression)

    def _lineage(self, expression: Expression) -> Lineage:
        if isinstance(expression, Reference):
            if column := self._columns.get(expression.id):
                return column.lineage
            return Lineage() if expression.id == NO_COLUMN else self._subquery(expression.id)
        if isinstance(expression, Literal):
            return UNKNOWN if expression.text.endswith(" more fields") else Lineage()
        values = merged(map(self._lineage, expression.arguments))
        indirect = merged(map(self._lineage, expression.indirect))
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
    return function.removeprefix("partial_").removeprefix("merge_").removeprefix("finalmerge_")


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


def _parts(expression: Expression) -> Iterator[Expression]:
    yield expression
    for argument in expression.arguments if isinstance(expression, Call) else ():
        yield from _parts(argument)


def _is_private(part: Expression, names: Mapping[int, str]) -> bool:
    """Recognise the planner's own columns, and secrets: `password` or `settings[password]`."""
    if isinstance(part, Reference):
        name = names.get(part.id, "")
        return name in PLANNERS_COLUMNS or is_secret_name(name)
    if isinstance(part, Literal):
        return is_secret_name(part.text)
    return part.form is Form.FIELD and is_secret_name(part.name)


def _render(expression: Expression, names: Mapping[int, str], depth: int = 0) -> str:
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
