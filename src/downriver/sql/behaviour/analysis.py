"""Everything about a statement's behaviour that does not depend on its parameters' values."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from sqlglot import exp

from downriver.sql.behaviour.fingerprints import Fingerprinter, digest
from downriver.sql.behaviour.kinds import is_housekeeping, is_worded, kind_of, main_kind
from downriver.sql.dialects import grammar
from downriver.sql.parsing import marked_position, parse, reason_for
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
    words,
)

# MERGED sql.logic.calls
# Count function calls by the names their author wrote, which the parser does not keep.

_SYNTAX = words(
    """ALL AND ANY ARRAY CASE CAST COLUMNS EXISTS LIKE NOT OR SAFE_CAST SOME TRY_CAST VALUES XOR"""
)
_WITHOUT_PARENTHESES = words(
    """CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER LOCALTIME LOCALTIMESTAMP
    SESSION_USER SYSDATE SYSTIMESTAMP"""
)
_BEFORE_A_DEFINITION = words("AS INTO TABLE VIEW WITH RECURSIVE REFERENCES EXISTS INDEX KEY :: *")


def count_calls(step: Step, tree: exp.Expr | None, dialect: str) -> Counter[str]:
    built_in = _built_in(dialect)
    others = set()
    if tree is not None:
        others = {node.name.upper() for node in tree.find_all(exp.Anonymous, exp.AnonymousAggFunc)}
    calls: Counter[str] = Counter()
    for index, token in enumerate(step):
        if token.kind is not Kind.WORD or token.dropped or token.word in _SYNTAX:
            continue
        if token.word in _WITHOUT_PARENTHESES:
            calls[token.text.lower()] += 1
        elif at(step, index + 1).word == "(":
            start = _start_of_name(step, index)
            is_known = token.word in built_in or token.word in others
            if (is_known or at(step, start - 1).word == "CALL") and _is_call(step, start, index):
                calls["".join(part.text for part in step[start : index + 1]).lower()] += 1
    return calls


def _start_of_name(step: Step, index: int) -> int:
    while at(step, index - 1).word == "." and at(step, index - 2).kind in (Kind.WORD, Kind.NAME):
        index -= 2
    return index


def _is_call(step: Step, start: int, index: int) -> bool:
    """A table's column list and a type's length also follow a name with a parenthesis."""
    before, argument = at(step, start - 1), at(step, index + 2)
    if argument.kind is Kind.NUMBER and argument.use is Use.STRUCTURE:
        return False
    if before.word == "*":
        return ends_operand(at(step, start - 2))
    return before.word not in _BEFORE_A_DEFINITION


@cache
def _built_in(dialect: str) -> frozenset[str]:
    parser = grammar(dialect).parser_class
    return frozenset([*parser.FUNCTIONS, *parser.FUNCTION_PARSERS])


# MERGED sql.logic.patterns
# A step's words without its values, which needs no parse.


def word_pattern(step: Step) -> list[str]:
    """The logic of a step that has no tree: its words, and `?` for its values."""
    return _pattern(step, lambda token, _: "?" if _is_value(token) else token.word or token.text)


def lineage_pattern(step: Step) -> list[str]:
    """All of a step that its lineage can depend on."""

    def spell(token: Token, before: Token) -> str:
        if token.use in (Use.STRUCTURE, Use.BODY) or token.kind is Kind.BIND:
            return token.text
        if Kind.TEMPLATE in (token.kind, before.kind):
            return token.space[:1] + token.text
        return "?" if _is_value(token) else token.text

    return _pattern(step, spell)


def _pattern(step: Step, spell: Callable[[Token, Token], str]) -> list[str]:
    """Each token's spelling, but nothing for the values that an IN list starts with."""
    pattern = []
    in_list = False
    for before, token in pairwise([NOTHING, *(token for token in step if not token.dropped)]):
        is_listed = token.word in (",", "-") or (
            _is_value(token) and token.use is not Use.STRUCTURE
        )
        if not (in_list and is_listed):
            pattern.append(spell(token, before))
            in_list = (before.word, token.word) == ("IN", "(")
    return pattern


