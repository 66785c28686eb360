"""Open a scratch copy for a pull request's SQL, in a process of its own.

There it can read only the project's folder and the files that production's own SQL names.
"""

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from downriver.model.errors import InputError
from downriver.projection.child_process import ChildError, ChildProcess
from downriver.rehearsal.sandbox import PRODUCTION, CannotRunError, RefusedError, Sandbox, attempt
from downriver.rehearsal.scratch import Scratch, catalog_of, database_in
from downriver.rehearsal.verification.project import Project

DATA_FILE = re.compile(r"'([^'\n]*(?:\.(?:[ct]sv|txt|parquet|\w*jsonl?|gz|zst)|\w/\*))'")
# DuckDB stops a statement between two steps. One that is stuck within a step ends the process.
SECONDS_TO_STOP = 30
VIEWS = f"SELECT sql FROM duckdb_views() WHERE database_name = '{PRODUCTION}'"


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
def confined_copy(
    project: Project, folder: Path, database: Path | None, copies: Sequence[str], seconds: float
) -> Iterator[Scratch]:
    definitions = list(project.old.values())
    catalog = catalog_of(definitions) or (database.stem if database else "memory")
    named = {name.name.split(".")[0] for one in definitions for name in one.inputs} - {catalog}
    beside = database.parent if database else folder
    others = filter(None, (database_in(beside, name) for name in named if name.isidentifier()))
    with TemporaryDirectory(prefix="downriver-") as temporary:
        files = database and database.absolute(), catalog, [path.absolute() for path in others]
        with closing(ChildProcess(partial(Sandbox, Path(temporary), *files))) as child:
            try:
                child.started.result()
            except ChildError as error:
                raise InputError(str(error)) from None
            sandbox = cast(Sandbox, _RemoteSandbox(child, seconds + SECONDS_TO_STOP))
            for name in copies:
                sandbox.add_copy(name)
            trusted = [one.sql or "" for one in definitions] + [
                sql for (sql,) in sandbox.rows(VIEWS)
            ]
            seeds = [
                str(d.file.absolute()) for d in (*definitions, *project.new.values()) if d.file
            ]
            sandbox.confine(folder, [*_files_named(trusted, folder), *seeds], seconds)
            yield Scratch(sandbox, catalog)


def _files_named(texts: Iterable[str], folder: Path) -> Iterator[str]:
    for name in {name for text in texts for name in DATA_FILE.findall(text) if "://" not in name}:
        pattern = str(folder / Path(name).expanduser())
        yield from (pattern, *glob.glob(pattern, recursive=True))  # noqa: PTH207 (it is absolute)
