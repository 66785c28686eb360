"""Redacts an error's message, which may quote any value that the failing program held.

The message is read a word at a time. What explains the error stays: prose, the names of tables,
columns, classes and files, error codes, and counts. Anything else becomes a hash.
"""

import ipaddress
import re
from contextlib import suppress

from downriver.redaction.hashing import HASH, Hasher
from downriver.redaction.parameters import DATE_WITHIN, Holds, is_plain, read_place
from downriver.redaction.personal import NAME_PART, is_common_word
from downriver.redaction.secrets import REMOVED
from downriver.redaction.text import FLAG, redact_command, redact_text

MAX_LENGTH = 100_000
MAX_PASSES = 4
MAX_NESTING = 3
MAX_WORD_LENGTH = 20
CONTEXT_LENGTH = 40

# As Python's subprocess module reports it. A long one may have been cut short.
_COMMAND = re.compile(
    r"(?<=\bCommand ')(.+?)(?=' (?:returned non-zero|timed out|died with)|\Z)", re.S
)
# pandas puts the whole statement before the cause.
_STATEMENT = re.compile(r"(?<=Execution failed on sql ').+?(?=': [(A-Za-z]|\Z)", re.S)
_TABLE_ROW = re.compile(r"^[ \t]*+(?:[|│┆].*|\S++(?: \S++)*+(?: {2,}+|\t)[^\s^].*)$", re.M)

_PIECE = re.compile(
    r"""(?<!\w)(?P<prefix>[bruNE]?\\?)(?P<quote>['"`])(?P<quoted>"""
    r"""(?:\\(?!(?P=quote)(?!\w)).|(?P=quote){2}|(?P=quote)(?=\w)|(?!\\?(?P=quote)).){0,2000}+"""
    r"""(?=\\?(?P=quote))|[^\n]*+)(?P<close>\\?(?P=quote))?"""
    r"""|(?:(?<![\w)\]])|(?<=\.date)|(?<=\.datetime))"""
    r"""[(\[](?P<row>[^()\[\]'"`\n,]{0,200}+,[^()\[\]'"`\n]{0,2000}+)(?=[)\]])"""
    r"""|(?P<bare>(?:[^\s'"`()\[\]{}<>]|(?<=\w)'(?=\w))++)""",
    re.S,
)
_OBJECTS = (
    "attribute|argument|bindings|bucket|col|column|constraint|database|dataset|directory|dtype"
    "|field|file|following|for key|function|host|identifier|index|mean|method|model|module"
    "|module named|node named|object|property|relation|role|schema|server at|table|type|view"
    "|with name"
)
_BEFORE_A_NAME = re.compile(rf"\b(?:{_OBJECTS})(?:s|\(s\))?[:?=]? ?[(\[{{]*\Z", re.I)
_BEFORE_A_KEY = re.compile(
    r"""(?:KeyError: |NotFoundError: |near |(?:found|missing): (?=\[))["(\[]*\Z"""
)
_BEFORE_A_VALUE = re.compile(r"""(?:['"]: ?|= ?)\Z""")
_CAPITALISED = re.compile(r"(?<![A-Za-z])[A-Z][a-z]+(?![A-Za-z])")
_AFTER_A_NAME = re.compile(r"\]? (?:object|is not defined|not in index|not found in axis)")
_BETWEEN_NAMES = re.compile(r", ?|\.| and | or ")
_NAME = re.compile(r"[^\W\d][\w$.:-]{0,127}(?: \w{1,30}){0,3}")
_KEY = re.compile(r"[a-z_][a-z_]*\d{0,2}|[A-Z]+_[A-Z_]+|[A-Za-z][a-z]+(?:[A-Z][A-Za-z]+)")

_COUNTED = re.compile(
    r"(?:\b(?:code|column|errno|error|expected|found|got|length|line|number of \w+|offset|port"
    r"|position|row|saw|size|sqlstate|status|than)s?\W{1,3})\Z",
    re.I,
)
_UNIT = re.compile(r" (?:[kmgt]i?b|byte|column|file|ms|record|result|row|second)s?\b", re.I)
_ERROR_CODE = re.compile(
    r"[A-Z]{2,4}-\d{3,5}|\d\d[A-Z]\d\d|\d{1,2}(?:\.\d{1,2}){2}|\d+(?:st|nd|rd|th)"
    r"|\d{1,4}:\d{1,3}"
)
_NUMBER = re.compile(r"[-+$]?\d[\d,]*(?:\.\d+)?%?")
_CODE = re.compile(r"[\w$.]{0,200}?(?:_|::|\.\w+\.|\.(?:py|java|scala|sql|csv|parquet)\b)[\w$.:-]*")
_CLASS = re.compile(r"\w+(?:Error|Exception|Warning|Violation)")
_RANDOM = re.compile(r"\d{5}|\d[A-Za-z]+\d+[A-Za-z]|[a-z][A-Z]{2,}[a-z][A-Z\d]|[a-z]{21}")
_LAST_WORD = re.compile(r"(\w+)(?: is| was|['\"])?[ :=#(\[]{1,3}\Z")
_REDACTED = re.compile(rf"{HASH.pattern}|\*\*\*|<redacted>")


