"""Flatten a script, its routine bodies and its control flow into plain statements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from downriver.sql.dialects import TSQL_FAMILY
from downriver.sql.text.lexer import unquote
from downriver.sql.text.literals import MAX_BODY_DEPTH, mark_uses
from downriver.sql.text.splitting import defines_routine, script_tokens, statements
from downriver.sql.text.templates import after_macros, first_branches
from downriver.sql.text.tokens import (
    Kind,
    Step,
    Token,
    Use,
    at,
    closing,
    position_of,
    without_comments,
    words,
)

VERBS = words(
    """ALTER CALL COPY CREATE DELETE DROP EXEC EXECUTE INSERT MERGE REFRESH SELECT TRUNCATE UNLOAD
    UPDATE WITH"""
)
_CONTROL = words(
    """BEGIN CASE DECLARE ELSE ELSEIF ELSIF END EXCEPTION FOR FOREACH IF LET LOOP OPEN PREPARE
    REPEAT RETURN WHEN WHILE"""
)
_ENDING_A_HEADER = words("AS BEGIN DO IS RETURN ROW")

_TSQL_VERBS = VERBS | words(
    """BEGIN BREAK BULK CLOSE COMMIT CONTINUE DBCC DEALLOCATE DECLARE ELSE END FETCH GOTO IF OPEN
    PRINT RAISERROR RETURN ROLLBACK SET USE WAITFOR WHILE"""
)
_CONTINUING = words("ALL AS EXCEPT FOR INTERSECT ON THEN UNION , . GRANT AFTER OF")
_FOLLOWERS = {
    "WITH": words("SELECT INSERT UPDATE DELETE MERGE"),
    "INSERT": words("SELECT EXEC EXECUTE VALUES"),
    "BULK": words("INSERT"),
    "UPDATE": words("SET"),
    "ALTER": words("ALTER DROP SET"),
    "CREATE": words("ALTER"),
}


class Control(list[Token]):
    """What stands between plain statements: a header, a declaration, `IF … THEN` and the like."""


def steps(
    tokens: Sequence[Token], dialect: str, variables: set[str] | None = None
) -> Iterator[Step]:
    """Yield a script's plain statements. Meanwhile `variables` holds the names declared so far."""
    found = parts(tokens, dialect, set() if variables is None else variables)
    return (step for step in found if not isinstance(step, Control))


def parts(
    tokens: Sequence[Token], dialect: str, variables: set[str], depth: int = 0
) -> Iterator[Step]:
    """Yield a script's plain statements, and all that stands between them as `Control`."""
    for before, token in pairwise(tokens):
        if before.kind is Kind.COMMENT or before.text.startswith("{%"):
            token.space = " "
    code = without_comments(tokens)
    mark_uses(code)
    declaring = False
    for pieces in statements(first_branches(code), dialect):
        is_block = pieces[0][0].word == "DO" or defines_routine(pieces[0])
        outer = set(variables) if is_block else variables
        for piece in map(after_macros, pieces):
            if declaring and piece[0].word not in VERBS and not _is_procedural(piece):
                variables.add(piece[0].text.lower())
                yield Control(piece)
                continue
            declaring = _opens_declarations(piece, dialect)
            variables.update(_declared_names(piece))
            yield from filter(None, _piece_steps(piece, dialect, variables, depth))
        if is_block:
            variables &= outer


def script_steps(sql: str, dialect: str) -> Iterator[Step]:
    return steps(script_tokens(sql, dialect)[0], dialect)


def _around_control_flow(piece: Step) -> Iterator[Step]:
    """Find the statements that follow a routine's header, a label, `IF … THEN` and the like."""
    if isinstance(piece, Control) or not _is_procedural(piece):
        yield piece
        return
    in_header = defines_routine(piece)
    index, start = 1, 0
    while index < len(piece):
        word, before = piece[index].word, piece[index - 1].word
        if word == "(":
            end = closing(piece, index)
            if before in ("RETURN", "AS", "IN") and at(piece, index + 1).word in ("SELECT", "WITH"):
                yield from (Control(piece[start : index + 1]), piece[index + 1 : end])
                start = end
            index = end
        elif word in _ENDING_A_HEADER:
            in_header = False
        elif word in VERBS and not in_header:
            end = position_of(piece, "LOOP", start=index)
            yield from (Control(piece[start:index]), piece[index:end])
            index = start = end
        index += 1
    yield Control(piece[start:])


def _declared_names(piece: Step) -> Iterator[str]:
    if defines_routine(piece):
        yield from _parameters(piece)
    if _is_procedural(piece):
        prefix = [piece[0], *takewhile(lambda token: token.word not in VERBS, piece[1:])]
        for keyword, name in pairwise(prefix):
            if keyword.word in ("DECLARE", "LET", "FOR", "IS") and name.kind is Kind.WORD:
                yield name.text.lower()
    if piece[0].word == "DECLARE":
        index = 2
        while at(piece, index).word == ",":
            yield at(piece, index + 1).text.lower()
            index += 2


def _opens_declarations(piece: Step, dialect: str) -> bool:
    """Tell whether the next pieces declare a variable each, with no keyword, until BEGIN."""
    if any(token.word == "BEGIN" for token in piece):
        return False
    if defines_routine(piece):
        return dialect == "oracle"
    has_sections = dialect in ("oracle", "postgres", "redshift", "snowflake")
    return has_sections and piece[0].word == "DECLARE"


