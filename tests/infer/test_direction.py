import pytest

from downriver.infer.pipeline import infer


def flows(found):
    return {(edge.source, edge.target, edge.directed) for edge in found.tables}


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("SELECT * REPLACE (round(freight) AS freight) FROM orders", "cannot be undone"),
        ("FROM orders WHERE status = 'paid'", "only some of the source's rows"),
        ("FROM orders WHERE order_id < 1543", "only the older"),
        ("SELECT customer_id, sum(freight) AS total FROM orders GROUP BY 1", "aggregates"),
        ("SELECT order_id, freight FROM orders", "only some of the source's columns"),
        (
            """SELECT * REPLACE (shipped_on - (order_id % 7 = 0)::INT * (1 + order_id % 5)
            AS shipped_on) FROM orders""",
            "the source's are later",
        ),
    ],
)
def test_evidence_gives_the_direction_whatever_the_order(shop, query, why):
    found = infer({"a": shop.write(t=query), "b": shop.write(t="FROM orders")})
    assert flows(found) == {("b.t", "a.t", True)}
    assert why in found.tables[0].direction


def test_a_join_comes_after_its_tables(shop):
    wide = shop.write(wide="FROM customers JOIN regions USING (region_id)")
    assert flows(infer({"a": wide, "b": shop.folder})) == {
        ("b.customers", "a.wide", True),
        ("b.regions", "a.wide", True),
    }


def test_an_extract_comes_from_the_table_that_has_its_columns_ready_made(shop):
    margins = "SELECT product_id, product_name, list_price - cost AS margin FROM products"
    erp = shop.write(products="FROM products", margins=margins)
    found = infer({"erp": erp, "sales": shop.write(best=f"{margins} WHERE product_id % 3 > 0")})
    assert flows(found) == {
        ("erp.products", "erp.margins", True),
        ("erp.margins", "sales.best", True),
    }


def test_an_exact_copy_has_no_direction(shop):
    found = infer({"db": shop.write(orders="FROM orders", orders_backup="FROM orders")})
    assert flows(found) == {("db.orders", "db.orders_backup", False)}
    assert "cannot tell" in found.tables[0].direction
    assert not any(edge.directed for edge in found.columns)


def test_a_copy_of_a_link_table_is_one_too(shop):
    links = "SELECT DISTINCT order_id, product_id FROM order_lines"
    tables = {"orders": "FROM orders", "products": "FROM products", "has": links, "has_old": links}
    assert flows(infer({"db": shop.write(**tables)})) == {("db.has", "db.has_old", False)}


def test_a_chain_and_two_siblings_look_alike(shop):
    queries = {"a": "FROM orders", "b": "FROM orders", "c": "FROM orders WHERE freight > 9"}
    sources = {name: shop.write(t=query) for name, query in queries.items()}
    last = infer(sources).tables[-1]
    assert (last.source, last.target, last.alternatives) == ("a.t", "c.t", ("b.t",))
    last = infer(sources, ordered=True).tables[-1]
    assert (last.source, last.target, last.alternatives) == ("b.t", "c.t", ("a.t",))


def test_a_summary_within_its_own_database(shop):
    totals = "SELECT customer_id, count(*) AS n, sum(freight) AS total FROM orders GROUP BY 1"
    found = infer({"db": shop.write(orders="FROM orders", customers="FROM customers", t=totals)})
    assert flows(found) == {("db.orders", "db.t", True)}
