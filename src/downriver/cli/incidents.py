"""The `incidents` command and its subcommands."""

import os
import re
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from downriver.cli.options import AsJson, Dialect, Limit, Namespace, Store, duration_of, hand_down
from downriver.model.errors import InputError, one_of

app = Typer(rich_markup_mode=None)

IncidentId = Annotated[str, Argument(metavar="ID", help="An incident's id, or the start of it.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="A note to keep with the decision.")]


@app.callback(invoke_without_command=True)
def incidents(
    context: Context,
    status: Annotated[
        str | None, Option(metavar="STATUS", help="Only those open, acknowledged or resolved.")
    ] = None,
    limit: Limit = 100,
    fail_on: Annotated[
        str | None,
        Option(
            metavar="SEVERITY",
            help="Look for overdue runs too, and exit 1 on an open incident that is not silenced "
            "and at least low (or any), medium, high or critical.",
        ),
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List anomalies, grouped by their root cause."""
    if hand_down(context, store=store, as_json=as_json):
        return
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json, warn_of
    from downriver.cli.views.incidents import show_incidents
    from downriver.model.findings import Severity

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


@app.command()
def show(incident_id: IncidentId, store: Store = None, as_json: AsJson = False) -> None:
    """Show one in full: its ranked causes, diffs and similarity."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.incidents import show_incident

    with existing_catalog(store) as catalog:
        incident = catalog.incident(incident_id).incident
    print_json(incident) if as_json else show_incident(incident)


@app.command()
def acknowledge(
    incident_id: IncidentId, note: Note = None, store: Store = None, as_json: AsJson = False
) -> None:
    """Record that someone is on it."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.incidents import show_decided

    with existing_catalog(store) as catalog:
        incident = catalog.acknowledge(incident_id, note=note)
    print_json(incident) if as_json else show_decided(incident)


@app.command()
def accept(
    what: Annotated[
        str,
        Argument(
            metavar="ID|PATH",
            help="An incident; or the SQL file, folder or dbt manifest that is being released.",
        ),
    ],
    note: Note = None,
    dialect: Dialect = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Record that it was expected, or that new SQL is."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.incidents import show_decided, show_release

    with existing_catalog(store, must_exist=True) as catalog:
        if re.fullmatch("[0-9a-f]*", what) and not os.path.lexists(what):
            incident = catalog.accept(what, note=note)
            print_json(incident) if as_json else show_decided(incident)
        else:
            release = catalog.accept_release(what, dialect=dialect, note=note)
            print_json(release) if as_json else show_release(release)


@app.command()
def resolve(
    incident_id: IncidentId, note: Note = None, store: Store = None, as_json: AsJson = False
) -> None:
    """Record that it is over, without making its like normal."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.incidents import show_decided

    with existing_catalog(store) as catalog:
        incident = catalog.resolve(incident_id, note=note)
    print_json(incident) if as_json else show_decided(incident)


@app.command()
def silence(
    incident_id: Annotated[
        str | None, Argument(metavar="ID", help="An incident, to silence its cause.")
    ] = None,
    job: Annotated[
        str | None, Option(metavar="NAME", help="A job's name, or a pattern with *.")
    ] = None,
    kind: Annotated[str | None, Option(metavar="KIND", help="Only this kind of anomaly.")] = None,
    duration: Annotated[
        str | None,
        Option("--for", metavar="DURATION", help="How long, such as 30m or 4h; by default 1d."),
    ] = None,
    lift: Annotated[str | None, Option(metavar="SILENCE", help="End this silence now.")] = None,
    namespace: Namespace = None,
    note: Note = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Send no alerts for a while, or list the silences."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.incidents import show_silences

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
