"""Run untrusted Jinja within a budget, with stand-ins for what only a real run knows.

Jinja's own sandbox limits neither time nor memory. So each value that a template uses is charged
to a budget, and only functions of a known cost can be called. An `Unknown` does nothing, and is
printed as a `{{ placeholder }}` for the SQL parser. A condition on one is rendered both ways.
"""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import date
from functools import partial, wraps
from typing import Any, TypeVar

from jinja2 import Template, TemplateError, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

T = TypeVar("T")

MAX_TEMPLATE_LENGTH = 1_000_000
MAX_BRANCHES = 32
MAX_COST = 5_000_000
"""Of all the renderings of one template. A character costs 1."""
VALUE_COST = 10

FILTERS = """abs attr capitalize count d default dictsort first float format groupby indent int
    items join last length list lower map max min reject rejectattr replace reverse select
    selectattr sort string sum title trim unique upper"""
IDLE_FILTERS = "as_bool as_native as_number as_text safe"
METHODS = """capitalize casefold clear copy count cycle date endswith find format index isalnum
    isalpha isdigit islower isnumeric isoformat isupper items join keys lower lstrip partition pop
    remove removeprefix removesuffix replace reverse rfind rpartition rsplit rstrip safe_range sort
    split splitlines startswith strftime strip title upper values weekday"""
# These only keep their arguments, so an unknown one does not make the result unknown.
KEEPING_METHODS = "append dict extend get insert setdefault update _Namespace"
CALLABLE = frozenset(f"{METHODS} {KEEPING_METHODS}".split())
PLAIN_TYPES = (str, list, tuple, dict, date, LoopContext, type(None))
VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
SEQUENCES = (list, tuple, set, range, *VIEWS)
SIZED = (str, dict, *SEQUENCES)
# These look at no more of a collection than its ends.
SHALLOW = """count d default defined first iterable last length mapping none number sequence string
    undefined"""
# A field's width may be up to 999, and must be written out.
WIDE_FIELD = re.compile(r"%(?:\([^)%]*\))?[-+ #.\d]*(?:\d{4}|\*)|\{[^{}]*:[^{}]*(?:\d{4}|\{)")


class Exposed:
    """An object whose public methods a template may call. Each must be cheap, or pay its way."""

    def __repr__(self) -> str:
        return type(self).__name__


class Function(Exposed):
    """A function that a template may call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _operator(symbol: str) -> Any:
    return lambda self, other: Unknown(f"{self!r} {symbol} {other!r}", self._sandbox)


class Unknown:
    """A value that only a run knows. Whatever is done with it gives another."""

    def __init__(self, text: str, sandbox: "JinjaSandbox") -> None:
        self._text = text
        self._sandbox = sandbox

    def __repr__(self) -> str:
        return self._text

    def __str__(self) -> str:
        return "{{ " + self._sandbox.placeholder(self._text) + " }}"

    def __hash__(self) -> int:
        return hash(self._text)

    def __bool__(self) -> bool:
        self._sandbox.branch_on(self, is_loop=False)
        return self._sandbox.assume(self._text)

    def __iter__(self) -> Iterator["Unknown"]:
        self._sandbox.branch_on(self, is_loop=True)
        yield self[0]

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("_"):
            raise AttributeError(name)
        return Unknown(f"{self._text}.{name}", self._sandbox)

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__, __contains__, __getitem__ = map(
        _operator, ("==", "!=", "<", "<=", ">", ">=", "has", "at")
    )


class _Namespace(Namespace):
    def __repr__(self) -> str:
        """Leave out the values, which were not charged for."""
        return "namespace"


class _ChargeEachValue(NodeTransformer):
    """Makes a template pay for each value it names, and in full for one it prints or compares."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [_through("_charge", part) for part in node.nodes]
            case nodes.Compare() | nodes.Operand():
                node.expr = _through("_charge", node.expr)
            case nodes.Pair():
                node.key = _through("_charge", node.key)
            case nodes.Getitem() if not isinstance(node.arg, nodes.Slice):
                node.arg = _through("_charge", node.arg)
        values = (nodes.Name, nodes.Literal, nodes.Getattr, nodes.Getitem)
        if isinstance(node, values) and getattr(node, "ctx", "load") == "load":
            return _through("_touch", node)
        return node


