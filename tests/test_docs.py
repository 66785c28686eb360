"""The docs cannot drift from the program. Run as a module, this writes those made from it."""

import json
import re

import msgspec
import pytest

from downriver.api.catalog import Catalog
from downriver.model.anomalies import AnomalyKind
from downriver.model.facets import OWN_FACETS
from downriver.server.routes import PREFIX, ROUTERS
from downriver.sources.events import own_schema_id
from tests.public.manual import PAGES, ROOT, page
from tests.public.reference import reference

BASE_FACET = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/BaseFacet"


def facet_schema(facet):
    (_,), definitions = msgspec.json.schema_components([facet])
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": own_schema_id(facet),
        "allOf": [{"$ref": BASE_FACET}, definitions.pop(facet.__name__)],
    }
    return json.loads(json.dumps(schema | ({"$defs": definitions} if definitions else {})))


def facet_path(facet):
    return ROOT / "docs/facets" / f"{facet.key}.json"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_everything_public_is_documented():
    everything = "".join(path.read_text() for path in PAGES)
    expected = [
        *((f"`{name}(", everything) for name in dir(Catalog) if name[0] != "_" and name != "close"),
        *((PREFIX + route.path, everything) for router in ROUTERS for route in router.routes),
        *((f"`{facet.key}`", everything) for facet in OWN_FACETS),
        *((f"`{kind}`", page("anomalies.md")) for kind in AnomalyKind),
    ]
    assert [words for words, text in expected if words not in text] == []


@pytest.mark.parametrize("facet", OWN_FACETS, ids=lambda facet: facet.key)
def test_the_published_facet_schemas_are_the_programs(facet):
    assert json.loads(facet_path(facet).read_text()) == facet_schema(facet)


def test_the_reference_is_the_programs():
    assert page("reference.md") == reference(), "run `python -m tests.test_docs`"


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(reference())
    for own in OWN_FACETS:
        facet_path(own).write_text(json.dumps(facet_schema(own), indent=2) + "\n")
