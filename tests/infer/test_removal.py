"""A table is offered for removal only where SQL was shown to make it again."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

from downriver.infer.pipeline import infer
from downriver.infer.redundancy import comparison
from downriver.infer.scanning import base
from downriver.model.inference import MAY_BE_THE_ORIGINAL
from tests.infer.remaking import assert_remade, files_of

PEOPLE = """SELECT customer_id AS id, last_name AS name, nickname, joined_on::TIMESTAMP AS joined,
    customer_id * 1.37::DOUBLE AS "order" FROM customers"""
LEDGER = """SELECT 70000 + n AS id, pick(n, 'card', 500) AS card, word(n, 'shop') AS shop
    FROM range(3000) t(n)"""


def redundancy(core, mart, **options):
    return infer({"core": core, "mart": mart}, **{"ordered": True} | options).redundancy


def why_not(found):
    assert found.removal_candidates == ()
    (kept,) = found.not_offered
    assert kept.sql is None
    return kept.why


def as_csv(shop, folder, **queries):
    folder.mkdir()
    for name, query in queries.items():
        shop.connection.sql(query).write_csv(str(folder / f"{name}.csv"))
    return folder


MADE = {
    "copy": "FROM order_lines",
    "filtered": "SELECT order_id AS no, freight FROM orders WHERE status = 'paid'",
    "computed": """SELECT product_id, upper(product_name) AS label, round(cost * 1.19, 2) AS gross
        FROM products""",
    "chosen": "SELECT order_id, status, if(freight < 10, 'light', 'heavy') AS load FROM orders",
    "joined": """SELECT order_id, year(placed_at) AS year, last_name || ', ' || first_name AS who
        FROM orders JOIN customers USING (customer_id)""",
    "summed": """SELECT customer_id, email, coalesce(sum(freight), 0) AS total, count(order_id) AS n
        FROM customers LEFT JOIN orders USING (customer_id) GROUP BY 1, 2""",
    "united": "SELECT customer_id AS id, email FROM customers UNION ALL "
    "SELECT supplier_id, email FROM suppliers",
}


@pytest.mark.parametrize("name", MADE)
@pytest.mark.parametrize("formats", ["parquet", "csv"])
def test_the_sql_makes_the_table_again(shop, tmp_path, name, formats):
    core, mart = shop.folder, shop.write(t=MADE[name])
    if formats == "csv":
        tables = {path.stem: f"FROM {path.stem}" for path in core.iterdir()}
        core = as_csv(shop, tmp_path / "core", **tables)
        mart = as_csv(shop, tmp_path / "mart", t=MADE[name])
    found = redundancy(core, mart)
    assert found.not_offered == found.drifted == ()
    (candidate,) = found.removal_candidates
    assert_remade(candidate, files_of(core=core, mart=mart))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("name", "upper(name)"),
        ("name", "name || ' '"),
        ("nickname", "''"),
        ("joined", "joined + INTERVAL 1 MICROSECOND"),
        ('"order"', 'nextafter("order", 0)'),
    ],
)
def test_one_cell_that_is_nearly_the_same_keeps_the_table(shop, column, value):
    ((one,),) = shop.rows("SELECT min(customer_id) FROM customers WHERE nickname IS NULL")
    changed = f"SELECT * REPLACE (if(id = {one}, {value}, {column}) AS {column}) FROM ({PEOPLE})"
    why = why_not(redundancy(shop.write(t=PEOPLE), shop.write(t=changed)))
    assert why == f"compared in full, some of its values of {column.strip(chr(34))} differ"


@pytest.mark.parametrize(
    "copy",
    [
        f"{LEDGER} UNION ALL ({LEDGER} LIMIT 1)",
        f"({LEDGER} OFFSET 1) UNION ALL ({LEDGER} LIMIT 1 OFFSET 1)",
        f"SELECT * REPLACE (card + (id = 70001)::INT AS card) FROM ({LEDGER})",
        f"SELECT * REPLACE (CASE id WHEN 70001 THEN 70002 WHEN 70002 THEN 70001 ELSE id END AS id) "
        f"FROM ({LEDGER})",
        f"SELECT *, if(id = 70001, 'checked', NULL) AS note FROM ({LEDGER})",
    ],
    ids=["a duplicate", "one row for another", "a value", "swapped values", "a note"],
)
@pytest.mark.parametrize("sample_rows", [300, 5000])
def test_what_is_found_nowhere_else_keeps_the_table(shop, copy, sample_rows):
    found = redundancy(shop.write(t=LEDGER), shop.write(t=copy), sample_rows=sample_rows)
    assert found.removal_candidates == ()


@pytest.mark.parametrize(("lost", "added"), [(0, 0), (0, 2), (3, 0), (3, 5)])
@pytest.mark.parametrize("key", ["id", "lpad(id::TEXT, 8, '0')"], ids=["one sample", "two samples"])
def test_sampling_makes_no_row_missing_or_extra(shop, lost, added, key):
    rows = f"""FROM ({LEDGER}) WHERE NOT (id % 100 = 7 AND id < {70000 + 100 * lost})
        UNION ALL SELECT 80000 + n, 7, 'Purged' FROM range({added}) t(n)"""
    copy = f"SELECT {key} AS id, card, shop FROM (SELECT id::INT AS id, card, shop FROM ({rows}))"
    found = redundancy(shop.write(t=LEDGER), shop.write(t=copy), sample_rows=2400)
    assert found.sampled == ("core.t", "mart.t")
    drifts = [(d.missing_rows, d.extra_rows, d.differing_rows, d.sampled) for d in found.drifted]
    assert drifts == ([(lost, added, 0, True)] if lost or added else [])
    assert bool(found.removal_candidates) == (key == "id" and not drifts)


def test_a_lookup_in_a_sampled_table_has_not_drifted(shop):
    cards = "SELECT n AS card_id, word(n, 'kind') || n AS label FROM range(2000) t(n)"
    sales = """SELECT 500 + n AS sale_id, pick(n, 'c', 2000) AS card_id, word(n, 'shop') AS shop
        FROM range(900) t(n)"""
    joined = f"SELECT sale_id, shop, label FROM ({sales}) JOIN ({cards}) USING (card_id)"
    found = redundancy(shop.write(cards=cards, sales=sales), shop.write(t=joined), sample_rows=1800)
    assert found.drifted == ()
    assert [set(c.sources) for c in found.removal_candidates] == [{"core.cards", "core.sales"}]


@pytest.mark.parametrize(
    ("value", "name", "lost"),
    [
        ("if(id % 100 = 1, NULL, card)", "card", 30),
        ("if(id % 10 > 0, NULL, card)", "renamed", 2700),
        ("NULL::INT", "card", 3000),
        ("if(id % 100 = 1, NULL, card * 3)", "triple", 30),
    ],
)
def test_a_value_lost_to_null_is_drift(shop, value, name, lost):
    copy = shop.write(t=f"SELECT id, shop, {value} AS {name} FROM ({LEDGER})")
    found = redundancy(shop.write(t=LEDGER), copy)
    assert [(drift.columns, drift.differing_rows) for drift in found.drifted] == [((name,), lost)]
    assert found.removal_candidates == ()


def test_a_null_outside_the_sample_is_drift(shop):
    ((unsampled,),) = shop.rows(f"SELECT arg_max(id, md5(id::TEXT)) FROM ({LEDGER})")
    copy = shop.write(
        t=f"SELECT id, shop, if(id = {unsampled}, NULL, card) AS card FROM ({LEDGER})"
    )
    (drift,) = redundancy(shop.write(t=LEDGER), copy, sample_rows=300).drifted
    assert (drift.columns, drift.differing_rows) == (("card",), 1)


@pytest.mark.parametrize(
    "archive",
    [LEDGER, f"{LEDGER} UNION ALL SELECT n, 7, 'Purged' FROM range(40) t(n)"],
    ids=["a twin", "more rows"],
)
def test_what_may_be_the_system_of_record_is_not_offered(shop, archive):
    found = redundancy(shop.write(t=LEDGER), shop.write(t=archive), ordered=False)
    assert found.removal_candidates == ()
    assert {kept.why for kept in found.not_offered} == {MAY_BE_THE_ORIGINAL}


def test_a_total_may_be_the_original_of_its_parts(shop):
    loans = shop.write(t="SELECT customer_id, sum(freight) AS total FROM orders GROUP BY 1")
    found = redundancy(loans, shop.write(t="FROM orders"), ordered=False)
    (kept,) = found.not_offered
    assert (found.removal_candidates, kept.table, kept.why) == ((), "core.t", MAY_BE_THE_ORIGINAL)
    assert (
        kept.sql == "SELECT customer_id, sum(freight) AS total\nFROM mart.t\nGROUP BY customer_id"
    )


def test_a_link_is_no_second_copy(shop, tmp_path):
    mart = shop.write(t=LEDGER)
    (tmp_path / "t.parquet").symlink_to(mart / "t.parquet")
    assert why_not(redundancy(tmp_path, mart)) == "it is stored in the same place as core.t"


def test_a_chain_that_starts_at_a_link_to_its_end_keeps_the_file(shop, tmp_path):
    copy, last = shop.write(t=LEDGER), shop.write(t=LEDGER)
    (tmp_path / "t.parquet").symlink_to(last / "t.parquet")
    found = infer({"link": tmp_path, "copy": copy, "last": last}, ordered=True).redundancy
    assert [candidate.table for candidate in found.removal_candidates] == ["copy.t"]


def test_a_query_that_needs_a_value_of_the_data_is_not_given(shop):
    late = shop.write(t="FROM orders WHERE placed_at >= '2024-03-17 11:00'")
    assert "never stored" in why_not(redundancy(shop.write(t="FROM orders"), late))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda text: f"Checked by the auditors\n{text}", "text above its rows"),
        (lambda text: f"{text}79999\n", "the comparison failed"),
        (lambda text: text.replace("\n70001,", "\n70001, "), "values of card differ"),
        (lambda text: text.replace("\n70001,", "\n070001,"), "values of id differ"),
        (lambda text: f"{text},,\n", "it has 3,001 rows"),
    ],
)
def test_what_a_tidy_reading_of_csv_leaves_out_counts(shop, tmp_path, change, why):
    core, mart = (as_csv(shop, tmp_path / name, t=LEDGER) for name in ("core", "mart"))
    (mart / "t.csv").write_text(change((core / "t.csv").read_text()))
    assert why in why_not(redundancy(core, mart))


@pytest.fixture
def engines(shop, tmp_path, monkeypatch):
    """The people in a DuckDB file, and a SQLite file's copy that is read in several batches."""
    monkeypatch.setattr(base, "CELLS_IN_A_BATCH", 300)
    people = shop.write(t=PEOPLE) / "t.parquet"
    with duckdb.connect(tmp_path / "core.duckdb") as connection:
        connection.execute(f"CREATE TABLE t AS FROM '{people}'")
    rows = shop.rows(f"SELECT * REPLACE (joined::TEXT AS joined) FROM ({PEOPLE})")
    with closing(sqlite3.connect(tmp_path / "mart.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = off")
        connection.execute('CREATE TABLE t (id PRIMARY KEY, name, nickname, joined, "order")')
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
        yield tmp_path / "core.duckdb", tmp_path / "mart.db", connection, people


def test_across_engines_either_way(engines):
    duck, lite, _, people = engines
    same = f"SELECT * REPLACE (joined::TEXT AS joined) FROM '{people}'"
    (candidate,) = redundancy(duck, lite, sample_rows=100).removal_candidates
    assert_remade(candidate, {"core.t": f"FROM '{people}'", "mart.t": same})
    (candidate,) = redundancy(lite, duck).removal_candidates
    assert_remade(candidate, {"core.t": same, "mart.t": f"FROM '{people}'"})


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("UPDATE t SET name = CAST(name AS BLOB) WHERE id = 199", "does not agree"),
        ("UPDATE t SET id = '199' WHERE id = 199", "id are not all of one plain type"),
        ("CREATE TABLE notes (id REFERENCES t (id))", "a foreign key of mart.notes refers to it"),
    ],
)
def test_what_keeps_a_table_of_a_database(engines, statement, why):
    duck, lite, connection, _ = engines
    connection.execute(statement)
    assert why in why_not(redundancy(duck, lite))


