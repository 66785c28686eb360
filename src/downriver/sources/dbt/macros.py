"""Find, without running anything, the macros that a node's code leads to and what they consult."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from downriver.model.lineage import breadth_first
from downriver.model.names import id_of
from downriver.sources.dbt.formats import Macro
from downriver.sql.text.templates import without_layout

COMMENT = re.compile(r"\{#.*?(?:#\}|\Z)", re.DOTALL)
TAG = re.compile(r"\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)", re.DOTALL)
CONFIG = re.compile(r"\{\{-?\s*config\s*\(.*?(?:\)\s*-?\}\}|\Z)", re.DOTALL)
WORD = re.compile(r"[^\W\d]\w*")
ASSIGNED = re.compile(r"\{%-?\s*(?:set|for)\s+(\w+(?:\s*,\s*\w+)*)")
IF = re.compile(r"\{%-?\s*if\b")
END_IF = re.compile(r"\{%-?\s*endif\b")
CALLED = re.compile(r"\b(\w+)\s*\(")
NAME = re.compile(r"""\bas\s+["`]?(\w+)|(?<!attribute=)['"](\w+)['"]""", re.IGNORECASE)
# An adapter's macros come with those of the adapter that it extends.
BUILT_IN_PACKAGES = {"dbt", "dbt_postgres", "dbt_spark", "dbt_fabric"}
CONSULTS = {
    "variables": r"(?:env_)?var\s*\(",
    "project": r"config\.(?:get|meta_get|require)|graph\s*[.\[]|model\.config",
    "clock": r"run_started_at|invocation_id|modules\.datetime|py_current_timestring",
    "target": r"target\s*(?:\.(?!type\b)|\[)|flags\.|generate_(?:schema|database|alias)_name",
    "state": r"is_incremental|should_full_refresh",
    "rows": r"run_query|load_result",
    "columns": r"get_columns_in_(?:relation|query)|get_column_schema_from_query"
    r"|(?:get|load|load_cached)_relation\b|list_(?:relations|schemas)|check_schema_exists",
}
CONSULTED = re.compile("|".join(rf"\b(?P<{name}>{what})" for name, what in CONSULTS.items()))


class Code:
    """One piece of Jinja."""

    def __init__(self, text: str) -> None:
        self.text = COMMENT.sub("", text)

    @cached_property
    def digest(self) -> str:
        return id_of(without_layout(self.text))

    @cached_property
    def tags(self) -> str:
        """Its Jinja, but for `config()`, whose effect the manifest states."""
        return " ".join(TAG.findall(CONFIG.sub("", self.text)))

    @cached_property
    def consults(self) -> frozenset[str]:
        """The keys of `CONSULTS` that may decide what it compiles to."""
        return frozenset(found.lastgroup or "" for found in CONSULTED.finditer(self.tags))

    @cached_property
    def assigned(self) -> frozenset[str]:
        """The names that it gives values to, by `set` or `for`."""
        return words_of(" ".join(ASSIGNED.findall(self.text)))

    @cached_property
    def incremental_part(self) -> "Code":
        """The tags from a test of `is_incremental()` to the end of its block, or of the code."""
        kept, depth = [], 0
        for tag in TAG.findall(self.text) if "state" in self.consults else ():
            step = bool(IF.match(tag)) - bool(END_IF.match(tag))
            if depth or re.search(CONSULTS["state"], tag):
                kept.append(tag)
                depth = depth + step if depth else 1
        return Code(" ".join(kept))

    @cached_property
    def words(self) -> frozenset[str]:
        return words_of(self.text)

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that it may give to columns: its aliases, and its strings of one word."""
        return frozenset((alias or text).lower() for alias, text in NAME.findall(self.text))


class Macros:
    """A manifest's macros, followed by name: its `depends_on` varies with what dbt last ran."""

    def __init__(self, macros: Mapping[str, Macro], adapter: str) -> None:
        built_in = {*BUILT_IN_PACKAGES, f"dbt_{adapter}"}
        self._code = {key: Code(macro.macro_sql) for key, macro in macros.items()}
        self._built_in = {key for key, macro in macros.items() if macro.package_name in built_in}
        self._named: defaultdict[str, set[str]] = defaultdict(set)
        for key, macro in macros.items():
            name = macro.name or key.rpartition(".")[2]
            materialization = re.sub(
                rf"\A(materialization_.+)_(?:default|{adapter})\Z", r"\1", name
            )
            # `adapter.dispatch('x')` may run `default__x` or `duckdb__x`.
            for alias in (name, name.partition("__")[2], materialization):
                self._named[alias].add(key)
        self._reached: dict[str, set[str]] = {}

    def named(self, names: Iterable[str]) -> list[Code]:
        """List the macros of these names and all that they lead to, other than dbt's own."""
        reached = {key for name in names if name in self._named for key in self._reach(name)}
        return [self._code[key] for key in sorted(reached)]

    def used_by(self, code: Code) -> list[Code]:
        return self.named(set(WORD.findall(code.tags)))

    def consulted_by(self, code: Code) -> frozenset[str]:
        return code.consults.union(*(one.consults for one in self.used_by(code)))

    def _reach(self, name: str) -> set[str]:
        if name not in self._reached:
            self._reached[name] = (
                set(breadth_first(self._named[name], self._called)) - self._built_in
            )
        return self._reached[name]

    def _called(self, keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            # dbt's own variables have such names as a project's macros may.
            pattern = CALLED if key in self._built_in else WORD
            for word in set(pattern.findall(self._code[key].tags)):
                yield from self._named.get(word, ())


def digest_of(code: Iterable[Code]) -> str:
    return id_of(sorted(one.digest for one in code))


def words_of(text: str) -> frozenset[str]:
    return frozenset(WORD.findall(text.lower()))
