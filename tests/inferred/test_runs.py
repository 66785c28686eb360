"""Real databases, through the engine, into the store and out by each front."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import httpx
import msgspec
import psycopg
import pytest

from downriver.sources.inferences import place_of
from tests.inferred.found import finding, flow
from tests.support.events import dataset, run
from tests.support.graphs import edges, stored_bytes


def execute(path, *statements):
    with closing(sqlite3.connect(path)) as database, database:
        for statement in statements:
            database.execute(statement)


def pair(folder, original, copy):
    """A table of people, and another database's renamed copy of a part of it."""
    chance = random.Random(original)
    rows = ", ".join(
        f"({chance.getrandbits(40)}, 'person-{chance.getrandbits(40):x}', "
        f"{chance.uniform(0, 9000):.2f}, '{chance.choice(['tier-gold', 'tier-tin'])}')"
        for _ in range(300)
    )
    paths = {name: folder / f"{name}.sqlite" for name in (original, copy)}
    execute(
        paths[original],
        f"CREATE TABLE {original}_people (id, api_token, income, tier)",
        f"INSERT INTO {original}_people VALUES {rows}",
    )
    execute(
        paths[copy],
        f"ATTACH '{paths[original]}' AS other",
        f"CREATE TABLE {copy}_people AS SELECT id AS ref, api_token AS password, income AS pay "
        f"FROM {original}_people WHERE tier = 'tier-gold'",
    )
    return paths


@pytest.fixture
def databases(tmp_path):
    return pair(tmp_path, "crm", "ads")


COPY = ("main.crm_people", "main.ads_people")


def test_findings_read_back_as_they_were_found(either_catalog, databases):
    found = either_catalog.infer(databases)
    stored = either_catalog.inferred()
    assert stored.redundancy == found.redundancy
    assert (stored.scanned, stored.primary_keys) == (found.scanned, found.primary_keys)
    (flow,) = stored.flows
    assert {c.expression for c in flow.columns if c.target_column} == {"id", "api_token", "income"}
    assert [(f.source, f.target, f.unexplained) for f in stored.database_flows] == [
        ("crm", "ads", 1)
    ]


def test_a_run_that_sees_nothing_new_logs_nothing(catalog, databases):
    catalog.infer(databases)
    logged = catalog.status().events
    catalog.infer(databases)
    assert catalog.status().events == logged == 2


def test_no_row_is_stored(catalog, databases, tmp_path):
    catalog.infer(databases)
    stored = stored_bytes(catalog, tmp_path)
    assert b"api_token" in stored
    assert b"person-" not in stored


def test_no_password_is_stored_or_printed(catalog, command, postgres, tmp_path):
    database = postgres.new_database()
    with psycopg.connect(postgres.url(database)) as connection:
        connection.execute(
            "CREATE TABLE one AS SELECT md5(n::text) AS a, md5(n || 'b') AS b "
            "FROM generate_series(1, 200) AS n; CREATE TABLE two AS SELECT * FROM one"
        )
    done = command.run("infer", f"pg={postgres.url(database, 'postgres:sesame-42')}", "--json")
    assert len(catalog.lineage().edges) == 1
    assert (
        b"sesame-42" not in stored_bytes(catalog, tmp_path) + (done.stdout + done.stderr).encode()
    )


def test_a_file_whose_name_is_not_unicode_joins_the_graph(catalog, tmp_path):
    chance = random.Random(0)
    rows = "".join(f"{chance.getrandbits(30)},n{chance.getrandbits(30)}\n" for _ in range(200))
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "caf\udce9.csv").write_text(f"id,name\n{rows}")
    catalog.infer({"a": "a", "b": "b"}, ordered=True)
    assert [(f.source, f.target) for f in catalog.inferred().flows] == [
        ("a.caf\ufffd", "b.caf\ufffd")
    ]


def test_a_place_is_the_same_whoever_connects(tmp_path):
    assert place_of("postgresql://ann:one@db/crm") == place_of("postgresql://bob:two@db/crm")
    assert place_of("postgresql://db/crm") != place_of("postgresql://db/ads")
    assert place_of(f"sqlite:///{tmp_path}/a.db") == place_of("a.db")


