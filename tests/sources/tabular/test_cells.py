"""The formats of times and numbers."""

import csv
import io
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from downriver.model.errors import DownriverError, InputError
from downriver.sources.files import InputFile
from downriver.sources.tabular.tables import Row, find_table


def table_in(content):
    return find_table(InputFile("file.csv", content), lambda columns: {"id", "cell"} <= columns)


def first_row(*cells, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "cell"), *enumerate(cells)])
    return next(table_in(text.getvalue().encode()).rows())


@pytest.mark.parametrize(
    "written",
    [
        "2026-01-31 06:30:00.000 -0800",
        "2026-01-31 14:30:00.000 Z",
        "2026-01-31 14:30:00.000000 UTC",
        "2026-01-31 14:30:00.000000000+00",
        "2026-01-31T15:30:00.000+01:00",
        "2026-01-31T14:30:00.000+0000",
        "2026-01-31 14:30:00,000",
        "2026-01-31 06:30:00 PST",
        "2026-01-31 15:30:00 GMT+1",
        "2026-01-31 06:30:00.000 America/Los_Angeles",
        "2026-01-31T15:30+01:00[Europe/Paris]",
        "Sat, 31 Jan 2026 06:30:00 -0800",
        "Jan 31, 2026, 2:30:00 PM",
        "1/31/2026 2:30 PM",
        "31.01.2026 14:30",
        "2026/01/31 14:30",
        "20260131143000",
        "1769869800",
        "1769869800000",
        "1769869800000000",
        "1769869800000000000",
        "1.7698698E9",
        "46053.6041666667",
    ],
)
def test_times(written):
    assert first_row(written).time("cell") == datetime(2026, 1, 31, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2026"], "cannot tell the day from the month"),
        (["01/02/2026", "13/02/2026", "02/13/2026"], "cannot tell the day from the month"),
        (["2026-01-31 14:30 IST"], "which time zone IST is"),
        (["2026-01-31 14:30 Nowhere/Special"], "not a date and time"),
        (["30:00.1"], "date"),
        (["14:30"], "the date is missing"),
        (["1.76987E+12"], "a spreadsheet has rounded the time away"),
        (["2026-02-30"], "not a date and time"),
    ],
)
def test_times_that_would_be_a_guess(cells, cause):
    with pytest.raises(InputError, match=cause):
        first_row(*cells).time("cell")


@pytest.mark.parametrize(
    ("cells", "delimiter", "number"),
    [
        (["1.234"], ",", 1.234),
        (["1,234"], ",", 1_234),
        (["1.234", "0,5"], ";", 1_234),
        (["1,234", "0,5"], ";", 1.234),
        (["-1'234.5"], ";", -1_234.5),
        (["12,34,567"], ",", 1_234_567),
        (["n/a"], ",", None),
    ],
)
def test_numbers(cells, delimiter, number):
    assert first_row(*cells, delimiter=delimiter).number("cell") == number


@pytest.mark.parametrize(
    ("written", "cause"),
    [("1.234", "cannot tell a decimal mark"), ("1,2,3", "not a number"), ("1e999", "not a number")],
)
def test_numbers_that_would_be_a_guess(written, cause):
    with pytest.raises(InputError, match=cause):
        first_row(written, delimiter=";").number("cell")


PIECES = ["2026", "01", "31", "9" * 30, "Jan", "UTC", "Europe/Paris", *'-/.,:+ TZEe"\\\n\r\0{}[]é']


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_cell_is_read_or_refused(text):
    rows = table_in(f'id,cell\n1,"{text}"\n2,{text}'.encode()).rows()
    for row in (row for row in rows if isinstance(row, Row)):
        for read in (row.time, row.number, row.count, row.flag, row.record):
            with suppress(DownriverError):
                read("cell")
