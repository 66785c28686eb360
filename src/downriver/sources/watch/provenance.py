"""Works out what reached each output of a Python job, from the agent's traces and the job's SQL.

Frames, in-memory tables and tables that the job makes and drops again are not datasets. Lineage
runs through them.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from downriver.agent.statements import STATEMENT_KEY
from downriver.agent.traces import UNTRACED_SOURCE, compose
from downriver.connectors.urls import server_namespace
from downriver.model.names import Name, name_of_relation
from downriver.sources.executions import is_system_table
from downriver.sources.watch.reports import (
    Address,
    Entry,
    Escape,
    Opened,
    Read,
    Rename,
    Report,
    Statement,
    Trace,
    Transfer,
    Write,
)
from downriver.sql import SqlLineage, analysis_of, sql_lineage

IN_MEMORY = "memory://"
FILE_ENDING = re.compile(r"\.(?:csv|tsv|parquet|json|jsonl|ndjson|txt|xlsx|gz|zst)\Z")
TAKES_VALUES = re.compile(r"\bvalues\b|\bfrom\s+stdin\b|=\s*(?:\?|%s|%\(|[:$]\w)", re.I)
ONLY_A_STAR = re.compile(r"(?is)\s*(?:select\s+\*\s+)?from\s+[^\s(,]+(?!.*\b(?:join|select)\b)")


def file_named(location: str) -> Name:
    return name_of_relation(location, "file")


def namespace_of(address: Address) -> str:
    if address.memory:
        return IN_MEMORY + address.memory
    if address.dialect == "sqlite":
        return f"sqlite://{address.path}"
    if address.dialect == "duckdb":
        return f"duckdb://{address.database}"
    return server_namespace(address.dialect, address.host, address.port)


class Origin(NamedTuple):
    dataset: Name
    column: str
    role: str


@dataclass
class Provenance:
    """The datasets and columns that something was made from."""

    datasets: set[Name] = field(default_factory=set)
    columns: dict[str, set[Origin] | None] = field(default_factory=dict)
    """None for a column of unknown origin."""
    indirect: set[Origin] = field(default_factory=set)
    is_untraced: bool = False
    """Some of its data came through plain Python values."""
    is_indirect_known: bool = True
    table: Name | None = None
    """Set where it is simply this dataset, whatever columns that has."""

    @classmethod
    def of(cls, dataset: Name) -> "Provenance":
        return cls({dataset}, table=dataset)

    def origins(self, column: str, role: str) -> set[Origin] | None:
        """Find the origins of one column, once it has played `role` in a further step."""
        if self.table:
            return {Origin(self.table, column, role)}
        # SQL folds the case of names.
        matches = [name for name in self.columns if name.lower() == column.lower()]
        found = self.columns.get(matches[0] if len(matches) == 1 else column)
        return found and {origin._replace(role=compose(origin.role, role)) for origin in found}

    def add_sources_of(self, other: "Provenance") -> None:
        self.datasets |= other.datasets
        self.indirect |= other.indirect
        self.is_untraced |= other.is_untraced
        self.is_indirect_known &= other.is_indirect_known

    def add_indirect(self, origins: set[Origin] | None) -> None:
        self.indirect |= origins or set()
        self.is_indirect_known &= origins is not None

    def add_column(self, name: str, parts: Iterable[set[Origin] | None]) -> None:
        known = [self.columns.get(name, set()), *parts]
        is_known = None not in known
        self.columns[name] = {o for part in known for o in part or ()} if is_known else None

    def add_rows(self, other: "Provenance") -> None:
        self.add_sources_of(other)
        for name, origins in other.columns.items():
            self.add_column(name, [origins])


class Script:
    """A statement of the job, parsed."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.sql, self.dialect = statement.samples[0].sql, statement.database.dialect
        self.kind = analysis_of(self.sql, self.dialect).kind
        self.lineage = lineage = self.parse({})
        renamed = [table for pair in lineage.renames for table in pair]
        self.tables = [*lineage.reads, *lineage.writes, *lineage.drops, *renamed]

    @property
    def concerns_data(self) -> bool:
        """Whether it is about the job's data, which a driver's catalog queries are not."""
        return self.kind != "other" and not all(
            is_system_table(t, self.dialect) for t in self.tables
        )

    @property
    def takes_values(self) -> bool:
        """Whether it writes what the job worked out in Python."""
        is_write = self.kind in ("insert", "update", "copy", "merge")
        return is_write and bool(TAKES_VALUES.search(re.split(r"(?i)\bwhere\b", self.sql)[0]))

    @property
    def selects_everything(self) -> bool:
        return len(self.lineage.reads) == 1 and bool(ONLY_A_STAR.match(self.sql))

    def parse(self, schema: Mapping[str, Sequence[str]]) -> SqlLineage:
        address = self.statement.database
        return sql_lineage(self.sql, self.dialect, schema, address.database, address.schema)

    def is_relative_path(self, table: str) -> bool:
        is_file = "/" in table or bool(FILE_ENDING.search(table))
        return bool(self.statement.folder) and is_file and "://" not in table and table[0] != "/"

    def name(self, table: str) -> Name:
        if self.is_relative_path(table):
            return file_named(os.path.normpath(f"{self.statement.folder}/{table}"))
        return name_of_relation(table, namespace_of(self.statement.database))

    def written(self) -> list[Name]:
        return list(map(self.name, [*self.lineage.writes, *dict(self.lineage.renames).values()]))

    def frame_called(self, table: str) -> Trace | None:
        address = self.statement.database
        default = "".join(f"{part}." for part in (address.database, address.schema) if part)
        frames = {name.lower(): trace for name, trace in self.statement.frames.items()}
        return frames.get(table.lower().removeprefix(default.lower()))


