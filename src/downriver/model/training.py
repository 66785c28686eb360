"""How well the impact models do on past changes, and the patterns that recur in those."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from downriver.model.reports import Problem
from downriver.model.values import Value


class Scores(Value, frozen=True):
    """Scores over pairs of a change and a descendant. One that cannot be computed is None."""

    pairs: int
    affected: int
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None
    enough: bool
    """Whether there are enough pairs, both affected and not, to judge by."""


class ModelScores(Value, frozen=True):
    model: str
    """`rules`, `shipped`, `forest`, `boosting`, `gnn` or `combined`."""
    overall: Scores
    by_asset_type: dict[str, Scores]
    by_change_kind: dict[str, Scores]


class CalibrationBin(Value, frozen=True):
    pairs: int
    predicted: float
    observed: float


class Split(Value, frozen=True):
    """Scores of changes by models that had not seen them."""

    by: Literal["change", "time", "pipeline"]
    changes: int
    models: tuple[ModelScores, ...]
    calibration: tuple[CalibrationBin, ...]
    """Of the combined model."""


class Evaluation(Value, frozen=True):
    source: Literal["shipped", "trained"]
    time: datetime | None
    changes: int
    splits: tuple[Split, ...]
    weights: dict[str, float]
    """Each model's share of the combined one."""
    adopted: bool
    """Whether the combined model was put to use, rather than the one before it being kept."""
    notes: tuple[str, ...]


class TrainingReport(Value, frozen=True):
    imported: int
    rejected: tuple[Problem, ...]
    changes: dict[str, int]
    """The labelled changes, by their origin."""
    adopted: bool
    verdict: str
    evaluation: Evaluation | None
    """None where there was too little to train on."""
    notes: tuple[str, ...]


class Basis(StrEnum):
    """What a pattern's support counts."""

    RUNS = "runs"
    CHANGES = "changes"
    """Those that were seen in the store, rehearsed or imported."""
    LINEAGE = "lineage"


class Asset(Value, frozen=True):
    id: str
    name: str


class Pattern(Value, frozen=True):
    assets: tuple[Asset, ...]
    """For a chain of transformations, one example."""
    support: int
    out_of: int
    basis: Basis
    column: str | None = None
    steps: tuple[str, ...] = ()


class Patterns(Value, frozen=True):
    fail_together: tuple[Pattern, ...]
    """Times that all failed, out of times that any did."""
    propagation_paths: tuple[Pattern, ...]
    """Changes that went all the way, out of those that touched the first asset."""
    transformation_chains: tuple[Pattern, ...]
    """Datasets that end such a chain, out of those that end any."""
    fragile_assets: tuple[Pattern, ...]
    """Runs that failed, or changes upstream that it failed from, out of all."""
    risky_columns: tuple[Pattern, ...]
    """Assets that depend on the column, out of those downstream of its dataset."""
