"""One dbt project with many separate edits. dbt builds production, and really builds the edits."""

import json
import shutil

import duckdb
import pytest

import downriver
from tests.sources.dbt.conftest import run_dbt
from tests.verification.conftest import contents, said, why, write

ORDERS = "{{ source('raw', 'orders') }}"
SINCE = "{% if is_incremental() %} and id > (select max(id) from {{ this }}) {% endif %}"
SCHEMA = """
sources:
  - {name: raw, schema: raw, tables: [{name: orders}]}
models:
  - name: strict
    columns: [{name: n, data_tests: [unique]}]
  - name: lenient
    columns:
      - name: n
        data_tests:
          - unique: {name: only_warns, config: {severity: warn}}
          - unique: {name: within_threshold, config: {error_if: ">5"}}
          - not_null: {name: failed_before}
  - name: contracted
    config: {materialized: table, contract: {enforced: true}}
    columns: [{name: n, data_type: int, constraints: [{type: not_null}]}]
unit_tests:
  - name: adds_one
    model: tested
    given: [{input: "source('raw', 'orders')", rows: [{id: 100}]}]
    expect: {rows: [{n: 101}]}
exposures:
  - {name: board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('total')"]}
"""


def model(sql, materialized, more=""):
    config = f"config(materialized='{materialized}', {more})"
    return "{{ " + config + " }} " + sql.replace("ORDERS", ORDERS)


FILES = {
    "dbt_project.yml": """
{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false},
 on-run-start: ["create or replace macro label(x) as 'no. ' || x"]}""",
    "profiles.yml": """
shop:
  target: prod
  outputs:
    prod: {type: duckdb, path: data/shop.duckdb, schema: main}
    ci: {type: duckdb, path: data/shop.duckdb, schema: pr_1}
""",
    "models/schema.yml": SCHEMA,
    "seeds/rates.csv": "id,rate,since\n1,1.5,2020-01-01\n2,2,2020-01-02\n",
    "models/rated.sql": "select id, rate * 2 as rate, since + 1 as until from {{ ref('rates') }}",
    "models/paid.sql": model("select * from ORDERS where amount >= 0", "ephemeral"),
    "models/counted.sql": "select count(*) as n from {{ ref('paid') }}",
    "models/total.sql": "select sum(amount) as total, label(1) as l from {{ ref('paid') }}",
    "models/stamped.sql": model(
        "select id, '{{ run_started_at }}' as run, now() as made from ORDERS", "table"
    ),
    "models/growing.sql": model(
        f"select id, amount from ORDERS where true {SINCE}", "incremental", "unique_key='id'"
    ),
    "models/grown.sql": "select sum(amount) as total from {{ ref('growing') }}",
    "models/sent.sql": model("select id from ORDERS", "external", "location=target.name ~ '.csv'"),
    "models/hooked.sql": model(
        "select id from ORDERS", "table", "post_hook='delete from {{ this }} where id = 1'"
    ),
    "models/strict.sql": f"select id as n from {ORDERS}",
    "models/lenient.sql": f"select nullif(id, 0) as n from {ORDERS}",
    "models/contracted.sql": f"select id as n from {ORDERS}",
    "models/tested.sql": f"select id + 1 as n from {ORDERS}",
    "models/prices.sql": f"select id, amount from {ORDERS}",
    "snapshots/history.sql": """{% snapshot history %}
{{ config(unique_key='id', strategy='check', check_cols=['amount']) }}
select * from {{ ref('prices') }}
{% endsnapshot %}""",
    "models/latest.sql": "select id, amount from {{ ref('history') }} where dbt_valid_to is null",
    "models/ids.sql": "select distinct id from {{ ref('history') }}",
    "models/labels.sql": f"select id, amount from {ORDERS}",
    "snapshots/unwatched.sql": """{% snapshot unwatched %}
{{ config(unique_key='id', strategy='check', check_cols=['id']) }}
select * from {{ ref('labels') }}
{% endsnapshot %}""",
    "models/pivoted.sql": """{% set found = run_query('select max(amount) from ' ~ ref('labels')) %}
select 1 as k, 1 as top_{{ found[0][0] if execute }}""",
    "models/beside.sql": "select k from {{ ref('pivoted') }}",
    "models/coded.py": "def model(dbt, session):\n    return dbt.ref('prices')\n",
    "models/decoded.sql": "select amount from {{ ref('coded') }}",
}
EDITS = {
    "seeds/rates.csv": ("1.5", "1.75"),
    "models/paid.sql": (">=", ">"),
    "models/stamped.sql": (ORDERS, f"{ORDERS} where id < 99"),
    "models/growing.sql": ("id, amount", "id, amount * 2 as amount"),
    "models/sent.sql": (ORDERS, f"{ORDERS} where id < 5"),
    "models/hooked.sql": ("id = 1", "id < 3"),
    "models/strict.sql": ("id as", "least(id, 8) as"),
    "models/lenient.sql": ("nullif(id, 0)", "nullif(least(id, 8), 0)"),
    "models/contracted.sql": ("id as", "nullif(id, 3) as"),
    "models/tested.sql": ("id + 1", "least(id + 1, 50)"),
    "models/labels.sql": ("id, amount", "id, amount + 1 as amount"),
    "models/prices.sql": ("id, amount", "id, amount + (id = 2)::int as amount"),
}
TABLES = {
    "rates": "changes",
    "rated": "changes",
    "counted": "changes",
    "total": "unaffected",
    "growing": "changes",
    "grown": "changes",
    "hooked": "changes",
    "strict": "changes",
    "lenient": "changes",
    "contracted": "fails",
    "prices": "changes",
    "history": "changes",
    "latest": "changes",
    "ids": "unaffected",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("shop"), FILES | {"data/.keep": ""})
    with duckdb.connect(folder / "data/shop.duckdb") as connection:
        connection.execute(
            "CREATE SCHEMA raw; CREATE TABLE raw.orders AS "
            "SELECT n::INT AS id, (n * 7 % 10)::INT AS amount FROM range(10) AS numbers (n)"
        )
    run_dbt(folder, "build", "--target-path", "live", status=1)
    write(folder, {name: FILES[name].replace(*edit) for name, edit in EDITS.items()})
    run_dbt(folder, "compile", "--target-path", "compiled")
    run_dbt(folder, "build", "--target", "ci", "--target-path", "built", status=1)
    return folder


