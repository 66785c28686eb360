"""The names that dbt gives to a template while it renders one node: `ref`, `var`, macros..."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, Undefined
from jinja2.utils import missing

from downriver.model.builds import INCREMENTAL
from downriver.sources.dbt.uncompiled.blocks import Block
from downriver.sources.dbt.uncompiled.builtins import (
    Column,
    Members,
    Relation,
    exposed,
    plain,
)
from downriver.sources.dbt.uncompiled.sandbox import NeedsWarehouse, Setting
from downriver.sources.dbt.uncompiled.scope import (
    PARENT_ADAPTERS,
    Columns,
    RawNode,
    Reference,
    Scope,
)
from downriver.sources.jinja_sandbox import Exposed, Function, Unknown

RUN_VALUES = """database_schemas dbt_version graph invocation_args_dict invocation_id results
    run_started_at schemas selected_resources thread_id"""


class CompileError(TemplateError):
    """What dbt itself would refuse."""


class _Return(Exception):  # noqa: N818 (no error)
    pass


class Config(Exposed):
    """dbt's `config`: calling it configures the node, and `get` reads the result."""

    def __init__(self, values: Mapping[str, Any], calls: list[dict[str, Any]]) -> None:
        self._values, self._calls = values, calls

    def __call__(self, /, *args: dict[str, Any], **kwargs: Any) -> str:
        self._calls.append(plain(dict(*args, **kwargs)))
        return ""

    def set(self, name: str, value: Any) -> str:
        return self({name: value})

    def get(self, name: str, default: Any = None, validator: Any = None) -> Any:
        return default if self._values.get(name) is None else deepcopy(self._values[name])

    def meta_get(self, name: str, default: Any = None) -> Any:
        return self.get("meta", {}).get(name, default)

    require, meta_require = get, meta_get


