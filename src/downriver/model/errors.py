"""Failures that a person can act on. Each message names the place and the cause."""

from enum import StrEnum
from typing import TypeVar

Choice = TypeVar("Choice", bound=StrEnum)


class DownriverError(Exception):
    """The call or its whole input is unusable."""


class InputError(DownriverError):
    """An argument, a setting, a file or an event cannot be used as given."""


class TooManyEdgesError(InputError):
    """The answer would take more edges than the limit allows."""


class UnknownNameError(DownriverError):
    """No dataset, column, job or incident has that name."""


class AmbiguousNameError(DownriverError):
    """More than one dataset or job has that name."""


class StoreError(DownriverError):
    """The store cannot be used, and trying again will not help."""


class MissingStoreError(StoreError):
    """No store has been made there: the file is absent or empty, or the database has no tables."""

    def __init__(self, label: str) -> None:
        super().__init__(f"there is no store at {label}")
        self.label = label


class StoreUnavailableError(StoreError):
    """The store cannot be used now: it is locked, full or unreachable. Worth retrying."""


class StoreMovedError(StoreUnavailableError):
    """The store is somewhere else. A sender's retry may reach a server that uses the new place."""


class ProjectionBusyError(StoreUnavailableError):
    """The log can be used, but what derives from it is being rebuilt, or is stuck."""


def one_of(choices: type[Choice], text: str, what: str) -> Choice:
    try:
        return choices(text.lower())
    except ValueError:
        raise InputError(f"{what} is one of {', '.join(choices)}, not {text!r}") from None
