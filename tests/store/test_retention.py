"""Pruning. The histories here end on night 0."""

import random
from contextlib import closing
from itertools import accumulate

import pytest
from sqlalchemy import select

import downriver
from downriver.model.errors import InputError
from downriver.retention import pruning
from downriver.retention.pruning import prune_in_steps
from downriver.store import derived, durable
from downriver.store.formats import reset_derived
from downriver.store.graph_tables import signatures as signatures_table
from downriver.store.store import Store
from tests.alerts.receivers import eventually
from tests.anomalies.nights import night
from tests.support.events import column_lineage, dataset, day, event, nightly, run, symlink
from tests.support.graphs import stored_bytes

HORIZON = day(-10)
STREAMING = {"jobType": {"processingType": "STREAMING", "integration": "FLINK"}}


def load(first=-300, last=0, job="load", **told):
    chance = random.Random(first)
    return [
        sent
        for number in range(first, last)
        for usual in [{"rows": chance.randrange(990, 1010), "seconds": chance.randrange(58, 62)}]
        for sent in night(number, job, **usual | told)
    ]


def query(limit, more=""):
    return f"insert into b select round(x) from a where x < {limit} {more}"


def picture(catalog):
    """All that must hold, with sums rounded, since their order may differ."""
    lineage = catalog.lineage(columns=True)
    seen = {
        "lineage": lineage.to_dict(),
        "datasets": [catalog.dataset(each.name).to_dict() for each in lineage.datasets],
        "profiles": [catalog.profile(job.name).to_dict() for job in lineage.jobs],
        "incidents": [
            (found.id, found.status, found.notes, [anomaly.id for anomaly in found.anomalies])
            for found in catalog.incidents()
            if found.status != "resolved"
        ],
    }
    for profile in seen["profiles"]:
        del profile["similarity"]
    for its in (*seen["lineage"]["datasets"], *(each["dataset"] for each in seen["datasets"])):
        its["aliases"] = [alias for alias in its["aliases"] if "/dt=" not in alias["name"]]
    return dict(leaves(seen))


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, round(value, 5) if isinstance(value, float) else value


def assert_pruning_keeps_the_picture(catalog, before=HORIZON):
    """Gives how many events went."""
    expected, events = picture(catalog), catalog.status().events
    pruned = catalog.prune(before).events
    assert picture(catalog) == expected
    catalog.rebuild()
    assert picture(catalog) == expected
    status = catalog.status()
    assert status.events == sum(ingest.events for ingest in status.ingests) == events - pruned
    return pruned


def test_the_graph_and_profiles_hold_and_repeats_are_known(either_catalog):
    events = load(-400, -350, sql=query(1), error="down") + load(-350, sql=query(2))
    either_catalog.ingest(events)

    assert assert_pruning_keeps_the_picture(either_catalog) == 2 * (50 - 6 + 140 - 3)
    assert either_catalog.ingest(events).accepted == 0
    assert either_catalog.ingest(night(-380, after=3_600, sql=query(2))).accepted == 2
    assert either_catalog.profile("load").runs == 401


def test_pruning_day_after_day_keeps_a_steady_size(catalog):
    catalog.ingest(load(last=-20, sql=query(1)))
    catalog.prune(day(-30))
    size = catalog.status().events
    for number in range(-20, -16):
        catalog.ingest(load(number, number + 1, sql=query(1)))
        assert assert_pruning_keeps_the_picture(catalog, day(number - 9)) == 2
        assert catalog.status().events == size


def test_a_later_release_finds_open_incidents_and_decisions(location, monkeypatch):
    with downriver.open(location) as catalog:
        catalog.ingest(load(-700, -450, sql=query(1)))
        catalog.ingest(load(-450, -3, sql=query(1, "and y > 0")), load(-3, error="down"))
        catalog.ingest(load(-260, -250, "stuck", writes="c"))
        catalog.ingest(load(-250, job="stuck", writes="c", error="down"))
        changed = min(catalog.incidents(status="open"), key=lambda found: found.opened)
        assert (changed.anomalies[0].kind, changed.opened.date()) == (
            "logic_change",
            day(-450).date(),
        )
        catalog.acknowledge(changed.id, note="looking")
        expected = picture(catalog)
        assert catalog.prune(HORIZON).events > 150

    monkeypatch.setattr(derived, "VERSION", derived.VERSION + 1)
    with downriver.open(location) as catalog:
        assert picture(catalog) == expected
        assert catalog.accept(changed.id).status == "resolved"
        assert assert_pruning_keeps_the_picture(catalog) > 350


def test_an_incident_that_was_over_by_the_horizon_goes(catalog):
    catalog.ingest(load(last=-100), load(-100, -99, error="down"), load(-99, -5))
    catalog.ingest(load(-5, -4, error="down"), load(-4))
    assert len(catalog.incidents(status="resolved")) == 2
    catalog.prune(HORIZON)
    (recent,) = catalog.incidents()
    catalog.rebuild()
    assert [found.id for found in catalog.incidents()] == [recent.id]


