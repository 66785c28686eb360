"""The stored incidents, what each depends on, and what has changed since they were grouped."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy import Column, Connection, Index, Row, bindparam, func, select

from downriver.model.anomalies import StoredAnomaly
from downriver.model.incidents import IncidentStatus
from downriver.model.lineage import grouped
from downriver.model.runs import CLOCK_SKEW
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.store.derived import derived_table, key, link, partial_index, required
from downriver.store.graph_tables import stale_signatures
from downriver.store.monitoring import anomalies, stale_histories
from downriver.store.queries import Moment, Text, delete_in, insert, select_in, upsert
from downriver.store.runs import cursor

FOR_EVER = BEFORE_ANY_EVENT.replace(year=9999)
ALL = 10**9
encode = msgspec.msgpack.Encoder(order="deterministic").encode

# `body` is the group of anomalous runs. `description` adds its causes and what is at risk. That is
# null until someone reads it, and again once anything that it depends on has changed.
incidents = derived_table(
    "incidents",
    key(),
    required("status"),
    required("urgency", sa.Integer),
    required("ended", Moment),
    required("tiebreak"),
    required("body", sa.LargeBinary),
    Column("description", sa.LargeBinary),
    Index("ix_derived_incidents_listing", "status", "urgency", "ended", "tiebreak"),
)

# Each anomaly as it was when it was grouped. One that has not cleared lasts `FOR_EVER`.
members = derived_table(
    "incident_anomalies",
    key(),
    link("incident_id"),
    required("subject_id"),
    required("cleared", Moment),
    required("body", sa.LargeBinary),
    Index("ix_derived_incident_anomalies_subject", "subject_id", "cleared"),
)

dependencies = derived_table(
    "incident_dependencies",
    required("key"),
    required("since", Moment),
    required("until", Moment),
    Column("digest", Text),
    link("incident_id"),
    required("of_description", sa.Boolean),
    Index("ix_derived_incident_dependencies_key", "key", "until"),
    Index("ix_derived_incident_dependencies_digest", "key", "digest"),
)

# The jobs and datasets whose anomalies may have changed from `since` on. An anomaly's own id has
# its incident regrouped.
stale = derived_table("stale_incidents", key(), required("since", Moment))

# When the lineage around each job, dataset or signature may last have changed, by a counter.
changes = derived_table(
    "changes", key(), Column("number", sa.BigInteger, nullable=False, index=True)
)

progress = derived_table(
    "incident_progress",
    key("generation"),
    required("checked", sa.BigInteger),
    required("clock", Moment),
)

partial_index(anomalies.c.retry_due, "retry_due", anomalies.c.retry_due.is_not(None))

SINCE, NOW, LOW, HIGH = (bindparam(name, type_=Moment) for name in ("since", "now", "low", "high"))
LAST_CHANGE = select(func.coalesce(func.max(changes.c.number), 0))
PROGRESS = select(progress, LAST_CHANGE.scalar_subquery(), select(stale).exists())
CHANGES = select(changes).where(changes.c.number > bindparam("after")).order_by(changes.c.number)
MOST = bindparam("most", type_=sa.Integer)
NEXT_CHANGES = CHANGES.limit(MOST)
CLAIM = stale.delete().where(stale.c.id.in_(select(stale.c.id).limit(MOST))).returning(stale)
SET_PROGRESS = progress.update()
TIMED = select(*anomalies.c["subject_id", "time"])
COME_DUE = TIMED.where(anomalies.c.retry_due >= SINCE, anomalies.c.retry_due < NOW).union_all(
    TIMED.where(anomalies.c.cleared.between(LOW, HIGH))
)
ROWS = select(*incidents.c["id", "body", "description"])
LISTING = ROWS.order_by(*(column.desc() for column in incidents.c["urgency", "ended", "tiebreak"]))
LISTING = LISTING.where(incidents.c.status == bindparam("status")).limit(MOST)
MEMBERS = select(*members.c["id", "body"])
MEMBERS_SINCE = MEMBERS.where(members.c.cleared >= SINCE)
HOLDERS = select(members.c.incident_id)
DEPENDENTS = select(dependencies)
DEPENDENTS_SINCE = DEPENDENTS.where(dependencies.c.until >= SINCE)
DIGESTS = select(*dependencies.c["key", "digest"]).distinct()

IncidentRow = Row[str, bytes, bytes | None]


class Progress(NamedTuple):
    """How far the incidents have been brought up to date."""

    generation: str
    """A random id. A rebuild replaces it, which tells a slow reader that its work is void."""
    checked: int
    """The number of the last change of lineage that was taken in."""
    clock: datetime
    last_change: int
    has_stale: bool


class Dependency(NamedTuple):
    """Something that an incident was worked out from: a span of event time, or a `digest`."""

    key: str
    since: datetime = BEFORE_ANY_EVENT
    until: datetime = FOR_EVER
    digest: str | None = None


class Dependent(NamedTuple):
    incident_id: str
    of_description: bool
    """Only its description depends on it, and not its grouping."""


def mark_changed(connection: Connection, changed: Iterable[tuple[str, datetime]]) -> None:
    """Note that these jobs, datasets or signatures have new runs or lineage.

    Each comes with the earliest event time concerned. A mark too many costs only a little time.
    """
    if marks := list(changed):
        number = connection.execute(LAST_CHANGE).scalar_one() + 1
        upsert(connection, changes, [{"id": key, "number": number} for key in sorted(dict(marks))])
        mark_stale(connection, marks)


def mark_stale(connection: Connection, marks: Iterable[tuple[str, datetime]]) -> None:
    rows = [{"id": key, "since": since} for key, since in dict(sorted(marks, reverse=True)).items()]
    upsert(connection, stale, rows, if_less=("since",))


def claim_stale(connection: Connection, limit: int) -> dict[str, datetime]:
    return {row.id: row.since for row in connection.execute(CLAIM, {"most": limit})}


def changes_after(connection: Connection, number: int, limit: int) -> tuple[list[str], int]:
    """Read about `limit` ids whose lineage may have changed, and the number of the last."""
    rows = connection.execute(NEXT_CHANGES, {"after": number, "most": limit}).all()
    if len(rows) == limit:
        whole = CHANGES.where(changes.c.number <= rows[-1].number)
        rows = connection.execute(whole, {"after": number}).all()
    return [row.id for row in rows], rows[-1].number if rows else number


def come_due(connection: Connection, since: datetime, now: datetime) -> list[tuple[str, datetime]]:
    """List the subjects for which time alone has made a failure count, or a recovery credible."""
    span = {"since": since, "now": now, "low": since + CLOCK_SKEW, "high": now + CLOCK_SKEW}
    return [(subject_id, time) for subject_id, time in connection.execute(COME_DUE, span)]


def read_progress(connection: Connection) -> Progress | None:
    row = connection.execute(PROGRESS).first()
    return Progress(*row) if row else None


def is_idle(connection: Connection, done: Progress, now: datetime) -> bool:
    is_checked = done.checked == done.last_change and not done.has_stale
    return is_checked and not come_due(connection, done.clock, now)


def begin_progress(connection: Connection, now: datetime) -> Progress | None:
    """Start from no incidents, unless a rebuild is under way."""
    if connection.scalar(select(cursor.c.rebuild)) is None:
        row = {"generation": token_hex(8), "checked": connection.scalar(LAST_CHANGE), "clock": now}
        insert(connection, progress, [row])
    return read_progress(connection)


def write_progress(connection: Connection, checked: int, clock: datetime) -> None:
    connection.execute(SET_PROGRESS, {"checked": checked, "clock": clock})


def is_current(connection: Connection, seq: int) -> bool:
    """Say whether every stage, up to the incidents, has taken in the log as far as `seq`."""
    waiting = (select(table).exists() for table in (stale_signatures, stale_histories, stale))
    query = select(cursor.c.seq >= seq, select(progress).exists(), *(~some for some in waiting))
    return all(connection.execute(query).one())


def list_incidents(
    connection: Connection, status: IncidentStatus, limit: int = ALL
) -> Sequence[IncidentRow]:
    return connection.execute(LISTING, {"status": status.value, "most": limit}).all()


def read_incidents(connection: Connection, incident_ids: Iterable[str]) -> Sequence[IncidentRow]:
    return select_in(connection, ROWS, incidents.c.id, incident_ids)


def holding(connection: Connection, anomaly_ids: Iterable[str]) -> set[str]:
    """Find the ids of the incidents that hold these anomalies."""
    return {key for (key,) in select_in(connection, HOLDERS, members.c.id, anomaly_ids)}


def holding_prefix(connection: Connection, prefix: str) -> set[str]:
    """Find up to two incidents that hold an anomaly whose id begins so."""
    query = HOLDERS.where(members.c.id >= prefix, members.c.id < f"{prefix}~").distinct()
    return set(connection.scalars(query.limit(2)))


def read_members(connection: Connection, anomaly_ids: Iterable[str]) -> dict[str, bytes]:
    return {row.id: row.body for row in select_in(connection, MEMBERS, members.c.id, anomaly_ids)}


def members_of(
    connection: Connection, subject_ids: Iterable[str], since: datetime
) -> dict[str, bytes]:
    """Read these subjects' grouped anomalies, but for those that had cleared before `since`."""
    rows = select_in(connection, MEMBERS_SINCE, members.c.subject_id, subject_ids, since=since)
    return {row.id: row.body for row in rows}


