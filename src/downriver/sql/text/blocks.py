"""Keep together the statements that a script's own control flow holds."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from downriver.sql.dialects import GENERIC, TSQL_FAMILY
from downriver.sql.text.splitting import Statement, blocks_opened, defines_routine, script_tokens
from downriver.sql.text.tokens import NOTHING, Step, at, without_comments, words

_SCRIPTING = words("bigquery databricks oracle snowflake spark") | {GENERIC, *TSQL_FAMILY}
_COMPOUND = words("FOR IF LOOP REPEAT WHILE")
_LEADING = words("BEGIN DO ELSE LOOP REPEAT THEN")
_CONTROL = re.compile(r"\A(?:else|for|if|loop|repeat|while)\b|\b(?:begin|proc|procedure)\b", re.I)


def with_blocks_whole(statements: Iterable[Statement], dialect: str) -> Iterator[Statement]:
    """Join the statements of a script that one `IF`, loop or `BEGIN` holds.

    T-SQL's routines need no `BEGIN`, and then run on to the next routine or `USE`.
    """
    held: list[Statement] = []
    depth, is_tsql = 0.0, dialect in TSQL_FAMILY
    for statement in statements:
        is_control = dialect in _SCRIPTING and (depth > 0 or _CONTROL.search(statement.text))
        code = without_comments(script_tokens(statement.text, dialect)[0]) if is_control else []
        first = at(code, 0).word
        is_routine = bool(code) and defines_routine(code)
        if held and (is_routine or first == "USE" or (depth <= 0 and first != "ELSE")):
            yield _joined(held)
            held, depth = [], 0
        held.append(statement)
        if is_routine:
            depth = math.inf if is_tsql and code[-1].word != "END" else 0
        else:
            depth += _depth_added(code, is_tsql=is_tsql)
    if held:
        yield _joined(held)


def _depth_added(code: Step, *, is_tsql: bool) -> int:
    """Count the blocks that a statement leaves open, where `IF` and loops have an END too."""
    if is_tsql:
        return blocks_opened(code)
    depth, cases = blocks_opened(code), 0
    for before, token in pairwise([NOTHING, *code]):
        cases = max(cases + (token.word == "CASE") - (token.word == "END"), 0)
        if token.word in _COMPOUND and not cases:
            depth += (before is NOTHING or before.word in _LEADING) - (before.word == "END")
    return depth


def _joined(statements: Sequence[Statement]) -> Statement:
    """Make one statement of several, each still on its own line."""
    texts = [statements[0].text]
    for before, statement in pairwise(statements):
        texts.append(
            "\n" * (statement.line - before.line - before.text.count("\n")) + statement.text
        )
    return Statement(statements[0].line, "; ".join(texts), any(s.is_cut_short for s in statements))
