"""Parse columns and expressions as Spark's Catalyst prints them.

This is not SQL. A column is `name#id`, and neither names nor strings are quoted, so either may hold
commas and brackets: only the ids can be relied on. What fits no known form becomes an unnamed call
of the references in it, so none is ever lost.
"""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

FILLER = "\ue002"
BRACKET = re.compile(r"[()\[\]]")
BRACKET_OR_CASE = re.compile(r"[()\[\]]|\bCASE(?= WHEN )|(?<= )END\b")
OPENERS = {"(", "[", "CASE"}

OPEN, CLOSE = "\ue000", "\ue001"
MARK = re.compile(rf"{OPEN}(\d+){CLOSE}")
ID = re.compile(r"#(\d{1,18})(?!\d)L?")
ITEM_END = re.compile(r"#(\d{1,18})(L?)(?:, ?|\Z)")
LEADING_MARK = re.compile(rf"{OPEN}(\d+){CLOSE}(?:, ?|\Z)")
MORE_FIELDS = re.compile(r"\.\.\. (\d{1,5}) more fields\Z")
MAX_NAME_LENGTH = 2_000

NO_COLUMN = 10**18
"""The id given to a lambda's own variables."""
MAX_DEPTH = 80

INSIDE = f"({FILLER}*)"
SUBQUERY = re.compile(r"(?:ReusedSubquery )?Subquery [\w-]{0,20}subquery#(\d{1,18}), \[id=#\d+\]")
LAMBDA_VARIABLE = re.compile(r"lambda \w+#\d+L?")
RESULT_ID = re.compile(r"[)`]#\d")
UNKNOWN_REFERENCE = re.compile(r"(?<![\w-])[\w-]++#(\d{1,18})L?\b")

# The optimizer has folded every other call that takes no column, so such text is a literal.
NEEDS_NO_COLUMN = re.compile(
    r"(?<![a-zA-Z])(?:(?:count|sum|randn?|ntile)\(-?\d+\)|uuid\(Some\(|(?:row_number|cume_dist"
    r"|monotonically_increasing_id|input_file_name|SPARK_PARTITION_ID)\(\))"
)
KNOWN_PART = re.compile(rf"{OPEN}\d+.|[\w$]{{0,80}}\({FILLER}+\)(?:#\d+L?)?|{FILLER}+")
CONNECTIVE = re.compile(" (AND|OR) ")
COMPARISON = re.compile(" (=|<=>|<=|>=|<|>) ")
ARITHMETIC = re.compile(r" ([-+*/%&|^]|div|<<|>>>?) ")


def outermost(text: str, brackets: re.Pattern[str] = BRACKET) -> str | None:
    """Blank what the brackets hold, or give None if they do not pair up.

    Spark prints strings without quotes, so a literal can unbalance them.
    """
    pieces, depth, kept_from, blank_from = [], 0, 0, 0
    for bracket in brackets.finditer(text):
        if bracket[0] in OPENERS:
            depth += 1
            if depth == 1:
                blank_from = bracket.end()
                pieces.append(text[kept_from:blank_from])
            continue
        depth -= 1
        if depth < 0:
            return None
        if depth == 0:
            kept_from = bracket.start()
            pieces.append(FILLER * (kept_from - blank_from))
    return None if depth else "".join([*pieces, text[kept_from:]])


def split_outside(
    text: str, separator: str = ", ", brackets: re.Pattern[str] = BRACKET
) -> list[str]:
    """Split at a pattern, except within brackets. Unbalanced text stays whole."""
    pieces, start = [], 0
    for found in re.finditer(separator, outermost(text, brackets) or ""):
        pieces.append(text[start : found.start()])
        start = found.end()
    return [*pieces, text[start:]] if text else []


def square_lists(text: str) -> list[str]:
    """Give what each outermost pair of square brackets holds."""
    outer = outermost(text)
    if outer is None:
        return text[1:].rpartition("]")[0].split("], [") if text.startswith("[") else []
    return [text[slice(*found.span(1))] for found in re.finditer(rf"\[({FILLER}*)\]", outer)]


def unwrapped(text: str) -> str:
    return text[1:-1] if text.startswith("[") and text.endswith("]") else text


class Attribute(NamedTuple):
    name: str
    id: int | None
    is_long: bool = False


LEFT_OUT = Attribute("", None)
"""Stands in the place of each field that Spark did not print."""


Named = tuple[Attribute, str | None]
"""With its expression, whose references are marked. None where it only passes through."""


