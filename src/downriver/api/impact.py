"""The catalog's methods for predicting impact."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from downriver.api.base import OpenStore
from downriver.lineage.search import find
from downriver.model.changes import Change, Impact, LabelledChange, Origin, read_change
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.reports import Problem, Progress
from downriver.model.training import Evaluation, TrainingReport
from downriver.projection.projector import catch_up, missing_notes
from downriver.store import impact
from downriver.store.store import Store

# MERGED catalog.methods.impact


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
        from downriver.sources.changes import read_history

        key = self._settings.literal_key
        given = (item for file in history for item in read_history(os.fspath(file), key))
        return train_store(self._store, given, gnn=gnn, reset=reset, progress=progress)

    def evaluation(self) -> Evaluation:
        """What the latest training found, or else how the shipped model did."""
        from downriver.impact.models.files import latest_evaluation

        with self._store.reading() as connection:
            return latest_evaluation(connection)


# MERGED catalog.training
# Gathering a store's labelled changes, training on them, and keeping the result.

Given = Iterable[tuple[str, LabelledChange] | Problem]


def train_store(
    store: Store, given: Given, *, gnn: bool, reset: bool, progress: Progress | None
) -> TrainingReport:
    from downriver.impact.models.files import write_model
    from downriver.impact.outcome_labels import mine_changes
    from downriver.impact.training.trainer import train

    catch_up(store)
    imported, rejected = _import(store, given, reset=reset)
    with store.reading() as connection:
        labelled = [*mine_changes(connection), *impact.read_labelled_changes(connection)]
        model, verdict, evaluation, notes = train(connection, labelled, gnn=gnn, progress=progress)
    with store.writing() as connection:
        if model:
            impact.replace_trained_model(connection, write_model(model))
        if evaluation:
            impact.write_evaluation(connection, evaluation)
    origins = dict(Counter(str(one.origin) for one in labelled))
    return TrainingReport(imported, rejected, origins, bool(model), verdict, evaluation, notes)


def _import(store: Store, given: Given, *, reset: bool) -> tuple[int, tuple[Problem, ...]]:
    changes, rejected = _read(store, given)
    if rejected and not changes:
        raise InputError(f"no change could be used. {rejected[0].where}: {rejected[0].reason}")
    with store.writing() as connection:
        if reset:
            impact.remove_labelled_changes(connection, Origin.IMPORTED)
            impact.remove_trained_model(connection)
        return impact.add_labelled_changes(connection, changes), tuple(rejected)


def _read(store: Store, given: Given) -> tuple[list[LabelledChange], list[Problem]]:
    changes, rejected = [], []
    with store.reading() as connection:

        @cache
        def fault(name: str, namespace: str | None) -> str | None:
            try:
                find(connection, name, namespace, "dataset")
            except (UnknownNameError, AmbiguousNameError) as error:
                return str(error)
            return None

        for item in given:
            if isinstance(item, Problem):
                rejected.append(item)
            elif reason := fault(item[1].change.dataset, item[1].change.namespace):
                rejected.append(Problem(item[0], reason))
            else:
                changes.append(item[1])
    return changes, rejected
