"""Types flow down a pipeline, and the rest of the project tells slips from new things."""

import pytest

from downriver.impact.checking import projects
from downriver.impact.checking.projects import ProjectChecker
from downriver.model.definitions import Definition, Definitions
from downriver.model.names import Name
from downriver.sql import sql_lineage

SHOP = {
    "mart.staged": "SELECT id::INT AS id, amount::INT AS amount, own(id) AS tag FROM raw.orders",
    "mart.passed": "SELECT * FROM mart.staged",
    "mart.totals": "SELECT CAST(sum(amount) / 100 AS DECIMAL(9, 2)) AS euros FROM mart.passed",
    "mart.apart": "SELECT name FROM raw.sales_2024",
}


def version(tables, *, is_dbt=False):
    def definition(name, sql):
        reads = sql_lineage(sql, "duckdb").reads
        inputs = tuple(Name("", table) for table in reads if "." in table or not is_dbt)
        return Definition(
            Name("", name), name, sql, "duckdb", inputs=inputs, key=name if is_dbt else None
        )

    return Definitions(tuple(definition(*table) for table in tables.items()))


def test_a_new_type_breaks_an_unedited_reader_two_tables_on():
    edited = SHOP | {"mart.staged": SHOP["mart.staged"].replace("amount::INT", "amount::TEXT")}
    checker = ProjectChecker(version(SHOP), version(edited))
    found = {table: [mistake.what for mistake in checker.mistakes(table)] for table in SHOP}
    assert found == {table: [] for table in SHOP} | {
        "mart.totals": ["sums or averages amount (text)"]
    }
    types = [checker.schema("mart.passed", old=old).types["amount"] for old in (True, False)]
    assert types == ["INTEGER", "VARCHAR"]


@pytest.mark.parametrize(
    ("sql", "is_dbt", "expected"),
    [
        ("SELECT 1 FROM mart.stagd", False, ["CERTAIN"]),
        ("SELECT 1 FROM mart.refunds", False, ["SUSPECT"]),
        ("SELECT 1 FROM mrat.staged", False, ["SUSPECT"]),
        ("SELECT 1 FROM raw.sales_204", False, ["SUSPECT"]),
        ("SELECT 1 FROM raw.ordrs", False, ["SUSPECT"]),
        ("SELECT 1 FROM raw.sales_2025", False, ["UNKNOWN"]),
        ("SELECT 1 FROM raw.refunds", False, ["UNKNOWN"]),
        ("SELECT 1 FROM raw.refunds", True, []),
        ("SELECT 1 FROM refunds", False, ["UNKNOWN"]),
        ("SELECT 1 FROM refunds", True, ["SUSPECT"]),
        ("SELECT own(amount) FROM raw.orders", False, []),
        ("SELECT another(amount) FROM raw.orders", False, ["CERTAIN"]),
    ],
)
def test_a_table_or_a_function_that_is_not_found(sql, is_dbt, expected):
    old, new = (version(tables, is_dbt=is_dbt) for tables in (SHOP, SHOP | {"mart.new": sql}))
    assert [m.certainty.name for m in ProjectChecker(old, new).mistakes("mart.new")] == expected


def test_only_a_table_and_its_ancestors_are_checked_and_each_once(monkeypatch):
    asked, check = [], projects.check
    monkeypatch.setattr(
        projects, "check", lambda sql, *more: asked.append(sql) or check(sql, *more)
    )
    checker = ProjectChecker(version(SHOP), version(SHOP))
    assert checker.mistakes("mart.passed") == asked == []
    assert list(checker.schema("mart.passed").types) == ["id", "amount", "tag"]
    assert asked == [SHOP["mart.staged"], SHOP["mart.passed"]]


def test_tables_that_read_each_other_are_checked():
    cycle = {"a.x": "SELECT n FROM a.y", "a.y": "SELECT n, m FROM a.x"}
    assert ProjectChecker(version(cycle), version(cycle)).mistakes("a.x") == []


def test_a_table_that_reads_itself_has_exact_types():
    since = "WHERE day::DATE > (SELECT max(day) - 7 FROM a.x)"
    daily = version(
        {"a.x": f"SELECT day::DATE AS day, count(*) AS n FROM raw.t {since} GROUP BY 1"}
    )
    assert ProjectChecker(daily, daily).schema("a.x").types == {"day": "DATE", "n": "BIGINT"}
