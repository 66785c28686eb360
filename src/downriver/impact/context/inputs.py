"""The sizes of a dataset's inputs, summed up so that asking about each one costs little."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple


class InputSizes:
    def __init__(self, rows: Mapping[str, float]) -> None:
        self.rows = rows
        self.total = sum(rows.values())
        self.counts = Counter(rows.values())
        self.largest = nlargest(2, rows, key=rows.__getitem__)


class OtherInputs(NamedTuple):
    """A target's inputs but one."""

    most_rows: float | None
    """None where there is no other."""
    rows: float
    matches_target: bool
    """One of them has as many rows as the target."""


def inputs_but(source: str, groups: Sequence[InputSizes], target_rows: float) -> OtherInputs:
    """No input may be in two of the `groups`."""
    own = [group.rows[source] for group in groups if source in group.rows]
    largest = [group.rows[node] for group in groups for node in group.largest if node != source]
    return OtherInputs(
        most_rows=max(largest, default=None),
        rows=sum(group.total for group in groups) - sum(own),
        matches_target=sum(group.counts[target_rows] for group in groups) > own.count(target_rows),
    )
