"""Counts the calls of a data library's functions, and traces each result by a rule.

A rule says how one operation moves data from its arguments to its result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any, Union
from weakref import ref

from . import traces
from .calls import call_stats
from .journal import journal, record_failure
from .natives import is_proxy_frame, proxy_calls
from .probes import (
    HAS_SNAPSHOTS,
    MAX_OPEN_CALLS,
    PROBED_FRAME,
    Probe,
    attach,
    identity,
    innermost,
    variables_of,
)
from .traces import Trace, follow, known_trace, table_level, trace_of, traces_among


class Call:
    """One call, as a rule sees it. What the rule returns must not refer to it."""

    __slots__ = ("arguments", "caller", "subject", "this")

    arguments: dict[str, Any]
    caller: FrameType
    subject: Any
    """The first argument, or the frame that an accessor such as `loc` stands for."""
    this: Trace
    """The subject's."""


class Again:
    """Asks for the rule to run again on return, since only the library may consume an iterator."""


class StepByStep:
    """Follow the operations that it is made of, as if the job had called them."""

    def __init__(self, call: Call) -> None:
        self._otherwise = unknown(call)

    def __call__(self, result: object) -> Trace:
        return known_trace(result) or self._otherwise


Finish = Callable[[Any], Union[Trace, None]]
Plan = Union[Trace, Finish, type[Again], None]
Rule = Callable[[Call], Plan]
"""Gives the result's trace, a function from the result to its trace, or None for no data."""


def unknown(call: Call) -> Trace:
    """Link all the arguments to the result at table level, where no other rule applies."""
    return table_level([call.this, *traces_among(call.arguments.values())])


def by_name(*groups: tuple[Any, str]) -> dict[str, Any]:
    return {name: rule for rule, names in groups for name in names.split()}


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, (list, tuple)) else [value]


SAMPLED_CALLS = 20
IS_GENERATOR = 0x20
INSIDE, BETWEEN, JOB = "inside", "between", "job"
LIBRARY_PACKAGES = {"pandas", "polars", "pyarrow", "duckdb", __package__}
"""Their calls are the workings of an operation that is already being followed."""
PASS_THROUGH_PACKAGES = {
    "sklearn",
    "narwhals",
    "numpy",
    "scipy",
    "joblib",
    "matplotlib",
    "seaborn",
    "copy",
}
"""Their calls carry the job's data, but are not the job's own choice of operations."""
UNSAMPLED = {"self", "sql", "query", "con", "connection", "uri", "key", "name", "item"}
UNSAMPLED_WORDS = ("path", "file", "source")


class CallerKinds(dict[Any, str]):
    def __missing__(self, module: object) -> str:
        package = str(module).partition(".")[0]
        passes_through = package in PASS_THROUGH_PACKAGES
        self[module] = INSIDE if package in LIBRARY_PACKAGES else BETWEEN if passes_through else JOB
        return self[module]


_caller_kinds = CallerKinds()
_stepped_into: set[int] = set()


