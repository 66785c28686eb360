"""OVERLAP: import these from their own modules."""

from downriver.plugins.sources import (
    Bookmark,
    Idle,
    Notice,
    ReadOptions,
    Rejected,
    SourceEvent,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.dispatch import Stream, side_by_side

__all__ = [
    "Bookmark",
    "Idle",
    "Notice",
    "ReadOptions",
    "Rejected",
    "SourceEvent",
    "SourceItem",
    "Stream",
    "each_problem_once",
    "notice",
    "rejected",
    "side_by_side",
]
