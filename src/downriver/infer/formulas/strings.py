"""Find texts that are concatenated, listed or cut from a source's values."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from downriver.infer.formulas.copies import recased
from downriver.infer.formulas.formula import MIN_AGREEMENT, Form, Formula, Sample, Sql, Term, sql
from downriver.infer.formulas.literals import HIDDEN, fixed_text_literal
from downriver.infer.frames import Frame
from downriver.infer.tables import NULL, Column, Keys, KeySet, Kind, Mask, text_keys

MAX_VOTES = 12
MAX_CODE_LENGTH = 12
WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\S")
MAX_WORDS = 30
WORDS_IN_A_VALUE = 9
PUNCTUATION = re.compile(r"[\W_]+")
ROWS_TO_LEARN_FROM = 8
MAX_GUESSES = 3
MAX_LITERAL_LENGTH = 12
SEPARATORS = " ,-@./_:|;"


class Piece(NamedTuple):
    term: Term
    length: int | None = None
    """Of an initial."""

    def texts(self, frame: Frame) -> list[str]:
        return [text[: self.length] for text in self.term.texts(frame)]


Template = tuple[str | Piece, ...]


def concatenations(sample: Sample, column: Column) -> Iterator[Formula]:
    """Read each row as a template, by finding sources' values in it. The commonest wins."""
    if column.kind is not Kind.TEXT:
        return
    inside = _contained(sample, column, any)
    if not sample.is_fresh(inside):
        return
    frame = sample.frame
    ours = _lower(originals := column.texts_at(frame.target_rows))
    inside.sort(key=lambda term: len(sample.texts(term, 0)))
    wholes = {Piece(term): _lower(term.texts(frame)) for term in inside}
    near = {term.node for term in inside}
    pieces = [Piece(t, 1) for t in sample.of_kind(Kind.TEXT) if t.node in near and t not in inside]
    initials = {piece: _lower(piece.texts(frame)) for piece in pieces}
    initials = {p: texts for p, texts in initials.items() if all(map(_may_hold, ours, texts))}
    held = [[bool(t) and t in o for t, o in zip(ts, ours, strict=True)] for ts in wholes.values()]
    found = np.sum(held, axis=0)
    rows = np.argsort(-found, kind="stable")[:ROWS_TO_LEARN_FROM].tolist()
    choices = [wholes, *([wholes | {piece: texts} for piece, texts in initials.items()][:6])]
    templates = Counter(_template(originals[row], own, row) for own in choices for row in rows)
    commonest = [template for template, _ in templates.most_common(12) if len(template) > 1]
    formulas = [_concatenation(column, template, frame) for template in commonest]
    shares = [frame.any(formula.hits(frame)).mean() for formula in formulas]
    for place in np.argsort(-np.array(shares), kind="stable")[:MAX_GUESSES].tolist():
        if shares[place] >= MIN_AGREEMENT and formulas[place].sql.terms:
            yield formulas[place]


def _may_hold(text: str, initial: str) -> bool:
    return not text or initial in text


def _template(text: str, pieces: dict[Piece, list[str]], row: int) -> Template:
    parts: list[str | Piece] = [text]
    for piece in sorted(pieces, key=lambda piece: -len(pieces[piece][row])):
        value = pieces[piece][row]
        for place, part in enumerate(parts):
            if value and isinstance(part, str) and (start := part.lower().find(value)) >= 0:
                parts[place : place + 1] = [part[:start], piece, part[start + len(value) :]]
                break
    return tuple(part for part in parts if part != "")


def _concatenation(column: Column, template: Template, sample: Frame) -> Formula:
    def filled_in(frame: Frame) -> list[tuple[str, ...]]:
        parts = [[p] * len(frame) if isinstance(p, str) else p.texts(frame) for p in template]
        return list(zip(*parts, strict=True))

    def hits(frame: Frame) -> Mask:
        wanted = column.texts_at(frame.target_rows)
        return np.array(list(map(_is_joined, wanted, filled_in(frame))), bool)

    def render(part: str | Piece) -> str | Term | Sql:
        if isinstance(part, str):
            return fixed_text_literal(column, part) if len(part) <= MAX_LITERAL_LENGTH else HIDDEN
        return sql("left(", part.term, f", {part.length})") if part.length else part.term

    computed = ["".join(parts) for parts in filled_in(sample)]
    text, wanted = sql(*map(render, template), sep=" || "), column.texts_at(sample.target_rows)
    return Formula(Form.LOSSY, recased(text, wanted, computed), hits)


def _is_joined(wanted: str, parts: Sequence[str]) -> bool:
    """Compare texts. Around a null, engines void the text or drop a separator."""
    computed = "".join(parts).lower()
    if all(parts):
        return wanted.lower() == computed
    return not wanted or PUNCTUATION.sub("", wanted.lower()) == PUNCTUATION.sub("", computed)


def lists(sample: Sample, column: Column) -> Iterator[Formula]:
    """Find texts that list a group's values in any order, with only punctuation between."""
    if column.kind is not Kind.TEXT:
        return
    frame, terms = sample.frame, _contained(sample, column, all)
    if not terms or _listed(column, terms, frame).mean() < MIN_AGREEMENT:
        return
    for term in sorted(terms, key=lambda term: term.column.width):
        fewer = [other for other in terms if other is not term]
        if fewer and _listed(column, fewer, frame).mean() >= _listed(column, terms, frame).mean():
            terms = fewer
    group, text = next(iter(_wanted_texts(sample, column).items()))
    terms.sort(key=lambda term: min(map(text.find, sample.texts(term, group)), default=0))
    item = sql(f"concat_ws({HIDDEN}, ", sql(*terms, sep=", "), ")") if terms[1:] else sql(terms[0])
    call = sql("string_agg(", item, f", {HIDDEN})")
    yield Formula(Form.AGGREGATE, call, partial(_listed, column, terms))


