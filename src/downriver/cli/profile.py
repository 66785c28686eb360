"""The `profile` and `backtest` commands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from typer import Argument, Exit, Option

from downriver.api import profiles
from downriver.cli.options import AsJson, Namespace, Store
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import (
    counted,
    diff_lines,
    heading,
    plain,
    print_json,
    show,
    table,
    warn_of,
    when,
)
from downriver.model.anomalies import Backtest, ReplayedSeries
from downriver.model.errors import InputError
from downriver.model.formatting import format_list, format_metric, format_number
from downriver.model.profiles import (
    CPU,
    DURATION,
    MEMORY,
    Bottlenecks,
    Comparison,
    Cost,
    Difference,
    Profile,
    ScoredRun,
    TransformationProfile,
    ValueCount,
)
from downriver.model.times import format_duration

MAX_VALUES_SHOWN = 3
ID_SHOWN = 13
MAIN_METRICS = (DURATION, CPU, MEMORY, "rows_read", "rows_written")
BAR = 20


def profile(
    name: Annotated[
        str | None, Argument(metavar="JOB", help="A job's name, or an edge's job_id.")
    ] = None,
    runs: Annotated[
        int | None,
        Option(metavar="N", min=1, max=100_000, help="List its last runs, and their anomalies."),
    ] = None,
    compare: Annotated[
        tuple[str, str] | None,
        Option(
            metavar="BEFORE AFTER",
            help="Each is a run's id, last, previous, a date, or a period: START..END.",
        ),
    ] = None,
    bottlenecks: Annotated[
        bool, Option("--bottlenecks", help="Rank where the time goes. Takes a dataset, or no name.")
    ] = False,
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show how a job behaves, or where the time goes."""
    if sum(map(bool, (runs, compare, bottlenecks))) > 1:
        raise InputError("give one of --runs, --compare and --bottlenecks")
    with existing_catalog(store) as catalog:
        if bottlenecks:
            ranked = catalog.bottlenecks(name, namespace=namespace)
            print_json(ranked) if as_json else _show_bottlenecks(ranked)
        elif name is None:
            raise InputError("name a job, or ask for --bottlenecks")
        elif runs:
            recent = catalog.runs(name, namespace=namespace, limit=runs)
            print_json({"runs": recent}) if as_json else _show_runs(recent)
        elif compare:
            compared = catalog.compare(name, *compare, namespace=namespace)
            print_json(compared) if as_json else _show_comparison(compared)
        else:
            found = catalog.profile(name, namespace=namespace)
            print_json(found) if as_json else _show_profile(found)


def backtest(
    files: Annotated[
        list[str],
        Argument(metavar="FILE", help="Tables with the columns timestamp and value, or -."),
    ],
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="Treat it as this metric, such as duration_seconds."),
    ] = None,
    sensitivity: Annotated[
        float,
        Option(metavar="N", help="From 0.1 to 10. At 2, half the usual departure is abnormal."),
    ] = 1.0,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Also draw them, in a .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show when a metric's history would have alerted."""
    report = profiles.backtest(*files, metric=metric, sensitivity=sensitivity, plot=plot)
    print_json(report) if as_json else _show_backtest(report)
    if report.rejected:
        raise Exit(1)


def _show_profile(profile: TransformationProfile) -> None:
    show(plain(profile.job.name, "bold") + plain(f"  job in {profile.job.namespace}"))
    show(*_summary_lines(profile))
    if len(profile.steps) <= 1:
        _show_one(profile)
        return
    for step in profile.steps:
        show(heading(f"Step {step.name}"))
        _show_one(step)


def _show_runs(runs: Sequence[ScoredRun]) -> None:
    metrics = [name for name in MAIN_METRICS if any(name in run.metrics for run in runs)]
    rows = [
        (
            when(run.time),
            run.run_id[:ID_SHOWN] + (f" step {run.step}" if run.step else ""),
            *(format_metric(name, run.metrics.get(name)) for name in metrics),
            "" if run.similarity is None else f"{run.similarity:.2f}",
            ", ".join(run.anomalies),
        )
        for run in runs
    ]
    headers = ["ended", "run", *(f"{name}>" for name in metrics), "similarity>", "anomalies"]
    show(table(headers, rows) if rows else "No finished runs.")


def _show_comparison(compared: Comparison) -> None:
    show(plain(compared.job.name, "bold"))
    show(f"Before: {_format_period(compared.before)}", f"After:  {_format_period(compared.after)}")
    for title, differences in (
        ("metric", compared.metrics),
        ("calls a run", compared.functions),
        ("uses of types a run", compared.types),
    ):
        rows = [_difference_row(found, is_metric=title == "metric") for found in differences]
        if rows:
            show("", table([title, "before>", "after>", "change>"], rows))
    if compared.parameters:
        places = [
            (p.name, _format_few(p.before), _format_few(p.after)) for p in compared.parameters
        ]
        show("", table(["parameter", "before", "after"], places))
    if compared.diff:
        show(heading("Code"), diff_lines(compared.diff))


