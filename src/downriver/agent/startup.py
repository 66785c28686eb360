"""Starts the agent, and passes the interpreter's audit events to the parts that want them."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from . import files, natives, own_code, probes
from .journal import FOLDER_VARIABLE, journal, record_failure
from .probes import Probe, attach

MAX_ERROR_LENGTH = 20_000
UNWATCHED_PROGRAMS = ("dbt.", "downriver.", "pyspark.daemon.", "pyspark.worker.")

# The module to wait for, and the function of the agent that then watches it.
LIBRARIES = {
    "duckdb": "libraries.duckdb.watch",
    "joblib": "libraries.models.watch_joblib",
    "multiprocessing.queues": "startup.watch_queues",
    "pandas": "libraries.pandas.watch",
    "pickle": "libraries.models.watch_pickle",
    "polars": "libraries.polars.watch",
    "psycopg": "libraries.drivers.watch_psycopg",
    "psycopg2": "libraries.drivers.watch_psycopg2",
    "pymysql": "libraries.drivers.watch_pymysql",
    "sklearn.base": "libraries.models.watch_fits",
    "sqlite3": "libraries.drivers.watch_sqlite",
}


def when_imported(module: ModuleType, action: Callable[[ModuleType], None]) -> None:
    """Run an action when a module's import ends, with no loader of ours in its tracebacks.

    The import system lowers the spec's `_initializing` flag once the module has run.
    """
    spec = module.__spec__
    if type(spec) is not ModuleSpec or not getattr(spec, "_initializing", False):
        return

    class Awaited(ModuleSpec):
        def __setattr__(self, name: str, value: object) -> None:
            object.__setattr__(self, name, value)
            if name == "_initializing" and not value:
                object.__setattr__(self, "__class__", ModuleSpec)
                try:
                    action(module)
                except Exception as error:
                    record_failure(error)

    spec.__class__ = Awaited


def start() -> None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or _is_unwatched() or sys.implementation.name != "cpython":
        return
    journal.open(folder)
    try:
        probes.start()
        atexit.register(_flush)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=journal.reset)
        natives.precede(os, "_exit", journal.flush)
        for name in LIBRARIES.keys() & sys.modules.keys():
            _watch_library(sys.modules[name])
        sys.addaudithook(_audited)
    except Exception as error:
        record_failure(error)


def _flush() -> None:
    try:
        journal.flush()
    except Exception as error:
        record_failure(error)


def _is_unwatched() -> bool:
    """Skip dbt and Spark's workers, whose artifacts and event log say more than their calls."""
    line = getattr(sys, "orig_argv", [])
    is_module = sys.argv[0] == "-m" and line
    program = line[-len(sys.argv)] if is_module else os.path.basename(sys.argv[0])
    is_spark_worker = "PYTHON_WORKER_FACTORY_SECRET" in os.environ
    return is_spark_worker or f"{program}.".startswith(UNWATCHED_PROGRAMS)


def _audited(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LISTENERS:
        try:
            _LISTENERS[event](*arguments)
        except Exception as error:
            record_failure(error)


def _executing(code: object) -> None:
    if not isinstance(code, CodeType):
        return
    if own_code.is_own(code.co_filename):
        own_code.watch(code)
        return
    path = code.co_filename.replace(os.sep, ".").removesuffix(".py").removesuffix(".__init__")
    for name in LIBRARIES:
        if path.endswith(name) and name in sys.modules:
            when_imported(sys.modules[name], _watch_library)


def _watch_library(module: ModuleType) -> None:
    file, function = LIBRARIES[module.__name__].rsplit(".", 1)
    getattr(import_module(f".{file}", __package__), function)(module)


def _failing(_hook: object, kind: type, error: BaseException, _traceback: object) -> None:
    journal.note("error", f"{kind.__name__}: {error}"[:MAX_ERROR_LENGTH])


_LISTENERS: dict[str, Callable[..., None]] = {
    "exec": _executing,
    "open": files.opening,
    "os.exec": lambda *_: journal.flush(),
    "os.rename": files.renaming,
    "sys.excepthook": _failing,
}
if not probes.USES_MONITORING:
    _LISTENERS["object.__getattr__"] = own_code.inspecting


def watch_queues(queues: Any) -> None:
    """Write the report before a pool's worker returns, since the pool may then kill it."""

    class Flush(Probe):
        started = staticmethod(_flush)

    attach(queues.SimpleQueue.put, Flush())
