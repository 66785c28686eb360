"""Turn a dbt node's configuration into the settings and rules by which its table is built."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from downriver.model.builds import HOOKS, Build, Contract, Need, OnSchemaChange
from downriver.model.names import id_of, mentions
from downriver.sources.dbt.formats import Node
from downriver.sources.dbt.macros import COMMENT, Code, Macros, digest_of, words_of

PLACEMENT = (
    "database",
    "schema",
    "alias",
    "target_database",
    "target_schema",
    "project",
    "dataset",
)
# A setting that none of these sets names is taken to alter the table's contents.
NO_EDIT = {
    *PLACEMENT,
    *HOOKS,
    *("enabled", "tags", "meta", "docs", "persist_docs", "grants", "group", "access", "contract"),
    *("freshness", "static_analysis", "on_configuration_change", "concurrent_batches", "quoting"),
    *("labels", "query_tag", "snowflake_warehouse", "databricks_compute", "databricks_tags"),
    *("copy_grants", "grant_access_to", "description", "owner", "latest_version_pointer"),
}
LAYOUT = {
    *("partition_by", "partitioned_by", "cluster_by", "clustered_by", "liquid_clustered_by"),
    *("sort", "sorted_by", "zorder", "dist", "indexes", "sort_type", "buckets", "unlogged", "bind"),
    *("transient", "secure", "automatic_clustering", "backup", "on_schema_change", "event_time"),
}
NAME_COLUMNS = (
    *("unique_key", "updated_at", "check_cols", "merge_update_columns", "event_time"),
    *("incremental_predicates", "predicates", "partition_by", "partitioned_by", "cluster_by"),
    *("clustered_by", "liquid_clustered_by", "sort", "sorted_by", "zorder", "dist", "indexes"),
)
ONLY_INCREMENTAL = {
    *("unique_key", "incremental_strategy", "incremental_predicates", "predicates", "full_refresh"),
    *("merge_update_columns", "merge_exclude_columns", "on_schema_change"),
    *("begin", "batch_size", "lookback"),
}
NOT_COLUMNS = {"check_cols": ["all"], "dist": ["all", "even", "auto"]}
DEFAULTS = {"lookback": 1, "on_schema_change": "ignore", "delimiter": ",", "hard_deletes": "ignore"}
KEYLESS_STRATEGIES = ("append", "insert_overwrite")
SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")

COLUMN = re.compile(r"""\s*["`]?([^\W\d]\w*)["`]?\s*""")
MERGED_COLUMN = re.compile(r"""\bdbt_internal_(?:dest|source)\.["`]?(\w+)""", re.IGNORECASE)
STRING = re.compile(r"'[^']*'")
THIS = re.compile(r"\{\{-?\s*this\s*-?\}\}")
HOUSEKEEPING = re.compile(
    # A comment on a column fails once the column is gone.
    r"\s*(?:(?:grant|revoke|analyze|vacuum|checkpoint|commit|comment\s+on(?!\s+column))\b"
    r"[^;]*(?:;\s*|\Z))*",
    re.IGNORECASE,
)
ADDS_COLUMN = re.compile(
    r"\b(?:add|rename)\s+(?!constraint|primary|foreign|unique|check)", re.IGNORECASE
)


def build_of(node: Node, config: Mapping[str, Any], macros: Macros) -> Build:
    """Describe how a model, a seed or a snapshot is built."""
    kind = node.config.materialized or "view"
    strategy = config.get("incremental_strategy")
    unused = set(ONLY_INCREMENTAL) if kind in ("table", "view", "seed") else set()
    unused |= {"unique_key"} if strategy in KEYLESS_STRATEGIES else set()
    unused |= NO_EDIT
    given = {
        name: value
        for name, value in config.items()
        if name not in unused and _is_set(value) and value != DEFAULTS.get(name)
    }
    digests = {name: _digest(node, name, value) for name, value in given.items()}
    stored_only = LAYOUT - _deciding_rows(kind, strategy)
    layout = {name: digests.pop(name) for name in sorted(stored_only & digests.keys())}
    if kind in ("table", "view") and "materialized" in digests:
        layout["materialized"] = digests.pop("materialized")
    builders = (
        f"materialization_{kind}",
        f"get_incremental_{strategy}_sql",
        f"snapshot_{config.get('strategy')}_strategy",
    )
    if code := macros.named(builders):
        digests["materialization's macros"] = digest_of(code)
    needs = list(_needs(given, kind, strategy))
    hooks: dict[str, str | None] = {}
    adds_columns = False
    for name in HOOKS:
        if (hook := _hook(config.get(name))) is not None:
            called = macros.used_by(hook)
            digests[name] = digest_of([hook, *called])
            sql = THIS.sub(lambda _: node.relation_name or node.name, hook.text)
            hooks[name] = None if "{{" in sql or "{%" in sql else sql
            adds_columns |= any(ADDS_COLUMN.search(code.text) for code in (hook, *called))
            # A hook that is rendered has the table's name in place of `this`.
            is_named = mentions(hook.text, [node.alias or node.name])
            if is_named or "this" in hook.words.union(*(code.words for code in called)):
                named = hook.words if hooks[name] is None else words_of(STRING.sub("", hook.text))
                needs.append(Need(f"its {name}", named, is_certain=False, decides_rows=True))
    return Build(
        digests,
        layout,
        tuple(needs),
        _contract(node),
        _on_schema_change(kind, config),
        kind != "view",
        _snapshot_columns(config) if kind == "snapshot" else {},
        hooks,
        adds_columns,
    )


def placement_of(node: Node, config: Mapping[str, Any]) -> str:
    """Digest the settings that choose a node's relation, as they are for any target."""
    return id_of(
        {name: _digest(node, name, config[name]) for name in PLACEMENT if config.get(name)}
    )


