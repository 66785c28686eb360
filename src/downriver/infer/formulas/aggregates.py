"""Counts, sums, averages and extremes over the rows of a slot, with or without a condition."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from downriver.infer.alignment.frames import Frame
from downriver.infer.columns import NULL, Column, Floats, Keys, Kind, Mask, distinct_of, mixed
from downriver.infer.formulas.arithmetic import FLOAT_ERROR, Fit, Measure, fits, measures
from downriver.infer.formulas.formula import (
    MIN_AGREEMENT,
    Formula,
    Probe,
    Shape,
    Sql,
    Term,
    category_literal,
    sql,
)
from downriver.infer.parts import YEAR

# MERGED infer.formulas.conditions
# The conditions that an aggregate may apply to its rows.

MAX_CATEGORIES = 12
MAX_CONDITIONS = 250


class Condition(NamedTuple):
    term: Term
    test: Callable[[Keys], Mask]
    spell: Callable[[], str]

    @property
    def sql(self) -> Sql:
        return sql(self.term, self.spell())

    def holds(self, frame: Frame) -> Mask:
        return self.test(self.term.keys(frame))


def conditions(probe: Probe) -> tuple[list[Condition], Floats]:
    """Those that hold for some of the rows, each with a row of ones and zeros."""
    found, rows = [], []
    for condition, keys in islice(_conditions(probe), MAX_CONDITIONS):
        holds = condition.test(keys)
        if 0 < np.count_nonzero(holds) < len(holds):
            found.append(condition)
            rows.append(holds)
    return found, np.array(rows, float).reshape(len(rows), len(probe.frame))


def _conditions(probe: Probe) -> Iterator[tuple[Condition, Keys]]:
    for term, keys in zip(probe.terms, probe.keys, strict=True):
        column = term.column
        if column.filled < column.rows:
            yield Condition(term, lambda keys: keys != NULL, lambda: " IS NOT NULL"), keys
            yield Condition(term, lambda keys: keys == NULL, lambda: " IS NULL"), keys
        if column.kind is Kind.NUMBER and column.span[0] <= 0 and column.distinct > 2:
            yield Condition(term, lambda keys: keys.view(float) > 0, lambda: " > 0"), keys
            yield Condition(term, lambda keys: keys.view(float) < 0, lambda: " < 0"), keys
        if column.kind is Kind.TIME:
            years = (year := term._replace(part=YEAR)).keys(probe.frame)
            for key in distinct_of(years[years != NULL])[-MAX_CATEGORIES:]:
                spell = partial(" = {:.0f}".format, key.view(float))
                yield Condition(year, partial(np.equal, key), spell), years
        elif _has_categories(column):
            for key in distinct_of(keys[keys != NULL]):
                equal = partial(_compared, "=", term, key)
                yield Condition(term, partial(np.equal, key), equal), keys
                if column.distinct > 2:
                    unequal = partial(_compared, "<>", term, key)
                    yield Condition(term, partial(_differs, key), unequal), keys


def _has_categories(column: Column) -> bool:
    repeats_a_few = column.distinct <= MAX_CATEGORIES and not column.is_unique
    return repeats_a_few or column.rows <= MAX_CATEGORIES


def _differs(key: np.uint64, keys: Keys) -> Mask:
    return np.asarray((keys != key) & (keys != NULL))


def _compared(operator: str, term: Term, key: np.uint64) -> str:
    return f" {operator} {category_literal(term.column, key)}"


# MERGED infer.formulas.aggregates

SLOTS_FOR_CONDITIONS = 8
MEASURES_FOR_CONDITIONS = 160
MAX_GUESSES = 4

Reduce = Callable[[Frame, Floats], Floats]
"""From values along the last axis, with NaN for null, to one for each slot."""


def _count(frame: Frame, values: Floats) -> Floats:
    return np.add.reduceat(~np.isnan(values), frame.starts, axis=-1, dtype=float)


def _sum(frame: Frame, values: Floats) -> Floats:
    totals = np.add.reduceat(np.where(np.isnan(values), 0, values), frame.starts, axis=-1)
    return np.where(_count(frame, values) > 0, totals, np.nan)


def _count_distinct(frame: Frame, values: Floats) -> Floats:
    slots = np.repeat(np.arange(len(frame.starts), dtype=np.uint64), frame.sizes)
    _, first = np.unique(mixed(values.view(np.uint64)) + slots, return_index=True)
    counted = slots[first][~np.isnan(values[first])].astype(int)
    return np.bincount(counted, minlength=len(frame.starts)).astype(float)


REDUCTIONS: dict[str, Reduce] = {
    "sum(": _sum,
    "avg(": lambda frame, values: _sum(frame, values) / _count(frame, values),
    "min(": lambda frame, values: np.fmin.reduceat(values, frame.starts, axis=-1),
    "max(": lambda frame, values: np.fmax.reduceat(values, frame.starts, axis=-1),
    "count(": _count,
    "count(DISTINCT ": _count_distinct,
}


def is_extreme(frame: Frame, column: Column, term: Term) -> bool:
    """Whether the target always holds the least, or the greatest, of a slot's differing values."""
    if column.kind is Kind.TEXT:
        return False
    wanted, numbers = frame.wanted(column).view(float), term.numbers(frame)
    least, greatest = (REDUCTIONS[name](frame, numbers) for name in ("min(", "max("))
    varied = least < greatest
    is_enough = varied.sum() >= min(3, len(varied) / 2)
    return bool(is_enough) and any((end == wanted)[varied].all() for end in (least, greatest))


