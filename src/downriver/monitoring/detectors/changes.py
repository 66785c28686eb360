"""MERGED"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from downriver.model.anomalies import AnomalyKind, Finding, Measurement, Severity
from downriver.model.formatting import format_list, format_range
from downriver.model.lineage import Column, with_nested
from downriver.model.names import READS_JOB
from downriver.model.times import HOUR
from downriver.monitoring.behaviour import MAX_OUTPUTS
from downriver.monitoring.detector import LEARNING, Evidence, Opinion
from downriver.monitoring.history import MAX_NAMES, forget_oldest
from downriver.monitoring.job_baselines import Envelope, JobBaselines, KnownValues

# MERGED anomalies.detectors.novelty
# What the detectors of new things share.

# Long enough for what is done once a quarter.
NOVELTY_MEMORY_DAYS = 100
NEWS_DISTANCE = 1.2
FOLLOW_THE_DATA = (AnomalyKind.NEW_FUNCTION, AnomalyKind.TYPE_USAGE)
RUNS_TO_MEET_EVERY_BRANCH = 14


def is_still_learning(run: Evidence, known: KnownValues) -> bool:
    """SQL shows all its branches at once. A program shows only those that its data takes."""
    is_short = known.runs < RUNS_TO_MEET_EVERY_BRANCH
    return is_short and (known.is_learning or not run.behaviour.fingerprint)


def opinion_on_news(
    run: Evidence,
    norms: JobBaselines,
    kind: AnomalyKind,
    items: Collection[str],
    describe: Callable[[list[str]], Finding | None],
    memory_days: float = NOVELTY_MEMORY_DAYS,
) -> Opinion:
    """`describe` is given the items that are news, and may find that they do not matter."""
    known = norms.repertoire(kind)
    is_learning = is_still_learning(run, known) if kind in FOLLOW_THE_DATA else known.is_learning
    # A lost column or a stray write is no less a fault for having happened before.
    rhythms = kind is AnomalyKind.TYPE_USAGE
    news = [] if is_learning else known.news(items, run.time, memory_days, rhythms=rhythms)
    finding = describe(news) if news else None
    expected = run.announces(kind)
    reported = news if finding else ()
    known.learn(items, run.time, reported, expected=expected, partial=not run.completed)
    if finding:
        return Opinion(
            NEWS_DISTANCE, finding, begins=True, troubled=True, announced=run.is_released
        )
    if is_learning:
        return LEARNING
    return Opinion(troubled=known.is_troubled, settled=known.has_settled)


# MERGED anomalies.detectors.logic

# A variant for the month's end stays known. A rollback to older logic is a change.
MEMORY_DAYS = 35
NEW_STEP = "a statement that is none of its usual steps"


class LogicChange:
    """SQL that differs in more than layout, comments, aliases and literals; or other code."""

    kind = AnomalyKind.LOGIC_CHANGE

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        fingerprint = run.behaviour.fingerprint
        parts = [fingerprint] if fingerprint else run.behaviour.logic_parts
        if not parts:
            return None
        earlier, norms.code_run = norms.code_run, run.key
        present = norms.repertoire(self.kind).present
        if new := [part for part in parts if part not in present]:
            run.is_released = run.records.is_released(run, new)

        def describe(_: list[str]) -> Finding:
            diff = run.records.code_diff(earlier, run.key)
            signs = [line[0] for line in (diff or "").splitlines() if line]
            extent = f" (+{signs.count('+')} -{signs.count('-')} lines)" if diff else ""
            what = f"other logic than in its last run{extent}" if earlier else NEW_STEP
            by = f", as {run.user}" if run.user else ""
            return Finding(self.kind, f"Ran {what}{by}.", Severity.HIGH, diff=diff)

        opinion = opinion_on_news(run, norms, self.kind, parts, describe, MEMORY_DAYS)
        if fingerprint and run.is_first and run.completed and _is_batch(run):
            return Opinion(NEWS_DISTANCE, describe([]), begins=True, announced=run.is_released)
        return opinion


def _is_batch(run: Evidence) -> bool:
    """An application's tables meet rare statements all the time. A scheduled job's do not."""
    due = run.schedule.due()
    return due is not None and due.interval >= HOUR * 0.9


# MERGED anomalies.detectors.datasets
# Reading from, or writing to, somewhere new.


class NewSource:
    kind = AnomalyKind.NEW_SOURCE

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        return _new_datasets(run, norms, self.kind, run.touched.reads)


class NewDestination:
    """A log's statements are grouped by the table that they write, so there it is a new step."""

    kind = AnomalyKind.NEW_DESTINATION

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        known = norms.repertoire(self.kind).present
        unknown = [key for key in run.touched.writes if key not in known]
        # The released query, sent somewhere else, is not what was released.
        if run.is_released and not run.records.is_released_to_write(run, unknown):
            run = replace(run, is_released=False)
        if run.behaviour.statement_kind is None:
            return _new_datasets(run, norms, self.kind, run.touched.writes)
        job = run.records.query_known_from(run) if run.is_first else None
        if job is None:
            return None
        origin = "that until now only read" if job == READS_JOB else f"known from {job}"
        details = f"Wrote here for the first time, with a query {origin}."
        finding = Finding(self.kind, details, Severity.HIGH)
        return Opinion(NEWS_DISTANCE, finding, begins=True, announced=run.is_released)


