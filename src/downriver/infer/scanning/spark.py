"""Lists and samples, through the user's own Spark session, files and the tables of its catalog."""

import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from downriver.infer.scanning import base
from downriver.infer.scanning.base import Listed, Rows, StreamedColumn, file_id, streamed
from downriver.infer.scanning.csv_columns import Header, find_header
from downriver.infer.scanning.csv_files import PADDING, only_ids, table_of
from downriver.infer.scanning.duck import raw_columns
from downriver.infer.scanning.file_tables import FileTable
from downriver.infer.tables import FullScan
from downriver.model.errors import InputError
from downriver.model.names import quoted
from downriver.model.reports import Problem
from downriver.plugins.extras import needs_extra
from downriver.redaction import redact_text
from downriver.sources.files import HEAD_BYTES, READ_ERRORS, InputFile, describe_read_error
from downriver.sources.spark.plans.scope import Place
from downriver.sources.spark.work import Naming, catalog_namespace
from downriver.sources.tabular.delimited import MAX_SAMPLE_LINES

try:
    # PySpark warns of versions of pandas, which is not used with it here.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import pyarrow as pa
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException
        from pyspark.sql import Column, DataFrame, SparkSession
        from pyspark.sql import functions as sf
        from pyspark.sql.types import DecimalType, IntegralType, StringType
except ImportError:
    raise InputError(needs_extra("--engine spark", "spark")) from None

FAILURES = (PySparkException, Py4JError, OSError)
CONDITION = re.compile(r"\[([A-Z_]{6,}(?:\.[A-Z_]+)?)\]")
EXCEPTION = re.compile(r"\w+(?:Exception|Error)\b")
CALL = re.compile(r"An error occurred while calling \S+\s*:\s*(?:[\w.$]+: )*")
NO_JAVA = "it needs Java 17 or later, on the PATH or at JAVA_HOME, and a valid configuration"

ORDER = "order"
CELLS_IN_A_PARTITION = 20_000
SAME_IN_DUCKDB = ("boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal")
TYPES = {"date": "DATE", "timestamp_ntz": "TIMESTAMP", "string": "VARCHAR"}
WITH_ITS_OFFSET = "yyyy-MM-dd HH:mm:ss.SSSSSSXXXXX"

FAULT = "_fault"
BETWEEN_CELLS = "\x1f"
UTF_8 = "UTF-8"
MAY_NOT_BE_UTF_8 = "some characters could not be decoded; save the file as UTF-8"
LENIENTLY = {"ignoreLeadingWhiteSpace": "true", "columnNameOfCorruptRecord": FAULT}
EXACTLY = {
    "mode": "FAILFAST",
    "multiLine": "true",
    "ignoreLeadingWhiteSpace": "false",
    "unescapedQuoteHandling": "RAISE_ERROR",
    # By default a quoted empty text is null too.
    "nullValue": "\0null\0",
}

WILDCARD = re.compile(r"[][{}*?\\]")
METASTORE = ("spark.hadoop.hive.metastore.uris", "hive.metastore.uris")

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2


class _Parsed(NamedTuple):
    rows: DataFrame
    total: int
    malformed: int
    parts_without_header: int


