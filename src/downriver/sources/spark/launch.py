"""Decide how one launch of Spark gets its event log, and print the JVM options for that.

Spark's own scripts run this with their arguments, since only they know the settings of a launch
that a job makes. They wait for it, so it imports only the standard library.

The options are system properties, which rank below every setting that a user can make.
"""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

WATCH_PROPERTY = "downriver.watch"
NOTE_SUFFIX = ".launch"
ENABLED = "spark.eventLog.enabled"
FOLDER = "spark.eventLog.dir"
DEPLOY_MODE = "spark.submit.deployMode"
SPARKS_OWN_FOLDER = "/tmp/spark-events"

# Both change only how plans are printed. spark.sql.debug.maxToStringFields is left as it is:
# it also shortens type names, and so changes what DESCRIBE returns.
FULLER_PLANS = {
    "spark.sql.maxMetadataStringLength": "100000",
    "spark.sql.ui.explainMode": "formatted",
}

SWITCHES = {"--verbose", "-v", "--supervise", "--load-spark-defaults", "--help", "-h", "--version"}
PROPERTY = re.compile(r"^[ \t]*(spark\.[\w.]+)[ \t]*[=: \t][ \t]*(.*?)[ \t\r]*$", re.MULTILINE)
SYSTEM_PROPERTY = re.compile(r"-D(spark\.[\w.]+)=(\S+)")
SUBMITS = "org.apache.spark.deploy.SparkSubmit"


def main(scratch: Path, run_id: str, arguments: Sequence[str]) -> None:
    if arguments and arguments[0].startswith("org.") and arguments[0] != SUBMITS:
        return
    options = read_options([word for word in arguments if word != SUBMITS])
    if any(name in ("--version", "--help", "-h", "--kill", "--status") for name, _ in options):
        return
    note, properties = decide(read_settings(options, os.environ), scratch / "logs")
    (scratch / f"{os.getpid()}{NOTE_SUFFIX}").write_text(json.dumps(note))
    if "folder" in note:
        properties |= {**FULLER_PLANS, WATCH_PROPERTY: run_id}
        print(*(f"-D{name}={value}" for name, value in properties.items()))


def decide(settings: Mapping[str, str], own_folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Give a note of the log's `folder`, or else of the `gap`, and the properties to set."""
    is_cluster = settings.get("spark.master") == "yarn-cluster"
    if is_cluster or settings.get(DEPLOY_MODE) == "cluster":
        return {"gap": "Spark's driver ran on the cluster; ingest its event log from there"}, {}
    if settings.get(ENABLED, "").lower() == "true":
        folder = urlsplit(settings.get(FOLDER, SPARKS_OWN_FOLDER))
        if folder.scheme not in ("", "file"):
            return {"gap": f"Spark's event log went to {folder.scheme}; ingest a copy of it"}, {}
        return {"folder": str(Path(unquote(folder.path)).absolute())}, {}
    # With a folder of the user's that may not exist, switching the log on could fail the job.
    if ENABLED in settings or FOLDER in settings:
        return {"gap": f"the job's settings keep Spark's event log off; set {ENABLED} to true"}, {}
    own_folder.mkdir(exist_ok=True)
    return {"folder": str(own_folder)}, {ENABLED: "true", FOLDER: own_folder.as_uri()}


def read_options(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Read the options of spark-submit, which end where the application is named."""
    options, words = [], iter(arguments)
    for word in words:
        if not word.startswith("-"):
            break
        name, has_value, value = word.partition("=")
        options.append((name, value if has_value or name in SWITCHES else next(words, "")))
    return options


def read_settings(options: list[tuple[str, str]], environment: Mapping[str, str]) -> dict[str, str]:
    given = dict(options)
    files = [value for name, value in options if name.endswith("properties-file")]
    if "--properties-file" not in given or "--load-spark-defaults" in given:
        files.insert(0, f"{environment.get('SPARK_CONF_DIR', '')}/spark-defaults.conf")
    settings = dict(SYSTEM_PROPERTY.findall(environment.get("SPARK_SUBMIT_OPTS", "")))
    if mode := environment.get("DEPLOY_MODE"):
        settings[DEPLOY_MODE] = mode
    for path in filter(Path.is_file, map(Path, files)):
        found = PROPERTY.findall(path.read_text(errors="replace"))
        settings |= {name: value.replace("\\", "") for name, value in found}
    for option, value in options:
        if option in ("--conf", "-c"):
            name, _, settings[name] = value.partition("=")
    flags = {"--deploy-mode": DEPLOY_MODE, "--master": "spark.master"}
    return settings | {name: given[flag] for flag, name in flags.items() if flag in given}


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
