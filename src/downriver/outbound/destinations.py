"""Where a watched run's events go: a store, or a server."""

import gzip
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

import msgspec

from downriver.model.errors import InputError, StoreUnavailableError
from downriver.model.events import Document
from downriver.outbound.spool import Parcel, Spool
from downriver.redaction import redact_text, without_login
from downriver.store.scrubbing import Scrubber

SOURCE = "watch"
BOOKMARKS = "bookmarks.json"
EVENTS_PER_REQUEST = 200
REQUEST_SECONDS = 5
TOO_LARGE = 413
# The server will not take this parcel as it is, so it must not block those behind it.
REFUSED_FOR_GOOD = (400, TOO_LARGE, 422)
NOT_ALLOWED = (401, 403)
BUSY = (408, 425, 429)


class MisdirectedError(StoreUnavailableError):
    """The server's address or the token is wrong, so waiting alone will not help."""


class Destination(Protocol):
    patience_seconds: float
    """How long a finished job may be kept waiting for it."""

    def bookmarks(self, prefix: str) -> dict[str, str]: ...

    def deliver(self, parcel: Parcel) -> list[str]:
        """Gives the reasons for any events that were refused. Raises where a retry may help."""


class StoreDestination:
    """The store is imported on first use, since most of that can overlap with the job."""

    patience_seconds = 30.0

    def __init__(self, location: Path | str) -> None:
        self._location = location

    def bookmarks(self, prefix: str) -> dict[str, str]:
        from downriver.store import log
        from downriver.store.store import Store

        with closing(Store(self._location)) as store, store.reading() as connection:
            return log.read_bookmarks(connection, prefix)

    def deliver(self, parcel: Parcel) -> list[str]:
        from downriver.sources.intake import prepare
        from downriver.store import log
        from downriver.store.store import Store

        with closing(Store(self._location)) as store:
            # The run was scrubbed without the store's key.
            scrubber = Scrubber(store.hasher(None))
            entries = [prepare(event, scrubber, subject) for event, subject in parcel.events]
            with store.writing() as connection:
                log.append(connection, entries, SOURCE)
                log.write_bookmarks(connection, parcel.bookmarks, SOURCE)
        return []


class ServerDestination:
    """A server keeps no bookmarks for its senders, so they stay beside the spool."""

    patience_seconds = 6.0

    def __init__(self, url: str, spool: Spool, token: str | None = None) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InputError(f"{redact_text(url)} is not a URL such as http://127.0.0.1:7575")
        self._route = f"{url.rstrip('/').removesuffix('/api/v1/lineage')}/api/v1/lineage/batch"
        self._spool = spool
        token = (token or "").strip()
        # httpx would quote a bad header, secret and all, in its error.
        if not (token.isascii() and token.isprintable()):
            raise InputError("the `token` setting holds characters that no token has")
        self._login = {"authorization": f"Bearer {token}"} if token else {}

    def bookmarks(self, prefix: str) -> dict[str, str]:
        with suppress(OSError, ValueError):
            stored = (self._spool.folder / BOOKMARKS).read_bytes()
            known = msgspec.json.decode(stored, type=dict[str, str])
            return {key: value for key, value in known.items() if key.startswith(prefix)}
        return {}

    def deliver(self, parcel: Parcel) -> list[str]:
        events = [event for event, _ in parcel.events]
        refusals = [
            reason
            for start in range(0, len(events), EVENTS_PER_REQUEST)
            for reason in self._post(events[start : start + EVENTS_PER_REQUEST])
        ]
        if parcel.bookmarks:
            with suppress(OSError):
                known = self.bookmarks("") | parcel.bookmarks
                self._spool.write(BOOKMARKS, msgspec.json.encode(known))
        return refusals

    def _post(self, events: list[Document]) -> list[str]:
        import httpx

        where = without_login(self._route)
        headers = {"content-type": "application/json", "content-encoding": "gzip", **self._login}
        body = gzip.compress(msgspec.json.encode(events))
        try:
            answer = httpx.post(self._route, content=body, headers=headers, timeout=REQUEST_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise StoreUnavailableError(f"cannot reach {where}: {error}") from None
        if answer.status_code == TOO_LARGE and (half := len(events) // 2):
            # A proxy may allow far less than the server: nginx's default is 1 MB.
            return self._post(events[:half]) + self._post(events[half:])
        if answer.status_code in REFUSED_FOR_GOOD:
            return [f"{where} answered {answer.status_code}: {answer.text[:200]}"]
        if answer.status_code in NOT_ALLOWED:
            raise MisdirectedError(
                f"{where} answered {answer.status_code}: set DOWNRIVER_TOKEN to a send token "
                "that is in force"
            )
        if answer.is_server_error or answer.status_code in BUSY:
            raise StoreUnavailableError(f"{where} answered {answer.status_code}")
        if answer.is_success:
            with suppress(ValueError):
                summary = msgspec.json.decode(answer.content or b"{}", type=_BatchAnswer)
                return [failed.reason for failed in summary.failed_events]
        raise MisdirectedError(f"{where} answered {answer.status_code}, and not as Downriver does")


class _FailedEvent(msgspec.Struct):
    reason: str = "refused"


class _BatchAnswer(msgspec.Struct):
    failed_events: list[_FailedEvent] = []
