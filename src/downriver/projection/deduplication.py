"""Counting a run once when two sources report it.

A run is an echo where a closer witness saw a run write the same dataset at the same time.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select

from downriver.lineage.edges import Access
from downriver.model.runs import RunState, SourcePriority
from downriver.monitoring.projection import Staleness
from downriver.store.graph_tables import accesses, datasets, signatures
from downriver.store.queries import chunks, select_in
from downriver.store.runs import runs

CLOCK_SKEW = timedelta(seconds=2)

WRITERS = (
    select(datasets.c.node_id, signatures.c.id, signatures.c.witness)
    .join(accesses, accesses.c.dataset_id == datasets.c.id)
    .join(signatures, signatures.c.id == accesses.c.signature_id)
    .where(accesses.c.access != Access.READ, ~signatures.c.declared)
)


class Report(NamedTuple):
    first_seen: datetime
    last_seen: datetime
    key: str
    job_id: str
    duplicate_of: str | None
    witness: str


def mark_echoes(
    connection: Connection,
    changed: Sequence[Mapping[str, Any]],
    merged_datasets: set[str],
    staleness: Staleness,
) -> None:
    spans: dict[str, tuple[datetime, datetime]] = {}
    for run in changed:
        if run["signature_id"] and run["state"] is not RunState.DECLARED:
            first, last = spans.get(run["signature_id"], (run["first_seen"], run["last_seen"]))
            spans[run["signature_id"]] = min(first, run["first_seen"]), max(last, run["last_seen"])
    merged = {row.node_id for row in select_in(connection, WRITERS, datasets.c.id, merged_datasets)}
    nodes = merged | {row.node_id for row in select_in(connection, WRITERS, signatures.c.id, spans)}
    writers: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for node, signature_id, witness in select_in(connection, WRITERS, datasets.c.node_id, nodes):
        writers[node][signature_id] = witness
    for node, witnesses in writers.items():
        if len(set(witnesses.values())) > 1:
            recent = [] if node in merged else [spans[key] for key in witnesses if key in spans]
            _mark(connection, _reports(connection, witnesses, recent), staleness)
            _credit(connection, list(witnesses))


def _reports(
    connection: Connection, witnesses: dict[str, str], spans: list[tuple[datetime, datetime]]
) -> list[Report]:
    """The runs of these signatures: around `spans`, or all of them."""
    columns = runs.c["first_seen", "last_seen", "id", "job_id", "duplicate_of", "signature_id"]
    query = select(*columns)
    if spans:
        query = query.where(
            runs.c.last_seen >= min(first for first, _ in spans) - CLOCK_SKEW,
            runs.c.first_seen <= max(last for _, last in spans) + CLOCK_SKEW,
        )
    rows = select_in(connection, query, runs.c.signature_id, witnesses)
    return [Report._make((*row[:-1], witnesses[row.signature_id])) for row in rows]


def _mark(connection: Connection, reports: list[Report], staleness: Staleness) -> None:
    marks: defaultdict[Report, dict[str, bool]] = defaultdict(dict)
    for echo, original in _overlapping(reports):
        # The closest witness wins whatever the order of arrival, so the mark leads with it.
        mark = f"{original.witness[0]}{original.job_id}"
        marks[echo][mark] = marks[echo].get(mark) or _is_same_run(echo, original)
    updates = {}
    for echo, holds in marks.items():
        # An earlier mark stands unless its run has since turned out to be another.
        standing = {**({echo.duplicate_of: True} if echo.duplicate_of else {}), **holds}
        best = min((mark for mark in standing if standing[mark]), default=None)
        if best != echo.duplicate_of:
            updates[echo.key] = best
            staleness.mark(echo.job_id, echo.last_seen)
    if updates:
        rows = [{"run": key, "duplicate_of": mark} for key, mark in updates.items()]
        connection.execute(runs.update().where(runs.c.id == bindparam("run")), rows)


def _overlapping(reports: list[Report]) -> Iterator[tuple[Report, Report]]:
    for witness in {report.witness for report in reports}:
        originals = sorted(report for report in reports if report.witness == witness)
        latest_ends = list(accumulate((report.last_seen for report in originals), max))
        for echo in (report for report in reports if report.witness > witness):
            index = bisect_left(latest_ends, echo.first_seen - CLOCK_SKEW)
            while index < len(originals) and (
                originals[index].first_seen <= echo.last_seen + CLOCK_SKEW
            ):
                if originals[index].last_seen >= echo.first_seen - CLOCK_SKEW:
                    yield echo, originals[index]
                index += 1


def _is_same_run(echo: Report, original: Report) -> bool:
    """A task that runs a whole dbt project encloses each model's run without being it."""
    ends = (echo.first_seen - original.first_seen, echo.last_seen - original.last_seen)
    return echo.witness != SourcePriority.ARTIFACT or all(
        abs(apart) <= CLOCK_SKEW for apart in ends
    )


def _credit(connection: Connection, signature_ids: list[str]) -> None:
    of_signature = runs.c.signature_id == signatures.c.id
    has_own_run = select(runs.c.id).where(of_signature, runs.c.duplicate_of.is_(None)).exists()
    echoed = (
        select(func.substr(func.min(runs.c.duplicate_of), 2)).where(of_signature).scalar_subquery()
    )
    for chunk in chunks(signature_ids):
        update = signatures.update().where(signatures.c.id.in_(chunk))
        connection.execute(update.values(credited_job_id=case((has_own_run, None), else_=echoed)))
