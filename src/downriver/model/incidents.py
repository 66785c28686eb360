"""Anomalies grouped by their root cause, and what people decided about them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from downriver.model.access import Action
from downriver.model.anomalies import Anomaly, Resolution, Severity
from downriver.model.changes import Outcome
from downriver.model.gaps import Gap
from downriver.model.lineage import Dataset, Lineage
from downriver.model.names import Name
from downriver.model.values import Value


class Decision(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"
    """It is over. Similar runs will still alert."""
    ACCEPTED = "accepted"
    """It was expected. Similar runs will no longer alert."""


class IncidentStatus(StrEnum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"


class RootCause(Value, frozen=True):
    job: Name | None
    """None where the fault was found in a dataset, and no job is known."""
    job_id: str | None
    run_id: str | None
    details: str
    owners: tuple[str, ...]
    score: float
    """Its share of the suspicion. An incident's causes add up to 1."""
    why: str
    """Why it is ranked where it is."""
    dataset: str | None = None
    """Where the fault was found, if there is no job."""
    dataset_id: str | None = None

    @property
    def name(self) -> str:
        return self.job.name if self.job else self.dataset or ""


class AssetAtRisk(Dataset, frozen=True):
    outcome: Outcome
    probability: float
    """That it fails or changes."""


class Incident(Value, frozen=True):
    id: str
    """That of its first anomaly. The id of any of its anomalies finds it."""
    status: IncidentStatus
    severity: Severity
    opened: datetime
    updated: datetime
    """The time of its latest anomaly."""
    silenced_until: datetime | None
    root_cause: RootCause
    causes: tuple[RootCause, ...]
    """Likeliest first, so the root cause leads."""
    anomalies: tuple[Anomaly, ...]
    path: tuple[str, ...]
    """Dataset names, from the faulty job's output through the anomalies to a final consumer."""
    path_ids: tuple[str, ...]
    at_risk: tuple[AssetAtRisk, ...]
    """What the fault could reach, likeliest first."""
    owners: tuple[str, ...]
    """Of the jobs that went wrong, then of the assets at risk."""
    notes: tuple[str, ...]
    """What people wrote when they acknowledged, accepted or silenced it."""
    actions: tuple[Action, ...]
    """Who did so, earliest first."""
    resolution: Resolution | None = None
    """How it ended. Only `recovered` means that all is back to what it was."""
    gaps: tuple[Gap, ...] = ()
    """What could not be read at or upstream of the root cause, and so may hide an earlier cause."""

    def demands_attention(self, least: Severity) -> bool:
        is_open = self.status is IncidentStatus.OPEN and self.silenced_until is None
        return is_open and self.severity.rank >= least.rank


class IncidentDetails(Value, frozen=True):
    incident: Incident
    lineage: Lineage
    """The faulty job's inputs, and everything downstream of it."""


class IncidentList(Value, frozen=True):
    incidents: tuple[Incident, ...]


class Silence(Value, frozen=True):
    id: str
    job: str
    """The name of a job or of a dataset with no job, or a pattern with `*`."""
    namespace: str | None
    kind: str | None
    until: datetime
    note: str | None


class Release(Value, frozen=True):
    """SQL that was accepted ahead of its first run."""

    datasets: int
    """How many datasets it writes."""
    until: datetime
    """A later first run is not covered."""


class SilenceList(Value, frozen=True):
    silences: tuple[Silence, ...]


class Note(Value, frozen=True, forbid_unknown_fields=True):
    note: str | None = None


class SilenceRequest(Note, frozen=True):
    incident_id: str | None = None
    job: str | None = None
    namespace: str | None = None
    kind: str | None = None
    hours: Annotated[float, Meta(gt=0, le=87_600)] = 24
