"""Make SQL text safe to store, keeping its lineage and its fingerprint.

Each function works on any text, even broken or cut short, and never raises.
"""

import re
from collections.abc import Callable, Mapping

from downriver.redaction import UNKEYED, Hasher, is_secret_name, without_secrets
from downriver.redaction.hashing import is_unkeyed
from downriver.redaction.parameters import Place, hash_value, is_plain_at
from downriver.redaction.personal import EMAIL
from downriver.redaction.secrets import may_hold_secret, without_tokens
from downriver.redaction.text import redact_column_or_path
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.text.clients import without_inline_data
from downriver.sql.text.lexer import NormalizedText, requote, scan, unquote
from downriver.sql.text.literals import MAX_BODY_DEPTH
from downriver.sql.text.outline import MASK, MASKED, Outline, outline
from downriver.sql.text.tokens import Use

IsWritten = Callable[[str], bool]

# A program may put a value into its SQL with no quotes, where this must still read as a word.
UNQUOTED_MASK = "_redacted_"
_UNQUOTED_EMAIL = re.compile(rf"(= +){EMAIL.pattern}")
# MySQL runs what a comment that starts with `/*!` holds.
_EXECUTED_COMMENT = re.compile(r"(/\*!\d*+)(.*)\*/", re.S)
_COMMENT = re.compile(r"(/\*|\{#|--|//|#)(.*?)((?<=..)\*/|#\}|)", re.S)
_PROCEDURAL = re.compile(
    r"(?:\s|--.*|/\*(?s:.*?)\*/)*+(?:begin|declare|delete|insert|merge|select|update|with)\s", re.I
)


def redact(sql: str, dialect: str | None = None, *, hash_key: bytes | None = None) -> str:
    """Remove a text's secrets and the values that it writes.

    With `hash_key`, its comments go too, and the other literals become keyed hashes, except those
    that are structure.

    >>> redact("UPDATE people SET name = 'Ada' WHERE id = 7")
    "UPDATE people SET name = '<redacted>' WHERE id = 7"
    """
    hasher = None if hash_key is None else Hasher(hash_key, hashes_all=True)
    return _Redactor(dialect, hasher).text(sql)


def redact_executed(sql: str, dialect: str | None, hasher: Hasher = UNKEYED) -> str:
    """Redact a statement that ran, which may hold anybody's data. Only plain parameters stay."""
    return _Redactor(dialect, hasher).text(sql)


def redact_code(
    sql: str, dialect: str | None, hasher: Hasher = UNKEYED, is_written: IsWritten = lambda _: True
) -> str:
    """Redact SQL that somebody wrote, which loses only its secrets and the rows that it inserts.

    A literal that a template filled in, of which `is_written` is false, counts as executed.
    """
    if hasher.hashes_all:
        return redact_executed(sql, dialect, hasher)
    return _Redactor(dialect, hasher, is_written).text(sql)


def redact_binds(
    sql: str, dialect: str | None, binds: Mapping[str, str | None], *, hash_key: bytes | None = None
) -> dict[str, str | None]:
    """Redact the binds of the unredacted `sql` as `redact` would, keyed to suit its result."""
    hasher = None if hash_key is None else Hasher(hash_key, hashes_all=True)
    return _Redactor(dialect, hasher).binds(sql, binds)


def redact_executed_binds(
    sql: str, dialect: str | None, binds: Mapping[str, str | None], hasher: Hasher = UNKEYED
) -> dict[str, str | None]:
    """Redact binds by the rules of `redact_executed`."""
    return _Redactor(dialect, hasher).binds(sql, binds)


