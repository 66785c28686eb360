"""Redacts what release 0.1.0 stored in clear.

Its events stay as they were logged until they are purged. All but `export` reads them through
today's redaction, so nothing that is derived from them holds a value, and a parameter from then
matches the same one now.

That release also took a CSV file's first row for its header. Where the names do not read as one,
the columns are numbered. A flow names only some of a table's columns, so tables are checked once,
from the whole log, and the result is kept as hashes.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from downriver.model.events import Document
from downriver.model.facets import InferredFlow, Schema, Survey, read_facet
from downriver.model.names import Name
from downriver.model.runs import Checkpoint
from downriver.redaction import (
    Hasher,
    column_names,
    is_plain,
    redact_error,
    redact_parameter,
    redact_text,
)
from downriver.redaction.personal import word_set
from downriver.sql.redaction import redact_executed
from downriver.store.decisions import edge_id_of, read_verdicts, write_verdict
from downriver.store.durable import (
    bookmark_sources,
    bookmarks,
    checkpoints,
    events,
    properties,
    subjects,
)
from downriver.store.entries import (
    UNREADABLE,
    canonical,
    compress,
    decompress,
    digest_of,
    read_document,
)
from downriver.store.outbox import outbox
from downriver.store.properties import read_hasher, read_property, write_property
from downriver.store.queries import delete_in
from downriver.store.scrubbing import Scrubber

Numbers = dict[str, dict[str, int]]
"""For each doubtful table, its columns' numbers by the hashes of their names."""

FACETS = (Survey.key, InferredFlow.key)
NOT_TEXT_FILES = (".parquet", ".pq")
TEXT_FILE = re.compile(r"\.(?:csv|tsv|psv|tab|txt)(?:\.gz|\.zst)?\Z", re.IGNORECASE)
FILE_NAMESPACE = re.compile(r"file\b|(?:s3|gs|abfs|wasb|hdfs|viewfs|dbfs|adl|oss)\w{0,2}\b")
CSV_TYPES = {"VARCHAR", "BIGINT", "DOUBLE", "TIMESTAMP"}
SQL_TOKEN = re.compile(
    r"""(?P<literal>'(?:[^']|'')*'|(?:(?<=[=>] )|(?<=HEN )|(?<=ELSE ))-?\d[\d.]*)"""
    r"""|(?:(?P<alias>"(?:[^"]|"")*"|\w+)\.)?(?P<name>"(?:[^"]|"")*"|[^\W\d]\w*+(?!\())"""
)
SQL_WORDS = word_set("AND AS BY CASE DISTINCT ELSE END FILTER IN IS NOT NULL ORDER THEN WHEN WHERE")


def tables_without_header(events: Iterable[Document], hasher: Hasher) -> Numbers:
    """Find the tables of these events whose columns may be named by a row."""
    surveyed: list[tuple[str, dict[str, str]]] = []
    flowing: dict[str, dict[str, str]] = {}
    known = set()
    for event in events:
        if survey := read_facet(_facets(event, "job"), Survey):
            for table in survey.scanned:
                known.add(table.table)
                types = {column.name: column.type for column in table.columns}
                if _may_be_csv(table.namespace, table.name, types.values()):
                    surveyed.append((table.table, types))
        for label, name in _csv_columns_of_flow(event):
            flowing.setdefault(label, {})[name] = "VARCHAR"
    numbers: Numbers = {}
    for label, types in [*surveyed, *(item for item in flowing.items() if item[0] not in known)]:
        if not _is_header(types):
            own = numbers.setdefault(label, {})
            own |= {hasher.digits(name): place for place, name in enumerate(types, 1)}
    return numbers


def _facets(event: Document, part: str) -> Any:
    return (event.get(part) or {}).get("facets") or {}


