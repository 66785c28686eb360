"""Comparing dbt projects that are not compiled."""

import subprocess
from pathlib import Path

import pytest

from downriver.model.errors import InputError
from tests.changes.test_dbt import EDITS, FILES, write
from tests.changes.test_diffs import edits, harmed

FARM = {
    "dbt_project.yml": "name: farm\nvars: {least: 5}",
    "seeds/hens.csv": "id,eggs,breed\n1,7,a\n",
    "macros/m.sql": """{% macro dozens(n) %}{{ n }} / 12{% endmacro %}
{% macro laying() %}(select * from {{ ref('layers') }}) as laying{% endmacro %}
{% macro breeds() %}{% set found = run_query('select breed from ' ~ ref('hens')) %}
{% for row in found %}{{ row[0] }}{% if not loop.last %} + {% endif %}{% endfor %}{% endmacro %}""",
    "models/layers.sql": "select id, eggs from {{ ref('hens') }} where eggs > {{ var('least') }}",
    "models/boxes.sql": "select id, {{ dozens('eggs') }} as boxes from {{ laying() }}",
    "models/mix.sql": "select {{ breeds() }} as n from {{ ref('hens') }}",
    "models/scored.py": "def model(dbt, session):\n    return dbt.ref('boxes').limit(5)",
    "models/best.sql": """select * from {{ ref('scored') }}
{% if target.name == 'dev' %} limit 10 {% endif %}""",
}
TOOLS = {
    "packages.yml": "packages: [{package: us/tools, version: 1.0.0}]",
    "dbt_packages/tools/dbt_project.yml": "name: tools",
    "dbt_packages/tools/macros/m.sql": """{% macro twice(n) %}2 * {{ n }}{% endmacro %}
{% macro star(r) %}
{{ adapter.get_columns_in_relation(r) | map(attribute='name') | join(', ') }}{% endmacro %}""",
    "models/double.sql": "select {{ tools.twice('eggs') }} as n from {{ ref('layers') }}",
}


def edited(files, name, old, new):
    """With no `old`, give the file as `new`. With neither, delete it."""
    assert old is None or old in files[name]
    changed = files | {name: new if old is None else files[name].replace(old, new)}
    return {name: text for name, text in changed.items() if text is not None}


@pytest.fixture
def compare(catalog, tmp_path):
    def compared(name, old, new, files=FARM):
        write(tmp_path / "old", files), write(tmp_path / "new", edited(files, name, old, new))
        return catalog.impact_of_diff("old", "new")

    return compared


def blocks(found):
    return (
        "fails" in harmed(found).values()
        or any(edit.kind == "broken" for edit in found.edits)
        or any(gap.blocking for gap in found.unchecked)
    )


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_table_that_is_no_longer_made_stays_if_it_is_a_source(compare, is_declared):
    files = {
        "dbt_project.yml": "name: farm\nprofile: farm",
        "profiles.yml": "farm: {target: a, outputs: {a: {type: duckdb, path: farm.duckdb}}}",
        "seeds/hens.csv": "id\n1\n",
        "models/all.sql": "select id from farm.main.hens",
    }
    if is_declared:
        files["models/s.yml"] = "sources: [{name: main, tables: [{name: hens}]}]"
        files["models/all.sql"] = "select id from {{ source('main', 'hens') }}"
    found = compare("seeds/hens.csv", None, None, files)
    assert "farm.main.all" in harmed(found)
    assert blocks(found) is not is_declared


@pytest.mark.parametrize("custom", ["", "raw"])
def test_a_source_that_is_a_seed_is_followed_with_no_profile(compare, custom):
    schema = "{{ target.schema }}" + (custom and f"_{custom}")
    files = {
        "dbt_project.yml": "name: farm\n" + (custom and f"seeds: {{+schema: {custom}}}"),
        "seeds/hens.csv": "id,eggs\n1,7\n",
        "models/s.yml": f"sources: [{{name: s, schema: '{schema}', tables: [{{name: hens}}]}}]",
        "models/laid.sql": "select eggs from {{ source('s', 'hens') }}",
    }
    assert harmed(compare("seeds/hens.csv", "eggs", "count", files))["laid"] == "fails"


