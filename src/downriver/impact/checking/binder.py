"""Ask DuckDB itself whether a query of its dialect would run, and what types it would give.

The query is described over empty tables in memory, and never run. It can reach no file, no network
and no extension. A column whose type is not known has the type NULL, which fits anywhere.
"""

import json
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import accumulate, pairwise

import duckdb
from sqlglot import exp

from downriver.connectors.duckdb import SETTINGS
from downriver.impact.checking.engines import BOOLEAN, TEXT
from downriver.impact.checking.names import unknown_function
from downriver.impact.checking.results import Certainty, Kind, Mistake, nearest
from downriver.impact.checking.statements import Statement, is_complete, is_placeholder
from downriver.impact.checking.types import STRING_LITERAL, stored
from downriver.model.names import quoted
from downriver.model.roles import Role
from downriver.redaction.hashing import as_hash, is_unkeyed
from downriver.sql.lineage.relations import STAR, Column, Relation
from downriver.sql.text import tokens
from downriver.sql.text.templates import stand_in, with_stand_ins
from downriver.sql.text.tokens import Step, Token, at, outermost

MAX_SECONDS = 5.0
MAX_NODES = 200_000
MAX_MESSAGE_LENGTH = 200

_SETTINGS = {
    **SETTINGS,
    "python_enable_replacements": False,
    "threads": 1,
    "memory_limit": "256MB",
    "temp_directory": "",
}
_DESCRIBE = "DESCRIBE "
_REFUSALS = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException),
    duckdb.InvalidInputException,
)
_TAKING_ANY_TYPE = (exp.Select, exp.Alias, exp.Cast, exp.Count, exp.Is, exp.Group, exp.Ordered)
_FIXING_THE_TYPE = frozenset({"cast", "count", "comparison", "null_check"})
_COPYING = (exp.Nullif, exp.Between, exp.Anonymous)
_STARTING_A_QUERY = ("SELECT", "WITH", "FROM")
# Errors of form hold whatever the tables are. The last ones come of how this DuckDB is set up.
_OF_FORM = re.compile(r"must appear in the GROUP BY|cannot (contain (aggr|window)|be nested)|STAR")
_OF_TYPES = re.compile(r"No function matches|Cannot (compare|mix) values")
_OF_SETUP = re.compile(r'Deprecated|Catalog type|extension|"NULL"')
_NO_OVERLOAD = re.compile(r"No function matches the given name and argument types '(\w+)\((.*)\)'")
_STRING = re.compile(r"'.*'")
_NESTED = re.compile(r"\([^()]*\)")

_lock = threading.Lock()

Types = dict[str, str | None]


class _Known(Enum):
    """How much is known of a query's tables, and so which of DuckDB's errors are believed."""

    NOTHING = auto()
    LITTLE = auto()
    """Which names are columns, and which are aliases."""
    TYPES = auto()
    """Those of all that it computes with, if only through casts."""
    ALL = auto()


def check_query(
    tree: exp.Expr, rows: Relation, tables: list[tuple[exp.Table, str]], statement: Statement
) -> None:
    """Let DuckDB find what the rules did not, overrule them, and make the rows' types exact."""
    if not (query := _query_of(tree, statement.step)) or not _is_bindable(tree, statement):
        return
    types = {name: _types_of(held) for name, held in statement.tables.items()}
    named = sorted((t, name.lower()) for t, name in statement.named if t in types and name != STAR)
    for table, name in named:
        if not is_complete(statement.tables[table]):
            types[table].setdefault(name, None)
    known = _knowledge(tree, named, types, statement)
    certain = [mistake for mistake in statement.mistakes if mistake.certainty is Certainty.CERTAIN]
    try:
        described = _describe(query, {tuple(p.name for p in n.parts): types[t] for n, t in tables})
    except _REFUSALS as error:
        mistake = _mistake(error, query, len(_DESCRIBE), known)
        if mistake and not certain:
            statement.mistakes[mistake] = None
        return
    except duckdb.Error:
        # It needs a file, an extension, or more time or memory.
        return
    for mistake in certain if described and known is _Known.ALL else ():
        # DuckDB reads a string as a number or a date only once the query runs.
        if STRING_LITERAL not in mistake.what:
            del statement.mistakes[mistake]
    for column in rows.columns if known is not _Known.NOTHING else ():
        if _is_typed(column, types) and not rows.named(column.name)[1:]:
            column.type = described.get(column.name.lower()) or column.type


