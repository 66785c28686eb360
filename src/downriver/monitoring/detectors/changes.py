"""Detectors of change: in logic, datasets, functions, types and schemas.

Each keeps the set of values that a history has shown, and reports those that are new.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Finding, Severity
from downriver.model.formatting import format_list
from downriver.model.lineage import Column, with_nested
from downriver.model.names import READS_JOB
from downriver.model.times import DAY, HOUR
from downriver.monitoring.behaviour import MAX_OUTPUTS
from downriver.monitoring.detectors import known_values
from downriver.monitoring.detectors.known_values import LEARNING_RUNS, KnownValues
from downriver.monitoring.history import forget_oldest
from downriver.plugins.detectors import LEARNING, NORMAL, Observation, Result

# A variant for the month's end stays known. A rollback to older logic is a change.
LOGIC_MEMORY_DAYS = 35
NEW_STEP = "a statement that is none of its usual steps"
# An application's tables meet rare statements all the time. A scheduled job's do not.
MIN_BATCH_INTERVAL = 0.9 * HOUR
# `2` one night and `1.5` the next is one parameter's doing.
OF_LITERALS = {"int", "decimal"}
MIN_USES = 10
LARGE_SHIFT = 0.25
LEARNING_RATE = 0.1


class Known(Struct, array_like=True):
    values: KnownValues = field(default_factory=KnownValues)
    last_run: str | None = None
    """For logic: the latest run that showed its code."""
    shares: dict[str, float] = {}
    """For types: the usual share of each."""
    schemas: dict[str, str] = {}
    """For schemas: the latest of each dataset."""


class NoveltyDetector:
    """The base of the detectors that report new values."""

    kind: AnomalyKind
    memory_days: float = known_values.MEMORY_DAYS
    follows_data = False
    """The values depend on which branches the data takes."""
    may_recur = False
    """A lost column or a stray write is no less a fault for having happened before."""
    new_state = Known

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding | None:
        """Say what the new values mean, or return None if they do not matter."""
        raise NotImplementedError

    def is_learning(self, run: Observation, known: KnownValues) -> bool:
        return known.is_learning_branches(run) if self.follows_data else known.runs < LEARNING_RUNS

    def report_new(self, run: Observation, state: Known, values: Collection[str]) -> Result:
        known = state.values
        is_learning = self.is_learning(run, known)
        if known.repeats(values):
            return LEARNING if is_learning else NORMAL
        new = []
        # Some sources describe a dataset only when it changes, which does not make it volatile.
        if not is_learning and (run.is_dataset or not known.is_volatile):
            since = run.time - self.memory_days * DAY
            new = known.new_among(values, since, may_recur=self.may_recur)
        finding = self.describe(run, state, new) if new else None
        accepted = run.accepted_ahead or self.kind in run.accepted
        reported = new if finding else ()
        known.learn(values, run.time, reported, accepted=accepted, partial=not run.completed)
        if is_learning:
            return LEARNING
        if finding:
            return _new(run, finding)
        return Result(ongoing=known.has_untrusted, settled=known.has_settled)


class LogicChange(NoveltyDetector):
    """SQL that differs in more than layout, comments, aliases and literals; or other code.

    It runs first, and tells the other detectors whether the logic was accepted ahead.
    """

    kind = AnomalyKind.LOGIC_CHANGE
    memory_days = LOGIC_MEMORY_DAYS

    def detect(self, run: Observation, state: Known) -> Result | None:
        fingerprint = run.behaviour.fingerprint
        parts = [fingerprint] if fingerprint else run.behaviour.logic_parts
        if not parts:
            return None
        if new := set(parts).difference(state.values.present):
            run.accepted_ahead = run.lookups.is_released(run, new)
        result = self.report_new(run, state, parts)
        is_batch = (run.interval or 0) >= MIN_BATCH_INTERVAL
        if run.is_first and fingerprint and run.completed and is_batch:
            result = _new(run, self.describe(run, state, parts))
        state.last_run = run.run_key
        return result

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding:
        diff = run.lookups.code_diff(state.last_run, run.run_key)
        signs = [line[0] for line in (diff or "").splitlines() if line]
        extent = f" (+{signs.count('+')} -{signs.count('-')} lines)" if diff else ""
        what = f"other logic than in its last run{extent}" if state.last_run else NEW_STEP
        by = f", as {run.user}" if run.user else ""
        return Finding(self.kind, f"Ran {what}{by}.", Severity.HIGH, diff=diff)


class NewSource(NoveltyDetector):
    """A dataset that the job did not read before, under any of its names."""

    kind = AnomalyKind.NEW_SOURCE
    verb, severity = "Read", Severity.MEDIUM

    def detect(self, run: Observation, state: Known) -> Result | None:
        return self.report_new(run, state, run.reads) if run.reads else None

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding | None:
        usual = state.values.present
        renamed, names = run.lookups.aliases(usual), run.lookups.names([*new_values, *usual])
        new = sorted(names[key] for key in new_values if key not in renamed)
        if not new:
            return None
        before = format_list(sorted(names[key] for key in usual if key in names), most=3)
        where = f", where it used only {before}" if before else ", which it did not before"
        return Finding(self.kind, f"{self.verb} {format_list(new)}{where}.", self.severity)


class NewDestination(NewSource):
    """A dataset that the job did not write before.

    A log's statements are grouped by the table that they write, so there it is a known query
    that becomes a new step.
    """

    kind = AnomalyKind.NEW_DESTINATION
    verb, severity = "Wrote", Severity.HIGH

    def detect(self, run: Observation, state: Known) -> Result | None:
        if run.accepted_ahead:
            # The released query, sent somewhere else, is not what was released.
            unknown = [key for key in run.writes if key not in state.values.present]
            run = replace(run, accepted_ahead=run.lookups.is_released_to_write(run, unknown))
        if run.behaviour.statement_kind is None:
            return self.report_new(run, state, run.writes) if run.writes else None
        job = run.lookups.query_known_from(run) if run.is_first else None
        if job is None:
            return None
        origin = "that until now only read" if job == READS_JOB else f"known from {job}"
        details = f"Wrote here for the first time, with a query {origin}."
        return _new(run, Finding(self.kind, details, self.severity))


class NewFunction(NoveltyDetector):
    """A function that the job does not usually call."""

    kind = AnomalyKind.NEW_FUNCTION
    follows_data = True

    def detect(self, run: Observation, state: Known) -> Result | None:
        # A program that breaks calls its handlers of errors, which is no change of code.
        if run.behaviour.functions is None or not (run.completed or run.behaviour.fingerprint):
            return None
        return self.report_new(run, state, run.behaviour.functions)

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding:
        named = format_list([f"{name}()" for name in new_values])
        return Finding(self.kind, f"Called {named}, which it does not usually.", Severity.HIGH)


class TypeUsage(NoveltyDetector):
    """A type that the job never used, or a quarter of all uses going over to other types."""

    kind = AnomalyKind.TYPE_USAGE
    follows_data = may_recur = True

    def detect(self, run: Observation, state: Known) -> Result | None:
        uses = run.behaviour.types
        if not uses and run.behaviour.fingerprint is None:
            return None
        result, total = self.report_new(run, state, uses), sum(uses.values())
        if total < MIN_USES or not run.completed:
            return result
        shares = {name: count / total for name, count in uses.items()}
        usual = state.shares or shares
        is_settled = result.finding or run.accepted_ahead or self.kind in run.accepted
        state.shares = shares if is_settled or usual == shares else _blend(usual, shares)
        if result.finding or result.is_learning or usual == shares:
            return result
        return self._shift(run, usual, shares, result)

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding | None:
        if run.behaviour.fingerprint and OF_LITERALS.issuperset(new_values):
            return None
        usual = format_list(sorted(state.values.present))
        where = f"where it used only {usual}" if usual else "which it did not before"
        details = f"Used the type {format_list(new_values)}, {where}."
        return Finding(self.kind, details, Severity.LOW)

    def _shift(
        self, run: Observation, usual: Mapping[str, float], now: Mapping[str, float], result: Result
    ) -> Result:
        gains = {name: share - usual.get(name, 0) for name, share in now.items()}
        distance = sum(max(gain, 0) for gain in gains.values()) * run.sensitivity / LARGE_SHIFT
        if distance <= 1:
            # The usual shares creep towards a lasting shift, which thus never quite goes.
            return replace(result, distance=distance, settled=result.settled or distance > 0.5)
        name = max(gains, key=gains.__getitem__)
        details = (
            f"{now[name]:.0%} of its uses of types were of {name}, "
            f"where about {usual.get(name, 0):.0%} was expected."
        )
        finding = Finding(self.kind, details, Severity.LOW)
        return Result(distance, finding, ongoing=True, accepted_ahead=run.accepted_ahead)


class ColumnChange(NamedTuple):
    column: str
    was: Column | None
    now: Column | None

    @property
    def words(self) -> str:
        if self.was and self.now:
            return f"has {self.column} as {self.now.type} instead of {self.was.type}"
        return f"lost {self.column}" if self.was else f"gained {self.column}"


class SchemaChange(NoveltyDetector):
    """A column that is lost, gained or retyped. Order and letter case are ignored.

    A dataset may be described only when it changes, so its own events show a loss at once.
    """

    kind = AnomalyKind.SCHEMA
    memory_days = LOGIC_MEMORY_DAYS

    def detect(self, run: Observation, state: Known) -> Result | None:
        if not run.schemas:
            return None
        result = self.report_new(run, state, list(map(" ".join, run.schemas.items())))
        state.schemas |= run.schemas
        forget_oldest(state.schemas, len(run.schemas) + MAX_OUTPUTS)
        return result

    def is_learning(self, run: Observation, known: KnownValues) -> bool:
        return known.runs < (1 if run.is_dataset else LEARNING_RUNS)

    def describe(self, run: Observation, state: Known, new_values: list[str]) -> Finding | None:
        earlier = {key: state.schemas.get(key) for key, _ in map(str.split, new_values)}
        columns, names = run.lookups.columns, run.lookups.names(earlier)
        altered = {
            dataset: found
            for dataset, schema in earlier.items()
            if schema
            if (found := list(_compare(columns(schema), columns(run.schemas[dataset]))))
        }
        every = [change for found in altered.values() for change in found]
        is_loss = any(change.was for change in every)
        if not every or (not is_loss and state.values.runs < LEARNING_RUNS):
            return None
        clauses = [f"{names[k]} {format_list([a.words for a in altered[k]])}" for k in altered]
        lines = [
            f"{sign}{change.column} {column.type or ''}".rstrip()
            for change in every
            for sign, column in (("-", change.was), ("+", change.now))
            if column
        ]
        return Finding(
            self.kind,
            f"The schema changed: {'; '.join(sorted(clauses)[:3])}.",
            Severity.HIGH if is_loss else Severity.LOW,
            dataset=names[min(altered)] if len(altered) == 1 else None,
            columns=tuple(dict.fromkeys(change.column for change in every)),
            diff="\n".join(lines),
        )


def _new(run: Observation, finding: Finding) -> Result:
    distance = known_values.NEW_VALUE_DISTANCE
    return Result(distance, finding, begins=True, accepted_ahead=run.accepted_ahead)


def _blend(usual: Mapping[str, float], now: Mapping[str, float]) -> dict[str, float]:
    blended = {
        name: usual.get(name, 0) + LEARNING_RATE * (now.get(name, 0) - usual.get(name, 0))
        for name in {**usual, **now}
    }
    return {name: share for name, share in blended.items() if share > 0.001}


def _compare(before: tuple[Column, ...], after: tuple[Column, ...]) -> Iterator[ColumnChange]:
    old, new = ({c.name.lower(): c for c in with_nested(side)} for side in (before, after))
    for key, column in (old | new).items():
        was, now = old.get(key), new.get(key)
        if not (was and now) or (was.type and now.type and was.type.lower() != now.type.lower()):
            yield ColumnChange(column.name, was, now)
