"""Running a job under `watch`, under the agent alone, or bare."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from downriver.agent.journal import FOLDER_VARIABLE
from downriver.sources.watch.python import BOOT_FOLDER
from downriver.sources.watch.reports import Function, Gap, read_report
from tests.support.graphs import column_edges, edges

ROOT = Path(__file__).parents[2]
JOBS = Path(__file__).with_name("jobs")
INTERPRETERS = {
    "ours": Path(sys.executable),
    "other": ROOT / ".venv-other/bin/python",
    "oldest": ROOT / ".venv-oldest/bin/python",
}


@dataclass
class Seen:
    edges: set
    columns: set
    lineage: object
    profile: object
    gaps: list
    outputs: dict

    def columns_into(self, dataset):
        return {line for line in self.columns if line.split(" -> ")[1].startswith(dataset)}


class Jobs:
    def __init__(self, python, command, catalog):
        assert python.exists(), f"{python} is missing: run `make setup`"
        self.python, self._command, self._catalog = str(python), command, catalog
        self.reports = Path("reports").resolve()
        self.reports.mkdir()

    def named(self, name):
        return Path(shutil.copy(JOBS / f"{name}.py", "etl.py"))

    def written(self, source):
        Path("etl.py").write_text(source)
        return Path("etl.py")

    def watch(self, script, *arguments, status=0):
        line = ["watch", "--job", "etl", "--", self.python, script, *arguments]
        self._command.run(*line, status=status)
        lineage = self._catalog.lineage(columns=True)
        ending = [e for e in self._catalog.export() if e.get("job", {}).get("name") == "etl"][-1]
        stated = ending["job"]["facets"].get("downriver_gaps", {})
        gaps = stated.get("reasons", []) + [gap["reason"] for gap in stated.get("gaps", [])]
        assert not [gap for gap in gaps if " failed" in gap], gaps
        return Seen(
            edges={(_short(source), _short(target)) for source, target in edges(lineage)},
            columns=set(map(_short, column_edges(lineage))),
            lineage=lineage,
            profile=self._catalog.profile("etl"),
            gaps=list(map(_short, gaps)),
            outputs={_short(dataset["name"]): dataset for dataset in ending["outputs"]},
        )

    def run(self, *arguments, agent, path=(), under=(), **options):
        """The exit status, the output and the errors."""
        path = os.pathsep.join(map(str, [BOOT_FOLDER, *path] if agent else path))
        variables = {**os.environ, "PYTHONPATH": path, FOLDER_VARIABLE: str(self.reports)}
        done = subprocess.run(
            [*under, self.python, *arguments],
            env=variables,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        return done.returncode, done.stdout, done.stderr

    def calls(self):
        return {entry.key: entry.count for entry in read_report(self.reports).of(Function)}

    def gaps(self):
        return [gap.key for gap in read_report(self.reports).of(Gap)]


def _short(text):
    return text.replace(f"{Path.cwd()}/", "")
