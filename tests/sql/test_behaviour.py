import pytest

from downriver.sql import behaviour, redact


def test_functions_keep_the_names_their_author_used():
    found = behaviour(
        """INSERT INTO log (a) WITH left_over (n) AS (SELECT 1)
        SELECT NVL(a, 0), nvl(b, 0), risk.score(c), CAST(d AS CHAR(3)), CURRENT_DATE,
               CASE WHEN e IN (1) AND (f OR g) THEN count(*) OVER (ORDER BY h) END FROM t""",
        "oracle",
    )
    assert found.functions == {"nvl": 2, "risk.score": 1, "current_date": 1, "count": 1}


@pytest.mark.parametrize(
    ("condition", "parameters"),
    [
        ("o.amount > 100", {"amount > ?": (100,)}),
        ("-1.5 < amount", {"amount > ?": (-1.5,)}),
        ("city IN ('Rome', 'O''Fallon')", {"city IN (?)": ("Rome", "O'Fallon")}),
        ("n BETWEEN 1 AND $1", {"n >= ?": (1,), "n <= ?": (9,)}),
        ("day = DATE '2024-01-01'", {"day = ?": ("2024-01-01",)}),
        ("paid = TRUE", {"paid = ?": (True,)}),
        ("name LIKE $2", {"name LIKE ?": (None,)}),
        ("round(fee, 2) > cost", {"round(fee, ?)": (2,)}),
        ("n = $3", {}),
        ("n = 1e999", {"n = ?": ("1e999",)}),
    ],
)
def test_parameters(condition, parameters):
    sql = f"SELECT a FROM orders o WHERE {condition}"
    assert behaviour(sql, "postgres", {"1": "9", "2": None}).parameters == parameters


def test_a_repeated_normalized_text_reports_its_own_values():
    found = [behaviour(f"SELECT a FROM t LIMIT {n}").parameters for n in (1, 2)]
    assert found == [{"LIMIT ?": (1,)}, {"LIMIT ?": (2,)}]


def test_places_see_through_aliases():
    sql = "SELECT sum(n) AS total FROM t HAVING total > 5"
    assert behaviour(sql).parameters == {"sum(n) > ?": (5,)}


def test_written_and_redacted_values_are_not_parameters():
    sql = "UPDATE t SET a = 1 WHERE password = 'x' AND id = 7"
    assert behaviour(sql).parameters == behaviour(redact(sql)).parameters == {"id = ?": (7,)}


def test_types():
    sql = "SELECT a::date, CAST(b AS DECIMAL(9, 2)) FROM t WHERE c IN (1, 2, 3) AND d = 'x'"
    assert behaviour(sql, "postgres").types == {"date": 1, "decimal": 1, "int": 1, "text": 1}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("SELECT a FROM t WHERE b = 1", "select a\n  from T -- why\n where (B = -2.5);"),
        ("SELECT a FROM t WHERE b IN (1)", "SELECT a FROM t WHERE b IN ('x', 'y', 'z')"),
        ("SELECT a FROM t", "SELECT x.a AS other FROM t AS x"),
        (
            "SELECT x.a FROM t x JOIN u y ON x.k = y.k",
            "SELECT t.a FROM t INNER JOIN u ON t.k = u.k",
        ),
        (
            "WITH c AS (SELECT sum(a) AS n FROM t) SELECT n FROM c ORDER BY n",
            "WITH d AS (SELECT sum(a) AS a FROM t) SELECT d.a FROM d ORDER BY a",
        ),
        ("SELECT a FROM events_20240101", "SELECT a FROM events_20240102"),
        ("COPY t FROM '/in/monday.csv'", "COPY t FROM '/in/tuesday.csv'"),
        ("INSERT INTO t VALUES (1, NULL)", "INSERT INTO t VALUES (-2, 'a'), (3, 'b')"),
    ],
)
def test_same_logic(first, second):
    assert behaviour(first, "postgres").fingerprint == behaviour(second, "postgres").fingerprint


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("SELECT a FROM t WHERE b > 1", "SELECT a FROM t WHERE b >= 1"),
        ("SELECT (a + b) * c FROM t", "SELECT a + b * c FROM t"),
        ("SELECT x.a FROM t x JOIN t y ON k", "SELECT y.a FROM t x JOIN t y ON k"),
        ("SELECT a FROM t JOIN u ON k", "SELECT a FROM t LEFT JOIN u ON k"),
        ("SELECT a, b FROM t ORDER BY 1", "SELECT a, b FROM t ORDER BY 2"),
        ("SELECT a FROM t UNION SELECT a FROM u", "SELECT a FROM t UNION ALL SELECT a FROM u"),
        ("SELECT a::int FROM t", "SELECT a::text FROM t"),
        ("INSERT INTO x (a) SELECT a FROM t", "INSERT INTO x (b) SELECT a FROM t"),
        ("CREATE TABLE x AS SELECT a FROM t", "CREATE TABLE x AS SELECT a AS b FROM t"),
        ("CREATE VIEW x AS (SELECT -a AS b FROM t)", "CREATE VIEW x AS (SELECT -a AS c FROM t)"),
        ("SELECT a INTO x FROM t", "SELECT a AS b INTO x FROM t"),
    ],
)
def test_other_logic(first, second):
    found, other = behaviour(first, "postgres"), behaviour(second, "postgres")
    assert found.fingerprint != other.fingerprint
    assert found.lineage_key != other.lineage_key


def test_the_read_fingerprint_ignores_the_target():
    statements = [
        "WITH c AS (SELECT a FROM t) SELECT a FROM c",
        "WITH c AS (SELECT a FROM t) SELECT a INTO x FROM c",
        "WITH c AS (SELECT a FROM t) INSERT INTO y (b) SELECT a FROM c",
        "CREATE TABLE z AS WITH c AS (SELECT a FROM t) SELECT a FROM c",
        "COPY (WITH c AS (SELECT a FROM t) SELECT a FROM c) TO '/tmp/out'",
    ]
    (fingerprint,) = {behaviour(sql, "postgres").read_fingerprint for sql in statements}
    assert fingerprint is not None
    assert behaviour("INSERT INTO t VALUES (1)").read_fingerprint is None


def test_the_lineage_key_ignores_values_but_not_names():
    def key(sql):
        return behaviour(sql, "postgres").lineage_key

    assert key("SELECT a FROM t WHERE b IN (1, 2)") == key("SELECT a\nFROM t WHERE b IN (3) -- why")
    assert key("SELECT a AS x FROM t") != key("SELECT a AS y FROM t")
    assert key("COPY t FROM '/a'") != key("COPY t FROM '/b'")
    assert key("SELECT x.a FROM :first x") != key("SELECT x.a FROM :second x")
    assert key("UPDATE :first SET a = b") != key("UPDATE :second SET a = b")


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("(SELECT 1) UNION (SELECT 2)", "select"),
        ("WITH c AS (SELECT 1) DELETE FROM t", "delete"),
        ("SELECT a INTO u FROM t", "create"),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "view"),
        ("BEGIN; TRUNCATE t; INSERT INTO t SELECT 1; COMMIT", "insert"),
        ("COPY t TO STDOUT", "copy"),
        ("SHOW work_mem", "other"),
        ("", "other"),
    ],
)
def test_kind(sql, kind):
    found = behaviour(sql, "postgres")
    assert (found.kind, found.error) == (kind, None)


def test_an_unparseable_statement_keeps_what_its_words_show():
    found = behaviour("UPDATE t SET a = lower(b) WHERE WHERE 'private'")
    assert (found.kind, found.functions) == ("update", {"lower": 1})
    assert found.error == "cannot parse near 'WHERE'"
