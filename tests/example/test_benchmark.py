"""The machinery of `benchmarks/faults`, on one pipeline and a few nights."""

from datetime import timedelta

from benchmarks.faults import executing, planning
from benchmarks.faults.catalogue import FAULTS, When, fault
from benchmarks.faults.mishaps import Mishap, hoards, overwritten, truncated, undelivered
from benchmarks.faults.planning import OPENING_DAY, PIPELINES, Blow, Trial, plan, reach
from benchmarks.faults.scoring import results
from benchmarks.faults.watching import watch
from downriver.example.bank import Fault, inject
from downriver.model.anomalies import AnomalyKind

SECOND_NIGHT = OPENING_DAY + timedelta(days=1)


def trial(*mishaps):
    return Trial(SECOND_NIGHT, [Blow(fault("failure", "", [m]), m) for m in mishaps])


def test_there_are_several_faults_of_every_kind_and_each_fits_its_job():
    assert all(sum(f.kind == kind for f in FAULTS) >= 3 for kind in AnomalyKind)
    for mishap in (mishap for f in FAULTS for mishap in f.places):
        assert mishap.job in reach(mishap)
        if mishap.apply:
            assert inject([Fault(mishap.job, "", mishap.apply)], PIPELINES) != PIPELINES


def test_the_seed_picks_jobs_and_nights_that_suit_each_fault():
    trials = plan(FAULTS, 105, pairs=3, seed=1)
    assert trials == plan(FAULTS, 105, pairs=3, seed=1) != plan(FAULTS, 105, pairs=3, seed=2)
    month_ends = [t.day for t in trials if t.blows[0].fault.when is When.MONTH_END]
    assert {(day + timedelta(days=1)).day for day in month_ends} == {1}
    for one, other in (t.blows for t in trials[-3:]):
        assert reach(one.mishap).isdisjoint(reach(other.mishap))


def test_faults_really_strike_a_branch_and_the_webhook_hears_of_a_failure(tmp_path, monkeypatch):
    for module in (executing, planning):
        monkeypatch.setattr(module, "PIPELINES", PIPELINES[:1])
    harmless = trial(
        truncated("loans", 0.5),
        overwritten("customers", "country", 1),
        hoards("ingestion.load_prices", 100),
        Mishap("ingestion.load_accounts", is_paused=True),
        Mishap("ingestion.load_trades", hangs=True),
    )
    executing.record(tmp_path, 2, [harmless, trial(undelivered("prices"))])

    [_, night] = executing.read(tmp_path)
    struck, mended = map(completed, night.branches[0].nights)
    clean = completed(night.events)
    assert rows(struck["loans"]) == round(rows(clean["loans"]) / 2) < rows(mended["loans"])
    quality = struck["customers"]["outputs"][0]["facets"]["dataQualityMetrics"]
    assert quality["columnMetrics"]["country"]["nullCount"] == rows(clean["customers"])
    assert struck["prices"]["run"]["facets"]["downriver_behaviour"]["metrics"]["peak_memory_bytes"]
    assert clean.keys() - struck.keys() == {"accounts", "trades", "ingestion"}

    observed = watch(executing.read(tmp_path))
    [failure] = results(observed.trials[1])
    assert (failure.is_caught, failure.is_blamed, len(failure.alerts)) == (True, True, 1)
    assert not any(result.is_caught for result in results(observed.trials[0]))
    assert not observed.false_incidents


def completed(events):
    ended = [event for event in events if event["eventType"] == "COMPLETE"]
    return {event["job"]["name"].removeprefix("ingestion.load_"): event for event in ended}


def rows(event):
    return event["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"]
