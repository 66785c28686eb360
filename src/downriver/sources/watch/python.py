"""Injects the agent into a job's Python processes, and turns their reports into events."""

import ast
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from downriver import agent
from downriver.agent.journal import FOLDER_VARIABLE
from downriver.model.events import Document, Facets
from downriver.model.facets import (
    Behaviour,
    ColumnLineage,
    ColumnMetrics,
    DatasetType,
    InputField,
    InputStatistics,
    Lifecycle,
    OutputField,
    OutputStatistics,
    Program,
    ProgramStatement,
    QualityMetrics,
    Scalar,
    Schema,
    SchemaField,
)
from downriver.model.gaps import Gap
from downriver.model.names import Name
from downriver.plugins.sources import Notice, Rejected, SourceItem
from downriver.redaction import Hasher, is_secret_name
from downriver.sources.events import EventBuilder, input_field, stated
from downriver.sources.executions import Execution, StatementReader
from downriver.sources.watch import reports
from downriver.sources.watch.observer import Observed, Watched
from downriver.sources.watch.provenance import DatasetUse, Origin, RunLineage, namespace_of
from downriver.sources.watch.reports import Function, Report, Statement, read_report
from downriver.sql import analysis_of, behaviour, redact, redact_binds

SOURCE = "python"
BUILDER = EventBuilder(SOURCE)
BOOT_FOLDER = Path(agent.__file__).with_name("boot")

MAX_STATEMENTS = 200
MAX_CHARACTERS = 200_000
COLUMN_NAME = re.compile(r"[^\W\d][\w ]{0,39}")

MAX_STEPS = 20
MAX_VALUES = 20
STEP_SECONDS = "seconds:"

MAX_NAMED = 8


def _inputs(run: RunLineage) -> Iterator[Document]:
    for name, use in sorted(run.inputs.items()):
        counted = None if use.rows is None else InputStatistics(row_count=use.rows)
        yield BUILDER.dataset(name, stated(_schema(use), counted))


def _outputs(run: RunLineage) -> Iterator[Document]:
    for name, use in sorted(run.outputs.items()):
        if name not in run.dropped:
            yield BUILDER.dataset(name, _facets(use) | {"lineage": _table_lineage(use, run)})
    for name in sorted(run.dropped):
        yield BUILDER.dataset(name, stated(Lifecycle("DROP")))


def _output_gaps(run: RunLineage) -> list[Gap]:
    """List the outputs whose lineage is not fully known."""
    reasons = {name: _gap_reason(use, run) for name, use in sorted(run.outputs.items())}
    return [Gap("", f"{name.name}: {why}", writes=(name,)) for name, why in reasons.items() if why]


def _gap_reason(use: DatasetUse, run: RunLineage) -> str | None:
    if _possible_sources(use, run):
        return (
            "some of its data came through plain Python values, so it is linked at table level to "
            "the inputs that were turned into such values"
        )
    if not use.provenance.datasets or use.is_left_to_sql or use.is_model:
        return None
    unknown = _unknown_columns(use)
    if unknown or not use.provenance.columns:
        more = ", …" if len(unknown) > MAX_NAMED else ""
        which = ", ".join(unknown[:MAX_NAMED]) + more or "its columns"
        return f"lineage is only at table level for {which}"
    if not use.provenance.is_indirect_known:
        return "not all the columns that choose its rows are known"
    return None


def _unknown_columns(use: DatasetUse) -> list[str]:
    columns = use.provenance.columns
    return [column for column in use.schema or columns if columns.get(column) is None]


def _table_lineage(use: DatasetUse, run: RunLineage) -> Document:
    """Build the facet for inputs that are known only as a whole, and so name no field."""
    names = sorted(use.provenance.datasets | _possible_sources(use, run))
    inputs = [{"type": "DATASET", "namespace": each.namespace, "name": each.name} for each in names]
    fields = {column: {"inputs": inputs} for column in _unknown_columns(use) if inputs}
    role = {} if use.provenance.is_indirect_known else {"transformations": [{"type": "INDIRECT"}]}
    return {"inputs": [each | role for each in inputs], "fields": fields}


def _possible_sources(use: DatasetUse, run: RunLineage) -> set[Name]:
    """List the inputs that untraced data may have come from, sparing those that went elsewhere."""
    if not use.provenance.is_untraced:
        return set()
    escaped = {name for name, time in run.escaped.items() if time <= use.last}
    escaped = {name for name in escaped if run.outputs.get(name) is not use}
    if not use.provenance.datasets:
        return escaped
    return escaped.difference(*(other.provenance.datasets for other in run.outputs.values()))


