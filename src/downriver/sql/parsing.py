"""Parse one statement with sqlglot, within limits, with its parameters replaced by markers.

The parser never sees a parameter's value, so statements that differ only in those parse alike.
Forms that it refuses or misreads are first reworded into ones that move the same data.
"""

import logging
import re
import threading
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import accumulate

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError

from downriver.sql.dialects import TSQL_FAMILY, grammar, known_dialect
from downriver.sql.text.templates import stand_in, with_stand_ins
from downriver.sql.text.tokens import (
    LITERALS,
    NAMES,
    Kind,
    Step,
    Token,
    Use,
    at,
    closing,
    outermost,
    position_of,
    words,
)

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
_SAFE_TO_QUOTE = re.compile(r"[A-Za-z_]\w{0,60}|[^\w'\"]{1,3}")
_BEFORE_A_NAME = ("FROM", "JOIN", "INTO", "UPDATE", "TABLE", "AS")

_EXPRESSIONS = (exp.Condition, exp.Alias, exp.Aliases, exp.Tuple, exp.Star)

_parsing = ContextVar("parsing", default=False)
# sqlglot logs the text of what it cannot read. We report that ourselves, without the text.
logging.getLogger("sqlglot").addFilter(lambda _: not _parsing.get())

Edits = Iterator[tuple[int, str]]

_ORIGINAL = "\0"
"""In a rewording, stands for the token that it replaces."""

_MODIFYING = words("DELETE INSERT MERGE REPLACE UPDATE")
_PRIORITIES = words("DELAYED HIGH_PRIORITY LOW_PRIORITY QUICK")
_LOCK_HINTS = words("HOLDLOCK PAGLOCK ROWLOCK SERIALIZABLE TABLOCK TABLOCKX UPDLOCK XLOCK")
_XML_METHODS = words("EXIST QUERY VALUE")
_AFTER_OUTPUT = words("DEFAULT EXEC FROM OPTION SELECT VALUES WHERE")
_PHRASES = {
    ("DEEP", "CLONE"): "CLONE",
    ("INTO", "STRICT"): "INTO",
    ("OVERRIDING", "SYSTEM", "VALUE"): "",
    ("OVERRIDING", "USER", "VALUE"): "",
    ("REMOVE", "DUPLICATES"): "WHEN NOT MATCHED THEN INSERT ROW",
    ("SNAPSHOT", "TABLE"): "TABLE",
    ("WITH", "SCHEMA", "EVOLUTION"): "",
}
_PHRASE_STARTS = frozenset(phrase[0] for phrase in _PHRASES)

_MODIFIERS = words("OR REPLACE TEMP TEMPORARY")
_DISPLAY_PHRASES = words("CASESPECIFIC FORMAT TITLE")
_FILE_OPTIONS = words(
    "BY CHARACTER COLUMNS ENCLOSED ESCAPED FIELDS LINES OPTIONALLY SET STARTING TERMINATED"
)


class UnreadableError(Exception):
    """A statement cannot be analysed. The message says why and quotes no literal."""


