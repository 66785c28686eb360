"""What a build tool such as dbt adds to a query: how its result is kept, and what must hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from downriver.model.gaps import Gap
from downriver.model.names import Name

INCREMENTAL = "is_incremental()"
"""The condition under which a run adds to a table. Its branch is the SQL of a full refresh."""
NOT_INCREMENTAL = f"not {INCREMENTAL}"
"""The condition of a compile that found no table. Its branch is the SQL of a later run."""
HOOKS = ("pre-hook", "post-hook")


class OnSchemaChange(StrEnum):
    """What happens to a table that is added to, when its query's columns differ from its own."""

    FAIL = "fail"
    IGNORE = "ignore"
    APPEND = "append_new_columns"
    SYNC = "sync_all_columns"


class Need(NamedTuple):
    """Columns that something other than the query names. Names are in lower case."""

    by: str
    """What names them, such as "its unique_key"."""
    columns: frozenset[str]
    table: Name | None = None
    """The input that they belong to. None for the query's own result."""
    is_certain: bool = True
    """False if they are only the words of code that was not parsed."""
    decides_rows: bool = False


@dataclass(frozen=True)
class Contract:
    types: Mapping[str, str | None]
    """All the columns that the query must give, in lower case."""
    constraints: frozenset[tuple[str, str]] = frozenset()
    """Each as its kind, and its columns or its expression."""
    is_versioned: bool = False

    @property
    def not_null(self) -> list[str]:
        return sorted(column for kind, column in self.constraints if kind == "not_null")


@dataclass(frozen=True)
class Build:
    """How a query's result becomes a table."""

    settings: Mapping[str, str] = field(default_factory=dict)
    """A digest of each setting that may alter the table's contents."""
    layout: Mapping[str, str] = field(default_factory=dict)
    """A digest of each setting that alters only how they are stored."""
    needs: tuple[Need, ...] = ()
    contract: Contract | None = None
    on_schema_change: OnSchemaChange | None = None
    """None where each run replaces the table."""
    is_stored: bool = True
    """False for a view, which leaves no table for a later version to add to."""
    extra_columns: Mapping[str, str | None] = field(default_factory=dict)
    """What the table has besides the query's columns, as a snapshot does."""
    hooks: Mapping[str, str | None] = field(default_factory=dict)
    """The statements run before and after the query, by name. None if one is not rendered."""
    hooks_add_columns: bool = False


Rows = tuple[Mapping[str, object], ...] | str
"""A fixture: its rows, or a query that gives them."""


@dataclass(frozen=True)
class UnitTest:
    given: Mapping[Name, Rows]
    expected: Rows
    is_incremental: bool = False


@dataclass(frozen=True)
class Check:
    """What a test asserts, as far as that can be said without its SQL."""

    table: Name | None = None
    is_compiled: bool = False
    """False if its SQL only names the columns that it needs."""
    warns_only: bool = False
    unique: tuple[str, ...] = ()
    column: str | None = None
    """Given if one row in which it is not `allowed` fails the build."""
    allowed: frozenset[str] | None = None
    """Its values as text, besides NULL. None allows all but NULL."""
    unit_test: UnitTest | None = None
    """Given if the table's SQL can be run on the fixtures as it stands."""


class Selection(NamedTuple):
    """A node's place in dbt's graph."""

    term: str
    """What selects it, and nothing else."""
    parents: frozenset[str]
    """By their keys."""


@dataclass(frozen=True)
class Template:
    """What a node's SQL is compiled from."""

    digest: str
    """Of its code, and of all the macros and ephemeral models that this leads to."""
    placement: str = ""
    """A digest of the settings that choose its database, schema and name."""
    reads_variables: bool = False
    reads_project: bool = False
    """Whether its variables include the `graph` or a node's configuration."""
    hook_reads_variables: bool = False
    branch_reads_variables: bool = False
    """Whether it does where `is_incremental()` decides."""
    reads_clock: bool = False
    reads_target: bool = False
    is_incremental: bool = False
    introspects: bool = False
    """Whether it asks the warehouse about its inputs, so that they decide what its SQL is."""
    reads_rows: bool = False
    """Whether it asks about their rows, and not only about their columns."""
    has_open_columns: bool = False
    """Whether the answers may decide which columns its result has."""
    lists: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Each CTE whose columns the answers list, with the words that are written out for it."""
    fixed_words: frozenset[str] = frozenset()
    """If it introspects, the names that its SQL has whatever the answers are."""
    words: frozenset[str] = frozenset()
    """If it introspects, the words of its own code. Other columns in its SQL were looked up."""
    macro_words: frozenset[str] = frozenset()
    """If it introspects, the columns that its macros may spell out."""
    jinja: str = ""
    """If it introspects, a digest that an edit of plain SQL leaves as it is."""
    inlined: Mapping[str, str] = field(default_factory=dict)
    """A digest of each ephemeral model that is compiled into it, by name."""
    doubt: Gap | None = None
    """Why it cannot be shown to compile as the version before does, though its code is the same."""
