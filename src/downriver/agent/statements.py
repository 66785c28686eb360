"""Records the SQL that the job executes: totals for each normalized statement, and a few texts."""

from __future__ import annotations

import os
import re
from _thread import _local
from collections.abc import Iterable, Mapping
from itertools import count
from time import time
from typing import Any

from .journal import Entry, journal
from .traces import PLAIN, Trace, read_from, stacked

STATEMENT_KEY = "sql "
MAX_STATEMENTS = 2_000
MAX_SAMPLES = 3
MAX_BINDS = 100
MAX_BIND_LENGTH = 200
MAX_TEXT_LENGTH = 200_000
MAX_CACHED_TEXT_LENGTH = 4_000

_STRING = r"'[^']*(?:''[^']*)*'"
_NUMBER = r"(?<![\w$\"`])\d+(?:\.\d+)?"
LITERAL = re.compile(f"{_STRING}|{_NUMBER}")
PATH = re.compile(r"'(?:[^']*/[^']*|[^'@]*\.(?:[ct]sv|parquet|jsonl?|ndjson|txt|gz|zst|xlsx))'")
LIST = re.compile(r"(\?|%s)(?:\s*,\s*(?:\?|%s))+")
INSERTED_ROWS = re.compile(r"\s*(?:insert|replace)\s[^';]{1,20000}?\bvalues\s*(?=\()", re.I)
MORE_THAN_ROWS = re.compile(r"\(\s*select\s|\)\s*;\s*\w|\)\s*\)\s*(?:as\s)?\w+\s*\(", re.I)
SCHEMA_CHANGE = re.compile(
    r"""\s*(?:use|set\s+(?:session\s+)?search_path\s*(?:=|to))\s*(?:"\$user",\s*)?[`"']?(\w+)""",
    re.I,
)
VERB = re.compile(r"(?:\s|\(|--.*\n|/\*[\s\S]*?\*/)*(\w*)")
READING_VERBS = {"select", "with", "from", "table", "values"}


class Latest(_local):
    """The thread's last query and insert, which tie a DataFrame to the statement behind it."""

    query: Statement | None = None
    insert: Statement | None = None


latest = Latest()
_numbers = count()


class Statement(Entry):
    """All the executions of one statement, whatever their literals."""

    def __init__(self, database: Database, sql: str, *, inserts_only_rows: bool) -> None:
        super().__init__("statement", f"{STATEMENT_KEY}{journal.name} {next(_numbers)}")
        self.database = database
        self.inserts_only_rows = inserts_only_rows
        self.folder = os.getcwd() if database.dialect == "duckdb" else None
        verb = VERB.match(sql)
        self.verb = verb[1].lower() if verb else ""
        self.is_query = self.verb in READING_VERBS
        change = SCHEMA_CHANGE.match(sql)
        self.new_schema = change[1] if change else None

    def reset(self) -> None:
        super().reset()
        self.seconds = 0.0
        self.last = 0.0
        self.rows: int | None = None
        self.counts_rows = False
        self.samples: list[dict[str, Any]] = []
        self.frames: dict[str, Trace] = {}
        self.followed = 0

    def result(self, names: Iterable[Any], rows: int | None) -> Trace:
        """Trace the frame that an execution filled. Other results went into plain values."""
        self.followed += 1
        self.count_on_disk = 0
        if rows is not None and not self.counts_rows:
            self.rows = (self.rows or 0) + rows
        return read_from(self.key, names)

    def reads_frame(self, name: str, trace: Trace) -> None:
        both = [self.frames.get(name, trace), trace]
        self.frames[name] = stacked(both, [each.columns for each in both])

    def executed(self, sql: str, binds: object, rows: int, seconds: float) -> None:
        self.seconds += seconds
        self.last = time()
        if rows >= 0:
            self.counts_rows = True
            self.rows = (self.rows or 0) + rows
        if self.is_query:
            latest.query = self
        elif self.verb in ("insert", "copy"):
            latest.insert = self
        if self.count < MAX_SAMPLES:
            text = _without_rows(sql)
            sample = {"sql": text or sql, "binds": {} if text else _binds_as_text(binds)}
            outcome = {"rows": rows if rows >= 0 else None, "seconds": seconds, "ended": self.last}
            self.samples.append({**sample, **outcome})
        journal.count(self)

    def details(self) -> dict[str, Any]:
        return {
            "database": self.database.address,
            "folder": self.folder,
            "seconds": self.seconds,
            "last": self.last,
            "rows": self.rows,
            "followed": self.followed,
            "samples": list(self.samples),
            "frames": {name: trace.details() for name, trace in list(self.frames.items())},
        }


class Database:
    """Where statements run. Connections to the same place share one."""

    def __init__(self, address: dict[str, Any]) -> None:
        self.address = address
        self.dialect = address["dialect"]

    def statement_for(self, sql: str) -> Statement | None:
        statement = _by_text.get((self, sql))
        if statement is None:
            statement = self._look_up(sql)
            if statement and len(sql) <= MAX_CACHED_TEXT_LENGTH:
                if len(_by_text) >= MAX_STATEMENTS:
                    _by_text.clear()
                _by_text[self, sql] = statement
        return statement

    def using(self, schema: str) -> Database:
        return database_at(**{**self.address, "schema": schema})

    def _look_up(self, sql: str) -> Statement | None:
        text = _without_rows(sql) or sql
        if len(text) > MAX_TEXT_LENGTH:
            journal.note("gap", f"a statement of over {MAX_TEXT_LENGTH} characters was passed over")
            return None
        # In DuckDB a string may name a file, which is no less a part of the statement than a table.
        blank = _unless_a_path if self.dialect == "duckdb" else "?"
        form = text if SCHEMA_CHANGE.match(text) else LIST.sub("?", LITERAL.sub(blank, text))
        key = self, hash(form)
        if key not in _by_form:
            if len(_by_form) >= MAX_STATEMENTS:
                journal.note("gap", f"only {MAX_STATEMENTS} shapes of SQL a process are recorded")
                return None
            _by_form[key] = Statement(self, text, inserts_only_rows=text is not sql)
        return _by_form[key]


_databases: dict[tuple[Any, ...], Database] = {}
_by_text: dict[tuple[Database, str], Statement] = {}
_by_form: dict[tuple[Database, int], Statement] = {}


def database_at(**address: Any) -> Database:
    if len(_databases) >= MAX_STATEMENTS:
        _databases.clear()
    return _databases.setdefault(tuple(sorted(address.items())), Database(address))


def _without_rows(sql: str) -> str | None:
    """Replace the rows of a plain `INSERT … VALUES` by one row of NULLs."""
    head = INSERTED_ROWS.match(sql)
    if head is None or "select" in head[0].lower() or MORE_THAN_ROWS.search(sql, head.end()):
        return None
    return f"{head[0]}({', '.join(['NULL'] * (head[0].count(',') + 1))})"


def _unless_a_path(literal: re.Match[str]) -> str:
    return literal[0] if PATH.fullmatch(literal[0]) else "?"


def _binds_as_text(binds: object) -> dict[str, str | None]:
    if isinstance(binds, (list, tuple)):
        binds = dict(enumerate(binds[:MAX_BINDS], 1))
    if not isinstance(binds, Mapping):
        return {}
    return {
        str(name): None if value is None else str(value)[:MAX_BIND_LENGTH]
        for name, value in list(binds.items())[:MAX_BINDS]
        if not isinstance(value, bytes)
        and (isinstance(value, PLAIN) or type(value).__module__ == "decimal")
    }
