"""Checking and scrubbing one event. This needs no store, so `watch` can do it before it has one."""

from datetime import datetime
from typing import Any

from downriver.model.errors import InputError
from downriver.model.events import Document, Event, read_event
from downriver.sources.json_values import TOO_DEEP
from downriver.store.scrubbing import Scrubber

MAX_DATASETS = 100_000
# An answer repeats a name for each edge that has it.
MAX_NAME = 10_000


def checked(event: Any, scrubber: Scrubber) -> tuple[Document, datetime]:
    """The event scrubbed, and its time. Raises `InputError` where it is no usable event."""
    try:
        read = read_event(event)
        _check_limits(read)
        return scrubber.event(event), read.time
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except UnicodeError:
        raise InputError("a field's name is not valid Unicode") from None


def _check_limits(event: Event) -> None:
    datasets = event.datasets
    if len(datasets) > MAX_DATASETS:
        raise InputError(f"an event names at most {MAX_DATASETS:,} datasets, not {len(datasets):,}")
    for named in (*datasets, event.job):
        if named and len(named.namespace) + len(named.name) > MAX_NAME:
            raise InputError(f"a name and its namespace have at most {MAX_NAME:,} characters")
