import json
import subprocess
import sys

import pytest

import downriver
from tests.support.command import Command
from tests.support.events import (
    as_lines,
    dataset,
    dataset_event,
    day,
    event,
    job_event,
    nightly,
    schema,
)

ODD = "[red]a\x1b[2J\nb"
SQL = {"query": "create table mart.totals as select sum(price) as total from raw.trades"}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("filled") / "store.db")
    trades = dataset("raw.trades", schema=schema("price int", "note"))
    with downriver.open(command.store) as catalog:
        catalog.ingest(
            nightly("sum", [trades], ["mart.totals"], range(14), sql=SQL),
            nightly("sum", [trades], ["mart.totals"], [14], sql=SQL, seconds=500),
            event("publish", ["mart.totals"], [ODD], day(14, 900)),
        )
    return command


def test_help_loads_nothing_heavy():
    code = "import sys, downriver.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlalchemy", "sqlglot", "duckdb", "fastapi", "rich", "msgspec"} & set(loaded)


def test_exit_statuses_of_ingest(command, tmp_path):
    (tmp_path / "a.jsonl").write_text(as_lines([event("load"), {"eventTime": 1}]))
    report = command.json("ingest", "a.jsonl", status=1)
    assert (report["accepted"], report["rejected"][0]["where"]) == (1, "a.jsonl:2")
    assert command.json("ingest", "-", stdin=as_lines([event("load")]))["duplicates"] == 1
    assert "<stdin>: not a known format" in command.run("ingest", "-", stdin="hi", status=2).stderr
    assert "no such file" in command.run("ingest", "b.jsonl", status=2).stderr


@pytest.mark.sqlite
def test_reading_a_missing_store_makes_none(command, tmp_path):
    done = command.run("lineage", "--json")
    assert json.loads(done.stdout) == {"datasets": [], "jobs": [], "edges": [], "gaps": []}
    assert "no store" in done.stderr
    assert "no store" in command.run("export", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "line",
    ["incidents --fail-on low", "forget --secret sesame", "incidents accept a.sql", "rebuild"],
)
def test_a_mistyped_store_does_not_pass_for_success(command, line):
    assert "no store" in command.run(*line.split(), status=2).stderr


@pytest.mark.sqlite
def test_a_store_before_the_command_is_a_flag_like_any(command, monkeypatch):
    """So it beats the `url` setting, and the watched job's environment does not gain it."""
    monkeypatch.setenv("DOWNRIVER_URL", "not a URL")
    assert command.run("watch", "--", "sh", "-c", "echo $DOWNRIVER_STORE").stdout == "\n"
    assert command.json("status")["runs"] == 1


def test_the_note_on_a_release_is_kept(command, catalog, tmp_path):
    (tmp_path / "a.sql").write_text(SQL["query"])
    command.run("incidents", "accept", "a.sql", "--note", "planned")
    assert [action.note for action in catalog.audit()] == ["planned"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["status"], "Runs      16"),
        (["search", "pric"], "column  raw.trades.price  db"),
        (["lineage"], "raw.trades   mart.totals"),
        (["lineage", "trades", "--columns"], "mart.totals.total  aggregation  raw.trades.price"),
        (["lineage", "totals"], "└─ [red]a\\x1b[2J\\nb  by publish"),
        (["lineage", "publish"], "The job publish writes"),
        (["show", "trades"], "price  int"),
        (["show", "sum"], "select sum(price)"),
        (["export", "--format", "dot"], "digraph"),
        (["profile", "sum"], "duration_seconds  10.0 s"),
        (["incidents"], "Took 8.3 min, where about 10.0 s was expected"),
        (["impact", "--drop", "trades.price"], "names raw.trades.price, which is gone"),
        (["impact", "--drop", "raw.trades"], "reads raw.trades, which is gone"),
        (["impact", "--rename", "trades.note=remark"], "Out of its reach: mart.totals"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_what_a_person_sees(filled, arguments, expected):
    printed = filled.run(*arguments).stdout
    assert expected in printed
    assert "\x1b" not in printed


@pytest.mark.sqlite
def test_an_effect_that_reads_like_its_cause_is_listed(command, catalog):
    measured = [
        dataset_event(dataset(name, dataQualityMetrics={"rowCount": rows}), day(number, delay))
        for number, rows in enumerate([1_000] * 14 + [5])
        for delay, name in ((0, "feed"), (60, "copy"))
    ]
    catalog.ingest(job_event("sync", ["feed"], ["copy"]), measured)
    printed = " ".join(command.run("incidents").stdout.split())
    assert "Cause Had 5 rows, where about 1,000 was expected. Then copy: Had 5 rows" in printed


def test_each_change_in_a_file_gets_a_line(filled, tmp_path):
    changes = [{"kind": "late", "dataset": name, "outcomes": {}} for name in ("x", "trades")]
    (tmp_path / "changes.jsonl").write_text(as_lines(changes))
    done = filled.run("impact", "--each", "changes.jsonl", "--json", status=1)
    assert [len(json.loads(line)["assets"]) for line in done.stdout.splitlines()] == [0, 2]
    assert done.stderr.startswith("changes.jsonl:1: no dataset is named 'x'")


def test_an_export_loads_into_another_store_as_the_same_graph(filled, command):
    assert command.json("ingest", "-", stdin=filled.run("export").stdout)["accepted"] == 31
    assert command.json("lineage", "--columns") == filled.json("lineage", "--columns")
    (incident,) = command.json("incidents")["incidents"]
    assert command.json("incidents", "accept", incident["id"])["status"] == "resolved"
    assert command.json("forget", "--job", "publish") == {"removed": 1, "rewritten": 0}


@pytest.mark.sqlite
def test_sql(command, tmp_path):
    (tmp_path / "schema.json").write_text('{"s.a": ["x"]}')
    arguments = ("sql", "-", "--default-schema", "s", "--schema", "schema.json")
    (edge,) = command.json(*arguments, stdin="create view v as select * from a")["columns"]
    assert (edge["from"], edge["to"], edge["to_column"]) == ("s.a", "s.v", "x")
    assert "snowflake" in command.run("sql", "-", "--dialect", "snowflak", status=2).stderr
    assert not command.store.exists()


def test_settings_come_from_flags_then_variables_then_the_file(tmp_path, monkeypatch):
    def store_of(*given):
        with downriver.open(*given) as catalog:
            return catalog.status().store

    (tmp_path / "downriver.toml").write_bytes('store = "file.db"\r\n'.encode("utf-8-sig"))
    assert store_of() == str(tmp_path / "file.db")
    monkeypatch.setenv("DOWNRIVER_STORE", "variable.db")
    assert (store_of(), store_of("flag.db")) == ("variable.db", "flag.db")


@pytest.mark.parametrize(
    ("text", "words"),
    [("stor = 1", "the settings are store"), ("port = 'x'", r"\$\.port"), ("[", "at ")],
)
def test_a_bad_settings_file_is_named(tmp_path, text, words):
    (tmp_path / "downriver.toml").write_text(text)
    with pytest.raises(downriver.DownriverError, match=rf"downriver\.toml: .*{words}"):
        downriver.open()
