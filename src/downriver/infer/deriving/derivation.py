"""One account of how a table was made: a formula for each column, over one tree of joins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from downriver.infer.aligning.checking import Finding
from downriver.infer.aligning.joins import Node
from downriver.infer.columns import Column, Mask
from downriver.infer.deriving.filters import Filter
from downriver.infer.formulas.formula import Shape
from downriver.infer.tables import Table

NEARLY_ALL = 0.95
MOSTLY = 0.75


class Grain(NamedTuple):
    """The source that has one row for each of the target's."""

    node: Node
    missing_rows: int
    filter: Filter | None


@dataclass(frozen=True, eq=False)
class Derivation:
    target: Table
    root: Node
    findings: dict[Column, Finding]
    bits: float
    """Of evidence that this is no coincidence."""
    coverage: float
    """The share of the target's rows that the source accounts for."""
    substance: float
    """The share of the target's facts that it explains. Keys are no facts, nor are mere times."""
    grain: Grain | None
    is_source_fresher: bool
    emptied: dict[Column, Mask]
    """The slots that are null where the source has a value, in columns that are no plain copies."""

    @cached_property
    def sources(self) -> list[Table]:
        """Those that supply values."""
        terms = (term for finding in self.findings.values() for term in finding.terms)
        return list(dict.fromkeys(term.node.table for term in terms))

    @property
    def explained(self) -> float:
        """The share of the target's columns, counting a partial match in part."""
        matches = [finding.match for column, finding in self.findings.items() if column.distinct]
        return sum(matches) / sum(bool(column.distinct) for column in self.target.columns)

    @property
    def completeness(self) -> float:
        return self.explained * self.coverage

    def has(self, shape: Shape) -> bool:
        return any(finding.formula.shape is shape for finding in self.findings.values())

    @property
    def slots(self) -> Mask:
        """Those that it accounts for."""
        copies = [f for f in self.findings.values() if f.is_copy] or list(self.findings.values())
        return np.pad(own := agreeing(copies), (0, self.target.rows - len(own)))


def agreeing(findings: Sequence[Finding]) -> Mask:
    """The slots in which all hold, as far as all were tried."""
    tried = min(finding.tried for finding in findings)
    bits = [np.unpackbits(finding.agreeing, count=tried) for finding in findings]
    return np.asarray(np.all(bits, axis=0))


def union_with(first: Derivation, others: Sequence[Derivation]) -> list[Derivation]:
    """It, and those that supply rows which it does not."""
    parts, covered = [first], first.slots
    for other in others if first.coverage * first.explained < NEARLY_ALL else ():
        own = other.slots
        is_apart = own.any() and covered[own].mean() < 1 - NEARLY_ALL + 0.05
        if (
            is_apart
            and other.explained >= first.explained / 2
            and all(other.root.table is not p.root.table for p in parts)
        ):
            parts.append(other)
            covered = covered | own
    return parts
