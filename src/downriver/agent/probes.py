"""Sees a Python function start and return, without wrapping it.

A wrapper would show in tracebacks, move warnings, and hide the caller's variables from
`DataFrame.query`. From 3.12, `sys.monitoring` calls the probe; before that, the function does.
"""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

USES_MONITORING = sys.version_info >= (3, 12)
PROBED_FRAME = 2 if USES_MONITORING else 1
"""How far up the stack a probe's method finds the function that it watches."""
HAS_SNAPSHOTS = sys.version_info < (3, 13)
"""Reading `f_locals` leaves a copy of the variables on the frame."""
IS_FUNCTION = 0x1
UNRESERVED_TOOLS = (4, 3)
MAX_OPEN_CALLS = 1_000
"""A call that raises stays open."""

# Unlike `id`, it raises no audit event.
identity = object.__hash__


class Probe:
    def __init__(self) -> None:
        self.is_on = True
        """Once false, `started` is never called again."""
        self.follows_returns = True
        self.open_calls: dict[int, Any] = {}
        """By frame. `returned` is called only while there are some."""

    def started(self) -> None:
        raise NotImplementedError

    def returned(self, result: object) -> None:
        raise NotImplementedError


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Copy a frame's variables, leaving no reference that would keep the job's objects alive."""
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # The frame, this function and `getrefcount` hold it. A fourth is the job's own `locals()`.
    is_ours = HAS_SNAPSHOTS and sys.getrefcount(snapshot) == 3
    if is_ours and snapshot is not frame.f_globals:
        snapshot.clear()
    return variables


def innermost(function: Any) -> Any:
    function = getattr(function, "fget", None) or getattr(function, "__func__", function)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def attach(function: Any, probe: Probe) -> None:
    function = innermost(function)
    function.__code__ = probed(function.__code__, probe)


if sys.version_info >= (3, 12):
    from .journal import journal

    _monitoring = sys.monitoring
    _probes: dict[int, Probe] = {}
    _kept_alive: list[CodeType] = []
    _tool = next((tool for tool in UNRESERVED_TOOLS if not _monitoring.get_tool(tool)), None)

    def start() -> None:
        if _tool is None:
            journal.note("gap", "other tools hold sys.monitoring, so no Python call was seen")
            return
        _monitoring.use_tool_id(_tool, "downriver")
        _monitoring.register_callback(_tool, _monitoring.events.PY_START, _started)
        _monitoring.register_callback(_tool, _monitoring.events.PY_RETURN, _returned)

    def probed(code: CodeType, probe: Probe) -> CodeType:
        """The code to run in place of `code`."""
        if _tool is not None:
            _probes[identity(code)] = probe
            _kept_alive.append(code)
            events = _monitoring.events.PY_START | _monitoring.events.PY_RETURN
            _monitoring.set_local_events(_tool, code, events)
        return code

    def _started(code: CodeType, _offset: int) -> object:
        probe = _probes[identity(code)]
        return probe.started() if probe.is_on else _monitoring.DISABLE

    def _returned(code: CodeType, _offset: int, result: object) -> object:
        probe = _probes[identity(code)]
        if probe.open_calls:
            return probe.returned(result)
        return None if probe.follows_returns else _monitoring.DISABLE

else:
    from .bytecode import calling

    def start() -> None:
        pass

    def probed(code: CodeType, probe: Probe) -> CodeType:
        """The code to run in place of `code`."""
        return calling(code, probe)
