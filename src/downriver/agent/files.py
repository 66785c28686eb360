"""Records the files that the job reads and writes."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from time import time
from typing import Any

from .journal import Entry, journal
from .own_code import is_the_job
from .traces import UNTRACED, Trace, escape, read_from, stacked

MAX_FILES = 2_000
NOT_DATA = (".py", ".pyc", ".log", ".lock", ".pid", ".env", ".pem", ".key")
NOT_FILES = ("/dev/", "/proc/", "/sys/", "/etc/")
OPENS_FOR_ITS_CALLER = (
    "pathlib",
    "pathlib._local",
    "pathlib._abc",
    "gzip",
    "bz2",
    "lzma",
    "codecs",
)

Schema = Mapping[Any, str]
Nulls = Mapping[Any, int]


class Transfer(Entry):
    """All the reads of one dataset, or all the writes."""

    def reset(self) -> None:
        super().reset()
        self.schema: dict[str, str] = {}
        self.rows: int | None = None
        self.nulls: dict[str, int] = {}
        self.trace: Trace | None = None
        self.is_model = False
        self.last = 0.0

    def add(self, schema: Schema, rows: int | None, trace: Trace | None = None) -> None:
        self.schema.update({str(name): kind for name, kind in schema.items()})
        if rows is not None:
            self.rows = (self.rows or 0) + rows
        if trace is not None:
            both = [trace] if self.trace is None else [self.trace, trace]
            self.trace = stacked(both, [each.columns for each in both])
        self.last = time()
        journal.count(self)

    def details(self) -> dict[str, Any]:
        return {
            "schema": dict(self.schema),
            "rows": self.rows,
            "nulls": dict(self.nulls),
            "trace": self.trace and self.trace.details(),
            "is_model": self.is_model,
            "last": self.last,
        }


class Rename(Entry):
    target = ""

    def details(self) -> dict[str, Any]:
        return {"target": self.target}


_transfers: dict[tuple[str, str], Transfer] = {}
_renames: dict[str, Rename] = {}


def location_of(target: Any) -> str | None:
    """Turn a path, a URL or an open file into an absolute path, or a URL with no login or query."""
    if not isinstance(target, (str, bytes, os.PathLike)):
        target = getattr(target, "name", None)
        if not isinstance(target, (str, os.PathLike)):
            return None
    text = os.fsdecode(target)
    if not text or text[0] in "<{[" or "\n" in text or isinstance(target, bytes):
        return None
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme != "file":
        host, slash, path = rest.partition("?")[0].partition("/")
        host = host if scheme.startswith(("abfs", "wasb")) else host.rpartition("@")[2]
        return f"{scheme}://{host}{slash}{path}"
    path = os.path.abspath(os.path.expanduser(rest or text))
    return None if path.startswith(NOT_FILES) else path


def read(location: str | None, schema: Schema, rows: int | None) -> Trace:
    if location is None or not (transfer := _transfer("read", location)):
        return UNTRACED
    transfer.add(schema, rows)
    return read_from(location, schema)


def read_all(locations: list[str | None], schema: Schema, rows: int | None) -> Trace:
    """Record one frame's files. Where there are several, the rows of each are not known."""
    traces = [read(each, schema, rows if len(locations) == 1 else None) for each in locations]
    return stacked(traces, [schema] * len(traces))


def write(
    location: str,
    schema: Schema,
    rows: int | None,
    trace: Trace,
    nulls: Nulls | None = None,
    *,
    is_model: bool = False,
) -> None:
    """Record a write to a file, or to a table by the key of the statement that wrote it."""
    if transfer := _transfer("write", location):
        transfer.is_model |= is_model
        for name, count in (nulls or {}).items():
            transfer.nulls[str(name)] = transfer.nulls.get(str(name), 0) + count
        transfer.add(schema, rows, trace.with_only(schema))


def opening(path: object, mode: str | None, _flags: int) -> None:
    """Record the job's own call of `open`. What it does with the contents cannot be seen."""
    if mode is None or isinstance(path, int):
        return
    caller = sys._getframe(1).f_back
    while caller and caller.f_globals.get("__name__") in OPENS_FOR_ITS_CALLER:
        caller = caller.f_back
    location = location_of(path) if is_the_job(caller) else None
    if location is None or location.endswith(NOT_DATA):
        return
    if "r" not in mode:
        if transfer := _transfer("opened", location):
            transfer.add({}, None)
    elif os.path.isfile(location):
        escape(read(location, {}, None))


def renaming(old: object, new: object, *_folders: object) -> None:
    """Record a move, since a careful job writes under a temporary name first."""
    source, target = location_of(old), location_of(new)
    if source and target and (("write", source) in _transfers or ("opened", source) in _transfers):
        rename = _renames.setdefault(source, Rename("rename", source))
        rename.target = target
        journal.count(rename)


def _transfer(kind: str, location: str) -> Transfer | None:
    if (kind, location) not in _transfers and len(_transfers) >= MAX_FILES:
        journal.note("gap", f"only the first {MAX_FILES} files of a process are recorded")
        return None
    return _transfers.setdefault((kind, location), Transfer(kind, location))
