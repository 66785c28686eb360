"""Find the columns, windows, tables and functions that are named and do not exist."""

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp

from downriver.impact.checking.results import Certainty, Mistake, nearest, slip_for
from downriver.impact.checking.statements import (
    Statement,
    is_complete,
    is_placeholder,
    lacks,
    spelling,
)
from downriver.sql.dialects import grammar
from downriver.sql.text.tokens import at, words

# What engines supply by themselves, and what their functions take as bare words.
NOT_A_COLUMN = re.compile(
    r"[_$@#:].*|.*\$.*|(current|connect_by|ora|session|system|utc)_\w+|local(time|timestamp)"
    r"|row(id|num|_id)|level|ctid|oid|tableoid|[cx]m(in|ax)|(input__)?file_*name|nextval|currval"
    r"|sys(date|timestamp)|user|uid|default|infinity|nan"
)
_UNIT_OF_TIME = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?"
    r"|dayof\w+|do[wy]|epoch|date|yy(yy)?|qq|mm|wk|dd|hh|mi|ss|ms|[dhmsy]"
)
_SYSTEM_TABLE = re.compile(
    r"(pg|duckdb|sqlite|s[tv][lv]|sys)_\w+|(.*\.)?(information_schema|pg_catalog|sys)\..*"
)
_COMMON_FUNCTIONS = words(
    """avg cast coalesce concat count date_part date_trunc dense_rank extract greatest least length
    lower max min nullif replace round row_number split_part substring sum upper"""
)
_USUAL_FUNCTIONS = _COMMON_FUNCTIONS | words(
    """abs array case ceil ceiling char current_date current_timestamp date decimal exists exp
    first_value floor lag last_value lead left ln log ltrim mod ntile power rank right rtrim sign
    sqrt substr time timestamp trim unnest"""
)
_DEFINITION = re.compile(
    r'\b(?:function|macro|aggregate|type)\s+(?:if not exists\s+)?(?:[\w"]++\.){0,2}"?(\w+)', re.I
)


def is_column(node: exp.Expr, statement: Statement) -> bool:
    """Tell a column from other things that parse as one. In doubt, it is not one."""
    name = spelling(node)
    if any(NOT_A_COLUMN.fullmatch(part) or is_placeholder(part) for part in name.split(".")):
        return False
    return statement.place(node).has_columns and not _is_keyword_argument(node, name)


def _is_keyword_argument(node: exp.Expr, name: str) -> bool:
    parent = node.parent
    if isinstance(parent, exp.PropertyEQ | exp.EQ) and node.arg_key == "this":
        return isinstance(parent, exp.PropertyEQ) or isinstance(parent.parent, exp.Anonymous)
    if isinstance(parent, exp.Bracket):
        return node.arg_key != "this"
    return node.arg_key == "unit" or (
        isinstance(parent, exp.Func)
        and not isinstance(parent, exp.AggFunc | exp.Cast | exp.Binary)
        and _UNIT_OF_TIME.fullmatch(name) is not None
    )


def check_columns(statement: Statement) -> None:
    """Report the names that the resolver did not find, where all that it could find is known."""
    for node, sources in statement.missing:
        name = spelling(node)
        is_known = sources and all(
            is_complete(s.relation) or lacks(s.relation, node.name) for s in sources
        )
        is_row = any(source.alias == name for source in sources)
        # SQLite reads a name in double quotes as a string, if there is no such column.
        is_string = statement.script.dialect == "sqlite" and getattr(node.this, "quoted", False)
        if not is_known or is_row or is_string or _is_alias(node, name, statement):
            continue
        if is_column(node, statement):
            known = (column for source in sources for column in source.relation.by_name)
            hint = nearest(node.name.lower(), known) if statement.is_detailed else ""
            statement.report(f"names {name}, which its source lacks", node, hint=hint)


def _is_alias(node: exp.Expr, name: str, statement: Statement) -> bool:
    """Recognise the alias of an output that the resolver has not come to, or of an outer query."""
    for depth, place in enumerate(statement.places_around(node)):
        if depth or place.clause in statement.engine.aliases_in:
            items = statement.outputs(place.select, name.partition(".")[0])
            if any(item.alias and item is not place.part for item in items):
                return True
    return False


