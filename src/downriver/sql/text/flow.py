"""Take a routine apart, and find which of its parts bear on each of its statements.

This errs towards more. All control flow bears on every statement, and an assignment bears on
whatever mentions its variable, wherever the two stand.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise

from downriver.sql.dialects import TSQL_FAMILY
from downriver.sql.text.kinds import is_housekeeping
from downriver.sql.text.lexer import unquote
from downriver.sql.text.procedural import VERBS, Control, parts
from downriver.sql.text.splitting import defines_routine, script_tokens
from downriver.sql.text.tokens import (
    Kind,
    Step,
    Token,
    at,
    closing,
    outermost,
    position_of,
    words,
)

_CALL = re.compile(
    r"""\b(?:call|exec|execute)\s+(?:@\w+\s*=\s*)?(?:\S+\.)?\W?(\w+)|\b(\w+)["`\]]?\s*\("""
    r"|\A(?:\w+\.)*(\w+)\Z",
    re.IGNORECASE,
)
_BUILT_IN = words(
    """found new old sqlcode sqlerrm sqlrowcount sqlstate tg_argv tg_name tg_op tg_relid tg_relname
    tg_table_name tg_table_schema tg_when"""
)
_OF_THE_LAST_STATEMENT = words(
    "found last_insert_id notfound result_scan row_count rowcount scope_identity sqlrowcount"
)
_LEADING_TO_A_STATEMENT = words("BEGIN ELSE LOOP THEN")
_LEADING_TO_A_QUERY = words("( AS FOR IN IS QUERY RETURN")
_BEFORE_A_VARIABLE = words("DECLARE DIAGNOSTICS GET LET SET")
_DECLARING_MORE = words("CURSOR HANDLER PRAGMA SUBTYPE TYPE")
_LEVELS = words("DEBUG INFO LOG NOTICE WARNING")
_REPEATING = words("GOTO LOOP REPEAT WHILE")


class Role(Enum):
    STATEMENT = auto()
    CONTROL = auto()
    ASSIGNMENT = auto()
    MESSAGE = auto()
    IDLE = auto()


@dataclass(eq=False)
class Part:
    tokens: Step
    role: Role
    sets: set[str] = field(default_factory=set)
    """The variables that it gives a value."""
    mentions: set[str] = field(default_factory=set)
    steers: bool = False
    """It is a query whose result a condition, a loop or a RETURN takes."""

    def __post_init__(self) -> None:
        self.mentions = self.mentions | set(filter(None, map(_name, self.tokens)))
        self.code = " ".join(token.word or token.text for token in self.tokens)
        self.text = "".join(token.space + token.text for token in self.tokens).strip()


def called(sql: str) -> set[str]:
    """Name the routines that some SQL may call, in lower case and without their schemas."""
    return {"".join(groups).lower() for groups in _CALL.findall(sql)}


