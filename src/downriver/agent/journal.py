"""Writes one process's report, including the agent's own failures.

The report is a file of JSON lines, where a later line replaces one with its key. What is new is
written at once, so that a killed job keeps it. Totals follow about once a second. No thread is
started and no file is held open, since the job could notice either.
"""

from __future__ import annotations

import json
import os
import sys
from _thread import allocate_lock
from time import perf_counter, time
from typing import Any

FOLDER_VARIABLE = "DOWNRIVER_AGENT_FOLDER"
SECONDS_BETWEEN_FLUSHES = 1.0
MAX_REPLACED_LINES = 10_000
MAX_NOTES = 50


def reraise_job_error(error: Exception) -> None:
    """Raise an error again if it came from one of the job's signal handlers.

    A handler can run in the middle of the agent's code, and an alarm's `TimeoutError` is an
    `OSError` too. So call this before dropping any error.
    """
    signals = sys.modules["_signal"]
    handlers = [signals.getsignal(number) for number in range(1, signals.NSIG)]
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    step = error.__traceback__
    while step:
        if step.tb_frame.f_code in codes:
            raise error
        step = step.tb_next


class Entry:
    """Something that the job did `count` times."""

    def __init__(self, kind: str, key: str) -> None:
        self.kind = kind
        self.key = key
        self.reset()

    def reset(self) -> None:
        self.count = 0
        self.count_on_disk = 0
        self.first = 0.0

    def details(self) -> dict[str, Any]:
        return {}


class Journal:
    def __init__(self) -> None:
        self._folder = ""
        self._entries: list[Entry] = []
        self.reset()

    def open(self, folder: str) -> None:
        self._folder = folder
        self.note("process", "started")

    def reset(self) -> None:
        """Start a new report. After a fork, the parent goes on reporting what came before it."""
        for entry in self._entries:
            entry.reset()
        self.name = f"{os.getpid()}-{os.urandom(4).hex()}"
        self.due = perf_counter() + SECONDS_BETWEEN_FLUSHES
        self._entries = []
        self._notes: set[str] = set()
        self._replaced_lines = 0
        self._flushing = allocate_lock()

    def count(self, entry: Entry) -> None:
        entry.count += 1
        if not entry.first:
            entry.first = time()
            self._entries.append(entry)
            self._write([entry], self.name)
        elif perf_counter() > self.due:
            self.flush()

    def note(self, kind: str, text: str) -> None:
        if text not in self._notes and (len(self._notes) < MAX_NOTES or kind == "error"):
            self._notes.add(text)
            self.count(Entry(kind, text))

    def flush(self) -> None:
        lock = self._flushing
        if not lock.acquire(blocking=False):
            return
        try:
            self.due = perf_counter() + SECONDS_BETWEEN_FLUSHES
            changed = [entry for entry in self._entries if entry.count != entry.count_on_disk]
            self._replaced_lines += len(changed)
            if self._replaced_lines > MAX_REPLACED_LINES:
                self._rewrite()
            elif changed:
                self._write(changed, self.name)
        finally:
            lock.release()

    def _rewrite(self) -> None:
        draft = f".{self.name}"
        self._replaced_lines = 0
        if self._write(list(self._entries), draft):
            try:
                os.replace(os.path.join(self._folder, draft), os.path.join(self._folder, self.name))
            except OSError as error:
                reraise_job_error(error)

    def _write(self, entries: list[Entry], name: str) -> bool:
        # Each line begins with the break, so that one cut short by a full disk spoils no other.
        text = "".join([f"\n{_line(entry)}" for entry in entries]).encode()
        try:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            descriptor = os.open(os.path.join(self._folder, name), flags, 0o600)
            try:
                is_whole = os.write(descriptor, text) == len(text)
            finally:
                os.close(descriptor)
        except OSError as error:
            reraise_job_error(error)
            is_whole = False
        for entry in entries:
            entry.count_on_disk = entry.count if is_whole else 0
        return is_whole


def _line(entry: Entry) -> str:
    head = {"kind": entry.kind, "key": entry.key, "count": entry.count, "first": entry.first}
    return json.dumps({**head, **entry.details()})


journal = Journal()


def record_failure(error: Exception) -> None:
    """Record the agent's own failure as a gap, unless the error is the job's."""
    if isinstance(error, RecursionError):
        return
    reraise_job_error(error)
    place = ""
    step = error.__traceback__
    while step:
        if step.tb_frame.f_globals.get("__name__", "").startswith(__package__):
            place = f"{os.path.basename(step.tb_frame.f_code.co_filename)}:{step.tb_lineno}"
        step = step.tb_next
    try:
        journal.note("gap", f"the agent failed at {place} with {type(error).__name__}")
    except Exception as another:
        reraise_job_error(another)
