"""A child process that holds one object, and calls functions on it for its parent.

It is a fresh interpreter: not a fork, which is unsafe beside threads and open connections, and not
from `multiprocessing`, which would run the caller's `__main__` again. It exits when its standard
input closes, so it never outlives its parent.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, Generic, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

# Events are many small objects with no cycles, which the collector would visit over and over.
GC_THRESHOLD = 50_000


class ChildError(Exception):
    """A call raised an error in the child, or the child died."""


class ChildProcess(Generic[T]):
    def __init__(self, make: Callable[[], T]) -> None:
        """Start a child, where `make` makes the object. All that is sent must be picklable."""
        try:
            self._process = subprocess.Popen(
                [sys.executable or "", "-Pc", f"from {__name__} import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,
            )
        except OSError as error:
            raise ChildError(f"cannot start a process: {error.strerror}") from None
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._caller = ThreadPoolExecutor(1, "child-process")
        self.started: Future[int] = self._caller.submit(self._call, make)
        """The child's process id, once it has made the object."""

    def submit(self, function: Callable[..., R], *arguments: object) -> Future[R]:
        """Have the child call `function(its_object, *arguments)`, after any earlier calls."""
        return self._caller.submit(self._call, (function, arguments))

    @property
    def pid(self) -> int | None:
        """Give the id that a started child reported. On Windows, `Popen` knows a launcher's."""
        started = self.started
        is_known = started.done() and not started.cancelled() and not started.exception()
        return started.result() if is_known else None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def close(self) -> None:
        self._process.kill()
        self._caller.shutdown(cancel_futures=True)
        with suppress(OSError), self._process:
            pass

    def _call(self, request: object) -> Any:
        try:
            _send(self._requests, pickle.dumps(request))
            result, error = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process.kill()
            error = f"its process ended with the status {self._process.wait()}"
        if error is not None:
            raise ChildError(error)
        return result


def main() -> None:
    """Answer the parent's calls. Signals are for the parent, which decides when this ends."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gc.set_threshold(GC_THRESHOLD)
    # Whatever a plug-in prints must not pass for a reply.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_read_until_closed, args=(requests,), daemon=True).start()
    made: list[object] = []
    reply: tuple[object, str | None]
    while True:
        try:
            request = pickle.loads(requests.get())
            if isinstance(request, tuple):
                reply = request[0](made[0], *request[1]), None
            else:
                made.append(request())
                gc.freeze()
                reply = os.getpid(), None
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        try:
            _send(replies, reply)
        except OSError:
            os._exit(0)


def _read_until_closed(requests: SimpleQueue[bytes]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
