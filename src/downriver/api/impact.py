"""The catalog's methods for predicting impact, and for training the models."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from downriver.api.base import OpenStore
from downriver.lineage.graph import stored_graph
from downriver.model.changes import Change, Impact, LabelledChange, Origin, read_change
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.reports import Problem, Progress
from downriver.model.training import Evaluation, TrainingReport
from downriver.projection.projector import catch_up, missing_notes
from downriver.store import impact


class ImpactMethods(OpenStore):
    """Methods that import numpy and scikit-learn only when they are called."""

    def impact(self, change: Mapping[str, Any] | Change) -> Impact:
        """Predict what a change, such as `{"kind": "drop", "dataset": "t"}`, would do."""
        from downriver.impact.prediction import predict

        checked = read_change(change)
        with self._reading() as connection:
            found = predict(stored_graph(connection), checked, connection)
            return replace(found, notes=(*found.notes, *missing_notes(connection)))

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
        from downriver.impact.ensemble import write_model
        from downriver.impact.outcome_labels import mine_changes
        from downriver.impact.training.trainer import train

        catch_up(self._store)
        changes, rejected = self._read_histories(history)
        with self._store.writing() as connection:
            if reset:
                impact.remove_labelled_changes(connection, Origin.IMPORTED)
                impact.remove_trained_model(connection)
            imported = impact.add_labelled_changes(connection, changes)
        with self._store.reading() as connection:
            labelled = [*mine_changes(connection), *impact.read_labelled_changes(connection)]
            trained = train(connection, labelled, progress or (lambda *_: None), gnn=gnn)
        model, verdict, evaluation, notes = trained
        with self._store.writing() as connection:
            if model:
                impact.replace_trained_model(connection, write_model(model))
            if evaluation:
                impact.write_evaluation(connection, evaluation)
        origins = dict(Counter(str(one.origin) for one in labelled))
        return TrainingReport(imported, rejected, origins, bool(model), verdict, evaluation, notes)

    def evaluation(self) -> Evaluation:
        """Give the latest training's evaluation, or else the shipped model's."""
        from downriver.impact.ensemble import latest_evaluation

        with self._store.reading() as connection:
            return latest_evaluation(connection)

    def _read_histories(
        self, files: Iterable[str | os.PathLike[str]]
    ) -> tuple[list[LabelledChange], tuple[Problem, ...]]:
        from downriver.sources.changes import read_history

        changes, rejected, key = [], [], self._settings.literal_key
        with self._graph() as graph:
            find = cache(graph.find)
            for item in (item for file in files for item in read_history(os.fspath(file), key)):
                if isinstance(item, Problem):
                    rejected.append(item)
                    continue
                where, labelled = item
                try:
                    find(labelled.change.dataset, labelled.change.namespace, "dataset")
                    changes.append(labelled)
                except (UnknownNameError, AmbiguousNameError) as error:
                    rejected.append(Problem(where, str(error)))
        if rejected and not changes:
            raise InputError(f"no change could be used. {rejected[0].where}: {rejected[0].reason}")
        return changes, tuple(rejected)
