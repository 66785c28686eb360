"""Ways to really harm a night of the bank. None of them touches an event or a metric."""

import csv
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from pathlib import Path
from random import Random

from downriver.example.bank import edit_sql
from downriver.example.jobs import Job, TrainModel
from downriver.example.source_systems import FEEDS

FEED_NAMED = {feed.name: feed for feed in FEEDS}
MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Mishap:
    """`job`, which may be a whole pipeline, is the true cause."""

    job: str
    apply: Callable[[Job], Job] | None = None
    spoil: Callable[[Path], None] | None = None
    """Harms the landing files before the night begins."""
    is_paused: bool = False
    hangs: bool = False
    lateness: timedelta = timedelta(0)
    stops_the_night: bool = False

    def __and__(self, other):
        return replace(self, apply=other.apply)


def edited(job, old, new):
    return Mishap(job, edit_sql({old: new}))


def configured(job, **settings):
    return Mishap(job, lambda usual: replace(usual, **settings))


def _with_methods(job, **methods):
    variant = type(type(job).__name__, (type(job),), methods)
    return variant(**{field.name: getattr(job, field.name) for field in fields(job)})


def hindered(job, hindrance):
    """The hindrance is called inside the run, and what it returns is held until the run ends."""

    def strike(usual):
        def run(_, night):
            _held = hindrance()
            return usual.run(night)

        return _with_methods(usual, run=run)

    return Mishap(job, strike)


def waits(job, seconds):
    return hindered(job, lambda: time.sleep(seconds))


def computes(job, seconds):
    def compress():
        until, block = time.thread_time() + seconds, Random(0).randbytes(100_000)
        while time.thread_time() < until:
            zlib.compress(block)

    return hindered(job, compress)


def hoards(job, megabytes):
    return hindered(job, lambda: [b"x" * MEGABYTE for _ in range(megabytes)])


def raises(job, error):
    def fail():
        raise error

    return hindered(job, fail)


def refits(job, times):
    """A loop around the fit, as a retry or a search would add."""

    def strike(usual):
        def fit(_, database):
            fits = [usual.fit(database) for _ in range(times)]
            return fits[-1]._replace(steps=sum(one.steps for one in fits))

        return _with_methods(usual, fit=fit)

    return Mishap(job, strike)


def fits_on(job, query):
    """The trainer's own reading changes. In `query`, `{}` is its table."""

    def strike(usual):
        def fit(self, database):
            database.execute(f"CREATE OR REPLACE TEMP VIEW read AS {query.format(usual.table)}")
            return TrainModel.fit(replace(self, table="read"), database)

        return _with_methods(usual, fit=fit)

    return Mishap(job, strike)


def also_calls(job, function):
    """The trainer passes each coefficient through a function that it never called before."""

    def strike(usual):
        def run(_, night):
            outcome = usual.run(night)
            results = list(map(function, usual.fit(night.database).coefficients.values()))
            calls = outcome.behaviour["functions"] | {function.__name__: len(results)}
            return replace(outcome, behaviour=outcome.behaviour | {"functions": calls})

        return _with_methods(usual, run=run)

    return Mishap(job, strike)


def delivered(feed, change):
    """The feed's file holds `change(rows)`, each row being a dictionary."""

    def spoil(folder):
        path = folder / FEED_NAMED[feed].path
        with path.open(newline="") as file:
            rows = change(list(csv.DictReader(file)))
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0] if rows else FEED_NAMED[feed].columns))
            writer.writeheader()
            writer.writerows(rows)

    return Mishap(f"ingestion.load_{feed}", spoil=spoil)


def undelivered(feed):
    path = FEED_NAMED[feed].path
    return Mishap(f"ingestion.load_{feed}", spoil=lambda folder: (folder / path).unlink())


def truncated(feed, kept):
    return delivered(feed, lambda rows: rows[: round(len(rows) * kept)])


def duplicated(feed, times=2):
    return delivered(feed, lambda rows: rows * times)


def overwritten(feed, column, share, value="", kept=1.0):
    def change(rows):
        chance = Random(0)
        left = rows[: round(len(rows) * kept)]
        return [row | {column: value} if chance.random() < share else row for row in left]

    return delivered(feed, change)


def reshaped(feed, **types):
    """The source system adds or retypes columns, or drops those of no type. The load follows."""
    columns = {name: kind for name, kind in (FEED_NAMED[feed].columns | types).items() if kind}
    file = delivered(feed, lambda rows: [{c: row.get(c, "1") for c in columns} for row in rows])
    return file & configured(file.job, feed=replace(FEED_NAMED[feed], columns=columns))
