"""The tables that CI built from a SQL folder, compared with production's on each engine."""

import json
import socket
from pathlib import Path

import pytest

from downriver.model.errors import InputError
from tests.support.entry_points import installed
from tests.verification.conftest import contents, said, why, write

ORDERS = "(1, 0, 'sesame'), (2, 5, 'sesame'), (3, 5, 'open')"
BEFORE = {
    "staged": "SELECT id, amount, note FROM orders WHERE amount >= 0",
    "total": "SELECT sum(amount) AS total FROM staged",
    "stamped": "SELECT id, note, amount, {chance} AS luck FROM orders",
    "carried": "SELECT id, luck, CASE WHEN amount < 0 THEN 1 ELSE 0 END AS debt FROM stamped",
    "skipped": "SELECT id FROM staged",
    "behind": "SELECT count(*) AS n FROM skipped",
    "notes": "SELECT id, note FROM orders",
}
AFTER = BEFORE | {
    "staged": BEFORE["staged"].replace(">=", ">"),
    "stamped": "SELECT id, note, amount + 1 AS amount, {chance} AS luck FROM orders",
}
EXPECTED = {
    "staged": "changes",
    "total": "unaffected",
    "stamped": "changes",
    "carried": "unaffected",
    "skipped": "may_change?",
    "behind": "may_change?",
}


def scripts(queries, dialect):
    chance = "rand()" if dialect == "mysql" else "random()"
    return {n: f"CREATE TABLE {n} AS {q.format(chance=chance)}" for n, q in queries.items()}


def statements(queries, dialect, orders=ORDERS):
    source = "CREATE TABLE orders (id INT, amount INT, note TEXT)"
    return [source, f"INSERT INTO orders VALUES {orders}", *scripts(queries, dialect).values()]


def slim(dialect):
    """CI leaves out one table, and reads production's in its place."""
    built = statements(AFTER | {"skipped": "SELECT id FROM orders"}, dialect)
    return [*built, "DROP TABLE skipped"]


@pytest.fixture
def verify(catalog, tmp_path):
    def run(dialect, **options):
        old, new = (
            write(
                tmp_path / folder, {f"{n}.sql": sql for n, sql in scripts(queries, dialect).items()}
            )
            for folder, queries in (("old", BEFORE), ("new", AFTER))
        )
        return catalog.impact_of_diff(old, new, verify=True, dialect=dialect, **options)

    return run


def doubts(answer):
    """A prediction that is not verified may be either."""
    return {n: "may_change?" if o == "changes?" else o for n, o in said(answer).items()}


@pytest.fixture(scope="module")
def production(new_warehouse):
    warehouse = new_warehouse()
    warehouse.run(*statements(BEFORE, warehouse.dialect))
    return warehouse


def test_two_databases(verify, production, new_warehouse):
    ci = new_warehouse()
    ci.run(*slim(ci.dialect))
    folder = Path(production.url).parent
    before = contents(folder) if "://" not in production.url else None
    found = verify(ci.dialect, database=production.url, ci=ci.url)
    assert doubts(found) == EXPECTED
    assert why(found, "stamped").endswith("3 changed; differs in amount (3); luck varies by itself")
    assert why(found, "behind") == "reads skipped, which CI did not build"
    assert [gap.writes[0].name for gap in found.unchecked if gap.blocking] == ["skipped"]
    assert "sesame" not in json.dumps(found.to_dict())
    assert before is None or contents(folder) == before


@pytest.mark.parametrize("new_warehouse", ["duckdb", "postgresql", "mariadb"], indirect=True)
def test_two_schemas(verify, production):
    schema = f"pr_{production.schema}"
    use = f"SET search_path = {schema}" if production.dialect == "postgres" else f"USE {schema}"
    production.run(f"CREATE SCHEMA {schema}", use, *slim(production.dialect))
    assert doubts(verify(production.dialect, database=production.url, ci=schema)) == EXPECTED
    for itself in ({}, {"ci": production.schema}, {"ci": production.url}):
        if itself or production.dialect != "duckdb":
            with pytest.raises(InputError, match="apart from production's"):
                verify(production.dialect, database=production.url, **itself)


@pytest.mark.parametrize("new_warehouse", ["sqlite"], indirect=True)
def test_newer_source_data_is_not_blamed_on_the_edit(verify, production, new_warehouse):
    ci = new_warehouse()
    ci.run(*statements(AFTER, "sqlite", f"{ORDERS}, (4, 9, 'new')"))
    found = verify("sqlite", database=production.url, ci=ci.url)
    assert doubts(found)["total"] == "may_change?"
    assert why(found, "total").startswith(
        "production was built from other data, since notes differs"
    )
    assert said(found)["stamped"] == "changes"


@pytest.mark.parametrize("new_warehouse", ["sqlite"], indirect=True)
def test_an_outside_connector(verify, new_warehouse, tmp_path):
    for name, built in (("live", statements(BEFORE, "sqlite")), ("trial", slim("sqlite"))):
        (warehouse := new_warehouse()).run(*built)
        Path(warehouse.url).rename(f"{name}.db")
    with installed(tmp_path, "connectors", acme="acme_plugins.connectors:Acme"):
        assert doubts(verify("sqlite", database="acme://live", ci="acme://trial")) == EXPECTED


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_refused_connection_shows_no_password(verify, scheme):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"{scheme}://me:sesame@127.0.0.1:{held.getsockname()[1]}/shop"
        with pytest.raises(InputError, match="refused") as raised:
            verify("postgres", database=url, ci="pr_1")
    assert "sesame" not in str(raised.value)
