"""Find the behaviour of SQL text: its functions, parameters, types and fingerprints.

All that does not depend on the parameters' values is worked out once for each normalized text.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp

from downriver.redaction.hashing import as_hash, is_whole
from downriver.sql.dialects import GENERIC, grammar, known_dialect
from downriver.sql.fingerprints import Fingerprinter, Places, digest
from downriver.sql.parsing import marked_position, parse, reason_for
from downriver.sql.text.clients import plain_script
from downriver.sql.text.kinds import is_housekeeping, is_worded, kind_of, main_kind
from downriver.sql.text.lexer import NormalizedText, TextCache, scan, unclosed, unquote
from downriver.sql.text.outline import MASKED, outline
from downriver.sql.text.procedural import steps
from downriver.sql.text.tokens import (
    NOTHING,
    VALUES,
    Kind,
    Step,
    Token,
    Use,
    at,
    ends_operand,
    tokenize,
    words,
)

Value = str | int | float | bool | None

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,30})?")
_SYNTAX = words(
    """ALL AND ANY ARRAY CASE CAST COLUMNS EXISTS LIKE NOT OR SAFE_CAST SOME TRY_CAST VALUES XOR"""
)
_WITHOUT_PARENTHESES = words(
    """CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER LOCALTIME LOCALTIMESTAMP
    SESSION_USER SYSDATE SYSTIMESTAMP"""
)
_NAME_PARTS = (Kind.WORD, Kind.NAME)
_BEFORE_A_DEFINITION = words("AS INTO TABLE VIEW WITH RECURSIVE REFERENCES EXISTS INDEX KEY :: *")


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


class Parameter(NamedTuple):
    """Where one value comes from: a slot of the text, a bind, or else a fixed truth value."""

    slot: int = -1
    bind: str = ""
    negated: bool = False
    truth: bool | None = None


ParametersByPlace = dict[str, list[Parameter]]

_analyses: TextCache[tuple[SqlBehaviour, ParametersByPlace]] = TextCache()


def behaviour(
    sql: str, dialect: str | None = None, binds: Mapping[str, str | None] | None = None
) -> SqlBehaviour:
    """Find what the text does. Never raises, and parses each normalized text only once.

    >>> behaviour("SELECT round(amount) FROM orders o WHERE o.amount > 100").parameters
    {'amount > ?': (100,)}
    """
    name = known_dialect(dialect) or GENERIC
    analysis, places, normalized, fillers = _analysed(sql, name)
    parameters = {}
    types = dict(analysis.types)
    for place, origins in places.items():
        values: list[Value] = []
        literal_types = set()
        for origin in origins:
            if origin.slot >= 0:
                if (literal := fillers[origin.slot]) != MASKED:
                    value, type_name = _literal(literal, normalized.slots[origin.slot], name)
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
    return replace(analysis, functions=dict(analysis.functions), parameters=parameters, types=types)


def analysis_of(sql: str, dialect: str | None = None) -> SqlBehaviour:
    """Find the behaviour without its parameters and their types, which costs less."""
    return _analysed(sql, known_dialect(dialect) or GENERIC)[0]


@lru_cache(maxsize=2)
def _analysed(
    sql: str, dialect: str
) -> tuple[SqlBehaviour, ParametersByPlace, NormalizedText, Sequence[str]]:
    normalized, fillers = scan(plain_script(sql, dialect), dialect)
    structure = [fillers[slot] for slot in outline(normalized, len(sql)).structural]
    analysis, places = _analyses.get(
        (normalized, *structure), len(sql), lambda: _analyse(tokenize(normalized, fillers), dialect)
    )
    if error := unclosed(normalized, fillers):
        analysis = replace(analysis, error=error, lineage_key=digest([analysis.lineage_key, error]))
    return analysis, places, normalized, fillers


def _analyse(tokens: list[Token], dialect: str) -> tuple[SqlBehaviour, ParametersByPlace]:
    functions, types, places, problem = Counter[str](), Counter[str](), ParametersByPlace(), None
    kinds, logic, reading, key = [], [], [], [dialect]
    for step in steps(tokens, dialect):
        kinds.append(kind_of(step))
        key += [*_pattern(step, _lineage_word), ";"]
        tree = None
        try:
            tree, fingerprinter = parse(step, dialect), Fingerprinter()
            text = fingerprinter.render(tree)
            types.update(map(_type_name, tree.find_all(exp.DataType, bfs=False)))
            _add_parameters(tree, step, Places(tree, fingerprinter.aliased), places)
            logic.append(",".join([text, *_created_columns(tree)]))
            if (part := _reading_part(tree)) is not None:
                reading.append(text if part is tree else Fingerprinter().render(part))
        except Exception as error:
            logic += _pattern(step, _logic_word)
            if not is_housekeeping(step) and not is_worded(step):
                problem = problem or reason_for(error)
        functions.update(_count_calls(step, tree, dialect))
    digests = digest(logic), digest(reading) if reading else None, digest(key)
    return SqlBehaviour(functions, {}, types, *digests, main_kind(kinds), problem), places


def _add_parameters(tree: exp.Expr, step: Step, places: Places, found: ParametersByPlace) -> None:
    variables = {token.bind: token for token in step if token.text.startswith("@")}
    seen: set[Parameter] = set()
    truths = {id(n) for where in tree.find_all(exp.Where) for n in where.find_all(exp.Boolean)}
    for node in tree.dfs():
        if (parameter := _parameter(node, step, variables, truths)) and parameter not in seen:
            # The parser copies some arguments, and a value must count once.
            if parameter.slot >= 0:
                seen.add(parameter)
            found.setdefault(places.of(node), []).append(parameter)


def _created_columns(tree: exp.Expr) -> list[str]:
    """Name a new table's columns. These aliases are logic, since its readers use them."""
    query = tree.expression if isinstance(tree, exp.Create) else tree.args.get("into") and tree
    outputs = query.selects if isinstance(query, exp.Query) else []
    return [o.output_name.lower() for o in outputs if isinstance(o, exp.Alias | exp.Column)]


