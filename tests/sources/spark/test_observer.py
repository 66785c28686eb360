"""Switching the log on, through Spark's real start-up script but with no JVM."""

import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import pytest

from downriver.model.names import Name
from downriver.plugins.sources import ReadOptions
from downriver.sources.spark.watch import SparkObserver
from downriver.sources.watch.observer import Observed, Watched
from tests.sources.spark.logs import application, application_end, copy, execution, saved, scan

LOADER = Path(find_spec("pyspark").origin).parent / "bin/load-spark-env.sh"
LAUNCHER = f'. "{LOADER}"; printf "%s\\n" "$SPARK_CONF_DIR" "$SPARK_SUBMIT_OPTS" "$MOTTO"'
SWITCHED_ON = "-Dspark.eventLog.enabled=true"


@pytest.fixture
def watched(tmp_path):
    for folder in ("it's-scratch", "home/conf"):
        (tmp_path / folder).mkdir(parents=True)
    scratch = tmp_path / "it's-scratch"
    return Watched(
        ["job"], Name("watch", "job"), "run-1", datetime.now(UTC), scratch, ReadOptions()
    )


def launch(watched, *arguments, **variables):
    """Gives Spark's settings folder, its JVM's options, and a variable of the user's."""
    home = str(watched.scratch.parent / "home")
    environment = {"PATH": os.environ["PATH"], "SPARK_HOME": home, **variables}
    environment |= SparkObserver().prepare(watched, environment)
    line = [
        "bash",
        "-c",
        LAUNCHER,
        "spark-class",
        "org.apache.spark.deploy.SparkSubmit",
        *arguments,
    ]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout.split("\n")[:3]


def log_of(run_id, *executions):
    start = application()
    start[1]["System Properties"] = {"downriver.watch": run_id}
    return [*start, *(event for events in executions for event in events), *application_end()]


def test_a_job_without_spark_leaves_nothing(watched):
    SparkObserver().prepare(watched, {})
    assert SparkObserver().collect(watched) == Observed()


def test_a_hook_that_spark_would_skip_is_not_set(watched, tmp_path):
    assert SparkObserver().prepare(watched, {"SPARK_ENV_LOADED": "1"}) == {}
    assert SparkObserver().prepare(replace(watched, scratch=tmp_path / "a b"), {}) == {}


@pytest.mark.parametrize("is_stated", [False, True])
def test_the_users_folder_and_options_stay(watched, tmp_path, is_stated):
    folder = tmp_path / ("own conf" if is_stated else "home/conf")
    folder.mkdir(exist_ok=True)
    (folder / "spark-env.sh").write_text("MOTTO=kept\n")
    variables = {"SPARK_CONF_DIR": str(folder)} if is_stated else {}
    seen, options, motto = launch(watched, "job.py", SPARK_SUBMIT_OPTS="-Dmine=1", **variables)
    assert (seen, motto) == (str(folder), "kept")
    assert SWITCHED_ON in options
    assert options.endswith(" -Dmine=1")
    assert "maxToStringFields" not in options


def test_the_users_own_log_is_left_to_them_and_only_this_runs_is_read(watched, tmp_path):
    logs = tmp_path / "their logs"
    settings = f"spark.eventLog.enabled = true\nspark.eventLog.dir {logs.as_uri()}\n"
    (tmp_path / "home/conf/spark-defaults.conf").write_text(settings)
    assert "eventLog" not in launch(watched, "job.py")[1]
    peek = execution(scan("file:/peeked", "a#1"), 1)
    saved(logs / "app-1", log_of("run-1", execution(copy()), peek))
    saved(logs / "app-2", log_of("another", execution(copy(target="file:/theirs"))))
    observed = SparkObserver().collect(watched)
    [output] = observed.outputs
    assert output["name"] == "/out"
    assert [source["name"] for source in observed.inputs] == ["/in", "/peeked"]
    assert [source["name"] for source in output["facets"]["lineage"]["inputs"]] == ["/in"]
    assert observed.behaviour.metrics["task_cpu_seconds"] == 1


@pytest.mark.parametrize(
    ("arguments", "gap"),
    [
        ("--deploy-mode cluster job.py", "ran on the cluster"),
        ("--verbose --conf=spark.eventLog.enabled=false job.py", "keep Spark's event log off"),
        ("--conf spark.eventLog.dir=/missing job.py", "keep Spark's event log off"),
        ("--properties-file remote.conf job.py", "went to hdfs"),
    ],
)
def test_a_launch_that_cannot_be_watched_is_left_alone(watched, tmp_path, arguments, gap):
    (tmp_path / "remote.conf").write_text(
        "spark.eventLog.enabled=true\nspark.eventLog.dir=hdfs:///l"
    )
    assert launch(watched, *arguments.split())[1].strip() == ""
    [said] = SparkObserver().collect(watched).gaps
    assert gap in said


def test_the_applications_own_arguments_are_not_sparks(watched):
    assert SWITCHED_ON in launch(watched, "job.py", "--deploy-mode", "cluster")[1]
    assert "no event log of it was found" in SparkObserver().collect(watched).gaps[0]
