"""Each kind of anomaly: what it finds, what it says, and what it lets pass."""

import random
from itertools import accumulate

import pytest

import downriver
from downriver.model.anomalies import CHANGES_OF_CODE, AnomalyKind
from downriver.plugins.detectors import DETECTORS
from tests.anomalies.nights import QUIET, anomalies, flagged, kinds, nights
from tests.support.events import dataset, day

SQL = "insert into b select sum(x) from a where n > 100"
MB = 10**6


def metrics(**values):
    return {"metrics": values}


def code(text):
    return {"job_facets": {"sourceCode": {"sourceCode": text}}}


# For each kind: a plain night, a faulty one, and what is said of that.
FAULTS = {
    "duration": ({}, {"seconds": 600}, "Took 10.0 min, where about 60.0 s was expected"),
    "cpu": (metrics(cpu_seconds=5), metrics(cpu_seconds=50), "Used 50.0 s of CPU time, where"),
    "memory": (
        metrics(peak_memory_bytes=200 * MB),
        metrics(peak_memory_bytes=900 * MB),
        "Used 900.0 MB of memory, where about 200.0 MB was expected",
    ),
    "volume": ({"rows": 1000}, {"rows": 0}, "Wrote 0 rows, where about 1,000 was expected"),
    "nulls": ({"nulls": {"x": 0}}, {"nulls": {"x": 300}}, "30% of b.x was null, where about 0%"),
    "freshness": ({}, {"after": 6 * 3600}, "Began 6.0 h late, where it was expected at 2026-01-15"),
    "failure": ({}, {"error": "out of disk\nat line 3"}, "should have completed: out of disk."),
    "schema": (
        {"columns": ["x int", "y int"]},
        {"columns": ["x text", "z int"]},
        "b has x as text instead of int, lost y and gained z.",
    ),
    "new_function": ({"functions": {"f": 1}}, {"functions": {"f": 1, "g": 1}}, "Called g(), which"),
    "call_frequency": (
        {"functions": {"f": 10}},
        {"functions": {"f": 500}},
        "Called f() 500 times, where 10 was expected.",
    ),
    "parameter_shift": (
        {"sql": SQL},
        {"sql": SQL.replace("100", "101")},
        "`n > ?` was 101, where 100 was expected.",
    ),
    "type_usage": (
        {"types": {"int64": 4}},
        {"types": {"object": 4}},
        "Used the type object, where",
    ),
    "logic_change": (
        {"sql": SQL},
        {"sql": SQL.replace(">", "<")},
        "Ran other logic than in its last run (+1 -1 lines).",
    ),
    "new_source": ({}, {"reads": ["a", "secrets"]}, "Read secrets, where it used only a."),
    "new_destination": ({}, {"writes": ["b", "dump"]}, "Wrote dump, where it used only b."),
}


def test_every_kind_has_a_detector_and_a_case():
    assert {*FAULTS, "behavioral_deviation"} == set(AnomalyKind)
    assert sorted(FAULTS) == DETECTORS.names()


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_found_after_two_weeks_and_does_not_mask_its_repeat(catalog, kind):
    plain, faulty, words = FAULTS[kind]
    catalog.ingest(nights(*[plain] * QUIET, faulty, *[plain] * 9, faulty))

    assert (kinds(catalog), flagged(catalog, kind)) == ({kind}, [14, 24])
    assert words in anomalies(catalog)[0].details
    assert len(catalog.incidents()) == 2


@pytest.mark.parametrize("kind", sorted(FAULTS.keys() - {"failure"}))
def test_a_young_job_says_that_it_is_learning(catalog, kind):
    plain, faulty, _ = FAULTS[kind]
    catalog.ingest(nights(plain, plain, faulty))

    assert (catalog.incidents(), kind in catalog.profile("load").learning) == ([], True)


@pytest.mark.parametrize("kind", sorted(FAULTS.keys() - {"failure", "freshness"}))
def test_what_was_accepted_is_normal_from_then_on(catalog, kind):
    plain, faulty, _ = FAULTS[kind]
    catalog.ingest(nights(*[plain] * QUIET, faulty))
    assert catalog.accept(catalog.incidents()[0].id).status == "resolved"

    catalog.ingest(nights(faulty, faulty, start=15))
    catalog.rebuild()

    assert flagged(catalog, kind) == [14]
    assert [incident.status for incident in catalog.incidents()] == ["resolved"]


