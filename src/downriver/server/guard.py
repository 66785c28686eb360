"""Every request passes here first: where it comes from, who sends it, and whether they may."""

import asyncio
import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from ipaddress import ip_address
from time import monotonic
from urllib.parse import urlsplit

from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from downriver.api.access import PREFIX, digest_of, read_keys, why_refused
from downriver.model.access import Caller, Token, TokenScope
from downriver.model.errors import DownriverError, StoreError, StoreUnavailableError
from downriver.server.responses import ForbiddenError, UnknownCallerError, answer_to
from downriver.store.store import Store

logger = logging.getLogger(__name__)

FRESH_SECONDS = 1.0
WARNING_INTERVAL_SECONDS = 3_600
STORE_WAIT_SECONDS = 3.0
ANYONE = Caller(None, TokenScope.ADMIN)
NOBODY = Caller(None, None)

ONE_EVENT = "/api/v1/lineage"
BATCH = "/api/v1/lineage/batch"
TRACES = "/v1/traces"
SESSION = "/api/v1/session"
PAGE_FILES = ("/", "/index.html", "/third-party-licences.txt")
PAGE_ASSETS = "/assets/"

# The scope that each request needs. A route that is not listed is closed.
SPECIAL: dict[tuple[str, str], TokenScope | None] = {
    **{("POST", path): TokenScope.SEND for path in (ONE_EVENT, BATCH, TRACES)},
    **{(method, SESSION): None for method in ("GET", "POST", "DELETE")},
    **{("GET", path): None for path in ("/healthz", "/livez", *PAGE_FILES)},
    ("POST", "/api/v1/impact"): TokenScope.READ,
    ("GET", "/api/v1/audit"): TokenScope.ADMIN,
}

COOKIE = "downriver_session"
CALLER = "downriver.caller"
POLICY = (
    b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    b"font-src data:; worker-src blob:"
)
HEADERS = [
    (b"content-security-policy", POLICY + b"; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    # After an upgrade, a cached page would ask for scripts that are gone.
    (b"cache-control", b"private, no-cache"),
]

RawHeaders = Mapping[bytes, bytes]

# The standard ones, and what Envoy, IIS, Varnish, Tailscale and the large CDNs add.
PROXY_HEADER = re.compile(
    rb"via|cdn-loop|x-varnish|(?:x-)?forwarded(?:-.*)?|.*(?:real|client|connecting)-?ip"
    rb"|(?:x-envoy|x-original|x-arr|tailscale)-.*"
)
# What Docker, Podman, Lima, minikube and their kin call the machine that they run on.
# A container reaches its loopback under that name, which means nothing elsewhere.
HOST_OF_A_CONTAINER = re.compile(r"(?:host|gateway)\.[a-z\d-]+\.internal(?::\d+)?", re.I)


class Keyring:
    """Identifies callers, from a copy of the store's keys that is at most a second old.

    Once it has asked for tokens it always will, whatever becomes of the store.
    """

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
        """Read the keys again, once for all who wait. While the store is away, the copy stands."""
        async with self._one_reader:
            if self._read_at >= since:
                return
            began = monotonic()
            try:
                async with asyncio.timeout(STORE_WAIT_SECONDS):
                    self._keys = await asyncio.to_thread(read_keys, self._store)
                self._read_at, self._could_read = began, True
            except (StoreError, TimeoutError):
                self._read_at, self._could_read = monotonic(), False
            self.is_locked |= self._keys.are_needed

    def refusal(self, token: str = "", session: str = "") -> str | None:
        """Say why a known token is refused, and log it, since a sender may not report it."""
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


class Guard:
    """Middleware that checks a request's origin and token."""

    def __init__(self, app: ASGIApp, keyring: Keyring, page_url: str) -> None:
        self._app = app
        self._keyring = keyring
        self._page_url = page_url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        needed = scope_needed(scope["method"], scope["path"])
        is_producer = needed is TokenScope.SEND and not _is_from_a_page(headers)
        secrets = _token_and_session(headers)
        try:
            scope[CALLER] = caller = await self._keyring.caller(*secrets)
            if not self._keyring.is_locked:
                _check_is_local(headers, scope["http_version"], is_producer)
            if not is_producer:
                _check_origin(headers, self._page_url, is_public=needed is None)
            if needed and not caller.scope and (refusal := self._keyring.refusal(*secrets)):
                raise UnknownCallerError(refusal)
            if needed:
                _check_scope(caller, needed)
        except DownriverError as error:
            return await answer_to(error, scope)(scope, receive, send)
        return await self._app(scope, receive, send if is_producer else _with_policy(send))


def scope_needed(method: str, path: str) -> TokenScope | None:
    """Give the scope that a request needs, or None if anyone may ask."""
    method = "GET" if method == "HEAD" else method
    if (method, path) in SPECIAL:
        return SPECIAL[method, path]
    if method == "GET":
        return None if path.startswith(PAGE_ASSETS) else TokenScope.READ
    return TokenScope.ADMIN


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_local_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "localhost")
    except ValueError:
        return False


