"""What is published, as the outbox holds it: the same for every kind of catalog."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from downriver.model.events import Document
from downriver.model.facets import UsualBehaviour
from downriver.model.findings import AnomalyKind, Resolution, Severity
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name, id_of
from downriver.model.roles import Role


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Asset(Stored, frozen=True):
    name: Name
    kind: DatasetKind
    description: str | None = None
    columns: tuple[Column, ...] = ()


class ColumnFlow(Stored, frozen=True):
    source: Name
    source_column: str
    target_column: str | None
    role: Role
    operations: tuple[str, ...] = ()


class Output(Stored, frozen=True):
    asset: Asset
    sources: tuple[Name, ...]
    flows: tuple[ColumnFlow, ...]


class JobLineage(Stored, frozen=True, tag="job"):
    """A job as it stands. What inference found of one dataset's origins is a job too."""

    job: Name
    description: str | None = None
    inputs: tuple[Asset, ...] = ()
    outputs: tuple[Output, ...] = ()
    profile: UsualBehaviour | None = None

    @property
    def subject(self) -> str:
        return f"the job {self.job.name}"

    def withdrawn(self) -> "JobLineage":
        return JobLineage(self.job)

    def digest(self) -> str:
        return id_of(replace(self, profile=None), _gist(self.profile))


class OpenIncident(Stored, frozen=True):
    id: str
    job: Name
    kind: AnomalyKind
    severity: Severity
    opened: datetime
    details: str

    @property
    def title(self) -> str:
        return f"{self.kind.replace('_', ' ').capitalize()} in {self.job.name}"


class Health(Stored, frozen=True, tag="dataset"):
    """The unresolved incidents that began at a dataset."""

    asset: Asset
    incidents: tuple[OpenIncident, ...] = ()
    profiles: dict[str, UsualBehaviour] = {}
    """By the name of each job that writes it, for a catalog with no place for them on jobs."""
    ended: dict[str, Resolution] = {}
    """By id: how each incident ended that the catalog last knew as open."""

    @property
    def subject(self) -> str:
        return f"the state of {self.asset.name.name}"

    def withdrawn(self) -> "Health":
        ids = [incident.id for incident in self.incidents]
        return Health(self.asset, ended=dict.fromkeys(ids, Resolution.WITHDRAWN))

    def ending(self, *incident_ids: str) -> str:
        """How these incidents ended, or with no ids all that did, as one phrase."""
        found = {how for key, how in self.ended.items() if key in incident_ids or not incident_ids}
        words = next((how.words for how in Resolution if how in found), "Closed")
        return f"{words}, says Downriver"

    def digest(self) -> str:
        gists = {job: _gist(profile) for job, profile in self.profiles.items()}
        return id_of(replace(self, profiles={}), gists)


Conclusion = JobLineage | Health


class Letter(Stored, frozen=True):
    key: str
    """The id of the job or dataset, by which `forget` finds the letter."""
    time: datetime
    page: str
    conclusion: Conclusion

    def link(self, incident: OpenIncident) -> str:
        return f"{self.page}#/incidents/{incident.id}"


class Relayed(Stored, frozen=True):
    job_id: str
    """By which `forget` finds it."""
    event: Document


def _gist(profile: UsualBehaviour | None) -> object:
    """Every run changes a profile a little. This changes once a day, or with a real shift."""
    if profile is None:
        return None
    medians = {name: f"{spread.median:.1e}" for name, spread in profile.metrics.items()}
    day = profile.last_run.partition("T")[0]
    return day, medians, sorted(profile.functions), sorted(profile.types)