def delete_incidents(connection: Connection, incident_ids: Collection[str]) -> None:
    for column in (incidents.c.id, members.c.incident_id, dependencies.c.incident_id):
        delete_in(connection, column, incident_ids)


def write_incident(
    connection: Connection, row: Mapping[str, Any], held: list[StoredAnomaly], on: list[Dependency]
) -> None:
    insert(connection, incidents, [row])
    rows = [(s.anomaly.id, row["id"], s.subject_id, s.cleared or FOR_EVER, encode(s)) for s in held]
    insert(connection, members, [dict(zip(members.c.keys(), one, strict=True)) for one in rows])
    _add_dependencies(connection, Dependent(row["id"], of_description=False), on)


def write_description(
    connection: Connection, read: IncidentRow, description: bytes, depends_on: Iterable[Dependency]
) -> None:
    """Store a description, unless the incident has changed since it was read."""
    if _set_description(connection, read.id, description, incidents.c.body == read.body):
        _add_dependencies(connection, Dependent(read.id, of_description=True), depends_on)


def invalidate(connection: Connection, found: Iterable[Dependent]) -> None:
    """Drop the description of each of these incidents, or have it regrouped."""
    for incident_id, of_description in found:
        if of_description:
            _set_description(connection, incident_id, None)
        else:
            mark_stale(connection, [(incident_id, FOR_EVER)])


