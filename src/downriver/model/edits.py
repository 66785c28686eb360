"""What differs between two versions of a pipeline, and what that would do."""

from enum import StrEnum

from downriver.model.changes import AssetImpact, Change
from downriver.model.values import Value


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
