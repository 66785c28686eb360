"""Every reader takes a file as people save it, or names the cause."""

import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import msgspec
import pytest

import downriver
from downriver.api.settings import load_settings
from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions, Rejected, SourceEvent
from downriver.sources.changes import read_changes, read_history
from downriver.sources.dispatch import open_streams
from downriver.sources.sql_text import read_schema_file, read_sql_file
from downriver.sources.versions import read_definitions
from tests.fuzz import samples


def ingested(argument):
    """Without the time of an event that is dated at the ingest."""
    streams = open_streams([argument], ReadOptions(), None)
    items = [reading for stream in streams for reading in stream.readings]
    if rejections := [reading.problem for reading in items if isinstance(reading, Rejected)]:
        raise InputError(rejections[0].reason)
    events = [reading.event for reading in items if isinstance(reading, SourceEvent)]
    events = [msgspec.json.decode(e) if isinstance(e, msgspec.Raw) else e for e in events]
    return [event if "run" in event else event | {"eventTime": None} for event in events]


def changes(read):
    def checked(argument):
        items = list(read(argument))
        if problems := [item for item in items if not isinstance(item, tuple)]:
            raise InputError(problems[0].reason)
        return [change for _, change in items]

    return checked


def definitions(argument):
    return [(d.target, d.sql) for d in read_definitions(argument, ReadOptions()).definitions]


def backtested(argument):
    return [(series.points, series.alerts) for series in downriver.backtest(argument).series]


READERS = {f"ingest {name}": (ingested, text) for name, text in samples.FILES.items()} | {
    "sql script.sql": (read_sql_file, samples.SCRIPT),
    "sql schema.json": (read_schema_file, '{"größen": ["a"],\n"b": {"c": null}}\n'),
    "diff script.sql": (definitions, samples.SCRIPT),
    "diff manifest.json": (definitions, samples.FILES["manifest.json"]),
    "each changes.jsonl": (changes(read_changes), samples.as_lines(samples.CHANGES)),
    "train changes.jsonl": (changes(read_history), samples.as_lines(samples.CHANGES)),
    "backtest series.csv": (backtested, samples.SERIES),
    "settings downriver.toml": (lambda _: load_settings(), '[namespaces]\n"größen" = "db"\n'),
}
SAVINGS = {
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "gzipped": lambda text: gzip.compress(text.encode("utf-16")),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
}


def reading(reader, content):
    path = Path(reader.split()[1])
    path.write_bytes(content)
    return READERS[reader][0](path.name)


def as_usual(reader):
    found = reading(reader, READERS[reader][1].encode())
    assert found
    return found


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("reader", READERS)
def test_a_saved_file_reads_like_a_clean_one(reader, saving):
    found, usual = reading(reader, SAVINGS[saving](READERS[reader][1])), as_usual(reader)
    assert found.strip() == usual.strip() if isinstance(found, str) else found == usual


@pytest.mark.parametrize("reader", [name for name in READERS if name.startswith("ingest")])
def test_standard_input_reads_like_a_file(reader, monkeypatch):
    piped = io.BytesIO(SAVINGS["powershell"](READERS[reader][1]))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert ingested("-") == as_usual(reader)


LOGS = [reader for reader in READERS if "postgresql" in reader or "slow" in reader]


@pytest.mark.parametrize("reader", [reader for reader in READERS if reader not in LOGS])
def test_another_encoding_is_not_guessed(reader):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        reading(
            reader,
            READERS[reader][1]
            .replace("timestamp,value", "Größe\ntimestamp,value")
            .encode("cp1252"),
        )


@pytest.mark.parametrize("reader", LOGS)
def test_a_log_in_another_encoding_is_read_with_a_notice(catalog, reader):
    Path("log").write_bytes(READERS[reader][1].encode("cp1252"))
    report = catalog.ingest("log")
    assert report.accepted
    assert any("save the file as UTF-8" in notice.reason for notice in report.notices)


@pytest.mark.parametrize("reader", READERS)
def test_what_is_not_text_is_named(reader):
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", READERS[reader][1])
    with pytest.raises(InputError, match="a workbook or a zip archive"):
        reading(reader, workbook.getvalue())
    with pytest.raises(InputError, match="compressed with xz"):
        reading(reader, lzma.compress(READERS[reader][1].encode(), preset=0))


@pytest.mark.parametrize("reader", ["ingest script.sql", "sql script.sql", "diff script.sql"])
def test_sql_that_was_pasted_from_a_web_page(reader):
    assert reading(reader, samples.SCRIPT.replace(" ", "\xa0").encode()) == as_usual(reader)


def test_a_change_whose_sql_was_pasted_from_a_web_page():
    pasted = {"kind": "logic", "dataset": "t", "sql": "SELECT\xa01"}
    assert reading("each changes.jsonl", json.dumps(pasted).encode())[0].sql == "SELECT 1"


def test_sql_files_that_were_joined_keep_their_byte_order_marks(catalog):
    parts = ["INSERT INTO b SELECT x FROM a;\n", "INSERT INTO c SELECT x FROM b;\n"]
    Path("all.sql").write_bytes(b"".join(part.encode("utf-8-sig") for part in parts) + b"\x1a")
    assert not catalog.ingest("all.sql").rejected
    assert len(catalog.lineage().edges) == 2
    assert downriver.sql_lineage(read_sql_file("all.sql")).tables == (("a", "b"), ("b", "c"))


def test_a_change_in_any_letter_case_and_date_format():
    typed = {"Kind": "Lose rows", "DATASET": "T", "Time": "13/01/2026", "Outcomes": {"U": "Fails"}}
    (found,) = reading("train changes.jsonl", json.dumps(typed).encode())
    assert (found.change.kind, found.change.dataset) == ("lose_rows", "T")
    assert (found.time.isoformat(), found.outcomes) == ("2026-01-13T00:00:00+00:00", {"U": "fails"})


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        ("each changes.jsonl", '{"kind": "drop", "dataset": "t", "columns": ["a"]}', "`column`"),
        (
            "train changes.jsonl",
            '{"kind": "late", "dataset": "t", "time": "01/02/2026", "outcomes": {}}',
            "cannot tell the day from the month",
        ),
        ("backtest series.csv", "", "the file is empty"),
        ("backtest series.csv", "timestamp,value\n2026-01-01,\n", "no row has a value"),
        (
            "settings downriver.toml",
            'receivers.a = {kind = "slack", severity = "x"}',
            "it is one of",
        ),
        ("settings downriver.toml", 'store = "~nobody-at-all/a"', "no user has that home"),
    ],
)
def test_what_cannot_be_read_is_explained(reader, text, cause):
    with pytest.raises(InputError, match=cause):
        reading(reader, text.encode())


def test_names_that_a_database_cannot_hold(either_catalog):
    """Sources note them beside the events too."""
    history = [samples.SNOWFLAKE[0] | {"account_name": "\ud800\0"}]
    Path("history.json").write_text(json.dumps(history, default=str))
    Path("export.json").write_text(json.dumps(samples.DATAHUB[3]).replace("total", r"\u0000"))
    assert either_catalog.ingest("history.json", "export.json").accepted == 2


@pytest.mark.parametrize("name", ["events.json", "databricks.json", "datahub.json"])
def test_a_line_above_json_costs_only_itself(catalog, name):
    Path(name).write_text(f"Exported by the nightly job\n{samples.FILES[name]}")
    report = catalog.ingest(name)
    assert report.accepted
    assert [problem.where for problem in report.rejected] == [f"{name}:1"]
