import pytest

from downriver.sql import behaviour, redact, redact_binds

KEY = b"a key for tests"
R = "'<redacted>'"

SECRETS = [
    ("postgres", "ALTER ROLE ada WITH ENCRYPTED PASSWORD 'hunter2'"),
    ("postgres", "ALTER ROLE ada PASSWORD E'it\\'s hunter2'"),
    ("postgres", "CREATE USER MAPPING FOR ada SERVER s OPTIONS (user 'a', password 'hunter2')"),
    ("postgres", "CREATE SUBSCRIPTION s CONNECTION 'host=h password=hunter2' PUBLICATION p"),
    ("postgres", "SELECT * FROM dblink('host=h password=hunter2', 'SELECT 1') t (a int)"),
    ("postgres", "SELECT dblink_connect('host=h password=''hunter2'' user=a')"),
    ("postgres", "SELECT pgp_sym_decrypt(card, 'hunter2') FROM cards"),
    ("postgres", "SELECT id FROM users WHERE password = crypt('hunter2', password)"),
    ("postgres", "SELECT id FROM users WHERE password_hash = md5('hunter2')"),
    ("postgres", "DO $x$ BEGIN EXECUTE 'ALTER ROLE a PASSWORD ''hunter2'''; END $x$"),
    ("postgres", "SELECT 1 /* postgresql://ada:hunter2@db/shop */"),
    ("postgres", "-- ALTER ROLE a PASSWORD 'hunter2'\nSELECT 1"),
    ("postgres", "ALTER ROLE ada PASSWORD 'hunter2 and the log ends he"),
    ("postgres", "SELECT set_config('app.secret', 'hunter2', false)"),
    ("postgres", """SELECT '{"api_key": "hunter2"}'::json"""),
    ("mysql", 'CREATE USER ada IDENTIFIED WITH caching_sha2_password BY "hunter2"'),
    ("mysql", "ALTER USER ada IDENTIFIED BY 'new' REPLACE 'hunter2'"),
    ("mysql", "SET PASSWORD FOR 'ada'@'%' = 'hunter2'"),
    ("mysql", "CHANGE MASTER TO MASTER_USER = 'a', MASTER_PASSWORD = 'hunter2'"),
    ("mysql", "SELECT AES_DECRYPT(card, UNHEX('hunter2')) FROM cards"),
    ("mysql", "/*!40000 INSERT INTO t VALUES ('hunter2') */"),
    ("oracle", "CREATE USER ada IDENTIFIED BY hunter2"),
    ("oracle", 'ALTER USER ada IDENTIFIED BY "hunter2"'),
    ("oracle", "ALTER USER ada IDENTIFIED BY new1 REPLACE hunter2"),
    ("tsql", "CREATE LOGIN ada WITH PASSWORD = N'hunter2'"),
    ("tsql", "SELECT * FROM OPENROWSET('MSOLEDBSQL', 'Server=s;PWD=hunter2;', 'SELECT 1')"),
    ("tsql", "EXEC sp_addlinkedsrvlogin @rmtuser = 'a', @rmtpassword = 'hunter2'"),
    ("snowflake", "COPY INTO t FROM 's3://b' CREDENTIALS = (AWS_KEY_ID = 'hunter2')"),
    ("snowflake", "COPY INTO t FROM 'azure://b/c?sv=1&sig=hunter2'"),
    ("redshift", "COPY t FROM 's3://b' CREDENTIALS 'aws_access_key_id=hunter2'"),
    ("redshift", "COPY t FROM 's3://b' ACCESS_KEY_ID 'a' SECRET_ACCESS_KEY 'hunter2'"),
    ("duckdb", "CREATE OR REPLACE PERSISTENT SECRET s (TYPE http, EXTRA 'hunter2')"),
    ("duckdb", "SET s3_secret_access_key = 'hunter2'"),
    ("duckdb", "ATTACH 'mysql://ada:hun@hunter2@db/shop' AS shop"),
    ("spark", "CREATE TABLE t USING jdbc OPTIONS ('password' 'hunter2')"),
    ("spark", "SET fs.s3a.secret.key=ab/hunter2+c"),
    ("clickhouse", "SELECT * FROM mysql('db', 'shop', 't', 'ada', 'hunter2')"),
    ("nonsense", "CREATE USER ada PASSWORD 'hunter2'"),
]


