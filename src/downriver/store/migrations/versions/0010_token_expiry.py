"""When a token expires, and the store in which it holds."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.add_column("tokens", Column("expires", BigInteger))
    op.add_column("tokens", Column("valid_in", Text))
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    here = "'file'" if is_sqlite else "'tokens'::regclass::oid::text"
    op.execute(f"UPDATE tokens SET valid_in = {here}")
