"""The sandbox as a dbt project needs it: what is unknown there, and what may vary by run."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jinja2 import Template, TemplateSyntaxError, Undefined, nodes
from jinja2.utils import missing

from downriver.model.names import id_of
from downriver.sources.dbt.uncompiled.builtins import (
    Relation,
)
from downriver.sources.jinja_sandbox import JinjaSandbox, Unknown

# What differs from run to run, but is a plain value that hides no SQL.
PLAIN_VALUE = re.compile(
    r"\(*(?:run_started_at|invocation_id|modules\.(?:datetime|pytz)|env_var)\b"
)
LIST_COLUMNS = "adapter.get_columns_in_relation"
SEARCH = re.compile(rf"({re.escape(LIST_COLUMNS)}\([^()]*\))(?: \| (?:map|list)[^|]*)+ has '.*'")
IS_MISSING = re.compile(r"((?:adapter\.get|load|load_cached)_relation\([^()]*\)) \| none")


class NeedsWarehouse(Exception):  # noqa: N818 (no error)
    """Ends a package's macro that turns on an unknown value."""


class DbtSandbox(JinjaSandbox):
    """Compiles each text once, for both versions of a project, and notes what it leaves unknown."""

    def __init__(self) -> None:
        super().__init__()
        # dbt's relations pass for mappings, which is how macros check their arguments.
        self.tests["mapping"] = self._guarded(
            "mapping", lambda one: isinstance(one, Mapping | Relation)
        )
        self._templates: dict[tuple[str, bool], Template | Exception] = {}

    def start(self) -> None:
        super().start()
        self.calls: set[str] = set()
        """Each call of what is unknown, in full."""
        self.is_guessing = False
        """Whether an unknown value has steered this rendering."""
        self.in_library = False
        self._opaque: set[str] = set()
        self._searched: set[str] = set()

    @property
    def has_more_branches(self) -> bool:
        return bool(self._waiting)

    def template(self, source: str, *, as_value: bool = False) -> Template:
        """Compile a text. With `as_value`, one that is a lone expression exports it as `value`."""
        if (source, as_value) not in self._templates:
            try:
                tree = self.tree_of(source)
                match tree.body:
                    case [nodes.Output(nodes=[lone])] if as_value:
                        tree.body = [nodes.Assign(nodes.Name("value", "store"), lone, lineno=1)]
                self._templates[source, as_value] = self.template_of(tree)
            except Exception as error:  # Deep nesting can trouble Python's compiler too.
                self._templates[source, as_value] = error
        if isinstance(found := self._templates[source, as_value], Exception):
            raise found.with_traceback(None)
        return found

    def syntax_error(self, source: str) -> TemplateSyntaxError | None:
        with suppress(Exception):  # Any other fault may be the sandbox's own.
            try:
                self.template(source)
            except TemplateSyntaxError as error:
                return error
        return None

    def branch_on(self, value: Unknown, *, is_loop: bool) -> None:
        if not is_loop and self._list_searched(repr(value)):
            return
        if self.in_library:
            raise NeedsWarehouse
        self.is_guessing = True
        super().branch_on(value, is_loop=is_loop)

    def unknown_columns(self, relation: Any, *, is_opaque: bool) -> Any:
        columns = self.call_unknown(LIST_COLUMNS, relation)
        self._opaque |= {repr(columns)} if is_opaque else set()
        return columns

    def _list_searched(self, condition: str) -> str | None:
        search = SEARCH.fullmatch(condition)
        return search[1] if search and search[1] in self._opaque else None

    def assume(self, condition: str) -> bool:
        """Take a table to exist and to have all the columns that are looked for, and then not."""
        if missing := IS_MISSING.fullmatch(condition):
            return not super().assume(missing[1])
        if columns := self._list_searched(condition):
            self._searched.add(columns)
            condition = f"{columns} has each column"
        return super().assume(condition)

    def forget_searched(self, sql: str) -> None:
        """Count as rendered the lists of columns that were only searched, if no other is left."""
        lists = {call for call in self.calls if call.startswith(LIST_COLUMNS)}
        if lists <= self._searched and LIST_COLUMNS not in sql:
            self.calls -= lists
            self.unexpanded.discard(f"the macro {LIST_COLUMNS}")

    def placeholder(self, text: str) -> str:
        """Keep the words alone, so that it can stand in quotes, and a digest for what is lost."""
        words = " ".join(re.sub(r"\\[nt]|[^\w.,()=]", " ", text.replace("'", "")).split())
        return words if words == text.replace("'", "") else f"{words} {id_of(text)[:8]}"

    def call_unknown(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = super().call_unknown(name, *args, **kwargs)
        if not PLAIN_VALUE.match(name):
            self.unexpanded.add(f"the macro {name.lstrip('(').partition('(')[0]}")
            self.calls.add(repr(result))
        return result

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Undefined) and obj._undefined_obj is missing and obj._undefined_name:
            # It may be a package that is not installed.
            obj = Unknown(obj._undefined_name, self)
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, Undefined) and function._undefined_obj is missing:
            function = context.parent.undefined_macro(function._undefined_name)
        return super().call(context, function, *args, **kwargs)


class Setting(str):
    """Text that another run may set otherwise, so that a test of it is rendered both ways."""

    _name: str
    _sandbox: DbtSandbox

    @classmethod
    def of(cls, name: str, usual: str, sandbox: DbtSandbox) -> "Setting":
        setting = cls(usual)
        setting._name, setting._sandbox = name, sandbox
        return setting

    def __eq__(self, other: object) -> bool:
        if type(other) is not str or other == "":
            return str(self) == other
        self._sandbox.is_guessing |= not self
        if str(self) == other:
            return self._sandbox.assume(f"{self._name} == {other!r}")
        return not self._sandbox.assume(f"{self._name} != {other!r}")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
