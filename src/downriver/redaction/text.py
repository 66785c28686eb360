"""Redacts names, commands, and text of no known kind."""

import re

from downriver.redaction.hashing import Hasher
from downriver.redaction.personal import replace_personal_values
from downriver.redaction.secrets import REMOVED, without_secrets, without_tokens

# Database errors quote the rows that they refuse, and the statements that held them.
_ROWS = re.compile(
    r"(Failing row contains |\bKey \([^()\n]*\)=|Duplicate entry |\[parameters: |Original Line: )"
    r"[^\n]+?(?= is not present| already exists| for key |\n|\Z)"
    r"|(\bINSERT\s+INTO\s[^;]{1,2000}?\bVALUES\s*)(?=\((?!'<redacted>'))[^\n]+",
    re.IGNORECASE,
)
_MAY_HOLD_ROWS = re.compile(r"failing|key \(|duplicate|\[parameters|original line|insert")
_COMMAND_WORD = re.compile(r"""[^\s,'"\[\]()]+""")
_PROGRAM = re.compile(r"(?:[a-z][a-z_.-]{0,40}[\d.]{0,5})?")
FLAG = re.compile(r"--[a-z][a-z-]{1,30}(?:=|\Z)|-[A-Za-z]")
_ADDRESS = re.compile(r"://|[?;]|jdbc:")
# A workspace names its users' folders after their addresses, and those name code, not data.
_HOME_FOLDERS = ("Users", "Repos", "home")
_ENDING = re.compile(r"(?:\.(?:csv|tsv|txt|json|jsonl|parquet|avro|orc|xlsx|pdf|xml|gz|zst|zip))*$")


def redact_text(text: str, hasher: Hasher | None = None) -> str:
    """Remove secrets and quoted rows from a text, and hash its personal values.

    With no `hasher`, for a message that is only shown, those are removed too.

    >>> redact_text("no mail to ada@example.com, with token=abc123")
    'no mail to ***, with token=***'
    """
    text = without_secrets(text)
    if _MAY_HOLD_ROWS.search(text.lower()):
        text = _ROWS.sub(lambda found: (found[1] or found[2]) + REMOVED, text)
    if hasher is None:
        return replace_personal_values(text, lambda _: REMOVED)
    return replace_personal_values(hasher.keyed(text), hasher.text)


def redact_command(command: str) -> str:
    """Keep a command's program and flags. Any argument may be a password, so none is hashed.

    >>> redact_command("['/usr/bin/mysql', '-u', 'etl', '-pabc', '--ssl']")
    'mysql -u *** -p*** --ssl'
    """
    program, *arguments = _COMMAND_WORD.findall(without_secrets(command)) or [""]
    program = program.rpartition("/")[2]
    words = [program if _PROGRAM.fullmatch(program) else REMOVED]
    for argument in arguments:
        flag = FLAG.match(argument)
        shown = flag[0] + REMOVED * (flag[0] != argument) if flag else REMOVED
        if shown != REMOVED or words[-1] != REMOVED:
            words.append(shown)
    return " ".join(words)


def redact_name(name: str, hasher: Hasher) -> str:
    """Remove any login from a dataset's or job's name, and hash personal values in its path.

    Little else may go, since `price[token=A]` must stay apart from `price[token=B]`.
    """
    if ("=" in name or "@" in name) and _ADDRESS.search(name):
        name = without_secrets(name)
    name = hasher.keyed(without_tokens(name))
    if "/" not in name or not ("@" in name or "=" in name or "%40" in name):
        return name
    scheme, slashes, rest = name.rpartition("://")
    first, *folders = rest.split("/")
    redacted = [
        folder if parent in _HOME_FOLDERS else _redact_folder(folder, hasher)
        for parent, folder in zip([first, *folders], folders, strict=False)
    ]
    return scheme + slashes + "/".join([first, *redacted])


def redact_column_or_path(name: str, hasher: Hasher) -> str:
    """Redact a path, or the name of a column or key, which a pivot takes from data."""
    name = redact_name(name, hasher)
    return name if "/" in name else replace_personal_values(name, hasher.text)


def _redact_folder(folder: str, hasher: Hasher) -> str:
    stem = _ENDING.sub("", folder)
    return replace_personal_values(stem, hasher.text) + folder[len(stem) :]
