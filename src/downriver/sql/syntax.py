"""Find where SQL stops being valid, as strictly as its engine would.

The parser forgives a missing bracket, a stray comma and a clause that is cut short. That suits
lineage, but a gate must not pass them, so the tokens are checked for those too.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from sqlglot import exp

from downriver.sql.dialects import GENERIC, TSQL_FAMILY
from downriver.sql.parsing import SqlSyntaxError, UnreadableError, parse
from downriver.sql.text.kinds import is_housekeeping, is_worded
from downriver.sql.text.procedural import Control, parts
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.templates import first_branches
from downriver.sql.text.tokens import Kind, Step, Token, at, outermost, without_comments, words

MAX_ALIGNED_WORDS = 5_000
CUT_SHORT = "the statement is cut short"
_CLOSING = {"(": ")", "[": "]"}
_CLAUSES = words("FROM GROUP HAVING LIMIT ORDER QUALIFY SELECT WHERE WITH")
_ENDS_OF_A_CLAUSE = words("FROM HAVING JOIN UNION WHERE")
_NEEDING_MORE = words(
    """AND AS BETWEEN BY DISTINCT FROM GROUP HAVING IN JOIN LIKE LIMIT ON OR ORDER OVER SELECT SET
    USING WHERE"""
)
_STARTING_A_LIST = words("( [ , BY FROM SELECT SET")
_SIDES = words("CROSS FULL INNER LEFT OUTER RIGHT")
# The clauses whose list may end in a comma, with "(" for other brackets. Most engines allow none.
_ANY_LIST = words("( CREATE FROM GROUP INSERT ORDER SELECT UPDATE WITH")
_TRAILING_COMMAS = {
    **dict.fromkeys([GENERIC, "clickhouse", "duckdb"], _ANY_LIST),
    **dict.fromkeys(TSQL_FAMILY, words("CREATE")),
    "bigquery": words("CREATE SELECT"),
    "snowflake": words("SELECT WITH"),
}
# Elsewhere a join may go without its condition, or a CTE without its AS.
_STANDARD = words("athena duckdb oracle postgres presto redshift trino").union(TSQL_FAMILY)
_UNCONDITIONAL = words("CROSS NATURAL NEAREST POSITIONAL")

Flaw = tuple[Token, str]


class SyntaxFault(NamedTuple):
    line: int
    column: int
    reason: str


def first_fault(sql: str, dialect: str) -> SyntaxFault | None:
    """Find the first place at which a script is not valid.

    >>> first_fault("SELECT a,\\n  round(b AS c FROM t", "postgres")
    SyntaxFault(line=2, column=8, reason='a bracket is never closed')
    """
    tokens, unclosed = script_tokens(sql, dialect)
    places = dict(zip(map(id, tokens), _places(tokens), strict=True))
    flaws = [(tokens[-2], unclosed)] if unclosed else _flaws(tokens, dialect)
    for token, reason in flaws:
        # A routine's body is a string, whose own tokens know only their line.
        return SyntaxFault(*places.get(id(token), (token.line, 1)), reason)
    return None


def placed_in(source: str, sql: str, fault: SyntaxFault) -> SyntaxFault:
    """Move a fault in SQL to the matching place in the template that it was rendered from."""
    offset = sum(len(line) + 1 for line in sql.split("\n")[: fault.line - 1]) + fault.column - 1
    made, written = (list(re.finditer(r"\w+|\S", text)) for text in (sql, source))
    index = max(sum(word.start() <= offset for word in made) - 1, 0)
    start = max(index - MAX_ALIGNED_WORDS // 2, 0)
    near = [word[0] for word in made[start : start + MAX_ALIGNED_WORDS]]
    runs = SequenceMatcher(None, near, [word[0] for word in written]).get_opcodes()
    for how, first, end, counterpart, _ in runs if written else ():
        if first <= index - start < end:
            counterpart += (index - start - first) * (how == "equal")
            before = source[: written[min(counterpart, len(written) - 1)].start()]
            return SyntaxFault(before.count("\n") + 1, len(before) - before.rfind("\n"), fault[2])
    return SyntaxFault(1, 1, fault.reason)


def has_trailing_comma(step: Step) -> bool:
    return any(t.word == "," and _ends_list(step, i + 1) for i, t in enumerate(step))


def _places(tokens: Sequence[Token]) -> Iterator[tuple[int, int]]:
    def moved(column: int, text: str) -> int:
        return len(text) - text.rfind("\n") if "\n" in text else column + len(text)

    texts = (text for token in tokens for text in (token.space, token.text))
    columns = list(accumulate(texts, moved, initial=1))
    return zip((token.line for token in tokens), columns[1::2], strict=True)


def _flaws(tokens: Sequence[Token], dialect: str) -> Iterator[Flaw]:
    yield from _unbalanced(first_branches(without_comments(tokens)))
    # A routine's body may be a string, whose brackets are seen only once it is opened.
    found = list(parts(tokens, dialect, set()))
    yield from _unbalanced([token for part in found for token in part])
    if dialect in ("postgres", "redshift"):
        outer = set(map(id, tokens))
        yield from _unended([part for part in found if id(part[0]) not in outer])
    for step in (part for part in found if not isinstance(part, Control)):
        if step[0].word in ("ALTER", "CREATE") and len(step) <= 3 and not _may_end(step):
            yield step[-1], CUT_SHORT
        elif not is_housekeeping(step) and not is_worded(step):
            yield from _commas(step, dialect)
            yield from _unfinished_clauses(step, dialect)
            yield from _refused(step, dialect)
            if not any(token.kind is Kind.TEMPLATE for token in step):
                yield from _missing_words(step, dialect)


def _may_end(step: Step) -> bool:
    """Tell the likes of `CREATE SCHEMA s` from the first words of a longer statement."""
    return len(step) == 3 and step[1].word not in ("OR", "TABLE", "VIEW")


def _refused(step: Step, dialect: str) -> Iterator[Flaw]:
    try:
        tree = parse(step, dialect)
    except SqlSyntaxError as error:
        # Of a CREATE, the parser says only that it fails. Of its query, it says where.
        query = (i + 1 for i, word in outermost(step) if word == "AS")
        if error.token is step[0] and step[0].word == "CREATE" and (start := next(query, 0)):
            yield from _refused(step[start:], dialect) if step[start:] else ()
        yield error.token or step[0], str(error)
    except (UnreadableError, RecursionError):
        return  # Too large to parse, which does not make it wrong.
    else:
        if _is_cut_short(tree) and not any(token.kind is Kind.TEMPLATE for token in step):
            yield step[-1], CUT_SHORT


def _is_cut_short(tree: exp.Expr) -> bool:
    selects = tree.find_all(exp.Select)
    if any(s.expressions == [exp.Star()] and not s.args.get("from_") for s in selects):
        return not tree.find(exp.Exists)
    if isinstance(tree, exp.Update):
        return not tree.expressions or isinstance(tree.expressions[-1], exp.Column)
    if isinstance(tree, exp.Insert):
        return not any(map(tree.args.get, ("expression", "default", "source")))
    has_more = any(map(tree.args.get, ("expression", "properties", "clone")))
    return isinstance(tree, exp.Create) and isinstance(tree.this, exp.Table) and not has_more


def _unbalanced(code: Sequence[Token]) -> Iterator[Flaw]:
    opened: list[Token] = []
    for token in code:
        if token.word in _CLOSING:
            opened.append(token)
        elif token.word in _CLOSING.values():
            if not opened:
                yield token, "a bracket is closed that was not opened"
            elif _CLOSING[(last := opened.pop()).word] != token.word:
                yield last, "a bracket is never closed"
    for token in opened:
        yield token, "a bracket is never closed"


def _unended(bodies: Sequence[Step]) -> Iterator[Flaw]:
    """Find a block of PL/pgSQL that has no END, and an END that has no block."""
    opened: list[Token] = []
    for part in bodies:
        openers = ("BEGIN", "CASE", "IF", "LOOP") if isinstance(part, Control) else ("CASE",)
        for index, token in enumerate(part):
            if at(part, index - 1).word in (".", "AS", "END"):
                continue
            if token.word in openers:
                opened.append(token)
            elif token.word == "END" and not opened:
                yield token, "this END ends nothing"
            elif token.word == "END":
                last = opened.pop()
                if last.word in ("IF", "LOOP") and at(part, index + 1).word != last.word:
                    yield last, f"this {last.word} has no END {last.word}"
    yield from ((token, f"this {token.word} has no END") for token in opened)


def _commas(step: Step, dialect: str) -> Iterator[Flaw]:
    clauses = [step[0].word]
    for index, token in enumerate(step):
        if token.word in _CLOSING:
            clauses.append("CREATE" if clauses == ["CREATE"] else "(")
        elif token.word in _CLOSING.values() and clauses[1:]:
            clauses.pop()
        elif token.word in _CLAUSES and _is_keyword(step, index):
            clauses[-1] = token.word
        elif token.word == ",":
            if at(step, index - 1).word in _STARTING_A_LIST and _is_keyword(step, index - 1):
                yield token, "nothing comes before this comma"
            elif _ends_list(step, index + 1):
                is_last = at(step, index + 1).word not in ("AS", "JOIN", *_SIDES)
                if not is_last or clauses[-1] not in _TRAILING_COMMAS.get(dialect, ()):
                    yield token, "nothing follows this comma"


def _unfinished_clauses(step: Step, dialect: str) -> Iterator[Flaw]:
    for index, token in enumerate(step):
        word, after = token.word, at(step, index + 1).word
        if word not in _NEEDING_MORE or not (after == "," or _ends_clause(step, index + 1)):
            continue
        if word == "AS" and after in _ENDS_OF_A_CLAUSE:
            continue
        # DuckDB's queries may begin with FROM, and PostgreSQL's may select nothing.
        is_whole = after == "FROM" and (word != "SELECT" or dialect == "postgres")
        is_a_value = at(step, index - 1).word in ("=", "AS") and word != "SELECT"
        if not is_whole and not is_a_value and _is_keyword(step, index):
            yield token, f"nothing follows {word}"


def _missing_words(step: Step, dialect: str) -> Iterator[Flaw]:
    """Find a WHEN with no THEN, a JOIN with no condition and a CTE with no AS."""
    awaiting: dict[str, list[Token]] = {"THEN": [], "ON": []}
    for index, token in enumerate(step):
        before = [at(step, index - n).word for n in (1, 2, 3)]
        word = token.word if _is_keyword(step, index) and before[0] != "AS" else ""
        if word == "WHEN":
            awaiting["THEN"].append(token)
        elif word in ("THEN", "ON", "USING"):
            del awaiting["THEN" if word == "THEN" else "ON"][-1:]
        elif dialect in _STANDARD and word == "JOIN" and _UNCONDITIONAL.isdisjoint(before):
            awaiting["ON"].append(token)
        elif dialect in _STANDARD and word == "SELECT" and before[::2] == ["(", "WITH"]:
            yield step[index - 1], "AS is missing"
    for word, tokens in awaiting.items():
        yield from ((token, f"this {token.word} has no {word}") for token in tokens)


def _ends_list(step: Step, index: int) -> bool:
    return _ends_clause(step, index) or at(step, index).word in ("]", "AS", "SELECT")


def _ends_clause(step: Step, index: int) -> bool:
    word, after = at(step, index).word, at(step, index + 1)
    if word == "LIMIT":
        return after.kind is Kind.NUMBER
    if word in ("GROUP", "ORDER", *_SIDES):
        return after.word in ("BY", "JOIN")
    if word in _ENDS_OF_A_CLAUSE:
        return after.word not in (",", ".", ":")
    return index >= len(step) or word == ")"


def _is_keyword(step: Step, index: int) -> bool:
    """Tell a keyword from a field of that name, as in `t.order` or `v:from`."""
    return step[index].kind is not Kind.WORD or at(step, index - 1).word not in (".", ":")