def verified(project, after, **options):
    with downriver.open(project.parent / f"{after}.db") as catalog:
        manifests = (project / name / "manifest.json" for name in ("live", after))
        return catalog.impact_of_diff(*manifests, verify=True, **options)


def having(answer, word):
    [outcome] = (outcome for name, outcome in said(answer).items() if word in name)
    return outcome


def test_a_scratch_run(project):
    before = contents(project)
    found = verified(project, "compiled")
    assert contents(project) == before
    assert found.verification.method == "scratch"
    assert said(found).items() >= TABLES.items()
    assert (
        said(found).items()
        >= {
            "stamped": "unaffected",
            "sent": "changes",
            "tested": "unaffected",
            "board": "unaffected",
            "unwatched": "unaffected",
        }.items()
    )
    assert said(found)["coded"][-1] == said(found)["decoded"][-1] == "?"
    assert "unaffected" not in said(found)["decoded"]
    assert "generated from the rows of shop.main.labels" in why(found, "pivoted")
    assert {said(found)["pivoted"], said(found)["beside"]} <= {"may_change?", "changes?"}
    assert having(found, "unique_strict") == having(found, "adds_one") == "fails"
    for test in ("only_warns", "within_threshold", "failed_before"):
        assert having(found, test) == "unaffected"
    assert why(found, "rates") == "of 2 rows, 1 changed; differs in rate (1)"
    assert why(found, "contracted") == "it breaks its contract's not_null constraint on n"
    failing = [asset for asset in found.assets if asset.outcome == "fails"]
    assert all(any(cause.outcome == "fails" for cause in asset.causes) for asset in failing)


