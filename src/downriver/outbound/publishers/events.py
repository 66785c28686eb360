"""Conclusions as OpenLineage events and facets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version

import msgspec

from downriver.model.events import Document, Facets
from downriver.model.facets import UsualBehaviour
from downriver.model.findings import Severity
from downriver.model.lineage import Column
from downriver.model.names import Name
from downriver.model.witnesses import PUBLISHER
from downriver.model.wording import listed, spell_metric
from downriver.outbound.publishers.letters import (
    Asset,
    ColumnFlow,
    Health,
    JobLineage,
    Letter,
    Output,
)
from downriver.sources.building import EventBuilder, input_field, run_uuid, stated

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
        f"{name}: usually {spell_metric(name, spread.median)}, p95 {spell_metric(name, spread.p95)}"
        for name, spread in profile.metrics.items()
    ]
    if profile.functions:
        lines.append(f"Calls {listed(list(profile.functions), 20)}")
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
