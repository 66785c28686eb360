"""A fall to next to nothing stays abnormal, and emptiness that was always there does not."""

import math
import random

import pytest

from tests.baseline.histories import HOUR, MINUTE, MONDAY, NIGHT, alerts, replay, spaced

FULL = 100_000


def abnormal(points, metric="rows_written"):
    return [i for i, v in enumerate(replay(points, metric)) if v and v.abnormal]


def noisy(values, spread=0.03, seed=0):
    chance = random.Random(seed)
    return [round(value * math.exp(chance.gauss(0, spread))) for value in values]


@pytest.mark.parametrize(
    ("metric", "usual", "seen"),
    [
        ("rows_written", FULL, 0),
        ("rows_written", FULL, 5),
        ("rows_written", FULL, 9_000),
        ("rows_written", 25, 0),
        ("rows_read", FULL, 0),
        ("bytes_written", 10**9, 400),
        ("null_share", 0, 1),
        ("null_share", 0.85, 1),
    ],
)
@pytest.mark.parametrize(("step", "before"), [(NIGHT, 20), (HOUR, 240), (7 * NIGHT, 20)], ids=str)
def test_a_collapse_alerts_once_and_lasts_until_it_is_undone(metric, usual, seen, step, before):
    scores = replay(spaced([usual] * before + [seen] * 150 + [usual] * 5, step), metric)[before:]
    assert [v.abnormal for v in scores] == [True] * 150 + [False] * 5
    assert [i for i, v in enumerate(scores) if v.alerts] == [0]
    assert not scores[-1].ongoing
    assert not any(v.settled for v in scores)


@pytest.mark.parametrize("before", [30, 600, 3_000])
def test_a_young_job_that_runs_every_minute_does_not_settle_at_nothing(before):
    scores = replay(spaced(noisy([1_000] * before + [0] * 3_000), MINUTE))[before:]
    assert all(v.ongoing for v in scores)
    assert sum(v.alerts for v in scores) == 1


@pytest.mark.parametrize(
    "is_empty",
    [
        lambda time: time.toordinal() % 4 == 0,
        lambda time: time.weekday() == 2,
        lambda time: (time + NIGHT).day == 1,
    ],
    ids=["every fourth night", "on Wednesdays", "at month end"],
)
def test_a_collapse_that_recurs_alerts_each_time(is_empty):
    points = spaced(noisy([FULL] * 200))
    empty = [night for night, (time, _) in enumerate(points) if night > 20 and is_empty(time)]
    assert alerts([(t, 0 if n in empty else v) for n, (t, v) in enumerate(points)]) == empty


@pytest.mark.parametrize(("full_nights", "first"), [(3, 6), (6, 9), (9, 9), (13, 13)])
def test_a_collapse_during_warm_up_is_found_and_is_not_learned(full_nights, first):
    values = noisy([FULL] * full_nights + [0] * (60 - full_nights) + [FULL] * 30)
    assert abnormal(spaced(values)) == list(range(first, 60))


@pytest.mark.parametrize("decline", [lambda n: 0.97**n, lambda n: max(1 - n / 150, 0)])
def test_a_slow_decline_is_a_collapse_by_the_time_that_a_tenth_is_left(decline):
    values = noisy([FULL] * 30 + [FULL * decline(n) for n in range(200)] + [FULL] * 20)
    scores = replay(spaced(values))
    soon_after = next(n for n, value in enumerate(values) if value < 0.085 * FULL) + 4
    assert all(v.abnormal for v in scores[soon_after:230])
    assert not any(v and (v.ongoing or v.settled) for v in scores[230:])


def test_steps_that_each_settle_add_up_to_a_collapse():
    values = [FULL * 0.4**step for step in (0, 1, 2, 3, 3) for _ in range(30)]
    assert abnormal(spaced(noisy(values)))[-57:] == list(range(93, 150))


@pytest.mark.parametrize("seed", range(5))
def test_a_band_that_reaches_zero_does_not_excuse_a_collapse(seed):
    values = noisy([FULL] * 60 + [0] * 30, spread=0.9, seed=seed)
    scores = replay(spaced(values))[60:]
    assert scores[0].alerts
    assert all(v.ongoing for v in scores)


def test_a_job_that_is_often_empty_has_collapsed_once_it_stays_so():
    chance = random.Random(1)
    values = [FULL * (chance.random() < 0.6) for _ in range(100)] + [0] * 60
    found = abnormal(spaced(values))
    assert 100 < found[0] < 120
    assert found == list(range(found[0], 160))


@pytest.mark.parametrize("first_day", range(7))
@pytest.mark.parametrize("idle", [(5, 6), (6,), (0, 6), (1, 2, 3, 4, 5, 6)], ids=str)
def test_days_that_were_always_empty_are_normal(idle, first_day):
    points = spaced(noisy([FULL] * 120), start=MONDAY + first_day * NIGHT)
    assert abnormal([(time, value * (time.weekday() not in idle)) for time, value in points]) == []


