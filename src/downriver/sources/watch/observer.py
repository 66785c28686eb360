"""The contract between `watch` and each way of seeing inside a job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Protocol

from downriver.model.events import Document
from downriver.model.facets import Behaviour, Program
from downriver.model.gaps import Gap
from downriver.model.names import Name
from downriver.plugins.sources import ReadOptions, SourceItem


@dataclass(frozen=True)
class Watched:
    command: Sequence[str]
    job: Name
    run_id: str
    began: datetime
    scratch: Path
    """A private folder of the observer's own, which is removed after `collect`."""
    options: ReadOptions


@dataclass
class Observed:
    """What an observer adds to the watched run, and any events of its own."""

    inputs: list[Document] = field(default_factory=list)
    outputs: list[Document] = field(default_factory=list)
    behaviour: Behaviour = field(default_factory=Behaviour)
    program: Program | None = None
    gaps: list[str] = field(default_factory=list)
    """What was not seen of the run as a whole."""
    output_gaps: list[Gap] = field(default_factory=list)
    error: str | None = None
    """Why the job failed, where the observer saw it."""
    readings: list[SourceItem] = field(default_factory=list)


class Observer(Protocol):
    """One way of seeing inside a job. What it raises becomes a gap, and never reaches the job."""

    def prepare(self, watched: Watched, environment: Mapping[str, str]) -> Mapping[str, str]:
        """Return the variables to add to the job's environment."""

    def collect(self, watched: Watched) -> Observed:
        """Called once the job has ended, however it ended."""