@pytest.mark.parametrize(
    ("rest", "fails"), [("", True), ("where 1 = 0", False), ("limit 0", False)]
)
def test_a_null_column_fails_its_test_unless_the_table_is_empty(compare, rest, fails):
    tests = "models: [{name: stub, columns: [{name: id, data_tests: [not_null]}]}]"
    files = FARM | {"models/stub.sql": "select 1 as id", "models/s.yml": tests}
    assert blocks(compare("models/stub.sql", "1 as id", f"null as id {rest}", files)) is fails


def test_it_gives_what_two_manifests_give(catalog, tmp_path):
    write(tmp_path / "old/warehouse", FILES), write(tmp_path / "new/warehouse", FILES | EDITS)
    found = catalog.impact_of_diff("old", "new")
    assert sorted(edits(found)) == [
        ("shop.main.prices", "expression", "price"),
        ("shop.main.staged", "dropped", "paid"),
    ]
    assert harmed(found) == {
        "shop.main.unpaid": "fails",
        "shop.debts": "fails",
        "shop.main.staged": "changes",
        "shop.main.prices": "changes",
    }
    (tmp_path / "new/load.sql").write_text("CREATE TABLE a AS SELECT * FROM b")
    with pytest.raises(InputError, match="with dbt in new/warehouse: name one folder"):
        catalog.impact_of_diff("old", "new")


@pytest.mark.parametrize(
    ("edit", "first", "reached"),
    [
        (("macros/m.sql", "/ 12", "/ 6"), "boxes", "best"),
        (("dbt_project.yml", "5", "6"), "layers", "boxes"),
        (("seeds/hens.csv", "7", "8"), "hens", "mix"),
        (("models/scored.py", "5", "6"), "scored", "best"),
        (("models/best.sql", "10", "20"), "best", "best"),
        (("macros/m.sql", " + ", " - "), "mix", "mix"),
        (("macros/m.sql", "select breed", "select id"), "mix", "mix"),
    ],
    ids=["macro", "variable", "seed", "Python", "other target", "unknown loop", "macro's query"],
)
def test_an_edit_outside_a_models_sql_is_followed(compare, edit, first, reached):
    found = compare(*edit)
    assert {edit.dataset for edit in found.edits if edit.kind != "cosmetic"} == {first}
    assert harmed(found)[reached] in ("changes", "may_change")


@pytest.mark.parametrize(
    "edit",
    [
        ("macros/m.sql", "{% for row", "{# Each. #}{% for row"),
        ("macros/new.sql", None, "{% macro unused() %}1{% endmacro %}"),
        ("dbt_project.yml", "least: 5", "least: 5, unused: 1"),
        ("models/scored.py", "(5)", "(5)  # few"),
        ("models/m.yml", None, "models: [{name: mix, description: All}]"),
    ],
    ids=["comment", "macro", "variable", "Python", "description"],
)
def test_what_changes_no_table_is_no_edit(compare, edit):
    found = compare(*edit)
    assert (edits(found), harmed(found), blocks(found)) == ([], {}, False)


@pytest.mark.parametrize(
    ("old", "new", "is_blocked"),
    [
        ("main", "{{ env_var('A') }}", True),
        ("{{ env_var('A') }}", "{{ env_var('B') }}", True),
        ("main", "{{ exceptions.raise_compiler_error('no') }}", True),
        ("{{ env_var('A') }}", "{# Ours. #}{{ env_var('A') }}", False),
    ],
)
def test_an_edit_of_a_naming_macro_that_gives_no_name(compare, old, new, is_blocked):
    macro = "{% macro generate_schema_name(custom, node) %}" + old + "{% endmacro %}"
    profile = "farm: {outputs: {prod: {type: duckdb}}}"
    files = FARM | {"macros/n.sql": macro, "profiles.yml": profile}
    files["dbt_project.yml"] += "\nprofile: farm"
    assert blocks(compare("macros/n.sql", old, new, files)) == is_blocked


