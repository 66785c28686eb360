"""Edges from each of many inputs to each of many outputs, kept as two lists and not as pairs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from downriver.lineage.validity import Validity
from downriver.model.graph import Direction, EdgeRecord, GraphRecords, total
from downriver.model.lineage import grouped

# Each costs about 1 kB and 20 µs once it is listed.
MAX_EDGES = 250_000


@dataclass(eq=False)
class Bundle:
    """One job's edges from every source to every target, none of which has column lineage."""

    key: str
    job_id: str | None
    sources: Sequence[str]
    targets: Sequence[str]
    records: list[EdgeRecord]
    current: "Bundle | None" = None
    """The part of it that is current."""

    @cached_property
    def near(self) -> dict[Direction, set[str]]:
        return {"downstream": set(self.sources), "upstream": set(self.targets)}

    def far(self, direction: Direction) -> Sequence[str]:
        return self.targets if direction == "downstream" else self.sources


class Bundles:
    """The bundles of a graph, each read once when it is first needed."""

    def __init__(self, records: GraphRecords, validity: Validity, closed: Collection[str]) -> None:
        self._records = records
        self._validity = validity
        self._closed = closed
        self._read: set[str] = set()
        self._asked: set[str] = set()
        self._at: defaultdict[tuple[str, Direction], list[Bundle]] = defaultdict(list)

    def at(self, nodes: Collection[str], direction: Direction) -> dict[Bundle, list[str]]:
        """Find those that lead on from these nodes, current or not, each with its nodes."""
        if not self._records.has_bundles:
            return {}
        unread = self._records.bundles(set(nodes) - self._asked, but=self._read)
        self._asked.update(nodes)
        self._read.update(unread)
        for key, (read, written, records) in unread.items():
            sources, targets = sorted(set(read)), sorted(set(written))
            for job_id, own in grouped((record.job_id, record) for record in records).items():
                self._add(Bundle(f"{key} {job_id}", job_id, sources, targets, _merged(own)))
        found = grouped((b, node) for node in nodes for b in self._at.get((node, direction), ()))
        return dict(sorted(found.items(), key=lambda item: item[0].key))

    def _add(self, bundle: Bundle) -> None:
        validity, job_id = self._validity, bundle.job_id
        validity.prepare([*bundle.sources, *bundle.targets], [job_id])
        seen = total(record.seen for record in bundle.records)
        sources = [node for node in bundle.sources if node not in validity.dropped]
        targets = [
            node
            for node in (bundle.targets if sources else ())
            if node not in self._closed and validity.is_current(sources[0], node, job_id, seen)
        ]
        if targets:
            bundle.current = Bundle(bundle.key, job_id, sources, targets, bundle.records)
        for direction, nodes in bundle.near.items():
            for node in nodes:
                self._at[node, direction].append(bundle)


def _merged(records: list[EdgeRecord]) -> list[EdgeRecord]:
    """Keep one record for each kind of evidence, since a job may have a new signature nightly."""
    by_evidence = grouped((one.evidence, one) for one in sorted(records, key=lambda r: r.recency))
    return [its[-1]._replace(seen=total(one.seen for one in its)) for its in by_evidence.values()]
