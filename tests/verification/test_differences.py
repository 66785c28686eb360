"""Two versions of a table, on each engine: in one database, and in two."""

from contextlib import ExitStack
from functools import partial

import pytest
import sqlglot

from downriver.connectors.base import Database
from downriver.connectors.hashing import ENGINES, QueryError, Session, open_session
from downriver.connectors.urls import url_of
from downriver.model.settings import Settings
from downriver.rehearsal.verification import differences
from downriver.rehearsal.verification.ci_tables import OpenDatabase
from downriver.rehearsal.verification.differences import Table, compare
from downriver.rehearsal.verification.findings import describe

PEOPLE = "id INT, name TEXT, n INT"
SUMS = "id INT, x DOUBLE PRECISION"
ODD = '"a ""b"" `c`; --%s" INT, "select" TEXT, "side" INT, "k" INT'
WIDE = ", ".join(f"c{n} INT" for n in range(320))
ONES = ", ".join(["1"] * 318)
CASES = {
    "another order": (PEOPLE, "(1, 'a', NULL), (2, 'b', 2)", "(2, 'b', 2), (1, 'a', NULL)", ""),
    "by a key": (
        PEOPLE,
        "(1, 'a', 1), (2, 'a', 1), (3, 'a', 1), (4, 'a', 1)",
        "(1, 'b', 1), (2, 'b', 2), (3, 'a', 1), (5, 'a', 1), (6, 'a', 1)",
        "of 4 rows, 2 added, 1 lost, 2 changed; differs in name (2) and n (1)",
    ),
    "nulls": (
        PEOPLE,
        "(NULL, NULL, 0), (2, '', NULL)",
        "(NULL, '', NULL), (2, '', NULL)",
        "of 2 rows, 1 changed; differs in name (1) and n (1)",
    ),
    "values swap rows": (
        PEOPLE,
        "(1, 'a', 1), (2, 'b', 1)",
        "(1, 'b', 1), (2, 'a', 1)",
        "of 2 rows, 2 changed; differs in name (2)",
    ),
    "case and spaces": (
        PEOPLE,
        "(1, 'a', 1), (2, 'b', 1), (3, 'e', 1)",
        "(1, 'A', 1), (2, 'b ', 1), (3, 'é', 1)",
        "of 3 rows, 3 changed; differs in name (3)",
    ),
    "duplicates": (
        PEOPLE,
        "(1, 'a', 1), (1, 'a', 1)",
        "(1, 'a', 1), (1, 'a', 1), (1, 'a', 1), (1, 'a', 1)",
        "of 2 rows, 2 added",
    ),
    "no key": (
        PEOPLE,
        "(1, 'a', 1), (1, 'a', 1), (1, 'a', 2), (1, 'a', 2)",
        "(1, 'a', 1), (1, 'a', 1), (1, 'a', 2), (1, 'b', 2)",
        "of 4 rows, 1 added, 1 lost; differs in name (1)",
    ),
    "the unchanged columns are the key": (
        PEOPLE,
        "(1, 'a', 1), (1, 'b', 1), (2, 'a', 1)",
        "(1, 'a', 1), (1, 'b', 7), (2, 'a', 1)",
        "of 3 rows, 1 changed; differs in n (1)",
    ),
    "the key changes": (
        PEOPLE,
        "(1, 'a', 1), (2, 'a', 1)",
        "(3, 'a', 1), (4, 'a', 1)",
        "of 2 rows, 2 added, 2 lost; differs in id (2)",
    ),
    "emptied": (PEOPLE, "(1, 'a', 1)", None, "of 1 row, 1 lost"),
    "both empty": (PEOPLE, None, None, ""),
    "float noise": (
        SUMS,
        "(1, 0.3), (2, 1.0000000000499999), (3, 0), (4, 5000)",
        "(1, 0.30000000000000004), (2, 1.0000000000500001), (3, 1e-13), (4, 5000)",
        "",
    ),
    "float noise with no key": (
        SUMS,
        "(1, 1.0000000000499999), (1, 2), (1, 2)",
        "(1, 2), (1, 2), (1, 1.0000000000500001)",
        "",
    ),
    "a cent in a million": (
        SUMS,
        "(1, 1000000.01), (2, 0), (3, 1e-7)",
        "(1, 1000000.02), (2, NULL), (3, 2e-7)",
        "of 3 rows, 3 changed; differs in x (3)",
    ),
    "only floats": (
        "x DOUBLE PRECISION",
        "(1), (3)",
        "(2), (2)",
        "of 2 rows, 2 changed; differs in x (2)",
    ),
    "odd names": (
        ODD,
        "(1, 'a', 1, 1)",
        "(1, 'b', 1, 2)",
        "of 1 row, 1 changed; differs in select (1) and k (1)",
    ),
    "wide": (
        WIDE,
        f"(1, {ONES}, 1), (2, {ONES}, 1)",
        f"(1, {ONES}, 1), (2, {ONES}, 2)",
        "of 2 rows, 1 changed; differs in c319 (1)",
    ),
}
# For each engine, types of its own: a value, and one that is nearly the same.
OWN_TYPES = {
    "duckdb": [
        ("JSON", """'{"a": 1}'""", """'{"a": 2}'"""),
        ("INT[]", "[]", "[NULL]"),
        ("DOUBLE[]", "[1, 2]", "[2, 1]"),
        ("STRUCT(a INT)", "{'a': NULL}", "NULL"),
        ("BLOB", r"'\xFF'", r"'\xFE'"),
        ("DOUBLE", "'NaN'", "'Infinity'"),
        ("FLOAT", "1.5", "1.501"),
        ("TEXT COLLATE NOCASE", "'a'", "'A'"),
    ],
    "postgres": [
        ("JSON", """'{"a": 1}'""", """'{"a": 2}'"""),
        ("NUMERIC[]", "'{}'", "'{NULL}'"),
        ("POINT", "'(1, 2)'", "'(2, 1)'"),
        ("BYTEA", r"'\xFF'", r"'\xFE'"),
        ("FLOAT8", "'NaN'", "'Infinity'"),
        ("REAL", "1.5", "1.501"),
        ("NUMERIC", "1.5", "15"),
        ("TIMESTAMPTZ", "'2020-01-01 10:00Z'", "'2020-01-01 10:00:00.001Z'"),
    ],
    "mysql": [
        ("JSON", """'{"a": 1}'""", """'{"a": 2}'"""),
        ("BLOB", "x'FF'", "x'FE'"),
        ("BIT(8)", "200", "201"),
        ("FLOAT", "1.5", "1.501"),
        ("TEXT CHARACTER SET latin1", "'é'", "'e'"),
    ],
    "sqlite": [("BLOB", "x'FF'", "x'FE'"), ("", "1", "'1'"), ("TEXT COLLATE NOCASE", "'a'", "'A'")],
}


