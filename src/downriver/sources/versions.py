"""Read a pipeline's code from a path or from git, and line up two versions of it."""

import io
import os
import subprocess
from collections.abc import Iterator
from os.path import isfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from downriver.model.definitions import Definition, Definitions
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.compiles import line_up
from downriver.sources.dbt.definitions import read_manifest
from downriver.sources.dbt.formats import PROJECT_FILE, kind_of
from downriver.sources.dbt.formats import is_dbt_project as is_dbt_project
from downriver.sources.dbt.project import read_templates, resource_type
from downriver.sources.files import describe_read_error, open_file, open_files
from downriver.sources.sql_folder.source import SQL_FILE_NAME, read_sql_files

MANIFESTS = ("manifest.json", "manifest.json.gz", "target/manifest.json")
GIT_REGULAR_FILE = b"100"
TEMPLATES = (
    "The dbt models were compared as templates, so edits of macros, variables and seeds are not "
    "followed, nor all that a macro reads or makes. Compare two compiled manifests for those."
)


class Versions(NamedTuple):
    before: Definitions
    after: Definitions
    notes: tuple[str, ...]


def read_definitions(path: str, options: ReadOptions, *, compiled: bool = True) -> Definitions:
    """Read a manifest, a dbt project or SQL files. Without `compiled`, a project's templates."""
    if (manifest := _manifest_in(path)) and (compiled or not is_dbt_project(path)):
        return read_manifest(open_file(manifest), options)
    if is_dbt_project(path):
        return read_templates(Path(path), options)
    files = open_files(path)
    if Path(path).is_dir():
        return read_sql_files([file for file in files if SQL_FILE_NAME.search(file.label)], options)
    if files[0].suffix == ".json" or kind_of(files[0]):
        return read_manifest(files[0], options)
    return read_sql_files(files, options)


def read_versions(before: str, after: str, options: ReadOptions) -> Versions:
    """Read two versions so that only edits differ. `before` is a path, or revisions of `after`."""
    if not os.path.exists(after):  # noqa: PTH110 (never raises)
        raise InputError(f"{after}: no such file or folder")
    if os.path.exists(before):  # noqa: PTH110
        return _read(before, after, (before, after), options)
    path = Path(after)
    old_commit, new_commit = _commits_of(before, path)
    with TemporaryDirectory(prefix="downriver-") as folder:
        old = _copy_code(path, old_commit, Path(folder, "old"))
        new = _copy_code(path, new_commit, Path(folder, "new"))
        return _read(str(old), str(new), (f"{after} at {before}", after), options)


def _manifest_in(folder: str) -> str | None:
    return next(filter(isfile, (str(Path(folder, name)) for name in MANIFESTS)), None)


def _project_within(path: str, label: str) -> str:
    """Find the dbt project in a folder that holds no other SQL. With none, give the folder."""
    if not Path(path).is_dir() or is_dbt_project(path) or _manifest_in(path):
        return path
    files = [file.path for file in open_files(path) if file.path]
    found = {file.parent for file in files if file.name == PROJECT_FILE}
    projects = sorted(folder for folder in found if found.isdisjoint(folder.parents))
    if not projects:
        return path
    if projects[1:] or any(
        SQL_FILE_NAME.search(file.name) and projects[0] not in file.parents for file in files
    ):
        names = ", ".join(Path(label, folder.relative_to(path)).as_posix() for folder in projects)
        raise InputError(
            f"{label} holds more than one pipeline, with dbt in {names}: name one folder to compare"
        )
    return str(projects[0])


