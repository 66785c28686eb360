import duckdb
import numpy as np
import pytest

from downriver.infer.parts import COMMON_DAYS, TIME_PARTS, part_of_times
from downriver.infer.tables import Kind

FIRST, AFTER_LAST = (np.datetime64(day, "D") for day in (COMMON_DAYS.start, COMMON_DAYS.stop))
SECOND = np.timedelta64(1, "s")
USUAL = ["1969-12-31 23:59:59", "1970-01-01", "2024-02-29 23:59:59", "2026-12-31 07:00:00", None]
EDGES = [FIRST - SECOND, FIRST, AFTER_LAST - SECOND, AFTER_LAST, "9999-12-31"]
NUMERIC_PARTS = [template for template, (kind, _) in TIME_PARTS.items() if kind is not Kind.TEXT]


@pytest.mark.parametrize("template", NUMERIC_PARTS)
def test_a_part_of_a_time_is_what_its_sql_gives_in_any_century(template):
    part = template.format("t")
    number = f"epoch({part})" if TIME_PARTS[template][0] is Kind.TIME else part
    query = f"SELECT epoch(t), {number} FROM unnest($1::TIMESTAMP[]) AS times(t)"
    with duckdb.connect() as database:
        for edge in EDGES:
            rows = database.execute(query, [[*USUAL, str(edge)]]).fetchall()
            seconds, expected = np.array(rows, float).T
            np.testing.assert_array_equal(part_of_times(template, seconds), expected)
