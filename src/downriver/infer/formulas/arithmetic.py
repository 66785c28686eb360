"""Find numbers and times computed within a row: scaled, rounded, multiplied, added or shifted."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from downriver.infer.formulas.formula import MIN_AGREEMENT, Form, Formula, Sample, Sql, Term, sql
from downriver.infer.formulas.literals import number_literal, offset_literal
from downriver.infer.frames import Frame
from downriver.infer.parts import YEAR
from downriver.infer.tables import MAX_DECIMALS, SECONDS_A_DAY, Column, Floats, Kind, Mask

MAX_CELLS = 150_000
MAX_TIMES = 3
MAX_FACTORS = 6
MAX_RATES = 3
MAX_FITS = 3
FLOAT_ERROR = 2e-7
"""Of a single-precision float, through which an amount may have passed."""
SPARE_ROWS = 3
"""Beyond one for each weight that is fitted."""


class Measure(NamedTuple):
    """An amount that a report might compute from a row."""

    template: str
    terms: tuple[Term, ...]
    compute: Callable[..., Floats]

    @property
    def sql(self) -> Sql:
        first, *rest = self.template.split("{}")
        return sql(first, *(p for both in zip(self.terms, rest, strict=True) for p in both))

    def values(self, frame: Frame) -> Floats:
        return self.compute(*(term.numbers(frame) for term in self.terms))


Weighted = Sequence[tuple[float, Measure]]


class Fit(NamedTuple):
    """The factor and rounding that take a computed amount to a column's values."""

    column: Column
    factor: float = 1.0
    rounding: str = ""

    def agrees(self, computed: Floats, wanted: Floats) -> Mask:
        error = self.factor * computed - wanted
        step = 10.0**-self.column.decimals if self.rounding else 0
        # In a column of minute amounts, a fixed slack would let anything agree.
        least = min(1e-9, FLOAT_ERROR * max(map(abs, self.column.span)))
        slack = least + (0 if self.column.is_whole else FLOAT_ERROR * np.abs(wanted))
        one_sided = {"floor": (0, step - 2e-9), "ceil": (2e-9 - step, 0)}
        low, high = one_sided.get(self.rounding, (-step / 2, step / 2))
        is_close = (error >= low - slack) & (error <= high + slack)
        return np.asarray(is_close | (~np.isfinite(computed) & np.isnan(wanted)))

    def applied(self, amount: Sql) -> Sql:
        times, over = number_literal(self.factor), number_literal(1 / self.factor)
        if self.factor != 1:
            is_divisor = len(over) < len(times) or (len(over) == len(times) and self.factor < 0.1)
            amount = sql(amount, f" / {over}" if is_divisor else f" * {times}")
        if self.rounding == "round":
            return sql("round(", amount, f", {self.column.decimals})")
        return sql(f"{self.rounding}(", amount, ")") if self.rounding else amount


def measures(sample: Sample) -> tuple[list[Measure], Floats]:
    """List the measures, the simplest first, with a row of values for each."""
    found: list[Measure] = []
    rows: list[Floats] = []
    numbers, size = cache(lambda term: term.numbers(sample.frame)), len(sample.frame)
    for measure in _measures(sample):
        if not sample.is_fresh(measure.terms) and len(measure.terms) > 1:
            continue
        if len(rows) * size > MAX_CELLS and len(measure.terms) > 2:
            break
        found.append(measure)
        rows.append(measure.compute(*map(numbers, measure.terms)))
    values = np.array(rows).reshape(len(rows), len(sample.frame))
    return found, np.where(np.isfinite(values), values, np.nan)


