"""Find counts, sums, averages and extremes over a group's rows, with or without a condition."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from downriver.infer.formulas.arithmetic import FLOAT_ERROR, Fit, Measure, fits, measures
from downriver.infer.formulas.formula import MIN_AGREEMENT, Form, Formula, Sample, Sql, Term, sql
from downriver.infer.formulas.literals import category_literal
from downriver.infer.frames import Frame
from downriver.infer.parts import YEAR
from downriver.infer.tables import NULL, Column, Floats, Keys, Kind, Mask, distinct_of, mixed

MAX_CATEGORIES = 12
MAX_CONDITIONS = 250
GROUPS_FOR_CONDITIONS = 8
MEASURES_FOR_CONDITIONS = 160
MAX_GUESSES = 4
Values = Callable[[Frame], Floats]
Reduce = Callable[[Frame, Floats], Floats]
"""From values along the last axis, with NaN for null, to one for each group."""
TESTS: dict[str, Callable[[Keys, np.uint64], Mask]] = {
    "IS NOT NULL": np.not_equal,
    "IS NULL": np.equal,
    "> 0": lambda keys, _: keys.view(float) > 0,
    "< 0": lambda keys, _: keys.view(float) < 0,
    "=": np.equal,
    "<>": lambda keys, key: (keys != key) & (keys != NULL),
}


class Condition(NamedTuple):
    term: Term
    operator: str
    key: np.uint64 = np.uint64(NULL)

    @property
    def sql(self) -> Sql:
        term, operator, key = self
        if key == NULL:
            return sql(term, f" {operator}")
        value = f"{key.view(float):.0f}" if term.part else category_literal(term.column, key)
        return sql(term, f" {operator} {value}")

    def holds(self, keys: Keys) -> Mask:
        return TESTS[self.operator](keys, self.key)


def conditions(sample: Sample) -> tuple[list[Condition], Floats]:
    """List the conditions that hold for some rows, each with a row of ones and zeros."""
    tried = {test: test.holds(keys) for test, keys in islice(_conditions(sample), MAX_CONDITIONS)}
    found = {test: rows for test, rows in tried.items() if 0 < np.count_nonzero(rows) < len(rows)}
    return list(found), np.array([*found.values()], float).reshape(len(found), len(sample.frame))


def _conditions(sample: Sample) -> Iterator[tuple[Condition, Keys]]:
    for term, keys in zip(sample.terms, sample.keys, strict=True):
        column = term.column
        if column.filled < column.rows:
            yield from ((Condition(term, test), keys) for test in ("IS NOT NULL", "IS NULL"))
        if column.kind is Kind.NUMBER and column.span[0] <= 0 and column.distinct > 2:
            yield from ((Condition(term, test), keys) for test in ("> 0", "< 0"))
        has_few = column.distinct <= MAX_CATEGORIES and not column.is_unique
        if column.kind is Kind.TIME:
            years = (year := term._replace(part=YEAR)).keys(sample.frame)
            for key in distinct_of(years[years != NULL])[-MAX_CATEGORIES:]:
                yield Condition(year, "=", key), years
        elif has_few or column.rows <= MAX_CATEGORIES:
            for key in distinct_of(keys[keys != NULL]):
                yield Condition(term, "=", key), keys
                if column.distinct > 2:
                    yield Condition(term, "<>", key), keys


def _count(frame: Frame, values: Floats) -> Floats:
    return np.add.reduceat(~np.isnan(values), frame.starts, axis=-1, dtype=float)


def _sum(frame: Frame, values: Floats) -> Floats:
    totals = np.add.reduceat(np.where(np.isnan(values), 0, values), frame.starts, axis=-1)
    return np.where(_count(frame, values) > 0, totals, np.nan)


def _count_distinct(frame: Frame, values: Floats) -> Floats:
    groups = np.repeat(np.arange(len(frame.starts), dtype=np.uint64), frame.sizes)
    _, first = np.unique(mixed(values.view(np.uint64)) + groups, return_index=True)
    counted = groups[first][~np.isnan(values[first])].astype(int)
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
    """Check whether the target always holds the least, or the greatest, of a group's values."""
    if column.kind is Kind.TEXT:
        return False
    wanted, numbers = frame.wanted(column).view(float), term.numbers(frame)
    least, greatest = (REDUCTIONS[name](frame, numbers) for name in ("min(", "max("))
    varied = least < greatest
    is_enough = varied.sum() >= min(3, len(varied) / 2)
    return bool(is_enough) and any((end == wanted)[varied].all() for end in (least, greatest))