@pytest.mark.parametrize("change", ["DROP TABLE ads_people", "DELETE FROM ads_people"])
def test_only_a_run_over_both_ends_withdraws_a_flow(catalog, databases, tmp_path, change):
    catalog.infer(databases)
    execute(databases["ads"], change)
    others = pair(tmp_path, "hr", "pay")
    catalog.infer({**others, "crm": databases["crm"]})
    catalog.infer(databases, exclude=["ads.*"])
    other = ("main.hr_people", "main.pay_people")
    assert edges(catalog.lineage(), current=True) == {COPY, other}
    catalog.infer({"renamed": databases["crm"], "ads": databases["ads"]})
    assert edges(catalog.lineage(), current=True) == {other}


def test_runs_over_other_databases_add_up(catalog, databases, tmp_path):
    first = catalog.infer(databases, ordered=True)
    second = catalog.infer(pair(tmp_path, "hr", "pay"), ordered=True)
    both = catalog.inferred().redundancy
    assert both.total_rows == first.redundancy.total_rows + second.redundancy.total_rows
    assert len(both.removal_candidates) == 2
    assert catalog.inferred("crm", "ads").redundancy == first.redundancy
    catalog.forget(ingest="infer hr, pay")
    assert catalog.inferred().redundancy == first.redundancy


def test_a_candidate_for_removal_names_its_readers_until_rejected(catalog, databases):
    copy = dataset("main.ads_people", f"sqlite://{databases['ads']}")
    catalog.ingest(run("mailing", [copy], ["letters"]), run("browsing", [copy]))
    (candidate,) = catalog.infer(databases, ordered=True).redundancy.removal_candidates
    assert (candidate.table, candidate.read_by) == ("ads.ads_people", ("mailing", "browsing"))
    assert candidate.usage_known
    catalog.reject_flow("crm.crm_people", "ads.ads_people")
    redundancy = catalog.inferred().redundancy
    assert redundancy.removal_candidates == redundancy.groups == ()


@pytest.fixture
def twins(databases, tmp_path):
    return {"crm": databases["crm"], "twin": shutil.copy(databases["crm"], tmp_path / "twin.db")}


def people(path):
    return dataset("main.crm_people", f"sqlite://{path}")


def offers(catalog):
    return [(c.table, c.sources) for c in catalog.inferred().redundancy.removal_candidates]


@pytest.mark.parametrize(("original", "copy"), [("crm", "twin"), ("twin", "crm")])
def test_of_two_exact_copies_one_may_go_once_the_other_is_known_to_be_the_original(
    catalog, twins, original, copy
):
    """No job makes a system of record either, so that alone only makes an original likely."""
    ends = f"{original}.crm_people", f"{copy}.crm_people"
    catalog.ingest(run("build", ["raw"], [people(twins[original])]))
    redundancy = catalog.infer(twins).redundancy
    assert [(g.original, g.certain) for g in redundancy.groups] == [(ends[0], True)]
    assert (offers(catalog), [kept.table for kept in redundancy.not_offered]) == ([], [ends[1]])
    catalog.confirm_flow(*ends)
    assert offers(catalog) == [(ends[1], (ends[0],))]
    (candidate,) = catalog.inferred().redundancy.removal_candidates
    assert candidate.sql == f"SELECT id, api_token, income, tier\nFROM {ends[0]}"
    catalog.ingest(run("copy", [people(twins[copy])], [people(twins[original])]))
    assert offers(catalog) == [(ends[0], (ends[1],))]


def test_a_known_job_overrules_the_order_that_was_given(catalog, twins):
    catalog.ingest(run("copy", [people(twins["twin"])], [people(twins["crm"])]))
    assert catalog.infer(twins, ordered=True).redundancy.removal_candidates == ()


def test_runs_that_go_round_in_a_circle_leave_one_copy(catalog, twins, tmp_path):
    paths = twins | {"third": shutil.copy(twins["crm"], tmp_path / "third.db")}
    for names in (("crm", "twin"), ("twin", "third"), ("third", "crm")):
        catalog.infer({name: paths[name] for name in names}, ordered=True)
    assert len(offers(catalog)) == 2


def test_an_offer_lapses_when_a_later_run_finds_its_source_changed(catalog, twins):
    catalog.infer(twins, ordered=True)
    assert offers(catalog)
    execute(twins["crm"], "DELETE FROM crm_people WHERE rowid = 1")
    catalog.infer({"crm": twins["crm"]})
    assert offers(catalog) == []


