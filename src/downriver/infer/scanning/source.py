"""The contract of a source: it lists its tables, and each can read itself."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from numpy.typing import NDArray

from downriver.infer.tables import Declared, FullScan
from downriver.model.names import Name
from downriver.model.reports import Problem


class RawColumn(NamedTuple):
    name: str
    type: str
    values: NDArray[Any]
    """Floats, times, or whatever objects a driver gives."""


class Rows(NamedTuple):
    columns: Sequence[RawColumn]
    total: int
    sampled_by: str | None = None
    declared: Declared = Declared()
    problems: Sequence[Problem] = ()
    notices: Sequence[Problem] = ()
    full_scan: FullScan | None = None


class Listed(NamedTuple):
    name: str
    identity: Name
    read: Callable[[int], Rows]
    """Gives about that many rows at most. Raises `InputError` with the cause."""
    is_view: bool = False


def file_id(path: str | PurePath) -> str:
    """Identify a file, whichever path or link leads to it."""
    try:
        status = Path(path).stat()
    except OSError:
        return str(path)
    return f"file {status.st_dev}:{status.st_ino}" if status.st_ino else str(Path(path).resolve())
