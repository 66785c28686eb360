"""Recognises secrets, by the name that they are given and by their form within a text."""

import re
from functools import lru_cache, partial

REMOVED = "***"
MAX_CACHED_LENGTH = 400

_PASSWORD = (
    r"pass(?:word|wd|phrase|code)s?(?:_?hash)?|(?<![a-z])pwd?|(?:(?<=[_.-])|(?<=db))pass|(?<=db)pwd"
)
_KEY = (
    r"(?:access|account|api|app|auth|client|encryption|licen[cs]e|master|private|sas|secret|shared"
    r"|signing|ssh|symmetric)[-_. ]?key(?:[-_.]?id)?|aws_key_id|keyfile_dict|jaas\.config"
    r"|auth\.user\.info"
)
# These are also words of ordinary prose.
_OTHER = r"secrets?|token|credentials?|authorization|cookie|signature"
_QUALIFIER = r"(?:\d|[-_.]?(?:value|json|base64|dict|content|string|prod|dev|test|staging))?"
_NAME = rf"(?:{_PASSWORD}|{_KEY}|{_OTHER}){_QUALIFIER}"

# In running text the last few say too little, as in dbt's `PASS=12`.
_SECRET_NAME = re.compile(
    rf"(?:{_NAME}|(?<!^old)pwd|key_id|connection_?string|(?<![a-z])(?:auth|pass))['\"`\]]?\Z"
    r"|account\.key\.|\.(?:sas|secret)\.|(?:executor|appMaster|driver)Env\.",
    re.IGNORECASE,
)

_QUOTED = r"""[rbfu]{0,2}(?:'(?:[^'\\]|\\.|'')*+'?|"(?:[^"\\]|\\.)*+"?)|\\"[^"]*+"|\{[^{}]*+\}"""
# It ends where the next setting begins, since a password may hold any punctuation.
_BARE = r"""(?:[^\s;&,'")\]}]|[;&,)\]}](?![\w.-]+ ?[=:]|[\s;&,'")\]}]|\Z))++"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_IS = r"""\\?["']?\]?[ \t]*(?::[ \t]*\w+[ \t]*=|=>|[=:])\s{0,20}+"""
_PROSE = rf"(?:{_OTHER}): (?-i:[A-Za-z]{{1,11}})(?![\w=-])"
# Between the words of a command, also where it is printed as a list.
_THEN = r"""(?:\\?['"], ?|\s+)"""
_FLAG = r"""(?<![^\s'"])"""
_LATER = r"""\b[^\n|;]{0,200}?[\s'"]"""
_TAKES_P = r"mysql\w*|mariadb[\w-]*|sshpass|mongo\w*|sqlcmd|bcp|beeline|7za?|docker\W+login"
_TOKENS = (
    r"(?:AKIA|ASIA)[A-Z\d]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|xox[abeprs]-[\w-]{10,}|AIza[\w-]{35}|ya29\.[\w.-]{20,}|sk-[\w-]{32,}"
    r"|[rs]k_(?:live|test)_\w{16,}|whsec_[\w+/=]{20,}|(?:hf|npm)_[A-Za-z\d]{30,}|pypi-AgE[\w-]{20,}"
    r"|dapi[a-f\d]{32}|drv_[a-f\d]{48}|(?<!-)eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*"
)
TOKEN = re.compile(rf"(?<![A-Za-z\d])(?:{_TOKENS})")
# Each token has one of these, which take a third of the time to search for.
_TOKEN_HINTS = re.compile(
    r"AKIA|ASIA|gh._|_pat_|glpat-|xox|AIza|ya29|sk-|k_live|k_test|whsec|hf_|npm_|pypi-AgE|dapi"
    r"|drv_|eyJ"
)

# Each keeps its first group and loses the rest.
_IN_TEXT = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\bBearer\s+(?=[a-z]*[\d.]\w|\S{20})|\bAuthorization\W{1,6}(?:Basic|Token|Bearer)\s+)"
        r"[\w.~+/=-]{6,}",
        r"(\bCookie: )\w+=[^\n'\"]+",
        rf"((?!{_PROSE})(?:{_NAME}|(?<=[?&;])(?:sig|key)){_IS})"
        rf"(?!Bearer |Basic |Token |=|\?(?!\S)){_VALUE}",
        rf"({_FLAG}--?(?:[\w-]{{0,40}}{_NAME}|auth){_THEN}|_secret_access_key\s+)"
        rf"(?!['\"]?--){_VALUE}",
        rf"((?:\b(?:password|credentials)|_token|_key(?:_id)?)\s+|\(['\"][\w.-]{{0,80}}{_NAME}['\"],\s*)"
        rf"(?=['\"])(?:{_QUOTED})",
        rf"(\bidentified\s+by\s+)(?:{_QUOTED}|(?-i:(?=[a-z]*[A-Z\d]))\w+)",
        rf"(<[\w.-]{{0,40}}{_NAME}>)[^<]+",
        rf"((?:\b(?:sshpass|mongo\w*|beeline|docker\W+login){_LATER}(?-i:-p)"
        rf"|\b(?:sqlcmd|bcp){_LATER}(?-i:-P)|\bredis-cli{_LATER}-a){_THEN}){_VALUE}",
        rf"""(\b(?:{_TAKES_P}){_LATER}-p)(?!ort\b|['"][,\]]|(?-i:(?<=P))\d+\b)"""
        rf"""(?:{_QUOTED}|[^\s'"]+)""",
        rf"""({_FLAG}(?:-u|--user)(?:{_THEN}['"]?)?(?!\d+:)[^\s:'"]{{1,100}}:)[^\s'"]+""",
        r"""(\bjdbc:oracle:\w+:[^\s/@]+/|\bsqlplus\W+(?:(?<=-)\w+\W+)*\w+/)[^\s@'"]+""",
        r"(\w:)[^\s:@]{1,200}(?=@(?:tcp|unix)\()",
        r"(hooks\.slack\.com/services/)[\w/]+",
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*KEY-----|\Z)",
        rf"()(?-i:{TOKEN.pattern})",
    )
)

