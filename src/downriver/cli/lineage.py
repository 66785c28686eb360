"""The commands that read the graph: `search`, `list`, `lineage` and `show`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from rich.text import Text

from downriver.api.lineage import id_if_job
from downriver.cli.diagrams import print_as
from downriver.cli.options import AsJson, Namespace, Store, argument, flag, option
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import heading, lines, plain, print_json, section, show, table
from downriver.model.errors import InputError
from downriver.model.formatting import counted, format_column, format_metric, percent, when
from downriver.model.gaps import Gap
from downriver.model.lineage import (
    Column,
    ColumnEdge,
    Dataset,
    DatasetDetails,
    DatasetKind,
    DatasetPage,
    Edge,
    Evidence,
    JobDetails,
    JobPage,
    Lineage,
    Match,
    compare_columns,
    with_nested,
)
from downriver.model.profiles import DURATION

MAX_RUNS_SHOWN = 10
MAX_GAPS_SHOWN = 20

Labels = Mapping[str, Text]


def search(
    text: str = argument("TEXT", "Words that the name holds, in any case."),
    limit: int = option("N", "The most to list.", default=20, min=1, max=100_000),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Find datasets, jobs and columns by name."""
    with existing_catalog(store) as catalog:
        matches = catalog.search(text, limit=limit)
    print_json({"matches": matches}) if as_json else show_matches(matches, text)


