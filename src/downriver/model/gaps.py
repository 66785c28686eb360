"""Gaps: what could not be read, so that an answer can say "not known" in place of "no"."""

from downriver.model.names import Name
from downriver.model.values import Value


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
