import gzip
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from openlineage.client import OpenLineageClient
from openlineage.client import event_v2 as sent
from openlineage.client.facet_v2 import column_lineage_dataset, schema_dataset, sql_job
from openlineage.client.transport.http import HttpCompression, HttpConfig, HttpTransport

from downriver.server.bodies import MAX_BODY
from tests.support.command import Command
from tests.support.events import as_lines, dataset, day, event, nightly


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("served") / "store.db")
    with command.serving() as address:
        yield command, address


@pytest.fixture
def http(served):
    with httpx.Client(base_url=f"{served[1]}/api/v1", trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.parametrize("compression", [None, HttpCompression.GZIP])
def test_the_real_client(served, http, compression):
    namespace = f"real-{compression}"
    transport = HttpTransport(HttpConfig(url=served[1], compression=compression))
    client = OpenLineageClient(transport=transport)
    fields = [schema_dataset.SchemaDatasetFacetFields("id", "int")]
    columns = {
        "id": column_lineage_dataset.Fields(
            [column_lineage_dataset.InputField(namespace, "a", "id")]
        )
    }
    facets = {"columnLineage": column_lineage_dataset.ColumnLineageDatasetFacet(columns)}
    run = sent.Run(str(uuid.uuid4()))
    job = sent.Job(namespace, "load", {"sql": sql_job.SQLJobFacet("select abs(id) as id from a")})
    base = {"producer": "https://example.com/tests", "eventTime": day(0).isoformat()}
    a, b = sent.InputDataset(namespace, "a"), sent.OutputDataset(namespace, "b", facets)
    described = sent.StaticDataset(
        namespace, "a", facets={"schema": schema_dataset.SchemaDatasetFacet(fields)}
    )
    client.emit(sent.RunEvent(eventType=sent.RunState.START, run=run, job=job, inputs=[a], **base))
    base["eventTime"] = day(0, 7).isoformat()
    client.emit(
        sent.RunEvent(eventType=sent.RunState.COMPLETE, run=run, job=job, outputs=[b], **base)
    )
    client.emit(
        sent.JobEvent(
            job=sent.Job(namespace, "plan"),
            inputs=[a],
            outputs=[sent.OutputDataset(namespace, "c")],
            **base,
        )
    )
    client.emit(sent.DatasetEvent(dataset=described, **base))
    client.close()

    graph = http.get(
        "/lineage", params={"name": "a", "namespace": namespace, "columns": True}
    ).json()
    jobs = {edge["evidence"]: edge["job_id"] for edge in graph["edges"]}
    assert jobs.keys() == {"observed", "declared"}
    assert [(c["from_column"], c["to_column"]) for c in graph["columns"]] == [("id", "id")]
    profile = http.get(f"/jobs/{jobs['observed']}/profile").json()
    assert (profile["functions"], profile["metrics"]["duration_seconds"]["median"]) == (
        {"abs": 1},
        7,
    )
    assert http.get(f"/datasets/{graph['focus'][0]}").json()["columns"] == [
        {"name": "id", "type": "int"}
    ]


def test_a_batch_reports_its_bad_events_and_keeps_the_rest(http):
    good = [event("batch", time=day(n)) for n in range(3)]
    zipped = gzip.compress(json.dumps(good[:2]).encode())
    assert http.post("/lineage/batch", content=zipped).status_code == 204

    answer = http.post("/lineage/batch", json=[good[2], {"eventTime": "soon"}, good[0]]).json()
    assert (answer["status"], answer["summary"]["successful"]) == ("partial_success", 2)
    assert [(failed["index"], failed["retriable"]) for failed in answer["failed_events"]] == [
        (1, False)
    ]
    assert http.get("/jobs/batch/profile").json()["runs"] == 3


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("/lineage", b"", 400, "not valid JSON"),
        ("/lineage", b"\xff\xfe{", 400, "not UTF-8"),
        ("/lineage", b"{}", 400, "eventTime"),
        ("/lineage", b"[]", 400, "send an array to /api/v1/lineage/batch"),
        ("/lineage/batch", b"{}", 400, "takes an array"),
        ("/lineage", b"\x1f\x8bnonsense", 400, "not valid gzip"),
        ("/lineage", gzip.compress(b" " * (MAX_BODY + 1), 1), 413, "once uncompressed"),
        ("/impact", b'{"kind": "drop", "dataset": "nothing"}', 404, "no dataset is named"),
        ("/impact", b'{"kind": "drop", "dataset": "\\udcff"}', 404, "no dataset is named"),
        ("/impact", b"[1]", 400, "not a change"),
        ("/nowhere", b"{}", 404, "no route"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(http, route, body, status, words):
    answer = http.post(route, content=body)
    assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text


def test_bad_parameters(http):
    assert "depth" in http.get("/lineage", params={"depth": "far"}).json()["error"]
    assert "ISO 8601" in http.get("/lineage", params={"at": "then"}).json()["error"]
    assert http.get("/incidents/nothing").status_code == 404


def test_the_api_answers_as_the_command_does_whatever_the_name(served, http):
    name = "a:b/c\nd?e=f#g"
    assert http.post("/lineage", json=event("odd", [dataset(name)], ["odd.t"])).status_code == 200
    command = served[0]
    assert http.get("/lineage", params={"name": name}).json() == command.json("lineage", name)
    assert http.get("/search", params={"q": "b/c"}).json() == command.json("search", "b/c")
    impact = http.post("/impact", json={"kind": "late", "dataset": name}).json()
    assert impact == command.json("impact", "--late", name)


def test_ingest_beside_a_busy_server(served, http):
    def post(number):
        return http.post("/lineage", json=event("posted", ["a"], ["p"], day(0, number))).status_code

    lines = as_lines(nightly("piped", ["a"], ["q"], range(-600, 0)))
    with ThreadPoolExecutor(5) as pool:
        ingested = pool.submit(served[0].json, "ingest", "-", stdin=lines)
        posted = 0
        while not ingested.done() and posted < 20_000:
            assert set(pool.map(post, range(posted, posted + 20))) == {200}
            posted += 20
    assert ingested.result()["accepted"] == 1_200
    assert http.get("/jobs/piped/profile").json()["runs"] == 600
    assert served[0].json("profile", "posted")["runs"] == posted


def test_another_site_in_the_same_browser_is_refused(http):
    elsewhere = {"origin": "https://example.com"}
    assert http.post("/lineage", json=event("forged"), headers=elsewhere).status_code == 403
    assert http.get("/status", headers={"host": "example.com"}).status_code == 403
    assert http.get("/jobs/forged").status_code == 404


def test_health_the_page_and_the_description_of_the_api(served, http):
    assert http.get(f"{served[1]}/healthz").status_code == 200
    assert "<title>Downriver" in http.get(f"{served[1]}/").text
    assert (
        "from_column"
        in http.get("/openapi.json").json()["components"]["schemas"]["ColumnEdge"]["properties"]
    )


def test_where_it_will_not_listen(served):
    command, address = served
    assert "stays on loopback" in command.run("serve", "--host", "0.0.0.0", status=2).stderr
    in_use = command.run("serve", "--port", address.rpartition(":")[2], status=2)
    assert "already in use" in in_use.stderr
