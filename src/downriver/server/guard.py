"""Every request passes here first: where it comes from, who sends it, and whether they may."""

from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from downriver.model.access import Caller, TokenScope
from downriver.model.errors import DownriverError
from downriver.server import origins
from downriver.server.keyring import Keyring
from downriver.server.permissions import scope_needed
from downriver.server.responses import ForbiddenError, UnknownCallerError, answer_to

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


class Guard:
    def __init__(self, app: ASGIApp, keyring: Keyring, page_url: str) -> None:
        self._app = app
        self._keyring = keyring
        self._page_url = page_url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        needed = scope_needed(scope["method"], scope["path"])
        is_producer = needed is TokenScope.SEND and not origins.is_from_a_page(headers)
        secrets = _token_and_session(headers)
        try:
            scope[CALLER] = caller = await self._keyring.caller(*secrets)
            if not self._keyring.is_locked:
                _check_is_local(headers, scope["http_version"], is_producer)
            if not is_producer:
                self._check_origin(headers, needed)
            if needed and not caller.scope and (refusal := self._keyring.refusal(*secrets)):
                raise UnknownCallerError(refusal)
            if needed:
                _check_scope(caller, needed)
        except DownriverError as error:
            return await answer_to(error, scope)(scope, receive, send)
        return await self._app(scope, receive, send if is_producer else _with_policy(send))

    def _check_origin(self, headers: origins.RawHeaders, needed: TokenScope | None) -> None:
        opens_the_page = needed is None and origins.is_a_followed_link(headers)
        if origins.is_from_another_site(headers, self._page_url) and not opens_the_page:
            raise ForbiddenError(
                "this request came from another web site; behind a proxy, set `page_url`"
            )


def _token_and_session(headers: origins.RawHeaders) -> tuple[str, str]:
    scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip(), ""
    return "", cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")


def _check_is_local(headers: origins.RawHeaders, http_version: str, is_producer: bool) -> None:
    if sign := origins.sign_of_a_proxy(headers, http_version):
        rule = f"no request that came through a proxy, as {sign} suggests"
    elif origins.asks_for_loopback(headers) or (is_producer and origins.asks_for_its_host(headers)):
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
