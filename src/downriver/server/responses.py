"""Builds JSON responses and errors, and describes their msgspec types in the OpenAPI document."""

from typing import Any

import msgspec
from fastapi import FastAPI
from starlette.responses import Response
from starlette.types import Scope

from downriver.model.errors import (
    AmbiguousNameError,
    DownriverError,
    InputError,
    StoreUnavailableError,
    UnknownNameError,
)

REASON = "downriver.reason"


class TooLargeError(InputError):
    """The request is over a limit."""


class UnknownCallerError(DownriverError):
    """The request has no token that is in force."""


class ForbiddenError(DownriverError):
    """The caller may not do this, or not from there."""


STATUS_OF = (
    (TooLargeError, 413),
    (InputError, 400),
    (UnknownCallerError, 401),
    (ForbiddenError, 403),
    (UnknownNameError, 404),
    (AmbiguousNameError, 409),
    # OpenLineage's clients retry a 503, and never a 429.
    (StoreUnavailableError, 503),
)
HEADERS_OF = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def as_json(value: object, status: int = 200) -> Response:
    body = msgspec.json.encode(value)
    return Response(body, status, HEADERS_OF.get(status), media_type="application/json")


def failure(message: str, status: int) -> Response:
    return as_json({"error": message.encode(errors="replace").decode()}, status)


def answer_to(error: Exception, scope: Scope) -> Response:
    """Turn an error into a response, and leave its reason with the request for the log."""
    scope[REASON] = str(error)
    status = next((status for kind, status in STATUS_OF if isinstance(error, kind)), 500)
    return failure(str(error), status)


REFERENCE = "#/components/schemas/{name}"
ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}

_components: dict[str, Any] = {}


def answers(result: type, given: type | None = None) -> dict[str, Any]:
    described: dict[str, Any] = {
        "responses": {
            "200": {"description": "Done", **_content(_reference(result))},
            "4XX": {"description": "The request cannot be answered", **_content(ERROR)},
        }
    }
    if given:
        described["requestBody"] = {"required": True, **_content(_reference(given))}
    return described


def complete_document(app: FastAPI) -> None:
    document = app.openapi()
    document["components"]["schemas"] |= _components
    for operations in document["paths"].values():
        for operation in operations.values():
            # A bad parameter is answered like any other error.
            operation["responses"].pop("422", None)
    for unused in ("HTTPValidationError", "ValidationError"):
        document["components"]["schemas"].pop(unused, None)


def _reference(kind: type) -> dict[str, Any]:
    (reference,), components = msgspec.json.schema_components([kind], ref_template=REFERENCE)
    _components.update(components)
    return reference


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
