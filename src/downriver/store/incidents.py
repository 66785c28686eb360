"""The stored incidents, what each depends on, and what has changed since they were grouped."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    func,
    select,
)

from downriver.store.derived import derived_table, key, link, partial_index, required
from downriver.store.monitoring import anomalies
from downriver.store.queries import (
    Moment,
    Text,
    upsert,
)

# `body` is the group of anomalous runs. `description` adds its causes and what is at risk, and is
# null until someone reads it, and again once anything that it depends on has changed.
incidents = derived_table(
    "incidents",
    key(),
    required("status"),
    required("severity", Integer),
    required("ended", Moment),
    required("tiebreak"),
    required("updated", Moment),
    Column("resolution", Text),
    required("body", LargeBinary),
    Column("description", LargeBinary),
    Index("ix_derived_incidents_listing", "status", "severity", "ended", "tiebreak"),
)

# Each anomaly as it was when it was grouped.
members = derived_table(
    "incident_anomalies",
    key(),
    link("incident_id"),
    required("subject_id"),
    required("cleared", Moment),
    required("body", LargeBinary),
    Index("ix_derived_incident_anomalies_subject", "subject_id", "cleared"),
)

dependencies = derived_table(
    "incident_dependencies",
    required("key"),
    required("since", Moment),
    required("until", Moment),
    Column("digest", Text),
    link("incident_id"),
    required("of_description", Boolean),
    Index("ix_derived_incident_dependencies_key", "key", "until"),
    Index("ix_derived_incident_dependencies_digest", "key", "digest"),
)

# The jobs, datasets and incidents whose anomalies may have changed, from `since` on.
stale = derived_table("stale_incidents", key(), required("since", Moment))

# When the lineage around each job, dataset or signature may last have changed, by a counter.
changes = derived_table("changes", key(), Column("number", BigInteger, nullable=False, index=True))

# One row. A rebuild deletes it, so a new `generation` tells a slow reader that one happened.
progress = derived_table(
    "incident_progress",
    key("generation"),
    required("checked", BigInteger),
    required("clock", Moment),
)

partial_index(anomalies.c.retry_due, "retry_due", anomalies.c.retry_due.is_not(None))

LAST_CHANGE = select(func.coalesce(func.max(changes.c.number), 0))


def mark_changed(connection: Connection, changed: Iterable[tuple[str, datetime]]) -> None:
    """Note that these jobs, datasets or signatures have new runs, lineage or anomalies.

    Each comes with the earliest event time concerned. A mark too many costs only a little time.
    """
    if earliest := dict(sorted(changed, reverse=True)):
        number = connection.execute(LAST_CHANGE).scalar_one() + 1
        upsert(connection, changes, [{"id": key, "number": number} for key in earliest])
        mark_stale(connection, earliest)


def mark_stale(connection: Connection, earliest: Mapping[str, datetime]) -> None:
    rows = [{"id": key, "since": since} for key, since in earliest.items()]
    upsert(connection, stale, rows, if_less=("since",))
