"""Starts the agent, and passes the interpreter's audit events to the parts that want them."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from . import files, own_code
from .faults import absorb
from .hooks import natives, probes
from .hooks.imports import when_imported
from .journal import FOLDER_VARIABLE, journal

LONGEST_ERROR = 20_000
LEFT_ALONE = ("dbt", "downriver", "pyspark.daemon", "pyspark.worker")

# The module to wait for, and the function in `libraries` that then watches it.
LIBRARIES = {
    "duckdb": "duckdb.watch",
    "joblib": "models.watch_joblib",
    "multiprocessing.queues": "processes.watch_queues",
    "pandas": "pandas.watch",
    "pickle": "models.watch_pickle",
    "polars": "polars.watch",
    "psycopg": "drivers.watch_psycopg",
    "psycopg2": "drivers.watch_psycopg2",
    "pymysql": "drivers.watch_pymysql",
    "sklearn.base": "models.watch_fits",
    "sqlite3": "drivers.watch_sqlite",
}


def start() -> None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or _is_left_alone() or sys.implementation.name != "cpython":
        return
    journal.open(folder)
    try:
        probes.start()
        atexit.register(_exiting)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=journal.start_afresh)
        natives.precede(os, "_exit", journal.flush)
        for name in LIBRARIES.keys() & sys.modules.keys():
            _watch_library(sys.modules[name])
        sys.addaudithook(_audited)
    except Exception as error:
        absorb(error)


def _exiting() -> None:
    try:
        journal.flush()
    except Exception as error:
        absorb(error)


def _is_left_alone() -> bool:
    """dbt's artifacts and Spark's event log say more than their processes would."""
    line = getattr(sys, "orig_argv", [])
    is_module = sys.argv[0] == "-m" and line
    program = line[-len(sys.argv)] if is_module else os.path.basename(sys.argv[0])
    is_spark_worker = "PYTHON_WORKER_FACTORY_SECRET" in os.environ
    return is_spark_worker or f"{program}.".startswith(tuple(f"{name}." for name in LEFT_ALONE))


def _audited(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LISTENERS:
        try:
            _LISTENERS[event](*arguments)
        except Exception as error:
            absorb(error)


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
    file, function = LIBRARIES[module.__name__].split(".")
    getattr(import_module(f".libraries.{file}", __package__), function)(module)


def _failing(_hook: object, kind: type, error: BaseException, _traceback: object) -> None:
    journal.remark("error", f"{kind.__name__}: {error}"[:LONGEST_ERROR])


_LISTENERS: dict[str, Callable[..., None]] = {
    "exec": _executing,
    "open": files.opening,
    "os.exec": lambda *_: journal.flush(),
    "os.rename": files.renaming,
    "sys.excepthook": _failing,
}
if not probes.USES_MONITORING:
    _LISTENERS["object.__getattr__"] = own_code.inspecting
