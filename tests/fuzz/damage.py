"""Damage that keeps most of a sample's structure, so that it gets past the first check."""

import os
import random
import re

from hypothesis import given, settings
from hypothesis import strategies as st

LONGER = int(os.environ.get("FUZZ_TIMES", "1"))

NUMBERS = [0, -1, 0.5, 2**31, 2**63, -(2**63) - 1, 10**30, 10**400, 1e308, -1e308, 5e-324]
TEXTS = ["", " ", ".", "..", "/", "*", "%", "\0", "\ud800", "İ", "²", "💥", "x" * 3_000, "a.b.c.d"]
TEXTS += ["NaN", "inf", "-0", "1e999", "9" * 5_000, "://", "s3://", "db://[", "db://h:x", "a\nb"]
TIMES = ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "1970-01-01T00:00:00Z"]
TIMES += ["2999-12-31T23:59:59Z", "2026-02-30"]
VALUES = [*NUMBERS, *TEXTS, *TIMES, None, True, [], {}, [None], [[]], [{}], {"": None}]
PIECES = [*"()[]{}'\"`,;:#$\\\n\t", "--", "/*", "*/", "$$", "{{", "{%", "\r", *TEXTS[:12]]
TOKEN = re.compile(r"\w+|\W")


def rounds(count):
    """Gives a test `chance`. Every seed below `count` is tried, so each run is the same."""
    seeds = st.integers(0, count * LONGER - 1).map(random.Random)
    return lambda test: settings(max_examples=count * LONGER)(given(chance=seeds)(test))


def damaged_text(chance, text):
    tokens = TOKEN.findall(text)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(tokens) + 1)
        end = start + chance.choice([0, 1, 1, 1, 3, 12])
        elsewhere = chance.randrange(len(tokens) + 1)
        is_number = "".join(tokens[start:end]).isdigit()
        tokens[start:end] = chance.choice(
            [
                [],
                [str(chance.choice(NUMBERS if is_number else PIECES))],
                [chance.choice(["0", "99", "9999"] if is_number else PIECES)],
                tokens[start:end] * chance.choice([2, 2, 60]),
                tokens[elsewhere : elsewhere + chance.choice([1, 5, 20])],
            ]
        )
    return "".join(tokens)


def damaged_json(chance, value):
    for _ in range(chance.randint(1, 3)):
        parts = list(parts_of(value))
        if not parts:
            break
        path, old = chance.choice(parts)
        alike = [part for _, part in parts if type(part) is type(old)]
        news = [[], [chance.choice(VALUES)], [chance.choice(alike)], [old, old]]
        if isinstance(old, str):
            news += [[chance.choice(TEXTS + TIMES)], *[[damaged_text(chance, old)]] * 3]
        elif isinstance(old, int | float):
            news += [[chance.choice(NUMBERS)]] * 4
        value = _replaced(chance, value, path, chance.choice(news))
    return value


def parts_of(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key), value[key]
            yield from parts_of(value[key], (*path, key))


def _replaced(chance, value, path, news):
    """With none, one or two values in place of the one at the path."""
    key, *rest = path
    news = [_replaced(chance, value[key], rest, news)] if rest else news
    if isinstance(value, list):
        return [*value[:key], *news, *value[key + 1 :]]
    named = dict(zip([key, damaged_text(chance, key)], news, strict=False))
    return {k: v for k, v in (value | named).items() if news or k != key}
