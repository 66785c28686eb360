"""Read the files beside a project's SQL: tables' schemas, Python models and SQLMesh's settings."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from downriver.sources.files import InputFile
from downriver.sources.yaml_values import decode_yaml

SCHEMA_FILES = ("schema.yaml", "schema.yml")
PYTHON_QUERY = "query.py"
# What the start of each kind of file holds, by the end of its path.
SIGNS = {
    r"schema\.ya?ml": r"^fields:",
    r"external_models(?:/[^/]+)?\.ya?ml": r"^- ",
    r"config\.ya?ml": r"^model_defaults:",
    r"query\.py": "",
    r"[^/]+\.py": r"^(?:from|import) sqlmesh\b",
}
DIALECT = re.compile(r"""\bdialect\s*[:=]\s*['"]?(\w+)""")

Columns = dict[str, str | None]


class Field(msgspec.Struct):
    name: str
    type: str | None = None
    mode: str | None = None
    fields: list["Field"] = []

    @property
    def sql_type(self) -> str | None:
        inner = ", ".join(f"`{field.name}` {field.sql_type}" for field in self.fields)
        one = f"STRUCT<{inner}>" if inner else self.type or None
        return f"ARRAY<{one}>" if one and self.mode == "REPEATED" else one


class TableSchema(msgspec.Struct):
    fields: list[Field]


class ExternalModel(msgspec.Struct):
    name: str
    columns: Columns = {}


def is_companion(file: InputFile) -> bool:
    return file.folder is not None and any(
        re.search(rf"(?:\A|/){name}\Z", file.label) and re.search(sign, file.head, re.MULTILINE)
        for name, sign in SIGNS.items()
    )


def read_schema(text: str) -> Columns:
    """Read a BigQuery schema. It gives no columns if it includes some from another file."""
    try:
        fields = msgspec.convert(decode_yaml(text), TableSchema).fields
    except msgspec.ValidationError:
        return {}
    return {field.name: field.sql_type for field in fields}


def schema_structure(text: str) -> list[str]:
    """Give the words of a schema that cannot be read as columns, without its descriptions."""

    def words(value: object) -> Iterator[str]:
        if isinstance(value, dict):
            value = [list(item) for item in value.items() if item[0] != "description"]
        if isinstance(value, list):
            yield from (word for part in value for word in words(part))
        else:
            yield str(value)

    return [] if read_schema(text) else list(words(decode_yaml(text)))


def read_external_models(text: str) -> dict[str, Columns]:
    models = msgspec.convert(decode_yaml(text), list[ExternalModel])
    return {model.name.replace('"', "").replace("`", ""): model.columns for model in models}


def default_dialect(config: str) -> str | None:
    """Find the dialect of SQLMesh's models, in its settings as YAML or as Python."""
    found = DIALECT.search(config.partition("model_defaults")[2])
    return found[1] if found else None


def python_models(source: str, path: PurePosixPath) -> Iterator[str]:
    """Name the tables of the functions that `@model` decorates. Raises `SyntaxError`."""
    for node in ast.parse(source).body:
        for call in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("model"):
                given = [*call.args[:1], *(k.value for k in call.keywords if k.arg == "name")]
                if not given:
                    yield inferred_name(path)
                elif isinstance(given[0], ast.Constant) and "@" not in str(given[0].value):
                    yield str(given[0].value)


def inferred_name(path: PurePosixPath) -> str:
    """Name a model by its path below `models`, as SQLMesh does if it has no name."""
    parts = (*path.parent.parts, path.stem)
    return ".".join(parts[parts.index("models") + 1 if "models" in parts else 0 :][-3:])
