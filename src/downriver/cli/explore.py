"""The commands that look at the graph and the profiles."""

from typing import Annotated, Literal

from typer import Argument, Option

from downriver.cli.options import AsJson, Namespace, Store
from downriver.model.errors import InputError


def search(
    text: Annotated[str, Argument(metavar="TEXT", help="Words that the name holds, in any case.")],
    limit: Annotated[int, Option(metavar="N", min=1, max=100_000, help="The most to list.")] = 20,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Find datasets, jobs and columns by name."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.assets import show_matches

    with existing_catalog(store) as catalog:
        matches = catalog.search(text, limit=limit)
    print_json({"matches": matches}) if as_json else show_matches(matches, text)


def list_(
    what: Annotated[Literal["datasets", "jobs"], Argument(metavar="WHAT", help="Which to list.")],
    namespace: Annotated[
        str | None, Option(metavar="NAME", help="Only those in this namespace.")
    ] = None,
    after: Annotated[str | None, Option(metavar="ID", help="Go on from an earlier page.")] = None,
    limit: Annotated[
        int, Option(metavar="N", min=1, max=1_000_000, help="The most to list.")
    ] = 100,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List datasets or jobs by name, a page at a time."""
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.assets import show_page

    with existing_catalog(store) as catalog:
        listing = catalog.datasets if what == "datasets" else catalog.jobs
        page = listing(namespace=namespace, after=after, limit=limit)
    print_json(page) if as_json else show_page(page)


def lineage(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="A dataset or job. By default, all.")
    ] = None,
    columns: Annotated[bool, Option("--columns", help="Include column lineage.")] = False,
    upstream: Annotated[bool, Option("--upstream", help="Only what it comes from.")] = False,
    downstream: Annotated[bool, Option("--downstream", help="Only what it feeds.")] = False,
    depth: Annotated[
        int | None, Option(metavar="N", min=0, help="The most hops to follow.")
    ] = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="The graph as it stood then (ISO 8601).")
    ] = None,
    form: Annotated[
        Literal["mermaid", "dot", "html"] | None,
        Option("--format", help="Print a diagram, or a report that opens with no server."),
    ] = None,
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show where data comes from and where it goes."""
    from downriver.cli.formats import print_as
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.lineage import show_lineage

    if form and as_json:
        raise InputError("give --format or --json, not both")
    with existing_catalog(store) as catalog:
        graph = catalog.lineage(
            name,
            namespace=namespace,
            columns=columns or form == "html",
            upstream=upstream,
            downstream=downstream,
            depth=depth,
            at=at,
        )
        if form:
            print_as(form, graph, catalog)
        else:
            print_json(graph) if as_json else show_lineage(graph)


def show(
    name: Annotated[str, Argument(metavar="NAME", help="A dataset or job.")],
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's schema and readers, or a job's runs."""
    from downriver.catalog.methods.views import id_if_job
    from downriver.cli.stores import existing_catalog
    from downriver.cli.terminal import print_json
    from downriver.cli.views.assets import show_dataset, show_job

    with existing_catalog(store) as catalog:
        if job_id := id_if_job(catalog, name, namespace):
            job = catalog.job(job_id)
            print_json(job) if as_json else show_job(job)
        else:
            dataset = catalog.dataset(name, namespace=namespace)
            print_json(dataset) if as_json else show_dataset(dataset)