class SqlSyntaxError(UnreadableError):
    """The parser refuses a statement, as against one that is too large or not understood."""

    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(reason)
        self.offset = offset
        """Where in the text that it was given the parser stopped."""
        self.token: Token | None = None
        """The statement's token at that place."""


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
    if isinstance(error, RecursionError):
        return "nested too deeply"
    is_ours = isinstance(error, UnreadableError)
    return str(error) if is_ours else f"cannot analyse: {type(error).__name__}"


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
    pieces = {i: _render(step, i, dialect) for i, token in enumerate(step) if not token.dropped}
    for index, wording in _rewordings(step, dialect).items():
        if index in pieces:
            pieces[index] = " " + wording.replace(_ORIGINAL, pieces[index])

    def tree_without(skipped: Container[int]) -> exp.Expr:
        kept = {i: " " * bool(step[i].space) + t for i, t in pieces.items() if i not in skipped}
        try:
            return _tree("".join(kept.values()), dialect, size, step[0].word)
        except SqlSyntaxError as error:
            ends = zip(kept, accumulate(map(len, kept.values())), strict=True)
            error.token = next((step[i] for i, end in ends if end > error.offset), step[-1])
            raise

    try:
        return tree_without(())
    except UnreadableError:
        if not (options := _dispensable(step, dialect)):
            raise
        return tree_without(options)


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
        first = error.errors[0] if error.errors else {}
        near = str(first.get("highlight") or "")
        where = f" near {near!r}" if _SAFE_TO_QUOTE.fullmatch(near) else ""
        lines = text.split("\n")[: (first.get("line") or 1) - 1]
        offset = sum(len(line) + 1 for line in lines) + (first.get("col") or 1) - 1
        raise SqlSyntaxError(f"cannot parse{where}", offset) from error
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


def _rewordings(step: Step, dialect: str) -> dict[int, str]:
    """Give the text to put in place of the tokens at some positions."""
    edits: dict[int, str] = {}
    is_tsql = dialect in TSQL_FAMILY
    for index, token in enumerate(step):
        word = token.word
        if word in _PHRASE_STARTS:
            edits.update(_phrase(step, index))
        elif word in _MODIFYING:
            edits.update(_modifiers(step, index))
        elif word == "RENAME" and step[0].word == "ALTER" and at(step, index + 2).word == "TO":
            edits[index] = "RENAME COLUMN"
        elif word == "LOG" and at(step, index + 1).word == "ERRORS" and step[0].word in _MODIFYING:
            edits.update(_removed(index, len(step)))
        elif word == "SELECT" and index > 1 and _follows(step, index - 2, ")", ","):
            edits[index - 1] = ""
        if is_tsql:
            edits.update(_transact(step, index))
    if is_tsql and (into := output_table(step)):
        edits.update(_removed(into.start, into.stop))
    return edits


def output_table(step: Step) -> slice | None:
    """Find the `INTO table (columns)` of T-SQL's OUTPUT clause."""
    if step[0].word not in _MODIFYING and step[0].word != "WITH":
        return None
    has_output = False
    for index, word in outermost(step):
        if word == "INTO" and has_output:
            return slice(index, position_of(step, *_AFTER_OUTPUT, start=index))
        has_output = word == "OUTPUT" or (has_output and word not in _AFTER_OUTPUT)
    return None


def _dispensable(step: Step, dialect: str) -> frozenset[int]:
    """Find the tokens that say only how data is stored or shown, which lineage can do without."""
    positions = [*storage_options(step), *_file_options(step), *_copy_options(step)]
    if dialect == "teradata":
        for index, token in enumerate(step[:-3]):
            if token.word == "(" and step[index + 1].word in _DISPLAY_PHRASES:
                positions += range(index, index + 4 if step[index + 3].word == ")" else index)
    return frozenset(positions)


def output_file(step: Step) -> str | None:
    """Give the literal that names the file of an `INTO OUTFILE`."""
    options = _file_options(step)
    return step[options[2]].text if len(options) > 2 else None


def _removed(start: int, end: int) -> Edits:
    return ((index, "") for index in range(start, end))


def _follows(step: Step, index: int, *phrase: str) -> bool:
    return tuple(token.word for token in step[index : index + len(phrase)]) == phrase


def _phrase(step: Step, index: int) -> Edits:
    for phrase, replacement in _PHRASES.items():
        if _follows(step, index, *phrase):
            yield index, replacement
            yield from _removed(index + 1, index + len(phrase))