def list_(
    what: Literal["datasets", "jobs"] = argument("WHAT", "Which to list."),
    namespace: str | None = option("NAME", "Only those in this namespace."),
    after: str | None = option("ID", "Go on from an earlier page."),
    limit: int = option("N", "The most to list.", default=100, min=1, max=1_000_000),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List datasets or jobs by name, a page at a time."""
    with existing_catalog(store) as catalog:
        listing = catalog.datasets if what == "datasets" else catalog.jobs
        page = listing(namespace=namespace, after=after, limit=limit)
    print_json(page) if as_json else show_page(page)


def lineage(
    name: str | None = argument("NAME", "A dataset or job. By default, all.", default=None),
    columns: bool = flag("--columns", "Include column lineage."),
    upstream: bool = flag("--upstream", "Only what it comes from."),
    downstream: bool = flag("--downstream", "Only what it feeds."),
    depth: int | None = option("N", "The most hops to follow.", min=0),
    at: str | None = option("TIME", "The graph as it stood then (ISO 8601)."),
    form: Literal["mermaid", "dot", "html"] | None = option(
        None, "Print a diagram, or a report that opens with no server.", "--format"
    ),
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show where data comes from and where it goes."""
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


def show_asset(
    name: str = argument("NAME", "A dataset or job."),
    namespace: Namespace = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's schema and readers, or a job's runs."""
    with existing_catalog(store) as catalog:
        if job_id := id_if_job(catalog, name, namespace):
            job = catalog.job(job_id)
            print_json(job) if as_json else show_job(job)
        else:
            dataset = catalog.dataset(name, namespace=namespace)
            print_json(dataset) if as_json else show_dataset(dataset)


def show_matches(matches: Sequence[Match], text: str) -> None:
    rows = [(m.kind, f"{m.name}.{m.column}" if m.column else m.name, m.namespace) for m in matches]
    none = plain(f"Nothing matches {text!r}.")
    show(table(["kind", "name", "namespace"], rows) if rows else none)


def show_page(page: DatasetPage | JobPage) -> None:
    listed = page.datasets if isinstance(page, DatasetPage) else page.jobs
    rows = [(each.name, each.namespace, ", ".join(each.owners)) for each in listed]
    show(table(["name", "namespace", "owners"], rows) if rows else plain("There are none."))
    if page.next:
        show(plain(f"There are more: add --after {page.next}", "dim"))


def show_dataset(details: DatasetDetails) -> None:
    dataset = details.dataset
    dropped = ", dropped" if dataset.dropped else ""
    show(plain(dataset.name, "bold") + plain(f"  {dataset.kind} in {dataset.namespace}{dropped}"))
    _show_facts(
        ("About", details.description),
        ("Owners", ", ".join(dataset.owners)),
        *(("Alias", f"{alias.name} ({alias.namespace})") for alias in dataset.aliases[:10]),
        ("Rows", details.rows is not None and f"{details.rows:,.0f} when last reported"),
    )
    section("Columns", ["", ""], [(c.name, c.type or "") for c in with_nested(details.columns)])
    changes = [
        (when(new.since), _format_difference(old.columns, new.columns))
        for old, new in pairwise(details.schema_history)
    ]
    section("Schema changes", ["", ""], changes)
    checks = [("ok" if c.passed else "FAILED", c.name, c.column or "") for c in details.checks]
    section("Latest checks", ["", "", ""], checks)
    reads = [(u.user, counted(u.reads, "read"), when(u.last_read)) for u in details.usage]
    section("Read by", ["", "", ""], reads)
    show_gaps(details.gaps)


def _format_difference(old: Sequence[Column], new: Sequence[Column]) -> str:
    added, removed, retyped = compare_columns(old, new)
    said = [*(f"added {name}" for name in added), *(f"dropped {name}" for name in removed)]
    return ", ".join(said + retyped) or "reordered"


def show_gaps(gaps: Sequence[Gap], title: str = "Not known") -> None:
    """Print the gaps that bear on an answer, and then each of their remedies once."""
    if shown := gaps[:MAX_GAPS_SHOWN]:
        show(heading(title), table(["", ""], [(gap.where, gap.reason) for gap in shown]))
        if rest := len(gaps) - len(shown):
            show(plain(f"and {rest:,} more: --json lists them all", "dim"))
        for remedy in dict.fromkeys(gap.remedy for gap in shown if gap.remedy):
            show(plain(remedy, "dim"))


def show_job(details: JobDetails) -> None:
    job = details.job
    show(plain(job.name, "bold") + plain(f"  job in {job.namespace}"))
    _show_facts(
        ("About", details.description),
        ("Owners", ", ".join(job.owners)),
        ("Pipeline", job.parent and job.parent.name),
        ("Tasks", ", ".join(child.name for child in details.children)),
    )
    if details.sql:
        show(heading("Latest SQL"), lines(details.sql))
    runs = []
    for run in details.recent_runs[:MAX_RUNS_SHOWN]:
        amounts = [format_metric(m, run.metrics.get(m)) for m in (DURATION, "rows_written")]
        error = (run.error or "").partition("\n")[0][:100]
        runs.append((when(run.time), run.state, *amounts, error))
    section("Latest runs", ["time", "state", "took>", "rows>", ""], runs)
    show_gaps(details.gaps)


def _show_facts(*facts: tuple[str, object]) -> None:
    if known := [fact for fact in facts if fact[1]]:
        show(table(["", ""], known))


def show_lineage(graph: Lineage) -> None:
    labels = _labels(graph.datasets)
    if graph.focus is None:
        _show_all(graph, labels)
    if job := next((job for job in graph.jobs if job.id == graph.focus_job), None):
        verb = "writes" if any(edge.job_id == job.id for edge in graph.edges) else "touches"
        show(plain(f"The job {job.name} {verb if graph.focus else 'states no datasets'}", "dim"))
    for node in graph.focus or ():
        show(Text.assemble(labels[node], style="bold"))
        for title in ("Upstream", "Downstream"):
            if tree := list(_tree(node, graph, labels, downstream=title == "Downstream")):
                show(heading(title), Text("\n").join(tree))
    if graph.focus is not None and not graph.edges:
        show("No current edges.")
    if graph.columns is not None:
        _show_columns(graph)
    show_gaps(graph.gaps)


def _labels(datasets: tuple[Dataset, ...]) -> dict[str, Text]:
    namesakes = Counter(dataset.name for dataset in datasets)
    labels = {}
    for dataset in datasets:
        notes = [dataset.namespace] if namesakes[dataset.name] > 1 else []
        notes += [dataset.kind.replace("_", " ")] if dataset.kind is not DatasetKind.TABLE else []
        notes += ["dropped"] if dataset.dropped else []
        suffix = plain(f" ({', '.join(notes)})" if notes else "", "cyan")
        labels[dataset.id] = Text.assemble(plain(dataset.name), suffix)
    return labels


def _show_all(graph: Lineage, labels: Labels) -> None:
    rows = []
    for edge in sorted(graph.edges, key=lambda e: (labels[e.target].plain, labels[e.source].plain)):
        job = edge.job.name if edge.job else ""
        seen = f"{edge.last_seen:%Y-%m-%d}{'' if edge.current else ' (not current)'}"
        rows.append((labels[edge.source], labels[edge.target], job, _evidence(edge), seen))
    if rows:
        show(table(["from", "to", "job", "evidence", "last seen"], rows), "")
    connected = {end for edge in graph.edges for end in (edge.source, edge.target)}
    if alone := [label for node, label in labels.items() if node not in connected]:
        show(Text("With no edges: ") + Text(", ").join(alone))
    show(f"{counted(len(graph.datasets), 'dataset')}, {counted(len(graph.edges), 'edge')}.")


def _tree(root: str, graph: Lineage, labels: Labels, *, downstream: bool) -> Iterator[Text]:
    """Draw a tree depth first. It does not recurse, since a chain can be thousands long."""
    children: defaultdict[str, list[tuple[str, Edge]]] = defaultdict(list)
    for edge in graph.edges:
        near, far = (edge.source, edge.target) if downstream else (edge.target, edge.source)
        children[near].append((far, edge))

    def branches(node: str, indent: str) -> list[tuple[str, Edge, str, bool]]:
        ordered = sorted(children[node], key=lambda child: labels[child[0]].plain, reverse=True)
        return [(far, edge, indent, index == 0) for index, (far, edge) in enumerate(ordered)]

    shown, waiting = {root}, branches(root, "")
    while waiting:
        node, edge, indent, is_last = waiting.pop()
        notes = [f"by {edge.job.name}"] if edge.job else []
        notes += [_evidence(edge)] if edge.evidence is not Evidence.OBSERVED else []
        notes += ["continued above"] if node in shown and children[node] else []
        guide = (f"{indent}{'└─' if is_last else '├─'} ", "dim")
        yield Text.assemble(guide, labels[node], plain(f"  {', '.join(notes)}", "dim"))
        if node not in shown:
            shown.add(node)
            waiting += branches(node, indent + ("   " if is_last else "│  "))


def _show_columns(graph: Lineage) -> None:
    names = {dataset.id: dataset.name for dataset in graph.datasets}
    rows = []
    for edge in graph.columns or ():
        target = format_column(names[edge.target], edge.target_column)
        source = f"{names[edge.source]}.{edge.source_column}"
        rows.append((target, edge.role, source, _inference(edge)))
    rows.sort()
    show(heading("Columns"), table(["column", "role", "from", ""], rows) if rows else "None known.")


def _evidence(edge: Edge | ColumnEdge) -> str:
    if edge.confidence is None:
        return edge.evidence
    doubt = "" if edge.directed else ", direction unknown"
    return f"{edge.evidence}, {percent(edge.confidence)} confident{doubt}"


def _inference(edge: ColumnEdge) -> str:
    if edge.evidence is not Evidence.INFERRED:
        return ""
    partial = f" ({percent(edge.match)} match)" if edge.match not in (None, 1) else ""
    return ": ".join(filter(None, [_evidence(edge), edge.expression])) + partial