def _is_value(token: Token) -> bool:
    return token.kind in VALUES or token.use is not Use.PARAMETER


# MERGED sql.logic.places
# Name the place of a parameter, such as `amount > ?`, the same way in any layout.

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.Kwarg: "=>",
    exp.Dot: ".",
}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
_WRAPPERS = (exp.Paren, exp.Neg, exp.Cast, exp.Interval, exp.Tuple, exp.Array, exp.Any, exp.Alias)
_MAX_DEPTH = 5
_MAX_ARGUMENTS = 6


class Places:
    def __init__(self, meanings: Mapping[int, exp.Expr]) -> None:
        self._meanings = meanings
        self._of_lists: dict[tuple[int, str | None], str] = {}

    def of(self, value: exp.Expr) -> str:
        """The values of one list share a place, which is worked out once."""
        key = (id(value.parent), value.arg_key)
        if key not in self._of_lists:
            self._of_lists[key] = self._place(value)
        return self._of_lists[key]

    def _place(self, value: exp.Expr) -> str:
        node = value
        for _ in range(_MAX_DEPTH * 2):
            if node.parent is None or not _is_part_of_value(node.parent):
                break
            node = node.parent
        parent = node.parent
        if parent is None:
            return "?"
        if isinstance(parent, exp.Between) and node.arg_key != "this":
            operator = ">=" if node.arg_key == "low" else "<="
            return f"{self._spell(parent.this)} {operator} {self._spell(node)}"
        if isinstance(parent, exp.In) and node.arg_key != "this":
            return f"{self._spell(parent.this)} IN (?)"
        if isinstance(parent, exp.If | exp.Case):
            return self._branch(parent, node)
        operator = _OPERATORS.get(type(parent), "")
        if operator in _MIRRORED and node.arg_key == "this":
            return f"{self._spell(parent.expression)} {_MIRRORED[operator]} {self._spell(node)}"
        if isinstance(parent, exp.Binary | exp.Func):
            return self._spell(parent)
        return f"{parent.key.upper()} {self._spell(node)}"

    def _branch(self, parent: exp.Expr, node: exp.Expr) -> str:
        if node.arg_key == "true":
            return f"WHEN {self._spell(parent.this)} THEN ?"
        if node.arg_key == "this" and parent.parent and parent.parent.args.get("this"):
            return f"CASE {self._spell(parent.parent.this)} WHEN ?"
        return "ELSE ?"

    def _spell(self, node: exp.Expr, depth: int = 0) -> str:
        if isinstance(node, exp.Literal | exp.Parameter | exp.Placeholder | exp.Boolean):
            return "?"
        if depth > _MAX_DEPTH or isinstance(node, exp.Query):
            return "(…)"
        if id(node) in self._meanings:
            return self._spell(self._meanings[id(node)], depth + 1)
        if isinstance(node, exp.Column | exp.Identifier | exp.Var | exp.Star):
            return "?" if node.name.isdigit() else node.name.lower()
        if isinstance(node, exp.Array | exp.Tuple) and not node.find(exp.Column):
            return "?"
        if isinstance(node, exp.Paren | exp.Neg | exp.Cast | exp.Alias):
            return self._spell(node.this, depth + 1)
        children = islice(node.iter_expressions(), _MAX_ARGUMENTS)
        parts = [self._spell(child, depth + 1) for child in children]
        if isinstance(node, exp.Interval):
            return " ".join(["INTERVAL", *parts])
        if isinstance(node, exp.Connector) or (
            isinstance(node, exp.Binary) and not isinstance(node, exp.Func)
        ):
            return f" {_OPERATORS.get(type(node), node.key.upper())} ".join(parts)
        return f"{_function_name(node)}({', '.join(parts)})"


def _is_part_of_value(node: exp.Expr) -> bool:
    """True of `now() - INTERVAL '1 day'`: the place is the comparison that it is part of."""
    if isinstance(node, _WRAPPERS):
        return True
    is_arithmetic = isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div)
    is_call = isinstance(node, exp.Func) and not isinstance(node, exp.If | exp.Case | exp.Binary)
    if not (is_arithmetic or is_call) or not isinstance(node.parent, (exp.Predicate, *_WRAPPERS)):
        return False
    return not isinstance(node.parent, exp.Alias) and node.find(exp.Column) is None


