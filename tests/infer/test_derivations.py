import re
from collections import defaultdict
from pathlib import Path

import duckdb
import pytest

from downriver.infer.pipeline import infer
from downriver.model.inference import UsedColumn
from downriver.model.roles import Role

CASES = re.split(r"^== ", Path(__file__).with_name("derivations.txt").read_text(), flags=re.M)[1:]


def derive(shop, query, **options):
    return infer({"shop": shop.folder, "mart": shop.write(report=query)}, ordered=True, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.partition("\n")[0])
def test_case(shop, case):
    query, *expected = (part.strip() for part in case.partition("\n")[2].split("\n->"))
    found = derive(shop, query)
    said = {
        "FROM " + ", ".join(sorted(edge.source.removeprefix("shop.") for edge in found.tables)),
        *(f"WHERE {edge.filter}" for edge in found.tables),
        *("GROUP BY " + ", ".join(edge.group_by) for edge in found.tables),
    }
    expressions = defaultdict(set)
    for edge in found.columns:
        expressions[edge.target_column].add(edge.expression)
    for column in (column.name for column in found.scanned[-1].columns):
        said |= {f"{column} = {own}".strip() for own in expressions[column] or [""]}
        if not any(line.startswith(f"{column} =") for line in expected):
            assert [own.rpartition(".")[2] for own in expressions[column]][:1] == [column]
    assert [line for line in expected if line not in said] == [], said
    assert {edge.target for edge in found.tables} == {"mart.report"}
    assert min(edge.match for edge in found.columns) > 0.97


def test_edges_say_how_each_column_bears(shop):
    found = derive(
        shop,
        """SELECT last_name || '!' AS name, email, sum(freight) AS total,
            sum(freight) FILTER (WHERE status = 'paid') AS paid
        FROM customers JOIN orders USING (customer_id) GROUP BY 1, 2""",
    )
    assert {(edge.source_column, edge.target_column, edge.role) for edge in found.columns} == {
        ("last_name", "name", Role.TRANSFORMATION),
        ("email", "email", Role.IDENTITY),
        ("freight", "total", Role.AGGREGATION),
        ("freight", "paid", Role.AGGREGATION),
        ("status", "paid", Role.CONDITIONAL),
    }
    customers, orders = found.tables
    assert orders.joins == ("customers.customer_id = orders.customer_id",)
    assert orders.uses == (UsedColumn("customer_id", Role.JOIN),)
    assert UsedColumn("email", Role.GROUP_BY) in customers.uses


def test_a_formula_is_checked_on_rows_that_did_not_find_it(shop):
    found = derive(shop, "SELECT order_id, status, freight * 3 AS triple FROM orders")
    checked = {edge.target_column: edge.rows_checked for edge in found.columns}
    assert 300 <= checked["triple"] < checked["status"] == 600


def test_a_stale_computation_is_a_partial_match(shop):
    query = "SELECT order_id, status, freight * 3 + (order_id % 10 = 0)::INT AS triple FROM orders"
    (edge,) = (edge for edge in derive(shop, query).columns if edge.target_column == "triple")
    assert (edge.expression, edge.match) == ("freight * 3", pytest.approx(0.9, abs=0.02))


def test_shared_ids_and_values_without_shared_rows_are_no_lineage(shop):
    other = shop.write(
        people="""SELECT customer_id, word(customer_id, 'x') AS first_name,
            1 + pick(customer_id, 'x', 5) AS region_id FROM customers""",
        sales="""SELECT order_id, 1 + pick(order_id, 'x', 180) AS customer_id,
            ['open', 'paid', 'void'][1 + pick(order_id, 'y', 3)] AS status FROM orders""",
        flags="SELECT 1000 + n AS id, 1 AS active FROM range(1, 301) t(n)",
        counters="SELECT n AS id, n AS position, n + 1000 AS code FROM range(1, 81) t(n)",
    )
    early = shop.write(orders="SELECT order_id, 1 + (order_id > 1300)::INT AS kind FROM orders")
    assert infer({"shop": shop.folder, "other": other}).columns == ()
    assert infer({"early": early, "other": other}, ordered=True).columns == ()


