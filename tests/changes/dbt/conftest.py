"""One project that holds every case, really built by dbt before and after its edits."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.sources.dbt.conftest import dbt_program

HERE = Path(__file__).parent
EDIT = re.compile(r"<<(.*?)\|(.*?)>>")
SHARED = {
    "dbt_project.yml": """
name: lab
profile: lab
flags: {send_anonymous_usage_stats: false}
on-run-start: ["set threads = <<1|2>>", "<<analyze|checkpoint>>"]
on-run-end: ["create or replace temp table log as select id from {{ ref('ending_a') }}"]
vars:
  now: "{{ run_started_at }}"
  since: "<<2020-01-01|2020-01-02>>"
  picked: {id: ticket, <<tip|fare>>: paid}
""",
    "profiles.yml": """
lab:
  target: prod
  outputs:
    prod: {type: duckdb, path: lab.duckdb}
    ci: {type: duckdb, path: trial.duckdb, schema: pr_1}
""",
}


class Case(NamedTuple):
    expected: dict[str, str]
    files: dict[str, str]


def read_cases():
    cases = {}
    for text in (HERE / "cases.txt").read_text().split("\n=== ")[1:]:
        name, _, body = text.partition("\n")
        body = re.sub(r"@(\w+)", r"{{ ref('$_\1') }}", body).replace("$", name)
        head, *files = body.split("\n--- ")
        expected = dict(line.rsplit(": ", 1) for line in head.splitlines())
        cases[name] = Case(expected, dict(file.split("\n", 1) for file in files))
    return cases


CASES = read_cases()


def write_version(folder, side):
    files = SHARED | {name: text for case in CASES.values() for name, text in case.files.items()}
    for name, marked in files.items():
        if (text := EDIT.sub(lambda edit: edit[side], marked)).strip():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    return folder


class Lab(NamedTuple):
    before: Path
    after: Path
    dbt: object

    def results(self, folder):
        results = json.loads((folder / "built/run_results.json").read_text())["results"]
        return {result["unique_id"]: result["status"] for result in results}


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Has the artifacts `built` and `ci` of both versions, and `target` and `parsed` of the new."""
    before, after = (write_version(tmp_path_factory.mktemp("lab"), side) for side in (1, 2))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DBT_")}
    with subprocess.Popen(
        [dbt_program().with_name("python"), "-I", HERE / "session.py"],
        env=environment | {"DO_NOT_TRACK": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def dbt(folder, target, *arguments):
            print(json.dumps([str(folder), target, arguments]), file=process.stdin, flush=True)
            error, listed = json.loads(process.stdout.readline())
            assert not error, error
            return listed

        dbt(before, "built", "build")
        dbt(before, "ci", "compile", "--target", "ci")
        for file in before.glob("lab.duckdb*"):
            shutil.copy(file, after)
        dbt(after, "target", "compile")
        dbt(after, "ci", "compile", "--target", "ci")
        shutil.copytree(after / "target", after / "parsed")
        dbt(after, "parsed", "parse")
        shutil.copytree(after / "parsed", after / "built")
        dbt(after, "built", "build")
        yield Lab(before, after, dbt)
