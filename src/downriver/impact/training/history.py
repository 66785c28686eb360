"""Labelled changes as numbers, each described by what was known just before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from downriver.impact.direct_effects import first_effects
from downriver.impact.features import Array, Cases, Describer, joined, key_of
from downriver.impact.propagation import Rules
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.graph import LineageGraph
from downriver.lineage.search import find
from downriver.model.changes import Change, ChangeKind, LabelledChange, Outcome
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import id_of
from downriver.model.reports import Progress

ASSET_TYPES = (*DatasetKind, "pipeline")
CHANGE_KINDS = tuple(ChangeKind)
# Reading the graph afresh for every change of a long history would take hours.
MAX_EXACT_TIMES, SNAPSHOTS = 500, 20
JUST_BEFORE = timedelta(microseconds=1)
CHANGE = np.dtype([("key", "i8"), ("group", "i8"), ("kind", "i1"), ("time", "f8")])
PAIR = np.dtype([("change", "i4"), ("type", "i1"), ("affected", "?")])


@dataclass(frozen=True)
class History:
    cases: Cases
    changes: Array
    """Of `CHANGE`, oldest first. Those of one `group` would give away each other's outcomes."""
    pairs: Array
    """Of `PAIR`: each labelled descendant of each change, whether the rules reach it or not."""
    members: Array
    """Rows of a pair and one of its nodes. A pipeline may have several, and the unreached none."""

    def by_pair(self, probabilities: Array) -> Array:
        highest = np.zeros(len(self.pairs))
        np.maximum.at(highest, self.members[:, 0], probabilities[self.members[:, 1]])
        return highest


class _Asset(NamedTuple):
    type: int
    nodes: Sequence[str]


class _View:
    """The graph at one time."""

    def __init__(self, connection: Connection, at: datetime | None) -> None:
        self.landscape = DownstreamSubgraph(LineageGraph(connection, at), at)
        self._rules, self._describer = Rules(self.landscape), Describer(self.landscape)
        self._assets: dict[str, dict[str, _Asset]] = {}

    def describe(self, origin: str, change: Change, number: int) -> tuple[Cases, list[str]]:
        self.landscape.survey(origin)
        spread = self._rules.spread(origin, first_effects(self.landscape, origin, change)[0])
        return self._describer.describe(change, spread, number), list(spread.hits)

    def assets(self, origin: str) -> dict[str, _Asset]:
        """The descendants, by name and by id."""
        if origin not in self._assets:
            datasets, pipelines = self.landscape.descendants(origin)
            found = self._assets[origin] = {}
            for job, written in pipelines.items():
                found[job.name] = found[job.id] = _Asset(ASSET_TYPES.index("pipeline"), written)
            for node in datasets:
                dataset = self.landscape.tables[node].dataset
                found[dataset.name] = found[node] = _Asset(ASSET_TYPES.index(dataset.kind), [node])
        return self._assets[origin]


