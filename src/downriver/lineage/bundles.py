"""Edges from each of many inputs to each of many outputs, kept as two lists and not as pairs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add

from sqlalchemy import Connection, false, func, null, select

from downriver.lineage.edges import Direction, EdgeRow
from downriver.lineage.validity import Currency, Sightings
from downriver.store.graph_tables import bundle_ends, bundles, datasets, signatures
from downriver.store.queries import select_in

# Each costs about 1 kB and 20 µs once it is spelled out.
MAX_EDGES = 250_000

ANY_BUNDLE = select(bundles.c.signature_id).limit(1)
ENDS = select(bundle_ends.c.bundle_id, bundle_ends.c.is_source, datasets.c.node_id).join(
    datasets, datasets.c.id == bundle_ends.c.dataset_id
)
ROWS = select(
    bundles,
    func.coalesce(signatures.c.credited_job_id, signatures.c.job_id).label("job_id"),
    false().label("columns_known"),
    null().label("links"),
    *signatures.c["first_seen", "last_seen", "sightings", "declared"],
).join(signatures, signatures.c.id == bundles.c.signature_id)
BUNDLED_TARGETS = (
    ROWS.with_only_columns(ROWS.selected_columns.job_id, datasets.c.node_id)
    .join(bundle_ends, (bundle_ends.c.bundle_id == bundles.c.bundle_id) & ~bundle_ends.c.is_source)
    .join(datasets, datasets.c.id == bundle_ends.c.dataset_id)
    .distinct()
)

Part = tuple[EdgeRow, Sightings]


@dataclass(eq=False)
class Bundle:
    """One job's edges from every source to every target, none of which has column lineage."""

    key: str
    job_id: str | None
    sources: Sequence[str]
    targets: Sequence[str]
    parts: list[Part] = field(default_factory=list)
    current: "Bundle | None" = None
    """The part of it that is current."""

    @cached_property
    def _near_ends(self) -> dict[Direction, set[str]]:
        return {"downstream": set(self.sources), "upstream": set(self.targets)}

    def among(self, nodes: Sequence[str], direction: Direction) -> list[str]:
        """Those of the nodes that it leads on from."""
        return [node for node in nodes if node in self._near_ends[direction]]

    def far(self, direction: Direction) -> Sequence[str]:
        return self.targets if direction == "downstream" else self.sources


class Bundles:
    """Reads each bundle once. Valid for one read transaction."""

    def __init__(
        self,
        connection: Connection,
        sighted: Callable[[Sequence[EdgeRow]], Iterator[Part]],
        currency: Currency,
        closed: Collection[str],
    ) -> None:
        self._closed = closed
        self._connection = connection
        self._sighted = sighted
        self._currency = currency
        self._read: dict[str, list[Bundle]] = {}
        self._asked: set[str] = set()
        self._at: defaultdict[tuple[str, Direction], list[Bundle]] = defaultdict(list)

    @cached_property
    def exist(self) -> bool:
        return self._connection.scalar(ANY_BUNDLE) is not None

    def all(self) -> list[Bundle]:
        self._load(set(self._connection.scalars(select(bundles.c.bundle_id))))
        return [bundle for found in self._read.values() for bundle in found]

    def at(self, nodes: Collection[str], direction: Direction) -> dict[Bundle, list[str]]:
        """Those that lead on from these nodes, current or not, each with the nodes that it has."""
        if not self.exist:
            return {}
        unasked = set(nodes) - self._asked
        self._asked |= unasked
        touching = select_in(self._connection, ENDS, datasets.c.node_id, unasked)
        self._load({row.bundle_id for row in touching})
        found: defaultdict[Bundle, list[str]] = defaultdict(list)
        for node in nodes:
            for bundle in self._at.get((node, direction), ()):
                found[bundle].append(node)
        return dict(sorted(found.items(), key=lambda item: item[0].key))

    def _load(self, ids: set[str]) -> None:
        ids = ids - self._read.keys()
        self._read |= {key: [] for key in ids}
        ends: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)
        for key, is_source, node in select_in(self._connection, ENDS, bundle_ends.c.bundle_id, ids):
            ends[key, is_source].add(node)
        parts: defaultdict[tuple[str, str | None], list[Part]] = defaultdict(list)
        for row, seen in self._sighted(select_in(self._connection, ROWS, bundles.c.bundle_id, ids)):
            parts[row.bundle_id, row.job_id].append((row, seen))
        for (key, job_id), every in parts.items():
            its_parts = _merged(every)
            sources, targets = sorted(ends[key, True]), sorted(ends[key, False])
            bundle = Bundle(f"{key} {job_id}", job_id, sources, targets, its_parts)
            bundle.current = self._current_part(bundle)
            self._read[key].append(bundle)
            for node in sources:
                self._at[node, "downstream"].append(bundle)
            for node in targets:
                self._at[node, "upstream"].append(bundle)

    def _current_part(self, bundle: Bundle) -> Bundle | None:
        currency, job_id = self._currency, bundle.job_id
        currency.prepare([*bundle.sources, *bundle.targets], [job_id or ""])
        seen = reduce(add, (seen for _, seen in bundle.parts))
        sources = [node for node in bundle.sources if not currency.is_dropped(node)]
        targets = [
            node
            for node in (bundle.targets if sources else ())
            if node not in self._closed and currency.is_current(sources[0], node, job_id, seen)
        ]
        return Bundle(bundle.key, job_id, sources, targets, bundle.parts) if targets else None


def _merged(parts: list[Part]) -> list[Part]:
    """One part for each kind of evidence, since a job may have a new signature every night."""
    by_evidence: defaultdict[str, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part[1].last, part[0].signature_id)):
        by_evidence[part[0].evidence].append(part)
    return [(its[-1][0], reduce(add, (seen for _, seen in its))) for its in by_evidence.values()]
