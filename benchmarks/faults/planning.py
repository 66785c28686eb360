"""Which faults strike where, and on which nights."""

from datetime import date, timedelta
from random import Random
from typing import NamedTuple

from benchmarks.faults.catalogue import Fault, When
from benchmarks.faults.mishaps import Mishap
from benchmarks.whole_bank import whole_bank

OPENING_DAY = date(2025, 1, 20)
NIGHTS_BEFORE_ANY_FAULT = 20
SATURDAY = 5
LEFT_OUT = ("payments", "finance", "markets")
"""Their nights cost the most, and they have no kind of job that the others lack."""
PIPELINES = [p for p in whole_bank() if p.name not in LEFT_OUT]


class Blow(NamedTuple):
    fault: Fault
    mishap: Mishap


class Trial(NamedTuple):
    day: date
    blows: list[Blow]


def days(count, first=OPENING_DAY):
    return [first + timedelta(days=elapsed) for elapsed in range(count)]


def plan(faults, nights, pairs, seed):
    """Each fault strikes once alone, and some again in unrelated pairs."""
    chance = Random(seed)

    def blow(fault):
        return Blow(fault, chance.choice(fault.places))

    def trial(*blows):
        candidates = days(nights)[NIGHTS_BEFORE_ANY_FAULT:]
        fitting = [day for day in candidates if _suits(day, blows[0].fault.when)]
        return Trial(chance.choice(fitting or candidates), list(blows))

    trials = [trial(blow(fault)) for fault in faults]
    brief = [fault for fault in faults if fault.nights == 1]
    while len(trials) < len(faults) + pairs:
        one, other = map(blow, chance.sample(brief, 2))
        if reach(one.mishap).isdisjoint(reach(other.mishap)):
            trials.append(trial(one, other))
    return trials


def _suits(day, when):
    if when is When.MONTH_END:
        return (day + timedelta(days=1)).day == 1
    return when is When.ANY_NIGHT or day.weekday() >= SATURDAY


def reach(mishap):
    """The jobs and pipelines that the mishap could disturb, going by the bank's own definition."""
    reached, spoilt = set(), set()
    delays_the_rest = mishap.stops_the_night or mishap.lateness
    for pipeline in PIPELINES:
        for job in pipeline.in_dependency_order():
            is_held_up = (delays_the_rest and reached) or (
                mishap.hangs and mishap.job in reached and mishap.job.startswith(pipeline.name)
            )
            is_struck = mishap.job in (pipeline.name, pipeline.name_of(job))
            if is_struck or is_held_up or spoilt.intersection(job.inputs):
                reached |= {pipeline.name, pipeline.name_of(job)}
                spoilt.add(job.output)
    return reached
