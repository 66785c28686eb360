"""Checking and scrubbing one event. This needs no store, so `watch` can do it before it has one."""

from datetime import datetime
from typing import Any

from downriver.model.errors import InputError
from downriver.model.events import Document, read_event
from downriver.sources.json_values import TOO_DEEP
from downriver.store.scrubbing import Scrubber


def checked(event: Any, scrubber: Scrubber) -> tuple[Document, datetime]:
    """The event scrubbed, and its time. Raises `InputError` where it is no usable event."""
    try:
        time = read_event(event).time
        return scrubber.event(event), time
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except UnicodeError:
        raise InputError("a field's name is not valid Unicode") from None
