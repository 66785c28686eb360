"""Set a manifest beside its project's files: a seed's columns, and whether it is out of date."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from downriver.model.errors import InputError
from downriver.sources.dbt.formats import PROJECT_FILE, Macro, Manifest, Node, convert_each, load
from downriver.sources.dbt.uncompiled.packages import IGNORE_FILE, Package
from downriver.sources.files import open_file

PARSE_CACHE = "partial_parse.msgpack"
CHECKSUM = re.compile(rb"[\da-f]{64}")
CODE = (".sql", ".py", ".csv")
PROPERTIES = (".yml", ".yaml")
SUPPORT = ("fixtures", "generic")
"""The folders, among the tests, whose files are no nodes."""

Files = dict[Path, list[Node | Macro]]
"""What a manifest has from each of the root project's files."""


def stale_file(project: Path, manifest: Path) -> str | None:
    """Name a file of a project that was edited, added or removed since its manifest was written."""
    package = Package(project) if (project / IGNORE_FILE).is_file() else None
    # Whoever reads the manifest, or the file, reports what is wrong with it.
    with suppress(InputError, OSError, ValueError):
        compiled = _compiled_files(load(open_file(str(manifest)), Manifest))
        stale = [path for path, parts in compiled.items() if not _holds(project / path, parts)]
        unparsed = _unparsed(project, compiled, manifest.with_name(PARSE_CACHE))
        stale += (path for path in unparsed if not (package and package.is_ignored(project / path)))
        return min(stale).as_posix() if stale else None
    return None


def _compiled_files(manifest: Manifest) -> Files:
    disabled = manifest.disabled if isinstance(manifest.disabled, dict) else {}
    entries = {f"{k} {n}": one for k, each in disabled.items() for n, one in enumerate(each)}
    nodes, _ = convert_each(manifest.nodes | entries, Node, "")
    parts: list[Node | Macro] = [*nodes.values(), *(manifest.macros or {}).values()]
    files: Files = {}
    for part in parts:
        path = Path((part.original_file_path or "").replace("\\", "/"))
        if part.package_name == manifest.metadata.project_name and path.suffix in CODE:
            files.setdefault(path, []).append(part)
    return files


def _holds(file: Path, parts: list[Node | Macro]) -> bool:
    """Tell whether a file still has the checksum of these nodes, or the text of these macros."""
    if not file.is_file():
        return False
    if digests := {part.digest for part in parts if isinstance(part, Node) and part.digest}:
        return not digests.isdisjoint(checksums(file))
    macros = [part.macro_sql.replace("\r", "").strip() for part in parts if isinstance(part, Macro)]
    text = file.read_bytes().decode(errors="replace").replace("\r", "") if macros else ""
    return all(macro in text for macro in macros)


def _unparsed(project: Path, compiled: Files, cache: Path) -> Iterator[Path]:
    """Yield the files of new nodes, and the YAML that dbt has not read as it now stands."""
    kinds = {
        (path.parts[0], path.suffix)
        for path, (part, *_) in compiled.items()
        if isinstance(part, Node)
    }
    # A manifest says nothing of YAML files, but the cache beside it has their checksums.
    parsed = set(CHECKSUM.findall(cache.read_bytes())) if cache.is_file() else None
    files = [
        file for folder in {kind[0] for kind in kinds} for file in (project / folder).rglob("*.*")
    ]
    for file in (project / PROJECT_FILE, *files):
        path = file.relative_to(project)
        if any(part[0] in ".#~" or part in SUPPORT for part in path.parts) or not file.is_file():
            continue
        if path.suffix in PROPERTIES and parsed:
            is_unread = parsed.isdisjoint(map(str.encode, checksums(file)))
        else:
            is_unread = (path.parts[0], path.suffix) in kinds and path not in compiled
        if is_unread and file.read_bytes().strip():
            yield path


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
            if node.digest in checksums(path) if node.digest else is_older(path, compiled_at):
                return path
    return None


def seed_columns(path: Path, delimiter: object) -> list[str]:
    """Read a seed's header. It is empty if the columns cannot be told."""
    with (
        suppress(OSError, ValueError, TypeError, csv.Error),
        path.open(encoding="utf-8-sig", newline="") as file,
    ):
        header = next(csv.reader(file, delimiter=str(delimiter or ",")), [])
        names = [name.strip() for name in header]
        # dbt makes up names for columns that have none, or that share one.
        return names if all(names) and len(set(names)) == len(names) else []
    return []


def checksums(path: Path) -> Iterator[str]:
    """Yield what dbt's checksum of a file may be. That varies with its kind and the version."""
    content = path.read_bytes()
    text = content.decode(errors="replace")
    for form in (text.strip().encode(), content, text.replace("\r\n", "\n").encode()):
        yield sha256(form).hexdigest()


def is_older(path: Path, time: datetime | None) -> bool:
    return time is None or path.stat().st_mtime <= time.timestamp()
