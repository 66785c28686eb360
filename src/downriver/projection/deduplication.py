"""Counting a run once when two sources report it.

A run is a duplicate where a source of higher priority saw the same dataset written at that time.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

from downriver.model.runs import RunState, SourcePriority
from downriver.store import runs
from downriver.store.runs import Report
from downriver.store.store import Connection

CLOCK_SKEW = timedelta(seconds=2)


def mark_duplicates(
    connection: Connection, changed: Sequence[Mapping[str, Any]], merged_datasets: set[str]
) -> list[tuple[str, datetime]]:
    """Mark the duplicates around these rows of runs. Return the job and time of each change."""
    times: defaultdict[str, list[datetime]] = defaultdict(list)
    for run in changed:
        if run["signature_id"] and run["state"] is not RunState.DECLARED:
            times[run["signature_id"]] += run["first_seen"], run["last_seen"]
    merged, stale = runs.nodes_of(connection, merged_datasets), []
    nodes = merged | runs.nodes_written_by(connection, times)
    for node, priorities in runs.writers_of(connection, nodes).items():
        if len(set(priorities.values())) > 1:
            near = [] if node in merged else [t for key in priorities for t in times.get(key, ())]
            span = (min(near) - CLOCK_SKEW, max(near) + CLOCK_SKEW) if near else None
            marks = dict(_changed_marks(runs.reports_of(connection, priorities, span)))
            runs.set_duplicates(connection, {run.key: marks[run] for run in marks}, priorities)
            stale += [(run.job_id, run.last_seen) for run in marks]
    return stale


def _changed_marks(reports: list[Report]) -> Iterator[tuple[Report, str | None]]:
    marks: defaultdict[Report, dict[str, bool]] = defaultdict(dict)
    for repeat, original in _overlapping(reports):
        # The highest priority wins whatever the order of arrival, so the mark leads with it.
        mark = f"{original.priority[0]}{original.job_id}"
        marks[repeat][mark] = marks[repeat].get(mark) or _is_same_run(repeat, original)
    for repeat, holds in marks.items():
        # An earlier mark stands unless its run has since turned out to be another.
        standing = {**({repeat.duplicate_of: True} if repeat.duplicate_of else {}), **holds}
        best = min((mark for mark in standing if standing[mark]), default=None)
        if best != repeat.duplicate_of:
            yield repeat, best


def _overlapping(reports: list[Report]) -> Iterator[tuple[Report, Report]]:
    for priority in {report.priority for report in reports}:
        originals = sorted(report for report in reports if report.priority == priority)
        latest_ends = list(accumulate((report.last_seen for report in originals), max))
        for repeat in (report for report in reports if report.priority > priority):
            index = bisect_left(latest_ends, repeat.first_seen - CLOCK_SKEW)
            while index < len(originals) and (
                originals[index].first_seen <= repeat.last_seen + CLOCK_SKEW
            ):
                if originals[index].last_seen >= repeat.first_seen - CLOCK_SKEW:
                    yield repeat, originals[index]
                index += 1


def _is_same_run(repeat: Report, original: Report) -> bool:
    # A task that runs a whole dbt project encloses each model's run without being it.
    ends = (repeat.first_seen - original.first_seen, repeat.last_seen - original.last_seen)
    return repeat.priority != SourcePriority.ARTIFACT or all(
        abs(apart) <= CLOCK_SKEW for apart in ends
    )
