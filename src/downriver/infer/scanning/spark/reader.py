"""Listing and reading, through Spark, its files and the tables of its catalog."""

import re
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import duckdb
from pyspark.sql import DataFrame, SparkSession

from downriver.infer.scanning.duck import raw_columns
from downriver.infer.scanning.file_tables import FileTable
from downriver.infer.scanning.source import Listed, Rows
from downriver.infer.scanning.spark.delimited import read_csv
from downriver.infer.scanning.spark.errors import FAILURES, explained, named_only
from downriver.infer.scanning.spark.samples import full_scan, sample
from downriver.model.errors import InputError
from downriver.sources.databases.snapshots import quoted
from downriver.sources.spark.naming import Naming, catalog_namespace
from downriver.sources.spark.plans.columns import Place

WILDCARD = re.compile(r"[][{}*?\\]")
METASTORE = ("spark.hadoop.hive.metastore.uris", "hive.metastore.uris")


class SparkReader:
    """A `server` is the start of a URI, such as `s3a://bucket`."""

    def __init__(self, spark: SparkSession, connection: duckdb.DuckDBPyConnection) -> None:
        self._spark = spark
        self._connection = connection

    def paths(self, server: str, root: PurePosixPath) -> list[PurePosixPath]:
        with explained("Spark cannot list it"):
            reader = self._spark.read.format("binaryFile").option("recursiveFileLookup", "true")
            uris = reader.load(_literal(server, root)).inputFiles()
        return [PurePosixPath(unquote(urlsplit(uri).path)) for uri in uris]

    def has_files(self, server: str, folder: PurePosixPath, pattern: str) -> bool:
        """Look into a folder that a listing passes over, as it does those that start with `_`."""
        reader = self._spark.read.format("binaryFile").option("pathGlobFilter", pattern)
        try:
            reader.load(_literal(server, folder))
        except FAILURES:
            return False
        return pattern == "*" or bool(reader.load(_literal(server, folder)).select("path").take(1))

    def read_files(self, server: str, table: FileTable, limit: int) -> Rows:
        paths = [_literal(server, part) for part in table.parts]
        partitions = list(table.partition(table.parts[0]))
        options = {"basePath": f"{server}{table.folder}"} if partitions else {}
        with named_only():
            if not table.is_parquet:
                label = f"{server}{table.parts[0]}".removeprefix("file://")
                return read_csv(self._spark, label, paths, options, limit)
            frame = self._spark.read.options(mergeSchema=True, **options).parquet(*paths)
            return self._read(_as_duckdb_has_them(frame, partitions), limit)

    def catalog_tables(self, database: str) -> list[Listed]:
        """`database` may start with a catalog's name. Tables are named as in Spark's own logs."""
        if not database:
            raise InputError("give a database of Spark's catalog as catalog://DATABASE")
        levels, settings = database.split("."), self._spark.conf
        with explained("Spark cannot list it"):
            tables = self._spark.catalog.listTables(quoted(*levels, quote="`"))
            metastore = next(filter(None, (settings.get(key, None) for key in METASTORE)), None)
            naming = Naming(
                catalog_namespace(metastore, settings.get("spark.sql.warehouse.dir")), {}
            )
        return [
            Listed(
                table.name,
                naming.dataset(Place(table=f"{database}.{table.name}")).name,
                partial(self._read_table, quoted(*levels, table.name, quote="`"), table.tableType),
                is_view=table.tableType == "VIEW",
            )
            for table in tables
            if not table.isTemporary
        ]

    def _read_table(self, name: str, kind: str, limit: int) -> Rows:
        with named_only():
            return self._read(self._spark.table(name), limit, is_view=kind == "VIEW")

    def _read(self, frame: DataFrame, limit: int, *, is_view: bool = False) -> Rows:
        """DuckDB converts the sample, so that its values and types are those of either engine."""
        total = frame.count()
        rows, key = sample(frame, total, limit)
        try:
            columns = raw_columns(self._connection.from_arrow(rows))
        except duckdb.Error as error:
            raise InputError(
                f"Spark's sample of it is unreadable: {type(error).__name__}"
            ) from None
        names = [column.name for column in columns]
        full = full_scan(frame, names, total, [] if is_view else frame.inputFiles())
        return Rows(columns, total, None if key is None else names[key], full_scan=full)


def _as_duckdb_has_them(frame: DataFrame, partitions: list[str]) -> DataFrame:
    """Partitions in the order of their names, and whole numbers in them as BIGINT."""
    if not partitions or sorted(frame.columns[-len(partitions) :]) != partitions:
        return frame
    names = [*frame.columns[: -len(partitions)], *partitions]
    narrow = {name for name, type_name in frame.dtypes if name in partitions and type_name == "int"}
    columns = {name: frame[quoted(name, quote="`")] for name in names}
    return frame.select(*(c.cast("bigint") if n in narrow else c for n, c in columns.items()))


def _literal(server: str, path: PurePosixPath) -> str:
    """Spark takes a path for a pattern."""
    return server + WILDCARD.sub(r"\\\g<0>", str(path))