def _difference_row(found: Difference, *, is_metric: bool) -> tuple[str, ...]:
    before, after, unit = found.before, found.after, found.name if is_metric else ""
    change = "new" if before is None else "gone" if after is None else ""
    if before and after is not None:
        change = f"{after / before:,.0f}x" if after >= 10 * before else f"{after / before - 1:+.0%}"
    return found.name, format_metric(unit, before), format_metric(unit, after), change


def _format_few(values: Sequence[Any], format_one: Callable[[Any], str] = repr) -> str:
    shown = map(format_one, values[:MAX_VALUES_SHOWN])
    return ", ".join([*shown, *["…"] * (len(values) > MAX_VALUES_SHOWN)])


def _format_count(seen: ValueCount) -> str:
    return f"{seen.value!r} ({seen.count:,} times)" if seen.count > 1 else repr(seen.value)


def _format_period(profile: Profile) -> str:
    if profile.runs <= 1:
        state = "failed run" if profile.failures else "run"
        return f"1 {state}, at {when(profile.last_run)}" if profile.runs else "No finished runs."
    failed = f", {profile.failures:,} failed" if profile.failures else ""
    return (
        f"{profile.runs:,} runs from {when(profile.first_run)} to {when(profile.last_run)}{failed}"
    )


def _summary_lines(profile: TransformationProfile) -> Iterator[str]:
    if schedule := profile.schedule:
        interval = format_duration(schedule.interval_seconds)
        yield f"Runs every {interval}; the next is late after {when(schedule.next_due)}."
    if profile.similarity is not None:
        yield f"Its last run's similarity to its history was {profile.similarity:.2f}."
    if profile.learning:
        yield f"Still learning what is normal for {format_list(profile.learning, most=16)}."


def _show_one(profile: Profile) -> None:
    show(_format_period(profile))
    if profile.metrics:
        rows = [
            (name, *(format_metric(name, value) for value in (m.median, m.p95, m.max, m.last)))
            for name, m in profile.metrics.items()
        ]
        show("", table(["metric", "median>", "p95>", "max>", "last>"], rows))
    _show_counts("function", "calls>", profile.functions)
    if profile.parameters:
        places = [(k, _format_few(p.values, _format_count)) for k, p in profile.parameters.items()]
        show("", table(["parameter", "latest values"], places))
    _show_counts("type", "uses>", profile.types)


def _show_counts(what: str, unit: str, counts: Mapping[str, int]) -> None:
    if counts:
        show("", table([what, unit], [(name, f"{count:,}") for name, count in counts.items()]))


def _show_bottlenecks(found: Bottlenecks) -> None:
    if not found.costliest:
        show("No job here has a finished run with a duration.")
        return
    if legs := found.critical_path:
        total = sum(leg.seconds for leg in legs)
        rows = [
            (
                leg.job.name,
                leg.dataset,
                format_duration(leg.seconds),
                "█" * round(BAR * leg.seconds / total),
            )
            for leg in legs
        ]
        title = f"Critical path to {legs[-1].dataset}: {format_duration(total)}"
        show(plain(title, "bold"), table(["job", "writes", "takes>", ""], rows))
    _show_costs("Costliest", found.costliest)
    _show_costs("Fastest-growing", found.fastest_growing)


def _show_costs(title: str, costs: Sequence[Cost]) -> None:
    rows = [
        (
            f"{cost.job.name} ({cost.step})" if cost.step else cost.job.name,
            format_duration(cost.seconds),
            format_number(round(cost.runs_per_day, 1)) if cost.runs_per_day else "",
            f"{cost.growth - 1:+.0%}" if cost.growth else "",
        )
        for cost in costs
    ]
    if rows:
        show(heading(title), table(["job", "takes>", "runs a day>", "growth>"], rows))


def _show_backtest(report: Backtest) -> None:
    warn_of("Rejected", report.rejected)
    for series in report.series:
        show(plain(series.file, "bold") + plain(f": {_format_outcome(series)}"))
        if series.alerts:
            rows = zip(series.alerts, series.reasons, strict=True)
            show(table(["", ""], [(f"  {time}", reason) for time, reason in rows]))


def _format_outcome(series: ReplayedSeries) -> str:
    points = counted(series.points, "point")
    if not series.judged:
        return f"still learning after {points}."
    return f"{counted(len(series.alerts), 'alert')}; {len(series.flagged):,} of {points} flagged."