@pytest.mark.parametrize("kind", sorted(FAULTS.keys() - {"failure"}))
def test_a_lasting_change_is_one_incident_and_becomes_the_new_level(catalog, kind):
    plain, faulty, _ = FAULTS[kind]
    faulty = {"rows": 400} if kind == "volume" else faulty
    catalog.ingest(nights(*[plain] * QUIET, *[faulty] * 40))

    (incident,) = catalog.incidents()
    needs_a_person = kind in ("logic_change", "new_function", "new_source", "new_destination")
    assert incident.status == ("open" if needs_a_person else "resolved")
    assert max(flagged(catalog, kind)) < 45
    assert incident.resolution == (None if needs_a_person else "settled")


@pytest.mark.parametrize("kind", sorted(FAULTS.keys() - CHANGES_OF_CODE))
def test_a_change_that_is_undone_has_recovered(catalog, kind):
    plain, faulty, _ = FAULTS[kind]
    catalog.ingest(nights(*[plain] * QUIET, faulty, plain, plain))

    assert [incident.resolution for incident in catalog.incidents()] == ["recovered"]


@pytest.mark.parametrize("kind", ["schema", "new_destination", "logic_change"])
def test_what_has_come_and_gone_many_times_is_still_found(catalog, kind):
    plain, faulty, _ = FAULTS[kind]
    catalog.ingest(nights(*[plain] * QUIET, *[faulty, plain, plain] * 5))

    assert flagged(catalog, kind) == [14, 17, 20, 23, 26]


def dated(template, lag=1, count=70):
    return [{"sql": template.format(day(number - lag))} for number in range(count)]


chance = random.Random(5)
WHERE = "insert into b select x from a where "
NORMAL = {
    "a date that advances": dated(WHERE + "d = '{:%Y-%m-%d}'"),
    "a timestamp": dated(WHERE + "t >= '{:%Y-%m-%d %H:%M:%S}'"),
    "a date as a number": dated(WHERE + "d = {:%Y%m%d}"),
    "the start of the month": dated(WHERE + "d >= '{:%Y-%m}-01'", lag=0),
    "the month and day as numbers": dated(WHERE + "m = {0.month} and d = {0.day}"),
    "the month as text": dated(WHERE + "m = '{:%Y-%m}'", lag=0),
    "seconds since 1970": [{"sql": f"{WHERE}t > {day(n).timestamp():.0f}"} for n in range(40)],
    "a counter": [{"sql": f"{WHERE}id > {5000 + 900 * n}"} for n in range(60)],
    "a random id": [{"sql": f"{WHERE}id = '{chance.getrandbits(64):x}'"} for _ in range(40)],
    "reformatted SQL": [{"sql": SQL}] * QUIET
    + [{"sql": "INSERT INTO b\n SELECT SUM(t.x) -- md5(x)\n FROM a AS t WHERE t.n > 100"}],
    "SQL that is seen for the first time": [{}] * QUIET + [{"sql": SQL}] * 10,
    "generated SQL": [{"sql": f"insert into b select c{n} from a"} for n in range(30)],
    "a weekly variant": ([{"sql": SQL}] * 6 + [{"sql": "insert into b select 1 from a"}]) * 5,
    "reindented code": [code("def f():\n  pass")] * QUIET + [code("def f():\n\tpass\n")],
    "weekdays only": ([{}] * 5 + [None] * 2) * 6,
    "a start that wanders": [{"after": chance.uniform(0, 7200)} for _ in range(60)],
    "no schedule": [
        {"after": chance.uniform(0, 80_000)} if chance.random() < 0.4 else None for _ in range(120)
    ],
    "steady traffic": [
        {"after": seconds - n * 86_400, "seconds": 1}
        for n, seconds in enumerate(accumulate(chance.expovariate(1 / 200) for _ in range(1_500)))
    ],
    "columns in another order": [{"columns": ["x", "y"]}] * QUIET + [{"columns": ["Y", "x"]}],
    "a new partition": [
        {"reads": [dataset(f"in/day={day(n):%Y-%m-%d}", "s3://lake")]} for n in range(20)
    ],
    "a tiny change in a constant table": [{"rows": 1000}] * QUIET + [{"rows": 1003}],
    "a branch that the second week's data first takes": (
        [{"functions": {"f": 1}, "types": {"int": 1}, "parameters": {"region": ["east"]}}] * 10
        + [{"functions": {"f": 1, "g": 1}, "types": {"str": 1}, "parameters": {"region": ["west"]}}]
    )
    * 2,
    "a list that is shorter on some days": [
        {
            "sql": "SELECT n FROM a WHERE k IN ('a', 'b')"
            if n % 7
            else "SELECT n FROM a WHERE k IN ('a')"
        }
        for n in range(1, 30)
    ],
    "a blink of an eye": [{"seconds": 0.01}] * QUIET + [{"seconds": 0.3}],
    "metrics that come and go": [{"rows": 10, **metrics(cpu_seconds=1)}, {}] * 20,
    "NaN": [metrics(cpu_seconds=1)] * QUIET + [metrics(cpu_seconds=float("nan"))],
    "a clock that runs backwards": [{}] * QUIET + [{"seconds": -30}, {}],
}