def _through(name: str, node: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class JinjaSandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)

    def __init__(self) -> None:
        super().__init__(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], optimized=False)
        self.globals = {"range": self.globals["range"], "dict": dict, "namespace": _Namespace}
        self.tests = {name: self._guarded(name, test) for name, test in self.tests.items()}
        self.filters = {name: self._guarded(name, self.filters[name]) for name in FILTERS.split()}
        self.filters |= dict.fromkeys(IDLE_FILTERS.split(), lambda value, *_, **__: value)
        # Asking for the context stops Jinja from applying the filter once, when it compiles.
        self.filters["_charge"] = pass_context(lambda _, value: self.charge(value))
        self.filters["_touch"] = pass_context(lambda _, value: self._touch(value))
        self.start()

    def start(self) -> None:
        """Begin on another template, with a budget of its own."""
        self.unexpanded: set[str] = set()
        """What the renderings so far have left out."""
        self._cost = 0
        self._conditions: set[str] = set()
        self._false: tuple[str, ...] = ()
        self._waiting: list[tuple[str, ...]] = [()]

    def tree_of(self, source: str) -> nodes.Template:
        if len(source) > MAX_TEMPLATE_LENGTH:
            raise SecurityError(f"it is longer than {MAX_TEMPLATE_LENGTH:,} characters")
        return self.parse(source)

    def template_of(self, tree: nodes.Template) -> Template:
        for name in {node.name for node in tree.find_all(nodes.Filter)} - self.filters.keys():
            self.filters[name] = self._guarded(name, partial(_refuse, name))
        return self.from_string(_ChargeEachValue().visit(tree))

    def branches(self, render: Callable[[], T]) -> Iterator[tuple[str, T]]:
        """Render each branch, with the conditions that were taken to be false: at first, none."""
        for _ in range(MAX_BRANCHES):
            self._false = self._waiting.pop(0)
            yield ", ".join(self._false), render()
            if not self._waiting:
                return
        self.unexpanded.add(f"the branches after the first {MAX_BRANCHES}")

    def assume(self, condition: str) -> bool:
        """Take a new condition to be true, and plan a rendering in which it is false."""
        if condition not in self._conditions:
            self._conditions.add(condition)
            self._waiting.append((*self._false, condition))
        return condition not in self._false

    def branch_on(self, value: Unknown, *, is_loop: bool) -> None:
        """Note that an unknown value steers the template. A loop over one is rendered once."""
        if is_loop:
            self.unexpanded.add("a loop over values that only a run knows")

    def placeholder(self, text: str) -> str:
        # A hook may hold `{{ this }}`, which must not end the placeholder around it.
        return text.replace("{", " ").replace("}", " ")

    def call_unknown(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        named = {key: value() if key == "caller" else value for key, value in kwargs.items()}
        self.charge((args, named))
        arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in named.items())]
        return Unknown(f"{name}({', '.join(arguments)})", self)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Jinja passes its own variables under these names.
        kwargs = {k: v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")}
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        if isinstance(function, Unknown):
            return self._touch(self.call_unknown(repr(function), *args, **kwargs))
        self.charge((args, kwargs))
        if not isinstance(function, Macro | Exposed | Undefined) and not isinstance(owner, Exposed):
            name = getattr(function, "__name__", "a value")
            if name not in CALLABLE or not isinstance(owner, PLAIN_TYPES):
                _refuse(name)
            if name not in KEEPING_METHODS.split():
                self._charge_product(name, self.charge(owner), *args, *kwargs.values())
                if Unknown in map(type, args):
                    return Unknown(f"{owner!r}.{name}{args}", self)
        return self._touch(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self.charge((left, right))
        if isinstance(left, Unknown) or isinstance(right, Unknown):
            return Unknown(f"({left!r} {operator} {right!r})", self)
        if operator == "%" and isinstance(left, str):
            self._charge_product("format", left, right)
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            self.spend((left.bit_length() * right) ** 2 // 100)
        elif operator == "*":
            for times, what in ((left, right), (right, left)):
                if isinstance(times, int) and isinstance(what, Collection):
                    self.spend(max(times, 0) * len(str(what)))
        return self._touch(super().call_binop(context, operator, left, right))

    def charge(self, value: T) -> T:
        """Pay for a value and all that it holds, before anything walks through it."""
        waiting: list[Any] = [value]
        while waiting:
            if isinstance(part := self._touch(waiting.pop()), dict):
                waiting += (*part, *part.values())
            elif isinstance(part, SEQUENCES):
                waiting += part
        return value

    def _touch(self, value: T) -> T:
        """Pay for a value, but not for what it holds."""
        if isinstance(value, SIZED):
            self.spend(VALUE_COST + len(value))
        elif isinstance(value, int):
            # Arithmetic on long numbers, and printing them, takes more than linear time.
            self.spend(VALUE_COST + (value.bit_length() // 10) ** 2)
        else:
            self.spend(
                VALUE_COST + (len(repr(value)) if isinstance(value, Unknown | Exposed) else 0)
            )
        return value

    def spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_COST:
            raise SecurityError("it loops too long, or makes too much text")

    def _guarded(self, name: str, function: Any) -> Any:
        """Make a filter or a test pay for its result, and pass an unknown value on."""

        is_shallow = name in SHALLOW.split()

        @wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            value, *others = args[hasattr(function, "jinja_pass_arg") :]
            self.charge((others, kwargs, None if is_shallow else value))
            if isinstance(value, Unknown):
                return Unknown(f"{value!r} | {name}{others or ''}{kwargs or ''}", self)
            self._charge_product(name, value, *others, *kwargs.values())
            result = function(*args, **kwargs)
            return self._touch(list(result) if isinstance(result, Iterator) else result)

        return guarded

    def _charge_product(self, name: str, subject: Any, *others: Any) -> None:
        """Charge in advance for a function whose result can be far longer than its arguments."""
        if name not in ("format", "indent", "join", "replace", "strftime", "sum"):
            return
        text, longest = str(subject), max((len(str(other)) for other in others), default=1)
        if name in ("format", "strftime"):
            pattern = text if name == "format" else str(others[0])
            if WIDE_FIELD.search(pattern):
                _refuse("a format with too wide a field")
            self.spend((pattern.count("%") + pattern.count("{")) * (1000 + longest))
        elif name == "indent":
            widths = (other for other in others if isinstance(other, int))
            self.spend((text.count("\n") + 1) * max(longest, *widths, 4))
        elif name == "replace" and isinstance(subject, str) and others:
            self.spend(text.count(str(others[0])) * longest)
        else:
            self.spend(len(text) * (len(text) if name == "sum" else longest))


def describe_failure(error: Exception) -> str:
    line = f"line {error.lineno}: " if isinstance(error, TemplateSyntaxError) else ""
    cause = str(error)[:200] if isinstance(error, TemplateError) else type(error).__name__
    return f"the template cannot be rendered ({line}{cause})"


def _refuse(name: str, *_: Any, **__: Any) -> None:
    raise SecurityError(f"it uses {name}")
