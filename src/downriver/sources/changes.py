"""Files of changes, one JSON object a line."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import TypeVar

import msgspec

from downriver.model.changes import Change, LabelledChange, Origin, Outcome, read_change
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.reports import Problem
from downriver.redaction import Hasher
from downriver.sources.files import open_file
from downriver.sources.json_values import Located, read_values
from downriver.sources.tabular.rows import by_column, parse_timestamp
from downriver.sql.redaction import redact_code

# MERGED sources.changes

T = TypeVar("T")


def read_changes(argument: str) -> Iterator[tuple[str, Change] | Problem]:
    """Raises `InputError` at the end of a file that holds nothing."""
    item = None
    for item in read_each(argument, read_change):
        yield item
    if item is None:
        raise InputError(f"{argument} holds no change")


def read_each(argument: str, read: Callable[[object], T]) -> Iterator[tuple[str, T] | Problem]:
    """Each with its place in the file, or what is wrong there."""
    for item in read_values(open_file(argument)):
        if not isinstance(item, Located):
            yield item.problem
            continue
        try:
            yield item.where, read(item.value)
        except InputError as error:
            yield Problem(item.where, str(error))


# MERGED sources.histories
# Files of changes that were made, one JSON object a line, each with its `outcomes`.


def read_history(
    argument: str, literal_key: str | None = None
) -> Iterator[tuple[str, LabelledChange] | Problem]:
    return read_each(argument, lambda document: _labelled(document, literal_key))


def _labelled(document: object, literal_key: str | None) -> LabelledChange:
    if not isinstance(document, Mapping):
        raise InputError("not a change: expected a JSON object")
    fields = by_column(document)
    outcomes, time = fields.pop("outcomes", None), fields.get("time")
    change = read_change(fields)
    if change.sql:
        sql = redact_code(change.sql, None, Hasher.for_setting(literal_key))
        change = msgspec.structs.replace(change, sql=sql)
    if not isinstance(outcomes, Mapping):
        raise InputError('a labelled change needs `outcomes`, such as {"mart.pnl": "fails"}')
    known = {storable(k): _outcome(k, said) for k, said in outcomes.items() if said is not None}
    return LabelledChange(change, known, _time(str(time)) if time else None, Origin.IMPORTED)


def _time(text: str) -> datetime:
    try:
        return parse_timestamp(text.strip(), day_first=lambda: None)
    except InputError as error:
        raise InputError(f"time: {error}") from None


def _outcome(name: str, said: object) -> Outcome:
    try:
        return Outcome(str(said).strip().lower())
    except ValueError:
        words = ", ".join(Outcome)
        raise InputError(f"the outcome of {name!r} must be one of {words}, not {said!r}") from None
