"""What changes did when they were really made, in a copy of the data."""

from downriver.model.changes import Change, Outcome
from downriver.model.reports import Problem
from downriver.model.values import Value


class RehearsedChange(Value, frozen=True):
    change: Change
    outcomes: dict[str, Outcome]
    """Of each descendant, but for those that were set aside or lie behind one that cannot run."""
    details: dict[str, str]
    """For what fails, the error; for what changes, how."""
    not_run: tuple[str, ...] = ()
    """Descendants that may fail or change, since they or what they read could not be run."""
    not_compared: tuple[str, ...] = ()
    """Descendants that ran, but whose contents cannot show whether they change."""


class Rehearsal(Value, frozen=True):
    changes: tuple[RehearsedChange, ...]
    set_aside: tuple[Problem, ...]
    """The tables that could not be judged, and why."""
    notes: tuple[str, ...] = ()