@pytest.mark.parametrize("story", NORMAL)
def test_what_is_normal(catalog, story):
    catalog.ingest(nights(*NORMAL[story]))

    assert [anomaly.details for anomaly in anomalies(catalog)] == []
    assert not catalog.status().skipped_events


ADVANCING = dated(WHERE + "d = '{:%Y-%m-%d}'", count=QUIET)
SIZES = [chance.randrange(1_000, 20_000) for _ in range(40)]
SCALING = [{"read": size, "seconds": 5 + size / 100} for size in SIZES]
BUSY = {"error": "busy"}
ABNORMAL = {
    "a date that sticks": ("parameter_shift", [*ADVANCING, ADVANCING[-1]], [14]),
    "a date a year back": (
        "parameter_shift",
        [*ADVANCING, {"sql": WHERE + "d = '2025-01-14'"}, {"sql": WHERE + "d = '2026-01-15'"}],
        [14],
    ),
    "a fixed date that is edited": (
        "parameter_shift",
        [{"sql": WHERE + "d > '2020-01-01'"}] * QUIET + [{"sql": WHERE + "d > '2024-06-01'"}] * 3,
        [14],
    ),
    "a value that is taken out of a list": (
        "parameter_shift",
        [{"sql": WHERE + "k IN ('a', 'b', 'c')"}] * QUIET
        + [{"sql": WHERE + "k IN ('a', 'c')"}] * 3,
        [14],
    ),
    "a number far from its range": (
        "parameter_shift",
        [{"parameters": {"rate": [rate]}} for rate in [*(1 + n / 50 % 0.11 for n in range(20)), 9]],
        [20],
    ),
    "another bucket": (
        "parameter_shift",
        [{"parameters": {"to": [f"s3://{'ab'[n // 14]}/{day(n):%Y/%m/%d}"]}} for n in range(15)],
        [14],
    ),
    "a function that is no longer called": (
        "call_frequency",
        [{"functions": {"mask": 1, "f": 1}}] * QUIET + [{"functions": {"f": 1}}],
        [14],
    ),
    "calls that follow the input": (
        "call_frequency",
        [{"functions": {"f": n}, "read": n} for n in [*[100] * QUIET, 900]],
        [],
    ),
    "types in other shares": (
        "type_usage",
        [{"types": {"int": 18, "text": 2}}] * QUIET + [{"types": {"int": 5, "text": 15}}],
        [14],
    ),
    "other code": ("logic_change", [code("x = 1")] * QUIET + [code("x = y")], [14]),
    "time that a large input explains": (
        "duration",
        [{"read": 1000}] * QUIET + [{"read": 9000, "seconds": 540}],
        [],
    ),
    "time that it does not": (
        "duration",
        [{"read": 1000}] * QUIET + [{"read": 2000, "seconds": 1200}],
        [14],
    ),
    "the usual time for a tiny input": (
        "duration",
        [*SCALING, {"read": 1_000, "seconds": 150}],
        [40],
    ),
    "a handler of errors": (
        "new_function",
        [{"functions": {"f": 1}}] * QUIET + [{"functions": {"f": 1, "roll_back": 1}, **BUSY}],
        [],
    ),
    "a check that fails": (
        "failure",
        [{"checks": {"unique": ok}} for ok in (True, False, False, True, False)],
        [1, 2, 4],
    ),
    "a flaky job that stays down": (
        "failure",
        [{}, BUSY] * 7 + [BUSY] * 2,
        [*range(1, 14, 2), 14, 15],
    ),
    "a missed weekday": ("freshness", ([{}] * 5 + [None] * 2) * 3 + [{}, None, {}], [23]),
}


