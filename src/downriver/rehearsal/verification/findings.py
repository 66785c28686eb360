"""What execution shows of one table or test, and the words for it."""

from collections.abc import Callable
from typing import NamedTuple

from downriver.model.changes import Outcome
from downriver.model.formatting import counted, format_list
from downriver.model.verification import Difference

ALL_THE_SAME = "all that it reads is the same"
SHOW_ROWS = "--show-rows shows the message, which may quote a value"


class Finding(NamedTuple):
    outcome: Outcome | None
    """None if it could not be verified."""
    why: str
    error: str | None = None
    difference: Difference | None = None
    is_built: bool = False
    """Whether it fails only when it is read whole, as a view may. Its readers may not fail."""
    has_run: bool = True
    """Whether all its new SQL ran. A table shows no such thing: a failure may have left it."""
    is_suspect: bool = False
    """Whether something speaks against calling it unaffected, though it is not verified."""
    is_missing: bool = False
    """Whether CI should have built it, and lacks it."""

    @property
    def is_hit(self) -> bool:
        return self.outcome in (Outcome.FAILS, Outcome.CHANGES)


def unverified(why: str) -> Finding:
    return Finding(None, why)


def suspected(why: str, difference: Difference | None = None) -> Finding:
    return Finding(None, why, None, difference, is_suspect=True)


def failure(error: str, *, is_built: bool = False) -> Finding:
    return Finding(Outcome.FAILS, error, error, None, is_built)


def judged(difference: Difference, is_reached: Callable[[str], bool]) -> Finding:
    """Judge a comparison. A column that was set aside proves nothing, if the edits reach it."""
    aside = difference.set_aside
    verb = "vary by themselves" if aside[1:] else "varies by itself"
    varies = f"{format_list(aside)} {verb}" if aside else ""
    if said := describe(difference):
        return Finding(Outcome.CHANGES, "; ".join(filter(None, [said, varies])), None, difference)
    if any(map(is_reached, aside)):
        return suspected(f"the edits reach a column that cannot be compared: {varies}", difference)
    why = f"has the same {counted(difference.rows_after, 'row')}"
    return Finding(Outcome.UNAFFECTED, "; ".join(filter(None, [why, varies])), None, difference)


def describe(difference: Difference) -> str:
    """Say how a table differs. The text is empty if it does not."""
    return "; ".join(filter(None, [describe_columns(difference), describe_rows(difference)]))


def describe_columns(found: Difference) -> str:
    retyped = [f"{name} from {old} to {new}" for name, (old, new) in found.retyped_columns.items()]
    groups = {"loses": found.dropped_columns, "gains": found.added_columns, "retypes": retyped}
    said = [f"{verb} {format_list(names)}" for verb, names in groups.items() if names]
    return "; ".join(said + ["has its columns in another order"] * found.is_reordered)


def describe_rows(found: Difference) -> str:
    columns = [f"{name} ({n:,})" if n else name for name, n in found.changed_columns.items()]
    where = f"; differs in {format_list(columns)}" if columns else ""
    if found.added is None:
        rows = f"{counted(found.rows_after, 'row')}, from {found.rows_before:,}"
        return f"has {rows}, and too many differ to count{where}"
    counts = {"added": found.added, "lost": found.lost, "changed": found.changed}
    said = ", ".join(f"{count:,} {how}" for how, count in counts.items() if count)
    return said and f"of {counted(found.rows_before, 'row')}, {said}{where}"
