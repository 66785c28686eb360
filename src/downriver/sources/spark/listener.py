"""Find Spark's event logs among files, and decode the few events and fields that are needed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Annotated

import msgspec
from msgspec import Struct, field

from downriver.model.errors import InputError
from downriver.plugins.sources import Rejected, rejected
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.json_values import Located, decode_json
from downriver.sources.spark.launch import WATCH_PROPERTY
from downriver.sources.spark.plans.operators import PlanInfo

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


def read_listener_event(line: str) -> Struct | None:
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


def by_application(files: Sequence[InputFile]) -> list[list[InputFile]]:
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
    return [[parts[number] for number in sorted(parts)] for parts in logs.values()]


def read_lines(file: InputFile) -> Iterator[Located | Rejected]:
    if codec := OTHER_CODECS.fullmatch(_name(file)):
        remedy = "set spark.eventLog.compression.codec to zstd"
        yield rejected(file.label, f"event logs compressed with {codec[1]} are not read; {remedy}")
        return
    try:
        with file.text() as text:
            # One enormous plan must not lose the rest of the log.
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    while line and not line.endswith("\n"):
                        line = text.readline(MAX_LINE)
                    yield rejected(
                        f"{file.label}:{number}", f"the event is over {MAX_LINE >> 20} MiB"
                    )
                elif line.strip("\x1a \t\n"):
                    yield Located(f"{file.label}:{number}", line)
    except READ_ERRORS as error:
        yield rejected(file.label, describe_read_error(error))


def _name(file: InputFile) -> str:
    return PurePath(file.label).name
