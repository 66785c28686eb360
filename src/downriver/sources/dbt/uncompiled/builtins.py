"""What dbt gives to templates whatever the project: relations, and parts of Python."""

import datetime
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import md5
from typing import Any

from jinja2 import Undefined

from downriver.sources.jinja_sandbox import Exposed, Function, JinjaSandbox, Unknown
from downriver.sources.yaml_values import decode_yaml

YAML_COST = 10
PARTS = ("database", "schema", "identifier")
REPEAT = re.compile(r"[*+{]")
REPEATED_GROUP = re.compile(r"\)[*+{]")


@dataclass(frozen=True, repr=False)
class Relation(Exposed):
    database: str | None
    schema: str | None
    identifier: str | None
    quoting: tuple[str, ...] = ("{}", "{}", "{}")
    """A pattern for each part. A part that is left out has an empty one."""
    is_cte: bool = False
    location: str | None = None
    """What stands in SQL in place of the name."""
    key: str | None = None
    """Of the node whose table it is."""

    def __repr__(self) -> str:
        parts = zip(self.quoting, (self.database, self.schema, self.identifier), strict=True)
        names = (pattern.replace("{}", str(part)) for pattern, part in parts if pattern and part)
        return self.location or ".".join(names)

    def render(self) -> str:
        return repr(self)

    def include(self, **shown: bool) -> "Relation":
        pairs = zip(PARTS, self.quoting, strict=True)
        quoting = tuple(pattern if shown.get(part, True) else "" for part, pattern in pairs)
        return replace(self, quoting=quoting, location=None)

    def incorporate(self, path: dict[str, Any] | None = None, **_: Any) -> "Relation":
        names = {part: name for part, name in (path or {}).items() if part in PARTS}
        return replace(self, location=None, key=None, **names) if names else self

    @property
    def name(self) -> str | None:
        return self.identifier

    table = name

    @property
    def metadata(self) -> dict[str, str]:
        """Tell macros that check their arguments that this is a relation."""
        return {"type": "Relation"}

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata if key == "metadata" else default


class Column(Exposed):
    """A column as `adapter.get_columns_in_relation` gives it. Its type may be unknown."""

    def __init__(self, name: str, quoted: str, type_: Callable[[], Any]) -> None:
        self.name = self.column = name
        self.quoted, self._type = quoted, type_

    def __repr__(self) -> str:
        return self.name

    @property
    def data_type(self) -> Any:
        return self._type()

    dtype = data_type

    def is_string(self) -> Any:
        return self._type().lower().startswith(("text", "varchar", "char", "string"))

    def string_size(self) -> int:
        return int(size[0]) if (size := re.search(r"\d+", str(self._type()))) else 256


class Members(Exposed):
    """An object of dbt's, such as `adapter`. A member that is not given here is unknown."""

    def __init__(self, name: str, sandbox: JinjaSandbox, /, **members: Any) -> None:
        self._name, self._sandbox = name, sandbox
        self._members = {key: exposed(member) for key, member in members.items()}

    def __repr__(self) -> str:
        return self._name

    def __getitem__(self, key: str) -> Any:
        if key in self._members:
            return self._members[key]
        return Unknown(f"{self._name}.{key}", self._sandbox)

    def __iter__(self) -> Any:
        return iter(self._members)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def exposed(value: Any) -> Any:
    is_function = callable(value) and not isinstance(value, Exposed | Undefined)
    return Function(value) if is_function else value


def python_functions(sandbox: JinjaSandbox) -> dict[str, Any]:
    """Give the parts of Python that dbt offers, but for the clock."""

    def members(name: str, **found: Any) -> Members:
        return Members(name, sandbox, **found)

    def known(name: str, function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if Unknown in map(type, (*args, *kwargs.values())):
                return Unknown(f"{name}{args}{kwargs or ''}", sandbox)
            return function(*args, **kwargs)

        return call

    def from_json(string: str, default: Any = None) -> Any:
        with suppress(ValueError):
            return json.loads(string)
        return default

    def from_yaml(value: str, default: Any = None) -> Any:
        sandbox.spend(YAML_COST * len(value))
        with suppress(ValueError):
            return decode_yaml(value, is_typed=True)
        return default

    def to_json(value: Any, default: Any = None, sort_keys: bool = False) -> str:
        return json.dumps(value, sort_keys=sort_keys, default=str)

    def search(name: str, pattern: str, *args: Any, **kwargs: Any) -> Any:
        """Charge for the worst that backtracking can do, which a repeated group makes endless."""
        length = 1 + sum(len(arg) for arg in (*args, *kwargs.values()) if isinstance(arg, str))
        if REPEATED_GROUP.search(pattern) or any(map(callable, (*args, *kwargs.values()))):
            return sandbox.call_unknown(f"modules.re.{name}", pattern, *args, **kwargs)
        choices = 2 ** min(pattern.count("?") + pattern.count("|"), 64)
        sandbox.spend(choices * length ** min(1 + len(REPEAT.findall(pattern)), 64) // 100)
        sandbox.spend(length**2 // 4 if name == "sub" else 0)
        found = getattr(re, name)(pattern, *args, **kwargs)
        if isinstance(found, re.Match):
            return members("match", group=found.group, groups=found.groups)
        return found

    searches = ("findall", "fullmatch", "match", "search", "split", "sub")
    regular = {name: known(name, partial(search, name)) for name in searches}
    flags = {name: int(getattr(re, name)) for name in ("I", "IGNORECASE", "M", "MULTILINE")}
    dates = {name: known(name, getattr(datetime, name)) for name in ("date", "timedelta")}
    functions = {
        "fromjson": from_json,
        "tojson": to_json,
        "fromyaml": from_yaml,
        "local_md5": lambda value: md5(value.encode(), usedforsecurity=False).hexdigest(),
        "zip": lambda *lists, default=None: list(zip(*lists, strict=False)),
        "set": lambda value, default=None: list(dict.fromkeys(value)),
    }
    modules = members(
        "modules",
        re=members("modules.re", escape=re.escape, **regular, **flags),
        datetime=members("modules.datetime", **dates),
    )
    return {name: known(name, function) for name, function in functions.items()} | {
        "modules": modules
    }


def plain(value: Any) -> Any:
    """Turn what a template or YAML gave into what JSON can hold."""
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value if isinstance(value, int | float | None) else str(value)