def counts(probe: Probe, column: Column) -> Iterator[Formula]:
    if column.is_whole and column.span[0] >= 0:
        found, values = probe.shared(_counted)
        yield from _exact(probe, column, found, values)


def _counted(probe: Probe) -> tuple[list[tuple[str, Term]], Floats]:
    rows = _row_term(probe)
    nullable = [t for t in probe.terms if t.node in probe.fresh and t.column.filled < t.column.rows]
    found = [("count(", term) for term in [rows, *nullable]]
    found += [("count(DISTINCT ", term) for term in _ids_first(probe)[:30]]
    return found, np.array(
        [REDUCTIONS[name](probe.frame, _present(t, probe.frame)) for name, t in found]
    )


def _row_term(probe: Probe) -> Term:
    """What `count(*)` is taken to count: the key of the table that fans out."""
    node = probe.fresh[0]
    key = probe.frame.joins.primary_keys[node.table] or node.columns
    return Term(node, key[-1].whole or key[-1])


def _ids_first(probe: Probe) -> list[Term]:
    return sorted(probe.terms, key=lambda term: not term.column.is_unique)


def _present(term: Term, frame: Frame) -> Floats:
    """The key of a text may read as NaN, and only a null must."""
    if term.column.kind is not Kind.TEXT:
        return term.numbers(frame)
    keys = term.keys(frame)
    return np.where(keys == NULL, np.nan, keys >> np.uint64(12))


def extremes(probe: Probe, column: Column) -> Iterator[Formula]:
    if column.kind is not Kind.TEXT:
        terms = [term for term in probe.of_kind(column.kind) if term.node in probe.fresh]
        terms += [
            t._replace(part="CAST({} AS DATE)")
            for t in terms
            if column.is_date and not t.column.is_date
        ]
        found = [(name, term) for term in terms for name in ("min(", "max(")]
        values = [REDUCTIONS[name](probe.frame, term.numbers(probe.frame)) for name, term in found]
        yield from _exact(probe, column, found, np.array(values))


def _exact(
    probe: Probe, column: Column, found: list[tuple[str, Term]], values: Floats
) -> Iterator[Formula]:
    wanted = probe.frame.wanted(column).view(float)
    telling = np.flatnonzero(np.nan_to_num(wanted))
    if len(telling) and found:
        agreement = (values[:, telling] == wanted[telling]).mean(axis=1)
        for place in np.argsort(-agreement, kind="stable")[:MAX_GUESSES].tolist():
            if agreement[place] >= MIN_AGREEMENT:
                name, term = found[place]
                yield _formula(name, sql(term), partial(_present, term), Fit(column))


