"""Values are planted in every source, and must be found in nothing that is stored or shown."""

import copy
import gzip
import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import getitem
from pathlib import Path

import msgspec
import pytest

import downriver
from downriver.plugins.sources import SourceEvent
from downriver.sources.spans import SpanReader
from tests.alerts.receivers import endpoint
from tests.fuzz import samples
from tests.fuzz.damage import LONGER, parts_of
from tests.redaction.planting import EVERY_KIND, PERSONAL, TOKENS, assert_none_in, shown, stored
from tests.sources.dbt import artifacts as dbt
from tests.sources.query_logs.logs import line
from tests.sources.spark import logs as spark
from tests.sources.warehouses import exports
from tests.support.events import dataset, event, run

SEEDS = range(LONGER)
STATEMENTS = [
    "DELETE FROM people WHERE x = '{}'",
    "INSERT INTO t SELECT a FROM people WHERE x IN ('paid', '{}') AND amount > 100",
    "INSERT INTO t SELECT a, '{}' FROM people",
    "INSERT INTO t SELECT a FROM people WHERE lower(x) LIKE lower('%{}%')",
    "INSERT INTO t VALUES (1, '{}')",
    "UPDATE people SET x = '{}'",
    "SELECT CASE x WHEN '{}' THEN 1 END FROM people",
    "/* for {} */ DELETE FROM people",
    "DELETE FROM people -- asked by {}\n",
    "DELETE FROM people WHERE '{}' oops",
]
ERRORS = [
    "ValueError: could not convert string to float: '{}'",
    "KeyError: '{}'",
    "RuntimeError: no ledger for {} today",
    'invalid input syntax for type integer: "{}"',
    "DETAIL: Failing row contains (7, {}).",
    "Conversion Error: CSV Error on Line: 3\nOriginal Line: 7,{},x",
    "[MALFORMED_RECORD_IN_PARSING] Malformed records are detected: [7,{},null].",
    "Bad int64 value: {}",
    "Command '['load', '--for', '{}']' returned non-zero exit status 1.",
]


def openlineage(n, sql, error, value):
    facets = {
        "errorMessage": {"message": error, "stackTrace": f"Traceback:\n{error}"},
        "extractionError": {"errors": [{"errorMessage": error, "task": sql}]},
        "executionParameters": {"parameters": [{"key": "x", "value": value}]},
        "downriver_behaviour": {"parameters": {"etl.load(x)": [value]}},
        "airflow": {
            "dagRun": {"conf": {"x": value}},
            "task": {"op_args": [value], "bash_command": f"load --for '{value}'", "sql": sql},
        },
        "spark.logicalPlan": {"plan": [{"class": "expressions.Literal", "value": value}]},
    }
    subset = {"inputCondition": {"right": {"type": "literal", "value": value}}}
    read = dataset("people", subset=subset)
    return [event(f"job{n}", [read], ["t"], kind="FAIL", facets=facets, sql={"query": sql})]


def postgres_log(n, sql, error, value):
    bound = "duration: 1.0 ms  execute <unnamed>: DELETE FROM people WHERE x = $1"
    return (
        line(f"duration: 1.0 ms  statement: {sql}", pid=n)
        + line(bound, pid=n)
        + line(f"parameters: $1 = '{value}'", pid=n, label="DETAIL")
        + line(error, pid=n, label="ERROR")
        + line("DELETE FROM people", pid=n, label="STATEMENT")
    )


def slow_log(n, sql, *_):
    return (
        f"# Time: 2026-03-01T02:00:01.500000Z\n# User@Host: etl[etl] @ localhost []  Id: {n}\n"
        "# Query_time: 1.5  Lock_time: 0.1 Rows_sent: 0  Rows_examined: 30\n"
        f"use shop;\nSET timestamp=1772330400;\n{sql};\n"
    )


def snowflake(n, sql, error, value):
    return [
        exports.snowflake(4 * n, sql),
        exports.snowflake(4 * n + 1, execution_status="FAIL", error_message=error),
        exports.snowflake(4 * n + 2, "DELETE FROM t WHERE x = ?", bind_values=[value]),
        exports.snowflake(4 * n + 3, f"CREATE TEMP TABLE w AS SELECT a FROM t WHERE x = '{value}'"),
    ]


def bigquery(n, sql, error, _):
    failure = {"reason": "invalidQuery", "message": error}
    return [exports.bigquery(2 * n, sql), exports.bigquery(2 * n + 1, error_result=failure)]


def databricks(n, sql, error, _):
    failure = {"execution_status": "FAILED", "error_message": error}
    return [exports.databricks(2 * n, sql), exports.databricks(2 * n + 1, **failure)]


