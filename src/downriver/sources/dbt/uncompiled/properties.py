"""Read what a project's YAML declares, and turn its sources and generic tests into nodes."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from typing import Any

from msgspec import Struct

from downriver.model.errors import InputError
from downriver.model.names import id_of
from downriver.sources.dbt.uncompiled.configurer import as_list, new_node
from downriver.sources.dbt.uncompiled.packages import Package, convert
from downriver.sources.dbt.uncompiled.scope import RawNode

Entry = dict[str, Any]

OUTSIDE_NODES = {
    "sources": "source",
    "exposures": "exposure",
    "metrics": "metric",
    "groups": "group",
    "semantic_models": "semantic_model",
    "saved_queries": "saved_query",
    "unit_tests": "unit_test",
}
"""The sections of YAML that a manifest has too, each with its type of node."""
SECTIONS = {"models": "model", "seeds": "seed", "snapshots": "snapshot", "analyses": "analysis"}
SECTIONS |= OUTSIDE_NODES | {"data_tests": "test"}
NAMING_FIELDS = dict.fromkeys(("measure", "base_measure", "conversion_measure"), "measure")
NAMING_FIELDS |= dict.fromkeys(("metrics", "numerator", "denominator"), "metric")
TEST_CONFIG = """alias database enabled error_if fail_calc limit meta schema severity store_failures
    store_failures_as tags warn_if where"""


class _Tested(Struct, kw_only=True):
    """The shape that is relied on in an entry. The entry itself is kept as it is written."""

    config: dict[Any, Any] | None = None
    meta: dict[Any, Any] | None = None
    tests: list[str | dict[str, Any]] | None = None
    data_tests: list[str | dict[str, Any]] | None = None
    columns: list["_Tested"] | None = None


class _Version(_Tested):
    v: int | float | str


class _Entry(_Tested):
    name: str
    versions: list[_Version] | None = None
    tables: list["_Entry"] | None = None
    quoting: dict[str, Any] | None = None
    given: list[dict[str, Any]] | None = None


def entries_of(package: Package) -> Iterator[tuple[RawNode, Entry]]:
    """Yield each entry of a package's YAML files, with a bare node for what it names."""
    for path, folders in package.files(package.code_folders, ".yml", ".yaml"):
        document, place = package.yaml(path, dict[Any, Any]), package.place(path)
        for section, kind in SECTIONS.items():
            entries = document.get(section) or []
            convert({section: entries}, dict[str, list[_Entry]], f"{place}: {section}")
            for entry in entries:
                yield new_node(kind, entry["name"], package.name, place, folders), entry


def fixture_of(written: Any, package: Package) -> Any:
    """Give a unit test's `given` or `expect` with its rows, which may be CSV or in a file."""
    if not isinstance(written, dict):
        return written
    rows, form = written.get("rows"), written.get("format")
    if written.get("fixture"):
        folders = [f"{folder}/fixtures" for folder in package.settings.test_paths]
        paths = (path for path, _ in package.files(folders, f".{form}"))
        path = next((path for path in paths if path.stem == written["fixture"]), None)
        rows = path and package.text(path)
    if form == "csv" and isinstance(rows, str):
        with suppress(csv.Error):
            rows = [
                {k: v or None for k, v in row.items()} for row in csv.DictReader(StringIO(rows))
            ]
    return written | {"rows": rows}


def with_names(value: Any, field: str = "") -> Any:
    """Spell out each measure or metric that a metric's parameters give by its name alone."""
    if isinstance(value, dict):
        return {key: with_names(part, str(key)) for key, part in value.items()}
    if isinstance(value, list):
        return [with_names(part, field) for part in value]
    return {"name": value} if isinstance(value, str) and field in NAMING_FIELDS else value


