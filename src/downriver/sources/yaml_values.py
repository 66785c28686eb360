"""Read users' YAML as plain values."""

import re
from collections.abc import Iterator
from itertools import islice

import yaml
from yaml.composer import Composer
from yaml.constructor import BaseConstructor, SafeConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import Resolver

MAX_VALUES = 300_000
"""That aliases may add, since a few lines of them can stand for billions."""


def decode_yaml(text: str, *, is_typed: bool = False) -> object:
    """Read a document. Unless it `is_typed`, every scalar is text and tags are ignored.

    Raises `ValueError` with the line and the cause. That never quotes the text, which may hold
    credentials.
    """
    try:
        tree = _Composer(text).get_single_node()
        value = tree and (SafeConstructor if is_typed else BaseConstructor)().construct_document(
            tree
        )
        is_vast = "*" in text and any(
            True for _ in islice(_parts_of(value), len(text) + MAX_VALUES, None)
        )
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(line + re.sub(r"(?<=tag|ias) ['\"].*", "", str(error.problem))) from None
    except RecursionError:
        raise ValueError("it nests more than can be read") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):
        # The last two come of a value that its tag cannot have, as in `!!bool maybe`.
        raise ValueError("it holds a character, a number or a date that YAML cannot") from None
    if is_vast:
        raise ValueError(f"its aliases make over {MAX_VALUES:,} values")
    return value


def _parts_of(value: object) -> Iterator[object]:
    waiting = [value]
    while waiting:
        yield (part := waiting.pop())
        if isinstance(part, dict | list | tuple):
            waiting += part.values() if isinstance(part, dict) else part


class _Composer(Composer, CParser, Resolver):
    """Parses in C, but composes in Python, where deep nesting is an error and not a crash."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        Resolver.__init__(self)
