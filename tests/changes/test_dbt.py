"""A project that dbt really builds for production, and compiles, edited, for another target."""

import shutil
import subprocess
from pathlib import Path

import pytest

from downriver.model.errors import InputError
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
# A macro that is not run may use any column.
TEMPLATES_HARMED = {"unpaid": "fails", "prices": "may_change"}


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


def test_a_project_that_is_not_compiled_is_compared_as_templates(catalog, tmp_path, versions):
    found = catalog.impact_of_diff(write(tmp_path / "old", FILES), versions[1])
    assert edits(found) == [("staged", "dropped", "paid")]
    assert harmed(found) == TEMPLATES_HARMED
    assert [(gap.where, gap.reason) for gap in found.unchecked if "macro" in gap.reason] == [
        ("models/prices.sql", "not rendered: the macro euros")
    ]
    assert "edits of macros" in found.notes[0]
    with pytest.raises(InputError, match="run `dbt compile` first"):
        catalog.rehearse(tmp_path / "old")


def test_a_project_in_a_subfolder(catalog, tmp_path):
    for name, files in {"old": FILES, "new": FILES | EDITS}.items():
        write(tmp_path / name / "warehouse", files | {"macros/m.sql": "{% macro m() %}"})
    assert harmed(catalog.impact_of_diff("old", "new")) == TEMPLATES_HARMED

    (tmp_path / "new/load.sql").write_text("CREATE TABLE a AS SELECT * FROM b")
    with pytest.raises(InputError, match="with dbt in new/warehouse: name one folder"):
        catalog.impact_of_diff("old", "new")


def test_a_hook_does_not_hide_a_templates_columns(catalog, tmp_path):
    hook = """{{ config(post_hook="grant select on {{ this }} to 'all'") }}\n"""
    old, new = (
        write(tmp_path / name, files | {"models/staged.sql": hook + files["models/staged.sql"]})
        for name, files in {"old": FILES, "new": FILES | EDITS}.items()
    )
    assert harmed(catalog.impact_of_diff(old, new)) == TEMPLATES_HARMED


@pytest.mark.parametrize(
    ("reader", "fails"),
    [
        ("select {{ dbt.date_trunc('day', 'p.born') }} as day from {{ ref('people') }} p", True),
        ("{% set k = ['id', 'born'] %} select {{ key(k) }} as k from {{ ref('people') }}", True),
        ("select {{ adapter.quote('born') }} from {{ ref('people') }}", True),
        ("select {{ key(['id']) }} as k, '{{ var('born') }}' as v from {{ ref('people') }}", False),
        (
            "with p as (select birthday as born from {{ ref('people') }})"
            " select {{ key(['born']) }} as k from p",
            False,
        ),
    ],
)
def test_a_column_that_a_template_gives_to_a_macro(catalog, tmp_path, reader, fails):
    old, new = (
        write(
            tmp_path / name,
            {
                "dbt_project.yml": "name: clinic",
                "models/people.sql": f"select id, dob as {name}, dob as birthday from patients",
                "models/ages.sql": reader,
            },
        )
        for name in ("born", "born_on")
    )
    assert harmed(catalog.impact_of_diff(old, new)) == {"ages": "fails" if fails else "may_change"}


@pytest.fixture
def templates(catalog, tmp_path):
    """Compares two projects of the models `t` and `v`, each given as one text or as two."""

    def compare(settings="name: p", folder="models", **models):
        for side, name in enumerate(("old", "new")):
            files = {
                f"{folder}/{model}.sql": sql if isinstance(sql, str) else sql[side]
                for model, sql in models.items()
            }
            write(tmp_path / name, files | {"dbt_project.yml": settings})
        return catalog.impact_of_diff(tmp_path / "old", tmp_path / "new")

    return compare


DROPS_Y = ("select x, y from raw", "select x from raw")


@pytest.mark.parametrize(
    "reader",
    [
        "select 1 as n {% for c in ['x', 'y'] %}, max({{ c }}) as {{ c }} {% endfor %}",
        "select {% if var('fast') %} x {% else %} y {% endif %} as z",
        "select {% if a %} x {% else %}{% if b %} y {% else %} x {% endif %}{% endif %} as z",
        "{% macro pick(c) %}{{ c | lower }}{% endmacro %} select {{ pick('Y') }} as z",
    ],
    ids=["loop", "else", "nested", "own macro"],
)
def test_a_column_that_only_rendering_shows(templates, reader):
    found = templates(t=DROPS_Y, v=reader + " from {{ ref('t') }}")
    assert harmed(found) == {"v": "fails"}


@pytest.mark.parametrize(
    ("edit", "kind"),
    [(("x + 1", "x + 2"), "expression"), (("'fast'", "'slow'"), "rows"), (("1", "nope"), "broken")],
)
def test_an_edit_of_a_later_branch_or_of_its_condition(templates, edit, kind):
    sql = "select {% if var('fast') %} x {% else %} x + 1 {% endif %} as z from {{ ref('t') }}"
    assert templates(t=DROPS_Y[0], v=(sql, sql.replace(*edit))).edits[0].kind == kind


@pytest.mark.parametrize(
    "settings",
    ["model-paths:  # ours\n  - sql  # not [models]\n", '{"model-paths": ["sql"]}'],
    ids=["comment", "flow"],
)
def test_the_project_file_is_read_as_yaml(templates, settings):
    assert edits(templates(settings, "sql", t=DROPS_Y)) == [("t", "dropped", "y")]


@pytest.mark.parametrize("settings", ["model-paths: [a", "model-paths: 3", "- a"])
def test_a_damaged_project_file_is_named(templates, settings):
    with pytest.raises(InputError, match=r"dbt_project\.yml: not as dbt reads it"):
        templates(settings, t=DROPS_Y)


def test_what_cannot_be_rendered_is_unchecked_and_not_unaffected(templates, command):
    found = templates(
        t=DROPS_Y,
        v="{% odd %} select x from {{ ref('t') }}",
        w="select x from {{ ref('v') }}",
        apart="{% odd %} select x from raw",
    )
    assert harmed(found) == {"v": "may_change", "w": "may_change"}
    assert "models/v.sql" in {gap.where for gap in found.unchecked}
    assert "models/apart.sql" not in {gap.where for gap in found.unchecked}
    gate = ("impact", "--diff", "old", "new", "--fail-on")
    assert "models/v.sql" in command.run(*gate, "changes", status=1).stdout
    assert "- Unchecked: `models/v.sql`" in command.run(*gate, "fails", "--markdown").stdout


def test_an_edit_changes_what_an_unchanged_star_means(templates):
    found = templates(
        t=("select x, y from raw", "select y, x from raw"),
        v="select * from {{ ref('t') }}",
        w="select * from {{ ref('v') }} union all select 1, 2",
        last="select x from {{ ref('w') }}",
    )
    assert harmed(found)["last"] != "unaffected"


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


@pytest.mark.parametrize("file", ["macros/m.sql", "models/p.py", "dbt_project.yml"])
def test_an_edit_that_templates_do_not_show_is_unchecked(catalog, tmp_path, file):
    files = {
        "dbt_project.yml": "name: p",
        "macros/m.sql": "{% macro m() %}1{% endmacro %}",
        "models/p.py": "def model(dbt, session): ...",
        "models/t.sql": "select 1 as x",
    }
    write(tmp_path / "old", files)
    write(tmp_path / "new", files | {file: files[file] + "\nvars: {n: 2}"})
    found = catalog.impact_of_diff("old", "new")
    assert [gap.where for gap in found.unchecked] == [file]
