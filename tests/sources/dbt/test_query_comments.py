"""dbt's other targets, as query logs and histories show them."""

import json

import pytest

from downriver.sources.dbt.targets import LoggedTargets


def built_by(target):
    comment = json.dumps({"app": "dbt", "profile_name": "shop", "target_name": target})
    return f"/* {comment} */ CREATE TABLE {target}.b AS SELECT x FROM raw.a"


@pytest.mark.parametrize(
    ("seen", "setting", "kept"),
    [
        (["ci", "prod", "dev", "default"], None, ["prod", "default"]),
        (["dev"], None, ["dev"]),
        (["dev", "staging"], ["staging"], ["staging"]),
    ],
)
def test_which_targets_are_kept(seen, setting, kept):
    targets = LoggedTargets(setting)

    assert [name for name in seen if not targets.why_left_out(built_by(name))] == kept


def log_line(number, sql):
    return f"2026-03-01 02:00:0{number} UTC [1] dbt@shop LOG:  duration: 1 ms  statement: {sql}"


def history_line(number, sql):
    time = f"2026-03-01 02:00:0{number}"
    return json.dumps({"query_id": str(number), "query_text": sql, "start_time": time})


@pytest.mark.parametrize("line", [log_line, history_line])
def test_other_targets_stay_out_of_the_graph_with_one_notice(catalog, tmp_path, line):
    file = tmp_path / "queries"
    targets = enumerate(["prod", "dev", "dev"])
    file.write_text("".join(line(number, built_by(name)) + "\n" for number, name in targets))

    report = catalog.ingest(file)

    assert (report.accepted, len(catalog.lineage().edges)) == (1, 1)
    assert sum("'dev'" in notice.reason for notice in report.notices) == 1
