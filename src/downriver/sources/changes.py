"""Reads files of changes, one JSON object a line, for `impact --each` and `train --history`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from downriver.model.changes import (
    KNOWN_OUTCOMES,
    Change,
    LabelledChange,
    Origin,
    Outcome,
    read_change,
)
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.reports import Problem
from downriver.redaction import Hasher
from downriver.sources.files import errors_at, open_file
from downriver.sources.json_values import Located, read_values
from downriver.sources.sql_text import plain_sql
from downriver.sources.tabular.locale import parse_timestamp
from downriver.sources.tabular.tables import by_column
from downriver.sql.redaction import redact_code

T = TypeVar("T")


def read_changes(argument: str) -> Iterator[tuple[str, Change] | Problem]:
    """Yield each change with its place. Raises `InputError` if the file holds none."""
    item = None
    for item in _read_each(argument, _change):
        yield item
    if item is None:
        raise InputError(f"{argument} holds no change")


def read_history(
    argument: str, literal_key: str | None = None
) -> Iterator[tuple[str, LabelledChange] | Problem]:
    """Yield each past change with its place and its `outcomes`."""
    return _read_each(argument, lambda document: _labelled(document, literal_key))


def _read_each(
    argument: str, read: Callable[[dict[str, Any]], T]
) -> Iterator[tuple[str, T] | Problem]:
    for item in read_values(open_file(argument)):
        if not isinstance(item, Located):
            yield item.problem
            continue
        try:
            yield item.where, read(item.value)
        except InputError as error:
            yield Problem(item.where, str(error))


def _change(fields: dict[str, Any]) -> Change:
    change = read_change(fields)
    return msgspec.structs.replace(change, sql=plain_sql(change.sql)) if change.sql else change


def _labelled(document: dict[str, Any], literal_key: str | None) -> LabelledChange:
    fields = by_column(document)
    outcomes, time = fields.pop("outcomes", None), fields.get("time")
    change = _change(fields)
    if change.sql:
        sql = redact_code(change.sql, None, Hasher.for_setting(literal_key))
        change = msgspec.structs.replace(change, sql=sql)
    if not isinstance(outcomes, Mapping):
        raise InputError('a labelled change needs `outcomes`, such as {"mart.pnl": "fails"}')
    known = {
        storable(k): _outcome(k, stated) for k, stated in outcomes.items() if stated is not None
    }
    with errors_at("time"):
        made = parse_timestamp(str(time).strip(), day_first=lambda: None) if time else None
    return LabelledChange(change, known, made, Origin.IMPORTED)


def _outcome(name: str, stated: object) -> Outcome:
    if (word := str(stated).strip().lower()) not in KNOWN_OUTCOMES:
        words = ", ".join(KNOWN_OUTCOMES)
        raise InputError(f"the outcome of {name!r} must be one of {words}, not {stated!r}")
    return Outcome(word)
