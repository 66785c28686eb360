import gzip
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from downriver.model.errors import InputError
from downriver.server.bodies import (
    MAX_BATCH,
    MAX_BODY,
    MAX_NESTING,
    MAX_QUESTION,
    MAX_SPANS,
    check_shape,
)
from downriver.sources.json_values import MAX_VALUES
from tests.support.events import event
from tests.support.serving import client, served_here

ONE, BATCH, TRACES = "/api/v1/lineage", "/api/v1/lineage/batch", "/v1/traces"
AWKWARD = st.text('[]{}",\\:a', max_size=6)


def nested(levels):
    """An event's facets begin at its fourth level."""
    inner = {}
    for _ in range(levels - 4):
        inner = {"child": inner}
    return event("deep", facets={"plan": inner})


def padded(size):
    return json.dumps(event("padded")).encode().ljust(size)


def in_chunks(body):
    return (body[start : start + (1 << 20)] for start in range(0, len(body), 1 << 20))


def test_what_is_over_a_limit_is_refused_and_what_is_at_it_is_stored(location, either_catalog):
    too_large = padded(MAX_BODY + 1)
    refused = [
        (ONE, too_large, 413, "limit of 64 MiB"),
        (BATCH, in_chunks(too_large), 413, "limit of 64 MiB"),
        *((to, gzip.compress(too_large, 1), 413, "once uncompressed") for to in (ONE, TRACES)),
        ("/api/v1/impact", padded(MAX_QUESTION + 1), 413, "limit of 4 MiB"),
        ("/api/v1/session", gzip.compress(padded(5_000)), 413, "4 KiB once uncompressed"),
        (BATCH, json.dumps([event("many")] * (MAX_BATCH + 1)), 413, "at most 10,000 events"),
        (BATCH, b"[" + b"0," * MAX_VALUES + b"0]", 413, "4,000,000 JSON values"),
        (ONE, json.dumps(nested(MAX_NESTING + 1)), 400, "more than 128 levels"),
        *((to, b"[" * 10**5 + b"]" * 10**5, 400, "more than 128") for to in (BATCH, TRACES)),
        (ONE, b"[" * 10**5, 400, "nested too deeply"),
    ]
    as_json = {"content-type": "application/json"}
    with served_here(location) as address, client(address) as http:
        for route, body, status, words in refused:
            answer = http.post(route, content=body, headers=as_json)
            assert (answer.status_code, words in answer.text) == (status, True), answer.text
        assert not list(either_catalog.export())

        assert http.post(ONE, content=gzip.compress(too_large[:-1], 1)).status_code == 200
        assert http.post(ONE, json=nested(MAX_NESTING)).status_code == 200
        assert http.post(BATCH, json=[event("many")] * MAX_BATCH).status_code == 204
    assert [e["job"]["name"] for e in either_catalog.export()] == ["padded", "deep", "many"]


def test_too_many_spans(store_at):
    traces = TracesData(resource_spans=[{"scope_spans": [{"spans": [{}] * (MAX_SPANS + 1)}]}])
    with served_here(store_at) as address, client(address) as http:
        answer = http.post(TRACES, content=traces.SerializeToString())
    assert (answer.status_code, "at most 100,000 spans" in answer.text) == (413, True)


def test_a_body_that_is_said_to_be_too_large_is_not_waited_for(store_at):
    head = f"POST {ONE} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {10**12}\r\n\r\n"
    with served_here(store_at) as address:
        port = int(address.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), timeout=60) as sender:
            sender.sendall(head.encode() + b"{")
            assert sender.recv(12) == b"HTTP/1.1 413"


@given(st.lists(st.tuples(st.booleans(), AWKWARD), min_size=1, max_size=5), st.integers(-1, 1))
def test_nesting_is_counted_whatever_the_strings_hold(levels, beyond):
    value = "[" * 200
    for number in range(MAX_NESTING + beyond):
        is_list, text = levels[number % len(levels)]
        value = [text, value, text] if is_list else {text: value}
    if beyond > 0:
        with pytest.raises(InputError, match="nested more than"):
            check_shape(json.dumps(value).encode())
    else:
        check_shape(json.dumps(value).encode())
