"""Work out a node's configuration from the places that dbt merges, and its table's name."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import PurePath
from typing import Any

from downriver.model.builds import HOOKS
from downriver.sources.dbt.uncompiled.builtins import Members, plain
from downriver.sources.dbt.uncompiled.compiler import Compiler
from downriver.sources.dbt.uncompiled.context import Context
from downriver.sources.dbt.uncompiled.packages import Package
from downriver.sources.dbt.uncompiled.scope import RawNode, is_ephemeral

APPENDED = ("tags", "packages", *HOOKS)
UPDATED = (
    "meta",
    "column_types",
    "quoting",
    "grants",
    "contract",
    "docs",
    "snapshot_meta_column_names",
)
MATERIALIZED = {"model": "view", "seed": "seed", "snapshot": "snapshot", "test": "test"}
SECTIONS = {
    "test": ("tests", "data_tests"),
    "analysis": ("analyses",),
    "saved_query": ("saved-queries",),
}
SECTIONS |= {"semantic_model": ("semantic-models",)}


class Configurer:
    def __init__(self, compiler: Compiler, packages: Mapping[str, Package]) -> None:
        self._compiler, self._scope, self._packages = compiler, compiler.scope, packages
        self.unrendered_naming: set[str] = set()
        """The files of the macros that should name a table, and gave no name here."""

    def configure(
        self, node: RawNode, declared: Iterable[Any] = (), called: Iterable[dict[str, Any]] = ()
    ) -> None:
        """Set `config` from dbt_project.yml, what YAML `declared`, and the calls of `config`."""
        kind, package, root = node["resource_type"], node["package_name"], self._scope.root
        config: dict[str, Any] = {"enabled": True, "materialized": MATERIALIZED.get(kind)}
        config |= {"tags": [], "meta": {}}

        def rendered(layers: Iterable[Any], seen_by: RawNode) -> Iterator[dict[str, Any]]:
            for layer in filter(None, layers):
                yield {
                    key: value if key in HOOKS else self._compiler.setting(value, seen_by)
                    for key, value in _spelt_alike(layer).items()
                }

        # In dbt_project.yml, `var` gives its default: it cannot see the variables beside it.
        outsider = node | {"package_name": ""}
        layers = [*rendered(self._from_project(package, node), outsider), *rendered(declared, node)]
        layers += map(_spelt_alike, called)
        # The root project has the last word on a package's nodes.
        layers += rendered(self._from_project(root, node), outsider) if package != root else ()
        for layer in layers:
            for key, value in plain(layer).items():
                if key in APPENDED:
                    value = config.get(key, []) + as_list(value)
                elif key in UPDATED:
                    value = config.get(key, {}) | (value if isinstance(value, dict) else {})
                config[key] = value
        config["enabled"] = str(config["enabled"]).strip().lower() not in ("false", "0")
        for hook in (hook for hook in HOOKS if hook in config):
            config[hook] = [
                {"transaction": True} | (one if isinstance(one, dict) else {"sql": one})
                for one in config[hook]
            ]
        node |= {"config": config, "tags": config["tags"], "meta": config["meta"]}
        node |= {key: config[key] for key in ("access", "contract", "group") if key in config}

    def name_table(self, node: RawNode) -> None:
        """Set `database`, `schema` and `alias`, by the project's `generate_*_name` if any."""
        config, target = node["config"], self._scope.target
        version = "" if node["version"] is None else f"_v{node['version']}".replace(".", "_")
        custom = config.get("schema")
        usual = {
            "database": config.get("database") or target.get("database"),
            "schema": "_".join(
                str(part).strip() for part in (target.get("schema"), custom) if part
            ),
            "alias": config.get("alias") or node["name"] + version,
        }
        for part, name in usual.items():
            fixed = config.get(f"target_{part}") if node["resource_type"] == "snapshot" else None
            made = fixed or self._generated(part, node)
            node[part] = as_name(made or name)
        if not is_ephemeral(node):
            node["relation_name"] = repr(self._scope.relation_of(node))

    def _generated(self, part: str, node: RawNode) -> str | None:
        scope, name = self._scope, f"generate_{part}_name"
        packages = (node["package_name"], scope.root)
        macro = scope.macro(name, packages) or scope.macro(f"default__{name}", packages)
        if macro:
            scope.sandbox.start()
            context = Context(scope, node | {"package_name": macro.package})
            with suppress(Exception):  # dbt's usual name will do.
                made = context[macro.name](
                    node["config"].get(part), Members("node", scope.sandbox, **deepcopy(node))
                )
                if "{{" not in str(made):
                    return made.strip() if isinstance(made, str) else None
            self.unrendered_naming.add(macro.file)
        return None

    def _from_project(self, package: str, node: RawNode) -> Iterator[dict[str, Any]]:
        """Yield the settings of each level of dbt_project.yml that leads to a node."""
        kind = node["resource_type"]
        for section in SECTIONS.get(kind, (f"{kind}s",)):
            level = self._packages[package].document.get(section)
            for step in (*node["fqn"], None):
                if not isinstance(level, dict):
                    break
                yield {
                    str(key).removeprefix("+").strip(): value
                    for key, value in level.items()
                    if str(key).startswith("+") or _is_setting(key, value)
                }
                level = level.get(step)


def new_node(kind: str, name: str, package: str, file: str, folders: Sequence[str] = ()) -> RawNode:
    return {
        "unique_id": f"{kind}.{package}.{name}",
        "resource_type": kind,
        "name": name,
        "package_name": package,
        "original_file_path": file,
        "path": PurePath(*folders, PurePath(file).name).as_posix(),
        "fqn": [package, *folders, name],
        "version": None,
        "config": {},
        "columns": {},
        "depends_on": {"nodes": [], "macros": []},
    }


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_name(value: Any) -> str | None:
    """Make a setting into a name. Only the words are kept of a part that is unknown."""
    words = re.sub(
        r"\{\{.*?\}\}", lambda found: "_".join(re.findall(r"\w+", found[0])), str(value or "")
    )
    return words.strip() or None


def _is_setting(key: Any, value: Any) -> bool:
    """Tell a setting without its `+` from a folder, which may also be empty."""
    return value is not None and (not isinstance(value, dict) or key in (*UPDATED, *HOOKS))


def _spelt_alike(layer: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("_hook", "-hook"): value for key, value in layer.items()}