def _parameter(
    node: exp.Expr, step: Step, variables: dict[str, Token], truths: set[int]
) -> Parameter | None:
    if isinstance(node, exp.Boolean):
        compared = isinstance(node.parent, exp.Predicate) and id(node) in truths
        return Parameter(truth=bool(node.this)) if compared else None
    token = None
    if isinstance(node, exp.Parameter):
        token = variables.get(node.name)
    elif isinstance(node.this, str) and (position := marked_position(node.this)) is not None:
        token = step[position] if position < len(step) else None
    if token is None or token.use is not Use.PARAMETER or (token.slot < 0 and not token.bind):
        return None
    return Parameter(token.slot, token.bind, isinstance(node.parent, exp.Neg))


def _type_name(node: exp.DataType) -> str:
    is_users = node.this is exp.DType.USERDEFINED
    return str(node.args.get("kind") if is_users else node.this.name).lower()


def _reading_part(tree: exp.Expr) -> exp.Expr | list[object] | None:
    """Give the query of a statement without its target, or nothing if it reads no table."""
    if isinstance(tree, exp.Merge | exp.Update | exp.Delete):
        read = [tree.args.get(key) for key in ("with_", "using", "from_", "joins", "where")]
        return [part for part in read if part] if any(read[:-1]) or tree.find(exp.Select) else None
    ctes = None if isinstance(tree, exp.Query) else tree.args.get("with_")
    found = tree.bfs(prune=lambda node: node is ctes)
    query = next((node.unnest() for node in found if isinstance(node, exp.Query)), None)
    if query and (ctes or query.args.get("into")):
        query = query.copy()
        query.set("into", None)
        if ctes:
            query.set("with_", ctes.copy())
    return query if query and query.find(exp.Table) else None


def _count_calls(step: Step, tree: exp.Expr | None, dialect: str) -> Counter[str]:
    """Count calls by the names that their author wrote, which the parser does not keep."""
    parser = grammar(dialect).parser_class
    anonymous = tree.find_all(exp.Anonymous, exp.AnonymousAggFunc) if tree else ()
    known = (parser.FUNCTIONS, parser.FUNCTION_PARSERS, {node.name.upper() for node in anonymous})
    calls: Counter[str] = Counter()
    for index, token in enumerate(step):
        if token.kind is not Kind.WORD or token.dropped or token.word in _SYNTAX:
            continue
        if token.word in _WITHOUT_PARENTHESES:
            calls[token.text.lower()] += 1
        elif at(step, index + 1).word == "(":
            start = index
            while at(step, start - 1).word == "." and at(step, start - 2).kind in _NAME_PARTS:
                start -= 2
            is_known = any(token.word in names for names in known)
            if (is_known or at(step, start - 1).word == "CALL") and _is_call(step, start, index):
                calls["".join(part.text for part in step[start : index + 1]).lower()] += 1
    return calls


def _is_call(step: Step, start: int, index: int) -> bool:
    """Tell a call from a table's column list or a type's length, which also follow a name."""
    before, argument = at(step, start - 1), at(step, index + 2)
    if argument.kind is Kind.NUMBER and argument.use is Use.STRUCTURE:
        return False
    if before.word == "*":
        return ends_operand(at(step, start - 2))
    return before.word not in _BEFORE_A_DEFINITION


def _logic_word(token: Token, _before: Token) -> str:
    """Render a token of a step that has no tree."""
    return "?" if _is_value(token) else token.word or token.text


def _lineage_word(token: Token, before: Token) -> str:
    """Render all of a token that lineage can depend on."""
    if token.use in (Use.STRUCTURE, Use.BODY) or token.kind is Kind.BIND:
        return token.text
    if Kind.TEMPLATE in (token.kind, before.kind):
        return token.space[:1] + token.text
    return "?" if _is_value(token) else token.text


def _pattern(step: Step, render: Callable[[Token, Token], str]) -> list[str]:
    """Render each token, except the values that an IN list starts with."""
    pattern = []
    in_list = False
    for before, token in pairwise([NOTHING, *(token for token in step if not token.dropped)]):
        is_listed = in_list and _is_value(token) and token.use is not Use.STRUCTURE
        if not (is_listed or (in_list and token.word in (",", "-"))):
            pattern.append(render(token, before))
            in_list = (before.word, token.word) == ("IN", "(")
    return pattern


def _is_value(token: Token) -> bool:
    return token.kind in VALUES or token.use is not Use.PARAMETER


def _literal(literal: str, kind: str, dialect: str) -> tuple[Value, str]:
    if kind == "s":
        return unquote(literal, dialect), "text"
    return as_hash(literal) or _number(literal), "int" if is_whole(literal) else "decimal"


def _bound(value: str | None) -> Value:
    return value and (as_hash(value) or (_number(value) if _DECIMAL.fullmatch(value) else value))


def _number(text: str) -> Value:
    """Read a number, or keep its text where JSON and 64-bit stores could not hold it."""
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
