"""Group files into tables: a file, a folder of parts, or a Delta, Iceberg or Hudi table."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from downriver.model.errors import InputError
from downriver.model.names import Name, identify, quoted

PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".psv", ".tab")
COMPRESSED = re.compile(r"\.(?:gz|zst)\Z")
BOOKKEEPING = frozenset({"_spark_metadata", "_temporary", "_SUCCESS"})
PART_BY_DASK_OR_ARROW = re.compile(r"(?:part\.\d+|[\da-f]{32}-\d+)\.")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
DELTA_LOG, ICEBERG_METADATA = "_delta_log", "metadata"


class FileTable(NamedTuple):
    name: str
    path: PurePosixPath
    parts: list[PurePosixPath]

    @property
    def is_parquet(self) -> bool:
        return suffix(self.parts[0]) in PARQUET

    @property
    def folder(self) -> PurePosixPath:
        """The folder above its partitions."""
        return self.path if self.path in self.parts[0].parents else self.path.parent

    def partition(self, part: PurePosixPath) -> dict[str, str]:
        """Give the values that a part's folders name, as in `year=2026`. A lone file has none."""
        folders = part.relative_to(self.folder).parts[:-1] if len(self.parts) > 1 else ()
        named = sorted(unquote(folder).partition("=")[::2] for folder in folders)
        return {name: "" if value == NO_PARTITION else value for name, value in named}


def file_tables(
    root: PurePosixPath, paths: Iterable[PurePosixPath]
) -> tuple[list[FileTable], list[PurePosixPath]]:
    """List the tables, and the files that are of none. A `.txt` is CSV only if it is the root."""
    parts, others = defaultdict(list), []
    for path in sorted(paths):
        if not BOOKKEEPING.isdisjoint(path.parts[len(root.parts) :]):
            continue
        if suffix(path) in PARQUET + DELIMITED or (path == root and suffix(path) == ".txt"):
            parts[_table_path(path), suffix(path) in PARQUET].append(path)
        else:
            others.append(path)
    tables: dict[str, FileTable] = {}
    for (path, _), own in parts.items():
        full_name = table_name(root, path)
        is_folder = path in own[0].parents
        name = full_name if is_folder else full_name[: full_name.lower().rindex(suffix(path))]
        if name in tables:
            name = full_name + suffix(own[0]) * is_folder
        tables[name] = FileTable(name, path, own)
    return list(tables.values()), others


def table_name(root: PurePosixPath, path: PurePosixPath) -> str:
    return ".".join(path.relative_to(root).parts) if root in path.parents else path.name


def suffix(path: PurePosixPath) -> str:
    return PurePosixPath(COMPRESSED.sub("", path.name.lower())).suffix


def _table_path(path: PurePosixPath) -> PurePosixPath:
    folder = path.parent
    while "=" in folder.name and _is_folded(folder.name):
        folder = folder.parent
    is_part = PART_BY_DASK_OR_ARROW.match(path.name) or _is_folded(path.name)
    return folder if is_part else folder / path.name


def _is_folded(name: str) -> bool:
    """Check whether the graph takes the name for a part or a partition of its folder."""
    return identify(Name("file", f"/folder/{name}")).name.name == "/folder"


class TableFormat(StrEnum):
    DELTA = "Delta"
    ICEBERG = "Iceberg"
    HUDI = "Hudi"


MARKERS = {
    TableFormat.DELTA: (DELTA_LOG, "*"),
    TableFormat.ICEBERG: (ICEBERG_METADATA, "*.metadata.json*"),
    TableFormat.HUDI: (".hoodie", "*"),
}
"""A folder within the table's own, and a pattern for the files in that."""


class Snapshot(NamedTuple):
    """A table's current rows."""

    relation: str
    """In DuckDB's SQL."""
    files: Sequence[Path]
    doubt: str | None = None
    """Why it may not be current after all."""


def versioned_tables(
    root: PurePosixPath, paths: Iterable[PurePosixPath], has_files: Callable[..., bool]
) -> dict[PurePosixPath, TableFormat]:
    """Find the folders of tables that keep old versions: under the root, or around it."""
    found: dict[PurePosixPath, TableFormat] = {}
    for folder in sorted({folder for path in paths if path != root for folder in path.parents}):
        if "=" not in folder.name and found.keys().isdisjoint(folder.parents):
            formats = (f for f, (name, like) in MARKERS.items() if has_files(folder / name, like))
            if table_format := next(formats, None):
                found[folder] = table_format
    return found


def has_local_files(folder: PurePosixPath, pattern: str) -> bool:
    is_folder = os.path.isdir(folder)  # noqa: PTH112 (never raises)
    return is_folder and (pattern == "*" or any(Path(folder).glob(pattern)))


def file_within(folder: Path, name: str) -> Path:
    """Locate a file that a table's metadata names. Nothing outside its folder is opened."""
    path = Path(os.path.normpath(folder / name))
    if "://" in name or name.startswith("file:") or not path.is_relative_to(folder):
        raise InputError("some of its files lie outside its folder")
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError("a file of its current version is missing")
    return path


def no_rows(names: Sequence[str]) -> str:
    return f"SELECT {', '.join(f'NULL AS {quoted(name)}' for name in names)} WHERE false"
