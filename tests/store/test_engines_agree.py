"""The same answers from both databases, where they are apt to differ."""

import random

import downriver
from downriver.model.errors import DownriverError
from tests.support.events import dataset, day, event, run, schema
from tests.support.postgres import LIKE_PRODUCTION

CHANCE = random.Random(1)
# Too long for a row of an index, even compressed.
LONG = "".join(chr(CHANCE.randrange(0x4E00, 0x9FFF)) for _ in range(5_000))
NAMES = [
    *("a_b", "aXb", "A_B", "a-b", "ab", "a b", "100%", "back\\slash", "it's", "_x"),
    *("Élan", "élan", "Zebra", "İz", "😀", "nul\0here", "half\ud800", LONG),
]
HUGE = {"rowCount": 2**63 + 5, "size": 2**40}


def answers(catalog):
    for number, name in enumerate(NAMES):
        written = dataset(name, schema=schema(name, "id"), outputStatistics=HUGE)
        catalog.ingest(run(name, [NAMES[number - 1]], [written], day(number), run_id=name))
        catalog.ingest(event("reader", [dataset(name, namespace=name)], time=day(number)))
    catalog.ingest(event("reader", kind="FAIL", time=day(300)), label=LONG)
    catalog.ingest(event("reader", time=day(300_000)))
    found = [
        catalog.lineage(columns=True),
        catalog.status().possible_duplicates,
        catalog.status().unresolved,
    ]
    found += [catalog.incidents(), catalog.bottlenecks(), catalog.patterns()]
    for name in [*NAMES, "%", "_", "\\", "A", "É"]:
        found.append(catalog.search(name, limit=2**40))
        for ask in (catalog.dataset, catalog.job, catalog.profile, catalog.runs, catalog.incident):
            try:
                found.append(ask(name))
            except DownriverError as error:
                found.append(str(error))
    found.append(catalog.runs("reader", limit=2**40))
    assert not catalog.status().skipped_events
    return found


def test_awkward_names_and_numbers(postgres):
    url = postgres.url(postgres.new_database(LIKE_PRODUCTION))
    with downriver.open("store.db") as sqlite, downriver.open(url) as postgresql:
        assert answers(postgresql) == answers(sqlite)


def test_postgresql_has_statistics_after_a_large_ingest(postgres):
    database = postgres.new_database()
    with downriver.open(postgres.url(database)) as catalog:
        catalog.ingest(event("wide", [f"table_{number}" for number in range(1_200)]))
    sampled = "SELECT relname FROM pg_class WHERE relkind = 'r' AND reltuples >= 1200"
    assert {("derived_datasets",), ("derived_search_entries",)} <= {
        *postgres.execute(sampled, database)
    }
