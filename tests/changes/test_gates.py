"""A gate with nothing to judge never passes."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from sqlalchemy import create_engine, inspect

from downriver.model.errors import InputError
from downriver.store.runs import skipped as skipped_table
from tests.sources.dbt.artifacts import manifest, target
from tests.support.command import Command
from tests.support.events import day, event, job_event, run

STORE_GATES = [["incidents", "--fail-on", "high"], ["alerts", "send"]]


@pytest.fixture(autouse=True)
def _a_receiver_that_is_never_called(monkeypatch):
    monkeypatch.setenv("DOWNRIVER_WEBHOOK_URL", "${NOT_SET}")


@pytest.mark.parametrize("content", ["nothing", "no bytes", "no tables"])
def test_what_is_no_store_stops_a_gate_and_is_left_alone(tmp_path, content):
    (folder := tmp_path / "state").mkdir()
    command = Command(folder / "store.db")
    if content != "nothing":
        command.store.touch()
    if content == "no tables":
        with closing(sqlite3.connect(command.store)) as empty:
            empty.execute("VACUUM")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    for gate in STORE_GATES:
        assert "there is no store" in command.run(*gate, status=2).stderr
    command.run("impact", "--drop", "t.c", "--fail-on", "fails", status=2)
    assert "There is no store" in command.run("status").stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_empty_database_is_not_made_a_store_by_a_gate(postgres):
    url = postgres.url(postgres.new_database())
    assert "there is no store" in Command(url).run(*STORE_GATES[0], status=2).stderr
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    assert inspect(engine).get_table_names() == []
    engine.dispose()


@pytest.mark.parametrize(
    "events",
    [
        [],
        [job_event("load", ["a"], ["b"])],
        [event("load", kind="START")],
        run("j", time=day(9_000)),
    ],
    ids=["empty", "declared", "unfinished", "set aside"],
)
def test_a_store_with_no_run_to_judge(catalog, command, events):
    catalog.ingest(events)
    for gate in STORE_GATES:
        assert "nothing to judge" in command.run(*gate, status=2).stderr
    with pytest.raises(InputError, match="nothing to judge"):
        catalog.incidents(overdue=True)


def test_an_event_that_could_not_be_projected_stops_the_gate(catalog, command):
    catalog.ingest(run("load"))
    command.run(*STORE_GATES[0])
    with catalog._store.writing() as connection:
        connection.execute(skipped_table.insert().values(place="event 3", reason="too odd"))
    assert "Not judged: event 3" in command.run(*STORE_GATES[0], status=1).stderr
    catalog.rebuild()


@pytest.mark.parametrize("text", ["", "\n \n", "[]", "{}\nnonsense\n"])
def test_a_file_with_no_usable_change(catalog, command, shop, database, text):
    catalog.ingest(shop("sql"))
    Path("changes.jsonl").write_text(text)
    gate = ["--each", "changes.jsonl", "--fail-on", "fails"]
    command.run("impact", *gate, status=2)
    command.run("rehearse", "sql", "--database", database, *gate, status=2)


def test_no_change_to_rehearse(catalog, shop, database):
    with pytest.raises(InputError, match="no change"):
        catalog.rehearse(shop("sql"), [], database=database)


@pytest.mark.parametrize("files", [{}, {"README.md": "Soon"}, {"a.sql": "-- nothing yet"}])
def test_a_version_with_no_sql(catalog, command, shop, files):
    Path("empty").mkdir()
    for name, text in files.items():
        Path("empty", name).write_text(text)
    for versions in (["empty", shop("sql")], [shop("sql"), "empty"]):
        said = command.run("impact", "--diff", *versions, "--fail-on", "fails", status=2).stderr
        assert "nothing to compare: empty holds" in said
        with pytest.raises(InputError, match="nothing to compare"):
            catalog.impact_of_diff(*versions)


def test_a_manifest_with_no_model(catalog):
    bare = manifest(models={})
    bare["nodes"]["seed.desk.s"] = {"name": "s", "schema": "main"}
    full, empty = target("full", manifest()), target("empty", bare)
    for versions in ((full, empty), (empty, full)):
        with pytest.raises(InputError, match="empty holds no dbt model"):
            catalog.impact_of_diff(*versions)


def test_a_rehearsal_passes_only_what_it_could_judge(command, shop, database):
    def gate(table, level, status):
        line = ["sql", "--database", database, "--lose-rows", f"{table}=1", "--fail-on", level]
        return command.run("rehearse", *line, status=status).stderr

    shop("sql", sample="SELECT random() AS luck FROM report")
    gate("report", "fails", 0)
    assert "sample could not be judged" in gate("report", "changes", 2)
    shop("sql", frozen="SELECT no_such_function(id) AS id FROM notes")
    assert "frozen could not be judged" in gate("notes", "fails", 2)
    assert "frozen could not be judged" in gate("staged", "fails", 1)
    gate("totals", "fails", 0)


def test_a_rehearsal_does_not_clear_incremental_models_or_snapshots(catalog):
    with duckdb.connect("bank.duckdb") as bank:
        bank.execute("CREATE SCHEMA feeds; CREATE TABLE feeds.raw AS SELECT 1 AS x, 1 AS y")
        bank.execute("CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE b AS SELECT 1 AS x")
    project = manifest(models={"a": ["raw"], "b": ["raw"], "c": ["b"]})
    project["metadata"]["adapter_type"] = "duckdb"
    project["nodes"]["model.desk.a"]["compiled_code"] += " where x < (select min(x) from main.a)"
    text = json.dumps(project).replace("model.desk.b", "snapshot.desk.b")
    changes = [{"kind": "rescale", "dataset": "raw", "column": column} for column in "xy"]

    folder = target("target", json.loads(text))
    used, unused = catalog.rehearse(folder, changes, database="bank.duckdb").changes
    assert (used.outcomes, used.not_compared) == ({}, ("bank.main.a",))
    assert used.not_run == ("bank.main.b", "bank.main.c")
    assert unused.outcomes == {"bank.main.a": "unaffected"}
