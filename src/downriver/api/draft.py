"""The lineage graph that a pipeline would have once its new version is deployed."""

from collections.abc import Iterator
from datetime import UTC, datetime

from downriver.impact.diff.projects import Comparison
from downriver.lineage.graph import LineageGraph
from downriver.lineage.memory import memory_graph
from downriver.model.events import Document, Facets
from downriver.model.names import Name
from downriver.sources.events import EventBuilder
from downriver.sources.ledger import code_facets, kind_facets, ownership

BUILDER = EventBuilder("draft")


def draft_graph(comparison: Comparison) -> LineageGraph:
    return memory_graph(_draft_events(comparison))


def _draft_events(comparison: Comparison) -> Iterator[Document]:
    """Declare the part of the new version that is downstream of the harmful edits."""
    old, new, now = comparison.old, comparison.new, datetime.now(UTC)
    harmed = {edit.dataset.lower() for edit in comparison.edits if edit.change}
    names = {
        name.name.lower(): name
        for definition in (*old.definitions.values(), *new.definitions.values())
        for name in (*definition.inputs, definition.target)
    }

    def dataset(name: Name, facets: Facets) -> Document:
        return BUILDER.dataset(name, facets | _schema(comparison, name.name.lower()))

    for table in sorted(new.with_descendants(harmed) & names.keys()):
        if (found := new.definitions.get(table)) is None:
            yield BUILDER.dataset_event(now, dataset(names[table], {}))
            continue
        about = {"ownership": ownership(found.owners)} | kind_facets(found)
        code = code_facets(found, found.target.namespace)
        inputs = [dataset(name, {}) for name in found.inputs]
        yield BUILDER.job_event(now, found.target, code, inputs, [dataset(found.target, about)])


def _schema(comparison: Comparison, table: str) -> Facets:
    """Give a table's columns, with those that it loses, so that their readers are found."""
    versions = [v.tables[table] for v in (comparison.new, comparison.old) if table in v.tables]
    if not versions or any(version.stars for version in versions):
        return {}
    types = {name: term.type for version in versions for name, term in version.columns.items()}
    return {"schema": {"fields": [{"name": name, "type": type_} for name, type_ in types.items()]}}