def _sign_of_a_proxy(headers: RawHeaders, http_version: str) -> str | None:
    """Describe what shows that a proxy passed the request on."""
    if name := next(filter(PROXY_HEADER.fullmatch, headers), None):
        return f"its header {name.decode('latin-1')}"
    is_own_page = headers.get(b"sec-fetch-site", b"same-origin") == b"same-origin"
    if is_own_page and b"referer" in headers and not _is_local_url(_text(headers, b"referer")):
        return "the address of its page"
    # Before 1.30, a bare `proxy_pass` of nginx adds no header but speaks what clients have left.
    return "its use of HTTP/1.0" if http_version == "1.0" else None


def _is_from_a_page(headers: RawHeaders) -> bool:
    # A browser sends one of these with whatever could change something.
    return b"origin" in headers or b"sec-fetch-site" in headers


def _check_origin(headers: RawHeaders, page_url: str, *, is_public: bool) -> None:
    """Refuse a request from another site, unless it is a link that opens the page."""
    if is_public and headers.get(b"sec-fetch-dest") == b"document" and b"origin" not in headers:
        return
    if site := headers.get(b"sec-fetch-site"):
        # A proxy may rewrite the host, but not what the browser says of where a request began.
        is_ours = site in (b"same-origin", b"none")
    else:
        # Over plain HTTP to anywhere but loopback, browsers give only the origin.
        host, page = _text(headers, b"host"), "/".join(page_url.lower().split("/")[:3])
        is_ours = _text(headers, b"origin") in ("", f"http://{host}", f"https://{host}", page)
    if not is_ours:
        raise ForbiddenError(
            "this request came from another web site; behind a proxy, set `page_url`"
        )


def _text(headers: RawHeaders, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1")


def _token_and_session(headers: RawHeaders) -> tuple[str, str]:
    scheme, _, token = _text(headers, b"authorization").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip(), ""
    return "", cookie_parser(_text(headers, b"cookie")).get(COOKIE, "")


def _check_is_local(headers: RawHeaders, http_version: str, is_producer: bool) -> None:
    """Refuse proxies, and other hosts' names, since a site can point its own at 127.0.0.1."""
    host = _text(headers, b"host")
    if sign := _sign_of_a_proxy(headers, http_version):
        rule = f"no request that came through a proxy, as {sign} suggests"
    elif _is_local_url(f"//{host}") or (is_producer and HOST_OF_A_CONTAINER.fullmatch(host)):
        return
    else:
        rule = "only as localhost"
    raise ForbiddenError(
        f"this server has no tokens, so it answers {rule}; `downriver tokens create` makes one"
    )


def _check_scope(caller: Caller, needed: TokenScope) -> None:
    if caller.scope is None:
        raise UnknownCallerError(
            f"this needs a token of scope {needed} that is in force, as `Authorization: Bearer …`"
        )
    if not caller.scope.covers(needed):
        raise ForbiddenError(
            f"this needs a token of scope {needed}, and that of {caller.name} is {caller.scope}"
        )


def _with_policy(send: Send) -> Send:
    async def send_with_policy(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *HEADERS]
        await send(message)

    return send_with_policy
