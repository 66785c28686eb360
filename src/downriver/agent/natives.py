"""Wraps functions that are written in C, since no probe is shown their arguments.

The wrapper calls through a proxy frame that looks like the caller's. So it stays out of tracebacks
and warnings, and DuckDB still finds the caller's variables.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from time import perf_counter
from types import FrameType, ModuleType
from typing import Any

from .journal import record_failure
from .probes import IS_FUNCTION, variables_of

Listener = Callable[[tuple[Any, ...], dict[str, Any], Any, float], None]
"""Given the arguments, the keywords, the result and the seconds of a call that returned."""

MIN_PROXIED_CALLS = 200
MAX_TEXTS = 200
MAX_TEXT_LENGTH = 4_000
# The warnings module passes over frames of a file with such a name.
UNSEEN_FILE = "<downriver, unseen like importlib._bootstrap>"
_CALL = compile("__downriver_call__()", UNSEEN_FILE, "eval")

proxy_calls: list[object] = []
"""One for each call through a proxy frame that is under way, in any thread."""


def follow(owner: Any, name: str, listener: Listener, *, introspects: str | None = None) -> None:
    """Wrap a function with a listener.

    `introspects` names a package that reads its caller's variables.
    """
    original = getattr(owner, name)
    calls = 0
    texts: set[str | None] = set()

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        nonlocal calls
        began = perf_counter()
        try:
            # C code blames its warnings on the nearest frame. They come with new SQL, or early.
            text = arguments[1] if len(arguments) > 1 and type(arguments[1]) is str else None
            if introspects or text not in texts or calls < MIN_PROXIED_CALLS:
                calls += 1
                _remember(text, texts)
                call = partial(original, *arguments, **keywords)
                result = _as_caller(call, sys._getframe().f_back, introspects)
            else:
                result = original(*arguments, **keywords)
        except BaseException as error:
            _hide_our_frames(error)
            raise
        try:
            listener(arguments, keywords, result, perf_counter() - began)
        except Exception as error:
            record_failure(error)
        return result

    _install(owner, name, wrapper)


def precede(owner: Any, name: str, action: Callable[[], None]) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            action()
        except Exception as error:
            record_failure(error)
        return original(*arguments, **keywords)

    _install(owner, name, wrapper)


def is_proxy_frame(frame: FrameType) -> bool:
    return frame.f_code.co_names == _CALL.co_names


def is_in_package(frame: FrameType, package: str) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == package


def variables_seen_by(frame: FrameType) -> dict[str, Any]:
    return variables_of(frame) if frame.f_code.co_flags & IS_FUNCTION else dict(frame.f_locals)


def _remember(text: str | None, texts: set[str | None]) -> None:
    if len(texts) >= MAX_TEXTS:
        texts.clear()
    if text is None or len(text) <= MAX_TEXT_LENGTH:
        texts.add(text)


def _as_caller(call: Callable[[], Any], caller: FrameType | None, introspects: str | None) -> Any:
    while introspects and caller and is_in_package(caller, introspects):
        caller = caller.f_back
    if caller is None:
        return call()
    code = _CALL.replace(
        co_filename=caller.f_code.co_filename,
        co_name=caller.f_code.co_name,
        co_firstlineno=caller.f_lineno or 1,
    )
    variables = variables_seen_by(caller) if introspects else {}
    proxy_calls.append(code)
    try:
        return eval(code, caller.f_globals, {**variables, _CALL.co_names[0]: call})
    finally:
        proxy_calls.pop()


def _hide_our_frames(error: BaseException) -> None:
    step = error.__traceback__
    while step and (step.tb_frame.f_globals is globals() or is_proxy_frame(step.tb_frame)):
        step = step.tb_next
    error.__traceback__ = step
    if sys.hexversion < 0x030B0000:
        with suppress(ImportError):
            _set_exception_being_handled(error)


def _set_exception_being_handled(error: BaseException) -> None:
    """Set the thread's traceback, which a bare `raise` uses before 3.11."""
    import ctypes

    parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)


def _install(owner: Any, name: str, wrapper: Any) -> None:
    update_wrapper(wrapper, getattr(owner, name))
    wrapper.__code__ = wrapper.__code__.replace(co_filename=UNSEEN_FILE)
    # Pickle finds a function by these.
    if isinstance(owner, ModuleType):
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    else:
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    try:
        setattr(owner, name, wrapper)
    except TypeError:
        _set_on_immutable_type(owner, name, wrapper)


def _set_on_immutable_type(owner: type, name: str, value: object) -> None:
    """Patch a built-in type, since a subclass would change what `type` and `repr` say."""
    import ctypes

    (attributes,) = gc.get_referents(vars(owner))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
