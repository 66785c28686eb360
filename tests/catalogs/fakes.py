"""Stand-ins on loopback for catalogs that cannot run here. Each has its server's known traps."""

import json
import re
import uuid
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import parse_qsl, unquote, urlsplit

TOKEN = "T0k3nOfTheCatalog"


class Receiver:
    """Any OpenLineage receiver. It gives the planned `answers` first, and only while awake."""

    kind = "openlineage"
    route = "/api/v1/lineage"

    def __init__(self):
        self.requests = []
        self.events = []
        self.answers = []
        self.token = TOKEN
        self.is_down = False
        self.is_awake = Event()
        self.is_awake.set()

    @property
    def settings(self):
        return {"kind": self.kind, "url": self.url, "token": TOKEN}

    @property
    def jobs(self):
        return [event["job"]["name"] for event in self.events]

    def answer(self, method, target, headers, body):
        self.requests.append((method, target, body))
        self.is_awake.wait()
        if self.answers:
            return self.answers.pop(0)
        if self.is_down:
            return 503, {}
        if self.token and headers["authorization"] != f"Bearer {self.token}":
            return 401, {"message": f"who is {headers['authorization']}?"}
        url = urlsplit(target)
        if (method, url.path) != ("POST", self.route):
            return self.other(method, url.path, dict(parse_qsl(url.query)), body)
        status, said = self.take(body)
        if status < 300:
            self.events.append(body)
        return status, said

    def take(self, event):
        return 200, {}

    def other(self, method, path, query, body):
        return 404, {}


class Marquez(Receiver):
    kind = "marquez"

    def __init__(self):
        super().__init__()
        self.column_edges = set()

    def take(self, event):
        if not event["schemaURL"].endswith(("/JobEvent", "/DatasetEvent")) and "run" not in event:
            return 422, {"errors": ["run must not be null"]}
        read = {(d["name"], f) for d in event.get("inputs", ()) for f in _field_names(d)}
        self.column_edges |= {
            f"{used['name']}.{used['field']} -> {output['name']}.{column}"
            for output in event.get("outputs", ())
            for column, used in _column_lineage(output, "facets")
            if "run" in event
            and column in _field_names(output)
            and (used["name"], used["field"]) in read
        }
        return 201, {}

    def other(self, method, path, query, body):
        if (method, path) != ("GET", "/api/v1/events/lineage"):
            return 404, {}
        after, before = (
            query.get("after", "1970-01-01T00:00Z"),
            query.get("before", "2030-01-01T00:00Z"),
        )
        held = [e for e in self.events if _time(after) <= _time(e["eventTime"]) < _time(before)]
        # Events of one moment come in another order each time, and only Run events come at all.
        runs = [event for event in held if "run" in event][:: (-1) ** len(self.requests)]
        runs.sort(key=lambda e: _time(e["eventTime"]), reverse=query["sortDirection"] != "asc")
        page = runs[int(query.get("offset", 0)) :][: int(query["limit"])]
        nulls = {"nominalTime": None, "parent": None}
        page = [{**e, "run": {**e["run"], "facets": nulls | e["run"]["facets"]}} for e in page]
        return 200, {"events": page, "totalCount": len(held)}


