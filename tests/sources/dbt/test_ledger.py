"""Bookmarks as stores of format 8 hold them, and what each source withdraws because of them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from downriver.plugins.sources import ReadOptions, SourceEvent, registry
from downriver.sources.files import open_files
from tests.sources.dbt.artifacts import manifest, target


class AnyKey(dict):
    def get(self, key, default=None):
        return json.dumps(self["state"])


def withdrawn(source, path, state):
    options = ReadOptions(bookmarks=lambda _: AnyKey(state=state))
    items = registry.configured(source, options.settings).read(open_files(path), options)
    jobs = [item.event.get("job") for item in items if isinstance(item, SourceEvent)]
    return [job["name"] for job in jobs if job and "_deleted" in job["facets"].get("sql", ())]


def test_dbt():
    time = "2025-01-01T00:00:00Z"
    job = ["hKJND+fnnkMApHypctajRw==", time, time, "1176899e999376db52e2", True, False]
    state = {
        "production": {"schemas": ["bank.main"], "is_named": False},
        "said": {"job bank.main.a": job, "job bank.main.b": job},
        "described": {},
    }
    assert withdrawn("dbt", target("1", manifest(1, {"a": ["raw"]})), state) == ["bank.main.b"]


def test_a_folder_of_sql():
    Path("sql").mkdir()
    Path("sql/v.sql").write_text("CREATE VIEW v AS SELECT x FROM t")
    state = {name: [name, [["/checkout/sql", f"{name}.sql"]]] for name in "vw"}
    assert withdrawn("sql", "sql", state) == ["w"]


def test_a_database():
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE t (x)")
    state = {"listing": {"main.t": False, "main.v": True}, "poll": None}
    assert withdrawn("database", "shop.db", state) == ["main.v"]
