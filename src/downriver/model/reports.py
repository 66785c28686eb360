"""The results of the commands that fill and maintain the store."""

from collections.abc import Callable
from datetime import datetime

from downriver.model.gaps import Gap
from downriver.model.names import Name
from downriver.model.values import Value

Progress = Callable[[str, int, int | None], None]
"""Is given the stage of some long work, how much of it is done, and the total where known."""


class Problem(Value, frozen=True, order=True):
    where: str
    reason: str


class IngestReport(Value, frozen=True):
    accepted: int
    duplicates: int
    rejected: tuple[Problem, ...]
    notices: tuple[Problem, ...]
    """What is worth knowing but lost nothing, such as a file of no known format in a folder."""


class Ingest(Value, frozen=True):
    id: int
    source: str
    time: datetime
    events: int
    """How many of the log's events it brought. Other sources may have brought them too."""


class Status(Value, frozen=True):
    store: str
    format: int
    events: int
    first_event: datetime | None
    last_event: datetime | None
    datasets: int
    jobs: int
    runs: int
    unfinished_runs: int
    ingests: tuple[Ingest, ...]
    unresolved: tuple[Gap, ...]
    skipped_events: tuple[Problem, ...]
    """Events that are in the log but could not be projected."""
    possible_duplicates: tuple[tuple[Name, ...], ...]
    token_warnings: tuple[Problem, ...]
    """Tokens that are suspended, have expired, or soon will."""
    unredacted_events: int
    """Logged by an earlier release, with values that `export` shows until they are forgotten."""
    wide_events: tuple[Problem, ...] = ()
    """Events that are projected, but make too many edges for one answer to list."""
    behind: str | None = None
    """Why the projection has not caught up. All but the events and sources may then be short."""


class Forgotten(Value, frozen=True, omit_defaults=True):
    removed: int
    rewritten: int
    kept: int = 0
    """Events of a forgotten source that stay, since another source brought them too."""
    notes: tuple[str, ...] = ()


class Copied(Value, frozen=True):
    store: str
    events: int
    missed_events: int = 0
    """Those that the store took while it was being copied, and that the copy lacks."""
    missed_actions: int = 0
    """The same for decisions, and for tokens made or revoked."""
    suspended_tokens: tuple[str, ...] = ()


class Pruned(Value, frozen=True):
    events: int
    before: datetime
