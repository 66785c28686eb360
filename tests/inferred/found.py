"""What a run of inference might find, so that the graph can be tested without the engine."""

from downriver.model.inference import (
    Inference,
    InferredColumnEdge,
    InferredTableEdge,
    Redundancy,
    ScannedColumn,
    ScannedTable,
)
from downriver.model.names import Name
from downriver.model.roles import Role
from downriver.sources.inferences import End, InferenceRun, events_of
from tests.support.events import day


def flow(source, target, *, directed=True, confidence=0.9, **columns):
    """Each target column is a copy of the source column that it is given."""
    ends = f"d.{source}", f"d.{target}"
    edges = [
        InferredColumnEdge(
            *(f"{ends[0]}.{old}", f"{ends[1]}.{new}", ends[0], old, ends[1], new),
            *(Role.IDENTITY, old, 0.98, 100, confidence, directed, "because"),
        )
        for new, old in (columns or {"y": "x"}).items()
    ]
    return InferredTableEdge(*ends, directed, "because", confidence, 1.0), edges


def finding(*flows, on=0, gone=()):
    """The events of a run on that day, which no longer finds the pairs that are `gone`."""
    names = {end[2:] for edge, _ in flows for end in (edge.source, edge.target)}
    columns = tuple(ScannedColumn(name, "text") for name in "xyz")
    scanned = tuple(
        ScannedTable(f"d.{name}", "d", "db", name, columns, 100, 100, 1000)
        for name in sorted(names.union(*gone))
    )
    tables = tuple(edge for edge, _ in flows)
    edges = tuple(edge for _, own in flows for edge in own)
    look = InferenceRun(
        Inference(scanned, {}, (), tables, edges, Redundancy(), ()), {"d": "here"}, day(on)
    )
    earlier = [[End(Name("db", name), f"d.{name}", "here") for name in pair] for pair in gone]
    return [reading.event for reading in events_of(look, earlier)]