def _csv_columns_of_flow(event: Document) -> Iterator[tuple[str, str]]:
    """List the CSV columns that a flow names, since it may have outlasted their survey."""
    flow = read_facet(_facets(event, "dataset"), InferredFlow)
    if flow and flow.found:
        if _may_be_csv(flow.source.namespace, flow.source.name):
            yield from ((flow.found.source, edge.source_column) for edge in flow.columns)
            yield from ((flow.found.source, used.column) for used in flow.found.uses)
        if _may_be_csv(event["dataset"]["namespace"], event["dataset"]["name"]):
            yield from ((flow.found.target, edge.target_column) for edge in flow.columns)


def _may_be_csv(namespace: str, name: str, types: Iterable[str] = ()) -> bool:
    """Check whether a table may be CSV. A folder shows its format only by its types."""
    is_file = FILE_NAMESPACE.match(namespace) and not name.lower().endswith(NOT_TEXT_FILES)
    return bool(TEXT_FILE.search(name) or (is_file and CSV_TYPES.issuperset(types)))


def _is_header(types: Mapping[str, str]) -> bool:
    """Whether most names are plainly those of columns, or else none is unlike one."""
    names = [name for name in types if not column_names.NUMBERED.fullmatch(name)]
    words = [name for name in names if column_names.may_be_a_name(name)]
    plain = {n for n in words if column_names.is_identifier(n) or column_names.is_header_word(n)}
    above_numbers = {name for name in words if types[name] != "VARCHAR"}
    if 2 * len(plain) > len(names) or any(map(column_names.is_only_a_name, above_numbers)):
        return True
    if len(above_numbers) > 1 and 2 * len(plain | above_numbers) > len(names):
        return True
    is_lower = all(name.isalnum() and name.islower() for name in names)
    return len(words) == len(names) and is_lower and bool(plain or above_numbers or not names)


def column_edge_ids(event: Document) -> Iterator[str]:
    """Give the ids that a verdict on one of a flow's columns may have, either way round."""
    if flow := read_facet(_facets(event, "dataset"), InferredFlow):
        source = Name(flow.source.namespace, flow.source.name)
        target = Name(event["dataset"]["namespace"], event["dataset"]["name"])
        for edge in flow.columns:
            yield edge_id_of(source, target, edge.source_column, edge.target_column)
            yield edge_id_of(target, source, edge.target_column, edge.source_column)


