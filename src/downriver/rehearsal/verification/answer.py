"""Verify a predicted answer by execution, and put the facts in place of the predictions."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from downriver.connectors.urls import url_of
from downriver.model.changes import (
    SEVERITY,
    AssetImpact,
    Change,
    ChangeKind,
    DiffImpact,
    Edit,
    EditKind,
    LabelledChange,
    Origin,
    Outcome,
    Unchecked,
)
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.model.names import dataset_id
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.model.verification import Fact, Method, Verification, VerifyOptions
from downriver.rehearsal.scratch import catalog_of, database_in, folder_of
from downriver.rehearsal.verification.ci_tables import compare_built
from downriver.rehearsal.verification.project import Finding, Project
from downriver.rehearsal.verification.scratch_run import run_both

UNKNOWN = 0.5
MAX_SHOWN_ROWS = 1_000
MAX_TIMEOUT_SECONDS = 86_400
Outside = Callable[[Sequence[Change], Collection[str]], Iterable[AssetImpact]]
"""Predicts what changes do to the store's assets outside the project, not through some tables."""


def execute(
    project: Project, before: str, after: str, options: VerifyOptions, settings: Settings
) -> Method:
    """Fill in the project's findings. `before` and `after` are as the user gave them."""
    if not 0 <= options.show_rows <= MAX_SHOWN_ROWS:
        raise InputError(f"--show-rows is from 0 to {MAX_SHOWN_ROWS:,}, not {options.show_rows}")
    if not 0 < options.timeout <= MAX_TIMEOUT_SECONDS:
        raise InputError(f"--timeout is above 0 and at most {MAX_TIMEOUT_SECONDS:,} seconds")
    # CI may have built over the file beside the new version.
    folders = [folder_of(path) for path in (before, after) if os.path.exists(path)]  # noqa: PTH110
    catalog = catalog_of([*project.old.values()])
    beside = next(filter(None, (database_in(folder, catalog) for folder in folders)), None)
    database = options.database or (str(beside) if beside else None)
    url = url_of(database) if database else None
    if not options.ci and (url is None or url.drivername == "duckdb"):
        run_both(project, folder_of(after).resolve(), url and Path(url.database or ""), options)
        return Method.SCRATCH
    if not database:
        raise InputError("--ci needs production too: give its file or URL with --database")
    compare_built(project, database, options, settings)
    return Method.COMPARISON


def verified_answer(
    predicted: DiffImpact, project: Project, method: Method, outside: Outside
) -> DiffImpact:
    assets = dict(_own_assets(project))
    facts, unverified = [], []
    for table, asset in assets.items():
        found = project.findings.get(table)
        if found and found.outcome:
            facts.append(Fact(asset.name, found.why, found.error, found.difference))
        elif asset.outcome is not Outcome.UNAFFECTED:
            unverified.append(Problem(asset.name, found.why if found else "it cannot be run"))
    others = [a for a in predicted.assets if a.kind == "pipeline" or a.name.lower() not in assets]
    combined = [*assets.values(), *_outside_assets(others, project, outside)]
    combined.sort(key=lambda a: (SEVERITY(a.outcome), -a.probability, len(a.path), a.name))
    return replace(
        predicted,
        edits=tuple(dict.fromkeys(_corrected(edit, project) for edit in predicted.edits)),
        assets=tuple(combined),
        unchecked=tuple(gap for gap in predicted.unchecked if not _is_settled(gap, project)),
        verification=Verification(method, tuple(facts), tuple(unverified)),
    )


def _own_assets(project: Project) -> Iterator[tuple[str, AssetImpact]]:
    paths: dict[str, tuple[str, ...]] = {}
    surprises: set[str] = set()
    """Tables that may differ in a way that the rules did not foresee."""
    for table in project.upstream_first(project.new):
        found, asset = project.findings.get(table), project.predicted.get(table)
        definition, inputs = project.new[table], project.inputs(table)
        name = definition.target
        before = next((paths[s] for s in inputs if s in paths and not project.is_equal(s)), ())
        is_exposed = not surprises.isdisjoint(inputs)
        if not (asset or is_exposed or (found and (found.is_hit or table in project.edited))):
            continue
        asset = asset or AssetImpact(
            dataset_id(name),
            name.namespace,
            name.name,
            definition.kind,
            Outcome.UNAFFECTED,
            0.0,
            False,
            (*before, name.name),
            "is edited",
            definition.owners,
        )
        if found and found.outcome:
            asset = _as_found(asset, found)
        elif asset.outcome is Outcome.UNAFFECTED and (is_exposed or not project.is_cleared(table)):
            asset = _doubted(asset, "reads a table that changes" if is_exposed else asset.why)
        elif asset.outcome is Outcome.FAILS and _is_disproved(table, project):
            asset = _doubted(asset, "reads a table that was predicted to fail, and does not")
        if asset.outcome is not Outcome.UNAFFECTED and project.is_cleared(table):
            surprises.add(table)
        paths[table] = asset.path
        yield table, asset


def _is_disproved(table: str, project: Project) -> bool:
    """Tell whether a table was to fail only because others would, all of which did run."""
    ancestors = [name for name in project.upstream_first([table]) if _is_broken(name, project)]
    return bool(ancestors) and all(_has_run(name, project) for name in ancestors)


def _is_broken(table: str, project: Project) -> bool:
    return any(edit.kind is EditKind.BROKEN for edit in project.edits.get(table, ()))