def _modifiers(step: Step, verb: int) -> Edits:
    """Remove what follows the verb and says only how to go about it."""
    end = verb + 1
    if step[0].word == "MERGE" and _follows(step, verb, "DELETE", "WHERE"):
        if at(step, verb - 1).word != "THEN":
            # Oracle's second condition on the updated rows.
            yield from [(verb, "WHEN MATCHED"), (end, "AND")]
            ends = (i for i in range(end, len(step)) if _follows(step, i, "WHEN", "NOT", "MATCHED"))
            yield next(ends, len(step)) - 1, _ORIGINAL + " THEN DELETE"
        return
    while at(step, end).word in _PRIORITIES and at(step, end + 1).word != "SET":
        end += 1
    end += at(step, end).word == "IGNORE" and step[verb].word != "INSERT"
    if at(step, end).word == "TOP" and at(step, end + 1).word == "(":
        end = closing(step, end + 1) + 1
        end += at(step, end).word == "PERCENT"
    yield from _removed(verb + 1, end)


def _transact(step: Step, index: int) -> Edits:
    word, before, after = step[index].word, at(step, index - 1), at(step, index + 1)
    if word == "WITH" and after.word == "(" and at(step, index + 2).word in _LOCK_HINTS:
        yield from _removed(index, closing(step, index + 1) + 1)
    elif word in ("+", "-", "*", "/") and after.word == "=" and before.kind in NAMES:
        owner = at(step, index - 3).text + "." if at(step, index - 2).word == "." else ""
        yield from [(index, f"= {owner}{before.text} {word}"), (index + 1, "")]
    elif word == "." and before.word == ")" and after.word in _XML_METHODS:
        # The parser takes the columns of `(SELECT … FOR XML).value(…)` for parts of a name.
        yield from _removed(index, closing(step, index + 2) + 1)


def storage_options(step: Step) -> list[int]:
    """Find all of a CREATE TABLE or VIEW but its name, its column list and its query."""
    kind = position_of(step, "TABLE", "VIEW")
    if step[0].word != "CREATE" or kind >= min(len(step), 40):
        return []
    start = kind + 1 + 3 * (at(step, kind + 1).word == "IF")
    while (after := at(step, start + 1)).word in (".", "-") or (
        after.kind in NAMES and not after.space
    ):
        start += 1 if after.kind in NAMES else 2
    has_columns = at(step, start + 1).word == "("
    start = closing(step, start + 1) + 1 if has_columns else start + 1
    end = next((i for i, _ in outermost(step, start) if _starts_query(step, i)), len(step))
    if end >= len(step) and not has_columns:
        return []
    modifiers = [index for index in range(1, kind) if step[index].word not in _MODIFIERS]
    # `WITH NO DATA`, `WITH CHECK OPTION` and the like follow the query.
    last = position_of(step, "WITH", start=max(len(step) - 4, 0))
    has_last = step[-1].word in ("BINDING", "DATA", "ONLY", "OPTION")
    return [*modifiers, *range(start, end), *(range(last, len(step)) if has_last else ())]


def _starts_query(step: Step, index: int) -> bool:
    following = [token.word for token in step[index : index + 4] if token.word != "("]
    return following[:2] in (["AS", "SELECT"], ["AS", "WITH"], ["AS", "FROM"])


def _file_options(step: Step) -> range:
    """Find MySQL's `INTO OUTFILE 'path' FIELDS TERMINATED BY …`."""
    start = position_of(step, "OUTFILE", "DUMPFILE")
    if start == len(step) or at(step, start - 1).word != "INTO":
        return range(0)
    end = start + 1
    while at(step, end).word in _FILE_OPTIONS or at(step, end).kind is Kind.STRING:
        end += 1 + (step[end].word == "SET")
    return range(start - 1, end)


def _copy_options(step: Step) -> range:
    """Find all that follows the file of a COPY."""
    if step[0].word != "COPY":
        return range(0)
    index = next((i for i, word in outermost(step) if word in ("FROM", "TO")), len(step))
    file = at(step, index + 1)
    is_one_token = file.kind is Kind.STRING or file.word in ("STDIN", "STDOUT")
    return range(index + 2, len(step)) if is_one_token else range(0)