def test_what_was_seen_only_in_the_middle_stays(catalog):
    owned = {"job_facets": {"ownership": {"owners": [{"name": "ada"}]}}}
    told = {-300: {"columns": ["x", "y"]}, -299: {"columns": ["x", "y"]}, -280: owned}
    told[-260] = {"reads": ["once"]}
    catalog.ingest(
        e for n in range(-330, 0) for e in night(n, **{"columns": "x"} | told.get(n, {}))
    )
    for incident in catalog.incidents(status="open"):
        catalog.accept(incident.id)
    assert assert_pruning_keeps_the_picture(catalog) > 200


def test_an_edge_that_had_lapsed_does_not_come_back(catalog):
    catalog.ingest(nightly("load", ["a"], ["b"], range(-500, -300), seconds=60))
    catalog.ingest(sent for n in range(320) for sent in night(n / 8 - 300, reads="z"))
    for incident in catalog.incidents(status="open"):
        catalog.resolve(incident.id)
    assert sorted(edge.current for edge in catalog.lineage().edges) == [False, True]
    assert assert_pruning_keeps_the_picture(catalog) > 400


def logged(job, number, inputs, outputs, sql, user="ada"):
    facets = {"downriver_statement": {"user": user}}
    sent = event(job, inputs, outputs, day(number, 1), facets=facets, sql={"query": sql})
    return sent | {"producer": "urn:downriver:log"}


def test_readers_duplicates_and_the_steps_of_a_job(either_catalog):
    for number in range(-240, 0, 60):
        nights = range(number, number + 60)
        either_catalog.ingest(
            nightly("task", ["a"], ["b"], nights),
            [logged("echo", n, ["a"], ["b"], query(1)) for n in nights],
            [logged("reader", n, ["b"], [], "select x from b") for n in nights],
            [logged("script", n, ["b"], ["c"], "insert into c select x from b") for n in nights],
            [
                logged("script", n + 0.001, ["c"], ["c"], "delete from c where x < 0")
                for n in nights
            ],
        )
    assert len(either_catalog.profile("script").steps) == 2
    assert assert_pruning_keeps_the_picture(either_catalog) > 500


def partition(table, number, **facets):
    return dataset(f"{table}/dt={day(number):%F}", "s3://lake", **facets)


def partitioned(number, source="raw", **facets):
    read = partition(source, number)
    used = {"namespace": read["namespace"], "name": read["name"], "field": "x"}
    written = partition("clean", number, columnLineage=column_lineage(y=[used]), **facets)
    return night(number, reads=[read], writes=[written], columns="y", sql=query(1))


def test_a_job_that_names_a_new_partition_each_night(either_catalog):
    odd = {-280: {"source": "once"}, -260: {"symlinks": symlink("clean")}}
    either_catalog.ingest(e for n in range(-300, 0) for e in partitioned(n, **odd.get(n, {})))
    for incident in either_catalog.incidents(status="open"):
        either_catalog.resolve(incident.id)
    assert assert_pruning_keeps_the_picture(either_catalog, day(-30)) > 100
    assert assert_pruning_keeps_the_picture(either_catalog) == 2 * 20


def test_the_sightings_of_pruned_partitions_still_count(catalog, store_at):
    def sightings():
        with closing(Store(store_at)) as store, store.reading() as connection:
            spans = select(*signatures_table.c["id", "first_seen", "last_seen", "sightings"])
            return sorted(connection.execute(spans))

    four_a_day = (n / 4 - 10 for n in range(-400, 0))
    catalog.ingest(e for n in four_a_day for e in partitioned(n, symlinks=symlink("clean")))
    assert catalog.prune(HORIZON).events > 300
    pruned = sightings()
    assert sum(row.sightings for row in pruned) == 400
    catalog.rebuild()
    assert sightings() == pruned


def test_duplicates_of_partitions(catalog):
    events = []
    for number in (n / 2 - 10 for n in range(-500, 0)):
        written = [partition("clean", number)]
        events.append(logged("echo", number, ["a"], written, query(1)))
        if number % 1 or number < -150:
            events += nightly("task", ["a"], written, [number])
    catalog.ingest(events)
    for incident in catalog.incidents(status="open"):
        catalog.resolve(incident.id)
    assert assert_pruning_keeps_the_picture(catalog)


def test_every_event_of_a_run_goes_with_it(catalog):
    events = []
    for number in range(-220, 0):
        start, end = run("load", ["a"], ["b"], day(number))
        between = [
            start | {"eventType": kind, "eventTime": day(number, second).isoformat()}
            for second, kind in enumerate(("RUNNING", "OTHER"), 1)
        ]
        events += [start, *between, end]
    catalog.ingest(events)
    assert assert_pruning_keeps_the_picture(catalog) == 4 * 7
    assert catalog.status().unfinished_runs == 0


