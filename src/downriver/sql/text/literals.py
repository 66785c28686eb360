"""Decide what each literal and bind is for, from the words around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from downriver.redaction import is_secret_name
from downriver.sql.text.tokens import (
    NAMES,
    VALUES,
    Kind,
    Token,
    Use,
    at,
    closing,
    ends_operand,
    outermost,
    words,
)

_CONSTANTS = ("NULL", "TRUE", "FALSE")
_BEFORE_A_CELL = ("(", ",", "[")

MAX_BODY_DEPTH = 4
"""How far to follow SQL in a string within SQL in a string."""

SECRET_CLAUSES = words("CREDENTIALS ENCRYPTION STORAGE_CREDENTIAL CREDENTIAL")
"""Every literal in the parentheses after one of these is masked."""

_CIPHERS = words(
    """AES_DECRYPT AES_ENCRYPT CRYPT DECRYPT DECRYPTBYPASSPHRASE DECRYPT_IV DECRYPT_RAW
    DECRYPT_STRING DES_DECRYPT DES_ENCRYPT ENCRYPT ENCRYPTBYPASSPHRASE ENCRYPT_IV ENCRYPT_RAW HMAC
    OLD_PASSWORD PASSWORD PGP_PUB_DECRYPT PGP_PUB_DECRYPT_BYTEA PGP_PUB_ENCRYPT
    PGP_PUB_ENCRYPT_BYTEA PGP_SYM_DECRYPT PGP_SYM_DECRYPT_BYTEA PGP_SYM_ENCRYPT
    PGP_SYM_ENCRYPT_BYTEA PWDCOMPARE PWDENCRYPT TRY_AES_DECRYPT TRY_DECRYPT"""
)
_BUCKETS = words("DELTALAKE GCS HUDI ICEBERG S3")
_SERVERS = words("AZUREBLOBSTORAGE MONGODB MYSQL POSTGRESQL REMOTE REMOTESECURE")
SECRET_ARGUMENTS = dict.fromkeys(_CIPHERS, 0)
"""Functions that take a secret by position, and the first position that may hold one."""
SECRET_ARGUMENTS |= dict.fromkeys(_BUCKETS, 1) | dict.fromkeys(_SERVERS, 3)

_SIZED_TYPES = words(
    """BIGINT BIGNUMERIC BINARY BIT BYTES CHAR CHARACTER DATETIME DATETIME2 DATETIME64
    DATETIMEOFFSET DEC DECIMAL DOUBLE FIXEDSTRING FLOAT INT INTEGER NCHAR NUMBER NUMERIC NVARCHAR
    NVARCHAR2 RAW SMALLINT STRING TIME TIMESTAMP TIMESTAMPTZ TIMESTAMP_LTZ TIMESTAMP_NTZ
    TIMESTAMP_TZ TINYINT VARBINARY VARCHAR VARCHAR2 VARYING VECTOR"""
)
FILE_READERS = words(
    """DELTA_SCAN FILE GCS ICEBERG_SCAN PARQUET_SCAN READ_AVRO READ_BLOB READ_CSV READ_CSV_AUTO
    READ_FILES READ_JSON READ_JSON_AUTO READ_NDJSON READ_NDJSON_AUTO READ_PARQUET READ_TEXT
    READ_XLSX S3 ST_READ URL"""
)
_NAMING_CALLS = FILE_READERS | words("COLUMNS IDENTIFIER TABLE")
_CLAUSES = words(
    """CLUSTER DECLARE DELETE DISTRIBUTE EXCEPT EXEC FETCH FROM GROUP HAVING INSERT INTERSECT JOIN
    LIMIT MERGE OFFSET ON ORDER OUTPUT QUALIFY RETURNING SELECT SORT UNION UPDATE USING WHERE
    WINDOW"""
)
_NOTED_WORDS = _CLAUSES | words("CASE END IDENTIFIED PASSWORD SET VALUE VALUES WHEN")
_NOTED_SYMBOLS = words("( ) [ ] { } ,")
_BEFORE_A_SECRET = words("BY PASSWORD REPLACE")
_MODIFYING = words("INSERT MERGE UPDATE UPSERT")
_BEFORE_ROWS = frozenset(["", "FROM", "INSERT", "UNION", "USING"])
_MAX_ROWS_DEPTH = 5
_STORING = words("CREATE INTO")
_ROUTINES = words("DO FUNCTION PROC PROCEDURE")
_BEFORE_A_PATH = words("BULK DIRECTORY DUMPFILE INFILE INPATH LOCATION OUTFILE -> ->> #> #>>")
_PATH_OPTIONS = words("EXTERNAL_LOCATION LOCATION PATH SEARCH_PATH URI URIS URL")
_MOVING_DATA = words("BULK COPY EXPORT LOAD UNLOAD")
_BEFORE_A_BODY = words("DO EXEC EXECUTE IMMEDIATE SP_EXECUTESQL")
_BODY_CALLS = words("DBLINK DBLINK_EXEC EXEC EXECUTE EXTERNAL_QUERY OPENQUERY UNLOAD")
_AFTER_AN_ORDINAL = _CLAUSES | words(", ) ; ASC DESC NULLS WITH INTO FOR COLLATE")
_ASSIGNING = words("= == := => <> != TO LIKE")
_TYPED_STRINGS = words("BINARY DATE DATETIME JSON NUMERIC TIME TIMESTAMP TIMESTAMPTZ UUID")


def mark_uses(tokens: Sequence[Token], *, is_code: bool = False) -> None:
    """Set `use` and `dropped` on tokens, which hold no comments. Reads no literal's text.

    In code that somebody wrote, only the rows that a statement inserts count as written values.
    """
    for is_terminator, statement in groupby(tokens, lambda token: token.word == ";"):
        if not is_terminator:
            _Statement(list(statement), is_code).mark()


@dataclass(slots=True)
class _Frame:
    """The state within one pair of brackets."""

    call: str = ""
    inherited: Use | None = None
    clause: str = ""
    argument: int = 0
    open_cases: int = 0


class _Statement:
    def __init__(self, tokens: Sequence[Token], is_code: bool) -> None:
        self.tokens = tokens
        self.writing_clauses = ("CONSTANTS", "VALUES", *["SET"] * (not is_code))
        self.words = {token.word for token in tokens}
        self.verb = at(tokens, 0).word
        verbs = (index for index, token in enumerate(tokens) if token.word in _MODIFYING)
        modifying = (index for index in verbs if self._word(index - 1) not in ("FOR", "ON", "OR"))
        self.modifies_from = 0 if self.verb == "REPLACE" else next(modifying, len(tokens))
        stores = not (is_code or self.words.isdisjoint(_STORING))
        self.writes = self.modifies_from < len(tokens) or stores
        self.defines_secret = self.verb in ("CREATE", "ALTER") and any(
            token.word == "SECRET" and at(tokens, index - 1).word not in ("TABLE", "VIEW", "(")
            for index, token in enumerate(tokens[:5])
        )
        self.frames = [_Frame()]
        self.row_lists: list[int] = []

    def mark(self) -> None:
        before = ""
        for index, token in enumerate(self.tokens):
            if token.word in _NOTED_SYMBOLS:
                self._pass_symbol(index)
            elif token.kind in VALUES:
                token.use = self._use(index)
            elif token.word in _NOTED_WORDS or (before in _BEFORE_A_SECRET and token.kind in NAMES):
                self._pass_word(index)
            before = token.word
        end = 0
        for start in self.row_lists:
            if start >= end:
                end = _collapse_rows(self.tokens, start)
        self._mark_unquoted_setting()

    def _word(self, index: int) -> str:
        return at(self.tokens, index).word

    def _pass_symbol(self, index: int) -> None:
        symbol, frame = self.tokens[index].word, self.frames[-1]
        if symbol in ("(", "[", "{"):
            call = at(self.tokens, index - 1).text.strip('[]"`').upper()
            if call == "=" and self._word(index - 2) in SECRET_CLAUSES:
                call = self._word(index - 2)
            inherited = self._surrounding_use(frame)
            compared = at(self.tokens, index - 3).text if self._word(index - 2) == "=" else ""
            if call in SECRET_CLAUSES or is_secret_name(compared):
                inherited = Use.SECRET
            elif self._holds_names(frame, call, index):
                inherited = inherited or Use.STRUCTURE
            self.frames.append(_Frame(call, inherited))
        elif symbol in (")", "]", "}") and len(self.frames) > 1:
            self.frames.pop()
        elif symbol == ",":
            frame.argument += 1

    def _holds_names(self, frame: _Frame, call: str, index: int) -> bool:
        """Recognise a list of pivoted values, which become column names, or of a reader's paths."""
        if call == "IN":
            return frame.call == "PIVOT" or (frame.clause == "ON" and "PIVOT" in self.words)
        if self._word(index) != "[":
            return False
        is_first_argument = frame.call in FILE_READERS and frame.argument == 0
        return is_first_argument or self._word(index - 2) in _PATH_OPTIONS

    def _pass_word(self, index: int) -> None:
        token, frame, before = self.tokens[index], self.frames[-1], self._word(index - 1)
        word = token.word
        if before == "BY" and self._word(index - 2) == "IDENTIFIED":
            if word not in ("PASSWORD", "RANDOM", "VALUES"):
                token.use = Use.SECRET
        elif (before == "REPLACE" and frame.clause == "IDENTIFIED") or (
            before == "PASSWORD" and token.kind is Kind.NAME and self.verb != "SELECT"
        ):
            token.use = Use.SECRET
        elif word in ("CASE", "END"):
            frame.open_cases = max(frame.open_cases + (1 if word == "CASE" else -1), 0)
        elif before != "." and (clause := self._clause_opened(index)):
            frame.clause = clause
            if clause == "VALUES":
                self.row_lists.append(index + 1)

    def _clause_opened(self, index: int) -> str | None:
        frame = self.frames[-1]
        before, word, after = self._word(index - 1), self._word(index), self._word(index + 1)
        follows_operand = ends_operand(at(self.tokens, index - 1))
        if word == "VALUES" or (word == "VALUE" and after == "(" and "INSERT" in self.words):
            bounds_a_partition = before == "FOR" or after in ("LESS", "IN")
            is_function = frame.clause == "SET" and not follows_operand
            return None if bounds_a_partition or is_function or not self.writes else "VALUES"
        if word == "SELECT" and self._selects_written_values(index):
            return "CONSTANTS"
        if word == "SET":
            return "SET" if index > self.modifies_from and before != "CHARACTER" else None
        if word == "UPDATE" and before == "KEY":
            return "SET"
        if word == "IDENTIFIED" or (word == "PASSWORD" and before == "SET" and index == 1):
            return "IDENTIFIED"
        if word == "WHEN":
            return word if after in ("MATCHED", "NOT") and not frame.open_cases else None
        if word not in _CLAUSES or (before, word) == ("DISTINCT", "FROM"):
            return None
        # Within SET, a column may well be called `output` or `offset`.
        return word if frame.clause != "SET" or follows_operand or before == "*" else None

    def _selects_written_values(self, index: int) -> bool:
        """Recognise a SELECT that reads no table and gives rows to write, as VALUES would."""
        is_source = len(self.frames) <= _MAX_ROWS_DEPTH and all(
            frame.clause in _BEFORE_ROWS for frame in self.frames[:-1]
        )
        if index < self.modifies_from or not is_source or self.frames[-1].call == "AS":
            return False
        for position, word in outermost(self.tokens, index + 1):
            if word in (")", "SELECT"):
                break
            if word == "FROM" and self._word(position - 1) != "DISTINCT":
                return self._word(position + 1) == "DUAL"
        # In Hive, one FROM at the start serves every INSERT.
        return self.verb != "FROM"

    def _surrounding_use(self, frame: _Frame) -> Use | None:
        if frame.argument >= SECRET_ARGUMENTS.get(frame.call, frame.argument + 1):
            return Use.SECRET
        if frame.inherited is None and frame.clause in self.writing_clauses:
            return Use.WRITTEN
        return frame.inherited

    def _use(self, index: int) -> Use:
        token, frame = self.tokens[index], self.frames[-1]
        surrounding = self._surrounding_use(frame)
        if token.kind is Kind.NUMBER and self._is_structural_number(index):
            return Use.STRUCTURE
        if surrounding is Use.SECRET or self._is_secret(index):
            return Use.SECRET
        if token.kind is Kind.STRING:
            if surrounding is None and self._is_body(index):
                return Use.BODY
            is_alias = frame.clause == "CONSTANTS" and self._word(index - 1) == "AS"
            is_name = surrounding is None and self._is_name(index)
            if is_alias or is_name or self._names_data(index):
                return Use.STRUCTURE
        if token.kind is Kind.BIND and surrounding is Use.STRUCTURE:
            return Use.PARAMETER
        return surrounding or Use.PARAMETER

    def _is_secret(self, index: int) -> bool:
        before = self._word(index - 1)
        if self.frames[-1].clause == "IDENTIFIED" and before in ("BY", "AS", "=", "REPLACE"):
            return True
        if self.frames[-1].clause == "USING" and "IDENTIFIED" in self.words:
            return True
        name = at(self.tokens, index - 2 if before in _ASSIGNING else index - 1)
        if self.tokens[index].kind is Kind.NUMBER:
            return name.word.endswith("PASSWORD")
        return self.defines_secret or (name.slot < 0 and is_secret_name(name.text))

    def _is_structural_number(self, index: int) -> bool:
        frame = self.frames[-1]
        before, after = self._word(index - 1), at(self.tokens, index + 1)
        if frame.call in _SIZED_TYPES:
            return before in ("(", ",") and after.word in (")", ",", "BYTE", "CHAR")
        lists_ordinals = frame.clause in ("ORDER", "GROUP", "SORT", "CLUSTER") or (
            frame.call in ("ON", "ROLLUP", "CUBE") and frame.inherited is None
        )
        ends_item = after.word in _AFTER_AN_ORDINAL or not after.text
        return lists_ordinals and before in ("BY", ",", "(") and ends_item

    def _is_body(self, index: int) -> bool:
        before = self._word(index - 1)
        if before in _BEFORE_A_BODY or self.frames[-1].call in _BODY_CALLS:
            return True
        if self.verb == "PREPARE":
            return before == "FROM"
        defines_routine = not self.words.isdisjoint(_ROUTINES) and len(self.frames) == 1
        return defines_routine and (before == "AS" or self.verb == "DO")

    def _names_data(self, index: int) -> bool:
        """Recognise a string that stands where a table would."""
        frame, before = self.frames[-1], self._word(index - 1)
        if frame.call in _NAMING_CALLS and frame.argument == 0 and before == "(":
            return True
        in_query = len(self.frames) == 1 or frame.call in ("AS", "FROM", "JOIN", "IN", "COPY", "(")
        if in_query and frame.clause in ("FROM", "JOIN") and before in ("FROM", "JOIN", ","):
            return True
        return before in _BEFORE_A_PATH

    def _is_name(self, index: int) -> bool:
        """Recognise a string that is an alias, a path or the value of an option that holds one."""
        previous = at(self.tokens, index - 1)
        if self.verb in _MOVING_DATA and previous.word in ("TO", "INTO"):
            return True
        if self.verb in ("CREATE", "EXPORT", "LOAD", "SET", "ALTER"):
            option = self._word(index - 2) if previous.word in _ASSIGNING else previous.word
            if option in _PATH_OPTIONS and self.frames[-1].clause in ("", "FROM"):
                return True
        if "SP_RENAME" in self.words or (self.verb == "SET" and "SEARCH_PATH" in self.words):
            return True
        return previous.word == "AS" or (
            self.frames[-1].clause == "SELECT"
            and self._word(index + 1) in (",", "FROM")
            and ends_operand(previous)
            and previous.word not in _TYPED_STRINGS
            and previous.kind is not Kind.STRING
        )

    def _mark_unquoted_setting(self) -> None:
        """Mark the value of Spark's `SET some.secret.key = value`, which has no quotes."""
        if self.verb != "SET" or "=" not in self.words:
            return
        equals = next(index for index, token in enumerate(self.tokens) if token.word == "=")
        name = "".join(token.text for token in self.tokens[1:equals])
        if "." in name and is_secret_name(name):
            for position, token in enumerate(self.tokens[equals + 1 :]):
                token.use, token.dropped = Use.SECRET, position > 0


