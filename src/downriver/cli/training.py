"""The commands that learn from changes: `rehearse`, `predictions` and `patterns`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated

from rich.table import Table
from rich.text import Text
from typer import Argument, Context, Exit, Option

from downriver.cli import change_options as flag
from downriver.cli.impact import STYLES, tally, title_of
from downriver.cli.options import AsJson, Namespace, Store
from downriver.cli.terminal import counted, heading, plain, show, table, warn, warn_of, when
from downriver.model.changes import ChangeKind, KeptPrediction, Outcome, PredictionList, Rehearsal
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

# MERGED cli.rehearse

Project = Annotated[
    str,
    Argument(metavar="PROJECT", help="A compiled dbt project, its manifest, or a folder of SQL."),
]
Database = Annotated[
    str | None, Option(metavar="FILE", help="The DuckDB file that it reads. It is never changed.")
]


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
    from tempfile import TemporaryDirectory

    from downriver.api.catalog import open_catalog
    from downriver.cli.change_options import changes_to_rehearse, given_flags, rehearsal_status
    from downriver.cli.terminal import print_json, progress_bar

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
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json

    with existing_catalog(store) as catalog:
        found = catalog.predictions()
    print_json(found) if as_json else show_predictions(found)


def patterns(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many of each kind to list.")] = 10,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List what recurs: joint failures, paths, chains and weak spots."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json

    with existing_catalog(store) as catalog:
        found = catalog.patterns(limit=limit)
    print_json(found) if as_json else show_patterns(found)


# MERGED cli.train
# The `train` command.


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
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json, progress_bar

    with existing_catalog(store, must_exist=True) as catalog, progress_bar() as progress:
        report = catalog.train(*history or (), gnn=not no_gnn, reset=reset, progress=progress)
    print_json(report) if as_json else show_training(report)
    raise Exit(1 if report.rejected else 0)


# MERGED cli.views.rehearsals


def show_outcomes(rehearsal: Rehearsal) -> None:
    _warn(rehearsal)
    for one in rehearsal.changes:
        said = tally(one.outcomes.values()) or "nothing that can be judged is made from it."
        show(Text.assemble(plain(title_of(one.change), "bold"), f": {said}"), "")
        rows = [
            (plain(outcome, STYLES[outcome]), name, one.details.get(name, ""))
            for outcome in Outcome
            for name in one.outcomes
            if one.outcomes[name] is outcome
        ]
        rows += [
            (plain("not known"), name, "it, or what it reads, cannot run") for name in one.not_run
        ]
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
    rows = [
        (kind, made[kind], *(found[kind][o] for o in Outcome)) for kind in ChangeKind if made[kind]
    ]
    show(
        f"Rehearsed {counted(made.total(), 'change')}, and kept the outcomes for `train`.",
        "",
        table(["kind", "made>", *(f"{outcome}>" for outcome in Outcome)], rows),
    )


def _warn(rehearsal: Rehearsal) -> None:
    for problem in rehearsal.set_aside:
        warn(f"Set aside: {problem.where} {problem.reason}")
    for note in rehearsal.notes:
        warn(f"Note: {note}")


# MERGED cli.views.predictions


def show_predictions(found: PredictionList) -> None:
    if not found.predictions:
        show("No prediction is kept yet. `downriver impact` keeps its answers.")
        return
    rows = [
        (
            when(kept.time),
            title_of(kept.change),
            tally(a.predicted for a in kept.assets),
            _since(kept),
        )
        for kept in found.predictions
    ]
    show(table(["asked", "change", "predicted", "since"], rows))
    wrong = [
        (title_of(kept.change), asset.name, asset.predicted, asset.observed)
        for kept in found.predictions
        for asset in kept.assets
        if asset.observed not in (None, asset.predicted)
    ]
    if wrong:
        show(heading("Where they differ"), table(["change", "asset", "predicted", "seen"], wrong))
    if found.right or wrong:
        show(
            "", f"{found.right:,} right, {found.missed:,} missed, {found.overstated:,} overstated."
        )


def _since(kept: KeptPrediction) -> str:
    if kept.made is None:
        return "not seen to be made"
    seen = tally(asset.observed for asset in kept.assets if asset.observed)
    return f"made {when(kept.made)}: {seen or 'nothing downstream has run'}"


# MERGED cli.views.patterns

NO_HISTORY = "None yet. They come from failed runs and past changes, or from `downriver rehearse`."
NO_LINEAGE = "None yet. They need column lineage."


def show_patterns(patterns: Patterns) -> None:
    occasions = {Basis.RUNS: "occasions", Basis.CHANGES: "changes"}
    _section("Fail together", patterns.fail_together, lambda p: _names(p, ", "), occasions)
    _section("Usual paths of a change", patterns.propagation_paths, _names, occasions)
    _section(
        "Recurring chains of transformations",
        patterns.transformation_chains,
        lambda p: f"{' → '.join(p.steps)}, as in {_names(p)}",
        {Basis.LINEAGE: "datasets"},
    )
    failures = {Basis.RUNS: "runs failed", Basis.CHANGES: "changes upstream broke it"}
    _section("Most fragile assets", patterns.fragile_assets, _names, failures)
    _section(
        "Riskiest columns",
        patterns.risky_columns,
        lambda p: f"{_names(p)}: {p.column}",
        {Basis.LINEAGE: "assets downstream"},
    )


def _section(
    title: str, found: Sequence[Pattern], words: Callable[[Pattern], str], units: dict[Basis, str]
) -> None:
    rows = [
        (f"{p.support:,} of {p.out_of:,}", plain(units[p.basis], "dim"), words(p)) for p in found
    ]
    empty = plain(NO_LINEAGE if Basis.LINEAGE in units else NO_HISTORY, "dim")
    show(heading(title), table(["", "", ""], rows) if rows else empty)


def _names(pattern: Pattern, between: str = " → ") -> str:
    return between.join(asset.name for asset in pattern.assets)


# MERGED cli.views.training

FIGURES = ("accuracy>", "precision>", "recall>", "F1>", "AUC>")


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
    rows = [
        [
            name,
            f"{scores.pairs:,}",
            f"{scores.affected:,}",
            *_figures(scores),
            *_figures(rules[name])[-2:],
            plain("" if scores.enough else "too few to judge", "dim"),
        ]
        for name, scores in combined.items()
    ]
    return table([by, "assets>", "affected>", *FIGURES, "rules' F1>", "rules' AUC>", ""], rows)


def _figures(scores: Scores) -> list[str]:
    figures = scores.accuracy, scores.precision, scores.recall, scores.f1, scores.auc
    return ["-" if figure is None else f"{figure:.3f}" for figure in figures]
