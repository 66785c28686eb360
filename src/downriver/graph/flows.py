"""What a shape means: the datasets that it touches, and what flows between them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import product
from typing import NamedTuple

from downriver.model.facets import InferredFlow
from downriver.model.lineage import Column, Evidence
from downriver.model.names import Name
from downriver.model.roles import Role

# Up to 32 inputs by 32 outputs, or any number by 16, each pair is stored as an edge of its own.
MAX_PAIRS_PER_DATASET = 16


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    DROP = "drop"
    MENTION = "mention"
    """No sign that it exists, or that it does not: a description, or a drop of one shard."""


class Link(NamedTuple):
    """A column edge within a flow."""

    source_column: str
    target_column: str | None
    role: Role
    evidence: Evidence
    via_star: bool = False
    operations: tuple[str, ...] = ()


@dataclass
class Flow:
    evidence: Evidence
    links: set[Link] = field(default_factory=set)
    columns_known: bool = False


@dataclass
class Flows:
    accesses: set[tuple[Name, Access]] = field(default_factory=set)
    between: dict[tuple[Name, Name], Flow] = field(default_factory=dict)
    bundles: list[tuple[Collection[Name], Collection[Name], Evidence]] = field(default_factory=list)
    inferred: dict[tuple[Name, Name], InferredFlow] = field(default_factory=dict)
    stated_schemas: dict[tuple[Name, Access], tuple[Column, ...]] = field(default_factory=dict)
    derived_schemas: dict[Name, tuple[Column, ...]] = field(default_factory=dict)
    unresolved: list[str] = field(default_factory=list)
    sought: set[Name] = field(default_factory=set)
    """Where a search path says that its tables may be."""

    def connect(self, source: Name, target: Name, evidence: Evidence) -> Flow:
        self.accesses |= {(source, Access.READ), (target, Access.WRITE)}
        return self.between.setdefault((source, target), Flow(evidence))

    def connect_all(
        self, sources: Collection[Name], targets: Collection[Name], evidence: Evidence
    ) -> None:
        """Connect each source to each target, at a cost that grows with their sum."""
        if len(sources) * len(targets) > MAX_PAIRS_PER_DATASET * (len(sources) + len(targets)):
            self.bundles.append((sources, targets, evidence))
            return
        for source, target in product(sources, targets):
            self.connect(source, target, evidence)
