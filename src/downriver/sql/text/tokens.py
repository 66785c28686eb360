"""Cut SQL into tokens that remember their layout, so that it can be edited and put back."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import count

from downriver.sql.text import lexer


class Kind(Enum):
    WORD = auto()
    NAME = auto()
    SYMBOL = auto()
    BIND = auto()
    TEMPLATE = auto()
    STRING = auto()
    NUMBER = auto()
    COMMENT = auto()


class Use(Enum):
    """What a literal or a bind is to its statement."""

    PARAMETER = auto()
    STRUCTURE = auto()
    """It names or sizes something: an ordinal, a type's length, a path."""
    BODY = auto()
    """It holds more SQL."""
    WRITTEN = auto()
    SECRET = auto()


@dataclass(slots=True)
class Token:
    kind: Kind
    text: str
    word: str = ""
    """A word in upper case, or a symbol. Empty for every other kind."""
    space: str = ""
    """The white space before it."""
    line: int = 1
    slot: int = -1
    bind: str = ""
    use: Use = Use.PARAMETER
    dropped: bool = False
    """Left out of the redacted text, as a repeated row is."""


Step = Sequence[Token]
"""The tokens of one plain statement, without its comments."""

NOTHING = Token(Kind.SYMBOL, "")
LITERALS = (Kind.STRING, Kind.NUMBER)
VALUES = (*LITERALS, Kind.BIND)
NAMES = (Kind.WORD, Kind.NAME, Kind.TEMPLATE)
POSITIONAL_BINDS = ("?", "%s")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BEFORE_A_VALUE = words(
    """ALL AND ANY AS BETWEEN BY CASE DISTINCT ELSE ESCAPE FIRST FROM HAVING ILIKE IN INTERVAL INTO
    IS JOIN LIKE LIMIT NEXT NOT OFFSET ON OR PASSWORD REGEXP RETURN RLIKE SELECT SET TABLE THEN TO
    TOP UPDATE USING VALUES WHEN WHERE ZONE"""
)
_SLOT_KINDS = {"s": Kind.STRING, "n": Kind.NUMBER, "c": Kind.COMMENT}
_GROUP_KINDS = {2: Kind.NAME, 3: Kind.WORD, 4: Kind.TEMPLATE, 5: Kind.BIND, 6: Kind.SYMBOL}


def tokenize(
    normalized: lexer.NormalizedText, fillers: Sequence[str] = (), line: int = 1
) -> list[Token]:
    """Give every token, and last an empty one that holds the trailing space.

    Without `fillers`, literals and comments have no text.
    """
    pattern = _code_pattern(normalized.dialect)
    tokens: list[Token] = []
    for slot, code in enumerate(normalized.code):
        stripped = code.rstrip(" \t\r\n\f\v")
        for found in pattern.finditer(stripped):
            group = found.lastindex or 0
            space, text = found.group(1, group)
            line += space.count("\n")
            word = text.upper() if group in (3, 6) else ""
            tokens.append(Token(_GROUP_KINDS[group], text, word, space, line))
            if not word:
                line += text.count("\n")
        space = code[len(stripped) :]
        line += space.count("\n")
        if slot == len(normalized.slots):
            tokens.append(Token(Kind.COMMENT, "", "", space, line))
        else:
            text = fillers[slot] if fillers else ""
            tokens.append(Token(_SLOT_KINDS[normalized.slots[slot]], text, "", space, line, slot))
            line += text.count("\n")
    _name_binds(without_comments(tokens), normalized.dialect)
    return tokens


def without_comments(tokens: Iterable[Token]) -> list[Token]:
    return [token for token in tokens if token.kind is not Kind.COMMENT]


def at(tokens: Sequence[Token], index: int) -> Token:
    return tokens[index] if 0 <= index < len(tokens) else NOTHING


def closing(tokens: Sequence[Token], opening: int) -> int:
    """Find where the parenthesis at `opening` closes: past the end if it never does."""
    depth = 0
    for index in range(opening, len(tokens)):
        word = tokens[index].word
        depth += (word == "(") - (word == ")")
        if depth == 0:
            return index
    return len(tokens)


def outermost(tokens: Sequence[Token], start: int = 0) -> Iterator[tuple[int, str]]:
    """Give the position and word of each token from `start` on that no parentheses hold."""
    while start < len(tokens):
        yield start, tokens[start].word
        start = 1 + (closing(tokens, start) if tokens[start].word == "(" else start)


def position_of(tokens: Sequence[Token], *wanted: str, start: int = 0) -> int:
    """Find the first of these words from `start` on: past the end if there is none."""
    return next((i for i in range(start, len(tokens)) if tokens[i].word in wanted), len(tokens))


def ends_operand(token: Token) -> bool:
    if token.kind is Kind.SYMBOL:
        return token.word in (")", "]", "}") or token.word[1:].isidentifier()
    return token.word not in _BEFORE_A_VALUE


def _name_binds(tokens: Sequence[Token], dialect: str) -> None:
    """Give binds their keys. After an operand, `?`, `%s` and `:x` are operators instead."""
    positions = count(1)
    operators = "%:?" if dialect in ("postgres", "snowflake", "databricks") else "%:"
    for index, token in enumerate(tokens):
        if token.kind is not Kind.BIND:
            continue
        if token.text[0] in operators and ends_operand(at(tokens, index - 1)):
            token.kind, token.word = Kind.SYMBOL, token.text.upper()
        elif token.text[0] == "$" and dialect == "snowflake":
            token.kind = Kind.NAME
        elif token.text in POSITIONAL_BINDS:
            token.bind = str(next(positions))
        else:
            token.bind = token.text.removesuffix(")s").lstrip("$:?@%(")


@cache
def _code_pattern(dialect: str) -> re.Pattern[str]:
    return re.compile(
        rf"(\s*+)(?:({lexer.glued_name_pattern(dialect)}|{lexer.quoted_name_pattern(dialect)})"
        rf"|(\#{{0,2}}{lexer.WORD}|\w++)|({lexer.TEMPLATE})"
        r"|([$:@]\w++|\?[0-9]*+|%s\b|%\(\w++\)s)"
        r"|(::|:=|=>|->>?|\#>>?|<>|[<>!]=|\|\||@[@?]|.))",
        re.I | re.S | re.A,
    )
