"""An error's message without the values that it quotes."""

import re

from downriver.redaction import REMOVED
from downriver.sources.query_logs.postgres.records import Record

_NAMED = r'\b(?:column|constraint|database|index|relation|role|schema|table|type|view) "[^"\n]*"'
BEFORE_ANY_VALUE = re.compile(rf"""(?:{_NAMED}|[^\W\d]\w*|[ ,.\-]|\((?=[a-z])|\))*+""")
PLACE = re.compile(r" at character \d+\Z")


def describe_error(record: Record) -> str:
    """The message as far as its first quote, colon or number that is not an object's name."""
    if record.context.partition("\n")[0].endswith((" at RAISE", " at ASSERT")):
        return "raised by a routine"
    message = PLACE.sub("", record.message)
    harmless = BEFORE_ANY_VALUE.match(message)
    kept = harmless[0] if harmless else ""
    return kept if kept and kept == message else f"{kept.rstrip()} {REMOVED}".lstrip()
