"""The gate's verdicts on a dbt project, beside what dbt itself then did."""

import json
import shutil

import duckdb
import pytest

import downriver
from tests.changes.dbt.conftest import CASES

EXPECTED = {part: outcome for case in CASES.values() for part, outcome in case.expected.items()}
BROKE = ("error", "fail")


def compare(tmp_path_factory, before, after):
    with downriver.open(tmp_path_factory.mktemp("store") / "store.db") as catalog:
        return catalog.impact_of_diff(before / "manifest.json", after / "manifest.json")


@pytest.fixture(scope="module")
def found(lab, tmp_path_factory):
    return compare(tmp_path_factory, lab.before / "built", lab.after / "target")


@pytest.fixture(scope="module")
def manifest(lab):
    return json.loads((lab.after / "target/manifest.json").read_text())


@pytest.fixture(scope="module")
def names(manifest):
    """The name of each node's asset, by the node's id."""
    nodes = manifest["nodes"]
    tests = {key: f"lab.test:{node['name']}" for key, node in nodes.items() if key[:5] == "test."}
    units = {key: "lab.unit_test:" + "_".join(key.split(".")[2:]) for key in manifest["unit_tests"]}
    built = (key for key in nodes if not key.startswith("operation."))
    return {key: f"lab.main.{nodes[key]['alias']}" for key in built} | tests | units


def outcomes(found):
    return {asset.name: asset.outcome for asset in found.assets}


def failing(found):
    return {asset.name for asset in found.assets if asset.outcome == "fails"}


def blocked_files(found):
    return {gap.where for gap in found.unchecked if gap.blocking}


@pytest.mark.parametrize("part", EXPECTED)
def test_a_case(found, part):
    tables = [asset for asset in found.assets if asset.name.endswith(part)]
    others = [asset for asset in found.assets if part in asset.name and asset.kind != "table"]
    match EXPECTED[part]:
        case "quiet":
            assert not tables
            assert not [edit for edit in found.edits if edit.dataset.endswith(part)]
        case "unchecked":
            assert f"models/{part}" in blocked_files(found)
        case outcome:
            assert [asset.outcome for asset in tables or others] == [outcome]


def test_just_what_dbt_fails_is_said_to_fail(lab, found, names):
    assert set(lab.results(lab.before).values()) == {"success", "pass", "no-op"}
    broke = {names[key] for key, status in lab.results(lab.after).items() if status in BROKE}
    skipped = {names[key] for key, status in lab.results(lab.after).items() if status == "skipped"}
    said = {a.name for a in found.assets if a.outcome == "fails" and a.kind != "metric"}
    # Python is not read, so this one blocks as unchecked.
    assert said - skipped == broke - {"lab.main.python_reader"}
    assert "unaffected" not in {outcomes(found).get(name, "unaffected") for name in skipped}


def test_no_table_that_dbt_changed_is_cleared(lab, found):
    def contents(folder):
        with duckdb.connect(shutil.copy(folder / "lab.duckdb", folder / "built")) as database:
            for (name,) in database.execute("show tables").fetchall():
                try:
                    table = database.sql(f"from {name}").distinct()
                    yield name, (table.columns, sorted(map(str, table.fetchall())))
                except duckdb.Error:
                    yield name, None

    before, after = dict(contents(lab.before)), dict(contents(lab.after))
    changed = {name for name in after if before.get(name) != after[name]}
    cleared = {
        n for n in changed if outcomes(found).get(f"lab.main.{n}", "unaffected") == "unaffected"
    }
    assert len(changed) > 40
    assert cleared == {"clock_a", "clock_held"}


def test_the_selector_picks_what_is_affected_and_no_other_table(lab, found, names):
    listed = lab.dbt(lab.after, "parsed", "ls", "--output", "json", "--select", found.selector)
    keys = {json.loads(line)["unique_id"] for line in listed} & names.keys()
    selected = {names[key] for key in keys}
    edited = {edit.dataset for edit in found.edits}
    affected = {
        asset.name
        for asset in found.assets
        if asset.name in edited or (asset.outcome != "unaffected" and "skipped" not in asset.why)
    } & set(names.values())
    assert affected <= selected
    ephemeral = {"lab.main.inlined_e", "lab.main.generated_e"}
    assert all(":" in name for name in selected - affected - ephemeral)
    assert {"lost_a+", "versions_a.v2+", "looked_up_a+"} <= set(found.selector.split())


def test_an_edited_ephemeral_model_is_named_where_it_is_included(found):
    (why,) = [asset.why for asset in found.assets if asset.name.endswith("inlined_reader")]
    assert why.endswith("(it includes the edited inlined_e)")


def test_a_hidden_variable_is_unchecked_where_only_the_manifests_are_at_hand(lab, tmp_path_factory):
    alone = tmp_path_factory.mktemp("alone")
    shutil.copy(lab.before / "built/manifest.json", alone)
    found = compare(tmp_path_factory, alone, lab.before / "built")
    (gap,) = found.unchecked
    assert "lab.main.hidden_branched and lab.main.hidden_hooked" in gap.reason
    assert not (gap.blocking or found.edits)


def test_of_the_projects_hooks_only_one_that_may_alter_a_model_blocks(found):
    hooks = [edit.dataset for edit in found.edits if "on-run" in edit.dataset]
    assert hooks == ["lab.operation:lab-on-run-start-0"]
    assert [gap.blocking for gap in found.unchecked if "on-run-start" in gap.reason] == [True]


def test_another_target_with_an_empty_schema_is_no_edit(lab, tmp_path_factory):
    found = compare(tmp_path_factory, lab.before / "built", lab.before / "ci")
    assert (found.edits, found.assets, found.unchecked, found.selector) == ((), (), (), None)


@pytest.mark.parametrize("artifacts", ["parsed", "ci"])
def test_a_manifest_that_shows_less_hides_no_edit(lab, found, tmp_path_factory, artifacts):
    lesser = compare(tmp_path_factory, lab.before / "built", lab.after / artifacts)
    said = outcomes(lesser)
    harmed = {a.name for a in found.assets if a.outcome != "unaffected" and "skip" not in a.why}
    assert [name for name in harmed if said.get(name, "unaffected") == "unaffected"] == []
    assert failing(lesser) <= failing(found)


@pytest.mark.parametrize(
    ("column", "broken"),
    [
        ("tested_a.dock", "lab.test:not_null_tested_a_dock"),
        ("options_a.dock", "lab.test:options_singular"),
        ("snapshots_a.changed_at", "lab.keys:snapshots_timed"),
        ("contracts_renamed.id", "lab.contract:contracts_renamed"),
        ("metrics_a.tip", "lab.metric:metrics_tips"),
    ],
)
def test_the_stored_graph_knows_what_a_drop_would_break(stored, column, broken):
    dataset, _, name = column.partition(".")
    found = stored.impact({"kind": "drop", "dataset": dataset, "column": name})
    assert outcomes(found)[broken] == "fails"
    assert "lab.test:unique_tested_a_id" not in {a.name for a in found.assets if a.reachable}
    assert not blocked_files(found)


def test_a_store_that_has_the_old_tests_does_not_alter_the_verdicts(lab, stored, found):
    again = stored.impact_of_diff(lab.before / "built", lab.after / "target")
    assert failing(again) - {"lab"} == failing(found)
    assert blocked_files(again) == blocked_files(found)


@pytest.fixture(scope="module")
def stored(lab, tmp_path_factory):
    with downriver.open(tmp_path_factory.mktemp("store") / "store.db") as catalog:
        catalog.ingest(lab.before / "built")
        yield catalog