class Renamer:
    """Numbers the doubtful tables' columns in an event, and hides its expressions' values."""

    def __init__(self, numbers: Numbers, hasher: Hasher) -> None:
        self._numbers = numbers
        self._hasher = hasher

    def event(self, event: Document) -> Document:
        """Edit the event in place if it is one of inference, and give it back."""
        if read_facet(facets := _facets(event, "job"), Survey):
            self._survey(facets[Survey.key], event.get("inputs") or [])
        flow = read_facet(facets := _facets(event, "dataset"), InferredFlow)
        if flow and flow.found:
            self._flow(facets[InferredFlow.key])
        return event

    def _survey(self, survey: Any, inputs: list[Any]) -> None:
        labels = {(t["namespace"], t["name"]): t["table"] for t in survey["scanned"]}
        for dataset in inputs:
            label = labels.get((dataset["namespace"], dataset["name"]), "")
            if read_facet(facets := dataset.get("facets") or {}, Schema):
                self._fields(label, facets[Schema.key].get("fields") or [])
        for table in survey["scanned"]:
            self._fields(table["table"], table["columns"])
        redundancy = survey["redundancy"]
        for own in (*survey["primaryKeys"], *redundancy.get("drifted", ())):
            own["columns"] = [self._column(own["table"], name) for name in own["columns"]]
        for key in survey["foreignKeys"]:
            for end in ("from", "to"):
                key[f"{end}_columns"] = [self._column(key[end], n) for n in key[f"{end}_columns"]]
        for own in redundancy.get("columns", ()):
            own["column"] = self._qualified(own["column"])
            own["copies"] = list(map(self._qualified, own["copies"]))

    def _fields(self, table: str, fields: list[Any]) -> None:
        for field in fields:
            field["name"] = self._column(table, field["name"])

    def _flow(self, flow: Any) -> None:
        found = flow["found"]
        source = found["from"]
        for edge in flow.get("columns", ()):
            for end in ("from", "to"):
                table = edge[f"{end}_table"]
                edge[f"{end}_column"] = self._column(table, edge[f"{end}_column"])
                edge[end] = f"{table}.{edge[f'{end}_column']}"
            edge["expression"] = self._sql(edge["expression"], source, edge["to_column"])
        for used in found.get("uses", ()):
            used["column"] = self._column(source, used["column"])
        for key in found.keys() & {"joins", "group_by"}:
            found[key] = [self._sql(sql, source) for sql in found[key]]
        if found.get("filter"):
            found["filter"] = self._sql(found["filter"], source)

    def _column(self, table: str, name: str) -> str:
        own = self._numbers.get(table)
        place = own and own.get(self._hasher.digits(name))
        return column_names.numbered(place) if place else name

    def _qualified(self, column: str) -> str:
        """Rename `table.column`, where both names may hold dots."""
        for dot in re.finditer(r"\.", column):
            table, name = column[: dot.start()], column[dot.end() :]
            if (renamed := self._column(table, name)) != name:
                return f"{table}.{renamed}"
        return column

    def _sql(self, sql: str, source: str, target: str = "") -> str:
        """Redact an expression. A value is judged by the column before it, or by the target."""
        column = keyword = ""

        def redacted(token: re.Match[str]) -> str:
            nonlocal column, keyword
            if literal := token["literal"]:
                holder = target if keyword in ("THEN", "ELSE") else column
                place = column_names.place_of(holder) if holder else ""
                return literal if is_plain(_unquoted(literal), place) else "?"
            alias, name = token["alias"], _unquoted(token["name"])
            if not alias and token["name"] in SQL_WORDS and sql != name:
                keyword = name
                return name
            tables = self._aliased(_unquoted(alias), source) if alias else [source]
            renamed = (self._column(table, name) for table in tables)
            column = next((new for new in renamed if new != name), name)
            return token[0] if column == name else token[0].removesuffix(token["name"]) + column

        return SQL_TOKEN.sub(redacted, sql)

    def _aliased(self, alias: str, source: str) -> list[str]:
        """Find the tables of the source's database that an alias may stand for."""
        database, names = source.partition(".")[0], (alias, re.sub(r"_\d+\Z", "", alias))
        own = (table for table in self._numbers if table.startswith(f"{database}."))
        return [table for table in own if table.rpartition(".")[2] in names]


def _unquoted(text: str) -> str:
    mark = text[0]
    return text[1:-1].replace(mark * 2, mark) if mark in "'\"" else text


THROUGH = "unredacted_through"
DOUBTFUL_TABLES = "doubtful_tables"
REMEDY = (
    "Events that an earlier release logged may hold values in clear, which only `export` shows. "
    "`downriver forget --values` hashes them for good."
)
# The statements that filled a warehouse's temporary tables, each a JSON array.
SQL_BOOKMARKS = "warehouse-temporary:"
SQL_FIELD = 7


def last_seq(connection: Connection) -> int:
    """Find the last event that may hold values in clear. Zero where none does."""
    return int(read_property(connection, THROUGH) or 0)


def body_redactor(connection: Connection) -> Callable[[bytes], bytes]:
    scrubber, renamer = _scrubber(read_hasher(connection)), _renamer(connection)

    def redacted(body: bytes) -> bytes:
        try:
            return compress(canonical(scrubber.event(renamer.event(read_document(body)))))
        except UNREADABLE:
            # Whoever reads this finds it damaged.
            return b""

    return redacted


def check_inferences(connection: Connection) -> bool:
    """Record which inferred tables may have a row for the names of their columns.

    Say whether any event of inference is read otherwise than it was logged.
    """
    if not (found := dict(_inferences(connection))):
        return False
    numbers = tables_without_header(found.values(), read_hasher(connection))
    write_property(connection, DOUBTFUL_TABLES, msgspec.json.encode(numbers).decode())
    renamer, verdicts, changed = _renamer(connection), read_verdicts(connection), []
    for digest, event in found.items():
        was, old_ids = digest_of(event), list(column_edge_ids(event))
        if digest_of(renamer.event(event)) != was:
            changed.append(digest)
        for old, new in zip(old_ids, column_edge_ids(event), strict=True):
            if old in verdicts:
                write_verdict(connection, new, verdicts[old])
    # The next run must log its findings even if they are the same, to restore true names.
    delete_in(connection, subjects.c.digest, changed)
    return bool(changed)


