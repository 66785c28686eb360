"""The `infer` and `inferred` commands."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text
from typer import Argument, Context, Exit, Typer

from downriver.api.catalog import Catalog, open_catalog
from downriver.cli.options import AsJson, Store, argument, flag, hand_down, option
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import (
    heading,
    lines,
    plain,
    print_json,
    progress_bar,
    section,
    show,
    table,
    warn_of,
)
from downriver.model.errors import InputError
from downriver.model.formatting import counted, format_list, format_metric, percent
from downriver.model.inference import (
    DEFAULT_SAMPLE_ROWS,
    Drift,
    Flow,
    FlowColumn,
    InferenceReport,
    Redundancy,
    RemovalCandidate,
    ReplicaGroup,
)

NAMED_SOURCE = re.compile(r"([\w-]+)=(.+)", re.DOTALL)
SOURCE_HELP = "A database's URL or file, or a folder of Parquet or CSV files, under a name."
app = Typer(rich_markup_mode=None)
Databases = Annotated[
    list[str] | None, Argument(metavar="DATABASE", help="Only what was found among these.")
]
MAX_COLUMNS = 20
MAX_FLOWS = 25
MAX_OF_THE_REST = 5
NOTHING_YET = "Nothing has been inferred yet. Try `downriver infer NAME=SOURCE...`."


def infer(
    sources: list[str] = argument("NAME=SOURCE", SOURCE_HELP),
    ordered: bool = flag("--ordered", "Data flows from earlier databases to later, or within one."),
    include: list[str] | None = option("PATTERN", "Read only these tables, such as 'crm.cust*'."),
    exclude: list[str] | None = option("PATTERN", "Skip these tables."),
    sample_rows: int | None = option("N", "Read about this many rows of a larger table."),
    engine: str = option(
        "duckdb|spark", "What scans files. Spark also reads its URIs.", default="duckdb"
    ),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Find keys, lineage and redundancy from data alone."""
    named = _named(sources)
    with open_catalog(store) as catalog:
        with progress_bar() as progress:
            found = catalog.infer(
                named,
                ordered=ordered,
                include=include or (),
                exclude=exclude or (),
                sample_rows=DEFAULT_SAMPLE_ROWS if sample_rows is None else sample_rows,
                engine=engine,
                progress=progress,
            )
        if as_json:
            print_json(found)
        elif found.scanned:
            show_summary(catalog.inferred(*{table.database for table in found.scanned}))
    warn_of("Note", found.notices)
    warn_of("Rejected", found.problems)
    if found.problems:
        raise Exit(1 if found.scanned else 2)


def _named(arguments: list[str]) -> dict[str, str]:
    """Parse the sources. An error quotes none, since it may hold a password."""
    named: dict[str, str] = {}
    for number, text in enumerate(arguments, 1):
        if not (parts := NAMED_SOURCE.fullmatch(text)):
            raise InputError(f"give source {number} as NAME=SOURCE, such as crm=exports/crm")
        if parts[1] in named:
            raise InputError(f"two sources are named {parts[1]}")
        named[parts[1]] = parts[2]
    return named


@app.callback(invoke_without_command=True)
def inferred(context: Context, store: Store = None, as_json: AsJson = False) -> None:
    """Review what `infer` found, without running it again."""
    if not hand_down(context, store=store, as_json=as_json):
        found = _report(store, None)
        print_json(found) if as_json else show_summary(found)


