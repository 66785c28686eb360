"""One version of a pipeline, as its code defines it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from downriver.model.builds import INCREMENTAL, Build, Check, Selection, Template
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.model.reports import Problem

UNKNOWN = "{{ looked up }}"
"""Stands in compiled SQL for a value that a macro could not find in an empty schema."""


@dataclass(frozen=True)
class Context:
    """What surrounds the statements that were taken out of routines to define a table."""

    routines: frozenset[str] = frozenset()
    """All that one of these writes fails together."""
    code: frozenset[str] = frozenset()
    """Their control flow, and the assignments that bear on the statements."""
    callees: frozenset[str] = frozenset()
    """The routines that this code may call."""
    places: tuple[str, ...] = ()
    """Where in that code each statement stands."""
    calls: tuple[str, ...] = ()
    """How the routines are called."""

    def __or__(self, other: "Context") -> "Context":
        return Context(
            self.routines | other.routines,
            self.code | other.code,
            self.callees | other.callees,
            self.places + other.places,
            tuple(dict.fromkeys(self.calls + other.calls)),
        )


@dataclass(frozen=True)
class Definition:
    """How one dataset is made."""

    target: Name
    where: str
    sql: str | None = None
    """All the statements that write it. None for a seed, an exposure or a model with no SQL."""
    dialect: str | None = None
    default_database: str | None = None
    default_schema: str | None = None
    inputs: tuple[Name, ...] = ()
    kind: DatasetKind = DatasetKind.TABLE
    owners: tuple[str, ...] = ()
    key: str | None = None
    """dbt's id of the node, which is the same wherever it is built."""
    relation: str | None = None
    """The target as compiled SQL spells it."""
    checksum: str | None = None
    """Of the file that it comes from."""
    branches: Mapping[str, str] = field(default_factory=dict)
    """For a template, the SQL that it makes when other conditions hold, by those conditions."""
    gaps: tuple[Gap, ...] = ()
    error: Problem | None = None
    """Why it cannot be compiled."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """A dbt node's configuration, as the manifest has it."""
    file: Path | None = None
    """A seed's file, if it is at hand as it was compiled."""
    source: str | None = None
    """The text of its file as it was written, where the SQL is compiled from that."""
    template: Template | None = None
    build: Build = field(default_factory=Build)
    check: Check | None = None
    selection: Selection | None = None
    context: Context = Context()

    @property
    def resource_type(self) -> str:
        """Its type as dbt names it. What is not from dbt is a model."""
        return (self.key or "model").partition(".")[0]

    @property
    def query(self) -> str:
        """A dbt node's full query, without the statement around it or what only later runs do."""
        return query_in(self.branches.get(INCREMENTAL) or self.sql or "")


def query_in(statement: str) -> str:
    """Take off the `create` that a dbt model's compiled query is given when it is read."""
    return re.sub(r"\Acreate \w+ .* as\n", "", statement)


@dataclass(frozen=True)
class SqlFile:
    """What one file of a SQL folder writes, and whether it can be parsed."""

    tables: frozenset[str]
    """By their names in lower case."""
    error: Problem | None
    """The first statement that cannot be parsed."""
    text: str = ""
    """The file as it is written."""
    drops: Mapping[str, int] = field(default_factory=dict)
    """The tables that it drops or renames for good, in lower case, each with its line."""


class Source(NamedTuple):
    """A table that a dbt project reads and does not build."""

    table: Name
    relation: str | None
    """As compiled SQL spells it."""
    place: str
    """Its database and schema as they are written, if they are templates."""


class Compile(NamedTuple):
    """The circumstances in which a dbt project was compiled."""

    time: datetime | None
    invocation: str | None
    naming: str
    """A digest of the macros that choose each table's database, schema and name."""
    sources: Mapping[str, Source]
    render: Callable[[Definition], Definition]
    """Compiles a node anew in all its branches. Each variable takes its default."""
    variables: Callable[[], str | None]
    """Gives a digest of all that set its variables, if that is at hand."""


@dataclass(frozen=True)
class Definitions:
    """One version of a pipeline, as its code defines it."""

    definitions: tuple[Definition, ...]
    schemas: Mapping[Name, Mapping[str, str | None]] = field(default_factory=dict)
    """The columns of tables that no SQL here makes, where they are known."""
    problems: tuple[Problem, ...] = ()
    errors: tuple[Problem, ...] = field(default=(), kw_only=True)
    """What fails the whole compile, and is no table's own fault."""
    other_files: Mapping[str, str] = field(default_factory=dict)
    """A digest of each file of code that is not followed, such as one of functions or macros."""
    files: Mapping[str, SqlFile] = field(default_factory=dict)
    sources: frozenset[Name] = frozenset()
    """The tables that it declares to be made elsewhere."""
    manifest: Path | None = None
    """The dbt manifest that it was read from."""
    compile: Compile | None = None