def counts(sample: Sample, column: Column) -> Iterator[Formula]:
    if column.is_whole and column.span[0] >= 0:
        found, values = sample.shared(_counted)
        yield from _exact(sample, column, found, values)


def _counted(sample: Sample) -> tuple[list[tuple[str, Term]], Floats]:
    rows = _row_term(sample)
    fresh = (term for term in sample.terms if term.node in sample.fresh)
    nullable = [term for term in fresh if term.column.filled < term.column.rows]
    found = [("count(", term) for term in [rows, *nullable]]
    ids_first = sorted(sample.terms, key=lambda term: not term.column.is_unique)
    found += [("count(DISTINCT ", term) for term in ids_first[:30]]
    values = [REDUCTIONS[name](sample.frame, _present(term, sample.frame)) for name, term in found]
    return found, np.array(values)


def _row_term(sample: Sample) -> Term:
    """Choose what `count(*)` counts: the key of the table that fans out."""
    node = sample.fresh[0]
    key = sample.frame.joins.primary_keys[node.table] or node.columns
    return Term(node, key[-1].whole or key[-1])


def _present(term: Term, frame: Frame) -> Floats:
    """Give numbers that are NaN only for null, although a text's key may read as NaN."""
    if term.column.kind is not Kind.TEXT:
        return term.numbers(frame)
    keys = term.keys(frame)
    return np.where(keys == NULL, np.nan, keys >> np.uint64(12))


def extremes(sample: Sample, column: Column) -> Iterator[Formula]:
    if column.kind is not Kind.TEXT:
        terms = sample.fresh_of_kind(column.kind)
        if column.is_date:
            terms += [t._replace(part="CAST({} AS DATE)") for t in terms if not t.column.is_date]
        found = [(name, term) for term in terms for name in ("min(", "max(")]
        values = [REDUCTIONS[name](sample.frame, t.numbers(sample.frame)) for name, t in found]
        yield from _exact(sample, column, found, np.array(values))


def _exact(
    sample: Sample, column: Column, found: list[tuple[str, Term]], values: Floats
) -> Iterator[Formula]:
    wanted = sample.frame.wanted(column).view(float)
    informative = np.flatnonzero(np.nan_to_num(wanted))
    if len(informative) and found:
        agreement = (values[:, informative] == wanted[informative]).mean(axis=1)
        for place in np.argsort(-agreement, kind="stable")[:MAX_GUESSES].tolist():
            if agreement[place] >= MIN_AGREEMENT:
                name, term = found[place]
                yield _formula(name, sql(term), partial(_present, term), Fit(column), None)


