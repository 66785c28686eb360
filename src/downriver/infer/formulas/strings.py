"""Texts put together from several columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from downriver.infer.alignment.frames import Frame
from downriver.infer.columns import NULL, Column, Keys, KeySet, Kind, Mask, text_keys
from downriver.infer.formulas.copies import recased
from downriver.infer.formulas.formula import (
    HIDDEN,
    MIN_AGREEMENT,
    Formula,
    Probe,
    Shape,
    Sql,
    Term,
    fixed_text_literal,
    joined,
    sql,
)

# MERGED infer.formulas.texts
# Finding sources' values inside a target's texts.

ENOUGH_SLOTS = 12
LONGEST_CODE = 12
WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\S")
MAX_WORDS = 30
WORDS_IN_A_VALUE = 9
PUNCTUATION = re.compile(r"[\W_]+")


def folded(texts: list[str]) -> list[str]:
    return [text.lower() for text in texts]


def wanted_texts(probe: Probe, column: Column) -> dict[int, str]:
    """The target's text in each slot that has one."""
    texts = folded(column.texts_at(probe.heads.frame.target_rows))
    return {slot: text for slot, text in enumerate(texts) if text}


def mostly(verdicts: Iterable[bool]) -> bool:
    """It gives up early, since most terms have nothing to do with the target."""
    lead = seen = 0
    for verdict in verdicts:
        lead, seen = lead + (1 if verdict else -2), seen + 1
        if lead < -3 or seen == ENOUGH_SLOTS:
            break
    return lead > 0


def contained(probe: Probe, column: Column, enough: Callable[[Iterable[bool]], bool]) -> list[Term]:
    """The terms of which the target's texts hold `any` value in a slot, or `all`."""
    ours = wanted_texts(probe, column)

    def verdicts(term: Term) -> Iterator[bool]:
        for slot, own in ours.items():
            if theirs := probe.texts(term, slot):
                yield enough(text in own for text in theirs)

    spelled = column.texts_at(probe.heads.frame.target_rows)
    fragments = np.concatenate([np.zeros(0, np.uint64), *map(_fragments, filter(None, spelled))])
    is_inside = KeySet(fragments).holds(probe.keys)
    inside, filled = (
        np.logical_or.reduceat(mask, probe.frame.starts, axis=1)[:, list(ours)].sum(axis=1)
        for mask in (is_inside, probe.keys != NULL)
    )
    likely = (probe.terms[place] for place in np.flatnonzero(2 * inside > filled))
    return [term for term in likely if mostly(verdicts(term))]


@lru_cache(maxsize=1_024)
def _fragments(text: str) -> Keys:
    """The keys of what may be a source's value in the text: a few words, a start or an end."""
    edges = [*(found.start() for found in islice(WORD.finditer(text), MAX_WORDS)), len(text)]
    pieces = {text[a:b] for n, a in enumerate(edges) for b in edges[n + 1 : n + WORDS_IN_A_VALUE]}
    cuts = {*edges, *range(min(len(text), LONGEST_CODE))}
    pieces |= {piece for cut in cuts for piece in (text[:cut], text[cut:])}
    return text_keys(list({piece.strip().lower() for piece in pieces} - {""}))[1]


# MERGED infer.formulas.concatenations

ROWS_TO_LEARN_FROM = 8
MAX_GUESSES = 3
LONGEST_LITERAL = 12


class Piece(NamedTuple):
    term: Term
    length: int | None = None
    """Of an initial."""

    def texts(self, frame: Frame) -> list[str]:
        return [text[: self.length] for text in self.term.texts(frame)]


Template = tuple[str | Piece, ...]


def concatenations(probe: Probe, column: Column) -> Iterator[Formula]:
    """Each row is read as a template, by finding the sources' values in it. The commonest wins."""
    if column.kind is not Kind.TEXT:
        return
    inside = contained(probe, column, any)
    if not probe.is_fresh(inside):
        return
    frame = probe.frame
    ours = folded(column.texts_at(frame.target_rows))
    inside.sort(key=lambda term: len(probe.texts(term, 0)))
    wholes = {Piece(term): folded(term.texts(frame)) for term in inside}
    near = {term.node for term in inside}
    pieces = [Piece(t, 1) for t in probe.of_kind(Kind.TEXT) if t.node in near and t not in inside]
    initials = {piece: folded(piece.texts(frame)) for piece in pieces}
    initials = {
        p: texts
        for p, texts in initials.items()
        if all(t in o for t, o in zip(texts, ours, strict=True) if o)
    }
    found = np.sum(
        [
            [bool(t) and t in o for t, o in zip(texts, ours, strict=True)]
            for texts in wholes.values()
        ],
        axis=0,
    )
    rows = np.argsort(-found, kind="stable")[:ROWS_TO_LEARN_FROM].tolist()
    spelled = column.texts_at(frame.target_rows)
    choices = [wholes, *([wholes | {piece: texts} for piece, texts in initials.items()][:6])]
    templates = Counter(_template(spelled[row], pieces, row) for pieces in choices for row in rows)
    formulas = [
        _concatenation(column, t, frame) for t, _ in templates.most_common(12) if len(t) > 1
    ]
    shares = [frame.any(formula.hits(frame)).mean() for formula in formulas]
    for place in np.argsort(-np.array(shares), kind="stable")[:MAX_GUESSES].tolist():
        if shares[place] >= MIN_AGREEMENT and formulas[place].sql.terms:
            yield formulas[place]


