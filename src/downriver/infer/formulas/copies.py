"""Copies, with casts and changes of case, and parts of dates."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from downriver.infer import names
from downriver.infer.alignment.frames import Frame
from downriver.infer.columns import NULL, Column, Floats, Keys, Kind, Mask
from downriver.infer.formulas.formula import (
    HIDDEN,
    Formula,
    Probe,
    Shape,
    Sql,
    Term,
    category_literal,
    round_boundary,
    sql,
)
from downriver.infer.parts import part_of_times, possible_parts

# MERGED infer.formulas.copies

MIN_AGREEMENT = 0.35
ROWS_TO_TELL_CASE_BY = 40


def copies(probe: Probe, columns: Sequence[Column]) -> Iterator[tuple[Column, Formula]]:
    frame = probe.frame
    terms = [Term(node, column) for node in probe.fresh for column in node.table.columns]
    keys = np.array([term.keys(frame) for term in terms])
    for column in columns:
        for place in _agreeing(frame, column, keys):
            if terms[place].column.distinct or not column.distinct:
                yield column, copy_of(column, terms[place], frame)


def date_parts(probe: Probe, columns: Sequence[Column]) -> Iterator[tuple[Column, Formula]]:
    if not columns:
        return
    frame = probe.frame
    terms = [term for term in probe.of_kind(Kind.TIME) if term.node in probe.fresh]
    times = np.array([term.numbers(frame) for term in terms])
    part_of = cache(lambda part: part_of_times(part, times).view(np.uint64))
    for column in columns if terms else ():
        for part in possible_parts(column):
            for place in _agreeing(frame, column, part_of(part)):
                if (part_of(part)[place] != times[place].view(np.uint64)).any():
                    yield column, copy_of(column, terms[place]._replace(part=part), frame)


def _agreeing(frame: Frame, column: Column, keys: Keys) -> list[int]:
    """The rows of `keys` that often hold the target's values."""
    wanted = frame.wanted(column)
    hits = keys == frame.spread(wanted)
    if frame.fans_out:
        hits = np.logical_or.reduceat(hits, frame.starts, axis=1)
    telling = wanted != NULL
    if 0 < np.count_nonzero(telling) < len(telling):
        hits = hits[:, telling]
    shares = np.add.reduce(hits, axis=1, dtype=np.int32) / hits.shape[1]
    return list((shares >= MIN_AGREEMENT).nonzero()[0].tolist())


def copy_of(column: Column, term: Term, frame: Frame) -> Formula:
    def hits(frame: Frame) -> Mask:
        return np.asarray(term.keys(frame) == frame.spread(frame.wanted(column)))

    if term.part:
        return Formula(Shape.LOSSY, sql(term), hits)
    source = term.column
    if column.spellings and source.spellings and column.kind is source.kind is Kind.TEXT:
        some = np.flatnonzero(hits(frame))[:ROWS_TO_TELL_CASE_BY]
        ours = column.texts_at(frame.target_rows[some])
        theirs = source.texts_at(frame.rows(term.node)[some])
        return Formula(Shape.COPY, recased(sql(term), ours, theirs), hits)
    if column.distinct and _family(column) != _family(source):
        return Formula(Shape.COPY, sql("CAST(", term, f" AS {column.type})"), hits)
    return Formula(Shape.COPY, sql(term), hits)


def recased(expression: Sql, ours: list[str], theirs: list[str]) -> Sql:
    if ours != theirs:
        for name, change in (("upper", str.upper), ("lower", str.lower), ("initcap", str.title)):
            if ours == list(map(change, theirs)):
                return sql(f"{name}(", expression, ")")
    return expression


def _family(column: Column) -> Kind:
    """Engines spell their types differently, but all tell text from the rest."""
    is_text = any(word in column.type.upper() for word in ("CHAR", "TEXT", "STRING"))
    return Kind.TEXT if is_text else column.kind


# MERGED infer.formulas.choices
# Values that are chosen: the first that is not null, by a mapping of codes, or by a range.

MAX_CODES = 60
MAX_RANGES = 8
MAX_CASES_SHOWN = 6
MAX_GUESSES = 3


def fallbacks(probe: Probe, column: Column) -> Iterator[Formula]:
    probe = probe.heads
    wanted = probe.frame.wanted(column)
    agrees, is_null = probe.keys == wanted, probe.keys == NULL
    is_first = (agrees | is_null).all(axis=1) & ~agrees.all(axis=1) & ~is_null.all(axis=1)
    for place in np.flatnonzero(is_first):
        first, missing = probe.terms[place], is_null[place]
        for other in np.flatnonzero(agrees[:, missing].all(axis=1)):
            yield _fallback(column, first, probe.terms[other], probe.terms[other])
        if len(defaults := np.unique(wanted[missing])) == 1:
            yield _fallback(column, first, defaults[0], category_literal(column, defaults[0]))


