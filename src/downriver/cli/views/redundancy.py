from collections.abc import Sequence

from rich.text import Text

from downriver.cli.terminal import counted, heading, lines, percent, plain, show, table
from downriver.model.inferred import Drift, Redundancy, RemovalCandidate
from downriver.model.wording import listed, spell_metric

MOST_COLUMNS = 20


def total_line(found: Redundancy) -> Text:
    said = f"None of the {_size(found.total_bytes)} repeats another table."
    if found.redundant_bytes:
        said = (
            f"{_size(found.redundant_bytes)} of {_size(found.total_bytes)} "
            f"({percent(found.redundant_bytes / found.total_bytes)}) repeats other tables, "
            f"with {counted(found.redundant_rows, 'whole row')}."
        )
    if found.sampled:
        said += f" Counts and matches are estimates from a sample of {listed(found.sampled, 3)}."
    return plain(said)


def show_redundancy(found: Redundancy) -> None:
    show(total_line(found))
    _section(
        "Between databases",
        ["from", "to", "tables>", "columns>", "repeated>", "of the target>"],
        [
            (d.source, d.target, d.tables, d.columns, _size(d.redundant_bytes), percent(d.share))
            for d in found.databases
        ],
    )
    _section(
        "Replicas",
        ["original", "copies", "rows>", "repeated>"],
        [
            (
                f"{group.original}{'' if group.certain else ' (perhaps)'}",
                listed([name for name in group.tables if name != group.original]),
                f"{group.redundant_rows:,}",
                _size(group.redundant_bytes),
            )
            for group in found.groups
        ],
    )
    _section(
        "Tables",
        ["table", "times held>", "copied>", "derivable>", "repeated>"],
        [
            (
                t.table,
                f"{t.degree:.1f}",
                percent(t.copied),
                percent(t.derivable),
                _size(t.redundant_bytes),
            )
            for t in sorted(found.tables, key=lambda t: (-t.redundant_bytes, t.table))
        ],
    )
    _section(
        "Columns",
        ["original", "times held>", "also in"],
        [
            (column.column, f"{column.degree:.1f}", listed(column.copies, 2))
            for column in sorted(found.columns, key=lambda c: (-c.degree, c.column))
        ],
        MOST_COLUMNS,
    )
    show_drift(found)
    show_candidates(found)


def show_drift(found: Redundancy, most: int | None = None) -> None:
    rows = [(drift.table, drift.source, _differences(drift)) for drift in found.drifted]
    _section("Copies that have drifted", ["copy", "of", "how"], rows, most)


def show_candidates(found: Redundancy, most: int | None = None) -> None:
    rows = [(c.table, _size(c.bytes), c.why, _readers(c)) for c in found.removal_candidates]
    _section("Candidates for removal", ["table", "size>", "why", "read by"], rows, most)
    for candidate in found.removal_candidates[:most]:
        show("", plain(f"-- Makes {candidate.table} again", "dim"))
        show(lines(f"{candidate.sql};"))
    kept = [(c.table, listed(c.sources, 2), c.why) for c in found.not_offered]
    _section("Not offered for removal", ["table", "much like", "why not"], kept, most)


def _readers(candidate: RemovalCandidate) -> str:
    known = listed([*candidate.read_by, *candidate.feeds], 2)
    if candidate.usage_known:
        return known or "nothing seen"
    return f"{known}; who queries it is not known" if known else "not known: ingest a query log"


def _differences(drift: Drift) -> str:
    parts = (
        (drift.differing_rows, f"with another {listed(drift.columns, 2) or 'value'}"),
        (drift.missing_rows, "missing"),
        (drift.extra_rows, "extra"),
    )
    counts = ", ".join(f"{counted(rows, 'row')} {how}" for rows, how in parts if rows)
    return f"{counts} (sampled)" if drift.sampled else counts


def _section(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None
) -> None:
    if rows:
        show(heading(title), table(headers, rows[:most]))
    if most and len(rows) > most:
        show(plain(f"and {len(rows) - most:,} more", "dim"))


def _size(amount: int) -> str:
    return spell_metric("bytes", amount)