class SparkReader:
    """Reads tables through Spark. A `server` is the start of a URI, such as `s3a://bucket`."""

    def __init__(self, spark: SparkSession, connection: duckdb.DuckDBPyConnection) -> None:
        self._spark = spark
        self._connection = connection

    def paths(self, server: str, root: PurePosixPath) -> list[PurePosixPath]:
        with _explained("Spark cannot list it"):
            reader = self._spark.read.format("binaryFile").option("recursiveFileLookup", "true")
            uris = reader.load(_literal(server, root)).inputFiles()
        return [PurePosixPath(_path_in(uri)) for uri in uris]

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
        with _named_only():
            if not table.is_parquet:
                label = f"{server}{table.parts[0]}".removeprefix("file://")
                return _read_csv(self._spark, label, paths, options, limit)
            frame = self._spark.read.options(mergeSchema=True, **options).parquet(*paths)
            return self._read(_as_duckdb_has_them(frame, partitions), limit)

    def catalog_tables(self, database: str) -> list[Listed]:
        """List a database's tables, named as in Spark's logs. It may start with a catalog."""
        if not database:
            raise InputError("give a database of Spark's catalog as catalog://DATABASE")
        levels, settings = database.split("."), self._spark.conf
        with _explained("Spark cannot list it"):
            tables = self._spark.catalog.listTables(quoted(*levels, quote="`"))
            metastore = next(filter(None, (settings.get(key, None) for key in METASTORE)), None)
            namespace = catalog_namespace(metastore, settings.get("spark.sql.warehouse.dir"))
        return [
            Listed(
                table.name,
                Naming(namespace, {}).dataset(Place(table=f"{database}.{table.name}")).name,
                partial(self._read_table, quoted(*levels, table.name, quote="`"), table.tableType),
                is_view=table.tableType == "VIEW",
            )
            for table in tables
            if not table.isTemporary
        ]

    def _read_table(self, name: str, kind: str, limit: int) -> Rows:
        with _named_only():
            return self._read(self._spark.table(name), limit, is_view=kind == "VIEW")

    def _read(self, frame: DataFrame, limit: int, *, is_view: bool = False) -> Rows:
        """Sample a table. DuckDB converts the sample, so both engines give the same values."""
        total = frame.count()
        rows, key = _sample(frame, total, limit)
        try:
            columns = raw_columns(self._connection.from_arrow(rows))
        except duckdb.Error as error:
            cause = type(error).__name__
            raise InputError(f"Spark's sample of it is unreadable: {cause}") from None
        names = [column.name for column in columns]
        full = _full_scan(frame, names, total, [] if is_view else frame.inputFiles())
        return Rows(columns, total, None if key is None else names[key], full_scan=full)


def users_session() -> SparkSession:
    """Get the active session, or start one as the user configured. It is never stopped."""
    if not hasattr(DataFrame, "toArrow"):
        raise InputError(needs_extra("with PySpark older than 4, --engine spark", "spark"))
    with suppress(PySparkException):
        return SparkSession.active()
    builder = SparkSession.builder.appName("downriver infer")
    quietly = warnings.catch_warnings(action="ignore", category=FutureWarning)
    with quietly, _output_kept_clean(), _explained("Spark did not start"):
        return builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Report a failure in Spark's words. Use it only for a step that reads no rows."""
    try:
        yield
    except FAILURES as error:
        message = CALL.sub("", str(error)).partition("\n")[0].partition(" SQLSTATE")[0]
        cause = NO_JAVA if "JAVA_GATEWAY_EXITED" in message else redact_text(message)
        raise InputError(f"{what}: {cause}") from None


@contextmanager
def _named_only() -> Iterator[None]:
    """Report a failure by its name alone, since its message may quote a value."""
    try:
        yield
    except FAILURES as error:
        message = str(error)
        names = CONDITION.findall(message) or EXCEPTION.findall(message) or [type(error).__name__]
        raise InputError(f"Spark cannot read it: {names[0]}") from None


def _sample(
    frame: DataFrame, total: int, limit: int, as_ids: Callable[[base.Head], base.Head] = list
) -> tuple[pa.Table, int | None]:
    """Fetch a sample and the index of its key. `as_ids` blanks the cells that are no keys."""
    names = frame.columns
    frame = frame.toDF(*(f"c{place}" for place in range(len(names))))

    def head() -> base.Head:
        kinds = (IntegralType, DecimalType, StringType)
        ids = (f.name if isinstance(f.dataType, kinds) else sf.lit(None) for f in frame.schema)
        return as_ids(frame.select(*ids).take(base.HEAD_ROWS))

    def fetch(cut: base.Cut) -> pa.Table:
        if cut.place is None:
            # One task reads on until it has enough, where many would each read that much.
            return frame.coalesce(1).limit(cut.most).toArrow()
        digest = sf.md5(sf.lower(sf.trim(frame[cut.place].cast("string"))))
        kept = frame.where(digest < cut.below).withColumn(ORDER, sf.monotonically_increasing_id())
        # The executors' rows arrive in any order.
        return kept.limit(cut.most).toArrow().sort_by(ORDER).drop_columns(ORDER)

    rows, place = base.draw(total, limit, head, fetch, len)
    return rows.rename_columns(names), place