def test_no_value_of_a_row_is_in_the_result(shop):
    found = derive(
        shop,
        """SELECT order_id, freight, region_name,
            CASE WHEN region_id < 3 THEN word(region_id, 'secret') ELSE 'rest' END AS zone
        FROM orders JOIN customers USING (customer_id) JOIN regions USING (region_id)
        WHERE placed_at >= '2024-03-17 11:00'""",
    )
    assert found.tables[0].filter.endswith(">= ?")
    values = [value for row in shop.rows("SELECT region_name FROM regions") for value in row]
    assert [value for value in values if value in str(found.to_dict())] == []


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("owner", "ada@byron.test"),
        ("x", "ada@byron.test"),
        ("x", "Ada Byron"),
        ("sold_by", "grace"),
        ("x", "4111111111111111"),
        ("account", "48213"),
        ("dob", "1985-03-04"),
    ],
)
def test_a_personal_value_is_hidden_though_many_rows_share_it(shop, column, value):
    own = f"if(status = 'paid', '{value}', reverse('{value}')) AS {column}"
    rows = f"SELECT order_id, customer_id, placed_at, freight, {own} FROM orders"
    chosen = f"{column} = '{value}'"
    reports = shop.write(
        filtered=f"SELECT order_id, freight FROM ({rows}) WHERE {chosen}",
        mapped=f"SELECT order_id, placed_at, if({chosen}, 'yes', 'no') AS flag FROM ({rows})",
        summed=f"""SELECT customer_id, sum(freight) AS a, sum(freight) FILTER ({chosen}) AS b
            FROM ({rows}) GROUP BY 1""",
        tagged=f"SELECT order_id, freight, '{value}/' || order_id AS {column} FROM ({rows})",
    )
    found = infer({"core": shop.write(t=rows), "mart": reports}, ordered=True)
    assert f"{column} = ?" in {edge.filter for edge in found.tables}
    said = str((found.tables, found.columns, found.redundancy, found.notices))
    assert not re.search(rf"\b(?:{value}|{value[::-1]})\b", said)


def test_the_values_of_an_enumeration_are_not_in_its_type(shop, tmp_path):
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        connection.execute("CREATE TABLE t (who ENUM('ada@byron.test', 'it''s (Alan)'))")
    assert infer({"db": tmp_path / "t.duckdb"}).scanned[0].columns[0].type == "ENUM"


def test_the_order_of_rows_changes_nothing(shop):
    query = "SELECT order_id, line, quantity * price AS amount FROM order_lines ORDER BY "
    first, second = (derive(shop, query + order) for order in ("1, 2", "3 DESC"))
    assert first.columns == second.columns != ()


def test_minute_amounts_do_not_agree_with_everything(shop):
    source = shop.write(t="SELECT order_id, status, freight, 0.0 AS nothing FROM orders")
    own = "SELECT order_id, status, pick(order_id, 'p', 9999) * 1e-15 AS chance FROM orders"
    found = infer({"a": source, "b": shop.write(t=own)}, ordered=True)
    assert {edge.target_column for edge in found.columns} == {"order_id", "status"}


@pytest.mark.parametrize(
    ("name", "shown"),
    [("tier", "'byron'"), *((n, "?") for n in ("sales_rep", "Agent", "lineManager", "column3"))],
)
def test_a_value_in_an_expression_is_judged_by_its_columns_name(shop, name, shown):
    chosen = f"if(status = 'paid', 'byron', 'turing') AS {name}"
    mart = shop.write(t=f"SELECT order_id, freight, {chosen} FROM orders")
    found = infer({"core": shop.write(orders="FROM orders"), "mart": mart}, ordered=True)
    (expression,) = {edge.expression for edge in found.columns if edge.target_column == name}
    assert f"WHEN 'paid' THEN {shown}" in expression
