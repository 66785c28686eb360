"""From a file to one of dbt's formats, or to the reason why not."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import map_strings, storable
from downriver.sources.files import READ_ERRORS, InputFile, describe_read_error
from downriver.sources.json_values import decode_json
from downriver.sources.source import Rejected, rejected

T = TypeVar("T")

MAY_BE_UNSTORABLE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")


def load(file: InputFile, form: type[T]) -> T:
    """Raises `InputError` with the reason."""
    try:
        return decode(file.whole_text(), form)
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None


def decode(text: str, form: type[T]) -> T:
    value = decode_json(text.rstrip("\x1a"))
    if MAY_BE_UNSTORABLE.search(text):
        # Names become keys in the store before intake has cleaned them.
        value = map_strings(value, storable)
    return _convert(value, form)


def _convert(value: object, form: type[T]) -> T:
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"not as dbt writes it: {error}") from None


def convert_each(
    values: Mapping[str, Any], form: type[T], label: str
) -> tuple[dict[str, T], list[Rejected]]:
    converted, rejections = {}, []
    for key, value in values.items():
        try:
            converted[key] = _convert(value, form)
        except InputError as error:
            rejections.append(rejected(f"{label}: {key}", str(error)))
    return converted, rejections
