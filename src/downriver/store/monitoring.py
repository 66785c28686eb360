"""The tables of jobs' histories and anomalies."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
)

from downriver.store.derived import derived_table, key, link, required
from downriver.store.queries import Moment, Text

# Jobs whose runs have changed from `since` on, and are yet to be profiled and judged.
stale_jobs = derived_table("stale_jobs", key("job_id"), required("since", Moment))

# A job's history as it stood at some times: the latest, and a few to replay from.
histories = derived_table(
    "histories",
    key("job_id"),
    Column("page", Integer, primary_key=True),
    required("through", Moment),
    required("state", LargeBinary),
)

# For each job with a habit of either: when its next run is late, and when one has gone on too long.
expected_runs = derived_table(
    "expected_runs",
    key("job_id"),
    required("last_run"),
    required("through", Moment),
    Column("expected", Moment),
    Column("due", Moment),
    Column("interval_seconds", Double),
    Column("usual_seconds", Double),
    Column("longest_seconds", Double),
)

# An `occasion` is a run, or a window of a stream. Anomalies of one lasting trouble share an
# `episode`, and are `cleared` when it ends. `previous` is when the run before this one began.
# A failure with a `retry_due` counts only after then, and never if it was `retried` in time.
anomalies = derived_table(
    "anomalies",
    key(),
    link("job_id"),
    required("run_key"),
    required("occasion"),
    Column("previous", Moment),
    required("began", Moment),
    required("time", Moment),
    required("kind"),
    required("finding", LargeBinary),
    required("similarity", Double),
    required("parts", LargeBinary),
    required("announced", Boolean),
    link("episode"),
    Column("cleared", Moment, index=True),
    Column("resolution", Text),
    Column("retry_due", Moment),
    Column("retried", Moment),
)
