"""Reads the files of `timestamp,value` rows that `backtest` replays."""

from downriver.model.anomalies import Point
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.plugins.sources import Rejected
from downriver.sources.files import InputFile
from downriver.sources.tabular.tables import find_table

COLUMNS = frozenset({"timestamp", "value"})


def read_series(file: InputFile, *, is_count: bool) -> tuple[list[Point], list[Problem]]:
    """Return the points in order of time, and the malformed rows. Empty values are skipped."""
    table = find_table(file, COLUMNS.issubset)
    if table is None:
        cause = "needs a header with the columns timestamp and value"
        raise InputError(f"{file.label}: {cause if file.read().strip() else 'the file is empty'}")
    points, problems = [], []
    for row in table.rows():
        if isinstance(row, Rejected):
            problems.append(row.problem)
            continue
        try:
            if (value := row.number("value", whole=is_count)) is None:
                continue
            if (time := row.time("timestamp")) is None:
                raise InputError("timestamp is empty")
            points.append(Point(time, value, row.required("timestamp")))
        except InputError as error:
            problems.append(Problem(row.where, str(error)))
    if problems and not points:
        raise InputError(f"{problems[0].where}: {problems[0].reason}")
    if not points:
        raise InputError(f"{file.label}: no row has a value")
    return sorted(points, key=lambda point: point.time), problems
