import math
import random
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from downriver.monitoring.baseline.band import Baseline, Reading
from downriver.monitoring.baseline.tolerance import TOLERANCES, tolerance_for
from tests.baseline.histories import HOUR, MINUTE, MONDAY, NIGHT, alerts, replay, spaced


def noisy(points, seed=0):
    chance = random.Random(seed)
    return [(time, value * chance.gauss(1, 0.03)) for time, value in points]


def weeks(nights):
    return [30_000 if night % 7 > 4 else 100_000 for night in range(nights)]


def test_it_learns_for_two_weeks():
    baseline = Baseline()
    assert replay(spaced([5] * 13), baseline=baseline) == [None] * 13
    assert baseline.model is None
    assert replay([(MONDAY + 13 * NIGHT, 5)], baseline=baseline) == [None]
    assert baseline.model


@pytest.mark.parametrize(
    ("metric", "usual", "seen", "matters"),
    [
        ("rows_written", 1000, 0, True),
        ("rows_written", 1000, 500, True),
        ("rows_written", 1000, 2000, True),
        ("rows_written", 1000, 1010, False),
        ("rows_written", 2, 6, False),
        ("rows_written", 0, 3, False),
        ("rows_written", 25, 0, True),
        ("null_share", 0, 0.2, True),
        ("null_share", 0, 0.001, False),
        ("null_share", 0.2, 0, False),
        ("duration_seconds", 0.05, 0.3, False),
        ("duration_seconds", 60, 180, True),
        ("duration_seconds", 60, 5, False),
        ("other", -10, -30, True),
    ],
)
@pytest.mark.parametrize("step", [MINUTE / 30, MINUTE * 10, HOUR, NIGHT, 30 * NIGHT], ids=str)
def test_only_a_real_change_of_a_constant_matters(metric, usual, seen, matters, step):
    assert alerts(spaced([usual] * 20 + [seen], step), metric) == [20] * matters


def test_sensitivity_scales_the_departure_needed():
    points = noisy(spaced([100_000] * 30 + [92_000]))
    assert alerts(points) == []
    assert alerts(points, sensitivity=2) == [30]


def test_weekends_are_compared_with_weekends():
    scores = replay(noisy(spaced([*weeks(19), 100_000, 30_000, 30_000])))
    assert [v.abnormal for v in scores[14:]] == [False] * 5 + [True, False, True]
    assert scores[19].season in ("at weekends", "on Saturdays")


def test_an_incident_does_not_mask_its_repeats():
    values = [0 if night in (20, 23, 28) else rows for night, rows in enumerate(weeks(40))]
    assert alerts(noisy(spaced(values))) == [20, 23, 28]


def test_a_first_full_load_does_not_blind_it():
    assert alerts(noisy(spaced([900] + [60] * 13 + [180])), "duration_seconds") == [14]


@pytest.mark.parametrize("factor", [0.4, 3])
def test_a_lasting_level_alerts_once_and_becomes_normal(factor):
    values = [rows * (factor if night >= 21 else 1) for night, rows in enumerate(weeks(60))]
    scores = replay(noisy(spaced([*values, 0])))
    assert [i for i, v in enumerate(scores) if v and v.alerts] == [21, 60]
    assert [i for i, v in enumerate(scores[:60]) if v and v.ongoing] == list(range(21, 28))


def test_a_fault_that_comes_and_goes_stays_flagged_and_alerts_once():
    points = noisy(spaced([60] * 300 + [200, 60, 200] * 60, 10 * MINUTE))
    scores = replay(points, "duration_seconds")[300:]
    assert [v.abnormal for v in scores] == [True, False, True] * 60
    assert sum(v.alerts for v in scores) == 1


@pytest.mark.parametrize("on_working_days", [False, True])
def test_a_month_end_alerts_only_the_first_time(on_working_days):
    def closes(time):
        rest = [time + NIGHT * n for n in range(4) if (time + NIGHT * n).month == time.month]
        return [day for day in rest if day.weekday() < 5 or not on_working_days] == [time] and (
            len(rest) < 4
        )

    points = [(t, v * (3 if closes(t) else 1)) for t, v in noisy(spaced([50_000] * 305))]
    assert alerts(points) == [29]
    last = replay([*points[:-1], (points[-1][0], 600_000)])[-1]
    assert (last.alerts, last.season) == (True, "at month end")
    assert last.expected == pytest.approx(150_000, rel=0.2)


def test_a_new_weekly_custom_is_learned():
    values = [5000 if night > 14 and night % 7 == 6 else 1000 for night in range(90)]
    assert alerts(noisy(spaced(values))) == [20, 27]


def test_what_was_expected_does_not_alert_again():
    baseline = Baseline()
    *earlier, (time, value) = spaced([1000] * 20 + [3000])
    replay(earlier, baseline=baseline)
    score = baseline.score(Reading.of(time, value, tolerance_for("rows_written")))
    assert score.alerts
    baseline.learn(Reading.of(time, value, tolerance_for("rows_written")), score, accepted=True)
    later = spaced([1000, 3100, 1000, 1000, 20_000], start=time + NIGHT)
    assert alerts(later, baseline=baseline) == [4]


@pytest.mark.parametrize("grows_meanwhile", [False, True])
def test_growth_is_followed_across_a_pause(grows_meanwhile):
    nights = [*range(30), *range(90, 120)]
    sizes = [10_000 + 1000 * n for n in (nights if grows_meanwhile else range(60))]
    points = [(MONDAY + NIGHT * n, size) for n, size in zip(nights, sizes, strict=True)]
    assert alerts([*points, (MONDAY + NIGHT * 120, sizes[-1] / 2)]) == [60]


def test_bad_clocks_and_values_alert_nobody():
    points = noisy(spaced([100_000 + 500 * night for night in range(60)]))
    points[20] = (points[19][0], points[20][1])
    points[25], points[26] = points[26], points[25]
    points[30] = (datetime(1970, 1, 1, tzinfo=UTC), points[30][1])
    points[35] = (datetime(2099, 1, 1, tzinfo=UTC), points[35][1])
    points[40:42] = [(points[40][0], math.nan), (points[41][0], math.inf)]
    points[50] = (points[50][0], 1e308)
    points[55] = (points[55][0], 0)
    assert alerts(points) == [50, 55]


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.datetimes(timezones=st.just(UTC)), st.floats()), min_size=25),
    st.sampled_from(["other", *TOLERANCES]),
)
def test_any_points_give_a_sound_band(points, metric):
    for score in filter(None, replay(points, metric)):
        assert -math.inf < score.low <= score.expected <= score.high < math.inf
        assert math.isfinite(score.deviation)


def test_the_state_is_small_and_survives_storage():
    chance, tolerance = random.Random(1), tolerance_for("other")
    kept, stored = Baseline(), msgspec.msgpack.encode(Baseline())
    for time, value in spaced([chance.paretovariate(1.5) for _ in range(3000)], HOUR):
        loaded = msgspec.msgpack.decode(stored, type=Baseline)
        score = loaded.score(Reading.of(time, value, tolerance))
        assert loaded == kept
        assert score == kept.score(Reading.of(time, value, tolerance))
        loaded.learn(Reading.of(time, value, tolerance), score)
        kept.learn(Reading.of(time, value, tolerance), score)
        stored = msgspec.msgpack.encode(loaded)
        assert len(stored) < 7000
