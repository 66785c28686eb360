"""Which files make up which tables. A file is a table, and so is a folder of parts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from downriver.model.identity import identify
from downriver.model.names import Name

PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".psv", ".tab")
COMPRESSED = re.compile(r"\.(?:gz|zst)\Z")
BOOKKEEPING = frozenset({"_spark_metadata", "_temporary", "_SUCCESS"})
PART_BY_DASK_OR_ARROW = re.compile(r"(?:part\.\d+|[\da-f]{32}-\d+)\.")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class FileTable(NamedTuple):
    name: str
    path: PurePosixPath
    parts: list[PurePosixPath]

    @property
    def is_parquet(self) -> bool:
        return suffix(self.parts[0]) in PARQUET

    @property
    def folder(self) -> PurePosixPath:
        """The one above its partitions."""
        return self.path if self.path in self.parts[0].parents else self.path.parent

    def partition(self, part: PurePosixPath) -> dict[str, str]:
        """The values that a part's folders name, as in `year=2026`. One file alone has none."""
        folders = part.relative_to(self.folder).parts[:-1] if len(self.parts) > 1 else ()
        named = sorted(unquote(folder).partition("=")[::2] for folder in folders)
        return {name: "" if value == NO_PARTITION else value for name, value in named}


def file_tables(
    root: PurePosixPath, paths: Iterable[PurePosixPath]
) -> tuple[list[FileTable], list[PurePosixPath]]:
    """Also the files that are of no table. A `.txt` is CSV only if it is itself the root."""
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
        spelled = table_name(root, path)
        is_folder = path in own[0].parents
        name = spelled if is_folder else spelled[: spelled.lower().rindex(suffix(path))]
        if name in tables:
            name = spelled + suffix(own[0]) * is_folder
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
    """The graph takes it for a part or a partition of its folder."""
    return identify(Name("file", f"/folder/{name}")).name.name == "/folder"