def _has_run(table: str, project: Project) -> bool:
    found = project.findings.get(table)
    return found is not None and found.outcome in (Outcome.CHANGES, Outcome.UNAFFECTED)


def _as_found(asset: AssetImpact, found: Finding) -> AssetImpact:
    if not found.is_hit and asset.outcome is Outcome.UNAFFECTED and not found.difference:
        return asset
    reachable = asset.reachable or found.is_hit
    outcome, probability = found.outcome or asset.outcome, float(found.is_hit)
    return replace(
        asset, outcome=outcome, probability=probability, reachable=reachable, why=found.why
    )


def _doubted(asset: AssetImpact, why: str) -> AssetImpact:
    return replace(asset, outcome=Outcome.MAY_CHANGE, probability=UNKNOWN, reachable=True, why=why)


def _outside_assets(
    predicted: Sequence[AssetImpact], project: Project, outside: Outside
) -> list[AssetImpact]:
    """Predict again, from what was found, for the assets that only the store knows."""
    tables = project.old.keys() | project.edits.keys()
    changes = [change for table in sorted(tables) for change in _changes_of(table, project)]
    again = {asset.id: asset for asset in outside(changes, tables & project.findings.keys())}
    cleared = [
        replace(a, outcome=Outcome.UNAFFECTED, probability=0.0, why="all that it reads is the same")
        if a.outcome is not Outcome.UNAFFECTED and a.name.lower() not in tables
        else a
        for a in predicted
        if a.id not in again
    ]
    return [*again.values(), *cleared]


def _changes_of(table: str, project: Project) -> Iterator[Change]:
    """Express what became of a table as changes, which the rules can follow."""
    found, name = project.findings.get(table), table
    asset = project.predicted.get(table)
    if project.is_equal(table) or (
        table in project.old and project.old[table].kind is not DatasetKind.TABLE
    ):
        return
    outcome = found.outcome if found and found.outcome else asset and asset.outcome
    if outcome is Outcome.FAILS:
        yield Change(ChangeKind.DROP, name)
    elif found and found.outcome and (difference := found.difference):
        yield from (Change(ChangeKind.DROP, name, column) for column in difference.dropped_columns)
        for column, (_, type_) in difference.retyped_columns.items():
            yield Change(ChangeKind.RETYPE, name, column, type_)
        if difference.added != 0 or difference.lost != 0:
            yield Change(ChangeKind.LOGIC, name)
        for column in (*difference.changed_columns, *difference.set_aside):
            yield Change(ChangeKind.LOGIC, name, column)
    else:
        yield from (edit.change for edit in project.edits.get(table, ()) if edit.change)
        yield Change(ChangeKind.LOGIC, name)


def _corrected(edit: Edit, project: Project) -> Edit:
    """Correct an edit that was to break its table and runs, or was to be harmless and is not."""
    table = edit.dataset.lower()
    found = project.findings.get(table)
    is_claim = edit.kind in (EditKind.BROKEN, EditKind.COSMETIC)
    if is_claim and found and found.outcome is Outcome.CHANGES:
        change = Change(ChangeKind.LOGIC, edit.dataset)
        return Edit(edit.dataset, EditKind.ROWS, None, "runs, and gives another result", change)
    if edit.kind is EditKind.BROKEN and _has_run(table, project):
        return Edit(edit.dataset, EditKind.COSMETIC, None, "runs, and gives the same result", None)
    is_own_error = found and found.error and table in project.edited
    if found and is_own_error and edit.kind in (EditKind.COSMETIC, EditKind.NEW_TABLE):
        change = Change(ChangeKind.DROP, edit.dataset)
        return Edit(edit.dataset, EditKind.BROKEN, None, f"fails: {found.why}", change)
    return edit


def _is_settled(gap: Unchecked, project: Project) -> bool:
    """Tell whether all that could not be read here has now been run."""
    found = [project.findings.get(name.name.lower()) for name in gap.writes]
    return bool(found) and all(one and one.outcome for one in found)


def labelled_changes(project: Project, namespace: str | None) -> Iterator[LabelledChange]:
    """Give what each edit did to the tables that no other edit reaches, for `train`."""
    origins = {table: {table} for table in project.edits if not project.is_cleared(table)}
    outcomes: dict[str, dict[str, Outcome]] = {table: {} for table in origins}
    for table in project.upstream_first(project.new):
        reaching = set[str]().union(*(origins.get(s, ()) for s in project.inputs(table)))
        found = project.findings.get(table)
        if table in origins:
            origins[table] |= reaching
            continue
        origins[table] = reaching
        if len(reaching) == 1 and found and found.outcome:
            outcomes[min(reaching)][project.new[table].target.name] = found.outcome
    for table, known in outcomes.items():
        changes = {edit.change for edit in project.edits[table] if edit.change}
        if len(changes) > 1 and all(change.kind is ChangeKind.LOGIC for change in changes):
            changes = {Change(ChangeKind.LOGIC, project.edits[table][0].dataset)}
        found = project.findings.get(table)
        is_misjudged = _is_broken(table, project) or (found and found.outcome is Outcome.FAILS)
        if known and len(changes) == 1 and not is_misjudged:
            change = replace(changes.pop(), namespace=namespace)
            yield LabelledChange(change, known, None, Origin.REHEARSED)
