import json
from contextlib import suppress
from functools import partial

import pytest

from downriver.model.errors import InputError
from downriver.sql import behaviour, known_dialect, redact, sql_lineage
from downriver.sql.dialects import require_dialect
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.redaction import redact_code, redact_executed
from downriver.sql.text.procedural import script_steps
from tests.sql.lineage_cases import describe, read_cases

every_case = pytest.mark.parametrize("case", list(read_cases()), ids=lambda case: case.title)


@every_case
def test_case(case):
    assert describe(sql_lineage(case.sql, **case.arguments), case.show) == case.expected


@every_case
def test_reads_and_writes_do_not_depend_on_the_schema(case):
    found = sql_lineage(case.sql, **case.arguments)
    for schema in (None, {table: ["unrelated"] for table in found.reads + found.writes}):
        other = sql_lineage(case.sql, **(case.arguments | {"schema": schema}))
        assert (other.reads, other.writes) == (found.reads, found.writes)


@every_case
@pytest.mark.parametrize(
    "redaction", [redact, partial(redact, hash_key=b"key"), redact_code, redact_executed]
)
def test_redaction_keeps_lineage_and_logic(case, redaction):
    dialect = case.arguments.get("dialect")
    redacted = redaction(case.sql, dialect)
    before, after = (sql_lineage(sql, **case.arguments) for sql in (case.sql, redacted))
    assert (after.columns, after.tables) == (before.columns, before.tables)
    assert behaviour(redacted, dialect).fingerprint == behaviour(case.sql, dialect).fingerprint


@every_case
def test_no_reader_changes_the_tree_that_they_share(case):
    dialect = require_dialect(case.arguments.get("dialect"))
    trees = []
    for step in script_steps(case.sql, dialect):
        with suppress(UnreadableError):
            trees.append(parse(step, dialect))
    before = list(map(repr, trees))
    sql_lineage(case.sql, **case.arguments)
    behaviour(f"{case.sql} /* unseen */", dialect)
    assert list(map(repr, trees)) == before


def test_result_as_json():
    found = json.loads(json.dumps(sql_lineage("SELECT a FROM t;\nnot sql at all").to_dict()))
    assert found["columns"] == [
        {
            "from": "t",
            "from_column": "a",
            "to": None,
            "to_column": "a",
            "role": "identity",
            "via_star": False,
            "operations": [],
        }
    ]
    assert [problem["line"] for problem in found["unresolved"]] == [2]


def test_unknown_dialect_suggests_near_ones():
    with pytest.raises(InputError, match="snowflake"):
        sql_lineage("SELECT 1", dialect="snowflak")


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("PostgreSQL", "postgres"),
        ("jdbc:sqlserver://host", "tsql"),
        ("mariadb+pymysql://host/db", "mysql"),
        ("spark-sql", "spark"),
        ("awsathena", "athena"),
        ("ansi", ""),
        ("kafka", None),
        (None, None),
    ],
)
def test_known_dialect(name, dialect):
    assert known_dialect(name) == dialect
