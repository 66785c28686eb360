"""The contract between the outbox and whatever delivers its messages."""

import logging
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

from downriver.model.errors import InputError
from downriver.model.times import in_utc
from downriver.sources.http import http_client
from downriver.store.outbox import Message

# MERGED outbound.sending

Sender = Callable[[Message], None]
"""Delivers to one receiver, or raises `UndeliveredError`."""


class UndeliveredError(Exception):
    """Worth trying again. The text is stored and shown, so it must hold no URL and no secret."""

    def __init__(self, reason: str, retry_after: timedelta = timedelta(0)) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RefusedError(UndeliveredError):
    """Trying again will not help."""


_is_sending = ContextVar("is_sending", default=False)


def _is_not_sending(_: logging.LogRecord) -> bool:
    return not _is_sending.get()


@contextmanager
def unlogged(*loggers: str) -> Iterator[None]:
    """Libraries log the URLs that they call, and a receiver's URL is its password."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_not_sending)
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


# MERGED outbound.posting
# One HTTP POST, and what its answer means for a retry.

TIMEOUT = httpx.Timeout(15, connect=5)
RETRYABLE = (408, 425, 429)
LONGEST_RETRY_AFTER_SECONDS = 3_600
# Slack explains a refusal in one such word. Any other answer might echo the request.
ERROR_CODE = re.compile(r"[a-z]{1,20}(_[a-z]{1,20}){1,5}")
LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")


def post_json(url: str, body: bytes, headers: Mapping[str, str] | None = None) -> None:
    with (
        reaching(),
        new_client(headers) as client,
        client.stream("POST", url, content=body) as answer,
    ):
        raise_if_busy(answer)
        if not answer.is_success:
            raise _refusal(answer, url)


def new_client(headers: Mapping[str, str] | None = None) -> httpx.Client:
    return http_client({"content-type": "application/json", **(headers or {})}, TIMEOUT)


@contextmanager
def reaching() -> Iterator[None]:
    """Around a request: its URL is not logged, and getting no answer is worth a retry."""
    try:
        with unlogged(*LOGGERS):
            yield
    except InputError as error:
        raise UndeliveredError(str(error)) from None
    except httpx.TimeoutException:
        raise UndeliveredError("it did not answer in time") from None
    except httpx.HTTPError as error:
        raise UndeliveredError(f"it cannot be reached: {_cause(error)}") from None


def raise_if_busy(answer: httpx.Response) -> None:
    if answer.status_code in RETRYABLE or answer.is_server_error:
        wait = _retry_after(answer.headers.get("retry-after", ""))
        raise UndeliveredError(f"it answered {answer.status_code}", wait)


def _refusal(answer: httpx.Response, url: str) -> RefusedError:
    reason = f"it answered {answer.status_code}"
    if answer.is_redirect:
        return RefusedError(f"{reason}, a redirect, which is not followed")
    with suppress(httpx.HTTPError):
        code = next(answer.iter_raw(), b"").decode(errors="replace").strip()
        if ERROR_CODE.fullmatch(code) and code not in url:
            reason += f" ({code})"
    return RefusedError(reason)


def _retry_after(header: str) -> timedelta:
    """In seconds or as a date, as RFC 9110 allows."""
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            seconds = (in_utc(parsedate_to_datetime(header)) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        seconds = 0
    return timedelta(seconds=min(max(seconds, 0), LONGEST_RETRY_AFTER_SECONDS))


def _cause(error: BaseException) -> str:
    """Without the error's own text, which may name the host."""
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host is not known"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    deeper = error.__cause__ or error.__context__
    return _cause(deeper) if deeper else "the connection broke"
