"""Parcels that wait on disk for their destination. Any number of processes may share a folder.

Only delivery takes a parcel away. A spool that is full refuses the next one.
"""

import gzip
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec

from downriver.model.events import Document
from downriver.store.private_files import make_folder, write_new_file

MAX_BYTES = 64 << 20
MAX_PARCELS = 10_000
WAITING = ".json.gz"
REFUSED = ".refused"
DAMAGED = ".damaged"


class Parcel(msgspec.Struct):
    """What one run has to deliver, already scrubbed."""

    events: list[tuple[Document, str | None]] = []
    """Each with its subject, if it has one."""
    bookmarks: dict[str, str] = {}
    job: str = ""


class SpoolFullError(OSError):
    pass


class Spool:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self.folder = folder
        self._max_bytes = max_bytes

    def put(self, parcel: Parcel) -> Path:
        """Gives the parcel's file. Raises `OSError` where it cannot be kept."""
        content = gzip.compress(msgspec.json.encode(parcel))
        held = self.files(WAITING, REFUSED, DAMAGED)
        if len(held) >= MAX_PARCELS or sum(map(_size, held)) + len(content) > self._max_bytes:
            raise SpoolFullError(0, "the spool is full")
        return self.write(unique_name(WAITING), content)

    def files(self, *suffixes: str) -> list[Path]:
        """Oldest first."""
        return files_in(self.folder, *suffixes)

    def write(self, name: str, content: bytes) -> Path:
        """Whole or not at all."""
        make_folder(self.folder)
        draft = self.folder / f".{uuid4().hex}.draft"
        try:
            write_new_file(draft, content)
            return draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)


def read_parcel(path: Path) -> Parcel | None:
    """None where the file is damaged. Raises `FileNotFoundError` if another process has sent it."""
    try:
        return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Parcel)
    except FileNotFoundError:
        raise
    except (OSError, EOFError, zlib.error, ValueError, RecursionError):
        return None


def set_aside(path: Path, suffix: str) -> Path:
    """Keeps the file where it blocks no other. Gives its place."""
    with suppress(OSError):
        return path.rename(path.with_name(path.name.removesuffix(suffix) + suffix))
    return path


def remove(path: Path) -> None:
    """A file that stays is sent again, which changes nothing."""
    with suppress(OSError):
        path.unlink()


def unique_name(suffix: str) -> str:
    """Names sort by age. Containers that share a folder may also share a process id."""
    return f"{time.time_ns():020}-{uuid4().hex[:12]}{suffix}"


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as found:
        return sorted(Path(entry.path) for entry in found if entry.name.endswith(suffixes))
    return []


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
