"""Ingest dbt's artifacts: declare each manifest, and turn each invocation's results into runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from downriver.model.errors import InputError
from downriver.model.events import Document, Facets
from downriver.model.facets import Assertion, Behaviour, Environment, QualityAssertions
from downriver.model.names import Name, id_of
from downriver.model.profiles import DURATION
from downriver.model.times import is_future, parse_time
from downriver.plugins.sources import (
    Idle,
    Notice,
    ReadOptions,
    SourceEvent,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.dbt.artifacts import Archive, Artifact, Bundle
from downriver.sources.dbt.declarations import Declarations, ProjectState
from downriver.sources.dbt.formats import (
    Arguments,
    Kind,
    Node,
    Result,
    RunResults,
    convert_each,
    is_by_product,
    is_in_a_package,
    kind_of,
    project_of,
)
from downriver.sources.dbt.project import BUILDER, BUILT, OWN_NAMESPACE, Project, resource_type
from downriver.sources.dbt.readers import tested
from downriver.sources.dbt.targets import classify_target
from downriver.sources.events import error_facet, run_uuid, stated
from downriver.sources.files import InputFile
from downriver.sources.ledger import Ledger

NEVER_COMPILED = "a dbt project with no manifest.json: run `dbt compile` in it first"
EVENT_SUFFIXES = (".jsonl", ".ndjson")

# Snowflake fills these by itself, so the statement that makes one counts nothing.
FILLED_LATER = ("dynamic_table", "interactive_table", "materialized_view")
# Other commands, such as `compile` and `docs generate`, report success for what they never ran.
EXECUTING_COMMANDS = (None, "build", "run", "seed", "snapshot", "test", "retry")
SUCCEEDED = ("success", "pass", "warn")
FAILED = ("error", "fail", "runtime error", "partial success")
UNKNOWN_NODES = "passed over in part: it ran models or tables that its manifest does not have"
ERROR_HEADING = re.compile(r"\A[\w ]*Error in [\w ]+ \S+ \(.*\)\n\s*(?=\S)")

Span = tuple[datetime, datetime]


@dataclass
class Invocation:
    """Makes an invocation's runs: one for each model, and one for each table's tests."""

    _artifact: Artifact[RunResults]
    _project: Project
    _environment: Environment
    _state: ProjectState
    _spans: dict[str, Span] = field(default_factory=dict)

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
                self._note_row_count(result)
            elif resource_type(result.unique_id) == "test":
                tests.append(result)
        for result in models:
            yield from self._model_run(result)
        still_failing = _by_tested_table(self._failures_left_untested(tests), project)
        for key, of_table in _by_tested_table(tests, project).items():
            yield from self._test_run(key, of_table, still_failing.get(key, []))

    def _failures_left_untested(self, tests: Sequence[Result]) -> list[Result]:
        """List the tests that did not run now, and failed when they last did."""
        if not self._environment.production:
            return []
        time, failures = self._artifact.time, self._state.test_failures

        def is_failing(test: str) -> bool:
            earlier = [then for then in failures.get(test, ()) if then <= time]
            return bool(earlier) and failures[test][max(earlier)]

        for result in tests:
            if (result.status in FAILED) != is_failing(result.unique_id) and not is_future(time):
                failures.setdefault(result.unique_id, {})[time] = result.status in FAILED
        untested = self._project.nodes.keys() - {result.unique_id for result in tests}
        return [Result(test, "fail") for test in untested & failures.keys() if is_failing(test)]

    def _note_row_count(self, result: Result) -> None:
        """Remember that this project's Snowflake adapter counts the rows of a new table."""
        response, time = result.adapter_response, self._artifact.time
        kind = self._project.nodes[result.unique_id].config.materialized
        if response is None or self._project.adapter != "snowflake" or kind != "table":
            return
        if response.rows_inserted is not None or (response.rows_affected or 0) > 1:
            self._state.counts_rows_since = min(time, self._state.counts_rows_since or time)

    def _rows_written(self, result: Result) -> int | None:
        """Read a model's row count from its adapter's response.

        Snowflake answers CREATE TABLE with one row, which says that it did so. Its newer adapters
        put the number of rows inserted in that 1's place, unless there were none. So where an
        adapter is known to count, a bare 1 means an empty table.
        """
        response, counts_since = result.adapter_response, self._state.counts_rows_since
        kind = self._project.nodes[result.unique_id].config.materialized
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
            return 0 if counts_since and counts_since <= self._artifact.time else None
        return 1

    def _is_in_manifest(self, result: Result) -> bool:
        if (node := self._project.nodes.get(result.unique_id)) is None:
            return False
        relations = {result.relation_name, node.relation_name}
        return len(relations) == 1 or not all(relations)

    def _model_run(self, result: Result) -> Iterator[SourceItem]:
        project, key = self._project, result.unique_id
        # The declaration states the gaps. A run without SQL does not undo the SQL that stands.
        model = replace(project.definition(key, result.compiled_code), gaps=())
        rows = self._rows_written(result)
        statistics = {} if rows is None else {"outputStatistics": {"rowCount": rows}}
        scanned = result.adapter_response.bytes_processed if result.adapter_response else None
        return self._run(
            project.job(key),
            [result],
            error=_cause_of(result) if result.status in FAILED else None,
            behaviour=Behaviour({"bytes_read": scanned}) if scanned else None,
            job_facets=project.job_facets(key, model),
            inputs=[BUILDER.dataset(name) for name in model.inputs],
            outputs=[BUILDER.dataset(project.tables[key], statistics)],
        )

    def _test_run(
        self, key: str, results: Sequence[Result], still_failing: Sequence[Result]
    ) -> Iterator[SourceItem]:
        project, counted = self._project, [*results, *still_failing]
        checks = [_assertion_of(result, project.nodes[result.unique_id]) for result in counted]
        failed = [project.nodes[r.unique_id].name for r in counted if r.status in FAILED]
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
        parent = {"run": {"runId": invocation}, "job": Name(OWN_NAMESPACE, pipeline).to_dict()}
        facets = stated(self._environment, behaviour) | {"parent": parent}
        if error:
            facets |= error_facet(error, "SQL")
        starts, ends = zip(*(self._spans[result.unique_id] for result in results), strict=True)
        where = f"{self._artifact.label}: {results[0].unique_id}"
        yield SourceEvent(where, BUILDER.run_event("START", min(starts), job, run_id))
        ending = "FAIL" if error else "COMPLETE"
        end = BUILDER.run_event(ending, max(ends), job, run_id, facets, job_facets, inputs, outputs)
        yield SourceEvent(where, end)