@app.command()
def flows(
    databases: Databases = None,
    unexplained: bool = flag("--unexplained", "Only those that no known job explains."),
    columns: bool = flag("--columns", "Show each column's expression."),
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List which tables come from which, and how."""
    found = [f for f in _report(store, databases).flows if f.unexplained or not unexplained]
    print_json({"flows": found}) if as_json else show_flows(found, columns=columns)


@app.command()
def keys(databases: Databases = None, store: Store = None, as_json: AsJson = False) -> None:
    """List primary and foreign keys."""
    found = _report(store, databases)
    listed = {"primary_keys": found.primary_keys, "foreign_keys": found.foreign_keys}
    print_json(listed) if as_json else show_keys(found)


@app.command()
def redundancy(databases: Databases = None, store: Store = None, as_json: AsJson = False) -> None:
    """Show what is held twice, what has drifted, and what could go."""
    found = _report(store, databases).redundancy
    print_json(found) if as_json else show_redundancy(found)


def _add_review(name: str, review: Callable[..., Flow], description: str) -> None:
    @app.command(name, help=description)
    def command(
        source: str = argument("FROM", "The table that the data comes from."),
        target: str = argument("TO", "The table that it goes to."),
        columns: tuple[str, str] | None = option("FROM TO", "Only the edge between these columns."),
        store: Store = None,
        as_json: AsJson = False,
    ) -> None:
        with existing_catalog(store, must_exist=True) as catalog:
            flow = review(catalog, source, target, columns=columns)
        print_json(flow) if as_json else show_flows([flow], columns=True)


_add_review("confirm", Catalog.confirm_flow, "Confirm an edge and its direction, so that it stays.")
_add_review("reject", Catalog.reject_flow, "Take an edge out of the graph, and keep it out.")
_add_review("restore", Catalog.restore_flow, "Undo a confirmation or a rejection.")


def _report(store: str | None, databases: list[str] | None) -> InferenceReport:
    with existing_catalog(store) as catalog:
        return catalog.inferred(*databases or ())


def _total_line(found: Redundancy) -> Text:
    text = f"None of the {_size(found.total_bytes)} repeats another table."
    if found.redundant_bytes:
        text = (
            f"{_size(found.redundant_bytes)} of {_size(found.total_bytes)} "
            f"({percent(found.redundant_bytes / found.total_bytes)}) repeats other tables, "
            f"with {counted(found.redundant_rows, 'whole row')}."
        )
    if found.sampled:
        sampled = format_list(found.sampled, 3)
        text += f" Counts and matches are estimates from a sample of {sampled}."
    return plain(text)


def show_redundancy(found: Redundancy) -> None:
    show(_total_line(found))
    rows: list[Sequence[object]] = [
        (d.source, d.target, d.tables, d.columns, _size(d.redundant_bytes), percent(d.share))
        for d in found.databases
    ]
    headers = ["from", "to", "tables>", "columns>", "repeated>", "of the target>"]
    section("Between databases", headers, rows)
    section("Replicas", ["original", "copies", "rows>", "repeated>"], [*map(_group, found.groups)])
    rows = []
    for t in sorted(found.tables, key=lambda t: (-t.redundant_bytes, t.table)):
        shares = percent(t.copied), percent(t.derivable)
        rows.append((t.table, f"{t.degree:.1f}", *shares, _size(t.redundant_bytes)))
    section("Tables", ["table", "times held>", "copied>", "derivable>", "repeated>"], rows)
    columns = sorted(found.columns, key=lambda c: (-c.degree, c.column))
    rows = [(c.column, f"{c.degree:.1f}", format_list(c.copies, 2)) for c in columns]
    section("Columns", ["original", "times held>", "also in"], rows, MAX_COLUMNS)
    _show_drift_and_candidates(found)


def _group(group: ReplicaGroup) -> Sequence[str]:
    original = group.original if group.certain else f"{group.original} (perhaps)"
    copies = format_list([name for name in group.tables if name != group.original])
    return original, copies, f"{group.redundant_rows:,}", _size(group.redundant_bytes)


def _show_drift_and_candidates(found: Redundancy, most: int | None = None) -> None:
    drifted = [(drift.table, drift.source, _differences(drift)) for drift in found.drifted]
    section("Copies that have drifted", ["copy", "of", "how"], drifted, most)
    rows = [(c.table, _size(c.bytes), c.why, _readers(c)) for c in found.removal_candidates]
    section("Candidates for removal", ["table", "size>", "why", "read by"], rows, most)
    for candidate in found.removal_candidates[:most]:
        show("", plain(f"-- Makes {candidate.table} again", "dim"))
        show(lines(f"{candidate.sql};"))
    kept = [(c.table, format_list(c.sources, 2), c.why) for c in found.not_offered]
    section("Not offered for removal", ["table", "much like", "why not"], kept, most)


def _readers(candidate: RemovalCandidate) -> str:
    known = format_list([*candidate.read_by, *candidate.feeds], 2)
    if candidate.usage_known:
        return known or "nothing seen"
    return f"{known}; who queries it is not known" if known else "not known: ingest a query log"


def _differences(drift: Drift) -> str:
    parts = (
        (drift.differing_rows, f"with another {format_list(drift.columns, 2) or 'value'}"),
        (drift.missing_rows, "missing"),
        (drift.extra_rows, "extra"),
    )
    counts = ", ".join(f"{counted(rows, 'row')} {how}" for rows, how in parts if rows)
    return f"{counts} (sampled)" if drift.sampled else counts


def _size(amount: int) -> str:
    return format_metric("bytes", amount)


def show_summary(found: InferenceReport) -> None:
    if not found.databases:
        show(NOTHING_YET)
        return
    keyed = sum(map(bool, found.primary_keys.values()))
    unexplained = [flow for flow in found.flows if flow.unexplained]
    tables, flows = counted(len(found.scanned), "table"), counted(len(found.flows), "flow")
    keys = f"{counted(keyed, 'primary key')}, {counted(len(found.foreign_keys), 'foreign key')}"
    databases = format_list([database.name for database in found.databases])
    show(plain(f"{tables} in {databases}: {keys} and {flows} between tables."))
    show(_total_line(found.redundancy))
    if unexplained:
        show(heading(f"{counted(len(unexplained), 'flow')} that no known job explains"))
        show_flows(unexplained[:MAX_FLOWS])
        if len(unexplained) > MAX_FLOWS:
            show(plain(f"and {len(unexplained) - MAX_FLOWS:,} more", "dim"))
    _show_drift_and_candidates(found.redundancy, MAX_OF_THE_REST)
    show("", plain("More: downriver inferred flows --columns | keys | redundancy", "dim"))


def show_flows(flows: Sequence[Flow], *, columns: bool = False) -> None:
    if not flows:
        show("No flows.")
    elif columns:
        for flow in flows:
            _show_flow(flow)
    else:
        rows = [
            (f.source, _arrow(f), f.target, percent(f.confidence), percent(f.match), _notes(f))
            for f in flows
        ]
        show(table(["from", "", "to", "confidence>", "match>", ""], rows))
        if not all(flow.directed for flow in flows):
            show(plain("↔ The data cannot tell which is the original.", "dim"))


def show_keys(found: InferenceReport) -> None:
    if not found.databases:
        show(NOTHING_YET)
        return
    keys = [(t, ", ".join(key) or plain("none", "dim")) for t, key in found.primary_keys.items()]
    references = [
        (
            f"{key.source} ({', '.join(key.source_columns)})",
            f"{key.target} ({', '.join(key.target_columns)})",
            "declared" if key.declared else percent(key.confidence),
        )
        for key in found.foreign_keys
    ]
    show(table(["table", "primary key"], keys), "")
    headers = ["foreign key", "refers to", "confidence>"]
    show(table(headers, references) if references else "No foreign keys.")


def _show_flow(flow: Flow) -> None:
    about = ", ".join(filter(None, [f"{percent(flow.confidence)} confident", _status(flow)]))
    title = plain(f"{flow.source} {_arrow(flow)} {flow.target}", "bold")
    clauses = [
        *(f"JOIN ON {join}" for join in flow.joins),
        *([f"WHERE {flow.filter}"] if flow.filter else []),
        *([f"GROUP BY {', '.join(flow.group_by)}"] if flow.group_by else []),
    ]
    rows = [
        (column.target_column, f"= {column.expression or column.source_column}", _remark(column))
        for column in flow.columns
        if column.target_column
    ]
    parts: list[RenderableType] = [
        plain(f"Direction: {flow.direction}", "dim"),
        *([table(["", "", ""], dict.fromkeys(rows))] if rows else []),
        *map(plain, clauses),
    ]
    show(Text.assemble(title, plain(f"  {about}", "dim")))
    show(*(Padding.indent(part, 2) for part in parts), "")


def _remark(column: FlowColumn) -> str:
    partial = f"{percent(column.match)} match" if column.match not in (None, 1) else ""
    verdict = f"from {column.source_column}: {column.verdict}" if column.verdict else ""
    return ", ".join(filter(None, [partial, verdict]))


def _arrow(flow: Flow) -> str:
    return "→" if flow.directed else "↔"


def _notes(flow: Flow) -> Text:
    made = {column.target_column for column in flow.columns if column.target_column}
    steps = {"joined": flow.joins, "filtered": flow.filter, "grouped": flow.group_by}
    notes = [counted(len(made), "column")] if made else []
    notes += [*(step for step in steps if steps[step]), _status(flow)]
    return plain(", ".join(filter(None, notes)), "dim")


def _status(flow: Flow) -> str:
    explained = f"by {format_list(flow.explained_by, 2)}" if flow.explained_by else ""
    return ", ".join(filter(None, [flow.verdict, explained]))
