"""Find Spark's event logs among files, and replay each, keeping only what is still running."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Annotated

import msgspec
from msgspec import Struct, field

from downriver.model.errors import InputError
from downriver.plugins.sources import Notice, Rejected, notice, rejected
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.json_values import Located, decode_json
from downriver.sources.spark.launch import WATCH_PROPERTY
from downriver.sources.spark.plans.operators import PlanInfo
from downriver.sources.spark.plans.tracing import Traced, trace

Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=200_000_000_000_000)]
Amount = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

MAX_LINE = 128 << 20

LISTENER_EVENT = re.compile(
    r'^\W{0,8}\{.{0,200}?"Event"\s*:\s*"(?:SparkListener|org\.apache\.spark\.|DBCEventLogging)',
    re.MULTILINE,
)
ROLLED = re.compile(r"events_(\d{1,9})_([^.]+)")
ROLLED_BY_DATABRICKS = re.compile(r'"Rollover Number": ?(\d{1,9}), ?"SparkContext Id": ?(-?\d+)')
STATUS_MARKER = "appstatus_"
OTHER_CODECS = re.compile(
    r"(?:events_\d+_|app-|application_|local-|spark-)[\w-]+\.(lz4|snappy|lzf)(?:\.\w+)?"
)

NOT_FAILURES = ("Success", "TaskKilled", "TaskCommitDenied")

ERROR_CLASS = re.compile(r"\[([A-Z][A-Z_.\d]{2,100})\]|\b([A-Z]\w{1,80}(?:Exception|Error))\b")


def _spaced(name: str) -> str:
    return name.replace("_", " ").title().replace("Id", "ID").replace("Cpu", "CPU")


class Spaced(Struct, rename=_spaced):
    """Spark's core writes its keys as `App ID`."""


class Properties(Struct):
    execution_id: str | None = field(name="spark.sql.execution.id", default=None)
    warehouse: str | None = field(name="spark.sql.warehouse.dir", default=None)
    metastore: str | None = field(name="hive.metastore.uris", default=None)
    watch: str | None = field(name=WATCH_PROPERTY, default=None)


class EnvironmentUpdate(Spaced):
    spark_properties: Properties = field(default_factory=Properties)
    hadoop_properties: Properties = field(default_factory=Properties)
    system_properties: Properties = field(default_factory=Properties)


class ApplicationStart(Spaced):
    app_name: str
    timestamp: Milliseconds
    app_id: str | None = None
    app_attempt_id: str | None = None


class ApplicationEnd(Spaced):
    timestamp: Milliseconds
    exit_code: int | None = field(name="ExitCode", default=None)


class JobStart(Spaced):
    job_id: int
    stage_ids: list[int] = []
    properties: Properties | None = None


class Failure(Spaced):
    message: str | None = None


class JobResult(Spaced):
    exception: Failure | None = None


class JobEnd(Spaced):
    job_id: int
    job_result: JobResult


class Volumes(Spaced):
    bytes_read: Amount = 0
    records_read: Amount = 0
    bytes_written: Amount = 0
    records_written: Amount = 0
    shuffle_bytes_written: Amount = 0


class TaskMetrics(Spaced):
    executor_cpu_time: Amount = 0
    executor_deserialize_cpu_time: Amount = 0
    peak_execution_memory: Amount = 0
    disk_bytes_spilled: Amount = 0
    input_metrics: Volumes = field(default_factory=Volumes)
    output_metrics: Volumes = field(default_factory=Volumes)
    shuffle_write_metrics: Volumes = field(default_factory=Volumes)


class EndReason(Spaced):
    reason: str


class TaskEnd(Spaced):
    stage_id: int
    task_end_reason: EndReason
    task_metrics: TaskMetrics | None = None


class PlanUpdate(Struct, rename="camel"):
    execution_id: int
    physical_plan_description: str
    spark_plan_info: PlanInfo


class ExecutionStart(PlanUpdate, rename="camel"):
    time: Milliseconds
    root_execution_id: int | None = None


class ExecutionEnd(Struct, rename="camel"):
    execution_id: int
    time: Milliseconds
    error_message: str | None = None
    """Empty after a success. Absent before Spark 3.4."""


class TableCreated(Struct):
    database: str
    name: str


class Envelope(Spaced):
    event: str


KINDS: dict[str, type[Struct]] = {
    "SparkListenerEnvironmentUpdate": EnvironmentUpdate,
    "SparkListenerApplicationStart": ApplicationStart,
    "SparkListenerApplicationEnd": ApplicationEnd,
    "SparkListenerJobStart": JobStart,
    "SparkListenerJobEnd": JobEnd,
    "SparkListenerTaskEnd": TaskEnd,
    "SparkListenerSQLExecutionStart": ExecutionStart,
    "SparkListenerSQLAdaptiveExecutionUpdate": PlanUpdate,
    "SparkListenerSQLExecutionEnd": ExecutionEnd,
    "CreateTableEvent": TableCreated,
}


