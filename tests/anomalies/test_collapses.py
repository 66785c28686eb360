"""A collapse stays an open incident until the data is back, or a person accepts it."""

from datetime import UTC, datetime

import pytest

from tests.anomalies.nights import QUIET, anomalies, flagged, night, nights
from tests.anomalies.test_streams import stream, traffic
from tests.support.events import dataset, day, run

FULL, EMPTY, BROKEN = {"rows": 100_000}, {"rows": 0}, {"error": "down"}
DIP = {"rows": 20_000}
USUAL = [FULL] * QUIET


def outcomes(catalog):
    """Oldest first."""
    found = sorted(catalog.incidents(), key=lambda incident: incident.opened)
    return [(i.anomalies[0].kind, i.resolution or i.status) for i in found]


def outputs(*rows):
    return {
        "writes": [dataset(f"t{n}", outputStatistics={"rowCount": r}) for n, r in enumerate(rows)]
    }


def sized(size):
    return {"writes": [dataset("b", outputStatistics={"rowCount": 1_000, "size": size})]}


def wide(last):
    return {"nulls": {f"c{n:03}": 0 for n in range(220)} | {"z": last}}


COLLAPSES = {
    "no rows": ("volume", FULL, EMPTY),
    "five rows": ("volume", FULL, {"rows": 5}),
    "one output of thirty": ("volume", outputs(*[10**6] * 29, 500), outputs(*[10**6] * 29, 0)),
    "bytes but not rows": ("volume", sized(10**8), sized(0)),
    "a column": ("nulls", {"nulls": {"x": 0}}, {"nulls": {"x": 1_000}}),
    "a column of a wide table": ("nulls", wide(0), wide(1_000)),
    "a check": ("failure", {"checks": {"unique": True}}, {"checks": {"unique": False}}),
    "the run": ("failure", FULL, BROKEN),
}


@pytest.mark.parametrize("story", COLLAPSES)
def test_it_is_open_until_it_is_back_to_what_it_was(catalog, story):
    kind, plain, faulty = COLLAPSES[story]
    catalog.ingest(nights(*[plain] * QUIET, *[faulty] * 20))
    assert (outcomes(catalog), flagged(catalog, kind)) == ([(kind, "open")], [*range(14, 34)])
    assert catalog.incidents()[0].severity == "high"
    assert "duration_seconds" in catalog.profile("load").metrics

    catalog.ingest(nights(plain, start=34))
    assert outcomes(catalog) == [(kind, "recovered")]


@pytest.mark.parametrize("story", ["no rows", "a column", "a check", "the run"])
def test_it_opens_again_if_it_goes_on_after_resolve(catalog, story):
    kind, plain, faulty = COLLAPSES[story]
    catalog.ingest(nights(*[plain] * QUIET, *[faulty] * 10))
    assert catalog.resolve(catalog.incidents()[0].id).resolution == "closed"

    catalog.ingest(nights(faulty, start=24))
    assert outcomes(catalog) == [(kind, "open")]
    catalog.ingest(nights(plain, start=25))
    assert outcomes(catalog) == [(kind, "recovered")]


@pytest.mark.parametrize("story", ["no rows", "bytes but not rows", "a column", "a check"])
@pytest.mark.parametrize("before", [4, QUIET])
def test_accept_makes_it_normal_for_as_long_as_it_lasts(catalog, story, before):
    kind, plain, faulty = COLLAPSES[story]
    catalog.ingest(nights(*[plain] * before, *[faulty] * 6))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights(*[faulty] * 40, start=before + 6))

    assert outcomes(catalog) == [(kind, "accepted")]


def test_accepting_one_empty_night_does_not_accept_a_lasting_collapse(catalog):
    catalog.ingest(nights(*USUAL, EMPTY))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights(*[FULL] * 5, EMPTY, *[FULL] * 5, *[EMPTY] * 8, start=15))

    assert outcomes(catalog) == [("volume", "accepted"), ("volume", "open")]
    assert flagged(catalog, "volume") == [14, *range(27, 34)]


