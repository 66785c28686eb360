"""Pairs of manifests that differ in one way, each made from a real one."""

import json
import shutil

import pytest

from downriver.impact.diff.contracts import is_same_type
from downriver.sources.dbt.files import seed_columns, stale_file

KEPT = ("clock_", "seeds_b", "seeds_sum", "tested_a")


@pytest.fixture
def compare(lab, catalog, tmp_path):
    """Compares a few nodes of the real manifest, as two functions leave them."""
    real = json.loads((lab.before / "built/manifest.json").read_text())
    nodes = {key: n for key, n in real["nodes"].items() if n["name"].startswith(KEPT)}
    text = json.dumps({"metadata": real["metadata"], "nodes": nodes, "macros": {}})

    def compare(after, before=lambda _: None):
        for name, edit in (("old", before), ("new", after)):
            edit(manifest := json.loads(text))
            (tmp_path / f"{name}.json").write_text(json.dumps(manifest))
        return catalog.impact_of_diff(tmp_path / "old.json", tmp_path / "new.json")

    return compare


def move(manifest, only=""):
    for node in (n for n in manifest["nodes"].values() if n["name"].startswith(only)):
        node["schema"], node["relation_name"] = "x", node["relation_name"].replace("main", "x")
        node["compiled_code"] = node.get("compiled_code", "").replace('"main"', '"x"') or None


def test_a_configured_schema_is_an_edit_even_for_another_target(compare):
    def edit(manifest):
        move(manifest)
        manifest["nodes"]["model.lab.tested_a"]["config"]["schema"] = "x"

    assert [(e.dataset, e.kind) for e in compare(edit).edits] == [("lab.main.tested_a", "renamed")]


@pytest.mark.parametrize(("moved", "edits", "blocks"), [("", 0, True), ("tested_a", 1, False)])
def test_an_edit_of_the_macro_that_names_schemas_is_not_taken_for_a_target(
    compare, moved, edits, blocks
):
    def edit(manifest):
        move(manifest, moved)
        manifest["macros"]["macro.lab.generate_schema_name"] = {"macro_sql": "x"}

    found = compare(edit)
    assert (len(found.edits), any(gap.blocking for gap in found.unchecked)) == (edits, blocks)


def test_what_another_version_of_dbt_writes_is_no_edit(compare):
    def edit(manifest):
        for node in manifest["nodes"].values():
            node["config"] |= {"novelty": None, "lookback": 1, "event_time": None}
            node |= {"constraints": None, "columns": None, "unrendered_config": None}

    found = compare(edit)
    assert (found.edits, found.unchecked) == ((), ())


@pytest.mark.parametrize(("uncompiled", "edits"), [("clock_held", 0), ("", 2)])
def test_a_variable_that_neither_manifest_shows_is_never_passed_over(compare, uncompiled, edits):
    def edit(manifest):
        for node in (n for n in manifest["nodes"].values() if n["name"].startswith(uncompiled)):
            node["compiled_code"] = None

    found = compare(edit, edit)
    assert len(found.edits) == edits
    assert any("lab.main.clock_held" in gap.reason for gap in found.unchecked)


def test_a_large_seed_that_is_not_at_hand_is_unchecked(compare):
    def enlarge(manifest):
        seed = manifest["nodes"]["seed.lab.seeds_b"]
        seed |= {"checksum": {"name": "path", "checksum": "seeds/b.csv"}, "root_path": None}

    [gap] = compare(enlarge, enlarge).unchecked
    assert (gap.where, gap.blocking) == ("seeds/seeds_b.csv", False)


@pytest.mark.parametrize(
    ("code", "old", "new", "is_edit"),
    [
        ("run_started_at", "2020-02-27", "2020-03-07", False),
        ("run_started_at", "20200227", "20200307", False),
        ("run_started_at", "2020-02-27", "2020-01-01", True),
        ("1", "2020-02-27", "2020-03-07", True),
        ("1", "2020-03-01T21:00:05+09:00", "2020-03-10T21:00:07+09:00", False),
    ],
)
def test_a_date_is_no_edit_if_it_moves_with_the_clock(compare, code, old, new, is_edit):
    def compiled(time, value):
        def edit(manifest):
            manifest["metadata"]["generated_at"] = time
            manifest["nodes"]["model.lab.clock_a"] |= {
                "raw_code": f"select '{{{{ f(var('x'), {code}) }}}}' as day",
                "compiled_code": f"select '{value}' as day",
            }

        return edit

    found = compare(compiled("2020-03-10T12:00:00Z", new), compiled("2020-03-01T12:00:00Z", old))
    assert bool(found.edits) == is_edit


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("models/tested_a.sql", "select 2"),
        ("models/tested_a.sql", None),
        ("models/fresh.sql", "select 2"),
        ("models/tested.yml", "models: []"),
        ("macros/unseen.sql", ""),
        ("seeds/seeds_b.csv", "id\n9"),
        ("dbt_project.yml", "name: lab"),
    ],
)
def test_a_manifest_is_stale_once_a_file_differs(lab, tmp_path, file, text):
    left_out = shutil.ignore_patterns("*.duckdb", "built", "parsed", "compiled", "logs")
    project = shutil.copytree(lab.after, tmp_path / "copy", ignore=left_out)
    assert stale_file(project, project / "target/manifest.json") is None
    (project / file).unlink() if text is None else (project / file).write_text(text)
    assert stale_file(project, project / "target/manifest.json") == file


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (b'\xef\xbb\xbfid, name,"a,b"\r\n1,2,3', ["id", "name", "a,b"]),
        (b"id,,x\n", []),
        (b"id,id\n", []),
        ("id,é".encode("utf-16"), []),
        (b"", []),
    ],
    ids=["excel", "unnamed", "repeated", "utf-16", "empty"],
)
def test_a_seeds_columns_are_right_or_unknown(tmp_path, content, columns):
    (tmp_path / "seed.csv").write_bytes(content)
    assert seed_columns(tmp_path / "seed.csv", None) == columns


@pytest.mark.parametrize(
    ("dialect", "one", "other", "is_same"),
    [
        ("duckdb", "string", "varchar(9)", True),
        ("duckdb", "decimal(9, 2)", "decimal(18, 2)", False),
        ("postgres", "int4", "integer", True),
        ("postgres", "int", "bigint", False),
        ("snowflake", "int", "number(38, 0)", None),
        ("snowflake", "int", "text", False),
        ("bigquery", "int64", "no such type", None),
    ],
)
def test_types_differ_only_where_the_adapter_would_say_so(dialect, one, other, is_same):
    assert is_same_type(one, other, dialect) is is_same
