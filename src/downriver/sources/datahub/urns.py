"""Converts DataHub's URNs to and from OpenLineage names."""

import re
from typing import NamedTuple

from downriver.model.names import Name, scheme_of

URN = re.compile(r"urn:li:(\w+):(.+)", re.DOTALL)
PRODUCTION = "PROD"
PLATFORMS = {"gs": "gcs", "abfss": "abs", "wasbs": "abs", "awsathena": "athena"}
BUCKET_SCHEMES = {"s3": "s3", "gcs": "gs"}
WITH_HOST_IN_NAME = {*BUCKET_SCHEMES, "abs", "hdfs", "dbfs"}
ROOTED = {"file", "hdfs", "dbfs"}
ESCAPES = {",": "%2C", "(": "%28", ")": "%29", "\u241f": "%E2%90%9F"}
FIELD_ANNOTATION = re.compile(r"\[(?:version|type|key)=[^\]]*\]\.?")


class Urn(NamedTuple):
    entity: str
    parts: tuple[str, ...]


def parse_urn(text: str) -> Urn:
    """Split a URN into parts, which may themselves be URNs. Raises `ValueError`."""
    found = URN.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:80]!r} is not a URN")
    entity, key = found.groups()
    if not (key.startswith("(") and key.endswith(")")):
        return Urn(entity, (key,))
    parts, depth, start = [], 0, 1
    for mark in re.finditer(r"[(),]", key):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if mark[0] == "," and depth == 1:
            parts.append(key[start : mark.start()])
            start = mark.end()
    return Urn(entity, (*parts, key[start:-1]))


def asset_name(text: str, namespace: str | None = None) -> Name | None:
    """Name a dataset, model, chart or dashboard. `namespace` replaces its own platform's."""
    match parse_urn(text):
        case Urn("dataset" | "mlModel", (platform, *name, env)) if name:
            return _on_platform(platform, _unescaped(",".join(name)), env, namespace)
        case Urn("chart" | "dashboard" as entity, (tool, *key)) if key:
            return Name(_platform(tool), f"{entity}.{_unescaped(','.join(key))}")
        case Urn("dataset" | "mlModel" | "chart" | "dashboard" as entity, _):
            raise ValueError(f"{text[:80]!r} is not the URN of a {entity}")
    return None


def job_name(text: str) -> Name | None:
    """Name a job as OpenLineage names Airflow's: `flow.task`, in the cluster's namespace."""
    match parse_urn(text):
        case Urn("dataFlow", (_, *flow, cluster)) if flow:
            return Name(_unescaped(cluster), _unescaped(",".join(flow)))
        case Urn("dataJob", (flow_urn, *rest)) if rest and (parent := job_name(flow_urn)):
            task = _unescaped(",".join(rest))
            is_whole = task.startswith(f"{parent.name}.")
            return Name(parent.namespace, task if is_whole else f"{parent.name}.{task}")
        case Urn("dataFlow" | "dataJob" as entity, _):
            raise ValueError(f"{text[:80]!r} is not the URN of a {entity}")
    return None


def field_of(text: str) -> tuple[str, str] | None:
    """Return the URN of a `schemaField`'s dataset or chart, and the column."""
    match parse_urn(text):
        case Urn("schemaField", (parent, *path)) if path:
            return parent, column_name(_unescaped(",".join(path)))
    return None


def column_name(field_path: str) -> str:
    """Drop a path's annotations: `[version=2.0].[type=struct].a.[type=int].b` is `a.b`."""
    return FIELD_ANNOTATION.sub("", field_path).rstrip(".")


def owner_name(text: str) -> str:
    return _unescaped(text.split(":", 3)[-1])


def in_datahub(name: Name) -> Name:
    """Give the platform and name for a dataset's URN, as DataHub's own connectors write them."""
    scheme = scheme_of(name.namespace)
    platform = "glue" if "aws:glue:" in name.namespace else PLATFORMS.get(scheme, scheme)
    written = name.name.lower() if platform == "snowflake" else name.name
    if platform in WITH_HOST_IN_NAME and (host := name.namespace.partition("://")[2].strip("/")):
        written = f"{host}/{written.strip('/')}".rstrip("/")
    return Name(escaped(platform), escaped(written))


def dataset_urn(name: Name, env: str) -> str:
    there = in_datahub(name)
    return f"urn:li:dataset:(urn:li:dataPlatform:{there.namespace},{there.name},{env})"


def escaped(text: str) -> str:
    return text.translate(str.maketrans(ESCAPES))


def _unescaped(text: str) -> str:
    for character, escape in ESCAPES.items():
        text = text.replace(escape, character)
    return text


def _platform(text: str) -> str:
    return _unescaped(text.removeprefix("urn:li:dataPlatform:"))


def _on_platform(platform_urn: str, name: str, env: str, namespace: str | None) -> Name:
    platform = _platform(platform_urn)
    if scheme := BUCKET_SCHEMES.get(platform):
        bucket, _, key = name.partition("/")
        return Name(f"{scheme}://{bucket}", key or "/")
    if platform in ROOTED:
        name = "/" + name.lstrip("/")
    if env.upper() != PRODUCTION:
        return Name(f"{platform}:{env.lower()}", name)
    return Name(namespace if namespace and scheme_of(namespace) == platform else platform, name)
