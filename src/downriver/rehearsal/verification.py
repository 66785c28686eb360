"""Verify the predicted impact of a pull request by execution."""

from collections.abc import Callable, Collection, Iterable, Sequence

from downriver.model.changes import AssetImpact, Change, DiffImpact, LabelledChange
from downriver.model.errors import InputError
from downriver.model.verification import VerifyOptions
from downriver.sources.versions import Versions

Outside = Callable[[Sequence[Change], Collection[str]], Iterable[AssetImpact]]
"""Predicts what changes do to the store's assets outside the project, not through some tables."""


def verify(
    predicted: DiffImpact, versions: Versions, options: VerifyOptions, outside: Outside
) -> tuple[DiffImpact, list[LabelledChange]]:
    """Replace predictions with facts. Also gives the outcomes, for training."""
    raise InputError("--verify is not available")