def _template(text: str, pieces: dict[Piece, list[str]], row: int) -> Template:
    parts: list[str | Piece] = [text]
    for piece in sorted(pieces, key=lambda piece: -len(pieces[piece][row])):
        value = pieces[piece][row]
        for place, part in enumerate(parts):
            if value and isinstance(part, str) and (start := part.lower().find(value)) >= 0:
                parts[place : place + 1] = [part[:start], piece, part[start + len(value) :]]
                break
    return tuple(part for part in parts if part != "")


def _concatenation(column: Column, template: Template, probe: Frame) -> Formula:
    def filled_in(frame: Frame) -> list[tuple[str, ...]]:
        parts = [[p] * len(frame) if isinstance(p, str) else p.texts(frame) for p in template]
        return list(zip(*parts, strict=True))

    def hits(frame: Frame) -> Mask:
        return np.array(
            list(map(_is_joined, column.texts_at(frame.target_rows), filled_in(frame))), bool
        )

    def spelled(part: str | Piece) -> str | Term | Sql:
        if isinstance(part, str):
            return fixed_text_literal(column, part) if len(part) <= LONGEST_LITERAL else HIDDEN
        return sql("left(", part.term, f", {part.length})") if part.length else part.term

    computed = ["".join(parts) for parts in filled_in(probe)]
    expression = recased(
        joined(" || ", map(spelled, template)), column.texts_at(probe.target_rows), computed
    )
    return Formula(Shape.LOSSY, expression, hits)


def _is_joined(wanted: str, parts: Sequence[str]) -> bool:
    """Around a null, engines differ: it may void the text, or take a separator with it."""
    computed = "".join(parts).lower()
    if all(parts):
        return wanted.lower() == computed
    return not wanted or PUNCTUATION.sub("", wanted.lower()) == PUNCTUATION.sub("", computed)


# MERGED infer.formulas.lists
# Texts that list the values of a slot's rows.


def lists(probe: Probe, column: Column) -> Iterator[Formula]:
    """A slot's values in any order, with nothing but punctuation between them."""
    if column.kind is not Kind.TEXT:
        return
    frame, terms = probe.frame, contained(probe, column, all)
    if not terms or _listed(column, terms, frame).mean() < MIN_AGREEMENT:
        return
    for term in sorted(terms, key=lambda term: term.column.width):
        fewer = [other for other in terms if other is not term]
        if fewer and _listed(column, fewer, frame).mean() >= _listed(column, terms, frame).mean():
            terms = fewer
    slot, text = next(iter(wanted_texts(probe, column).items()))
    terms.sort(key=lambda term: min(map(text.find, probe.texts(term, slot)), default=0))
    item = (
        sql(terms[0]) if len(terms) == 1 else sql(f"concat_ws({HIDDEN}, ", joined(", ", terms), ")")
    )
    yield Formula(
        Shape.AGGREGATE, sql("string_agg(", item, f", {HIDDEN})"), partial(_listed, column, terms)
    )


def _listed(column: Column, terms: Sequence[Term], frame: Frame) -> Mask:
    texts = [term.texts(frame) for term in terms]
    wanted = folded(column.texts_at(frame.target_rows[frame.starts]))
    hits = []
    for text, start, size in zip(wanted, frame.starts.tolist(), frame.sizes.tolist(), strict=True):
        values = {value.lower() for own in texts for value in own[start : start + size] if value}
        rest = text
        for value in sorted(values, key=lambda value: (-len(value), value)):
            rest = rest.replace(value, " ")
        hits.append(all(value in text for value in values) and not PUNCTUATION.sub("", rest))
    return frame.spread(np.array(hits, bool))


# MERGED infer.formulas.substrings
# Texts cut from one column.

SEPARATORS = " ,-@./_:|;"


def substrings(probe: Probe, column: Column) -> Iterator[Formula]:
    if column.kind is Kind.TIME or (column.kind is Kind.NUMBER and not column.is_whole):
        return
    is_fanned = probe.frame.fans_out and probe.fresh[0].previous
    probe, ours = probe.heads, wanted_texts(probe, column)
    for term in () if is_fanned else probe.terms:
        if term.node not in probe.fresh or term.column.distinct < 2 or not term.column.spellings:
            continue
        if not mostly(
            any(own in text for text in probe.texts(term, slot)) for slot, own in ours.items()
        ):
            continue
        theirs = folded(term.texts(probe.frame))
        longer = [slot for slot, own in ours.items() if own in theirs[slot] and own != theirs[slot]]
        cuts = dict(cut for slot in longer[:3] for cut in _cuts(ours[slot], theirs[slot]))
        right = {
            name: sum(cut(theirs[slot]).strip() == own for slot, own in ours.items())
            for name, cut in cuts.items()
        }
        best = max(right, key=right.__getitem__, default=None)
        if best and right[best] >= MIN_AGREEMENT * len(ours):
            compute = partial(_cut, term, cuts[best])
            spelled = column.texts_at(probe.frame.target_rows)
            expression = recased(sql(best[0], term, best[1]), spelled, compute(probe.frame))
            yield Formula(Shape.LOSSY, expression, partial(_same_texts, column, compute))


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


def _cut(term: Term, cut: Callable[[str], str], frame: Frame) -> list[str]:
    return [cut(text).strip() for text in term.texts(frame)]


def _same_texts(column: Column, compute: Callable[[Frame], list[str]], frame: Frame) -> Mask:
    pairs = zip(column.texts_at(frame.target_rows), compute(frame), strict=True)
    return np.array([ours.lower() == theirs.lower() for ours, theirs in pairs], bool)
