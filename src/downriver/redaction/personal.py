"""Recognises personal values, by the name that holds them and by their form within a text."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files

_ENDING = re.compile(r"(?:s|es|d|ed|ing|ly|er|or|able)\Z")


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_common_word(word: str) -> bool:
    """Whether a word is an everyday one of errors and settings, and so nobody's name."""
    word, known = word.lower(), _common_words()
    if word in known or (word.endswith(("s", "d")) and len(word) > 3 and word[:-1] in known):
        return True
    stem = _ENDING.sub("", word)
    return len(stem) > 3 and stem != word and (stem in known or stem + "e" in known)


@cache
def _common_words() -> frozenset[str]:
    return word_set(files(__package__).joinpath("words.txt").read_text("utf-8"))


# Anywhere in a name, these say that it holds something about a person.
_ATTRIBUTES = word_set(
    """addr address birth birthdate birthday birthplace born card ccn cellphone cvc cvv diagnosis
    dob email emails familyname fax firstname fname forename fullname givenname iban lastname lat
    latitude lng lname lon longitude mail mobile msisdn nickname nino otp pan passport phone pin
    postal postcode salary ssn street surname tel telephone username zip zipcode"""
)
_PEOPLE = word_set(
    """adviser advisor agent applicant approver assignee author beneficiary borrower buyer cashier
    clerk client contact cust customer doctor driver employee first given guest holder last login
    maiden manager member middle nurse officer owner passenger patient payee payer person physician
    recipient rep representative reviewer salesman salesperson salesrep seller sender staff student
    subscriber supervisor teacher technician user who"""
)
# As the last word of a name, these say that it holds one of a few labels.
CATEGORIES = word_set(
    """action brand category channel class country currency encoding env environment flag format
    freq frequency grade group how kind lang language level locale market method mode period
    priority product region role scheme segment source stage state status tier timezone type tz
    unit version zone"""
)
_MEASURES = word_set("count enabled len length size total")

NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_MAY_HOLD_ONE = re.compile(r"@|%40|\d(?:[ .()A-Z-]{0,6}\d){8}")
EMAIL = re.compile(
    r"(?<![\w.%+#-])(?<!://)(?!git@)(?:[\w.+-]|(?<=\w)'(?=\w)|%(?!40)){1,64}+(?:@|%40)"
    r"(?:[^\W_][\w-]{0,62}+\.){1,8}[^\W\d_]{2,24}"
)
_NUMBERS = re.compile(
    r"(?<![\w#.+])(?:"
    r"(?P<card>[2-6]\d{3}(?:[ -]?\d{4}[ -]?\d{4}[ -]?\d{4}|[ -]?\d{6}[ -]?\d{4,5}))"
    r"|(?P<iban>[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?)"
    r"|(?<!-)\d{3}-\d\d-\d{4}(?!-)"
    r"|\+[1-9](?:[ .-]?\(?\d\)?){8,14}"
    r"|(?:\(\d{3}\) ?|(?<!-)\d{3}[.-])\d{3}[.-]\d{4}(?!-)"
    r")(?!\w|\.\d)"
)


@lru_cache(maxsize=8_192)
def parts_of(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words, however they were joined."""
    return tuple(part.lower() for part in NAME_PART.findall(name[-200:]))


def is_personal_name(name: str) -> bool:
    """Whether a column, field or argument of this name holds something about a person.

    >>> [is_personal_name(name) for name in ("lastName", "date_of_birth", "card_type", "job_name")]
    [True, True, False, False]
    """
    parts = parts_of(name)
    if not parts or parts[-1] in CATEGORIES or parts[-1] in _MEASURES:
        return False
    if parts[-1] in ("name", "names"):
        return len(parts) > 1 and (parts[-2] in _PEOPLE or parts[-2] in ("full", "family", "card"))
    return not _ATTRIBUTES.isdisjoint(parts)


def names_a_person(name: str) -> bool:
    """Whether a value under this name says who somebody is, as under `customer` or `sold_by`."""
    parts = parts_of(name)
    return bool(parts) and (parts[-1].removesuffix("s") in _PEOPLE or parts[-1] == "by")


def may_hold_personal_value(text: str) -> bool:
    """A quick test that spares most text the patterns of `replace_personal_values`."""
    return bool(_MAY_HOLD_ONE.search(text))


def has_personal_value(text: str) -> bool:
    return replace_personal_values(text, lambda _: "") != text


def replace_personal_values(text: str, replacement: Callable[[str], str]) -> str:
    """Replace each email address, and each card, bank account, phone or social security number."""
    if not may_hold_personal_value(text):
        return text
    if "@" in text or "%40" in text:
        text = EMAIL.sub(lambda found: replacement(found[0]), text)
    return _NUMBERS.sub(lambda found: replacement(found[0]) if _checks(found) else found[0], text)


def _checks(found: re.Match[str]) -> bool:
    """Verify a card number by Luhn's check, or an IBAN by that of ISO 13616."""
    if card := found["card"]:
        digits = [int(digit) for digit in reversed(card) if digit.isdecimal()]
        total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
        return total % 10 == 0 or not card.isdecimal()
    if iban := found["iban"]:
        packed = iban.replace(" ", "")
        number = "".join(str(int(mark, 36)) for mark in packed[4:] + packed[:4])
        return " " in iban or int(number) % 97 == 1
    return True