def read_attributes(text: str) -> list[Attribute]:
    text, left_out = _without_ellipsis(text)
    found, start = [], 0
    for end in ITEM_END.finditer(text):
        name = text[start : end.start()]
        # An unnamed result is called after its expression: `corr(a#1, b#2)#3`.
        if name.count("(") > name.count(")") and ")#" in text[start : start + MAX_NAME_LENGTH]:
            continue
        found.append(Attribute(name, int(end[1]), bool(end[2])))
        start = end.end()
    return found + [LEFT_OUT] * left_out


def read_named(text: str, names: Mapping[int, str]) -> list[Named]:
    """Read a select list, whose items are known attributes or `expression AS name#id`."""
    text, left_out = _without_ellipsis(text)
    text = mark_references(text, names)
    found, start = list[Named](), 0
    while start < len(text):
        if passing := LEADING_MARK.match(text, start):
            found.append((Attribute(names[int(passing[1])], int(passing[1])), None))
            start = passing.end()
        elif item := _next_item(text, start, names):
            found.append(item[0])
            start = item[1]
        else:
            left_out += 1
            break
    return found + [(LEFT_OUT, None)] * left_out


def mark_references(text: str, names: Mapping[int, str]) -> str:
    """Put a mark in place of each known attribute, so that its name cannot be taken for syntax."""
    text = text.replace(OPEN, "?").replace(CLOSE, "?")
    pieces, end = [], len(text)
    # From the right, since a name may itself hold references.
    for found in reversed(list(ID.finditer(text))):
        name = names.get(int(found[1]))
        if name is None or found.end() > end or not text.endswith(name, 0, found.start()):
            continue
        start = found.start() - len(name)
        if not text.endswith(" AS ", 0, start):
            pieces += [text[found.end() : end], mark(int(found[1]))]
            end = start
    return "".join(reversed([*pieces, text[:end]]))


def mark(attribute_id: int | str) -> str:
    return f"{OPEN}{attribute_id}{CLOSE}"


class Form(Enum):
    FUNCTION = auto()
    OPERATOR = auto()
    CAST = auto()
    """Named after the type."""
    CHOICE = auto()
    WINDOW = auto()
    FIELD = auto()
    OTHER = auto()


class Reference(Struct, frozen=True):
    id: int


class Literal(Struct, frozen=True):
    text: str


class Call(Struct, frozen=True):
    form: Form
    name: str
    arguments: tuple["Expression", ...]
    indirect: tuple["Expression", ...] = ()
    """What picks the value without being part of it: conditions, or a window's keys."""


Expression = Reference | Literal | Call
Parse = Callable[[str], Expression]
Match = Callable[[str], list[str]]
"""Matches a pattern against a text with its brackets blanked, and gives the groups unblanked."""


def parse_expression(marked: str) -> Expression:
    text = SUBQUERY.sub(lambda found: mark(found[1]), marked)
    text = LAMBDA_VARIABLE.sub(mark(NO_COLUMN), text)
    return _parse(UNKNOWN_REFERENCE.sub(lambda found: mark(found[1]), text), 0)


def _next_item(text: str, start: int, names: Mapping[int, str]) -> tuple[Named, int] | None:
    for end in ITEM_END.finditer(text, start):
        item = text[start : end.start()]
        expression, name = _split_alias(item)
        if expression is None and (item.count("(") != item.count(")") or "ubquery " in item):
            continue
        written = MARK.sub(lambda found: f"{names[int(found[1])]}#{found[1]}", name)
        return (Attribute(written, int(end[1]), bool(end[2])), expression), end.end()
    return None


def _split_alias(item: str) -> tuple[str | None, str]:
    """Split at the last AS outside the name, which may be `CAST(a AS INT)` or a pivot's alias."""
    last = position = item.rfind(" AS ")
    while position >= 0 and len(item) - position < MAX_NAME_LENGTH:
        if item[position + 4 : position + 5] != "`" and outermost(item[position:]) is not None:
            return item[:position], item[position + 4 :]
        position = item.rfind(" AS ", 0, position)
    return (item[:last], item[last + 4 :]) if last >= 0 else (None, item)


def _without_ellipsis(text: str) -> tuple[str, int]:
    more = MORE_FIELDS.search(text)
    return (text[: more.start()].rstrip(", "), int(more[1])) if more else (text, 0)


def _parse(text: str, depth: int) -> Expression:
    if reference := MARK.fullmatch(text):
        return Reference(int(reference[1]))
    if _is_constant(text):
        return Literal(text)
    outer = outermost(text, BRACKET_OR_CASE) if depth < MAX_DEPTH else None
    if outer is None:
        return Call(Form.OTHER, "", tuple(Reference(int(found)) for found in MARK.findall(text)))

    def parse(part: str) -> Expression:
        return _parse(part, depth + 1)

    def match(pattern: str) -> list[str]:
        found = re.fullmatch(pattern, outer, re.DOTALL)
        return [text[start:end] for start, end in found.regs[1:]] if found else []

    if known := _keyword_form(match, parse) or _suffixed_form(match, parse):
        return known
    parts = KNOWN_PART.finditer(outer)
    return Call(Form.OTHER, "", tuple(parse(text[slice(*part.span())]) for part in parts))


