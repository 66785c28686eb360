"""Spark's failures, in one line each."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from downriver.model.errors import InputError
from downriver.redaction import redact_text

FAILURES = (PySparkException, Py4JError, OSError)
CONDITION = re.compile(r"\[([A-Z_]{6,}(?:\.[A-Z_]+)?)\]")
EXCEPTION = re.compile(r"\w+(?:Exception|Error)\b")
CALL = re.compile(r"An error occurred while calling \S+\s*:\s*(?:[\w.$]+: )*")
NO_JAVA = "it needs Java 17 or later, on the PATH or at JAVA_HOME, and a valid configuration"


@contextmanager
def explained(what: str) -> Iterator[None]:
    """In Spark's words, for a step that reads no rows."""
    try:
        yield
    except FAILURES as error:
        said = CALL.sub("", str(error)).partition("\n")[0].partition(" SQLSTATE")[0]
        cause = NO_JAVA if "JAVA_GATEWAY_EXITED" in said else redact_text(said)
        raise InputError(f"{what}: {cause}") from None


@contextmanager
def named_only() -> Iterator[None]:
    """By the error's name alone, since its message may quote a value."""
    try:
        yield
    except FAILURES as error:
        said = str(error)
        names = CONDITION.findall(said) or EXCEPTION.findall(said) or [type(error).__name__]
        raise InputError(f"Spark cannot read it: {names[0]}") from None
