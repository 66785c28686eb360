"""What the applications of a watched run did, as part of that run."""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from downriver.plugins.sources import Rejected
from downriver.sources.files import InputFile, open_files
from downriver.sources.spark import launch
from downriver.sources.spark.application import Action, Application, Costs
from downriver.sources.spark.listener import by_application, is_event_log
from downriver.sources.spark.work import Work, behaviour_of, inputs_of, outputs_of, work_of
from downriver.sources.watch.observer import Observed, Watched

# MERGED sources.spark.watched

CLOCK_GRAIN_SECONDS = 2
NO_LOG = "Spark was launched, but no event log of it was found"
UNFINISHED = "Spark's event log was not closed, so its last steps may be missing"
# The run has its own CPU and memory, which are those of this machine's processes.
OF_TASKS = {"cpu_seconds": "task_cpu_seconds", "peak_memory_bytes": "task_peak_memory_bytes"}


class WatchedSpark:
    def __init__(self, watched: Watched) -> None:
        self._watched = watched
        self._work = Work()
        self._costs = Costs()
        self._error: str | None = None

    def observe(self, launch_notes: list[Path]) -> Observed:
        notes = [json.loads(path.read_text()) for path in launch_notes]
        work, folders = self._work, {note["folder"] for note in notes if "folder" in note}
        work.gaps |= {note["gap"] for note in notes if "gap" in note}
        files = [file for folder in sorted(folders) for file in self._recent_logs(Path(folder))]
        if not [parts for parts in by_application(files) if self._read(parts)] and folders:
            work.gaps.add(NO_LOG)
        metrics = {OF_TASKS.get(name, name): n for name, n in self._costs.metrics().items()}
        return Observed(
            inputs=inputs_of(work, with_schemas=True),
            outputs=outputs_of(work),
            behaviour=behaviour_of(work.usage, metrics, self._watched.options.settings.literal_key),
            gaps=sorted(work.gaps),
            error=self._error,
        )

    def _recent_logs(self, folder: Path) -> Iterator[InputFile]:
        since = self._watched.began.timestamp() - CLOCK_GRAIN_SECONDS
        for path in sorted(folder.glob("[!.]*")):
            # Other applications come and go in a shared folder.
            with suppress(OSError):
                if path.stat().st_mtime >= since:
                    yield from filter(is_event_log, open_files(str(path)))

    def _read(self, parts: list[InputFile]) -> bool:
        """Takes the log in if it is of this run, and says whether it was."""
        application, problems = Application(), set()
        for action in application.replay(parts):
            if isinstance(action, Rejected):
                problems.add(f"Spark's event log: {action.problem.reason}")
            elif isinstance(action, Action):
                if application.watch != self._watched.run_id:
                    break
                self._add(action, work_of(action, application, self._watched.options.namespace))
        if application.watch != self._watched.run_id:
            return False
        self._costs.add(application.costs)
        self._work.gaps |= problems if application.end else {*problems, UNFINISHED}
        return True

    def _add(self, action: Action, work: Work) -> None:
        if not action.has_succeeded:
            work.outputs.clear()
        self._work.add(work)
        self._error = action.error


# MERGED sources.watching.spark
# Switches Spark's event log on from outside a job, and reads it afterwards.
#
# Every launch of Spark sources `spark-env.sh` from `SPARK_CONF_DIR`. Ours puts the user's folder
# back, sources theirs, and lets `launch` add what the log needs.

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
        notes = sorted(watched.scratch.glob(f"*{launch.NOTE_SUFFIX}"))
        if not notes:
            return Observed()
        # Most watched jobs never start Spark, and should not wait for the plan parser to load.

        return WatchedSpark(watched).observe(notes)
