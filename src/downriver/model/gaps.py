"""Gaps: what could not be read, so that an answer can say "not known" in place of "no"."""

import re
from typing import NamedTuple

from downriver.model.names import Name, leaf_of
from downriver.model.values import Value

ANY = "*"
"""The name that stands for every dataset of a namespace."""


class Gap(Value, frozen=True):
    """Something that could not be read, and that lineage may be missing because of.

    A source may leave out all but the reason. The graph fills in the rest from the job.
    """

    where: str
    """A file and line, a statement or a process. If empty, it becomes the job's name."""
    reason: str
    remedy: str | None = None
    job: Name | None = None
    reads: tuple[Name, ...] = ()
    """The datasets that the unread part reads, or may read."""
    writes: tuple[Name, ...] = ()


def file_of(where: str) -> str:
    """Take the line and the column off a place."""
    return re.sub(r"(?::\d+)+\Z", "", where)


class GapGroup(NamedTuple):
    """Gaps of one signature that bear on the same datasets.

    `may_read` and `may_write` are patterns: a name as SQL text has it, or `ANY`. An empty
    namespace matches every namespace.
    """

    gaps: list[Gap]
    reads: list[Name]
    writes: list[Name]
    may_read: list[Name]
    may_write: list[Name]

    @property
    def leaves(self) -> set[str]:
        """The keys under which the group is found."""
        names = (*self.reads, *self.writes, *self.may_read, *self.may_write)
        return {leaf_of(name.name) for name in names}
