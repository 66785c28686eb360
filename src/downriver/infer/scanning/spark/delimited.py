"""CSV on Spark. The driver sees a file's first lines to find its layout, and then a sample."""

import csv
import json
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sf

from downriver.infer.scanning.csv_files import PADDING, only_ids, table_of
from downriver.infer.scanning.csv_layout import LINES_TO_JUDGE_BY, Header, find_header
from downriver.infer.scanning.source import Rows
from downriver.infer.scanning.spark.samples import full_scan, sample
from downriver.infer.tables import FullScan
from downriver.model.errors import InputError
from downriver.model.reports import Problem
from downriver.sources.files import HEAD_BYTES, READ_ERRORS, InputFile, describe_read_error

FAULT = "_fault"
BETWEEN_CELLS = "\x1f"
UTF_8, LATIN_1 = "UTF-8", "ISO-8859-1"
# Spark lacks the code page of Windows, which differs from Latin-1 only in these.
CONTROLS = bytes(range(0x80, 0xA0))
EXACTLY = {
    "mode": "FAILFAST",
    "multiLine": "true",
    "ignoreLeadingWhiteSpace": "false",
    "unescapedQuoteHandling": "RAISE_ERROR",
    # By default a quoted empty text is null too.
    "nullValue": "\0null\0",
}


class _Parsed(NamedTuple):
    rows: DataFrame
    total: int
    malformed: int
    parts_without_header: int


def read_csv(
    spark: SparkSession, label: str, paths: Sequence[str], options: dict[str, str], limit: int
) -> Rows:
    found = next(filter(None, (_layout(spark, path) for path in paths)), None)
    if found is None:
        return Rows([], 0)
    header, encoding = found
    options = options | _options(header, encoding)
    # A file is split among executors by its lines, which fails if a cell holds a line break.
    parsed = _parse(spark, paths, header, options) if encoding in (UTF_8, LATIN_1) else None
    if parsed is None or parsed.malformed:
        whole = _parse(spark, paths, header, options | {"multiLine": "true"})
        parsed = parsed if parsed and whole.malformed >= parsed.malformed else whole
    if parsed.parts_without_header and not header.is_missing:
        raise InputError("Spark needs the same header in each of its parts")
    table, key = sample(parsed.rows, parsed.total, limit, only_ids)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    read = table_of(label, header._replace(names=table.column_names), rows, parsed.total, key)
    problem = Problem(label, f"malformed rows were passed over: {parsed.malformed:,}")
    is_plain = encoding == UTF_8 and header.layout.header_line == (not header.is_missing)
    full = _full_scan(spark, paths, header, options, parsed) if is_plain else None
    return read._replace(problems=[problem] if parsed.malformed else [], full_scan=full)


def _full_scan(
    spark: SparkSession,
    paths: Sequence[str],
    header: Header,
    options: dict[str, str],
    parsed: _Parsed,
) -> FullScan:
    """Read each cell as the text that it is. One that is empty and not quoted is null."""
    own = [f"_c{place}" for place in range(len(header.names))]
    exact = options | EXACTLY | {"header": str(not header.is_missing)}
    reader = spark.read.schema(", ".join(f"{name} STRING" for name in own)).options(**exact)
    frame = reader.csv(list(paths))
    partitions = (frame[name].cast("string") for name in sorted(frame.columns[len(own) :]))
    rows = frame.select(*own, *partitions)
    return full_scan(rows, parsed.rows.columns, parsed.total, frame.inputFiles())


def _layout(spark: SparkSession, path: str) -> tuple[Header, str] | None:
    """The header and the encoding. Spark's lines of text still hold the file's own bytes."""
    lines = spark.read.text(path, lineSep="\n")
    starts = lines.select(sf.substring(lines.value.cast("binary"), 1, HEAD_BYTES))
    head = b"\n".join(line for (line,) in starts.take(LINES_TO_JUDGE_BY))
    encoding = json.detect_encoding(head).upper().removesuffix("-SIG").replace("-LE", "LE")
    if encoding != UTF_8:
        head = head[: len(head) // 4 * 4]
    elif head.decode(errors="ignore").encode() != head:
        encoding = LATIN_1
    try:
        header = find_header(InputFile(path, head))
    except READ_ERRORS as error:
        raise InputError(describe_read_error(error)) from None
    return header and (header, encoding.replace("-BE", "BE"))


def _options(header: Header, encoding: str) -> dict[str, str]:
    quoting = header.layout.quoting
    if quoting.get("quoting") == csv.QUOTE_NONE:
        raise InputError("Spark cannot read CSV that has backslashes in place of quotes")
    return {
        "sep": header.layout.delimiter,
        "escape": quoting.get("escapechar", '"'),
        "encoding": encoding,
        "ignoreLeadingWhiteSpace": "true",
        "columnNameOfCorruptRecord": FAULT,
    }


def _parse(
    spark: SparkSession, paths: Sequence[str], header: Header, options: dict[str, str]
) -> _Parsed:
    """No executor knows where in a file it is, so titles and headers are known by their cells."""
    own = [f"_c{place}" for place in range(max(header.width, len(header.names)))]
    schema = ", ".join(f"{name} STRING" for name in [*own, FAULT])
    frame = spark.read.schema(schema).options(**options).csv(list(paths))
    cells = [_cell(frame[name], options["encoding"]) for name in own]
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
    rows = frame.where(is_row & is_sound).select(
        *cells[: len(header.names)], *(_cell(frame[name], UTF_8) for name in partitions)
    )
    return _Parsed(rows.toDF(*header.names, *partitions), *(count or 0 for count in sums))


def _cell(column: Column, encoding: str) -> Column:
    cell = sf.coalesce(column.cast("string"), sf.lit(""))
    if encoding == LATIN_1:
        cell = sf.translate(cell, CONTROLS.decode("latin-1"), CONTROLS.decode("cp1252", "replace"))
    return sf.btrim(cell, sf.lit(PADDING))
