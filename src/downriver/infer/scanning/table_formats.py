"""Recognising Delta, Iceberg and Hudi tables, whose folders also hold old versions' files."""

import os
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from downriver.model.errors import InputError
from downriver.sources.databases.snapshots import quoted

DELTA_LOG, ICEBERG_METADATA = "_delta_log", "metadata"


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
    root: PurePosixPath,
    paths: Iterable[PurePosixPath],
    has_files: Callable[[PurePosixPath, str], bool],
) -> dict[PurePosixPath, TableFormat]:
    """Find the folders of such tables: those under the root, and any that it is a part of."""
    found: dict[PurePosixPath, TableFormat] = {}
    for folder in sorted({folder for path in paths if path != root for folder in path.parents}):
        if "=" not in folder.name and found.keys().isdisjoint(folder.parents):
            formats = (
                own for own, (name, like) in MARKERS.items() if has_files(folder / name, like)
            )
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
