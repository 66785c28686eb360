"""Switch Spark's event log on from outside a watched job, and read it afterwards.

Every launch of Spark sources `spark-env.sh` from `SPARK_CONF_DIR`. Ours puts the user's folder
back, sources theirs, and lets `launch` add what the log needs.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from downriver.plugins.sources import Rejected
from downriver.sources.files import InputFile, open_files
from downriver.sources.spark import launch
from downriver.sources.spark.application import Action, Costs, applications, is_event_log
from downriver.sources.spark.work import Work, work_of
from downriver.sources.watch.observer import Observed, Watched

CLOCK_GRAIN_SECONDS = 2
NO_LOG = "Spark was launched, but no event log of it was found"
UNFINISHED = "Spark's event log was not closed, so its last steps may be missing"
# The run has its own CPU and memory, which are those of this machine's processes.
OF_TASKS = {"cpu_seconds": "task_cpu_seconds", "peak_memory_bytes": "task_peak_memory_bytes"}

HOOK = "spark-env.sh"
SPLIT_BY_THE_SHELL = re.compile(r"[\s*?\[]")
HOOK_TEXT = """\
SPARK_CONF_DIR={users_folder}
if [ -f "$SPARK_CONF_DIR/spark-env.sh" ]; then
  . "$SPARK_CONF_DIR/spark-env.sh"
fi
SPARK_SUBMIT_OPTS="$({launch} "$@" </dev/null 2>/dev/null || true) ${{SPARK_SUBMIT_OPTS:-}}"
"""


class SparkObserver:
    def prepare(self, watched: Watched, environment: Mapping[str, str]) -> Mapping[str, str]:
        # In either case Spark would skip the hook, and so never return to the user's settings.
        if environment.get("SPARK_ENV_LOADED") or SPLIT_BY_THE_SHELL.search(str(watched.scratch)):
            return {}
        folder = watched.scratch / "conf"
        folder.mkdir()
        users_folder = '"$SPARK_HOME/conf"'
        if stated := environment.get("SPARK_CONF_DIR"):
            users_folder = shlex.quote(stated)
            # The job itself may look there, as in `--properties-file $SPARK_CONF_DIR/etl.conf`.
            for path in Path(stated).absolute().glob("*"):
                if path.name != HOOK:
                    (folder / path.name).symlink_to(path)
        line = [sys.executable, "-I", "-S", launch.__file__, str(watched.scratch), watched.run_id]
        text = HOOK_TEXT.format(users_folder=users_folder, launch=shlex.join(line))
        (folder / HOOK).write_text(text, errors="surrogateescape")
        return {"SPARK_CONF_DIR": str(folder)}

    def collect(self, watched: Watched) -> Observed:
        paths = sorted(watched.scratch.glob(f"*{launch.NOTE_SUFFIX}"))
        if not (notes := [json.loads(path.read_text()) for path in paths]):
            return Observed()
        work = Work(gaps={note["gap"] for note in notes if "gap" in note})
        folders = sorted({note["folder"] for note in notes if "folder" in note})
        files = [file for folder in folders for file in _recent_logs(Path(folder), watched)]
        costs, error, has_log = Costs(), None, False
        for application in applications(files):
            problems = set()
            for action in application.replay():
                if isinstance(action, Rejected):
                    problems.add(f"Spark's event log: {action.problem.reason}")
                elif isinstance(action, Action):
                    if application.watch != watched.run_id:
                        break
                    done = work_of(action, application, watched.options.namespace)
                    work.add(done if action.has_succeeded else replace(done, outputs={}))
                    error = action.error
            if application.watch == watched.run_id:
                has_log = True
                costs.add(application.costs)
                work.gaps |= problems if application.end else {*problems, UNFINISHED}
        if folders and not has_log:
            work.gaps.add(NO_LOG)
        metrics = {OF_TASKS.get(name, name): n for name, n in costs.metrics().items()}
        return Observed(
            inputs=work.input_datasets(with_schemas=True),
            outputs=work.output_datasets(),
            behaviour=work.behaviour(metrics, watched.options.settings.literal_key),
            gaps=sorted(work.gaps),
            error=error,
        )


def _recent_logs(folder: Path, watched: Watched) -> Iterator[InputFile]:
    since = watched.began.timestamp() - CLOCK_GRAIN_SECONDS
    for path in sorted(folder.glob("[!.]*")):
        # Other applications come and go in a shared folder.
        with suppress(OSError):
            if path.stat().st_mtime >= since:
                yield from filter(is_event_log, open_files(str(path)))