def _new_datasets(
    run: Evidence, norms: JobBaselines, kind: AnomalyKind, ids: list[str]
) -> Opinion | None:
    if not ids:
        return None

    def describe(news: list[str]) -> Finding | None:
        usual = norms.repertoire(kind).present
        renamed = run.records.other_names_of(usual)
        names = run.records.dataset_names([*news, *usual])
        new = sorted(names[key] for key in news if key not in renamed)
        if not new:
            return None
        before = format_list(sorted(names[key] for key in usual if key in names), most=3)
        where = f", where it used only {before}" if before else ", which it did not before"
        if kind is AnomalyKind.NEW_SOURCE:
            return Finding(kind, f"Read {format_list(new)}{where}.", Severity.MEDIUM)
        return Finding(kind, f"Wrote {format_list(new)}{where}.", Severity.HIGH)

    return opinion_on_news(run, norms, kind, ids, describe)


# MERGED anomalies.detectors.type_usage

# `2` one night and `1.5` the next is one parameter's doing.
OF_LITERALS = {"int", "decimal"}
MIN_USES = 10
LARGE_SHIFT = 0.25
LEARNING_RATE = 0.1


class TypeUsage:
    """A type that the job never used, or a quarter of all uses going over to other types."""

    kind = AnomalyKind.TYPE_USAGE

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        uses = run.behaviour.types
        if not uses and run.behaviour.fingerprint is None:
            return None

        def describe(news: list[str]) -> Finding | None:
            if run.behaviour.fingerprint and OF_LITERALS.issuperset(news):
                return None
            usual = format_list(sorted(norms.repertoire(self.kind).present))
            where = f"where it used only {usual}" if usual else "which it did not before"
            return Finding(self.kind, f"Used the type {format_list(news)}, {where}.", Severity.LOW)

        opinion = opinion_on_news(run, norms, self.kind, uses, describe)
        total = sum(uses.values())
        if total < MIN_USES or not run.completed:
            return opinion
        shares = {name: count / total for name, count in uses.items()}
        usual = norms.type_shares or shares
        is_settled = opinion.finding or run.announces(self.kind)
        norms.type_shares = shares if is_settled or usual == shares else _blend(usual, shares)
        if opinion.finding or opinion.is_learning or usual == shares:
            return opinion
        return self._shift(run, usual, shares, opinion)

    def _shift(
        self, run: Evidence, usual: Mapping[str, float], now: Mapping[str, float], opinion: Opinion
    ) -> Opinion:
        gains = {name: share - usual.get(name, 0) for name, share in now.items()}
        distance = sum(max(gain, 0) for gain in gains.values()) * run.sensitivity / LARGE_SHIFT
        if distance <= 1:
            # The usual shares creep towards a lasting shift, which thus never quite goes.
            return opinion._replace(distance=distance, settled=opinion.settled or distance > 0.5)
        name = max(gains, key=gains.__getitem__)
        details = (
            f"{now[name]:.0%} of its uses of types were of {name}, "
            f"where about {usual.get(name, 0):.0%} was expected."
        )
        finding = Finding(self.kind, details, Severity.LOW)
        return Opinion(distance, finding, troubled=True, announced=run.is_released)


def _blend(usual: Mapping[str, float], now: Mapping[str, float]) -> dict[str, float]:
    blended = {
        name: usual.get(name, 0) + LEARNING_RATE * (now.get(name, 0) - usual.get(name, 0))
        for name in {**usual, **now}
    }
    return {name: share for name, share in blended.items() if share > 0.001}


# MERGED anomalies.detectors.schema


class Alteration(NamedTuple):
    column: str
    was: Column | None
    now: Column | None

    @property
    def words(self) -> str:
        if self.was and self.now:
            return f"has {self.column} as {self.now.type} instead of {self.was.type}"
        return f"lost {self.column}" if self.was else f"gained {self.column}"


class SchemaChange:
    """A column of an input or output lost, gained or retyped. Order and letter case are ignored."""

    kind = AnomalyKind.SCHEMA

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        stated = run.touched.schemas
        if not stated:
            return None
        items = {f"{dataset} {schema}": dataset for dataset, schema in stated.items()}

        def describe(news: list[str]) -> Finding | None:
            return self._describe(
                run, {items[item]: norms.schemas.get(items[item]) for item in news}
            )

        opinion = opinion_on_news(run, norms, self.kind, items, describe, MEMORY_DAYS)
        norms.schemas |= stated
        forget_oldest(norms.schemas, len(stated) + MAX_OUTPUTS)
        return opinion

    def _describe(self, run: Evidence, earlier: dict[str, str | None]) -> Finding | None:
        columns, names = run.records.columns, run.records.dataset_names(earlier)
        altered = {
            dataset: found
            for dataset, schema in earlier.items()
            if schema
            if (found := list(_compare(columns(schema), columns(run.touched.schemas[dataset]))))
        }
        if not altered:
            return None
        clauses = [
            f"{names[key]} {format_list([a.words for a in altered[key]])}" for key in altered
        ]
        every = [alteration for found in altered.values() for alteration in found]
        lines = [
            f"{sign}{alteration.column} {column.type or ''}".rstrip()
            for alteration in every
            for sign, column in (("-", alteration.was), ("+", alteration.now))
            if column
        ]
        return Finding(
            self.kind,
            f"The schema changed: {'; '.join(sorted(clauses)[:3])}.",
            Severity.HIGH if any(alteration.was for alteration in every) else Severity.LOW,
            dataset=names[min(altered)] if len(altered) == 1 else None,
            columns=tuple(dict.fromkeys(alteration.column for alteration in every)),
            diff="\n".join(lines),
        )