def test_what_an_older_survey_found_in_a_sample_is_not_believed(catalog):
    events = json.loads(msgspec.json.encode(finding(flow("a", "b"))))
    survey = events[0]["job"]["facets"]["downriver_survey"]
    survey["scanned"][0] |= {"rows_read": 50}
    survey["scanned"][1] |= {"rows_read": 50, "rows": 102}
    counts = {"differing_rows": 0, "missing_rows": 1, "extra_rows": 0}
    offer = {"kind": "copy", "bytes": 9, "derivable": 1, "why": "every cell repeats", "feeds": []}
    survey["redundancy"] = {
        "drifted": [{"table": "d.b", "source": "d.a", "columns": [], "match": 1, **counts}],
        "removal_candidates": [{"table": "d.b", "sources": ["d.a"], **offer}],
    }
    catalog.ingest(events)
    catalog.confirm_flow("d.a", "d.b")
    found = catalog.inferred().redundancy
    assert (found.removal_candidates, found.sampled) == ((), ("d.a", "d.b"))
    assert "never compared in full" in found.not_offered[0].why
    assert [(d.missing_rows, d.extra_rows, d.sampled) for d in found.drifted] == [(0, 2, True)]


def test_sql_whose_literals_were_hashed_is_not_offered(command, databases, monkeypatch):
    monkeypatch.setenv("DOWNRIVER_LITERAL_KEY", "k" * 32)
    sources = [f"{name}={path}" for name, path in databases.items()]
    command.run("infer", *sources, "--ordered")
    found = command.json("inferred", "redundancy")
    assert found["removal_candidates"] == []
    assert "never stored" in found["not_offered"][0]["why"]


def test_counts_of_rows_are_stored_as_they_are(catalog):
    events = json.loads(msgspec.json.encode(finding(flow("a", "b"))))
    events[0]["job"]["facets"]["downriver_survey"]["scanned"][0]["rows"] = 123_456_789
    catalog.ingest(events)
    assert catalog.inferred().scanned[0].rows == 123_456_789


def test_the_terminal_says_what_was_sampled(command, databases):
    sources = (f"{name}={path}" for name, path in databases.items())
    said = command.run("infer", *sources, "--sample-rows", "200").stdout
    assert "estimates from a sample of crm.crm_people." in said


def test_the_commands(command, databases):
    said = command.run("infer", *(f"{name}={path}" for name, path in databases.items())).stdout
    assert "1 flow that no known job explains" in said
    traced = command.run("lineage", "crm.crm_people", "--columns").stdout
    assert "main.ads_people  inferred, " in traced
    assert "% confident: income" in traced
    assert "pay       = income" in command.run("inferred", "flows", "--columns").stdout
    assert "ads.ads_people" in command.run("inferred", "keys").stdout
    assert "may be the original" in command.run("inferred", "redundancy").stdout
    command.run("inferred", "confirm", "crm_people", "ads_people")
    offer = command.run("inferred", "redundancy").stdout
    assert "Candidates for removal" in offer
    assert "FROM crm.crm_people\nWHERE tier = 'tier-gold';" in offer
    assert "not known: ingest a query log" in offer
    assert command.json("inferred", "reject", "crm_people", "ads_people")["verdict"] == "rejected"
    assert command.json("inferred", "flows", "--unexplained") == {"flows": []}


def test_the_routes(catalog, command, databases):
    catalog.infer(databases)
    with (
        command.serving() as address,
        httpx.Client(base_url=f"{address}/api/v1", timeout=120) as api,
    ):
        found = api.get("/inferred").json()
        assert found == catalog.inferred().to_dict()
        edge = {"from": found["flows"][0]["from_id"], "to": found["flows"][0]["to_id"]}
        for verb, verdict in (("confirm", "confirmed"), ("reject", "rejected"), ("restore", None)):
            assert api.post(f"/inferred/{verb}", json=edge).json()["verdict"] == verdict
        assert api.post("/inferred/reject", json={**edge, "columns": ["a", "b"]}).status_code == 404
        assert api.post("/inferred/reject", json={}).status_code == 400
        assert api.get("/inferred", params={"database": "crn"}).status_code == 404
