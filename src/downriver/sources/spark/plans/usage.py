"""The functions, parameters and types of a plan."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from downriver.redaction import is_secret_name
from downriver.sources.spark.plans.columns import KEEPS_THE_VALUE, step_free
from downriver.sources.spark.plans.expressions import Call, Expression, Form, Literal, Reference
from downriver.sql.text.uses import SECRET_ARGUMENTS

MOST_VALUES = 20
MOST_PLACES = 500
DEEPEST_PLACE = 4
MOST_ARGUMENTS = 6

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


@dataclass
class Usage:
    functions: Counter[str] = field(default_factory=Counter)
    parameters: dict[str, list[str]] = field(default_factory=dict)
    types: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Usage") -> None:
        self.functions += other.functions
        self.types += other.types
        for place, values in other.parameters.items():
            self.note_values(place, values)

    def note_values(self, place: str, values: list[str]) -> None:
        if values and (place in self.parameters or len(self.parameters) < MOST_PLACES):
            known = dict.fromkeys([*self.parameters.get(place, []), *values])
            self.parameters[place] = list(known)[:MOST_VALUES]

    def note_type(self, name: str) -> None:
        if kind := re.match("[a-z_]{1,20}", name):
            self.types[kind[0]] += 1

    def note(self, expression: Expression, names: Mapping[int, str]) -> None:
        if not isinstance(expression, Call):
            return
        if expression.form is Form.CAST:
            self.note_type(expression.name)
        elif expression.form is Form.FUNCTION and expression.name not in PLANNERS_OWN:
            self.functions[step_free(expression.name).lower()] += 1
        if expression.form in (Form.FUNCTION, Form.OPERATOR):
            self._note_parameters(expression, names)
        if expression.name.upper() not in SECRET_ARGUMENTS:
            for part in (*expression.arguments, *expression.steering):
                self.note(part, names)

    def _note_parameters(self, call: Call, names: Mapping[int, str]) -> None:
        values = [part.text for part in call.arguments if isinstance(part, Literal)]
        if step_free(call.name) in TUNED_BY_A_NUMBER:
            values = [value for value in values if NUMBER.fullmatch(value)]
        elif call.name not in COMPARES:
            return
        if not values:
            return
        columns = {names.get(found, "") for found in _references(call)}
        if any(map(is_secret_name, columns)) or columns & PLANNERS_COLUMNS or _may_hide_one(call):
            return
        self.note_values(_place(call, names), [v for v in values if not v.endswith("more fields")])


def _references(expression: Expression) -> list[int]:
    if isinstance(expression, Call):
        return [found for part in expression.arguments for found in _references(part)]
    return [expression.id] if isinstance(expression, Reference) else []


def _may_hide_one(expression: Expression) -> bool:
    """Whether it takes a secret out of a column, as `settings[password]` does."""
    if isinstance(expression, Call):
        is_secret_field = expression.form is Form.FIELD and is_secret_name(expression.name)
        return is_secret_field or any(map(_may_hide_one, expression.arguments))
    return isinstance(expression, Literal) and is_secret_name(expression.text)


def _place(call: Call, names: Mapping[int, str]) -> str:
    if call.name in MIRRORED and isinstance(call.arguments[0], Literal):
        call = Call(call.form, MIRRORED[call.name], call.arguments[::-1])
    return _spell(call, names, 0)


def _spell(expression: Expression, names: Mapping[int, str], depth: int) -> str:
    if isinstance(expression, Literal):
        return "?"
    if isinstance(expression, Reference):
        # A result with no name is called after its expression, literals and all.
        name, is_call, _ = names.get(expression.id, "…").lower().partition("(")
        return f"{name}(…)" if is_call else name
    if depth > DEEPEST_PLACE:
        return "…"
    parts = [_spell(part, names, depth + 1) for part in expression.arguments[:MOST_ARGUMENTS]]
    if expression.form is Form.CAST or expression.name in PLANNERS_OWN:
        return "".join(parts[:1])
    if expression.form is Form.FIELD:
        return f"{parts[0]}.{expression.name.lower()}"
    if expression.name == "IN":
        return f"{parts[0]} IN (?)"
    if expression.form is Form.OPERATOR and len(parts) == 2:
        return f" {expression.name} ".join(parts)
    return f"{step_free(expression.name).lower()}({', '.join(parts)})"
