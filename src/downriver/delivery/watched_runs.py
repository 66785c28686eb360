"""Sends watched runs to a store or a server in the background, so that no job waits for long."""

import gzip
import zlib
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread

import msgspec

from downriver.delivery.spool import DAMAGED, REFUSED, WAITING, Cause, Losses, Spool, SpooledRun
from downriver.model.errors import InputError, StoreMovedError, StoreUnavailableError
from downriver.model.events import Document
from downriver.redaction import redact_text, without_login
from downriver.store.scrubbing import Scrubber

SOURCE = "watch"
BOOKMARKS = "bookmarks.json"
EVENTS_PER_REQUEST = 200
REQUEST_SECONDS = 5
TOO_LARGE = 413
# The server will not take this run as it is, so it must not block those behind it.
REFUSED_FOR_GOOD = (400, TOO_LARGE, 422)
NOT_ALLOWED = (401, 403)
BUSY = (408, 425, 429)


class MisdirectedError(StoreUnavailableError):
    """The server's address or the token is wrong, so waiting alone will not help."""


class StoreDestination:
    """Writes runs to a store, which is imported on first use to overlap with the job."""

    patience_seconds = 30.0
    """How long a finished job may be kept waiting for it."""

    def __init__(self, location: Path | str) -> None:
        self._location = location

    def bookmarks(self, prefix: str) -> dict[str, str]:
        from downriver.store import log
        from downriver.store.store import Store

        with closing(Store(self._location)) as store, store.reading() as connection:
            return log.read_bookmarks(connection, prefix)

    def deliver(self, run: SpooledRun) -> list[str]:
        from downriver.sources.intake import prepare
        from downriver.store import log
        from downriver.store.store import Store

        with closing(Store(self._location)) as store:
            # The run was scrubbed without the store's key.
            scrubber = Scrubber(store.hasher(None))
            entries = [prepare(event, scrubber, subject) for event, subject in run.events]
            with store.writing(log_only=True) as connection:
                log.append(connection, entries, SOURCE)
                log.write_bookmarks(connection, run.bookmarks, SOURCE)
        return []


