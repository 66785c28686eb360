"""The `alerts` command and its subcommands."""

from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from downriver.cli.options import AsJson, Limit, Store, hand_down

app = Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def alerts(
    context: Context,
    status: Annotated[
        str | None, Option(metavar="STATUS", help="Only those waiting, sent or failed.")
    ] = None,
    limit: Limit = 100,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List the alerts that are waiting, sent and failed."""
    if hand_down(context, store=store, as_json=as_json):
        return
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.alerts import show_deliveries

    with existing_catalog(store) as catalog:
        found = catalog.alerts(status=status, limit=limit)
    none = f"No {status} alerts." if status else "No alerts."
    print_json({"alerts": found}) if as_json else show_deliveries(found, none)


@app.command()
def send(
    failed: Annotated[bool, Option("--failed", help="Try the failed ones again too.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Look for missing runs, announce new incidents, and send all that waits."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.alerts import show_deliveries

    with existing_catalog(store, must_exist=True) as catalog:
        handled = catalog.send_alerts(failed=failed)
    print_json({"alerts": handled}) if as_json else show_deliveries(handled, "Nothing to send.")
    raise Exit(0 if all(delivery.status == "sent" for delivery in handled) else 1)


@app.command()
def test(
    receivers: Annotated[
        list[str] | None, Argument(metavar="RECEIVER", help="By default, all of them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a test message to receivers."""
    from downriver.catalog.methods.alerts import send_test
    from downriver.catalog.settings import load_settings
    from downriver.cli.terminal import print_json
    from downriver.cli.views.alerts import show_tests

    tried = send_test(load_settings(), receivers or [])
    print_json({"alerts": tried}) if as_json else show_tests(tried)
    raise Exit(1 if any(delivery.error for delivery in tried) else 0)
