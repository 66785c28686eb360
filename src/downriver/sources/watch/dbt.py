"""Collects the artifacts that dbt leaves, also when a script called it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from downriver.model.errors import InputError
from downriver.sources.dbt.formats import PROJECT_FILE, is_dbt_project
from downriver.sources.dbt.source import DbtArtifacts
from downriver.sources.dbt.uncompiled.packages import Package
from downriver.sources.files import InputFile
from downriver.sources.watch.observer import Observed, Watched
from downriver.sources.watch.run import dbt_subcommand

MANIFEST = "manifest.json"
ARTIFACTS = (MANIFEST, "run_results.json", "catalog.json")


class DbtObserver:
    def __init__(self) -> None:
        self._before: dict[Path, int | None] = {}

    def prepare(self, watched: Watched, environment: Mapping[str, str]) -> Mapping[str, str]:
        for folder in _target_folders(watched.command, environment):
            self._before |= {folder / name: _modified(folder / name) for name in ARTIFACTS}
        return {}

    def collect(self, watched: Watched) -> Observed:
        written = {path for path, time in self._before.items() if _modified(path) != time}
        wanted = written | {path.with_name(MANIFEST) for path in written}
        source = DbtArtifacts()
        files = [InputFile(str(path), path) for path in sorted(wanted) if path.is_file()]
        if files := [file for file in files if source.recognises(file)]:
            return Observed(readings=list(source.read(files, watched.options)))
        is_dbt = dbt_subcommand(watched.command)
        return Observed(gaps=["dbt left no new artifacts"] if is_dbt else [])


def _target_folders(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Path]:
    def given(flag: str) -> str | None:
        words = [part for word in command for part in word.split("=", 1)]
        stated = [value for name, value in pairwise(words) if name == f"--{flag}"]
        return stated[-1] if stated else environment.get(f"DBT_{flag.upper().replace('-', '_')}")

    here = Path.cwd()
    nearest = next((path for path in (here, *here.parents) if is_dbt_project(path)), None)
    # A script may change into the project's folder before it calls dbt.
    below = [path.parent for path in here.glob(f"*/{PROJECT_FILE}")]
    stated = given("project-dir")
    for project in [Path(stated)] if stated else filter(None, [nearest, *below]):
        configured = "target"
        with suppress(InputError):
            configured = Package(project).settings.target_path
        yield project / (given("target-path") or configured)


def _modified(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None
