"""The commands that learn from changes: `rehearse`, `train`, `predictions` and `patterns`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

from rich.table import Table
from rich.text import Text
from typer import Context, Exit

from downriver.api.catalog import open_catalog
from downriver.cli import impact
from downriver.cli.impact_report import STYLES, format_change, format_outcomes
from downriver.cli.options import AsJson, Namespace, Store, argument, flag, option
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import (
    heading,
    plain,
    print_json,
    progress_bar,
    section,
    show,
    table,
    warn,
    warn_of,
)
from downriver.impact.gate import FailOn
from downriver.model.changes import (
    KNOWN_OUTCOMES,
    ChangeKind,
    KeptPrediction,
    Outcome,
    PredictionList,
    Rehearsal,
)
from downriver.model.errors import InputError
from downriver.model.formatting import counted, format_list, when
from downriver.model.reports import Problem
from downriver.model.training import (
    Basis,
    Evaluation,
    Pattern,
    Patterns,
    Scores,
    Split,
    TrainingReport,
)
from downriver.sources.changes import read_changes

NO_HISTORY = "None yet. They come from failed runs and past changes, or from `downriver rehearse`."
NOTHING_JUDGED = "nothing that can be judged is made from it."
NO_LINEAGE = "None yet. They need column lineage."
FIGURES = ("accuracy>", "precision>", "recall>", "F1>", "AUC>")


def rehearse(
    context: Context,
    project: str = argument(
        "PROJECT", "A compiled dbt project, its manifest, or a folder of SQL.", default="."
    ),
    database: str | None = option("FILE", "The DuckDB file that it reads. It is never changed."),
    changes: int = option("N", "How many changes to draw at random.", default=200),
    seed: int = option("N", "The same seed draws the same changes.", default=0),
    drop: impact.Drop = None,
    rename: impact.Rename = None,
    retype: impact.Retype = None,
    nulls: impact.Nulls = None,
    rescale: impact.Rescale = None,
    duplicate_rows: impact.DuplicateRows = None,
    lose_rows: impact.LoseRows = None,
    logic: impact.Logic = None,
    sql: impact.NewSql = None,
    late: impact.Late = None,
    each: impact.Each = None,
    fail_on: impact.FailOnFlag = None,
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Make changes to a copy of a DuckDB pipeline, and see what they do."""
    given = impact.given_flags(context.params)
    if len(given) > 1 or (fail_on and not given):
        raise InputError(
            "give one change, such as --drop TABLE.COLUMN; or several with --each FILE"
        )
    asked = _changes_to_rehearse(*given[0], sql) if given else changes
    with (
        TemporaryDirectory() as folder,
        # A proposed change is not kept, so it should leave no store behind.
        open_catalog(f"{folder}/store.db" if given else store) as catalog,
        progress_bar() as progress,
    ):
        found = catalog.rehearse(
            project, asked, database=database, seed=seed, namespace=namespace, progress=progress
        )
    print_json(found) if as_json else show_outcomes(found) if given else show_summary(found)
    raise Exit(_exit_status(fail_on, found))


def _changes_to_rehearse(kind: str, text: str, sql_file: str | None) -> list[dict[str, Any]]:
    """Read a flag's changes. The rehearsal, which knows the tables, splits off the column."""
    if kind != "each":
        return [impact.change_from_flag(kind, text, sql_file, lambda _: True)]
    changes = []
    for item in read_changes(text):
        if isinstance(item, Problem):
            raise InputError(f"{item.where}: {item.reason}")
        changes.append(item[1].to_dict())
    return changes


def _exit_status(gate: FailOn | None, rehearsal: Rehearsal) -> int:
    """Give the exit status. A gate passes only if it could judge all that the changes reach."""
    changes = rehearsal.changes
    if gate is None or any(gate.bars(o) for one in changes for o in one.outcomes.values()):
        return int(gate is not None)
    unknown = {name for one in changes for name in one.not_run}
    if gate is FailOn.CHANGES:
        unknown.update(name for one in changes for name in one.not_compared)
    if not unknown:
        return 0
    warn(f"Stopped by --fail-on {gate}: {format_list(sorted(unknown))} could not be judged.")
    return 1 if any(one.outcomes for one in changes) else 2


