"""The joins that may be followed from a table, and the indexes that follow them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from downriver.infer.arrays import run_starts
from downriver.infer.columns import NO_ROW, NULL, Column, Ints, Keys, combined
from downriver.infer.keys.primary import Key
from downriver.infer.keys.references import Reference
from downriver.infer.tables import Table

LOOKUPS_KEPT = 200


@dataclass(frozen=True, eq=False)
class Node:
    """A table, as reached by a join. The root is joined to the target itself."""

    table: Table
    columns: Key
    previous: "Node | None"
    previous_columns: Key

    @property
    def path(self) -> list["Node"]:
        return [*self.previous.path, self] if self.previous else [self]

    @property
    def may_lack_rows(self) -> bool:
        """Whether a row of the target may seem to differ only as its own source was not sampled."""
        if self.previous:
            return self.table.is_sampled or self.previous.may_lack_rows
        (key,) = self.columns
        return self.table.is_sampled and not (key.is_unique or self.table.sampled_by == key.name)


class Lookup:
    """The rows of a table that hold each value of some columns."""

    def __init__(self, columns: Key) -> None:
        parts = [column.keys_at() for column in columns]
        rows = np.flatnonzero(np.all([part != NULL for part in parts], axis=0))
        keys = combined(parts)[rows]
        order = np.argsort(keys)
        keys = keys[order]
        starts = run_starts(keys)
        if len(starts) < len(keys):
            # Each key's rows in their own order, as a stable sort would give far more slowly.
            runs = np.repeat(starts, np.diff(starts, append=len(keys))) * len(keys)
            order = np.sort(runs + order) - runs
        # A key that is missing finds one row, `NO_ROW`, as in a left join.
        self._keys = np.append(keys[starts], NULL)
        self._rows = np.append(rows[order], NO_ROW).astype(np.int32)
        self._starts = np.append(starts, len(rows)).astype(np.int32)
        self._counts = np.diff(self._starts, append=len(rows) + 1).astype(np.int32)

    def places(self, keys: Keys) -> Ints:
        places = self._keys[:-1].searchsorted(keys)
        return np.where((self._keys[places] == keys) & (keys != NULL), places, -1)

    def counts(self, places: Ints) -> Ints:
        return self._counts[places]

    def first_rows(self, places: Ints) -> Ints:
        return self._rows.take(self._starts.take(places)).astype(int)

    def all_rows(self, places: Ints) -> Ints:
        counts = self._counts[places]
        shifts = np.repeat(self._starts[places] - (counts.cumsum() - counts), counts)
        return np.asarray(self._rows.take(shifts + np.arange(len(shifts))), int)


class Joins:
    def __init__(self, keys: Mapping[Table, Key], references: Sequence[Reference]) -> None:
        self.primary_keys = keys
        self.lookup = lru_cache(maxsize=LOOKUPS_KEPT)(Lookup)
        self._upward: dict[Table, list[Reference]] = defaultdict(list)
        self._downward: dict[Table, list[Reference]] = defaultdict(list)
        self._ids = {key[0] for key in keys.values() if len(key) == 1}
        for reference in sorted(references, key=lambda reference: -reference.confidence):
            self._upward[reference.child].append(reference)
            self._downward[reference.parent].append(reference)
            if reference.is_likely:
                self._ids.update(reference.columns)

    def is_id(self, column: Column) -> bool:
        return column in self._ids

    def parents(self, node: Node) -> list[Node]:
        """A table may be joined to itself once, as an employee is to a manager."""
        passed = [step.table for step in node.path[:-1]]
        return [
            Node(reference.parent, reference.key, node, reference.columns)
            for reference in self._upward[node.table]
            if reference.parent not in passed
        ]

    def children(self, node: Node) -> list[Node]:
        passed = [step.table for step in node.path]
        return [
            Node(reference.child, reference.columns, node, reference.key)
            for reference in self._downward[node.table]
            if reference.child not in passed
        ]
