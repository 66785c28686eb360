"""Extract the features of labelled changes, each from what was known just before it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import count, groupby

import numpy as np

from downriver.impact.edit_odds import USUALLY
from downriver.impact.features import UNKNOWN, Array, FeatureExtractor, Samples, joined, key_of
from downriver.impact.subgraph import DownstreamSubgraph
from downriver.lineage.graph import stored_graph
from downriver.model.changes import ChangeKind, LabelledChange, Outcome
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
Assets = dict[str, tuple[str, list[str]]]
"""A dataset's descendants by name and by id, each with its type and its nodes."""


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
        changes = [one for _, one in items]
        origins = {builder.dataset_id(one.change.dataset, one.change.namespace) for one in changes}
        subgraph = DownstreamSubgraph(stored_graph(connection, at).with_seldom_inputs, connection)
        subgraph.survey(*origins - {""})
        extractor, assets_of = FeatureExtractor(subgraph), cache(partial(_assets, subgraph))
        for one in changes:
            builder.add(one, extractor, assets_of)
            progress("Describing changes", next(done), len(labelled))
    return builder.history(), builder.notes()


def _assets(subgraph: DownstreamSubgraph, origin: str) -> Assets:
    (datasets, pipelines), found = subgraph.descendants(origin), {}
    for job, written in pipelines.items():
        found[job.name] = found[job.id] = "pipeline", written
    for node in datasets:
        dataset = subgraph.tables[node].dataset
        found[dataset.name] = found[node] = dataset.kind, [node]
    return found


class _HistoryBuilder:
    def __init__(self, connection: Connection) -> None:
        self._find = stored_graph(connection).find
        self.dataset_id = cache(self._look_up)
        self._parts: list[tuple[Samples, Array, Array]] = []
        self._changes: list[tuple[int, int, int, float]] = []
        self._nodes = self._pairs = 0
        self._left_out: list[str] = []
        self._unscored: Counter[str] = Counter()

    def add(
        self,
        labelled: LabelledChange,
        extractor: FeatureExtractor,
        assets_of: Callable[[str], Assets],
    ) -> None:
        change, number = labelled.change, len(self._changes)
        try:
            name = change.dataset, change.namespace
            origin = self.dataset_id(*name) or self._find(*name, "dataset").id
            samples, spread = extractor.describe(origin, change, number)
        except (UnknownNameError, AmbiguousNameError) as error:
            self._left_out.append(str(error).partition("\n")[0])
            return
        place, assets = {node: index for index, node in enumerate(spread.hits)}, assets_of(origin)
        pairs: list[tuple[int, int, bool]] = []
        members = []
        for named, outcome in labelled.outcomes.items():
            affected = outcome is not Outcome.UNAFFECTED
            if asset := assets.get(named) or assets.get(self.dataset_id(named, None)):
                asset_type, nodes = asset
                reached = [place[node] for node in nodes if node in place]
                members += [(self._pairs + len(pairs), self._nodes + node) for node in reached]
                if reached and asset_type != "pipeline":
                    samples.labels[reached[0]] = affected
                pairs.append((number, ASSET_TYPES.index(asset_type), affected))
            elif affected and named != change.dataset:
                self._unscored[named] += 1
        if not pairs:
            self._left_out.append(f"no outcome is of anything then made from {change.dataset}")
            return
        if max(spread.direct.odds.values(), default=1.0) < USUALLY and not any(p[2] for p in pairs):
            # The edit most likely changed no value, which says nothing of how changes spread.
            samples.labels[1:] = UNKNOWN
        # To its readers, a column that is renamed is one that is dropped.
        kind = ChangeKind.DROP if change.kind is ChangeKind.RENAME else change.kind
        group = key_of(origin, (change.column or "").lower(), kind)
        time = labelled.time.timestamp() if labelled.time else np.nan
        key = key_of(id_of(change, labelled.time))
        self._changes.append((key, group, CHANGE_KINDS.index(change.kind), time))
        rows = np.array(members, np.int32).reshape(-1, 2)
        self._parts.append((samples, np.array(pairs, PAIR), rows))
        self._nodes, self._pairs = self._nodes + len(place), self._pairs + len(pairs)

    def _look_up(self, name: str, namespace: str | None) -> str:
        """Give a dataset's id, or an empty text if the name is not that of just one."""
        try:
            return self._find(name, namespace, "dataset").id
        except (UnknownNameError, AmbiguousNameError):
            return ""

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