def test_the_tables_that_dbt_built(project):
    before = contents(project)
    found = verified(project, "built", ci="pr_1")
    assert contents(project) == before
    assert found.verification.method == "comparison"
    assert (
        said(found).items()
        >= (TABLES | {"sent": "changes", "coded": "changes", "decoded": "changes"}).items()
    )
    assert having(found, "unique_strict") == having(found, "adds_one") == "fails"
    assert "fails" not in having(found, "failed_before")
    assert why(found, "stamped").endswith("cannot be compared: run and made vary by themselves")
    assert why(found, "contracted").startswith("failed in CI (--show-rows")


def test_a_table_left_from_an_earlier_run_is_not_compared(project):
    results = shutil.copytree(project / "built", project / "slim") / "run_results.json"
    run = json.loads(results.read_text())
    run["results"] = [one for one in run["results"] if one["unique_id"] != "model.shop.total"]
    results.write_text(json.dumps(run))
    found = verified(project, "slim", ci="pr_1")
    assert why(found, "total") == "CI did not build it"
    assert "unaffected" not in said(found)["board"]


def test_a_project_that_is_not_compiled_and_has_no_database(catalog, tmp_path):
    """Its seed is saved as a spreadsheet saves it, which is no change."""
    files = {name: FILES[name] for name in ("dbt_project.yml", "seeds/rates.csv")}
    files["models/rated.sql"] = FILES["models/rated.sql"]
    files["models/named.sql"] = "select id from {{ ref('rated') }}"
    files["models/schema.yml"] = """
models:
  - name: named
    columns: [{name: id, data_tests: [unique, not_null, accepted_values: {values: ['1', '2']}]}]
"""
    saved = "\ufeff" + files["seeds/rates.csv"].replace("\n", "\r\n").replace("1.5", '"1.50"')
    named = files["models/named.sql"] + " union all select 1 union all select 3"
    edits = {"seeds/rates.csv": saved, "models/named.sql": named}
    versions = write(tmp_path / "old", files), write(tmp_path / "new", files | edits)
    found = catalog.impact_of_diff(*versions, verify=True, dialect="duckdb")
    assert [said(found)[name] for name in ("rates", "rated")] == ["unaffected"] * 2
    assert why(found, "named") == "of 2 rows, 2 added"
    tests = [having(found, name) for name in ("unique", "accepted_values", "not_null")]
    assert tests == ["fails", "fails", "unaffected"]


def test_a_new_model_compiled_for_another_file(project):
    manifest = json.loads((project / "compiled/manifest.json").read_text())
    added = json.dumps(manifest["nodes"]["model.shop.grown"]).replace("grown", "added")
    manifest["nodes"]["model.shop.added"] = json.loads(added)
    text = json.dumps(manifest).replace(r"\"shop\".", r"\"trial\".")
    write(
        project, {"moved/manifest.json": text.replace('"database": "shop"', '"database": "trial"')}
    )
    found = verified(project, "moved")
    assert why(found, "added") == "is new, and runs"
    assert said(found).items() >= TABLES.items()


def test_a_hook_that_was_not_run_stays_unchecked(catalog, tmp_path):
    files = {name: FILES[name] for name in ("dbt_project.yml", "seeds/rates.csv")}
    hook = """post_hook="{{ tools.index(this, 'rate') }}" """
    for folder, columns in (("old", "id, rate"), ("new", "id")):
        sql = model(f"select {columns} from {{{{ ref('rates') }}}}", "table", hook)
        write(tmp_path / folder, files | {"models/rated.sql": sql})
    found = catalog.impact_of_diff("old", "new", verify=True, dialect="duckdb")
    assert said(found)["rated"] == "changes"
    assert any(gap.blocking and "post-hook names rate" in gap.reason for gap in found.unchecked)
