import json
import re
import subprocess
from contextlib import closing

import pytest
from fastapi.routing import iter_route_contexts
from openlineage.client import OpenLineageClient, event_v2
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from requests import HTTPError

import downriver
from downriver.model.settings import Settings
from downriver.server.app import create_app, intake_readers
from downriver.store.durable import tokens as token_table
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store
from tests.alerts.receivers import eventually
from tests.support.events import day, event
from tests.support.graphs import stored_bytes
from tests.support.serving import client, served_here

SCOPES = ("send", "read", "admin")
ANYONE = {None, *SCOPES}
# Any other route is for readers if it is a GET, and else for administrators alone.
ADMITTED = {
    "GET /": ANYONE,
    "GET /healthz": ANYONE,
    "GET /livez": ANYONE,
    "GET /api/v1/session": ANYONE,
    "POST /api/v1/session": ANYONE,
    "DELETE /api/v1/session": ANYONE,
    "POST /api/v1/lineage": {"send", "admin"},
    "POST /api/v1/lineage/batch": {"send", "admin"},
    "POST /v1/traces": {"send", "admin"},
    "POST /api/v1/impact": {"read", "admin"},
    "GET /api/v1/audit": {"admin"},
}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A server's address, its store, and a token of each scope."""
    store = tmp_path_factory.mktemp("locked") / "store.db"
    with downriver.open(store) as catalog:
        made = {scope: catalog.create_token(f"{scope}er", scope=scope).token for scope in SCOPES}
    with served_here(store) as address:
        yield address, store, made


def every_route(location):
    with closing(Store(location)) as store:
        routes = list(iter_route_contexts(create_app(store, Settings()).routes))
    for route in routes:
        yield from ((method, route.path or "/") for method in route.methods or ["GET"])
    yield from (("POST", path) for path in intake_readers(Scrubber()))


def status_of(address, token=None):
    with client(address, token) as http:
        return http.get("/api/v1/silences").status_code


def test_each_route_admits_only_its_scopes(locked):
    address, store, tokens = locked
    found, expected = {}, {}
    with client(address) as http:
        for method, path in every_route(store):
            name = f"{method} {path}"
            like = name.replace("HEAD", "GET")
            expected[name] = ADMITTED.get(like, {"admin", "read" if "GET" in like else "admin"})
            found[name] = set()
            for scope in ANYONE:
                login = {"authorization": f"Bearer {tokens[scope]}"} if scope else {}
                answer = http.request(method, re.sub(r"{\w+}", "x", path), headers=login)
                if answer.status_code != (403 if scope else 401):
                    found[name].add(scope)
    assert found == expected
    assert found.keys() > {*ADMITTED, "GET /metrics", "GET /api/v1/openapi.json"}


@pytest.mark.parametrize(
    "path", ["/unheard-of", "//api/v1/status", "/api/v1/status/", "/%61pi/v1/status"]
)
def test_an_odd_path_is_closed(locked, path):
    with client(locked[0]) as http:
        assert http.get(locked[0] + path).status_code == 401


@pytest.mark.parametrize("header", [b"Bearer", b"Bearer drv_0", b"Basic YTpi", b"Bearer \xff"])
def test_a_wrong_token_is_told_what_is_needed(locked, header):
    with client(locked[0]) as http:
        answer = http.post("/api/v1/lineage", json=event("no"), headers={"authorization": header})
    assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert "a token of scope send" in answer.json()["error"]


def test_the_real_openlineage_client(locked, monkeypatch):
    address, store, tokens = locked
    job = event_v2.Job("etl", "keyed")
    sent = event_v2.JobEvent(job=job, eventTime=day(0).isoformat(), producer="https://example.com")
    monkeypatch.setenv("OPENLINEAGE_URL", address)
    with closing(OpenLineageClient()) as keyless, pytest.raises(HTTPError, match="401"):
        keyless.emit(sent)
    monkeypatch.setenv("OPENLINEAGE_API_KEY", tokens["send"])
    with closing(OpenLineageClient()) as keyed:
        keyed.emit(sent)
    with downriver.open(store) as catalog:
        assert catalog.job("keyed")


def test_the_real_opentelemetry_exporter(locked, monkeypatch):
    address, store, tokens = locked
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{tokens['send']}")
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{address}/v1/traces", timeout=60)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    said = {"db.system": "postgresql", "db.statement": "INSERT INTO traced SELECT * FROM a"}
    provider.get_tracer("tests").start_span("INSERT", attributes=said).end()
    provider.shutdown()
    with downriver.open(store) as catalog:
        assert catalog.lineage("traced").edges


