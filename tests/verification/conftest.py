import sqlite3
from contextlib import closing

import duckdb
import pytest

from tests.support.mariadb import running_mariadb


def write(folder, files):
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def said(answer):
    """Each asset's outcome, by the last part of its name. A `?` marks one that is not verified."""
    facts = {fact.name for fact in answer.verification.facts}
    return {
        asset.name.rpartition(".")[2]: asset.outcome + "?" * (asset.name not in facts)
        for asset in answer.assets
    }


def why(answer, name):
    reasons = {fact.name: fact.why for fact in answer.verification.facts}
    reasons |= {one.where: one.reason for one in answer.verification.unverified}
    return next(text for full, text in reasons.items() if full.rpartition(".")[2] == name)


class Warehouse:
    """A database that the test fills, with a URL for a login that can only read it."""

    def __init__(self, dialect, url, run, schema):
        self.dialect, self.url, self.run, self.schema = dialect, url, run, schema


@pytest.fixture(scope="session")
def mariadb():
    with running_mariadb() as server:
        server.run("CREATE USER reader@localhost IDENTIFIED BY 'sesame'")
        yield server


@pytest.fixture(scope="session")
def reader(postgres):
    postgres.execute("CREATE ROLE verifier LOGIN IN ROLE pg_read_all_data")
    return "verifier:sesame"


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgresql", "mariadb"])
def new_warehouse(request, tmp_path_factory):
    def duck():
        path = tmp_path_factory.mktemp("duck") / "shop.duckdb"

        def run(*statements):
            with duckdb.connect(path) as connection:
                connection.execute(";".join(statements))

        return Warehouse("duckdb", str(path), run, "main")

    def lite():
        path = tmp_path_factory.mktemp("lite") / "shop.db"

        def run(*statements):
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript(";".join(statements))

        return Warehouse("sqlite", str(path), run, "main")

    def postgresql():
        server = request.getfixturevalue("postgres")
        url = server.url(name := server.new_database(), request.getfixturevalue("reader"))
        return Warehouse(
            "postgres", url, lambda *all: server.execute(";".join(all), name), "public"
        )

    def maria():
        server = request.getfixturevalue("mariadb")
        name = server.new_database()
        server.run("GRANT SELECT ON *.* TO reader@localhost")
        url = server.url(name, "reader:sesame") + "?ssl_disabled=1"

        def run(*statements):
            server.run("SET sql_mode = 'ANSI_QUOTES'", *statements, database=name)

        return Warehouse("mysql", url, run, name)

    return {"duckdb": duck, "sqlite": lite, "postgresql": postgresql, "mariadb": maria}[
        request.param
    ]
