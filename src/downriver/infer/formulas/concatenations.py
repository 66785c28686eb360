"""Texts put together from several columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from downriver.infer.aligning.frames import Frame
from downriver.infer.columns import Column, Kind, Mask
from downriver.infer.formulas.copies import recased
from downriver.infer.formulas.formula import Formula, Shape, Sql, Term, joined, sql
from downriver.infer.formulas.literals import HIDDEN, fixed_text_literal
from downriver.infer.formulas.probe import LEAST_AGREEMENT, Probe
from downriver.infer.formulas.texts import PUNCTUATION, contained, folded

ROWS_TO_LEARN_FROM = 8
MOST_GUESSES = 3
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
    for place in np.argsort(-np.array(shares), kind="stable")[:MOST_GUESSES].tolist():
        if shares[place] >= LEAST_AGREEMENT and formulas[place].sql.terms:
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