class Body:
    """The parts of a routine, a block or a batch, in order."""

    def __init__(self, sql: str, dialect: str, line: int) -> None:
        self.variables = set(_BUILT_IN)
        self._dialect, self._own_name = dialect, ""
        self.parts: list[Part] = []
        self._read(sql, line, set())
        if dialect in TSQL_FAMILY:
            self.parts = list(_with_branches_closed(self.parts))
        last = None
        for index, part in enumerate(self.parts):
            if last and part.mentions & _OF_THE_LAST_STATEMENT:
                last.sets.add(str(index))
                part.mentions.add(str(index))
            last = part if part.role is Role.STATEMENT else last

    def declarations(self, part: Part) -> str:
        """Declare the variables of a statement, so that it can be read alone."""
        names = {token.text.lower() for token in part.tokens if token.kind is Kind.WORD}
        # A parameter may be qualified by the name of its routine.
        qualifiers = {_name(name) for name, dot in pairwise(part.tokens) if dot.word == "."}
        used = names & (self.variables | (qualifiers & {self._own_name}))
        return "".join(f"DECLARE {name};\n" for name in sorted(used))

    def doubts(self) -> Iterator[str]:
        """Give what may make a message fail: a word that is no variable, or a missing value."""
        for message in (part.tokens for part in self.parts if part.role is Role.MESSAGE):
            for index, token in enumerate(message[2:], 2):
                is_known = _name(token) in self.variables or at(message, index + 1).word == "("
                yield from [token.word] * (token.kind is Kind.WORD and not is_known)
            if message[0].word == "RAISE" and at(message, 2).kind is Kind.STRING:
                end = position_of(message, "USING")
                values = sum(word == "," for _, word in outermost(message[:end]))
                if values != message[2].text.replace("%%", "").count("%"):
                    yield message[2].text

    def _read(self, sql: str, line: int, mentions: set[str]) -> None:
        declared: set[str] = set()
        for step in parts(script_tokens(sql, self._dialect, line)[0], self._dialect, declared):
            self.variables |= declared
            is_plain = step[0].word in (*VERBS, "LOAD") or not is_housekeeping(step)
            if isinstance(step, Control) or not is_plain:
                self._add_control(step)
            elif filled := _formatted(step, self._dialect):
                self._read(filled, step[0].line, Part(step, Role.STATEMENT).mentions)
            else:
                self._add_statement(step, mentions)

    def _add_statement(self, step: Step, mentions: set[str]) -> None:
        before = self.parts[-1].tokens[-1].word if self.parts else ""
        steers = before in _LEADING_TO_A_QUERY and step[0].word in ("SELECT", "WITH")
        self.parts.append(Part(step, Role.STATEMENT, set(_filled(step)), mentions, steers))

    def _add_control(self, step: Step) -> None:
        if defines_routine(step):
            step = self._without_name(step)
            end = next((i + 1 for i, word in outermost(step) if word in ("AS", "IS")), 0)
            self.parts += [Part(step[:end], Role.CONTROL)] * bool(end)
            step = step[end:]
        while step:
            if step[0].word == "PERFORM":
                self._add_statement(
                    [replace(step[0], text="SELECT", word="SELECT"), *step[1:]], set()
                )
                return
            sets = self._assigned(step)
            role = Role.ASSIGNMENT if sets else Role.MESSAGE if _is_message(step) else Role.CONTROL
            ends = (i + 1 for i, word in outermost(step) if word in _LEADING_TO_A_STATEMENT)
            end = next(ends, len(step)) if role is Role.CONTROL else len(step)
            for query in _queries(step[:end]):
                self.parts.append(Part(query, Role.STATEMENT, {*sets}, steers=role is Role.CONTROL))
            self.parts.append(Part(step[:end], role, sets))
            step = step[end:]

    def _without_name(self, header: Step) -> Step:
        """Note the parameters of a routine, and give all of its header that follows its name."""
        start = position_of(header, "FUNCTION", "PROC", "PROCEDURE") + 1
        while at(header, start + 1).word == ".":
            start += 2
        self._own_name = _name(at(header, start))
        for before, token in pairwise(header):
            if (
                before.word in ("(", ",", "IN", "INOUT", "OUT", "VARIADIC")
                and token.word.isidentifier()
            ):
                self.variables.update({_name(token)} - {"in", "inout", "out"})
        return header[start + 1 :] if start < len(header) else header

    def _assigned(self, step: Step) -> set[str]:
        """Name the variables that a declaration or an assignment sets."""
        start = next((i for i, t in enumerate(step) if t.word not in _BEFORE_A_VARIABLE), 0)
        is_variable = step[start].kind is Kind.BIND or _name(step[start]) in self.variables
        if not is_variable or any(token.word in _DECLARING_MORE for token in step[:4]):
            return set()
        more = (at(step, index + 1) for index, word in outermost(step) if word == ",")
        return set(map(_name, [step[start], *more]))