def _function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else node.key


# MERGED sql.logic.analysis


class Parameter(NamedTuple):
    """Where one value comes from: a slot of the shape, a bind, or else a fixed truth value."""

    slot: int = -1
    bind: str = ""
    negated: bool = False
    truth: bool | None = None


@dataclass(slots=True)
class Analysis:
    functions: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[Parameter]] = field(default_factory=dict)
    fingerprint: str = ""
    read_fingerprint: str | None = None
    lineage_key: str = ""
    kind: str = "other"
    error: str | None = None


def analyse(tokens: list[Token], dialect: str) -> Analysis:
    analysis = Analysis()
    kinds, logic, reading, key = [], [], [], [dialect]
    for step in steps(tokens, dialect):
        kinds.append(kind_of(step))
        key += [*lineage_pattern(step), ";"]
        tree = None
        try:
            tree = parse(step, dialect)
            logic.append(_read_tree(tree, step, analysis))
            reading += [Fingerprinter().spell(parts) for parts in _reading_parts(tree)]
        except Exception as error:
            logic += word_pattern(step)
            if not is_housekeeping(step) and not is_worded(step):
                analysis.error = analysis.error or reason_for(error)
        analysis.functions += count_calls(step, tree, dialect)
    analysis.kind = main_kind(kinds)
    analysis.fingerprint = digest(logic)
    analysis.read_fingerprint = digest(reading) if reading else None
    analysis.lineage_key = digest(key)
    return analysis


def _read_tree(tree: exp.Expr, step: Step, analysis: Analysis) -> str:
    """Add the tree's types and parameters to the analysis, and spell its logic."""
    fingerprinter = Fingerprinter()
    logic = ",".join([fingerprinter.spell(tree), *_created_columns(tree)])
    places = Places(fingerprinter.meanings)
    variables = {token.bind: token for token in step if token.text.startswith("@")}
    seen: set[Parameter] = set()
    for node in tree.dfs():
        if isinstance(node, exp.DataType):
            analysis.types[_type_name(node)] += 1
        elif (parameter := _parameter(node, step, variables)) and parameter not in seen:
            # The parser copies some arguments, and a value must count once.
            if parameter.slot >= 0:
                seen.add(parameter)
            analysis.places.setdefault(places.of(node), []).append(parameter)
    return logic


def _created_columns(tree: exp.Expr) -> list[str]:
    """These are no mere aliases: the table's readers know its columns by them."""
    query = tree.expression if isinstance(tree, exp.Create) else tree.args.get("into") and tree
    outputs = query.selects if isinstance(query, exp.Query) else []
    return [o.output_name.lower() for o in outputs if isinstance(o, exp.Alias | exp.Column)]


def _parameter(node: exp.Expr, step: Step, variables: dict[str, Token]) -> Parameter | None:
    if isinstance(node, exp.Boolean):
        compared = isinstance(node.parent, exp.Predicate) and node.find_ancestor(exp.Where)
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
    if node.this is exp.DType.USERDEFINED:
        return str(node.args.get("kind")).lower()
    return str(node.this.name).lower()


def _reading_parts(tree: exp.Expr) -> list[object]:
    """The query of a statement without its target; nothing if it reads no table."""
    if isinstance(tree, exp.Query):
        query: exp.Expr | None = tree
    elif isinstance(tree, exp.Merge | exp.Update | exp.Delete):
        read = [tree.args.get(key) for key in ("with_", "using", "from_", "joins", "where")]
        has_source = any(read[:-1]) or tree.find(exp.Select)
        return [[part for part in read if part]] if has_source else []
    else:
        ctes = tree.args.get("with_")
        found = tree.bfs(prune=lambda node: node is ctes)
        query = next((node for node in found if isinstance(node, exp.Query)), None)
        if query is not None and ctes:
            query = query.unnest()
            query.set("with_", ctes)
    if query is None:
        return []
    query = query.unnest()
    query.set("into", None)
    return [query] if query.find(exp.Table) else []