def event_purger(connection: Connection, hasher: Hasher) -> Callable[[Document], Document]:
    """Make what redacts an event for good. Call this before `purge_beside_log`."""
    scrubber, renamer = Scrubber(hasher), _renamer(connection)
    renamed = {digest_of(event): renamer.event(event) for _, event in _inferences(connection)}
    return lambda event: scrubber.event(renamed.get(digest_of(event), event) if renamed else event)


def _inferences(connection: Connection) -> Iterator[tuple[bytes, Document]]:
    query = select(events.c.digest, events.c.body).where(events.c.seq <= last_seq(connection))
    marks = [key.encode() for key in FACETS]
    for digest, body in connection.execute(
        query.order_by(events.c.seq).execution_options(yield_per=1_000)
    ):
        with suppress(*UNREADABLE):
            if any(map(decompress(body).__contains__, marks)):
                yield digest, read_document(body)


def _renamer(connection: Connection) -> Renamer:
    numbers = msgspec.json.decode(read_property(connection, DOUBTFUL_TABLES) or "{}", type=Numbers)
    return Renamer(numbers, read_hasher(connection))


def purge_beside_log(connection: Connection, hasher: Hasher) -> None:
    """Redact the checkpoints and bookmarks for good. The caller does so to the events."""
    for key, body in connection.execute(select(checkpoints.c.id, checkpoints.c.body)).all():
        kept = redact_checkpoint(msgspec.json.decode(body, type=Checkpoint), hasher)
        update = checkpoints.update().where(checkpoints.c.id == key)
        connection.execute(update.values(body=msgspec.json.encode(kept).decode()))
    for table in (bookmarks, bookmark_sources):
        query = select(table.c.key, table.c.value).where(table.c.key.startswith(SQL_BOOKMARKS))
        for key, value in connection.execute(query).all():
            fields = msgspec.json.decode(value)
            fields[SQL_FIELD] = redact_executed(fields[SQL_FIELD], key.split(":")[1], hasher)
            update = table.update().where(table.c.key == key, table.c.value == value)
            connection.execute(update.values(value=msgspec.json.encode(fields).decode()))
    connection.execute(properties.delete().where(properties.c.key.in_([THROUGH, DOUBTFUL_TABLES])))


def redact_checkpoint(checkpoint: Checkpoint, hasher: Hasher) -> Checkpoint:
    for parameter in checkpoint.totals.parameters:
        place, numbers = parameter.place, parameter.numbers
        parameter.values = [(redact_parameter(v, place, hasher), n) for v, n in parameter.values]
        if numbers and not (is_plain(numbers.min, place) and is_plain(numbers.max, place)):
            parameter.numbers = None
    return checkpoint


def redact_messages(connection: Connection) -> None:
    """Redact the alerts and catalog messages that were worded before the upgrade."""
    hasher, renamer = read_hasher(connection), _renamer(connection)

    def redacted(value: Any, key: str = "") -> Any:
        if key == "event":
            return _scrubber(hasher).event(renamer.event(value))
        if isinstance(value, dict):
            return {key: redacted(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(redacted, value))
        if isinstance(value, str) and key in ("details", "description"):
            return (redact_error if key == "details" else redact_text)(value, hasher)
        return value

    for seq, body in connection.execute(select(outbox.c.seq, outbox.c.body)).all():
        body = msgspec.json.encode(redacted(msgspec.json.decode(body))).decode()
        connection.execute(outbox.update().where(outbox.c.seq == seq).values(body=body))


@lru_cache(maxsize=4)
def _scrubber(hasher: Hasher) -> Scrubber:
    return Scrubber(hasher)
