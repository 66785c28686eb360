"""The key under which values are hashed, and how much of the log was written without it."""

from secrets import token_hex

from alembic import op
from sqlalchemy import column, func, select, table

revision = "11"
down_revision = "10"


def upgrade() -> None:
    last = op.get_bind().scalar(select(func.max(column("seq"))).select_from(table("events")))
    rows = [{"key": "hash_key", "value": token_hex(32)}]
    if last:
        rows.append({"key": "unredacted_through", "value": str(last)})
    op.bulk_insert(table("properties", column("key"), column("value")), rows)
