"""Records how often a function was called, for how long, and with what scalar arguments.

The arguments of a function that is called for each row are the rows. So a value is kept only where
it stands in the job's source or command line, or is a number that never varies.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from .journal import Entry

SAMPLED_CALLS = 200
MAX_VALUES = 5
MAX_ARGUMENTS = 20
MIN_FOR_A_MEAN = 5
MAX_TEXT_LENGTH = 80
MAX_LITERALS = 50_000
MAX_NUMBER = 2**63
SCALARS = (bool, int, float, str)
RECEIVERS = ("self", "cls")
SECRET_NAME = (
    r"(?i)pass|pwd|secret|token|credential|auth|cookie|salt|dsn|signature|.key\Z|\A(?:pw|pin)\Z"
)
SECRET_TEXT = r"://|(?=[\w+/=-]*\d)(?=[\w+/=-]*[A-Za-z])[\w+/=-]{20,}"

_literals: set[object] = set()
_call_stats: dict[str, CallStats] = {}


def note_literals(values: Iterable[object]) -> None:
    for value in values:
        if type(value) is tuple:
            note_literals(value)
        elif type(value) in SCALARS and len(_literals) < MAX_LITERALS:
            _literals.add(value)


note_literals(argument.rpartition("=")[2] for argument in sys.argv[1:])


class Summary:
    """One argument's values while all may be kept, and otherwise their mean or mean length."""

    def __init__(self) -> None:
        self.values: list[Any] | None = []
        self.are_literals = True
        self.is_text = False
        self.count = 0
        self.total = 0.0

    def add(self, value: Any, *, may_keep: bool) -> None:
        self.is_text = type(value) is str
        self.count += 1
        self.total += len(value) if self.is_text else value
        if self.values is None or value in self.values:
            return
        self.are_literals &= value in _literals
        self.values.append(value)
        is_setting = self.are_literals or (len(self.values) == 1 and not self.is_text)
        if not (may_keep and is_setting) or len(self.values) > MAX_VALUES:
            self.values = None

    def details(self) -> dict[str, Any]:
        if self.values is not None:
            return {"values": list(self.values)}
        if self.count < MIN_FOR_A_MEAN:
            return {}
        mean = float(f"{self.total / self.count:.2g}")
        return {"mean_length" if self.is_text else "mean": mean}


class CallStats(Entry):
    def reset(self) -> None:
        super().reset()
        self.seconds: float | None = 0.0
        self.is_capped = False
        self.arguments: dict[str, Summary] = {}
        self.types: set[tuple[str, str]] = set()
        """Each argument of one of the job's own functions, with each type that it was given."""

    def note_types(self, arguments: Mapping[str, object]) -> None:
        for name, value in arguments.items():
            if name not in RECEIVERS and len(self.types) < MAX_ARGUMENTS:
                self.types.add((name, type(value).__name__))

    def sample(
        self, arguments: Mapping[str, object], scope: Mapping[str, object], *, by_the_job: bool
    ) -> None:
        """Summarise a call's arguments. Those that a library passes, as `apply` does, are data."""
        for name, value in arguments.items():
            if _is_scalar(value) and not re.search(SECRET_NAME, name):
                if name not in self.arguments and len(self.arguments) >= MAX_ARGUMENTS:
                    continue
                summary = self.arguments.setdefault(name, Summary())
                is_known = summary.values is None or value in summary.values
                may_keep = by_the_job and (is_known or not _looks_secret(value, scope))
                summary.add(value, may_keep=may_keep)

    def details(self) -> dict[str, Any]:
        arguments = {name: summary.details() for name, summary in list(self.arguments.items())}
        return {
            "seconds": self.seconds,
            "is_capped": self.is_capped,
            "arguments": arguments,
            "types": list(self.types),
        }


def call_stats(name: str) -> CallStats:
    return _call_stats.setdefault(name, CallStats("function", name))


def _is_scalar(value: Any) -> bool:
    return type(value) is str or (type(value) in SCALARS and abs(value) < MAX_NUMBER)


def _looks_secret(value: object, scope: Mapping[str, object]) -> bool:
    if not isinstance(value, str):
        return False
    if len(value) > MAX_TEXT_LENGTH or re.search(SECRET_TEXT, value):
        return True
    names = [name for name, held in list(scope.items()) if held is value]
    return any(re.search(SECRET_NAME, name) for name in names) or _follows_secret_flag(value)


def _follows_secret_flag(value: str) -> bool:
    words = [word for argument in sys.argv for word in argument.split("=", 1)]
    flags = [flag for flag, word in zip(words, words[1:]) if word == value]
    return any(flag == "-p" or re.search(SECRET_NAME, flag) for flag in flags)
