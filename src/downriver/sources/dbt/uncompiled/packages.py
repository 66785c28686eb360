"""Read the files and settings of a dbt project, of its packages and of its profile."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from downriver.model.errors import InputError
from downriver.sources.dbt.formats import PROFILE_FILES, PROJECT_FILE, is_dbt_project
from downriver.sources.files import open_files
from downriver.sources.sql_text import read_sql_file
from downriver.sources.yaml_values import decode_yaml

T = TypeVar("T")

IGNORE_FILE = ".dbtignore"
DEPENDENCY_FILES = ("packages.yml", "dependencies.yml", "package-lock.yml")
PACKAGE_SOURCES = ("package", "git", "local", "private", "tarball")
# All that is kept of a profile. Each adapter has its own word for the schema and the database.
TARGET_KEYS = {
    "type": ("type",),
    "schema": ("schema", "dataset"),
    "database": ("database", "dbname", "project", "catalog"),
}


def _folder(name: str) -> Any:
    return msgspec.field(default_factory=lambda: [name])


class ProjectFile(msgspec.Struct, rename="kebab"):
    name: str = "project"
    profile: str | None = None
    model_paths: list[str] = _folder("models")
    source_paths: list[str] = []
    """The name of `model_paths` before dbt 1.0."""
    macro_paths: list[str] = _folder("macros")
    snapshot_paths: list[str] = _folder("snapshots")
    seed_paths: list[str] = _folder("seeds")
    data_paths: list[str] = []
    """The name of `seed_paths` before dbt 1.0."""
    test_paths: list[str] = _folder("tests")
    analysis_paths: list[str] = _folder("analyses")
    target_path: str = "target"
    packages_install_path: str = "dbt_packages"
    vars: dict[str, Any] | None = None
    dispatch: list[dict[str, Any]] | None = None
    quoting: dict[str, Any] | None = None
    on_run_start: list[str] | str | None = None
    on_run_end: list[str] | str | None = None

    def __post_init__(self) -> None:
        self.model_paths = self.source_paths or self.model_paths
        self.seed_paths = self.data_paths or self.seed_paths


class Dependencies(msgspec.Struct):
    packages: list[dict[str, Any]] | None = None
    projects: list[dict[str, Any]] | None = None


class Package:
    """The folder of a project, or of a package that it uses."""

    def __init__(
        self, folder: Path, prefix: str = "", documents: dict[str, object] | None = None
    ) -> None:
        """`documents` keeps YAML by its text, so that what two versions share is read once."""
        self.folder, self._prefix = folder, prefix
        self._documents = {} if documents is None else documents
        self.document = self.yaml(folder / PROJECT_FILE, dict[Any, Any])
        self.settings = convert(self.document, ProjectFile, self.place(folder / PROJECT_FILE))
        self.name = self.settings.name

    def place(self, path: Path) -> str:
        """Name a file as seen from the root project."""
        return Path(self._prefix, os.path.relpath(path, self.folder)).as_posix()

    def text(self, path: Path) -> str:
        try:
            return read_sql_file(str(path))
        except InputError as error:
            raise InputError(str(error).replace(str(path), self.place(path))) from None

    def yaml(self, path: Path, form: type[T]) -> T:
        if (text := self.text(path)) not in self._documents:
            self._documents[text] = _load(text, self.place(path))
        return convert(self._documents[text] or {}, form, self.place(path))

    def files(self, folders: list[str], *suffixes: str) -> Iterator[tuple[Path, tuple[str, ...]]]:
        """Yield each file that dbt would read, with the subfolders that it is in."""
        for folder in (self.folder / name for name in dict.fromkeys(folders)):
            for file in open_files(str(folder)) if os.path.isdir(folder) else ():  # noqa: PTH112
                path = file.path
                is_wanted = path and path.suffix.lower() in suffixes and path.name[0] not in "#~"
                if path and is_wanted and not self.is_ignored(path):
                    yield path, path.relative_to(folder).parent.parts

    @property
    def code_folders(self) -> list[str]:
        found = self.settings
        others = found.snapshot_paths + found.analysis_paths + found.test_paths + found.macro_paths
        return found.model_paths + found.seed_paths + others

    @cached_property
    def dependencies(self) -> Dependencies:
        """Join what the project asks for with what its lock file pins."""
        paths = filter(Path.is_file, (self.folder / name for name in DEPENDENCY_FILES))
        found = [self.yaml(path, Dependencies) for path in paths]
        packages = [package for one in found for package in one.packages or ()]
        return Dependencies(packages, [project for one in found for project in one.projects or ()])

    @property
    def pins(self) -> set[tuple[str, str]]:
        """Where each package comes from, with each version that is asked of it."""
        return {
            (str(one[key]), str(one.get("version") or one.get("revision")))
            for one in self.dependencies.packages or ()
            for key in PACKAGE_SOURCES
            if key in one
        }

    @property
    def local_folders(self) -> list[str]:
        return [str(one["local"]) for one in self.dependencies.packages or () if "local" in one]

    def with_packages(self, homes: Sequence[Path]) -> dict[str, "Package"]:
        """Give the project and its packages by name. A local one need not be installed."""
        found = {self.name: self}
        folders = [(self.folder / name, name) for name in self.local_folders]
        within = self.settings.packages_install_path
        if home := next((one for one in (self.folder, *homes) if (one / within).is_dir()), None):
            folders += [(path, f"{within}/{path.name}") for path in self._installed_in(home)]
        for folder, prefix in folders:
            if is_dbt_project(folder):
                package = Package(folder, prefix, self._documents)
                found.setdefault(package.name, package)
        return found

    def _installed_in(self, home: Path) -> list[Path]:
        """List the packages of another version, but for those that this one pins otherwise."""
        folders = sorted((home / self.settings.packages_install_path).iterdir())
        theirs = Package(home, documents=self._documents).pins
        for source, _ in self.pins - theirs:
            name = folder_of(source)
            if (
                source in dict(theirs)
                and not (home / self.settings.packages_install_path / name).exists()
            ):
                return []  # There is no telling which folder is that package's.
            folders = [folder for folder in folders if folder.name != name]
        return folders

    def profile(self) -> tuple[Any, dict[str, dict[str, Any]]]:
        """Read the default target's name, and the `TARGET_KEYS` of each target, unrendered."""
        path = next(filter(Path.is_file, (self.folder / name for name in PROFILE_FILES)), None)
        profiles = _load(self.text(path), self.place(path)) if path else None
        profile = profiles.get(self.settings.profile) if isinstance(profiles, dict) else None
        if not isinstance(profile, dict) or not isinstance(outputs := profile.get("outputs"), dict):
            return None, {}
        targets = {}
        for name, output in outputs.items():
            if isinstance(output, dict):
                target = targets[str(name)] = {
                    key: next(filter(None, map(output.get, words)), None)
                    for key, words in TARGET_KEYS.items()
                }
                if target["type"] == "duckdb":
                    target["path"] = output.get("path")
        return profile.get("target"), targets

    def is_ignored(self, path: Path) -> bool:
        """Match a file as git does: the last pattern that fits it, or a folder above it, wins."""
        parts, is_ignored = Path(os.path.relpath(path, self.folder)).parts, False
        for line in self._ignore_patterns:
            pattern = line.removeprefix("!")
            steps = pattern.strip("/").split("/")
            if _fits(parts, steps if "/" in pattern.rstrip("/") else ["**", *steps]):
                is_ignored = pattern == line
        return is_ignored

    @cached_property
    def _ignore_patterns(self) -> list[str]:
        path = self.folder / IGNORE_FILE
        lines = self.text(path).splitlines() if path.is_file() else []
        return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def folder_of(source: str) -> str:
    """Give the name that a package from this source usually has."""
    return source.removesuffix(".git").rpartition("/")[2].replace("-", "_")


def convert(value: object, form: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: not as dbt reads it: {error}") from None


def _load(text: str, place: str) -> object:
    try:
        return decode_yaml(text, is_typed=True)
    except ValueError as error:
        raise InputError(f"{place}: not as dbt reads it: {error}") from None


def _fits(parts: tuple[str, ...], steps: list[str]) -> bool:
    """Tell whether a pattern's steps match the start of a path."""
    reached = {0}
    for step in steps:
        if step == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and fnmatchcase(parts[n], step)}
    return bool(reached)
