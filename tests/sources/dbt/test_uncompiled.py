"""Reading a project from its templates, against what dbt itself compiles of it."""

import json
import re
import shutil

import duckdb
import pytest

from downriver.model.errors import InputError
from downriver.sources.dbt.formats import Manifest, decode
from downriver.sources.dbt.uncompiled.compiler import compiler_of
from downriver.sources.dbt.uncompiled.manifest import UncompiledProject
from tests.changes.test_dbt import write
from tests.sources.dbt.conftest import run_dbt

ZOO = {
    "dbt_project.yml": """
name: zoo
profile: zoo
flags: {send_anonymous_usage_stats: false}
vars:
  heavy: 100
  kinds: [cat, owl]
  keeper_table: "{{ ref('keepers') }}"
  tools: {unit: lb}
dispatch: [{macro_namespace: tools, search_order: [zoo, tools]}]
on-run-end: ["select {{ var('heavy') }}"]
models:
  +tags: [all]
  zoo:
    marts: {+schema: marts, +materialized: table, +tags: mart, +meta: {a: 1}}
    old: {+enabled: "{{ (var('heavy', 1) > 5) | as_bool }}"}
  tools: {+alias: conversions}
""",
    "profiles.yml": """
zoo:
  target: "{{ env_var('ZOO_TARGET', 'live') }}"
  outputs:
    other: {type: postgres, dbname: d, schema: s, password: hunter2}
    live: {type: duckdb, path: zoo.duckdb}
""",
    "packages.yml": "packages: [{local: dbt_packages/tools}]",
    ".dbtignore": "# Not yet\ndrafts/\n*_wip.sql\n!kept_wip.sql\n",
    "dbt_packages/tools/dbt_project.yml": "{name: tools, vars: {unit: kg, scale: 2}}",
    "dbt_packages/tools/models/units.sql": "select '{{ var('unit') }}' as u, {{ var('scale') }} n",
    "dbt_packages/tools/macros/tools.sql": """
{% macro label(c) %}{{ return(adapter.dispatch('label', 'tools')(c)) }}{% endmacro %}
{% macro default__label(c) %}lower({{ c }}){% endmacro %}
{% macro _checked(r) %}{% if r is not mapping or r.get('metadata').type is not string %}
{{ exceptions.raise_compiler_error('no relation') }}{% endif %}{% endmacro %}
{% macro every(r) %}{% do tools._checked(r) %}select * from {{ r }}{% endmacro %}
{% test above(model, column_name, least=0) %}
select * from {{ model }} where {{ column_name }} <= {{ least }}{% endtest %}""",
    "macros/zoo.sql": """Text between macros is not read.
{# {% macro commented() %} #}
{% macro duckdb__label(c) %}upper({{ c }}){% endmacro %}
{% macro generate_schema_name(custom, node) -%}
  {{ (custom or target.schema) ~ ('_h' if node.resource_type == 'snapshot' else '') }}
{%- endmacro %}
{% macro heavy() %}(select * from {{ ref('animals') }} where kg > {{ var('heavy') }}){% endmacro %}
{% macro slug(s) %}{{ return(modules.re.sub('[ -]+', '_', s).lower()) }}{% endmacro %}
{% macro wrapped() %}({{ caller() }}){% endmacro %}
{% macro count_down(n) %}{{ n }}{% if n %} + {{ count_down(n - 1) }}{% endif %}{% endmacro %}""",
    "seeds/keepers.csv": "id,name\n1,Ann\n",
    "models/drafts/broken.sql": "{{ ref('nothing') }}",
    "models/a_wip.sql": "{{ ref('nothing') }}",
    "models/kept_wip.sql": "select 1 as n",
    "models/old/gone.sql": "select * from {{ ref('nothing') }}",
    "models/animals.sql": "select id, kind, kg, keeper from {{ source('raw', 'animals') }}",
    "models/cats.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('animals') }}",
    "models/big_cats.sql": """{{ config(materialized='ephemeral') }}
with c as (select * from {{ ref('cats') }}) select * from c""",
    "models/marts/census.sql": """{{ config(alias='Count', meta={'b': 2}, tags=['x']) }}
-- Both kinds
with b as (select * from {{ ref('big_cats') }})
select {{ tools.label('kind') }} as kind, {{ count_down(2) }} as three
{% for kind in var('kinds') + fromjson('["Sea lion"]') %}
  , count(kind = '{{ kind }}') as {{ adapter.quote(slug(kind)) }}
{% endfor %}, {% call wrapped() %}{{ '%s_%02d' % ('k', 3) }}{% endcall %} as k
, '{{ this.schema }} {{ target.name }} {{ model.name }} {{ env_var('NOT_SET', 'x') }}' as about
from b, {{ heavy() }}, {{ var('keeper_table') }}, ({{ tools.every(ref('tools', 'units')) }})""",
    "models/feeds.sql": """{{ config(materialized='incremental', unique_key='id') }}
select * from {{ source('raw', 'feeds') }}
{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}""",
    "models/pens_v1.sql": "select 1 as id, 2 as size",
    "models/pens.sql": "select 1 as id",
    "models/tours.sql": "select * from {{ ref('pens') }} join {{ ref('pens', v=1) }} using (id)",
    "models/scored.py": """
def model(dbt, session):
    dbt.config(alias="scores")
    return dbt.ref("animals").join(dbt.source("raw", "feeds"), "id")""",
    "models/portable.sql": """{% set day = "date '2020-02-10'" %} select
{{ dbt.dateadd('month', 1, day) }}, {{ dbt.datediff(day, dbt.date(2021, 3, 4), 'month') }},
{{ dbt.date_trunc('month', day) }}, {{ dbt.last_day(day, 'quarter') }}, {{ dbt.hash('1') }},
{{ dbt.split_part("'a-b'", "'-'", 2) }}, {{ dbt.position("'b'", "'ab'") }},
{{ dbt.concat(["'a'", dbt.string_literal('b')]) }}, {{ dbt.right("'abc'", 2) }},
{{ dbt.safe_cast('1', dbt.type_numeric()) }}, {{ dbt.cast('1', type_string()) }},
{{ dbt.listagg('n::text', "'+'", 'order by n desc') }}, {{ dbt.bool_or('n > 2') }},
{{ dbt.listagg('n::text', "'+'", 'order by n', limit_num=2) }}
from (values (1), (2), (3)) t(n)""",
    "snapshots/history.sql": """{% snapshot history %}
{{ config(strategy='check', unique_key='id', check_cols=['kg']) }}
select * from {{ ref('animals') }}
{% endsnapshot %}""",
    "snapshots/more.yml": """
snapshots:
  - name: past_feeds
    relation: source('raw', 'feeds')
    config: {strategy: timestamp, unique_key: id, updated_at: at}""",
    "tests/none_too_light.sql": "select * from {{ ref('animals') }} where kg < 0",
    "tests/of_nothing.sql": "select * from {{ ref('gone') }}",
    "tests/fixtures/two.csv": "id,kg\n1,5\n2,\n",
    "models/zoo.yml": """
sources:
  - name: raw
    schema: "{{ env_var('RAW', 'landing') }}"
    tables:
      - {name: animals, identifier: beasts, columns: [{name: id, tests: [unique]}]}
      - {name: feeds, config: {external_location: "data/{name}.csv"}}
models:
  - name: animals
    config: {contract: {enforced: false}, materialized: table}
    columns:
      - name: kg
        data_type: int
        data_tests:
          - tools.above: {arguments: {least: "{{ var('heavy') }}"}, config: {where: "id > 0"}}
      - name: keeper
        data_tests:
          - relationships: {arguments: {to: "ref('keepers')", field: id}}
          - accepted_values: {arguments: {values: [1, 2]}, config: {severity: warn}}
  - name: pens
    latest_version: 2
    columns: [{name: id, data_tests: [not_null]}, {name: size}]
    versions: [{v: 1}, {v: 2, columns: [{include: all, exclude: [size]}]}]
exposures:
  - {name: board, type: dashboard, owner: {name: Ann}, depends_on: ["ref('census')"]}
unit_tests:
  - name: weighs
    model: animals
    given: [{input: "source('raw', 'animals')", format: csv, fixture: two}]
    expect: {format: csv, rows: "id\\n1\\n2"}
""",
}
SETTINGS = ("materialized", "unique_key", "strategy", "check_cols", "updated_at", "where", "meta")