def predictions(store: Store = None, as_json: AsJson = False) -> None:
    """Compare past predictions with what then happened."""
    with existing_catalog(store) as catalog:
        found = catalog.predictions()
    print_json(found) if as_json else show_predictions(found)


def patterns(
    limit: int = option("N", "How many of each kind to list.", default=10, min=1),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List what recurs: joint failures, paths, chains and weak spots."""
    with existing_catalog(store) as catalog:
        found = catalog.patterns(limit=limit)
    print_json(found) if as_json else show_patterns(found)


def train(
    history: list[str] | None = option(
        "FILE", "First import these changes and their outcomes: JSON Lines."
    ),
    no_gnn: bool = flag("--no-gnn", "Leave out the graph neural network."),
    reset: bool = flag("--reset", "First forget the trained model and all imported changes."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Fit the impact models to past changes, and judge them."""
    with existing_catalog(store, must_exist=True) as catalog, progress_bar() as progress:
        report = catalog.train(*history or (), gnn=not no_gnn, reset=reset, progress=progress)
    print_json(report) if as_json else show_training(report)
    raise Exit(1 if report.rejected else 0)


def show_outcomes(rehearsal: Rehearsal) -> None:
    _warn(rehearsal)
    for one in rehearsal.changes:
        summary = format_outcomes(one.outcomes.values()) or NOTHING_JUDGED
        show(Text.assemble(plain(format_change(one.change), "bold"), f": {summary}"), "")
        rows = [
            (plain(outcome, STYLES[outcome]), name, one.details.get(name, ""))
            for outcome in KNOWN_OUTCOMES
            for name in one.outcomes
            if one.outcomes[name] is outcome
        ]
        rows += [(plain("not known"), n, "it, or what it reads, cannot run") for n in one.not_run]
        rows += [(plain("not known"), name, "cannot be compared") for name in one.not_compared]
        if rows:
            show(table(["outcome", "table", "what happened"], rows), "")


def show_summary(rehearsal: Rehearsal) -> None:
    _warn(rehearsal)
    made = Counter(one.change.kind for one in rehearsal.changes)
    found: defaultdict[ChangeKind, Counter[Outcome]] = defaultdict(Counter)
    for one in rehearsal.changes:
        found[one.change.kind].update(one.outcomes.values())
    if not made:
        show("No table is made from another that has rows, so there is nothing to rehearse.")
        return
    rows = [(k, made[k], *(found[k][o] for o in KNOWN_OUTCOMES)) for k in ChangeKind if made[k]]
    show(f"Rehearsed {counted(made.total(), 'change')}, and kept the outcomes for `train`.", "")
    show(table(["kind", "made>", *(f"{outcome}>" for outcome in KNOWN_OUTCOMES)], rows))


def _warn(rehearsal: Rehearsal) -> None:
    for problem in rehearsal.set_aside:
        warn(f"Set aside: {problem.where} {problem.reason}")
    for note in rehearsal.notes:
        warn(f"Note: {note}")


def show_predictions(found: PredictionList) -> None:
    if not found.predictions:
        show("No prediction is kept yet. `downriver impact` keeps its answers.")
        return
    rows = []
    for kept in found.predictions:
        predicted = format_outcomes(asset.predicted for asset in kept.assets)
        rows.append((when(kept.time), format_change(kept.change), predicted, _since(kept)))
    show(table(["asked", "change", "predicted", "since"], rows))
    wrong = [
        (format_change(kept.change), asset.name, asset.predicted, asset.observed)
        for kept in found.predictions
        for asset in kept.assets
        if asset.observed not in (None, asset.predicted)
    ]
    section("Where they differ", ["change", "asset", "predicted", "seen"], wrong)
    if found.right or wrong:
        errors = f"{found.missed:,} missed, {found.overstated:,} overstated"
        show("", f"{found.right:,} right, {errors}.")


def _since(kept: KeptPrediction) -> str:
    if kept.made is None:
        return "not seen to be made"
    seen = format_outcomes(asset.observed for asset in kept.assets if asset.observed)
    return f"made {when(kept.made)}: {seen or 'nothing downstream has run'}"


def show_patterns(patterns: Patterns) -> None:
    units = {Basis.RUNS: "occasions", Basis.CHANGES: "changes"}
    _show_kind("Fail together", patterns.fail_together, units, ", ")
    _show_kind("Usual paths of a change", patterns.propagation_paths, units)
    chains = patterns.transformation_chains
    _show_kind("Recurring chains of transformations", chains, {Basis.LINEAGE: "datasets"})
    failures = {Basis.RUNS: "runs failed", Basis.CHANGES: "changes upstream broke it"}
    _show_kind("Most fragile assets", patterns.fragile_assets, failures)
    _show_kind("Riskiest columns", patterns.risky_columns, {Basis.LINEAGE: "assets downstream"})


def _show_kind(
    title: str, found: Sequence[Pattern], units: dict[Basis, str], between: str = " → "
) -> None:
    rows = []
    for one in found:
        text = between.join(asset.name for asset in one.assets)
        text = f"{' → '.join(one.steps)}, as in {text}" if one.steps else text
        text = f"{text}: {one.column}" if one.column else text
        rows.append((f"{one.support:,} of {one.out_of:,}", plain(units[one.basis], "dim"), text))
    empty = plain(NO_LINEAGE if Basis.LINEAGE in units else NO_HISTORY, "dim")
    show(heading(title), table(["", "", ""], rows) if rows else empty)


def show_training(report: TrainingReport) -> None:
    warn_of("Rejected", report.rejected)
    origins = ", ".join(f"{count:,} {origin}" for origin, count in report.changes.items())
    total = counted(sum(report.changes.values()), "labelled change")
    if origins:
        show(plain(f"{total}: {origins}."))
    if report.evaluation:
        show_evaluation(report.evaluation)
    show(plain(report.verdict, "bold"))
    if not origins:
        show("`downriver rehearse` makes some, and `downriver train --history FILE` imports them.")
    for note in report.notes:
        warn(f"Note: {note}")


def show_evaluation(evaluation: Evaluation) -> None:
    for split in evaluation.splits:
        overall = split.models[-1].overall
        counts = f"{counted(overall.pairs, 'descendant')}, {overall.affected:,} affected"
        show(heading(f"Held out by {split.by}: {counted(split.changes, 'change')}, {counts}"))
        show(table(["model", *FIGURES], [[m.model, *_figures(m.overall)] for m in split.models]))
    show("", _breakdown(evaluation.splits[0], "asset type"))
    show("", _breakdown(evaluation.splits[0], "change kind"))
    shares = ", ".join(f"{share:.0%} {name}" for name, share in evaluation.weights.items())
    show("", plain(f"The combined model is {shares}."))


def _breakdown(split: Split, by: str) -> Table:
    rules, combined = (
        model.by_asset_type if by == "asset type" else model.by_change_kind
        for model in (split.models[0], split.models[-1])
    )
    rows = []
    for name, scores in combined.items():
        figures = *_figures(scores), *_figures(rules[name])[-2:]
        caveat = plain("" if scores.enough else "too few to judge", "dim")
        rows.append([name, f"{scores.pairs:,}", f"{scores.affected:,}", *figures, caveat])
    return table([by, "assets>", "affected>", *FIGURES, "rules' F1>", "rules' AUC>", ""], rows)


def _figures(scores: Scores) -> list[str]:
    figures = scores.accuracy, scores.precision, scores.recall, scores.f1, scores.auc
    return ["-" if figure is None else f"{figure:.3f}" for figure in figures]
