"""One ingest: open the sources, log what they find, and project it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from downriver.api.worker import Worker
from downriver.model.errors import InputError, ProjectionBusyError
from downriver.model.reports import IngestReport, Problem, Progress
from downriver.plugins.sources import ReadOptions, SourceEvent, SourceItem, rejected
from downriver.projection.child_process import ChildError
from downriver.projection.crash_recovery import POLL_SECONDS, projecting_child, report_progress
from downriver.projection.projector import Helper, Projector, catch_up_to_read, missing_notes
from downriver.sources.dispatch import Stream, open_streams, side_by_side
from downriver.sources.intake import Intake
from downriver.sql.dialects import require_dialect
from downriver.store import log
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store

# A child process takes about as long to start as this many more events take to read.
MIN_EVENTS_FOR_CHILD = 2_000
CORES = os.cpu_count() or 1


def ingest(
    store: Store,
    sources: Sequence[object],
    options: ReadOptions,
    label: str,
    progress: Progress | None,
) -> IngestReport:
    def bookmarks(prefix: str) -> dict[str, str]:
        with store.reading() as connection:
            return log.read_bookmarks(connection, prefix)

    def after_commit(events: int) -> None:
        if progress:
            progress("Reading events", events, None)
        if options.follow:
            _project(store, None, None)
        else:
            second_core.project_meanwhile(events)

    dialect = require_dialect(options.dialect) or None
    options = replace(options, bookmarks=bookmarks, dialect=dialect)
    named = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    given = [source for source in sources if not isinstance(source, str | os.PathLike)]
    streams = [
        *open_streams(named, options, store.file),
        Stream(label, _given_events(given, label)),
    ]
    intake = Intake(store, Scrubber(store.hasher(options.settings.literal_key)), after_commit)
    worker = Worker(store, options.settings)
    if options.follow and (options.settings.all_receivers() or options.settings.catalogs):
        worker.start()
    with ExitStack() as stack:
        stack.callback(worker.stop)
        second_core = _SecondCore(store, stack)
        intake.take(side_by_side(streams, options.follow) if options.follow else streams)
        notices = _project(store, progress, second_core.once_idle(progress))
    report = intake.report()
    return msgspec.structs.replace(
        report, notices=(*report.notices, *notices, *worker.send_the_rest())
    )


class _SecondCore:
    """A child process that projects a large ingest while this one is still reading it.

    It only saves time. If it cannot start, or dies, this process does what is left.
    """

    def __init__(self, store: Store, stack: ExitStack) -> None:
        self._store = store
        self._stack = stack
        with store.reading() as connection:
            self._start = log.last_seq(connection)
        self._may_start = CORES > 1
        self._child: Helper = None
        self._work: Future[Any] = Future()

    def project_meanwhile(self, events: int) -> None:
        if self._child and self._child.pid and self._work.done():
            self._work = self._child.submit(Projector.keep_up)
        elif self._may_start and events >= MIN_EVENTS_FOR_CHILD:
            self._may_start = False
            make = partial(Projector.open, self._store.file or self._store.location)
            with suppress(ChildError):
                self._child = self._stack.enter_context(projecting_child(self._store, make))
                self._work = self._child.started

    def once_idle(self, progress: Progress | None) -> Helper:
        """Give the child once it has projected the last events too, whose SQL it has parsed."""
        if not (self._child and self._child.pid):
            return None
        work = self._child.submit(partial(Projector.keep_up, is_last=True))
        while not wait([work], POLL_SECONDS).done:
            report_progress(self._store, progress, self._start)
        return self._child


def _project(store: Store, progress: Progress | None, helper: Helper) -> list[Problem]:
    """Catch up. The events are logged by now, so what keeps them from the graph is only noted."""
    try:
        catch_up_to_read(store, progress, helper=helper)
    except ProjectionBusyError as error:
        return [Problem("the store", f"the events are logged, but not projected yet: {error}")]
    with store.reading() as connection:
        return [Problem("the store", note) for note in missing_notes(connection)]


def _given_events(sources: Iterable[object], label: str) -> Iterator[SourceItem]:
    events = (event for source in sources for event in _one_or_many(source))
    for number, event in enumerate(events, 1):
        try:
            yield SourceEvent(f"{label}:{number}", msgspec.to_builtins(event, str_keys=True))
        except (TypeError, ValueError, RecursionError) as error:
            yield rejected(f"{label}:{number}", f"not JSON: {error}")


def _one_or_many(source: object) -> Iterable[object]:
    if isinstance(source, Mapping):
        return [source]
    if isinstance(source, Iterable):
        return source
    raise InputError(f"cannot ingest a {type(source).__name__}: give a path, a URL or events")
