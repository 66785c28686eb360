"""Put forms that the parser refuses or misreads into ones that move the same data."""

from collections.abc import Iterator

from downriver.sql.dialects import TSQL_FAMILY
from downriver.sql.text.tokens import NAMES, Kind, Step, at, closing, outermost, position_of, words

Edits = Iterator[tuple[int, str]]

ORIGINAL = "\0"
"""In a rewording, stands for the token that it replaces."""

_MODIFYING = words("DELETE INSERT MERGE REPLACE UPDATE")
_PRIORITIES = words("DELAYED HIGH_PRIORITY LOW_PRIORITY QUICK")
_LOCK_HINTS = words("HOLDLOCK PAGLOCK ROWLOCK SERIALIZABLE TABLOCK TABLOCKX UPDLOCK XLOCK")
_XML_METHODS = words("EXIST QUERY VALUE")
_AFTER_OUTPUT = words("DEFAULT EXEC FROM OPTION SELECT VALUES WHERE")
_PHRASES = {
    ("DEEP", "CLONE"): "CLONE",
    ("INTO", "STRICT"): "INTO",
    ("OVERRIDING", "SYSTEM", "VALUE"): "",
    ("OVERRIDING", "USER", "VALUE"): "",
    ("REMOVE", "DUPLICATES"): "WHEN NOT MATCHED THEN INSERT ROW",
    ("SNAPSHOT", "TABLE"): "TABLE",
    ("WITH", "SCHEMA", "EVOLUTION"): "",
}
_PHRASE_STARTS = frozenset(phrase[0] for phrase in _PHRASES)

_MODIFIERS = words("OR REPLACE TEMP TEMPORARY")
_DISPLAY_PHRASES = words("CASESPECIFIC FORMAT TITLE")
_FILE_OPTIONS = words(
    "BY CHARACTER COLUMNS ENCLOSED ESCAPED FIELDS LINES OPTIONALLY SET STARTING TERMINATED"
)


def rewordings(step: Step, dialect: str) -> dict[int, str]:
    """Give the text to put in place of the tokens at some positions."""
    edits: dict[int, str] = {}
    is_tsql = dialect in TSQL_FAMILY
    for index, token in enumerate(step):
        word = token.word
        if word in _PHRASE_STARTS:
            edits.update(_phrase(step, index))
        elif word in _MODIFYING:
            edits.update(_modifiers(step, index))
        elif word == "RENAME" and step[0].word == "ALTER" and at(step, index + 2).word == "TO":
            edits[index] = "RENAME COLUMN"
        elif word == "LOG" and at(step, index + 1).word == "ERRORS" and step[0].word in _MODIFYING:
            edits.update(_removed(index, len(step)))
        if is_tsql:
            edits.update(_transact(step, index))
    if is_tsql and (into := output_table(step)):
        edits.update(_removed(into.start, into.stop))
    return edits


def output_table(step: Step) -> range:
    """Find the `INTO table (columns)` of T-SQL's OUTPUT clause."""
    if step[0].word not in _MODIFYING and step[0].word != "WITH":
        return range(0)
    has_output = False
    for index, word in outermost(step):
        if word == "INTO" and has_output:
            return range(index, position_of(step, *_AFTER_OUTPUT, start=index))
        has_output = word == "OUTPUT" or (has_output and word not in _AFTER_OUTPUT)
    return range(0)


def dispensable(step: Step, dialect: str) -> frozenset[int]:
    """Find the tokens that say only how data is stored or shown, which lineage can do without."""
    positions = [*_storage_options(step), *_file_options(step), *_copy_options(step)]
    if dialect == "teradata":
        for index, token in enumerate(step[:-3]):
            if token.word == "(" and step[index + 1].word in _DISPLAY_PHRASES:
                positions += range(index, index + 4 if step[index + 3].word == ")" else index)
    return frozenset(positions)


def output_file(step: Step) -> str | None:
    """Give the literal that names the file of an `INTO OUTFILE`."""
    options = _file_options(step)
    return step[options[2]].text if len(options) > 2 else None


def _removed(start: int, end: int) -> Edits:
    return ((index, "") for index in range(start, end))


def _phrase(step: Step, index: int) -> Edits:
    for phrase, replacement in _PHRASES.items():
        if tuple(token.word for token in step[index : index + len(phrase)]) == phrase:
            yield index, replacement
            yield from _removed(index + 1, index + len(phrase))


