"""The catalog's methods for predicting, comparing and rehearsing changes, and for training."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from downriver.api.base import OpenStore
from downriver.impact.patterns import mine_patterns
from downriver.impact.prediction_log import compare_with_history, log_predictions
from downriver.lineage.graph import stored_graph
from downriver.model.changes import (
    Change,
    DiffImpact,
    Impact,
    LabelledChange,
    Origin,
    PredictionList,
    Rehearsal,
    read_change,
)
from downriver.model.errors import AmbiguousNameError, InputError, StoreError, UnknownNameError
from downriver.model.reports import Problem, Progress
from downriver.model.training import Evaluation, Patterns, TrainingReport
from downriver.model.verification import DEFAULT_TIMEOUT_SECONDS, VerifyOptions
from downriver.plugins.sources import ReadOptions
from downriver.projection.projector import catch_up, missing_notes
from downriver.redaction import Hasher
from downriver.sources.changes import read_history
from downriver.sql.redaction import redact_code
from downriver.store import impact
from downriver.store.impact import add_labelled_changes

FilePath = str | os.PathLike[str]


class ChangeMethods(OpenStore):
    """What is slow to import, such as scikit-learn, is imported on first use."""

    def impact(self, change: Mapping[str, Any] | Change) -> Impact:
        """Predict what a change, such as `{"kind": "drop", "dataset": "t"}`, would do."""
        from downriver.impact.prediction import predict

        checked = read_change(change)
        with self._reading() as connection:
            found = predict(stored_graph(connection), checked, connection)
            return replace(found, notes=(*found.notes, *missing_notes(connection)))

    def impact_of_diff(
        self,
        before: FilePath,
        after: FilePath = ".",
        *,
        namespace: str | None = None,
        dialect: str | None = None,
        default_database: str | None = None,
        default_schema: str | None = None,
        verify: bool = False,
        database: FilePath | None = None,
        ci: FilePath | None = None,
        show_rows: int = 0,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> DiffImpact:
        """Compare two dbt manifests or SQL folders, and predict what the edits would do.

        `before` may instead be a git revision, or a range of two, of the path `after`.
        What it predicts of the store's assets is kept for `predictions`.

        With `verify`, both versions run on a scratch copy of the DuckDB file `database`. On other
        engines, or with `ci`, the tables that CI built are compared with those of `database`.
        """
        from downriver.api.draft import draft_graph
        from downriver.impact.diff.comparison import Comparison
        from downriver.impact.diff.reach import Reach
        from downriver.sources.versions import read_versions

        if not verify and (database or ci or show_rows):
            raise InputError("--database, --ci and --show-rows go with --verify")
        places = (os.fspath(place) if place else None for place in (database, ci))
        request = VerifyOptions(next(places), next(places), show_rows, timeout)
        options = ReadOptions(
            namespace, dialect, default_database, default_schema, settings=self._settings
        )
        versions = read_versions(os.fspath(before), os.fspath(after), options)
        comparison = Comparison(versions.before, versions.after)
        draft = draft_graph(comparison)
        with self._reading() as connection:
            missing = missing_notes(connection)
            reach = Reach(comparison, draft, connection, namespace)
            answer = reach.answer()
        keep_predictions(self, reach.predictions)
        if verify:
            from downriver.rehearsal.verification import answer as verification
            from downriver.rehearsal.verification.project import Project

            project = Project(comparison, answer)
            paths = os.fspath(before), os.fspath(after)
            method = verification.execute(project, *paths, request, self._settings)
            with self._reading() as connection:
                outside = Reach(comparison, draft, connection, namespace).outside
                answer = verification.verified_answer(answer, project, method, outside)
            if labelled := list(verification.labelled_changes(project, namespace)):
                with suppress(StoreError), self._store.writing() as connection:
                    add_labelled_changes(connection, labelled)
        return replace(answer, notes=(*versions.notes, *answer.notes, *missing))

    def predictions(self) -> PredictionList:
        """List the kept predictions, newest first, each beside what then happened."""
        with self._reading() as connection:
            return compare_with_history(connection)

    def patterns(self, *, limit: int = 10) -> Patterns:
        """Find what recurs in the lineage, in failures and in changes: `limit` of each kind."""
        if limit < 1:
            raise InputError(f"the limit must be at least 1, not {limit}")
        with self._reading() as connection:
            return mine_patterns(connection, limit)

    def rehearse(
        self,
        project: FilePath,
        changes: int | Iterable[Mapping[str, Any] | Change] = 200,
        *,
        database: FilePath | None = None,
        seed: int = 0,
        namespace: str | None = None,
        progress: Progress | None = None,
    ) -> Rehearsal:
        """Make changes to a scratch copy of a dbt or SQL pipeline on DuckDB, and see what they do.

        Given a number, it draws so many changes, and keeps their outcomes for `train`.
        """
        from downriver.rehearsal.projects import rehearse

        if isinstance(changes, int) and changes < 1:
            raise InputError(f"the number of changes must be at least 1, not {changes}")
        asked = changes if isinstance(changes, int) else [read_change(one) for one in changes]
        if not asked:
            raise InputError("no change was given to rehearse")
        file = None if database is None else Path(database)
        rehearsal = rehearse(os.fspath(project), file, asked, seed, progress)
        return self._keep_outcomes(rehearsal, namespace) if isinstance(asked, int) else rehearsal

    def train(
        self,
        *history: FilePath,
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
        self, files: Iterable[FilePath]
    ) -> tuple[list[LabelledChange], tuple[Problem, ...]]:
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

    def _keep_outcomes(self, rehearsal: Rehearsal, namespace: str | None) -> Rehearsal:
        hasher = Hasher.for_setting(self._settings.literal_key)

        def scrubbed(change: Change) -> Change:
            sql = change.sql and redact_code(change.sql, "duckdb", hasher)
            return replace(change, sql=sql, namespace=namespace)

        labelled = [
            LabelledChange(scrubbed(one.change), one.outcomes, None, Origin.REHEARSED)
            for one in rehearsal.changes
            if one.outcomes
        ]
        with self._store.writing() as connection:
            add_labelled_changes(connection, labelled)
        with suppress(AmbiguousNameError):
            if labelled and not has_dataset(self, namespace, labelled[0].change.dataset):
                note = "The store does not know these tables. Ingest the pipeline before `train`."
                return replace(rehearsal, notes=(note,))
        return rehearsal


def has_dataset(catalog: OpenStore, namespace: str | None, name: str) -> bool:
    """Check whether a dataset has this name or suffix. Raises if several have."""
    with catalog._graph() as graph:
        try:
            graph.find(name, namespace, "dataset")
        except UnknownNameError:
            return False
    return True


def is_incomplete(catalog: OpenStore) -> bool:
    """Check whether some of the log could not be projected."""
    with catalog._store.reading() as connection:
        return bool(missing_notes(connection))


def keep_predictions(catalog: OpenStore, impacts: Iterable[Impact]) -> None:
    """Add predictions to the prediction log, unless the store cannot be written."""
    if impacts := [impact for impact in impacts if impact.assets]:
        with suppress(StoreError), catalog._store.writing() as connection:
            log_predictions(connection, impacts, datetime.now(UTC))
