"""Changes to datasets and to code, and their predicted or rehearsed outcomes."""

import re
from collections.abc import Iterable
from datetime import datetime
from difflib import get_close_matches
from enum import StrEnum
from typing import Self

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import map_strings, storable
from downriver.model.gaps import Gap
from downriver.model.reports import Problem
from downriver.model.values import Value
from downriver.model.verification import Verification


class ChangeKind(StrEnum):
    DROP = "drop"
    RENAME = "rename"
    RETYPE = "retype"
    NULLS = "nulls"
    RESCALE = "rescale"
    DUPLICATE_ROWS = "duplicate_rows"
    LOSE_ROWS = "lose_rows"
    LOGIC = "logic"
    LATE = "late"


NEEDS = {
    ChangeKind.RENAME: ("to",),
    ChangeKind.RETYPE: ("column", "to"),
    ChangeKind.NULLS: ("column",),
    ChangeKind.RESCALE: ("column",),
}


class Change(Value, frozen=True, omit_defaults=True):
    kind: ChangeKind
    dataset: str
    column: str | None = None
    to: str | None = None
    fraction: float | None = None
    factor: float | None = None
    sql: str | None = None
    namespace: str | None = None


def read_change(document: object) -> Change:
    """Check a change that a user gave. Raises `InputError` with the cause."""
    fields = document.to_dict() if isinstance(document, Change) else document
    try:
        change = msgspec.convert(_tidied(map_strings(fields, storable)), Change, strict=False)
    except (msgspec.ValidationError, RecursionError, TypeError) as error:
        kinds = f"; the kinds are {', '.join(ChangeKind)}" if "$.kind" in str(error) else ""
        raise InputError(f"not a change: {error}{kinds}") from None
    for needed in NEEDS.get(change.kind, ()):
        if not getattr(change, needed):
            raise InputError(f"a {change.kind} change needs `{needed}`")
    if change.fraction is not None and not 0 <= change.fraction <= 1:
        raise InputError(f"`fraction` must be between 0 and 1, not {change.fraction}")
    return change


def _tidied(document: object) -> object:
    """Normalise keys and the kind. A misspelt `column` would mean the whole dataset: refuse it."""
    if not isinstance(document, dict):
        return document
    fields = {key.strip().lower(): value for key, value in document.items()}
    if "column" not in fields and (near := get_close_matches("column", fields, cutoff=0.65)):
        raise InputError(f"a change has no field `{near[0]}`. Did you mean `column`?")
    if isinstance(kind := fields.get("kind"), str):
        fields["kind"] = re.sub("[ -]", "_", kind.strip().lower())
    return fields


class Outcome(StrEnum):
    FAILS = "fails"
    CHANGES = "changes"
    MAY_CHANGE = "may_change"
    """Not known: only a prediction can say this."""
    UNAFFECTED = "unaffected"


SEVERITY = list(Outcome).index
"""Sorts outcomes, worst first."""
KNOWN_OUTCOMES = (Outcome.FAILS, Outcome.CHANGES, Outcome.UNAFFECTED)


class Origin(StrEnum):
    MINED = "mined"
    IMPORTED = "imported"
    REHEARSED = "rehearsed"
    VERIFIED = "verified"


class LabelledChange(Value, frozen=True):
    """A change that was made, and what it did."""

    change: Change
    outcomes: dict[str, Outcome]
    """By the name of a dataset or a pipeline. An asset that is left out is unknown."""
    time: datetime | None
    """When it was made. Without one, it is taken to be a change to the graph as it stands."""
    origin: Origin


class Cause(Value, frozen=True):
    """An edit that reaches an asset, and what that edit alone does to it."""

    dataset: str
    column: str | None
    outcome: Outcome


class AssetImpact(Value, frozen=True):
    id: str
    namespace: str
    name: str
    kind: str
    """A dataset's kind, or `pipeline`."""
    outcome: Outcome
    probability: float
    reachable: bool
    path: tuple[str, ...]
    why: str
    owners: tuple[str, ...]
    causes: tuple[Cause, ...] = ()
    """Given for the edits of a diff."""