def spans(n, sql, error, value):
    def span(text, offset):
        values = {"db.system": "postgresql", "db.statement": text, "db.query.parameter.0": value}
        return {
            "spanId": f"{2 * n + offset:016}",
            "startTimeUnixNano": 1_772_330_400 * 10**9,
            "endTimeUnixNano": 1_772_330_401 * 10**9,
            "status": {"code": 2 * offset, "message": error},
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in values.items()],
        }

    sent = [span(sql, 0), span("DELETE FROM people WHERE x = $1", 1)]
    return span_events({"resourceSpans": [{"scopeSpans": [{"spans": sent}]}]})


def span_events(request):
    return [found.event for found in SpanReader().read(request) if isinstance(found, SourceEvent)]


def spark_log(n, _, error, value):
    kept = spark.node("Filter", f"(x#1 = {value})", spark.scan("file:/in", "x#1"))
    return [
        *spark.execution(spark.write(kept, "x"), 2 * n),
        *spark.execution(spark.copy(), 2 * n + 1, errorMessage=error),
    ]


def dbt_results(n, _, error, __):
    return [dbt.result(f"model.desk.m{n}", status="error", message=error)]


def as_file(name, spell=samples.as_lines):
    def save(parts):
        Path(name).write_text(spell(parts))
        return name

    return save


def as_dbt_target(results):
    models = {f"m{n}": ["raw"] for n in range(len(results))}
    return dbt.target("target", dbt.manifest(models=models), dbt.run_results(results=results))


SOURCES = {
    openlineage: list,
    spans: list,
    postgres_log: as_file("postgresql.log", "".join),
    slow_log: as_file("slow.log", "".join),
    snowflake: as_file("history.jsonl"),
    bigquery: as_file("jobs.jsonl"),
    databricks: as_file("history.jsonl"),
    spark_log: as_file("spark", lambda events: samples.as_lines(spark.application() + events)),
    dbt_results: as_dbt_target,
}


def test_the_search_finds_a_value_that_is_kept(catalog):
    catalog.ingest(event("load", [], ["t"], ownership={"owners": [{"name": "ada@example.org"}]}))
    for output in (stored(catalog), shown(catalog)):
        with pytest.raises(AssertionError, match="the owner"):
            assert_none_in(output, {"ada@example.org": "the owner"})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.__name__)
def test_no_value_in_sql_binds_arguments_or_errors_is_kept(catalog, source, seed):
    chance, planted, parts = random.Random(seed), {}, []
    cases = [(kind, place) for kind in EVERY_KIND for place in range(len(STATEMENTS))]
    for n, (kind, place) in enumerate(chance.sample(cases, 60), 1):
        sql, error = STATEMENTS[place], ERRORS[(place + seed) % len(ERRORS)]
        values = [EVERY_KIND[kind](chance) for _ in range(3)]
        planted |= {v: f"{kind} in {p}" for v, p in zip(values, (sql, error, "x"), strict=True)}
        parts += source(n - 1, sql.format(values[0]), error.format(values[1]), values[2])
    report = catalog.ingest(SOURCES[source](parts))

    assert report.accepted >= 50
    output = stored(catalog) + shown(catalog) + msgspec.json.encode(report).decode()
    assert_none_in(output, planted)


