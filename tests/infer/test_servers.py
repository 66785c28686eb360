"""A real PostgreSQL server and a real MariaDB server."""

import psycopg
import pytest

from downriver.infer.pipeline import infer
from downriver.model.errors import InputError
from tests.infer.remaking import assert_remade
from tests.support.mariadb import running_mariadb
from tests.support.postgres import free_port

ORDERS = "SELECT order_id, customer_id, placed_at, status, freight FROM orders"
PASSWORD = "s3cr3t-Pa55"


@pytest.fixture(scope="module")
def core(postgres, shop):
    name = postgres.new_database()
    with psycopg.connect(postgres.url(name)) as connection, connection.cursor() as cursor:
        cursor.execute(f"""
            CREATE SCHEMA crm;
            CREATE TABLE crm."Cust%omers" (id int PRIMARY KEY, "last name" char(20), notes jsonb,
                until date DEFAULT 'infinity');
            CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES crm."Cust%omers",
                placed timestamptz, status text, freight numeric(9, 2));
            CREATE TABLE locked (id int);
            CREATE SEQUENCE counter;
            CREATE VIEW writes AS SELECT nextval('counter');
            SET timezone = 'UTC';
            CREATE ROLE reader_{name} LOGIN;
            GRANT USAGE ON SCHEMA crm TO reader_{name};
            GRANT ALL ON orders, crm."Cust%omers", writes, counter TO reader_{name};
        """)
        customers = shop.rows("SELECT customer_id, last_name FROM customers")
        cursor.executemany("""INSERT INTO crm."Cust%%omers" VALUES (%s, %s, '{}')""", customers)
        cursor.executemany("INSERT INTO orders VALUES (%s, %s, %s, %s, %s)", shop.rows(ORDERS))
    return postgres.url(name, login=f"reader_{name}:{PASSWORD}")


@pytest.fixture(scope="module")
def mariadb():
    with running_mariadb() as server:
        yield server


@pytest.fixture(scope="module")
def mart(shop, mariadb):
    rows = shop.rows("""SELECT order_id, upper(last_name), placed_at::TEXT, freight, freight * 100
        FROM orders JOIN customers USING (customer_id)""")
    name = mariadb.new_database()
    with mariadb.connect(name) as connection, connection.cursor() as cursor:
        cursor.execute("""CREATE TABLE sales (no varchar(9) PRIMARY KEY, who varchar(30),
            placed varchar(30), shipping float, cents bigint)""")
        cursor.executemany("INSERT INTO sales VALUES (%s, %s, %s, %s, %s)", rows)
    return mariadb.url(name)


def test_lineage_across_engines(core, mart, catalog):
    found = infer({"core": core, "mart": mart}, ordered=True)
    assert {edge.target_column: edge.expression for edge in found.columns} == {
        "no": "CAST(orders.id AS varchar(9))",
        "who": 'upper("Cust%omers"."last name")',
        "placed": "CAST(orders.placed AS varchar(30))",
        "shipping": "orders.freight",
        "cents": "orders.freight * 100",
    }
    assert {edge.match for edge in found.columns} == {1}
    assert [(key.source, key.target, key.declared) for key in found.foreign_keys] == [
        ("core.orders", "core.crm.Cust%omers", True)
    ]
    (problem,) = found.problems
    assert (problem.where, problem.reason) == ("core.locked", "permission denied for table locked")
    assert PASSWORD not in str(found.to_dict())
    catalog.ingest(core, mart)
    ingested = {(dataset.namespace, dataset.name) for dataset in catalog.lineage().datasets}
    assert {(table.namespace, table.name) for table in found.scanned} <= ingested


def test_every_engine_samples_the_same_rows(core, mart, shop):
    files = shop.write(orders=ORDERS)
    found = infer({"core": core, "mart": mart, "files": files}, ordered=True, sample_rows=200)
    read = {table.rows_read for table in found.scanned if table.rows == 600}
    assert len(read) == 1 and 150 < read.pop() < 250
    assert {edge.target for edge in found.tables} == {"mart.sales", "files.orders"}
    assert {edge.coverage for edge in found.tables} == {1}
    assert found.redundancy.drifted == ()