def _modifiers(step: Step, verb: int) -> Edits:
    """Remove what follows the verb and says only how to go about it."""
    end = verb + 1
    if step[0].word == "MERGE" and (step[verb].word, at(step, end).word) == ("DELETE", "WHERE"):
        if at(step, verb - 1).word != "THEN":
            # Oracle's second condition on the updated rows.
            yield from [(verb, "WHEN MATCHED"), (end, "AND")]
            ends = (i for i in range(end, len(step)) if _starts_insert_branch(step, i))
            yield next(ends, len(step)) - 1, ORIGINAL + " THEN DELETE"
        return
    while at(step, end).word in _PRIORITIES and at(step, end + 1).word != "SET":
        end += 1
    end += at(step, end).word == "IGNORE" and step[verb].word != "INSERT"
    if at(step, end).word == "TOP" and at(step, end + 1).word == "(":
        end = closing(step, end + 1) + 1
        end += at(step, end).word == "PERCENT"
    yield from _removed(verb + 1, end)


def _starts_insert_branch(step: Step, index: int) -> bool:
    return [token.word for token in step[index : index + 3]] == ["WHEN", "NOT", "MATCHED"]


def _transact(step: Step, index: int) -> Edits:
    word, before, after = step[index].word, at(step, index - 1), at(step, index + 1)
    if word == "WITH" and after.word == "(" and at(step, index + 2).word in _LOCK_HINTS:
        yield from _removed(index, closing(step, index + 1) + 1)
    elif word in ("+", "-", "*", "/") and after.word == "=" and before.kind in NAMES:
        owner = at(step, index - 3).text + "." if at(step, index - 2).word == "." else ""
        yield from [(index, f"= {owner}{before.text} {word}"), (index + 1, "")]
    elif word == "." and before.word == ")" and after.word in _XML_METHODS:
        # The parser takes the columns of `(SELECT … FOR XML).value(…)` for parts of a name.
        yield from _removed(index, closing(step, index + 2) + 1)


def _storage_options(step: Step) -> list[int]:
    """Find all of a CREATE TABLE or VIEW but its name, its column list and its query."""
    kind = position_of(step, "TABLE", "VIEW")
    if step[0].word != "CREATE" or kind >= min(len(step), 40):
        return []
    start = kind + 1 + 3 * (at(step, kind + 1).word == "IF")
    while at(step, start + 1).word in (".", "-") or _is_glued(step, start + 1):
        start += 1 if _is_glued(step, start + 1) else 2
    has_columns = at(step, start + 1).word == "("
    start = closing(step, start + 1) + 1 if has_columns else start + 1
    end = next((i for i, _ in outermost(step, start) if _starts_query(step, i)), len(step))
    if end >= len(step) and not has_columns:
        return []
    modifiers = [index for index in range(1, kind) if step[index].word not in _MODIFIERS]
    return [*modifiers, *range(start, end), *_closing_options(step)]


def _closing_options(step: Step) -> range:
    """Find `WITH NO DATA`, `WITH CHECK OPTION` and the like, after the query."""
    for start in range(max(len(step) - 4, 0), len(step)):
        if step[start].word == "WITH" and step[-1].word in ("BINDING", "DATA", "ONLY", "OPTION"):
            return range(start, len(step))
    return range(0)


def _is_glued(step: Step, index: int) -> bool:
    return at(step, index).kind in NAMES and not at(step, index).space


def _starts_query(step: Step, index: int) -> bool:
    following = [token.word for token in step[index : index + 4] if token.word != "("]
    return following[:2] in (["AS", "SELECT"], ["AS", "WITH"], ["AS", "FROM"])


def _file_options(step: Step) -> range:
    """Find MySQL's `INTO OUTFILE 'path' FIELDS TERMINATED BY …`."""
    start = next((i for i, token in enumerate(step) if token.word in ("OUTFILE", "DUMPFILE")), 0)
    if at(step, start - 1).word != "INTO":
        return range(0)
    end = start + 1
    while at(step, end).word in _FILE_OPTIONS or at(step, end).kind is Kind.STRING:
        end += 1 + (step[end].word == "SET")
    return range(start - 1, end)


def _copy_options(step: Step) -> range:
    """Find all that follows the file of a COPY."""
    if step[0].word != "COPY":
        return range(0)
    index = next((i for i, word in outermost(step) if word in ("FROM", "TO")), len(step))
    file = at(step, index + 1)
    is_one_token = file.kind is Kind.STRING or file.word in ("STDIN", "STDOUT")
    return range(index + 2, len(step)) if is_one_token else range(0)
