"""Names of datasets and jobs, their ids, and which spellings mean the same dataset."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from downriver.model.values import Value

MAX_LEAF_LENGTH = 100
READS_JOB = "queries"
"""The one job of a database's logged statements that write nothing."""

SCHEME_SYNONYMS = {
    "postgresql": "postgres",
    "mariadb": "mysql",
    "sqlserver": "mssql",
    "s3a": "s3",
    "s3n": "s3",
    "gcs": "gs",
    "abfs": "abfss",
    "wasb": "wasbs",
}
DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306, "redshift": 5439, "mssql": 1433}
DEFAULT_SCHEMAS = {"postgres": "public", "redshift": "public", "mssql": "dbo"}
CASE_BLIND = {"snowflake", "redshift", "duckdb", "sqlite", "mssql", "hive", "databricks", "trino"}
CASE_BLIND |= {"awsathena", "unitycatalog", "unity-catalog"}
OBJECT_STORES = {"s3", "gs", "abfss", "wasbs"}
FILE_SYSTEMS = OBJECT_STORES | {"file", "hdfs", "dbfs", "ftp", "sftp"}

_DAY = r"(?:19|20)\d\d[-_/]?(?:0[1-9]|1[0-2])[-_/]?(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[-_T/]?\d\d(?:[-_:]?\d\d){0,2}Z?)?"
# A folder such as `table=orders` says which dataset it is, not which part of one.
_NAMING_KEY = (
    "(?i:table|dataset|topic|entity|schema|db|database|layer|zone|stage|env|source)(?:_name)?"
)
_GENERATED_FILE = r"(?:part-\d|data_\d+\.|\d{5,6}[-_]\d|[\da-f]{8}-[\da-f-]{27}[-_.])[^/]*"
PATH_FOLDS = (
    (re.compile(rf"(?<=[^/])/(?!{_NAMING_KEY}=)[A-Za-z_]\w*=[^/]*"), ""),
    (re.compile(rf"(?<=[^/])/{_GENERATED_FILE}\Z"), ""),
    (re.compile(rf"(?<![A-Za-z\d]){_DAY}{_CLOCK}(?![A-Za-z\d])"), "*"),
)
TABLE_FOLDS = (
    (re.compile(r"__dbt_(?:tmp|backup)_?\d*\Z", re.IGNORECASE), ""),
    (re.compile(r"\$(?:19|20)\d{4,8}\Z"), ""),
    (re.compile(rf"(?<=_)p?{_DAY}{_CLOCK}\Z"), "*"),
    (re.compile(r"([^\W_]_+te?mp_)(?=[a-f_]*\d)[\da-f_]{6,}\Z", re.IGNORECASE), r"\1*"),
)


class Name(Value, frozen=True, order=True):
    namespace: str
    name: str


def id_of(*parts: object) -> str:
    """Make a short id that is safe in a URL, and the same for equal parts in every store."""
    return blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=10).hexdigest()


@lru_cache(maxsize=65_536)
def dataset_id(name: Name) -> str:
    return id_of("dataset", name.namespace, name.name)


@lru_cache(maxsize=65_536)
def job_id(name: Name) -> str:
    return id_of("job", name.namespace, name.name)


def has_suffix(name: str, suffix: str) -> bool:
    """Say whether `suffix` is the name, its last dotted parts, or the last parts of its path."""
    return name == suffix or name.endswith((f".{suffix}", f"/{suffix}"))


def is_same_table(name: str, other: str) -> bool:
    """Tell whether two names differ only in their case, or in how far they are qualified."""
    return has_suffix(name.lower(), other.lower()) or has_suffix(other.lower(), name.lower())


def mentions(text: str, names: Iterable[str]) -> bool:
    """Tell whether a text has any of these names as a whole word, in any case."""
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE) for name in names)


def leaf_of(name: str) -> str:
    """Take the last part of a name, in lower case. All the name's suffixes share it."""
    return name.rpartition("/")[2].rpartition(".")[2].lower()[-MAX_LEAF_LENGTH:]


def quoted(*parts: str, quote: str = '"') -> str:
    """Format the parts of a name as a quoted SQL identifier."""
    return ".".join(quote + part.replace(quote, quote * 2) + quote for part in parts)


def name_of_relation(relation: str, namespace: str) -> Name:
    """Name the dataset that SQL means by a table name, a URL or a path."""
    scheme, is_url, rest = relation.partition("://")
    if is_url and scheme != "file":
        bucket, _, key = rest.partition("/")
        return Name(f"{scheme}://{bucket}", key or "/")
    if is_url or ("/" in relation and not relation.startswith("@")):
        return Name("file", rest or relation)
    return Name(namespace, relation)


class Identity(NamedTuple):
    name: Name
    is_part: bool
    """The name is one shard, partition or temporary copy: dropping it leaves the dataset."""


def scheme_of(namespace: str) -> str:
    scheme = namespace.partition(":")[0].lower()
    return SCHEME_SYNONYMS.get(scheme, scheme)


def normal_namespace(namespace: str) -> str:
    scheme = scheme_of(namespace)
    _, is_url, rest = namespace.partition("://")
    if not is_url:
        return namespace
    host, slash, path = rest.rstrip("/").partition("/")
    if scheme in DEFAULT_PORTS and host and not re.search(r":\d+\Z", host):
        host = f"{host}:{DEFAULT_PORTS[scheme]}"
    return f"{scheme}://{host.lower()}{slash}{path}" if host or path else scheme


@lru_cache(maxsize=65_536)
def identify(name: Name) -> Identity:
    """Put a name in its normal form, with shards and partitions folded into their dataset."""
    scheme = scheme_of(name.namespace)
    whole = name.name.lower() if scheme in CASE_BLIND else name.name
    # In Snowflake, `@stage/folder` is a path too.
    is_path = scheme in FILE_SYSTEMS or whole.startswith("@")
    if is_path:
        trimmed = whole.strip("/") if scheme in OBJECT_STORES else whole.rstrip("/")
        whole = trimmed or "/"
    folded = whole
    for pattern, replacement in PATH_FOLDS if is_path else TABLE_FOLDS:
        folded = pattern.sub(replacement, folded)
    return Identity(Name(normal_namespace(name.namespace), folded), is_part=folded != whole)


class Identities:
    """The identities of names, after the user's own mapping of namespaces."""

    def __init__(self, namespaces: Mapping[str, str]) -> None:
        self._namespaces = {normal_namespace(old): new for old, new in namespaces.items()}

    def mapped(self, name: Name) -> Name:
        if not self._namespaces:
            return name
        namespace = self._namespaces.get(normal_namespace(name.namespace), name.namespace)
        return Name(namespace, name.name)

    def of(self, name: Name) -> Identity:
        return identify(self.mapped(name))

    def dataset_id(self, name: Name) -> str:
        return dataset_id(self.of(name).name)

    def job_id(self, name: Name) -> str:
        return job_id(self.mapped(name))
