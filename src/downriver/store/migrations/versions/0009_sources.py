"""Every source that brought an event or set a bookmark, beside the first and the last."""

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Text

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "event_sources",
        Column("digest", LargeBinary, primary_key=True),
        Column("ingest_id", BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "bookmark_sources",
        Column("key", Text, primary_key=True),
        Column("ingest_id", BigInteger, primary_key=True),
        Column("value", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
    )
    op.create_table(
        "bookmarked_events",
        Column("digest", LargeBinary, primary_key=True),
        Column("bookmark", LargeBinary, primary_key=True),
        Column("after", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO bookmark_sources SELECT key, ingest_id, value, 0 FROM bookmarks")
    op.execute(
        "INSERT INTO properties SELECT 'sources_known_after', CAST(seq AS TEXT) "
        "FROM events ORDER BY events.seq DESC LIMIT 1"
    )
