"""One ingest: open the sources, log what they find, and project it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from downriver.api.worker import Worker
from downriver.model.errors import InputError, ProjectionBusyError
from downriver.model.reports import IngestReport, Problem, Progress
from downriver.projection.projector import catch_up_to_read, missing_notes
from downriver.sources.base import (
    ReadOptions,
    SourceEvent,
    SourceItem,
    Stream,
    rejected,
    side_by_side,
)
from downriver.sources.dispatch import open_streams
from downriver.sources.intake import Intake
from downriver.sql.dialects import require_dialect
from downriver.store import log
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store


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
            _project(store, None)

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
    try:
        intake.take(side_by_side(streams, options.follow) if options.follow else streams)
        notices = _project(store, progress)
    finally:
        worker.stop()
    report = intake.report()
    return msgspec.structs.replace(
        report, notices=(*report.notices, *notices, *worker.send_the_rest())
    )


def _project(store: Store, progress: Progress | None) -> list[Problem]:
    """The events are in the log by now, so what keeps them from the graph is only noted."""
    try:
        catch_up_to_read(store, progress)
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
