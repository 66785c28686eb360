"""One process's report: a file of JSON lines, where a later line replaces one with its key.

What is new is written at once, so that a killed job keeps it. Totals follow about once a second.
No thread is started and no file is held open, since the job could notice either.
"""

from __future__ import annotations

import json
import os
from _thread import allocate_lock
from time import perf_counter, time
from typing import Any

from .signals import raise_if_the_jobs

FOLDER_VARIABLE = "DOWNRIVER_AGENT_FOLDER"
SECONDS_BETWEEN_FLUSHES = 1.0
MAX_REPLACED_LINES = 10_000
MAX_REMARKS = 50


class Entry:
    """Something that the job did `count` times."""

    kind = ""

    def __init__(self, key: str) -> None:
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
        self.start_afresh()

    def open(self, folder: str) -> None:
        self._folder = folder
        self.remark("process", "started")

    def start_afresh(self) -> None:
        """After a fork, the parent goes on reporting what came before it."""
        for entry in self._entries:
            entry.reset()
        self.name = f"{os.getpid()}-{os.urandom(4).hex()}"
        self.due = perf_counter() + SECONDS_BETWEEN_FLUSHES
        self._entries = []
        self._remarks: set[str] = set()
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

    def remark(self, kind: str, text: str) -> None:
        if text not in self._remarks and (len(self._remarks) < MAX_REMARKS or kind == "error"):
            self._remarks.add(text)
            entry = Entry(text)
            entry.kind = kind
            self.count(entry)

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
                raise_if_the_jobs(error)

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
            raise_if_the_jobs(error)
            is_whole = False
        for entry in entries:
            entry.count_on_disk = entry.count if is_whole else 0
        return is_whole


def _line(entry: Entry) -> str:
    head = {"kind": entry.kind, "key": entry.key, "count": entry.count, "first": entry.first}
    return json.dumps({**head, **entry.details()})


journal = Journal()
