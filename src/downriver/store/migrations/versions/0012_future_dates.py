"""Gives each event that was dated in the future the time by which it had arrived."""

from alembic import op

revision = "12"
down_revision = "11"

LAST_READ = "(SELECT ingests.time FROM ingests WHERE ingests.id = events.ingest_id)"
# Times are in microseconds, and the margin is a day.
IS_MISDATED = f"events.time > {LAST_READ} + 86400000000"


def upgrade() -> None:
    # Otherwise the same statement with a true date would be taken for a repeat.
    op.execute(
        f"DELETE FROM subjects WHERE digest IN (SELECT digest FROM events WHERE {IS_MISDATED})"
    )
    op.execute(f"UPDATE events SET time = {LAST_READ} WHERE {IS_MISDATED}")