def _full_scan(frame: DataFrame, names: list[str], total: int, storage: list[str]) -> FullScan:
    """Pass all the rows through the driver, a small partition at a time."""
    frame = frame.toDF(*(f"c{place}" for place in range(len(names))))

    def rows(columns: list[Column]) -> Iterator[Sequence[Any]]:
        with _named_only():
            partitions = total * len(columns) // CELLS_IN_A_PARTITION + 1
            yield from frame.select(*columns).repartition(partitions).toLocalIterator()

    def batches(scratch: DuckDBPyConnection, wanted: Sequence[str]) -> Iterator[DuckDBPyRelation]:
        exact = [_exactly(frame, names.index(name), name) for name in wanted]
        return streamed(scratch, [own for _, own in exact], total, rows([c for c, _ in exact]))

    files = (file_id(_path_in(uri)) if uri.startswith("file:") else uri for uri in storage)
    return FullScan(batches, frozenset(files), is_streamed=True)


def _exactly(frame: DataFrame, place: int, name: str) -> tuple[Column, StreamedColumn]:
    column, type_name = frame[place], frame.dtypes[place][1]
    if type_name == "timestamp":
        return sf.date_format(column, WITH_ITS_OFFSET), StreamedColumn(name, "TIMESTAMPTZ")
    if type_name == "binary":
        return column, StreamedColumn(name, "BLOB", (bytes, bytearray))
    if type_name in TYPES or type_name.partition("(")[0] in SAME_IN_DUCKDB:
        return column.cast("string"), StreamedColumn(name, TYPES.get(type_name, type_name))
    raise InputError(f"Spark does not give the values of {name} exactly")


def _read_csv(
    spark: SparkSession, label: str, paths: Sequence[str], options: dict[str, str], limit: int
) -> Rows:
    found = next(filter(None, (_find_header(spark, path) for path in paths)), None)
    if found is None:
        return Rows([], 0)
    header, encoding = found
    layout = {"sep": header.layout.delimiter, "escape": header.escape, "encoding": encoding}

    def as_texts(names: list[str], more: dict[str, str]) -> DataFrame:
        reader = spark.read.schema(", ".join(f"{name} STRING" for name in names))
        return reader.options(**LENIENTLY | options | layout | more).csv(list(paths))

    own = [f"_c{place}" for place in range(max(header.width, len(header.names)))]
    # A file is split among executors by its lines, which fails if a cell holds a line break.
    parsed = _parse_csv(as_texts([*own, FAULT], {}), header) if encoding == UTF_8 else None
    if parsed is None or parsed.malformed:
        whole = _parse_csv(as_texts([*own, FAULT], {"multiLine": "true"}), header)
        parsed = parsed if parsed and whole.malformed >= parsed.malformed else whole
    if parsed.parts_without_header and not header.is_missing:
        raise InputError("Spark needs the same header in each of its parts")
    table, key = _sample(parsed.rows, parsed.total, limit, only_ids)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    read = table_of(label, header._replace(names=table.column_names), rows, parsed.total, key)
    faults = [f"malformed rows were passed over: {parsed.malformed:,}"] if parsed.malformed else []
    faults += [MAY_NOT_BE_UTF_8] if any("\ufffd" in cell for row in rows for cell in row) else []
    read = read._replace(problems=[Problem(label, fault) for fault in faults])
    if encoding != UTF_8 or header.layout.header_line != (not header.is_missing):
        return read
    # In full, each cell is the text that it is. One that is empty and not quoted is null.
    named = own[: len(header.names)]
    frame = as_texts(named, EXACTLY | {"header": str(not header.is_missing)})
    partitions = (frame[name].cast("string") for name in sorted(frame.columns[len(named) :]))
    exact, files = frame.select(*named, *partitions), frame.inputFiles()
    return read._replace(full_scan=_full_scan(exact, parsed.rows.columns, parsed.total, files))