@pytest.mark.parametrize("rows", [0, 20_000])
@pytest.mark.parametrize(("length", "between"), [(1, 6), (1, 20), (2, 5), (3, 5)])
def test_what_was_accepted_alerts_once_it_lasts_longer(catalog, rows, length, between):
    catalog.ingest(nights(*USUAL, *[{"rows": rows}] * length))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights(*[FULL] * between, *[{"rows": rows}] * (length + 1), start=14 + length))

    assert outcomes(catalog) == [("volume", "accepted"), ("volume", "open")]
    assert [n for n in flagged(catalog, "volume") if n >= 14 + length] == [
        14 + 2 * length + between
    ]


@pytest.mark.parametrize("rows", [0, 20_000])
def test_an_accepted_loss_goes_on_across_empty_weekends(catalog, rows):
    def week(numbers, rows):
        return [night(n, rows=rows * (day(n).weekday() < 5))[1] for n in numbers]

    catalog.ingest(week(range(30), 100_000), week(range(30, 33), rows))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(week(range(33, 70), rows))

    assert outcomes(catalog) == [("volume", "accepted")]


@pytest.mark.parametrize("loss", [EMPTY, DIP])
def test_a_loss_that_was_once_accepted_is_no_recovery_from_a_failure(catalog, loss):
    catalog.ingest(nights(*USUAL, loss))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights(*[FULL] * 3, BROKEN, loss, start=15))

    assert outcomes(catalog)[1:] == [("failure", "superseded"), ("volume", "open")]


@pytest.mark.parametrize("accepted", [12_000, 5_000])
def test_accepting_a_fall_does_not_accept_a_collapse_from_there(catalog, accepted):
    catalog.ingest(nights(*USUAL, {"rows": accepted}))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights({"rows": accepted}, EMPTY, start=15))

    assert outcomes(catalog) == [("volume", "accepted"), ("volume", "open")]


@pytest.mark.parametrize(
    ("plain", "first", "both"),
    [
        (outputs(9_000, 500), outputs(9_000, 0), outputs(20_000, 0)),
        (FULL, EMPTY, EMPTY | {"reads": ["other"]}),
        ({}, {"checks": {"a": False, "b": True}}, {"checks": {"a": False, "b": False}}),
    ],
    ids=["another output", "a new source", "another check"],
)
def test_accepting_a_later_incident_leaves_it_open(catalog, plain, first, both):
    catalog.ingest(nights(*[plain] * QUIET, first, both, both))
    catalog.accept(max(catalog.incidents(), key=lambda incident: incident.opened).id)
    catalog.ingest(nights(both, start=17))

    assert [how for _, how in outcomes(catalog)] == ["open", "accepted"]
    assert (catalog.incidents()[0].updated - day(0)).days == 17


def test_each_output_recovers_by_itself(catalog):
    told = [outputs(10**6, 500, 500)] * QUIET + [outputs(10**6, 0, rows) for rows in (500, 0, 500)]
    catalog.ingest(nights(*told))

    assert [how for _, how in outcomes(catalog)] == ["open", "superseded"]
    assert "to t2" in catalog.incidents(status="resolved")[0].root_cause.details


STORIES = {
    "failures after it": ([EMPTY, *[BROKEN] * 15], [("volume", "open"), ("failure", "open")]),
    "and nothing again": (
        [EMPTY, BROKEN, EMPTY],
        [("volume", "open"), ("failure", "superseded")],
    ),
    "a rerun that writes nothing": (
        [BROKEN, EMPTY],
        [("failure", "superseded"), ("volume", "open")],
    ),
    "no more row counts after it": ([EMPTY, *[{}] * 15], [("volume", "open")]),
    "only bytes after it": (
        [EMPTY, *[{"writes": [dataset("b", outputStatistics={"size": 0})]}] * 20],
        [("volume", "open")],
    ),
    "no more row counts": ([{}] * 5, [("volume", "open")]),
    "and none ever again": ([{}] * 15, [("volume", "unmeasured")]),
    "or until they are back": ([{}, {}, FULL], [("volume", "recovered")]),
    "one run without them": ([{}, FULL], []),
    "a fourth dip": ([DIP, FULL] * 4, [("volume", "recovered")] * 3),
    "a fourth dip that lasts": (
        [*[DIP, FULL] * 3, DIP, DIP],
        [*[("volume", "recovered")] * 3, ("volume", "open")],
    ),
    "a fourth dip after a failure": (
        [*[DIP, FULL] * 3, BROKEN, DIP],
        [*[("volume", "recovered")] * 3, ("failure", "superseded"), ("volume", "open")],
    ),
    "a fourth dip after a collapse": (
        [*[DIP, FULL] * 3, EMPTY, *[DIP] * 10],
        [*[("volume", "recovered")] * 3, ("volume", "open")],
    ),
    "a drop that becomes a collapse": (
        [{"rows": 80_000}, EMPTY, EMPTY],
        [("volume", "open")] * 2,
    ),
    "and is mended": ([{"rows": 80_000}, EMPTY, FULL], [("volume", "recovered")] * 2),
    "a fourth empty load": ([EMPTY, FULL] * 5, [("volume", "recovered")] * 5),
}


