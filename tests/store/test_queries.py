"""Writing many rows at once gives what writing them one by one would, on both databases."""

from contextlib import closing

import pytest
from sqlalchemy import Boolean, Column, LargeBinary, MetaData, Table, select

from downriver.store.queries import Moment, Text, delete_in, insert, insert_new, select_in, upsert
from downriver.store.store import Store
from tests.support.events import day

THINGS = Table(
    "things",
    MetaData(),
    Column("key", Text, primary_key=True),
    Column("user", LargeBinary),
    Column("time", Moment),
    Column("flag", Boolean),
)


@pytest.fixture
def connection(location):
    with closing(Store(location)) as store, store.writing() as opened:
        THINGS.create(opened)
        yield opened


def thing(key, number, body=b""):
    return {"key": key, "user": body, "time": day(number), "flag": number > 1}


def stored(connection):
    return [row._asdict() for row in connection.execute(select(THINGS).order_by(THINGS.c.key))]


def test_values_come_back_as_they_went_in(connection):
    rows = [thing('"\\{,%s}😀', 0, bytes(range(256))), thing("NULL", 2, None), thing("null", -9)]
    insert(connection, THINGS, rows)
    assert stored(connection) == rows
    for column in THINGS.c:
        assert select_in(connection, select(THINGS), column, [rows[0][column.name]])
    delete_in(connection, THINGS.c.key, ["NULL", rows[0]["key"]])
    assert stored(connection) == rows[2:]


def test_keys_that_are_taken_or_repeated(connection):
    insert_new(connection, THINGS, [thing("a", 1), thing("a", 2), thing("b", 1)])
    upsert(connection, THINGS, [thing("a", 0), thing("b", 3)], if_greater=("time",))
    upsert(connection, THINGS, [thing("c", 5), thing("c", 4)])
    assert stored(connection) == [thing("a", 1), thing("b", 3), thing("c", 4)]
