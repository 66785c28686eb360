"""What dbt's own rules make of an edit, beyond what the SQL says."""

from collections.abc import Iterator

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.model.changes import Edit
from downriver.model.definitions import Definition


def is_reconfigured(old: Definition, new: Definition) -> bool:
    """Tell whether a node is edited in something other than its SQL."""
    return False


def dbt_edits(
    old: Definition | None, new: Definition, before: CanonicalQuery | None, after: CanonicalQuery
) -> Iterator[Edit]:
    """Judge a node that is new, edited or downstream of an edit. `after` has its new columns."""
    yield from ()