def _facets(use: DatasetUse) -> Facets:
    fields = {
        column: OutputField(_input_fields(origins))
        for column, origins in use.provenance.columns.items()
        if origins
    }
    indirect = _input_fields(use.provenance.indirect)
    nulls = {name: ColumnMetrics(null_count=count) for name, count in use.nulls.items()}
    return stated(
        _schema(use),
        None if use.rows is None else OutputStatistics(row_count=use.rows),
        QualityMetrics(row_count=use.rows, column_metrics=nulls) if nulls else None,
        DatasetType("MODEL") if use.is_model else None,
        ColumnLineage(fields, indirect) if fields else None,
    )


def _schema(use: DatasetUse) -> Schema | None:
    fields = [SchemaField(name, kind or None) for name, kind in use.schema.items()]
    return Schema(fields) if fields else None


def _input_fields(origins: Iterable[Origin]) -> list[InputField]:
    return [input_field(dataset, column, role) for dataset, column, role in sorted(origins)]


def behaviour_of(report: Report, run: RunLineage, literal_key: str | None) -> Behaviour:
    """Profile the run: its calls, their arguments, its types and where its time went."""
    key = literal_key.encode() if literal_key else None
    functions: Counter[str] = Counter()
    types = Counter(
        kind.lower()
        for use in (*run.inputs.values(), *run.outputs.values())
        for kind in use.schema.values()
        if kind
    )
    given = {(each.key, *argument) for each in report.of(Function) for argument in each.types}
    types.update(kind.lower() for *_, kind in given)
    parameters: defaultdict[str, list[Scalar]] = defaultdict(list)
    for function in report.of(Function):
        functions[function.key] += function.count
        for place, values in _arguments(function):
            parameters[place] += [_hashed(value, key) for value in values]
    for statement in run.statements:
        dialect = statement.database.dialect
        for sample in statement.samples:
            binds = redact_binds(sample.sql, dialect, sample.binds, hash_key=key)
            did = behaviour(redact(sample.sql, dialect, hash_key=key), dialect, binds)
            for place, literals in did.parameters.items():
                parameters[place] += literals
        functions.update({name: n * statement.count for name, n in did.functions.items()})
        types.update(did.types)
    return Behaviour(
        metrics=_steps(report.of(Function), run.statements),
        functions=dict(functions),
        parameters={p: list(dict.fromkeys(v))[:MAX_VALUES] for p, v in parameters.items() if v},
        types=dict(types),
    )


def _arguments(function: Function) -> Iterator[tuple[str, list[Scalar]]]:
    for name, argument in function.arguments.items():
        place = f"{function.key}({name})"
        if is_secret_name(name):
            continue
        yield place, argument.values
        if argument.mean is not None:
            yield f"mean of {place}", [argument.mean]
        if argument.mean_length is not None:
            yield f"mean length of {place}", [argument.mean_length]


def _hashed(value: Scalar, key: bytes | None) -> Scalar:
    """Hash a value under `literal_key`. Without one, the scrubber decides what stays in clear."""
    is_kept = key is None or isinstance(value, bool | None)
    return value if is_kept else Hasher(key, hashes_all=True).text(str(value))


def _steps(functions: list[Function], statements: Iterable[Statement]) -> dict[str, float | None]:
    untimed = {function.key for function in functions if function.seconds is None}
    seconds: defaultdict[str, float] = defaultdict(float)
    for function in functions:
        if function.seconds and function.key not in untimed:
            seconds[function.key] += function.seconds
    for statement in statements:
        seconds["sql"] += statement.seconds
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MAX_STEPS]
    return {STEP_SECONDS + name: round(seconds[name], 6) for name in longest}


def program_of(
    files: list[str], statements: list[Statement], *, keeps_columns: bool
) -> tuple[Program, list[str]]:
    """Collect the run's logic, its own modules and its SQL, and say what was left out."""
    modules, gaps, room = [], [], MAX_CHARACTERS
    for path in map(Path, dict.fromkeys(files)):
        try:
            text = f"# {path.name}\n{without_values(path.read_bytes(), keeps_columns)}"
        except OSError:
            continue
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            gaps.append(f"changes to {path.name} are not seen: Downriver's Python cannot parse it")
            continue
        if (room := room - len(text)) < 0:
            gaps.append(f"changes to {path.name} and later modules are not seen: too much code")
            break
        modules.append(text)
    distinct: dict[str | None, ProgramStatement] = {}
    for statement in statements:
        sql, dialect = statement.samples[0].sql, statement.database.dialect
        fingerprint = analysis_of(sql, dialect).fingerprint
        if fingerprint not in distinct and len(distinct) < MAX_STATEMENTS:
            distinct[fingerprint] = ProgramStatement(sql, dialect)
    return Program(modules, list(distinct.values())), gaps


