"""The kinds of job that the bank runs: loads, SQL, quality checks, dashboards and training."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from operator import mul
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from duckdb import DuckDBPyConnection

from downriver.example import warehouse
from downriver.example.openlineage import Dataset, Json, column_lineage_facet, facet, input_field
from downriver.example.source_systems import Feed
from downriver.example.warehouse import Night
from downriver.model.roles import VALUE_ROLES
from downriver.sql import ColumnEdge, sql_lineage


@dataclass(frozen=True)
class Outcome:
    """What a run learned by running. The orchestrator adds its time and its table's schema."""

    rows_written: int | None = None
    input_facets: Json = field(default_factory=dict)
    output_facets: Json = field(default_factory=dict)
    behaviour: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Job(ABC):
    kind: ClassVar[str]

    name: str
    description: str

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Dataset]: ...

    @property
    @abstractmethod
    def output(self) -> Dataset | None: ...

    @abstractmethod
    def run(self, night: Night) -> Outcome: ...

    def facets(self, day: date) -> Json:
        """The job facets peculiar to this kind of job."""
        return {}


@dataclass(frozen=True)
class Check(Job):
    """Measures a table's quality, and reports it without stopping the night."""

    kind = "TEST"

    table: str
    key: str
    required: tuple[str, ...]

    @property
    def inputs(self) -> list[Dataset]:
        return [warehouse.table(self.table)]

    @property
    def output(self) -> None:
        return None

    def run(self, night: Night) -> Outcome:
        measures = ", ".join(
            f"{{nullCount: count(*) - count({name}), distinctCount: count(DISTINCT {name})}}"
            for name in (self.key, *self.required)
        )
        query = f"SELECT count(*), {measures} FROM {self.table}"
        [(rows, *measured)] = night.database.execute(query).fetchall()
        metrics = dict(zip((self.key, *self.required), measured, strict=True))
        results = [("unique", self.key, metrics[self.key]["distinctCount"] == rows)]
        results += [("not_null", name, metrics[name]["nullCount"] == 0) for name in metrics]
        assertions = [
            {"assertion": assertion, "column": column, "success": success}
            for assertion, column, success in results
        ]
        return Outcome(
            input_facets=facet("dataQualityMetrics", rowCount=rows, columnMetrics=metrics)
            | facet("dataQualityAssertions", assertions=assertions)
        )


@cache
def tables_read(query: str) -> tuple[str, ...]:
    """List the `schema.table` names in a query, by DuckDB's parser. A bare name is a CTE."""
    [(tree,)] = _parser().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    # A query that does not parse has no nodes; running it says why.
    nodes: list[Json] = []
    json.loads(tree, object_hook=nodes.append)
    tables = [node for node in nodes if node.get("type") == "BASE_TABLE" and node["schema_name"]]
    return tuple(sorted({f"{node['schema_name']}.{node['table_name']}" for node in tables}))


@cache
def _parser() -> DuckDBPyConnection:
    return warehouse.connect_in_memory()


@dataclass(frozen=True)
class RefreshDashboard(Job):
    """Runs each tile's query. Like a BI tool, it states the columns used, but not the SQL."""

    kind = "DASHBOARD_REFRESH"

    dashboard: str
    tiles: Mapping[str, str]

    @property
    def inputs(self) -> list[Dataset]:
        names = {name for query in self.tiles.values() for name in tables_read(query)}
        return [warehouse.table(name) for name in sorted(names)]

    @property
    def output(self) -> Dataset:
        return Dataset("dashboards://bank", self.dashboard)

    def show(self, database: DuckDBPyConnection) -> dict[str, list[tuple[Any, ...]]]:
        return {tile: database.execute(query).fetchall() for tile, query in self.tiles.items()}

    def run(self, night: Night) -> Outcome:
        shown = self.show(night.database)
        (night.folder / f"{self.dashboard}.json").write_text(json.dumps(shown, default=str))
        schema = {name: warehouse.column_types(night.database, name) for _, name in self.inputs}
        fields = {}
        for tile, query in self.tiles.items():
            edges = sql_lineage(query, "duckdb", schema).columns
            fields[tile] = {"inputFields": list(map(_input_field, edges))}
        return Outcome(
            rows_written=sum(map(len, shown.values())),
            output_facets=facet("datasetType", datasetType="DASHBOARD")
            | facet("columnLineage", fields=fields),
        )


def _input_field(edge: ColumnEdge) -> Json:
    kind = "DIRECT" if edge.role in VALUE_ROLES else "INDIRECT"
    step = {"type": kind, "subtype": edge.role.upper()}
    if description := "*" if edge.via_star else ", ".join(edge.operations):
        step["description"] = description
    return input_field(warehouse.table(edge.source), edge.source_column, step)


