"""Normalize SQL text by taking out its literals and comments, with one regular expression."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from string import ascii_letters, digits
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from downriver.sql.dialects import GENERIC, grammar

# Bounded, so that text full of unclosed braces is still read in linear time.
TEMPLATE = r"\{\{(?!\{|\s*')[^\0]{0,1000}?\}\}|\{%[^\0]{0,1000}?%\}|\$\{[^{}]{1,200}\}|\{[\w.]*\}"
WORD = r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*+"

UNCLOSED_QUOTE = "a quote is never closed"
UNCLOSED_COMMENT = "a comment is never closed"

_NUMBER = (
    r"(?:0x[0-9a-f]++|(?:[0-9][0-9_]*+(?:\.(?!\.)[0-9]*+)?+|(?<![\w)\].])\.[0-9]++)"
    r"(?:e[+-]?[0-9_]++)?+(?:bd|[ldfsy])?+)(?!\w)"
)
# The quotes of a call in Jinja, as in `'{{ var('day') }}'`, do not end the string around it.
_BRACES_IN_A_STRING = r"\{\{ ?[\w.]{1,60}\([^{}|\n]{0,200}\) ?\}\}|\{"
_PREFIX = r"(?:[nxb]|u&|_[a-z0-9]{3,8})?"
_KINDS = str.maketrans(
    dict.fromkeys(ascii_letters + "'\"$_", "s")
    | dict.fromkeys(digits + ".", "n")
    | dict.fromkeys("-/#{", "c")
)
_DOLLAR_QUOTING = {GENERIC, "snowflake", "databricks", "trino"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Value = TypeVar("Value")


class NormalizedText(NamedTuple):
    """What is left of a text without its literals and comments, which each leave a slot."""

    dialect: str
    code: tuple[str, ...]
    """The text before each slot, and after the last."""
    slots: str
    """A letter for each slot: `s` string, `n` number, `c` comment."""


class TextCache(Generic[Value]):
    """A cache that forgets its oldest entries once their texts pass a total length."""

    def __init__(self, characters: int = 8_000_000, overhead: int = 500) -> None:
        self._entries: dict[Hashable, tuple[Value, int]] = {}
        self._room = characters
        self._largest = characters // 20
        self._overhead = overhead
        self._lock = Lock()

    def get(self, key: Hashable, length: int, compute: Callable[[], Value]) -> Value:
        if entry := self._entries.get(key):
            return entry[0]
        value, weight = compute(), length + self._overhead
        with self._lock:
            if weight <= self._largest and key not in self._entries:
                self._entries[key] = value, weight
                self._room -= weight
                while self._room < 0:
                    self._room += self._entries.pop(next(iter(self._entries)))[1]
        return value


# A statement is analysed and then redacted, one straight after the other.
@lru_cache(maxsize=2)
def scan(sql: str, dialect: str) -> tuple[NormalizedText, Sequence[str]]:
    """Give the normalized text, and what filled each of its slots."""
    pattern = _scanner(dialect)
    parts = pattern.split(sql)
    stride = pattern.groups + 1
    fillers = tuple(filter(None, parts[2::stride]))
    slots = "".join([filler[0] for filler in fillers]).translate(_KINDS)
    return NormalizedText(dialect, tuple(parts[1::stride][: len(fillers) + 1]), slots), fillers


def unclosed(normalized: NormalizedText, fillers: Sequence[str]) -> str | None:
    """Say what is wrong, if the text ends within a string or a comment."""
    if normalized.code[-1] or not fillers or normalized.slots[-1] == "n":
        return None
    # Only one that is still open takes in what is put after it.
    found = _scanner(normalized.dialect).match(fillers[-1] + "\n")
    if not found or found.end(2) <= len(fillers[-1]) or not found[2]:
        return None
    return UNCLOSED_QUOTE if normalized.slots[-1] == "s" else UNCLOSED_COMMENT


def unquote(literal: str, dialect: str) -> str:
    prefix, opening, content = _string_parts(literal, dialect)
    if opening[0] == "$" or prefix in ("r", "q"):
        return content
    if "\\" in content and (prefix == "e" or _backslash_escapes(dialect)):
        escape = rf"(?s)\\(.)|{opening}({opening})"
        return re.sub(escape, lambda found: found[2] or _ESCAPES.get(found[1], found[1]), content)
    return content.replace(opening * 2, opening)


def requote(literal: str, content: str, dialect: str) -> str:
    """Give a string other content, keeping its dollar quotes if it had them."""
    _, opening, _ = _string_parts(literal, dialect)
    if opening[0] == "$":
        return opening + content + opening
    if _backslash_escapes(dialect):
        return "'" + content.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return "'" + content.replace("'", "''") + "'"


def quoted_name_pattern(dialect: str) -> str:
    if dialect == GENERIC:
        return r'"[^"]*+"|`[^`]*+`'
    quotes = grammar(dialect).tokenizer_class.IDENTIFIERS
    pairs = [(quote, quote) if isinstance(quote, str) else quote for quote in quotes]
    return "|".join(r"\[[^\[\]]*+\]" if a == "[" else f"{a}[^{b}]*+{b}" for a, b in pairs)


def glued_name_pattern(dialect: str) -> str:
    """Match names that hold what would elsewhere be a number or the start of a comment."""
    if dialect == "snowflake":
        return r"@[\w.~%$\"]++(?:/[^\s,;()']*+)?|\b(?:file|s3|gcs|azure)://[^\s,;()']*+"
    if dialect == "bigquery":
        return r"(?<=\w)-[0-9]++(?=[.-][a-z_`])"
    return "(?!)"


def _string_parts(literal: str, dialect: str) -> tuple[str, str, str]:
    """Split a string, which may be cut short, into its prefix, opening quote and content."""
    if literal[0] == "$":
        prefix, opening = "", literal[: literal.index("$", 1) + 1]
    else:
        prefix = literal[: len(literal) - len(literal.lstrip(ascii_letters + digits + "_&"))]
        opening = literal[len(prefix)]
        if dialect == "bigquery" and literal.startswith(opening * 3, len(prefix)):
            opening *= 3
    content = literal[len(prefix) + len(opening) :].removesuffix(opening)
    return prefix.lower(), opening, content[1:-1] if prefix in ("q", "Q") else content


@cache
def _backslash_escapes(dialect: str) -> bool:
    return dialect != "athena" and "\\" in grammar(dialect).tokenizer_class.STRING_ESCAPES


@cache
def _scanner(dialect: str) -> re.Pattern[str]:
    string_start, string = _string_patterns(dialect)
    comment_start, comment = _comment_patterns(dialect)
    code = [
        # Runs of plain words come first, for speed. The bound keeps a run that fails short.
        r"(?-i:[A-Za-z_.\s,()=<>*;+]{0,200}[\s,()=<>*;+])",
        glued_name_pattern(dialect),
        rf"{WORD}(?!['\"&])",
        r"(?<=[\w`]\.)[0-9]\w*+",
        rf"[$:?][0-9]++(?<!:[0-9])|(?<![\w'\"\[]):[0-9]++|{TEMPLATE}",
        quoted_name_pattern(dialect),
        rf"(?!{string_start}|{comment_start}|{_NUMBER})(?:{WORD}|\w++|.)",
    ]
    return re.compile(rf"(?isa)((?:{'|'.join(code)})*+)({string}|{comment}|{_NUMBER}|\Z)")


def _string_patterns(dialect: str) -> tuple[str, str]:
    """Match how a string starts, and a whole one. One that never ends runs to the end."""
    tokenizer = grammar(dialect).tokenizer_class
    double_quoted = '"' in tokenizer.QUOTES and '"' not in tokenizer.IDENTIFIERS
    escaped = r"{0}(?:[^{0}\\{{]++|\\.?|{0}{0}|{1})*+{0}?"
    plain = r"{0}(?:[^{0}{{]++|{0}{0}|{1})*+{0}?"
    if _backslash_escapes(dialect):
        plain = escaped
    elif dialect == GENERIC:
        # Either convention may be in use: a backslash escapes a quote that could not be an end.
        plain = r"{0}(?:[^{0}\\{{]++|\\{0}(?=\w)|\\|{0}{0}|{1})*+{0}?"
    forms = {"e'": "e" + escaped.format("'", _BRACES_IN_A_STRING)}
    if dialect == "bigquery":
        forms["[rb]{0,2}'''"] = r"[rb]{0,2}'''(?:\\.|.)*?(?:'''|\Z)"
        forms['[rb]{0,2}"""'] = r'[rb]{0,2}"""(?:\\.|.)*?(?:"""|\Z)'
    if dialect == "oracle":
        forms["q'"] = r"q'.(?:.*?[\]})>!#|~]'|.*)|q'"
    if tokenizer.HEREDOC_STRINGS or dialect in _DOLLAR_QUOTING:
        forms[r"\$(?:[a-z_]\w{0,63})?\$"] = r"(\$(?:[a-z_]\w{0,63})?\$).*?(?:\3|\Z)"
    for quote in "'\"" if double_quoted else "'":
        forms[f"r{quote}"] = f"r{quote}[^{quote}]*+{quote}?"
        forms[_PREFIX + quote] = _PREFIX + plain.format(quote, _BRACES_IN_A_STRING)
    return "|".join(forms), "|".join(forms.values())


def _comment_patterns(dialect: str) -> tuple[str, str]:
    tokenizer = grammar(dialect).tokenizer_class
    line = "|".join(re.escape(start) for start in tokenizer.COMMENTS if isinstance(start, str))
    block = r"/\*.*?(?:\*/|\Z)"
    if tokenizer.NESTED_COMMENTS and dialect != GENERIC:
        block = rf"/\*(?:[^*/]++|{block}|\*(?!/)|/)*+(?:\*/)?"
    return rf"{line}|/\*|\{{#", rf"(?:{line})[^\n]*+|{block}|\{{#.*?(?:#\}}|\Z)"
