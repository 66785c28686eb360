"""Publishers send lineage, profiles and incidents to another catalog.

`kind` in a `[catalogs.NAME]` table names one. Payloads wait in the outbox as JSON, so the stored
names of their fields must not change.
"""

from datetime import datetime
from typing import ClassVar, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from downriver.model.anomalies import Resolution, Severity
from downriver.model.delivery import RefusedError as RefusedError
from downriver.model.delivery import Request as Request
from downriver.model.delivery import UndeliveredError as UndeliveredError
from downriver.model.errors import InputError as InputError
from downriver.model.events import Document as Document
from downriver.model.facets import UsualBehaviour
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name, id_of
from downriver.model.roles import Role
from downriver.plugins.registry import Registry


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Asset(_Stored, frozen=True):
    name: Name
    kind: DatasetKind
    description: str | None = None
    columns: tuple[Column, ...] = ()


class ColumnFlow(_Stored, frozen=True):
    source: Name
    source_column: str
    target_column: str | None
    role: Role
    operations: tuple[str, ...] = ()


class Output(_Stored, frozen=True):
    asset: Asset
    sources: tuple[Name, ...]
    flows: tuple[ColumnFlow, ...]


class JobLineage(_Stored, frozen=True, tag="job"):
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
        return id_of(replace(self, profile=None), _rounded(self.profile))


class OpenIncident(_Stored, frozen=True):
    id: str
    job: Name
    """Its root cause, which is a dataset where no job is known."""
    kind: str
    severity: Severity
    opened: datetime
    details: str

    @property
    def title(self) -> str:
        return f"{self.kind.replace('_', ' ').capitalize()} in {self.job.name}"


class Health(_Stored, frozen=True, tag="dataset"):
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
        """Say in one phrase how these incidents ended, or with no ids, how all did."""
        found = {how for key, how in self.ended.items() if key in incident_ids or not incident_ids}
        words = next((how.words for how in Resolution if how in found), "Closed")
        return f"{words}, says Downriver"

    def digest(self) -> str:
        rounded = {job: _rounded(profile) for job, profile in self.profiles.items()}
        return id_of(replace(self, profiles={}), rounded)


Content = JobLineage | Health


class Payload(_Stored, frozen=True):
    """One message to a catalog."""

    key: str
    """The id of the job or dataset, by which `forget` finds the payload."""
    time: datetime
    page: str
    content: Content = msgspec.field(name="conclusion")

    def link(self, incident: OpenIncident) -> str:
        return f"{self.page}#/incidents/{incident.id}"


class Answer(NamedTuple):
    status: int
    body: Document


class Client(Protocol):
    """Makes HTTP requests to a catalog or, in a dry run, only lists them."""

    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        """Make a request, or raise `UndeliveredError`. A dry run answers `assumed` and `status`."""

    def quoted(self, text: object) -> str:
        """Make the catalog's own words safe to store."""


class Connect(Protocol):
    def __call__(self, url: str, token: str, route: str) -> Client:
        """Make a client for a server. `route` takes lineage, and the URL may include it."""


class Publisher(Protocol):
    """Sends payloads to one catalog. Subclass this for its defaults.

    It is constructed with a `Connect` and, if it has a `Settings` attribute, with the rest of the
    catalog's table as `settings`. The constructor contacts nothing. A dry run calls `publish` and
    `relay` only if it has taken a client, and they must then send through nothing else.
    """

    kinds: ClassVar[frozenset[DatasetKind]] = frozenset(DatasetKind)
    """The kinds of dataset that the catalog has a place for."""
    keeps_jobs: ClassVar[bool] = True
    """If not, it keeps only edges and tests of tables, so a profile goes with the job's outputs."""
    environment: str = "PROD"
    """The part of the catalog that it writes to. If that changes, everything is sent again."""

    def publish(self, payload: Payload) -> None:
        """Send the state of a job or dataset. Raise `UndeliveredError` unless it was all taken."""

    def why_not_relay(self, event: Document) -> str | None:
        """Say what sort of event this is, in the plural, if the catalog would not take it."""
        return None

    def relay(self, event: Document) -> None:
        """Pass on an OpenLineage event that `serve` received, or raise `UndeliveredError`."""
        raise RefusedError("it does not take relayed events")


PUBLISHERS: Registry[Publisher] = Registry("publishers")


def _rounded(profile: UsualBehaviour | None) -> object:
    """Round a profile so that it changes daily or with a real shift, not with every run."""
    if profile is None:
        return None
    medians = {name: f"{spread.median:.1e}" for name, spread in profile.metrics.items()}
    day = profile.last_run.partition("T")[0]
    return day, medians, sorted(profile.functions), sorted(profile.types)
