"""Models of an uncompiled project whose `ref` is inside a macro."""

from tests.changes.test_diffs import harmed

MODELS = {
    "v": "{{ simulate('t') }}",
    "w": "{{ simulate('v') }}",
    "last": "select x from {{ ref('w') }}",
    "apart": "{{ simulate('raw') }}",
}


def test_a_table_whose_name_is_given_to_a_macro_may_be_read(catalog, tmp_path):
    for version, limit in {"old": 7, "new": 6}.items():
        (tmp_path / version / "models").mkdir(parents=True)
        (tmp_path / version / "dbt_project.yml").write_text("name: shop")
        for name, sql in (MODELS | {"t": f"select x from raw where x < {limit}"}).items():
            (tmp_path / version / "models" / f"{name}.sql").write_text(sql)
    found = catalog.impact_of_diff(tmp_path / "old", tmp_path / "new")
    assert harmed(found) == dict.fromkeys(["v", "w", "last"], "may_change")
    assert {"models/v.sql", "models/w.sql"} <= {gap.where for gap in found.unchecked}