def test_a_hook_that_comments_on_a_dropped_column(compare):
    hook = """{{ config(post_hook="comment on column {{ this }}.eggs is 'Laid'") }}"""
    files = FARM | {"models/kept.sql": hook + "select id, eggs from {{ ref('hens') }}"}
    assert blocks(compare("models/kept.sql", "id, eggs", "id", files))


def test_a_hook_that_chooses_rows_by_an_edited_column(compare):
    hook = """{{ config(post_hook="delete from {{ this }} where eggs < 7") }}"""
    files = FARM | {
        "models/kept.sql": hook + "select id, eggs from {{ ref('hens') }}",
        "models/ids.sql": "select id from {{ ref('kept') }}",
    }
    assert "ids" in harmed(compare("models/kept.sql", "id, eggs", "id, eggs - 1 as eggs", files))


def test_a_reader_follows_a_table_that_is_built_under_another_name(compare):
    found = compare("models/layers.sql", "select", "{{ config(alias='laid') }} select")
    assert "fails" not in harmed(found).values()


def test_a_column_that_only_a_macro_reads(compare):
    assert harmed(compare("models/layers.sql", "id, eggs", "id"))["boxes"] == "fails"


def test_a_rename_that_is_carried_through_a_macro(compare):
    files = {name: text for name, text in FARM.items() if name != "models/layers.sql"}
    write(Path("old"), FARM)
    write(
        Path("new"), {"models/layers.sql": FARM["models/layers.sql"].replace("eggs f", "eggs n f")}
    )
    found = compare("models/boxes.sql", "'eggs'", "'n'", files)
    assert "fails" not in harmed(found).values()


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (("models/best.sql", "'scored'", "'scores'"), "models/best.sql:1: best uses ref('scores')"),
        (("models/scored.py", None, None), "models/best.sql:1: best uses ref('scored')"),
        (("models/mix.sql", "ref('hens')", "source('a', 'b')"), "uses source('a', 'b')"),
        (("models/best.sql", "{% endif %}", "{% end %}"), "models/best.sql:2: "),
        (("macros/m.sql", "macro dozens", "macro boxed"), "models/boxes.sql:1: calls the macro"),
        (("macros/m.sql", "dozens(n)", "dozens()"), "the macro dozens takes not more than 0"),
        (("macros/x.sql", None, "\n{% macro x() %}\n{{ 1 + }}{% endmacro %}"), "macros/x.sql:3"),
        (("macros/x.sql", None, "{% macro x() %}"), "macros/x.sql:1: the macro has no"),
        (("dbt_project.yml", "least", "most"), "layers.sql:1: needs the variable least"),
        (("models/layers.sql", "'hens'", "'best'"), "depend on each other: best, boxes, layers"),
        (("models/a.sql", None, "{{ config(alias='mix') }} select 1"), "mix and a both make mix"),
        (("models/a.sql", None, "{{ config(post_hook='{{ 1 + }}') }} select 1"), "a hook: "),
        (
            ("models/m.yml", None, "models: [{name: layers, access: private, group: coop}]"),
            "boxes uses ref('layers'), which is private",
        ),
        (("models/more/mix.sql", None, "select 1 as n"), "mix is also defined in models/mix.sql"),
        (("macros/m.sql", "{{ n }}", "{{ exceptions.raise_compiler_error('No') }}"), ": No"),
        (
            (
                "models/new.sql",
                None,
                "{{ config(materialized='incremental') }} select 1 as n\n"
                "{% if is_incremental() %} from {{ ref('hens') }} {% endif %}",
            ),
            "models/new.sql:2: new uses ref('hens'), only in a branch",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_fails_dbt_compile_is_broken(compare, edit, said):
    found = compare(*edit)
    assert any(said in edit.what for edit in found.edits if edit.kind == "broken"), found.edits


def test_a_fault_that_was_there_before_is_not_the_edits(compare):
    files = FARM | {"models/odd.sql": "{{ var('given') }}", "macros/x.sql": "{% macro x() %}"}
    assert not blocks(compare("models/new.sql", None, "select '{{ var('given') }}' as g", files))


def test_the_production_target_is_the_one_that_counts(compare):
    files = edited(FARM, "dbt_project.yml", "vars", "profile: p\nvars") | {
        "profiles.yml": "p: {target: dev, outputs: {dev: {type: trino}, prod: {type: trino}}}",
        "models/live.sql": """{{ config(enabled=target.name == 'prod') }}
select eggs from {{ ref('layers') }}""",
    }
    assert harmed(compare("models/layers.sql", "id, eggs", "id", files))["live"] == "fails"


def test_naming_a_profile_moves_no_table(compare):
    files = FARM | {"profiles.yml": "p: {outputs: {dev: {type: duckdb}}}"}
    assert not compare("dbt_project.yml", "vars", "profile: p\nvars", files).edits


def test_a_macro_of_the_same_name_elsewhere_is_not_behind_a_gap(compare):
    other = "{% macro breeds() %}{% endmacro %}"
    assert not compare("dbt_packages/tools/macros/b.sql", None, other, FARM | TOOLS).edits


def test_an_edit_of_a_disabled_model_is_noted(compare):
    files = FARM | {"models/off.sql": "{{ config(enabled=var('on', false)) }} select 1"}
    [note] = compare("models/off.sql", "1", "2", files).notes
    assert "disabled, and so not checked: models/off.sql" in note


def test_an_edit_behind_a_gap_is_seen_beside_one_in_sight(catalog):
    files = FARM | {"models/last.sql": "select n from {{ ref('mix') }}"}
    changed = edited(files, "models/mix.sql", "as n", "as n, 1 as one")
    write(Path("old"), files), write(Path("new"), edited(changed, "macros/m.sql", " + ", " - "))
    assert harmed(catalog.impact_of_diff("old", "new")).keys() == {"mix", "last"}


@pytest.mark.parametrize(
    "sql", ["{{ far.union([ref('hens')]) }}", "select id from {{ ref('hens') }} {{ far.group(1) }}"]
)
def test_what_a_missing_package_would_write_is_not_called_a_syntax_error(compare, sql):
    found = compare("models/new.sql", None, sql, FARM | {"packages.yml": TOOLS["packages.yml"]})
    assert "broken" not in {edit.kind for edit in found.edits}
    assert any(gap.blocking and gap.remedy == "run `dbt deps`" for gap in found.unchecked)


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_column_that_a_packages_macro_is_given(compare, is_installed):
    files = {name: text for name, text in TOOLS.items() if is_installed or "tools/" not in name}
    files = edited(FARM | files, "models/boxes.sql", "{{ dozens('eggs') }}", "1")
    found = compare("models/layers.sql", "id, eggs", "id", files)
    assert blocks(found)
    assert harmed(found)["double"] == ("fails" if is_installed else "may_change")
    remedies = [gap.remedy for gap in found.unchecked if "double" in gap.where]
    assert remedies == ([] if is_installed else ["run `dbt deps`"])


def test_a_macro_is_given_the_columns_that_the_projects_own_sql_shows(compare):
    models = {
        "models/copy.sql": "select * from {{ ref('layers') }}",
        "models/every.sql": "select {{ tools.star(ref('copy')) }} from {{ ref('copy') }}",
        "models/ids.sql": "select id from {{ ref('every') }}",
    }
    found = compare("models/layers.sql", "id, eggs", "eggs", FARM | TOOLS | models)
    assert harmed(found)["ids"] == "fails"
    assert "models/every.sql" not in {gap.where for gap in found.unchecked}


def test_an_edit_in_sight_is_not_taken_for_one_behind_the_gap(compare):
    model = {"models/key.sql": "select {{ far.key(['id']) }} as k from {{ ref('hens') }}"}
    found = compare("models/key.sql", "as k", "as k, eggs", FARM | model)
    assert (edits(found), blocks(found)) == ([("key", "added", "eggs")], False)


def test_a_rename_around_an_unknown_query_or_another_package_does_not_block(catalog):
    for side, column, more in (("old", "site", ""), ("new", "place", ", {package: us/more}")):
        files = {
            "dbt_project.yml": "name: p",
            "packages.yml": f"packages: [{{package: us/far}}{more}]",
            "models/a.sql": f"select 1 as {column}",
            "models/b.sql": "with u as ({{ far.union([ref('a')]) }}) " + f"select {column} from u",
        }
        write(Path(side), files)
    assert not blocks(catalog.impact_of_diff("old", "new"))


def test_a_column_behind_a_macro_that_asks_the_warehouse_is_not_missing(compare):
    star = {"models/py.sql": "select {{ tools.star(ref('scored')) }} from {{ ref('scored') }}"}
    found = compare("models/new.sql", None, "select id from {{ ref('py') }}", FARM | TOOLS | star)
    assert not blocks(found)


STAGING = {
    "dbt_project.yml": "name: farm\nvars: {farm: {least: 5, barn: 1, barn_size: 2, hay_size: 3}}",
    "dbt_packages/tools/macros/w.sql": """{% macro pick(r, name) %}
{% if run_query('select 1 from ' ~ r) %}{{ var(name ~ '_size') }}{% endif %}{% endmacro %}
{% macro fill(found, names) %}{% set have = found | map(attribute='name') | map('lower') | list %}
{% for n in names %}{{ n if n in have else 'null' }} as {{ n }}, {% endfor %}{% endmacro %}""",
    "macros/s.sql": """{% macro label() %}'a'{% endmacro %}
{% macro wanted() %}{{ return(['id', 'eggs']) }}{% endmacro %}""",
    "models/picked.sql": """select {{ tools.pick(ref('scored'), 'barn') }} as n,
{{ farm.label() }} as label from {{ ref('scored') }}""",
    "models/filled.sql": """with found as (
select {{ tools.fill(adapter.get_columns_in_relation(ref('scored')), wanted()) }} 1 as one
from {{ ref('scored') }}) select id, one from found""",
}


@pytest.mark.parametrize(
    ("edit", "expected", "is_blocked"),
    [
        (("dbt_project.yml", "hay_size: 3", "hay_size: 4"), set(), False),
        (("dbt_project.yml", "barn_size: 2", "barn_size: 4"), {"picked"}, True),
        (("macros/s.sql", "'a'", "'b'"), {"picked"}, False),
        (("dbt_packages/tools/macros/w.sql", "select 1", "select 2"), {"picked"}, True),
        (("macros/s.sql", "'eggs'", "'breed'"), {"filled"}, False),
        (("macros/s.sql", "'id', ", ""), {"filled"}, True),
    ],
    ids=["other variable", "its variable", "rendered", "unrendered", "filled", "not filled"],
)
def test_a_gap_blocks_only_if_what_is_behind_it_may_differ(compare, edit, expected, is_blocked):
    found = compare(*edit, FARM | TOOLS | STAGING)
    assert ({edit.dataset for edit in found.edits}, blocks(found)) == (expected, is_blocked)


def test_a_column_that_a_macro_would_fill_is_not_missing(compare):
    files = edited(FARM | TOOLS | STAGING, "models/filled.sql", "'scored'", "'grown'") | {
        "models/grown.sql": "{{ config(materialized='incremental') }} select 1 as id, 2 as eggs"
    }
    assert "fails" not in harmed(compare("macros/s.sql", "'eggs'", "'breed'", files)).values()


def test_a_table_that_is_looked_for_is_first_taken_to_exist(compare):
    sql = """{% if load_relation(ref('hens')) is not none %} select id from {{ ref('hens') }}
{% else %} select null as id {% endif %}"""
    tests = {"models/m.yml": "models: [{name: held, columns: [{name: id, tests: [not_null]}]}]"}
    found = compare("models/held.sql", None, sql, FARM | tests)
    assert "fails" not in harmed(found).values()


def committed(files):
    write(Path(), files | {".gitignore": "dbt_packages/\nprofiles.yml\n"})
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Start")):
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def test_a_revision_has_its_seeds_and_the_profile_and_packages_that_git_ignores(catalog):
    profile = {"profiles.yml": "p: {outputs: {dev: {type: postgres, dbname: d, schema: s}}}"}
    committed(edited(FARM | TOOLS | profile, "dbt_project.yml", "vars", "profile: p\nvars"))
    assert not catalog.impact_of_diff("HEAD", ".").edits
    Path("seeds/hens.csv").write_text("id,eggs,breed\n1,8,a\n")
    found = catalog.impact_of_diff("HEAD", ".")
    assert {edit.dataset for edit in found.edits} == {"d.s.hens"}
    assert "models/double.sql" not in {gap.where for gap in found.unchecked}


def test_a_package_at_another_version_is_not_taken_for_the_old_one(catalog):
    committed(FARM | TOOLS)
    Path("packages.yml").write_text(TOOLS["packages.yml"].replace("1.0.0", "2.0.0"))
    assert harmed(catalog.impact_of_diff("HEAD", ".")).keys() == {"double"}


def test_a_local_package_is_read_at_the_revision_too(catalog):
    files = edited(FARM | TOOLS, "packages.yml", None, "packages: [{local: ../tools}]")
    committed(
        {
            name.removeprefix("dbt_packages/") if "tools/" in name else f"farm/{name}": text
            for name, text in files.items()
        }
    )
    write(Path(), {"tools/macros/m.sql": "{% macro twice(n) %}3 * {{ n }}{% endmacro %}"})
    assert edits(catalog.impact_of_diff("HEAD", "farm")) == [("double", "expression", "n")]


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
        "select {% if var('a') %} x {% elif var('b') %} y {% else %} x {% endif %} as z",
        "{% macro pick(c) %}{{ c | lower }}{% endmacro %} select {{ pick('Y') }} as z",
    ],
    ids=["loop", "else", "nested", "own macro"],
)
def test_a_column_that_only_rendering_shows(templates, reader):
    found = templates(t=DROPS_Y, v=reader + " from {{ ref('t') }}")
    assert harmed(found) == {"t": "changes", "v": "fails"}


@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (("x + 1", "x + 2"), "expression"),
        (("'fast')", "'fast') > 0"), "rows"),
        (("1", "nope"), "broken"),
    ],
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


@pytest.mark.parametrize(
    "settings", ["model-paths: [a", "model-paths: 3", "- a", "a: !!bool b", "a: !!timestamp b"]
)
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
    assert harmed(found) == {"t": "changes", "v": "may_change", "w": "may_change"}
    assert "models/v.sql" in {gap.where for gap in found.unchecked}
    assert "models/apart.sql" not in {gap.where for gap in found.unchecked}
    gate = ("impact", "--diff", "old", "new", "--fail-on")
    assert "models/v.sql" in command.run(*gate, "changes", status=1).stdout
    assert "`models/v.sql`" in command.run(*gate, "fails", "--markdown").stdout


def test_an_edit_changes_what_an_unchanged_star_means(templates):
    found = templates(
        t=("select x, y from raw", "select y, x from raw"),
        v="select * from {{ ref('t') }}",
        w="select * from {{ ref('v') }} union all select 1, 2",
        last="select x from {{ ref('w') }}",
    )
    assert harmed(found)["last"] != "unaffected"