class ServerDestination:
    """Posts runs to a server. A server keeps no bookmarks, so they stay beside the spool."""

    patience_seconds = 6.0

    def __init__(self, url: str, spool: Spool, token: str | None = None) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InputError(f"{redact_text(url)} is not a URL such as http://127.0.0.1:7575")
        self._route = f"{url.rstrip('/').removesuffix('/api/v1/lineage')}/api/v1/lineage/batch"
        self._spool = spool
        token = (token or "").strip()
        # httpx would quote a bad header, secret and all, in its error.
        if not (token.isascii() and token.isprintable()):
            raise InputError("the `token` setting holds characters that no token has")
        self._login = {"authorization": f"Bearer {token}"} if token else {}

    def bookmarks(self, prefix: str) -> dict[str, str]:
        with suppress(OSError, ValueError):
            stored = (self._spool.folder / BOOKMARKS).read_bytes()
            known = msgspec.json.decode(stored, type=dict[str, str])
            return {key: value for key, value in known.items() if key.startswith(prefix)}
        return {}

    def deliver(self, run: SpooledRun) -> list[str]:
        events = [event for event, _ in run.events]
        refusals = []
        for start in range(0, len(events), EVENTS_PER_REQUEST):
            refusals += self._post(events[start : start + EVENTS_PER_REQUEST])
        if run.bookmarks:
            with suppress(OSError):
                known = self.bookmarks("") | run.bookmarks
                self._spool.write(BOOKMARKS, msgspec.json.encode(known))
        return refusals

    def _post(self, events: list[Document]) -> list[str]:
        import httpx

        where = without_login(self._route)
        headers = {"content-type": "application/json", "content-encoding": "gzip", **self._login}
        body = gzip.compress(msgspec.json.encode(events))
        try:
            answer = httpx.post(self._route, content=body, headers=headers, timeout=REQUEST_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise StoreUnavailableError(f"cannot reach {where}: {error}") from None
        if answer.status_code == TOO_LARGE and (half := len(events) // 2):
            # A proxy may allow far less than the server: nginx's default is 1 MB.
            return self._post(events[:half]) + self._post(events[half:])
        if answer.status_code in REFUSED_FOR_GOOD:
            return [f"{where} answered {answer.status_code}: {answer.text[:200]}"]
        if answer.status_code in NOT_ALLOWED:
            raise MisdirectedError(
                f"{where} answered {answer.status_code}: set DOWNRIVER_TOKEN to a send token "
                "that is in force"
            )
        if answer.is_server_error or answer.status_code in BUSY:
            raise StoreUnavailableError(f"{where} answered {answer.status_code}")
        if answer.is_success:
            with suppress(ValueError):
                summary = msgspec.json.decode(answer.content or b"{}", type=_BatchAnswer)
                return [failed.reason for failed in summary.failed_events]
        raise MisdirectedError(f"{where} answered {answer.status_code}, and not as Downriver does")


Destination = StoreDestination | ServerDestination
"""Its `deliver` returns why any events were refused, and raises where a retry may help."""


class _FailedEvent(msgspec.Struct):
    reason: str = "refused"


class _BatchAnswer(msgspec.Struct):
    failed_events: list[_FailedEvent] = []


class RunSender:
    """Delivers runs through the spool. Only `send_waiting` raises: see `problems` and `alarms`."""

    def __init__(self, destination: Destination, spool: Spool) -> None:
        self._destination = destination
        self._spool = spool
        self._losses = Losses(spool.folder)
        self._unkept: SimpleQueue[SpooledRun | None] = SimpleQueue()
        self._worker: Thread | None = None
        self._failure: Exception | None = None
        self._is_finished = False
        self._start_file: Path | None = None
        self._keeping = Lock()
        self._delivered: set[Path | None] = set()
        """The spooled files, and None for the current run where it has no file."""
        self._refused: set[Path | None] = set()
        self.problems: list[str] = []
        """What will pass by itself."""
        self.alarms: list[str] = []
        """What was lost, or will wait until a person acts."""

    @property
    def sent(self) -> int:
        return len(self._delivered)

    def begin(self, start: SpooledRun | None) -> None:
        """Send what has been waiting, and then the run's start."""
        self._worker = Thread(target=self._work, args=(start,), daemon=True)
        self._worker.start()

    def finish(self, run: SpooledRun) -> bool:
        """Spool the run in case we are killed, send it, and return whether it was delivered."""
        file = None
        with suppress(OSError):
            file = self._keep(run)
        self._unkept.put(None if file else run)
        if self._worker is None:
            self.begin(None)
        if self._worker:
            self._worker.join(self._destination.patience_seconds)
        if file in self._refused:
            return False
        if file in self._delivered or (file and not file.exists()):
            return True
        self._leave_waiting(run, file)
        return False

    def lose(self, cause: Cause, job: str, alarm: str) -> None:
        self.alarms.append(alarm)
        self._losses.note(cause, job)

    def send_waiting(self, *, refused_too: bool = False) -> None:
        """Send the spool oldest first, and then report any losses."""
        for file in self._spool.files(WAITING, *[REFUSED] * refused_too):
            self._send_file(file)
        self._report_losses()

    def _work(self, start: SpooledRun | None) -> None:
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

    def _keep(self, run: SpooledRun) -> Path:
        with self._keeping:
            self._is_finished = True
            file = self._spool.put(run)
            if self._start_file:
                _remove(self._start_file)
            return file

    def _leave_waiting(self, run: SpooledRun, file: Path | None) -> None:
        folder, failure = self._spool.folder, self._failure
        why = str(failure or "the destination did not answer in time")
        try:
            # What was sent meanwhile may have made room.
            file = file or self._keep(run)
        except OSError as error:
            alarm = f"{why}; the run is lost: {folder}: {error.strerror}"
            self.lose(Cause.of(error), run.job, alarm)
            return
        if isinstance(failure, StoreMovedError | MisdirectedError):
            self.alarms += [why, f"the run waits in {folder}; `downriver flush --from` sends that"]
        else:
            self.problems += [why, f"the run waits in {folder}, for the next `watch`"]

    def _send_file(self, file: Path) -> None:
        try:
            run = msgspec.json.decode(gzip.decompress(file.read_bytes()), type=SpooledRun)
        except FileNotFoundError:
            pass  # Another process sent it.
        except (OSError, EOFError, zlib.error, ValueError, RecursionError):
            alarm = f"a run is lost: its file is damaged, and kept as {_set_aside(file, DAMAGED)}"
            self.lose(Cause.DAMAGED, "", alarm)
        else:
            self._send(run, file)

    def _send(self, run: SpooledRun, file: Path | None) -> None:
        refusals = self._deliver(run)
        if not refusals:
            self._delivered.add(file)
            if file:
                _remove(file)
            return
        self._refused.add(file)
        alarm = f"a run of {run.job or 'a job'} was refused: {refusals[0]}"
        if file:
            alarm += f"; `downriver flush` tries {_set_aside(file, REFUSED)} again"
        if file and file.name.endswith(REFUSED):
            self.alarms.append(alarm)
        else:
            self.lose(Cause.REFUSED, run.job, alarm)

    def _report_losses(self) -> None:
        if (notes := self._losses.notes()) and not self._deliver(Losses.report(notes)):
            for note in notes:
                _remove(note)

    def _deliver(self, run: SpooledRun) -> list[str]:
        try:
            return self._destination.deliver(run)
        except InputError as error:
            return [str(error)]


def _set_aside(path: Path, suffix: str) -> Path:
    """Rename a file so that it blocks no other, and return its path."""
    with suppress(OSError):
        return path.rename(path.with_name(path.name.removesuffix(suffix) + suffix))
    return path


def _remove(path: Path) -> None:
    """Delete a file if possible. One that stays is sent again, which changes nothing."""
    with suppress(OSError):
        path.unlink()