def test_a_view_is_no_second_copy(engines):
    _, lite, connection, _ = engines
    connection.execute("CREATE VIEW v AS SELECT * FROM t")
    found = infer({"db": lite}, include=["t", "v"])
    assert found.tables
    assert "view" in why_not(found.redundancy)


def test_past_a_limit_nothing_is_offered(engines, monkeypatch):
    duck, lite, *_ = engines
    with monkeypatch.context() as patch:
        patch.setattr(base, "MAX_STREAMED_CELLS", 999)
        assert "more than 999 cells" in why_not(redundancy(duck, lite))
    monkeypatch.setattr(comparison, "MAX_MEGABYTES", 0.1)
    assert "needs more than 0.1 MB" in why_not(redundancy(duck, lite))


ADDRESSES = "".join(f"Kin{n * 37:x}a,{n * 7} Elm Rd,{14_000 + n * 13}\n" for n in range(1, 41))
HEADER = "last_name,address,postal_code\n"


@pytest.mark.parametrize(
    ("text", "is_offered"),
    [
        (ADDRESSES, True),
        (f"Byron,12 Square St,SW1Y 4JH\n{ADDRESSES}", False),
        (f"{HEADER},,km\n{ADDRESSES}", False),
        (f"{HEADER}{ADDRESSES},,Total\n", False),
        (f"Byron,,\n{HEADER}{ADDRESSES}", False),
        (f"Byron,,\n{HEADER}{ADDRESSES}".replace("\n", "\r"), False),
    ],
    ids=["same", "first row", "units", "totals", "title", "title with carriage returns"],
)
def test_a_line_that_is_nowhere_else_keeps_a_file(tmp_path, text, is_offered):
    (core := tmp_path / "core.csv").write_text(HEADER + ADDRESSES)
    (mart := tmp_path / "mart.csv").write_bytes(text.encode())
    found = redundancy(core, mart)
    assert (len(found.removal_candidates), len(found.not_offered)) == (is_offered, not is_offered)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_file_that_is_not_utf_8_is_kept_and_the_reason_given(shop, tmp_path, encoding):
    mart = as_csv(shop, tmp_path / "mart", t=MADE["copy"]) / "t.csv"
    mart.write_bytes(mart.read_text().encode(encoding))
    why = why_not(redundancy(shop.folder, mart))
    assert why == "mart.t cannot be read in full, as it is not UTF-8"
