"""The tables that nothing can make again. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, LargeBinary, MetaData, Table, Text

from downriver.store.queries import Moment, Serial

metadata = MetaData()

# `time` is the event's own; or when it arrived, if it was dated in the future.
events = Table(
    "events",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("time", Moment, nullable=False),
    Column("ingest_id", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

ingests = Table(
    "ingests",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("source", Text, nullable=False),
    Column("time", Moment, nullable=False),
    Column("events", BigInteger, nullable=False),
    sqlite_autoincrement=True,
)

# What each source without a clock last saw of each thing, and the event that recorded it.
subjects = Table(
    "subjects",
    metadata,
    Column("id", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    Column("digest", LargeBinary, nullable=False),
)

bookmarks = Table(
    "bookmarks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("ingest_id", BigInteger, nullable=False),
)

# The sources that brought an event after its first. A pruned event keeps them.
event_sources = Table(
    "event_sources",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("ingest_id", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

# What each source last set a bookmark to, and where the log ended then.
bookmark_sources = Table(
    "bookmark_sources",
    metadata,
    Column("key", Text, primary_key=True),
    Column("ingest_id", BigInteger, primary_key=True),
    Column("value", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
)

# The events that a source skips, though it holds them, when it goes on from a bookmark.
bookmarked_events = Table(
    "bookmarked_events",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("bookmark", LargeBinary, primary_key=True),
    Column("after", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Keyed by the anomaly, whose id derives from (job, run, kind), so a rebuild keeps them.
decisions = Table(
    "decisions",
    metadata,
    Column("anomaly_id", Text, primary_key=True),
    Column("decision", Text, nullable=False),
    Column("time", Moment, nullable=False),
    Column("note", Text),
    Column("occasion", Text),
    Column("kind", Text),
)

silences = Table(
    "silences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", Text, nullable=False),
    Column("namespace", Text),
    Column("kind", Text),
    Column("until", Moment, nullable=False),
    Column("note", Text),
)

# Digests of the logic and the literals of SQL that was accepted ahead of its first run.
releases = Table(
    "releases",
    metadata,
    Column("mark", Text, primary_key=True),
    Column("until", Moment, nullable=False),
)

# Runs that had not come, or not ended, when someone looked. No event says so.
absences = Table(
    "absences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_key", Text, nullable=False),
    Column("has_begun", Boolean, nullable=False),
    Column("after", Moment, nullable=False),
    Column("expected", Moment, nullable=False),
    Column("due", Moment, nullable=False),
    Column("details", Text, nullable=False),
)

# The last event that each catalog's relay has passed.
cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("created", Moment, nullable=False),
    Column("revoked", Moment),
    Column("expires", Moment),
    # The identity of the store in which it was made or resumed. In any other it is suspended.
    Column("valid_in", Text),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("token_digest", LargeBinary, nullable=False),
    Column("until", Moment, nullable=False),
)

actions = Table(
    "actions",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("by", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("note", Text),
    Column("incident_id", Text, index=True),
    Column("silence_id", Text, index=True),
    Column("job", Text),
    Column("namespace", Text),
    sqlite_autoincrement=True,
)

# What is kept of pruned runs. `horizon` is the time before which its job was pruned.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("run_key", Text, nullable=False, unique=True),
    Column("ingest_id", BigInteger, nullable=False),
    Column("horizon", Moment, nullable=False, index=True),
    Column("body", Text, nullable=False),
    sqlite_autoincrement=True,
)

# So that a pruned event is still known when it is sent again.
pruned_events = Table(
    "pruned_events",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("checkpoint_id", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The anomalies from before a horizon that a rebuild is to find again.
kept_anomalies = Table("kept_anomalies", metadata, Column("id", Text, primary_key=True))

# The latest that each catalog was sent about each job or dataset, and how to take it back.
publications = Table(
    "publications",
    metadata,
    Column("catalog", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("message_id", Text, nullable=False),
    Column("withdrawal", Text),
)

properties = Table(
    "properties",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
