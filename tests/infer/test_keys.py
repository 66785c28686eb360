import sqlite3
from contextlib import closing

import pytest

from downriver.infer.pipeline import infer

REFERENCES = {
    ("customers", ("region_id",), "regions"),
    ("orders", ("customer_id",), "customers"),
    ("order_lines", ("order_id",), "orders"),
    ("order_lines", ("product_id",), "products"),
    ("products", ("supplier_id",), "suppliers"),
}


def references(found):
    return {(key.source[3:], key.source_columns, key.target[3:]) for key in found.foreign_keys}


def test_keys_are_found_and_related_tables_are_not_taken_for_copies(shop):
    found = infer({"db": shop.folder})
    assert found.primary_keys == {
        "db.customers": ("customer_id",),
        "db.order_lines": ("order_id", "line"),
        "db.orders": ("order_id",),
        "db.products": ("product_id",),
        "db.regions": ("region_id",),
        "db.suppliers": ("supplier_id",),
    }
    assert references(found) == REFERENCES
    assert found.tables == ()


def test_keys_are_found_when_names_mean_nothing(shop):
    folder = shop.write(
        qq="SELECT customer_id AS aa, email AS bb FROM customers",
        ww="SELECT order_id AS cc, customer_id AS dd, freight AS ee FROM orders",
        zz="SELECT order_id AS ff, line AS gg, quantity AS hh, price AS ii FROM order_lines",
    )
    found = infer({"db": folder})
    assert found.primary_keys == {"db.qq": ("aa",), "db.ww": ("cc",), "db.zz": ("ff", "gg")}
    assert references(found) == {("ww", ("dd",), "qq"), ("zz", ("ff",), "ww")}


def test_a_score_that_falls_among_the_ids_refers_to_nothing(shop):
    rolls = " + ".join(f"pick(n, 'roll {roll}', 140)" for roll in range(4))
    folder = shop.write(
        people=f"""SELECT n AS person_id, word(n, 'name') AS name,
            CASE WHEN n % 30 > 0 THEN 300 + {rolls} END AS score
            FROM range(1, 901) AS numbers(n)"""
    )
    assert references(infer({"db": folder})) == set()


def test_a_foreign_key_of_two_columns(shop):
    folder = shop.write(
        lines="SELECT order_id, line, price FROM order_lines",
        returns="""SELECT row_number() OVER () AS id, order_id, line, word(order_id, 'why') AS why
            FROM order_lines WHERE pick(order_id, 'back' || line, 3) = 0""",
    )
    assert references(infer({"db": folder})) == {("returns", ("order_id", "line"), "lines")}


def test_a_link_table_is_keyed_by_both_its_references(shop):
    folder = shop.write(
        products="SELECT product_id, product_name FROM products",
        suppliers="FROM suppliers",
        supplies="SELECT product_id, supplier_id FROM products",
    )
    assert infer({"db": folder}).primary_keys["db.supplies"] == ("product_id", "supplier_id")


@pytest.mark.parametrize(
    "query", ["SELECT freight, status FROM orders", "SELECT kind FROM products"]
)
def test_a_table_may_have_no_key(shop, query):
    assert infer({"db": shop.write(heap=query)}).primary_keys == {"db.heap": ()}


def test_declared_keys_stand_even_where_the_rows_suggest_others(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("""
            CREATE TABLE teams (id, code PRIMARY KEY);
            CREATE TABLE players (id, x REFERENCES teams);
            INSERT INTO teams VALUES (1, 'a'), (2, 'b');
            INSERT INTO players VALUES (7, 'gone');
        """)
    found = infer({"db": tmp_path / "a.db"})
    assert found.primary_keys["db.teams"] == ("code",)
    (key,) = found.foreign_keys
    assert (key.source_columns, key.target_columns, key.declared) == (("x",), ("code",), True)