def without_values(source: bytes | str, keeps_columns: bool = True) -> str:
    """Format code with no comments, and with an ellipsis for each number and text.

    A name in square brackets stays, since in a data job that is a column.
    """
    with warnings.catch_warnings(action="ignore"):
        return ast.unparse(_Blanker(keeps_columns).visit(ast.parse(source)))


class _Blanker(ast.NodeTransformer):
    def __init__(self, keeps_columns: bool) -> None:
        self._keeps_columns = keeps_columns

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node if isinstance(node.value, bool | None) else ast.Constant(...)

    def visit_JoinedStr(self, _: ast.JoinedStr) -> ast.AST:
        return ast.Constant(...)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        keys = node.slice.elts if isinstance(node.slice, ast.List) else [node.slice]
        if self._keeps_columns and all(map(_names_a_column, keys)):
            return ast.Subscript(self.visit(node.value), node.slice)
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Blank a table of values as one value, however long it grows."""
        node = super().generic_visit(node)
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) if _are_blank(items):
                return ast.Constant(...)
            case ast.Dict(keys, values) if _are_blank([*keys, *values]):
                return ast.Constant(...)
            case ast.UnaryOp(ast.USub(), number) if _are_blank([number]):
                return number
        return node


def _names_a_column(node: ast.expr) -> bool:
    text = node.value if isinstance(node, ast.Constant) else None
    return isinstance(text, str) and bool(COLUMN_NAME.fullmatch(text))


def _are_blank(nodes: Sequence[ast.expr | None]) -> bool:
    return bool(nodes) and all(isinstance(node, ast.Constant) for node in nodes)


class PythonObserver:
    def prepare(self, watched: Watched, environment: Mapping[str, str]) -> Mapping[str, str]:
        path = os.pathsep.join(filter(None, [str(BOOT_FOLDER), environment.get("PYTHONPATH")]))
        return {"PYTHONPATH": path, FOLDER_VARIABLE: str(watched.scratch.resolve())}

    def collect(self, watched: Watched) -> Observed:
        report = read_report(watched.scratch)
        run = RunLineage(report)
        gaps = [gap.key for gap in report.of(reports.Gap)] + run.gaps
        for each in (function for function in report.of(Function) if function.is_capped):
            gaps.append(f"calls of {each.key} were counted only up to {each.count} a process")
        errors = report.of(reports.Error)
        literal_key = watched.options.settings.literal_key
        files = [module.key for module in report.of(reports.Module)]
        program, unseen = program_of(files, run.statements, keeps_columns=not literal_key)
        return Observed(
            inputs=list(_inputs(run)),
            outputs=list(_outputs(run)),
            behaviour=behaviour_of(report, run, literal_key),
            program=program if program.modules or program.statements else None,
            gaps=list(dict.fromkeys(gaps + unseen)),
            output_gaps=_output_gaps(run),
            error=errors[-1].key if errors else None,
            readings=list(_statement_runs(run.loggable, watched)),
        )


def _statement_runs(statements: list[Statement], watched: Watched) -> Iterator[SourceItem]:
    dialects = {statement.database.dialect for statement in statements}
    readers = {dialect: StatementReader(SOURCE, dialect) for dialect in dialects}
    for number, statement in enumerate(statements):
        address = statement.database
        for index, sample in enumerate(statement.samples):
            execution = Execution(
                where=watched.job.name,
                key=f"{watched.run_id} {number} {index}",
                sql=sample.sql,
                namespace=namespace_of(address),
                ended=datetime.fromtimestamp(sample.ended, UTC),
                seconds=sample.seconds,
                database=address.database,
                schema=address.schema,
                user=address.user,
                binds=sample.binds,
                rows=sample.rows,
            )
            for reading in readers[address.dialect].read(execution):
                # The job ran it, so SQL that cannot be read is no input to reject.
                yield Notice(reading.problem) if isinstance(reading, Rejected) else reading
