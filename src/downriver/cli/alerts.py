"""The `alerts` and `publish` commands."""

import json
from collections.abc import Iterator, Sequence

from rich.text import Text
from typer import Context, Exit, Typer

from downriver.api.alerts import send_test
from downriver.api.settings import load_settings
from downriver.cli.options import AsJson, Limit, Store, argument, flag, hand_down, option
from downriver.cli.stores import existing_catalog, warn_of_unknown_plugins
from downriver.cli.terminal import (
    MAX_LISTED,
    plain,
    print_json,
    progress_bar,
    show,
    table,
    the_rest,
    warn,
)
from downriver.model.delivery import Delivery, DeliveryStatus, Publication
from downriver.model.errors import InputError
from downriver.model.formatting import counted, when

STYLES = {
    DeliveryStatus.WAITING: "bold yellow",
    DeliveryStatus.SENT: "green",
    DeliveryStatus.FAILED: "bold red",
}

app = Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def alerts(
    context: Context,
    status: str | None = option("STATUS", "Only those waiting, sent or failed."),
    limit: Limit = 100,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List the alerts that are waiting, sent and failed."""
    if hand_down(context, store=store, as_json=as_json):
        return
    with existing_catalog(store) as catalog:
        found = catalog.alerts(status=status, limit=limit)
    none = f"No {status} alerts." if status else "No alerts."
    print_json({"alerts": found}) if as_json else _show_deliveries(found, none)
    warn_of_unknown_plugins()


@app.command()
def send(
    failed: bool = flag("--failed", "Try the failed ones again too."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Check for missing runs, alert on new incidents, and send all that waits."""
    with existing_catalog(store, must_exist=True) as catalog:
        handled = catalog.send_alerts(failed=failed)
    print_json({"alerts": handled}) if as_json else _show_deliveries(handled, "Nothing to send.")
    raise Exit(0 if all(delivery.status == "sent" for delivery in handled) else 1)


@app.command()
def test(
    receivers: list[str] | None = argument("RECEIVER", "By default, all of them.", default=None),
    as_json: AsJson = False,
) -> None:
    """Send a test message to receivers."""
    tried = send_test(load_settings(), receivers or [])
    rows = [(_status(d), d.receiver, d.error or "") for d in tried]
    print_json({"alerts": tried}) if as_json else show(table(["", "", ""], rows))
    raise Exit(1 if any(delivery.error for delivery in tried) else 0)


def publish(
    catalogs: list[str] | None = argument(
        "CATALOG", "Names from the settings, or URLs. By default, all.", default=None
    ),
    kind: str | None = option(
        "KIND", "Of a URL: marquez, datahub, openmetadata, a plug-in, or by default openlineage."
    ),
    dry_run: bool = flag("--dry-run", "Print the requests, and send nothing."),
    reset: bool = flag("--reset", "Forget what these catalogs were sent, and send nothing."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Send lineage, profiles and incidents to other catalogs."""
    named = catalogs or []
    if reset and (dry_run or not named):
        raise InputError("--reset needs the catalogs' names, and has no dry run")
    with existing_catalog(store, must_exist=True) as catalog:
        if reset:
            for name in named:
                catalog.reset_publishing(name)
            said = "Forgotten. The next `publish` there sends everything."
            print_json({"catalogs": []}) if as_json else show(said)
            return
        with progress_bar() as progress:
            done = catalog.publish(*named, kind=kind, dry_run=dry_run, progress=progress)
    if as_json:
        print_json({"catalogs": done})
    elif dry_run:
        _show_requests(done)
    else:
        show(*(line for publication in done for line in _outcome(publication)))
    raise Exit(1 if any(one.waiting or one.refused for one in done) else 0)


def _show_requests(publications: Sequence[Publication]) -> None:
    for publication in publications:
        for request in publication.requests:
            body = "" if request.body is None else f"{json.dumps(request.body)}\n"
            print(f"{request.method} {request.path}\n{body}")
        requests = counted(len(publication.requests), "request")
        warn(f"{publication.catalog}: {requests} would be made.")
        for line in _left_out(publication):
            warn(line.plain)


def _outcome(publication: Publication) -> Iterator[Text]:
    refused = publication.refused
    if publication.sent or publication.waiting or refused:
        yield plain(f"{publication.catalog}: {counted(publication.sent, 'message')} sent.")
    else:
        yield plain(f"{publication.catalog}: nothing new to send.")
    if publication.waiting:
        yield plain(f"  {publication.waiting:,} waiting: {publication.error}", "yellow")
    if refused:
        yield plain(f"  {len(refused):,} refused, and kept for the next time:", "red")
        yield from (plain(f"    {one.where}: {one.reason}") for one in refused[:MAX_LISTED])
    if len(refused) > MAX_LISTED:
        yield plain(f"    {the_rest(refused)}", "dim")
    yield from _left_out(publication)


def _left_out(publication: Publication) -> Iterator[Text]:
    for what, count in publication.left_out.items():
        yield plain(f"  It has no place for {what}: {count:,} left out.", "dim")


def _show_deliveries(deliveries: Sequence[Delivery], if_none: str) -> None:
    rows = [
        (_status(d), when(d.created), d.receiver, d.subject, _format_error(d)) for d in deliveries
    ]
    show(table(["status", "made", "receiver", "alert", ""], rows) if rows else if_none)


def _status(delivery: Delivery) -> Text:
    return Text(delivery.status, STYLES[delivery.status])


def _format_error(delivery: Delivery) -> str:
    if delivery.error and delivery.next_attempt:
        tried = counted(delivery.attempts, "attempt")
        return f"{delivery.error} ({tried}; the next after {when(delivery.next_attempt)})"
    return delivery.error or ""
