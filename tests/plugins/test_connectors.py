"""The suite that every connector passes on a real database, and an outside one in both commands."""

import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pytest

import downriver
from downriver.connectors.base import Database
from downriver.connectors.urls import parse_url
from downriver.model.errors import InputError
from downriver.model.settings import Settings
from downriver.plugins.connectors import registry
from tests.support.entry_points import installed
from tests.support.mariadb import running_mariadb

SET_UP = (
    "CREATE TABLE orders (id int PRIMARY KEY, amount int)",
    "INSERT INTO orders VALUES (1, 5), (2, 7), (3, 7)",
    "CREATE VIEW large AS SELECT id FROM orders WHERE amount > 5",
)


@pytest.fixture(scope="module")
def mariadb():
    with running_mariadb() as running:
        yield running


def fill(connection):
    with closing(connection):
        for statement in SET_UP:
            connection.execute(statement)
        connection.commit()


@pytest.fixture(params=registry.names())
def database(request):
    scheme = request.param
    if scheme in ("sqlite", "duckdb"):
        fill({"sqlite": sqlite3, "duckdb": duckdb}[scheme].connect("shop.db"))
        url = ":///shop.db"
    elif scheme in ("mysql", "mariadb"):
        server = request.getfixturevalue("mariadb")
        server.run(*SET_UP, database=(name := server.new_database()))
        url = server.url(name)
    else:
        server = request.getfixturevalue("postgres")
        fill(psycopg.connect(url := server.url(server.new_database())))
    return Database(parse_url(f"{scheme}://{url.partition('://')[2]}"), Settings())


def test_a_snapshot_lists_tables_and_views(database):
    with database.snapshot() as snapshot:
        found = {name.rpartition(".")[2]: one for name, one in snapshot.relations.items()}
    assert [column.name for column in found["orders"].columns] == ["id", "amount"]
    assert (found["orders"].is_view, found["large"].is_view) == (False, True)
    assert downriver.sql_lineage(found["large"].definition, dialect=snapshot.dialect).columns
    assert snapshot.time.tzinfo
    assert "@" not in snapshot.origin + snapshot.namespace


def test_a_connection_reads_and_cannot_write(database):
    with closing(database.connect()) as connection:
        (cursor := connection.cursor()).execute("SELECT count(*) FROM orders")
        assert cursor.fetchone()[0] == 3
        with pytest.raises(Exception, match=r"(?i)read.?only"):
            cursor.execute("DELETE FROM orders")


def test_a_missing_database_is_an_input_error(database):
    missing = Database(database.url.set(database="missing"), Settings())
    with pytest.raises(InputError), missing.snapshot():
        pass


@pytest.fixture
def acme(tmp_path):
    Path("vault").mkdir()
    fill(sqlite3.connect("vault/shop.db"))
    Path("downriver.toml").write_text('[plugins.connectors.acme]\nfolder = "vault"')
    targets = {"acme": "acme_plugins.connectors:Acme", "failing": f"{__name__}:Failing"}
    with installed(tmp_path, "connectors", **targets), downriver.open("store.db") as catalog:
        yield catalog


def test_an_outside_connector_serves_ingest(acme):
    assert not acme.ingest("acme://shop").rejected
    assert [column.name for column in acme.dataset("orders").columns] == ["id", "amount"]


def test_an_outside_connector_serves_infer(acme):
    assert acme.infer({"shop": "acme://shop"}).primary_keys == {"shop.orders": ("id",)}


class Failing:
    def snapshot(self, url):
        raise RuntimeError(f"{url.password} was refused")


def test_a_connector_that_raises_is_named_without_the_password(acme):
    with pytest.raises(InputError, match="the connector 'failing' failed") as raised:
        acme.ingest("failing://me:hunter2@host/shop")
    assert "hunter2" not in str(raised.value)
