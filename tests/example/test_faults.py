import pytest

from downriver.example import FAULTS, Fault
from downriver.example.bank import LOST_JOIN_CONDITION, ROUNDED_FEATURE, edit_sql
from tests.example.history import History


@pytest.fixture(scope="module")
def faulty(tmp_path_factory) -> History:
    """A quiet weekend, so that there are few positions for the lost join condition to multiply."""
    return History.run(tmp_path_factory.mktemp("bank"), nights=2, faults=FAULTS)


def test_faults_strike_their_own_jobs_on_the_last_night_only(clean, faulty):
    def edited_jobs(night):
        usual = clean.statements(night)
        return {job for job, sql in faulty.statements(night).items() if sql != usual[job]}

    assert edited_jobs(-2) == set()
    assert edited_jobs(-1) == {fault.job for fault in FAULTS}


@pytest.mark.parametrize(
    ("fault", "call"), [(LOST_JOIN_CONDITION, "greatest("), (ROUNDED_FEATURE, "round(")]
)
def test_each_fault_brings_a_function_new_to_its_job(faulty, fault, call):
    assert call not in faulty.statements(-2)[fault.job]
    assert call in faulty.statements(-1)[fault.job]


def test_the_lost_join_condition_multiplies_rows_and_fails_nothing(faulty):
    positions = faulty.rows_written("risk.value_positions")
    returns = faulty.rows_written("core_banking.build_daily_returns")
    assert faulty.rows_written(LOST_JOIN_CONDITION.job) == positions * returns
    assert not faulty.events("FAIL")


def test_the_faults_lie_on_separate_branches(clean):
    exploded = clean.downstream_of(LOST_JOIN_CONDITION.job)
    rounded = clean.downstream_of(ROUNDED_FEATURE.job)
    assert {"regulatory.capital_requirements", "risk_overview"} <= exploded
    assert "loan_default" in rounded
    assert exploded.isdisjoint(rounded)


def test_a_failure_is_reported_and_holds_back_only_what_is_downstream(tmp_path):
    typo = Fault("securitisation.bundle_pools", "A typo.", edit_sql({"count(*)": "cuont(*)"}))
    history = History.run(tmp_path, nights=1, faults=[typo])
    failed = history.events("FAIL")
    assert set(failed) == {typo.job, "securitisation", "regulatory", "analytics"}
    assert "cuont" in failed[typo.job]["run"]["facets"]["errorMessage"]["message"]
    assert "securitisation.slice_tranches" not in history.events("START")
    assert "analytics.train_loan_default" in history.events("COMPLETE")


def test_checks_notice_bad_data(tmp_path):
    edit = edit_sql({"    price,": "    CAST(NULL AS DOUBLE) AS price,"})
    history = History.run(tmp_path, 1, [Fault("core_banking.stage_trades", "No prices.", edit)])
    [checked] = history.events("COMPLETE")["core_banking.check_trades"]["inputs"]
    results = checked["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [result for result in results if not result["success"]] == [
        {"assertion": "not_null", "column": "price", "success": False}
    ]


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ("risk.no_such_job", "no job named"),
        ("risk.value_positions", "must occur exactly once"),
        ("ingestion.load_trades", "has no SQL"),
    ],
)
def test_a_fault_that_cannot_strike_is_refused_before_anything_runs(tmp_path, job, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        History.run(tmp_path, 1, [Fault(job, "Misses.", edit_sql({"absent text": ""}))])
    assert not list(tmp_path.iterdir())
