"""A project that dbt really builds for production, and compiles, edited, for another target."""

import shutil
import subprocess
from pathlib import Path

import pytest

from downriver.model.errors import InputError
from downriver.sources.dbt.files import stale_file
from tests.changes.test_diffs import edits, harmed, recipe
from tests.sources.dbt.artifacts import manifest, moment, target
from tests.sources.dbt.conftest import dbt_program, run_dbt

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "profiles.yml": """
shop:
  target: prod
  outputs:
    prod: {type: duckdb, path: shop.duckdb, schema: main}
    ci: {type: duckdb, path: trial.duckdb, schema: pr_1}
""",
    "seeds/orders.csv": "id,amount\n1,250\n2,100\n",
    "macros/euros.sql": "{% macro euros(cents) %}{{ cents }} / 100{% endmacro %}",
    "models/staged.sql": "select id, amount, amount > 0 as paid from {{ ref('orders') }}",
    "models/prices.sql": "select id, {{ euros('amount') }} as price from {{ ref('staged') }}",
    "models/unpaid.sql": """{{ config(post_hook="copy {{ this }} to 'hooked.csv'") }}
select id from {{ ref('staged') }} where not paid""",
    "models/sent.sql": """{{ config(materialized='external', location='sent.csv') }}
select id from {{ ref('staged') }}""",
    "models/ids.sql": """{{ config(materialized='incremental') }}
select id from {{ ref('staged') }}
{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}""",
    "models/exposures.yml": """
exposures:
  - {name: debts, type: dashboard, owner: {name: Finance}, depends_on: ["ref('unpaid')"]}
""",
}
EDITS = {
    "macros/euros.sql": FILES["macros/euros.sql"].replace("100", "1000"),
    "models/staged.sql": "select id, amount from {{ ref('orders') }}",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    old = write(tmp_path_factory.mktemp("old"), FILES)
    run_dbt(old, "build")
    run_dbt(old, "compile")
    new = write(tmp_path_factory.mktemp("new"), FILES | EDITS)
    run_dbt(new, "compile", "--target", "ci")
    return old, new


def test_two_manifests_of_different_targets(catalog, versions):
    found = catalog.impact_of_diff(*(folder / "target/manifest.json" for folder in versions))
    assert sorted(edits(found)) == [
        ("shop.main.prices", "expression", "price"),
        ("shop.main.staged", "dropped", "paid"),
    ]
    assert harmed(found) == {
        "shop.main.unpaid": "fails",
        "shop.debts": "fails",
        "shop.main.prices": "changes",
        "shop.main.staged": "changes",
    }
    [debts] = [asset for asset in found.assets if asset.kind == "dashboard"]
    assert debts.owners == ("Finance",)


def test_the_recipe_for_ci_stops_a_breaking_change(command, monkeypatch, tmp_path, versions):
    write(
        tmp_path,
        FILES | EDITS | {"prod/manifest.json": (versions[0] / "target/manifest.json").read_text()},
    )
    for program in (dbt_program(), Path(command.line()[0])):
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    done = subprocess.run(["sh", "-ec", recipe("A dbt project")], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "| `shop.debts` | dashboard | `Finance` |" in (tmp_path / "impact.md").read_text()


@pytest.mark.parametrize(("days_before", "edited"), [(0, []), (1, ["at"])])
def test_the_time_and_id_of_a_compile_are_no_edits(catalog, days_before, edited):
    def compiled(day):
        artifact = manifest(day)
        stamps = f"'{moment(day - days_before)}' as at, '{artifact['metadata']['invocation_id']}'"
        node = artifact["nodes"]["model.desk.a"]
        node["compiled_code"] = node["compiled_code"].replace(" x ", f" x, {stamps} as run ")
        return target(str(day), artifact)

    found = catalog.impact_of_diff(compiled(3), compiled(7))
    assert [edit.column for edit in found.edits] == edited


@pytest.mark.parametrize(
    ("old", "new"), [("where x = 'a b'", "where x = 'a  b'"), ("-- all\nlimit 1", "-- all limit 1")]
)
def test_spacing_that_has_meaning_is_not_put_down_to_the_clock(catalog, old, new):
    def compiled(day, ending):
        artifact = manifest(day)
        node = artifact["nodes"]["model.desk.a"]
        node["compiled_code"] += f" {ending}"
        node["raw_code"] = "{% set at = run_started_at %}" + node["compiled_code"]
        return target(str(day), artifact)

    assert harmed(catalog.impact_of_diff(compiled(3, old), compiled(7, new)))


def test_a_dbtignore_hides_only_its_own_files_from_a_stale_manifest(tmp_path, versions):
    project = shutil.copytree(versions[1], tmp_path / "copy")
    write(project, {".dbtignore": "draft*", "models/draft.sql": "select 1"})
    assert stale_file(project, project / "target/manifest.json") is None
    write(project, {"models/exposures.yml": "exposures: []"})
    assert stale_file(project, project / "target/manifest.json") == "models/exposures.yml"


def test_a_damaged_or_unlike_version_is_refused(catalog, shop, tmp_path, versions):
    whole = versions[0] / "target/manifest.json"
    (tmp_path / "manifest.json").write_bytes(whole.read_bytes()[:500])
    with pytest.raises(InputError, match="not a dbt manifest that can be read"):
        catalog.impact_of_diff(whole, tmp_path / "manifest.json")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="the version before has none"):
        catalog.impact_of_diff(tmp_path / "empty", whole)
    with pytest.raises(InputError, match="like with like"):
        catalog.impact_of_diff(whole, shop("sql"))


def test_a_built_project_is_rehearsed(catalog, tmp_path, versions):
    change = {"kind": "rescale", "dataset": "orders", "column": "amount"}
    expected = {
        "staged": "changes",
        "prices": "changes",
        "unpaid": "unaffected",
        "ids": "unaffected",
        "sent": "unaffected",
    }
    written = {path: path.stat().st_mtime_ns for path in versions[0].rglob("*")}
    assert {"hooked.csv", "sent.csv"} <= {path.name for path in written}
    copy = shutil.copy(versions[0] / "shop.duckdb", tmp_path / "copy.duckdb")
    for database in (None, copy):
        found = catalog.rehearse(versions[0], [change], database=database)
        assert found.changes[0].outcomes == {f"shop.main.{n}": o for n, o in expected.items()}
    assert {path: path.stat().st_mtime_ns for path in versions[0].rglob("*")} == written