def _find_header(spark: SparkSession, path: str) -> tuple[Header, str] | None:
    """Find a file's header and encoding. Spark's lines of text still hold its own bytes."""
    lines = spark.read.text(path, lineSep="\n")
    starts = lines.select(sf.substring(lines.value.cast("binary"), 1, HEAD_BYTES))
    head = b"\n".join(line for (line,) in starts.take(MAX_SAMPLE_LINES))
    encoding = json.detect_encoding(head).upper().removesuffix("-SIG").replace("-LE", "LE")
    if encoding != UTF_8:
        head = head[: len(head) // 4 * 4]
    try:
        header = find_header(InputFile(path, head))
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None
    return header and (header, encoding.replace("-BE", "BE"))


def _parse_csv(frame: DataFrame, header: Header) -> _Parsed:
    """Parse the rows. No executor knows its line, so titles and headers are known by content."""
    own = frame.columns[: frame.columns.index(FAULT)]
    cells = [_cell(frame[name]) for name in own]
    line = sf.concat_ws(BETWEEN_CELLS, *(sf.when(cell != "", cell) for cell in cells))
    above = [BETWEEN_CELLS.join(filter(None, row[: len(own)])) for row in [[], *header.above]]
    is_row, is_sound = ~line.isin(above), frame[FAULT].isNull()
    by_file = frame.withColumn("_file", sf.input_file_name()).groupBy("_file")
    counts = by_file.agg(
        sf.count_if(is_row & is_sound),
        sf.count_if(is_row & ~is_sound),
        (sf.bool_or(is_row) & ~sf.bool_or(line == above[-1])).cast("int"),
    )
    sums = counts.drop("_file").groupBy().sum().collect()[0]
    partitions = sorted(frame.columns[len(own) + 1 :])
    kept = [*cells[: len(header.names)], *(_cell(frame[name]) for name in partitions)]
    rows = frame.where(is_row & is_sound).select(*kept)
    return _Parsed(rows.toDF(*header.names, *partitions), *(count or 0 for count in sums))


def _cell(column: Column) -> Column:
    return sf.btrim(sf.coalesce(column.cast("string"), sf.lit("")), sf.lit(PADDING))


def _as_duckdb_has_them(frame: DataFrame, partitions: list[str]) -> DataFrame:
    """Put partitions in the order of their names, and make whole numbers in them BIGINT."""
    if not partitions or sorted(frame.columns[-len(partitions) :]) != partitions:
        return frame
    names = [*frame.columns[: -len(partitions)], *partitions]
    narrow = {name for name, type_name in frame.dtypes if name in partitions and type_name == "int"}
    columns = {name: frame[quoted(name, quote="`")] for name in names}
    return frame.select(*(c.cast("bigint") if n in narrow else c for n, c in columns.items()))


def _path_in(uri: str) -> str:
    return unquote(urlsplit(uri).path)


def _literal(server: str, path: PurePosixPath) -> str:
    """Escape a path, which Spark would take for a pattern."""
    return server + WILDCARD.sub(r"\\\g<0>", str(path))


@contextmanager
def _output_kept_clean() -> Iterator[None]:
    """Give the JVM standard error as its output, lest it print into the JSON."""
    sys.stdout.flush()
    ours = os.dup(STANDARD_OUTPUT)
    os.dup2(STANDARD_ERROR, STANDARD_OUTPUT)
    try:
        yield
    finally:
        os.dup2(ours, STANDARD_OUTPUT)
        os.close(ours)
