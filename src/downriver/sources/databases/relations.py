"""Tables as Dataset events, views as declared jobs, and the end of those that have vanished."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from downriver.model.events import Facets
from downriver.model.facets import DatasetType, Documentation, Lifecycle, Schema, Sql, SqlContext
from downriver.model.names import Name
from downriver.sources.building import EventBuilder, stated
from downriver.sources.databases.resolution import Schemas
from downriver.sources.databases.snapshots import Relation, Snapshot
from downriver.sources.source import Found
from downriver.sources.statements import job_writing

Listing = dict[str, bool]
"""The names of relations, each with whether it is a view."""

# A counter's statement ran before the poll, so it must not bring back what the poll found gone.
AFTER_STATEMENTS = timedelta(milliseconds=1)


class RelationEvents:
    def __init__(self, snapshot: Snapshot, label: str, earlier: Mapping[str, bool]) -> None:
        self._snapshot = snapshot
        self._label = label
        self._earlier = earlier
        self._builder = EventBuilder(f"{snapshot.dialect}-catalog")
        self._time = snapshot.time + AFTER_STATEMENTS
        unlisted = earlier.keys() - snapshot.relations.keys()
        self.listing: Listing = {
            **{name: earlier[name] for name in unlisted if snapshot.is_hidden(name)},
            **{name: relation.is_view for name, relation in snapshot.relations.items()},
        }

    def __iter__(self) -> Iterator[Found]:
        schemas = Schemas(self._snapshot)
        for relation in self._snapshot.relations.values():
            if relation.columns or relation.name not in self._earlier:
                yield self._dataset(relation.name, _facets(relation))
            if relation.definition:
                yield self._view(relation, relation.definition, schemas)
        # Date-suffixed views share one job, which stands while any of them does.
        standing = {self._job(name) for name, is_view in self.listing.items() if is_view}
        for name, was_view in self._earlier.items():
            if was_view and self._job(name) not in standing:
                withdrawal = self._builder.withdrawal(self._time, self._job(name))
                yield self._found("view", name, withdrawal)
            if name not in self.listing:
                yield self._dataset(name, stated(Lifecycle("DROP")))

    def _dataset(self, name: str, facets: Facets) -> Found:
        dataset = self._builder.dataset(Name(self._snapshot.namespace, name), facets)
        return self._found("relation", name, self._builder.dataset_event(self._time, dataset))

    def _view(self, view: Relation, definition: str, schemas: Schemas) -> Found:
        snapshot = self._snapshot
        # Only DuckDB keeps names as they were written, and looks for them in several schemas.
        is_open = snapshot.dialect == "duckdb"
        path = schemas.search_path(definition, view.schema) if is_open else [view.schema]
        several = path if len(path) > 1 else []
        context = SqlContext(snapshot.namespace, snapshot.database, path[0], search_path=several)
        facets = stated(Sql(definition, snapshot.dialect), context)
        event = self._builder.job_event(self._time, self._job(view.name), facets)
        return self._found("view", view.name, event)

    def _job(self, view: str) -> Name:
        return job_writing(view, self._snapshot.namespace)

    def _found(self, aspect: str, name: str, event: object) -> Found:
        return Found(f"{self._label}: {name}", event, f"{aspect} {self._snapshot.namespace} {name}")


def _facets(relation: Relation) -> Facets:
    return stated(
        DatasetType("VIEW" if relation.is_view else "TABLE"),
        Schema(list(relation.columns)) if relation.columns else None,
        Documentation(relation.description) if relation.description else None,
    )
