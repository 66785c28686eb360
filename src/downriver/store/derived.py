"""The projections' tables.

They need no migrations. Raise `VERSION` when they change, or when the same events should project
differently (a better parser, say): the store then makes them again from the log.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    func,
    literal_column,
)

from downriver.store.column_types import Moment, Text

VERSION = 5
PREFIX = "derived_"

metadata = MetaData()


def _table(name: str, *columns: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *columns, **options)


def _key(name: str = "id") -> Column[str]:
    return Column(name, Text, primary_key=True)


def _link(name: str, *, nullable: bool = False) -> Column[str]:
    return Column(name, Text, nullable=nullable, index=True)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _spelling() -> list[Column[Any]]:
    """`leaf` is the name's last part, for finding it by suffix."""
    return [_required("namespace"), _required("name"), _link("leaf"), _required("lowered")]


def listing_key(table: Table) -> ColumnElement[str]:
    """The start of the name, since PostgreSQL cannot index a long text."""
    return func.substr(table.c.lowered, literal_column("1"), literal_column("300"))


def _index_some(column: Column[Any], name: str, rows: ColumnElement[bool]) -> None:
    """A query must spell the condition alike, with no bound value, to use the index."""
    Index(f"ix_{column.table.name}_{name}", column, sqlite_where=rows, postgresql_where=rows)


def _index_for_search(table: Table, only: ColumnElement[bool] | None = None) -> None:
    """All the names, shortest first, so that a search can stop when it has enough."""
    columns = (func.length(table.c.lowered), table.c.lowered)
    Index(f"ix_{table.name}_search", *columns, sqlite_where=only).ddl_if(dialect="sqlite")


# `rebuild` is a random id, from when the tables are emptied until they are whole again.
cursor = _table("cursor", _required("seq", BigInteger), Column("rebuild", Text))

# The items that each stage took last. `process` is set until they are done, and `suspects` are
# those of an attempt whose process died.
attempts = _table(
    "attempts",
    _key("stage"),
    _required("items", LargeBinary),
    _required("suspects", LargeBinary),
    Column("process", Text),
    _required("began", Moment),
)

skipped = _table("skipped", _key("place"), _required("reason"))

# Events that were dated in the future when they arrived. The `subject` is their job or dataset.
misdated = _table(
    "misdated",
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    _required("subject"),
    _required("stated", Moment),
)

# Shapes whose SQL is yet to be resolved again, since a schema that it uses has changed.
stale_shapes = _table("stale_shapes", _key("shape_id"))

# Jobs whose runs have changed from `since` on, and are yet to be profiled and judged.
stale_jobs = _table("stale_jobs", _key("job_id"), _required("since", Moment))

# Every spelling of a dataset's name. One that is not `pinned` goes when nothing uses it.
names = _table("names", _key(), _link("dataset_id"), *_spelling(), _required("pinned", Boolean))

# One row for each identity. Rows that symlinks join share a `node_id`, which is one of theirs.
datasets = _table(
    "datasets", _key(), _link("node_id"), *_spelling(), _link("schema_id", nullable=True)
)

symlinks = _table(
    "symlinks",
    _key("source_name_id"),
    _key("target_name_id"),
    _link("source_id"),
    _link("target_id"),
    Column("names_a_table", Boolean, primary_key=True),
)

jobs = _table("jobs", _key(), *_spelling())

_index_for_search(names, only=names.c.id != names.c.dataset_id)
for _listed in (datasets, jobs):
    _index_for_search(_listed)
    Index(f"ix_{_listed.name}_listing", listing_key(_listed), _listed.c.id)

# The latest statement of something about a job or dataset. `tiebreak` orders equal times.
facts = _table(
    "facts",
    _key("owner_id"),
    _key("key"),
    _required("time", Moment),
    _required("tiebreak", BigInteger),
    _required("value"),
)
IS_PARENT = facts.c.key == literal_column("'parent'")
_index_some(facts.c.value, "parent", IS_PARENT)

schemas = _table("schemas", _key(), _required("columns"))

# For search: there are far fewer names of columns than columns.
column_names = _table("column_names", _key("lowered"), sqlite_with_rowid=False)
schema_columns = _table(
    "schema_columns", _key("lowered"), _key("schema_id"), sqlite_with_rowid=False
)

