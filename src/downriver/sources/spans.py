"""OpenTelemetry's database spans as runs, under the old and the stable semantic conventions."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import msgspec

from downriver.connectors.urls import server_namespace
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.names import DEFAULT_PORTS, DEFAULT_SCHEMAS, scheme_of
from downriver.model.times import EPOCH
from downriver.plugins.sources import SourceItem, rejected
from downriver.sources.executions import Execution, StatementReader
from downriver.sql import known_dialect

SYSTEMS = {
    "microsoft.sql_server": "mssql",
    "oracle.db": "oracle",
    "aws.redshift": "redshift",
    "cockroachdb": "postgres",
    "edb": "postgres",
}
# Their `db.namespace` is a file or a service, which is no part of a table's name.
NO_DATABASE = {"sqlite", "oracle"}
WITHOUT_SCHEMAS = {"mysql", "clickhouse", "hive"}
SERVER_NAMES = ("server.address", "net.peer.name")
SERVER_ADDRESSES = ("network.peer.address", "net.sock.peer.addr", "net.peer.ip")
SERVER_PORTS = ("server.port", "net.peer.port", "network.peer.port", "net.sock.peer.port")
PARAMETER = "db.query.parameter."
FAILED = (2, "STATUS_CODE_ERROR")
MAX_NANOSECONDS = 2**63


class _Attribute(msgspec.Struct, rename="camel"):
    key: str
    value: dict[str, Any] = {}


class _Status(msgspec.Struct, rename="camel"):
    code: int | str = 0
    message: str = ""


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str = ""
    span_id: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Attribute] = []
    status: _Status = msgspec.field(default_factory=_Status)


class _Scope(msgspec.Struct, rename="camel"):
    spans: list[_Span] = []


class _Resource(msgspec.Struct, rename="camel"):
    attributes: list[_Attribute] = []


class _ResourceSpans(msgspec.Struct, rename="camel"):
    resource: _Resource = msgspec.field(default_factory=_Resource)
    scope_spans: list[_Scope] = []


class _Request(msgspec.Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] = []


class _Attributes(dict[str, str]):
    def __init__(self, given: list[_Attribute]) -> None:
        self.update((a.key, storable(str(value))) for a in given for value in a.value.values())

    def first(self, *keys: str) -> str | None:
        return next(filter(None, map(self.get, keys)), None)

    def number(self, *keys: str) -> int | None:
        text = self.first(*keys) or ""
        return int(text) if text.isdecimal() and len(text) < 19 else None


class SpanReader:
    """Reads spans, and remembers their statements. Use one for all requests, one at a time."""

    def __init__(self) -> None:
        self._statements: dict[str, StatementReader] = {}

    def read(self, request: object) -> Iterator[SourceItem]:
        """Read an OTLP request in its JSON form. Spans that ran no SQL are passed over."""
        try:
            resources = msgspec.convert(request, _Request, strict=False).resource_spans
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"not an OTLP trace request: {error}") from None
        for resource in resources:
            service = _Attributes(resource.resource.attributes).first("service.name")
            spans = [span for scope in resource.scope_spans for span in scope.spans]
            for span in sorted(spans, key=lambda span: span.start_time_unix_nano):
                yield from self._read_span(span, service)

    def _read_span(self, span: _Span, service: str | None) -> Iterator[SourceItem]:
        attributes = _Attributes(span.attributes)
        sql = attributes.first("db.query.text", "db.statement")
        named = attributes.first("db.system.name", "db.system") or ""
        system = scheme_of(SYSTEMS.get(named, named))
        dialect = "" if system == "other_sql" else known_dialect(system)
        if sql is None or dialect is None:
            return
        if not 0 < span.start_time_unix_nano <= span.end_time_unix_nano < MAX_NANOSECONDS:
            yield rejected(f"span {span.span_id}", "it has no usable start and end time")
            return
        if dialect not in self._statements:
            self._statements[dialect] = StatementReader("opentelemetry", dialect)
        execution = _execution(span, attributes, sql, system, service)
        yield from self._statements[dialect].read(execution)


def _execution(
    span: _Span, attributes: _Attributes, sql: str, system: str, service: str | None
) -> Execution:
    database, _, schema = (attributes.first("db.namespace", "db.name") or "").partition("|")
    if system == "mssql":
        # Here the first of two parts is a named instance.
        database, schema = schema or database, ""
    elif system in WITHOUT_SCHEMAS:
        database, schema = "", database
    elif system in NO_DATABASE:
        database = schema = ""
    failure = span.status.message or attributes.first("error.type") or "failed"
    return Execution(
        where=f"span {span.span_id}",
        key=f"{span.trace_id} {span.span_id} {span.start_time_unix_nano}".lower(),
        sql=sql,
        namespace=_namespace(attributes, system),
        ended=EPOCH + timedelta(microseconds=span.end_time_unix_nano // 1_000),
        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        database=database or None,
        schema=schema or DEFAULT_SCHEMAS.get(system),
        user=service or attributes.first("db.user"),
        connection=span.trace_id or None,
        binds=dict(_binds(attributes)),
        rows=attributes.number("db.response.returned_rows"),
        error=failure if span.status.code in FAILED else None,
    )


def _namespace(attributes: _Attributes, system: str) -> str:
    host = attributes.first(*SERVER_NAMES, *SERVER_ADDRESSES)
    port = attributes.number(*SERVER_PORTS) or DEFAULT_PORTS.get(system)
    if system == "sqlite":
        file = attributes.first("db.namespace", "db.name")
        return f"sqlite://{file}" if file else system
    if port:
        return server_namespace(system, host, port)
    return f"{system}://{host}" if host else system


def _binds(attributes: _Attributes) -> Iterator[tuple[str, str]]:
    # OpenTelemetry counts positions from 0, and SQL from 1.
    for key, value in attributes.items():
        if key.startswith(PARAMETER):
            name = key.removeprefix(PARAMETER)
            yield (str(int(name) + 1) if name.isdecimal() and len(name) < 9 else name), value