def _is_constant(text: str) -> bool:
    return OPEN not in text and not NEEDS_NO_COLUMN.search(text) and not RESULT_ID.search(text)


def _keyword_form(match: Match, parse: Parse) -> Expression | None:
    if parts := match(rf"\({INSIDE}\)"):
        return _binary(parts[0], parse)
    if parts := match(rf"CASE{FILLER}{INSIDE}END"):
        branches = _split(parts[0].removesuffix(" "), " (?=(?:WHEN|THEN|ELSE) )")
        conditions = [parse(branch[5:]) for branch in branches if branch.startswith("WHEN ")]
        values = [parse(branch[5:]) for branch in branches if not branch.startswith("WHEN ")]
        return Call(Form.CHOICE, "case", tuple(values), tuple(conditions))
    if parts := match(r"(.*) (?:ASC|DESC) NULLS (?:FIRST|LAST)") or match(r"distinct (.*)"):
        return parse(parts[0])
    if parts := match(rf"if \({INSIDE}\) (.*)"):
        outcomes = tuple(map(parse, _split(parts[1], " else ")))
        return Call(Form.CHOICE, "if", outcomes, (parse(parts[0]),))
    if parts := match(r"NOT (.*)"):
        negated = parse(parts[0])
        if isinstance(negated, Call) and negated.name == "=":
            return Call(Form.OPERATOR, "<>", negated.arguments)
        return Call(Form.OPERATOR, "NOT", (negated,))
    return None


def _suffixed_form(match: Match, parse: Parse) -> Expression | None:
    """Read the forms in which something follows a value or a name."""
    if parts := match(rf"(.*) windowspecdefinition\({INSIDE}\)"):
        return Call(Form.WINDOW, "over", (parse(parts[0]),), tuple(map(parse, _split(parts[1]))))
    if parts := match(rf"(.*) FILTER \({INSIDE}\)"):
        return Call(Form.CHOICE, "filter", (parse(parts[0]),), (parse(parts[1][len("WHERE ") :]),))
    if parts := match(rf"(.*) IN \({INSIDE}\)") or match(r"(.*?) INSET (.*)"):
        return Call(Form.OPERATOR, "IN", (parse(parts[0]), *map(parse, _split(parts[1], ", ?"))))
    if parts := match(r"(.*?) (R?LIKE) (.*)"):
        return Call(Form.OPERATOR, parts[1], (parse(parts[0]), parse(parts[2])))
    # An id ends a Python function's call, or a column that is named after one.
    if parts := match(r"([\w<>]{1,200})\(\)#\d{1,18}L?"):
        return Call(Form.FUNCTION, parts[0], ())
    if parts := match(r"(.*[)`])#(\d{1,18})L?"):
        return Reference(int(parts[1])) if _is_constant(parts[0]) else parse(parts[0])
    if parts := match(r"(\S*)\.(\w{1,200})"):
        return Call(Form.FIELD, parts[1], (parse(parts[0]),))
    if parts := match(rf"(?:ansi_|try_)?cast\({INSIDE}\)"):
        value, _, type_name = parts[0].rpartition(" as ")
        if not value or OPEN in type_name:
            return Call(Form.OTHER, "", (parse(parts[0]),))
        return Call(Form.CAST, type_name, (parse(value),))
    if parts := match(rf"([\w$.#:<>]{{1,200}})\({INSIDE}\)"):
        # Hive's functions come as `HiveGenericUDF#the.Class`, and named Scala ones as `UDF:name`.
        name = re.split("[#:]", parts[0])[-1]
        return Call(Form.FUNCTION, name, tuple(map(parse, _split(parts[1]))))
    return None


def _binary(text: str, parse: Parse) -> Expression:
    outer = outermost(text, BRACKET_OR_CASE) or ""
    for operators in (CONNECTIVE, COMPARISON, ARITHMETIC):
        for found in operators.finditer(outer):
            sides = text[: found.start()], text[found.end() :]
            if operators is not CONNECTIVE or not any(map(_is_constant, sides)):
                return Call(Form.OPERATOR, found[1], tuple(map(parse, sides)))
    return parse(text)


def _split(text: str, separator: str = ", ") -> list[str]:
    return split_outside(text, separator, BRACKET_OR_CASE)