def test_even_a_view_that_would_write_cannot(core):
    (problem,) = infer({"core": core}, include=["writes"]).problems
    assert "read-only transaction" in problem.reason


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "unheard+of"])
def test_a_failure_to_connect_shows_no_password(scheme):
    with pytest.raises(InputError, match=r"^db: ") as raised:
        infer({"db": f"{scheme}://me:{PASSWORD}@127.0.0.1:{free_port()}/x"})
    assert PASSWORD not in str(raised.value)


TYPED = """SELECT order_id AS id, placed_at AS placed, shipped_on, status, freight,
    (freight * 1000 + 0.25)::FLOAT AS grams, '{"b": 1,  "a": ' || order_id || '}' AS notes,
    encode(status || order_id) AS seal FROM orders"""
INSERT = "INSERT INTO t VALUES (%s, %s, %s, %s, %s, %s, %s, %s)"


@pytest.fixture
def copies(postgres, mariadb, shop):
    """One table of many types in each server, with a connection to change it by."""
    name, other = postgres.new_database(), mariadb.new_database()
    with psycopg.connect(postgres.url(name), autocommit=True) as pg, mariadb.connect(other) as my:
        pg.execute("""CREATE TABLE t (id int, placed timestamp(6), shipped_on date, status text,
            freight numeric, grams real, notes json, seal bytea)""")
        my.cursor().execute("""CREATE TABLE t (id int, placed datetime(6), shipped_on date,
            status varchar(9), freight decimal(9, 2), grams float, notes text, seal blob)""")
        for connection in (pg, my):
            connection.cursor().executemany(INSERT, shop.rows(TYPED))
        yield {"pg": postgres.url(name), "my": mariadb.url(other)}, {"pg": pg, "my": my}


def why_not(sources):
    found = infer(sources, ordered=True, sample_rows=200).redundancy
    assert found.removal_candidates == ()
    return found.not_offered[-1].why


def test_servers_are_compared_in_full(copies, shop):
    urls, connections = copies
    files = shop.write(t=TYPED)
    same = dict.fromkeys(("pg.t", "my.t", "files.t"), f"FROM '{files}/t.parquet'")
    found = infer(urls | {"files": files}, ordered=True, sample_rows=200).redundancy
    assert {candidate.table for candidate in found.removal_candidates} == {"my.t", "files.t"}
    for candidate in found.removal_candidates:
        assert_remade(candidate, same)
    ((one,),) = shop.rows(f"SELECT arg_max(id, md5(id::TEXT)) FROM ({TYPED}) WHERE grams > 10000")
    change = f"UPDATE t SET grams = grams + 0.01, status = upper(status) WHERE id = {one}"
    connections["my"].cursor().execute(change)
    assert why_not(urls) == "compared in full, some of its values of status and grams differ"


def test_an_error_quotes_no_value(copies):
    urls, connections = copies
    connections["pg"].execute("""UPDATE t SET status = 'Ada Byron';
        CREATE VIEW v AS SELECT status::int FROM t""")
    (problem,) = infer({"pg": urls["pg"]}, include=["v"]).problems
    assert problem.reason.startswith("invalid input syntax for type integer")
    assert "Ada" not in problem.reason


def test_a_parent_holds_no_copy_of_the_table_that_inherits_from_it(copies):
    urls, connections = copies
    connections["pg"].execute("CREATE TABLE parent (LIKE t); ALTER TABLE t INHERIT parent")
    assert why_not({"pg": urls["pg"]}).startswith("pg.parent may only show rows")


def test_one_table_at_two_addresses_is_no_copy(copies):
    for url in copies[0].values():
        assert "same place" in why_not({"a": url, "b": url.replace("127.0.0.1", "localhost")})


def test_rows_that_a_policy_hides_are_not_taken_to_be_absent(copies, postgres, shop):
    urls, connections = copies
    name = urls["pg"].rpartition("/")[2]
    connections["pg"].execute(f"""
        INSERT INTO t (id) VALUES (-1);
        CREATE ROLE some_{name} LOGIN; GRANT SELECT ON t TO some_{name};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY most ON t USING (id > 0)""")
    sources = {"files": shop.write(t=TYPED), "pg": postgres.url(name, login=f"some_{name}")}
    assert why_not(sources).endswith("its database answered with InsufficientPrivilege")
