"""The tables of runs, and of how far the log is projected."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    LargeBinary,
)

from downriver.store.derived import derived_table, key, link, required
from downriver.store.queries import Moment, Text

# `rebuild` is a random id, from when the tables are emptied until they are whole again.
cursor = derived_table("cursor", required("seq", BigInteger), Column("rebuild", Text))

# The items that each stage took last. `process` is set until they are done, and `suspects` are
# those of an attempt whose process died.
attempts = derived_table(
    "attempts",
    key("stage"),
    required("items", LargeBinary),
    required("suspects", LargeBinary),
    Column("process", Text),
    required("began", Moment),
)

skipped = derived_table("skipped", key("place"), required("reason"))

# Events that were dated in the future when they arrived. The `subject` is their job or dataset.
misdated = derived_table(
    "misdated",
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    required("subject"),
    required("stated", Moment),
)

# Runs and declarations. `events` lists the places in the log that still bear on one.
# Where a job uses a run id again, each later run `reuses` that of the first.
runs = derived_table(
    "runs",
    key(),
    Column("job_id", Text),
    Column("run_id", Text),
    Column("reuses", Text),
    required("state"),
    required("first_seen", Moment),
    required("last_seen", Moment),
    Column("signature_id", Text),
    required("events", LargeBinary),
    required("behaviour", LargeBinary),
    required("profiled", Boolean),
    Column("user", Text),
    required("executions", BigInteger),
    Column("duplicate_of", Text),
    required("is_stream", Boolean),
    Index("ix_derived_runs_job", "job_id", "last_seen"),
    Index("ix_derived_runs_signature", "signature_id", "last_seen"),
)
_IS_REUSE = runs.c.reuses.is_not(None)
Index(
    "ix_derived_runs_reuses",
    *runs.c["reuses", "first_seen"],
    sqlite_where=_IS_REUSE,
    postgresql_where=_IS_REUSE,
)

# The events of each run that no longer bear on it.
superseded = derived_table(
    "superseded", Column("seq", BigInteger, primary_key=True, autoincrement=False), link("run_key")
)

# What runs said of themselves while under way. A stream's profile is made of these.
heartbeats = derived_table(
    "heartbeats",
    key(),
    required("job_id"),
    required("run_key"),
    required("time", Moment),
    required("behaviour", LargeBinary),
    Index("ix_derived_heartbeats_job", "job_id", "time"),
)