class Context(Mapping[str, Any]):
    """One rendering of one node. Without `execute`, it is dbt's first pass, which finds refs."""

    def __init__(self, scope: Scope, node: RawNode, *, execute: bool = False) -> None:
        self._scope, self._sandbox, self._node, self._execute = scope, scope.sandbox, node, execute
        self._package: str = node["package_name"]
        self._names: dict[str, Any] = {}
        self.references: list[Reference] = []
        self.config_calls: list[dict[str, Any]] = []
        self.macros: set[Block] = set()
        self.columns: dict[str, Columns | None] = {}
        """What it was told of the tables that it asked about."""
        self.variables: set[str] = set()
        self.faults: list[tuple[str, str]] = []
        """What dbt would refuse, though rendering goes on: the name at fault, and why."""

    def render(self, source: str) -> str:
        return str(self._sandbox.template(source).make_module(self, shared=True))  # type: ignore[arg-type]

    def value_of(self, source: str) -> Any:
        """Render a setting, which keeps its type if it is one expression."""
        template = self._sandbox.template(source.strip(), as_value=True)
        module = template.make_module(self, shared=True)  # type: ignore[arg-type]
        return self._sandbox.charge(getattr(module, "value", str(module)))

    def call(self, package: str | None, name: str, arguments: dict[str, Any]) -> Any:
        macro = self._in_package(package, name) if package else self.get(name)
        if macro is None or isinstance(macro, Undefined):
            is_here = package is None or package in self._scope.macros
            name = f"{package}.{name}" if package else name
            if is_here:
                self.faults.append((name, f"calls the macro {name}, which does not exist"))
            return self._sandbox.call_unknown(name, **arguments)
        return self._sandbox.charge(macro(**arguments))

    def __getitem__(self, name: str) -> Any:
        if name in self._sandbox.globals:
            return self._sandbox.globals[name]
        if name not in self._names:
            self._names[name] = exposed(self._look_up(name))
        return self._names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def undefined_macro(self, name: str) -> Unknown:
        """Stand in for a macro. dbt and its adapters have hundreds that are not known here."""
        if name in self._scope.former_macros or "." in name:
            self.faults.append((name, f"calls the macro {name}, which does not exist"))
        return Unknown(name, self._sandbox)

    def _look_up(self, name: str) -> Any:
        scope = self._scope
        if macro := scope.macro(name, (self._package, scope.root)):
            return partial(self._run, macro)
        if name in scope.macros:
            return _Package(partial(self._in_package, name))
        if name == "model":
            return Members(name, self._sandbox, **deepcopy(self._node))
        if name in RUN_VALUES.split():
            return Unknown(name, self._sandbox)
        if name in scope.cross_database:
            return self._dispatch(name, "dbt")
        for names in (self._builtins, scope.functions):
            if name in names:
                return names[name]
        raise KeyError(name)

    @cached_property
    def _builtins(self) -> dict[str, Any]:
        scope, sandbox, node = self._scope, self._sandbox, self._node

        def members(name: str, /, **found: Any) -> Members:
            return Members(name, sandbox, **found)

        def nothing(*_: Any, **__: Any) -> str:
            return ""

        def create(
            database: Any = None, schema: Any = None, identifier: Any = None, **_: Any
        ) -> Any:
            return scope.relation(database, schema, identifier)

        def stop(value: Any = None) -> None:
            raise _Return(value)

        def refuse(msg: Any = "", *_: Any) -> None:
            raise CompileError(" ".join(str(msg).split())[:300])

        target: dict[str, Any] = dict(scope.target)
        name = target["name"] = Setting.of("target.name", target.get("name") or "prod", sandbox)
        target["type"] = target.get("type") or Setting.of("target.type", "", sandbox)
        target |= {"target_name": name, "dbname": target.get("database")}
        target |= {"project": target.get("database"), "dataset": target.get("schema")}
        functions: dict[str, Any] = {
            "ref": self._ref,
            "source": self._source,
            "var": _Variables(self._var, self._visible_variables),
            "env_var": self._env_var,
            "config": Config(node.get("config", {}), self.config_calls),
        }
        return functions | {
            "builtins": members("builtins", **functions),
            "execute": self._execute,
            "this": scope.relation_of(node),
            "target": members("target", **{k: v for k, v in target.items() if v is not None}),
            "project_name": scope.root,
            "flags": members("flags", WHICH="run", FULL_REFRESH=False, EMPTY=False),
            "return": stop,
            "get_columns_in_relation": self._columns_in,
            "get_where_subquery": self._where_subquery,
            "is_incremental": self._is_incremental,
            "should_full_refresh": lambda: not sandbox.assume(INCREMENTAL),
            "should_store_failures": lambda: bool(node["config"].get("store_failures")),
            "dbt": _Package(partial(self._in_package, "dbt")),
            "context": _Package(self.get),
            "adapter": members(
                "adapter",
                dispatch=self._dispatch,
                get_columns_in_relation=self._columns_in,
                type=lambda: target["type"],
                quote=lambda identifier: scope.quoted.replace("{}", str(identifier)),
            ),
            "api": members(
                "api",
                Relation=members("api.Relation", create=create),
                Column=members("api.Column", translate_type=self._translate_type),
            ),
            "exceptions": members("exceptions", raise_compiler_error=refuse, warn=nothing),
            "generate_schema_name_for_env": lambda custom_schema_name, node: (
                custom_schema_name
                if name == "prod" and custom_schema_name
                else target.get("schema")
            ),
            **dict.fromkeys(("log", "print", "doc"), nothing),
        }

    def _run(self, macro: Block, /, *args: Any, **kwargs: Any) -> Any:
        """Run a macro. Another package's that turns on an unknown value is unknown as a whole."""
        sandbox, was_in_library = self._sandbox, self._sandbox.in_library
        left_out = set(sandbox.unexpanded)
        self.macros.add(macro)
        sandbox.in_library = macro.package not in (self._package, self._scope.root)
        try:
            module = sandbox.template(macro.source).make_module(self, shared=True)  # type: ignore[arg-type]
            return module.run(*args, **kwargs)  # type: ignore[attr-defined]
        except _Return as returned:
            return returned.args[0]
        except NeedsWarehouse:
            if was_in_library:
                raise
            sandbox.unexpanded = left_out
            return sandbox.call_unknown(f"{macro.package}.{macro.name}", *args, **kwargs)
        except TemplateSyntaxError:
            raise CompileError(f"calls the macro {macro.name}, which cannot be parsed") from None
        except TypeError as error:
            if not str(error).startswith("macro 'run' takes"):
                raise
            raise CompileError(
                str(error).replace("macro 'run'", f"the macro {macro.name}")
            ) from None
        finally:
            sandbox.in_library = was_in_library

    def _in_package(self, package: str, name: str) -> Any:
        if macro := self._scope.macro(name, [package]):
            return partial(self._run, macro)
        if package != "dbt":
            return self._sandbox.undefined(name=f"{package}.{name}")
        if name in self._scope.cross_database:
            return self._dispatch(name, "dbt")
        return self._builtins.get(name) or Unknown(f"dbt.{name}", self._sandbox)

    def _dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Any:
        scope, adapter = self._scope, self._scope.target.get("type")
        usual = [self._package, scope.root]
        if macro_namespace == "dbt" or macro_namespace in scope.macros:
            usual = [scope.root, str(macro_namespace)]
        prefixes = [adapter, PARENT_ADAPTERS.get(adapter or ""), "default"]
        if not adapter:
            # Any of the project's own implementations may be the one that runs.
            own = (name.partition("__") for name in scope.macros.get(scope.root, ()))
            others = [p for p, _, name in own if name == macro_name and p != "default"]
            prefixes[0] = next((p for p in others if self["target"]["type"] == p), None)
        for package in scope.search_orders.get(macro_namespace or "", usual):
            for prefix in filter(None, prefixes):
                if macro := scope.macro(f"{prefix}__{macro_name}", [package]):
                    return Function(partial(self._run, macro))
        if macro_name in scope.cross_database:
            return Function(scope.cross_database[macro_name])
        return self.undefined_macro(f"default__{macro_name}")

    def _ref(self, /, *names: Any, version: Any = None, v: Any = None) -> Any:
        package, name = names if names[1:] else (None, *names)
        version = v if version is None else version
        known_as = None if version is None else str(version)
        return self._relation(Reference("ref", package and str(package), str(name), known_as))

    def _source(self, source_name: Any, table_name: Any) -> Any:
        return self._relation(Reference("source", str(source_name), str(table_name)))

    def _relation(self, reference: Reference) -> Any:
        if "{{" in str(reference):
            return self._sandbox.call_unknown(*filter(None, reference))
        self.references.append(reference)
        if self._execute and (key := self._scope.key_of(reference, self._package)):
            return self._scope.relation_of(self._scope.nodes[key])
        return self._scope.relation(None, reference.scope, reference.name)

    @property
    def _visible_variables(self) -> dict[str, Any]:
        return self._scope.variables.get(self._package, {})

    def _var(self, name: str, default: Any = missing) -> Any:
        self.variables.add(name)
        if name in self._visible_variables:
            value = deepcopy(self._sandbox.charge(self._visible_variables[name]))
            return self.render(value) if isinstance(value, str) and "{" in value else value
        if default is not missing:
            return default
        self._scope.unset_variables.add(name)
        if self._execute and name not in self._scope.given_variables:
            self.faults.append((name, f"needs the variable {name}, which is not set"))
        return Unknown(f"var({name!r})", self._sandbox)

    def _env_var(self, var: str, default: Any = None) -> Any:
        if default is None:
            return Unknown(f"env_var({var!r})", self._sandbox)
        is_text = isinstance(default, str)
        return Setting.of(f"env_var({var!r})", default, self._sandbox) if is_text else default

    def _is_incremental(self) -> bool:
        is_possible = self._execute and self._node["config"].get("materialized") == "incremental"
        return is_possible and self._sandbox.assume(INCREMENTAL)

    def _columns_in(self, relation: Any) -> Any:
        sandbox, key = self._sandbox, isinstance(relation, Relation) and relation.key
        if not self._execute:
            return []
        if not key or not (columns := self.columns.setdefault(key, self._scope.columns_of(key))):
            is_opaque = bool(key and self._scope.is_opaque(key))
            return sandbox.unknown_columns(relation, is_opaque=is_opaque)

        def type_of(name: str) -> Any:
            if not columns[name] and sandbox.in_library:
                raise NeedsWarehouse
            return columns[name] or sandbox.call_unknown("data_type", relation, name)

        quoted = self._scope.quoted
        return [
            Column(name, quoted.replace("{}", name), partial(type_of, name)) for name in columns
        ]

    def _where_subquery(self, relation: Any) -> Any:
        where = self._node["config"].get("where")
        return f"(select * from {relation} where {where}) dbt_subquery" if where else relation

    def _translate_type(self, dtype: str) -> Any:
        return self._scope.cross_database.get(f"type_{dtype.lower()}", lambda: dtype)()


class _Package(Exposed):
    """The macros that go by a package's name."""

    def __init__(self, find: Any) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Any:
        return exposed(self._find(str(name)))

    def get(self, name: str, default: Any = None) -> Any:
        return default if isinstance(found := self[name], Undefined | None) else found

    __iter__ = None


class _Variables(Function):
    def __init__(self, function: Any, values: Mapping[str, Any]) -> None:
        super().__init__(function)
        self._values = values

    def has_var(self, name: str) -> bool:
        return name in self._values
