"""The work of reading a statement grows in step with its size. Work is counted, never timed."""

import gc
import sys
import threading

import pytest
from sqlglot import exp

from benchmarks.sql_growth import DIALECT, DIMENSIONS, OPERATIONS, statement
from downriver.sql import behaviour, parsing, sql_lineage

# sqlglot is compiled, so its walks count as one call. They are charged for all that they may visit.
DOWNWARD = {"find", "find_all", "walk", "dfs", "bfs", "copy", "sql"}
UPWARD = {"find_ancestor", "root"}


def work(operation, sql):
    count = 0

    def charge(_frame, event, function):
        nonlocal count
        count += 1
        if event == "c_call" and isinstance(node := getattr(function, "__self__", None), exp.Expr):
            if function.__name__ in DOWNWARD:
                count += sum(1 for _ in node.walk())
            while function.__name__ in UPWARD and (node := node.parent):
                count += 1

    # The collector would add the finalizers of other tests' objects to the count.
    gc.disable()
    threading.setprofile(charge)
    sys.setprofile(charge)
    try:
        OPERATIONS[operation](sql)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
        gc.enable()
    return count


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_work_is_linear(dimension):
    assert sql_lineage(statement(dimension, 8), DIALECT).reads or dimension == "rows"
    for operation in OPERATIONS.keys() - {"sqlglot"}:
        OPERATIONS[operation](statement(dimension, 8))
        small, medium, large = (work(operation, statement(dimension, n)) for n in (16, 32, 64))
        # Differences leave out the fixed cost. Linear work gives 2, and quadratic work 4.
        assert large - medium <= 2.15 * (medium - small) + 100, operation


@pytest.mark.parametrize("dimension", ["array", "union", "ctes", "joins"])
def test_a_large_statement_is_within_the_limit_on_work(dimension):
    reasons = [gap.reason for gap in sql_lineage(statement(dimension, 1500), DIALECT).unresolved]
    assert not [reason for reason in reasons if "complex" in reason or "cannot" in reason]


def test_one_parse_serves_behaviour_and_lineage():
    parsing._tree.cache_clear()
    sql = "WITH c AS (SELECT parsed_once FROM t WHERE b = {}) INSERT INTO v (a) SELECT * FROM c"
    behaviour(sql.format(1))
    assert sql_lineage(sql.format(2)).tables == (("t", "v"),)
    assert parsing._tree.cache_info().misses == 1
