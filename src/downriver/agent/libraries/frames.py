"""The rules that pandas and polars share: reading, writing and joining."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from .. import files
from ..journal import journal
from ..operations import Call, Plan, Rule
from ..statements import latest
from ..traces import IDENTITY, JOIN, UNTRACED, Columns, Trace, escape, mixed, table_level

Describe = Callable[[Any], tuple[dict[Any, str], "int | None"]]
"""A frame's columns with their types, and its number of rows."""


def same(call: Call) -> Plan:
    return call.this


def location_in(call: Call, names: Collection[str]) -> str | None:
    """Find the file that a call names, in the first of these arguments that it has."""
    return files.location_of(next((call.arguments[n] for n in names if n in call.arguments), None))


def writing_file(targets: Collection[str], as_written: Callable[[Call], tuple[Any, ...]]) -> Rule:
    """Make a writer's rule. `as_written` gives the rest of the arguments of `files.write`."""

    def rule(call: Call) -> Plan:
        location = location_in(call, targets)
        if location is None:
            escape(call.this)
            return None
        written = as_written(call)
        return lambda _: files.write(location, *written)

    return rule


def reading_query(describe: Describe) -> Rule:
    def finish(result: Any) -> Trace:
        if latest.query is None:
            journal.note("gap", "a frame was read through a database driver that is not watched")
            return UNTRACED
        if not hasattr(result, "columns"):
            return UNTRACED
        return latest.query.result(*describe(result))

    def rule(_: Call) -> Plan:
        latest.query = None
        return finish

    return rule


def writing_table(
    schema: dict[Any, str], rows: int | None, trace: Trace, nulls: files.Nulls | None = None
) -> Plan:
    def finish(_: object) -> None:
        if latest.insert:
            files.write(latest.insert.key, schema, rows, trace, nulls)
        elif rows:
            journal.note("gap", "a frame was written by a database driver that is not watched")

    latest.insert = None
    return finish


def joined(
    left: Trace, right: Trace, columns: Columns, keys: tuple[Sequence[Any], Sequence[Any]]
) -> Trace:
    trace = Trace(table_level([left, right]).sources, columns, left.indirect | right.indirect)
    return trace.with_indirect(left.origins_of(keys[0]) | right.origins_of(keys[1]), JOIN)


def shared_key(left: Trace, right: Trace, names: tuple[Any, Any], how: str) -> Columns:
    """Trace the one column that stands for the keys of both sides."""
    sides = [left.columns.get(names[0]), right.columns.get(names[1])]
    taken = sides if how in ("outer", "full") else sides[1:] if how == "right" else sides[:1]
    return {names[0]: mixed(taken, IDENTITY)}