def worst_first(asset: AssetImpact) -> tuple[int, float, int, bool, str]:
    """Sort assets by outcome, then by probability, and then by their distance from the change."""
    is_pipeline = asset.kind == "pipeline"
    return SEVERITY(asset.outcome), -asset.probability, len(asset.path), is_pipeline, asset.name


class Unchecked(Gap, frozen=True):
    """A gap that bears on an answer."""

    blocking: bool = False
    """Whether it trips every gate, since it was edited or may use what is gone."""

    @classmethod
    def of(cls, gap: Gap, *, blocking: bool = False) -> Self:
        return cls(gap.where, gap.reason, gap.remedy, gap.job, gap.reads, gap.writes, blocking)


def distinct_gaps(gaps: Iterable[Unchecked]) -> list[Unchecked]:
    """Keep one gap for each place and reason. It is blocking if any of them is."""
    blocking_last = sorted(gaps, key=lambda gap: gap.blocking)
    return list({(gap.where, gap.reason): gap for gap in blocking_last}.values())


class Impact(Value, frozen=True):
    change: Change
    assets: tuple[AssetImpact, ...]
    notes: tuple[str, ...]
    """Reasons to doubt the answer."""
    unchecked: tuple[Unchecked, ...] = ()
    """What bears on the answer and could not be read."""


class EditKind(StrEnum):
    NEW_TABLE = "new_table"
    REMOVED_TABLE = "removed_table"
    BROKEN = "broken"
    DROPPED = "dropped"
    RENAMED = "renamed"
    RETYPED = "retyped"
    EXPRESSION = "expression"
    ROWS = "rows"
    ADDED = "added"
    REORDERED = "reordered"
    CONFIGURATION = "configuration"
    CHECK = "check"
    COSMETIC = "cosmetic"


class Edit(Value, frozen=True):
    dataset: str
    kind: EditKind
    column: str | None
    what: str
    """In plain words, to follow the dataset's name."""
    change: Change | None
    """None where the edit is harmless, or breaks a file that writes no table."""


class DiffImpact(Value, frozen=True):
    edits: tuple[Edit, ...]
    assets: tuple[AssetImpact, ...]
    """Each asset once, with the worst that any of the edits does to it."""
    notes: tuple[str, ...]
    unchecked: tuple[Unchecked, ...] = ()
    selector: str | None = None
    """For dbt's `--select`: what to rebuild. None if there is nothing, or it is no dbt project."""
    verification: Verification | None = None


class PredictedAsset(Value, frozen=True):
    id: str
    name: str
    kind: str
    predicted: Outcome
    probability: float
    observed: Outcome | None = None
    """None until the change is made and the asset's job has run."""


class KeptPrediction(Value, frozen=True):
    time: datetime
    change: Change
    assets: tuple[PredictedAsset, ...]
    made: datetime | None = None
    """When such a change was next seen."""


class PredictionList(Value, frozen=True):
    predictions: tuple[KeptPrediction, ...]
    right: int
    missed: int
    """Assets that fared worse than was predicted."""
    overstated: int


class RehearsedChange(Value, frozen=True):
    change: Change
    outcomes: dict[str, Outcome]
    """Of each descendant, but for those that were set aside or lie behind one that cannot run."""
    details: dict[str, str]
    """For what fails, the error; for what changes, how."""
    not_run: tuple[str, ...] = ()
    """Descendants that may fail or change, since they or what they read could not be run."""
    not_compared: tuple[str, ...] = ()
    """Descendants that ran, but whose contents cannot show whether they change."""


class Rehearsal(Value, frozen=True):
    changes: tuple[RehearsedChange, ...]
    set_aside: tuple[Problem, ...]
    """The tables that could not be judged, and why."""
    notes: tuple[str, ...] = ()