def totals(sample: Sample, column: Column) -> Iterator[Formula]:
    if column.kind is Kind.NUMBER:
        known, wanted = sample.shared(measures)[0], sample.frame.wanted(column).view(float)
        for place, fit in fits(column, sample.shared(_reduced), wanted):
            measure, name = known[place // 4], list(REDUCTIONS)[place % 4]
            yield _formula(name, measure.sql, measure.values, fit, None)


def _reduced(sample: Sample) -> Floats:
    _, values = sample.shared(measures)
    reduced = [reduce(sample.frame, values) for reduce in list(REDUCTIONS.values())[:4]]
    return np.stack(reduced, axis=1).reshape(-1, len(sample.frame.starts))


def conditional_totals(sample: Sample, column: Column) -> Iterator[Formula]:
    frame = sample.frame
    wanted = frame.wanted(column).view(float)
    informative = np.flatnonzero(np.nan_to_num(wanted))[:GROUPS_FOR_CONDITIONS]
    if column.kind is not Kind.NUMBER or not len(informative):
        return
    tests, holds = sample.shared(conditions)
    known, _ = sample.shared(_countable)
    sums, averages = np.zeros((2, len(known), len(tests)))
    for seen, group in enumerate(informative.tolist(), 1):
        tolerance = 0.51 * 10.0**-column.decimals + FLOAT_ERROR * abs(wanted[group])
        total, average = sample.shared(_under_conditions)(group)
        sums += np.abs(total - wanted[group]) <= tolerance
        averages += np.abs(average - wanted[group]) <= tolerance
        if seen > 1 and max(sums.max(initial=0), averages.max(initial=0)) < seen - 1:
            return
    # Of conditions that agree where the target is not zero, the narrowest also explains its zeros.
    for name, agreeing in (("sum(", sums), ("avg(", averages)):
        enough = max(agreeing.max(initial=0), MIN_AGREEMENT * len(informative))
        best = np.argwhere(agreeing >= enough)
        order = np.lexsort((holds.sum(axis=1)[best[:, 1]], best[:, 0]))
        for measure, test in ((known[m], tests[t]) for m, t in best[order[:MAX_GUESSES]].tolist()):
            if measure is not known[0]:
                is_exact = _hits(name, measure.values, Fit(column), test, frame).all()
                fit = Fit(column, 1, "" if is_exact else "round")
                yield _formula(name, measure.sql, measure.values, fit, test)
            elif name == "sum(":
                yield _formula("count(", measure.sql, measure.values, Fit(column), test)


def _under_conditions(sample: Sample) -> Callable[[int], tuple[Floats, Floats]]:
    """Total each measure under each condition in a group, as one product of matrices."""
    frame, holds, values = sample.frame, sample.shared(conditions)[1], sample.shared(_countable)[1]

    @cache
    def of_group(group: int) -> tuple[Floats, Floats]:
        rows = slice(frame.starts[group], frame.starts[group] + frame.sizes[group])
        total = values[:, rows] @ holds[:, rows].T
        return total, total / holds[:, rows].sum(axis=1)

    return of_group


def _countable(sample: Sample) -> tuple[list[Measure], Floats]:
    """List the measures, after one whose sum is a count."""
    known, values = sample.shared(measures)
    rows = (_row_term(sample),)
    one = Measure("{}", rows, lambda v: np.where(v.view(np.uint64) == NULL, np.nan, 1))
    most = MEASURES_FOR_CONDITIONS
    return [one, *known[:most]], np.nan_to_num(np.vstack([one.values(sample.frame), values[:most]]))


def _formula(name: str, amount: Sql, values: Values, fit: Fit, test: Condition | None) -> Formula:
    where = test.sql if test else None
    call = sql(name, amount, ")", sql(" FILTER (WHERE ", where, ")") if where else "")
    hits = partial(_hits, name, values, fit, test)
    return Formula(Form.AGGREGATE, fit.applied(call), hits, (test.term,) if test else (), where)


def _hits(name: str, values: Values, fit: Fit, test: Condition | None, frame: Frame) -> Mask:
    """Mark where an aggregate agrees. For no rows, reports give null and zero alike."""
    chosen = values(frame)
    if test:
        chosen = np.where(test.holds(test.term.keys(frame)), chosen, np.nan)
    computed, wanted = REDUCTIONS[name](frame, chosen), frame.wanted(fit.column).view(float)
    is_nothing = (np.nan_to_num(computed) == 0) & (np.nan_to_num(wanted) == 0)
    return frame.spread(fit.agrees(computed, wanted) | is_nothing)
