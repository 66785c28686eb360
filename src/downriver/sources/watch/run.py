"""Runs a command under its observers, measures it, and gathers what they saw."""

import errno
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import dropwhile, pairwise
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from threading import Event, Thread, current_thread, main_thread
from typing import NamedTuple
from uuid import uuid4

import msgspec
import psutil

from downriver.model.facets import Behaviour, Gaps
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.plugins.sources import ReadOptions, SourceEvent, SourceItem
from downriver.redaction import REMOVED, is_secret_name
from downriver.sources.events import EventBuilder, error_facet, stated
from downriver.sources.watch.observer import Observed, Observer, Watched

BUILDER = EventBuilder("watch")
FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
PASSED_ON = (*FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
FIRST_SAMPLE_SECONDS = 0.02
MAX_SAMPLE_SECONDS = 1.0
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
MIN_SECRET_LENGTH = 4
# As a shell reports them.
NOT_FOUND = 127
CANNOT_EXECUTE = 126

RUNS_A_SCRIPT = re.compile(
    r"(python|pypy)[\d.]*|spark-submit|(ba|z|da)?sh|java|node|Rscript|uv|poetry|env"
)
SCRIPT_SUFFIXES = {".py", ".sh", ".jar", ".js", ".R"}
DBT_COMMANDS = {"build", "run", "test", "seed", "snapshot", "compile", "retry", "docs", "source"}
# Each of these takes files that the job uses, which are not the job.
LISTS_FILES = {"--jars", "--py-files", "--files", "--archives", "--driver-class-path", "-cp"}


class Exit(NamedTuple):
    status: int
    costs: Behaviour


def run_command(
    command: Sequence[str], environment: Mapping[str, str], once_started: Callable[[], None]
) -> Exit:
    """Run a command with our files, terminal and process group, or raise `OSError`."""
    began = time.monotonic()
    with _signals_passed_on() as pass_to:
        child = subprocess.Popen(command, env=environment, close_fds=False)
        pass_to(child.pid)
        memory = _MemoryOfTree(child.pid)
        once_started()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
    child.returncode = os.waitstatus_to_exitcode(status)
    # The kernel's figure for a child starts from our own size, so it tells only when it is larger.
    is_its_own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    largest_process = usage.ru_maxrss * BYTES_PER_RSS_UNIT if is_its_own else 0
    peak = max(memory.stop(), largest_process)
    return Exit(child.returncode, _costs(seconds, usage.ru_utime + usage.ru_stime, peak))


def end_as(status: int) -> None:
    """Leave this process as the command left its own: by the same status, or the same signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # A delivery that hangs may hold a lock which an orderly exit would wait for.
    os._exit(status if status >= 0 else 128 - status)


@contextmanager
def _signals_passed_on() -> Iterator[Callable[[int], None]]:
    """Forward signals to the child that the yielded function names. Early ones wait."""
    child: list[int] = []
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if not child:
            early.append(number)
        elif not (number in FROM_THE_KEYBOARD and _is_in_the_foreground()):
            with suppress(ProcessLookupError):
                os.kill(child[0], number)

    def pass_to(pid: int) -> None:
        child.append(pid)
        for number in early:
            pass_on(number)

    # What we were told to ignore, as by nohup, the command must inherit.
    heeded = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    can_handle = current_thread() is main_thread()
    before = {number: signal.signal(number, pass_on) for number in heeded if can_handle}
    try:
        yield pass_to
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    """Tell whether the terminal sends the keyboard's signals to the command as well."""
    for descriptor in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


class _MemoryOfTree(Thread):
    """Samples the memory of a process tree. The kernel knows only its largest process."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._pid, self._stopped = pid, Event()
        self._peak = self._sample()
        self.start()

    def stop(self) -> int:
        self._stopped.set()
        self.join()
        return self._peak

    def run(self) -> None:
        pause = FIRST_SAMPLE_SECONDS
        while not self._stopped.wait(pause):
            self._peak = max(self._peak, self._sample())
            pause = min(pause * 1.2, MAX_SAMPLE_SECONDS)

    def _sample(self) -> int:
        total = 0
        with suppress(psutil.Error, OSError):
            root = psutil.Process(self._pid)
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
        return total


@dataclass
class Outcome:
    status: int
    """The exit status; or, negated, the signal that killed it."""
    readings: list[SourceItem]
    gaps: list[str]
    refusal: str | None = None
    """Why the command could not be started."""


def watch_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    job: Name,
    observers: Sequence[Observer],
    options: ReadOptions,
    on_start: Callable[[SourceEvent], None],
) -> Outcome:
    """Run and observe a command. `on_start` is given the START event, and must not block."""
    watched = Watched(command, job, str(uuid4()), datetime.now(UTC), Path(), options)
    seen, prepared, refusal = Observed(), [], None
    with ExitStack() as scratches:
        for observer in observers:
            with _noting_failure(observer, seen):
                folder = TemporaryDirectory(prefix="downriver-", ignore_cleanup_errors=True)
                its_own = replace(watched, scratch=Path(scratches.enter_context(folder)))
                environment = {**environment, **observer.prepare(its_own, environment)}
                prepared.append((observer, its_own))
        start = _event("START", datetime.now(UTC), watched, Observed())
        try:
            status, costs = run_command(command, environment, lambda: on_start(start))
        except OSError as error:
            status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
            costs, refusal = _costs(0, 0, 0), f"cannot run {command[0]}: {error.strerror}"
        ended = datetime.now(UTC)
        for observer, its_own in prepared:
            with _noting_failure(observer, seen):
                _add(seen, observer.collect(its_own))
    _add(seen, Observed(behaviour=costs, error=refusal))
    seen.error = _failure(status, _without_given_secrets(seen.error, command, environment))
    end = _event("FAIL" if status else "COMPLETE", ended, watched, seen)
    gaps = seen.gaps + [gap.reason for gap in seen.output_gaps]
    return Outcome(status, [start, end, *seen.readings], gaps, refusal)


@contextmanager
def _noting_failure(observer: Observer, seen: Observed) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        seen.gaps.append(f"{type(observer).__name__} failed: {type(error).__name__}: {error}")


def _add(seen: Observed, more: Observed) -> None:
    seen.inputs += more.inputs
    seen.outputs += more.outputs
    seen.gaps += more.gaps
    seen.output_gaps += more.output_gaps
    seen.readings += more.readings
    seen.error = seen.error or more.error
    seen.program = seen.program or more.program
    for part, values in msgspec.structs.asdict(more.behaviour).items():
        getattr(seen.behaviour, part).update(values)


def _costs(seconds: float, cpu_seconds: float, peak: int) -> Behaviour:
    return Behaviour({DURATION: seconds, "cpu_seconds": cpu_seconds, "peak_memory_bytes": peak})


def _without_given_secrets(
    error: str | None, command: Sequence[str], environment: Mapping[str, str]
) -> str | None:
    """Remove from an error the secrets that the command was given, which may look like any word."""
    words = [word for argument in command for word in argument.split("=", 1)]
    flags = [(flag, word) for flag, word in pairwise(words) if flag.startswith("-")]
    for name, value in (*flags, *environment.items()):
        if error and len(value) >= MIN_SECRET_LENGTH and name != "PWD" and is_secret_name(name):
            error = error.replace(value, REMOVED)
    return error


def _failure(status: int, cause: str | None) -> str | None:
    if status == 0:
        return None
    how = f"exited with status {status}"
    if status < 0:
        how = f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"{how}: {cause}" if cause else how


def _event(kind: str, time: datetime, watched: Watched, seen: Observed) -> SourceEvent:
    facets = stated(seen.behaviour) if seen.behaviour.metrics else {}
    if seen.error:
        facets |= error_facet(seen.error, "unknown")
    gaps = Gaps(sorted(set(seen.gaps)), seen.output_gaps) if seen.gaps or seen.output_gaps else None
    of_job = stated(gaps, seen.program)
    event = BUILDER.run_event(
        kind, time, watched.job, watched.run_id, facets, of_job, seen.inputs, seen.outputs
    )
    return SourceEvent(watched.job.name, event)


def default_job_name(command: Sequence[str]) -> str:
    """Name a job from its command line. The name holds no values, so it is the same each night."""
    program = PurePath(command[0])
    if subcommand := dbt_subcommand(command):
        return f"dbt {subcommand}"
    if RUNS_A_SCRIPT.fullmatch(program.name):
        for before, word in pairwise(command):
            if before == "-m":
                return word
            if before == "-c":
                break
            is_script = PurePath(word).suffix in SCRIPT_SUFFIXES and "=" not in word
            if is_script and before not in LISTS_FILES:
                return PurePath(word).stem
    return (program.stem if program.suffix in SCRIPT_SUFFIXES else program.name) or "command"


def dbt_subcommand(command: Sequence[str]) -> str | None:
    """Find dbt's subcommand, also after a launcher, as in `uv run dbt build`."""
    from_dbt_on = dropwhile(lambda word: PurePath(word).name != "dbt", command)
    return next((word for word in from_dbt_on if word in DBT_COMMANDS), None)
