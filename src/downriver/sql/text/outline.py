"""What is known of a shape without parsing it, worked out once for each shape."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from downriver.redaction import without_secrets
from downriver.redaction.parameters import Place, read_place
from downriver.redaction.personal import replace_personal_values
from downriver.sql.text.conditions import conditions
from downriver.sql.text.lexer import Shape
from downriver.sql.text.tokens import POSITIONAL_BINDS, Kind, Token, Use, tokenize, without_comments
from downriver.sql.text.uses import mark_uses

Value = TypeVar("Value")
MASK = "<redacted>"
MASKED = f"'{MASK}'"
HIDDEN = (Use.WRITTEN, Use.SECRET)


class ShapeCache(Generic[Value]):
    """Forgets its oldest entries once the texts they came from pass a total length."""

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


class Bind(NamedTuple):
    key: str
    """In the redacted text."""
    places: tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Outline:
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


_outlines: ShapeCache[Outline] = ShapeCache()


def outline(shape: Shape, length: int, *, is_code: bool = False) -> Outline:
    weight = length + 10 * len(shape.slots)
    return _outlines.get((shape, is_code), weight, lambda: _outline(shape, is_code))


def _outline(shape: Shape, is_code: bool) -> Outline:
    tokens = tokenize(shape)
    code = without_comments(tokens)
    mark_uses(code, is_code=is_code)
    uses = {
        token.slot: token.use
        for token in code
        if token.slot >= 0 and not token.dropped and token.use not in HIDDEN
    }
    structural = tuple(slot for slot, use in uses.items() if use is not Use.PARAMETER)
    placed = [(token, text) for token, text in conditions(code) if not token.dropped]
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


def _quoted_name(name: str, may_be_text: bool) -> str:
    """SQLite reads a name in double quotes as a text, if no column has it."""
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