@pytest.mark.parametrize("story", ABNORMAL)
def test_what_is_not(catalog, story):
    kind, told, expected = ABNORMAL[story]
    catalog.ingest(nights(*told))

    assert flagged(catalog, kind) == expected


@pytest.mark.parametrize(
    "story", ["a fixed date that is edited", "a value that is taken out of a list"]
)
@pytest.mark.parametrize(("last", "resolution"), [(-1, "settled"), (0, "recovered")])
def test_an_edit_that_is_reported_once_recovers_only_if_undone(catalog, story, last, resolution):
    _, told, _ = ABNORMAL[story]
    catalog.ingest(nights(*told[: QUIET + 1], told[last], told[last]))

    assert catalog.incidents()[-1].resolution == resolution


def test_a_small_output_does_not_hide_behind_a_large_one(catalog):
    def writing(rows):
        small = dataset("small", outputStatistics={"rowCount": rows})
        return {"writes": ["b", small], "rows": 1_000_000}

    catalog.ingest(nights(*[writing(500)] * QUIET, writing(0)))

    assert anomalies(catalog)[0].details.startswith("Wrote 0 rows to small, where about 500")


def test_changed_logic_comes_with_its_diff(catalog):
    edited = "INSERT INTO b\nSELECT SUM(x) FROM a WHERE n > 100 AND region = 'EU'"
    catalog.ingest(nights(*[{"sql": SQL}] * QUIET, {"sql": edited}))

    changed = [line for line in anomalies(catalog)[0].diff.splitlines() if line[0] in "+-"]
    assert changed == ["-  n > 100", "+  n > 100 AND region = 'EU'"]


def mild_shifts(catalog):
    """Each metric, just inside the band that the job has by then."""
    plain = {"rows": 10_000, **metrics(cpu_seconds=20, peak_memory_bytes=500 * MB)}
    catalog.ingest(nights(*[plain] * 21))
    near = {
        b.metric: b.expected + 0.8 * (b.high - b.expected) for b in catalog.runs("load")[-1].bands
    }
    shifted = {"seconds": near.pop("duration_seconds"), "rows": near.pop("rows_written")}
    catalog.ingest(nights(shifted | metrics(**near), start=21))


def test_several_mild_shifts_are_a_deviation_together(catalog):
    mild_shifts(catalog)

    (found,) = anomalies(catalog)
    lowering = {part.name: part.contribution for part in found.parts if part.contribution}
    assert (found.kind, lowering.keys()) == (
        "behavioral_deviation",
        {"duration", "cpu", "memory", "volume"},
    )
    assert sum(lowering.values()) == pytest.approx(1 - found.similarity, abs=0.005)
    assert 0 < found.similarity < 0.6


@pytest.mark.parametrize(
    ("rows", "megabytes", "found"), [(9_200, 600, ["behavioral_deviation"]), (10_000, 500, [])]
)
def test_shifts_too_small_to_matter_alone_add_up_in_a_steady_job(catalog, rows, megabytes, found):
    plain = {"rows": 10_000, **metrics(cpu_seconds=20, peak_memory_bytes=500 * MB)}
    slower = {
        "rows": rows,
        "seconds": 80,
        **metrics(cpu_seconds=27, peak_memory_bytes=megabytes * MB),
    }
    catalog.ingest(nights(*[plain] * 21, slower))

    assert [anomaly.kind for anomaly in anomalies(catalog)] == found


@pytest.mark.both_engines
def test_the_threshold_and_a_jobs_sensitivity_are_settings(catalog, store_at, monkeypatch):
    mild_shifts(catalog)

    monkeypatch.setenv("DOWNRIVER_SIMILARITY_THRESHOLD", "0.1")
    downriver.open(store_at).close()
    assert anomalies(catalog) == []

    monkeypatch.setenv("DOWNRIVER_SENSITIVITY", "*=0.5,lo*=2")
    downriver.open(store_at).close()
    assert kinds(catalog) == {"duration", "cpu", "memory", "volume"}
