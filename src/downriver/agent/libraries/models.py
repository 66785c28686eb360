"""Traces a scikit-learn estimator from its training data to the file it is saved in."""

from __future__ import annotations

from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from .. import files, natives
from ..calls import call_stats
from ..journal import journal
from ..operations import Call, Operation, Plan, watch_function
from ..probes import probed
from ..traces import Trace, escape, follow, known_trace, table_level, trace_of

MAX_IN_A_BUNDLE = 100
FITS_FOR_ITS_CALLER = ("fit_transform", "fit_predict", "wrapped")


def watch_fits(base: Any) -> None:
    """Probe the wrapper in which, from scikit-learn 1.3, every `fit` runs."""
    decorator = base._fit_context
    decorator.__code__ = _with_probed_wrapper(decorator.__code__)


def _with_probed_wrapper(code: CodeType) -> CodeType:
    if code.co_name == "wrapper":
        # No wrapper exists yet, so the operation is given a stand-in that has its code.
        cells = tuple(CellType() for _ in code.co_freevars)
        placeholder = FunctionType(code, {}, closure=cells)
        return probed(code, Operation("sklearn.fit", placeholder, _fitted))
    constants = [_with_probed_wrapper(c) if type(c) is CodeType else c for c in code.co_consts]
    return code.replace(co_consts=tuple(constants))


def _fitted(call: Call) -> Plan:
    is_inside = natives.is_in_package(call.caller, "sklearn")
    if is_inside and call.caller.f_code.co_name not in FITS_FOR_ITS_CALLER:
        return None
    estimator, given = call.subject, call.arguments
    data = [trace_of(value) for value in (*given["args"], *given["kwargs"].values())]
    if given["fit_method"].__name__ == "partial_fit" and known_trace(estimator):
        data.append(call.this)
    trace = table_level(data)
    follow(estimator, trace)
    stats = call_stats(f"sklearn.{type(estimator).__name__}.fit")
    settings = {name: v for name, v in vars(estimator).items() if "_" not in (name[0], name[-1])}
    stats.sample(_changed(estimator, settings), call.caller.f_globals, by_the_job=True)
    journal.count(stats)
    return None


def _changed(estimator: object, settings: dict[str, Any]) -> dict[str, Any]:
    defaults = getattr(type(estimator).__init__, "__kwdefaults__", None) or {}
    return {name: value for name, value in settings.items() if value is not defaults.get(name)}


def _fitted_among(saved: Any) -> Iterator[Trace]:
    is_bundle = type(saved) in (dict, list, tuple) and len(saved) <= MAX_IN_A_BUNDLE
    parts = (saved.values() if type(saved) is dict else saved) if is_bundle else [saved]
    for part in parts:
        if hasattr(type(part), "fit") and (trace := known_trace(part)):
            yield trace


def _save(models: list[Trace], target: object) -> None:
    if models and (location := files.location_of(target)):
        files.write(location, {}, None, table_level(models), is_model=True)


def watch_pickle(pickle: Any) -> None:
    def dumped(arguments: tuple[Any, ...], keywords: dict[str, Any], *_: object) -> None:
        given = {**dict(zip(("obj", "file"), arguments)), **keywords}
        _save(list(_fitted_among(given["obj"])), given["file"])

    natives.follow(pickle, "dump", dumped)


def watch_joblib(joblib: Any) -> None:
    def dumped(call: Call) -> Plan:
        models, target = list(_fitted_among(call.arguments["value"])), call.arguments["filename"]
        location = files.location_of(target)
        return lambda _: _save(models, location)

    def loaded(call: Call) -> Plan:
        location = files.location_of(call.arguments["filename"])
        return lambda _: escape(files.read(location, {}, None))

    watch_function("joblib.dump", joblib.dump, dumped)
    watch_function("joblib.load", joblib.load, loaded)