@pytest.mark.parametrize("first_day", range(7))
@pytest.mark.parametrize(
    "is_busy",
    [lambda time: time.weekday() < 5 and 8 <= time.hour < 18, lambda time: time.weekday() < 6],
    ids=["office hours", "all but Sundays"],
)
def test_idle_hours_are_no_collapse_after_a_week_though_the_clocks_change(is_busy, first_day):
    points = spaced(noisy([FULL] * 24 * 42), HOUR, MONDAY + first_day * NIGHT)
    summer = MONDAY + 27 * NIGHT
    scores = replay([(t, rows * is_busy(t + HOUR * (t > summer))) for t, rows in points])
    assert not any(score.collapse for score in scores[24 * 8 :])


def test_an_empty_weekend_neither_ends_a_collapse_nor_adds_to_it():
    values = [FULL * (night % 7 < 5 and not 24 <= night < 30) for night in range(35)]
    scores = replay(spaced(noisy(values)))
    assert [n for n in range(14, 35) if scores[n].ongoing] == list(range(24, 30))
    assert [n for n in range(14, 35) if scores[n].abnormal] == [24, 25, 28, 29]


@pytest.mark.parametrize(
    "values",
    [
        [10_000_000] * 2 + [100] * 60,
        [0] * 60,
        [3] * 30 + [0] * 30,
    ],
    ids=["a first full load", "always empty", "a handful"],
)
def test_what_is_no_collapse(values):
    assert not any(v and v.collapse for v in replay(spaced(values)))


def test_the_end_of_a_surge_is_no_collapse():
    assert alerts(spaced(noisy([FULL] * 40 + [20 * FULL] * 12 + [FULL] * 40))) == [40]


@pytest.mark.parametrize("share", [0.12, 0.4, 0.75])
@pytest.mark.parametrize(
    ("step", "before"), [(NIGHT, 10), (NIGHT, 20), (HOUR, 240), (7 * NIGHT, 5)], ids=str
)
def test_a_partial_return_does_not_end_a_collapse(share, step, before):
    values = noisy([FULL] * before + [0] * 3 + [share * FULL] * 80 + [FULL] * 40, spread=0.01)
    scores = replay(spaced(values, step))[before:]
    assert all(v.abnormal and v.collapse for v in scores[:83])
    assert not any(v and (v.abnormal or v.settled) for v in scores[83:])
    assert not scores[-1].ongoing


@pytest.mark.parametrize("seed", range(3))
def test_nor_does_one_that_a_wide_band_would_allow(seed):
    values = noisy([FULL] * 60, spread=0.4, seed=seed) + [0] * 3 + [0.2 * FULL] * 30 + [FULL]
    assert [v.ongoing for v in replay(spaced(values))[60:]] == [True] * 33 + [False]


def test_nor_does_a_weekend_that_is_always_small():
    usual = [FULL if night % 7 < 5 else 0.3 * FULL for night in range(70)]
    values = [*usual[:37], 0, *[0.3 * FULL] * 18, *usual[56:]]
    scores = replay(spaced(noisy(values)))
    assert [n for n in range(30, 70) if scores[n].ongoing] == list(range(37, 56))


@pytest.mark.parametrize(("days", "runs"), [(2, 8), (3, 5), (7, 3), (7, 13), (14, 3), (30, 6)])
def test_a_job_that_runs_less_than_daily_alerts_on_its_first_empty_run(days, runs):
    values = noisy([FULL] * runs + [0] * 3 + [FULL, 0])
    assert alerts(spaced(values, days * NIGHT)) == [runs, runs + 4]


def test_a_few_trial_runs_do_not_make_the_first_empty_weekend_a_collapse():
    points = spaced(noisy([FULL] * 70))
    points = [(time, rows * (time.weekday() < 5)) for time, rows in points[:3] + points[21:]]
    assert abnormal(points) == []


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize(
    ("metric", "usual", "dip"),
    [("rows_written", FULL, FULL / 5), ("rows_written", FULL, 3 * FULL), ("null_share", 0, 0.5)],
)
@pytest.mark.parametrize(("step", "before", "calm"), [(NIGHT, 21, 2), (HOUR, 240, 9)], ids=str)
def test_a_frequent_departure_is_excused_only_for_as_long_as_it_used_to_last(
    metric, usual, dip, step, before, calm, length
):
    values = [usual] * before + ([dip] * length + [usual] * calm) * 3
    found = alerts(spaced(values + [dip] * 14, step), metric)
    assert [n - len(values) for n in found if n >= len(values)] == [length]


def test_a_shortfall_that_settled_and_was_mended_alerts_when_it_comes_again():
    values = [FULL] * 30 + [FULL / 5] * 10 + [FULL] * 10 + [FULL / 5] * 10
    assert alerts(spaced(noisy(values))) == [30, 50]


def test_a_collapse_that_comes_and_goes_within_an_episode_alerts_once():
    assert alerts(spaced(noisy([FULL] * 240 + [0, FULL] * 5), HOUR)) == [240]


def test_going_back_just_as_a_level_is_learned_is_a_recovery():
    last = replay(spaced(noisy([FULL] * 20 + [0.4 * FULL] * 7 + [FULL])))[-1]
    assert (last.ongoing, last.settled) == (False, False)
