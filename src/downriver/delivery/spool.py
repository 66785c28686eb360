"""Keeps watched runs on disk until they are delivered, and records those that were lost.

Any number of processes may share a folder. Only delivery takes a run away, so a spool that is full
refuses the next one.
"""

import gzip
import os
import re
import socket
import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import msgspec

from downriver.model.events import Document, storable
from downriver.model.facets import Environment, Gaps
from downriver.model.names import Name, id_of
from downriver.model.times import format_time, from_seconds
from downriver.sources.events import EventBuilder, run_uuid, stated
from downriver.store.private_files import make_folder, write_new_file

MAX_BYTES = 64 << 20
MAX_RUNS = 10_000
WAITING = ".json.gz"
REFUSED = ".refused"
DAMAGED = ".damaged"
LOST = ".lost"
MAX_NOTES = 10_000
LOSSES_JOB = Name("downriver", "lost-runs")


class Cause(Enum):
    FULL = "the spool was full"
    UNWRITABLE = "the spool could not be written"
    REFUSED = "the destination refused events"
    DAMAGED = "a file in the spool was damaged"
    UNUSABLE = "events could not be used"

    @classmethod
    def of(cls, error: OSError) -> "Cause":
        return cls.FULL if isinstance(error, SpoolFullError) else cls.UNWRITABLE


NOTE = re.compile(rf"(\d{{20}})-\w+\.({'|'.join(Cause.__members__)}){re.escape(LOST)}")


class SpooledRun(msgspec.Struct):
    """What one run has to deliver, already scrubbed."""

    events: list[tuple[Document, str | None]] = []
    """Each with its subject, if it has one."""
    bookmarks: dict[str, str] = {}
    job: str = ""


class SpoolFullError(OSError):
    pass


class Spool(NamedTuple):
    folder: Path
    max_bytes: int = MAX_BYTES

    def put(self, run: SpooledRun) -> Path:
        """Store a run and return its file. Raise `OSError` where it cannot be kept."""
        content = gzip.compress(msgspec.json.encode(run))
        held = self.files(WAITING, REFUSED, DAMAGED)
        if len(held) >= MAX_RUNS or sum(map(_size, held)) + len(content) > self.max_bytes:
            raise SpoolFullError(0, "the spool is full")
        return self.write(_unique_name(WAITING), content)

    def files(self, *suffixes: str) -> list[Path]:
        """List the files with these endings, oldest first."""
        with suppress(OSError), os.scandir(self.folder) as found:
            return sorted(Path(entry.path) for entry in found if entry.name.endswith(suffixes))
        return []

    def write(self, name: str, content: bytes) -> Path:
        """Write a file whole, or not at all."""
        make_folder(self.folder)
        draft = self.folder / f".{uuid4().hex}.draft"
        try:
            write_new_file(draft, content)
            return draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)


class Losses(NamedTuple):
    """Notes each lost run in a file's name, since a full disk often still takes an empty file."""

    spool: Path

    def note(self, cause: Cause, job: str) -> None:
        """Note a loss in the spool, or else in the temporary folder. It never raises."""
        if len(self.notes()) >= MAX_NOTES:
            return
        name = _unique_name(f".{cause.name}{LOST}")
        for folder in self._folders(making=True):
            for content in (job.encode(errors="replace"), b""):
                with suppress(OSError):
                    make_folder(folder)
                    write_new_file(folder / name, content)
                    return

    def notes(self) -> list[Path]:
        found = (path for folder in self._folders() for path in Spool(folder).files(LOST))
        return [path for path in found if NOTE.fullmatch(path.name)]

    @staticmethod
    def report(notes: Sequence[Path]) -> SpooledRun:
        """Make one event, whose gaps `status` lists. The same notes give the same event."""
        times: defaultdict[tuple[str, Cause], list[datetime]] = defaultdict(list)
        for path in notes:
            nanoseconds, cause = NOTE.findall(path.name)[0]
            times[_job_of(path), Cause[cause]].append(from_seconds(int(nanoseconds) / 1e9))
        reasons = [_describe_loss(job, cause, when) for (job, cause), when in times.items()]
        if len(notes) >= MAX_NOTES:
            reasons.append(f"later losses on {socket.gethostname()} were not counted")
        last, run_id = max(map(max, times.values())), run_uuid(*(path.name for path in notes))
        facets = stated(Environment("spool", production=False)), stated(Gaps(sorted(reasons)))
        event = EventBuilder("watch").run_event("COMPLETE", last, LOSSES_JOB, run_id, *facets)
        return SpooledRun([(event, None)])

    def _folders(self, *, making: bool = False) -> Iterator[Path]:
        yield self.spool
        with suppress(OSError):
            spare = Path(tempfile.gettempdir(), f"downriver-{os.getuid()}-{id_of(str(self.spool))}")
            if making:
                make_folder(spare)
            # Anyone may have made a folder of that name.
            found = spare.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid():
                yield spare


def _unique_name(suffix: str) -> str:
    """Make a name that sorts by age. Containers that share a folder may share a process id."""
    return f"{time.time_ns():020}-{uuid4().hex[:12]}{suffix}"


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _job_of(note: Path) -> str:
    with suppress(OSError):
        return storable(note.read_text("utf-8", errors="replace"))
    return ""


def _describe_loss(job: str, cause: Cause, times: Sequence[datetime]) -> str:
    runs = f"{len(times):,} run{'s' if len(times) > 1 else ''} of {job or 'an unknown job'}"
    span = " to ".join(dict.fromkeys([format_time(min(times)), format_time(max(times))]))
    return f"not recorded in full: {runs} on {socket.gethostname()}, {span}, since {cause.value}"
