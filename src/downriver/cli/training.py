"""The commands that learn from changes: `rehearse`, `train`, `predictions` and `patterns`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Annotated

from rich.table import Table
from rich.text import Text
from typer import Argument, Context, Exit, Option

from downriver.api.catalog import open_catalog
from downriver.cli import change_options as flag
from downriver.cli.change_options import changes_to_rehearse, given_flags, rehearsal_status
from downriver.cli.impact import STYLES, format_change, format_outcomes
from downriver.cli.options import AsJson, Namespace, Store
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import (
    counted,
    heading,
    plain,
    print_json,
    progress_bar,
    show,
    table,
    warn,
    warn_of,
    when,
)
from downriver.model.changes import (
    KNOWN_OUTCOMES,
    ChangeKind,
    KeptPrediction,
    Outcome,
    PredictionList,
    Rehearsal,
)
from downriver.model.errors import InputError
from downriver.model.training import (
    Basis,
    Evaluation,
    Pattern,
    Patterns,
    Scores,
    Split,
    TrainingReport,
)

Project = Annotated[
    str,
    Argument(metavar="PROJECT", help="A compiled dbt project, its manifest, or a folder of SQL."),
]
Database = Annotated[
    str | None, Option(metavar="FILE", help="The DuckDB file that it reads. It is never changed.")
]
NO_HISTORY = "None yet. They come from failed runs and past changes, or from `downriver rehearse`."
NO_LINEAGE = "None yet. They need column lineage."
FIGURES = ("accuracy>", "precision>", "recall>", "F1>", "AUC>")


def rehearse(
    context: Context,
    project: Project = ".",
    database: Database = None,
    changes: Annotated[int, Option(metavar="N", help="How many changes to draw at random.")] = 200,
    seed: Annotated[int, Option(metavar="N", help="The same seed draws the same changes.")] = 0,
    drop: flag.Drop = None,
    rename: flag.Rename = None,
    retype: flag.Retype = None,
    nulls: flag.Nulls = None,
    rescale: flag.Rescale = None,
    duplicate_rows: flag.DuplicateRows = None,
    lose_rows: flag.LoseRows = None,
    logic: flag.Logic = None,
    sql: flag.NewSql = None,
    late: flag.Late = None,
    each: flag.Each = None,
    fail_on: flag.FailOn = None,
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Make changes to a copy of a DuckDB pipeline, and see what they do."""
    given = given_flags(context.params)
    if len(given) > 1 or (fail_on and not given):
        raise InputError(
            "give one change, such as --drop TABLE.COLUMN; or several with --each FILE"
        )
    asked = changes_to_rehearse(*given[0], sql) if given else changes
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
    raise Exit(rehearsal_status(fail_on, found))


def predictions(store: Store = None, as_json: AsJson = False) -> None:
    """Compare past predictions with what then happened."""
    with existing_catalog(store) as catalog:
        found = catalog.predictions()
    print_json(found) if as_json else show_predictions(found)


def patterns(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many of each kind to list.")] = 10,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List what recurs: joint failures, paths, chains and weak spots."""
    with existing_catalog(store) as catalog:
        found = catalog.patterns(limit=limit)
    print_json(found) if as_json else show_patterns(found)


def train(
    history: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="First import these changes and their outcomes: JSON Lines."),
    ] = None,
    no_gnn: Annotated[bool, Option("--no-gnn", help="Leave out the graph neural network.")] = False,
    reset: Annotated[
        bool, Option("--reset", help="First forget the trained model and all imported changes.")
    ] = False,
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
        summary = (
            format_outcomes(one.outcomes.values()) or "nothing that can be judged is made from it."
        )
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
    rows = [
        (
            when(p.time),
            format_change(p.change),
            format_outcomes(a.predicted for a in p.assets),
            _since(p),
        )
        for p in found.predictions
    ]
    show(table(["asked", "change", "predicted", "since"], rows))
    wrong = [
        (format_change(kept.change), asset.name, asset.predicted, asset.observed)
        for kept in found.predictions
        for asset in kept.assets
        if asset.observed not in (None, asset.predicted)
    ]
    if wrong:
        show(heading("Where they differ"), table(["change", "asset", "predicted", "seen"], wrong))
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
    _section("Fail together", patterns.fail_together, units, ", ")
    _section("Usual paths of a change", patterns.propagation_paths, units)
    chains = patterns.transformation_chains
    _section("Recurring chains of transformations", chains, {Basis.LINEAGE: "datasets"})
    failures = {Basis.RUNS: "runs failed", Basis.CHANGES: "changes upstream broke it"}
    _section("Most fragile assets", patterns.fragile_assets, failures)
    _section("Riskiest columns", patterns.risky_columns, {Basis.LINEAGE: "assets downstream"})


def _section(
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