def totals(probe: Probe, column: Column) -> Iterator[Formula]:
    if column.kind is Kind.NUMBER:
        known, _ = probe.shared(measures)
        wanted = probe.frame.wanted(column).view(float)
        for place, fit in fits(column, probe.shared(_reduced), wanted):
            measure, name = known[place // 4], list(REDUCTIONS)[place % 4]
            yield _formula(name, measure.sql, measure.values, fit)


def _reduced(probe: Probe) -> Floats:
    _, values = probe.shared(measures)
    reduced = [reduce(probe.frame, values) for reduce in list(REDUCTIONS.values())[:4]]
    return np.stack(reduced, axis=1).reshape(-1, len(probe.frame.starts))


def conditional_totals(probe: Probe, column: Column) -> Iterator[Formula]:
    frame = probe.frame
    wanted = frame.wanted(column).view(float)
    telling = np.flatnonzero(np.nan_to_num(wanted))[:SLOTS_FOR_CONDITIONS]
    if column.kind is not Kind.NUMBER or not len(telling):
        return
    tests, holds = probe.shared(conditions)
    known, _ = probe.shared(_countable)
    sums, averages = np.zeros((2, len(known), len(tests)))
    for seen, slot in enumerate(telling.tolist(), 1):
        tolerance = 0.51 * 10.0**-column.decimals + FLOAT_ERROR * abs(wanted[slot])
        total, average = probe.shared(_under_conditions)(slot)
        sums += np.abs(total - wanted[slot]) <= tolerance
        averages += np.abs(average - wanted[slot]) <= tolerance
        if seen > 1 and max(sums.max(initial=0), averages.max(initial=0)) < seen - 1:
            return
    # Of conditions that agree where the target is not zero, the narrowest also explains its zeros.
    for name, agreeing in (("sum(", sums), ("avg(", averages)):
        best = np.argwhere(agreeing >= max(agreeing.max(initial=0), MIN_AGREEMENT * len(telling)))
        order = np.lexsort((holds.sum(axis=1)[best[:, 1]], best[:, 0]))
        for measure, test in ((known[m], tests[t]) for m, t in best[order[:MAX_GUESSES]].tolist()):
            if measure is not known[0]:
                fit = _plainest(name, measure, test, column, frame)
                yield _formula(name, measure.sql, measure.values, fit, test)
            elif name == "sum(":
                yield _formula("count(", measure.sql, measure.values, Fit(column), test)


def _under_conditions(probe: Probe) -> Callable[[int], tuple[Floats, Floats]]:
    """A slot's sum and average of each measure under each condition, as one product of matrices."""
    frame, (_, holds), (_, values) = probe.frame, probe.shared(conditions), probe.shared(_countable)

    @cache
    def of_slot(slot: int) -> tuple[Floats, Floats]:
        rows = slice(frame.starts[slot], frame.starts[slot] + frame.sizes[slot])
        total = values[:, rows] @ holds[:, rows].T
        return total, total / holds[:, rows].sum(axis=1)

    return of_slot


def _countable(probe: Probe) -> tuple[list[Measure], Floats]:
    """The measures, after one whose sum is a count."""
    known, values = probe.shared(measures)
    one = Measure(
        "{}", (_row_term(probe),), lambda v: np.where(v.view(np.uint64) == NULL, np.nan, 1)
    )
    most = MEASURES_FOR_CONDITIONS
    return [one, *known[:most]], np.nan_to_num(np.vstack([one.values(probe.frame), values[:most]]))


def _plainest(name: str, measure: Measure, test: Condition, column: Column, frame: Frame) -> Fit:
    is_exact = _hits(name, measure.values, Fit(column), test, frame).all()
    return Fit(column, 1, "" if is_exact else "round")


def _formula(
    name: str,
    amount: Sql,
    values: Callable[[Frame], Floats],
    fit: Fit,
    test: Condition | None = None,
) -> Formula:
    where = test.sql if test else None
    call = sql(name, amount, ")", sql(" FILTER (WHERE ", where, ")") if where else "")
    hits = partial(_hits, name, values, fit, test)
    return Formula(Shape.AGGREGATE, fit.applied(call), hits, (test.term,) if test else (), where)


def _hits(
    name: str, values: Callable[[Frame], Floats], fit: Fit, test: Condition | None, frame: Frame
) -> Mask:
    """Of no rows, reports give null and zero alike."""
    chosen = np.where(test.holds(frame), values(frame), np.nan) if test else values(frame)
    computed, wanted = REDUCTIONS[name](frame, chosen), frame.wanted(fit.column).view(float)
    is_nothing = (np.nan_to_num(computed) == 0) & (np.nan_to_num(wanted) == 0)
    return frame.spread(fit.agrees(computed, wanted) | is_nothing)