def _compare(before: tuple[Column, ...], after: tuple[Column, ...]) -> Iterator[Alteration]:
    old, new = ({c.name.lower(): c for c in with_nested(side)} for side in (before, after))
    for key, column in (old | new).items():
        was, now = old.get(key), new.get(key)
        if not (was and now) or (was.type and now.type and was.type.lower() != now.type.lower()):
            yield Alteration(column.name, was, now)


# MERGED anomalies.detectors.calls
# Which functions a run calls, and how often.

SIZES = ("rows_read", "bytes_read", "rows_written")
MIN_CALLS = 4
RATIO = 2.0
# A function that a job calls on some nights only may be missing from a week of them by chance.
RUNS_TO_MISS = 13


class NewFunction:
    kind = AnomalyKind.NEW_FUNCTION

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        # A program that breaks calls its handlers of errors, which is no change of code.
        if run.behaviour.functions is None or not (run.completed or run.behaviour.fingerprint):
            return None

        def describe(news: list[str]) -> Finding:
            named = format_list([f"{name}()" for name in news])
            return Finding(self.kind, f"Called {named}, which it does not usually.", Severity.HIGH)

        return opinion_on_news(run, norms, self.kind, run.behaviour.functions, describe)


class CallFrequency:
    """A function called twice as often as ever, half as often, or not at all.

    The band stretches with the size of the input, since calls often come one a row.
    """

    kind = AnomalyKind.CALL_FREQUENCY

    def examine(self, run: Evidence, norms: JobBaselines) -> Opinion | None:
        called = run.behaviour.functions
        if called is None or not run.completed or not (called or norms.calls):
            return None
        growth = _growth(run, norms)
        is_learning = all(usual.is_learning for usual in norms.calls.values())
        expected = run.announces(self.kind)
        distance, odd = 0.0, []
        for name, usual in norms.calls.items():
            count = called.get(name, 0)
            is_stray = False
            if not (usual.low <= count <= usual.high or usual.is_learning):
                far = _distance(count, usual, growth) * run.sensitivity
                distance, is_stray = max(distance, far), far > 1
                if is_stray:
                    odd.append((-far, name, _band(name, count, usual)))
            usual.learn(count, run.time, is_stray=is_stray and not expected)
        for name in [name for name in called if name not in norms.calls]:
            norms.calls.setdefault(name, Envelope()).learn(called[name], run.time)
        forget_oldest(norms.calls, MAX_NAMES)
        if not odd:
            return LEARNING if is_learning else Opinion(distance)
        finding = self._describe([(name, band) for _, name, band in sorted(odd)])
        settled = any(usual.has_moved for usual in norms.calls.values())
        return Opinion(distance, finding, troubled=True, announced=run.is_released, settled=settled)

    def _describe(self, odd: list[tuple[str, Measurement]]) -> Finding:
        name, band = odd[0]
        usual = format_range(band.low, band.high)
        others = format_list([f"{other}()" for other, _ in odd[1:]], most=3)
        details = f"Called {name}() {band.seen:,.0f} times, where {usual} was expected"
        also = f"; the calls of {others} changed too" if others else ""
        return Finding(self.kind, f"{details}{also}.", Severity.MEDIUM, band)


def _growth(run: Evidence, norms: JobBaselines) -> float:
    for name in SIZES:
        if size := run.behaviour.metrics.get(name):
            sizes = norms.scaling(f"calls/{name}")
            growth = sizes.growth(size)
            sizes.learn(size, 0.0)
            return growth
    return 1.0


def _distance(count: int, usual: Envelope, growth: float) -> float:
    if count == 0 and usual.count >= RUNS_TO_MISS and growth > 1 / RATIO:
        return 1.2
    if count > usual.high:
        edge = usual.high * max(growth, 1)
        room = max(edge * (RATIO - 1), 3 * math.sqrt(edge), MIN_CALLS)
        return max(count - edge, 0) / room
    edge = usual.low * min(growth, 1)
    room = max(edge * (1 - 1 / RATIO), 3 * math.sqrt(edge), MIN_CALLS, edge * _spread(usual))
    return max(edge - count, 0) / room


def _spread(usual: Envelope) -> float:
    return 1 - usual.low / usual.high


def _band(name: str, count: int, usual: Envelope) -> Measurement:
    return Measurement(f"calls:{name}", count, (usual.low + usual.high) / 2, usual.low, usual.high)
