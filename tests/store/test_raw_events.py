"""An event given as JSON is logged just as the same event given as a dictionary."""

import json

import msgspec
import pytest

from downriver.model.errors import InputError
from downriver.redaction import Hasher, redact_name, redact_text
from downriver.sources.intake import prepare
from downriver.sources.json_values import decode_json
from downriver.store import scrubbing, scrubbing_fields
from downriver.store.scrubbing import Scrubber
from tests.support.events import dataset, dataset_event, day, event, job_event, schema

KEY = Hasher(b"key")
SQL = {"query": "INSERT INTO t SELECT * FROM people WHERE name = 'Ada Lovelace'"}
DBT = {"integration": "DBT", "jobType": "MODEL", "processingType": "BATCH"}
ODD = {"z": [1, 2.50, 1e22, -0.0, 10**30, None], "a": {"é": "\n", "B": True}, "password": "x"}
PLAIN = event("load", ["a"], [dataset("b", schema=schema("id", "ada@example.com"))])
USUAL = [
    PLAIN,
    event("load", facets={"mine": ODD, "nothing": None, "token": "abc"}, mine=ODD),
    event("load", sql=SQL),
    event("load", sql=SQL, jobType=DBT),
    event("load", sql={"query": 7}),
    event("load", [dataset("a", mine=ODD) | {"inputFacets": {"mine": ODD}}], time=day(1)),
    event("load", kind="FAIL", facets={"errorMessage": {"message": "bad row (Ada, 7)"}}),
]
UNUSUAL = [
    job_event("load", sql=SQL),
    dataset_event(dataset("a")),
    event("load", facets={"downriver_statement": {"binds": {"1": "Ada"}}}, sql=SQL),
    event("load", [dataset("a", sql=SQL)], sql=SQL),
    event("load", [dataset("a", "postgres://etl:secret@db")]),
    event("nul\0", facets={"mine": {"nul": "\0"}}),
    event("load", facets={"mine": {"half": "\ud800", "nan": float("nan")}}),
    event("load", run_id=7),
    PLAIN | {"inputs": None},
    PLAIN | {"extension": 1},
    PLAIN | {"job": {"namespace": "etl", "name": "load", "facets": None}},
]
BAD = [
    PLAIN | {"eventTime": "noon"},
    PLAIN | {"eventTime": "1960-01-01T00:00:00Z"},
    PLAIN | {"job": None},
    PLAIN | {"inputs": [{"name": "a"}]},
    PLAIN | {"inputs": [dataset("")]},
    event("x" * 10_001),
]


def outcome(sent, scrubber):
    try:
        return prepare(sent, scrubber)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("memory", [0, 1 << 20])
@pytest.mark.parametrize("layout", [{}, {"indent": 1, "sort_keys": True}], ids=["line", "sorted"])
def test_entries_and_errors_are_the_same(monkeypatch, memory, layout):
    monkeypatch.setattr(scrubbing, "MAX_REMEMBERED_BYTES", memory)
    scrubber = Scrubber(KEY)
    for sent in [*USUAL, *UNUSUAL, *BAD] * 2:
        text = json.dumps(sent, **layout).encode()
        expected = outcome(decode_json(text), Scrubber(KEY))
        assert outcome(msgspec.Raw(text), scrubber) == expected
        assert isinstance(expected, str) == (sent in BAD)


@pytest.mark.parametrize(
    "sent", [event("load", mine={"a": object()}), PLAIN | {"extension": object()}]
)
def test_a_value_that_is_not_json_is_rejected(sent):
    assert outcome(sent, Scrubber(KEY)).startswith("not JSON: ")


def test_usual_events_take_the_quick_way():
    results = [Scrubber(KEY).json.event(json.dumps(sent).encode()) for sent in USUAL]
    assert {result.is_changed for result in results} == {True, False}


@pytest.mark.parametrize("end", ["", "Z", ".123456789+12:30", ".1-05:00"])
def test_redaction_leaves_the_times_and_ids_that_scrubbing_passes_over(end):
    time, run_id = f"2026-12-31T23:59:59{end}", "41111111-1111-1111-1111-111111111111"
    assert scrubbing_fields.TIMESTAMP.fullmatch(time) and scrubbing_fields.UUID.fullmatch(run_id)
    assert redact_text(time, KEY) == redact_name(time, KEY) == time
    assert redact_name(run_id, KEY) == run_id
