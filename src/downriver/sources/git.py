"""Copy a pipeline's code out of a git repository, as it is in a commit or in the working tree."""

import io
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from downriver.model.errors import InputError
from downriver.sources.files import describe_read_error

REGULAR_FILE = b"100"

Choice = Callable[[list[Path]], list[Path]]
"""Picks the files that matter from all those in a folder."""


class Repository:
    """The repository around a file or a folder. Paths in it are from its top."""

    def __init__(self, path: Path, revisions: str) -> None:
        self._folder = path if path.is_dir() else path.parent
        self.commits = self._commits_of(revisions)
        """The version before, and the new one, which is None for the working tree."""
        prefix = self._git(f"{path} is not in git", "rev-parse", "--show-prefix").rstrip(b"\n")
        self.start = Path(os.fsdecode(prefix), "" if path.is_dir() else path.name)
        """The path that was given."""
        self._folder = self._folder.joinpath(*[".."] * prefix.count(b"/"))

    def copy(self, path: Path, commit: str | None, into: Path, choose: Choice) -> None:
        """Copy the files at a path in a commit or, with none, those that git does not ignore."""
        files = self._committed(path, commit, choose) if commit else self._working(path, choose)
        for name, content in files:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_bytes(content)

    def _commits_of(self, revisions: str) -> tuple[str, str | None]:
        """Resolve `A`, `A..B` or `A...B` as `git diff` does."""
        first, dots, second = revisions.partition("..." if "..." in revisions else "..")
        before, after = self._commit(first), self._commit(second) if second else None
        if dots == "...":
            problem = f"{revisions}: the two share no commit here; a shallow clone may lack it"
            before = self._git(problem, "merge-base", before, after or "HEAD").decode().strip()
        return before, after

    def _commit(self, revision: str) -> str:
        problem = (
            f"{revision!r} is no file or folder, nor a revision that git knows in {self._folder}"
        )
        arguments = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return self._git(problem, "rev-parse", *arguments).decode().strip()

    def _committed(self, path: Path, commit: str, choose: Choice) -> Iterator[tuple[Path, bytes]]:
        problem, blobs = f"{path} cannot be read at {commit}", {}
        for entry in self._git(problem, "ls-tree", "-rz", commit, "--", str(path)).split(b"\0"):
            about, _, raw_name = entry.partition(b"\t")
            name = Path(os.fsdecode(raw_name))
            if about.startswith(REGULAR_FILE) and ".." not in name.parts:
                blobs[name] = about.split()[2]
        names = choose(list(blobs))
        given = b"\n".join(blobs[name] for name in names)
        batch = io.BytesIO(self._git(problem, "cat-file", "--batch", given=given))
        for name in names:
            if not (size := batch.readline().split()[-1]).isdigit():
                raise InputError(f"{problem}: the clone lacks {name}")
            yield name, batch.read(int(size) + 1)[:-1]

    def _working(self, path: Path, choose: Choice) -> Iterator[tuple[Path, bytes]]:
        arguments = ("ls-files", "-zco", "--exclude-standard", "--", str(path))
        listed = self._git(f"{path} cannot be listed", *arguments).split(b"\0")
        for name in choose([Path(os.fsdecode(name)) for name in listed]):
            if (file := self._folder / name).is_file() and not file.is_symlink():
                try:
                    yield name, file.read_bytes()
                except OSError as error:
                    raise InputError(f"{name}: {describe_read_error(error)}") from None

    def _git(self, problem: str, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(command, cwd=self._folder, input=given, capture_output=True)
        except (OSError, ValueError):
            raise InputError(f"{problem} (git cannot be run)") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
            raise InputError(f"{problem} ({cause})" if cause else problem)
        return done.stdout
