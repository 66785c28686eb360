"""One invocation's results as runs: one for each model, and one for the tests of each table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from downriver.model.errors import InputError
from downriver.model.events import Document, Facets
from downriver.model.facets import Assertion, Behaviour, Environment, QualityAssertions
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.model.times import parse_time
from downriver.sources.base import SourceEvent, SourceItem, notice, rejected
from downriver.sources.dbt.artifacts import Artifact
from downriver.sources.dbt.formats import Node, Result, RunResults, convert_each
from downriver.sources.dbt.ledger import Ledger
from downriver.sources.dbt.project import BUILDER, BUILT, OWN_NAMESPACE, Project, resource_type
from downriver.sources.events import error_facet, run_uuid, stated

# MERGED sources.dbt.checks
# dbt's test results as assertions about the tables that they test.

REFERENCE = re.compile(r"\b(?:ref|source)\(([^()=]*)")
QUOTED_NAME = re.compile(r"""['"]([^'"]+)['"]""")


def by_tested_table(results: Iterable[Result], project: Project) -> dict[str, list[Result]]:
    grouped: defaultdict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.unique_id):
        for key in _tested(project.nodes[result.unique_id]):
            if key in project.tables:
                grouped[key].append(result)
    return grouped


def assertion_of(result: Result, test: Node) -> Assertion:
    """A test that only warns has still found rows that break it."""
    generic = test.test_metadata
    column = test.column_name or (generic.kwargs.get("column_name") if generic else None)
    return Assertion(
        assertion=generic.name if generic else test.name,
        success=result.status in ("pass", "success"),
        column=column.strip('"`') if isinstance(column, str) else None,
        name=test.name,
    )


def _tested(test: Node) -> list[str]:
    """A generic test is about one table, even if it reads two. One in plain SQL is about all."""
    if test.attached_node:
        return [test.attached_node]
    if test.test_metadata is None:
        return list(dict.fromkeys(test.parents))
    reference = REFERENCE.search(str(test.test_metadata.kwargs.get("model")))
    names = QUOTED_NAME.findall(reference[1]) if reference else []
    named = [key for key in test.parents if names and key.endswith("." + ".".join(names))]
    return (named or test.parents)[-1:]


# MERGED sources.dbt.row_counts
# How many rows a model's run wrote, from its adapter's response.

# Snowflake fills these by itself, so the statement that makes one counts nothing.
FILLED_LATER = ("dynamic_table", "interactive_table", "materialized_view")


class RowCounts:
    """Snowflake answers CREATE TABLE with one row, which says that it did so.

    Its newer adapters put the number of rows inserted in that 1's place, unless there were none.
    So where an adapter is known to count, a bare 1 means an empty table.
    """

    def __init__(self, project: Project, ledger: Ledger, time: datetime) -> None:
        self._project = project
        self._ledger = ledger
        self._time = time

    def learn(self, result: Result) -> None:
        """Call this for each result of an invocation before asking about any."""
        response = result.adapter_response
        if response and self._project.adapter == "snowflake" and self._kind(result) == "table":
            has_counted = response.rows_inserted is not None or (response.rows_affected or 0) > 1
            if has_counted:
                self._ledger.note_row_count(self._time)

    def written_by(self, result: Result) -> int | None:
        response, kind = result.adapter_response, self._kind(result)
        rows = response.rows_affected if response else None
        if response is None or rows is None or not 0 <= rows < 2**63 or kind == "view":
            return None
        if self._project.adapter != "snowflake" or rows != 1:
            return int(rows)
        changed = (response.rows_inserted, response.rows_updated, response.rows_deleted)
        if kind in FILLED_LATER:
            return None
        if any(count is not None for count in changed):
            return int(any(changed))
        if kind == "table":
            return 0 if self._ledger.counts_rows_at(self._time) else None
        return 1

    def _kind(self, result: Result) -> str | None:
        return self._project.nodes[result.unique_id].config.materialized


# MERGED sources.dbt.runs

# Other commands, such as `compile` and `docs generate`, report success for what they never ran.
EXECUTING_COMMANDS = (None, "build", "run", "seed", "snapshot", "test", "retry")
SUCCEEDED = ("success", "pass", "warn")
FAILED = ("error", "fail", "runtime error", "partial success")
UNKNOWN_NODES = "passed over in part: it ran models or tables that its manifest does not have"
ERROR_HEADING = re.compile(r"\A[\w ]*Error in [\w ]+ \S+ \(.*\)\n\s*(?=\S)")

Span = tuple[datetime, datetime]


class Invocation:
    def __init__(
        self,
        artifact: Artifact[RunResults],
        project: Project,
        environment: Environment,
        ledger: Ledger,
    ) -> None:
        self._artifact = artifact
        self._project = project
        self._environment = environment
        self._ledger = ledger
        self._row_counts = RowCounts(project, ledger, artifact.time)
        self._spans: dict[str, Span] = {}

    def read(self) -> Iterator[SourceItem]:
        label, project = self._artifact.label, self._project
        if self._artifact.arguments.which not in EXECUTING_COMMANDS:
            return
        numbered = {f"result {n}": r for n, r in enumerate(self._artifact.load().results, 1)}
        results, rejections = convert_each(numbered, Result, label)
        yield from rejections
        models, tests = [], []
        for result in filter(_was_executed, results.values()):
            if not self._is_in_manifest(result):
                yield notice(label, UNKNOWN_NODES)
                continue
            try:
                self._spans[result.unique_id] = _span(result, self._artifact.time)
            except InputError as error:
                yield rejected(f"{label}: {result.unique_id}", str(error))
                continue
            if result.unique_id in project.built:
                models.append(result)
                self._row_counts.learn(result)
            elif resource_type(result.unique_id) == "test":
                tests.append(result)
        for result in models:
            yield from self._model_run(result)
        still_failing = by_tested_table(self._failures_left_untested(tests), project)
        for key, of_table in by_tested_table(tests, project).items():
            yield from self._test_run(key, of_table, still_failing.get(key, []))

    def _failures_left_untested(self, tests: Sequence[Result]) -> list[Result]:
        """A test that failed stays failed until it passes, whichever others are selected."""
        if not self._environment.production:
            return []
        time, ledger = self._artifact.time, self._ledger
        for result in tests:
            ledger.note_test(result.unique_id, time, has_failed=result.status in FAILED)
        untested = self._project.nodes.keys() - {result.unique_id for result in tests}
        return [Result(test, "fail") for test in ledger.failing_tests(time) if test in untested]

    def _is_in_manifest(self, result: Result) -> bool:
        node = self._project.nodes.get(result.unique_id)
        if node is None:
            return False
        relations = {result.relation_name, node.relation_name}
        return len(relations) == 1 or not all(relations)

    def _model_run(self, result: Result) -> Iterator[SourceItem]:
        project, key = self._project, result.unique_id
        rows = self._row_counts.written_by(result)
        statistics = {} if rows is None else {"outputStatistics": {"rowCount": rows}}
        scanned = result.adapter_response.bytes_processed if result.adapter_response else None
        return self._run(
            project.job(key),
            [result],
            error=_cause_of(result) if result.status in FAILED else None,
            behaviour=Behaviour({"bytes_read": scanned}) if scanned else None,
            job_facets=project.job_facets(key, project.sql(key, result.compiled_code)),
            inputs=[BUILDER.dataset(name) for name in project.inputs(key)],
            outputs=[BUILDER.dataset(project.tables[key], statistics)],
        )

    def _test_run(
        self, key: str, results: Sequence[Result], still_failing: Sequence[Result]
    ) -> Iterator[SourceItem]:
        project, standing = self._project, [*results, *still_failing]
        checks = [assertion_of(result, project.nodes[result.unique_id]) for result in standing]
        failed = [project.nodes[r.unique_id].name for r in standing if r.status in FAILED]
        facets = project.job_facets(key)
        facets["jobType"]["jobType"] = "TEST"
        # Other work runs between a table's tests, so only their own time is counted.
        spans = [self._spans[result.unique_id] for result in results]
        seconds = sum((end - start).total_seconds() for start, end in spans)
        return self._run(
            Name(project.namespace, f"{project.job(key).name}.tests"),
            results,
            error=f"failed: {', '.join(failed)}" if failed else None,
            behaviour=Behaviour({DURATION: round(seconds, 6)}),
            job_facets=facets,
            inputs=[BUILDER.dataset(project.tables[key], stated(QualityAssertions(checks)))],
        )

    def _run(
        self,
        job: Name,
        results: Sequence[Result],
        *,
        error: str | None,
        behaviour: Behaviour | None,
        job_facets: Facets,
        inputs: Sequence[Document],
        outputs: Sequence[Document] = (),
    ) -> Iterator[SourceItem]:
        invocation, pipeline = self._artifact.invocation, self._project.name
        if not self._environment.production:
            # Under names of its own and with no datasets, it cannot touch production's graph.
            suffix = f"@{self._environment.name}"
            job, pipeline = Name(job.namespace, job.name + suffix), pipeline + suffix
            job_facets, inputs, outputs = {}, (), ()
        run_id = run_uuid(BUILDER.producer, invocation, job.name)
        parent = {
            "run": {"runId": invocation},
            "job": {"namespace": OWN_NAMESPACE, "name": pipeline},
        }
        facets = stated(self._environment, behaviour) | {"parent": parent}
        if error:
            facets |= error_facet(error, "SQL")
        starts, ends = zip(*(self._spans[result.unique_id] for result in results), strict=True)
        where = f"{self._artifact.label}: {results[0].unique_id}"
        yield SourceEvent(where, BUILDER.run_event("START", min(starts), job, run_id))
        ending = "FAIL" if error else "COMPLETE"
        event = BUILDER.run_event(
            ending, max(ends), job, run_id, facets, job_facets, inputs, outputs
        )
        yield SourceEvent(where, event)


def _cause_of(result: Result) -> str:
    """An alert shows an error's first line, where dbt puts only the model's name and file."""
    message = ERROR_HEADING.sub("", str(result.message or result.status))
    return re.sub(r"\A(.*:)\n\s*", r"\1 ", message)


def _was_executed(result: Result) -> bool:
    is_about_a_table = resource_type(result.unique_id) in (*BUILT, "test")
    return is_about_a_table and result.status in (*SUCCEEDED, *FAILED)


def _span(result: Result, reported: datetime) -> Span:
    """The execution without the compiling. Older versions keep no times of a node that failed."""
    for timing in sorted(result.timing or (), key=lambda timing: timing.name != "execute"):
        if timing.started_at and timing.completed_at:
            return parse_time(timing.started_at), parse_time(timing.completed_at)
    try:
        return reported - timedelta(seconds=max(result.execution_time or 0, 0)), reported
    except (OverflowError, ValueError):
        raise InputError("its execution_time is not a possible number of seconds") from None