@pytest.mark.parametrize(("dialect", "sql"), SECRETS)
@pytest.mark.parametrize("key", [None, KEY])
def test_secret_is_removed(dialect, sql, key):
    redacted = redact(sql, dialect, hash_key=key)
    assert "hunter2" not in redacted
    assert redact(redacted, dialect, hash_key=key) == redacted


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        (None, "INSERT INTO t VALUES (1, 'a')", f"INSERT INTO t VALUES ({R}, {R})"),
        (
            "mysql",
            "INSERT t VALUES (-1, x'ff'), (NULL, 'b') ON DUPLICATE KEY UPDATE n = VALUES(n) + 1",
            f"INSERT t VALUES ({R}, {R}) ON DUPLICATE KEY UPDATE n = VALUES(n) + {R}",
        ),
        (
            "postgres",
            "UPDATE t SET a = CAST(5 AS numeric(9, 2)), b = c ->> 'k' WHERE id = 7",
            f"UPDATE t SET a = CAST({R} AS numeric(9, 2)), b = c ->> 'k' WHERE id = 7",
        ),
        (
            None,
            "MERGE INTO t USING s ON k = 1 WHEN MATCHED THEN UPDATE SET a = CASE WHEN NOT b THEN 2"
            " END WHEN NOT MATCHED AND c = 3 THEN INSERT VALUES (s.a, 4)",
            f"MERGE INTO t USING s ON k = 1 WHEN MATCHED THEN UPDATE SET a = CASE WHEN NOT b THEN"
            f" {R} END WHEN NOT MATCHED AND c = 3 THEN INSERT VALUES (s.a, {R})",
        ),
        (
            None,
            "INSERT INTO t VALUES (1), ((SELECT a FROM s)), (2)",
            f"INSERT INTO t VALUES ({R}), ((SELECT a FROM s))",
        ),
        (None, "UPDATE t SET output = 1, b = 2", f"UPDATE t SET output = {R}, b = {R}"),
        (None, "INSERT INTO t VALUES (1, 'a'), (2, 'cut sh", f"INSERT INTO t VALUES ({R}, {R})"),
        (
            "postgres",
            "COPY t FROM stdin;\n1\tO'Neil\n\\.\nSELECT 'kept'",
            "COPY t FROM stdin;\n\nSELECT 'kept'",
        ),
        ("postgres", "COPY t FROM stdin;\n1\tcut sh", "COPY t FROM stdin;\n"),
        ("clickhouse", "INSERT INTO t FORMAT CSV 1,Ada", "INSERT INTO t FORMAT CSV"),
    ],
)
def test_written_values_are_removed(dialect, sql, expected):
    assert redact(sql, dialect) == expected


def test_any_number_of_rows_gives_the_same_text():
    rows = ",\n".join(f"({-n}, 'name {n}', {'NULL' if n % 2 else 'TRUE'})" for n in range(1000))
    assert redact(f"INSERT INTO t VALUES {rows}") == redact("INSERT INTO t VALUES (1, 'a', 2.5)")


@pytest.mark.parametrize(
    "sql",
    [
        "select  a, 'x' -- why\nFROM t WHERE password IS NULL AND sort_key = 'k' ;\n",
        "SELECT * FROM (VALUES (1), (2)) v (n) FOR UPDATE",
        "CREATE TABLE p PARTITION OF t FOR VALUES FROM (1) TO (5)",
        "CREATE TABLE t (a int REFERENCES s ON UPDATE SET NULL, b int DEFAULT 3)",
        "CREATE FUNCTION f() RETURNS int SET work_mem = '1GB' AS 'SELECT 1' LANGUAGE sql",
        "SET work_mem = '1GB'",
    ],
)
def test_everything_else_stays_as_written(sql):
    assert redact(sql, "postgres") == sql


def test_hashes_keep_types_and_equality():
    sql = "SELECT a FROM t WHERE n = 41 AND m = 41 AND x > 2.5 AND s = 'Ada' ORDER BY 1"
    hashed = redact(sql, hash_key=KEY)
    found = behaviour(hashed)
    assert "Ada" not in hashed
    assert hashed.endswith("ORDER BY 1")
    assert found.types == behaviour(sql).types
    assert found.parameters["n = ?"] == found.parameters["m = ?"] != (41,)
    assert hashed != redact(sql, hash_key=b"another key")


@pytest.mark.parametrize(
    ("dialect", "sql", "binds", "kept"),
    [
        ("postgres", "UPDATE t SET a = $1 WHERE id = $2", {"1": "x", "2": "7"}, {"2": "7"}),
        ("postgres", "UPDATE t SET a = $1 WHERE a <> $1", {"1": "x"}, {}),
        ("postgres", "SELECT 1 WHERE token = $1 OR b = $2", {"1": "x", "2": None}, {"2": None}),
        ("postgres", "SELECT 1 WHERE a = $1 AND b", {"1": "x", "2": "cut off"}, {"1": "x"}),
        ("oracle", "UPDATE t SET a = :a WHERE id = :id", {"a": "x", "id": "7"}, {"id": "7"}),
        (
            "sqlite",
            "INSERT INTO t VALUES (?), (?) ON CONFLICT DO UPDATE SET a = 1 WHERE b = ?",
            {"1": "x", "2": "y", "3": "7"},
            {"2": "7"},
        ),
    ],
)
def test_binds(dialect, sql, binds, kept):
    assert redact_binds(sql, dialect, binds) == kept


def test_a_bind_hashes_like_the_same_literal():
    bound = "SELECT a FROM t WHERE n = $1 AND s = $2"
    binds = redact_binds(bound, "postgres", {"1": "41", "2": "Ada"}, hash_key=KEY)
    inline = redact("SELECT a FROM t WHERE n = 41 AND s = 'Ada'", "postgres", hash_key=KEY)
    assert behaviour(bound, "postgres", binds).parameters == behaviour(inline).parameters


def test_selected_constants_are_written_values():
    assert redact("INSERT INTO t SELECT 'x', 5") == f"INSERT INTO t SELECT {R}, {R}"
    assert "5" in redact("INSERT INTO t SELECT a * 5 FROM s")
