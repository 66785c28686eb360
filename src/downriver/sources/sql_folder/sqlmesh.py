"""Turn SQLMesh's model files into plain SQL, keeping each statement on its line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from downriver.model.errors import InputError
from downriver.sql.dialects import GENERIC
from downriver.sql.text.lexer import scan
from downriver.sql.text.tokens import Kind, Token, tokenize, without_comments

HEADER = re.compile(
    r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+(?:model|audit|metric)\s*\(", re.IGNORECASE | re.DOTALL
)
VARIABLE = re.compile(r"(?<![\w@'])@(?:\{(\w+)\}|(\w+)\b(?!\s*\())|(?<=\w)@\{(\w+)\}")
MACRO_CALL = re.compile(r"(?<![\w@])@(\w+)(?=\s*\()")
JINJA_MARKERS = {"JINJA_QUERY_BEGIN", "JINJA_STATEMENT_BEGIN", "JINJA_END"}
# The properties of a model, of its kind and of its audits that name columns of its own.
NAME_COLUMNS = {"time_column", "unique_key", "updated_at_name", "column", "columns"}
DECIDE_CONTENTS = ("kind", "start", "end", "columns")

Tokens = Sequence[Token]


@dataclass
class Model:
    """What a file holds. A file of audits or metrics has no `names`."""

    sql: str = ""
    names: list[str] = field(default_factory=list)
    """More than one where the model has blueprints."""
    dialect: str | None = None
    owners: tuple[str, ...] = ()
    settings: dict[str, str] = field(default_factory=dict)
    """The properties that decide what its table holds."""
    seed: str | None = None
    """The path of its CSV file, from its own folder."""
    macros: set[str] = field(default_factory=set)
    """Those that it calls. They are Python, so each is read as a function of its arguments."""


def read_model(text: str, inferred_name: str) -> Model:
    """Read a file that `HEADER` matches. Raises `InputError` if its header is not whole."""
    statements = list(_split(tokenize(*scan(text, GENERIC)), ";"))
    header = without_comments(statements[0])
    brackets = [token.word for token in header if token.word in ("(", ")")]
    if header[-1].word != ")" or 2 * brackets.count("(") != len(brackets):
        raise InputError(f"line {header[0].line}: {header[0].word} (…) does not end with `);`")
    found = _properties(header[1:]) if header[0].word == "MODEL" else {}
    if header[0].word == "METRIC" or _text(found.get("enabled", ())).lower() == "false":
        return Model()
    kind = found.get("kind", [])
    model = Model(
        dialect=_unquoted(found.get("dialect", ())),
        owners=tuple(filter(None, [_unquoted(found.get("owner", ()))])),
        settings={key: _text(found[key]).lower() for key in DECIDE_CONTENTS if key in found},
        seed=_unquoted(_properties(kind[1:]).get("path", ())),
    )
    calls = [kind, *_items(found.get("audits", []))]
    needed = ", ".join(dict.fromkeys(name for call in calls for name in _columns_named(call)))
    blueprints = [_properties(one) for one in _items(found.get("blueprints", []))]
    for blueprint in blueprints or [{}]:
        values = {key: _text(value) for key, value in blueprint.items()}
        name = _filled(_text(found.get("name", ())), values).replace("'", "") or inferred_name
        if header[0].word == "MODEL":
            model.names.append(name)
            values["this_model"] = name
        body = _body(statements, name if model.names else None)
        # SQLMesh itself reads these columns, so they are stated as one more check.
        body = _filled(f"{body}SELECT {needed} FROM {name};\n" if needed else body, values)
        model.macros |= set(MACRO_CALL.findall(body))
        model.sql += MACRO_CALL.sub(r"\1", body)
    return model


def _body(statements: Sequence[Tokens], name: str | None) -> str:
    """Give the SQL without its headers, with the model's query as the statement of a table."""
    sql = ""
    for statement in statements:
        code, text = without_comments(statement), "".join(t.space + t.text for t in statement)
        first = next((t.word for t in code if t.kind is not Kind.TEMPLATE), "")
        is_header = first in ("MODEL", "AUDIT", *JINJA_MARKERS)
        if is_header or (code and code[0].text.startswith("@")):
            sql += "\n" * text.count("\n")
            name = None if first == "AUDIT" else name
        elif name and first in ("SELECT", "WITH", "FROM", "("):
            start = len(text) - len(text.lstrip())
            sql, name = f"{sql}{text[:start]}CREATE TABLE {name} AS {text[start:]};", None
        else:
            sql += f"{text};"
    return sql + "\n"


def _filled(text: str, values: Mapping[str, str]) -> str:
    """Fill in a blueprint's variables. Any other becomes a placeholder."""

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2] or found[3]
        given = values.get(name.lower(), f"{{{{ {name} }}}}")
        return given if found[2] else given.strip("'")

    return VARIABLE.sub(value, text)


def _split(tokens: Tokens, separator: str) -> Iterator[list[Token]]:
    """Cut at each separator outside brackets. Parts with nothing in them are left out."""
    part: list[Token] = []
    depth = 0
    for token in tokens:
        depth += (token.word in ("(", "[")) - (token.word in (")", "]"))
        if token.word != separator or (depth and separator != ";"):
            part.append(token)
        elif without_comments(part):
            yield part
            part = []
    if without_comments(part):
        yield part


def _items(value: Tokens) -> list[list[Token]]:
    is_list = value and value[0].word in ("(", "[")
    return list(_split(value[1:-1] if is_list else value, ","))


def _properties(brackets: Tokens) -> dict[str, list[Token]]:
    """Read `(key value, key := value)`."""
    found = {}
    for key, *value in _items(brackets):
        while value and value[0].word in (":", "=", ":="):
            del value[0]
        found[key.text.lower()] = value
    return found


def _columns_named(call: Tokens) -> Iterator[str]:
    """Find the columns in the likes of `KIND (time_column day)` and `audit(column := a)`."""
    for key, value in _properties(call[1:]).items():
        if key in NAME_COLUMNS:
            names = (item[0] for item in _items(value) if len(item) == 1)
            yield from (name.text for name in names if name.kind in (Kind.WORD, Kind.NAME))


def _text(tokens: Tokens) -> str:
    return "".join(" " * bool(token.space) + token.text for token in tokens).strip()


def _unquoted(tokens: Tokens) -> str | None:
    return _text(tokens).strip("'\"") or None
