"""Fetching a DataFrame's rows: a sample, by the same hash as in every other engine, or all."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sf
from pyspark.sql.types import DecimalType, IntegralType, StringType

from downriver.infer.scanning import sampling
from downriver.infer.scanning.source import file_id
from downriver.infer.scanning.spark.errors import named_only
from downriver.infer.scanning.streaming import StreamedColumn, streamed
from downriver.infer.tables import FullScan
from downriver.model.errors import InputError

ORDER = "order"
CELLS_IN_A_PARTITION = 20_000
SAME_IN_DUCKDB = ("boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal")
TYPES = {"date": "DATE", "timestamp_ntz": "TIMESTAMP", "string": "VARCHAR"}
WITH_ITS_OFFSET = "yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX"


def sample(
    frame: DataFrame,
    total: int,
    limit: int,
    as_ids: Callable[[sampling.Head], sampling.Head] = list,
) -> tuple[pa.Table, int | None]:
    """Also the place of the key that chose the rows. `as_ids` blanks cells that are no keys."""
    names = frame.columns
    frame = frame.toDF(*(f"c{place}" for place in range(len(names))))

    def head() -> sampling.Head:
        kinds = (IntegralType, DecimalType, StringType)
        ids = (f.name if isinstance(f.dataType, kinds) else sf.lit(None) for f in frame.schema)
        return as_ids(frame.select(*ids).take(sampling.HEAD_ROWS))

    def fetch(cut: sampling.Cut) -> pa.Table:
        if cut.place is None:
            # One task reads on until it has enough, where many would each read that much.
            return frame.coalesce(1).limit(cut.most).toArrow()
        digest = sf.md5(sf.lower(sf.trim(frame[cut.place].cast("string"))))
        kept = frame.where(digest < cut.below).withColumn(ORDER, sf.monotonically_increasing_id())
        # The executors' rows arrive in any order.
        return kept.limit(cut.most).toArrow().sort_by(ORDER).drop_columns(ORDER)

    rows, place = sampling.draw(total, limit, head, fetch, len)
    return rows.rename_columns(names), place


def full_scan(
    frame: DataFrame, names: Sequence[str], total: int, storage: Sequence[str]
) -> FullScan:
    """Pass all the rows through the driver, a small partition at a time."""
    frame = frame.toDF(*(f"c{place}" for place in range(len(names))))

    def rows(columns: list[Column]) -> Iterator[Sequence[Any]]:
        with named_only():
            partitions = total * len(columns) // CELLS_IN_A_PARTITION + 1
            yield from frame.select(*columns).repartition(partitions).toLocalIterator()

    def batches(scratch: DuckDBPyConnection, wanted: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        exact = [_exactly(frame, names.index(name), name) for name in wanted]
        return streamed(scratch, [own for _, own in exact], total, rows([c for c, _ in exact]))

    files = (
        file_id(unquote(urlsplit(uri).path)) if uri.startswith("file:") else uri for uri in storage
    )
    return FullScan(batches, frozenset(files), is_streamed=True)


def _exactly(frame: DataFrame, place: int, name: str) -> tuple[Column, StreamedColumn]:
    column, type_name = frame[place], frame.dtypes[place][1]
    if type_name == "timestamp":
        return sf.date_format(column, WITH_ITS_OFFSET), StreamedColumn(name, "TIMESTAMPTZ")
    if type_name == "binary":
        return column, StreamedColumn(name, "BLOB", (bytes, bytearray))
    if type_name in TYPES or type_name.partition("(")[0] in SAME_IN_DUCKDB:
        return column.cast("string"), StreamedColumn(name, TYPES.get(type_name, type_name))
    raise InputError(f"Spark does not spell the values of {name} exactly")
