"""Delivering parcels in the background, so that no destination can hold up a job for long."""

from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread

from downriver.model.errors import InputError, StoreMovedError
from downriver.outbound.destinations import Destination, MisdirectedError
from downriver.outbound.losses import Cause, Losses, report_of
from downriver.outbound.spool import (
    DAMAGED,
    REFUSED,
    WAITING,
    Parcel,
    Spool,
    SpoolFullError,
    read_parcel,
    remove,
    set_aside,
)


class Courier:
    """Only `send_waiting` raises. Otherwise what went wrong is in `problems` and `alarms`."""

    def __init__(self, destination: Destination, spool: Spool) -> None:
        self._destination = destination
        self._spool = spool
        self._losses = Losses(spool.folder)
        self._unkept: SimpleQueue[Parcel | None] = SimpleQueue()
        self._worker: Thread | None = None
        self._failure: Exception | None = None
        self._is_finished = False
        self._start_file: Path | None = None
        self._keeping = Lock()
        self._delivered: set[Path | None] = set()
        """The parcels' files, and None for the run's own parcel where it has no file."""
        self._refused: set[Path | None] = set()
        self.problems: list[str] = []
        """What will pass by itself."""
        self.alarms: list[str] = []
        """What was lost, or will wait until a person acts."""

    @property
    def sent(self) -> int:
        return len(self._delivered)

    def begin(self, start: Parcel | None) -> None:
        """Sends what has been waiting, and then the run's start."""
        self._worker = Thread(target=self._work, args=(start,), daemon=True)
        self._worker.start()

    def finish(self, parcel: Parcel) -> bool:
        """Gives whether the parcel was delivered. It is spooled first, in case we are killed."""
        file = None
        with suppress(OSError):
            file = self._keep(parcel)
        self._unkept.put(None if file else parcel)
        if self._worker is None:
            self.begin(None)
        if self._worker:
            self._worker.join(self._destination.patience_seconds)
        if file in self._refused:
            return False
        if file in self._delivered or (file and not file.exists()):
            return True
        self._leave_waiting(parcel, file)
        return False

    def lose(self, cause: Cause, job: str, alarm: str) -> None:
        self.alarms.append(alarm)
        self._losses.note(cause, job)

    def send_waiting(self, *, refused_too: bool = False) -> None:
        """Sends the spool oldest first, and then tells of any losses."""
        for file in self._spool.files(WAITING, *[REFUSED] * refused_too):
            self._send_file(file)
        self._report_losses()

    def _work(self, start: Parcel | None) -> None:
        try:
            if start:
                self.send_waiting()
                self._deliver(start)
        except Exception as error:
            self._failure = error
            # Should we be killed, this is all that tells of the run.
            with self._keeping, suppress(OSError):
                if start and not self._is_finished:
                    self._start_file = self._spool.put(start)
        unkept = self._unkept.get()
        try:
            self.send_waiting()
            if unkept:
                self._send(unkept, None)
                self._report_losses()
        except Exception as error:
            self._failure = error

    def _keep(self, parcel: Parcel) -> Path:
        with self._keeping:
            self._is_finished = True
            file = self._spool.put(parcel)
            if self._start_file:
                remove(self._start_file)
            return file

    def _leave_waiting(self, parcel: Parcel, file: Path | None) -> None:
        folder, failure = self._spool.folder, self._failure
        why = str(failure or "the destination did not answer in time")
        try:
            # What was sent meanwhile may have made room.
            file = file or self._keep(parcel)
        except OSError as error:
            cause = Cause.FULL if isinstance(error, SpoolFullError) else Cause.UNWRITABLE
            self.lose(cause, parcel.job, f"{why}; the run is lost: {folder}: {error.strerror}")
            return
        if isinstance(failure, StoreMovedError | MisdirectedError):
            self.alarms += [why, f"the run waits in {folder}; `downriver flush --from` sends that"]
        else:
            self.problems += [why, f"the run waits in {folder}, for the next `watch`"]

    def _send_file(self, file: Path) -> None:
        try:
            parcel = read_parcel(file)
        except FileNotFoundError:
            return
        if parcel:
            self._send(parcel, file)
        else:
            alarm = f"a run is lost: its file is damaged, and kept as {set_aside(file, DAMAGED)}"
            self.lose(Cause.DAMAGED, "", alarm)

    def _send(self, parcel: Parcel, file: Path | None) -> None:
        refusals = self._deliver(parcel)
        if not refusals:
            self._delivered.add(file)
            if file:
                remove(file)
            return
        self._refused.add(file)
        alarm = f"a run of {parcel.job or 'a job'} was refused: {refusals[0]}"
        if file:
            alarm += f"; `downriver flush` tries {set_aside(file, REFUSED)} again"
        if file and file.name.endswith(REFUSED):
            self.alarms.append(alarm)
        else:
            self.lose(Cause.REFUSED, parcel.job, alarm)

    def _report_losses(self) -> None:
        if (notes := self._losses.notes()) and not self._deliver(report_of(notes)):
            for note in notes:
                remove(note)

    def _deliver(self, parcel: Parcel) -> list[str]:
        try:
            return self._destination.deliver(parcel)
        except InputError as error:
            return [str(error)]
