"""Parse one statement with sqlglot, within limits, with its parameters replaced by markers.

The parser never sees a parameter's value, so statements that differ only in those parse alike.
"""

import logging
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError

from downriver.sql.dialects import TSQL_FAMILY, grammar, known_dialect
from downriver.sql.text.rewriting import ORIGINAL, dispensable, rewordings
from downriver.sql.text.templates import stand_in, with_stand_ins
from downriver.sql.text.tokens import LITERALS, Kind, Step, Use, at

_stack_size_lock = threading.Lock()

MAX_TOKENS = 100_000
MAX_DEPTH = 100
NOT_A_STATEMENT = "cannot parse: not a statement that is understood"
_NODES_PER_TOKEN = 10
_TOKENS_FOR_ANY_STACK = 1_000
_TOKENS_PER_MEBIBYTE = 250

# A marker is a number that encodes its token's position. They are ten apart because the parser
# shifts array subscripts by one.
_MARKER = re.compile(r"91827(\d{6})\d")
_BEFORE_A_NAME = ("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "AS")

_EXPRESSIONS = (exp.Condition, exp.Alias, exp.Aliases, exp.Tuple, exp.Star)

_parsing = ContextVar("parsing", default=False)
# sqlglot logs the text of what it cannot read. We report that ourselves, without the text.
logging.getLogger("sqlglot").addFilter(lambda _: not _parsing.get())


class UnreadableError(Exception):
    """A statement cannot be analysed. The message says why and quotes no literal."""


class SqlSyntaxError(UnreadableError):
    """The parser refuses a statement, as against one that is too large or not understood."""


def parse(step: Step, dialect: str) -> exp.Expr:
    """Parse a statement. Lineage and behaviour share the tree, so copy any part to be changed."""
    size = _checked_size(step)
    if size < _TOKENS_FOR_ANY_STACK:
        return _parse_leniently(step, dialect, size)
    # The compiled parser recurses with no depth check, so a long statement could overflow the usual
    # stack and end the process. A thread's stack takes memory only as far as it is used.
    with ThreadPoolExecutor(max_workers=1) as executor:
        with _stack_size_lock:
            usual = threading.stack_size((8 + size // _TOKENS_PER_MEBIBYTE) << 20)
            try:
                future = executor.submit(_parse_leniently, step, dialect, size)
            finally:
                threading.stack_size(usual)
        return future.result()


def reason_for(error: Exception) -> str:
    """Say why a statement failed. The parser accepts much that is not SQL, so errors vary."""
    if isinstance(error, UnreadableError):
        return str(error)
    return (
        "nested too deeply"
        if isinstance(error, RecursionError)
        else f"cannot analyse: {type(error).__name__}"
    )


def marked_position(text: str) -> int | None:
    """Find where in its step the token is that this marker replaced."""
    found = _MARKER.search(text)
    return int(found[1]) if found else None


def format_sql(sql: str, dialect: str | None) -> str:
    """Lay SQL out in one standard way. Text that does not parse comes back as it is."""
    name = known_dialect(dialect) or None
    try:
        with _quietly():
            return ";\n".join(sqlglot.transpile(sql, name, pretty=True, comments=False))
    except Exception:
        return sql


@contextmanager
def _quietly() -> Iterator[None]:
    before = _parsing.set(True)
    try:
        yield
    finally:
        _parsing.reset(before)


def _parse_leniently(step: Step, dialect: str, size: int) -> exp.Expr:
    """Parse a statement, and if the parser refuses it, try again without its storage options."""
    try:
        return _parse(step, dialect, size, skipped=frozenset())
    except UnreadableError:
        if not (options := dispensable(step, dialect)):
            raise
        return _parse(step, dialect, size, skipped=options)


def _parse(step: Step, dialect: str, size: int, skipped: frozenset[int]) -> exp.Expr:
    pieces = ["" if t.dropped else _render(step, i, dialect) for i, t in enumerate(step)]
    for index, wording in rewordings(step, dialect).items():
        if index < len(step):
            pieces[index] = " " + wording.replace(ORIGINAL, pieces[index])
    text = "".join(
        [
            " " * bool(token.space) + pieces[index]
            for index, token in enumerate(step)
            if not token.dropped and index not in skipped
        ]
    )
    return _tree(text, dialect, size, step[0].word)


# Behaviour and lineage follow one another. A larger cache costs more in garbage collection.
@lru_cache(maxsize=8)
def _tree(text: str, dialect: str, size: int, verb: str) -> exp.Expr:
    language = grammar(dialect)
    try:
        # The node limit ends the backtracking that some nestings send the parser into.
        parser = language.parser(max_nodes=5_000 + size * _NODES_PER_TOKEN)
        with _quietly():
            trees = [tree for tree in parser.parse(language.tokenize(text), text) if tree]
    except ParseError as error:
        raise SqlSyntaxError(_describe(error)) from error
    except Exception as error:
        # On malformed input sqlglot's function builders raise errors of any type.
        raise SqlSyntaxError(f"cannot parse: {type(error).__name__}") from error
    if not trees or isinstance(trees[0], exp.Command):
        raise SqlSyntaxError(f"cannot parse this form of {verb or 'statement'}")
    if isinstance(trees[0], _EXPRESSIONS) and not isinstance(trees[0], exp.Query):
        raise SqlSyntaxError(NOT_A_STATEMENT)
    return trees[0]


def _checked_size(step: Step) -> int:
    """Count a step's tokens, and refuse one that is too long or too deep.

    A chain such as `a.f().g()[1]` counts as nesting, since the parser copies it at every link.
    """
    size = depth = unary = 0
    links = [0] * (MAX_DEPTH + 1)
    word = ""
    for token in step:
        size += not token.dropped
        if word in (")", "]"):
            links[depth] = links[depth] + 1 if token.word in (".", "[") else 0
        word = token.word
        if word in ("(", "[", "{", "CASE"):
            depth += 1
        elif word in (")", "]", "}", "END"):
            depth = max(depth - 1, 0)
        unary = unary + 1 if word in ("NOT", "FROM", "-", "+", "~", "!") else 0
        if depth + unary > MAX_DEPTH or links[depth] > MAX_DEPTH:
            raise UnreadableError(f"nested more than {MAX_DEPTH} deep")
    if size > MAX_TOKENS:
        raise UnreadableError(f"longer than {MAX_TOKENS:,} tokens")
    return size


def _render(step: Step, index: int, dialect: str) -> str:
    token = step[index]
    if index == 0 and token.word in ("REPLACE", "UPSERT"):
        return "CREATE" if at(step, 1).word == "VIEW" else "INSERT"
    if token.word:
        return token.text if token.use is Use.PARAMETER else f" '{_marker(index)}'"
    if token.kind in LITERALS and token.use not in (Use.STRUCTURE, Use.BODY):
        if token.kind is Kind.STRING:
            return f" '{_marker(index)}'"
        # The T-SQL parser reads a whole number in DATEDIFF as a date, and a marker is too large.
        return _marker(index) + ".0" * (dialect in TSQL_FAMILY)
    before = at(step, index - 1).word
    if token.kind is Kind.BIND and token.text[0] != "@":
        if before in _BEFORE_A_NAME or at(step, index + 1).word == ".":
            return stand_in(token.text)
        return f"('{_marker(index)}')" if before == "IN" else f" '{_marker(index)}'"
    if token.kind is Kind.TEMPLATE:
        return f"({stand_in(token.text)})" if before == "IN" else stand_in(token.text)
    return with_stand_ins(token.text) if token.kind is Kind.NAME else token.text


def _marker(position: int) -> str:
    return f"91827{position % 10**6:06}5"


def _describe(error: ParseError) -> str:
    near = str(error.errors[0].get("highlight") or "") if error.errors else ""
    if re.fullmatch(r"[A-Za-z_]\w{0,60}|[^\w'\"]{1,3}", near):
        return f"cannot parse near {near!r}"
    return "cannot parse"