def redact_error(message: str, hasher: Hasher) -> str:
    """Hash the values that a message quotes, and remove its secrets.

    >>> redact_error('column "age" cannot hold "Ada" at line 3', Hasher(b"key"))
    'column "age" cannot hold "#698903455179363" at line 3'
    """
    # A hash can take away the word that vouched for a name beside it, so go on until none does.
    for _ in range(MAX_PASSES):
        text = _COMMAND.sub(lambda found: redact_command(found[0]), _shortened(message))
        text = redact_text(_STATEMENT.sub(REMOVED, text), hasher)
        text = _TABLE_ROW.sub(lambda row: _unless_prose(row[0], hasher), text)
        if (text := _redact(text, hasher, 0)) == message:
            break
        message = text
    return message


def _shortened(message: str) -> str:
    """Keep both ends of a very long message, since Java puts the cause first and Python last."""
    if len(message) <= MAX_LENGTH:
        return message
    kept = MAX_LENGTH // 10
    return "\n".join([message[:kept], "…", message[-kept:].partition("\n")[2]])


def _redact(message: str, hasher: Hasher, depth: int) -> str:
    name_ended = -CONTEXT_LENGTH

    def redacted(piece: re.Match[str]) -> str:
        nonlocal name_ended
        before = message[max(piece.start() - CONTEXT_LENGTH, 0) : piece.start()]
        after = message[piece.end() : piece.end() + CONTEXT_LENGTH]
        if piece["bare"]:
            return _bare(piece["bare"], before, after, hasher)
        if row := piece["row"]:
            return piece[0][0] + _row(row, before, hasher, depth)
        text = piece["quoted"]
        is_listed = _BETWEEN_NAMES.fullmatch(message, name_ended, piece.start()) and name_ended > 0
        if _is_name(text, before, after, is_listed=bool(is_listed)):
            name_ended = piece.end()
        elif _is_path(text):
            text = _path(text, hasher)
        elif depth < MAX_NESTING and _is_message(text, before):
            text = _redact(text, hasher, depth + 1)
        elif not _is_harmless(text):
            text = hasher.text(text)
        return piece["prefix"] + piece["quote"] + text + (piece["close"] or "")

    return _PIECE.sub(redacted, message)


def _is_message(quoted: str, before: str) -> bool:
    """Whether quoted text is itself a message, which drivers put within their own."""
    return before.endswith("Command ") or (_is_prose(quoted) and not _BEFORE_A_VALUE.search(before))


def _row(items: str, before: str, hasher: Hasher, depth: int) -> str:
    """Redact a list in brackets, which is taken for a row of data."""
    if all(map(_is_harmless, re.split(r"[,\s]+", items))):
        return items
    is_kept = _is_prose(items) or _BEFORE_A_NAME.search(before) or before.endswith("Key ")
    return _redact(items, hasher, depth) if is_kept else hasher.text(items)


def _is_name(quoted: str, before: str, after: str, *, is_listed: bool) -> bool:
    """Whether quoted text is the name of a table, a column or the like."""
    if _looks_like_data(quoted):
        return False
    if after.startswith(": ") and before.endswith(("{", ", ")) and "_" in quoted:
        return bool(_KEY.fullmatch(quoted))
    if _BEFORE_A_NAME.search(before) or _AFTER_A_NAME.match(after):
        return bool(_NAME.fullmatch(quoted)) or _is_private_address(quoted)
    is_key = _KEY.fullmatch(quoted) or all(map(is_common_word, quoted.split()))
    return bool((is_listed or _BEFORE_A_KEY.search(before)) and is_key)


def _looks_like_data(name: str) -> bool:
    """Whether a name may be a value: unquoted SQL makes one a column, and files bear them."""
    if _RANDOM.search(DATE_WITHIN.sub("", _REDACTED.sub("", name))):
        return True
    return not all(map(is_common_word, _CAPITALISED.findall(name)))


