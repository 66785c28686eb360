"""Keyed hashes that stand in for values, so that equal values still match.

A hashed text is `#` and fifteen digits. In SQL a hashed number is `000` and those digits, so it
is still a number. Nobody writes either by hand, so hashing twice changes nothing.

`watch` may not be able to reach the store that holds the key. It hashes without one, marking the
result with one more `#` or `0`, and the store applies its key when the run arrives.
"""

import re
from dataclasses import dataclass
from hashlib import blake2b

DIGITS = 15
HASH = re.compile(r"##?[0-9]{15}(?![0-9])")

_UNKEYED_TEXT = re.compile(r"##([0-9]{15})(?![0-9])")
_HASHED_NUMBER = re.compile(r"000(0?)([0-9]{15})(?:\.0)?")
_KEYED = re.compile(r"(?:#|000)([0-9]{15})(?:\.0)?")


@dataclass(frozen=True, slots=True)
class Hasher:
    key: bytes | None = None
    hashes_all: bool = False
    """Whether even plain parameters are hashed, as the `literal_key` setting asks."""

    @classmethod
    def for_setting(cls, literal_key: str | None, otherwise: bytes | None = None) -> "Hasher":
        return cls(literal_key.encode(), hashes_all=True) if literal_key else cls(otherwise)

    def text(self, value: str) -> str:
        if HASH.fullmatch(value):
            return self.keyed(value)
        return ("#" if self.key else "##") + self.digits(value)

    def number(self, literal: str) -> str:
        """Hash a SQL number into another of the same type."""
        if found := _HASHED_NUMBER.fullmatch(literal):
            if not (found[1] and self.key):
                return literal
            digits = _digest(found[2], self.key)
        else:
            digits = self.digits(literal)
        return ("000" if self.key else "0000") + digits + ("" if is_whole(literal) else ".0")

    def digits(self, value: str) -> str:
        if self.key and self.hashes_all:
            return _digest(value, self.key)
        unkeyed = _digest(value, b"")
        return _digest(unkeyed, self.key) if self.key else unkeyed

    def keyed(self, text: str) -> str:
        """Apply this key to the hashes in a text that were made without one."""
        key = self.key
        if key is None or "##" not in text:
            return text
        return _UNKEYED_TEXT.sub(lambda found: "#" + _digest(found[1], key), text)


UNKEYED = Hasher()


def as_hash(value: str) -> str | None:
    """Normalise a keyed hash, whether it stands for a text or a number."""
    found = _KEYED.fullmatch(value)
    return "#" + found[1] if found else None


def is_unkeyed(value: str) -> bool:
    """Whether it is a hash to which no key has been applied yet."""
    number = _HASHED_NUMBER.fullmatch(value)
    return bool(number[1] if number else _UNKEYED_TEXT.match(value))


def is_whole(number: str) -> bool:
    return number.isdigit() or number[:2] in ("0x", "0X") or set(number).isdisjoint(".eE")


def _digest(value: str, key: bytes) -> str:
    if len(key) > blake2b.MAX_KEY_SIZE:
        key = blake2b(key).digest()
    digest = blake2b(value.encode(errors="surrogatepass"), key=key, digest_size=8).digest()
    return f"{int.from_bytes(digest) % 10**DIGITS:0{DIGITS}}"
