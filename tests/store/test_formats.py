import ast
import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import ClauseElement, text

import downriver
from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.store import derived, durable, formats
from downriver.store.store import Store
from tests.support.events import event
from tests.support.graphs import edges
from tests.support.postgres import free_port


def execute(location, statement):
    with closing(Store(location)) as store, store.writing() as connection:
        connection.execute(text(statement))


def test_the_migrations_make_the_tables_that_the_code_expects(location):
    for module in iter_modules(downriver.store.__path__, "downriver.store."):
        import_module(module.name)
    assert ScriptDirectory(formats.MIGRATIONS).get_current_head() == str(formats.FORMAT)
    with closing(Store(location)) as store, store.reading() as connection:
        options = {
            "version_table": formats.VERSION_TABLE,
            "include_name": lambda name, *_: not (name or "").startswith(derived.PREFIX),
        }
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, durable.metadata) == []


@pytest.mark.parametrize(
    "from_the_future",
    [
        "UPDATE downriver_format SET version_num = '999'",
        "UPDATE properties SET value = '999' WHERE key = 'derived_version'",
    ],
)
def test_a_store_from_a_newer_release_is_refused_untouched(location, tmp_path, from_the_future):
    with downriver.open(location) as running:
        execute(location, from_the_future)
        with pytest.raises(StoreUnavailableError, match="newer release"):
            running.ingest(event("load"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StoreError, match="newer release"):
        downriver.open(location)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_older_projections_are_made_again_from_the_log(location):
    with downriver.open(location) as catalog:
        catalog.ingest(event("load", ["a"], ["b"]))
    execute(location, "ALTER TABLE derived_edges RENAME TO derived_arrows")
    execute(location, "UPDATE properties SET value = '0' WHERE key = 'derived_version'")
    with downriver.open(location) as catalog:
        assert edges(catalog.lineage()) == {("a", "b")}


def test_someone_elses_database_is_left_alone(tmp_path):
    path = tmp_path / "app.db"
    with closing(sqlite3.connect(path)) as theirs:
        theirs.execute("CREATE TABLE events (id)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="not a Downriver store"):
        downriver.open(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_file_that_is_no_database(tmp_path):
    (tmp_path / "notes.txt").write_text("Dear diary. " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt: file is not a database"):
        downriver.open(tmp_path / "notes.txt")


def test_an_unreachable_server_is_named_without_its_password():
    with pytest.raises(StoreUnavailableError, match=r"127\.0\.0\.1") as raised:
        downriver.open(f"postgresql://etl:hunter2@127.0.0.1:{free_port()}/lineage")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://etl:a@hunter2@127.0.0.1:{}/lineage",
        "postgresql://127.0.0.1:{}/lineage?user=etl@db&password=hunter2",
        "postgresql://127.0.0.1/lineage?port=hunter2",
    ],
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(StoreError, match="not of the form") as raised:
        downriver.open(url.format(free_port()))
    assert "hunter2" not in str(raised.value)


def test_the_default_store_is_the_nearest_one(tmp_path, monkeypatch):
    with downriver.open() as catalog:
        catalog.ingest(event("load"))
    (tmp_path / "deep/er").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "deep/er")
    with downriver.open() as catalog:
        assert (catalog.status().events, catalog.status().store) == (
            1,
            str(tmp_path / ".downriver/store.db"),
        )


def test_no_table_or_query_is_imported_from_outside_the_store():
    """The layer check cannot see this, since a repository's module also declares its tables."""
    found = []
    for path in Path(downriver.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if "store" not in path.parts[-4:] else ():
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("downriver.store."):
                values = {
                    n.name: getattr(import_module(node.module), n.name, 0) for n in node.names
                }
                found += [(path.name, n) for n, v in values.items() if isinstance(v, ClauseElement)]
    assert found == []