def _read_listener_event(line: str) -> Struct | None:
    """Decode an event, or give None if it is of no interest. A malformed one is an `InputError`."""
    try:
        name = msgspec.json.decode(line, type=Envelope).event
        kind = KINDS.get(name.rpartition(".")[2])
        return msgspec.json.decode(line, type=kind) if kind else None
    except msgspec.ValidationError as error:
        decode_json(line)
        raise InputError(f"not a listener event that Spark writes: {error}") from None
    except (ValueError, RecursionError):
        # This says what is wrong with the JSON, in the same words as for any other file.
        decode_json(line)
        raise InputError("not JSON that Spark writes") from None


def is_event_log(file: InputFile) -> bool:
    name = _name(file)
    if OTHER_CODECS.fullmatch(name) or (name.startswith(STATUS_MARKER) and not file.head):
        return True
    return '"Event"' in file.head and bool(LISTENER_EVENT.search(file.head))


def applications(files: Sequence[InputFile]) -> Iterator["Application"]:
    """Group files into logs, each with its parts in the order in which they were written."""
    logs: dict[object, dict[int, InputFile]] = {}
    for file in sorted(files, key=lambda file: file.label.endswith(".compact")):
        if _name(file).startswith(STATUS_MARKER):
            continue
        if rolled := ROLLED.match(_name(file)) or ROLLED_BY_DATABRICKS.search(file.head[:500]):
            parts, number = logs.setdefault(rolled[2], {}), int(rolled[1])
            # A compacted part has lost its finished jobs, so the original wins while it is there.
            parts.setdefault(number, file)
        else:
            logs[file] = {0: file}
    return (Application([parts[number] for number in sorted(parts)]) for parts in logs.values())


def _read_lines(file: InputFile) -> Iterator[Located | Rejected]:
    if codec := OTHER_CODECS.fullmatch(_name(file)):
        remedy = "set spark.eventLog.compression.codec to zstd"
        yield rejected(file.label, f"event logs compressed with {codec[1]} are not read; {remedy}")
        return
    try:
        with file.text() as text:
            # One enormous plan must not lose the rest of the log.
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                where = f"{file.label}:{number}"
                if len(line) == MAX_LINE:
                    while line and not line.endswith("\n"):
                        line = text.readline(MAX_LINE)
                    yield rejected(where, f"the event is over {MAX_LINE >> 20} MiB")
                elif line.strip("\x1a \t\n"):
                    yield Located(where, line)
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))


def _name(file: InputFile) -> str:
    return PurePath(file.label).name


class Costs(Struct):
    """What tasks cost, added up."""

    totals: Counter[str] = field(default_factory=Counter)
    cpu_nanoseconds: int = 0
    peak_memory: int = 0
    """The most bytes of execution memory that one task held."""

    def add(self, other: "Costs") -> None:
        self.totals.update(other.totals)
        self.cpu_nanoseconds += other.cpu_nanoseconds
        self.peak_memory = max(self.peak_memory, other.peak_memory)

    def metrics(self) -> dict[str, float | None]:
        own = {"cpu_seconds": self.cpu_nanoseconds / 1e9, "peak_memory_bytes": self.peak_memory}
        return {**self.totals, **own} if self.totals else {}


class Action(Struct, eq=False):
    """An execution. One that writes also holds those that Spark nests in it to do the work."""

    id: int
    root_id: int
    started: int
    plans: dict[int, Traced] = {}
    ended: int | None = None
    error: str | None = None
    costs: Costs = field(default_factory=Costs)
    stages: list[int] = []
    databases: dict[str, str] = {}
    """Of the tables created meanwhile, since an older plan may give only a table's own name."""

    @property
    def writes(self) -> bool:
        return self.plans[self.id].write is not None

    @property
    def has_succeeded(self) -> bool:
        # A write that started no job was skipped, or refused with no word in the log.
        return self.ended is not None and self.error is None and bool(self.stages)