def squeezed(sql):
    return re.sub(r"\s+", "", sql)


def by_name(nodes):
    """A generic test's key ends in a digest, which need not be dbt's."""
    return {
        key.rpartition(".")[0] if node.get("test_metadata") else key: node
        for key, node in nodes.items()
        if node["config"].get("enabled", True)
    }


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("zoo"), ZOO)
    run_dbt(folder, "compile", "--exclude", "resource_type:unit_test")
    return folder


@pytest.fixture(scope="module")
def both(zoo):
    project = UncompiledProject(zoo)
    assert not project.errors
    compiled = decode((zoo / "target/manifest.json").read_text(), Manifest)
    return by_name(project.manifest().all_nodes), by_name(compiled.all_nodes)


def test_the_nodes_are_those_that_dbt_finds(both):
    def described(node):
        is_table = node["resource_type"] in ("model", "seed", "snapshot", "source")
        parents = node.get("depends_on", {}).get("nodes", [])
        return (
            is_table and (node.get("relation_name"), node["fqn"], list(node["columns"])),
            is_table and sorted(node["config"].get("tags") or ()),
            is_table and {name: node["config"].get(name) or None for name in SETTINGS},
            parents[:1] if node["resource_type"] == "unit_test" else sorted(parents),
            [one["rows"] for one in (*node.get("given", ()), node.get("expect")) if one],
            node.get("attached_node"),
        )

    ours, theirs = ({key: described(node) for key, node in side.items()} for side in both)
    assert ours == theirs