# What a run read and wrote, and how. All the runs that did the same share one shape.
# Where they are all echoes of another job's runs, its edges are credited to that job.
shapes = _table(
    "shapes",
    _key(),
    _link("job_id", nullable=True),
    _required("declared", Boolean),
    _required("has_sql", Boolean),
    _required("witness"),
    _link("reading", nullable=True),
    _required("body", LargeBinary),
    _required("first_seen", Moment),
    _required("last_seen", Moment),
    _required("sightings", BigInteger),
    Column("credited_job_id", Text),
)

accesses = _table(
    "accesses",
    _link("shape_id"),
    _link("name_id"),
    _required("dataset_id"),
    _required("access"),
    Column("schema_id", Text),
    _required("schema_is_stated", Boolean),
    Index("ix_derived_accesses_dataset", "dataset_id", "access"),
)

edges = _table(
    "edges",
    _link("shape_id"),
    _link("source_id"),
    _link("target_id"),
    _required("evidence"),
    _required("columns_known", Boolean),
    _required("columns", LargeBinary),
)
IS_INFERRED = edges.c.evidence == literal_column("'inferred'")
_index_some(edges.c.shape_id, "inferred", IS_INFERRED)

# The datasets that a search path may mean. The shape is resolved again if one gains a schema.
sought = _table("sought", _link("shape_id"), _link("dataset_id"))

# Edges from every source to every target of a bundle, whose id derives from those ends.
bundles = _table("bundles", _link("shape_id"), _link("bundle_id"), _required("evidence"))
bundle_ends = _table(
    "bundle_ends",
    _key("bundle_id"),
    Column("is_source", Boolean, primary_key=True),
    Column("dataset_id", Text, primary_key=True, index=True),
)

unresolved = _table("unresolved", _link("shape_id"), _required("reason"))

# Runs and declarations. `events` lists the places in the log that still bear on one.
# Where a job uses a run id again, each later run `reuses` that of the first.
runs = _table(
    "runs",
    _key(),
    Column("job_id", Text),
    Column("run_id", Text),
    Column("reuses", Text),
    _required("state"),
    _required("first_seen", Moment),
    _required("last_seen", Moment),
    Column("shape_id", Text),
    _required("events", LargeBinary),
    _required("behaviour", LargeBinary),
    _required("profiled", Boolean),
    Column("user", Text),
    _required("executions", BigInteger),
    Column("echo_of", Text),
    _required("is_stream", Boolean),
    Index("ix_derived_runs_job", "job_id", "last_seen"),
    Index("ix_derived_runs_shape", "shape_id", "last_seen"),
)
_IS_REUSE = runs.c.reuses.is_not(None)
Index(
    "ix_derived_runs_reuses",
    *runs.c["reuses", "first_seen"],
    sqlite_where=_IS_REUSE,
    postgresql_where=_IS_REUSE,
)

# The events of each run that no longer bear on it.
superseded = _table(
    "superseded", Column("seq", BigInteger, primary_key=True, autoincrement=False), _link("run_key")
)

# A job's history as it stood at some times: the latest, and a few to replay from.
histories = _table(
    "histories",
    _key("job_id"),
    Column("page", Integer, primary_key=True),
    _required("through", Moment),
    _required("state", LargeBinary),
)

# What runs said of themselves while under way. A stream's profile is made of these.
beats = _table(
    "beats",
    _key(),
    _required("job_id"),
    _required("run_key"),
    _required("time", Moment),
    _required("behaviour", LargeBinary),
    Index("ix_derived_beats_job", "job_id", "time"),
)

# For each job with a habit of either: when its next run is late, and when one has gone on too long.
outlooks = _table(
    "outlooks",
    _key("job_id"),
    _required("last_run"),
    _required("through", Moment),
    Column("expected", Moment),
    Column("due", Moment),
    Column("interval_seconds", Double),
    Column("usual_seconds", Double),
    Column("longest_seconds", Double),
)

# An `occasion` is a run, or a window of a stream. Anomalies of one lasting trouble share an
# `episode`, and are `cleared` when it ends. `previous` is when the run before this one began.
# A failure with a `retry_due` counts only after then, and never if it was `retried` in time.
anomalies = _table(
    "anomalies",
    _key(),
    _link("job_id"),
    _required("run_key"),
    _required("occasion"),
    Column("previous", Moment),
    _required("began", Moment),
    _required("time", Moment),
    _required("kind"),
    _required("finding", LargeBinary),
    _required("similarity", Double),
    _required("parts", LargeBinary),
    _required("announced", Boolean),
    _link("episode"),
    Column("cleared", Moment, index=True),
    Column("resolution", Text),
    Column("retry_due", Moment),
    Column("retried", Moment),
)