# Each of those needs one of these, and most text has none.
_HINTS = re.compile(
    r"pass|pw|key|jaas|auth|secret|token|credential|cookie|bearer|sig|identified|-[upa]|jdbc|sqlplus"
    rf"|@|slack|{_TOKEN_HINTS.pattern.lower()}"
)

# The user goes too, so that a namespace is the same whoever connected. A password may hold any
# character, so it runs to the last @. A port followed by a path or options is no password.
_URL_LOGIN = re.compile(
    r"""(?<=://)[^\s/:"'\[]{0,200}:(?!\d{2,5}[/?;,][^\s@/=]{0,200}+[/=])[^\s"]{0,500}@"""
    r"|(?<=https://)(?:gh[pousr]_|glpat-|[\da-f]{32})[\w-]{0,200}@"
)


@lru_cache(maxsize=8_192)
def is_secret_name(name: str) -> bool:
    """Whether a field, column, flag or setting of this name holds a secret."""
    return bool(_SECRET_NAME.search(name[-200:]))


def without_secrets(text: str, mask: str = REMOVED) -> str:
    """Remove the logins from a text's URLs, and mask its passwords, keys and tokens."""
    return (_masked_once if len(text) <= MAX_CACHED_LENGTH else _masked)(text, mask)


def without_tokens(text: str, mask: str = REMOVED) -> str:
    """Mask the tokens that their issuers mark, which no name or code looks like."""
    return TOKEN.sub(mask, text) if _TOKEN_HINTS.search(text) else text


def may_hold_secret(text: str) -> bool:
    """A quick test that spares most text the patterns of `without_secrets`."""
    return not text.isascii() or bool(_HINTS.search(text.lower()))


def without_login(url: str) -> str:
    """Remove a URL's login and options, whatever its password holds."""
    scheme, _, rest = url.partition("://")
    before_options = re.split(r"\?\w+=", rest)[0]
    return f"{scheme}://{before_options.rpartition('@')[2]}"


def _masked(text: str, mask: str) -> str:
    if not may_hold_secret(text):
        return text
    if "@" in text:
        text = _URL_LOGIN.sub("", text)
    for pattern in _IN_TEXT:
        text = pattern.sub(partial(_mask, mask), text)
    return text


def _mask(mask: str, match: re.Match[str]) -> str:
    secret = match[0][len(match[1]) :]
    quote = next((mark for mark in ("'", '"') if secret.lstrip("rbfu").startswith(mark)), "")
    return f"{match[1]}{quote}{mask}{quote}"


_masked_once = lru_cache(maxsize=16_384)(_masked)