def table(name, columns, rows):
    yield f'CREATE TABLE "{name}" ({columns})'
    if rows:
        yield f'INSERT INTO "{name}" VALUES {rows}'


@pytest.fixture(scope="module")
def places(new_warehouse):
    """One database, through two connections."""
    warehouse = new_warehouse()
    types, ones, others = zip(*OWN_TYPES[warehouse.dialect], strict=True)
    columns = ", ".join(f"t{n} {type_}" for n, type_ in enumerate(types))
    one, other = ", ".join(ones), ", ".join(others)
    own = (f"id INT, {columns}", f"(1, {one}), (2, {one})", f"(1, {one}), (2, {other})", None)
    statements = []
    for name, (columns, before, after, _) in (CASES | {"own": own}).items():
        statements += [
            *table(f"old {name}", columns, before),
            *table(f"new {name}", columns, after),
        ]
    statements += table("reshaped", "ID INT, n TEXT, age INT", "(1, '1', 1), (2, '1', 1)")
    warehouse.run(*statements)
    with ExitStack() as stack:
        database = Database(url_of(warehouse.url), Settings())
        connects = (partial(connect, stack, seconds) for seconds in (60, 60, 0.05))
        yield [(OpenDatabase(database, one), warehouse.schema) for one in connects]


def connect(stack, seconds, database, dialect):
    return stack.enter_context(open_session(database, dialect, seconds))


