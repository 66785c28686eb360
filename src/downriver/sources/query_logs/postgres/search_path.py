"""Following the schemas in which a connection looks for unqualified names."""

import re
from typing import NamedTuple

_COMMENTS = r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+"
CHANGE = re.compile(
    rf"""{_COMMENTS}(?:
        set\s+(?:session\s+|(?P<local>local\s+))?(?:"?search_path"?\s*(?:to\b|=)|schema\b)(?P<path>.*)
      | select\s+(?:pg_catalog\.)?set_config\(\s*'search_path'\s*,\s*'(?P<config>[^']*)'\s*,
            \s*(?P<config_local>true)?
      | (?P<reset>reset\s+(?:search_path|all)|discard\s+all)\b
      | (?P<end>commit|end|abort|rollback(?!\s+to\b))\b
    )""",
    re.I | re.S | re.X,
)
NAME = re.compile(r""""([^"]*)"|'([^']*)'|([\w$]+)""")
COMMENT = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
NOT_A_USERS_SCHEMA = {"", "$user", "default", "pg_catalog", "pg_temp"}


class SearchPath(NamedTuple):
    """The users' schemas in the path, or none for the server's default."""

    session: tuple[str, ...] = ()
    transaction: tuple[str, ...] = ()

    @property
    def schemas(self) -> tuple[str, ...]:
        return self.transaction or self.session

    def after(self, sql: str) -> "SearchPath":
        change = CHANGE.match(sql)
        if change is None:
            return self
        if change["end"]:
            return SearchPath(self.session)
        schemas = _schemas(change["path"] or change["config"] or "")
        is_local = change["local"] or change["config_local"]
        return SearchPath(self.session, schemas) if is_local else SearchPath(schemas)


def _schemas(path: str) -> tuple[str, ...]:
    found = NAME.findall(COMMENT.sub(" ", path))
    names = (quoted or text or bare.lower() for quoted, text, bare in found)
    return tuple(dict.fromkeys(name for name in names if name not in NOT_A_USERS_SCHEMA))
