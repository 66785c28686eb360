"""The `profile` and `backtest` commands."""

from collections.abc import Callable, Sequence
from typing import Any

from typer import Exit

from downriver.api import profiles
from downriver.cli.options import AsJson, Namespace, Store, argument, flag, option
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import (
    diff_lines,
    heading,
    plain,
    print_json,
    section,
    show,
    table,
    warn_of,
)
from downriver.model.anomalies import Backtest
from downriver.model.errors import InputError
from downriver.model.formatting import counted, format_list, format_metric, format_number, when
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
    name: str | None = argument("JOB", "A job's name, or an edge's job_id.", default=None),
    runs: int | None = option("N", "List its last runs, and their anomalies.", min=1, max=100_000),
    compare: tuple[str, str] | None = option(
        "BEFORE AFTER", "Each is a run's id, last, previous, a date, or a period: START..END."
    ),
    bottlenecks: bool = flag(
        "--bottlenecks", "Rank where the time goes. Takes a dataset, or no name."
    ),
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
    files: list[str] = argument("FILE", "Tables with the columns timestamp and value, or -."),
    metric: str | None = option("NAME", "Treat it as this metric, such as duration_seconds."),
    sensitivity: float = option(
        "N", "From 0.1 to 10. At 2, half the usual departure is abnormal.", default=1.0
    ),
    plot: str | None = option("FILE", "Also draw them, in a .png, .svg or .pdf."),
    as_json: AsJson = False,
) -> None:
    """Show when a metric's history would have alerted."""
    report = profiles.backtest(*files, metric=metric, sensitivity=sensitivity, plot=plot)
    print_json(report) if as_json else _show_backtest(report)
    if report.rejected:
        raise Exit(1)


def _show_profile(profile: TransformationProfile) -> None:
    show(plain(profile.job.name, "bold") + plain(f"  job in {profile.job.namespace}"))
    if schedule := profile.schedule:
        interval = format_duration(schedule.interval_seconds)
        show(f"Runs every {interval}; the next is late after {when(schedule.next_due)}.")
    if profile.similarity is not None:
        show(f"Its last run's similarity to its history was {profile.similarity:.2f}.")
    if profile.learning:
        show(f"Still learning what is normal for {format_list(profile.learning, most=16)}.")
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
        _show_table([title, "before>", "after>", "change>"], rows)
    places = [(p.name, _format_few(p.before), _format_few(p.after)) for p in compared.parameters]
    _show_table(["parameter", "before", "after"], places)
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
    period = f"from {when(profile.first_run)} to {when(profile.last_run)}"
    return f"{profile.runs:,} runs {period}{failed}"


def _show_one(profile: Profile) -> None:
    show(_format_period(profile))
    rows = [
        (name, *(format_metric(name, value) for value in (m.median, m.p95, m.max, m.last)))
        for name, m in profile.metrics.items()
    ]
    _show_table(["metric", "median>", "p95>", "max>", "last>"], rows)
    _show_table(["function", "calls>"], [(k, f"{n:,}") for k, n in profile.functions.items()])
    places = [(k, _format_few(p.values, _format_count)) for k, p in profile.parameters.items()]
    _show_table(["parameter", "latest values"], places)
    _show_table(["type", "uses>"], [(k, f"{n:,}") for k, n in profile.types.items()])


def _show_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        show("", table(headers, rows))


def _show_bottlenecks(found: Bottlenecks) -> None:
    if not found.costliest:
        show("No job here has a finished run with a duration.")
        return
    if legs := found.critical_path:
        total = sum(leg.seconds for leg in legs)
        rows = []
        for leg in legs:
            bar = "█" * round(BAR * leg.seconds / total)
            rows.append((leg.job.name, leg.dataset, format_duration(leg.seconds), bar))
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
    section(title, ["job", "takes>", "runs a day>", "growth>"], rows)


def _show_backtest(report: Backtest) -> None:
    warn_of("Rejected", report.rejected)
    for series in report.series:
        points, alerts = counted(series.points, "point"), counted(len(series.alerts), "alert")
        flagged = f"{alerts}; {len(series.flagged):,} of {points} flagged"
        outcome = flagged if series.judged else f"still learning after {points}"
        show(plain(series.file, "bold") + plain(f": {outcome}."))
        if series.alerts:
            rows = zip(series.alerts, series.reasons, strict=True)
            show(table(["", ""], [(f"  {time}", reason) for time, reason in rows]))
