"""Each command carries the gaps that bear on its answer. test_forms.py has the rules."""

import pytest

from tests.support.events import day, event


@pytest.fixture
def shop(catalog):
    unreadable = {"query": "insert into report sel ect ?? from orders"}
    catalog.ingest(
        event("load", ["raw"], ["orders"]),
        event("apart", ["x"], ["y"]),
        event("reporting", time=day(2), sql=unreadable, downriver_sql={"namespace": "db"}),
    )
    return catalog


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        (["lineage"], "gaps"),
        (["lineage", "raw"], "gaps"),
        (["show", "orders"], "gaps"),
        (["show", "reporting"], "gaps"),
        (["impact", "--drop", "raw"], "unchecked"),
        (["status"], "unresolved"),
    ],
)
def test_a_command_names_the_job_whose_sql_was_not_read(shop, command, arguments, key):
    (gap,) = command.json(*arguments)[key]
    assert gap["where"] == "reporting"
    assert gap["reason"][:20] in command.run(*arguments).stdout


def test_other_answers_do_not(shop):
    assert shop.lineage("x").to_dict()["gaps"] == []
    assert not shop.dataset("raw").gaps and not shop.job("load").gaps
    assert not shop.neighbourhood("y").lineage.gaps and shop.neighbourhood("raw").lineage.gaps
    assert not shop.edge("raw", "orders").gaps


def test_the_graph_of_an_earlier_time_does_not_have_it(shop):
    assert not shop.lineage("raw", at=day(1)).gaps
    assert shop.lineage("raw", at=day(3)).gaps