@pytest.mark.parametrize("told", [list, accumulate], ids=["each", "total"])
def test_a_streams_heartbeats(either_catalog, told, monkeypatch):
    monkeypatch.setattr(pruning, "MAX_TRAINING_RUNS", 200)
    chance = random.Random(2)
    counts = told(chance.randrange(950, 1050) for _ in range(600))
    events = [event("enrich", ["in"], ["out"], day(-20), kind="START", run_id="r", **STREAMING)]
    for number, count in enumerate(counts, 1):
        written = dataset("out", outputStatistics={"rowCount": count})
        time = day(-20, 450 * number)
        events.append(event("enrich", ["in"], [written], time, kind="RUNNING", run_id="r"))
    either_catalog.ingest(events)

    assert assert_pruning_keeps_the_picture(either_catalog, day(-20, 450 * 500)) > 80
    assert assert_pruning_keeps_the_picture(either_catalog, day(-20, 450 * 600)) == 100
    assert either_catalog.ingest(events).accepted == 0


def test_forget_reaches_what_was_pruned(either_catalog, tmp_path):
    def history(job):
        return [e for n in range(-230, 0) for e in night(n, job, writes=[job], sql=sql_of(n))]

    def sql_of(number):
        return query(41112223 if number == -225 else 1)

    either_catalog.ingest(history("one-sesame"), label="first")
    either_catalog.ingest(history("two"), label="second")
    for incident in either_catalog.incidents(status="open"):
        either_catalog.resolve(incident.id)
    assert either_catalog.prune(HORIZON).events
    assert b"41112223" in stored_bytes(either_catalog, tmp_path)

    either_catalog.forget(secret="41112223")
    assert b"41112223" not in stored_bytes(either_catalog, tmp_path)
    either_catalog.forget(secret="-sesame")
    assert either_catalog.profile("one***").runs == 230
    assert either_catalog.forget(job="one***").removed == 460
    assert either_catalog.forget(ingest="second").removed == 460
    assert b'"executions"' not in stored_bytes(either_catalog, tmp_path)
    assert either_catalog.ingest(history("one-sesame"), history("two")).accepted == 920


def test_pruning_amid_a_rebuild_or_another_pruning(catalog, store_at):
    catalog.ingest(load(), load(job="other", writes="c"))
    expected = picture(catalog)
    with closing(Store(store_at)) as store:
        first, second = prune_in_steps(store, HORIZON), prune_in_steps(store, day(-5))
        pruned = next(first) + next(second) + next(second) + next(first, 0)
        with store.writing() as connection:
            reset_derived(connection)
        assert sum(first) + sum(second) == 0 < pruned
    assert picture(catalog) == expected


def test_what_a_relay_has_not_passed_stays(either_catalog, location):
    either_catalog.ingest(load())
    with closing(Store(location)) as store, store.writing() as connection:
        connection.execute(durable.cursors.insert().values(name="marquez", seq=41))
    assert either_catalog.prune(HORIZON).events == 2 * (20 - 6)


def test_the_first_form_of_a_checkpoint_is_read(catalog, store_at):
    body = """{"version": 1, "runs": 5, "until": "2025-11-01T00:00:00Z", "since": null,
        "totals": {"executions": 5, "failures": 0,
        "functions": [["round", 10]], "types": [["int", 5]],
        "metrics": [["duration_seconds", {"count": 5, "total": 500.0, "min": 80, "max": 120.5}]],
        "parameters": [{"place": "limit", "count": 5, "values": [[7, 5]],
                        "numbers": {"count": 5, "total": 35.0, "min": 7, "max": 7}}]}}"""
    catalog.ingest(run("load", time=day(-20), run_id="r"))
    row = {"run_key": "b5f31982492a157f0197", "ingest_id": 1, "horizon": HORIZON, "body": body}
    with closing(Store(store_at)) as store, store.writing() as connection:
        connection.execute(durable.checkpoints.insert().values(row))
    catalog.rebuild()
    profile = catalog.profile("load")
    assert (profile.runs, profile.functions, profile.types) == (6, {"round": 10}, {"int": 5})
    assert (profile.metrics["duration_seconds"].mean, profile.parameters["limit"].max) == (85, 7)


@pytest.mark.parametrize(
    ("before", "words"),
    [(None, "say what is old"), ("soon", "ISO 8601"), ("2999-01-01", "to come")],
)
def test_a_horizon_that_cannot_be_used(catalog, before, words):
    with pytest.raises(InputError, match=words):
        catalog.prune(before)


def test_the_command_and_the_setting(catalog, command, monkeypatch):
    catalog.ingest(load(-700, -400))
    assert command.json("prune", "--before", day(-450).isoformat())["events"] == 2 * 47
    monkeypatch.setenv("DOWNRIVER_RETENTION_DAYS", "30")
    with command.serving():
        # One more than the runs to learn from: the last, after which the job went missing.
        eventually(lambda: catalog.status().events == 2 * 204)
    assert catalog.profile("load").runs == 300
