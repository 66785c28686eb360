"""Every request that `publish` makes, and every event of ours, against the makers' definitions.

    python -m benchmarks.catalog_contracts STORE... --openlineage SPEC
        [--marquez CHECKOUT] [--datahub CHECKOUT] [--openmetadata FOLDER]

SPEC is the `spec` folder of OpenLineage's repository. FOLDER holds the `metadata` package of
`openmetadata-ingestion`, whose models are generated from the server's JSON schemas: its wheel,
unzipped, will do. This needs `jsonschema[format-nongpl]`, `graphql-core`, `pyyaml` and
`email-validator`.

Each SQLite STORE's own events are checked. A copy of the first, such as the demo's, is published
to the tests' fakes, and again once its incidents are resolved.
"""

import argparse
import json
import logging
import re
import shutil
import sys
import tempfile
import types
from collections import Counter
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

import graphql
import yaml
from jsonschema import Draft202012Validator, FormatChecker
from referencing import Registry
from referencing.jsonschema import DRAFT202012

import downriver
from tests.catalogs import fakes

OWN_FACETS = Path(__file__).parent.parent / "docs/facets"
OPENMETADATA_MODELS = {
    "/openlineage/lineage": "lineage.openlineage.openLineageRunEvent:OpenLineageRunEvent",
    "/testDefinitions": "tests.createTestDefinition:CreateTestDefinitionRequest",
    "/testCases": "tests.createTestCase:CreateTestCaseRequest",
    "IncidentStatus": "tests.createTestCaseResolutionStatus:CreateTestCaseResolutionStatus",
    "/testCaseResults/.+": "tests.createTestCaseResult:CreateTestCaseResult",
}


class Schemas:
    def __init__(self, documents):
        resources = ((uri, DRAFT202012.create_resource(doc)) for uri, doc in documents.items())
        self._registry = Registry().with_resources(resources)

    def faults(self, value, reference):
        validator = Draft202012Validator(
            {"$ref": reference}, registry=self._registry, format_checker=FormatChecker()
        )
        return [f"{e.json_path}: {e.message[:120]}" for e in validator.iter_errors(value)]


def standard_check(spec):
    paths = [spec / "OpenLineage.json", *spec.glob("facets/*.json"), *OWN_FACETS.glob("*.json")]
    documents = [json.loads(path.read_text()) for path in paths]
    schemas = Schemas({document["$id"]: document for document in documents})

    def check(event):
        faults = schemas.faults(event, event["schemaURL"])
        parts = [event.get(key, {}) for key in ("run", "job", "dataset")]
        for part in parts + event.get("inputs", []) + event.get("outputs", []):
            for section in ("facets", "inputFacets", "outputFacets"):
                for key, facet in part.get(section, {}).items():
                    faults += [f"{key} {f}" for f in schemas.faults(facet, facet["_schemaURL"])]
        return faults

    return check


def marquez_check(checkout, standard):
    """Its definition gives only an example of an event, and points to the standard."""
    api = yaml.safe_load((checkout / "spec/openapi.yml").read_text())

    def check(method, target, body):
        url = urlsplit(target)
        operation = api["paths"][url.path.removeprefix("/api/v1")][method.lower()]
        if body:
            return standard(body) if "requestBody" in operation else ["it takes no body"]
        known = {parameter["$ref"].rpartition("/")[2] for parameter in operation["parameters"]}
        return [f"no parameter {n}" for n in re.findall(r"(\w+)=", url.query) if n not in known]

    return check


def datahub_check(checkout, standard):
    servlet = checkout / "metadata-service/openapi-servlet/src/main/resources"
    api = Schemas({"urn:api": json.loads((servlet / "openlineage/openlineage.json").read_text())})
    files = sorted((checkout / "datahub-graphql-core/src/main/resources").glob("*.graphql"))
    schema = graphql.build_schema("\n".join(f.read_text() for f in files), assume_valid=True)

    def check(method, target, body):
        if target != "/api/graphql":
            return standard(body) + api.faults(body, "urn:api#/components/schemas/RunEvent")
        document = graphql.parse(body["query"])
        declared = document.definitions[0].variable_definitions
        values = graphql.get_variable_values(schema, declared, body["variables"])
        errors = graphql.validate(schema, document) + (values if isinstance(values, list) else [])
        return [error.message for error in errors]

    return check


def openmetadata_check(folder, standard):
    # The package's own start-up imports a whole ingestion framework.
    sys.modules["metadata"] = types.ModuleType("metadata")
    sys.modules["metadata"].__path__ = [str(folder / "metadata")]
    logging.getLogger("metadata").setLevel(logging.ERROR)

    def check(method, target, body):
        if method == "GET":
            return None
        (model,) = (m for end, m in OPENMETADATA_MODELS.items() if re.search(f"{end}$", target))
        module, name = model.split(":")
        try:
            getattr(import_module(f"metadata.generated.schema.api.{module}"), name)(**body)
        except ValueError as error:
            return [str(error)[:300]]
        return standard(body) if "schemaURL" in body else []

    return check


def requests_to(fake, store):
    with tempfile.TemporaryDirectory() as folder, fakes.running(fake):
        fake.token = None
        with downriver.open(shutil.copy(store, folder)) as catalog:
            fake.tables = {f"service.{dataset.name}" for dataset in catalog.lineage().datasets}
            catalog.publish(fake.url, kind=fake.kind)
            for incident in catalog.incidents():
                catalog.resolve(incident.id)
            catalog.publish(fake.url, kind=fake.kind)
            if fake.kind == "marquez":
                catalog.ingest(fake.url)
    return fake.requests


def report(title, outcomes):
    """An outcome is a list of faults, or None where there is no definition to go by."""
    checked = [faults for faults in outcomes if faults is not None]
    valid, others = checked.count([]), len(outcomes) - len(checked)
    print(f"{title}: {valid:,} of {len(checked):,} valid" + f", {others} unchecked" * bool(others))
    for fault, count in Counter(fault for faults in checked for fault in faults).most_common(8):
        print(f"    {count} times: {fault}")
    return valid == len(checked)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", type=Path)
    for name in ("openlineage", "marquez", "datahub", "openmetadata"):
        parser.add_argument(f"--{name}", type=Path, required=name == "openlineage")
    given = parser.parse_args()
    standard, outcomes = standard_check(given.openlineage), {}
    for store in given.stores:
        with downriver.open(store) as catalog:
            for event in catalog.export():
                if str(event.get("producer")).startswith("urn:downriver:"):
                    outcomes.setdefault(f"export, {event['producer']}", []).append(standard(event))
    for kind, check in (
        (fakes.Receiver, lambda method, target, body: standard(body)),
        (fakes.Marquez, given.marquez and marquez_check(given.marquez, standard)),
        (fakes.DataHub, given.datahub and datahub_check(given.datahub, standard)),
        (
            fakes.OpenMetadata,
            given.openmetadata and openmetadata_check(given.openmetadata, standard),
        ),
    ):
        if check:
            made = requests_to(kind(), given.stores[0])
            outcomes[f"publish, {kind.kind}"] = [check(*request) for request in made]
    verdicts = [report(title, outcomes[title]) for title in sorted(outcomes)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