def _collapse_rows(tokens: Sequence[Token], start: int) -> int:
    """Drop each row of a list that is an earlier one with other values. Give the list's end."""
    seen: set[tuple[str, ...]] = set()
    while at(tokens, opening := start + (at(tokens, start).word == "ROW")).word == "(":
        end = closing(tokens, opening)
        row = tokens[opening : end + 1]
        _mark_constants(row)
        pattern = tuple(_pattern(token) for token in row if not token.dropped)
        truncated = end == len(tokens)
        if pattern in seen or (seen and truncated):
            for token in tokens[start - 1 : end + 1]:
                token.dropped = True
        seen.add(pattern)
        if at(tokens, end + 1).word != ",":
            return end
        start = end + 2
    return start


def _mark_constants(row: Sequence[Token]) -> None:
    """Mark signs, NULLs and truth values, which are as much the row's data as its literals."""
    for index, token in enumerate(row):
        if token.word in _CONSTANTS and row[index - 1].word in _BEFORE_A_CELL:
            token.use = Use.WRITTEN
        elif token.word in ("-", "+") and not ends_operand(row[index - 1]):
            number = at(row, index + 1)
            if number.kind is Kind.NUMBER:
                token.use, number.dropped = Use.WRITTEN, True


def _pattern(token: Token) -> str:
    is_value = token.kind in VALUES or token.use is Use.WRITTEN or token.word == "DEFAULT"
    return "" if is_value else token.word or token.text