class _Gathering:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ids: dict[tuple[str, str | None], str | None] = {}
        self._parts: list[tuple[Cases, Array, Array]] = []
        self._changes: list[tuple[int, int, int, float]] = []
        self._nodes = self._pairs = 0
        self._left_out: list[str] = []
        self._strays: Counter[str] = Counter()

    def origin_of(self, change: Change) -> str | None:
        return self._id(change.dataset, change.namespace)

    def add(self, view: _View, labelled: LabelledChange) -> None:
        change, number = labelled.change, len(self._changes)
        try:
            origin = self.origin_of(change) or self._find(change.dataset, change.namespace)
            cases, nodes = view.describe(origin, change, number)
        except (UnknownNameError, AmbiguousNameError) as error:
            self._left_out.append(str(error).partition("\n")[0])
            return
        place = {node: index for index, node in enumerate(nodes)}
        pairs: list[tuple[int, int, bool]] = []
        members = []
        for asset, affected in self._labelled_assets(view.assets(origin), labelled):
            reached = [place[node] for node in asset.nodes if node in place]
            members += [(self._pairs + len(pairs), self._nodes + node) for node in reached]
            if reached and ASSET_TYPES[asset.type] != "pipeline":
                cases.labels[reached[0]] = affected
            pairs.append((number, asset.type, affected))
        if not pairs:
            self._left_out.append(f"no outcome is of anything then made from {change.dataset}")
            return
        group = key_of(origin, (change.column or "").lower(), _nature(change))
        time = labelled.time.timestamp() if labelled.time else np.nan
        key = key_of(id_of(change, labelled.time))
        self._changes.append((key, group, CHANGE_KINDS.index(change.kind), time))
        self._parts.append(
            (cases, np.array(pairs, PAIR), np.array(members, np.int32).reshape(-1, 2))
        )
        self._nodes, self._pairs = self._nodes + len(nodes), self._pairs + len(pairs)

    def _labelled_assets(
        self, assets: dict[str, _Asset], labelled: LabelledChange
    ) -> Iterator[tuple[_Asset, bool]]:
        for name, outcome in labelled.outcomes.items():
            if asset := assets.get(name) or assets.get(self._id(name, None) or ""):
                yield asset, outcome is not Outcome.UNAFFECTED
            elif outcome is not Outcome.UNAFFECTED and name != labelled.change.dataset:
                self._strays[name] += 1

    def _id(self, name: str, namespace: str | None) -> str | None:
        if (name, namespace) not in self._ids:
            try:
                self._ids[name, namespace] = self._find(name, namespace)
            except (UnknownNameError, AmbiguousNameError):
                self._ids[name, namespace] = None
        return self._ids[name, namespace]

    def _find(self, name: str, namespace: str | None) -> str:
        return find(self._connection, name, namespace, "dataset").id

    def notes(self) -> tuple[str, ...]:
        notes = []
        if self._left_out:
            notes.append(
                f"Changes left out: {len(self._left_out):,}. The first: {self._left_out[0]}"
            )
        if self._strays:
            names = ", ".join(name for name, _ in self._strays.most_common(3))
            notes.append(
                f"Outcomes not scored, since no lineage leads from the change to what was "
                f"affected: {self._strays.total():,}. The commonest: {names}."
            )
        return tuple(notes)

    def history(self) -> History | None:
        if not self._parts:
            return None
        cases, pairs, members = zip(*self._parts, strict=True)
        changes = np.array(self._changes, CHANGE)
        return History(joined(cases), changes, np.concatenate(pairs), np.concatenate(members))


def describe_history(
    connection: Connection, labelled: Sequence[LabelledChange], progress: Progress | None = None
) -> tuple[History | None, tuple[str, ...]]:
    """None where no change can be used. The notes say what was left out."""
    timed = sorted(((one.time, one) for one in labelled if one.time), key=lambda item: item[0])
    snapshots = _snapshots([time for time, _ in timed])
    in_order: list[tuple[datetime | None, LabelledChange]] = [
        *zip(snapshots, (one for _, one in timed), strict=True),
        *((None, one) for one in labelled if not one.time),
    ]
    gathering, done = _Gathering(connection), 0
    for at, items in groupby(in_order, key=lambda item: item[0]):
        view, changes = _View(connection, at), [one for _, one in items]
        view.landscape.survey(*{gathering.origin_of(one.change) or "" for one in changes} - {""})
        for one in changes:
            gathering.add(view, one)
            done += 1
            if progress:
                progress("Describing changes", done, len(labelled))
    return gathering.history(), gathering.notes()


def _snapshots(times: list[datetime]) -> list[datetime]:
    """When to read the graph for each change. In a long history, neighbours share the earliest."""
    together = 1 if len(set(times)) <= MAX_EXACT_TIMES else -(-len(times) // SNAPSHOTS)
    return [times[place - place % together] - JUST_BEFORE for place in range(len(times))]


def _nature(change: Change) -> str:
    """To its readers, a column that is renamed is one that is dropped."""
    return ChangeKind.DROP if change.kind is ChangeKind.RENAME else change.kind
