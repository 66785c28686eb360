"""What a table holds, summed up so that two versions of it can be compared without their rows."""

from collections.abc import Iterator
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from downriver.rehearsal.quoting import quoted


class Contents(NamedTuple):
    columns: dict[str, str]
    rows: int
    checksums: tuple[int | None, ...]
    """Of whole rows, and then of each column. The order of the rows plays no part."""


def contents_of(cursor: DuckDBPyConnection, table: str) -> Contents:
    relation = cursor.sql(f"FROM {table}")
    columns = dict(zip(relation.columns, map(str, relation.types), strict=True))
    values = [f"{_comparable(*column)} AS c{at}" for at, column in enumerate(columns.items())]
    names = [f"c{at}" for at in range(len(columns))]
    sums = ", ".join(f"sum(hash({name}))" for name in [", ".join(names), *names])
    query = f"SELECT count(*), {sums} FROM (SELECT {', '.join(values)} FROM {table})"
    [(rows, *checksums)] = cursor.execute(query).fetchall()
    return Contents(columns, rows, tuple(checksums))


def _comparable(column: str, type_: str) -> str:
    """To ten digits, since a sum's last ones depend on the order of its rows."""
    name = quoted(column)
    if type_ != "DOUBLE":
        return name
    scale = f"pow(10, floor(log10(abs({name}))))"
    rounded = f"round({name} / {scale}, 9) * {scale}"
    return f"CASE WHEN {name} = 0 OR NOT isfinite({name}) THEN {name} ELSE {rounded} END"


def difference(before: object, after: object) -> str:
    if isinstance(before, Contents) and isinstance(after, Contents):
        return "; ".join(_differences(before, after)) or "its values are paired differently"
    return "its result differs"


def altered_columns(before: Contents, after: Contents) -> set[str] | None:
    """Those that are gone, new or hold other values. None where the rows are others."""
    old, new = (set(zip(c.columns.items(), c.checksums[1:], strict=True)) for c in (before, after))
    altered = {name for (name, _), _ in old ^ new}
    return altered if altered and before.rows == after.rows else None


def _differences(before: Contents, after: Contents) -> Iterator[str]:
    old, new = before.columns, after.columns
    sums = [dict(zip(c.columns, c.checksums[1:], strict=True)) for c in (before, after)]
    kept = [name for name in old if name in new]
    groups = {
        "loses": [name for name in old if name not in new],
        "gains": [name for name in new if name not in old],
        "has another type in": [name for name in kept if old[name] != new[name]],
    }
    if before.rows != after.rows:
        yield f"has {after.rows:,} row{'s' * (after.rows != 1)} in place of {before.rows:,}"
    else:
        groups["differs in"] = [n for n in kept if old[n] == new[n] and sums[0][n] != sums[1][n]]
    yield from (f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)
