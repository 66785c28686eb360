"""Run a pull request's SQL in a sandbox that has a process of its own.

There it can read only the project's data files, and those that production's own SQL names.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from downriver.model.errors import InputError
from downriver.projection.child_process import ChildError, ChildProcess
from downriver.rehearsal.sandbox import CannotRunError, RefusedError, Sandbox, attempt
from downriver.rehearsal.scratch import database_in
from downriver.rehearsal.verification.project import Project

DATA_FILE = re.compile(r"'([^'\n\0]{0,1000}(?:\.(?:[ct]sv|txt|parquet|\w*jsonl?|gz|zst)|\w/\*))'")
# DuckDB stops a statement between two steps. One that is stuck within a step ends the process.
SECONDS_TO_STOP = 30


class _RemoteSandbox:
    """Has a sandbox's methods, and calls them in the child process."""

    def __init__(self, child: ChildProcess[Sandbox], seconds: float) -> None:
        self._child, self._seconds = child, seconds

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> object:
        try:
            result = self._child.submit(attempt, method, *arguments).result(self._seconds)
        except (TimeoutError, ChildError, RuntimeError):
            self._child.close()
            raise RefusedError("the scratch run ended: it took too much time or memory") from None
        if isinstance(result, CannotRunError):
            raise result
        return result


@contextmanager
def confined(
    database: Path | None, catalog: str, project: Project, seconds: float
) -> Iterator[Sandbox]:
    """Start a sandbox that may read a database, and those beside it that the old version names."""
    named = {name.name.split(".")[0] for one in project.old.values() for name in one.inputs}
    beside = [name for name in named - {catalog} if name.isidentifier()]
    others = [database_in(database.absolute().parent, name) for name in beside] if database else []
    with TemporaryDirectory(prefix="downriver-") as temporary:
        files = database and database.absolute(), catalog, list(filter(None, others))
        with closing(ChildProcess(partial(Sandbox, Path(temporary), *files))) as child:
            try:
                child.started.result()
            except ChildError as error:
                raise InputError(str(error)) from None
            yield cast(Sandbox, _RemoteSandbox(child, seconds + SECONDS_TO_STOP))


def readable_files(
    project: Project, folder: Path, views: Iterable[str], new_views: Iterable[str] = ()
) -> list[str]:
    """List the files that SQL may read, and the patterns by which it names them.

    Production's own are trusted. The new version may add data files of the project, which reaches
    as far above its folder as production's relative paths do.
    """
    old, new = project.old.values(), project.new.values()
    trusted = _data_files([*(one.sql or "" for one in old), *views])
    climbs = [Path(os.path.normpath(name)).parts.count(os.pardir) for name in trusted]
    root = folder.joinpath(*[os.pardir] * max(climbs, default=0)).resolve()

    def is_in_project(name: str) -> bool:
        path = Path(os.path.realpath(name))
        is_data = DATA_FILE.fullmatch(f"'{path.as_posix()}'") and path.is_relative_to(root)
        return bool(is_data) and not any(part[0] == "." for part in path.relative_to(root).parts)

    named = _data_files([*(one.sql or "" for one in new), *new_views]) - trusted
    added = _expanded((name for name in named if is_in_project(str(folder / name))), folder)
    seeds = [str(one.file.absolute()) for one in old if one.file]
    for seed in (str(one.file.absolute()) for one in new if one.file):
        # It may lie in a copy of a git revision, but may not link to another place.
        seeds += [seed] if is_in_project(seed) or os.path.realpath(seed) == seed else []
    return [*seeds, *_expanded(trusted, folder), *filter(is_in_project, added)]


def _data_files(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in DATA_FILE.findall(text) if "://" not in name}


def _expanded(names: Iterable[str], folder: Path) -> Iterator[str]:
    for name in names:
        matches = glob.iglob(name, root_dir=folder, recursive=True)  # noqa: PTH207 (may be absolute)
        yield from (str(folder / path) for path in (name, *matches))
