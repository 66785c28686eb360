"""Ask DuckDB itself whether a query of its dialect would run, and what types it would give.

The query is described over empty tables in memory, and never run. It can reach no file, no network
and no extension. A column whose type is not known has the type NULL, which fits anywhere.
"""

import json
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate

import duckdb

from downriver.impact.checking.names import unknown_function
from downriver.impact.checking.results import Certainty, Mistake, nearest
from downriver.redaction.hashing import as_hash, is_unkeyed
from downriver.sql.text.templates import stand_in
from downriver.sql.text.tokens import Kind, Step, Token

MAX_SECONDS = 5.0
MAX_MESSAGE_LENGTH = 200

_SETTINGS = {
    "enable_external_access": "false",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "python_enable_replacements": "false",
    "threads": "1",
    "memory_limit": "256MB",
}
_DESCRIBE = "DESCRIBE "
_OF_GROUPING = re.compile(r"GROUP BY|cannot contain (aggregate|window)|cannot be nested")
_OF_NAMES = re.compile(r"Referenced |Ambiguous |does not have a column|same number of result")
_NO_OVERLOAD = re.compile(r"No function matches the given name and argument types '(\w+)\((.*)\)'")
_STRING = re.compile(r"'.*'")
_NESTED = re.compile(r"\([^()]*\)")

_lock = threading.Lock()

Tables = Mapping[tuple[str, ...], Mapping[str, str | None]]
"""Each table's columns and their types, by the parts of its name as the query writes them."""


@dataclass(frozen=True)
class Knowledge:
    """How much is known of a query's tables, and so which errors are to be believed."""

    has_names: bool = False
    has_types: bool = False


@dataclass(frozen=True)
class Bound:
    """With neither columns nor a mistake, DuckDB could not tell."""

    columns: Sequence[tuple[str, str | None]] = ()
    mistake: Mistake | None = None


def bind(query: Step, tables: Tables, known: Knowledge) -> Bound:
    pieces = [_DESCRIBE, *(" " * bool(token.space) + _text(token) for token in query)]
    sql = "".join(pieces)
    with _lock, suppress(duckdb.Error), _holding(tables) as database:
        timer = threading.Timer(MAX_SECONDS, database.interrupt)
        timer.start()
        try:
            # A PIVOT is several statements, of which the first would run.
            if len(statements := database.extract_statements(sql)) == 1:
                rows = database.execute(statements[0]).fetchall()
                return Bound(
                    [(name, None if "NULL" in type_ else type_) for name, type_, *_ in rows]
                )
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            ends = list(accumulate(len(piece.encode()) for piece in pieces[1:]))
            return Bound(mistake=_mistake(error, query, ends, known))
        finally:
            timer.cancel()
    return Bound()


@lru_cache(maxsize=1024)
def duckdb_type(name: str) -> str | None:
    """Spell a type as DuckDB does, if it has one of that name. Only such types go to `bind`."""
    with _lock, suppress(duckdb.Error):
        return str(_database().sqltype(name))
    return None


def _mistake(error: duckdb.Error, query: Step, ends: list[int], known: Knowledge) -> Mistake | None:
    """Word an error, unless it may come of what is not known."""
    details = json.loads(str(error).partition(": ")[2])
    message, name = details["exception_message"], details.get("name", "").lower()
    line = None
    if position := details.get("position"):
        line = query[min(bisect_right(ends, int(position) - len(_DESCRIBE)), len(query) - 1)].line
    if isinstance(error, duckdb.CatalogException):
        hint = nearest(name, details.get("candidates", "").split(","))
        if details.get("type") == "Type":
            return Mistake(
                f"names the type {name}, which its engine lacks", line=line, function=name
            )
        is_function = details.get("type", "").endswith("Function")
        return unknown_function(name, Certainty.CERTAIN, line, hint) if is_function else None
    if function := _given_wrong_count(message):
        return Mistake(f"gives {function} the wrong number of arguments", line=line)
    is_believed = (
        isinstance(error, duckdb.ParserException)
        or _OF_GROUPING.search(message)
        or (known.has_names and (known.has_types or _OF_NAMES.search(message)))
    )
    if not is_believed:
        return None
    reason = message.partition("\n")[0].partition(". You might")[0]
    if not reason.startswith("No function matches"):
        reason = _STRING.sub("'…'", reason)
    return Mistake(f"is refused by DuckDB: {reason[:MAX_MESSAGE_LENGTH].rstrip('.!')}", line=line)


def _given_wrong_count(message: str) -> str | None:
    """Name the function of an error, if none of its forms takes as many arguments as it has."""
    if not (call := _NO_OVERLOAD.match(message)):
        return None
    forms = [line.partition("(")[2].rpartition(") ->")[0] for line in message.splitlines()[2:]]
    if any(mark in form for form in forms for mark in ("...", "*", "=")):
        return None
    return call[1] if _count(call[2]) not in map(_count, forms) else None


def _count(arguments: str) -> int:
    while _NESTED.search(arguments):
        arguments = _NESTED.sub("", arguments)
    return sum(argument.strip() not in ("", "/") for argument in arguments.split(","))


def _text(token: Token) -> str:
    if token.kind is Kind.NUMBER and (as_hash(token.text) or is_unkeyed(token.text)):
        # A hash is too long for the functions that take an INTEGER.
        return "1.0" if "." in token.text else "1"
    return stand_in(token.text) if token.kind is Kind.TEMPLATE else token.text


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=dict(_SETTINGS))
    database.execute(
        "SET errors_as_json = true; SET lock_configuration = true;"
        "ATTACH ':memory:' AS _idle; USE _idle; DETACH memory"
    )
    return database


@contextmanager
def _holding(tables: Tables) -> Iterator[duckdb.DuckDBPyConnection]:
    """Make empty tables, for as long as one query needs them."""
    database = _database()
    catalogs = {"memory", *(parts[0].lower() for parts in tables if parts[2:])}
    try:
        for catalog in catalogs:
            database.execute(f"ATTACH ':memory:' AS {_quoted(catalog)}")
        statements = ["USE memory"]
        for parts, columns in tables.items():
            if parts[1:]:
                statements.append(f"CREATE SCHEMA IF NOT EXISTS {_quoted(*parts[:-1])}")
            typed = (
                f"{_quoted(name)} {type_ or _quoted('NULL')}" for name, type_ in columns.items()
            )
            statements.append(f"CREATE OR REPLACE TABLE {_quoted(*parts)} ({', '.join(typed)})")
        database.execute(";".join(statements))
        yield database
    finally:
        database.execute("USE _idle")
        for catalog in catalogs - {"_idle"}:
            database.execute(f"DETACH DATABASE IF EXISTS {_quoted(catalog)}")


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
