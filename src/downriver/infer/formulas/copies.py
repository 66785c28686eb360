"""Find copies, parts of dates, and chosen values: fallbacks, mappings of codes, and ranges."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from downriver.infer.formulas.formula import Form, Formula, Sample, Sql, Term, sql
from downriver.infer.formulas.literals import HIDDEN, category_literal, round_boundary
from downriver.infer.frames import Frame
from downriver.infer.parts import part_of_times, possible_parts
from downriver.infer.tables import NULL, Column, Floats, Keys, Kind, Mask

MIN_AGREEMENT = 0.35
ROWS_TO_TELL_CASE_BY = 40
MAX_CODES = 60
MAX_RANGES = 8
MAX_CASES_SHOWN = 6
MAX_GUESSES = 3


def copies(sample: Sample, columns: Sequence[Column]) -> Iterator[tuple[Column, Formula]]:
    frame = sample.frame
    terms = [Term(node, column) for node in sample.fresh for column in node.table.columns]
    keys = np.array([term.keys(frame) for term in terms])
    for column in columns:
        for place in _agreeing(frame, column, keys):
            if terms[place].column.distinct or not column.distinct:
                yield column, _copy_of(column, terms[place], frame)


def date_parts(sample: Sample, columns: Sequence[Column]) -> Iterator[tuple[Column, Formula]]:
    if not columns:
        return
    frame = sample.frame
    terms = sample.fresh_of_kind(Kind.TIME)
    times = np.array([term.numbers(frame) for term in terms])
    part_of = cache(lambda part: part_of_times(part, times).view(np.uint64))
    for column in columns if terms else ():
        for part in possible_parts(column):
            for place in _agreeing(frame, column, part_of(part)):
                if (part_of(part)[place] != times[place].view(np.uint64)).any():
                    yield column, _copy_of(column, terms[place]._replace(part=part), frame)


def _agreeing(frame: Frame, column: Column, keys: Keys) -> list[int]:
    """Find the rows of `keys` that often hold the target's values."""
    wanted = frame.wanted(column)
    hits = keys == frame.spread(wanted)
    if frame.fans_out:
        hits = np.logical_or.reduceat(hits, frame.starts, axis=1)
    informative = wanted != NULL
    if 0 < np.count_nonzero(informative) < len(informative):
        hits = hits[:, informative]
    shares = np.add.reduce(hits, axis=1, dtype=np.int32) / hits.shape[1]
    return list((shares >= MIN_AGREEMENT).nonzero()[0].tolist())


def _copy_of(column: Column, term: Term, frame: Frame) -> Formula:
    def hits(frame: Frame) -> Mask:
        return np.asarray(term.keys(frame) == frame.spread(frame.wanted(column)))

    if term.part:
        return Formula(Form.LOSSY, sql(term), hits)
    source = term.column
    if column.texts and source.texts and column.kind is source.kind is Kind.TEXT:
        some = np.flatnonzero(hits(frame))[:ROWS_TO_TELL_CASE_BY]
        ours = column.texts_at(frame.target_rows[some])
        theirs = source.texts_at(frame.rows(term.node)[some])
        return Formula(Form.COPY, recased(sql(term), ours, theirs), hits)
    if column.distinct and _family(column) != _family(source):
        return Formula(Form.COPY, sql("CAST(", term, f" AS {column.type})"), hits)
    return Formula(Form.COPY, sql(term), hits)


def recased(expression: Sql, ours: list[str], theirs: list[str]) -> Sql:
    """Wrap an expression in the change of case that takes `theirs` to `ours`, if any does."""
    if ours != theirs:
        for name, change in (("upper", str.upper), ("lower", str.lower), ("initcap", str.title)):
            if ours == list(map(change, theirs)):
                return sql(f"{name}(", expression, ")")
    return expression


def _family(column: Column) -> Kind:
    """Classify a column's type. Engines name types differently, but all set text apart."""
    is_text = any(word in column.type.upper() for word in ("CHAR", "TEXT", "STRING"))
    return Kind.TEXT if is_text else column.kind


