from collections import defaultdict
from collections.abc import Sequence

from rich.padding import Padding
from rich.text import Text

from downriver.cli.terminal import counted, diff_lines, heading, plain, show, table, when
from downriver.model.findings import Anomaly, AnomalyKind, Resolution
from downriver.model.incidents import AssetAtRisk, Incident, IncidentStatus, Release, Silence
from downriver.model.lineage import DatasetKind

STYLES = {
    IncidentStatus.OPEN: "bold red",
    IncidentStatus.ACKNOWLEDGED: "bold yellow",
    IncidentStatus.RESOLVED: "green",
}
ID_SHOWN = 8
MOST_SHOWN = 8
MOST_IN_FULL = 50


def show_incidents(
    incidents: Sequence[Incident], status: str | None = None, limit: int | None = None
) -> None:
    """Resolved ones are only counted, unless they were asked for."""
    listed = [i for i in incidents if status or i.status is not IncidentStatus.RESOLVED]
    for incident in listed:
        facts = table(["", ""], _facts(incident))
        show(_title(incident), Padding(facts, (0, 0, 1, 2), expand=False))
    if not listed:
        show(f"No {status or 'open'} incidents.")
    if resolved := len(incidents) - len(listed):
        show(f"{counted(resolved, 'resolved incident')}: see --status resolved.")
    if len(incidents) == limit:
        show(f"Only the first {limit:,} were looked at; --limit raises that.")


def show_incident(incident: Incident) -> None:
    show(_title(incident), Padding(table(["", ""], _facts(incident)), (0, 0, 0, 2), expand=False))
    causes = [(f"{cause.score:.0%}", cause.job.name, cause.why) for cause in incident.causes]
    show(heading("Likely causes"), table([">", "", ""], causes))
    first = incident.anomalies[0]
    if parts := [part for part in first.parts if part.contribution >= 0.005]:
        rows = [(p.name, f"{p.similarity:.2f}", f"-{p.contribution:.2f}") for p in parts]
        title = f"Similarity of {first.job.name} to its history: {first.similarity:.2f}"
        show(heading(title), table(["part", "alone>", "contribution>"], rows))
    for anomaly in incident.anomalies[:MOST_IN_FULL]:
        if anomaly.diff:
            by = f", run by {anomaly.user}" if anomaly.user else ""
            show(heading(f"{anomaly.job.name}: {anomaly.kind}{by}"), diff_lines(anomaly.diff))
    latest = incident.anomalies[-MOST_IN_FULL:]
    seen = [(when(a.time), a.job.name, a.kind, a.details) for a in latest]
    show(heading(counted(len(incident.anomalies), "finding")), table(["", "", "", ""], seen))


def show_decided(incident: Incident) -> None:
    show(_title(incident))


def show_release(release: Release) -> None:
    what = counted(release.datasets, "dataset")
    show(f"Accepted the SQL of {what}, for first runs until {when(release.until)}.")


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
        plain(incident.root_cause.job.name, "bold"),
        f"  {incident.severity}",
        (f"  {when(incident.opened)}  id {incident.id[:ID_SHOWN]}{silenced}", "dim"),
    )


def _facts(incident: Incident) -> list[tuple[str, str]]:
    consumers_first = sorted(incident.at_risk, key=lambda asset: asset.kind is DatasetKind.TABLE)
    facts = [
        ("Cause", incident.root_cause.details),
        *(("Then", effect) for effect in _first_few(_effects(incident))),
        ("Path", " → ".join(incident.path)),
        ("At risk", ", ".join(_first_few([_asset(asset) for asset in consumers_first]))),
        *((a.action.capitalize(), f"by {a.by}, {when(a.time)}") for a in incident.actions),
        *(("Note", note) for note in incident.notes),
        ("Owners", ", ".join(incident.owners)),
    ]
    return [fact for fact in facts if fact[1]]


def _effects(incident: Incident) -> list[str]:
    """A line for each job, with its first finding that the cause has not told."""
    by_job: defaultdict[str, list[Anomaly]] = defaultdict(list)
    for anomaly in incident.anomalies:
        is_told = anomaly.details in incident.root_cause.details
        is_summary = anomaly.kind is AnomalyKind.BEHAVIORAL_DEVIATION
        if not is_told and not (is_summary and anomaly.run_id == incident.root_cause.run_id):
            by_job[anomaly.job.name].append(anomaly)
    return [
        f"{job}: {first.details}{f' (and {len(rest):,} more)' if rest else ''}"
        for job, (first, *rest) in by_job.items()
    ]


def _asset(asset: AssetAtRisk) -> str:
    kind = [] if asset.kind is DatasetKind.TABLE else [asset.kind.replace("_", " ")]
    doubt = [f"{asset.probability:.0%}"] if asset.probability < 0.9 else []
    return f"{asset.name} ({', '.join(kind + doubt)})" if kind or doubt else asset.name


def _first_few(items: list[str]) -> list[str]:
    more = len(items) - MOST_SHOWN
    return [*items[:MOST_SHOWN], f"and {more:,} more"] if more > 1 else items