def dependents(connection: Connection, wanted: Iterable[Dependency]) -> dict[str, set[Dependent]]:
    """Find, by key, the incidents that depend on it within any of the wanted spans."""
    spans = grouped((span.key, span) for span in wanted)
    timeless = {key for key in spans if any(s.since == BEFORE_ANY_EVENT for s in spans[key])}
    rows = select_in(connection, DEPENDENTS, dependencies.c.key, timeless)
    if timed := spans.keys() - timeless:
        since = min(span.since for key in timed for span in spans[key])
        rows += select_in(connection, DEPENDENTS_SINCE, dependencies.c.key, timed, since=since)
    found: dict[str, set[Dependent]] = {}
    for row in rows:
        if any(span.since <= row.until and row.since <= span.until for span in spans[row.key]):
            found.setdefault(row.key, set()).add(Dependent(row.incident_id, row.of_description))
    return found


def stored_digests(connection: Connection, keys: Iterable[str]) -> Sequence[Row[str, str]]:
    return select_in(connection, DIGESTS, dependencies.c.key, keys)


def dependents_of_digest(connection: Connection, key: str, digest: str) -> set[Dependent]:
    rows = connection.execute(DEPENDENTS.filter_by(key=key, digest=digest))
    return {Dependent(row.incident_id, row.of_description) for row in rows}


def _set_description(connection: Connection, key: str, body: bytes | None, *only_if: Any) -> bool:
    update = incidents.update().where(incidents.c.id == key, *only_if).values(description=body)
    if is_set := bool(connection.execute(update).rowcount):
        connection.execute(dependencies.delete().filter_by(incident_id=key, of_description=True))
    return is_set


def _add_dependencies(connection: Connection, of: Dependent, found: Iterable[Dependency]) -> None:
    insert(connection, dependencies, [one._asdict() | of._asdict() for one in found])
