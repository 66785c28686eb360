"""The suite that every source passes, and how outside ones are asked and guarded."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import downriver
from downriver.model.errors import InputError
from downriver.model.events import read_event
from downriver.model.settings import Settings
from downriver.plugins.registry import PluginError
from downriver.plugins.sources import (
    FileSource,
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    UrlSource,
    registry,
)
from downriver.sources.dispatch import FILE_ORDER, URL_ORDER
from downriver.sources.files import open_file
from tests.fuzz.samples import FILES
from tests.support.entry_points import installed
from tests.support.events import event
from tests.support.graphs import edges

SAMPLES = {
    "database": "shop.db",
    "datahub": "datahub.json",
    "dbt": "manifest.json",
    "mysql-slow-log": "slow.log",
    "openlineage": "events.json",
    "openlineage-lines": "events.jsonl",
    "postgres-log": "postgresql.log",
    "spark": "spark-events",
    "sql": "script.sql",
    "warehouse": "snowflake.csv",
}
FILE_SOURCES = [name for name in registry.names() if hasattr(registry.load(name), "recognises")]


def sample_of(name):
    path = Path(SAMPLES[name])
    if name == "database":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE orders (id int)")
    else:
        path.write_text(FILES[path.name])
    return path


def read(name, path):
    source, file = registry.configured(name, Settings()), open_file(str(path))
    return list(source.read([file], ReadOptions())) if source.recognises(file) else None


@pytest.mark.parametrize("name", registry.names())
def test_it_implements_a_protocol_and_has_its_place_in_the_order(name):
    source = registry.configured(name, Settings())
    assert isinstance(source, FileSource | UrlSource)
    assert isinstance(source, FileSource) == (name in FILE_ORDER)
    assert isinstance(source, UrlSource) == (name in URL_ORDER)
    assert not (isinstance(source, UrlSource) and source.recognises_url("unheard-of://host"))


@pytest.mark.parametrize("name", registry.names())
def test_it_refuses_a_setting_that_it_does_not_have(name):
    with pytest.raises(InputError, match=rf"\[plugins.sources.{name}\].*colour"):
        registry.configured(name, Settings(plugins={"sources": {name: {"colour": "red"}}}))


@pytest.mark.parametrize("name", FILE_SOURCES)
def test_it_reads_its_format_as_valid_events(name):
    items = read(name, sample_of(name))
    assert all(isinstance(item, SourceItem) and not isinstance(item, Rejected) for item in items)
    events = [msgspec.json.encode(item.event) for item in items if isinstance(item, SourceEvent)]
    assert [read_event(json.loads(event)) for event in events]


@pytest.mark.parametrize("name", FILE_SOURCES)
@pytest.mark.parametrize("content", [b"", b"Dear reader,\n", bytes(range(256))])
def test_it_leaves_other_files_alone(name, content):
    Path("letter").write_bytes(content)
    assert read(name, "letter") is None


@pytest.mark.parametrize("name", FILE_SOURCES)
def test_it_does_not_raise_on_a_file_that_is_cut_short(name):
    path = sample_of(name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert all(isinstance(item, SourceItem) for item in read(name, path) or ())


def test_a_file_of_events_imports_no_other_reader():
    Path("events.jsonl").write_text(FILES["events.jsonl"])
    code = """if True:
        import sys
        from downriver.plugins.sources import ReadOptions
        from downriver.sources.dispatch import open_streams
        assert [item for _, items in open_streams(["events.jsonl"], ReadOptions(), None)
                for item in items]
        print(*sys.modules)"""
    imported = subprocess.check_output([sys.executable, "-c", code], text=True)
    for reader in ("spark", "dbt", "warehouses", "query_logs", "databases", "marquez"):
        assert f"downriver.sources.{reader}" not in imported


def test_an_outside_source_has_settings_and_wins_over_a_generic_one(tmp_path):
    Path("downriver.toml").write_text('[plugins.sources.flows]\nnamespace = "plant"')
    Path("a.flows").write_text("[ore] -> iron\nnonsense\n")
    with (
        installed(tmp_path, "sources", flows="acme_plugins.sources:Flows"),
        downriver.open("s") as c,
    ):
        first, again = c.ingest("a.flows"), c.ingest("a.flows")
        assert (first.accepted, again.accepted, first.rejected[0].where) == (1, 0, "a.flows:2")
        assert {dataset.namespace for dataset in c.lineage().datasets} == {"plant"}


class Failing:
    files_belong_together = False

    def recognises(self, file):
        return {"a.txt": True, "b.jsonl": False}[file.label]

    def read(self, files, options):
        yield SourceEvent("a.txt:1", event("job", ["a"], ["b"]))
        raise RuntimeError("out of coal")

    def recognises_url(self, url):
        return url.startswith("failing://")

    def read_url(self, url, options):
        yield url


@pytest.fixture
def failing(tmp_path):
    Path("b.jsonl").write_text(json.dumps(event("other", ["c"], ["d"])))
    with installed(tmp_path, "sources", failing=f"{__name__}:Failing"):
        yield


def test_a_source_that_raises_is_named_and_loses_nothing(catalog, failing):
    Path("a.txt").touch()
    (problem,) = catalog.ingest("a.txt", "b.jsonl").rejected
    assert "the source 'failing' failed: RuntimeError: out of coal" in problem.reason
    assert len(edges(catalog.lineage())) == 2


def test_a_source_that_yields_something_else_is_named(catalog, failing):
    (problem,) = catalog.ingest("failing://me:hunter2@host").rejected
    assert "'failing' failed: TypeError: it yielded a str" in problem.reason
    assert "hunter2" not in problem.where


def test_a_source_that_cannot_say_what_it_reads_stops_the_ingest(catalog, failing):
    Path("c.txt").touch()
    with pytest.raises(PluginError, match=r"c\.txt: the source 'failing' failed"):
        catalog.ingest("b.jsonl", "c.txt")
    assert not edges(catalog.lineage())


@pytest.mark.parametrize("target", ["not_installed:Source", "builtins:object"])
def test_a_source_that_cannot_be_loaded_is_named(catalog, tmp_path, target):
    Path("b.jsonl").write_text(FILES["events.jsonl"])
    with installed(tmp_path, "sources", broken=target), pytest.raises(PluginError, match="broken"):
        catalog.ingest("b.jsonl")
