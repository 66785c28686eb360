"""The `incidents` command and its subcommands."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated

from rich.padding import Padding
from rich.text import Text
from typer import Argument, Context, Exit, Option, Typer

from downriver.api.catalog import Catalog
from downriver.cli.options import (
    AsJson,
    Dialect,
    Limit,
    Namespace,
    Store,
    argument,
    duration_of,
    hand_down,
    option,
)
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import diff_lines, heading, plain, print_json, show, table, warn_of
from downriver.model.anomalies import Anomaly, AnomalyKind, Resolution, Severity
from downriver.model.errors import InputError, one_of
from downriver.model.formatting import counted, when
from downriver.model.incidents import AssetAtRisk, Incident, IncidentStatus, Silence
from downriver.model.lineage import DatasetKind

STYLES = {
    IncidentStatus.OPEN: "bold red",
    IncidentStatus.ACKNOWLEDGED: "bold yellow",
    IncidentStatus.RESOLVED: "green",
}
ID_SHOWN = 8
MAX_SHOWN = 8
MAX_IN_FULL = 50

app = Typer(rich_markup_mode=None)

IncidentId = Annotated[str, Argument(metavar="ID", help="An incident's id, or the start of it.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="A note to keep with the decision.")]


@app.callback(invoke_without_command=True)
def incidents(
    context: Context,
    status: str | None = option("STATUS", "Only those open, acknowledged or resolved."),
    limit: Limit = 100,
    fail_on: str | None = option(
        "SEVERITY",
        "Check for missing runs too, and exit 1 on an open incident that is not silenced "
        "and at least low (or any), medium, high or critical.",
    ),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List anomalies, grouped by their root cause."""
    if hand_down(context, store=store, as_json=as_json):
        return
    least = "low" if fail_on == "any" else fail_on
    gate = None if least is None else one_of(Severity, least, "--fail-on")
    with existing_catalog(store, must_exist=bool(gate)) as catalog:
        found = catalog.incidents(status=status, limit=limit, overdue=bool(gate))
        is_whole = status in (None, "open") and len(found) < limit
        gated = found if is_whole or not gate else catalog.incidents(status="open", limit=10**9)
        unread = catalog.status().skipped_events if gate else ()
    print_json({"incidents": found}) if as_json else show_incidents(found, status, limit)
    warn_of("Not judged", unread)
    if gate and (unread or any(incident.demands_attention(gate) for incident in gated)):
        raise Exit(1)


@app.command("show")
def show_one(incident_id: IncidentId, store: Store = None, as_json: AsJson = False) -> None:
    """Show one in full: its ranked causes, diffs and similarity."""
    with existing_catalog(store) as catalog:
        incident = catalog.incident(incident_id).incident
    print_json(incident) if as_json else show_incident(incident)


def _add_decision(decide: Callable[..., Incident], description: str) -> None:
    @app.command(decide.__name__, help=description)
    def command(
        incident_id: IncidentId, note: Note = None, store: Store = None, as_json: AsJson = False
    ) -> None:
        with existing_catalog(store) as catalog:
            incident = decide(catalog, incident_id, note=note)
        print_json(incident) if as_json else show(_title(incident))


_add_decision(Catalog.acknowledge, "Record that someone is on it.")


