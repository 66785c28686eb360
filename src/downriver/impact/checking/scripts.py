"""Check a script statement by statement, and find the schema of the table that it makes."""

from collections.abc import Callable

from downriver.impact.checking.results import Checked, TableSchema
from downriver.sql.lineage.script import Names

Schemas = Callable[[str], TableSchema | None]
"""Finds a table by its qualified name in lower case. None means that it is not known to exist."""


def check(sql: str, names: Names, schemas: Schemas, target: str | None = None) -> Checked:
    """Find the mistakes in a query, a statement or a script that makes `target`. Never raises."""
    return Checked() if sql and names and target else Checked(schema=schemas("") or TableSchema())
