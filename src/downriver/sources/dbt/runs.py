"""One invocation's results as runs: one for each model, and one for the tests of each table."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from downriver.model.errors import InputError
from downriver.model.events import Document, Facets
from downriver.model.facets import Behaviour, Environment, QualityAssertions
from downriver.model.names import Name
from downriver.model.profiles import DURATION
from downriver.model.times import parse_time
from downriver.sources.building import error_facet, run_uuid, stated
from downriver.sources.dbt.artifacts import Artifact
from downriver.sources.dbt.checks import assertion_of, by_tested_table
from downriver.sources.dbt.formats import Result, RunResults
from downriver.sources.dbt.ledger import Ledger
from downriver.sources.dbt.loading import convert_each
from downriver.sources.dbt.project import BUILDER, BUILT, OWN_NAMESPACE, Project, resource_type
from downriver.sources.dbt.row_counts import RowCounts
from downriver.sources.source import Found, Reading, notice, rejected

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

    def read(self) -> Iterator[Reading]:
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

    def _model_run(self, result: Result) -> Iterator[Reading]:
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
    ) -> Iterator[Reading]:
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
    ) -> Iterator[Reading]:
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
        yield Found(where, BUILDER.run_event("START", min(starts), job, run_id))
        ending = "FAIL" if error else "COMPLETE"
        event = BUILDER.run_event(
            ending, max(ends), job, run_id, facets, job_facets, inputs, outputs
        )
        yield Found(where, event)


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