def _listed(column: Column, terms: Sequence[Term], frame: Frame) -> Mask:
    texts = [term.texts(frame) for term in terms]
    wanted = _lower(column.texts_at(frame.target_rows[frame.starts]))
    hits = []
    for text, start, size in zip(wanted, frame.starts.tolist(), frame.sizes.tolist(), strict=True):
        values = {value.lower() for own in texts for value in own[start : start + size] if value}
        rest = text
        for value in sorted(values, key=lambda value: (-len(value), value)):
            rest = rest.replace(value, " ")
        hits.append(all(value in text for value in values) and not PUNCTUATION.sub("", rest))
    return frame.spread(np.array(hits, bool))


def substrings(sample: Sample, column: Column) -> Iterator[Formula]:
    if column.kind is Kind.TIME or (column.kind is Kind.NUMBER and not column.is_whole):
        return
    is_fanned = sample.frame.fans_out and sample.fresh[0].previous
    sample, ours = sample.heads, _wanted_texts(sample, column)
    for term in () if is_fanned else sample.terms:
        if term.node not in sample.fresh or term.column.distinct < 2 or not term.column.texts:
            continue
        if not _mostly(any(own in t for t in sample.texts(term, g)) for g, own in ours.items()):
            continue
        theirs = _lower(term.texts(sample.frame))
        longer = [g for g, own in ours.items() if own in theirs[g] and own != theirs[g]]
        cuts = dict(cut for group in longer[:3] for cut in _cuts(ours[group], theirs[group]))
        right = {
            name: sum(cut(theirs[group]).strip() == own for group, own in ours.items())
            for name, cut in cuts.items()
        }
        best = max(right, key=right.__getitem__, default=None)
        if best and right[best] >= MIN_AGREEMENT * len(ours):
            computed = [cuts[best](text).strip() for text in term.texts(sample.frame)]
            originals = column.texts_at(sample.frame.target_rows)
            expression = recased(sql(best[0], term, best[1]), originals, computed)
            yield Formula(Form.LOSSY, expression, partial(_is_cut, column, term, cuts[best]))


def _cuts(part: str, whole: str) -> Iterator[tuple[tuple[str, str], Callable[[str], str]]]:
    size, start = len(part), whole.find(part)
    yield ("left(", f", {size})"), lambda text: text[:size]
    yield ("right(", f", {size})"), lambda text: text[-size:]
    for separator in SEPARATORS:
        pieces = [piece.strip() for piece in whole.split(separator)]
        for place in {pieces.index(part), -1} if part in pieces and len(pieces) > 1 else ():
            number = place + (place >= 0)
            yield ("split_part(", f", '{separator}', {number})"), partial(_split, separator, place)
    yield ("substr(", f", {start + 1}, {size})"), lambda text: text[start : start + size]
    yield ("substr(", f", {start + 1})"), lambda text: text[start:]


def _split(separator: str, place: int, text: str) -> str:
    pieces = text.split(separator)
    return pieces[place] if place < len(pieces) else ""


def _is_cut(column: Column, term: Term, cut: Callable[[str], str], frame: Frame) -> Mask:
    pairs = zip(column.texts_at(frame.target_rows), term.texts(frame), strict=True)
    return np.array([ours.lower() == cut(theirs).strip().lower() for ours, theirs in pairs], bool)


def _lower(texts: list[str]) -> list[str]:
    return [text.lower() for text in texts]


def _wanted_texts(sample: Sample, column: Column) -> dict[int, str]:
    """Give the target's text in each group that has one."""
    texts = _lower(column.texts_at(sample.heads.frame.target_rows))
    return {group: text for group, text in enumerate(texts) if text}


def _mostly(verdicts: Iterable[bool]) -> bool:
    """Check for a clear majority. It gives up early, since most terms are unrelated."""
    lead = seen = 0
    for verdict in verdicts:
        lead, seen = lead + (1 if verdict else -2), seen + 1
        if lead < -3 or seen == MAX_VOTES:
            break
    return lead > 0


def _contained(
    sample: Sample, column: Column, enough: Callable[[Iterable[bool]], bool]
) -> list[Term]:
    """Find the terms of which the target's texts hold `any` value in a group, or `all`."""
    ours = _wanted_texts(sample, column)

    def verdicts(term: Term) -> Iterator[bool]:
        for group, own in ours.items():
            if theirs := sample.texts(term, group):
                yield enough(text in own for text in theirs)

    originals = column.texts_at(sample.heads.frame.target_rows)
    fragments = np.concatenate([np.zeros(0, np.uint64), *map(_fragments, filter(None, originals))])
    is_inside = KeySet(fragments).holds(sample.keys)
    inside, filled = (
        np.logical_or.reduceat(mask, sample.frame.starts, axis=1)[:, list(ours)].sum(axis=1)
        for mask in (is_inside, sample.keys != NULL)
    )
    likely = (sample.terms[place] for place in np.flatnonzero(2 * inside > filled))
    return [term for term in likely if _mostly(verdicts(term))]


@lru_cache(maxsize=1_024)
def _fragments(text: str) -> Keys:
    """Give the keys of what may be a source's value in a text: a few words, a start or an end."""
    edges = [*(found.start() for found in islice(WORD.finditer(text), MAX_WORDS)), len(text)]
    pieces = {text[a:b] for n, a in enumerate(edges) for b in edges[n + 1 : n + WORDS_IN_A_VALUE]}
    cuts = {*edges, *range(min(len(text), MAX_CODE_LENGTH))}
    pieces |= {piece for cut in cuts for piece in (text[:cut], text[cut:])}
    return text_keys(list({piece.strip().lower() for piece in pieces} - {""}))[1]
