import gzip
import json

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import downriver
from downriver.model.errors import InputError
from tests.support import events as make
from tests.support.events import as_lines, event
from tests.support.graphs import edges

EVENTS = [event(f"job{n}", [f"café{n}"], ["t"]) for n in range(3)]
LINES = "".join(json.dumps(sent, ensure_ascii=False) + "\n" for sent in EVENTS)
LAYOUTS = {
    "lines": LINES.encode(),
    "no last newline": LINES.rstrip().encode(),
    "blank lines and CRLF": f"\n{LINES}".replace("\n", "\r\n\r\n").encode(),
    "BOM": LINES.encode("utf-8-sig"),
    "files with BOMs joined": b"".join(ln.encode("utf-8-sig") for ln in LINES.splitlines(True)),
    "UTF-16": LINES.encode("utf-16"),
    "array": json.dumps(EVENTS).encode(),
    "indented array": json.dumps(EVENTS, indent=2).encode(),
    "an array a line": as_lines([EVENTS[:2], EVENTS[2:]]).encode(),
    "indented objects": "\n".join(json.dumps(sent, indent=4) for sent in EVENTS).encode(),
    "objects on one line": LINES.replace("\n", "").encode(),
    "gzip": gzip.compress(LINES.encode()),
    "gzip of UTF-16": gzip.compress(LINES.encode("utf-16")),
    "zstd": zstandard.compress(LINES.encode()),
}


def problems(report):
    return [(problem.where, problem.reason) for problem in report.rejected]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_events(catalog, tmp_path, layout):
    (tmp_path / "events").write_bytes(LAYOUTS[layout])
    assert not catalog.ingest("events").rejected
    assert list(catalog.export()) == EVENTS


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"eventTime": "2026-01-01T00:00:00Z", "jo', "not valid JSON: Unterminated string"),
        ("WARN the producer logged this line", "not valid JSON"),
        ("42", "expected a JSON object"),
        ('{"a":' * 5_000, "nested too deeply"),
        ('{"eventTime": "2026-01-01T00:00:00Z"}', "neither a `job` nor a `dataset`"),
        (json.dumps({**EVENTS[0], "job": None}), "a `run` but no `job`"),
        (json.dumps({**EVENTS[0], "eventTime": "01/02/2026"}), "'01/02/2026' is not an ISO 8601"),
        (json.dumps({**EVENTS[0], "inputs": [{"name": "x"}]}), "`namespace` - at `$.inputs[0]`"),
        (json.dumps({**EVENTS[0], "eventTime": "0001-01-01T00:00:00Z"}), "not a plausible time"),
        (json.dumps({**EVENTS[0], "run": {}}), "missing required field `runId`"),
        (LINES.splitlines()[0].replace("é", "\udce9"), "not UTF-8"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode(),
)
@pytest.mark.parametrize("line", [1, 2])
def test_one_bad_event_is_named_and_the_rest_load(catalog, tmp_path, bad, reason, line):
    lines = LINES.splitlines()
    lines.insert(line - 1, bad)
    (tmp_path / "a.jsonl").write_bytes("\n".join(lines).encode(errors="surrogateescape"))
    report = catalog.ingest("a.jsonl")
    ((where, said),) = problems(report)
    assert (report.accepted, where) == (3, f"a.jsonl:{line}")
    assert reason in said


@pytest.mark.parametrize("indent", [2, None])
def test_a_broken_element_of_an_array_is_named_with_what_was_not_read(catalog, tmp_path, indent):
    text = json.dumps(EVENTS, indent=indent).replace('"job1"', "job1")
    (tmp_path / "a.json").write_text(text)
    report = catalog.ingest("a.json")
    ((_, reason),) = problems(report)
    before = text[: text.index("job1")].split("\n")
    assert report.accepted == 1
    assert f"line {len(before)}, column {len(before[-1]) + 1}, so the rest of the file" in reason


def test_a_line_of_text_above_an_array_costs_only_itself(catalog, tmp_path):
    (tmp_path / "a.json").write_text(f"Exported by the scheduler\n{json.dumps(EVENTS, indent=2)}")
    report = catalog.ingest("a.json")
    assert (report.accepted, [where for where, _ in problems(report)]) == (3, ["a.json:1"])


