"""What CI compiles: against an empty schema, or only the models that it builds."""

import json
import os
import re
import shutil

import pytest

from tests.changes.test_diffs import edits, harmed
from tests.changes.test_uncompiled import blocks
from tests.sources.dbt.artifacts import manifest, target

STAGED = ("filled_source", "filled_kept", "filled_widened", "filled_inlined", "filled_above")


@pytest.fixture
def in_empty_schema(lab, catalog, tmp_path):
    """Compares some models of the case `filled`, as compiled for production and then for CI."""

    def compare(*names):
        for side, path in (("old", lab.before / "built"), ("new", lab.after / "ci")):
            artifact = json.loads((path / "manifest.json").read_text())
            nodes = {k: n for k, n in artifact["nodes"].items() if any(x in k for x in names)}
            kept = {"nodes": nodes} | {key: artifact[key] for key in ("metadata", "macros")}
            (tmp_path / f"{side}.json").write_text(json.dumps(kept))
        return catalog.impact_of_diff(tmp_path / "old.json", tmp_path / "new.json")

    return compare


def test_the_nulls_of_an_empty_schema_are_no_edit(in_empty_schema):
    found = in_empty_schema(*STAGED)
    assert sorted(edits(found)) == [
        ("lab.main.filled_above", "added", "one"),
        ("lab.main.filled_widened", "added", "one"),
    ]
    assert set(harmed(found)) == {"lab.main.filled_above", "lab.main.filled_widened"}


@pytest.mark.parametrize("name", ["filled_swapped", "filled_chosen", "filled_fresh"])
def test_an_edit_that_those_nulls_hide_neither_passes_unseen_nor_blocks(in_empty_schema, name):
    found = in_empty_schema("filled_source", name)
    assert harmed(found)[f"lab.main.{name}"] in ("changes", "may_change")
    assert not blocks(found)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("select a_id", "select a_id, 1 as one"), [("added", "one")]),
        ((", 2 as two", ", 3 as two"), [("expression", "two")]),
        (('"fee", ', ""), None),
        (("'a_'", "'b_'"), None),
    ],
    ids=["outside", "beside", "quoted by hand", "option"],
)
def test_a_star_that_found_no_columns_lists_those_that_it_did(catalog, edit, expected):
    call = "{{ star(ref('t'), prefix='a_') }}"
    code = f'with s as (select "fee", {call}, 2 as two from t) select a_id, two from s'
    macro = {"macro_sql": "{% macro star(r, prefix) %}{{ adapter.get_columns_in_relation(r) }}"}

    def compiled(day, code, listed):
        artifact = manifest(day) | {"macros": {"macro.desk.star": macro}}
        sql = re.sub(r"\{\{.*\}\}", listed, code)
        artifact["nodes"]["model.desk.a"] |= {"raw_code": code, "compiled_code": sql}
        return target(str(day), artifact)

    code = code if expected else code.replace("a_id, two", "*")
    found = catalog.impact_of_diff(
        compiled(1, code, '"id" as "a_id", "tip" as "a_tip"'),
        compiled(2, code.replace(*edit), "*\n/* No columns were returned. Maybe later. */"),
    )
    said = [(one.kind, one.column) for one in found.edits if one.kind != "cosmetic"]
    assert said == expected if expected else said
    assert not blocks(found)


@pytest.fixture
def slim(lab, catalog, tmp_path):
    """Gives the edits between production and a build of the same code that compiled one model."""
    built, project = lab.before / "built", tmp_path / "project"
    (path := project / "slim/manifest.json").parent.mkdir(parents=True)
    shutil.copy2(lab.before / "dbt_project.yml", project)
    shutil.copytree(built, tmp_path / "prod", ignore=shutil.ignore_patterns("compiled", "run"))
    artifact = json.loads((built / "manifest.json").read_text())
    nodes = {key: n for key, n in artifact["nodes"].items() if n["name"].startswith("clock_")}
    artifact = {"metadata": artifact["metadata"], "nodes": nodes}
    (tmp_path / "prod/manifest.json").write_text(json.dumps(artifact))
    nodes["model.lab.clock_held"]["compiled_code"] = None
    path.write_text(json.dumps(artifact))

    def compare(**arguments):
        results = json.loads((built / "run_results.json").read_text())
        results["args"] |= {"project_dir": str(project.resolve())} | arguments
        path.with_name("run_results.json").write_text(json.dumps(results))
        return [e.dataset for e in catalog.impact_of_diff(tmp_path / "prod", path).edits]

    return compare


DOUBTED = ["lab.main.clock_held"]


def test_what_is_not_compiled_is_no_edit_if_the_variables_are_the_same(slim, lab, tmp_path):
    assert slim() == []
    assert slim(vars={"now": 1}) == DOUBTED
    assert slim(project_dir="elsewhere") == DOUBTED
    for version, expected in ((lab.before, []), (lab.after, DOUBTED)):
        shutil.copy(version / "built/partial_parse.msgpack", tmp_path / "project/slim")
        assert slim(project_dir="elsewhere") == expected


@pytest.mark.parametrize("cause", ["edited", "written since", "damaged cache"])
def test_variables_that_are_not_shown_to_be_the_same_leave_a_doubt(slim, tmp_path, cause):
    settings = tmp_path / "project/dbt_project.yml"
    if cause == "damaged cache":
        (tmp_path / "prod/partial_parse.msgpack").write_bytes(b"\xc1")
    else:
        settings.write_text(settings.read_text() + "# more" * (cause == "edited"))
    if cause == "edited":
        os.utime(settings, (0, 0))
    assert slim() == DOUBTED
