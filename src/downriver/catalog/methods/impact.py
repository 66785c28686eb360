"""The catalog's methods for predicting impact."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from downriver.catalog.methods.base import OpenStore
from downriver.model.changes import Change, Impact, read_change
from downriver.model.evaluations import Evaluation, TrainingReport
from downriver.model.reports import Progress
from downriver.projection.reading import missing_notes


class ImpactMethods(OpenStore):
    """What needs numpy or scikit-learn is imported on first use."""

    def impact(self, change: Mapping[str, Any] | Change) -> Impact:
        """What a change, such as `{"kind": "drop", "dataset": "t", "column": "c"}`, would do."""
        from downriver.impact.prediction import predict

        checked = read_change(change)
        with self._graph() as graph:
            found = predict(graph, checked)
            return replace(found, notes=(*found.notes, *missing_notes(graph.connection)))

    def train(
        self,
        *history: str | os.PathLike[str],
        gnn: bool = True,
        reset: bool = False,
        progress: Progress | None = None,
    ) -> TrainingReport:
        """Add these files of labelled changes to the store's, fit the models, and judge them.

        `reset` first forgets the trained model and the changes that were imported before.
        """
        from downriver.catalog.training import train_store
        from downriver.sources.histories import read_history

        key = self._settings.literal_key
        given = (item for file in history for item in read_history(os.fspath(file), key))
        return train_store(self._store, given, gnn=gnn, reset=reset, progress=progress)

    def evaluation(self) -> Evaluation:
        """What the latest training found, or else how the shipped model did."""
        from downriver.impact.models.choosing import latest_evaluation

        with self._store.reading() as connection:
            return latest_evaluation(connection)
