"""dbt's JSON logs, as the run results of each invocation in them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from downriver.model.errors import InputError
from downriver.sources.dbt.formats import Arguments, Metadata, RunResults
from downriver.sources.dbt.loading import decode
from downriver.sources.files import READ_ERRORS, InputFile, bounded_lines, describe_read_error
from downriver.sources.source import Rejected, rejected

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
