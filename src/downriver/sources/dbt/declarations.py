"""What a manifest declares: a job for each model and exposure, and what is known of each table."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from downriver.model.events import Document, Facets
from downriver.model.facets import Gaps, Schema, SchemaField
from downriver.model.names import Name, has_suffix, id_of
from downriver.sources.base import SourceItem, notice
from downriver.sources.dbt.artifacts import Artifact
from downriver.sources.dbt.formats import Catalog, CatalogTable, Relation, convert_each
from downriver.sources.dbt.ledger import JOB, Ledger
from downriver.sources.dbt.project import BUILDER, OWN_NAMESPACE, Project, ownership, resource_type
from downriver.sources.events import stated

# MERGED sources.dbt.declarations

NOT_COMPILED = "no column lineage: the manifest holds no compiled SQL; `dbt compile` adds it"
NOT_SQL = "no column lineage: the model is not written in SQL"
AN_INSTANT = timedelta(microseconds=1)
DELETED: Facets = {
    "documentation": {"description": "", "_deleted": True},
    "ownership": {"_deleted": True},
}


class Declarations:
    def __init__(self, project: Project, ledger: Ledger, label: str, time: datetime) -> None:
        self._project = project
        self._ledger = ledger
        self._label = label
        self._time = time

    def read(self) -> Iterator[SourceItem]:
        project, ledger = self._project, self._ledger
        exposures = [key for key in project.nodes if resource_type(key) == "exposure"]
        listed = {JOB + project.job(key).name for key in project.built}
        listed |= {JOB + key for key in exposures}
        # A node that could not be read has not been removed.
        removed = {} if project.rejections else ledger.removed(listed, self._time)
        for key in project.built:
            yield from self._declare_model(key)
        for key in exposures:
            yield from self._declare_exposure(key)
        for key, table in project.tables.items():
            yield from self._describe(key, table)
        for topic, time in removed.items():
            yield from self._withdraw(topic, time)
        yield from self._explain_missing_columns()

    def _declare_model(self, key: str) -> Iterator[SourceItem]:
        """dbt compiles only what is selected, so SQL stands while its file and inputs do."""
        project, time = self._project, self._time
        job, inputs, sql = project.job(key), project.inputs(key), project.sql(key)
        topic, wiring = JOB + job.name, id_of(inputs)
        gap = None if sql else self._gap(key)
        said = self._ledger.said.get(topic)
        stated_checksum = project.nodes[key].checksum
        checksum = id_of(stated_checksum) if stated_checksum else ""
        is_as_said = said and said.wiring == wiring and said.checksum in ("", checksum)
        confirmed = max(time, said.confirmed) if said else time
        if said and said.compiled and gap == NOT_COMPILED:
            if is_as_said or time < confirmed:
                said.confirmed = confirmed
                return
        elif said and sql and not said.compiled and is_as_said:
            # However old, it must come after the declaration that lacked it.
            time = max(confirmed, said.since + AN_INSTANT)
        facets = project.job_facets(key, sql) | stated(Gaps([gap]) if gap else None)
        output = BUILDER.dataset(project.tables[key])
        event = BUILDER.job_event(time, job, facets, _datasets(inputs), [output])
        yield from self._tell(key, topic, event, time)
        if time >= confirmed:
            said = self._ledger.said[topic]
            said.wiring, said.compiled, said.confirmed = wiring, sql is not None, confirmed
            said.checksum = checksum

    def _gap(self, key: str) -> str | None:
        if resource_type(key) == "seed":
            return None
        return NOT_COMPILED if self._project.nodes[key].language in (None, "sql") else NOT_SQL

    def _declare_exposure(self, key: str) -> Iterator[SourceItem]:
        project = self._project
        name = Name(OWN_NAMESPACE, key.partition(".")[2])
        kind = "MODEL" if project.nodes[key].type == "ml" else "DASHBOARD"
        output = BUILDER.dataset(name, {"datasetType": {"datasetType": kind}})
        job, inputs = Name(project.namespace, key), _datasets(project.inputs(key))
        event = BUILDER.job_event(self._time, job, project.job_facets(key), inputs, [output])
        yield from self._tell(key, JOB + key, event, self._time)
        yield from self._describe(key, name)

    def _describe(self, key: str, name: Name) -> Iterator[SourceItem]:
        """Takes back only what dbt itself once said: another source may know the rest."""
        facets: Facets = {}
        if description := (self._project.nodes[key].description or "").strip():
            facets["documentation"] = {"description": description}
        if owners := self._project.owners(key):
            facets["ownership"] = ownership(owners)
        given = self._ledger.described.get(key, {})
        deleted = {facet: DELETED[facet] for facet, since in given.items() if since < self._time}
        if facets or deleted:
            firsts = {facet: min(given.get(facet, self._time), self._time) for facet in facets}
            self._ledger.described[key] = given | firsts
            event = BUILDER.dataset_event(self._time, BUILDER.dataset(name, deleted | facets))
            yield from self._tell(key, f"about {key} {name.name}", event, self._time)

    def _withdraw(self, topic: str, time: datetime) -> Iterator[SourceItem]:
        if self._ledger.said[topic].confirmed < time:
            job = Name(self._project.namespace, topic.removeprefix(JOB))
            yield from self._tell(job.name, topic, BUILDER.withdrawal(time, job), time)
            self._ledger.said[topic].withdrawn = True

    def _explain_missing_columns(self) -> Iterator[SourceItem]:
        project = self._project
        missing = [
            key
            for key in project.built
            if self._gap(key) == NOT_COMPILED
            and not project.sql(key)
            and not self._ledger.said[JOB + project.job(key).name].compiled
        ]
        if missing:
            some = f"{len(missing):,} of the models" if missing[1:] else missing[0]
            reason = f"only table lineage for {some}, for want of compiled SQL: run `dbt compile`"
            yield notice(self._label, reason)

    def _tell(self, key: str, topic: str, event: Document, time: datetime) -> Iterator[SourceItem]:
        return self._ledger.tell(f"{self._label}: {key}", topic, event, time)


def _datasets(names: list[Name]) -> list[Document]:
    return [BUILDER.dataset(name) for name in names]


# MERGED sources.dbt.schemas
# The columns of each table, as `dbt docs generate` found them in the warehouse.

ELSEWHERE = "passed over in part: it describes the tables of another target than its manifest does"


def read_schemas(
    catalog: Artifact[Catalog], project: Project, ledger: Ledger
) -> Iterator[SourceItem]:
    content = catalog.load()
    tables, rejections = convert_each(content.nodes | content.sources, CatalogTable, catalog.label)
    yield from rejections
    for key, table in tables.items():
        name = project.tables.get(key)
        if name is None or not table.columns:
            continue
        if not has_suffix(_dotted(table.metadata), name.name.lower()):
            yield notice(catalog.label, ELSEWHERE)
            continue
        columns = sorted(table.columns.values(), key=lambda column: column.index)
        schema = Schema([SchemaField(column.name, column.type) for column in columns])
        event = BUILDER.dataset_event(catalog.time, BUILDER.dataset(name, stated(schema)))
        yield from ledger.tell(
            f"{catalog.label}: {key}", f"schema {name.name}", event, catalog.time
        )


def _dotted(relation: Relation) -> str:
    return ".".join(filter(None, (relation.database, relation.schema, relation.name))).lower()
