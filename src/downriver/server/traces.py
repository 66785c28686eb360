"""OTLP over HTTP, in protobuf or JSON."""

from base64 import b64decode
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.redaction import redact_text
from downriver.server.bodies import decode_body
from downriver.server.intake import Taken
from downriver.server.limits import MOST_SPANS, check_batch
from downriver.server.responses import as_json
from downriver.sources.intake import prepare
from downriver.sources.source import Found, Rejected
from downriver.sources.spans import SpanReader
from downriver.store.scrubbing import Scrubber

PROTOBUF = "application/x-protobuf"


def read_traces(scrubber: Scrubber, spans: SpanReader, body: bytes, scope: Scope) -> Taken:
    is_protobuf = "json" not in Headers(scope=scope).get("content-type", "")
    readings = list(spans.read(_from_protobuf(body) if is_protobuf else decode_body(body)))
    entries = [prepare(r.event, scrubber) for r in readings if isinstance(r, Found)]
    answer = ExportTraceServiceResponse()
    if problems := [reading.problem for reading in readings if isinstance(reading, Rejected)]:
        first = f"{problems[0].where}: {problems[0].reason}"
        answer.partial_success.rejected_spans = len(problems)
        answer.partial_success.error_message = storable(redact_text(first))
    if is_protobuf:
        return entries, Response(answer.SerializeToString(), media_type=PROTOBUF)
    return entries, as_json(MessageToDict(answer))


def _from_protobuf(body: bytes) -> dict[str, Any]:
    """OTLP's JSON is protobuf's own, except that ids are in hexadecimal."""
    try:
        message = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise InputError("the body is not an OTLP trace request in protobuf") from None
    scopes = (scope for resource in message.resource_spans for scope in resource.scope_spans)
    check_batch(sum(len(scope.spans) for scope in scopes), MOST_SPANS, "spans")
    request = MessageToDict(message)
    for resource in request.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                span |= {key: b64decode(span.get(key, "")).hex() for key in ("traceId", "spanId")}
    return request
