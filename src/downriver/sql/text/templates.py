"""Give stand-ins to template placeholders, so that SQL parses before it is rendered."""

import re
from collections.abc import Sequence

from downriver.sql.text.tokens import Kind, Token

_TAG = re.compile(r"\{%[-+]?\s*(\w*)")
_DBT_RELATION = re.compile(r"\{\{-?\s*(ref|source)\s*\(([^()]*)\)\s*-?\}\}")
_DBT_TYPE = re.compile(r"\{\{-?\s*(?:dbt\w*\.)?type_([a-z]+)\(\)\s*-?\}\}")
_BETWEEN_TURNS = re.compile(r"\bif\s+not\s+loop\.(?:first|last)\s*-?[%}]\}")
# A loop's body is read once, so what would come between its turns is not.
_LEFT_OUT = re.compile(r"\A\{\{-?\s*config\s*\(|" + _BETWEEN_TURNS.pattern)
_IN_A_NAME = re.compile(r"\{\{[^{}]{1,200}\}\}|\$\{[^{}]{1,200}\}")
_WHOLE_STATEMENTS = ("CREATE", "DECLARE", "DELETE", "INSERT", "MERGE", "UPDATE", "WITH")
_STAND_IN = re.compile(r"__tpl_(\w*?)_lpt__", re.I)
_KEPT_WHOLE = re.compile(r"""'[^'\n]*'|"[^"\n]*"|--[^\r\n]*|(?:(?!--)[^\s'"])+|\S""")


def without_layout(code: str) -> list[str]:
    """Split SQL or Jinja at its spaces, but for those in a string or in a line's comment.

    >>> without_layout("a  || ' ' -- b c")
    ['a', '||', "' '", '-- b c']
    """
    return _KEPT_WHOLE.findall(code)


def first_branches(tokens: Sequence[Token]) -> Sequence[Token]:
    """Leave out Jinja's tags, `config` calls and all but the first branch of each `if`."""
    if not any(token.kind is Kind.TEMPLATE for token in tokens):
        return tokens
    kept = []
    skipping: list[bool] = []
    for token in tokens:
        tag = _TAG.match(token.text) if token.kind is Kind.TEMPLATE else None
        if tag is None:
            is_left_out = token.kind is Kind.TEMPLATE and _LEFT_OUT.search(token.text)
            if True not in skipping[-50:] and not is_left_out:
                kept.append(token)
        elif tag[1] == "if":
            skipping.append(bool(_BETWEEN_TURNS.search(token.text)))
        elif skipping and tag[1] in ("else", "elif"):
            skipping[-1] = True
        elif skipping and tag[1] == "endif":
            skipping.pop()
    return kept


def other_branches(tokens: Sequence[Token]) -> list[int]:
    """Give the lines of the branches that `first_branches` leaves out."""
    tags = ((token, _TAG.match(token.text)) for token in tokens if token.kind is Kind.TEMPLATE)
    return [token.line for token, tag in tags if tag and tag[1] in ("else", "elif")]


def stand_in(placeholder: str) -> str:
    """Make an identifier of a placeholder. dbt's `ref` and `source` give the name they mean."""
    if found := _DBT_RELATION.fullmatch(placeholder):
        names = re.findall(r"""['"](\w+)['"]""", found[2].partition("=")[0])
        if names:
            return names[-1] if found[1] == "ref" else ".".join(names)
    if found := _DBT_TYPE.fullmatch(placeholder):
        return "text" if found[1] == "string" else found[1]
    return "__tpl_" + "_".join(re.findall(r"[A-Za-z0-9]+", placeholder)) + "_lpt__"


def with_stand_ins(quoted_name: str) -> str:
    return _IN_A_NAME.sub(lambda found: stand_in(found[0]), quoted_name)


def after_macros(piece: Sequence[Token]) -> Sequence[Token]:
    """Leave out the placeholders, such as a header, that come before a whole statement."""
    start = next((i for i, token in enumerate(piece) if token.kind is not Kind.TEMPLATE), 0)
    return piece[start:] if piece[start].word in _WHOLE_STATEMENTS else piece


def with_placeholders(name: str) -> str:
    """Format a name for people, with each stand-in shown as `{placeholder}`."""
    return _STAND_IN.sub(lambda found: "{" + found[1].lower() + "}", name)
