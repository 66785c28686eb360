"""What each kind of catalog needs, and each one's way of dropping things."""

import pytest

from tests.catalogs.fakes import DataHub, Marquez, OpenMetadata
from tests.catalogs.shop import failed, published, totalled
from tests.support.events import column_lineage, dataset, run, used

TABLES = {"service.shop.orders", "service.shop.totals"}


def test_marquez_gets_column_lineage_even_between_tables_with_no_schema(facing):
    marquez, catalog = facing(Marquez)
    made = dataset("b", columnLineage=column_lineage(y=[used("a.x")]))
    catalog.ingest(totalled(), run("copy", ["a", dataset("c", "odd name")], [made]))
    published(catalog)
    assert marquez.column_edges == {"shop.orders.Amount -> shop.totals.total", "a.x -> b.y"}
    assert {event["job"]["namespace"] for event in marquez.events} == {"downriver:etl"}
    assert {d["namespace"] for e in marquez.events for d in e["inputs"]} == {"db", "odd_name"}


def test_marquez_skipping_an_event_is_no_success(facing):
    marquez, catalog = facing(Marquez)
    catalog.ingest(totalled())
    marquez.answers.append((200, {}))
    outcome = published(catalog)
    assert (outcome.sent, outcome.refused[0].where) == (0, "the job total")


@pytest.mark.both_engines
def test_an_incident_in_marquez_is_an_assertion_that_fails_and_then_passes(facing):
    marquez, catalog = facing(Marquez, send=["incidents"])
    for events in (totalled() + failed(1), totalled(2)):
        catalog.ingest(events)
        published(catalog)
    checked = [event["inputs"][0] for event in marquez.events]
    assert [dataset["name"] for dataset in checked] == ["shop.totals"] * 2
    (bad,), (good,) = (d["inputFacets"]["dataQualityAssertions"]["assertions"] for d in checked)
    assert (bad["success"], good["success"]) == (False, True)
    assert "disk full" in bad["description"]
    assert good["description"].startswith("Recovered")


def test_datahub_gets_names_that_it_keeps_and_no_schemas(facing):
    datahub, catalog = facing(DataHub)
    inputs = [dataset("DB.S.T", "snowflake://org-acct"), dataset("in/a b (1).csv", "s3a://lake")]
    catalog.ingest(totalled(), run("load (x, y)", inputs, [dataset("d.my table", "postgres://h")]))
    assert published(catalog).refused == ()
    assert {
        urn.removeprefix("urn:li:dataset:(urn:li:dataPlatform:") for urn in datahub.datasets
    } == {
        "snowflake,db.s.t,PROD)",
        "s3,lake/in/a b %281%29.csv,PROD)",
        "postgres,d.my table,PROD)",
        "db,shop.orders,PROD)",
        "db,shop.totals,PROD)",
    }
    assert "'schema'" not in str(datahub.events)


def test_an_incident_is_raised_in_datahub_once_and_then_resolved(facing):
    datahub, catalog = facing(DataHub)
    urn = "urn:li:dataset:(urn:li:dataPlatform:db,shop.totals,PROD)"
    theirs = {
        "urn": "by hand",
        "resourceUrn": urn,
        "description": None,
        "status": {"state": "ACTIVE"},
    }
    datahub.incidents.append(theirs)
    catalog.ingest(totalled(), failed(1))
    published(catalog)
    catalog.reset_publishing("theirs")
    published(catalog)
    _, ours = datahub.incidents
    assert (ours["resourceUrn"], ours["title"]) == (urn, "Failure in total")
    assert catalog.incidents()[0].id in ours["description"]
    catalog.resolve(catalog.incidents()[0].id)
    published(catalog)
    assert [one["status"]["state"] for one in datahub.incidents] == ["ACTIVE", "RESOLVED"]
    assert ours["status"]["message"].startswith("Closed by a person")


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ([], "it has no dataset urn:li:dataset:(urn:li:dataPlatform:db,shop.totals,DEV)"),
        ([(200, {"errors": [{"message": "Unauthorized"}]})], "GraphQL answered: Unauthorized"),
        (
            [(200, {"data": {"dataset": {"exists": True}}}), (200, {"data": {"done": None}})],
            "it answered 200, but did not change the incident",
        ),
    ],
)
def test_an_incident_that_datahub_did_not_raise_is_no_success(facing, answers, reason):
    datahub, catalog = facing(DataHub, send=["incidents"], env="DEV")
    catalog.ingest(totalled(), failed(1))
    datahub.answers += answers
    assert [problem.reason for problem in published(catalog).refused] == [reason]


def test_openmetadata_gets_only_the_true_edges(facing):
    openmetadata, catalog = facing(OpenMetadata, send=["lineage"])
    openmetadata.tables = TABLES | {f"service.{name}" for name in ("a", "b", "left", "right")}
    left = dataset("left", columnLineage=column_lineage(x=[used("a.x")]))
    right = dataset("right", columnLineage=column_lineage(y=[used("b.y")]))
    board = dataset("sales", "looker://bi")
    catalog.ingest(totalled(), run("split", ["a", "b"], [left, right]), run("draw", ["a"], [board]))
    outcome = published(catalog)
    assert (outcome.refused, outcome.left_out) == ((), {"dashboards and models": 1})
    assert openmetadata.edges == {("shop.orders", "shop.totals"), ("a", "left"), ("b", "right")}
    assert "shop.orders.Amount -> shop.totals.total" in openmetadata.column_edges


def test_edges_that_openmetadata_did_not_make_are_sent_once_it_has_the_tables(facing):
    openmetadata, catalog = facing(OpenMetadata)
    catalog.ingest(totalled())
    assert [problem.reason for problem in published(catalog).refused] == [
        "into shop.totals, it made 0 of 1 edges; it may not know the datasets",
        "it has no tables whose names end in shop.totals",
    ]
    openmetadata.tables = TABLES | {"other.shop.totals"}
    (ambiguous,) = published(catalog).refused
    assert "2 tables" in ambiguous.reason
    assert openmetadata.edges == {("shop.orders", "shop.totals")}


def test_an_incident_in_openmetadata_opens_and_is_resolved(facing):
    openmetadata, catalog = facing(OpenMetadata)
    openmetadata.tables = TABLES
    states = []
    for events in (totalled(), failed(1), totalled(2)):
        catalog.ingest(events)
        assert published(catalog).refused == ()
        states.append(len(openmetadata.incidents))
    assert states == [0, 1, 0]
    assert openmetadata.closing_comment.startswith("Recovered")
    results = openmetadata.results["service.shop.totals.downriver"]
    assert [result["testCaseStatus"] for result in results] == ["Success", "Failed", "Success"]
    assert {"name": "total: median duration_seconds", "value": "10.0"} in results[0][
        "testResultValue"
    ]
