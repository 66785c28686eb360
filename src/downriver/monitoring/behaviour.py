"""Reading what one run did, or what one Dataset event states, from its facets and its SQL."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from zlib import crc32

from downriver.model import facets as facet
from downriver.model.errors import InputError
from downriver.model.events import Facets
from downriver.model.facets import Program, Scalar, Sql, Statement, Statistics, read_facet
from downriver.model.names import Name, id_of, identify
from downriver.model.profiles import BYTES, DURATION, FAILED_CHECKS, NULL_SHARE, ROWS, RunBehaviour
from downriver.model.runs import Run, RunState
from downriver.model.times import parse_time
from downriver.sql import behaviour, known_dialect

MAX_VALUES = 20
MAX_PARTS = 200
MAX_OUTPUTS = MAX_COLUMNS = MAX_CHECKS = 1_000
MAX_METRICS = MAX_OUTPUTS + MAX_COLUMNS + 200
MAX_METRIC = 1e30
MAX_VALUE_LENGTH = 200
MAX_ERROR_LENGTH = 2_000
MAX_COUNT = 2**40
VERSION = re.compile(r"v?\d+(?:\.\d+)+[\w.+-]*")


def read_behaviour(run: Run, sql: Sql | None) -> RunBehaviour:
    """Read a run's metrics, calls, parameters, types and checks. It is a pure function."""
    of_run, of_job = run.run_facets, run.job_facets
    seen = RunBehaviour(metrics=dict(_measured(run)))
    if run.job is None:
        # An upgrade of the producer is to keep the dataset's baselines.
        seen.producer = VERSION.sub("*", run.producer[:MAX_VALUE_LENGTH])
    statement = read_facet(of_run, Statement)
    if statement and statement.executions:
        seen.executions = _count(statement.executions)
    if sql:
        _add_sql(seen, sql, statement, of_job)
    elif code := read_facet(of_job, facet.SourceCode):
        seen.fingerprint = id_of(code.source_code.split())
    elif program := read_facet(of_job, Program):
        seen.logic_parts = list(parts_of(program))
    _add_checks(seen, run)
    if given := read_facet(of_run, facet.ExecutionParameters):
        seen.parameters |= bounded({p.key: [p.value] for p in given.parameters})
    if stated := read_facet(of_run, facet.Behaviour):
        _add_stated(seen, stated)
    if not statement and (nominal := read_facet(of_run, facet.NominalTime)):
        with suppress(InputError):
            seen.nominal_time = parse_time(nominal.nominal_start_time).timestamp()
    error = read_facet(of_run, facet.ErrorMessage) or read_facet(of_run, facet.SparkException)
    seen.error = error.message[:MAX_ERROR_LENGTH] if error else None
    if task := read_facet(of_run, facet.AirflowTask):
        seen.try_number = task.try_number
        seen.will_be_retried = run.state is RunState.FAILED and task.has_tries_left
    seen.metrics = {k: v for k, v in seen.metrics.items() if 0 <= v < MAX_METRIC}
    return seen


def is_measured(run: Run, behaviour: RunBehaviour) -> bool:
    """Say whether a Dataset event states anything that detectors examine."""
    return bool(behaviour.metrics) or any(facet.Schema.key in one for one in run.outputs.values())


def parts_of(program: Program) -> dict[str, Sql | None]:
    """Split a program by fingerprint, into its statements and its modules, which have no SQL."""
    parts: dict[str, Sql | None] = dict.fromkeys(map(id_of, program.modules[:MAX_PARTS]))
    for statement in program.statements[:MAX_PARTS]:
        sql = Sql(statement.query, known_dialect(statement.dialect))
        if fingerprint := behaviour(sql.query, sql.dialect).fingerprint:
            parts[fingerprint] = sql
    return parts


def digest_of_check(check: str) -> int:
    return crc32(check.encode())


def bounded(parameters: Mapping[str, Sequence[Scalar]]) -> dict[str, list[Scalar]]:
    return {place: [*map(_small, values[:MAX_VALUES])] for place, values in parameters.items()}


def _add_sql(seen: RunBehaviour, sql: Sql, statement: Statement | None, of_job: Facets) -> None:
    did = behaviour(sql.query, sql.dialect, statement.binds if statement else None)
    seen.functions = None if did.error else dict(did.functions)
    seen.parameters = bounded(did.parameters)
    seen.types = dict(did.types)
    seen.fingerprint = did.fingerprint
    seen.statement_kind = did.kind if statement else None
    if seen.functions is not None and (context := read_facet(of_job, facet.SqlContext)):
        # The statements that filled temporary tables are no runs, so their calls count here.
        for text in context.temporary_tables:
            seen.functions = dict(behaviour(text, sql.dialect).functions) | seen.functions