def _cause_of(result: Result) -> str:
    """Put an error's cause on its first line, which alerts show, in place of dbt's heading."""
    message = ERROR_HEADING.sub("", str(result.message or result.status))
    return re.sub(r"\A(.*:)\n\s*", r"\1 ", message)


def _was_executed(result: Result) -> bool:
    is_about_a_table = resource_type(result.unique_id) in (*BUILT, "test")
    return is_about_a_table and result.status in (*SUCCEEDED, *FAILED)


def _span(result: Result, reported: datetime) -> Span:
    """Find when a node ran, compiling aside. Older versions keep no times of a failed one."""
    for timing in sorted(result.timing or (), key=lambda timing: timing.name != "execute"):
        if timing.started_at and timing.completed_at:
            return parse_time(timing.started_at), parse_time(timing.completed_at)
    try:
        return reported - timedelta(seconds=max(result.execution_time or 0, 0)), reported
    except (OverflowError, ValueError):
        raise InputError("its execution_time is not a possible number of seconds") from None


def _by_tested_table(results: Iterable[Result], project: Project) -> dict[str, list[Result]]:
    grouped: defaultdict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.unique_id):
        for key in tested(project.nodes[result.unique_id]):
            if key in project.tables:
                grouped[key].append(result)
    return grouped


def _assertion_of(result: Result, test: Node) -> Assertion:
    """Turn a test's result into an assertion. A test that only warns has still failed."""
    generic = test.test_metadata
    column = test.column_name or (generic.kwargs.get("column_name") if generic else None)
    return Assertion(
        assertion=generic.name if generic else test.name,
        success=result.status in ("pass", "success"),
        column=column.strip('"`') if isinstance(column, str) else None,
        name=test.name,
    )


class DbtArtifacts:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        """Claim artifacts, and the rest of a project, whose SQL the manifest accounts for."""
        if kind_of(file) or is_by_product(file):
            return True
        return file.suffix not in EVENT_SUFFIXES and project_of(file) is not None

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        return each_problem_once(_read([f for f in files if not is_in_a_package(f)], options))


def _read(files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
    archive = Archive()
    for file in files:
        yield from archive.add(file)
    bundles, strays = archive.bundles()
    yield from strays
    yield from _projects_without_manifest(files)
    settings = options.settings
    bundles.sort(key=lambda bundle: classify_target(bundle.arguments, settings.production_targets))
    ledgers: dict[str, Ledger[ProjectState]] = {}
    for bundle in bundles:
        try:
            project = Project(bundle.manifest.load(), bundle.manifest.label, options)
            key = f"dbt {id_of(project.name, options.namespace or project.adapter)}"
            ledger = ledgers.get(key) or ledgers.setdefault(key, Ledger(key, ProjectState, options))
            yield from _read_bundle(bundle, project, ledger, options)
        except InputError as error:
            yield rejected(bundle.manifest.label, str(error))


def _read_bundle(
    bundle: Bundle, project: Project, ledger: Ledger[ProjectState], options: ReadOptions
) -> Iterator[SourceItem]:
    def environment_of(arguments: Arguments) -> Environment:
        kind = classify_target(arguments, options.settings.production_targets)
        return ledger.state.production.environment_of(kind, arguments.target, project.schemas)

    manifest = bundle.manifest
    yield from project.rejections
    environment = environment_of(bundle.arguments)
    if environment.production:
        declarations = Declarations(project, ledger, manifest.label, manifest.time)
        yield from declarations.of_manifest()
        for catalog in bundle.catalogs:
            yield from declarations.of_catalog(catalog)
    else:
        yield _left_out(manifest.label, environment, bundle.arguments)
    # The log compares a subject with what is committed, so one manifest's must be before the next.
    yield from (ledger.bookmark(), Idle())
    for results in sorted(bundle.results, key=lambda results: results.time):
        environment = environment_of(results.arguments)
        yield from Invocation(results, project, environment, ledger.state).read()
    yield ledger.bookmark()


def _left_out(label: str, environment: Environment, arguments: Arguments) -> Notice:
    if arguments.empty or arguments.sample:
        why = "it ran with --empty or --sample"
    elif arguments.target:
        why = f"the target {environment.name!r} is not production (see `production_targets`)"
    else:
        why = "it builds in other schemas than production does"
    return notice(label, f"left out of the graph and the baselines: {why}")


def _projects_without_manifest(files: Sequence[InputFile]) -> Iterator[SourceItem]:
    with_manifest = {project_of(file) for file in files if kind_of(file) is Kind.MANIFEST}
    if None in with_manifest:
        return
    for root, named in {project_of(file): file.folder for file in files}.items():
        if root and root not in with_manifest:
            yield (rejected if root == named else notice)(str(root), NEVER_COMPILED)
