"""Remembering the watched runs that were not recorded, and telling their destination of them.

Each loss is a note whose name says when and why, since a full disk often still takes an empty file.
"""

import os
import re
import socket
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from pathlib import Path

from downriver.model.events import storable
from downriver.model.facets import Environment, Gaps
from downriver.model.names import Name, id_of
from downriver.model.times import from_seconds, spell_time
from downriver.outbound.spool import Parcel, files_in, unique_name
from downriver.sources.building import EventBuilder, run_uuid, stated
from downriver.store.private_files import make_folder, write_new_file

JOB = Name("downriver", "lost-runs")
SUFFIX = ".lost"
MAX_NOTES = 10_000


class Cause(Enum):
    FULL = "the spool was full"
    UNWRITABLE = "the spool could not be written"
    REFUSED = "the destination refused events"
    DAMAGED = "a file in the spool was damaged"
    UNUSABLE = "events could not be used"


NOTE = re.compile(rf"(\d{{20}})-\w+\.({'|'.join(Cause.__members__)}){re.escape(SUFFIX)}")


class Losses:
    def __init__(self, spool: Path) -> None:
        self._spool = spool

    def note(self, cause: Cause, job: str) -> None:
        """Never raises. Where the spool takes nothing, the note goes to the temporary folder."""
        if len(self.notes()) >= MAX_NOTES:
            return
        name = unique_name(f".{cause.name}{SUFFIX}")
        for folder in self._folders(making=True):
            for content in (job.encode(errors="replace"), b""):
                with suppress(OSError):
                    make_folder(folder)
                    write_new_file(folder / name, content)
                    return

    def notes(self) -> list[Path]:
        found = (path for folder in self._folders() for path in files_in(folder, SUFFIX))
        return [path for path in found if NOTE.fullmatch(path.name)]

    def _folders(self, *, making: bool = False) -> Iterator[Path]:
        yield self._spool
        with suppress(OSError):
            spare = Path(
                tempfile.gettempdir(), f"downriver-{os.getuid()}-{id_of(str(self._spool))}"
            )
            if making:
                make_folder(spare)
            # Anyone may have made a folder of that name.
            found = spare.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid():
                yield spare


def report_of(notes: Sequence[Path]) -> Parcel:
    """Gives one event, whose gaps `status` lists. The same notes give the same event."""
    times: defaultdict[tuple[str, Cause], list[datetime]] = defaultdict(list)
    for path in notes:
        nanoseconds, cause = NOTE.findall(path.name)[0]
        times[_job_of(path), Cause[cause]].append(from_seconds(int(nanoseconds) / 1e9))
    reasons = [_in_words(job, cause, when) for (job, cause), when in times.items()]
    if len(notes) >= MAX_NOTES:
        reasons.append(f"later losses on {socket.gethostname()} were not counted")
    event = EventBuilder("watch").run_event(
        "COMPLETE",
        max(map(max, times.values())),
        JOB,
        run_uuid(*(path.name for path in notes)),
        stated(Environment("spool", production=False)),
        stated(Gaps(sorted(reasons))),
    )
    return Parcel([(event, None)])


def _job_of(note: Path) -> str:
    with suppress(OSError):
        return storable(note.read_text("utf-8", errors="replace"))
    return ""


def _in_words(job: str, cause: Cause, times: Sequence[datetime]) -> str:
    runs = f"{len(times):,} run{'s' if len(times) > 1 else ''} of {job or 'an unknown job'}"
    span = " to ".join(dict.fromkeys([spell_time(min(times)), spell_time(max(times))]))
    return f"not recorded in full: {runs} on {socket.gethostname()}, {span}, since {cause.value}"
