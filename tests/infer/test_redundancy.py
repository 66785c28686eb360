import pytest

from downriver.infer.pipeline import infer
from downriver.model.inference import Drift, RemovalKind
from tests.infer.remaking import assert_remade, files_of


@pytest.fixture(scope="module")
def sources(shop):
    return {
        "core": shop.write(orders="FROM orders", customers="FROM customers"),
        "sales": shop.write(
            orders="FROM orders",
            totals="SELECT customer_id, sum(freight) AS total FROM orders GROUP BY 1",
        ),
        "audit": shop.write(
            orders="""SELECT * REPLACE (if(order_id % 100 = 0, 'lost', status) AS status)
                FROM orders WHERE order_id <= 1543""",
            paid="FROM orders WHERE status = 'paid'",
        ),
    }


@pytest.fixture(scope="module")
def found(sources):
    return infer(sources, ordered=True)


def test_replicas_are_grouped_under_their_original(found):
    (group,) = found.redundancy.groups
    assert group.original == "core.orders"
    assert {"core.orders", "sales.orders", "audit.orders"} <= set(group.tables)


def test_only_cells_that_agree_are_counted(found, shop):
    ((paid,),) = shop.rows("SELECT count(*) FROM orders WHERE status = 'paid'")
    report = found.redundancy
    assert report.redundant_rows == 600 + (543 - 5) + paid
    degrees = {column.column: column.degree for column in report.columns}
    assert degrees["core.orders.freight"] == round((600 + 600 + 543 + paid) / 600, 3)
    assert degrees["core.orders.status"] == round((600 + 600 + 538 + paid) / 600, 3)
    tables = {table.table: table for table in report.tables}
    assert "core.customers" not in tables
    assert tables["sales.orders"].redundant_bytes == 600 * (5 * 8 + 4)
    assert (tables["sales.totals"].copied, tables["sales.totals"].derivable) == (0.5, 1)
    assert sum(pair.redundant_bytes for pair in report.databases) == report.redundant_bytes


def test_a_stale_copy_has_drifted_and_a_filter_has_not(found):
    assert found.redundancy.drifted == (
        Drift("audit.orders", "sales.orders", ("status",), round(538 / 543, 4), 5, 57, 0),
    )


def test_what_feeds_nothing_is_first_to_go(found):
    ranked = [(own.table, own.kind, bool(own.feeds)) for own in found.redundancy.removal_candidates]
    assert ranked == [
        ("audit.paid", RemovalKind.COPY, False),
        ("sales.totals", RemovalKind.DERIVABLE, False),
        ("sales.orders", RemovalKind.COPY, True),
    ]
    kept = [(own.table, own.kind, own.sql) for own in found.redundancy.not_offered]
    assert kept == [("audit.orders", RemovalKind.DRIFTED, None)]


def test_all_that_is_offered_can_go_together(found, sources):
    tables, offered = files_of(**sources), found.redundancy.removal_candidates
    left = {label: query for label, query in tables.items() if label.startswith("core.")}
    assert any(source not in left for candidate in offered for source in candidate.sources)
    for candidate in reversed(offered):
        assert_remade(candidate, left | {candidate.table: tables[candidate.table]})
        left[candidate.table] = candidate.sql


@pytest.mark.parametrize("changed", ["bytes + 1", "(SELECT max(bytes) FROM tracks)"])
def test_a_change_in_a_column_that_tells_rows_apart_is_a_differing_row(shop, changed):
    tracks = """WITH tracks AS (SELECT n + 1 AS track_id, word(n % 900, 'title') AS title,
        1000000 + n * 7919 % 3001 * 1013 AS bytes FROM range(3000) t(n))"""
    copy = f"SELECT track_id, title, if(track_id = 2999, {changed}, bytes) AS bytes FROM tracks"
    sources = {"a": shop.write(t=f"{tracks} FROM tracks"), "b": shop.write(t=f"{tracks} {copy}")}
    found = infer(sources, ordered=True)
    assert found.redundancy.drifted == (Drift("b.t", "a.t", ("bytes",), 0.9997, 1, 0, 0),)