def fallbacks(sample: Sample, column: Column) -> Iterator[Formula]:
    sample = sample.heads
    wanted = sample.frame.wanted(column)
    agrees, is_null = sample.keys == wanted, sample.keys == NULL
    is_first = (agrees | is_null).all(axis=1) & ~agrees.all(axis=1) & ~is_null.all(axis=1)
    for place in np.flatnonzero(is_first):
        first, missing = sample.terms[place], is_null[place]
        for other in np.flatnonzero(agrees[:, missing].all(axis=1)):
            yield _fallback(column, first, sample.terms[other], sample.terms[other])
        if len(defaults := np.unique(wanted[missing])) == 1:
            yield _fallback(column, first, defaults[0], category_literal(column, defaults[0]))


def _fallback(column: Column, first: Term, second: Term | np.uint64, shown: Term | str) -> Formula:
    def hits(frame: Frame) -> Mask:
        otherwise = second.keys(frame) if isinstance(second, Term) else second
        chosen = np.where(first.keys(frame) == NULL, otherwise, first.keys(frame))
        return np.asarray(chosen == column.keys_at(frame.target_rows))

    return Formula(Form.LOSSY, sql("coalesce(", first, ", ", shown, ")"), hits)


def mappings(sample: Sample, column: Column) -> Iterator[Formula]:
    """Find mappings. The sample must be large, with one row a group: what it lacks is left out."""
    frame = sample.frame
    if column.distinct > MAX_CODES or _is_constant(wanted := column.keys_at(frame.target_rows)):
        return
    ranks: dict[Formula, tuple[int, float]] = {}
    for term, keys in zip(sample.terms, sample.keys, strict=True):
        for cases, formula in _by_code(column, term, keys, wanted):
            ranks[formula] = cases, -term.similarity(column)
        if term.column.kind is not Kind.TEXT and not frame.joins.is_id(term.column):
            for formula in _by_range(column, term, keys.view(float), wanted):
                ranks[formula] = column.distinct + 1, -term.similarity(column)
    yield from sorted(ranks, key=ranks.__getitem__)[:MAX_GUESSES]


def _by_code(column: Column, term: Term, keys: Keys, wanted: Keys) -> Iterator[tuple[int, Formula]]:
    is_null = keys == NULL
    if is_null.any() and _is_constant(wanted[is_null]) and _is_constant(wanted[~is_null]):
        null, other = wanted[is_null][0], wanted[~is_null][0]
        then, otherwise = category_literal(column, null), category_literal(column, other)
        cases = f" IS NULL THEN {then} ELSE {otherwise}"

        def hits(frame: Frame) -> Mask:
            chosen = np.where(term.keys(frame) == NULL, null, other)
            return np.asarray(chosen == column.keys_at(frame.target_rows))

        yield 2, Formula(Form.MAPPING, sql("CASE WHEN ", term, cases, " END"), hits, (term,))
    if term.column.distinct > MAX_CODES or not _is_constant(wanted[keys == keys[0]]):
        return
    codes, first, places = np.unique(keys, return_index=True, return_inverse=True)
    if 1 < len(codes) <= len(keys) / 2 and (wanted[first][places] == wanted).all():
        expression = _cases(column, term, codes, wanted[first])
        hits_by_code = partial(_mapped, column, term, codes, wanted[first])
        yield len(codes), Formula(Form.MAPPING, expression, hits_by_code, (term,))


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
    if not 0 < len(changes) < len(set(wanted)) or (np.diff(numbers)[changes - 1] == 0).any():
        return
    values, bounds = wanted[np.append(0, changes)], numbers[changes]
    cases: list[str | Term] = []
    for value, below, above in zip(values, numbers[changes - 1], bounds, strict=False):
        bound = round_boundary(term.column.kind, below, above) or HIDDEN
        cases += [" WHEN ", term, f" < {bound} THEN {category_literal(column, value)}"]

    def hits(frame: Frame) -> Mask:
        own = term.numbers(frame)
        chosen = values[np.searchsorted(bounds, own, side="right")]
        target = column.keys_at(frame.target_rows)
        return np.asarray((chosen == target) | (np.isnan(own) & (target == NULL)))

    last = f" ELSE {category_literal(column, values[-1])} END"
    yield Formula(Form.MAPPING, sql("CASE", *cases, last), hits, (term,))