class Flow:
    """What decides whether each statement of a body runs, and with which values."""

    def __init__(self, body: Sequence[Part], always: Iterable[Part]) -> None:
        control = [part for part in body if part.role is Role.CONTROL]
        self.outline = " ; ".join(part.code for part in control)
        self._always = [*always]
        self._order = {part: index for index, part in enumerate(body)}
        self._branch, passed = dict[Part, int](), 0
        self._setters = defaultdict[str, list[Part]](list)
        for part in body:
            self._branch[part] = passed = passed + (part.role is Role.CONTROL)
            for name in part.sets:
                self._setters[name].append(part)
        self._steering = [part for part in body if part.steers]
        self._mentioned = {name for part in control for name in part.mentions}
        self._repeats = any(name.upper() in _REPEATING for name in self._mentioned)

    def bearing_on(self, part: Part) -> list[Part]:
        """Find the assignments and the statements that a statement depends on, in order."""
        found = {*self._always, *self._steering}
        wanted = [*self._mentioned, *(name for one in (part, *found) for name in one.mentions)]
        seen = set()
        while wanted:
            if (name := wanted.pop()) not in seen:
                seen.add(name)
                found.update(setters := self._setters.get(name, ()))
                wanted += (name for setter in setters for name in setter.mentions)
        return sorted(found - {part}, key=self._order.__getitem__)

    def may_precede(self, earlier: Part, part: Part) -> bool:
        return self._repeats or self._order[earlier] < self._order[part]

    def place(self, part: Part, among: Sequence[Part]) -> str:
        """Say where in the control flow a statement stands, and those that it depends on."""
        ordered = sorted([part, *among], key=self._order.__getitem__)
        return " ; ".join(f"{self._branch[one]} {one.code * (one is not part)}" for one in ordered)


def _name(token: Token) -> str:
    is_name = token.kind in (Kind.WORD, Kind.NAME, Kind.BIND) or token.word[1:].isidentifier()
    return token.text.strip('"`[]@:$').lower() if is_name else ""


def _is_message(step: Step) -> bool:
    is_notice = step[0].word == "RAISE" and at(step, 1).word in _LEVELS
    return is_notice or step[0].word in ("DBMS_OUTPUT", "PRINT")


def _filled(step: Step) -> Iterator[str]:
    """Name the variables that a statement fills, by INTO or as in `SELECT @n = count(*)`."""
    is_listed = False
    for before, token in pairwise(step):
        is_listed = is_listed and token.word not in ("FROM", "SELECT", "USING", "(")
        if is_listed or (before.kind is Kind.BIND and token.word in ("=", ":=", "+", "-")):
            yield from filter(None, [_name(token if is_listed else before)])
        is_listed |= token.word == "INTO" and before.word not in ("INSERT", "MERGE")


def _queries(step: Step) -> Iterator[Step]:
    """Find the queries within a condition or an expression."""
    end = 0
    for index, (before, token) in enumerate(pairwise(step), 1):
        if index >= end and token.word in ("SELECT", "WITH") and before.word in _LEADING_TO_A_QUERY:
            end = closing(step, index - 1) if before.word == "(" else len(step)
            yield step[index:end]


def _formatted(step: Step, dialect: str) -> str | None:
    """Give the statement that `EXECUTE format(…)` runs, if only values are put into it."""
    is_call = [token.word for token in step[:3]] == ["EXECUTE", "FORMAT", "("]
    if not is_call or at(step, 3).kind is not Kind.STRING or closing(step, 2) != len(step) - 1:
        return None
    ends = [*(index for index, word in outermost(step[:-1], 3) if word == ","), len(step) - 1]
    values = [Part(step[start + 1 : end], Role.STATEMENT).text for start, end in pairwise(ends)]
    pieces = unquote(step[3].text, dialect).split("%L")
    if ends[0] != 4 or len(pieces) != len(values) + 1 or any("%" in piece for piece in pieces):
        return None
    # A COPY takes no expression, so the name of its file becomes a placeholder.
    is_copy = pieces[0].lstrip().upper().startswith("COPY")
    values = ["'{{ " + v.replace("'", '"') + " }}'" if is_copy else f"({v})" for v in values]
    return "".join(piece + value for piece, value in zip(pieces, [*values, ""], strict=True))


def _with_branches_closed(body: Sequence[Part]) -> Iterator[Part]:
    """End each branch of T-SQL that holds one statement, and so has no END of its own."""
    is_open = False
    for part in body:
        yield part
        if is_open and part.role is not Role.CONTROL and not part.steers:
            yield Part([Token(Kind.WORD, "END", "END")], Role.CONTROL)
        is_open = part.role is Role.CONTROL and part.tokens[0].word in ("ELSE", "IF", "WHILE")