def _add_stated(seen: RunBehaviour, stated: facet.Behaviour) -> None:
    seen.metrics |= {name: value for name, value in stated.metrics.items() if value is not None}
    seen.parameters |= bounded(stated.parameters)
    seen.types |= {name: _count(uses) for name, uses in stated.types.items()}
    if stated.functions:
        calls = {name: _count(calls) for name, calls in stated.functions.items()}
        seen.functions = (seen.functions or {}) | calls


def _add_checks(seen: RunBehaviour, run: Run) -> None:
    checks = [
        (name, check)
        for name, facets in (*run.inputs.items(), *run.outputs.items())
        if (stated := read_facet(facets, facet.QualityAssertions))
        for check in stated.assertions
    ]
    if checks:
        failed = [_format_check(name, check) for name, check in checks if not check.success]
        seen.metrics[FAILED_CHECKS] = len(failed)
        seen.failed_checks = sorted(set(failed))[:MAX_CHECKS]
        passed = {_format_check(name, check) for name, check in checks}.difference(failed)
        seen.passed_checks = sorted(map(digest_of_check, passed))


def _format_check(dataset: Name, check: facet.Assertion) -> str:
    subject = ".".join(filter(None, [_plain_name(dataset), check.column]))
    return f"{check.name or check.assertion} of {subject}"[:MAX_VALUE_LENGTH]


def _measured(run: Run) -> Iterator[tuple[str, float]]:
    if run.started and run.ended:
        yield DURATION, (run.ended - run.started).total_seconds()
    if run.job is None:
        [facets] = run.outputs.values()
        sizes = zip((ROWS, BYTES), _size(facets, facet.OutputStatistics), strict=True)
        yield from ((name, size) for name, size in sizes if size is not None)
    else:
        yield from _volumes(run.inputs, facet.InputStatistics, "read")
        yield from _volumes(run.outputs, facet.OutputStatistics, "written")
    yield from islice(_null_shares(run), MAX_COLUMNS)


def _volumes(
    datasets: Mapping[Name, Facets], kind: type[Statistics], verb: str
) -> Iterator[tuple[str, float]]:
    rows: defaultdict[str, float] = defaultdict(float)
    sizes = []
    for name, facets in datasets.items():
        count, size = _size(facets, kind)
        if count is not None and count >= 0:
            rows[_plain_name(name)] += count
        if size is not None and size >= 0:
            sizes.append(size)
    if rows:
        yield f"rows_{verb}", sum(rows.values())
    if sizes:
        yield f"bytes_{verb}", sum(sizes)
    # In the sum, a small table that comes out empty would hide behind a large one.
    if verb == "written" and len(rows) > 1:
        outputs = sorted(rows.items())[:MAX_OUTPUTS]
        yield from ((f"rows_written:{name}", count) for name, count in outputs)


def _size(facets: Facets, kind: type[Statistics]) -> tuple[float | None, float | None]:
    if stated := read_facet(facets, kind):
        return stated.row_count, stated.size
    quality = read_facet(facets, facet.QualityMetrics)
    return (quality.row_count, quality.bytes) if quality else (None, None)


def _null_shares(run: Run) -> Iterator[tuple[str, float]]:
    for name, facets in (*run.outputs.items(), *run.inputs.items()):
        quality = read_facet(facets, facet.QualityMetrics)
        if quality is None or not quality.column_metrics:
            continue
        written = read_facet(facets, facet.OutputStatistics)
        rows = quality.row_count or (written.row_count if written else None)
        for column, measured in sorted(quality.column_metrics.items()):
            if rows and measured.null_count is not None:
                share = min(measured.null_count / rows, 1.0)
                yield f"{NULL_SHARE}:{_plain_name(name)}:{column}", share


def _plain_name(dataset: Name) -> str:
    """Name a dataset without its partition."""
    return identify(dataset).name.name


def _small(value: Scalar) -> Scalar:
    if isinstance(value, int | float) and not abs(value) < 2**63:
        value = str(value)
    return value[:MAX_VALUE_LENGTH] if isinstance(value, str) else value


def _count(number: int) -> int:
    return min(max(number, 0), MAX_COUNT)
