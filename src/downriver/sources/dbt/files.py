"""Set a manifest beside its project's files: a seed's columns, and whether it is out of date."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from downriver.sources.dbt.formats import Node

PARSE_CACHE = "partial_parse.msgpack"
CODE = (".sql", ".py")
PROPERTIES = (".yml", ".yaml")


def seed_file(node: Node, manifest: Path | None, compiled_at: datetime | None) -> Path | None:
    """Find a seed's file, provided that it still is what was compiled."""
    roots = [Path(node.root_path)] if node.root_path else []
    if manifest:
        project = manifest.absolute().parent.parent
        roots = [project, project / "dbt_packages" / node.package_name, *roots]
    for path in (root / (node.original_file_path or "") for root in roots):
        with suppress(OSError, ValueError):
            if path.suffix != ".csv" or not path.is_file():
                continue
            if node.digest in checksums(path) if node.digest else _is_older(path, compiled_at):
                return path
    return None


def seed_columns(path: Path, delimiter: object) -> list[str]:
    with (
        suppress(OSError, ValueError, TypeError, csv.Error),
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        return next(csv.reader(file, delimiter=str(delimiter or ",")), [])
    return []


def checksums(path: Path) -> Iterator[str]:
    """Yield what dbt's checksum of a file may be. Its versions treat blank ends differently."""
    content = path.read_bytes()
    for form in (content.strip(), content, content.decode(errors="replace").strip().encode()):
        yield sha256(form).hexdigest()


def _is_older(path: Path, time: datetime | None) -> bool:
    return time is None or path.stat().st_mtime <= time.timestamp()