def _is_procedural(piece: Step) -> bool:
    labelled = at(piece, 1).word.startswith(":") or piece[0].word == "<"
    return piece[0].word in _CONTROL or labelled or defines_routine(piece)


def _parameters(header: Step) -> Iterator[str]:
    if any(token.word == "TRIGGER" for token in header[:20]):
        yield from ("new", "old")
    opening = next((index for index, token in enumerate(header[:16]) if token.word == "("), None)
    for index in range(opening + 1, closing(header, opening)) if opening else ():
        follows_mode = header[index - 1].word in ("(", ",", "IN", "OUT", "INOUT")
        is_typed = at(header, index + 1).kind is Kind.WORD
        if follows_mode and is_typed and header[index].kind is Kind.WORD:
            yield header[index].text.lower()


def _unterminated(piece: Step) -> Iterator[Step]:
    """Split T-SQL that has no semicolons. A verb starts a statement unless the last expects it."""
    if defines_routine(piece):
        body = _after_header(piece)
        yield Control(piece[: len(piece) - len(body)])
        piece = body
    start = depth = open_cases = 0
    verb = at(piece, 0).word
    for index, token in enumerate(piece):
        word = token.word
        depth += (word == "(") - (word == ")")
        if depth or index == start:
            continue
        if word == "CASE" or (open_cases and word in ("ELSE", "END")):
            open_cases += (word == "CASE") - (word == "END")
        elif word in _FOLLOWERS.get(verb, ()) or (word, verb) == ("WITH", "CREATE"):
            verb = word
        elif word in _TSQL_VERBS and _starts_statement(piece, index, verb):
            yield _as_creation(piece[start:index])
            start, verb = index, word
    if piece:
        yield _as_creation(piece[start:])


def _as_creation(step: Step) -> Step:
    """Rewrite `DECLARE @rows TABLE (…)` as the creation of a temporary table."""
    keyword = 2 + (at(step, 2).word == "AS")
    if step[0].word != "DECLARE" or at(step, keyword).word != "TABLE":
        return step
    create = replace(step[0], text="CREATE", word="CREATE")
    return [create, step[keyword], step[1], *step[keyword + 1 :]]


def _after_header(routine: Step) -> Step:
    for index, (before, token) in enumerate(pairwise(routine), 2):
        if token.word == "AS" and before.word not in ("EXEC", "EXECUTE") and not before.bind:
            return routine[index:]
    return []


def _starts_statement(piece: Step, index: int, verb: str) -> bool:
    word, before = piece[index].word, piece[index - 1].word
    if word == "WITH":
        is_cte = at(piece, index + 1).kind is not Kind.SYMBOL
        return is_cte and at(piece, index + 2).word in ("AS", "(") and before not in _CONTINUING
    if before == "ON" and verb == "SET":
        return True
    if word == "MERGE":
        return at(piece, index + 1).word != "JOIN"
    if word == "FETCH":
        return before not in ("ROW", "ROWS")
    if word == "IF":
        return at(piece, index + 1).word != "EXISTS" or at(piece, index + 2).word == "("
    if word == "SET":
        return before not in ("UPDATE", "DELETE")
    return before not in _CONTINUING and not (verb == "CREATE" and before == "OR")


def _piece_steps(piece: Step, dialect: str, variables: set[str], depth: int) -> Iterator[Step]:
    body = next((token for token in piece if token.use is Use.BODY), None)
    is_tsql = dialect in TSQL_FAMILY
    if body and not is_tsql and _is_defined_by(piece, body):
        languages = {name.word for keyword, name in pairwise(piece) if keyword.word == "LANGUAGE"}
        if languages <= {"SQL", "PLPGSQL", ""}:
            yield Control(token for token in piece if token is not body)
            for step in _body_steps(body, dialect, variables, depth):
                is_plain = step[0].word in VERBS and not isinstance(step, Control)
                yield step if is_plain else Control(step)
        else:
            yield piece
        return
    for part in _unterminated(piece) if is_tsql else [piece]:
        for step in filter(None, _around_control_flow(part)):
            if not isinstance(step, Control) and (executed := _executed_text(step)):
                yield from _body_steps(executed, dialect, variables, depth)
            else:
                yield step


def _is_defined_by(piece: Step, body: Token) -> bool:
    """Tell a string that is a routine's body from one that the routine executes."""
    if defines_routine(piece):
        return any(before.word == "AS" and token is body for before, token in pairwise(piece))
    return piece[0].word in ("DO", "PREPARE")


def _body_steps(body: Token, dialect: str, variables: set[str], depth: int) -> Iterator[Step]:
    if depth < MAX_BODY_DEPTH:
        tokens, _ = script_tokens(unquote(body.text, dialect), dialect, body.line)
        for token in tokens:
            token.slot = -1
        yield from parts(tokens, dialect, variables, depth + 1)


def _executed_text(step: Step) -> Token | None:
    """Find the string that an EXECUTE runs, unless the statement is put together at run time."""
    if step[0].word not in ("EXEC", "EXECUTE") or any(t.word in ("||", "+") for t in step):
        return None
    return next((token for token in step[:4] if token.use is Use.BODY), None)
