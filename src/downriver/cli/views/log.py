from collections.abc import Sequence

from downriver.cli.terminal import (
    MOST_LISTED,
    counted,
    heading,
    plain,
    show,
    table,
    the_rest,
    warn_of,
    when,
)
from downriver.model.reports import Forgotten, IngestReport, Problem, Status
from downriver.store.unredacted import REMEDY


def show_ingest(report: IngestReport) -> None:
    warn_of("Note", report.notices)
    warn_of("Rejected", report.rejected)
    parts = [f"Accepted {counted(report.accepted, 'event')}"]
    parts += [f"{report.duplicates:,} already known"] if report.duplicates else []
    parts += [f"{len(report.rejected):,} rejected"] if report.rejected else []
    show(f"{', '.join(parts)}.")


def show_status(status: Status) -> None:
    span = (
        f", from {when(status.first_event)} to {when(status.last_event)}" if status.events else ""
    )
    unfinished = f" ({status.unfinished_runs:,} unfinished)" if status.unfinished_runs else ""
    rows = [
        ("Store", f"{status.store} (format {status.format})"),
        ("Events", f"{status.events:,}{span}"),
        ("Datasets", f"{status.datasets:,}"),
        ("Jobs", f"{status.jobs:,}"),
        ("Runs", f"{status.runs:,}{unfinished}"),
    ]
    rows += [("Not up to date", status.behind)] if status.behind else []
    show(table(["", ""], rows))
    if status.ingests:
        sources = [(i.id, f"{i.events:,}", when(i.time), i.source) for i in status.ingests]
        show(heading("Sources"), table(["#>", "events>", "last read", "source"], sources))
    _show_problems("Tokens", status.token_warnings)
    if status.unredacted_events:
        show(heading("Not redacted"), plain(REMEDY))
    _show_problems("Not resolved", status.unresolved)
    _show_problems("Logged, but not projected; `forget --event` removes one", status.skipped_events)
    _show_problems("Too many edges to list at once", status.wide_events)
    if groups := status.possible_duplicates:
        show(heading("These may be one dataset; the `namespaces` setting joins namespaces"))
        for group in groups[:MOST_LISTED]:
            show(plain(" = ".join(f"{name.name} ({name.namespace})" for name in group)))
        if len(groups) > MOST_LISTED:
            show(the_rest(groups))


def _show_problems(title: str, problems: Sequence[Problem]) -> None:
    if problems:
        show(heading(title), table(["", ""], [(p.where, p.reason) for p in problems[:MOST_LISTED]]))
    if len(problems) > MOST_LISTED:
        show(the_rest(problems))


def describe_forgotten(forgotten: Forgotten, *, done: bool) -> str:
    removed, rewritten = counted(forgotten.removed, "event"), f"{forgotten.rewritten:,}"
    said = [
        f"Removed {removed} and rewrote {rewritten}."
        if done
        else f"Would remove {removed} and rewrite {rewritten}."
    ]
    if forgotten.kept:
        verb = "Kept" if done else "Would keep"
        said.append(f"{verb} {counted(forgotten.kept, 'event')} that other sources brought too.")
    return " ".join([*said, *forgotten.notes])
