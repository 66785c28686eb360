"""Watches the job's own functions: those outside the standard library and installed packages."""

from __future__ import annotations

import os
import sys
from time import perf_counter
from types import CodeType, FrameType, FunctionType

from .calls import SAMPLED_CALLS, call_stats, note_literals
from .journal import Entry, journal, record_failure
from .probes import IS_FUNCTION, PROBED_FRAME, Probe, identity, probed, variables_of

MAX_CALLS = 100_000
"""Counting costs more than a tiny function does, so it stops here."""
MAX_FUNCTIONS = 20_000
MAX_MODULES = 100
NOT_OWN = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<")
INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
SPARKS_LAUNCHER = f"{os.sep}find_spark_home.py"
READ_NO_BYTECODE = ("inspect", "typing", "asyncio", __package__)

_originals: dict[int, tuple[CodeType, CodeType]] = {}
_modules: set[str] = set()


def is_own(file: str) -> bool:
    is_python = file.endswith(".py") or "." not in os.path.basename(file)
    return (
        is_python
        and not file.startswith(NOT_OWN)
        and not file.endswith(SPARKS_LAUNCHER)
        and not any(folder in file for folder in INSTALLED)
    )


def is_the_job(frame: FrameType | None) -> bool:
    if frame is None:
        return False
    return frame.f_globals.get("__name__") == "__main__" or is_own(frame.f_code.co_filename)


class OwnFunction(Probe):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.stats = call_stats(name)

    def started(self) -> None:
        stats = self.stats
        if SAMPLED_CALLS < stats.count < MAX_CALLS:
            stats.count += 1
            return
        try:
            if stats.count < SAMPLED_CALLS:
                self._sample(sys._getframe(PROBED_FRAME))
                return
            stats.seconds = None
            stats.is_capped = stats.count >= MAX_CALLS
            stats.count_on_disk = 0
            self.is_on, self.follows_returns = not stats.is_capped, False
            self.open_calls.clear()
            if self.is_on:
                journal.count(stats)
        except Exception as error:
            record_failure(error)

    def returned(self, result: object) -> None:
        began = self.open_calls.pop(identity(sys._getframe(PROBED_FRAME)), None)
        if began is not None and self.stats.seconds is not None:
            self.stats.seconds += perf_counter() - began
            self.stats.count_on_disk = 0

    def _sample(self, frame: FrameType) -> None:
        code, variables = frame.f_code, variables_of(frame)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: variables.get(name) for name in names}
        by_the_job = is_the_job(frame.f_back)
        self.stats.sample(arguments, frame.f_globals, by_the_job=by_the_job)
        if by_the_job:
            self.stats.note_types(arguments)
        journal.count(self.stats)
        self.open_calls[identity(frame)] = perf_counter()


def watch(module: CodeType) -> None:
    """Add probes to the functions of a module that is about to run."""
    if module.co_filename not in _modules and len(_modules) < MAX_MODULES:
        _modules.add(module.co_filename)
        journal.count(Entry("module", os.path.abspath(module.co_filename)))
    if CodeType not in map(type, module.co_consts):
        note_literals(module.co_consts)
        return
    if identity(module) in _originals or len(_originals) > MAX_FUNCTIONS:
        return
    _originals[identity(module)] = module, module
    folder, file = os.path.split(os.path.splitext(module.co_filename)[0])
    name = os.path.basename(folder) if file in ("__init__", "__main__") else file
    for index, constant in enumerate(_watched_constants(module, name)):
        if constant is not module.co_consts[index]:
            _overwrite(module.co_consts, index, constant)


def inspecting(owner: object, attribute: str) -> None:
    """Restore a function's code for a library that reads it, such as Numba. Only before 3.12."""
    if attribute != "__code__" or type(owner) is not FunctionType:
        return
    reader = sys._getframe(2)
    if str(reader.f_globals.get("__name__")).partition(".")[0] in READ_NO_BYTECODE:
        return
    if known := _originals.get(identity(owner.__code__)):
        owner.__code__ = known[1]
        reason = "a library read its bytecode"
        journal.note("gap", f"calls of {owner.__qualname__} are not all counted: {reason}")


def original_code(function: FunctionType) -> CodeType:
    """Return a function's code without the calls to the agent."""
    code = function.__code__
    return _originals.get(identity(code), (code, code))[1]


def _watched_constants(code: CodeType, name: str) -> tuple[object, ...]:
    note_literals(code.co_consts)
    return tuple(
        _watched(constant, f"{name}.{constant.co_name}")
        if isinstance(constant, CodeType) and not constant.co_name.startswith("<")
        else constant
        for constant in code.co_consts
    )


def _watched(original: CodeType, name: str) -> CodeType:
    code, constants = original, _watched_constants(original, name)
    if any(new is not old for new, old in zip(constants, original.co_consts)):
        code = code.replace(co_consts=constants)
    if code.co_flags & IS_FUNCTION and not code.co_name.startswith("__annotate"):
        code = probed(code, OwnFunction(name))
    _originals[identity(code)] = code, original
    return code


def _overwrite(constants: tuple[object, ...], index: int, value: object) -> None:
    """Replace a constant in place, since the interpreter is about to run this very code object."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    items = (ctypes.c_void_p * len(constants)).from_address(id(constants) + tuple.__basicsize__)
    items[index] = id(value)
