"""What is published, as the outbox holds it: the same for every kind of catalog."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from downriver.model.anomalies import AnomalyKind, Resolution, Severity
from downriver.model.events import Document, Facets
from downriver.model.facets import UsualBehaviour
from downriver.model.formatting import format_list, format_metric
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name, id_of
from downriver.model.roles import Role
from downriver.model.runs import PUBLISHER
from downriver.sources.events import EventBuilder, input_field, run_uuid, stated

# MERGED outbound.publishers.letters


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


# MERGED outbound.publishers.events
# Conclusions as OpenLineage events and facets.

BUILDER = EventBuilder(PUBLISHER)
ENGINE = {"name": "downriver", "version": version("downriver")}
PASSING: Document = {"assertion": "Downriver: no open incident", "success": True}


def mirror_run(
    letter: Letter,
    job: Name,
    job_facets: Facets,
    inputs: Sequence[Document],
    outputs: Sequence[Document] = (),
) -> Document:
    """For catalogs that need a run. In a namespace of ours, so that no real job gains one."""
    mirror = Name(f"downriver:{job.namespace}", job.name)
    run_id = run_uuid(letter.key, letter.time, *(output["name"] for output in outputs))
    run_facets = {"processing_engine": ENGINE}
    return BUILDER.run_event(
        "COMPLETE", letter.time, mirror, run_id, run_facets, job_facets, inputs, outputs
    )


def job_facets(lineage: JobLineage) -> Facets:
    """No catalog shows a facet that it does not know, so the profile is in words as well."""
    words = [lineage.description, profile_in_words(lineage.profile) if lineage.profile else None]
    return _documentation("\n\n".join(filter(None, words))) | stated(lineage.profile)


def profile_in_words(profile: UsualBehaviour) -> str:
    lines = [f"Runs: {profile.runs:,}, of which {profile.failures:,} failed"]
    lines += [
        f"{name}: usually {format_metric(name, spread.median)}, "
        f"p95 {format_metric(name, spread.p95)}"
        for name, spread in profile.metrics.items()
    ]
    if profile.functions:
        lines.append(f"Calls {format_list(list(profile.functions), 20)}")
    title = f"Downriver's profile, up to {profile.last_run.partition('T')[0]}:"
    return "\n".join([title, "", *(f"- {line}" for line in lines)])


def described(asset: Asset) -> Facets:
    schema = {"schema": {"fields": _fields(asset.columns)}} if asset.columns else {}
    return schema | _documentation(asset.description)


def column_lineage(output: Output) -> Facets:
    by_column: defaultdict[str | None, list[ColumnFlow]] = defaultdict(list)
    for flow in output.flows:
        by_column[flow.target_column].append(flow)
    whole = _input_fields(by_column.pop(None, []))
    fields = {name: {"inputFields": _input_fields(flows)} for name, flows in by_column.items()}
    return {"columnLineage": {"fields": fields, "dataset": whole}} if output.flows else {}


def checker_of(health: Health) -> Name:
    """The job that a dataset's incidents are reported by."""
    return Name(health.asset.name.namespace, f"incidents.{health.asset.name.name}")


def checked_dataset(letter: Letter, health: Health) -> Document:
    assertions = [
        {
            "assertion": f"Downriver: {incident.title}",
            "success": False,
            "severity": "error" if incident.severity.rank >= Severity.HIGH.rank else "warn",
            "description": f"{incident.details} {letter.link(incident)}",
        }
        for incident in health.incidents
    ]
    passing = PASSING | ({"description": f"{health.ending()}."} if health.ended else {})
    facets = {"dataQualityAssertions": {"assertions": assertions or [passing]}}
    return BUILDER.dataset(health.asset.name, facets | _documentation(health.asset.description))


def with_datasets_renamed(event: Document, rename: Callable[[Name], Name]) -> Document:
    """A copy of an event in which each dataset has its new name, in column lineage too."""

    def renamed(part: object) -> object:
        if isinstance(part, list):
            return [renamed(item) for item in part]
        if not isinstance(part, dict):
            return part
        copy = {key: renamed(item) for key, item in part.items()}
        namespace, name = copy.get("namespace"), copy.get("name")
        if isinstance(namespace, str) and isinstance(name, str):
            copy |= rename(Name(namespace, name)).to_dict()
        return copy

    return {k: renamed(v) if k in ("inputs", "outputs") else v for k, v in event.items()}


def _documentation(text: str | None) -> Facets:
    return {"documentation": {"description": text}} if text else {}


def _fields(columns: Iterable[Column]) -> list[Document]:
    return [
        {"name": column.name}
        | ({"type": column.type} if column.type else {})
        | ({"fields": _fields(column.fields)} if column.fields else {})
        for column in columns
    ]


def _input_fields(flows: Iterable[ColumnFlow]) -> list[Document]:
    """One for each source column, with all of its roles."""
    fields: dict[tuple[Name, str], Document] = {}
    for flow in flows:
        used = input_field(flow.source, flow.source_column, flow.role, flow.operations)
        field = msgspec.to_builtins(used)
        if (first := fields.setdefault((flow.source, flow.source_column), field)) is not field:
            first["transformations"] += field["transformations"]
    return list(fields.values())
