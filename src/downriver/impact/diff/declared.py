"""Apply the rules that a build tool declares beside a query."""

from dataclasses import dataclass, field

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.model.changes import Edit, Unchecked


@dataclass
class Applied:
    edits: list[Edit]
    table: CanonicalQuery
    unchecked: list[Unchecked] = field(default_factory=list)