class _Redactor:
    def __init__(
        self, dialect: str | None, hasher: Hasher | None, is_written: IsWritten | None = None
    ) -> None:
        self.dialect = known_dialect(dialect) or GENERIC
        self.hasher = hasher
        """With none, the literals that are neither secret nor written stay as they are."""
        self.is_written = is_written
        """For code: whether its author wrote a literal."""
        self.hides_data = hasher is not None and is_written is None

    def text(self, sql: str, depth: int = 0) -> str:
        sql = without_tokens(without_inline_data(sql), UNQUOTED_MASK)
        if self.hides_data and "@" in sql:
            sql = _UNQUOTED_EMAIL.sub(rf"\1{UNQUOTED_MASK}", sql)
        normalized, original = scan(sql, self.dialect)
        fillers = list(original)
        plan = outline(normalized, len(sql), is_code=self.is_written is not None)
        for slot in plan.structural:
            if plan.uses[slot] is Use.BODY:
                fillers[slot] = self._body(fillers[slot], depth)
        if may_hold_secret("".join(fillers)):
            self._mask_secrets(normalized, fillers, plan.uses)
        if "c" in normalized.slots:
            for slot, kind in enumerate(normalized.slots):
                if kind == "c":
                    fillers[slot] = self._comment(fillers[slot], depth)
        if self.hasher:
            self._hash_literals(normalized, fillers, plan, self.hasher)
        return "".join([fillers[p] if isinstance(p, int) else p for p in plan.pieces])

    def binds(self, sql: str, binds: Mapping[str, str | None]) -> dict[str, str | None]:
        """Redact binds. One that the text does not mention is dropped, since its use is unknown."""
        if not binds:
            return {}
        normalized, _ = scan(without_inline_data(sql), self.dialect)
        kept = outline(normalized, len(sql)).binds
        return {
            kept[name].key: value and self._bind(value, kept[name].places)
            for name, value in binds.items()
            if name in kept and not is_secret_name(name)
        }

    def _bind(self, value: str, places: tuple[Place, ...]) -> str:
        if self.hasher is None:
            return without_secrets(value, MASK)
        if self.hasher.hashes_all or not all(is_plain_at(value, place) for place in places):
            return hash_value(value, max(places), self.hasher)
        return value

    def _body(self, literal: str, depth: int) -> str:
        if depth == MAX_BODY_DEPTH:
            return MASKED
        return self._edited(literal, self.text(unquote(literal, self.dialect), depth + 1))

    def _edited(self, literal: str, content: str) -> str:
        is_same = content == unquote(literal, self.dialect)
        return literal if is_same else requote(literal, content, self.dialect)

    def _comment(self, comment: str, depth: int) -> str:
        if depth < MAX_BODY_DEPTH and (executed := _EXECUTED_COMMENT.fullmatch(comment)):
            return f"{executed[1]}{self.text(executed[2], depth + 1)}*/"
        parts = _COMMENT.fullmatch(comment)
        opening, content, closing = parts.groups() if parts else ("", comment, "")
        if opening not in ("/*", "{#"):
            content, closing = content + closing, ""
        if not self.hides_data:
            return opening + without_secrets(content, MASK) + closing
        # Its lines stay, so that line numbers hold.
        return f"{opening} …" + ("\n" * content.count("\n") or " " * bool(closing)) + closing

    def _mask_secrets(
        self, normalized: NormalizedText, fillers: list[str], uses: Mapping[int, Use]
    ) -> None:
        for slot, filler in enumerate(fillers):
            if slot not in uses or normalized.slots[slot] != "s":
                continue
            is_option_value = normalized.slots[slot - 1 : slot] == "s" and (
                normalized.code[slot].strip() in ("", "=", ":", "=>")
                or normalized.code[slot - 1].lower().endswith("set_config(")
            )
            content = unquote(filler, self.dialect)
            if is_option_value and is_secret_name(fillers[slot - 1]):
                fillers[slot] = MASKED
            # Within a routine, `token = t.token` is a condition, and its literals are done.
            elif not (uses[slot] is Use.BODY and _PROCEDURAL.match(content)):
                fillers[slot] = self._edited(filler, without_secrets(content, MASK))

    def _hash_literals(
        self, normalized: NormalizedText, fillers: list[str], plan: Outline, hasher: Hasher
    ) -> None:
        for slot, place in plan.places.items():
            literal = fillers[slot]
            is_number = normalized.slots[slot] == "n"
            value = literal if is_number else unquote(literal, self.dialect)
            if literal == MASKED or (not hasher.hashes_all and is_plain_at(value, place)):
                continue
            if self.is_written and self.is_written(value) and not is_unkeyed(value):
                continue
            hashed = hasher.number(value) if is_number else hash_value(value, place, hasher)
            fillers[slot] = hashed if is_number else f"'{hashed}'"
        for slot in plan.structural if self.hides_data else ():
            if plan.uses[slot] is Use.STRUCTURE and normalized.slots[slot] == "s":
                name = redact_column_or_path(unquote(fillers[slot], self.dialect), hasher)
                fillers[slot] = self._edited(fillers[slot], name)