@dataclass
class DatasetUse:
    """All that the run read from a dataset, or all that it wrote to one."""

    schema: dict[str, str] = field(default_factory=dict)
    rows: int | None = None
    nulls: Counter[str] = field(default_factory=Counter)
    provenance: Provenance = field(default_factory=Provenance)
    last: float = 0.0
    is_model: bool = False
    is_left_to_sql: bool = False
    """A logged statement gives its column lineage, against schemas that are not known here."""

    def add(self, schema: dict[str, str], rows: int | None, last: float) -> None:
        self.schema |= schema
        self.last = max(self.last, last)
        if rows is not None:
            self.rows = (self.rows or 0) + rows


class RunLineage:
    def __init__(self, report: Report) -> None:
        self.inputs: defaultdict[Name, DatasetUse] = defaultdict(DatasetUse)
        self.outputs: defaultdict[Name, DatasetUse] = defaultdict(DatasetUse)
        self.escaped: dict[Name, float] = {}
        """When each input's data first went into plain Python values."""
        self.loggable: list[Statement] = []
        self.gaps: list[str] = []
        self._results: dict[str, Provenance] = {}
        self._intermediates: dict[Name, Provenance] = {}
        scripts = map(Script, report.of(Statement))
        self._scripts = {script.statement.key: script for script in scripts if script.concerns_data}
        self.statements = [each for each in report.of(Statement) if each.key in self._scripts]
        self._moves = {rename.key: rename.target for rename in report.of(Rename)}
        self._short_lived, self.dropped = _not_lasting(list(self._scripts.values()))
        self._written_by_a_library = {write.key for write in report.of(Write)}
        for entry in sorted(report, key=_is_write_of_a_file):
            match entry:
                case Read():
                    self.inputs[file_named(entry.key)].add(entry.schema, entry.rows, entry.last)
                case Statement() if entry.key in self._scripts:
                    self._execute(entry, self._scripts[entry.key])
                case Write():
                    self._write(entry)
                case Opened() if entry.key not in self._written_by_a_library:
                    self._store(self._final(entry.key), Provenance(is_untraced=True), entry)
                    self.outputs[self._final(entry.key)].last = float("inf")
                case Escape():
                    self._escape(self._source(entry.key), entry.first)

    def _final(self, location: str) -> Name:
        return file_named(self._moves.get(location, location))

    def _is_intermediate(self, name: Name) -> bool:
        return name.namespace.startswith(IN_MEMORY) or name in self._short_lived

    def _source(self, key: str) -> Provenance:
        if key in self._results:
            return self._results[key]
        if key == UNTRACED_SOURCE or key.startswith(STATEMENT_KEY):
            return Provenance(is_untraced=True)
        return Provenance.of(file_named(key))

    def _traced(self, trace: Trace) -> Provenance:
        found = Provenance()
        for key in trace.sources:
            found.add_sources_of(self._source(key))
        for name, origins in trace.columns.items():
            parts = [self._source(key).origins(column, role) for key, column, role in origins or ()]
            found.add_column(name, [None] if origins is None else parts)
        for key, column, role in trace.indirect:
            found.add_indirect(self._source(key).origins(column, role))
        return found

    def _escape(self, provenance: Provenance, time: float) -> None:
        for dataset in provenance.datasets:
            self.escaped.setdefault(dataset, time)

    def _write(self, write: Write) -> None:
        targets = [self._final(write.key)]
        if write.key.startswith(STATEMENT_KEY):
            script = self._scripts.get(write.key)
            targets = script.written() if script else []
        for target in targets:
            self._store(target, self._traced(write.trace), write)
            if not self._is_intermediate(target):
                self.outputs[target].nulls.update(write.nulls)
            if write.is_model:
                self.outputs[target].is_model = True

    def _store(self, target: Name, provenance: Provenance, by: Transfer | None = None) -> None:
        if self._is_intermediate(target):
            self._intermediates.setdefault(target, Provenance()).add_rows(provenance)
            return
        use = self.outputs[target]
        use.provenance.add_rows(provenance)
        if by:
            use.add(by.schema, by.rows, by.last)

    def _execute(self, statement: Statement, script: Script) -> None:
        tables = {table: self._table(table, script) for table in script.lineage.reads}
        schema = {table: list(known.columns) for table, known in tables.items() if known.columns}
        lineage = script.parse(schema) if schema else script.lineage
        is_logged = all(known.table for known in tables.values()) and not any(
            self._is_intermediate(script.name(table)) or script.is_relative_path(table)
            for table in script.tables
        )
        if is_logged:
            self.loggable.append(statement)
        elif not script.selects_everything:
            self.gaps += [gap.reason for gap in lineage.unresolved]
        read = [known.table for known in tables.values() if known.table]
        for name in read:
            is_whole_result = len(tables) == 1 and not lineage.writes
            self.inputs[name].add({}, statement.rows if is_whole_result else None, statement.last)
        if lineage.writes or lineage.renames or lineage.drops:
            self._change(statement, lineage, tables, is_logged)
            return
        result = self._results[statement.key] = _made(None, lineage, tables)
        if len(read) == 1 and script.selects_everything:
            result.table = read[0]
        if statement.count > statement.followed:
            self._escape(result, statement.first)

    def _change(
        self, statement: Statement, lineage: SqlLineage, tables: dict[str, Provenance], logged: bool
    ) -> None:
        script = self._scripts[statement.key]
        is_of_a_frame = statement.key in self._written_by_a_library
        for table in lineage.writes:
            target, made = script.name(table), _made(table, lineage, tables)
            if table in lineage.schemas or script.kind == "create":
                self._intermediates.pop(target, None)
            made.is_untraced |= script.takes_values and not is_of_a_frame
            if logged:
                made = Provenance(made.datasets, is_untraced=made.is_untraced)
                self.outputs[target].is_left_to_sql |= bool(made.datasets)
            self._store(target, made)
            if not self._is_intermediate(target):
                counts = len(lineage.writes) == 1 and not is_of_a_frame and script.kind != "delete"
                self.outputs[target].add({}, statement.rows if counts else None, statement.last)
        for old, new in lineage.renames:
            source = script.name(old)
            self._store(script.name(new), self._intermediates.get(source) or Provenance({source}))

    def _table(self, table: str, script: Script) -> Provenance:
        name = script.name(table)
        if frame := script.frame_called(table):
            return self._traced(frame)
        if self._is_intermediate(name):
            return self._intermediates.get(name) or Provenance(is_untraced=True)
        return Provenance.of(name)