@app.command()
def accept(
    what: str = argument(
        "ID|PATH", "An incident; or the SQL file, folder or dbt manifest that is being released."
    ),
    note: Note = None,
    dialect: Dialect = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Record that it was expected, or that new SQL is."""
    with existing_catalog(store, must_exist=True) as catalog:
        if re.fullmatch("[0-9a-f]*", what) and not os.path.lexists(what):
            incident = catalog.accept(what, note=note)
            print_json(incident) if as_json else show(_title(incident))
        else:
            release = catalog.accept_release(what, dialect=dialect, note=note)
            what, until = counted(release.datasets, "dataset"), when(release.until)
            message = f"Accepted the SQL of {what}, for first runs until {until}."
            print_json(release) if as_json else show(message)


_add_decision(Catalog.resolve, "Record that it is over. Similar runs will still alert.")


@app.command()
def silence(
    incident_id: str | None = argument("ID", "An incident, to silence its cause.", default=None),
    job: str | None = option("NAME", "A job or a monitored dataset, or a pattern with *."),
    kind: str | None = option("KIND", "Only this kind of anomaly."),
    duration: str | None = option(
        "DURATION", "How long, such as 30m or 4h; by default 1d.", "--for"
    ),
    lift: str | None = option("SILENCE", "End this silence now."),
    namespace: Namespace = None,
    note: Note = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Send no alerts for a while, or list the silences."""
    is_new = any(given is not None for given in (incident_id, job, kind, duration, note))
    if lift is not None and is_new:
        raise InputError("give --lift alone: it ends a silence, and the rest would begin one")
    with existing_catalog(store) as catalog:
        if lift is not None:
            catalog.unsilence(lift)
        elif is_new:
            lasting = duration_of("1d" if duration is None else duration, "--for")
            catalog.silence(
                incident_id, job=job, namespace=namespace, kind=kind, duration=lasting, note=note
            )
        standing = catalog.silences()
    print_json({"silences": standing}) if as_json else show_silences(standing)


def show_incidents(
    incidents: Sequence[Incident], status: str | None = None, limit: int | None = None
) -> None:
    """Print incidents. Resolved ones are only counted, unless they were asked for."""
    listed = [i for i in incidents if status or i.status is not IncidentStatus.RESOLVED]
    for incident in listed:
        facts = table(["", ""], _facts(incident))
        show(_title(incident), Padding(facts, (0, 0, 1, 2), expand=False))
    if not listed:
        show(f"No {status or 'open'} incidents.")
    if resolved := len(incidents) - len(listed):
        show(f"{counted(resolved, 'resolved incident')}: see --status resolved.")
    if len(incidents) == limit:
        show(f"Only the first {limit:,} were read; --limit raises that.")


def show_incident(incident: Incident) -> None:
    show(_title(incident), Padding(table(["", ""], _facts(incident)), (0, 0, 0, 2), expand=False))
    causes = [(f"{cause.score:.0%}", cause.name, cause.why) for cause in incident.causes]
    show(heading("Likely causes"), table([">", "", ""], causes))
    first = incident.anomalies[0]
    if parts := [part for part in first.parts if part.contribution >= 0.005]:
        rows = [(p.name, f"{p.similarity:.2f}", f"-{p.contribution:.2f}") for p in parts]
        title = f"Similarity of {_name_of(first)} to its history: {first.similarity:.2f}"
        show(heading(title), table(["part", "alone>", "contribution>"], rows))
    for anomaly in incident.anomalies[:MAX_IN_FULL]:
        if anomaly.diff:
            by = f", run by {anomaly.user}" if anomaly.user else ""
            show(heading(f"{_name_of(anomaly)}: {anomaly.kind}{by}"), diff_lines(anomaly.diff))
    latest = incident.anomalies[-MAX_IN_FULL:]
    seen = [(when(a.time), _name_of(a), a.kind, a.details) for a in latest]
    show(heading(counted(len(incident.anomalies), "finding")), table(["", "", "", ""], seen))


def show_silences(silences: Sequence[Silence]) -> None:
    rows = [
        (s.id[:ID_SHOWN], s.job, s.kind or "any", when(s.until), s.note or "") for s in silences
    ]
    show(table(["silence", "job", "kind", "until", "note"], rows) if rows else "No silences.")


def _title(incident: Incident) -> Text:
    silenced = f"  silenced until {when(incident.silenced_until)}" * bool(incident.silenced_until)
    resolution = incident.resolution
    style = STYLES[incident.status] if resolution in (None, Resolution.RECOVERED) else "yellow"
    return Text.assemble(
        (incident.status.upper(), style),
        (f" ({resolution.words.lower()})" if resolution else "", style),
        "  ",
        plain(incident.root_cause.name, "bold"),
        f"  {incident.severity}",
        (f"  {when(incident.opened)}  id {incident.id[:ID_SHOWN]}{silenced}", "dim"),
    )


def _facts(incident: Incident) -> list[tuple[str, str]]:
    consumers_first = sorted(incident.at_risk, key=lambda asset: asset.kind is DatasetKind.TABLE)
    gaps = [f"{gap.where}: {gap.reason}" for gap in incident.gaps]
    facts = [
        ("Cause", incident.root_cause.details),
        *(("Then", effect) for effect in _first_few(_effects(incident))),
        ("Path", " → ".join(incident.path)),
        ("At risk", ", ".join(_first_few([_asset(asset) for asset in consumers_first]))),
        *(("Not read", gap) for gap in _first_few(gaps)),
        *((a.action.capitalize(), f"by {a.by}, {when(a.time)}") for a in incident.actions),
        *(("Note", note) for note in incident.notes),
        ("Owners", ", ".join(incident.owners)),
    ]
    return [fact for fact in facts if fact[1]]


def _effects(incident: Incident) -> list[str]:
    """Make a line for each job or dataset, with its first anomaly that the cause does not show."""
    cause = incident.root_cause
    by_job: defaultdict[str, list[Anomaly]] = defaultdict(list)
    for anomaly in incident.anomalies:
        is_own = anomaly.job_id == cause.job_id and _name_of(anomaly) == cause.name
        is_summary = anomaly.kind == AnomalyKind.BEHAVIORAL_DEVIATION
        is_shown = anomaly.details in cause.details
        is_shown |= is_summary and anomaly.run_id == cause.run_id
        if not (is_own and is_shown):
            by_job[_name_of(anomaly)].append(anomaly)
    return [
        f"{job}: {first.details}{f' (and {len(rest):,} more)' if rest else ''}"
        for job, (first, *rest) in by_job.items()
    ]


def _name_of(anomaly: Anomaly) -> str:
    return anomaly.job.name if anomaly.job else anomaly.dataset or ""


def _asset(asset: AssetAtRisk) -> str:
    kind = [] if asset.kind is DatasetKind.TABLE else [asset.kind.replace("_", " ")]
    doubt = [f"{asset.probability:.0%}"] if asset.probability < 0.9 else []
    return f"{asset.name} ({', '.join(kind + doubt)})" if kind or doubt else asset.name


def _first_few(items: list[str]) -> list[str]:
    more = len(items) - MAX_SHOWN
    return [*items[:MAX_SHOWN], f"and {more:,} more"] if more > 1 else items
