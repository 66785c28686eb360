"""Simulated histories of batch jobs, and replaying them."""

import math
import random
from datetime import UTC, datetime, timedelta

from downriver.monitoring.baseline.band import Baseline, Reading
from downriver.monitoring.baseline.tolerance import tolerance_for

MONDAY = datetime(2026, 3, 2, 2, tzinfo=UTC)
NIGHT, HOUR, MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)


def spaced(values, step=NIGHT, start=MONDAY):
    return [(start + step * index, value) for index, value in enumerate(values)]


def replay(points, metric="rows_written", baseline=None, sensitivity=1.0):
    baseline = Baseline() if baseline is None else baseline
    tolerance = tolerance_for(metric, sensitivity)
    scores = []
    for time, value in points:
        point = Reading.of(time, value, tolerance)
        scores.append(baseline.score(point))
        baseline.learn(point, scores[-1])
    return scores


def alerts(points, metric="rows_written", **options):
    return [i for i, v in enumerate(replay(points, metric, **options)) if v and v.alerts]


def heavy_tailed(chance):
    """Student's t with five degrees of freedom."""
    return chance.gauss() / math.sqrt(chance.gammavariate(2.5, 2) / 5)


def poisson(chance, mean):
    count, waited = 0, chance.expovariate(1)
    while waited < mean:
        count, waited = count + 1, waited + chance.expovariate(1)
    return count


def clean_history(seed, kind, step, length):
    """A job with its own weekend dip, daily swing, growth, wandering and noise."""
    chance = random.Random(f"{seed} {kind} {step}")
    start = MONDAY + NIGHT * chance.randrange(365)
    dip = chance.choice([1, 1, 0.6, 0.3])
    # A nightly job may load the day before, so that its dip comes a day late.
    lag = NIGHT * (step >= NIGHT and chance.random() < 0.25)
    swing, phase = chance.choice([0, 0.3, 0.6]) * (step < NIGHT), chance.uniform(0, math.tau)
    growth = chance.choice([0, 0, 0.003, 0.02])
    wandering = chance.choice([0, 0, 0.02]) * math.sqrt(step / NIGHT)
    noise, small = chance.choice([0.4, 1]), chance.choice([0.5, 3, 20])
    level, points = 1.0, []
    for index in range(length):
        time = start + step * index + chance.random() * min(step / 4, 5 * MINUTE)
        days = (time - start) / NIGHT
        level *= math.exp(chance.gauss(0, wandering))
        size = level * (1 + growth * days) * (1 + swing * math.sin(days * math.tau + phase))
        size *= dip if (time - lag).weekday() > 4 else 1
        if kind == "durations":
            value = 300 * size * math.exp(0.1 * noise * heavy_tailed(chance))
        elif kind == "volumes":
            value = round(100_000 * size * math.exp(chance.gauss(0, 0.05 * noise)))
        else:
            value = poisson(chance, small * size)
        points.append((time, value))
    return points


METRICS = {"durations": "duration_seconds", "volumes": "rows_written", "counts": "rows_written"}
