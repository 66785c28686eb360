"""Lineage as text for other programs to draw: Graphviz's DOT, and Mermaid."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from downriver.api.catalog import Catalog
from downriver.cli.terminal import plain
from downriver.model.lineage import ColumnEdge, DatasetKind, Edge, Evidence, Lineage

MAX_LABEL_LENGTH = 200

DOT_SHAPES = {
    DatasetKind.TABLE: "box",
    DatasetKind.FILE: "note",
    DatasetKind.TOPIC: "cds",
    DatasetKind.DASHBOARD: "tab",
    DatasetKind.ML_MODEL: "hexagon",
    DatasetKind.CHECK: "diamond",
    DatasetKind.METRIC: "ellipse",
    DatasetKind.FUNCTION: "component",
}
DOT_LINES = {
    Evidence.OBSERVED: "style=solid",
    Evidence.PARSED: "style=dashed",
    Evidence.DECLARED: "style=dotted",
    Evidence.INFERRED: "style=dashed, arrowhead=empty",
}
# Graphviz reads HTML's entities even in a plain label.
DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})

MERMAID_SHAPES = {
    DatasetKind.TABLE: "[{}]",
    DatasetKind.FILE: "[/{}/]",
    DatasetKind.TOPIC: "([{}])",
    DatasetKind.DASHBOARD: "[[{}]]",
    DatasetKind.ML_MODEL: "{{{{{}}}}}",
    DatasetKind.CHECK: "{{{}}}",
    DatasetKind.METRIC: "({})",
    DatasetKind.FUNCTION: "[/{}/]",
}
# Mermaid reads HTML, Markdown, formulas, icons and directives in a label, even a quoted one.
MERMAID_SYNTAX = re.compile(r"[^\w .,()/-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=\d)[.)](?= )")


class Box(NamedTuple):
    id: str
    label: str
    kind: DatasetKind
    is_focus: bool
    columns: dict[str, str]
    """The labels of those with edges, by id."""


class Arrow(NamedTuple):
    source: str
    target: str
    label: str
    evidence: Evidence


def print_as(form: str, lineage: Lineage, catalog: Catalog) -> None:
    """Print lineage as `mermaid`, `dot` or `html`."""
    if form == "html":
        from downriver.server.report import as_report

        text = as_report(lineage, catalog)
    else:
        text = as_mermaid(lineage) if form == "mermaid" else as_dot(lineage)
    sys.stdout.buffer.write(text.encode())


def boxes(lineage: Lineage) -> Iterator[Box]:
    namesakes = Counter(dataset.name for dataset in lineage.datasets)
    columns: dict[str, dict[str, str]] = {dataset.id: {} for dataset in lineage.datasets}
    for (node, column), key in _column_ids(lineage).items():
        columns[node][key] = _label(column)
    for dataset in lineage.datasets:
        notes = [dataset.namespace] if namesakes[dataset.name] > 1 else []
        label = _label(dataset.name, *notes, *["dropped"] * dataset.dropped)
        is_focus = dataset.id in (lineage.focus or ())
        yield Box(f"d{dataset.id}", label, dataset.kind, is_focus, columns[dataset.id])


def arrows(lineage: Lineage) -> Iterator[Arrow]:
    """Yield an arrow for each column edge, and for each edge that has none."""
    ids = _column_ids(lineage)
    with_columns = set()
    for link in lineage.columns or ():
        if link.target_column:
            with_columns.add((link.source, link.target))
            ends = ids[link.source, link.source_column], ids[link.target, link.target_column]
            yield Arrow(*ends, _label(link.role, *_notes(link)), link.evidence)
    for edge in lineage.edges:
        if (edge.source, edge.target) not in with_columns:
            label = _label(edge.job.name if edge.job else "", *_notes(edge))
            yield Arrow(f"d{edge.source}", f"d{edge.target}", label, edge.evidence)


def _column_ids(lineage: Lineage) -> dict[tuple[str, str], str]:
    ends = {
        end
        for link in lineage.columns or ()
        if link.target_column
        for end in ((link.source, link.source_column), (link.target, link.target_column))
    }
    return {end: f"c{number}" for number, end in enumerate(sorted(ends))}


def _notes(edge: Edge | ColumnEdge) -> list[str]:
    notes: list[str] = [] if edge.evidence is Evidence.OBSERVED else [edge.evidence]
    return notes if edge.current else [*notes, "not current"]


def _label(name: str, *notes: str) -> str:
    short = name if len(name) <= MAX_LABEL_LENGTH else f"{name[:MAX_LABEL_LENGTH]}…"
    return plain(f"{short} ({', '.join(notes)})".lstrip() if notes else short).plain


def as_dot(lineage: Lineage) -> str:
    lines = [
        "graph [rankdir=LR, fontname=Helvetica]",
        "node [shape=box, fontname=Helvetica]",
        "edge [fontname=Helvetica, fontsize=10]",
        *(line for box in boxes(lineage) for line in _dot_box(box)),
        *(
            f"{source} -> {target} [{_dot_label(label)}, {DOT_LINES[evidence]}]"
            for source, target, label, evidence in arrows(lineage)
        ),
    ]
    return "digraph lineage {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _dot_box(box: Box) -> list[str]:
    weight = ", penwidth=3" if box.is_focus else ""
    node = f"{box.id} [{_dot_label(box.label)}, shape={DOT_SHAPES[box.kind]}{weight}]"
    if not box.columns:
        return [node]
    columns = (
        f"  {key} [{_dot_label(label)}, shape=plaintext]" for key, label in box.columns.items()
    )
    return [f"subgraph cluster_{box.id} {{", f"  {node}", *columns, "}"]


def _dot_label(text: str) -> str:
    return f'label="{text.translate(DOT_ESCAPES)}"'


def as_mermaid(lineage: Lineage) -> str:
    lines = [line for box in boxes(lineage) for line in _mermaid_box(box)]
    for arrow in arrows(lineage):
        line = "-->" if arrow.evidence is Evidence.OBSERVED else "-.->"
        label = f"|{_mermaid_label(arrow.label)}|" if arrow.label else ""
        lines.append(f"{arrow.source} {line}{label} {arrow.target}")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def _mermaid_box(box: Box) -> list[str]:
    if box.columns:
        columns = (f"  {key}[{_mermaid_label(label)}]" for key, label in box.columns.items())
        lines = [f"subgraph {box.id}[{_mermaid_label(box.label)}]", *columns, "end"]
    else:
        lines = [box.id + MERMAID_SHAPES[box.kind].format(_mermaid_label(box.label))]
    return [*lines, f"style {box.id} stroke-width:3px"] if box.is_focus else lines


def _mermaid_label(text: str) -> str:
    escaped = MERMAID_SYNTAX.sub(lambda found: f"#{ord(found[0])};", text)
    return f'"{escaped or " "}"'
