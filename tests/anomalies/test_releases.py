"""Accepting SQL ahead of its first run."""

import pytest

from downriver.model.errors import InputError
from tests.anomalies.nights import QUIET, nights

OLD = "insert into b select sum(x) from a where n > 100"
NEW = "insert into b select round(sum(x)) from a join c using (id) where n > 500"


def statuses(catalog):
    return [(i.status, i.anomalies[0].kind) for i in catalog.incidents()]


@pytest.fixture
def release(tmp_path):
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/b.sql").write_text(f"-- The new one\n{NEW.upper()};\n")
    return tmp_path / "sql"


def test_only_what_was_not_accepted_ahead_is_open(either_catalog, release):
    either_catalog.ingest(nights(*[{"sql": OLD}] * QUIET))
    assert either_catalog.accept_release(release, dialect="postgres").datasets == 1

    either_catalog.ingest(nights({"sql": NEW}, {"sql": NEW}, reads=["a", "c"], start=14))
    assert statuses(either_catalog) == [("resolved", "logic_change")]

    either_catalog.ingest(nights({"sql": NEW + " or true"}, reads=["a", "c"], start=16))
    assert statuses(either_catalog) == [("open", "logic_change"), ("resolved", "logic_change")]


@pytest.mark.both_engines
def test_a_literal_that_differs_from_the_released_one_is_not_covered(catalog, release):
    catalog.accept_release(release)
    catalog.ingest(nights(*[{"sql": OLD}] * QUIET, {"sql": NEW.replace("500", "7")}))

    assert [status for status, _ in statuses(catalog)] == ["open"]


def test_the_released_query_may_not_write_elsewhere(catalog, release):
    catalog.accept_release(release)
    moved = {"sql": NEW.replace("into b", "into dump"), "writes": ["dump"]}
    catalog.ingest(nights(*[{"sql": OLD}] * QUIET, moved))

    assert [status for status, _ in statuses(catalog)] == ["open"]


def test_a_change_accepted_ahead_is_still_blamed_for_what_it_breaks(catalog, release):
    catalog.accept_release(release)
    catalog.ingest(
        nights(*[{"sql": OLD}] * QUIET, {"sql": NEW}),
        nights(
            *[{}] * QUIET, {"error": "overflow"}, job="next", reads=["b"], writes=["d"], after=600
        ),
    )

    (incident,) = catalog.incidents(status="open")
    assert incident.root_cause.why.startswith("Its code changed, as announced")


def test_a_model_is_known_inside_the_statement_that_builds_it(command, catalog, tmp_path):
    model = tmp_path / "b.sql"
    model.write_text("select x + y as z from a")
    built = [
        {"sql": f"create table b as (select {z} as z from a)"} for z in ["x"] * QUIET + ["x + y"]
    ]
    catalog.ingest(nights(*built))

    assert "Accepted the SQL of 1 dataset," in command.run("incidents", "accept", model).stdout
    assert statuses(catalog) == [("resolved", "logic_change")]


def test_a_release_with_no_sql_is_refused(catalog, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty"):
        catalog.accept_release(tmp_path / "empty")
    with pytest.raises(InputError, match="too long"):
        catalog.accept_release("x" * 5_000)
