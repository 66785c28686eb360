"""The cells of a derived table that its sources account for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from downriver.infer.aligning.checking import Finding
from downriver.infer.deriving.choosing import Use
from downriver.infer.deriving.derivation import agreeing
from downriver.infer.tables import Field, Table

LEAST_SHARE_COPIED = 0.6
LEAST_SIZE = 0.5


@dataclass(frozen=True)
class Cells:
    """Those of one column that a finding accounts for."""

    table: Table
    finding: Finding
    share: float

    @property
    def source(self) -> Field:
        term = self.finding.terms[0]
        return Field(term.node.table, term.column)

    @property
    def bytes(self) -> int:
        return round(self.share * self.finding.column.bytes / self.table.fraction)


@dataclass(frozen=True)
class Derived:
    table: Table
    uses: Sequence[Use]

    @cached_property
    def cells(self) -> list[Cells]:
        return [
            Cells(self.table, finding, finding.match * use.derivation.coverage)
            for use in self.uses
            for finding in use.findings
            if finding.column.distinct
        ]

    @cached_property
    def copies(self) -> list[Cells]:
        return [cells for cells in self.cells if cells.finding.is_copy]

    @property
    def width(self) -> int:
        return sum(bool(column.distinct) for column in self.table.columns)

    def share(self, cells: Sequence[Cells]) -> float:
        return round(min(sum(own.share for own in cells) / self.width, 1), 4)

    @property
    def redundant_bytes(self) -> int:
        return sum(cells.bytes for cells in self.copies)

    @cached_property
    def redundant_rows(self) -> int:
        parts = [[use] for use in self.uses] if self.uses[0].is_union else [self.uses]
        share = 0.0
        for uses in parts:
            copies = [f for use in uses for f in use.findings if f.is_copy and f.column.distinct]
            if len(copies) == self.width and not uses[0].derivation.emptied:
                share += agreement(copies) * uses[0].derivation.coverage
        return round(min(share, 1) * self.table.total_rows)

    @property
    def sources(self) -> list[Table]:
        return list(dict.fromkeys(source for use in self.uses for source in use.sources))

    @property
    def replicates(self) -> Table | None:
        """The table of which it holds most rows and columns, and little else."""
        source = self.uses[0].sources[0]
        own = [cells for cells in self.copies if cells.source.table is source]
        is_as_large = (
            len(own) >= LEAST_SIZE * len(source.columns)
            and self.table.total_rows >= LEAST_SIZE * source.total_rows
        )
        is_copied = self.share(own) >= LEAST_SHARE_COPIED
        return source if is_as_large and is_copied and self.uses[0].derivation.grain else None


def agreement(copies: Sequence[Finding]) -> float:
    """The share of aligned rows that agree in all."""
    least = min(copies, key=lambda finding: finding.tried)
    return float(np.count_nonzero(agreeing(copies)) / least.checked)
