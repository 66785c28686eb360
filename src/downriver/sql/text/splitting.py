"""Cut a script into statements, holding only a window of its text at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise

from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.text.clients import plain_lines, plain_script, without_copied_rows
from downriver.sql.text.lexer import TEMPLATE, quoted_name_pattern, scan, unclosed
from downriver.sql.text.tokens import Kind, Step, Token, at, tokenize, without_comments, words

_ROUTINES = words("EVENT FUNCTION PIPE PROC PROCEDURE TASK TRIGGER")
_TRANSACTION = words("; DEFERRED DISTRIBUTED EXCLUSIVE IMMEDIATE ISOLATION TRAN TRANSACTION WORK")
# Only these statements may have semicolons inside.
_STARTS_BLOCK = re.compile(r"(?:alter|create|declare|function|procedure|replace)\b", re.I)

MAX_STATEMENT_LENGTH = 5_000_000
_WINDOW = 100_000
_KEPT_OF_TOO_LONG = 1_000
_LITERAL = "0"
_NAMES_A_COLUMN = re.compile(r"(?:,|\bselect)\Z", re.I)


@dataclass(slots=True)
class Block:
    """Follows a routine or a DECLARE section from piece to piece, to tell where it ends."""

    dialect: str
    _depth: int = 0
    _awaits_begin: bool = False

    @property
    def is_open(self) -> bool:
        return bool(self._depth or self._awaits_begin)

    def add(self, piece: Step) -> None:
        if not self.is_open:
            if piece[0].word == "DECLARE" and self.dialect in ("oracle", "snowflake"):
                self._awaits_begin = True
            elif defines_routine(piece):
                # PL/SQL declares its variables between the header and BEGIN.
                has_body = any(token.word in ("IS", "AS") for token in piece)
                self._awaits_begin = self.dialect == "oracle" and has_body
            else:
                return
        self._depth = max(self._depth + blocks_opened(piece), 0)
        self._awaits_begin &= all(token.word != "BEGIN" for token in piece)


def statements(tokens: Sequence[Token], dialect: str) -> Iterator[list[Step]]:
    """Give the pieces of each statement: one, unless it is a routine with semicolons inside."""
    group: list[Step] = []
    block = Block(dialect)
    for piece in _token_runs(tokens):
        group.append(piece)
        block.add(piece)
        if not block.is_open:
            yield group
            group = []
    if group:
        yield group


def script_tokens(text: str, dialect: str, line: int = 1) -> tuple[list[Token], str | None]:
    """Give a script's tokens, and what is wrong if it ends within a string or a comment."""
    scanned = scan(plain_script(text, dialect), dialect)
    return tokenize(*scanned, line), unclosed(*scanned)


def defines_routine(tokens: Sequence[Token]) -> bool:
    if tokens[0].word not in ("CREATE", "ALTER", "REPLACE"):
        return tokens[0].word in ("FUNCTION", "PROCEDURE")  # A member of a package.
    for before, token in pairwise(tokens[:12]):
        if token.word in ("TABLE", "VIEW", "INDEX", "INTO", "AS", "SCHEMA", "USER", "ROLE"):
            return False
        if token.word in _ROUTINES or (before.word, token.word) == ("PACKAGE", "BODY"):
            return True
    return False


@dataclass(frozen=True, slots=True)
class Statement:
    line: int
    text: str
    is_cut_short: bool = False
    """It is too long to hold, and `text` is only its beginning."""


def split_statements(text: str | Iterable[str], dialect: str | None = None) -> Iterator[Statement]:
    """Cut a script, or its lines, into statements with no terminators. A routine stays whole."""
    name = known_dialect(dialect) or GENERIC
    parts: Iterable[str]
    if isinstance(text, str):
        parts = plain_script(text, name).splitlines(keepends=True)
    else:
        lines = iter(text)
        first = next(lines, "").removeprefix("\ufeff")
        parts = plain_lines(without_copied_rows(chain([first], lines)), name)
    return _split(iter(parts), name)


