"""What a row's text is, where that decides how the row is counted."""

import re

from downriver.redaction import Hasher
from downriver.sources.source import ReadOptions
from downriver.sql import analysis_of, split_statements
from downriver.sql.redaction import redact_executed

_COMMENTS = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
_FLAGS = re.IGNORECASE | re.DOTALL
RUNS_A_STRING = re.compile(_COMMENTS + r"execute\s+immediate\b", _FLAGS)
DEFINES_FOR_LATER = re.compile(
    _COMMENTS + r"create\s+(?:or\s+\w+\s+)?(?:task|alert|(?:secure|temp\w*)\s+procedure)\s", _FLAGS
)
# Databricks logs a driver's requests for metadata in words.
LISTS_METADATA = re.compile(r"Listing (?:catalogs|databases|schemas|tables?|columns|functions)\b")
ABOUT_A_RELATION = re.compile(_COMMENTS + r"(?:\w+\s+){1,6}(?:table|view)\s", _FLAGS)
MODIFICATIONS = {"insert", "update", "delete", "merge"}


def moves_no_data(sql: str) -> bool:
    """A task's body has not run yet. When it does, its statements get rows of their own."""
    return bool(DEFINES_FOR_LATER.match(sql) or LISTS_METADATA.match(sql))


def is_script(sql: str, dialect: str) -> bool:
    if RUNS_A_STRING.match(sql):
        return True
    return ";" in sql.rstrip(";") and len(list(split_statements(sql, dialect))) > 1


def modifies_rows(sql: str, dialect: str) -> bool:
    return analysis_of(sql, dialect).kind in MODIFICATIONS


def changes_a_table(sql: str, dialect: str) -> bool:
    """Unlike ALTER SESSION or CREATE USER, which have the same kinds."""
    kind = analysis_of(sql, dialect).kind
    if kind in ("create", "alter", "drop"):
        return bool(ABOUT_A_RELATION.match(sql))
    return kind not in ("select", "other")


def as_stored(sql: str, dialect: str, options: ReadOptions) -> str:
    """Intake scrubs events, but not what a source keeps beside them."""
    return redact_executed(sql, dialect, Hasher.for_setting(options.settings.literal_key))