class Application:
    def __init__(self, parts: Sequence[InputFile]) -> None:
        self.parts = parts
        self.start: ApplicationStart | None = None
        self.end: ApplicationEnd | None = None
        self.costs = Costs()
        self.watch: str | None = None
        """The id of the watched run that launched it."""
        self.warehouse: str | None = None
        self.metastore: str | None = None
        self._by_execution: dict[int, Action] = {}
        self._by_job: dict[int, Action] = {}
        self._by_stage: dict[int, Action] = {}

    def replay(self) -> Iterator[Action | Rejected | Notice]:
        """Yield each action as it ends, and then those that never did."""
        for line in (line for part in self.parts for line in _read_lines(part)):
            if isinstance(line, Rejected):
                yield line
                continue
            try:
                event = _read_listener_event(line.value)
            except InputError as error:
                if line.value.endswith("\n"):
                    yield rejected(line.where, str(error))
                else:
                    yield notice(line.where, "the log ends in the middle of an event")
                continue
            if event and (action := self._take(event)):
                yield action
        yield from self._running()

    def _take(self, event: Struct) -> Action | None:
        match event:
            case ApplicationStart():
                self.start = self.start or event
            case ApplicationEnd():
                self.end = event
            case EnvironmentUpdate():
                self.warehouse = event.spark_properties.warehouse
                self.metastore = event.hadoop_properties.metastore
                self.watch = event.system_properties.watch
            case ExecutionStart():
                self._start_execution(event)
            case PlanUpdate():
                self._update_plan(event)
            case ExecutionEnd():
                return self._end_execution(event)
            case _:
                self._take_progress(event)
        return None

    def _take_progress(self, event: Struct) -> None:
        match event:
            case JobStart():
                self._start_job(event)
            case JobEnd():
                if action := self._by_job.pop(event.job_id, None):
                    failure = event.job_result.exception
                    action.error = _kind_of_error(failure.message or "") if failure else None
            case TaskEnd():
                costs = _costs_of(event)
                self.costs.add(costs)
                if action := self._by_stage.get(event.stage_id):
                    action.costs.add(costs)
            case TableCreated():
                for action in self._running():
                    action.databases[event.name.lower()] = event.database

    def _start_execution(self, event: ExecutionStart) -> None:
        if event.execution_id in self._by_execution:
            return
        root_id = event.execution_id if event.root_execution_id is None else event.root_execution_id
        enclosing = (a for a in self._running() if a.root_id == root_id and a.writes)
        action = next(enclosing, None) or Action(event.execution_id, root_id, event.time)
        action.plans[event.execution_id] = trace(
            event.physical_plan_description, event.spark_plan_info
        )
        self._by_execution[event.execution_id] = action

    def _update_plan(self, event: PlanUpdate) -> None:
        # A later plan follows the day's data, so it counts only where the first had no query.
        action = self._by_execution.get(event.execution_id)
        if action and action.plans[event.execution_id].result is None:
            action.plans[event.execution_id] = trace(
                event.physical_plan_description, event.spark_plan_info
            )

    def _end_execution(self, event: ExecutionEnd) -> Action | None:
        action = self._by_execution.pop(event.execution_id, None)
        if action is None or action.id != event.execution_id:
            return None
        action.ended = max(event.time, action.started)
        if event.error_message is not None:
            action.error = _kind_of_error(event.error_message) if event.error_message else None
        for execution_id in action.plans:
            self._by_execution.pop(execution_id, None)
        for stage in action.stages:
            if self._by_stage.get(stage) is action:
                del self._by_stage[stage]
        return action

    def _start_job(self, event: JobStart) -> None:
        properties = event.properties or Properties()
        self.warehouse = self.warehouse or properties.warehouse
        for execution_id, action in self._by_execution.items():
            if str(execution_id) == properties.execution_id:
                self._by_job[event.job_id] = action
                self._by_stage |= dict.fromkeys(event.stage_ids, action)
                action.stages += event.stage_ids

    def _running(self) -> list[Action]:
        return list(dict.fromkeys(self._by_execution.values()))


def _costs_of(task: TaskEnd) -> Costs:
    reason, used = task.task_end_reason.reason, task.task_metrics or TaskMetrics()
    # A task that is tried again would count its rows twice.
    moved = used if reason == "Success" else TaskMetrics()
    totals = Counter(
        tasks=1,
        failed_tasks=int(reason not in NOT_FAILURES),
        spilled_bytes=used.disk_bytes_spilled,
        shuffled_bytes=moved.shuffle_write_metrics.shuffle_bytes_written,
        rows_read=moved.input_metrics.records_read,
        bytes_read=moved.input_metrics.bytes_read,
        rows_written=moved.output_metrics.records_written,
        bytes_written=moved.output_metrics.bytes_written,
    )
    cpu = used.executor_cpu_time + used.executor_deserialize_cpu_time
    return Costs(totals, cpu, used.peak_execution_memory)


def _kind_of_error(message: str) -> str:
    """Keep only an error's kind, because Spark's messages quote data."""
    found = ERROR_CLASS.search(message)
    return f"Spark failed with {found[1] or found[2]}" if found else "Spark failed"