def assumed_columns(tree: exp.Expr, statement: Statement) -> Iterator[tuple[str, str]]:
    """Find the columns that a statement takes on trust, as their tables' columns are not known."""
    written = {c.name.lower() for c in tree.find_all(exp.Column) if is_column(c, statement)}
    for table, name in statement.named:
        held = statement.tables.get(table)
        if held and not is_complete(held) and name.lower() in written and not held.named(name):
            yield table.lower(), name.lower()


def check_window(window: exp.Window, statement: Statement) -> None:
    if name := window.text("alias").lower():
        selects = filter(None, (place.select for place in statement.places_around(window)))
        if all(w.name.lower() != name for one in selects for w in one.args.get("windows") or ()):
            statement.report(f"names the window {name}, which it does not define", window)


def check_tables(tree: exp.Expr, unknown: Iterable[exp.Table], statement: Statement) -> None:
    """Report the tables that are not known: each may be a new source, or a slip for a CTE."""
    ctes = {cte.alias.lower(): cte for cte in tree.find_all(exp.CTE)}
    read = {table.name.lower() for table in tree.find_all(exp.Table)}
    for node in unknown:
        name = ".".join(part.name for part in node.parts).lower()
        if _SYSTEM_TABLE.fullmatch(name):
            continue
        own = node.find_ancestor(exp.CTE) if ctes and not node.db else None
        earlier = (n for n, cte in ctes.items() if not own or (cte.index or 0) < (own.index or 0))
        hint = nearest(name, earlier) if not node.db and statement.is_detailed else ""
        certainty = Certainty.UNKNOWN
        if hint and hint not in read:
            certainty = Certainty.CERTAIN
        elif hint and slip_for(name, [hint]):
            certainty = Certainty.SUSPECT
        hint = "" if certainty is Certainty.UNKNOWN else hint
        statement.report(
            f"reads {name}, which nothing here makes", node, certainty, hint=hint, table=name
        )


def check_functions(tree: exp.Expr, statement: Statement) -> None:
    """Report another engine's functions and syntax, and common functions that look misspelt."""
    engine, step = statement.engine, statement.step
    for node in tree.find_all(*engine.lacks_syntax):
        statement.report(f"uses {node.key.upper()}, which its engine lacks", node)
    unknown = {call.name.lower() for call in tree.find_all(exp.Anonymous)}
    known = grammar(statement.script.dialect).parser_class.FUNCTIONS
    hints = {name: _misspelt(name) for name in unknown}
    for index, token in enumerate(step):
        name, before = token.word.lower(), at(step, index - 1).word
        if at(step, index + 1).word != "(" or before in (".", ")", "AS", "INTO", "TABLE", "WITH"):
            continue
        if name in engine.lacks_functions or hints.get(name):
            certainty = Certainty.CERTAIN if name in engine.lacks_functions else Certainty.SUSPECT
            mistake = unknown_function(name, certainty, token.line, hints.get(name, ""))
            statement.mistakes.setdefault(mistake)
        elif (name in unknown or token.word in known) and name not in _USUAL_FUNCTIONS:
            statement.calls.add(name)


def untried_function(name: str) -> Mistake:
    what = f"calls {name}, which nothing here defines or has called before"
    return Mistake(what, Certainty.UNKNOWN, function=name)


def unknown_function(name: str, certainty: Certainty, line: int | None, hint: str) -> Mistake:
    return Mistake(f"calls {name}, which its engine lacks", certainty, line, hint, function=name)


def defined_functions(code: str) -> set[str]:
    """Name the functions and types that some code may define."""
    return {name.lower() for name in _DEFINITION.findall(code)}


def _misspelt(name: str) -> str:
    """Find the common function that a name is a slip for, as `bround` and `lengthb` are not."""
    near = slip_for(name, _COMMON_FUNCTIONS)
    is_variant = (
        name in _COMMON_FUNCTIONS or name.endswith(near) or name in (f"{near}b", f"{near}c")
    )
    return "" if is_variant else near
