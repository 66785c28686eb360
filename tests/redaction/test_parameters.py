"""Which values of executed SQL and of arguments stay in clear, and what stands for the rest."""

import pytest

from downriver.redaction import UNKEYED, Hasher, is_plain, redact_parameter
from downriver.sql import behaviour
from downriver.sql.redaction import redact_code, redact_executed, redact_executed_binds

HASHER = Hasher(b"a key for tests")
PARAMETERS = [
    "day = '2026-01-31'",
    "loaded_at >= TIMESTAMP '2026-01-31 02:00:00.5+01:00'",
    "day = 20260131",
    "created > 1769824800",
    "born < '2008-01-01'",
    "day > now() - INTERVAL '7 days'",
    "amount > 12345.67",
    "amount BETWEEN -10 AND 250075",
    "salary >= 50000",
    "id > 1234567",
    "kilos < pounds * 0.453592",
    "year = 2026",
    "deleted_id = -1",
    "status IN ('paid', 'Sent Back', 'ON_HOLD')",
    "u.card_type = 'Visa'",
    "country_code = 'DE'",
    "desk = 'rates'",
    "table_name = 'Orders'",
    "to_char(day, 'YYYY-MM-DD') <> ''",
    "zone = 'Europe/Berlin' LIMIT 12345",
]
DATA = [
    ("email = {}", "'ada@example.org'"),
    ("{} = u.last_name", "'lovelace'"),
    ("lower(name) IN ('a', lower({}))", "'ada'"),
    ("CASE surname WHEN {} THEN 1 END = 1", "'ada'"),
    ("created_by = {}", "'alovelace'"),
    ("date_of_birth = DATE {}", "'1985-03-04'"),
    ("birth_date::date BETWEEN {} AND now()", "'1985-03-04'"),
    ("customerId = {}", "48213"),
    ("id IN (1, {})", "42"),
    ("pin = {}", "1234"),
    ("x = {}", "48213"),
    ("x > {}", "4111111111111111"),
    ("x = {}", "'Ada'"),
    ("x = {}", "'hunter2'"),
    ("status = {}", "'ada@example.org'"),
    ("x = {}", "'000411111111111111'"),
    ("x = {}", "x'c0ffee15'"),
    ("is_known({})", "'alovelace'"),
]


@pytest.mark.parametrize("condition", PARAMETERS)
def test_a_parameter_stays_in_clear(condition):
    sql = f"DELETE FROM t WHERE {condition}"
    assert redact_executed(sql, "postgres", HASHER) == sql


@pytest.mark.parametrize(("condition", "value"), DATA)
def test_data_is_hashed_alike_whether_or_not_the_key_is_at_hand(condition, value):
    sql = f"DELETE FROM t WHERE {condition.format(value)}"
    hashed = redact_executed(sql, "postgres", HASHER)
    keyless = redact_executed(sql, "postgres", UNKEYED)

    assert value not in hashed.split() and value.strip("'") + "'" not in keyless
    assert hashed not in (sql, keyless, redact_executed(sql, "postgres", Hasher(b"another")))
    assert redact_executed(keyless, "postgres", HASHER) == hashed
    assert redact_executed(hashed, "postgres", HASHER) == hashed


@pytest.mark.parametrize("value", ["ada@example.org", "123-45-6789", "4111 1111 1111 1111"])
def test_a_value_without_its_quotes_goes_too(value):
    assert value not in redact_executed(f"DELETE FROM t WHERE x = {value}", None, HASHER)
    assert value not in redact_executed(f'DELETE FROM t WHERE x = "{value}"', "sqlite", HASHER)


def test_a_bind_is_judged_by_its_place_and_hashed_like_the_literal():
    bound = "DELETE FROM t WHERE amount > $1 AND account_no = $2 AND name = $3"
    values = {"1": "48213", "2": "48213", "3": "Ada"}
    binds = redact_executed_binds(bound, "postgres", values, HASHER)
    inline = "DELETE FROM t WHERE amount > 48213 AND account_no = 48213 AND name = 'Ada'"

    assert [binds[key] == values[key] for key in values] == [True, False, False]
    expected = behaviour(redact_executed(inline, "postgres", HASHER)).parameters
    assert behaviour(bound, "postgres", binds).parameters == expected


def test_comments_go_and_their_lines_stay():
    sql = "/* for Ada\nLovelace */ DELETE FROM t -- and Bob\n"
    assert redact_executed(sql, "postgres", HASHER) == "/* …\n*/ DELETE FROM t -- …\n"


def test_the_date_in_a_path_stays_beside_its_hash():
    first, second = (
        redact_parameter(f"s3://exports/{day}/people.csv", "load(path)", HASHER).split()
        for day in ("2026-01-30", "2026-01-31")
    )
    assert first[0] == second[0] and "people" not in first[0]
    assert [first[1], second[1]] == ["2026-01-30", "2026-01-31"]


@pytest.mark.parametrize(
    ("place", "value", "expected"),
    [
        ("etl.send_email(retries)", 3, True),
        ("etl.clean(floor)", 12345.67, True),
        ("etl.clean(min_salary)", 50_000, True),
        ("DataFrame.merge(how)", "left", True),
        ("etl.erase(customer)", "alovelace", False),
        ("etl.erase(customer_id)", 48213, False),
    ],
)
def test_an_argument_is_judged_by_its_name(place, value, expected):
    assert is_plain(value, place) is expected


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE t AS SELECT * FROM u WHERE email = 'ops@example.org' -- ask Ada",
        "CREATE TABLE t AS SELECT * FROM (VALUES (48213, 'Ada'), (-2, NULL)) v (id, name)",
        "UPDATE t SET owner = 'Ada' WHERE id = 48213",
        "CREATE PROCEDURE p() AS $$ BEGIN DELETE FROM t WHERE token = u.token; END $$",
    ],
)
def test_code_keeps_its_literals(sql):
    assert redact_code(sql, "postgres", HASHER) == sql


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO people VALUES (1, 'hunter2')",
        "UPDATE t SET password = 'hunter2'",
        "SELECT * FROM t WHERE ssh_key = 'hunter2' OR license_key = 'hunter2'",
        "SELECT 1 /* ssh_key=hunter2 license_key=hunter2 */",
        "SELECT fetch('ghp_hunter2hunter2hunter2hunter2')",
    ],
)
def test_code_loses_its_secrets_and_the_rows_that_it_inserts(sql):
    assert "hunter2" not in redact_code(sql, "postgres", HASHER)