def test_the_sql_is_what_dbt_compiles(both):
    ours, theirs = both
    keys = {key for key, node in ours.items() if node.get("compiled_code")} - {"model.zoo.portable"}
    assert len(keys) == 15
    for key in keys:
        sql = ours[key]["branches"].get("is_incremental()", ours[key]["compiled_code"])
        assert squeezed(sql) == squeezed(theirs[key]["compiled_code"]), key
        assert not ours[key]["unrendered"]


def test_cross_database_macros_give_what_dbts_give(both):
    ours, theirs = (duckdb.sql(side["model.zoo.portable"]["compiled_code"]) for side in both)
    assert (ours.types, ours.fetchall()) == (theirs.types, theirs.fetchall())


def test_a_manifests_model_is_compiled_again_in_its_other_branch(zoo):
    manifest = decode((zoo / "target/manifest.json").read_text(), Manifest)
    found = compiler_of(manifest).compile("model.zoo.feeds")
    assert 'max(id) from "zoo"."main"."feeds"' in found["compiled_code"]
    assert "max" not in found["branches"]["is_incremental()"]


def test_a_manifest_that_is_out_of_date_is_not_compared(zoo, catalog, tmp_path):
    new, manifest = shutil.copytree(zoo, tmp_path / "new"), "target/manifest.json"
    write(new, {"models/kept_wip.sql": "select 2 as n"})
    found = catalog.impact_of_diff(zoo, new)
    assert [(edit.dataset, edit.column) for edit in found.edits] == [("zoo.main.kept_wip", "n")]
    assert "its manifest is older than models/kept_wip.sql" in found.notes[0]
    with pytest.raises(InputError, match="run `dbt compile` again"):
        catalog.impact_of_diff(zoo / manifest, new / manifest)
    shutil.rmtree(new / "target")
    with pytest.raises(InputError, match="new is not compiled, and the other is a manifest"):
        catalog.impact_of_diff(zoo / manifest, new)


def model(tmp_path, sql, **files):
    files = {"dbt_project.yml": "name: p", "models/m.sql": sql} | files
    return UncompiledProject(write(tmp_path, files)).manifest().nodes["model.p.m"]


def test_a_template_cannot_alter_its_node(tmp_path):
    found = model(tmp_path, "{% do model.config.update(materialized='table') %} select 1")
    assert found["config"]["materialized"] == "view"


def test_the_environment_is_never_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    found = model(tmp_path, "select '{{ env_var('TOKEN') }}', {{ env_var('TOKEN', 1) }}")
    assert found["compiled_code"] == "select '{{ env_var(TOKEN) }}', 1"


@pytest.mark.parametrize(
    "profile",
    ["password: hunter2", "password: *hunter2", "password: !hunter2 x", "password: 'hunter2"],
)
def test_a_profiles_credentials_are_neither_kept_nor_shown(tmp_path, profile):
    files = {
        "dbt_project.yml": "{name: p, profile: p}",
        "profiles.yml": f"p:\n outputs:\n  dev:\n   type: postgres\n   {profile}",
        "models/m.sql": "select '{{ target.password }}', '{{ target.type }}'",
    }
    try:
        said = json.dumps(UncompiledProject(write(tmp_path, files)).manifest().nodes)
    except InputError as error:
        said = str(error)
    assert "hunter2" not in said
    assert "'postgres'" in said or "profiles.yml: not as dbt reads it: line 5" in said


@pytest.mark.parametrize(
    "sql",
    [
        "{{ ref._function.__self__ }}",
        "{{ this.__class__.__init__.__globals__ }}",
        "{{ (adapter | attr('_sandbox')).x }}",
        "{{ '{0._sandbox.filters}'.format(target.name) }}",
        "{{ modules.os.system('id') }}",
        "{{ modules.re.match('(a+)+$', 'a' * 99 ~ '!') }}",
        "{{ modules.re.search('a*a*a*a*a*a*a*b', 'a' * 999) }}",
        "{% macro m(n) %}{{ m(n) }}{% endmacro %}{{ m(1) }}",
        "{% for _ in range(99999) %}{{ dbt.hash('x' * 99999) }}{% endfor %}",
        "{% import 'profiles.yml' as p %}",
    ],
)
def test_a_template_reaches_no_python_object_and_is_stopped(tmp_path, sql):
    found = model(tmp_path, sql)
    assert found["unrendered"]
    assert not re.search("0x|<class|downriver", found["compiled_code"] or "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models:\n  - name: m\n   columns: 1", "line 3"),
        ("models: [{columns: []}]", "missing required field `name`"),
        ("models: [{name: m, tests: [{a: 1, b: 2}]}]", "a test of m"),
        ("[" * 100_000, "nest"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "alias",
        ),
    ],
    ids=["syntax", "no name", "test", "depth", "aliases"],
)
def test_yaml_that_cannot_be_read_is_refused_with_its_place(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"^models/m\.yml: .*{cause}"):
        model(tmp_path, "select 1", **{"models/m.yml": text})
