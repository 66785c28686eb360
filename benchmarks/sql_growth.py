"""Measure how the cost of reading SQL grows with each dimension of a statement.

    python benchmarks/sql_growth.py [--size N] [DIMENSION...]

Each cell has the CPU milliseconds at 4N, and then the costs at 2N and 4N as multiples of that at N.
Linear is (2, 4) and quadratic is (4, 16). sqlglot's own parse is the yardstick.
"""

import argparse
import gc
import itertools
import time

import sqlglot

from downriver.impact.diff.edits import compare
from downriver.sql import behaviour, redact, split_statements, sql_lineage

DIALECT = "duckdb"


def each(pattern, n, separator=", "):
    """Repeat a pattern, with `@` as 1 to n and `^` as the number before."""
    items = (pattern.replace("@", str(i + 1)).replace("^", str(i)) for i in range(n))
    return separator.join(items)


def nested(pattern, inner, n):
    """The depth of a statement is limited, so each level also gets a share of columns."""
    depth = min(n // 8, 40)
    for level in range(depth):
        inner = pattern.replace("@", str(level)).replace("INNER", inner)
    return inner.replace("COLUMNS", each("a + @", n // depth, " + "))


# Every statement reads `t`, and has `marker` where a comparison edits it.
DIMENSIONS = {
    "array": lambda n: "SELECT marker, p FROM t, unnest([{}]) AS u (p)".format(
        each("('probe_@', 'kind', t.payload.p@, (1, 100, 50))", n)
    ),
    "structs": lambda n: "SELECT marker, [{}] AS s FROM t".format(each("{'k': a@, 'v': @}", n)),
    "in_list": lambda n: f"SELECT marker FROM t WHERE a IN ({each('@', n)})",
    "in_tuples": lambda n: f"SELECT marker FROM t WHERE (a, b) IN ({each('(@, c@)', n)})",
    "rows": lambda n: "INSERT INTO t (marker, b) VALUES {}".format(each("(@, f@('x'))", n)),
    "select_items": lambda n: f"SELECT marker, {each('a@ + @ AS b@', n)} FROM t",
    "lateral_aliases": lambda n: f"SELECT marker AS b0, {each('b^ + 1 AS b@', n)} FROM t",
    "exclude": lambda n: (
        f"SELECT * EXCLUDE ({each('a@', n)}) REPLACE ({each('-b@ AS b@', n)})"
        f" FROM (SELECT marker, {each('a@, b@', n)} FROM t)"
    ),
    "group_by": lambda n: (
        f"SELECT {each('a@', n)}, max(marker) FROM t"
        f" GROUP BY {each('@', n)} ORDER BY {each('@', n)}"
    ),
    "windows": lambda n: (
        f"SELECT marker, {each('sum(a@) OVER (ORDER BY b) AS s@', n)} FROM t"
        f" WHERE {each('c@ > 0', n, ' AND ')}"
    ),
    "case": lambda n: f"SELECT CASE {each('WHEN a = @ THEN b@', n, ' ')} END AS marker FROM t",
    "and": lambda n: f"SELECT marker FROM t WHERE {each('a@ = true', n, ' AND ')}",
    "or": lambda n: f"SELECT marker FROM t WHERE {each('(a = @ AND b = c@)', n, ' OR ')}",
    "having": lambda n: f"SELECT sum(marker) AS s FROM t HAVING {each('s = @', n, ' OR ')}",
    "sum": lambda n: f"SELECT marker + {each('a@ * @', n, ' + ')} AS total FROM t",
    "union_all": lambda n: (
        "SELECT marker, b FROM t " + each("UNION ALL SELECT a, @ FROM t@ WHERE c = @", n, " ")
    ),
    "union": lambda n: "SELECT marker FROM t " + each("UNION SELECT a FROM t@", n, " "),
    "ctes": lambda n: "WITH c0 AS (SELECT marker AS a FROM t), {} SELECT a FROM c{}".format(
        each("c@ AS (SELECT a + @ AS a FROM c^ WHERE a > @ GROUP BY 1 LIMIT @)", n), n
    ),
    "joins": lambda n: (
        f"SELECT marker, {each('t@.a AS a@', n)} FROM t t0 "
        + each("LEFT JOIN t@ ON t@.id = t^.id", n, " ")
    ),
    "using": lambda n: "SELECT t.marker FROM t " + each("JOIN t@ USING (id)", n, " "),
    "outer_using": lambda n: "SELECT t.marker FROM t " + each("LEFT JOIN t@ USING (id)", n, " "),
    "unqualified": lambda n: (
        f"SELECT {each('a@', n)} FROM (SELECT marker FROM t) "
        + each("CROSS JOIN (SELECT @ AS a@) s@", n, " ")
    ),
    "joined_ctes": lambda n: "WITH c0 AS (SELECT marker AS a FROM t), {} SELECT a FROM c{}".format(
        each("c@ AS (SELECT c^.a FROM c^ JOIN t@ ON t@.id = c^.a WHERE t@.b > @)", n), n
    ),
    "subqueries": lambda n: "SELECT marker, {} FROM t".format(
        each("(SELECT max(a) FROM u@ WHERE u@.id = t.id) AS m@", n)
    ),
    "nested_from": lambda n: nested(
        "SELECT COLUMNS AS a FROM (INNER) s@", "SELECT marker AS a FROM t", n
    ),
    "nested_where": lambda n: nested(
        "SELECT COLUMNS FROM u@ WHERE b IN (INNER)", "SELECT marker FROM t", n
    ),
    "insert_columns": lambda n: (
        f"CREATE TABLE v ({each('b@ INT', n)}, z INT);"
        f" INSERT INTO v ({each('b@', n)}, z) SELECT {each('a@', n)}, marker FROM t"
    ),
    "update": lambda n: f"UPDATE v SET {each('b@ = t.a@', n)} FROM t WHERE t.marker = v.id",
    "statements": lambda n: (
        "CREATE TABLE s0 AS SELECT marker AS a FROM t; "
        + each("CREATE TABLE s@ AS SELECT f@(a) AS a FROM s^", n, ";\n")
    ),
    "inserts": lambda n: each("INSERT INTO v (a) SELECT marker FROM t WHERE b = @", n, ";\n"),
    "comments": lambda n: "SELECT marker {} FROM t".format(each("/* @ */ -- line\n", 5 * n, " ")),
    "literal": lambda n: "SELECT marker FROM t WHERE a = '{}'".format(each("word@ ''x''", 20 * n)),
}

OPERATIONS = {
    "sqlglot": lambda sql: sqlglot.parse(sql, DIALECT),
    "lineage": lambda sql: sql_lineage(sql, DIALECT),
    "behaviour": lambda sql: behaviour(sql, DIALECT),
    "redact": lambda sql: redact(sql, DIALECT, hash_key=b"key"),
    "split": lambda sql: list(split_statements(sql, DIALECT)),
    "diff": lambda sql: compare(sql, sql.replace("marker", "other"), "v", dialect=DIALECT),
}

_serials = itertools.count()


def statement(dimension, n):
    """Make a statement with a name that no cache has seen."""
    return DIMENSIONS[dimension](n).replace("marker", f"marker_{next(_serials)}")


def milliseconds(operation, sql):
    gc.collect()
    started = time.process_time()
    OPERATIONS[operation](sql)
    return 1000 * (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dimensions", nargs="*", default=DIMENSIONS, metavar="DIMENSION")
    parser.add_argument("--size", type=int, default=250)
    arguments = parser.parse_args()
    for operation in OPERATIONS:
        milliseconds(operation, statement("case", 10))
    # A collection takes longer the more objects there are, whoever made them.
    gc.disable()
    print(" " * 16 + "".join(f"{operation:>20}" for operation in OPERATIONS))
    for dimension in arguments.dimensions:
        cells = []
        for operation in OPERATIONS:
            sizes = (arguments.size * factor for factor in (1, 2, 4))
            one, two, four = (milliseconds(operation, statement(dimension, n)) for n in sizes)
            cells.append(f"{four:7.0f} ({two / one:4.1f},{four / one:5.1f})")
        print(f"{dimension:16}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