def _is_write_of_a_file(entry: Entry) -> bool:
    """Sort writes of files last, since an appended file may draw on later queries."""
    return isinstance(entry, Write) and not entry.key.startswith(STATEMENT_KEY)


def _made(target: str | None, lineage: SqlLineage, tables: dict[str, Provenance]) -> Provenance:
    made = Provenance()
    feeding = [s for s, t in lineage.tables if t == target] if target else list(tables)
    for table in filter(tables.__contains__, feeding):
        made.add_sources_of(tables[table])
    for edge in lineage.columns:
        if edge.target == target and edge.source in tables:
            origins = tables[edge.source].origins(edge.source_column, edge.role.value)
            if edge.target_column:
                made.add_column(edge.target_column, [origins])
            else:
                made.add_indirect(origins)
    return made


def _not_lasting(scripts: list[Script]) -> tuple[set[Name], set[Name]]:
    """Find the tables that came and went within the run, and the older ones that it dropped."""
    gone: set[Name] = set()
    for script in sorted(scripts, key=lambda script: script.statement.last):
        gone |= {script.name(t) for t in (*script.lineage.drops, *dict(script.lineage.renames))}
        gone -= set(script.written())
    temporary = {script.name(table) for script in scripts for table in script.lineage.temporary}
    created = {name for script in scripts if script.kind == "create" for name in script.written()}
    return temporary | (created & gone), gone - temporary - created