def _measures(sample: Sample) -> Iterator[Measure]:
    amounts, times = sample.amounts, sample.of_kind(Kind.TIME)[:MAX_TIMES]
    yield from (Measure("{}", (term,), np.positive) for term in amounts)
    yield from (Measure("abs({})", (t,), np.abs) for t in amounts if t.column.span[0] < 0)
    yield from (Measure("{} * {}", both, np.multiply) for both in combinations(amounts, 2))
    few = amounts[:MAX_FACTORS]
    rates = [term for term in few if term.column.span[0] >= 0 and term.column.span[1] <= 100]
    yield from _adjusted(few, [term for term in rates if term.column.span[1] <= 1], 1)
    for early, late in permutations(times, 2):
        yield Measure("date_diff('day', {}, {})", (early, late), _days)
        yield Measure("date_diff('second', {}, {})", (early, late), lambda a, b: b - a)
        years = (late._replace(part=YEAR), early._replace(part=YEAR))
        yield Measure("{} - {}", years, np.subtract)
    yield from (Measure("{} + {}", both, np.add) for both in combinations(few, 2))
    yield from (Measure("{} - {}", both, np.subtract) for both in permutations(few, 2))
    yield from (Measure("{} / {}", both, np.divide) for both in permutations(few, 2))
    yield from _adjusted(few, [term for term in rates if term.column.span[1] > 1], 100)
    for three in combinations(few, 3):
        yield Measure("{} * {} * {}", three, lambda a, b, c: a * b * c)
    for three in permutations(few[:4], 3):
        yield Measure("({} - {}) * {}", three, lambda a, b, c: (a - b) * c)


def _days(early: Floats, late: Floats) -> Floats:
    return late // SECONDS_A_DAY - early // SECONDS_A_DAY


def _adjusted(amounts: list[Term], rates: list[Term], unit: int) -> Iterator[Measure]:
    """List amounts less a discount, or with a tax."""
    rendered = "{}" if unit == 1 else f"{{}} / {unit}"
    for rate in rates[:MAX_RATES]:
        others = [term for term in amounts if term is not rate]
        for factors in [*combinations(others, 1), *combinations(others, 2)]:
            for sign, mark in ((-1, "-"), (1, "+")):
                template = "{} * " * len(factors) + f"(1 {mark} {rendered})"
                yield Measure(template, (*factors, rate), partial(_with_rate, sign / unit))


def _with_rate(weight: float, *values: Floats) -> Floats:
    return np.asarray(math.prod(values[:-1]) * (1 + weight * values[-1]))


def roundings(column: Column) -> list[str]:
    if column.decimals == MAX_DECIMALS:
        return [""]
    return ["", "round", "floor", "ceil"] if column.is_whole else ["", "round"]


