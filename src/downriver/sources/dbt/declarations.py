"""Declare a manifest's jobs and tables. Manifests may come in any order: the latest stands."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import Struct, field

from downriver.model.definitions import Definition
from downriver.model.events import Document, Facets
from downriver.model.facets import Schema, SchemaField
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name, has_suffix, id_of
from downriver.model.times import EPOCH, is_future
from downriver.plugins.sources import SourceEvent, SourceItem, notice
from downriver.sources.dbt.artifacts import Artifact
from downriver.sources.dbt.formats import Catalog
from downriver.sources.dbt.project import BUILDER, COMPILE, NOT_COMPILED, Project
from downriver.sources.dbt.readers import Readers
from downriver.sources.dbt.targets import Production
from downriver.sources.events import stated
from downriver.sources.ledger import Ledger, is_later_version, kind_facets, ownership
from downriver.store.entries import digest_of

JOB = "job "
NOT_A_TABLE = re.compile(rf"{JOB}(?:exposure\.|\w+\.\w+:)")
AN_INSTANT = timedelta(microseconds=1)
OTHER_TARGET = "passed over in part: it describes the tables of another target than its manifest"
DELETED: Facets = {
    "documentation": {"description": "", "_deleted": True},
    "ownership": {"_deleted": True},
}


class Declared(Struct, array_like=True):
    """The latest event about a topic."""

    digest: bytes | None
    since: datetime
    confirmed: datetime
    """The time of the last artifact that gave the same."""
    inputs_digest: str = ""
    compiled: bool = False
    withdrawn: bool = False
    checksum: str = ""
    """For a model, a digest of its file."""


class ProjectState(Struct):
    """What a project's ledger keeps between ingests."""

    production: Production = field(default_factory=Production)
    declared: dict[str, Declared] = field(default_factory=dict, name="said")
    described: dict[str, dict[str, datetime]] = {}
    """When each node was first given each facet, so that one can be taken back."""
    counts_rows_since: datetime | None = None
    """When the adapter first said how many rows a new table has."""
    test_failures: dict[str, dict[datetime, bool]] = {}
    """For each test that has ever failed, when it began to (true) and when it passed again."""


