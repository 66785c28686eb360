"""Numbers and times computed within a row: scaled, rounded, multiplied, added up, or shifted."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from downriver.infer.aligning.frames import Frame
from downriver.infer.columns import SECONDS_A_DAY, Column, Floats, Kind, Mask
from downriver.infer.formulas.formula import Formula, Shape, Sql, Term, sql
from downriver.infer.formulas.literals import number_literal, offset_literal
from downriver.infer.formulas.measures import FLOAT_ERROR, Fit, Measure, fits, measures, roundings
from downriver.infer.formulas.probe import LEAST_AGREEMENT, Probe

SPARE_ROWS = 3
"""Beyond one for each weight that is fitted."""


def scaled_measures(probe: Probe, column: Column) -> Iterator[Formula]:
    if column.kind is not Kind.NUMBER:
        return
    known, values = probe.heads.shared(measures)
    for place, fit in fits(column, values, probe.frame.wanted(column).view(float)):
        measure = known[place]
        is_plain = measure.template == "{}" and not fit.rounding
        if not (is_plain and fit.factor == 1):
            shape = Shape.REVERSIBLE if is_plain else Shape.LOSSY
            amount = measure.sql if fit.factor == 1 else measure.factor_sql
            yield Formula(shape, fit.applied(amount), partial(_hits, fit, [(1, measure)], 0))


def linear_combinations(probe: Probe, column: Column) -> Iterator[Formula]:
    """Least squares over all amounts and at most one product, then without all that can go."""
    if column.kind is not Kind.NUMBER:
        return
    known, values = probe.heads.shared(measures)
    wanted = probe.frame.wanted(column).view(float)
    values, wanted = values[:, ~np.isnan(wanted)], wanted[~np.isnan(wanted)]
    varied = (
        np.flatnonzero(np.ptp(np.nan_to_num(values), axis=1) > 0).tolist() if len(wanted) else []
    )
    most = max(len(wanted) - SPARE_ROWS - 2, 0)
    used = [place for place in varied if known[place].template == "{}"][:most]
    if not used or len(np.unique(wanted)) <= SPARE_ROWS:
        return
    filled = np.nan_to_num(values)
    if not _is_linear(column, filled[used], wanted):
        products = [place for place in varied if known[place].template == "{} * {}"]
        used += (
            [products[_best_addition(filled[used], filled[products], wanted)]] if products else []
        )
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
    def compute(*values: Floats) -> Floats:
        return np.nan_to_num(measure.compute(*values))

    return Measure(f"coalesce({measure.template}, 0)", measure.terms, compute)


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
                    yield Formula(
                        Shape.LOSSY if is_lossy else Shape.REVERSIBLE,
                        fit.applied(_sum(weighted, constant)),
                        partial(_hits, fit, weighted, constant),
                    )
                    return


def _sum(weighted: Sequence[tuple[float, Measure]], constant: float) -> Sql:
    pieces: list[str | Sql] = []
    for weight, measure in sorted(weighted, key=lambda item: item[0] < 0):
        sign = (" - " if weight < 0 else " + ") if pieces else "-" * (weight < 0)
        pieces += [
            sign,
            "" if abs(weight) == 1 else f"{number_literal(abs(weight))} * ",
            measure.sql,
        ]
    last = f" {'-' if constant < 0 else '+'} {offset_literal(abs(constant))}" if constant else ""
    return sql(*pieces, last)


def _hits(
    fit: Fit, weighted: Sequence[tuple[float, Measure]], constant: float, frame: Frame
) -> Mask:
    computed = sum((w * measure.values(frame) for w, measure in weighted), np.full(1, constant))
    return fit.agrees(computed, fit.column.numbers_at(frame.target_rows))


def shifted_times(probe: Probe, column: Column) -> Iterator[Formula]:
    """By a fixed interval, as between time zones, or by a column's number of days."""
    if column.kind is not Kind.TIME:
        return
    frame = probe.heads.frame
    wanted = frame.wanted(column).view(float)
    for term in (term for term in probe.of_kind(Kind.TIME) if term.node in probe.fresh):
        gaps = wanted - term.numbers(frame)
        gaps = gaps[known := ~np.isnan(gaps)]
        if len(gaps) < 2:
            continue
        gap = float(np.median(gaps))
        if gap and gap % 900 == 0 and (gaps == gap).mean() >= LEAST_AGREEMENT:
            count, unit = (
                (gap / 60, "MINUTE") if gap % SECONDS_A_DAY else (gap / SECONDS_A_DAY, "DAY")
            )
            shift = f" {'-' if gap < 0 else '+'} INTERVAL {abs(count):.0f} {unit}"
            yield Formula(Shape.REVERSIBLE, sql(term, shift), partial(_shifted, column, term, gap))
        for days in probe.amounts if gaps.any() and not (gaps % SECONDS_A_DAY).any() else ():
            agreeing = gaps == days.numbers(frame)[known] * SECONDS_A_DAY
            if agreeing.mean() >= LEAST_AGREEMENT:
                expression = sql(term, " + ", days, " * INTERVAL 1 DAY")
                yield Formula(Shape.LOSSY, expression, partial(_shifted, column, term, days))


def _shifted(column: Column, term: Term, by: float | Term, frame: Frame) -> Mask:
    shift = by.numbers(frame) * SECONDS_A_DAY if isinstance(by, Term) else by
    computed, wanted = term.numbers(frame) + shift, column.numbers_at(frame.target_rows)
    return np.isclose(computed, wanted, rtol=0, atol=1e-3, equal_nan=True)