# These say what a thing is called or whose it is, which users search by and must see.
NAMING = {
    *("name", "namespace", "runId", "producer", "schemaURL", "eventType", "user", "owner", "email"),
    *("alias", "identifier", "database", "schema", "package_name", "project_name", "relation_name"),
    *("user_name", "user_email", "executed_by", "dbname", "database_name", "schema_name"),
    *("organization_name", "account_name", "project_id", "dataset_id", "table_id", "target"),
    *("table_catalog", "table_schema", "table_name", "App Name", "adapter_type", "invocation_id"),
    *("urn", "entityUrn", "dataset", "Location", "spark.sql.warehouse.dir"),
}
STRUCTURED = {
    "events": samples.EVENTS[2:],
    "postgresql": samples.POSTGRES_JSON[-2:],
    "spark": samples.SPARK_LOG,
    "snowflake": samples.SNOWFLAKE[1:],
    "bigquery": samples.BIGQUERY[1:],
    "databricks": samples.DATABRICKS[:1],
    "columns": samples.COLUMNS[:1],
    "datahub": samples.DATAHUB,
    "dbt": [samples.MANIFEST, samples.RUN_RESULTS, samples.CATALOG],
    "trace": samples.TRACE,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", STRUCTURED)
def test_no_value_of_a_telling_form_is_kept_from_any_field(catalog, name, seed):
    chance, planted = random.Random(seed), {}
    sample = json.loads(samples.as_json(STRUCTURED[name]))
    fields = [(path, text) for path, text in parts_of(sample) if isinstance(text, str)]
    for number, (path, text) in enumerate(fields):
        is_naming = not NAMING.isdisjoint(path[-2:]) or name == "trace" or text.startswith("urn:")
        is_code = "compiled_code" in path or ("sql" in path and "run" not in sample[path[0]])
        kinds = TOKENS if is_naming or is_code else TOKENS | PERSONAL
        value = kinds[kind := chance.choice(list(kinds))](chance)
        planted[value] = f"{kind} in {path}"
        changed = copy.deepcopy(sample)
        reduce(getitem, path[:-1], changed)[path[-1]] = f"{text} {value}"
        catalog.ingest(_given(name, changed, path[0], Path(str(number))))

    assert catalog.status().events
    assert_none_in(stored(catalog) + shown(catalog), planted)


def _given(name, sample, changed, folder):
    if name == "trace":
        return _unless_refused(span_events, sample)
    folder.mkdir()
    files = sample if name == "dbt" else [[sample[changed]] if name == "events" else sample]
    for number, content in enumerate(files):
        spell = samples.as_json if name in ("dbt", "datahub") else samples.as_lines
        (folder / f"{number}.json").write_text(spell(content))
    (folder / "sound.jsonl").write_text(samples.as_lines([event("sound")]))
    return folder


def _unless_refused(read, request):
    try:
        return read(request)
    except downriver.DownriverError:
        return []


JOB = """
import sqlite3, subprocess, sys

def erase(x):
    with sqlite3.connect("people.db") as db:
        db.execute("CREATE TABLE IF NOT EXISTS people (x text)")
        db.execute(f"DELETE FROM people WHERE x = ? AND {len(x)} > 0", [x])
        db.execute(f"DELETE FROM people WHERE x IN ('{x}') -- {x}")

for x in sys.argv[1:4]:
    erase(x)
subprocess.run([sys.executable, "-c", "exit(3)", *sys.argv[4:]], check=True)
"""


def test_a_watched_job_leaks_to_neither_the_spool_the_store_nor_an_alert(
    command, catalog, tmp_path, monkeypatch
):
    chance = random.Random(0)
    values = [make(chance) for make in chance.sample(list(EVERY_KIND.values()), 6)]
    planted = dict.fromkeys([*values, "swordfish", "opensesame"], "the command line")
    Path("job.py").write_text(JOB)
    job = ["--", sys.executable, "job.py", *values, "--password", "swordfish", "-popensesame"]
    with endpoint() as hook:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps({"hook": hook.settings}))
        _watch(command, job)
        command.run("alerts", "send")
        (alert,) = hook.texts
        hook.answers += [(503, {}, "busy")] * 9
        _watch(command, ["--url", hook.url, *job])

    assert "-c *** --password *** -p***' returned non-zero exit status 3" in alert
    spooled = [gzip.decompress(file.read_bytes()) for file in tmp_path.glob("spool/*/*.gz")]
    assert b"DELETE FROM people" in b"".join(spooled)
    assert_none_in(stored(catalog) + shown(catalog) + alert + repr(spooled), planted)
    assert "##" not in json.dumps(list(catalog.export()))


def test_a_secret_that_a_job_was_given_is_known_in_its_error(command, catalog, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    code = "import os, sys; raise OSError(f'tried {os.environ[\"DB_PASSWORD\"]} and {sys.argv[2]}')"
    _watch(command, ["--job", "j", "--", sys.executable, "-c", code, "--token", "opensesame"])
    assert catalog.job("j").recent_runs[0].error.endswith("OSError: tried *** and ***")


def _watch(command, arguments):
    done = subprocess.run(command.line("watch", *arguments), capture_output=True, timeout=300)
    assert done.returncode == 1


@pytest.mark.parametrize("integration", ["AIRFLOW", "DBT"])
def test_a_changed_literal_is_noticed_and_stays_out_of_the_alert(
    store_at, integration, monkeypatch
):
    def night(ago, address):
        sql = {"query": f"DELETE FROM people WHERE email = '{address}'"}
        time = datetime.now(UTC) - timedelta(days=ago, hours=1)
        return run("erase", [], ["people"], time, sql=sql, jobType={"integration": integration})

    with endpoint() as hook:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DOWNRIVER_RECEIVERS", json.dumps({"hook": hook.settings}))
        with downriver.open(store_at) as catalog:
            usual = [night(ago, "ada@example.org") for ago in range(10, 0, -1)]
            catalog.ingest(*usual, night(0, "bob@example.org"))
            catalog.send_alerts()

    (alert,) = hook.texts
    assert "`email = ?` was" in alert
    assert "example.org" not in alert