def test_a_gzip_file_cut_short_gives_what_it_has(catalog, tmp_path):
    whole = gzip.compress(as_lines(event("j", time=make.day(n)) for n in range(2_000)).encode())
    (tmp_path / "a.gz").write_bytes(whole[: len(whole) // 2])
    report = catalog.ingest("a.gz")
    assert report.accepted > 500
    assert problems(report) == [("a.gz", "the compressed file is cut short")]


@pytest.mark.parametrize(
    "stray",
    [
        {"run": {"runId": "manual__2026-01-01", "facets": None}},
        {"eventTime": "2026-01-01T03:00:00.123456789+01:00[Europe/Paris]"},
        {"eventTime": "2026-01-01 02:00:00"},
        {"producer": None, "schemaURL": None, "eventType": None},
        {"run": {"runId": "r", "facets": {"ratio": {"value": float("nan")}, "odd": 3}}},
    ],
)
def test_where_real_producers_stray(catalog, tmp_path, stray):
    (tmp_path / "a.json").write_text(json.dumps({**EVENTS[0], **stray}))
    assert not catalog.ingest("a.json").rejected
    (edge,) = catalog.lineage().edges
    assert edge.first_seen.replace(microsecond=0) == make.START


def test_a_folder_names_what_it_passes_over(catalog, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/a.log").write_text(LINES)
    (tmp_path / "in/notes.md").write_text("# Notes")
    (tmp_path / "in/package.json").write_text('{"name": "other"}')
    report = catalog.ingest("in")
    assert (report.accepted, report.rejected) == (3, ())
    assert [notice.where for notice in report.notices] == ["in/notes.md", "in/package.json"]


def test_a_folder_with_nothing_to_read_is_rejected_and_the_store_is_not_touched(catalog, tmp_path):
    (tmp_path / "notes.md").write_text("# Notes")
    report = catalog.ingest(".")
    assert [notice.where for notice in report.notices] == ["notes.md"]
    assert problems(report) == [(".", "holds no file of a known format")]


def test_a_missing_file_stops_the_ingest_before_it_reads_any(catalog, tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES)
    with pytest.raises(InputError, match=r"b\.jsonl: no such file"):
        catalog.ingest("a.jsonl", "b.jsonl")
    assert not edges(catalog.lineage())


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)
RICH = event(
    "load",
    [make.dataset("a", symlinks=make.symlink("s.a"), dataQualityMetrics={"rowCount": 1})],
    [
        make.dataset(
            "b",
            schema=make.schema("id"),
            columnLineage=make.column_lineage(id=[make.used("a.id")]),
            lifecycleStateChange=make.lifecycle("CREATE"),
            outputStatistics={"rowCount": 1, "size": 2},
            datasetType={"datasetType": "TABLE"},
        )
    ],
    facets={
        **make.parent("dag"),
        "errorMessage": {"message": "no"},
        "downriver_statement": {"user": "etl", "binds": {"1": "x"}, "executions": 2},
        "downriver_behaviour": {"metrics": {"m": 1}, "parameters": {"p": [1]}, "types": {"t": 1}},
    },
    sql={"query": "insert into b select id from a where id = $1", "dialect": "postgres"},
    downriver_sql={"namespace": "db", "defaultSchema": "s", "temporaryTables": ["select 1"]},
    ownership={"owners": [{"name": "team"}]},
)


def places(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [place for key in keys for place in [(*path, key), *places(value[key], (*path, key))]]


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


@settings(max_examples=15)
@given(st.lists(ANY_JSON, min_size=2, max_size=2))
def test_any_value_in_any_place_is_taken_or_rejected(tmp_path_factory, values):
    sent = [
        replaced(replaced(RICH, ("run", "runId"), f"{place} {value!r}"), place, value)
        for place in places(RICH)
        for value in values
    ]
    with downriver.open(tmp_path_factory.mktemp("store")) as catalog:
        report = catalog.ingest(sent)
        assert report.accepted + report.duplicates + len(report.rejected) == len(sent)
        assert not catalog.status().skipped_events
        for job in catalog.lineage(columns=True).jobs:
            catalog.profile(job.id).to_dict()


def test_a_schema_is_ordered_by_ordinal_position(catalog):
    fields = [{"name": "b", "ordinal_position": 2}, {"name": "a", "ordinal_position": 1}]
    catalog.ingest(make.dataset_event(make.dataset("t", schema={"fields": fields})))

    assert [column.name for column in catalog.dataset("t").columns] == ["a", "b"]


@pytest.mark.parametrize("namespace", ["unity-catalog", "unitycatalog://host", "awsathena://host"])
def test_catalogs_that_ignore_letter_case(catalog, namespace):
    catalog.ingest(event("load", [make.dataset(name, namespace) for name in ("A.B.C", "a.b.c")]))

    assert len(catalog.lineage().datasets) == 1
