"""The tables that nothing can make again. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, LargeBinary, MetaData, Table, Text

from downriver.store.queries import Moment, Serial

metadata = MetaData()


def _table(name: str, *columns: Column[Any], **options: Any) -> Table:
    """Define a table. A serial number is never used again, even after its row has gone."""
    is_numbered = columns[0].type is Serial
    return Table(name, metadata, *columns, sqlite_autoincrement=is_numbered, **options)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(name: str, kind: Any = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


# `time` is the event's own; or when it arrived, if it was dated in the future.
events = _table(
    "events",
    _key("seq", Serial),
    _required("digest", LargeBinary, unique=True),
    _required("time", Moment),
    _required("ingest_id", BigInteger),
    _required("body", LargeBinary),
)

ingests = _table(
    "ingests",
    _key("id", Serial),
    _required("source"),
    _required("time", Moment),
    _required("events", BigInteger),
)

# What each source without a clock last saw of each thing, and the event that recorded it.
subjects = _table(
    "subjects", _key("id"), _required("content", LargeBinary), _required("digest", LargeBinary)
)

bookmarks = _table("bookmarks", _key("key"), _required("value"), _required("ingest_id", BigInteger))

# The sources that brought an event after its first. A pruned event keeps them.
event_sources = _table(
    "event_sources",
    _key("digest", LargeBinary),
    _key("ingest_id", BigInteger),
    sqlite_with_rowid=False,
)

# What each source last set a bookmark to, and where the log ended then.
bookmark_sources = _table(
    "bookmark_sources",
    _key("key"),
    _key("ingest_id", BigInteger),
    _required("value"),
    _required("seq", BigInteger),
)

# The events that a source skips, though it holds them, when it goes on from a bookmark.
bookmarked_events = _table(
    "bookmarked_events",
    _key("digest", LargeBinary),
    _key("bookmark", LargeBinary),
    _required("after", BigInteger),
    sqlite_with_rowid=False,
)

# Keyed by the anomaly, whose id derives from (job, run, kind), so a rebuild keeps them.
decisions = _table(
    "decisions",
    _key("anomaly_id"),
    _required("decision"),
    _required("time", Moment),
    Column("note", Text),
    Column("occasion", Text),
    Column("kind", Text),
)

silences = _table(
    "silences",
    _key("id"),
    _required("job"),
    Column("namespace", Text),
    Column("kind", Text),
    _required("until", Moment),
    Column("note", Text),
)

# Digests of the logic and the literals of SQL that was accepted ahead of its first run.
releases = _table("releases", _key("mark"), _required("until", Moment))

# Runs that had not come, or not ended, when someone checked. No event says so.
absences = _table(
    "absences",
    _key("id"),
    _required("run_key"),
    _required("has_begun", Boolean),
    _required("after", Moment),
    _required("expected", Moment),
    _required("due", Moment),
    _required("details"),
)

# The last event that each catalog's relay has passed.
cursors = _table("cursors", _key("name"), _required("seq", BigInteger))

tokens = _table(
    "tokens",
    _key("digest", LargeBinary),
    _required("name"),
    _required("scope"),
    _required("created", Moment),
    Column("revoked", Moment),
    Column("expires", Moment),
    # The identity of the store in which it was made or resumed. In any other it is suspended.
    Column("valid_in", Text),
)

sessions = _table(
    "sessions",
    _key("digest", LargeBinary),
    _required("token_digest", LargeBinary),
    _required("until", Moment),
)

actions = _table(
    "actions",
    _key("seq", Serial),
    _required("time", Moment),
    _required("by"),
    _required("action"),
    _required("subject"),
    Column("note", Text),
    Column("incident_id", Text, index=True),
    Column("silence_id", Text, index=True),
    Column("job", Text),
    Column("namespace", Text),
)

# What is kept of pruned runs. `horizon` is the time before which its job was pruned.
checkpoints = _table(
    "checkpoints",
    _key("id", Serial),
    _required("run_key", unique=True),
    _required("ingest_id", BigInteger),
    _required("horizon", Moment, index=True),
    _required("body"),
)

# So that a pruned event is still known when it is sent again.
pruned_events = _table(
    "pruned_events",
    _key("digest", LargeBinary),
    _required("checkpoint_id", BigInteger),
    sqlite_with_rowid=False,
)

# The anomalies from before a horizon that a rebuild is to find again.
kept_anomalies = _table("kept_anomalies", _key("id"))

# The latest that each catalog was sent about each job or dataset, and how to take it back.
publications = _table(
    "publications",
    _key("catalog"),
    _key("key"),
    _required("digest"),
    _required("message_id"),
    Column("withdrawal", Text),
)

properties = _table("properties", _key("key"), _required("value"))
