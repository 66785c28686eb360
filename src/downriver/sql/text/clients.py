"""Remove a command-line client's own commands and inline rows from a script, keeping its lines."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from io import StringIO

_SQL_RESUMES = (
    r"\s*+(?:--|/\*|(?:alter|analyze|begin|commit|copy|create|delete|drop|insert|merge|select|set"
    r"|truncate|update|use|with)(?![^ ;\r\n])(?![^\n]*\t))"
)
_COPY_DATA = re.compile(
    r"((?:^|;)[ \t]*+\\?copy\s(?:(?!^copy\s)[^;]){1,30000}?"
    r"\sfrom\s++stdin\b[^;]{0,500}+;[ \t\r]*+\n)"
    rf"(?:(.*?^\\\.(?=\r?$))|(?!\s*+\Z|{_SQL_RESUMES})(.*))",
    re.I | re.M | re.S,
)
_COPY_START = re.compile(r"(?:^|;)[ \t]*+(\\?)copy\s", re.I)
_FROM_STDIN = re.compile(r"\bfrom\s++stdin\b", re.I)
_MAX_COPY_LENGTH = 30_000
_FORMAT_DATA = re.compile(
    r"(\A\s*+insert\s++into\s[^;']{1,8000}?\sformat\s++(?:csv|tsv|tab|json)\w*+)()(.*)", re.I | re.S
)

_DELIMITER = re.compile(r"[ \t]*+delimiter[ \t]++(\S++)\s*+\Z", re.I)
# A line of a long string may begin with a backslash too, and then its quotes must stay.
_BACKSLASH_COMMAND = re.compile(
    r"[ \t]*+\\(?:(?:[a-z_]++\+?|\.)(?:[ \t][^']*+)?\s*+\Z|!"
    r"|(?:c|cd|connect|elif|i|if|include\w*|ir|o|out|prompt|p?set|setenv|q?echo|warn)[ \t])"
)
_SENDING = re.compile(r"(?<!\S)\\g(?:exec|set|x)?(?:[ \t]++\w++)?[ \t\r]*+$", re.M)
_CLIENT_COPY = re.compile(
    r"""[ \t]*+\\(copy\s++(?:\(.*\)|[^(]*?(?:\([^()]*+\))?)\s*+\b(?:from|to)\s++)"""
    r"""(?:((?!program\b|p?stdin\b|p?stdout\b|:)[^\s';]++))?(.*?);?[ \t\r]*+$""",
    re.I,
)
_DUMPED_VIEW = re.compile(r"/\*!50001 (VIEW .*)\*/")
_DOT_COMMAND = r"\.[a-z]++(?:\s|\Z)"
_OWN_COMMANDS = {
    "duckdb": _DOT_COMMAND,
    "sqlite": _DOT_COMMAND,
    "mysql": r"(?:(?:no)?warnings?|notee)\s*+\Z|(?:source|tee)[ \t]++[^\s;]++;?\s*+\Z",
    "oracle": r"@|(?:define|exit|prompt|quit|rem|remark|show|spool|whenever)\b"
    r"(?![ \t]*+(?::=|when))"
    r"|set[ \t]++(?:define|echo|feed|head|line|page|scan|serverout|term|timing|trim|verify)",
    "snowflake": r"![a-z]++(?:\s|\Z)",
    "tsql": r":(?:connect|on|out|r|setvar)\s",
}


def without_inline_data(sql: str, *, keep_lines: bool = False) -> str:
    """Remove the rows after `COPY … FROM STDIN;` or `INSERT … FORMAT CSV`."""

    def header(found: re.Match[str]) -> str:
        return found[1] + "\n" * (found[2] or found[3] or "").count("\n") * keep_lines

    lowered = sql.lower()
    if "stdin" in lowered:
        sql = _COPY_DATA.sub(header, sql)
    return _FORMAT_DATA.sub(header, sql) if "format" in lowered else sql


def without_copied_rows(lines: Iterable[str]) -> Iterator[str]:
    """Blank the rows after `COPY … FROM STDIN;` in a text that is too long to hold."""
    lines = iter(lines)
    copy, expects_rows = "", False
    for line in lines:
        if expects_rows and line.strip():
            expects_rows = False
            if not re.match(_SQL_RESUMES, line, re.I):
                yield from _blank_rows(line, lines)
                continue
        start = _COPY_START.search(line)
        if start or copy:
            copy = line if start else (copy + line)[-_MAX_COPY_LENGTH:]
            if line.rstrip().endswith(";") or (start and start[1]):
                copy, expects_rows = "", bool(_FROM_STDIN.search(copy))
        yield line


def plain_script(text: str, dialect: str) -> str:
    text = without_inline_data(text.removeprefix("\ufeff"), keep_lines=True)
    may_address_client = (
        "\\" in text
        or "/*!50001" in text
        or "delimiter" in text.lower()
        or (dialect in _OWN_COMMANDS and _own_command(dialect).search(text))
    )
    return "".join(plain_lines(StringIO(text), dialect)) if may_address_client else text


def plain_lines(lines: Iterable[str], dialect: str) -> Iterator[str]:
    delimiter, is_between_statements = ";", True
    for line in lines:
        if changed := _DELIMITER.match(line):
            delimiter, line = changed[1], "\n"
        elif is_between_statements and _own_command(dialect).match(line):
            line = "\n"
        elif line.startswith("/*!50001"):
            line = _DUMPED_VIEW.sub(r"CREATE \1", line)
        elif "\\" in line:
            line = _without_backslash_command(line)
        line = line.replace(delimiter, ";")
        if (code := line.strip()) and not code.startswith(("--", "/*")):
            is_between_statements = code.endswith((";", "*/")) or code.upper() in ("/", "GO")
        yield line


def _blank_rows(row: str, lines: Iterator[str]) -> Iterator[str]:
    while row:
        yield "\n" * row.endswith("\n")
        row = "" if row.rstrip() == "\\." else next(lines, "")


def _without_backslash_command(line: str) -> str:
    r"""Drop a psql command, except that `\copy` becomes a COPY with its path in quotes."""
    if copy := _CLIENT_COPY.match(line[:_MAX_COPY_LENGTH]):
        path = f"'{copy[2]}'" if copy[2] else ""
        return f"{copy[1]}{path}{copy[3]};\n"
    line = _SENDING.sub(";", line)
    return "\n" if _BACKSLASH_COMMAND.match(line) else line


@cache
def _own_command(dialect: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{_OWN_COMMANDS.get(dialect, '(?!)')})", re.I | re.M)