class Operation(Probe):
    """Follows the calls that come from outside the library.

    `subject` gives the frame that an accessor stands for, and `mutates` says that the subject takes
    the result's trace. The caller is sought past `callers_between` of the library's own frames,
    and past the function `also_through`. With `even_inside`, every call is followed.
    """

    def __init__(
        self,
        name: str,
        function: Any,
        rule: Rule | None,
        *,
        subject: Callable[[Any], Any] | None = None,
        mutates: bool = False,
        callers_between: int = 0,
        even_inside: bool = False,
        also_through: Any = None,
    ) -> None:
        super().__init__()
        self.name, self.function, self.rule, self.subject = name, function, rule, subject
        self.mutates, self.even_inside = mutates, even_inside
        self.callers_between = callers_between
        self.decorators = _decorators_of(function)
        self.is_called_directly = not (callers_between or self.decorators)
        self.also_through = also_through and also_through.__code__
        self.has_exceptions = bool(even_inside or also_through)
        code = innermost(function).__code__
        self.first_argument = code.co_varnames[0] if code.co_argcount else ""
        self.is_generator = bool(code.co_flags & IS_GENERATOR)
        self.stats = call_stats(name)

    def started(self) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            caller = frame.f_back if self.is_called_directly else self._caller_of(frame)
            caller_kind = _caller_kinds[caller.f_globals.get("__name__")] if caller else INSIDE
            if caller_kind is INSIDE and caller and (self.has_exceptions or _stepped_into):
                caller_kind = self._caller_kind_within(caller)
            if (
                caller_kind is not INSIDE
                and caller
                and not (proxy_calls and is_proxy_frame(caller))
            ):
                self._begin(frame, caller, caller_kind is JOB)
            elif self.open_calls:
                # A call that raised never returned, and this frame may have its address.
                self.open_calls.pop(identity(frame), None)
        except Exception as error:
            record_failure(error)

    def returned(self, result: object) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            opened = self.open_calls.pop(identity(frame), None)
            if opened is None:
                return
            plan, changed, began = opened
            self.stats.seconds += perf_counter() - began
            if type(plan) is not Trace:
                plan = self._resolve_plan(plan, frame, result)
            if changed is not None:
                result = changed()
            if plan is not None:
                (follow if _carries_traces[type(result)] else deliver)(result, plan)
        except Exception as error:
            record_failure(error)

    def _resolve_plan(self, plan: Any, frame: FrameType, result: object) -> Any:
        if type(plan) is StepByStep:
            _stepped_into.discard(identity(frame))
        if plan is Again and self.rule:
            plan = self.rule(_call_again(frame))
        return plan(result) if callable(plan) else plan

    def _caller_kind_within(self, caller: FrameType) -> str:
        if self.even_inside:
            return JOB
        if identity(caller) in _stepped_into:
            return BETWEEN
        if self.also_through and caller.f_code is self.also_through and caller.f_back:
            return _caller_kinds[caller.f_back.f_globals.get("__name__")]
        return INSIDE

    def _caller_of(self, frame: FrameType) -> FrameType | None:
        caller = frame.f_back
        for _ in range(self.callers_between):
            caller = caller and caller.f_back
        for scope in self.decorators:
            if caller and caller.f_globals is scope:
                caller = caller.f_back
        return caller

    def _begin(self, frame: FrameType, caller: FrameType, is_counted: bool) -> None:
        arguments = frame.f_locals if HAS_SNAPSHOTS else dict(frame.f_locals)
        try:
            if is_counted:
                if self.stats.count > SAMPLED_CALLS and perf_counter() < journal.due:
                    self.stats.count += 1
                else:
                    self._count(arguments, caller)
            if self.rule is None:
                return
            call = Call()
            call.arguments, call.caller = arguments, caller
            subject = arguments.get(self.first_argument)
            call.subject = subject = self.subject(subject) if self.subject else subject
            call.this = trace_of(subject)
            if self.is_generator:
                traces.escape(call.this)
                return
            try:
                plan = self.rule(call)
            except Exception as error:
                record_failure(error)
                plan = unknown(call)
            changed = ref(subject) if self.mutates or arguments.get("inplace") is True else None
            if len(self.open_calls) > MAX_OPEN_CALLS:
                self.open_calls.clear()
                _stepped_into.clear()
            if type(plan) is StepByStep:
                _stepped_into.add(identity(frame))
            self.open_calls[identity(frame)] = plan, changed, perf_counter()
        finally:
            # pandas counts the references to a frame to warn of chained assignment.
            arguments.clear()

    def _count(self, arguments: dict[str, Any], caller: FrameType) -> None:
        if self.stats.count < SAMPLED_CALLS:
            self.stats.sample(self._chosen(arguments), caller.f_globals, by_the_job=True)
        journal.count(self.stats)

    def _chosen(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Select the arguments that the caller gave, except the names of data."""
        function = innermost(self.function)
        code, positional = function.__code__, function.__defaults__ or ()
        names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
        defaults = {**dict(zip(names, positional)), **(function.__kwdefaults__ or {})}
        return {
            name: value
            for name, value in arguments.items()
            if value is not defaults.get(name)
            and name not in UNSAMPLED
            and name not in code.co_freevars
            and not any(word in name for word in UNSAMPLED_WORDS)
        }


def _call_again(frame: FrameType) -> Call:
    call = Call()
    call.arguments = {**variables_of(frame), "again": True}
    call.caller, call.subject, call.this = frame, None, traces.CONSTANT
    return call


def deliver(result: Any, trace: Trace) -> None:
    kind = type(result)
    if _carries_traces[kind]:
        follow(result, trace)
    elif result is not None and result is not NotImplemented:
        traces.escape(trace)
        if kind.__name__ == "ndarray":
            follow(result, trace)
        elif kind.__module__ == "numpy" and "bool" not in kind.__name__:
            traces.follow_scalar(result, trace)


class Carriers(dict[type, bool]):
    """Caches whether all of a type's operations are watched, so that its data stays traced."""

    def __missing__(self, kind: type) -> bool:
        self[kind] = any(base in _watched_classes for base in kind.__mro__)
        return self[kind]


_carries_traces = Carriers()
_watched_classes: set[type] = set()
_watched_functions: set[object] = set()


def watch_function(name: str, function: Any, rule: Rule | None, **options: Any) -> None:
    inner = innermost(function)
    if isinstance(inner, FunctionType) and inner not in _watched_functions:
        _watched_functions.add(inner)
        attach(function, Operation(name, function, rule, **options))


def watch_class(
    library: str,
    kind: type,
    rules: Mapping[str, Rule | None],
    default: Rule | None = unknown,
    *,
    mutators: Iterable[str] = (),
    **options: Any,
) -> None:
    """Watch a class's public methods, and any others that have a rule."""
    _watched_classes.add(kind)
    _carries_traces.clear()
    for base in kind.__mro__[:-1]:
        for name, member in vars(base).items():
            is_public = name[0] != "_" and isinstance(member, (FunctionType, classmethod))
            if is_public or name in rules:
                label = f"{library}.{base.__name__}.{name}"
                rule = rules.get(name, default)
                watch_function(label, member, rule, mutates=name in mutators, **options)


def _decorators_of(function: Any) -> list[object]:
    """List the decorators' globals, innermost first. A frame's code is too slow to ask for."""
    function = getattr(function, "__func__", function)
    scopes: list[object] = []
    while hasattr(function, "__wrapped__"):
        scopes.insert(0, getattr(function, "__globals__", None))
        function = function.__wrapped__
    return scopes