def fits(column: Column, computed: Floats, wanted: Floats) -> list[tuple[int, Fit]]:
    """Find the rows of `computed` that a factor turns into `wanted`, best and simplest first."""
    informative = np.flatnonzero(np.nan_to_num(wanted))
    if not len(informative) or not len(computed):
        return []
    computed, wanted = computed[:, informative], wanted[informative]
    largest = np.argsort(-np.abs(wanted), kind="stable")[:5]
    ratios = np.sort(wanted[largest] / computed[:, largest], axis=1)
    factors = ratios[:, (len(largest) - 1) // 2]
    # Among small whole numbers, anything would be within a rounding of anything.
    step = 10.0**-column.decimals * (np.ptp(wanted) > 5 * 10.0**-column.decimals or len(wanted) < 4)
    tolerance = 1.5 * step + 1e-9 + 2 * FLOAT_ERROR * np.abs(wanted)
    agreement = (np.abs(factors[:, None] * computed - wanted) <= tolerance).mean(axis=1)
    plain = (np.abs(computed - wanted) <= tolerance / 3).mean(axis=1)
    order = np.argsort(-np.maximum(agreement, 2 * plain * (plain >= MIN_AGREEMENT)), kind="stable")
    found = []
    for place in order[:MAX_FITS].tolist():
        if max(agreement[place], plain[place]) >= MIN_AGREEMENT:
            near = _round_factors(factors[place])
            options = [Fit(column, f, rounding) for f in near for rounding in roundings(column)]
            share, best = _best(options, computed[place], wanted)
            if share >= MIN_AGREEMENT:
                found.append((-share, best // len(roundings(column)), place, options[best]))
    return [(place, fit) for *_, place, fit in sorted(found, key=lambda item: item[:3])]


def _best(options: list[Fit], computed: Floats, wanted: Floats) -> tuple[float, int]:
    """Give the greatest share that agrees under an option, and that option's place."""
    shares = []
    for fit in options:
        shares.append(np.count_nonzero(fit.agrees(computed, wanted)) / len(wanted))
        if shares[-1] == 1:
            break
    return max(shares), shares.index(max(shares))


def _round_factors(factor: float) -> list[float]:
    near = [1.0]
    for digits in range(7) if math.isfinite(factor) and factor else ():
        near += [float(f"{factor:.{digits}e}"), 1 / float(f"{1 / factor:.{digits}e}")]
    return list(dict.fromkeys(near))


def scaled_measures(sample: Sample, column: Column) -> Iterator[Formula]:
    if column.kind is not Kind.NUMBER:
        return
    known, values = sample.heads.shared(measures)
    for place, fit in fits(column, values, sample.frame.wanted(column).view(float)):
        measure = known[place]
        is_plain = measure.template == "{}" and not fit.rounding
        if not (is_plain and fit.factor == 1):
            form = Form.REVERSIBLE if is_plain else Form.LOSSY
            needs_brackets = fit.factor != 1 and measure.template in ("{} + {}", "{} - {}")
            amount = sql("(", measure.sql, ")") if needs_brackets else measure.sql
            yield Formula(form, fit.applied(amount), partial(_hits, fit, [(1, measure)], 0))


def linear_combinations(sample: Sample, column: Column) -> Iterator[Formula]:
    """Fit least squares over all amounts and at most one product, then drop all that can go."""
    if column.kind is not Kind.NUMBER:
        return
    known, values = sample.heads.shared(measures)
    wanted = sample.frame.wanted(column).view(float)
    values, wanted = values[:, ~np.isnan(wanted)], wanted[~np.isnan(wanted)]
    filled = np.nan_to_num(values)
    varied = np.flatnonzero(np.ptp(filled, axis=1) > 0).tolist() if len(wanted) else []
    most = max(len(wanted) - SPARE_ROWS - 2, 0)
    used = [place for place in varied if known[place].template == "{}"][:most]
    if not used or len(np.unique(wanted)) <= SPARE_ROWS:
        return
    if not _is_linear(column, filled[used], wanted):
        products = [place for place in varied if known[place].template == "{} * {}"]
        if products:
            used.append(products[_best_addition(filled[used], filled[products], wanted)])
        if not _is_linear(column, filled[used], wanted):
            return
    for place in reversed(used.copy()):
        fewer = [other for other in used if other != place]
        used = fewer if fewer and _is_linear(column, filled[fewer], wanted) else used
    chosen = [_or_zero(known[p]) if np.isnan(values[p]).any() else known[p] for p in used]
    yield from _with_round_weights(column, chosen, filled[used], wanted)


def _design(values: Floats) -> Floats:
    return np.vstack([values, np.ones(values.shape[1])]).T


def _is_linear(column: Column, values: Floats, wanted: Floats) -> bool:
    design = _design(values)
    errors = design @ np.linalg.lstsq(design, wanted)[0] - wanted
    tolerance = 10.0**-column.decimals + FLOAT_ERROR * np.abs(wanted).max()
    return bool(np.abs(errors).max() <= min(tolerance, 0.1 * wanted.std()))


def _best_addition(used: Floats, others: Floats, wanted: Floats) -> int:
    basis = np.linalg.qr(_design(used))[0]
    others, wanted = others - others @ basis @ basis.T, wanted - wanted @ basis @ basis.T
    return int(np.argmax(np.abs(others @ wanted) / np.linalg.norm(others, axis=1).clip(1e-9)))


def _or_zero(measure: Measure) -> Measure:
    template, terms, compute = measure
    return Measure(f"coalesce({template}, 0)", terms, lambda *each: np.nan_to_num(compute(*each)))


def _with_round_weights(
    column: Column, chosen: list[Measure], values: Floats, wanted: Floats
) -> Iterator[Formula]:
    exact = np.linalg.lstsq(_design(values), wanted)[0][:-1]
    for digits in range(9):
        weights = np.array([float(f"{weight:.{digits}e}") for weight in exact])
        rest = float(np.median(wanted - weights @ values))
        for constant in dict.fromkeys([0, round(rest), round(rest, column.decimals)]):
            for fit in (Fit(column, 1, rounding) for rounding in roundings(column)):
                if fit.agrees(weights @ values + constant, wanted).all():
                    weighted = list(zip(weights.tolist(), chosen, strict=True))
                    is_lossy = fit.rounding or len(chosen) > 1 or len(chosen[0].terms) > 1
                    form = Form.LOSSY if is_lossy else Form.REVERSIBLE
                    hits = partial(_hits, fit, weighted, constant)
                    yield Formula(form, fit.applied(_sum(weighted, constant)), hits)
                    return


def _sum(weighted: Weighted, constant: float) -> Sql:
    pieces: list[str | Sql] = []
    for weight, measure in sorted(weighted, key=lambda item: item[0] < 0):
        sign = (" - " if weight < 0 else " + ") if pieces else "-" * (weight < 0)
        factor = "" if abs(weight) == 1 else f"{number_literal(abs(weight))} * "
        pieces += [sign, factor, measure.sql]
    last = f" {'-' if constant < 0 else '+'} {offset_literal(abs(constant))}" if constant else ""
    return sql(*pieces, last)


def _hits(fit: Fit, weighted: Weighted, constant: float, frame: Frame) -> Mask:
    computed = sum((w * measure.values(frame) for w, measure in weighted), np.full(1, constant))
    return fit.agrees(computed, fit.column.numbers_at(frame.target_rows))


def shifted_times(sample: Sample, column: Column) -> Iterator[Formula]:
    """Find times shifted by a fixed interval, as between zones, or by a column's days."""
    if column.kind is not Kind.TIME:
        return
    frame = sample.heads.frame
    wanted = frame.wanted(column).view(float)
    for term in sample.fresh_of_kind(Kind.TIME):
        gaps = wanted - term.numbers(frame)
        gaps = gaps[known := ~np.isnan(gaps)]
        if len(gaps) < 2:
            continue
        gap = float(np.median(gaps))
        if gap and gap % 900 == 0 and (gaps == gap).mean() >= MIN_AGREEMENT:
            seconds, unit = (60, "MINUTE") if gap % SECONDS_A_DAY else (SECONDS_A_DAY, "DAY")
            shift = f" {'-' if gap < 0 else '+'} INTERVAL {abs(gap / seconds):.0f} {unit}"
            yield Formula(Form.REVERSIBLE, sql(term, shift), partial(_shifted, column, term, gap))
        for days in sample.amounts if gaps.any() and not (gaps % SECONDS_A_DAY).any() else ():
            agreeing = gaps == days.numbers(frame)[known] * SECONDS_A_DAY
            if agreeing.mean() >= MIN_AGREEMENT:
                expression = sql(term, " + ", days, " * INTERVAL 1 DAY")
                yield Formula(Form.LOSSY, expression, partial(_shifted, column, term, days))


def _shifted(column: Column, term: Term, by: float | Term, frame: Frame) -> Mask:
    shift = by.numbers(frame) * SECONDS_A_DAY if isinstance(by, Term) else by
    computed, wanted = term.numbers(frame) + shift, column.numbers_at(frame.target_rows)
    return np.isclose(computed, wanted, rtol=0, atol=1e-3, equal_nan=True)
