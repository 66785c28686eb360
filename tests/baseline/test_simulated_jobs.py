"""Rates of false alerts and of catches, over many simulated jobs."""

import pytest

from tests.baseline.histories import HOUR, METRICS, NIGHT, clean_history, replay


@pytest.mark.parametrize(("step", "length", "jobs"), [(NIGHT, 100, 200), (HOUR, 500, 40)], ids=str)
def test_clean_jobs_seldom_alert(step, length, jobs):
    scores = [
        score
        for kind, metric in METRICS.items()
        for seed in range(1000, 1000 + jobs)
        for score in replay(clean_history(seed, kind, step, length), metric)
        if score
    ]
    assert sum(v.alerts for v in scores) < len(scores) / 3000
    assert sum(abs(v.deviation) > 0.5 for v in scores) < len(scores) / 30


@pytest.mark.parametrize(("kind", "factor"), [("durations", 3), ("volumes", 0.5)])
@pytest.mark.parametrize(
    ("step", "length", "least"), [(NIGHT, 15, 0.9), (NIGHT, 60, 0.94), (HOUR, 400, 0.8)], ids=str
)
def test_faults_are_caught(kind, factor, step, length, least):
    caught = 0
    for seed in range(1000, 1050):
        *earlier, (time, value) = clean_history(seed, kind, step, length)
        caught += replay([*earlier, (time, value * factor)], METRICS[kind])[-1].alerts
    assert caught / 50 >= least
