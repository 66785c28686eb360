"""Routes for signing in, and for the record of who did what."""

from time import monotonic
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from downriver.api.access import SESSION_LASTS, begin_session, end_session
from downriver.model.access import ActionList, Caller, SignIn, TokenScope
from downriver.server.bodies import read_value
from downriver.server.guard import CALLER, COOKIE, Keyring
from downriver.server.responses import ForbiddenError, UnknownCallerError, answers, as_json
from downriver.server.routes.dependencies import OpenCatalog

router = APIRouter()

COOKIE_PATH = "/api/v1"
MAX_SIGN_IN_BYTES = 4 << 10


@router.get("/session", openapi_extra=answers(Caller))
async def session(request: Request) -> Response:
    """Who is calling, and what they may do."""
    return as_json(request.scope[CALLER])


@router.post("/session", openapi_extra=answers(Caller, given=SignIn))
async def sign_in(request: Request) -> Response:
    """Trade a token for a cookie, so that the browser need not keep the token."""
    token = (await read_value(request, SignIn, MAX_SIGN_IN_BYTES)).token.strip()
    keyring: Keyring = request.app.state.keyring
    caller = await keyring.caller(token)
    if caller.name is None:
        raise UnknownCallerError(keyring.refusal(token) or "that is not a valid token")
    if caller.scope is TokenScope.SEND:
        raise ForbiddenError("that token only sends events; the page needs one that reads")
    secret = await run_in_threadpool(begin_session, request.app.state.store, token)
    request.scope[CALLER] = caller
    answer = as_json(caller)
    answer.set_cookie(
        COOKIE,
        secret,
        max_age=int(SESSION_LASTS.total_seconds()),
        path=COOKIE_PATH,
        # Behind a proxy, only the browser knows that it came over TLS.
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return answer


@router.delete("/session", openapi_extra=answers(Caller))
async def sign_out(request: Request) -> Response:
    """End the session, so that a copy of its cookie is worth nothing."""
    keyring: Keyring = request.app.state.keyring
    if request.scope[CALLER].name and (secret := request.cookies.get(COOKIE)):
        await run_in_threadpool(end_session, request.app.state.store, secret)
        await keyring.refresh(since=monotonic())
    answer = as_json(await keyring.caller())
    answer.delete_cookie(COOKIE, path=COOKIE_PATH)
    return answer


@router.get("/audit", openapi_extra=answers(ActionList))
def audit(catalog: OpenCatalog, limit: Annotated[int, Query(ge=1)] = 100) -> Response:
    """Who decided what, and who made and revoked tokens. The latest first."""
    return as_json(ActionList(tuple(catalog.audit(limit=limit))))
