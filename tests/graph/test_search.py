"""The index finds just what reading every name would."""

import random

import pytest

from downriver.store import graph_search
from tests.support.events import dataset, dataset_event, day, event, schema

WORDS = ["order", "orders", "reorder", "x", "12", "2120", "supercalifragilistic", "日本", "é"]


@pytest.mark.parametrize("many", [3, 5_000])
def test_any_part_of_a_name_finds_it(either_catalog, monkeypatch, many):
    monkeypatch.setattr(graph_search, "MAX_WORDS", many)
    monkeypatch.setattr(graph_search, "MANY_ENTRIES", many)
    chance = random.Random(0)
    names = {
        "".join(word + chance.choice("._%") for word in chance.sample(WORDS, 3)) + "t"
        for _ in range(40)
    }
    names.add("long_" * 80 + "reorder_t")
    either_catalog.ingest(event("j", outputs=sorted(names)))
    texts = ["absent", "_", "%t", "order x", "supercalifragilistiz"]
    for name in chance.sample(sorted(names), 20):
        start = chance.randrange(len(name))
        texts.append(name[start : start + chance.randint(1, 25)])
    for text in texts:
        expected = {name for name in names if all(word in name for word in text.split())}
        assert {match.name for match in either_catalog.search(text, limit=100)} == expected, text


def test_a_name_that_is_gone_takes_no_place_in_the_answer(either_catalog):
    def bare_query(table, **more):
        sql = {"query": f"select id from {table}"}
        return event("j", run_id="r", sql=sql, downriver_sql={"namespace": "db"}, **more)

    either_catalog.ingest(bare_query("orders_a", kind="START"))
    either_catalog.ingest(bare_query("orders_later", time=day(0, 5)))
    assert [match.name for match in either_catalog.search("orders", limit=1)] == ["orders_later"]


def test_columns_that_are_gone_do_not_hide_one_that_is_there(either_catalog):
    either_catalog.ingest(
        dataset_event(dataset("t", schema=schema("key1", "key2", "key3")), day(0)),
        dataset_event(dataset("t", schema=schema("key_now")), day(1)),
    )
    assert [match.column for match in either_catalog.search("key", limit=1)] == ["key_now"]


def test_partitions_do_not_crowd_out_another_dataset(catalog):
    paths = [*(f"/sales/n={number}" for number in range(5)), "/sales_of_the_year"]
    catalog.ingest(event("j", outputs=[dataset(path, "file") for path in paths]))
    assert [m.name for m in catalog.search("sale", limit=2)] == ["/sales", "/sales_of_the_year"]