def _fallback(
    column: Column, first: Term, second: Term | np.uint64, spelled: Term | str
) -> Formula:
    def hits(frame: Frame) -> Mask:
        keys, otherwise = (
            first.keys(frame),
            second.keys(frame) if isinstance(second, Term) else second,
        )
        return np.asarray(
            np.where(keys == NULL, otherwise, keys) == column.keys_at(frame.target_rows)
        )

    return Formula(Shape.LOSSY, sql("coalesce(", first, ", ", spelled, ")"), hits)


def mappings(probe: Probe, column: Column) -> Iterator[Formula]:
    """The probe must be large, and have one row a slot: what it lacks is not in the mapping."""
    if column.distinct > MAX_CODES:
        return
    frame = probe.frame
    wanted = column.keys_at(frame.target_rows)
    if (wanted == wanted[0]).all():
        return
    guesses: list[tuple[int, float, int, Formula]] = []
    for term, keys in zip(probe.terms, probe.keys, strict=True):
        likeness = names.column_likeness(column.name, term.node.table.name, term.column.name)
        for rank, formula in _by_code(column, term, keys, wanted):
            guesses.append((rank, -likeness, len(guesses), formula))
        if term.column.kind is not Kind.TEXT and not frame.joins.is_id(term.column):
            for formula in _by_range(column, term, keys.view(float), wanted):
                guesses.append((column.distinct + 1, -likeness, len(guesses), formula))
    yield from (formula for *_, formula in sorted(guesses)[:MAX_GUESSES])


def _by_code(column: Column, term: Term, keys: Keys, wanted: Keys) -> Iterator[tuple[int, Formula]]:
    is_null = keys == NULL
    if is_null.any() and _is_constant(wanted[is_null]) and _is_constant(wanted[~is_null]):
        null, other = wanted[is_null][0], wanted[~is_null][0]
        cases = (
            f" IS NULL THEN {category_literal(column, null)} ELSE {category_literal(column, other)}"
        )

        def hits(frame: Frame) -> Mask:
            chosen = np.where(term.keys(frame) == NULL, null, other)
            return np.asarray(chosen == column.keys_at(frame.target_rows))

        yield 2, Formula(Shape.MAPPING, sql("CASE WHEN ", term, cases, " END"), hits, (term,))
    if term.column.distinct > MAX_CODES or not _is_constant(wanted[keys == keys[0]]):
        return
    codes, first, places = np.unique(keys, return_index=True, return_inverse=True)
    if 1 < len(codes) <= len(keys) / 2 and (wanted[first][places] == wanted).all():
        expression = _cases(column, term, codes, wanted[first])
        hits_by_code = partial(_mapped, column, term, codes, wanted[first])
        yield len(codes), Formula(Shape.MAPPING, expression, hits_by_code, (term,))


def _is_constant(keys: Keys) -> bool:
    return len(keys) > 0 and not np.count_nonzero(keys != keys[0])


def _cases(column: Column, term: Term, codes: Keys, values: Keys) -> Sql:
    cases = sorted(
        f" WHEN {category_literal(term.column, code)} THEN {category_literal(column, value)}"
        for code, value in zip(codes, values, strict=True)
        if code != NULL and value != NULL
    )
    more = len(cases) - MAX_CASES_SHOWN
    rest = f" /* and {more} more */" if more > 0 else ""
    return sql("CASE ", term, *cases[:MAX_CASES_SHOWN], rest, " END")


def _mapped(column: Column, term: Term, codes: Keys, values: Keys, frame: Frame) -> Mask:
    places = pd.Index(codes).get_indexer(pd.Index(term.keys(frame)))
    return np.asarray((places >= 0) & (values[places] == column.keys_at(frame.target_rows)))


def _by_range(column: Column, term: Term, numbers: Floats, wanted: Keys) -> Iterator[Formula]:
    if column.distinct > MAX_RANGES or term.column.distinct <= 2 * column.distinct:
        return
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    numbers, wanted = numbers[order], wanted[order]
    changes = np.flatnonzero(wanted[1:] != wanted[:-1]) + 1
    if (
        not len(changes)
        or len(changes) >= len(set(wanted))
        or (np.diff(numbers)[changes - 1] == 0).any()
    ):
        return
    values, bounds = wanted[np.append(0, changes)], numbers[changes]
    cases: list[str | Term] = []
    for value, (below, above) in zip(
        values, (numbers[c - 1 : c + 1] for c in changes), strict=False
    ):
        bound = round_boundary(term.column.kind, below, above) or HIDDEN
        cases += [" WHEN ", term, f" < {bound} THEN {category_literal(column, value)}"]

    def hits(frame: Frame) -> Mask:
        own = term.numbers(frame)
        chosen = values[np.searchsorted(bounds, own, side="right")]
        target = column.keys_at(frame.target_rows)
        return np.asarray((chosen == target) | (np.isnan(own) & (target == NULL)))

    last = f" ELSE {category_literal(column, values[-1])} END"
    yield Formula(Shape.MAPPING, sql("CASE", *cases, last), hits, (term,))
