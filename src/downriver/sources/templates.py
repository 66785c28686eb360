"""Render the Jinja in users' SQL, without running their project.

Loops, `set` and a file's own macros are evaluated in Jinja's sandbox. Every other name, such as
`var`, `adapter` or a macro of the project, is an `Unknown`: it does nothing, and is printed as a
`{{ placeholder }}` for the SQL parser. A condition on one is rendered both ways.

Templates are untrusted, and the sandbox limits neither time nor memory. So each value that a
template uses is charged to a budget, and only functions of a known cost can be called.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial, wraps
from math import prod
from typing import Any

from jinja2 import TemplateSyntaxError, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer
from sqlglot import exp

from downriver.model.formatting import format_list

MAX_TEMPLATE_LENGTH = 1_000_000
MAX_BRANCHES = 32
MAX_COST = 5_000_000
"""Of all the renderings of one template. A character costs 1."""
VALUE_COST = 10

FILTERS = """capitalize count d default dictsort first int items join last length list lower map
    max min reject rejectattr replace reverse select selectattr sort string title trim unique
    upper"""
IDLE_FILTERS = "as_bool as_native as_number as_text indent"
METHODS = """append copy cycle dict endswith extend get index items join keys lower lstrip pop
    remove replace rstrip safe_range split startswith strip update upper values _Namespace"""
RELATION = re.compile(r"\b(?:ref|source)\s*\([^()]*\)")
# The calls of dbt and Airflow that give a value, and so no SQL.
VALUE_CALL = r"(?:config|var|env_var|is_incremental|macros\.[\w.]+|(?:\w+\.)?type_\w+)"
# The SQL parser reads plain placeholders by itself.
NEEDS_RENDERING = re.compile(
    rf"\{{%[-+]?\s*(?:if|for|set|macro)\b|\{{\{{-?\s*(?!(?:ref|source|{VALUE_CALL})\()[\w.]+\("
)


@dataclass
class Rendering:
    branches: dict[str, str]
    """The SQL, by the conditions that were taken to be false. The first has none: its key is ""."""
    relations: set[str] = field(default_factory=set)
    """Each call of `ref` or `source`, as a placeholder."""
    macro_arguments: set[str] = field(default_factory=set)
    """The strings that are given to unknown macros, which may name columns."""
    gap: str | None = None
    """Why the SQL may not be all that the template makes."""


def render_template(source: str, dialect: str | None) -> Rendering:
    """Render each branch of a template. One that cannot be rendered is kept as it is, with a gap.

    >>> render_template("{% for c in 'ab' %}{{ c }}, {% endfor %}{{ day }}", None).branches
    {'': 'a, b, {{ day }}'}
    """
    try:
        rendering = _Renderer(dialect).render_branches(source)
    except Exception as error:  # A template can raise anything that Python can.
        line = f"line {error.lineno}: " if isinstance(error, TemplateSyntaxError) else ""
        cause = error if line or isinstance(error, SecurityError) else type(error).__name__
        rendering = Rendering({"": source}, gap=f"the template cannot be rendered ({line}{cause})")
    if rendering.gap:
        # The part that was not rendered may read more tables. Calls with plain names show which.
        calls = (call for call in RELATION.findall(source) if "~" not in call)
        rendering.relations |= {f"{{{{ {call} }}}}" for call in calls}
    return rendering


def _operator(symbol: str) -> Any:
    return lambda self, other: Unknown(f"{self!r} {symbol} {other!r}", self._renderer)


class Unknown:
    """A value that only a run knows. Whatever is done with it gives another."""

    def __init__(self, text: str, renderer: "_Renderer") -> None:
        self._text = text
        self._renderer = renderer

    def __repr__(self) -> str:
        return self._text

    def __str__(self) -> str:
        # A hook may hold `{{ this }}`, which must not end the placeholder around it.
        return "{{ " + self._text.replace("{", " ").replace("}", " ") + " }}"

    def __hash__(self) -> int:
        return hash(self._text)

    def __bool__(self) -> bool:
        return self._renderer.assume(self._text)

    def __iter__(self) -> Iterator["Unknown"]:
        self._renderer.unexpanded.add("a loop over values that only a run knows")
        yield self[0]

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("_"):
            raise AttributeError(name)
        return Unknown(f"{self._text}.{name}", self._renderer)

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__, __contains__, __getitem__ = map(
        _operator, ("==", "!=", "<", "<=", ">", ">=", "has", "at")
    )


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """Leave out the values, which were not charged for."""
        return "namespace"


class _ChargeEachValue(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        values = (nodes.Name, nodes.Literal, nodes.Getattr, nodes.Getitem)
        if isinstance(node, values) and getattr(node, "ctx", "load") == "load":
            return nodes.Filter(node, "_charge", [], [], None, None, lineno=node.lineno)
        return node


class _Renderer(SandboxedEnvironment):
    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)

    def __init__(self, dialect: str | None) -> None:
        super().__init__(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], optimized=False)
        self.globals = {"range": self.globals["range"], "dict": dict, "namespace": _Namespace}
        self.tests = {name: self._guarded(name, test) for name, test in self.tests.items()}
        self.filters = {name: self._guarded(name, self.filters[name]) for name in FILTERS.split()}
        self.filters |= dict.fromkeys(IDLE_FILTERS.split(), lambda value, *_, **__: value)
        # Asking for the context stops Jinja from applying the filter once, when it compiles.
        self.filters["_charge"] = pass_context(lambda _, value: self._charge(value))
        self.unexpanded: set[str] = set()
        self._dialect = dialect
        self._rendering = Rendering({})
        self._cost = 0
        self._conditions: set[str] = set()
        self._false: tuple[str, ...] = ()
        self._waiting: list[tuple[str, ...]] = [()]

    def render_branches(self, source: str) -> Rendering:
        if len(source) > MAX_TEMPLATE_LENGTH:
            raise SecurityError(f"it is longer than {MAX_TEMPLATE_LENGTH:,} characters")
        tree, rendering = self.parse(source), self._rendering
        names = {name.name for name in tree.find_all(nodes.Name)} - self.globals.keys()
        for name in {node.name for node in tree.find_all(nodes.Filter)} - self.filters.keys():
            self.filters[name] = self._guarded(name, partial(_refuse, name))
        template = self.from_string(_ChargeEachValue().visit(tree))
        while self._waiting and len(rendering.branches) < MAX_BRANCHES:
            self._false = self._waiting.pop(0)
            sql = template.render({name: Unknown(name, self) for name in names})
            rendering.branches[", ".join(self._false)] = sql
        if self._waiting:
            self.unexpanded.add(f"the branches after the first {MAX_BRANCHES}")
        if self.unexpanded:
            rendering.gap = f"not rendered: {format_list(sorted(self.unexpanded))}"
        return rendering

    def assume(self, condition: str) -> bool:
        """Take a new condition to be true, and plan a rendering in which it is false."""
        if condition not in self._conditions:
            self._conditions.add(condition)
            self._waiting.append((*self._false, condition))
        return condition not in self._false

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Unknown):
            return self._call_unknown(repr(function), args, kwargs)
        name = "" if isinstance(function, Macro) else getattr(function, "__name__", "a value")
        if name and name not in METHODS.split():
            _refuse(name)
        self._charge_product(name, getattr(function, "__self__", None), *args)
        return self._charge(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, Unknown) or isinstance(right, Unknown):
            return Unknown(f"({left!r} {operator} {right!r})", self)
        are_numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "**" or (operator in "*%" and not are_numbers):
            _refuse(operator)
        return super().call_binop(context, operator, left, right)

    def _call_unknown(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "adapter.quote" and isinstance(args[0], str):
            return exp.to_identifier(args[0], quoted=True).sql(self._dialect)
        # Jinja passes its own variables under names that start with an underscore.
        named = {k: v() if k == "caller" else v for k, v in kwargs.items() if k[0] != "_"}
        arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in named.items())]
        result = Unknown(f"{name}({', '.join(arguments)})", self)
        if name in ("ref", "source") and all(isinstance(arg, str) for arg in args):
            self._rendering.relations.add(str(result))
        elif not re.fullmatch(VALUE_CALL, name) and not name.endswith(".strftime"):
            self.unexpanded.add(f"the macro {name.partition('(')[0]}")
            values = _parts([args, list(named.values())])
            self._rendering.macro_arguments |= {v for v in values if isinstance(v, str)}
        return result

    def _guarded(self, name: str, function: Any) -> Any:
        """Make a filter or a test pay for its result, and pass an unknown value on."""

        @wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            value, *others = args[hasattr(function, "jinja_pass_arg") :]
            if isinstance(value, Unknown):
                return Unknown(f"{value!r} | {name}{others or ''}{kwargs or ''}", self)
            self._charge_product(name, value, *others, *kwargs.values())
            result = function(*args, **kwargs)
            return self._charge(list(result) if isinstance(result, Iterator) else result)

        return guarded

    def _charge_product(self, name: str, *operands: Any) -> None:
        """Charge in advance for a function whose result can be as long as two operands' product."""
        if name in ("join", "replace"):
            self._spend(prod(sorted(len(str(operand)) for operand in operands)[-2:]))

    def _charge(self, value: Any) -> Any:
        for part in _parts(value):
            is_text = isinstance(part, str | Unknown)
            size = part.bit_length() if isinstance(part, int) else len(str(part)) if is_text else 0
            self._spend(VALUE_COST + size)
        return value

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_COST:
            raise SecurityError("it loops too long, or makes too much text")


def _refuse(name: str, *_: Any, **__: Any) -> None:
    raise SecurityError(f"it uses {name}")


def _parts(value: Any) -> Iterator[Any]:
    """Yield a value and all that it holds, at any depth."""
    yield value
    if isinstance(value, Collection) and not isinstance(value, str):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _parts(part)
