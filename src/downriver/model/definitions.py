"""One version of a pipeline, as its code defines it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.model.reports import Problem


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
    macro_arguments: frozenset[str] = frozenset()
    """The strings that a template gives to macros which were not run."""
    gaps: tuple[Gap, ...] = ()
    error: Problem | None = None
    """Why it cannot be compiled."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """A dbt node's configuration, as the manifest has it."""
    file: Path | None = None
    """A seed's file, if it is at hand as it was compiled."""


@dataclass(frozen=True)
class SqlFile:
    """What one file of a SQL folder writes, and whether it can be parsed."""

    tables: frozenset[str]
    """By their names in lower case."""
    error: Problem | None
    """The first statement that cannot be parsed."""


@dataclass(frozen=True)
class Definitions:
    """One version of a pipeline, as its code defines it."""

    definitions: tuple[Definition, ...]
    schemas: Mapping[Name, Mapping[str, str | None]] = field(default_factory=dict)
    """The columns of tables that no SQL here makes, where they are known."""
    problems: tuple[Problem, ...] = ()
    other_files: Mapping[str, str] = field(default_factory=dict)
    """A digest of each file of code that is not followed, such as one of functions or macros."""
    files: Mapping[str, SqlFile] = field(default_factory=dict)
    manifest: Path | None = None
    """The dbt manifest that it was read from."""
    run_values: frozenset[str] = frozenset()
    """What dbt wrote into the SQL about the compile itself: its time and its id."""
