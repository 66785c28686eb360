"""Tell from their paths in which order the files of a folder of SQL run."""

import re
from functools import lru_cache

NUMBERED = re.compile(r"v?(\d+(?:[._-]\d+)*)", re.IGNORECASE)
UNDOES_A_MIGRATION = re.compile(
    r"(?<![a-z])(?:down|revert|rollback|undo)(?:\.|/)|(?:^|/)u\d+__", re.I
)


def is_numbered(path: str) -> bool:
    return any(map(_number_of, path.split("/")))


@lru_cache(maxsize=10_000)
def running_order(path: str) -> list[tuple[list[int], str]]:
    """Sort migration 9 before 9.1, and that before 10."""
    return [(_number_of(part), part) for part in path.split("/")]


def precedes(first: str, second: str) -> bool:
    """Tell whether one file is known to run before another: both are numbered where they part.

    >>> precedes("db/V2__a.sql", "db/V2.1__b.sql"), precedes("a/1.sql", "b/2.sql")
    (True, False)
    """
    pairs = zip(running_order(first), running_order(second), strict=False)
    return next(([] < one[0] < other[0] for one, other in pairs if one != other), False)


def _number_of(name: str) -> list[int]:
    found = NUMBERED.match(name)
    return [int(digits) for digits in re.findall(r"\d+", found[1])] if found else []
