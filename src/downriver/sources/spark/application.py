"""Follow one application through its log, keeping only what is still running."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from downriver.model.errors import InputError
from downriver.plugins.sources import Notice, Rejected, notice, rejected
from downriver.sources.files import InputFile
from downriver.sources.spark import listener
from downriver.sources.spark.listener import TaskEnd, TaskMetrics, read_lines
from downriver.sources.spark.plans.tracing import Traced, trace

NOT_FAILURES = ("Success", "TaskKilled", "TaskCommitDenied")

ERROR_CLASS = re.compile(r"\[([A-Z][A-Z_.\d]{2,100})\]|\b([A-Z]\w{1,80}(?:Exception|Error))\b")


@dataclass
class Costs:
    """What tasks cost, added up."""

    totals: Counter[str] = field(default_factory=Counter)
    cpu_nanoseconds: int = 0
    peak_memory_bytes: int = 0
    """The most execution memory that one task held."""

    def add(self, other: "Costs") -> None:
        self.totals.update(other.totals)
        self.cpu_nanoseconds += other.cpu_nanoseconds
        self.peak_memory_bytes = max(self.peak_memory_bytes, other.peak_memory_bytes)

    def metrics(self) -> dict[str, float | None]:
        if not self.totals:
            return {}
        cpu_seconds = self.cpu_nanoseconds / 1e9
        return {
            **self.totals,
            "cpu_seconds": cpu_seconds,
            "peak_memory_bytes": self.peak_memory_bytes,
        }


@dataclass(eq=False)
class Action:
    """An execution. One that writes also holds those that Spark nests in it to do the work."""

    id: int
    root_id: int
    started: int
    plans: dict[int, Traced] = field(default_factory=dict)
    ended: int | None = None
    error: str | None = None
    costs: Costs = field(default_factory=Costs)
    stages: list[int] = field(default_factory=list)
    databases: dict[str, str] = field(default_factory=dict)
    """Of the tables created meanwhile, since an older plan may give only a table's own name."""

    @property
    def writes(self) -> bool:
        return self.plans[self.id].write is not None

    @property
    def has_succeeded(self) -> bool:
        # A write that started no job was skipped, or refused with no word in the log.
        return self.ended is not None and self.error is None and bool(self.stages)


class Application:
    def __init__(self) -> None:
        self.start: listener.ApplicationStart | None = None
        self.end: listener.ApplicationEnd | None = None
        self.costs = Costs()
        self.watch: str | None = None
        """The id of the watched run that launched it."""
        self.warehouse: str | None = None
        self.metastore: str | None = None
        self._by_execution: dict[int, Action] = {}
        self._by_job: dict[int, Action] = {}
        self._by_stage: dict[int, Action] = {}

    def replay(self, parts: Sequence[InputFile]) -> Iterator[Action | Rejected | Notice]:
        """Yield each action as it ends, and then those that never did."""
        for line in (line for part in parts for line in read_lines(part)):
            if isinstance(line, Rejected):
                yield line
                continue
            try:
                event = listener.read_listener_event(line.value)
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
            case listener.ApplicationStart():
                self.start = self.start or event
            case listener.ApplicationEnd():
                self.end = event
            case listener.EnvironmentUpdate():
                self.warehouse = event.spark_properties.warehouse
                self.metastore = event.hadoop_properties.metastore
                self.watch = event.system_properties.watch
            case listener.ExecutionStart():
                self._start_execution(event)
            case listener.PlanUpdate():
                self._update_plan(event)
            case listener.ExecutionEnd():
                return self._end_execution(event)
            case _:
                self._take_progress(event)
        return None

    def _take_progress(self, event: Struct) -> None:
        match event:
            case listener.JobStart():
                self._start_job(event)
            case listener.JobEnd():
                if action := self._by_job.pop(event.job_id, None):
                    failure = event.job_result.exception
                    action.error = _kind_of_error(failure.message or "") if failure else None
            case listener.TaskEnd():
                costs = _costs_of(event)
                self.costs.add(costs)
                if action := self._by_stage.get(event.stage_id):
                    action.costs.add(costs)
            case listener.TableCreated():
                for action in self._running():
                    action.databases[event.name.lower()] = event.database

    def _start_execution(self, event: listener.ExecutionStart) -> None:
        if event.execution_id in self._by_execution:
            return
        root_id = event.execution_id if event.root_execution_id is None else event.root_execution_id
        enclosing = (a for a in self._running() if a.root_id == root_id and a.writes)
        action = next(enclosing, None) or Action(event.execution_id, root_id, event.time)
        action.plans[event.execution_id] = _traced(event)
        self._by_execution[event.execution_id] = action

    def _update_plan(self, event: listener.PlanUpdate) -> None:
        # A later plan follows the day's data, so it counts only where the first had no query.
        action = self._by_execution.get(event.execution_id)
        if action and action.plans[event.execution_id].result is None:
            action.plans[event.execution_id] = _traced(event)

    def _end_execution(self, event: listener.ExecutionEnd) -> Action | None:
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

    def _start_job(self, event: listener.JobStart) -> None:
        properties = event.properties or listener.Properties()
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


def _traced(event: listener.PlanUpdate) -> Traced:
    return trace(event.physical_plan_description, event.spark_plan_info)


def _kind_of_error(message: str) -> str:
    """Keep only an error's kind, because Spark's messages quote data."""
    found = ERROR_CLASS.search(message)
    return f"Spark failed with {found[1] or found[2]}" if found else "Spark failed"
