"""Align a target's rows with the rows that a join path leads to.

A frame is a left join, held as row numbers. Each of the target's rows has a group of the frame's
rows: several where a join fans out. Groups follow the target's shuffled order, so a frame that
would grow too large keeps its first groups, and is a fair sample.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from downriver.infer.keys import Key, Reference
from downriver.infer.tables import (
    NO_ROW,
    NULL,
    Column,
    Ints,
    Keys,
    Mask,
    Table,
    combined,
    run_starts,
)
from downriver.infer.workers import usable_cores
from downriver.model.lineage import grouped

MIN_LOOKUPS, MAX_LOOKUPS = 32, 200
"""How many indexes one worker may keep, and how many all of them keep together."""
SAMPLE_GROUPS, SAMPLE_ROWS = 32, 400
INFORMATIVE_GROUPS = 6
FEW = 6
MIN_GROUPS = 6
MAX_REPEATS = 50
T = TypeVar("T", bound=np.generic)
Test = Callable[["Frame"], Mask]


@dataclass(frozen=True, eq=False)
class Node:
    """A table on a join path. The root is joined to the target itself."""

    table: Table
    columns: Key
    previous: Node | None
    previous_columns: Key

    @property
    def path(self) -> list[Node]:
        return [*self.previous.path, self] if self.previous else [self]

    @property
    def may_lack_rows(self) -> bool:
        """Whether a row of the target may seem to differ only as its own source was not sampled."""
        if self.previous:
            return self.table.is_sampled or self.previous.may_lack_rows
        (key,) = self.columns
        return self.table.is_sampled and not (key.is_unique or self.table.sampled_by == key.name)


class Lookup:
    """An index of the rows that hold each value of some columns."""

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
        self.counts = np.diff(self._starts, append=len(rows) + 1).astype(np.int32)

    def places(self, keys: Keys) -> Ints:
        places = self._keys[:-1].searchsorted(keys)
        return np.where((self._keys[places] == keys) & (keys != NULL), places, -1)

    def first_rows(self, places: Ints) -> Ints:
        return self._rows.take(self._starts.take(places)).astype(int)

    def all_rows(self, places: Ints) -> Ints:
        counts = self.counts[places]
        shifts = np.repeat(self._starts[places] - (counts.cumsum() - counts), counts)
        return np.asarray(self._rows.take(shifts + np.arange(len(shifts))), int)


class Joins:
    def __init__(self, keys: Mapping[Table, Key], references: Sequence[Reference]) -> None:
        self.primary_keys = keys
        self.lookup = lru_cache(max(MAX_LOOKUPS // usable_cores(), MIN_LOOKUPS))(Lookup)
        ranked = sorted(references, key=lambda reference: -reference.confidence)
        self._upward = grouped((reference.child, reference) for reference in ranked)
        self._downward = grouped((reference.parent, reference) for reference in ranked)
        self._ids = {key[0] for key in keys.values() if len(key) == 1}
        self._ids |= {column for r in references if r.is_likely for column in r.columns}

    def is_id(self, column: Column) -> bool:
        return column in self._ids

    def parents(self, node: Node) -> list[Node]:
        """Follow foreign keys. A table may be joined to itself once, as to a manager."""
        passed = [step.table for step in node.path[:-1]]
        onward = (r for r in self._upward[node.table] if r.parent not in passed)
        return [Node(r.parent, r.key, node, r.columns) for r in onward]

    def children(self, node: Node) -> list[Node]:
        passed = [step.table for step in node.path]
        onward = (r for r in self._downward[node.table] if r.child not in passed)
        return [Node(r.child, r.columns, node, r.key) for r in onward]


Step = Node | Test
"""A join that fans out, or a test that narrows."""


@dataclass(frozen=True, eq=False)
class Frame:
    joins: Joins
    target: Table
    groups: Ints
    nodes: tuple[Node, ...]
    fixed: dict[Node, Ints]
    """The rows of the root and of children, at least. A parent's follow from these."""
    tried: int
    """How many of the target's rows were looked for, whether or not they were found."""
    steps: tuple[Step, ...] = ()
    """What made it from its anchored frame, so that the same can be done to all the rows."""
    _wanted: dict[Column, Keys] = field(default_factory=dict, init=False)
    _keys: dict[tuple[Node, Column], Keys] = field(default_factory=dict, init=False)

    @classmethod
    def anchored(cls, joins: Joins, target: Table, root: Node, groups: int, max_rows: int) -> Frame:
        rows, lookup = target.shuffled[:groups], joins.lookup(root.columns)
        places = lookup.places(combined([column.keys_at(rows) for column in root.previous_columns]))
        counts = np.where(places >= 0, lookup.counts[places], 0)
        tried = min(max(_fitting(counts, max_rows), MIN_GROUPS), len(counts))
        found = np.flatnonzero(counts[:tried])
        fixed = {root: lookup.all_rows(places[found])}
        return cls(joins, target, np.repeat(found, counts[found]), (root,), fixed, tried)

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def starts(self) -> Ints:
        """The first row of each group."""
        return run_starts(self.groups)

    @cached_property
    def sizes(self) -> Ints:
        ends: Ints = np.concatenate([self.starts, [len(self)]])[1:]
        return ends - self.starts

    @cached_property
    def fans_out(self) -> bool:
        return len(self.starts) < len(self)

    @cached_property
    def target_rows(self) -> Ints:
        return self.target.shuffled.take(self.groups).astype(int)

    @cached_property
    def _group_rows(self) -> Ints:
        return self.target_rows[self.starts] if self.fans_out else self.target_rows

    def wanted(self, column: Column) -> Keys:
        """Give the target's value in each group."""
        if column not in self._wanted:
            self._wanted[column] = column.keys_at(self._group_rows)
        return self._wanted[column]

    def keys(self, node: Node, column: Column) -> Keys:
        """Give a source's value in each row."""
        keys = self._keys.get((node, column))
        if keys is None:
            keys = self._keys[node, column] = column.keys_at(self.rows(node))
        return keys

    @cached_property
    def _rows(self) -> dict[Node, Ints]:
        return dict(self.fixed)

    def rows(self, node: Node) -> Ints:
        if node not in self._rows:
            self._rows[node] = self.joins.lookup(node.columns).first_rows(self._places(node))
        return self._rows[node]

    def _places(self, node: Node) -> Ints:
        assert node.previous
        keys = combined([self.keys(node.previous, column) for column in node.previous_columns])
        return self.joins.lookup(node.columns).places(keys)

    def any(self, hits: Mask) -> Mask:
        return np.logical_or.reduceat(hits, self.starts) if self.fans_out else hits

    def spread(self, of_groups: NDArray[T]) -> NDArray[T]:
        return of_groups.repeat(self.sizes) if self.fans_out else of_groups

    def taking(self, rows: Mask | Ints) -> Frame:
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        fixed = {node: own.take(rows) for node, own in self._rows.items()}
        groups = self.groups.take(rows)
        return Frame(self.joins, self.target, groups, self.nodes, fixed, self.tried, self.steps)

    def narrowed(self, test: Test) -> Frame:
        """Keep the rows that pass. A group with none keeps all: it may be a total, or drifted."""
        hits = test(self)
        narrowed = self.taking(hits | self.spread(~self.any(hits)))
        return replace(narrowed, steps=(*self.steps, test))

    def with_parents(self, nodes: Sequence[Node]) -> Frame:
        """Join parents, whose rows are looked up only if they are asked for."""
        return replace(self, nodes=(*self.nodes, *nodes)) if nodes else self

    def with_child(self, node: Node, max_rows: int) -> Frame:
        lookup, places = self.joins.lookup(node.columns), self._places(node)
        counts = lookup.counts[places]
        totals = np.add.reduceat(counts, self.starts, dtype=int)
        end = int(self.sizes[: max(_fitting(totals, max_rows), MIN_GROUPS)].sum())
        repeated = np.repeat(np.arange(end), counts[:end])
        fixed = {old: rows[repeated] for old, rows in self.fixed.items()}
        fixed[node] = lookup.all_rows(places[:end])
        tried = self.tried if end == len(self) else int(self.groups[end])
        nodes, steps = (*self.nodes, node), (*self.steps, node)
        return Frame(self.joins, self.target, self.groups[repeated], nodes, fixed, tried, steps)

    def may_join(self, child: Node) -> bool:
        """Check a join's size: an aggregate uses each row about once, and a join picks of a few."""
        places = self._places(child)
        rows, groups = self.joins.lookup(child.columns).counts[places].sum(), len(self.starts)
        twice = 2 * max(self.tried / self.target.rows, 0.01)
        largest = max(node.table.rows for node in (*self.nodes, child))
        is_few = rows <= FEW * len(self) and rows <= max(twice * largest, 2 * FEW * groups)
        # Until its other keys have narrowed it, a summary has the same rows in several groups.
        (anchor,) = self.nodes[0].previous_columns
        repeats = min(anchor.filled / anchor.distinct, MAX_REPEATS)
        return bool((places >= 0).any() and (is_few or rows <= twice * child.table.rows * repeats))

    @property
    def heads(self) -> Frame:
        """The first row of each group."""
        return self.taking(self.starts) if self.fans_out else self

    def split(self, columns: Sequence[Column]) -> tuple[Frame, Frame]:
        """Split into a few groups to search and others to check. Both show rarer values."""
        count = len(self.starts)
        even = np.arange(0, count, 2)
        chosen = [even[:2]]
        for column in columns:
            keys = self.wanted(column)[::2]
            is_informative = (keys != NULL) & (keys != 0) & (keys != keys[0])
            chosen.append(even[is_informative][:INFORMATIVE_GROUPS])
        preferred = np.concatenate([*chosen, even[:SAMPLE_GROUPS]]).tolist()
        order = np.array(list(dict.fromkeys(preferred)))
        sampled = np.zeros(count, bool)
        sampled[order[: max(_fitting(self.sizes[order], SAMPLE_ROWS), 3)]] = True
        return self.taking(self.spread(sampled)), self.taking(self.spread(~sampled))


def _fitting(sizes: Ints, most: int) -> int:
    return int(np.searchsorted(sizes.cumsum(), most, side="right"))