def test_watch_keeps_a_refused_run_but_not_the_token(locked, command, monkeypatch, tmp_path):
    address, store, tokens = locked
    monkeypatch.setenv("DOWNRIVER_TOKEN", tokens["read"])
    said = command.run("watch", "--url", address, "--job", "spooled", "--", "true")
    assert "the run waits in" in said.stderr
    kept = subprocess.check_output(["gzip", "-dc", *(tmp_path / "spool").rglob("*.gz")], text=True)
    assert "spooled" in kept and tokens["read"] not in kept + said.stderr
    assert "set DOWNRIVER_TOKEN" in command.run("flush", "--url", address, status=2).stderr

    monkeypatch.setenv("DOWNRIVER_TOKEN", f"{tokens['send']}\n")
    assert command.json("flush", "--url", address) == {"sent": 1}
    with downriver.open(store) as catalog:
        assert catalog.profile("spooled").runs == 1


def test_tokens_and_sessions_reach_every_server_and_none_falls_open(location, either_catalog):
    with served_here(location) as one, served_here(location) as other, client(one) as browser:
        assert status_of(one) == 200
        token = either_catalog.create_token("ana", scope="read").token
        eventually(lambda: status_of(one) == status_of(other) == 401)
        assert status_of(one, token) == 200

        def sign_in():
            answer = browser.post("/api/v1/session", json={"token": token})
            assert answer.json() == {"name": "ana", "scope": "read"}
            cookie = {"cookie": answer.headers["set-cookie"].partition(";")[0]}
            assert token not in cookie["cookie"]
            return lambda at: browser.get(f"{at}/api/v1/silences", headers=cookie).status_code

        first = sign_in()
        assert first(other) == 200
        browser.delete("/api/v1/session")
        assert first(one) == 401
        eventually(lambda: first(other) == 401)

        second = sign_in()
        either_catalog.revoke_token("ana")
        eventually(lambda: {status_of(one, token), status_of(other, token), second(one)} == {401})
        assert status_of(one) == 401
    either_catalog.forget(secret="read")
    with served_here(location) as restarted:
        assert status_of(restarted) == 401


def test_a_server_stays_locked_if_its_store_loses_the_tokens(catalog, store_at):
    token = catalog.create_token("ana", scope="read").token
    with served_here(store_at) as address, closing(Store(store_at)) as store:
        with store.writing() as connection:
            connection.execute(token_table.delete())
        eventually(lambda: status_of(address, token) != 200)
        assert status_of(address) == 401
        with served_here(store_at, is_exposed=True) as exposed:
            assert status_of(exposed) == 401


def test_without_tokens_a_container_may_only_send(store_at):
    renamed = {"host": "host.docker.internal"}
    with served_here(store_at) as address, client(address) as http:
        assert http.post("/api/v1/lineage", json=event("a"), headers=renamed).status_code == 200
        assert http.post("/api/v1/silences", json={"job": "a"}, headers=renamed).status_code == 403
        assert "has no tokens" in http.get("/api/v1/status", headers=renamed).json()["error"]


@pytest.mark.sqlite
def test_the_commands(command, catalog, tmp_path):
    token = command.run("tokens", "create", "ana", "--scope", "admin").stdout.strip()
    catalog.ingest(event("leaky", facets={"errorMessage": {"message": f"refused {token}"}}))
    assert token.encode() not in stored_bytes(catalog, tmp_path)

    line = command.line("serve", "--host", "0.0.0.0", "--port", 0)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = re.search(r"http://0.0.0.0:(\d+)", server.stderr.readline())[1]
            assert [status_of(f"http://127.0.0.1:{port}", t) for t in (token, None)] == [200, 401]
        finally:
            server.terminate()

    assert "Revoked the admin token ana" in command.run("tokens", "revoke", "ana").stdout
    (listed,) = command.json("tokens")["tokens"]
    assert (listed["name"], bool(listed["revoked"])) == ("ana", True)
    assert token not in json.dumps(listed)
    assert "stays on loopback" in command.run("serve", "--host", "0.0.0.0", status=2).stderr


def test_names_and_scopes_are_checked(catalog):
    catalog.create_token("ana@example.com", scope="READ")
    for name, scope, words in [
        ("ana@example.com", "read", "already"),
        ("", "read", "a token's name is"),
        ("a\nb", "read", "a token's name is"),
        ("bo", "write", "a scope is one of send, read, admin"),
    ]:
        with pytest.raises(downriver.DownriverError, match=words):
            catalog.create_token(name, scope=scope)
    with pytest.raises(downriver.DownriverError, match="no token in force"):
        catalog.revoke_token("bo")
    catalog.revoke_token("ana@example.com")
    assert catalog.create_token("ana@example.com", scope="admin").scope == "admin"
