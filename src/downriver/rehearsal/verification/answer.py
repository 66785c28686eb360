"""Verify a predicted answer by execution, and put the facts in place of the predictions."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from downriver.connectors.urls import url_of
from downriver.impact.diff.beyond import EVEN
from downriver.impact.diff.table_effects import UNAFFECTED
from downriver.model.changes import (
    AssetImpact,
    Cause,
    Change,
    ChangeKind,
    DiffImpact,
    Edit,
    EditKind,
    LabelledChange,
    Origin,
    Outcome,
    Unchecked,
    worst_first,
)
from downriver.model.definitions import Definition
from downriver.model.errors import InputError
from downriver.model.names import dataset_id, identify
from downriver.model.reports import Problem
from downriver.model.settings import Settings
from downriver.model.verification import Fact, Method, Verification, VerifyOptions
from downriver.rehearsal.scratch import catalog_of, database_in, folder_of
from downriver.rehearsal.verification.ci_tables import compare_built
from downriver.rehearsal.verification.findings import ALL_THE_SAME, Finding, describe
from downriver.rehearsal.verification.project import Project
from downriver.rehearsal.verification.scratch_run import run_both

MAX_SHOWN_ROWS = 1_000
MAX_TIMEOUT_SECONDS = 86_400
DISPROVED = "reads a table that was predicted to fail, and does not"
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
    folders = [folder_of(path).resolve() for path in (before, after) if os.path.exists(path)]  # noqa: PTH110
    catalog = catalog_of([*project.old.values()])
    beside = next(filter(None, (database_in(folder, catalog) for folder in folders)), None)
    database = options.database or (str(beside) if beside else None)
    url = url_of(database) if database else None
    if not options.ci and (url is None or url.drivername == "duckdb"):
        run_both(project, folders[-1], url and Path(url.database or ""), options)
        return Method.SCRATCH
    if not url:
        raise InputError("--ci needs production too: give its file or URL with --database")
    compare_built(project, folders, url, options, settings)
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
        elif asset.outcome is not Outcome.UNAFFECTED and table in project.new:
            unverified.append(Problem(asset.name, found.why if found else "it cannot be run"))
    own = {asset.id for asset in project.predicted.values()}
    others = [asset for asset in predicted.assets if asset.id not in own]
    combined = [*assets.values(), *_outside_assets(others, assets, project, outside)]
    combined.sort(key=worst_first)
    gaps = [_as_left(gap) for gap in predicted.unchecked if not _is_settled(gap, project)]
    return replace(
        predicted,
        edits=tuple(dict.fromkeys(_corrected(edit, project) for edit in predicted.edits)),
        assets=tuple(combined),
        unchecked=(*gaps, *_missing_tables(project)),
        verification=Verification(method, tuple(facts), tuple(unverified)),
    )


def _own_assets(project: Project) -> Iterator[tuple[str, AssetImpact]]:
    assets = {table: one for table, one in project.predicted.items() if table not in project.new}
    surprises: set[str] = set()
    """Tables that may differ, though the rules had cleared them."""
    for table in project.upstream_first(project.new):
        found, inputs = project.findings.get(table), project.inputs[table]
        is_exposed = not surprises.isdisjoint(inputs)
        is_news = found and (found.is_hit or found.is_suspect)
        if not (table in project.predicted or is_exposed or is_news):
            continue
        asset = project.predicted.get(table) or _unforeseen(project.new[table])
        if found and found.outcome:
            inherited = [
                cause for name in inputs if name in assets for cause in assets[name].causes
            ]
            asset = _as_found(asset, found, inherited)
        elif asset.outcome is Outcome.FAILS:
            if table in project.effects and not project.is_still_to_fail(table):
                asset = _doubted(asset, found.why if found else DISPROVED)
        elif found and found.is_suspect and _is_in_doubt(asset, found):
            asset = _doubted(asset, found.why)
        elif is_exposed and asset.outcome is Outcome.UNAFFECTED:
            asset = _doubted(asset, "reads a table that may change")
        if asset.outcome is not Outcome.UNAFFECTED and project.is_cleared(table):
            surprises.add(table)
        assets[table] = asset
    yield from assets.items()


def _unforeseen(made: Definition) -> AssetImpact:
    identity = identify(made.target).name
    return AssetImpact(
        id=dataset_id(identity),
        namespace=identity.namespace,
        name=made.target.name,
        kind=made.kind,
        outcome=Outcome.UNAFFECTED,
        probability=0.0,
        reachable=False,
        path=(made.target.name,),
        why="",
        owners=made.owners,
    )


def _is_in_doubt(asset: AssetImpact, found: Finding) -> bool:
    """Tell whether a prediction is to give way: nothing differs, or it denies that anything can."""
    is_equal = found.difference is not None and not describe(found.difference)
    return is_equal or asset.outcome is Outcome.UNAFFECTED


def _as_found(asset: AssetImpact, found: Finding, inherited: Sequence[Cause]) -> AssetImpact:
    outcome, causes = found.outcome or asset.outcome, asset.causes
    if outcome is not asset.outcome:
        failures = [cause for cause in inherited if cause.outcome is Outcome.FAILS]
        likeliest = failures or causes or inherited or [Cause(asset.name, None, outcome)]
        causes = tuple(dict.fromkeys(replace(cause, outcome=outcome) for cause in likeliest))
    return replace(
        asset,
        outcome=outcome,
        probability=float(found.is_hit),
        reachable=asset.reachable or found.is_hit,
        why=found.why,
        causes=causes if found.is_hit else (),
    )


def _doubted(asset: AssetImpact, why: str) -> AssetImpact:
    outcome = Outcome.MAY_CHANGE
    causes = tuple(replace(cause, outcome=outcome) for cause in asset.causes)
    return replace(asset, outcome=outcome, probability=EVEN, reachable=True, why=why, causes=causes)


def _outside_assets(
    predicted: Sequence[AssetImpact],
    own: Mapping[str, AssetImpact],
    project: Project,
    outside: Outside,
) -> list[AssetImpact]:
    """Predict again, from what was found, for the assets that only the store knows."""
    if not predicted and own.keys() == project.predicted.keys():
        return []
    changes = [change for table, asset in own.items() for change in _changes(table, asset, project)]
    closed = {table for table, asset in own.items() if asset.outcome is not Outcome.FAILS}
    again = {asset.id: asset for asset in outside(changes, closed)}
    for was in predicted:
        if now := again.get(was.id):
            causes = was.causes if now.reachable else ()
            causes = (
                causes
                if now.outcome is was.outcome
                else tuple(replace(c, outcome=now.outcome) for c in causes)
            )
            again[was.id] = replace(now, causes=causes)
        else:
            again[was.id] = _as_found(was, Finding(Outcome.UNAFFECTED, ALL_THE_SAME), ())
    return list(again.values())


def _changes(table: str, asset: AssetImpact, project: Project) -> Iterator[Change]:
    """Express what became of a table as changes, which the rules can follow."""
    name, found = asset.name, project.findings.get(table)
    if asset.outcome is Outcome.FAILS:
        yield Change(ChangeKind.DROP, name)
    elif asset.outcome is Outcome.UNAFFECTED:
        return
    elif found and found.outcome and (difference := found.difference):
        yield from (Change(ChangeKind.DROP, name, column) for column in difference.dropped_columns)
        for column, (_, type_) in difference.retyped_columns.items():
            yield Change(ChangeKind.RETYPE, name, column, type_)
        if difference.added != 0 or difference.lost != 0:
            yield Change(ChangeKind.LOGIC, name)
        for column in (*difference.changed_columns, *difference.set_aside):
            yield Change(ChangeKind.LOGIC, name, column)
        if difference.added_columns or difference.is_reordered:
            # No kind of change adds or moves a column, but new SQL does.
            yield Change(ChangeKind.LOGIC, name, sql=project.new[table].sql)
    else:
        effect = project.effects.get(table, UNAFFECTED)
        known = [edit.change for edit in effect.differences if edit.change]
        yield from known or [Change(ChangeKind.LOGIC, name)]


def _corrected(edit: Edit, project: Project) -> Edit:
    """Correct an edit that was to break its table and runs, or was to be harmless and is not."""
    table = edit.dataset.lower()
    found = project.findings.get(table)
    is_claim = edit.kind in (EditKind.BROKEN, EditKind.COSMETIC)
    if edit.kind is EditKind.BROKEN and not project.has_run(table):
        return edit
    if is_claim and found and found.outcome is Outcome.CHANGES:
        change = Change(ChangeKind.LOGIC, edit.dataset)
        return Edit(edit.dataset, EditKind.ROWS, None, "runs, and gives another result", change)
    if edit.kind is EditKind.BROKEN:
        return Edit(edit.dataset, EditKind.COSMETIC, None, "runs, and gives the same result", None)
    is_own_error = found and found.error and table in project.edited
    if found and is_own_error and edit.kind in (EditKind.COSMETIC, EditKind.NEW_TABLE):
        change = Change(ChangeKind.DROP, edit.dataset)
        return Edit(edit.dataset, EditKind.BROKEN, None, f"fails: {found.why}", change)
    return edit


def _is_settled(gap: Unchecked, project: Project) -> bool:
    """Tell whether all that could not be read here has now been run."""
    found = [project.findings.get(name.name.lower()) for name in gap.writes]
    is_shown = (one and one.outcome and (one.has_run or not gap.blocking) for one in found)
    return bool(found) and all(is_shown)


def _as_left(gap: Unchecked) -> Unchecked:
    """Take back the advice to verify, which has been followed."""
    if "--verify" not in (gap.remedy or ""):
        return gap
    return replace(gap, remedy=(gap.remedy or "").partition(", or run it")[0] + ".")


def _missing_tables(project: Project) -> Iterator[Unchecked]:
    for table, found in project.findings.items():
        if found.is_missing:
            made, remedy = project.new[table], "Look in CI's log for why, or build it there."
            reason = f"makes {made.target.name}, which CI lacks, though it built other tables"
            yield Unchecked(made.where, reason, remedy, writes=(made.target,), blocking=True)


def labelled_changes(project: Project, namespace: str | None) -> Iterator[LabelledChange]:
    """Give what each edit did to the tables that no other edit reaches, for `train`."""
    origins = {t: {t} for t in project.edited | project.edits.keys() if not project.is_cleared(t)}
    outcomes: dict[str, dict[str, Outcome]] = {table: {} for table in origins}
    for table in project.upstream_first(project.new):
        reaching = set[str]().union(*(origins.get(name, ()) for name in project.inputs[table]))
        found = project.findings.get(table)
        if table not in origins and len(reaching) == 1 and found and found.outcome:
            outcomes[min(reaching)][project.new[table].target.name] = found.outcome
        origins[table] = origins.get(table, set()) | reaching
    for table, known in sorted(outcomes.items()):
        edits, found = project.edits.get(table, []), project.findings.get(table)
        changes = {edit.change for edit in edits if edit.change}
        if len(changes) > 1 and all(change.kind is ChangeKind.LOGIC for change in changes):
            changes = {Change(ChangeKind.LOGIC, edits[0].dataset)}
        # What follows from a mistake says nothing of the kind of change.
        is_mistake = any(edit.kind is EditKind.BROKEN for edit in edits) or (found and found.error)
        if known and len(changes) == 1 and len(origins[table]) == 1 and not is_mistake:
            change = replace(changes.pop(), namespace=namespace)
            yield LabelledChange(change, known, None, Origin.VERIFIED)
