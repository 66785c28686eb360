"""Outline a normalized text without parsing it: what each literal is for, and which to keep."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from downriver.redaction import without_secrets
from downriver.redaction.parameters import Place, read_place
from downriver.redaction.personal import replace_personal_values
from downriver.sql.text.lexer import NormalizedText, TextCache
from downriver.sql.text.literals import mark_uses
from downriver.sql.text.tokens import (
    POSITIONAL_BINDS,
    VALUES,
    Kind,
    Token,
    Use,
    tokenize,
    without_comments,
    words,
)

MAX_WORDS = 60

_BOUNDARIES = words(
    """; AND BY CASE ELSE END FROM HAVING JOIN LIMIT OFFSET ON OR QUALIFY RETURNING SELECT SET THEN
    UNION WHEN WHERE"""
)

MASK = "<redacted>"
MASKED = f"'{MASK}'"
HIDDEN = (Use.WRITTEN, Use.SECRET)


class Bind(NamedTuple):
    key: str
    """In the redacted text."""
    places: tuple[Place, ...]


class Outline(NamedTuple):
    pieces: tuple[str | int, ...]
    """The redacted text: fixed pieces, and the slots whose fillers go between them."""
    uses: dict[int, Use]
    """The use of each literal that `pieces` keeps."""
    structural: tuple[int, ...]
    """The slots whose fillers lineage depends on."""
    places: dict[int, Place]
    """Where each of the other literals stands."""
    binds: dict[str, Bind]
    """Those that may be kept."""


_outlines: TextCache[Outline] = TextCache()


def outline(normalized: NormalizedText, length: int, *, is_code: bool = False) -> Outline:
    weight = length + 10 * len(normalized.slots)
    return _outlines.get((normalized, is_code), weight, lambda: _outline(normalized, is_code))


def _outline(normalized: NormalizedText, is_code: bool) -> Outline:
    tokens = tokenize(normalized)
    code = without_comments(tokens)
    mark_uses(code, is_code=is_code)
    literals = (token for token in code if token.slot >= 0 and not token.dropped)
    uses = {token.slot: token.use for token in literals if token.use not in HIDDEN}
    structural = tuple(slot for slot, use in uses.items() if use is not Use.PARAMETER)
    placed = [(token, text) for token, text in _conditions(code) if not token.dropped]
    places = {t.slot: read_place(text) for t, text in placed if uses.get(t.slot) is Use.PARAMETER}
    return Outline(_pieces(tokens, is_code), uses, structural, places, _kept_binds(code, placed))


def _pieces(tokens: list[Token], is_code: bool) -> tuple[str | int, ...]:
    pieces: list[str | int] = []
    fixed: list[str] = []
    dropping = False
    for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True):
        among_dropped = token.kind is Kind.COMMENT and dropping and following.dropped
        dropping = token.dropped or among_dropped
        if dropping:
            if pieces and not fixed:
                fixed.append("\n")  # What follows must not join a line comment.
            continue
        fixed.append(token.space)
        if token.use in HIDDEN and token.kind is not Kind.BIND:
            glued = not token.space and len(fixed) > 1 and fixed[-2][-1:].isalnum()
            fixed.append(" " * glued + MASKED)
        elif token.slot >= 0:
            pieces += ["".join(fixed), token.slot]
            fixed = []
        else:
            may_be_text = not (is_code or following.word == ".")
            fixed.append(token.text if token.word else _quoted_name(token.text, may_be_text))
    return (*pieces, "".join(fixed))


@lru_cache(maxsize=1024)
def _quoted_name(name: str, may_be_text: bool) -> str:
    """Redact a quoted name, which SQLite reads as a text if no column has it."""
    if name[:1] not in ('"', "`", "["):
        return without_secrets(name, MASK)
    inner = without_secrets(name[1:-1], MASK)
    inner = replace_personal_values(inner, lambda _: MASK) if may_be_text else inner
    return name[0] + inner + name[1:][-1:]


def _kept_binds(tokens: list[Token], placed: list[tuple[Token, str]]) -> dict[str, Bind]:
    binds = [token for token in tokens if token.kind is Kind.BIND]
    hidden = {token.bind for token in binds if token.use in HIDDEN or token.dropped}
    # Dropping rows moves the positional binds that come after them.
    positional = [token for token in binds if token.text in POSITIONAL_BINDS and not token.dropped]
    keys = {token.bind: token.bind for token in binds}
    keys |= {token.bind: str(position) for position, token in enumerate(positional, 1)}
    places: dict[str, set[Place]] = {key: set() for key in keys if key not in hidden}
    for token, text in placed:
        if token.bind in places:
            places[token.bind].add(read_place(f"{token.bind} {text}"))
    return {key: Bind(keys[key], tuple(found)) for key, found in places.items()}


def _conditions(tokens: Sequence[Token]) -> Iterator[tuple[Token, str]]:
    """Give each literal and bind with the words around it, such as `lower ( email ) = ?`."""
    subject = ""
    for opener, part in _parts(tokens):
        values = [token for token in part if token.kind in VALUES]
        if not values and opener != "CASE":
            continue
        text = _rendered(part)
        if opener == "CASE":
            subject = f"{text} =" if part else ""
        elif opener == "WHEN":
            text = f"{subject} {text}"
        elif opener in ("LIMIT", "OFFSET"):
            text = f"{opener} {text}"
        # A card's or a phone's number with no quotes reads as several small ones.
        if "nnn" in "".join("n" if t.kind is Kind.NUMBER else "x" for t in part if t.word != "-"):
            text = "card = ?"
        yield from ((token, text) for token in values)


def _parts(tokens: Sequence[Token]) -> Iterator[tuple[str, list[Token]]]:
    """Cut tokens into conditions and list items, each with the word before it."""
    opener, depth, awaits_and = "", 0, False
    part: list[Token] = []
    for token in tokens:
        word = token.word
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if word == "AND" and awaits_and:
            awaits_and = False
        elif word in _BOUNDARIES or (word == "," and depth <= 0):
            yield opener, part
            opener, part, depth, awaits_and = word, [], 0, False
        else:
            awaits_and = awaits_and or word == "BETWEEN"
            part.append(token)
    yield opener, part


def _rendered(part: Sequence[Token]) -> str:
    """Render a part with each list of values as one, so that the words after it still count."""
    shown: list[str] = []
    is_type = False
    for token in part:
        word = "?" if token.kind in VALUES else token.text.strip('"`[]') or token.text
        is_repeat = word in ("?", ",") and word in shown[-2:]
        is_sign = word == "-" and shown[-1:] in ([], ["("], [","], ["="])
        if not (is_repeat or is_sign or is_type or token.kind is Kind.TEMPLATE):
            shown.append(word)
        is_type = token.word == "::"
    half = MAX_WORDS // 2
    return " ".join(shown if len(shown) <= MAX_WORDS else shown[:half] + shown[-half:])