def check_syntax(statement: Statement) -> None:
    """Report a statement that DuckDB's own parser refuses."""
    if _is_plain(step := statement.step):
        try:
            with _lock:
                _database().extract_statements("".join(map(_text, step)))
        except duckdb.ParserException as error:
            statement.mistakes = dict.fromkeys(
                filter(None, [_mistake(error, step, 0, _Known.NOTHING)])
            )
        except (duckdb.Error, TypeError):
            # It asks for an extension, or the text is no valid Unicode.
            return


@lru_cache(maxsize=1024)
def duckdb_type(name: str) -> str | None:
    """Spell a type as DuckDB does, if it has one of that name."""
    with _lock, suppress(duckdb.Error):
        return str(_database().sqltype(name))
    return None


def empty_database() -> duckdb.DuckDBPyConnection:
    """Open a DuckDB in memory whose SQL can reach nothing outside it, and change no setting."""
    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET errors_as_json = true; SET lock_configuration = true")
    return database


@contextmanager
def time_limit(database: duckdb.DuckDBPyConnection) -> Iterator[None]:
    timer = threading.Timer(MAX_SECONDS, database.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _types_of(table: Relation) -> Types:
    found: Types = {}
    for column in table.columns:
        if isinstance(type_ := stored(column.type), Kind):
            # Which number or date it is decides which functions take it.
            type_ = {TEXT: "VARCHAR", BOOLEAN: "BOOLEAN"}.get(type_)
        if column.name != STAR:
            found[column.name.lower()] = type_ and duckdb_type(type_)
    return found


def _knowledge(
    tree: exp.Expr, named: list[tuple[str, str]], types: Mapping[str, Types], statement: Statement
) -> _Known:
    if statement.has_unsure_alias:
        return _Known.NOTHING
    is_typed = all(types[table].get(name, "no such column") for table, name in named)
    if is_typed and all(map(is_complete, statement.tables.values())):
        return _Known.ALL
    uses = (n for n in tree.find_all(exp.Column) if not isinstance(n.parent, _TAKING_ANY_TYPE))
    references = filter(None, (statement.references.get(id(node)) for node in uses))
    return _Known.TYPES if all(_is_typed(r.column, types) for r in references) else _Known.LITTLE


def _is_typed(column: Column, types: Mapping[str, Types]) -> bool:
    """Tell whether a column's type depends only on types that are known."""
    return all(
        types.get(origin.table, {}).get(origin.column.lower())
        or origin.role in (Role.CONDITIONAL, Role.WINDOW)
        or not _FIXING_THE_TYPE.isdisjoint(origin.operations)
        for origin in column.origins
    )


def _is_bindable(tree: exp.Expr, statement: Statement) -> bool:
    """Rule out columns that are named from the data, and what would take DuckDB too long.

    It copies an alias's expression to each use and a macro's arguments too, and cannot be stopped.
    """
    sizes: dict[int, int] = {}
    waiting = [(tree, False)]
    while waiting:
        node, is_ready = waiting.pop()
        if not is_ready:
            waiting += [
                (node, True),
                *((part, False) for part in node.iter_expressions(reverse=True)),
            ]
            continue
        parts = list(node.iter_expressions())
        if isinstance(node, exp.Column) and not node.table:
            parts += statement.outputs(statement.place(node).select, node.name.lower())[:1]
        copies = 2 if isinstance(node, _COPYING) else 1
        sizes[id(node)] = size = 1 + copies * sum(sizes.get(id(part), 0) for part in parts)
        if size > MAX_NODES or (isinstance(node, exp.Pivot) and not node.args.get("unpivot")):
            return False
    return True


def _query_of(tree: exp.Expr, step: Step) -> Step:
    """Cut out a statement's query, if it is plain SQL and runs to the statement's end."""
    if not _is_plain(step):
        return ()
    if isinstance(tree, exp.Query):
        return step
    if any(map(tree.args.get, ("with_", "conflict", "returning"))) or step[-1].word == "DATA":
        return ()
    for index, word in outermost(step):
        after = at(step, index + 1).word
        if (after if word == "(" else word) in _STARTING_A_QUERY and (word, after) != ("WITH", "("):
            return step[index:]
    return ()


def _is_plain(step: Step) -> bool:
    """Tell whether a statement has no bind, and no template but those that name a table."""
    names = (token for token in step if token.kind in (tokens.Kind.TEMPLATE, tokens.Kind.NAME))
    has_binds = any(token.kind is tokens.Kind.BIND for token in step)
    return not has_binds and not any(is_placeholder(_text(token)) for token in names)


def _text(token: Token) -> str:
    text = token.text
    if token.kind is tokens.Kind.NUMBER and (as_hash(text) or is_unkeyed(text)):
        # A hash is too long for the functions that take an INTEGER.
        text = "1.0" if "." in text else "1"
    elif token.kind is tokens.Kind.TEMPLATE:
        text = stand_in(text)
    elif token.kind is tokens.Kind.NAME:
        text = with_stand_ins(text)
    return token.space + text


def _describe(query: Step, tables: Mapping[tuple[str, ...], Types]) -> Types:
    """Give the type of each of a query's columns, or nothing if DuckDB cannot tell."""
    sql = _DESCRIBE + "".join(map(_text, query))
    with _lock, _holding(tables) as database:
        # DuckDB may turn one statement into several, of which the first would run.
        if not database or len(found := database.extract_statements(sql)) != 1:
            return {}
        with time_limit(database):
            rows = database.execute(found[0]).fetchall()
        return {name.lower(): None if "NULL" in type_ else type_ for name, type_, *_ in rows}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = empty_database()
    database.execute("ATTACH ':memory:' AS _idle; USE _idle; DETACH memory")
    return database


@contextmanager
def _holding(tables: Mapping[tuple[str, ...], Types]) -> Iterator[duckdb.DuckDBPyConnection | None]:
    """Make empty tables for one query, by the parts of their names. Gives None if it cannot."""
    database = _database()
    catalogs = {"memory", *(parts[0].lower() for parts in tables if parts[2:])} - {"_idle"}
    statements = [*(f"ATTACH ':memory:' AS {quoted(name)}" for name in catalogs), "USE memory"]
    for parts, types in tables.items():
        statements += [f"CREATE SCHEMA IF NOT EXISTS {quoted(*parts[:-1])}"] * bool(parts[1:])
        columns = [f"{quoted(n)} {t or quoted('NULL')}" for n, t in (types or {STAR: None}).items()]
        statements.append(f"CREATE OR REPLACE TABLE {quoted(*parts)} ({', '.join(columns)})")
    try:
        made = None
        with suppress(duckdb.Error):
            made = database.execute(";".join(statements))
        yield made
    finally:
        database.execute("USE _idle")
        for name in catalogs:
            with suppress(duckdb.Error):
                database.execute(f"DETACH {quoted(name)}")


def _mistake(error: duckdb.Error, step: Step, start: int, known: _Known) -> Mistake | None:
    """Word an error, unless it may come of what is not known. The step's text began at `start`."""
    details = json.loads(str(error).partition(": ")[2])
    message, name = details["exception_message"], details.get("name", "").lower()
    line = None
    if position := details.get("position"):
        ends = list(accumulate(len(_text(token).encode()) for token in step))
        line = step[min(bisect_right(ends, int(position) - start), len(step) - 1)].line
    if isinstance(error, duckdb.CatalogException):
        if details.get("type") == "Type":
            return Mistake(
                f"names the type {name}, which its engine lacks", line=line, function=name
            )
        hint = nearest(name, details.get("candidates", "").split(","))
        is_function = details.get("type", "").endswith("Function")
        # One in a schema is the user's own.
        is_own = any((dot.word, t.word.lower()) == (".", name) for dot, t in pairwise(step))
        certainty = Certainty.UNKNOWN if is_own else Certainty.CERTAIN
        return unknown_function(name, certainty, line, hint) if is_function else None
    if function := _given_wrong_count(message):
        return Mistake(f"gives {function} the wrong number of arguments", line=line)
    is_believed = (
        isinstance(error, duckdb.ParserException)
        or (known is not _Known.NOTHING and _OF_FORM.search(message))
        or known is _Known.ALL
        or (known is _Known.TYPES and _OF_TYPES.search(message))
    )
    reason = message.partition("\n")[0].partition(". You might")[0]
    if not is_believed or _OF_SETUP.search(reason):
        return None
    if isinstance(error, duckdb.InvalidInputException):
        # Its message would quote the constant.
        return Mistake("is refused by DuckDB, for a constant that it cannot use", line=line)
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
