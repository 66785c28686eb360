"""Jobs that never complete."""

import random
from itertools import accumulate

import pytest

from downriver.incidents.missing_runs import record_missing_runs
from tests.anomalies.nights import anomalies, kinds
from tests.support.events import dataset, day, event

BEAT = 300
STREAMING = {"jobType": {"processingType": "STREAMING", "integration": "FLINK"}}


def stream(counts):
    beats = [
        event(
            "enrich",
            ["in"],
            [dataset("out", outputStatistics={"rowCount": count})],
            day(0, BEAT * number),
            kind="RUNNING",
            run_id="r",
        )
        for number, count in enumerate(counts, 1)
    ]
    return [event("enrich", ["in"], ["out"], kind="START", run_id="r", **STREAMING), *beats]


def traffic(beats):
    chance = random.Random(2)
    return [chance.randrange(950, 1050) for _ in range(beats)]


@pytest.mark.parametrize(
    "told", [list, lambda counts: list(accumulate(counts))], ids=["each", "total"]
)
def test_a_stream_is_examined_by_the_window(catalog, told):
    catalog.ingest(stream(told([*traffic(120), *[0] * 6])))

    assert catalog.profile("enrich").metrics["rows_written"].median == pytest.approx(3000, rel=0.02)
    assert (kinds(catalog), len(catalog.incidents(status="open"))) == ({"volume"}, 1)
    assert anomalies(catalog)[0].time == day(0, 123 * BEAT)


def test_the_order_of_its_events_does_not_matter(either_catalog):
    events = stream([*traffic(90), *[0] * 6])
    random.Random(3).shuffle(events)
    for start in range(0, len(events), 20):
        either_catalog.ingest(events[start : start + 20])
    seen = (
        either_catalog.incidents(),
        either_catalog.profile("enrich"),
        either_catalog.runs("enrich"),
    )

    either_catalog.rebuild()

    assert all(seen)
    assert seen == (
        either_catalog.incidents(),
        either_catalog.profile("enrich"),
        either_catalog.runs("enrich"),
    )


def test_a_stream_that_falls_silent_is_missed(catalog):
    catalog.ingest(stream(traffic(330)))
    end = day(0, 330 * BEAT)

    record_missing_runs(catalog._store, day(0, 333 * BEAT))
    assert catalog.incidents() == []
    record_missing_runs(catalog._store, day(0, 340 * BEAT))
    assert catalog.incidents()[0].root_cause.details.startswith(
        f"Has said nothing since {end:%F %R}"
    )
