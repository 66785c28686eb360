"""Catching up in a child process, for the commands that must work whatever is in the log."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection as Pipe
from multiprocessing.process import BaseProcess
from pathlib import Path
from time import monotonic

from downriver.model.errors import StoreUnavailableError
from downriver.model.reports import Progress
from downriver.projection import attempts
from downriver.projection.attempts import Attempt, Stage
from downriver.projection.projector import BACKLOG, BUILDING, STALE_JOBS
from downriver.store.store import Store

Work = Callable[[Store, Progress | None], None]

# A group that takes this long is tried again in parts. One item gets `STUCK_SECONDS`.
GROUP_SECONDS = 10
POLL_SECONDS = 0.25
OUT_OF_MEMORY = "the projection ran out of memory"


def attempt_here(store: Store, work: Work, progress: Progress | None = None) -> str | None:
    """Do the work in this process. Gives the reason where it could not be finished."""
    try:
        work(store, progress)
    except StoreUnavailableError as error:
        return str(error)
    except MemoryError:
        return OUT_OF_MEMORY
    return None


def attempt_in_child(
    store: Store, work: Work, progress: Progress | None = None, *, is_patient: bool = False
) -> str | None:
    """Like `attempt_here`, and goes on past an item that kills the process or hangs.

    Judging one job's long history may take any time, so that is only given up, and not if
    `is_patient`. This forks: no other connection to the store may be open in the process.
    """
    with store.reading() as connection:
        backlog = connection.execute(BACKLOG).one()
        is_stale = backlog.is_stale or connection.scalar(STALE_JOBS.limit(1))
    if backlog.position >= backlog.last and not is_stale and not backlog.rebuild:
        return None
    while True:
        child = _Child(store, work)
        try:
            overdue = child.wait(progress, backlog.position, is_patient)
        finally:
            child.process.kill()
            child.process.join()
        if child.has_answered:
            return child.answer
        with store.reading() as connection:
            attempt = attempts.unfinished_attempt(connection)
            stuck = attempt and attempts.describe_attempt(connection, overdue or attempt)
        if attempt is None or not attempt.is_by(child.process.pid):
            if overdue and overdue.is_by(child.process.pid):
                continue
            return stuck or f"the projection ended with the status {child.process.exitcode}"
        if attempt == overdue and len(attempt.items) == 1:
            if attempt.stage is Stage.RUNS:
                attempts.excuse(store, attempt.process)
                return stuck
            attempts.blame(store, attempt.process)


class _Child:
    def __init__(self, store: Store, work: Work) -> None:
        self._store = store
        self.has_answered = False
        self.answer: str | None = None
        # A connection must not cross a fork.
        store.close()
        start = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._pipe, sender = start.Pipe(duplex=False)
        with sender:
            self.process: BaseProcess = start.Process(  # type: ignore[attr-defined]
                target=_work_and_answer, args=(store.location, work, sender)
            )
            self.process.start()

    def wait(self, progress: Progress | None, start: int, is_patient: bool) -> Attempt | None:
        """Until it ends; or until an attempt is overdue, which is then given."""
        watched, since = None, monotonic()
        with self._pipe:
            while not self._pipe.poll(POLL_SECONDS):
                with self._store.reading() as connection:
                    attempt = attempts.unfinished_attempt(connection)
                    backlog = connection.execute(BACKLOG).one()
                if progress:
                    progress(BUILDING, backlog.position - start, backlog.last - start)
                if attempt != watched:
                    watched, since = attempt, monotonic()
                elif attempt and monotonic() - since > self._patience(attempt, is_patient):
                    return attempt
            try:
                self.answer, self.has_answered = self._pipe.recv(), True
            except EOFError:
                self.process.join()
        return None

    def _patience(self, attempt: Attempt, is_patient: bool) -> float:
        is_own = attempt.is_by(self.process.pid)
        if is_patient and (attempt.stage is Stage.RUNS or not is_own):
            return float("inf")
        return attempts.STUCK_SECONDS if is_own and len(attempt.items) == 1 else GROUP_SECONDS


def _work_and_answer(location: Path | str, work: Work, pipe: Pipe) -> None:
    # On Ctrl-C the parent ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with closing(Store(location)) as store:
            answer = attempt_here(store, work)
    except Exception as error:
        answer = str(error)
    pipe.send(answer)