class DataHub(Receiver):
    kind = "datahub"
    route = "/openapi/openlineage/api/v1/lineage"

    def __init__(self):
        super().__init__()
        self.datasets = set()
        self.incidents = []

    def take(self, event):
        run = event.get("run", {})
        is_known = event["producer"].startswith("https://github.com/OpenLineage/OpenLineage/")
        if not (is_known or run.get("facets", {}).get("processing_engine")):
            return 500, {}
        if "eventType" not in event or not re.fullmatch(r"[\da-f-]{36}", run.get("runId", "")):
            return 500, {}
        for dataset in event["inputs"] + event["outputs"]:
            platform, is_url, _ = dataset["namespace"].partition("://")
            if re.search("[(),]", dataset["name"]):
                return 500, {}
            if not (is_url and " " in dataset["name"]):
                self.datasets.add(
                    f"urn:li:dataset:(urn:li:dataPlatform:{platform},{dataset['name']},PROD)"
                )
        return 200, {}

    def other(self, method, path, query, body):
        if (method, path) != ("POST", "/api/graphql"):
            return 404, {}
        given = body["variables"]
        if "raiseIncident" in body["query"]:
            urn = f"urn:li:incident:{uuid.uuid4()}"
            self.incidents.append({**given["input"], "urn": urn, "status": {"state": "ACTIVE"}})
            return 200, {"data": {"done": urn}}
        if "updateIncidentStatus" in body["query"]:
            (incident,) = (one for one in self.incidents if one["urn"] == given["urn"])
            incident["status"] = {"state": "RESOLVED", "message": given["message"]}
            return 200, {"data": {"done": True}}
        raised = [one for one in self.incidents if one["resourceUrn"] == given["urn"]]
        found = {"exists": given["urn"] in self.datasets, "incidents": {"incidents": raised}}
        return 200, {"data": {"dataset": found}}


class OpenMetadata(Receiver):
    kind = "openmetadata"
    route = "/api/v1/openlineage/lineage"

    def __init__(self):
        super().__init__()
        self.tables = set()
        self.edges = set()
        self.column_edges = set()
        self.definitions = set()
        self.results = {}
        self.incidents = set()

    def take(self, event):
        if "run" not in event:
            return 400, {"message": "run must not be null"}
        inputs, outputs = (
            [d for d in event[side] if f"service.{d['name']}" in self.tables]
            for side in ("inputs", "outputs")
        )
        made = {(a["name"], b["name"]) for a in inputs for b in outputs}
        made = made if event["eventType"] == "COMPLETE" else set()
        self.edges |= made
        self.column_edges |= {
            f"{used['name']}.{used['field']} -> {output['name']}.{column}"
            for output in outputs
            for column, used in _column_lineage(output, "outputFacets")
        }
        return 200, {"status": "success", "lineageEdgesCreated": len(made)}

    def other(self, method, path, query, body):
        match method, *map(unquote, path.removeprefix("/api/v1/").split("/")):
            case "GET", "search", "fieldQuery":
                found = [name for name in self.tables if fnmatchcase(name, query["fieldValue"])]
                return 200, {
                    "hits": {"hits": [{"_source": {"fullyQualifiedName": n}} for n in found]}
                }
            case "PUT", "dataQuality", "testDefinitions":
                self.definitions.add(body["name"])
            case "PUT", "dataQuality", "testCases" if body["testDefinition"] in self.definitions:
                table = re.fullmatch("<#E::table::(.+)>", body["entityLink"])[1]
                self.results.setdefault(f"{table}.{body['name']}", [])
            case "GET", "dataQuality", "testCases", "name", case if case in self.results:
                return 200, {"incidentId": str(uuid.uuid4())} if case in self.incidents else {}
            case "POST", "dataQuality", "testCases", "testCaseIncidentStatus":
                self.incidents.remove(body["testCaseReference"])
                self.closing_comment = body["testCaseResolutionStatusDetails"][
                    "testCaseFailureComment"
                ]
            case "POST", "dataQuality", "testCases", "testCaseResults", case if (
                case in self.results
            ):
                self.results[case].append(body)
                self.incidents |= {case} if body["testCaseStatus"] == "Failed" else set()
            case _:
                return 404, {"message": "not found"}
        return 200, {}


def _time(text):
    return datetime.fromisoformat(text)


def _field_names(dataset):
    return [
        field["name"] for field in dataset.get("facets", {}).get("schema", {}).get("fields", ())
    ]


def _column_lineage(output, section):
    fields = output.get(section, {}).get("columnLineage", {}).get("fields", {})
    return [(column, used) for column, made in fields.items() for used in made["inputFields"]]


@contextmanager
def running(fake):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
            status, said = fake.answer(self.command, self.path, self.headers, body)
            content = (said if isinstance(said, str) else json.dumps(said)).encode()
            self.send_response(status)
            self.send_header("content-length", len(content))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = answer  # noqa: N815 (the standard library's names)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        fake.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield fake
        finally:
            fake.is_awake.set()
            server.shutdown()
