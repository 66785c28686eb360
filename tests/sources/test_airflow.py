"""Events in the forms that Airflow's OpenLineage provider was seen to send."""

import pytest

from tests.support.events import dataset, day, run, schema
from tests.support.graphs import column_edges, edges

SERVER = "postgres://db:5432"


def table(name, *columns, **facets):
    if columns:
        facets["schema"] = schema(*columns)
    return dataset(f"shop.{name}", SERVER, **facets)


def guessed(source, **fields):
    """Column lineage with no roles."""
    used = {"namespace": SERVER, "name": f"shop.{source}", "transformations": []}
    return {
        "fields": {
            output: {"inputFields": [used | {"field": field}], "transformationType": ""}
            for output, field in fields.items()
        }
    }


def attempt(number, ending, retries=2):
    airflow = {"task": {"retries": retries}, "taskInstance": {"try_number": number}}
    return run("shop.load", time=day(0, 300 * number), ending=ending, facets={"airflow": airflow})


def test_column_lineage_that_the_schemas_refute_gives_way_to_the_sql(catalog):
    query = """INSERT INTO mart.revenue SELECT day, region, sum(amount)
        FROM raw.orders o JOIN raw.shops s ON s.id = o.shop GROUP BY 1, 2"""
    inputs = [table("raw.orders", "shop", "day", "amount"), table("raw.shops", "id", "region")]
    stated = guessed("raw.orders", day="day", region="region", _0="amount")
    output = table("mart.revenue", "day", "region", "total", columnLineage=stated)
    catalog.ingest(run("shop.revenue", inputs, [output], sql={"query": query}))

    found = column_edges(catalog.lineage(columns=True))
    assert {edge for edge in found if "revenue." in edge} == {
        "shop.raw.orders.day -> shop.mart.revenue.day identity",
        "shop.raw.shops.region -> shop.mart.revenue.region identity",
        "shop.raw.orders.amount -> shop.mart.revenue.total aggregation",
    }


@pytest.mark.parametrize("also_read", [[], [table("mart.revenue")]])
def test_lineage_passes_through_a_temporary_table(catalog, also_read):
    query = """CREATE TEMP TABLE best AS SELECT region FROM mart.revenue WHERE total > %(floor)s;
        CREATE TABLE mart.top AS SELECT region FROM best"""
    output = table("mart.top", columnLineage=guessed("public.best", region="region"))
    inputs = [table("public.best"), *also_read]
    catalog.ingest(run("shop.top", inputs, [output], sql={"query": query}))

    lineage = catalog.lineage(columns=True)
    assert edges(lineage) == {("shop.mart.revenue", "shop.mart.top")}
    assert "shop.mart.revenue.region -> shop.mart.top.region identity" in column_edges(lineage)


def test_a_task_that_succeeds_on_a_later_try_is_no_incident(catalog):
    catalog.ingest(attempt(1, "FAIL"), attempt(2, "FAIL"), attempt(3, "COMPLETE"))

    assert not catalog.incidents()
    assert catalog.profile("shop.load").runs == 3


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.both_engines
def test_a_task_that_runs_out_of_tries_fails_once(catalog, retries):
    catalog.ingest(*(attempt(number, "FAIL", retries) for number in range(1, retries + 2)))

    (incident,) = catalog.incidents()
    assert [anomaly.kind for anomaly in incident.anomalies].count("failure") == 1
