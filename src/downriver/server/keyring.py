"""Telling who is calling, from a copy of the store's keys that is at most a second old."""

import asyncio
import logging
from datetime import UTC, datetime
from time import monotonic

from downriver.catalog.keys import PREFIX, digest_of, read_keys, why_refused
from downriver.model.access import Caller, Token, TokenScope
from downriver.model.errors import StoreError, StoreUnavailableError
from downriver.store.store import Store

logger = logging.getLogger(__name__)

FRESH_SECONDS = 1.0
WARNING_INTERVAL_SECONDS = 3_600
PATIENCE_SECONDS = 3.0
ANYONE = Caller(None, TokenScope.ADMIN)
NOBODY = Caller(None, None)


class Keyring:
    """Once it has asked for tokens it always will, whatever becomes of the store."""

    def __init__(self, store: Store, *, is_exposed: bool) -> None:
        self._store = store
        self._keys = read_keys(store)
        self.is_locked = is_exposed or self._keys.are_needed
        self._read_at = monotonic()
        self._could_read = True
        self._one_reader = asyncio.Lock()
        self._warned_at: dict[str, float] = {}

    async def caller(self, token: str = "", session: str = "") -> Caller:
        if self.is_locked and not (token or session):
            # So that a probe of liveness never waits for the store.
            return NOBODY
        now = monotonic()
        if now - self._read_at > FRESH_SECONDS:
            await self.refresh(since=now - FRESH_SECONDS)
        found = self._find(token, session)
        if found is None and (token or session).startswith(PREFIX):
            # It may have been made or resumed a moment ago, by another process.
            await self.refresh(since=now)
            found = self._find(token, session)
            if found is None and not self._could_read:
                raise StoreUnavailableError("the store cannot be reached to check the token")
        return found or (NOBODY if self.is_locked else ANYONE)

    async def refresh(self, since: float) -> None:
        """Those who wait together share one reading. While the store is away, the copy stands."""
        async with self._one_reader:
            if self._read_at >= since:
                return
            began = monotonic()
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    self._keys = await asyncio.to_thread(read_keys, self._store)
                self._read_at, self._could_read = began, True
            except (StoreError, TimeoutError):
                self._read_at, self._could_read = monotonic(), False
            self.is_locked |= self._keys.are_needed

    def refusal(self, token: str = "", session: str = "") -> str | None:
        """Says why a known token opens nothing. It is logged too: a sender may tell nobody."""
        known = self._token(token, session)
        reason = known and why_refused(known, datetime.now(UTC))
        if known is None or not reason:
            return None
        refusal, last = f"the token {known.name} {reason}", self._warned_at.get(known.name)
        if last is None or monotonic() - last > WARNING_INTERVAL_SECONDS:
            self._warned_at[known.name] = monotonic()
            logger.warning("requests are being refused: %s", refusal)
        return refusal

    def _find(self, token: str, session: str) -> Caller | None:
        known = self._token(token, session)
        if known is None or why_refused(known, datetime.now(UTC)):
            return None
        return Caller(known.name, known.scope)

    def _token(self, token: str, session: str) -> Token | None:
        known = self._keys.tokens if token else self._keys.sessions
        return known.get(digest_of(token or session))
