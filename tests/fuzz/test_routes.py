"""No request to any route of the OpenAPI document, or of intake, is answered with a 500."""

import json
from urllib.parse import quote

import httpx
import pytest

import downriver
from tests.fuzz import samples
from tests.fuzz.damage import NUMBERS, TEXTS, TIMES, VALUES, damaged_json, damaged_text, rounds
from tests.support.command import Command

INTAKE = {
    "/api/v1/lineage": samples.EVENTS[1],
    "/api/v1/lineage/batch": samples.EVENTS[4:],
    "/v1/traces": samples.TRACE,
}
EXTREMES = ["\0", 2**63, TIMES[0]]
IN_A_URL = [*NUMBERS, *TEXTS, *TIMES, "true", "0001-01-01", "9999-12-31"]


@pytest.fixture
def http(location):
    with downriver.open(location) as catalog:
        catalog.ingest(samples.EVENTS)
        with (
            Command(location).serving() as address,
            httpx.Client(base_url=address, trust_env=False, timeout=120) as client,
        ):
            client.sound = sound_values(catalog)
            client.routes = list(routes_of(client.get("/api/v1/openapi.json").json()))
            yield client
        assert not catalog.status().skipped_events


def sound_values(catalog):
    """By the name of a parameter or a field, so that a request gets as far as the odd one."""
    source, target = (catalog.dataset(name).dataset.id for name in ("orders", "größen"))
    values = dict.fromkeys(["name", "dataset", "dataset_id", "source_id", "q", "from"], source)
    values |= dict.fromkeys(["job", "job_id"], catalog.incidents()[0].root_cause.job_id)
    values |= dict.fromkeys(["at", "since", "until", "before"], "2026-01-01T12:00:00Z")
    values |= {"target_id": target, "to": target, "after": "2026-01-03", "kind": "drop"}
    values |= {"expand": f"downstream:{source}", "trace": f"{source}:id", "column": "id"}
    return values | {"incident_id": catalog.incidents()[0].id, "namespace": "db", "depth": 2}


def routes_of(document):
    """Each method and path, with where each of its fields goes and whether it is needed."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            fields = {p["name"]: (p["in"], p["required"]) for p in operation.get("parameters", ())}
            for content in operation.get("requestBody", {}).get("content", {}).values():
                name = content["schema"].get("$ref", "").rpartition("/")[2]
                body = document["components"]["schemas"].get(name, {})
                needed = body.get("required", ())
                fields |= {key: ("body", key in needed) for key in body.get("properties", ())}
            yield method, path, fields


def ask(http, method, path, fields, given):
    needed = {name: http.sound.get(name, "x") for name, (_, must) in fields.items() if must}
    body, query = {}, []
    for name, value in (needed | given).items():
        written = quote(str(value)[:3_000], safe="", errors="surrogatepass")
        if fields[name][0] == "body":
            body[name] = value
        elif fields[name][0] == "path":
            path = path.replace(f"{{{name}}}", written)
        else:
            query.append(f"{name}={written}")
    return send(http, method, f"{path}?{'&'.join(query)}", json.dumps(body) if body else "")


def send(http, method, url, body):
    answer = http.request(
        method,
        url,
        content=body.encode(errors="surrogatepass"),
        headers={"content-type": "application/json"},
    )
    # On a busy machine the store may be slow enough for an honest 503.
    assert answer.status_code != 500, (method, url, body)
    return answer


@rounds(4)
def walk(http, chance):
    for method, path, fields in http.routes:
        given = {name: http.sound[name] for name in fields if name in http.sound}
        given = dict(chance.sample(sorted(given.items()), chance.randint(0, len(given))))
        for name in chance.sample(sorted(fields), min(len(fields), 1)):
            odd = chance.choice(VALUES if fields[name][0] == "body" else IN_A_URL)
            given[name] = chance.choice([odd, damaged_text(chance, str(given.get(name, 1)))])
        ask(http, method, path, fields, given)
    for path, sample in INTAKE.items():
        send(http, "post", path, json.dumps(damaged_json(chance, sample)))
        send(http, "post", path, damaged_text(chance, json.dumps(sample)))


def test_every_route(http):
    answered = [ask(http, *route, given={}).is_success for route in http.routes]
    assert answered.count(True) > len(answered) / 2
    for method, path, fields in http.routes:
        for name in fields:
            for value in EXTREMES:
                ask(http, method, path, fields, {name: value})
    walk(http)