def _read(before: str, after: str, labels: tuple[str, str], options: ReadOptions) -> Versions:
    before, after = (_project_within(path, labels[1]) for path in (before, after))
    compiled = not any(is_dbt_project(path) and not _manifest_in(path) for path in (before, after))
    old, new = (read_definitions(path, options, compiled=compiled) for path in (before, after))
    sides = ((labels[1], new, "the new version"), (labels[0], old, "the version before"))
    for label, version, which in sides:
        # A checkout or a compile that went wrong looks like this, and must not pass for no edit.
        if not any(map(_is_model, version.definitions)):
            raise InputError(
                f"nothing to compare: {label} holds no dbt model, and no SQL that writes a table, "
                f"so {which} has none to check"
            )
    if bool(old.definitions[0].key) != bool(new.definitions[0].key):
        raise InputError("only one of the two is a dbt manifest: compare like with like")
    notes = [] if compiled else [TEMPLATES]
    old, new, more = line_up(old, new)
    return Versions(old, new, (*notes, *more))


def _is_model(definition: Definition) -> bool:
    is_seed = resource_type(definition.key or "") == "seed"
    return definition.kind is DatasetKind.TABLE and not is_seed


def _commits_of(revisions: str, path: Path) -> tuple[str, str | None]:
    """Resolve `A`, `A..B` or `A...B` as `git diff` does. With no `B`, the second is None."""
    first, dots, second = revisions.partition("..." if "..." in revisions else "..")
    before, after = _commit(first, path), _commit(second, path) if second else None
    if dots == "...":
        problem = f"{revisions}: the two share no commit here; a shallow clone may lack it"
        before = _git(path, problem, "merge-base", before, after or "HEAD").decode().strip()
    return before, after


def _copy_code(path: Path, commit: str | None, into: Path) -> Path:
    """Copy the code at `path` in a commit or, with none, the files that git does not ignore."""
    if commit is None and not path.is_dir():
        return path
    into.mkdir()
    for name, content in _committed_files(path, commit) if commit else _working_files(path):
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_bytes(content)
    return into / path.name if not path.is_dir() and (into / path.name).exists() else into


def _committed_files(path: Path, commit: str) -> Iterator[tuple[Path, bytes]]:
    problem = f"{path} cannot be read at {commit}"
    listed = _git(
        path, problem, "ls-tree", "-rz", commit, "--", "." if path.is_dir() else path.name
    )
    blobs = {}
    for entry in listed.split(b"\0"):
        about, _, raw_name = entry.partition(b"\t")
        name = Path(os.fsdecode(raw_name))
        is_wanted = ".." not in name.parts and (not path.is_dir() or _is_code(name))
        if about.startswith(GIT_REGULAR_FILE) and is_wanted:
            blobs[name] = about.split()[2]
    batch = io.BytesIO(_git(path, problem, "cat-file", "--batch", given=b"\n".join(blobs.values())))
    for name in blobs:
        if not (size := batch.readline().split()[-1]).isdigit():
            raise InputError(f"{problem}: the clone lacks {name}")
        yield name, batch.read(int(size) + 1)[:-1]


def _working_files(path: Path) -> Iterator[tuple[Path, bytes]]:
    listed = _git(path, f"{path} cannot be listed", "ls-files", "-zco", "--exclude-standard")
    for name in map(Path, map(os.fsdecode, listed.split(b"\0"))):
        if _is_code(name) and (path / name).is_file() and not (path / name).is_symlink():
            try:
                yield name, (path / name).read_bytes()
            except OSError as error:
                raise InputError(f"{path / name}: {describe_read_error(error)}") from None


def _is_code(name: Path) -> bool:
    return (
        bool(SQL_FILE_NAME.search(name.name)) or name.name == PROJECT_FILE or name.suffix == ".py"
    )


def _commit(revision: str, path: Path) -> str:
    problem = f"{revision!r} is no file or folder, nor a revision that git knows in {path}"
    arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return _git(path, problem, *arguments).decode().strip()


def _git(path: Path, problem: str, *arguments: str, given: bytes = b"") -> bytes:
    folder = path if path.is_dir() else path.parent
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True)
    except (OSError, ValueError):
        raise InputError(f"{problem} (git cannot be run)") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise InputError(f"{problem} ({cause})" if cause else problem)
    return done.stdout
