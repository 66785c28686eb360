"""Finding the manifest that each run's results and each catalog belong to.

An archive may hold years of artifacts, so only an outline of each is kept until its turn.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct

from downriver.model.errors import InputError
from downriver.model.times import parse_time
from downriver.sources.base import Rejected, SourceItem, notice, rejected
from downriver.sources.dbt.formats import (
    Arguments,
    Catalog,
    Kind,
    Manifest,
    Metadata,
    RunResults,
    decode,
    kind_of,
    load,
)
from downriver.sources.files import READ_ERRORS, InputFile, bounded_lines, describe_read_error

# MERGED sources.dbt.json_logs
# dbt's JSON logs, as the run results of each invocation in them.

# `dbt compile` finishes nodes too, but logs none of these.
EXECUTED = ("LogModelResult", "LogSeedResult", "LogSnapshotResult", "LogTestResult")
QUOTED_EVENTS = [
    f'"{name}"' for name in ("MainReportArgs", "ConcurrencyLine", "NodeFinished", *EXECUTED)
]


class Info(Struct):
    name: str
    invocation_id: str
    ts: str


class NodeRelation(Struct):
    relation_name: str | None = None


class NodeInfo(Struct):
    unique_id: str
    node_relation: NodeRelation | None = None
    node_started_at: str | None = None
    node_finished_at: str | None = None


class Data(Struct):
    args: dict[str, Any] = {}
    target_name: str | None = None
    node_info: NodeInfo | None = None
    run_result: dict[str, Any] | None = None


class Line(Struct):
    info: Info
    data: Data


@dataclass
class _Invocation:
    ended: str = ""
    executed: bool = False
    arguments: Arguments = field(default_factory=Arguments)
    results: list[dict[str, Any]] = field(default_factory=list)


def read_log(file: InputFile) -> Iterator[RunResults | Rejected]:
    invocations: defaultdict[str, _Invocation] = defaultdict(_Invocation)
    try:
        with file.text() as text:
            for line in _lines(bounded_lines(text), file.label):
                if isinstance(line, Rejected):
                    yield line
                else:
                    _add(line, invocations[line.info.invocation_id])
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))
    for invocation_id, seen in invocations.items():
        if seen.executed and seen.results:
            yield RunResults(Metadata(seen.ended, invocation_id), seen.results, seen.arguments)


def _lines(text: Iterable[str], label: str) -> Iterator[Line | Rejected]:
    for number, line in enumerate(text, 1):
        if '"info":' in line and any(event in line for event in QUOTED_EVENTS):
            try:
                yield decode(line, Line)
            except InputError as error:
                yield rejected(f"{label}:{number}", str(error))


def _add(line: Line, invocation: _Invocation) -> None:
    data, arguments = line.data, invocation.arguments
    invocation.ended = line.info.ts
    invocation.executed |= line.info.name in EXECUTED
    arguments.target = data.target_name or arguments.target
    if flags := str(data.args.get("invocation_command") or "").split():
        arguments.empty = "--empty" in flags
        arguments.sample = any(flag.startswith("--sample") for flag in flags)
    if (node := data.node_info) and (result := data.run_result):
        whole = {
            "name": "node",
            "started_at": node.node_started_at,
            "completed_at": node.node_finished_at,
        }
        known = {
            "unique_id": node.unique_id,
            "timing": result.get("timing_info") or [whole],
            "relation_name": node.node_relation and node.node_relation.relation_name,
        }
        invocation.results.append(result | known)


# MERGED sources.dbt.artifacts

Content = TypeVar("Content", Manifest, RunResults, Catalog)

NO_MANIFEST = "needs the manifest.json of its dbt project: name both in one ingest"
NO_RUNS_IN_LOG = "passed over: no runs in this dbt log; those need dbt 1.5 and the debug level"


@dataclass(eq=False)
class Artifact(Generic[Content]):
    label: str
    load: Callable[[], Content]
    time: datetime
    invocation: str
    nodes: frozenset[str]
    relations: frozenset[str]
    arguments: Arguments

    @property
    def folder(self) -> Path:
        return Path(self.label).parent


@dataclass
class Bundle:
    manifest: Artifact[Manifest]
    results: list[Artifact[RunResults]] = field(default_factory=list)
    catalogs: list[Artifact[Catalog]] = field(default_factory=list)

    @property
    def arguments(self) -> Arguments:
        """How dbt was called for the manifest, which itself does not say."""
        alike = [results for results in self.results if _may_share_target(results, self.manifest)]
        nearest = max(alike, key=partial(_closeness, self.manifest), default=None)
        return nearest.arguments if nearest else Arguments()


class Archive:
    def __init__(self) -> None:
        self._manifests: list[Artifact[Manifest]] = []
        self._results: list[Artifact[RunResults]] = []
        self._logged: list[Artifact[RunResults]] = []
        self._catalogs: list[Artifact[Catalog]] = []

    def add(self, file: InputFile) -> Iterator[SourceItem]:
        try:
            match kind_of(file):
                case Kind.MANIFEST:
                    self._manifests.append(_outline(file.label, partial(load, file, Manifest)))
                case Kind.RUN_RESULTS:
                    self._results.append(_outline(file.label, partial(load, file, RunResults)))
                case Kind.CATALOG:
                    self._catalogs.append(_outline(file.label, partial(load, file, Catalog)))
                case Kind.LOG:
                    yield from self._add_log(file)
                case _ if file.folder is None:
                    yield notice(file.label, "passed over: a dbt artifact that holds no lineage")
        except InputError as error:
            yield rejected(file.label, str(error))

    def bundles(self) -> tuple[list[Bundle], list[Rejected]]:
        """Oldest first, and the artifacts that go with no manifest."""
        bundles = [Bundle(m) for m in sorted(self._manifests, key=lambda manifest: manifest.time)]
        strays = []
        for results in self._each_invocation_once():
            if bundle := _bundle_for(results, bundles):
                bundle.results.append(results)
            elif results.nodes:
                strays.append(results.label)
        for catalog in sorted(self._catalogs, key=lambda catalog: catalog.time):
            if bundle := _bundle_for(catalog, bundles):
                bundle.catalogs.append(catalog)
            elif catalog.nodes:
                strays.append(catalog.label)
        return bundles, [rejected(label, NO_MANIFEST) for label in dict.fromkeys(strays)]

    def _add_log(self, file: InputFile) -> Iterator[SourceItem]:
        found = list(read_log(file))
        for item in found:
            if isinstance(item, Rejected):
                yield item
            else:
                self._logged.append(_outline(file.label, _holding(item)))
        if not found and file.folder is None:
            yield notice(file.label, NO_RUNS_IN_LOG)

    def _each_invocation_once(self) -> Iterable[Artifact[RunResults]]:
        """Run results say more than a log does, except that a log always names the target."""
        logged = {results.invocation: results for results in self._logged}
        for results in self._results:
            if log := logged.get(results.invocation):
                results.arguments.target = results.arguments.target or log.arguments.target
        return (logged | {results.invocation: results for results in self._results}).values()


def _holding(results: RunResults) -> Callable[[], RunResults]:
    return lambda: results


def _outline(label: str, load: Callable[[], Content]) -> Artifact[Content]:
    content = load()
    arguments = Arguments()
    if isinstance(content, RunResults):
        arguments = content.args
        entries = {_text(result, "unique_id"): result for result in content.results}
    else:
        entries = content.nodes | (content.sources or {})
    return Artifact(
        label,
        load,
        parse_time(content.metadata.generated_at),
        content.metadata.invocation_id or content.metadata.generated_at,
        frozenset(map(sys.intern, entries)),
        frozenset(sys.intern(_text(entry, "relation_name")) for entry in entries.values()) - {""},
        arguments,
    )


def _text(entry: object, key: str) -> str:
    return str(entry.get(key) or "") if isinstance(entry, dict) else ""


def _bundle_for(artifact: Artifact[Any], bundles: Sequence[Bundle]) -> Bundle | None:
    def fit(bundle: Bundle) -> tuple[object, ...]:
        manifest = bundle.manifest
        same_invocation, nearness = _closeness(manifest, artifact)
        same_folder = manifest.folder == artifact.folder
        return same_invocation, _may_share_target(artifact, manifest), same_folder, nearness

    related = [
        bundle
        for bundle in bundles
        if bundle.manifest.invocation == artifact.invocation
        or not bundle.manifest.nodes.isdisjoint(artifact.nodes)
    ]
    return max(related, key=fit, default=None)


def _closeness(manifest: Artifact[Manifest], other: Artifact[Any]) -> tuple[bool, float]:
    return manifest.invocation == other.invocation, -abs(manifest.time - other.time).total_seconds()


def _may_share_target(artifact: Artifact[Any], manifest: Artifact[Manifest]) -> bool:
    return not artifact.relations or not artifact.relations.isdisjoint(manifest.relations)
