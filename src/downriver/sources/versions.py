"""Read a pipeline's code from a path or from git, and line up two versions of it."""

import os
import shutil
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from os.path import isfile
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from downriver.model.definitions import Definition, Definitions
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.plugins.sources import ReadOptions
from downriver.sources.dbt.compiles import line_up
from downriver.sources.dbt.definitions import read_manifest
from downriver.sources.dbt.files import stale_file
from downriver.sources.dbt.formats import PROJECT_FILE, is_dbt_project, kind_of
from downriver.sources.dbt.uncompiled.manifest import UncompiledProject
from downriver.sources.dbt.uncompiled.packages import IGNORE_FILE, Package
from downriver.sources.files import errors_at, open_file, open_files
from downriver.sources.git import Repository
from downriver.sources.sql_folder.folder import SQL_FILE_NAME, is_part_of_project, read_sql_files
from downriver.sql import known_dialect
from downriver.sql.dialects import require_dialect

MANIFESTS = ("manifest.json", "manifest.json.gz", "target/manifest.json")
CODE_SUFFIXES = (".py", ".yml", ".yaml", ".toml")


class Versions(NamedTuple):
    before: Definitions
    after: Definitions
    notes: tuple[str, ...]


class _Side(NamedTuple):
    path: str
    label: str
    """What the user called it."""


def read_definitions(path: str, options: ReadOptions) -> Definitions:
    """Read a manifest, a dbt project or SQL files."""
    if manifest := _manifest_in(path):
        return read_manifest(open_file(manifest), options)
    if is_dbt_project(path):
        return UncompiledProject(Path(path), _dialect(options)).definitions(options)
    files = open_files(path)
    if Path(path).is_dir():
        return read_sql_files(list(filter(is_part_of_project, files)), options)
    if files[0].suffix == ".json" or kind_of(files[0]):
        return read_manifest(files[0], options)
    return read_sql_files(files, options)


def read_versions(before: str, after: str, options: ReadOptions) -> Versions:
    """Read two versions so that only edits differ. `before` is a path, or revisions of `after`."""
    if not os.path.exists(after):  # noqa: PTH110 (never raises)
        raise InputError(f"{after}: no such file or folder")
    if os.path.exists(before):  # noqa: PTH110
        old, new = (_Side(_project_within(path, after), path) for path in (before, after))
        return _read(old, new, [Path(new.path), Path(old.path)], options)
    path = Path(after)
    repository = Repository(path, before)
    with ExitStack() as unless_read:
        folder = Path(mkdtemp(prefix="downriver-"))
        unless_read.callback(shutil.rmtree, folder)
        was, now = (
            _copy(repository, path, commit, folder / name)
            for name, commit in zip(("old", "new"), repository.commits, strict=True)
        )
        old = _Side(_project_within(str(was), after), f"{after} at {before}")
        new = _Side(_project_within(str(now), after), after)
        versions = _read(old, new, [path / Path(new.path).relative_to(now)], options)
        # The definitions point to their seeds' files.
        weakref.finalize(versions.before, unless_read.pop_all().close)
    return versions


def _read(before: _Side, after: _Side, homes: Sequence[Path], options: ReadOptions) -> Versions:
    sides = (before, after)
    stale = {
        one: file for one in sides if (file := _stale_file(one.path, may_be_file=one is after))
    }
    uncompiled = [one for one in sides if one in stale or not _manifest_in(one.path)]
    notes = [f"{one.label}: its manifest is older than {file}" for one, file in stale.items()]
    if uncompiled and all(is_dbt_project(one.path) for one in sides):
        old, new, more = _read_templates(before, after, homes, options)
        notes = [*(f"{note}, so the templates were compared." for note in notes), *more]
    elif stale:
        raise InputError(f"{notes[0]}: run `dbt compile` again")
    else:
        old, new = (read_definitions(one.path, options) for one in sides)
    for side, version, which in (
        (after, new, "the new version"),
        (before, old, "the version before"),
    ):
        # A checkout or a compile that went wrong looks like this, and must not pass for no edit.
        if not any(map(_is_model, version.definitions)):
            raise InputError(
                f"nothing to compare: {side.label} holds no dbt model, and no SQL that writes a "
                f"table, so {which} has none to check"
            )
    if bool(old.definitions[0].key) != bool(new.definitions[0].key):
        raise InputError("only one of the two is a dbt project: compare like with like")
    if bool(old.manifest) != bool(new.manifest):
        label = (after if old.manifest else before).label
        raise InputError(
            f"{label} is not compiled, and the other is a manifest: run "
            "`dbt compile` in it, or compare it with a git revision or another project's folder"
        )
    old, new, more = line_up(old, new)
    return Versions(old, new, (*notes, *more))


def _read_templates(
    before: _Side, after: _Side, homes: Sequence[Path], options: ReadOptions
) -> tuple[Definitions, Definitions, list[str]]:
    with errors_at(before.label):
        old = UncompiledProject(Path(before.path), _dialect(options), homes)
        was = old.definitions(options)
    with errors_at(after.label):
        new = UncompiledProject(Path(after.path), _dialect(options), homes, old)
        return was, new.definitions(options), new.notes()


def _dialect(options: ReadOptions) -> str | None:
    return require_dialect(options.dialect) or known_dialect(options.namespace or "")


def _stale_file(path: str, *, may_be_file: bool) -> str | None:
    """Name a file that has changed since the project at this path, or around it, was compiled."""
    if is_dbt_project(path) and (manifest := _manifest_in(path)):
        return stale_file(Path(path), Path(manifest))
    file = Path(_manifest_in(path) or path).absolute()
    # Only the new version's file must be current: production's often lies in the project too.
    if may_be_file and file.is_file() and is_dbt_project(project := file.parent.parent):
        is_own = file.parent.name == Package(project).settings.target_path
        return stale_file(project, file) if is_own and file.name == "manifest.json" else None
    return None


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


def _is_model(definition: Definition) -> bool:
    return definition.kind is DatasetKind.TABLE and definition.resource_type != "seed"


def _copy(repository: Repository, path: Path, commit: str | None, into: Path) -> Path:
    """Copy the code at `path`, and what a dbt project there takes from folders beside it."""
    copy = into / repository.start
    if not path.is_dir():
        if commit is None:
            return path
        copy.parent.mkdir(parents=True)
        repository.copy(repository.start, commit, into, list)
        return copy if copy.exists() else copy.parent
    copy.mkdir(parents=True)
    repository.copy(repository.start, commit, into, _code_among)
    if is_dbt_project(copy):
        project = Package(copy)
        for name in (*project.local_folders, *project.code_folders):
            folder = Path(os.path.normpath(copy / name))
            if folder.is_relative_to(into) and not folder.is_relative_to(copy):
                repository.copy(folder.relative_to(into), commit, into, _code_among)
    return copy


def _code_among(names: list[Path]) -> list[Path]:
    """Choose the files that bear on a comparison. A profile is read where it lies."""
    projects = {name.parent for name in names if name.name == PROJECT_FILE}

    def is_code(name: Path) -> bool:
        if name.suffix.lower() == ".csv":
            return "seeds" in name.parts or not projects.isdisjoint(name.parents)
        is_other = name.suffix.lower() in CODE_SUFFIXES or name.name == IGNORE_FILE
        return bool(SQL_FILE_NAME.search(name.name)) or (is_other and name.name != "profiles.yml")

    return list(filter(is_code, names))