def _split(parts: Iterator[str], dialect: str) -> Iterator[Statement]:
    """Scan a window of text at a time, holding back the statement that has not ended in it."""
    held, line, is_last = "", 1, False
    too_long: Statement | None = None
    while not is_last:
        # The window doubles, so that a long statement is not scanned over and over.
        more, is_last = _take(parts, max(_WINDOW, min(len(held), MAX_STATEMENT_LENGTH // 2)))
        text, held, position = held + more, "", 0
        code, open_from = _blanked(text, dialect)
        for start, end, has_ended in _spans(text, code, dialect, is_last):
            line += text.count("\n", position, start)
            position = start
            if has_ended or is_last:
                yield too_long or Statement(line, text[start:end])
                too_long = None
            else:
                held = text[start:]
        if not held:
            line += text.count("\n", position)
        elif len(held) > MAX_STATEMENT_LENGTH:
            too_long = too_long or Statement(line, held[:_KEPT_OF_TOO_LONG], True)
            line += text.count("\n", position, open_from)
            held = f"{_LITERAL} {text[open_from:]}"
            if len(held) > MAX_STATEMENT_LENGTH:
                # A string or a comment that runs on for so long is taken never to end.
                yield too_long
                return


def _take(parts: Iterator[str], room: int) -> tuple[str, bool]:
    """Join parts until they pass a length, and say whether they ran out first."""
    taken = []
    for part in parts:
        taken.append(part)
        if (room := room - len(part)) < 0:
            break
    return "".join(taken), room >= 0


def _token_runs(tokens: Sequence[Token]) -> Iterator[Step]:
    """Cut tokens at semicolons, and at lines that hold only `GO` or `/`."""
    ends = [index for index, token in enumerate(tokens) if token.word in (";", "GO", "/")]
    ends = [index for index in ends if tokens[index].word == ";" or _ends_batch(tokens, index)]
    runs = (tokens[before + 1 : end] for before, end in pairwise([-1, *ends, len(tokens)]))
    return filter(None, runs)


def _ends_batch(tokens: Sequence[Token], index: int) -> bool:
    token, before, after = tokens[index], at(tokens, index - 1), at(tokens, index + 1)
    alone = (not index or before.line < token.line) and (after.line > token.line or not after.text)
    if token.word == "/":
        return alone and (before.word == ";" or not after.text)
    return alone and before.word not in (",", "SELECT")


def blocks_opened(tokens: Sequence[Token]) -> int:
    opened = 0
    for index, token in enumerate(tokens):
        after = at(tokens, index + 1).word or ";"
        if token.word == "BEGIN":
            opened += after not in _TRANSACTION or at(tokens, index + 1).kind is Kind.NAME
        elif token.word == "CASE":
            opened += at(tokens, index - 1).word != "END"
        elif token.word == "END":
            opened -= after not in ("IF", "LOOP", "WHILE", "REPEAT", "FOR")
    return opened


def _blanked(text: str, dialect: str) -> tuple[str, int]:
    """Paint over the literals and comments, and say where one that is still open starts."""
    normalized, fillers = scan(text, dialect)
    paints = [" " if kind == "c" else _LITERAL for kind in normalized.slots]
    open_from = len(text)
    if unclosed(normalized, fillers):
        paints[-1] = _LITERAL
        open_from -= len(fillers[-1])
    painted = zip(normalized.code, paints, fillers, strict=False)
    code = "".join([before + paint * len(filler) for before, paint, filler in painted])
    return code + normalized.code[-1], open_from


def _spans(text: str, code: str, dialect: str, is_last: bool) -> Iterator[tuple[int, int, bool]]:
    """Find where each statement starts and ends, and whether a terminator has ended it."""
    block = Block(dialect)
    first = last = -1
    for start, end, has_ended in _pieces(code, dialect, is_last):
        first, last = start if first < 0 else first, end
        if has_ended and (block.is_open or _STARTS_BLOCK.match(code, start)):
            block.add(without_comments(tokenize(*scan(text[start:end], dialect))))
        if has_ended and not block.is_open:
            yield first, last, True
            first = -1
    if first >= 0:
        yield first, last, False


def _pieces(code: str, dialect: str, is_last: bool) -> Iterator[tuple[int, int, bool]]:
    start = 0
    for found in chain(_terminator(dialect).finditer(code), [None]):
        if found and not (found.lastgroup and _terminates(found, start, is_last)):
            continue
        end = found.start() if found else len(code)
        piece = code[start:end]
        if stripped := piece.strip():
            start += len(piece) - len(piece.lstrip())
            yield start, start + len(stripped), found is not None
        start = found.end() if found else end


def _terminates(found: re.Match[str], start: int, is_last: bool) -> bool:
    """Tell a terminator from a column called `GO`, or a division, on a line of its own."""
    if found.lastgroup == "semicolon":
        return True
    before = found.string[max(start, found.start() - 1_000) : found.start()].rstrip()
    if found.lastgroup == "go":
        return not _NAMES_A_COLUMN.search(before)
    return not before or (is_last and not found.string[found.end() :].strip())


@cache
def _terminator(dialect: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<semicolon>;)|^[ \t]*+(?:(?P<go>go)|(?P<slash>/))[ \t\r]*+$"
        rf"|{quoted_name_pattern(dialect)}|{TEMPLATE}",
        re.I | re.M,
    )
