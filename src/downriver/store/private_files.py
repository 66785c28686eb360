"""Creates files and folders that only their owner can read."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from threading import Lock

DEFAULT_FOLDER = ".downriver"
FILE_MODE = 0o600
FOLDER_MODE = 0o700

# Closing a database file releases the locks that any thread of the process has taken on it.
_making_a_database = Lock()


def make_folder(folder: Path) -> None:
    """Create any missing folders. One that exists keeps its mode: a team may share it."""
    absolute = folder.absolute()
    for each in reversed([absolute, *absolute.parents]):
        if not each.is_dir():
            try:
                each.mkdir(FOLDER_MODE)
            except FileExistsError:
                if not each.is_dir():
                    raise
            else:
                _set_mode(each, FOLDER_MODE)
        if each.name == DEFAULT_FOLDER and not each.is_symlink():
            with suppress(OSError):
                write_new_file(each / ".gitignore", b"*\n")
                # Git must be able to read it for whoever can see the folder.
                _set_mode(each / ".gitignore", each.stat().st_mode & 0o666)


def write_new_file(path: Path, content: bytes = b"") -> None:
    """Write a file through to the disk. Raise `FileExistsError` rather than replace one."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE)
    with os.fdopen(descriptor, "wb", buffering=0) as file:
        _set_mode(path, FILE_MODE)
        try:
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except OSError:
            path.unlink()
            raise


def make_database_file(path: Path) -> int:
    """Create an empty file for a new store, and return the mode for the files beside it."""
    with _making_a_database, suppress(FileExistsError):
        write_new_file(path)
    found = path.stat()
    if stat.S_ISREG(found.st_mode) and not found.st_size:
        _set_mode(path, FILE_MODE)
    return path.stat().st_mode & 0o666 | FILE_MODE


def _set_mode(path: Path, mode: int) -> None:
    """Set a mode where the file system has them. A umask can remove the owner's own rights."""
    with suppress(OSError):
        path.chmod(mode)
