"""What execution showed of a pull request: tables that fail, and how the others differ."""

from enum import StrEnum

from msgspec import field

from downriver.model.reports import Problem
from downriver.model.values import Value

DEFAULT_TIMEOUT_SECONDS = 300.0


class VerifyOptions(Value, frozen=True):
    database: str | None = None
    """Production, as a file or a URL. A dbt project's DuckDB file is found by itself."""
    ci: str | None = None
    """Where CI built the new version: a schema, a file or a URL."""
    show_rows: int = 0
    """How many differing rows of each table to give. With none, no value is in the answer."""
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    """Seconds for each statement."""


class Method(StrEnum):
    SCRATCH = "scratch"
    """Both versions were run on a scratch copy of a DuckDB database."""
    COMPARISON = "comparison"
    """The tables that CI built were compared with production's."""


class DifferingRow(Value, frozen=True):
    """A row's values as text. An added row has no `before`, and a lost one no `after`."""

    before: dict[str, str | None] | None
    after: dict[str, str | None] | None


class Difference(Value, frozen=True):
    """How two versions of a table differ. A count is None where it cannot be told."""

    rows_before: int
    rows_after: int
    added: int | None = 0
    lost: int | None = 0
    changed: int | None = 0
    """Rows with the same key and other values. Without a key, such a row is lost and added."""
    key: tuple[str, ...] = ()
    changed_columns: dict[str, int | None] = field(default_factory=dict)
    """In how many rows each column differs. Columns that are equal are left out."""
    added_columns: tuple[str, ...] = ()
    dropped_columns: tuple[str, ...] = ()
    retyped_columns: dict[str, tuple[str, str]] = field(default_factory=dict)
    is_reordered: bool = False
    """Whether the columns that both versions have are in another order."""
    set_aside: tuple[str, ...] = ()
    """Columns that differ between identical runs, and so were not compared."""
    rows: tuple[DifferingRow, ...] = ()
    """Only with `show_rows`."""


class Fact(Value, frozen=True):
    """What execution showed of one table or test. Its outcome is on the asset of that name."""

    name: str
    why: str
    """In plain words, as the asset's `why` has it."""
    error: str | None = None
    difference: Difference | None = None


class Verification(Value, frozen=True):
    method: Method
    facts: tuple[Fact, ...]
    unverified: tuple[Problem, ...]
    """The assets that keep their predicted outcome, each with the reason."""