def _is_harmless(text: str) -> bool:
    """True of punctuation, a type or keyword, a tiny number, or what is redacted already."""
    if len(text) <= 2 and not text.isalpha():
        return True
    return bool(_REDACTED.fullmatch(text)) or is_common_word(re.sub(r"\d{1,2}\Z", "", text))


def _is_prose(text: str) -> bool:
    unquoted = re.sub(r"""(?<!\w)(['"`]).{0,200}?\1""", "", text)
    words = [word for word in unquoted.split() if not _REDACTED.search(word)]
    common = sum(is_common_word(word.strip(".,:;?")) for word in words)
    return common >= 2 and common * 2 > len(words) and any(map(str.islower, words))


def _unless_prose(line: str, hasher: Hasher) -> str:
    """Hash a line that is in columns, as a row of a printed table is."""
    return line if _is_prose(line) or re.match(r"\s*[A-Z]+: ", line) else hasher.text(line)


def _bare(token: str, before: str, after: str, hasher: Hasher) -> str:
    word = token.rstrip(".,:;!?")
    name, equals, value = word.partition("=")
    if equals and re.fullmatch(r"[\w.-]{1,60}", name) and not _RANDOM.search(name):
        redacted = name + equals + _bare(value, name + equals, after, hasher)
    elif _is_path(word):
        redacted = _path(word, hasher)
    else:
        redacted = word if _explains(word, before, after) else hasher.text(word)
    return redacted + token[len(word) :]


def _explains(word: str, before: str, after: str) -> bool:
    """Whether a word outside quotes belongs to the explanation."""
    rest = _REDACTED.sub("", word)
    if not any(map(str.isalnum, rest)) or is_common_word(rest) or FLAG.fullmatch(rest):
        return True
    previous = _LAST_WORD.search(before)
    place = previous[1] if previous else ""
    if _CLASS.fullmatch(word) or _ERROR_CODE.fullmatch(word) or place == "SQLSTATE":
        return True
    if _NUMBER.fullmatch(word):
        is_code = bool(re.match(r" \(\w{5}\):|\):", after)) and len(word) <= 6
        is_count = len(word.partition(".")[0]) <= 11 and bool(
            _COUNTED.search(before) or _UNIT.match(after)
        )
        return is_code or is_count or is_plain(word, f"{place} = ?")
    if word[0].isdigit():
        return is_plain(word, place) or _is_private_address(word)
    if _RANDOM.search(DATE_WITHIN.sub("", rest)):
        return False
    if (_BEFORE_A_NAME.search(before) or before.endswith("Key (")) and _KEY.fullmatch(word):
        return True
    is_value = place.lower() in ("value", "values") or read_place(place).holds >= Holds.IDENTIFIERS
    if _CODE.fullmatch(word):
        is_file = word.endswith((".csv", ".parquet")) and _looks_like_data(word)
        return not (is_value or is_file)
    stands_alone = before.endswith(": ") and after[:1] in "\n" and not _CLASS.fullmatch(place)
    parts = re.split(r"[-.:/]", rest.lstrip("-"))
    return all(_is_word(part, is_value or stands_alone) for part in parts)


def _is_word(word: str, is_value: bool) -> bool:
    """Whether a word is prose. An unknown one must be in lower case, and no value."""
    stem = word.rstrip("0123456789")
    if stem != word:
        return len(word) - len(stem) <= 4 and (len(stem) <= 1 or is_common_word(stem))
    if is_common_word(word) or (word.isascii() and word.isalpha() and _has_common_humps(word)):
        return True
    is_ordinary = word.replace("'", "").isalpha() and (
        word.islower() or (word.isupper() and len(word) <= 3)
    )
    return not word or (is_ordinary and len(word) <= MAX_WORD_LENGTH and not is_value)


def _has_common_humps(word: str) -> bool:
    return all(map(is_common_word, NAME_PART.findall(word)))


def _is_path(text: str) -> bool:
    return bool(
        re.match(r"(?:[\w+:]+://|\.{0,2}/|~/|[\w.-]+/[\w./=#-]*(?:\.[a-z]{2,7}|#\d+)\Z)\S*\Z", text)
    )


def _path(path: str, hasher: Hasher) -> str:
    """Redact a file or URL: its query, and the parts that look like data."""
    path, mark, query = path.partition("?")
    parts = [hasher.text(part) if _looks_like_data(part) else part for part in path.split("/")]
    return "/".join(parts) + mark + (query and hasher.text(query))


def _is_private_address(text: str) -> bool:
    """Whether an address is a server's, and may stay. A public one may be a person's."""
    with suppress(ValueError):
        return ipaddress.ip_address(re.sub(r"(?<=\d):\d+\Z", "", text)).is_private
    return False
