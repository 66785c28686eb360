"""Holding events to the classes that OpenLineage's own client generates from its schemas."""

from importlib import import_module
from pkgutil import iter_modules

import attr
import msgspec
from openlineage.client import event_v2, generated

from downriver.model.facets import OWN_FACETS
from downriver.sources.events import own_schema_id

FACETS = {
    kind.__name__: kind
    for module in iter_modules(generated.__path__)
    for kind in vars(import_module(f"{generated.__name__}.{module.name}")).values()
    if isinstance(kind, type) and attr.has(kind) and hasattr(kind, "_get_schema")
} | {own_schema_id(facet): facet for facet in OWN_FACETS}


def check_event(event):
    kind = getattr(event_v2, event["schemaURL"].rpartition("/")[2])
    assert event["schemaURL"] == kind._get_schema()
    assert event.keys() <= attr.fields_dict(kind).keys()
    msgspec.convert(event, kind)
    parts = [event.get(key) or {} for key in ("run", "job", "dataset")]
    for part in parts + event.get("inputs", []) + event.get("outputs", []):
        for section in ("facets", "inputFacets", "outputFacets"):
            for key, facet in part.get(section, {}).items():
                assert facet["_producer"]
                stated = FACETS[facet["_schemaURL"].rpartition("/")[2]]
                # Its items are unions of classes, which msgspec cannot tell apart.
                if key != "lineage":
                    msgspec.convert(facet, stated)
