"""Find the manifest that each run's results and each catalog belong to.

An archive may hold years of artifacts, so only an outline of each is kept until its turn.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from downriver.model.errors import InputError
from downriver.model.times import parse_time
from downriver.plugins.sources import Rejected, SourceItem, notice, rejected
from downriver.sources.dbt.formats import (
    Arguments,
    Catalog,
    Kind,
    LogLine,
    Manifest,
    Metadata,
    RunResults,
    decode,
    kind_of,
    load,
)
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error

# `dbt compile` finishes nodes too, but logs none of these.
EXECUTED = ("LogModelResult", "LogSeedResult", "LogSnapshotResult", "LogTestResult")
WANTED_EVENT = re.compile(f'"(?:MainReportArgs|ConcurrencyLine|NodeFinished|{"|".join(EXECUTED)})"')
Content = TypeVar("Content", Manifest, RunResults, Catalog)

NO_MANIFEST = "needs the manifest.json of its dbt project: name both in one ingest"
NO_RUNS_IN_LOG = "passed over: no runs in this dbt log; those need dbt 1.5 and the debug level"


@dataclass(eq=False)
class Artifact(Generic[Content]):
    """The outline of an artifact, and a way to load the whole of it."""

    label: str
    load: Callable[[], Content]
    time: datetime
    invocation: str
    nodes: frozenset[str]
    relations: frozenset[str]
    arguments: Arguments


@dataclass
class Bundle:
    """A manifest, with the results and catalogs that belong to it."""

    manifest: Artifact[Manifest]
    results: list[Artifact[RunResults]] = field(default_factory=list)
    catalogs: list[Artifact[Catalog]] = field(default_factory=list)

    @property
    def arguments(self) -> Arguments:
        """Work out from the nearest results how dbt was called, which a manifest does not say."""
        alike = [results for results in self.results if _may_share_target(results, self.manifest)]
        nearest = max(alike, key=partial(_closeness, self.manifest), default=None)
        return nearest.arguments if nearest else Arguments()


class Archive:
    """The artifacts of one ingest."""

    def __init__(self) -> None:
        self._manifests: list[Artifact[Manifest]] = []
        self._results: list[Artifact[RunResults]] = []
        self._logged: list[Artifact[RunResults]] = []
        self._catalogs: list[Artifact[Catalog]] = []
        # Most ingests have one manifest, which is then decoded only once.
        self._manifest = lru_cache(maxsize=1)(partial(load, form=Manifest))

    def add(self, file: InputFile) -> Iterator[SourceItem]:
        try:
            match kind_of(file):
                case Kind.MANIFEST:
                    self._manifests.append(_outline(file.label, partial(self._manifest, file)))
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
        """Group the artifacts, oldest first, and reject those that go with no manifest."""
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
        return bundles, [rejected(label, NO_MANIFEST) for label in strays]

    def _add_log(self, file: InputFile) -> Iterator[SourceItem]:
        found = list(_read_log(file))
        for item in found:
            if isinstance(item, Rejected):
                yield item
            else:
                self._logged.append(_outline(file.label, partial(copy, item)))
        if not found and file.folder is None:
            yield notice(file.label, NO_RUNS_IN_LOG)

    def _each_invocation_once(self) -> Iterable[Artifact[RunResults]]:
        """Prefer run results to a log, but take the target from the log, which always has it."""
        logged = {results.invocation: results for results in self._logged}
        for results in self._results:
            if log := logged.get(results.invocation):
                results.arguments.target = results.arguments.target or log.arguments.target
        return (logged | {results.invocation: results for results in self._results}).values()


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
        same_folder = Path(manifest.label).parent == Path(artifact.label).parent
        return same_invocation, _may_share_target(artifact, manifest), same_folder, nearness

    def is_related(bundle: Bundle) -> bool:
        shares_a_node = not bundle.manifest.nodes.isdisjoint(artifact.nodes)
        return shares_a_node or bundle.manifest.invocation == artifact.invocation

    return max(filter(is_related, bundles), key=fit, default=None)


def _closeness(manifest: Artifact[Manifest], other: Artifact[Any]) -> tuple[bool, float]:
    return manifest.invocation == other.invocation, -abs(manifest.time - other.time).total_seconds()


def _may_share_target(artifact: Artifact[Any], manifest: Artifact[Manifest]) -> bool:
    return not artifact.relations or not artifact.relations.isdisjoint(manifest.relations)


def _read_log(file: InputFile) -> Iterator[RunResults | Rejected]:
    """Turn a JSON log into the run results of each invocation that executed something."""
    invocations: dict[str, RunResults] = {}
    executed: set[str] = set()
    try:
        for number, text in enumerate(file.lines(), 1):
            if '"info":' not in text or not WANTED_EVENT.search(text):
                continue
            try:
                line = decode(text, LogLine)
            except InputError as error:
                yield rejected(f"{file.label}:{number}", str(error))
                continue
            key = line.info.invocation_id
            _add_line(line, invocations.setdefault(key, RunResults(Metadata("", key), [])))
            if line.info.name in EXECUTED:
                executed.add(key)
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))
    yield from (run for key, run in invocations.items() if key in executed and run.results)


def _add_line(line: LogLine, invocation: RunResults) -> None:
    data, arguments = line.data, invocation.args
    invocation.metadata.generated_at = line.info.ts
    arguments.target = data.target_name or arguments.target
    if flags := str(data.args.get("invocation_command") or "").split():
        arguments.empty = "--empty" in flags
        arguments.sample = any(flag.startswith("--sample") for flag in flags)
    if (node := data.node_info) and (result := data.run_result):
        whole = {"started_at": node.node_started_at, "completed_at": node.node_finished_at}
        result["unique_id"] = node.unique_id
        result["timing"] = result.get("timing_info") or [{"name": "node", **whole}]
        result["relation_name"] = node.node_relation and node.node_relation.relation_name
        invocation.results.append(result)
