"""Refusing to give an all-clear where there is nothing to judge."""

from sqlalchemy import select

from downriver.model.errors import InputError
from downriver.store.derived import outlooks
from downriver.store.store import Store


def require_judged_runs(store: Store) -> None:
    """Raises `InputError` unless some job has a run that was judged. Catch up first."""
    with store.reading() as connection:
        if connection.scalar(select(outlooks.c.job_id).limit(1)) is None:
            raise InputError(
                f"nothing to judge: {store.label} holds no finished production run. "
                "`downriver status` shows what it holds and what was set aside"
            )
