"""The functions, parameters, types and fingerprints of SQL text."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from downriver.redaction.hashing import as_hash, is_whole
from downriver.sql.behaviour.analysis import Analysis, Parameter, analyse
from downriver.sql.behaviour.fingerprints import digest
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import Shape, scan, unclosed, unquote
from downriver.sql.text.outline import MASKED, ShapeCache, outline
from downriver.sql.text.tokens import tokenize

Value = str | int | float | bool | None

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,30})?")
_analyses: ShapeCache[Analysis] = ShapeCache()


@dataclass(frozen=True, slots=True)
class SqlBehaviour:
    functions: Mapping[str, int]
    """Call sites of each function, by its lower-case name as written."""
    parameters: Mapping[str, tuple[Value, ...]]
    """The values at each place, such as `amount > ?`. A hashed value is a string: `#…`."""
    types: Mapping[str, int]
    """Uses of each type in casts, definitions and literals."""
    fingerprint: str
    """Ignores layout, comments, aliases, literal values and the length of IN lists."""
    read_fingerprint: str | None
    """The same for the reading query without its target. None if no table is read."""
    lineage_key: str
    """Texts with equal keys have equal lineage, given the same schema and defaults."""
    kind: str
    error: str | None


def sql_behaviour(
    sql: str, dialect: str | None = None, binds: Mapping[str, str | None] | None = None
) -> SqlBehaviour:
    """What the text does. Never raises, and parses each shape of statement only once.

    >>> sql_behaviour("SELECT round(amount) FROM orders o WHERE o.amount > 100").parameters
    {'amount > ?': (100,)}
    """
    name = known_dialect(dialect) or GENERIC
    analysis, shape, fillers = _analysed(sql, name)
    parameters = {}
    types = dict(analysis.types)
    for place, origins in analysis.places.items():
        values: list[Value] = []
        literal_types = set()
        for origin in origins:
            if origin.slot >= 0:
                if (literal := fillers[origin.slot]) != MASKED:
                    value, type_name = _literal(literal, shape.slots[origin.slot], name)
                    values.append(_signed(value, origin))
                    literal_types.add(type_name)
            elif origin.truth is not None:
                values.append(origin.truth)
            elif binds and origin.bind in binds:
                values.append(_signed(_bound(binds[origin.bind]), origin))
        if values:
            parameters[place] = tuple(values)
        # Once a place, so that the length of an IN list does not count.
        for type_name in sorted(literal_types):
            types[type_name] = types.get(type_name, 0) + 1
    return SqlBehaviour(
        dict(analysis.functions),
        parameters,
        types,
        analysis.fingerprint,
        analysis.read_fingerprint,
        analysis.lineage_key,
        analysis.kind,
        analysis.error,
    )


def analysis_of(sql: str, dialect: str | None = None) -> Analysis:
    """The part of `behaviour` that does not depend on the values, for less. Do not change it."""
    return _analysed(sql, known_dialect(dialect) or GENERIC)[0]


@lru_cache(maxsize=2)
def _analysed(sql: str, dialect: str) -> tuple[Analysis, Shape, list[str]]:
    shape, fillers = scan(plain_script(sql, dialect), dialect)
    structure = [fillers[slot] for slot in outline(shape, len(sql)).structural]
    analysis = _analyses.get(
        (shape, *structure), len(sql), lambda: analyse(tokenize(shape, fillers), dialect)
    )
    if error := unclosed(shape, fillers):
        analysis = replace(analysis, error=error, lineage_key=digest([analysis.lineage_key, error]))
    return analysis, shape, fillers


def _literal(literal: str, kind: str, dialect: str) -> tuple[Value, str]:
    if kind == "s":
        return unquote(literal, dialect), "text"
    return as_hash(literal) or _number(literal), "int" if is_whole(literal) else "decimal"


def _bound(value: str | None) -> Value:
    if value is None:
        return None
    return as_hash(value) or (_number(value) if _DECIMAL.fullmatch(value) else value)


def _number(text: str) -> Value:
    """The number, or its text where JSON and 64-bit stores could not hold it."""
    try:
        if is_whole(text):
            return int(text) if len(text) < 19 else text
        number = float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def _signed(value: Value, origin: Parameter) -> Value:
    if not origin.negated or value is None:
        return value
    return "-" + value if isinstance(value, str) else -value
