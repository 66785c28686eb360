"""Files of changes, one JSON object a line."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from downriver.model.changes import Change, read_change
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.sources.files import open_file
from downriver.sources.json_values import Located, read_values

T = TypeVar("T")


def read_changes(argument: str) -> Iterator[tuple[str, Change] | Problem]:
    """Raises `InputError` at the end of a file that holds nothing."""
    item = None
    for item in read_each(argument, read_change):
        yield item
    if item is None:
        raise InputError(f"{argument} holds no change")


def read_each(argument: str, read: Callable[[object], T]) -> Iterator[tuple[str, T] | Problem]:
    """Each with its place in the file, or what is wrong there."""
    for item in read_values(open_file(argument)):
        if not isinstance(item, Located):
            yield item.problem
            continue
        try:
            yield item.where, read(item.value)
        except InputError as error:
            yield Problem(item.where, str(error))
