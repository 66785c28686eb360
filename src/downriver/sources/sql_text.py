"""Reads SQL files, and the schema file of the `sql` command."""

import re

import msgspec

from downriver.model.errors import InputError
from downriver.model.events import map_strings, storable
from downriver.sources.files import open_file
from downriver.sources.json_values import decode_json

Schemas = dict[str, list[str] | dict[str, str | None]]

# Left by pasting from a web page, and by joining files on Windows. They would hide the keywords.
INVISIBLE = re.compile("[\xa0\u202f\u200b\ufeff\x1a]")


def plain_sql(text: str) -> str:
    """Replace invisible characters with spaces."""
    return storable(INVISIBLE.sub(" ", text.removeprefix("\ufeff")))


def read_sql_file(argument: str) -> str:
    return plain_sql(open_file(argument).read())


def read_schema_file(argument: str) -> Schemas:
    text = open_file(argument).read()
    try:
        return msgspec.convert(map_strings(decode_json(text), storable), Schemas)
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"{argument}: should map each table to its columns: {error}") from None
