"""Extract the features of labelled changes, each from what was known just before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from downriver.impact.direct_effects import direct_effects
from downriver.impact.features import Array, FeatureExtractor, Samples, joined, key_of
from downriver.impact.propagation import Rules
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.graph import stored_graph
from downriver.model.changes import Change, ChangeKind, LabelledChange, Outcome
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import id_of
from downriver.model.reports import Progress
from downriver.store.store import Connection

ASSET_TYPES = (*DatasetKind, "pipeline")
CHANGE_KINDS = tuple(ChangeKind)
# Reading the graph afresh for every change of a long history would take hours.
MAX_EXACT_TIMES, SNAPSHOTS = 500, 20
JUST_BEFORE = timedelta(microseconds=1)
CHANGE = np.dtype([("key", "i8"), ("group", "i8"), ("kind", "i1"), ("time", "f8")])
PAIR = np.dtype([("change", "i4"), ("type", "i1"), ("affected", "?")])


@dataclass(frozen=True)
class History:
    samples: Samples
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


def describe_history(
    connection: Connection, labelled: Sequence[LabelledChange], progress: Progress = lambda *_: None
) -> tuple[History | None, tuple[str, ...]]:
    """Give the history, or None if no change can be used, with notes on what was left out."""
    timed = sorted(((one.time, one) for one in labelled if one.time), key=lambda item: item[0])
    snapshots = _snapshots([time for time, _ in timed])
    in_order: list[tuple[datetime | None, LabelledChange]] = [
        *zip(snapshots, (one for _, one in timed), strict=True),
        *((None, one) for one in labelled if not one.time),
    ]
    builder, done = _HistoryBuilder(connection), count(1)
    for at, items in groupby(in_order, key=lambda item: item[0]):
        view, changes = _View(connection, at), [one for _, one in items]
        view.subgraph.survey(*{builder.origin_of(one.change) or "" for one in changes} - {""})
        for one in changes:
            builder.add(view, one)
            progress("Describing changes", next(done), len(labelled))
    return builder.history(), builder.notes()


class _Asset(NamedTuple):
    type: int
    nodes: Sequence[str]


class _View:
    """The graph at one time."""

    def __init__(self, connection: Connection, at: datetime | None) -> None:
        self.subgraph = DownstreamSubgraph(stored_graph(connection, at), connection)
        self._rules, self._describer = Rules(self.subgraph), FeatureExtractor(self.subgraph)
        self.assets = cache(self._assets)

    def describe(self, origin: str, change: Change, number: int) -> tuple[Samples, list[str]]:
        self.subgraph.survey(origin)
        spread = self._rules.spread(origin, direct_effects(self.subgraph, origin, change)[0])
        return self._describer.describe(change, spread, number), list(spread.hits)

    def _assets(self, origin: str) -> dict[str, _Asset]:
        """Index the descendants by name and by id."""
        (datasets, pipelines), found = self.subgraph.descendants(origin), {}
        for job, written in pipelines.items():
            found[job.name] = found[job.id] = _Asset(ASSET_TYPES.index("pipeline"), written)
        for node in datasets:
            dataset = self.subgraph.tables[node].dataset
            found[dataset.name] = found[node] = _Asset(ASSET_TYPES.index(dataset.kind), [node])
        return found


class _HistoryBuilder:
    def __init__(self, connection: Connection) -> None:
        self._graph = stored_graph(connection)
        self._id = cache(self._find_or_none)
        self._parts: list[tuple[Samples, Array, Array]] = []
        self._changes: list[tuple[int, int, int, float]] = []
        self._nodes = self._pairs = 0
        self._left_out: list[str] = []
        self._unscored: Counter[str] = Counter()

    def origin_of(self, change: Change) -> str | None:
        return self._id(change.dataset, change.namespace)

    def add(self, view: _View, labelled: LabelledChange) -> None:
        change, number = labelled.change, len(self._changes)
        try:
            origin = self.origin_of(change) or self._find(change.dataset, change.namespace)
            samples, nodes = view.describe(origin, change, number)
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
                samples.labels[reached[0]] = affected
            pairs.append((number, asset.type, affected))
        if not pairs:
            self._left_out.append(f"no outcome is of anything then made from {change.dataset}")
            return
        # To its readers, a column that is renamed is one that is dropped.
        kind = ChangeKind.DROP if change.kind is ChangeKind.RENAME else change.kind
        group = key_of(origin, (change.column or "").lower(), kind)
        time = labelled.time.timestamp() if labelled.time else np.nan
        key = key_of(id_of(change, labelled.time))
        self._changes.append((key, group, CHANGE_KINDS.index(change.kind), time))
        rows = np.array(members, np.int32).reshape(-1, 2)
        self._parts.append((samples, np.array(pairs, PAIR), rows))
        self._nodes, self._pairs = self._nodes + len(nodes), self._pairs + len(pairs)

    def _labelled_assets(
        self, assets: dict[str, _Asset], labelled: LabelledChange
    ) -> Iterator[tuple[_Asset, bool]]:
        for name, outcome in labelled.outcomes.items():
            if asset := assets.get(name) or assets.get(self._id(name, None) or ""):
                yield asset, outcome is not Outcome.UNAFFECTED
            elif outcome is not Outcome.UNAFFECTED and name != labelled.change.dataset:
                self._unscored[name] += 1

    def _find_or_none(self, name: str, namespace: str | None) -> str | None:
        try:
            return self._find(name, namespace)
        except (UnknownNameError, AmbiguousNameError):
            return None

    def _find(self, name: str, namespace: str | None) -> str:
        return self._graph.find(name, namespace, "dataset").id

    def notes(self) -> tuple[str, ...]:
        notes = []
        if left_out := self._left_out:
            notes.append(f"Changes left out: {len(left_out):,}. The first: {left_out[0]}")
        if self._unscored:
            names = ", ".join(name for name, _ in self._unscored.most_common(3))
            notes.append(
                f"Outcomes not scored, since no lineage leads from the change to what was "
                f"affected: {self._unscored.total():,}. The commonest: {names}."
            )
        return tuple(notes)

    def history(self) -> History | None:
        if not self._parts:
            return None
        samples, pairs, members = zip(*self._parts, strict=True)
        changes = np.array(self._changes, CHANGE)
        return History(joined(samples), changes, np.concatenate(pairs), np.concatenate(members))


def _snapshots(times: list[datetime]) -> list[datetime]:
    """Choose when to read the graph for each change. In a long history, neighbours share a time."""
    together = 1 if len(set(times)) <= MAX_EXACT_TIMES else -(-len(times) // SNAPSHOTS)
    return [times[place - place % together] - JUST_BEFORE for place in range(len(times))]
