from contextlib import closing

import pytest
from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary, select

import downriver
from downriver.cli.ingest import warn_of_copy
from downriver.model.errors import DownriverError, StoreError
from downriver.store import log
from downriver.store.formats import durable_tables
from downriver.store.store import Store
from tests.support.events import day, event, nightly, run


def contents(location):
    with closing(Store(location)) as store, store.reading() as connection:
        tables = durable_tables(connection)
        return {name: set(connection.execute(select(t))) for name, t in tables.items()}


def without_the_tokens_store(tables):
    return tables | {"tokens": {row[:-1] for row in tables["tokens"]}}


def fill_every_table(location):
    def value(column):
        samples = {BigInteger: 2**40, Integer: 7, Boolean: True, LargeBinary: b"\0\xff"}
        if column.name == "scope":
            return "read"
        return next((v for kind, v in samples.items() if isinstance(column.type, kind)), "é'%\\")

    with closing(Store(location)) as store, store.writing() as connection:
        for table in durable_tables(connection).values():
            connection.execute(table.insert().values({c.name: value(c) for c in table.columns}))


def test_every_table_is_copied_whole(location, vacancy):
    fill_every_table(location)
    before = contents(location)
    with downriver.open(location) as catalog:
        catalog.copy(vacancy, move=True)
    assert without_the_tokens_store(contents(vacancy)) == without_the_tokens_store(before)


def test_a_copy_answers_alike_and_goes_on_numbering(either_catalog, vacancy):
    either_catalog.ingest(nightly("load", ["a"], ["b"], range(3)))
    either_catalog.ingest(run("load", ["a"], ["b"], day(3), ending="FAIL"))
    either_catalog.acknowledge(either_catalog.incidents()[0].id, note="mine")
    either_catalog.ingest(event("scratch"), label="mistake")
    either_catalog.forget(ingest="mistake")

    assert either_catalog.copy(vacancy).events == 8

    with downriver.open(vacancy) as copy:
        assert copy.incidents()[0].notes == ("mine",)
        assert copy.incidents() == either_catalog.incidents()
        assert copy.lineage() == either_catalog.lineage()
        assert copy.ingest(either_catalog.export(), event("new"), label="later").accepted == 1
    with closing(Store(vacancy)) as store, store.reading() as connection:
        assert log.last_seq(connection) == 10


def test_a_copy_is_of_one_moment_and_says_what_it_missed(either_catalog, tmp_path, capsys):
    either_catalog.ingest(nightly("load", ["a"], ["b"], range(3)))

    def write_meanwhile(stage, done, total):
        either_catalog.ingest(event(f"late{done}"))
        either_catalog.create_token(f"late{done}", scope="read")

    copied = either_catalog.copy("backups/one.db", progress=write_meanwhile)
    assert [path.name for path in (tmp_path / "backups").iterdir()] == ["one.db"]
    with downriver.open("backups/one.db") as copy:
        assert copy.status().events == copy.status().ingests[0].events == 6
    assert copied.missed_events == copied.missed_actions == either_catalog.status().events - 6 > 0
    warn_of_copy(copied)
    assert f"while it was made: {copied.missed_events} events" in capsys.readouterr().err


def test_a_copy_that_fails_can_be_made_again(catalog, vacancy, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    catalog.ingest(event("load"))
    with pytest.raises(KeyboardInterrupt):
        catalog.copy(vacancy, progress=interrupt)
    assert not [*tmp_path.glob("new.db*"), *tmp_path.glob(".copying*")]
    assert catalog.copy(vacancy).events == 1


def test_a_store_that_is_not_empty_is_left_alone(either_catalog, location):
    either_catalog.ingest(event("theirs"))
    before = contents(location)
    with downriver.open("other.db") as other, pytest.raises(StoreError, match="is not empty"):
        other.copy(location)
    assert contents(location) == before


@pytest.mark.parametrize(
    ("destination", "words"),
    [
        ("", "say where"),
        ("s3://bucket/key", "a file path or a postgresql"),
        ("notes.txt", "not a database"),
        ("notes.txt/store.db", "cannot write"),
        ("gone.db", "left from an earlier store"),
    ],
)
def test_a_destination_that_cannot_be_used(catalog, tmp_path, destination, words):
    for name in ("notes.txt", "gone.db-wal"):
        (tmp_path / name).write_text("Dear diary. " * 100)
    with pytest.raises(DownriverError, match=words):
        catalog.copy(destination)


def test_the_command(catalog, command):
    catalog.ingest(event("load"))
    nothing_missed = {"missed_events": 0, "missed_actions": 0, "suspended_tokens": []}
    assert command.json("copy", "one.db") == {"store": "one.db", "events": 1, **nothing_missed}
    assert "To move a store, use --move" in command.run("copy", "two.db").stdout
