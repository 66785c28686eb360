"""The lineage graph that a pipeline would have once its new version is deployed."""

from collections.abc import Iterator
from datetime import UTC, datetime

from downriver.impact.diff.comparison import Comparison
from downriver.lineage.graph import LineageGraph
from downriver.lineage.memory import memory_graph
from downriver.model.events import Document, Facets
from downriver.model.names import Name
from downriver.sources.events import EventBuilder
from downriver.sources.ledger import code_facets, kind_facets

BUILDER = EventBuilder("draft")


def draft_graph(comparison: Comparison) -> LineageGraph:
    """Build the part that the model needs: the tables that may change, and the ways to them."""
    return memory_graph(_events(comparison))


def _events(comparison: Comparison) -> Iterator[Document]:
    now, effects = datetime.now(UTC), comparison.effects

    def dataset(name: Name, facets: Facets) -> Document:
        table = comparison.views.now(name.name.lower())
        fields = [{"name": column.name, "type": column.type} for column in table.columns.values()]
        return BUILDER.dataset(
            name, facets | ({} if table.stars else {"schema": {"fields": fields}})
        )

    open_ones = [table for table, effect in effects.items() if effect.is_to_rank]
    unreached = comparison.new.definitions.keys() - effects.keys()
    for table in comparison.new.upstream_first(open_ones, but=unreached):
        found = comparison.new.definitions[table]
        code = code_facets(found, found.target.namespace)
        inputs = [dataset(name, {}) for name in found.inputs]
        output = dataset(found.target, kind_facets(found))
        yield BUILDER.job_event(now, found.target, code, inputs, [output])
