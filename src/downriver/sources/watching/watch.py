"""One watched run: prepare the observers, run the command, and gather what they saw."""

import errno
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

import msgspec

from downriver.model.events import Document
from downriver.model.facets import Behaviour, Gaps
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.redaction import REMOVED, is_secret_name
from downriver.sources.building import EventBuilder, error_facet, stated
from downriver.sources.source import Found, Reading, ReadOptions
from downriver.sources.watching.observer import Observed, Observer, Watched
from downriver.sources.watching.process import Ending, run_command

# As a shell reports them.
NOT_FOUND = 127
CANNOT_EXECUTE = 126

MIN_SECRET_LENGTH = 4

BUILDER = EventBuilder("watch")


@dataclass
class Outcome:
    status: int
    """As `Ending.status`."""
    readings: list[Reading]
    gaps: list[str]
    refusal: str | None = None
    """Why the command could not be started."""


def watch_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    job: Name,
    observers: Sequence[Observer],
    options: ReadOptions,
    announce: Callable[[Found], None],
) -> Outcome:
    """`announce` is given the START event while the command runs, and must not block."""
    watched = Watched(command, job, str(uuid4()), datetime.now(UTC), Path(), options)
    seen = Observed()
    with ExitStack() as scratches:
        prepared, environment = _prepare(observers, watched, environment, scratches, seen)
        start = _event("START", datetime.now(UTC), watched, Observed())
        try:
            ending, refusal = run_command(command, environment, lambda: announce(start)), None
        except OSError as error:
            status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
            ending, refusal = Ending(status, 0, 0, 0), f"cannot run {command[0]}: {error.strerror}"
        ended = datetime.now(UTC)
        for observer, its_own in prepared:
            with _noting_failure(observer, seen):
                _add(seen, observer.collect(its_own))
    _add(seen, Observed(behaviour=_costs(ending), error=refusal))
    seen.error = _failure(ending.status, _without_given_secrets(seen.error, command, environment))
    end = _event("FAIL" if ending.status else "COMPLETE", ended, watched, seen)
    return Outcome(ending.status, [start, end, *seen.readings], seen.gaps, refusal)


def _prepare(
    observers: Sequence[Observer],
    watched: Watched,
    environment: Mapping[str, str],
    scratches: ExitStack,
    seen: Observed,
) -> tuple[list[tuple[Observer, Watched]], Mapping[str, str]]:
    prepared = []
    for observer in observers:
        with _noting_failure(observer, seen):
            folder = tempfile.TemporaryDirectory(prefix="downriver-", ignore_cleanup_errors=True)
            its_own = replace(watched, scratch=Path(scratches.enter_context(folder)))
            environment = {**environment, **observer.prepare(its_own, environment)}
            prepared.append((observer, its_own))
    return prepared, environment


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
    seen.readings += more.readings
    seen.error = seen.error or more.error
    seen.program = seen.program or more.program
    for part, values in msgspec.structs.asdict(more.behaviour).items():
        getattr(seen.behaviour, part).update(values)


def _costs(ending: Ending) -> Behaviour:
    metrics: dict[str, float | None] = {
        DURATION: ending.seconds,
        "cpu_seconds": ending.cpu_seconds,
        "peak_memory_bytes": ending.peak_memory_bytes,
    }
    return Behaviour(metrics)


def _without_given_secrets(
    error: str | None, command: Sequence[str], environment: Mapping[str, str]
) -> str | None:
    """In an error a password may read like any word, but here it is known to be one."""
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


def _event(kind: str, time: datetime, watched: Watched, seen: Observed) -> Found:
    facets = stated(seen.behaviour) if seen.behaviour.metrics else {}
    if seen.error:
        facets |= error_facet(seen.error, "unknown")
    gaps = Gaps(sorted(set(seen.gaps))) if seen.gaps else None
    of_job = stated(gaps, seen.program)
    event: Document = BUILDER.run_event(
        kind, time, watched.job, watched.run_id, facets, of_job, seen.inputs, seen.outputs
    )
    return Found(watched.job.name, event)
