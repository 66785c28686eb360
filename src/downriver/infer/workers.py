"""Run independent tasks on every core, in forked processes that share the tables in memory."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from io import BytesIO
from multiprocessing import Pipe, current_process, get_context, parent_process
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from downriver.model.errors import DownriverError
from downriver.model.reports import Progress

MIN_SECONDS = 0.3
"""A run forks only once it has taken this long, which is several times what forking costs."""
MAX_READERS = 4
"""The most workers that read users' data at once. Each takes a connection, and holds raw rows."""
KILLED = (
    "a worker process was killed, perhaps for lack of memory: "
    "try a smaller --sample-rows, or fewer tables"
)

T = TypeVar("T")
Tasks = Sequence[Callable[[], object]]
Shared = dict[int, object]
"""Objects by their ids, which are the same in a fork."""

running = 1
"""In a worker, the number of workers that share the limits on memory. Otherwise 1."""


def leave_to_parent() -> None:
    """In a worker, give up the task, for the parent to run alone. Otherwise do nothing."""
    if running > 1:
        raise ChildProcessError


def usable_cores() -> int:
    """Count the cores that this process may use, or give 1 where it is not safe to fork.

    A lock that another thread holds would stay locked in the fork. macOS's system libraries do
    not survive one, and a daemonic process may have no children.
    """
    if sys.platform != "linux" or threading.active_count() > 1 or current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0))


class Workers:
    """Runs the stages of one analysis. A short analysis stays in this process."""

    def __init__(self, progress: Progress, max_readers: int = MAX_READERS) -> None:
        self._max_readers = max_readers
        self._progress = progress
        self._began = time.monotonic()

    def run(
        self,
        stage: str,
        tasks: Sequence[Callable[[], T]],
        shared: Iterable[object] = (),
        *,
        reads: bool = False,
    ) -> list[T]:
        """Give the tasks' results in order, from fewer workers if each `reads` users' data.

        A result refers to the `shared` objects, and holds no copy of them. A task that fails in a
        worker is run again here, so that the outcome does not depend on the number of workers.
        """
        results: dict[int, T] = {}

        def record(number: int, result: T) -> None:
            results[number] = result
            self._progress(stage, len(results), len(tasks))

        self._progress(stage, 0, len(tasks))
        while len(results) < len(tasks) and time.monotonic() - self._began < MIN_SECONDS:
            record(len(results), tasks[len(results)]())
        rest = range(len(results), len(tasks))
        if (count := min(usable_cores(), self._max_readers if reads else len(rest), len(rest))) > 1:
            with ExitStack() as stack:
                objects = {id(one): one for one in shared}
                pipes = _start(stack, count, tasks, objects)
                for number, data in _exchange(pipes, iter(rest)):
                    record(number, _load(data, objects))
        for number in sorted(set(rest) - results.keys()):
            record(number, tasks[number]())
        return [results[number] for number in range(len(tasks))]


def _start(stack: ExitStack, count: int, tasks: Tasks, shared: Shared) -> list[Connection]:
    """Fork as many of `count` workers as the system allows. They end when the stack closes."""
    pipes = []
    # Workers inherit this mask, so Ctrl-C interrupts only the parent, which then ends them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        # Python and JAX warn of native threads. Those are idle, and no worker needs them.
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            for _ in range(count):
                ours, theirs = map(stack.enter_context, Pipe())
                arguments = theirs, count, tasks, shared
                worker = get_context("fork").Process(target=_serve, args=arguments)
                worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
                theirs.close()
                pipes.append(ours)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pipes


def _exchange(pipes: list[Connection], numbers: Iterator[int]) -> Iterator[tuple[int, bytes]]:
    """Send each task's number to a worker that is free, and yield the pickled results."""
    busy: dict[Any, int] = dict(zip(pipes, numbers, strict=False))
    try:
        for pipe, number in busy.items():
            pipe.send(number)
        while busy:
            ready: Any = wait(busy)[0]
            number, data = busy.pop(ready), ready.recv_bytes()
            if (following := next(numbers, None)) is not None:
                busy[ready] = following
                ready.send(following)
            if data:
                yield number, data
    except (EOFError, OSError):
        raise DownriverError(KILLED) from None


def _serve(pipe: Connection, count: int, tasks: Tasks, shared: Shared) -> None:
    global running
    running = count
    # A collection would copy the parent's pages, and might close its connections.
    gc.freeze()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            task = tasks[pipe.recv()]
            try:
                data = _dump(task(), shared)
            except Exception:
                data = b""
            pipe.send_bytes(data)


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
    os._exit(1)


def _dump(result: object, shared: Shared) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return id(value) if id(value) in shared else None

    Pickler(file := BytesIO(), pickle.HIGHEST_PROTOCOL).dump(result)
    return file.getvalue()


def _load(data: bytes, shared: Shared) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> object:
            return shared[key]

    return Unpickler(BytesIO(data)).load()
