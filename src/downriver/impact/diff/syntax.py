"""Finding the tables whose files could be parsed before an edit, and cannot be after it."""

from collections.abc import Collection
from typing import NamedTuple

from downriver.impact.diff.edits import unparsed
from downriver.model.definitions import Definitions
from downriver.model.edits import Edit, EditKind
from downriver.model.reports import Problem


class SyntaxErrors(NamedTuple):
    by_table: dict[str, Problem]
    """Tables go by their names in lower case."""
    elsewhere: list[Edit]
    """Of the files that write no table."""


def new_syntax_errors(old: Definitions, new: Definitions, edited: Collection[str]) -> SyntaxErrors:
    """A file's error falls on its edited tables, or on all of its tables if none is edited."""
    found = SyntaxErrors({}, [])
    still_made = {definition.target.name.lower() for definition in new.definitions}
    for place, file in sorted(new.files.items()):
        was = old.files.get(place)
        if file.error is None or was is None or was.error:
            continue
        tables = file.tables | (was.tables - still_made)
        for table in tables.intersection(edited) or tables:
            found.by_table.setdefault(table, file.error)
        if not tables:
            found.elsewhere.append(Edit(place, EditKind.BROKEN, None, unparsed(file.error), None))
    return found
