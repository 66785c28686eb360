"""Send HTTP requests to receivers and catalogs, and say what each answer means for a retry."""

import logging
import os
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from downriver.model.delivery import CrashedError, RefusedError, Request, UndeliveredError
from downriver.model.errors import InputError
from downriver.model.events import Document, storable
from downriver.model.times import in_utc
from downriver.plugins.publishers import Answer
from downriver.redaction import REMOVED, redact_text
from downriver.sources.http import bearer_header, checked_url, http_client

TIMEOUT = httpx.Timeout(15, connect=5)
RETRYABLE = (408, 425, 429)
MAX_RETRY_AFTER_SECONDS = 3_600
# Slack explains a refusal in one such word. Any other answer might echo the request.
ERROR_CODE = re.compile(r"[a-z]{1,20}(_[a-z]{1,20}){1,5}")
LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")
MAX_QUOTE_LENGTH = 200
CHECK_THE_URL = "check its url and kind"
CHECK_THE_TOKEN = "check its token"
# Where every message goes, these are no fault of one message, and the others would fare alike.
SETUP_FAULTS = {403: CHECK_THE_TOKEN, 404: CHECK_THE_URL, 405: CHECK_THE_URL}

_is_sending = ContextVar("is_sending", default=False)


def post_json(url: str, body: bytes, headers: Mapping[str, str] | None = None) -> None:
    with _reaching(), _client(headers) as http, http.stream("POST", url, content=body) as answer:
        _raise_if_busy(answer)
        if answer.is_success:
            return
        reason = f"it answered {answer.status_code}"
        if answer.is_redirect:
            raise RefusedError(f"{reason}, a redirect, which is not followed")
        with suppress(httpx.HTTPError):
            code = next(answer.iter_raw(), b"").decode(errors="replace").strip()
            if ERROR_CODE.fullmatch(code) and code not in url:
                reason += f" ({code})"
        raise RefusedError(reason)


def fetch_json(method: str, url: str, token: str, body: object = None) -> object:
    """Call an API, and give its answer."""
    content = None if body is None else msgspec.json.encode(body)
    with _reaching(), _client(bearer_header(token)) as http:
        answer = http.request(method, checked_url(url), content=content)
    _raise_if_busy(answer)
    if not answer.is_success:
        advice = f"; {CHECK_THE_TOKEN}" if answer.status_code in (401, 403, 404) else ""
        raise RefusedError(f"it answered {answer.status_code}{advice}")
    try:
        return msgspec.json.decode(answer.content)
    except ValueError:
        raise RefusedError("its answer is not JSON") from None


class CatalogClient:
    """Makes requests to a catalog. Its URL may include the `route` for lineage, or part of it."""

    def __init__(self, url: str, token: str, route: str) -> None:
        self._url = httpx.URL(checked_url(url))
        self._secrets = [token, self._url.password, *self._url.params.values()]
        self._route = route
        path = self._url.raw_path.decode().partition("?")[0].rstrip("/")
        starts = [route[:end] for end in range(len(route), 0, -1) if f"{route}/"[end] == "/"]
        self._base = path.removesuffix(next(filter(path.endswith, starts), ""))
        # A receiver may take events at any route of its own that ends so.
        self._own_route = path if path.endswith("/lineage") else self._base + route
        self._client = _client(bearer_header(token))

    def close(self) -> None:
        self._client.close()

    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        content = None if request.body is None else msgspec.json.encode(request.body)
        with _reaching():
            answer = self._client.request(request.method, self._url_of(request), content=content)
        body: Document = {}
        with suppress(ValueError):
            body = msgspec.json.decode(answer.content, type=Document)
        reason = f"it answered {answer.status_code}"
        said = body.get("message") or body.get("errors") or body.get("detail") or body.get("error")
        explained = f"{reason}: {self.quoted(said)}" if said else reason
        if answer.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            raise CrashedError(explained)
        _raise_if_busy(answer)
        if advice := self._setup_fault(request, answer):
            raise UndeliveredError(f"{reason}; {advice}")
        if not answer.is_success:
            raise RefusedError(explained)
        return Answer(answer.status_code, body)

    def quoted(self, text: object) -> str:
        words = str(text)
        for secret in filter(None, self._secrets):
            words = words.replace(secret, REMOVED)
        return storable(redact_text(words))[:MAX_QUOTE_LENGTH]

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


class DryRunClient(msgspec.Struct):
    """Lists requests in place of making them."""

    requests: list[Request] = []

    def call(self, request: Request, assumed: Document | None = None, status: int = 200) -> Answer:
        self.requests.append(request)
        return Answer(status, assumed or {})

    def quoted(self, text: object) -> str:
        return str(text)


@contextmanager
def unlogged(*loggers: str) -> Iterator[None]:
    """Keep libraries from logging the URLs that they call, since a receiver's is its password."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_not_sending)
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def _is_not_sending(_: logging.LogRecord) -> bool:
    return not _is_sending.get()


def _client(headers: Mapping[str, str] | None = None) -> httpx.Client:
    return http_client({"content-type": "application/json", **(headers or {})}, TIMEOUT)


@contextmanager
def _reaching() -> Iterator[None]:
    """Make a request without logging its URL. Getting no answer is worth a retry."""
    try:
        with unlogged(*LOGGERS):
            yield
    except InputError as error:
        raise UndeliveredError(str(error)) from None
    except httpx.TimeoutException:
        raise UndeliveredError("it did not answer in time") from None
    except httpx.HTTPError as error:
        raise UndeliveredError(f"it cannot be reached: {_cause(error)}") from None


def _raise_if_busy(answer: httpx.Response) -> None:
    if answer.status_code in RETRYABLE or answer.is_server_error:
        wait = _retry_after(answer.headers.get("retry-after", ""))
        raise UndeliveredError(f"it answered {answer.status_code}", wait)


def _retry_after(header: str) -> timedelta:
    """Read a wait that is given in seconds or as a date, as RFC 9110 allows."""
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            seconds = (in_utc(parsedate_to_datetime(header)) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        seconds = 0
    return timedelta(seconds=min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS))


def _cause(error: BaseException) -> str:
    """Say why a connection failed, without the error's own text, which may name the host."""
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host is not known"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    deeper = error.__cause__ or error.__context__
    return _cause(deeper) if deeper else "the connection broke"
