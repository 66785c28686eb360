"""Decide whether a change may be merged, given the breaks that its author accepts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from downriver.model.changes import AssetImpact, DiffImpact, EditKind, Impact, Outcome
from downriver.model.errors import InputError
from downriver.model.formatting import format_list
from downriver.model.gaps import file_of
from downriver.model.names import has_suffix
from downriver.model.values import Value

TRAILER = "Downriver-Accept"
ACCEPTING = re.compile(rf"^[ \t]*(?:[-*][ \t]+)?{TRAILER}:(.*)", re.IGNORECASE | re.MULTILINE)
# A description's template may show the line as an example.
NOT_SHOWN = re.compile(r"<!--.*?(?:-->|\Z)|^(```|~~~).*?(?:^\1|\Z)", re.DOTALL | re.MULTILINE)
NAME_AND_REASON = re.compile(r"\s*(?:`([^`]+)`|(\S.*?))\s*:\s+(\S.*)", re.DOTALL)


class FailOn(StrEnum):
    FAILS = "fails"
    CHANGES = "changes"

    def bars(self, outcome: Outcome) -> bool:
        return outcome is Outcome.FAILS or (self == "changes" and outcome != Outcome.UNAFFECTED)


class Acceptance(Value, frozen=True):
    name: str
    """An edited table or column, an asset, or the place of something unchecked."""
    reason: str


class Blocker(Value, frozen=True):
    name: str
    why: str
    accepted: tuple[Acceptance, ...] = ()


class Gate(Value, frozen=True):
    fail_on: FailOn
    passed: bool
    blockers: tuple[Blocker, ...]
    """All that trips it, or would if it were not accepted."""
    notes: tuple[str, ...]


class _Finding(NamedTuple):
    name: str
    why: str
    names: set[str]
    """Accepting any of these accepts it."""
    causes: Sequence[set[str]] = ()
    """So does accepting every edit that leads to it, each by one of its names."""


def read_acceptance(text: str) -> Acceptance:
    """Read `NAME: REASON`.

    >>> read_acceptance("orders.note: nobody reads it")
    Acceptance(name='orders.note', reason='nobody reads it')
    """
    if not (found := NAME_AND_REASON.fullmatch(text.strip())):
        raise InputError(f"to accept a break, give `NAME: REASON`, not {text.strip()!r}")
    return Acceptance(found[1] or found[2], found[3])


def acceptances_in(description: str) -> list[Acceptance]:
    return list(map(read_acceptance, ACCEPTING.findall(NOT_SHOWN.sub("", description))))


def judge(answer: Impact | DiffImpact, fail_on: FailOn, acceptances: Iterable[Acceptance]) -> Gate:
    findings = list(_findings(answer, fail_on))
    known = {name for one in findings for names in (one.names, *one.causes) for name in names}
    accepted, notes = {}, []
    for acceptance in acceptances:
        given = acceptance.name.lower()
        meant = [given] if given in known else sorted(n for n in known if has_suffix(n, given))
        if len(meant) == 1:
            accepted[meant[0]] = acceptance
        elif meant:
            notes.append(f"{given} is not accepted, since it may mean {format_list(meant)}.")
        else:
            notes.append(f"{given} is accepted, but blocks nothing.")

    def covering(names: set[str]) -> list[Acceptance]:
        return [accepted[name] for name in sorted(names) if name in accepted][:1]

    blockers = []
    for name, why, names, causes in findings:
        of_causes = list(map(covering, causes))
        found = covering(names) or ([one[0] for one in of_causes] if all(of_causes) else [])
        blockers.append(Blocker(name, why, tuple(dict.fromkeys(found))))
    return Gate(fail_on, all(b.accepted for b in blockers), tuple(blockers), tuple(notes))


def _findings(answer: Impact | DiffImpact, fail_on: FailOn) -> Iterator[_Finding]:
    barred = [asset for asset in answer.assets if fail_on.bars(asset.outcome)]
    for asset in barred:
        why = f"{asset.outcome.replace('_', ' ')}: {asset.why}"
        yield _Finding(asset.name, why, {asset.name.lower()}, _causes(answer, asset, fail_on))
    listed = {asset.name.lower() for asset in barred}
    for edit in answer.edits if isinstance(answer, DiffImpact) else ():
        if edit.kind is EditKind.BROKEN and edit.dataset.lower() not in listed:
            yield _Finding(edit.dataset, edit.what, {edit.dataset.lower()})
    for gap in answer.unchecked:
        if gap.blocking:
            place = {file_of(gap.where).lower()}
            yield _Finding(gap.where, f"is unchecked: {gap.reason}", place)


def _causes(answer: Impact | DiffImpact, asset: AssetImpact, fail_on: FailOn) -> list[set[str]]:
    if isinstance(answer, Impact):
        return [_names(answer.change.dataset, answer.change.column)]
    # Where only execution showed the outcome, any of the edits may be to blame.
    barred = [cause for cause in asset.causes if fail_on.bars(cause.outcome)] or asset.causes
    return [_names(cause.dataset, cause.column) for cause in barred]


def _names(dataset: str, column: str | None) -> set[str]:
    return {dataset.lower(), f"{dataset}.{column}".lower() if column else dataset.lower()}
