"""What lies behind SQL that is not shown to run is never cleared."""

import pytest

from downriver.sources.dbt.lookups import Lookups
from downriver.sources.dbt.macros import Code, Macros
from tests.changes.test_dbt import write
from tests.changes.test_diffs import harmed
from tests.changes.test_uncompiled import blocks, edited

MILL = {
    "dbt_project.yml": "name: mill",
    "seeds/sacks.csv": "id,kilos\n1,7\n",
    "models/copied.sql": "select {{ unknown_columns(ref('sacks')) }} from {{ ref('sacks') }}",
    "models/passed.sql": "select * from {{ ref('copied') }}",
    "models/weighed.sql": "select kilos from {{ ref('passed') }}",
    "models/staged.sql": "select 1 as id",
    "models/inner.sql": "{{ config(materialized='ephemeral') }} select id from {{ ref('staged') }}",
    "models/outer.sql": "select id, 1 as one from {{ ref('inner') }}",
    "models/last.sql": "select one from {{ ref('outer') }}",
}
PEOPLE = {
    "joined.sql": "SELECT u.id, u.name AS who, r.title FROM users u JOIN repos r ON r.id = u.id",
    "mails.sql": "SELECT mail FROM users",
    "ids.sql": "SELECT id FROM joined",
}
LOOK = "adapter.get_columns_in_relation(this)"


@pytest.fixture
def compare(catalog, tmp_path):
    def compared(files, *edit):
        write(tmp_path / "old", files), write(tmp_path / "new", edited(files, *edit))
        return catalog.impact_of_diff("old", "new")

    return compared


@pytest.mark.parametrize(("column", "is_blocked"), [("kilos", True), ("id", False)])
def test_a_seeds_column_is_followed_through_a_macro_that_is_not_read(compare, column, is_blocked):
    assert blocks(compare(MILL, "seeds/sacks.csv", column, "other")) is is_blocked


def test_what_lies_behind_a_disabled_model_is_not_cleared(compare):
    found = compare(MILL, "models/staged.sql", "select", "{{ config(enabled=false) }} select")
    assert harmed(found) == {"staged": "changes", "outer": "fails", "last": "fails"}
    assert {e.what[:18] for e in found.edits if e.kind == "broken"} == {"cannot be compiled"}


@pytest.mark.parametrize(("column", "outcome"), [("title", "may_change"), ("mail", None)])
def test_only_a_name_that_was_read_from_the_same_table_is_known_to_exist(compare, column, outcome):
    assert harmed(compare(PEOPLE, "joined.sql", "u.name", f"u.{column}")).get("ids") == outcome


@pytest.mark.parametrize(
    ("template", "is_open"),
    [
        ("select {{ ? }} from t", True),
        ("{{ ? }}", True),
        ("{% set c = ? %} select a {% if 'b' in c %}, b {% endif %} from t", True),
        ("{% if ? %} select a from t {% else %} select b from t {% endif %}", True),
        ("with x as (select {{ ? }} from t), y as (select x.*, 1 as n from x) from y", True),
        ("with x as ({{ ? }}), y as (select a from t) select * from y join x using (a)", True),
        ("select * except (a) from (select {{ ? }} from t)", True),
        ("select a is distinct from b, {{ ? }} from t", True),
        ("select a {{ ? }} from (t", True),
        (
            "with x as (select {{ ? }} from t), y as (select a * b as c from x) select * from y",
            False,
        ),
        ("select * from t where a > {{ ? }}", False),
        ("select max({{ ? }}) as a, '{{ ? }}' as b from t -- {{ ? }}", False),
        ("{% set c = ? %} select a {% if var('b') %}, b {% endif %} from t where {{ c }}", False),
        ("{% call statement('s') %} select {{ ? }} {% endcall %} select a from t", False),
    ],
)
def test_whether_a_look_up_lists_the_columns(template, is_open):
    lookups = Lookups(Code(template.replace("?", LOOK)), Macros({}, "duckdb"))
    assert lookups.decide_columns() is is_open
