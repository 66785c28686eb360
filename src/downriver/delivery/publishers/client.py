"""Requests to a catalog, and what its answers mean for a retry."""

from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import httpx
import msgspec

from downriver.delivery.sending import (
    RefusedError,
    UndeliveredError,
    new_client,
    raise_if_busy,
    reaching,
)
from downriver.model.delivery import Request
from downriver.model.events import Document, storable
from downriver.model.settings import CatalogSettings
from downriver.redaction import REMOVED, redact_text
from downriver.sources.http import bearer_header, checked_url, expanded

LONGEST_QUOTE = 200
CHECK_THE_URL = "check its url and kind"
CHECK_THE_TOKEN = "check its token"
# Where every message goes, these are no fault of one message, and the others would fare alike.
SETUP_FAULTS = {403: CHECK_THE_TOKEN, 404: CHECK_THE_URL, 405: CHECK_THE_URL}


class Answer(NamedTuple):
    status: int
    body: Document


class CrashedError(UndeliveredError):
    """A 500, which catalogs give both when they are ill and for what they cannot read."""


class Client(Protocol):
    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        """Raises `UndeliveredError`. A dry run goes on as if given `assumed` and `status`."""

    def quoted(self, text: object) -> str:
        """The catalog's own words, made safe to store."""


class DryRun:
    def __init__(self) -> None:
        self.requests: list[Request] = []

    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        self.requests.append(request)
        return Answer(status, assumed or {})

    def quoted(self, text: object) -> str:
        return str(text)


class HttpClient:
    def __init__(self, catalog: CatalogSettings, route: str) -> None:
        """`route` is the one for lineage. The user's URL may include it, or the start of it."""
        self._url = httpx.URL(checked_url(expanded(catalog.url)))
        headers = bearer_header(catalog.token)
        self._secrets = [expanded(catalog.token), self._url.password, *self._url.params.values()]
        self._route = route
        path = self._url.raw_path.decode().partition("?")[0].rstrip("/")
        starts = [route[:end] for end in range(len(route), 0, -1) if f"{route}/"[end] == "/"]
        self._base = path.removesuffix(next(filter(path.endswith, starts), ""))
        # A receiver may take events at any route of its own that ends so.
        self._own_route = path if path.endswith("/lineage") else self._base + route
        self._client = new_client(headers)

    def close(self) -> None:
        self._client.close()

    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        content = None if request.body is None else msgspec.json.encode(request.body)
        with reaching():
            answer = self._client.request(request.method, self._url_of(request), content=content)
        body = _object_in(answer)
        reason = f"it answered {answer.status_code}"
        said = body.get("message") or body.get("errors") or body.get("detail") or body.get("error")
        explained = f"{reason}: {self.quoted(said)}" if said else reason
        if answer.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            raise CrashedError(explained)
        raise_if_busy(answer)
        if advice := self._setup_fault(request, answer):
            raise UndeliveredError(f"{reason}; {advice}")
        if not answer.is_success:
            raise RefusedError(explained)
        return Answer(answer.status_code, body)

    def quoted(self, text: object) -> str:
        words = str(text)
        for secret in filter(None, self._secrets):
            words = words.replace(secret, REMOVED)
        return storable(redact_text(words))[:LONGEST_QUOTE]

    def _url_of(self, request: Request) -> httpx.URL:
        path = self._own_route if request.path == self._route else self._base + request.path
        if query := self._url.query.decode():
            path += ("&" if "?" in path else "?") + query
        return self._url.copy_with(raw_path=path.encode())

    def _setup_fault(self, request: Request, answer: httpx.Response) -> str | None:
        if answer.status_code == httpx.codes.UNAUTHORIZED:
            return CHECK_THE_TOKEN
        if answer.is_redirect:
            return f"a redirect is not followed, so {CHECK_THE_URL}"
        if answer.is_success and answer.content.lstrip()[:1] == b"<":
            return f"that was a web page, so {CHECK_THE_URL}"
        return SETUP_FAULTS.get(answer.status_code) if request.path == self._route else None


def _object_in(answer: httpx.Response) -> dict[str, Any]:
    with suppress(ValueError):
        return msgspec.json.decode(answer.content, type=dict[str, Any])
    return {}