@dataclass(frozen=True)
class Load(Job):
    """Copies a landing file into a raw table."""

    kind = "LOAD"

    feed: Feed

    @classmethod
    def from_feed(cls, feed: Feed) -> Self:
        return cls(f"load_{feed.name}", f"Loads {feed.contents}.", feed)

    @property
    def inputs(self) -> list[Dataset]:
        return [Dataset("file", f"/{self.feed.path}")]

    @property
    def output(self) -> Dataset:
        return warehouse.table(f"raw.{self.feed.name}")

    def run(self, night: Night) -> Outcome:
        path = str(night.folder / self.feed.path).replace("'", "''")
        options = f"header = true, auto_detect = false, columns = {self.feed.columns}"
        query = f"SELECT * FROM read_csv('{path}', {options})"
        rows = warehouse.write(
            night.database, self.output.name, query, appends=self.feed.incremental
        )
        [file] = self.inputs
        copies = {name: [name] for name in self.feed.columns}
        size = (night.folder / self.feed.path).stat().st_size
        return Outcome(
            rows_written=rows,
            input_facets=facet("inputStatistics", rowCount=rows, size=size),
            output_facets=column_lineage_facet(file, copies, "IDENTITY"),
        )


Rows = list[tuple[Any, ...]]


class Fit(NamedTuple):
    coefficients: dict[str, float]
    steps: int
    rows: Rows


@dataclass(frozen=True)
class TrainModel(Job):
    """Fits a logistic regression, and saves its coefficients."""

    kind = "TRAINING"

    model: str
    table: str
    features: tuple[str, ...]
    label: str
    epochs: int = 4
    learning_rate: float = 0.02

    @property
    def inputs(self) -> list[Dataset]:
        return [warehouse.table(self.table)]

    @property
    def output(self) -> Dataset:
        return Dataset("models://bank", self.model)

    def examples(self, database: DuckDBPyConnection) -> tuple[Rows, dict[str, float]]:
        """Read the rows to learn from, with any scaling of them, which is part of the model."""
        columns = ", ".join((*self.features, self.label))
        return database.execute(f"SELECT {columns} FROM {self.table}").fetchall(), {}

    def fit(self, database: DuckDBPyConnection) -> Fit:
        rows, scaling = self.examples(database)
        weights = [0.0] * (1 + len(self.features))
        for _ in range(self.epochs):
            for *features, label in rows:
                weights = _learn(weights, features, label, self.learning_rate)
        coefficients = dict(zip(("intercept", *self.features), weights, strict=True))
        return Fit(coefficients | scaling, self.epochs * len(rows), rows)

    def run(self, night: Night) -> Outcome:
        coefficients, steps, rows = self.fit(night.database)
        (night.folder / f"{self.model}.json").write_text(json.dumps(coefficients, indent=2))
        sources = {"coefficients": [*self.features, self.label]}
        return Outcome(
            output_facets=facet("datasetType", datasetType="MODEL")
            | column_lineage_facet(warehouse.table(self.table), sources, "AGGREGATION"),
            behaviour={
                "functions": {"learn": steps},
                "parameters": {"epochs": [self.epochs], "learning_rate": [self.learning_rate]},
                "types": dict(Counter(type(value).__name__ for row in rows for value in row)),
            },
        )


def _learn(
    weights: list[float], features: Sequence[float], label: bool, rate: float
) -> list[float]:
    """Take one step of stochastic gradient descent. The first weight is the intercept."""
    values = (1.0, *features)
    # The logistic function, in a form that cannot overflow.
    predicted = (1 + math.tanh(sum(map(mul, weights, values)) / 2)) / 2
    step = rate * (label - predicted)
    return [weight + step * value for weight, value in zip(weights, values, strict=True)]


_SQL_FILE = re.compile(
    r"-- (?P<description>[^\n]+)\n"
    r"(?:CREATE OR REPLACE TABLE (?P<replaced>\S+) AS|INSERT INTO (?P<appended>\S+))\n"
    r"(?P<query>.+)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Transform(Job):
    """Writes a query's rows to a table. `{{ night }}` in the query stands for the date."""

    kind = "QUERY"

    table: str
    query: str
    appends: bool = False

    @classmethod
    def from_file(cls, file: Path) -> Self:
        parts = _SQL_FILE.fullmatch(file.read_text(encoding="utf-8").strip())
        if parts is None:
            raise ValueError(
                f"{file.name} must hold a one-line comment, then a line "
                "`CREATE OR REPLACE TABLE name AS` or `INSERT INTO name`, then a query"
            )
        return cls(
            name=file.stem,
            description=parts["description"],
            table=parts["replaced"] or parts["appended"],
            query=parts["query"],
            appends=parts["appended"] is not None,
        )

    @property
    def inputs(self) -> list[Dataset]:
        return [warehouse.table(name) for name in tables_read(self.query)]

    @property
    def output(self) -> Dataset:
        return warehouse.table(self.table)

    def statement(self, day: date) -> str:
        return warehouse.writing(self.table, self._query_for(day), appends=self.appends)

    def facets(self, day: date) -> Json:
        return facet("sql", query=self.statement(day), dialect="duckdb")

    def run(self, night: Night) -> Outcome:
        query = self._query_for(night.day)
        rows = warehouse.write(night.database, self.table, query, appends=self.appends)
        return Outcome(rows_written=rows)

    def _query_for(self, day: date) -> str:
        return self.query.replace("{{ night }}", day.isoformat())