@dataclass
class Declarations:
    """Turns a manifest, of this label and time, and its catalogs into job and dataset events."""

    project: Project
    ledger: Ledger[ProjectState]
    label: str
    time: datetime

    def of_manifest(self) -> Iterator[SourceItem]:
        project, declared = self.project, self.ledger.state.declared
        self._forget_future_dates()
        jobs = {key: project.job(key).name for key in project.upstream_first()}
        readers = Readers(project).for_the_graph()
        listed = {JOB + job for job in (*jobs.values(), *project.exposures, *readers)}
        # A node that could not be read has not been removed.
        removed = {} if project.rejections else self._removed(listed)
        uncompiled = []
        for key, job in jobs.items():
            model = project.definition(key)
            yield from self._declare_model(key, job, model)
            if _lacks_sql(model) and not declared[JOB + job].compiled:
                uncompiled.append(key)
        for key in project.exposures:
            exposure = project.definition(key)
            yield from self._declare(key, JOB + key, self._job_event(key, key, exposure, self.time))
            yield from self._describe(key, exposure.target)
        for job, reader in readers.items():
            yield from self._declare_model(reader.key or "", job, reader)
        for key, table in project.tables.items():
            yield from self._describe(key, table)
        for topic, time in removed.items():
            if declared[topic].confirmed < time:
                name = Name(project.namespace, topic.removeprefix(JOB))
                yield from self._in_order(topic, self.ledger.withdraw(topic, name, time, BUILDER))
                declared[topic].withdrawn = True
        if uncompiled:
            some = f"{len(uncompiled):,} of the models" if uncompiled[1:] else uncompiled[0]
            yield notice(self.label, f"only table lineage for {some}: {COMPILE} to add the SQL")

    def of_catalog(self, catalog: Artifact[Catalog]) -> Iterator[SourceItem]:
        """Declare each table's columns, as `dbt docs generate` found them in the warehouse."""
        tables, rejections = catalog.load().tables(catalog.label)
        yield from rejections
        for key, table in tables.items():
            name, found = self.project.tables.get(key), table.metadata
            if name is None or not table.columns:
                continue
            dotted = ".".join(filter(None, (found.database, found.schema, found.name)))
            if not has_suffix(dotted.lower(), name.name.lower()):
                yield notice(catalog.label, OTHER_TARGET)
                continue
            schema = Schema([SchemaField(*column) for column in table.types.items()])
            event = BUILDER.dataset_event(catalog.time, BUILDER.dataset(name, stated(schema)))
            where, topic = f"{catalog.label}: {key}", f"schema {name.name}"
            yield from self._in_order(topic, self.ledger.declare(where, topic, event))

    def _declare_model(self, key: str, job: str, model: Definition) -> Iterator[SourceEvent]:
        """Declare a model. dbt may compile only some, so old SQL stands until the model changes."""
        declared, time, inputs = self.ledger.state.declared, self.time, id_of(list(model.inputs))
        last = declared.get(JOB + job)
        is_same = last and last.inputs_digest == inputs and last.checksum in ("", model.checksum)
        confirmed = max(time, last.confirmed) if last else time
        if last and last.compiled and _lacks_sql(model) and (is_same or time < confirmed):
            last.confirmed = confirmed
            return
        if last and model.sql and not last.compiled and is_same:
            # However old, it must come after the declaration that lacked it.
            time = max(confirmed, last.since + AN_INSTANT)
        yield from self._declare(key, JOB + job, self._job_event(key, job, model, time))
        if time >= confirmed:
            last = declared[JOB + job]
            last.inputs_digest, last.checksum = inputs, model.checksum or ""
            last.compiled, last.confirmed = model.sql is not None, confirmed

    def _job_event(self, key: str, job: str, definition: Definition, time: datetime) -> Document:
        facets = self.project.job_facets(key, definition)
        outputs = [BUILDER.dataset(definition.target, kind_facets(definition))]
        if definition.kind is DatasetKind.CHECK:
            facets["jobType"]["jobType"], outputs = "TEST", []
            facets["ownership"] = ownership(definition.owners)
        inputs = [BUILDER.dataset(name) for name in definition.inputs]
        return BUILDER.job_event(time, Name(self.project.namespace, job), facets, inputs, outputs)

    def _describe(self, key: str, name: Name) -> Iterator[SourceEvent]:
        """Declare a description and owners. Delete only those that dbt itself once gave."""
        facets: Facets = {}
        if description := (self.project.nodes[key].description or "").strip():
            facets["documentation"] = {"description": description}
        if owners := self.project.owners(key):
            facets["ownership"] = ownership(owners)
        given = self.ledger.state.described.get(key, {})
        deleted = {facet: DELETED[facet] for facet, since in given.items() if since < self.time}
        if facets or deleted:
            firsts = {facet: min(given.get(facet, self.time), self.time) for facet in facets}
            self.ledger.state.described[key] = given | firsts
            event = BUILDER.dataset_event(self.time, BUILDER.dataset(name, deleted | facets))
            yield from self._declare(key, f"about {key} {name.name}", event)

    def _declare(self, key: str, topic: str, event: Document) -> Iterator[SourceEvent]:
        return self._in_order(topic, self.ledger.declare(f"{self.label}: {key}", topic, event))

    def _in_order(self, topic: str, item: SourceEvent) -> Iterator[SourceEvent]:
        """Let an artifact that comes late add history, but never replace what a later one said."""
        assert isinstance(item.event, dict)
        declared, time = self.ledger.state.declared, datetime.fromisoformat(item.event["eventTime"])
        last = declared.get(topic)
        if last is None or time >= last.confirmed:
            digest = digest_of(item.event | {"eventTime": None})
            since = last.since if last and last.digest == digest else time
            declared[topic] = Declared(digest, since, time)
            yield item
        elif time < last.since:
            yield replace(item, subject=f"{item.subject} earlier")

    def _removed(self, listed: Set[str]) -> dict[str, datetime]:
        """Find the jobs that this manifest, set beside the others, shows to be gone, and when."""
        manifests: defaultdict[datetime, set[str]] = defaultdict(set)
        for topic, last in self.ledger.state.declared.items():
            if topic.startswith(JOB) and not last.withdrawn and last.confirmed != self.time:
                manifests[last.confirmed].add(topic)
        gone: dict[str, datetime] = {}
        for then, jobs in sorted(manifests.items()):
            earlier, later = (jobs, listed) if then < self.time else (listed, jobs)
            tables = {topic for topic in earlier if not NOT_A_TABLE.match(topic)}
            if is_later_version(tables, later):
                gone = dict.fromkeys(earlier - later, max(then, self.time)) | gone
        return gone

    def _forget_future_dates(self) -> None:
        """Stop an artifact from the future, which the log sets aside, from outranking this one."""
        declared = self.ledger.state.declared
        doubted = {topic: last for topic, last in declared.items() if is_future(last.confirmed)}
        since = [last.since for last in doubted.values() if not is_future(last.since)]
        for topic, last in doubted.items():
            if is_future(last.since):
                last = declared[topic] = Declared(None, EPOCH, EPOCH)
            # One time for all, since `_removed` knows a manifest's jobs by it.
            last.confirmed = max(since, default=EPOCH)


def _lacks_sql(model: Definition) -> bool:
    return any(gap.reason == NOT_COMPILED for gap in model.gaps)