@pytest.mark.parametrize("story", STORIES)
def test_what_follows(catalog, story):
    told, expected = STORIES[story]
    catalog.ingest(nights(*USUAL, *told))

    assert outcomes(catalog) == expected


@pytest.mark.parametrize(
    ("left", "words"), [(2, "to t2,"), (1, "to all but one of t0, t1 and t2,")]
)
def test_an_output_that_is_left_out_does_not_hide_behind_a_large_one(catalog, left, words):
    rows = [10**6, 500, 500]
    catalog.ingest(nights(*[outputs(*rows)] * QUIET, *[outputs(*rows[:left])] * 3))

    (found,) = anomalies(catalog)
    assert (outcomes(catalog), words in found.details) == ([("volume", "open")], True)


def test_accepting_a_weekends_incident_does_not_accept_its_emptiness(catalog):
    told = [{"rows": 100_000 * (day(n).weekday() < 5)} for n in range(18)]
    catalog.ingest(nights(*told[:17], told[17] | {"seconds": 900}))
    catalog.accept(catalog.incidents()[0].id)
    catalog.ingest(nights(FULL, EMPTY, start=18))

    assert outcomes(catalog) == [("duration", "accepted"), ("volume", "open")]


def test_an_empty_backfill_is_open_until_that_day_is_filled(catalog):
    def load(number, nominal, rows, after=0):
        facets = {"nominalTime": {"nominalStartTime": day(nominal).isoformat()}}
        output = dataset("b", outputStatistics={"rowCount": rows})
        return run("load", ["a"], [output], day(number, after), facets=facets)

    catalog.ingest(*(load(n, n, 100_000) for n in range(15)), load(14, 2, 5_000, after=600))
    assert outcomes(catalog) == []

    catalog.ingest(load(14, 3, 0, after=1_200), load(14, 4, 90_000, after=1_800))
    catalog.ingest(load(15, 15, 100_000))
    assert outcomes(catalog) == [("volume", "open")]
    assert anomalies(catalog)[0].details.startswith("Wrote 0 rows in a backfill, where")

    catalog.ingest(load(15, 3, 90_000, after=600))
    assert outcomes(catalog) == [("volume", "recovered")]


def test_a_stream_that_carries_nothing_does_not_settle(catalog):
    catalog.ingest(stream([*traffic(120), *[0] * 400]))

    assert outcomes(catalog) == [("volume", "open")]


@pytest.mark.parametrize("is_accepted", [False, True])
def test_pruning_and_rebuilding_do_not_change_what_is_normal(catalog, is_accepted):
    def load(numbers, rows):
        """Its weekends are empty."""
        return [night(n, rows=rows * (day(n).weekday() < 5))[1] for n in numbers]

    catalog.ingest(load(range(-500, -240), 100_000), load(range(-240, -5), 0))
    if is_accepted:
        catalog.accept(catalog.incidents()[0].id)
    assert catalog.prune(day(-10)).events > 0
    catalog.rebuild()
    catalog.ingest(load(range(-5, 0), 0))

    assert outcomes(catalog) == ([] if is_accepted else [("volume", "open")])


def test_the_command_says_how_an_incident_ended(command, catalog):
    catalog.ingest(nights(*USUAL, *[{"rows": 40_000}] * 10))

    listed = command.run("incidents", "--status", "resolved").stdout
    assert "RESOLVED (settled at a new level)" in listed


def test_the_gate_sees_a_collapse_that_the_limit_leaves_out(command, catalog):
    today = (datetime.now(UTC) - day(0)).days
    catalog.ingest(nights(*USUAL, *[EMPTY] * 10, start=today - 23, seconds=0))

    command.run("incidents", "--status", "resolved", "--limit", "1", "--fail-on", "high", status=1)
