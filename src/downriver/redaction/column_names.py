"""Tells the name of a column from a value, by its words and its spelling."""

import re

from downriver.redaction.personal import (
    CATEGORIES,
    is_personal_name,
    names_a_person,
    parts_of,
    word_set,
)

MAX_NAME_LENGTH = 255
NUMBERED = re.compile(r"column\d+")
PLACEHOLDERS = word_set("- ? missing n/a na nil none null pending redacted tba tbc tbd unknown xxx")

_KEY_WORDS = word_set("code fk id key name nr num number pk ref sk uuid")
_HEADER_WORDS = (
    CATEGORIES
    | _KEY_WORDS
    | word_set(
        """account age album amount artist balance city comment company cost count county date day
        department description discount duration gender height index invoice item label length
        location month note order price profit qty quantity rank rate rating revenue row sale score
        sex size sku store sum supplier tax text time timestamp title total town url value vendor
        weight width year
        adresse anzahl betrag datum jahr kunde menge monat nachname nummer ort plz preis summe
        umsatz vorname montant nom prix ville apellido cantidad ciudad cliente fecha importe nombre
        precio"""
    )
)
_LIKE_A_VALUE = re.compile(r"\S@\S|://|\d{5}|\d[-/.: ]\d+[-/.: ]\d")
# Two humps of three letters, since surnames such as McDonald and DeVito have a short one.
_IDENTIFIER = re.compile(r"[^\W\d]\w*_\w+|_\w+|[A-Z]?[a-z]{3,}(?:[A-Z][a-z]+|[A-Z]{2,})+\d*")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_ADDRESS_OR_CODE = re.compile(r"\A\d|\d\D+\d")


def numbered(place: int) -> str:
    """Give the name of a column that has none, counting from 1."""
    return f"column{place}"


def place_of(column: str) -> str:
    """Give the place in which to judge a column's values. A numbered column may hold anything."""
    return "(?)" if NUMBERED.fullmatch(column) else f"{'_'.join(parts_of(column))} = ?"


def is_like_a_value(text: str) -> bool:
    is_placeholder = text.lower() in PLACEHOLDERS
    return is_placeholder or len(text) > MAX_NAME_LENGTH or bool(_LIKE_A_VALUE.search(text))


def may_be_a_name(text: str) -> bool:
    """Whether it is words, where `SW1V 3EN`, `12b` and `no date` are what a cell would hold."""
    is_code = _ADDRESS_OR_CODE.search(_YEAR.sub("", text).strip())
    return not (is_code or is_like_a_value(text) or re.match(r"not?[ _](?!of[ _])", text, re.I))


def is_identifier(text: str) -> bool:
    """Whether it is in snake_case or camelCase."""
    return bool(_IDENTIFIER.fullmatch(text)) and not is_like_a_value(text)


def is_header_word(text: str) -> bool:
    """Whether it ends as the names of columns do. A place may too, as `Mexico City` does."""
    words = parts_of(text)
    if not words or not text.isascii() or _LIKE_A_VALUE.search(text):
        return False
    is_proper = " " in text and text.istitle() and not is_key_name(text)
    return is_key_name(text) or all(map(_is_known, words if is_proper else words[-1:]))


def is_only_a_name(text: str) -> bool:
    """Whether it is no remark such as `ask manager` or `in_review`, which a cell could hold."""
    return is_header_word(text.title() if " " in text else text)


def is_key_name(text: str) -> bool:
    """Whether it is such as `Order No`, `customerId` or `last name`."""
    words = parts_of(text)
    return len(words) > 1 and (words[-1] in _KEY_WORDS or words[-1] == "no") and may_be_a_name(text)


def _is_known(word: str) -> bool:
    is_listed = word in _HEADER_WORDS or word.removesuffix("s") in _HEADER_WORDS
    return is_listed or is_personal_name(word) or names_a_person(word)
