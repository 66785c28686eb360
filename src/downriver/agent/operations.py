"""Calls of a data library's functions: each is counted, and its rule traces its result."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any
from weakref import ref

from . import traces
from .faults import absorb
from .hooks.natives import disguises, is_disguise
from .hooks.probes import (
    HAS_SNAPSHOTS,
    MAX_OPEN_CALLS,
    PROBED_FRAME,
    Probe,
    attach,
    identity,
    innermost,
    variables_of,
)
from .journal import journal
from .rules import Again, Call, Rule, StepByStep, unknown
from .tallies import tally_of
from .traces import Trace, follow, trace_of

SAMPLED_CALLS = 20
IS_GENERATOR = 0x20
INSIDE, BETWEEN, JOB = "inside", "between", "job"
INSIDERS = {"pandas", "polars", "pyarrow", "duckdb", __package__}
"""Their calls are the workings of an operation that is already being followed."""
GO_BETWEENS = {"sklearn", "narwhals", "numpy", "scipy", "joblib", "matplotlib", "seaborn", "copy"}
"""Their calls carry the job's data, but are not the job's own choice of operations."""
UNSAMPLED = {"self", "sql", "query", "con", "connection", "uri", "key", "name", "item"}
UNSAMPLED_WORDS = ("path", "file", "source")


class Standings(dict[Any, str]):
    def __missing__(self, module: object) -> str:
        package = str(module).partition(".")[0]
        is_go_between = package in GO_BETWEENS
        self[module] = INSIDE if package in INSIDERS else BETWEEN if is_go_between else JOB
        return self[module]


_standings = Standings()
_looked_into: set[int] = set()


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
        self.tally = tally_of(name)

    def started(self) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            caller = frame.f_back if self.is_called_directly else self._caller_of(frame)
            standing = _standings[caller.f_globals.get("__name__")] if caller else INSIDE
            if standing is INSIDE and caller and (self.has_exceptions or _looked_into):
                standing = self._standing_within(caller)
            if standing is not INSIDE and caller and not (disguises and is_disguise(caller)):
                self._begin(frame, caller, standing is JOB)
            elif self.open_calls:
                # A call that raised never returned, and this frame may have its address.
                self.open_calls.pop(identity(frame), None)
        except Exception as error:
            absorb(error)

    def returned(self, result: object) -> None:
        try:
            frame = sys._getframe(PROBED_FRAME)
            opened = self.open_calls.pop(identity(frame), None)
            if opened is None:
                return
            plan, changed, began = opened
            self.tally.seconds += perf_counter() - began
            if type(plan) is not Trace:
                plan = self._settled(plan, frame, result)
            if changed is not None:
                result = changed()
            if plan is not None:
                (follow if _carries_traces[type(result)] else deliver)(result, plan)
        except Exception as error:
            absorb(error)

    def _settled(self, plan: Any, frame: FrameType, result: object) -> Any:
        if type(plan) is StepByStep:
            _looked_into.discard(identity(frame))
        if plan is Again and self.rule:
            plan = self.rule(_call_again(frame))
        return plan(result) if callable(plan) else plan

    def _standing_within(self, caller: FrameType) -> str:
        if self.even_inside:
            return JOB
        if identity(caller) in _looked_into:
            return BETWEEN
        if self.also_through and caller.f_code is self.also_through and caller.f_back:
            return _standings[caller.f_back.f_globals.get("__name__")]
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
                if self.tally.count > SAMPLED_CALLS and perf_counter() < journal.due:
                    self.tally.count += 1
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
                absorb(error)
                plan = unknown(call)
            changed = ref(subject) if self.mutates or arguments.get("inplace") is True else None
            if len(self.open_calls) > MAX_OPEN_CALLS:
                self.open_calls.clear()
                _looked_into.clear()
            if type(plan) is StepByStep:
                _looked_into.add(identity(frame))
            self.open_calls[identity(frame)] = plan, changed, perf_counter()
        finally:
            # pandas counts the references to a frame to warn of chained assignment.
            arguments.clear()

    def _count(self, arguments: dict[str, Any], caller: FrameType) -> None:
        if self.tally.count < SAMPLED_CALLS:
            self.tally.sample(self._chosen(arguments), caller.f_globals, by_the_job=True)
        journal.count(self.tally)

    def _chosen(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Those that the caller chose, leaving out names of data, which are recorded as such."""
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
    """Whether a type's operations are all watched, so that its data cannot slip away unseen."""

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
    """Its public methods, and whatever else has a rule. An inherited one is named for its base."""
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
    """Their globals, innermost first. A frame's code would tell more, but is slow to ask for."""
    function = getattr(function, "__func__", function)
    scopes: list[object] = []
    while hasattr(function, "__wrapped__"):
        scopes.insert(0, getattr(function, "__globals__", None))
        function = function.__wrapped__
    return scopes