def find(place, name):
    return place[0].table(place[0].named(name)[place[1]])


@pytest.fixture(params=["one connection", "two connections"])
def versions(request, places):
    other = places[request.param == "two connections"]
    return lambda name: (find(places[0], f"old {name}"), find(other, f"new {name}"))


def test_cases(versions):
    found = {name: describe(compare(*versions(name))) for name in CASES}
    assert found == {name: case[-1] for name, case in CASES.items()}


def test_an_engines_own_types(versions):
    before, after = versions("own")
    assert compare(before, after).changed_columns == dict.fromkeys([*before.columns][1:], 1)


def test_columns_that_come_and_go(places):
    found = compare(find(places[0], "old the key changes"), find(places[0], "reshaped"))
    assert (found.dropped_columns, found.added_columns) == (("name",), ("age",))
    assert list(found.retyped_columns) == ["n"]


def test_a_declared_key_is_used_only_if_it_is_one(versions):
    assert compare(*versions("values swap rows"), [["NAME"]]).key == ("name",)
    assert compare(*versions("values swap rows"), [["n"], ["missing"]]).key == ("id",)


def test_columns_are_set_aside(versions):
    found = compare(*versions("by a key"), set_aside={"name"})
    assert (found.changed, found.changed_columns, found.set_aside) == (1, {"n": 1}, ("name",))


def test_rows_are_given_only_when_asked_for(versions):
    assert not compare(*versions("by a key")).rows
    rows = compare(*versions("by a key"), show_rows=9).rows
    ids = {tuple(side and side["id"] for side in (row.before, row.after)) for row in rows}
    assert ids == {("1", "1"), ("2", "2"), ("4", None), (None, "5"), (None, "6")}
    [row] = compare(*versions("by a key"), show_rows=1).rows
    assert (row.before["name"], row.after["name"]) == ("a", "b")


def test_too_many_differences_between_two_connections_are_not_counted(places, monkeypatch):
    monkeypatch.setattr(differences, "MAX_FETCHED_HASHES", 10)
    found = compare(find(places[0], "old nulls"), find(places[1], "new nulls"))
    assert (
        describe(found) == "has 2 rows, from 2, and too many differ to count; differs in name and n"
    )


def test_a_query_is_stopped_and_cannot_write(places):
    session = places[2][0].session
    name = find(places[2], "new by a key").name
    endless = " CROSS JOIN ".join(f"{name} t{n}" for n in range(16))
    total = " + ".join(f"t{n}.id" for n in range(16))
    for sql in (f"SELECT SUM({total}) FROM {endless}", f"DELETE FROM {name}"):
        with pytest.raises(QueryError) as raised:
            session.rows(sql)
        assert any(
            w in raised.value.detail.lower() for w in ("interrupt", "timeout", "read", "denied")
        )
    assert places[0][0].session.rows(f"SELECT COUNT(*) FROM {name}") == [(5,)]


@pytest.mark.parametrize("dialect", sorted(ENGINES))
def test_the_sql_is_well_formed_for_each_engine(dialect):
    def rows(sql):
        asked.append(sqlglot.parse_one(sql, dialect))
        return [(len(asked) if len(asked) < 3 else 0,) * len(asked[-1].selects)]

    asked = []
    version = Table(Session(dialect, rows), "t", {"id": "int", "x": "double"})
    compare(version, version)
    assert len(asked) == 5
