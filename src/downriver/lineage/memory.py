"""The graph in memory, built from events with no store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise

import msgspec

from downriver.lineage.graph import LineageGraph
from downriver.lineage.projection import Resolver, choose_schemas, mentions_in, merged_nodes
from downriver.lineage.signatures import Signature, signature_of, sql_of
from downriver.model.events import Document, Event, read_event
from downriver.model.facets import Behaviour, Statement, read_facet
from downriver.model.graph import (
    MAX_RESOLUTIONS,
    Access,
    BundleRecord,
    Columns,
    Direction,
    EdgeRecord,
    Fact,
    FactRecord,
    GapRecord,
    JobActivity,
    JobVersion,
    Projected,
    ReadingRecord,
    SchemaRecord,
    Sightings,
    Sort,
    Spelling,
    WriteRecord,
    total,
)
from downriver.model.inference import Verdict
from downriver.model.lineage import Evidence, Usage, grouped
from downriver.model.names import Identities, Name, dataset_id, leaf_of
from downriver.model.profiles import DURATION
from downriver.model.runs import Run, RunState, assemble_run, event_order, run_starts


def memory_graph(documents: Iterable[Document]) -> LineageGraph:
    """Build the graph that a new store would have after taking these OpenLineage events.

    Nothing is scrubbed, and a run that two sources report counts twice.
    """
    return LineageGraph(MemoryRecords(sorted(map(read_event, documents), key=event_order)))


class MemoryRecords:
    """The `GraphRecords` of some events, which are given in order."""

    at: datetime | None = None

    def __init__(self, events: Sequence[Event]) -> None:
        identities = Identities({})
        self._mentions = mentions_in(events, identities)
        self._signatures: dict[str, Signature] = {}
        self._job_of: dict[str, str | None] = {}
        self._runs: defaultdict[str, list[Run]] = defaultdict(list)
        """By signature, latest first."""
        for run in sorted(_runs_of(events), key=lambda run: run.last_seen, reverse=True):
            job_id = identities.job_id(run.job) if run.job else None
            if found := signature_of(run, job_id, sql_of(run)):
                self._signatures[found[0]], self._job_of[found[0]] = found[1], job_id
                self._runs[found[0]].append(run)
        self._seen = {key: total(map(_sighting, runs)) for key, runs in self._runs.items()}
        self._of_job = grouped((job or "", key) for key, job in self._job_of.items())
        self._merged = merged_nodes(self._mentions.symlinks)
        self._projected: dict[str, Projected] = {}
        self._schemas: dict[str, Columns] = {}
        self._current: dict[str, str | None] = {}
        stale = set(self._signatures)
        for _ in range(MAX_RESOLUTIONS):
            resolver = Resolver(self, identities)
            pending = {key: one for key, one in reversed(self._signatures.items()) if key in stale}
            self._projected |= resolver.resolve(pending)
            self._index()
            self._current, made_up = choose_schemas(self, self._spellings)
            self._schemas |= made_up
            if not (stale := resolver.outdated(self._projected)):
                break

    def _index(self) -> None:
        every = self._projected.items()
        used = {spelling for _, projected in every for spelling in projected.spellings}
        used.update(self._mentions.parts, *(link[:2] for link in self._mentions.symlinks))
        placed = (one._replace(node=self._node(one.dataset_id)) for one in used)
        self._spellings = grouped((one.node, one) for one in placed)
        self._accesses = grouped(
            (self._node(one.dataset_id), (key, one)) for key, p in every for one in p.accesses
        )
        self._schemas |= {key: columns for _, p in every for key, columns in p.schemas.items()}
        edges = [
            EdgeRecord(*self._head(key), evidence, known, links, *nodes, source, target)
            for key, projected in every
            for source, target, evidence, known, links in projected.edges
            for nodes in [(self._node(source), self._node(target))]
        ]
        self._out = grouped((edge.source, edge) for edge in edges)
        self._into = grouped((edge.target, edge) for edge in edges)
        self._bundles: dict[str, BundleRecord] = {}
        for key, projected in every:
            for bundle, sources, targets, evidence in projected.bundles:
                new: BundleRecord = [*map(self._node, sources)], [*map(self._node, targets)], []
                *_, records = self._bundles.setdefault(bundle, new)
                records.append(EdgeRecord(*self._head(key), evidence))
        self.has_bundles = bool(self._bundles)
        self.has_gaps = any(projected.gaps for _, projected in every)

    def nodes(self, limit: int | None = None) -> list[str]:
        return list(self._spellings)[:limit]

    def seen_by_then(self, nodes: Iterable[str]) -> set[str]:
        return set(nodes)

    def edges(
        self, nodes: Collection[str] | None, direction: Direction, *, inferred: bool = False
    ) -> list[EdgeRecord]:
        by_node = self._out if direction == "downstream" else self._into
        near = (e for node in (by_node if nodes is None else nodes) for e in by_node.get(node, ()))
        return [edge for edge in near if (edge.evidence == Evidence.INFERRED) == inferred]

    def bundles(self, nodes: set[str], but: set[str]) -> dict[str, BundleRecord]:
        unread = {key: self._bundles[key] for key in self._bundles.keys() - but}
        return {key: one for key, one in unread.items() if not nodes.isdisjoint(one[0] + one[1])}

    def gaps(self, keys: set[str] | None) -> list[GapRecord]:
        return [
            (self._seen[key], self._job_of[key], one.gaps)
            for key, one in self._projected.items()
            if keys is None or self._job_of[key] in keys or any(keys & g.leaves for g in one.gaps)
        ]

    def verdicts(self) -> dict[str, Verdict]:
        return {}

    def activity(self, job_ids: Collection[str]) -> dict[str, JobActivity]:
        found = {}
        for job_id in self._of_job.keys() & job_ids:
            every = [self._seen[key] for key in self._of_job[job_id]]
            declared = max((seen.last for seen in every if seen.ever_declared), default=None)
            found[job_id] = JobActivity(total(every).first, total(every).last, declared)
        return found

    def completions(self, job_id: str, limit: int) -> list[datetime]:
        runs = (run for key in self._of_job[job_id] for run in self._runs[key])
        times = [run.last_seen for run in runs if run.state is RunState.COMPLETED]
        return sorted(times, reverse=True)[:limit]

    def versions(self, job_id: str) -> list[JobVersion]:
        return [
            JobVersion(self._seen[key], bool(signature.script and not signature.reading), targets)
            for key in self._of_job[job_id]
            for signature in [self._signatures[key]]
            for targets in [{self._node(edge[1]) for edge in self._projected[key].edges}]
        ]

    def last_drops(self, nodes: Collection[str]) -> dict[str, datetime]:
        drops = ((node, self._runs_that(Access.DROP, node)) for node in nodes)
        return {node: runs[0].last_seen for node, runs in drops if runs}

    def is_seen_after(self, node: str, drop: datetime) -> bool:
        happened = (RunState.RUNNING, RunState.COMPLETED)
        writes, reads = self._runs_that(Access.WRITE, node), self._runs_that(Access.READ, node)
        times = [run.last_seen for run in writes if run.state in happened or not run.job]
        times += [run.first_seen for run in reads if run.state is RunState.COMPLETED]
        return any(time > drop for time in times)

    def accesses_of_job(self, job_id: str) -> set[tuple[str, str]]:
        own = (self._projected[key] for key in self._of_job.get(job_id, ()))
        return {(self._node(a.dataset_id), a.access) for one in own for a in one.accesses}

    def spellings(self, nodes: Iterable[str]) -> list[Spelling]:
        return [spelling for node in nodes for spelling in self._spellings.get(node, ())]

    def job_names(self, job_ids: Iterable[str]) -> dict[str, Name]:
        return {key: self._mentions.jobs[key] for key in job_ids if key in self._mentions.jobs}

    def named(self, sort: Sort, leaf: str | None) -> list[tuple[str, Name]]:
        used = self.spellings(self._spellings)
        names = [(one.node, one.name) for one in used] + [(one.node, one.identity) for one in used]
        every = names if sort == "dataset" else self._mentions.jobs.items()
        return [(key, name) for key, name in every if leaf in (None, leaf_of(name.name))]

    def resolve_ids(self, sort: Sort, ids: Iterable[str]) -> dict[str, str]:
        known = {k if sort == "job" else dataset_id(name): k for k, name in self.named(sort, None)}
        return {key: known[key] for key in ids if key in known}

    def facts(self, sort: Sort, ids: Iterable[str] | None, *wanted: Fact) -> list[FactRecord]:
        owners = None if ids is None else set(ids)
        said = (fact for fact in self._mentions.facts if fact.fact in wanted)
        placed = (fact._replace(owner_id=self._node(fact.owner_id)) for fact in said)
        own = (fact for fact in placed if owners is None or fact.owner_id in owners)
        return sorted(own, key=lambda fact: fact[:4])

    def schemas(self, schema_ids: Iterable[str]) -> dict[str, Columns]:
        return {key: self._schemas[key] for key in schema_ids}

    def current_schemas(self, dataset_ids: Iterable[str]) -> dict[str, Columns]:
        chosen = {key: self._current.get(self._node(key)) for key in dataset_ids}
        return {key: self._schemas[schema_id] for key, schema_id in chosen.items() if schema_id}

    def schema_records(self, nodes: Iterable[str]) -> list[SchemaRecord]:
        return [
            SchemaRecord(seen.first, key, seen.last, node, access, is_stated, schema_id)
            for node in nodes
            for key, (_, _, access, schema_id, is_stated) in self._accesses.get(node, ())
            for seen in [self._seen[key]]
            if schema_id
        ]

    def input_schemas(self, signature_id: str) -> dict[str, str | None]:
        accesses = self._projected[signature_id].accesses
        read = (self._node(one.dataset_id) for one in accesses if one.access is Access.READ)
        return {node: self._current.get(node) for node in read}

    def recent_writes(self, nodes: Iterable[str], limit: int) -> dict[str, list[WriteRecord]]:
        return {n: list(map(_write, self._runs_that(Access.WRITE, n)[:limit])) for n in nodes}

    def usage(self, nodes: Collection[str]) -> list[Usage]:
        reads: Counter[str] = Counter()
        last: dict[str, datetime] = {}
        for key in {key for node in nodes for key, _ in self._accesses.get(node, ())}:
            only_reads = all(a.access is Access.READ for a in self._projected[key].accesses)
            for run in self._runs[key] if only_reads else ():
                if run.job and run.run_id:
                    statement = read_facet(run.run_facets, Statement) or Statement()
                    who = statement.user or run.job.name
                    reads[who] += statement.executions or 1
                    last[who] = max(run.last_seen, last.get(who, run.last_seen))
        usage = [Usage(who, count, last[who]) for who, count in reads.items()]
        return sorted(usage, key=lambda use: (-use.reads, use.user))

    def readings(self, nodes: Collection[str]) -> list[ReadingRecord]:
        found = grouped(
            ((key, job_id, node, _user_of(run)), _sighting(run))
            for node in nodes
            for key in {key for key, _ in self._accesses.get(node, ())}
            if (job_id := self._job_of[key])
            if all(one.access is Access.READ for one in self._projected[key].accesses)
            for run in self._runs[key]
        )
        return [ReadingRecord(total(seen), *which) for which, seen in found.items()]

    def signatures(self, signature_ids: Iterable[str]) -> dict[str, bytes]:
        return {key: msgspec.json.encode(self._signatures[key]) for key in signature_ids}

    def latest_run(self, signature_id: str) -> Run | None:
        return self._runs[signature_id][0]

    def run(self, run_key: str) -> Run | None:
        return next(run for its in self._runs.values() for run in its if str(id(run)) == run_key)

    def _node(self, dataset: str) -> str:
        return self._merged.get(dataset, dataset)

    def _head(self, key: str) -> tuple[Sightings, str, str | None, bool]:
        return self._seen[key], key, self._job_of[key], self._signatures[key].script is not None

    def _runs_that(self, access: Access, node: str) -> list[Run]:
        """List the runs that so access a node, latest first."""
        keys = (key for key, one in self._accesses.get(node, ()) if one.access is access)
        runs = (run for key in keys for run in self._runs[key])
        return sorted(runs, key=lambda run: run.last_seen, reverse=True)


def _user_of(run: Run) -> str | None:
    return (read_facet(run.run_facets, Statement) or Statement()).user


def _runs_of(events: Sequence[Event]) -> Iterator[Run]:
    keyed = (((e.job, e.run_id or n), e) for n, e in enumerate(events))
    for its in grouped(keyed).values():
        for start, end in pairwise([0, *run_starts(its), len(its)]):
            yield assemble_run(its[start:end])


def _sighting(run: Run) -> Sightings:
    return Sightings(run.first_seen, run.last_seen, 1, run.state is RunState.DECLARED)


def _write(run: Run) -> WriteRecord:
    measured = (run.ended - run.started).total_seconds() if run.started and run.ended else None
    stated = (read_facet(run.run_facets, Behaviour) or Behaviour()).metrics
    return WriteRecord(str(id(run)), run.state, run.last_seen, stated.get(DURATION, measured))