def hooks_of(config: Mapping[str, Any]) -> list[Code]:
    return [hook for name in HOOKS if (hook := _hook(config.get(name)))]


def is_housekeeping(sql: str) -> bool:
    """Tell whether a hook does no more than grant, describe or tidy."""
    return HOUSEKEEPING.fullmatch(COMMENT.sub("", sql)) is not None


def _is_set(value: object) -> bool:
    """Pass over empty settings, of which each version of dbt writes more."""
    return any(map(_is_set, value.values())) if isinstance(value, dict) else value not in (None, [])


def _digest(node: Node, name: str, value: object) -> str:
    """Digest a setting. One that depends on the target goes by its code, and not by its value."""
    written = str(node.unrendered_config.get(name, ""))
    if "target." in written:
        return id_of(written)
    code = node.raw_code or ""
    inline = "target." in code and re.search(rf"\b{re.escape(name)}\s*=[^\n,]*\btarget\..*", code)
    return id_of(inline[0] if inline else _texts(value) if name == "unique_key" else value)


def _texts(value: object) -> list[str]:
    """List the columns or expressions of a setting, in any of the forms that adapters take."""
    if isinstance(value, dict):
        return _texts(value.get("field") or value.get("columns"))
    if isinstance(value, list):
        return [text for one in value for text in _texts(one)]
    return [value] if isinstance(value, str) else []


def _deciding_rows(kind: str, strategy: object) -> set[str]:
    """Name the settings whose columns decide which rows a run adds or replaces."""
    names = {"unique_key", "updated_at", "check_cols", "incremental_predicates", "predicates"}
    if kind == "incremental" and strategy in ("insert_overwrite", "microbatch"):
        names |= {"partition_by", "partitioned_by", "event_time"}
    return names


def _needs(given: Mapping[str, Any], kind: str, strategy: object) -> Iterator[Need]:
    deciding = _deciding_rows(kind, strategy)
    for name in filter(given.__contains__, NAME_COLUMNS):
        is_unused = name == "check_cols" and given.get("strategy") != "check"
        is_unused |= name == "event_time" and strategy != "microbatch"
        if is_unused or (kind == "view" and name in LAYOUT):
            continue
        texts = [text for text in _texts(given[name]) if text not in NOT_COLUMNS.get(name, ())]
        parts = [STRING.sub("", text) for text in texts]
        columns = {found[1].lower() for part in parts if (found := COLUMN.fullmatch(part))}
        columns |= {column.lower() for part in parts for column in MERGED_COLUMN.findall(part)}
        columns -= {"current_timestamp", "current_date", "sysdate", "_partitiontime"}
        others = words_of(" ".join(parts)) - columns
        # What another materialization does with such a setting is not known.
        for named, is_certain in (
            (columns, kind in ("table", "incremental", "snapshot")),
            (others, False),
        ):
            if named:
                yield Need(f"its {name}", frozenset(named), None, is_certain, name in deciding)
    if given.get("strategy") == "check" and given.get("check_cols") == "all":
        yield Need("its check_cols", frozenset("*"), is_certain=False, decides_rows=True)


def _hook(setting: object) -> Code | None:
    """Join the statements of a hook that may read or alter data."""
    entries = setting if isinstance(setting, list) else [setting]
    texts = [entry.get("sql") if isinstance(entry, dict) else entry for entry in entries]
    kept = [text for text in texts if isinstance(text, str) and not is_housekeeping(text)]
    return Code("\n;\n".join(kept)) if kept else None


def _contract(node: Node) -> Contract | None:
    if not (node.config.contract and node.config.contract.enforced):
        return None
    columns = {name.strip('"`').lower(): column for name, column in node.columns.items()}
    stated = [(one, name) for name, column in columns.items() for one in column.constraints or ()]
    stated += [(one, ", ".join(one.columns or ()).lower()) for one in node.constraints]
    constraints = {(one.type, one.expression or names) for one, names in stated}
    types = {name: column.data_type for name, column in columns.items()}
    return Contract(types, frozenset(constraints), node.version is not None)


def _on_schema_change(kind: str, config: Mapping[str, Any]) -> OnSchemaChange | None:
    if kind == "snapshot":
        return OnSchemaChange.APPEND
    if kind != "incremental" or config.get("full_refresh") is True:
        return None
    policy = config.get("on_schema_change")
    return next((one for one in OnSchemaChange if one == policy), OnSchemaChange.IGNORE)


def _snapshot_columns(config: Mapping[str, Any]) -> dict[str, str | None]:
    names = config.get("snapshot_meta_column_names")
    renamed = names if isinstance(names, dict) else {}
    deleted = ("dbt_is_deleted",) if config.get("hard_deletes") == "new_record" else ()
    return {str(renamed.get(name) or name).lower(): None for name in SNAPSHOT_COLUMNS + deleted}
