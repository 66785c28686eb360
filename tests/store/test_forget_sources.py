"""Forgetting a source spares whatever another source brought too."""

import lzma
from itertools import permutations
from pathlib import Path

import pytest

import downriver
from tests.sources.query_logs.logs import ran, statements
from tests.support.events import as_lines, day, event, nightly
from tests.support.graphs import edges
from tests.support.serving import client, served_here

RELEASED = Path(__file__).parents[1] / "releases/0.1.0.db.xz"


def counts(catalog):
    return {Path(ingest.source).name: ingest.events for ingest in catalog.status().ingests}


def jobs(catalog):
    return {sent["job"]["name"] for sent in catalog.export()}


@pytest.mark.parametrize("order", list(permutations("abc"))[::2])
def test_an_event_stays_until_its_last_source_is_forgotten(either_catalog, order):
    brought = {"a": {"a", "ab", "abc"}, "b": {"b", "ab", "abc"}, "c": {"abc"}}
    for label in "abcb":
        either_catalog.ingest([event(job) for job in brought[label]], label=label)
    for label in order:
        assert counts(either_catalog) == {name: len(its) for name, its in brought.items()}
        its, others = brought.pop(label), set().union(*brought.values())
        foreseen = either_catalog.forget(ingest=label, dry_run=True)
        assert either_catalog.forget(ingest=label) == foreseen
        assert (foreseen.removed, foreseen.kept) == (len(its - others), len(its & others))
        assert (jobs(either_catalog), foreseen.notes) == (others, ())


def test_what_also_came_over_http_stays(either_catalog, location, tmp_path):
    sent = event("load", ["a"], ["b"])
    either_catalog.ingest(sent, label="file")
    with served_here(location) as address, client(address) as http:
        http.post("/api/v1/lineage", json=sent).raise_for_status()
    assert either_catalog.forget(ingest="file").kept == 1
    assert (edges(either_catalog.lineage()), counts(either_catalog)) == ({("a", "b")}, {"serve": 1})


def test_what_a_source_without_a_clock_found_unchanged_stays(either_catalog, tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "one/b.sql").write_text("create table b as select x from a")
    either_catalog.ingest("one")
    assert either_catalog.ingest("one/b.sql").accepted == 0
    assert either_catalog.forget(ingest="one").removed == 0
    assert edges(either_catalog.lineage()) == {("a", "b")}
    either_catalog.forget(ingest="one/b.sql")
    assert either_catalog.status().events == 0


@pytest.fixture
def logs(tmp_path):
    """Two logs in a folder, and a longer copy of the first."""
    (tmp_path / "logs").mkdir()
    first = ran("delete from kept", 1) + ran("delete from kept_too", 2)
    (tmp_path / "logs/one.log").write_text(first)
    (tmp_path / "logs/two.log").write_text(ran("delete from wrong", 9, pid=8))
    (tmp_path / "copy.log").write_text(first + ran("delete from later", 3))


def tables(catalog):
    return [sql.split()[-1] for sql in statements(catalog)]


@pytest.mark.parametrize(("second", "more"), [("logs/one.log", []), ("copy.log", ["later"])])
def test_what_a_bookmark_kept_a_source_from_reading_stays(either_catalog, logs, second, more):
    either_catalog.ingest("logs")
    either_catalog.ingest(second)
    either_catalog.forget(ingest="logs")
    assert tables(either_catalog) == ["kept", "kept_too", *more]
    assert list(counts(either_catalog).values()) == [either_catalog.status().events]
    either_catalog.ingest("logs/two.log")
    assert tables(either_catalog)[-1] == "wrong"


def test_a_bookmark_goes_back_to_where_the_other_source_left_it(either_catalog, logs):
    either_catalog.ingest("logs/one.log")
    either_catalog.ingest("copy.log")
    either_catalog.forget(ingest="copy.log")
    assert tables(either_catalog) == ["kept", "kept_too"]
    assert either_catalog.ingest("copy.log").duplicates == 0
    assert tables(either_catalog) == ["kept", "kept_too", "later"]


@pytest.mark.parametrize(
    ("before", "after", "runs", "is_mixed"),
    [(300, 0, 300, False), (0, 300, 300, False), (50, 0, 50, False), (0, 50, None, True)],
)
def test_pruned_runs_stay_with_their_other_source(either_catalog, before, after, runs, is_mixed):
    history = nightly("load", ["a"], ["b"], range(-320, -20))
    either_catalog.ingest(history, label="first")
    either_catalog.ingest(history[: 2 * before], label="second")
    assert either_catalog.prune(day(-10)).events > 100
    either_catalog.ingest(history[: 2 * after], label="second")

    forgotten = either_catalog.forget(ingest="first")

    assert bool(forgotten.notes) == is_mixed
    left = either_catalog.profile("load").runs
    assert 50 < left < 300 if is_mixed else left == runs
    assert counts(either_catalog) == {"second": either_catalog.status().events}
    either_catalog.forget(ingest="second")
    assert either_catalog.ingest(history).accepted == len(history)


def test_an_event_that_is_rewritten_or_merged_keeps_its_sources(either_catalog):
    one, two = (event("load", documentation={"description": key}) for key in ("sesame", "***"))
    other = event("other", documentation={"description": "sesame"})
    either_catalog.ingest(one, other, label="a")
    either_catalog.ingest(two, label="b")
    either_catalog.ingest(other, label="c")
    either_catalog.forget(secret="sesame")
    assert counts(either_catalog) == {"a": 2, "b": 1, "c": 1}
    either_catalog.forget(ingest="b")
    either_catalog.forget(ingest="a")
    assert jobs(either_catalog) == {"other"}


@pytest.mark.both_engines
def test_one_event_is_forgotten_by_its_number(command, tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_text(as_lines([event("right"), event("wrong")]))
    command.run("ingest", "a.jsonl", "b.jsonl")
    assert '{"number":2,' in command.run("export", "--numbered").stdout.splitlines()[1]
    assert command.json("forget", "--event", 2) == {"removed": 1, "rewritten": 0}
    assert [ingest["events"] for ingest in command.json("status")["ingests"]] == [1, 1]
    for number in (2, 10**30):
        assert "has no event" in command.run("forget", "--event", number, status=2).stderr
    assert "Kept 1 event that other" in command.run("forget", "--ingest", "a.jsonl").stdout


def test_a_store_that_recorded_only_first_sources_says_so(tmp_path):
    (tmp_path / "old.db").write_bytes(lzma.decompress(RELEASED.read_bytes()))
    with downriver.open(tmp_path / "old.db") as catalog:
        catalog.ingest(event("new"), label="new")
        assert catalog.forget(ingest="new").notes == ()
        (note,) = catalog.forget(ingest="serve", dry_run=True).notes
        assert "recorded only the first source" in note
        catalog.ingest([e for e in catalog.export() if e.get("job", {}).get("name") == "sent"])
        assert catalog.forget(ingest="serve").to_dict() == {"removed": 0, "rewritten": 0, "kept": 1}