def names_in(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Yield the kind and the name of each measure and metric in what `with_names` gave."""
    if isinstance(value, dict):
        if field in NAMING_FIELDS and "name" in value:
            yield NAMING_FIELDS[field], str(value["name"])
        for key, part in value.items():
            yield from names_in(part, key)
    elif isinstance(value, list):
        yield from (found for part in value for found in names_in(part, field))


def config_of(entry: Entry) -> Entry:
    """Give an entry's `config`, with the settings that may also stand beside it."""
    beside = {key: entry[key] for key in ("access", "group", "meta", "tags") if entry.get(key)}
    return beside | (entry.get("config") or {})


def columns_of(entry: Entry) -> dict[str, Entry]:
    """Give an entry's columns by name, without their tests and their prose."""
    return {
        str(column["name"]): {
            key: column[key] for key in ("data_type", "constraints", "quote") if key in column
        }
        | {"name": str(column["name"])}
        for column in entry.get("columns") or ()
        if "name" in column
    }


def versions_of(entry: Entry) -> Iterator[Entry]:
    """Yield an entry for each version of a model, with all that it inherits."""
    versions = entry.get("versions") or []
    numbers = [version["v"] for version in versions]
    latest = entry.get("latest_version")
    if latest is None and numbers:
        are_numbers = all(re.fullmatch(r"\d+(?:\.\d+)?", str(number)) for number in numbers)
        latest = max(numbers, key=float if are_numbers else str)
    for version in versions:
        columns = version.get("columns") or []
        choice: Entry = next((column for column in columns if "name" not in column), {})
        included, excluded = choice.get("include", "all"), as_list(choice.get("exclude"))
        own = {column["name"]: column for column in columns if "name" in column}
        inherited = {
            column["name"]: column
            for column in entry.get("columns") or ()
            if "name" in column and column["name"] not in excluded
            if included in ("all", "*") or column["name"] in as_list(included)
        }
        yield (entry | version) | {
            "latest_version": latest,
            "columns": list((inherited | own).values()),
            "config": config_of(entry) | config_of(version),
        }


def generic_tests(tested: RawNode, entry: Entry, file: str) -> Iterator[tuple[RawNode, Entry]]:
    """Yield a node for each test of a table or of its columns, with the test's configuration."""
    for holder in (entry, *(column for column in entry.get("columns") or () if "name" in column)):
        column = None if holder is entry else str(holder["name"])
        column = f'"{column}"' if column and holder.get("quote") else column
        for test in holder.get("data_tests") or holder.get("tests") or ():
            yield _generic_test(tested, test, column, file)


def _generic_test(
    tested: RawNode, test: str | Entry, column: str | None, file: str
) -> tuple[RawNode, Entry]:
    written: Entry = {test: None} if isinstance(test, str) else test
    if "test_name" in written:
        written = {written["test_name"]: {k: v for k, v in written.items() if k != "test_name"}}
    if len(written) != 1:
        raise InputError(f"{file}: not as dbt reads it: a test of {tested['name']} has no one name")
    [(called, given)] = written.items()
    kwargs = dict(convert(given or {}, dict[str, Any], f"{file}: the test {called}"))
    config, arguments = (
        convert(kwargs.pop(key, None) or {}, dict[str, Any], f"{file}: the test {called}")
        for key in ("config", "arguments")
    )
    config = {key: kwargs.pop(key) for key in TEST_CONFIG.split() if key in kwargs} | config
    own_name, _ = kwargs.pop("name", None), kwargs.pop("description", None)
    kwargs |= arguments | ({"column_name": column} if column else {})
    namespace, _, macro = str(called).rpartition(".")
    if is_source := tested["resource_type"] == "source":
        table = f"{tested['source_name']}_{tested['name']}"
        model = f"source({tested['source_name']!r}, {tested['name']!r})"
    elif (version := tested["version"]) is None:
        table, model = tested["name"], f"ref({tested['name']!r})"
    else:
        table, model = (
            f"{tested['name']}_v{version}",
            f"ref({tested['name']!r}, version='{version}')",
        )
    kind = "_".join(filter(None, (namespace, "source" * is_source, macro)))
    name = str(own_name or _test_name(f"{kind}_{table}", kwargs))
    node = new_node("test", name, tested["package_name"], file, tested["fqn"][1:-1])
    kwargs["model"] = f"{{{{ get_where_subquery({model}) }}}}"
    node["unique_id"] += "." + id_of(repr(sorted(kwargs.items())))[:10]
    node["test_metadata"] = {"name": macro, "namespace": namespace or None, "kwargs": kwargs}
    node["column_name"] = column or kwargs.get("column_name")
    node["attached_node"] = None if is_source else tested["unique_id"]
    return node, config


def _test_name(start: str, kwargs: Entry) -> str:
    """Name a test as dbt does, so that the name selects it."""
    values = (kwargs[key] for key in sorted(kwargs))
    parts = (p for v in values for p in (v.values() if isinstance(v, dict) else as_list(v)))
    return f"{start}_" + "__".join(re.sub(r"[^0-9a-zA-Z_]+", "_", str(part)) for part in parts)
