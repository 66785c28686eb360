"""What a job's SQL says that its column lineage does not."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select
from sqlglot import exp

from downriver.graph.lineage_graph import Arc
from downriver.graph.shapes import Script, Shape, shape_of
from downriver.profiles.code import read_run, sql_of
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import scan
from downriver.sql.text.steps import steps
from downriver.sql.text.tokens import tokenize
from downriver.store.derived import runs, shapes
from downriver.store.entries import decompress

SPREADS = (exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
NUMERIC_AGGREGATES = (exp.Sum, exp.Avg, exp.Corr, exp.CovarPop, exp.CovarSamp, *SPREADS)


class Demands(NamedTuple):
    filled_by_position: frozenset[str]
    """The last part of the name of each table that an INSERT fills by position."""
    summed: frozenset[str]
    """The columns inside aggregates that need numbers, such as `sum`."""
    picked: frozenset[str]
    """The columns inside other aggregates, such as `max`."""


def script_of(connection: Connection, arc: Arc) -> Script | None:
    """The SQL that last made this edge, with the literals of any one of its runs."""
    body = connection.scalar(
        select(shapes.c.body).where(shapes.c.id == _latest_shape(arc), shapes.c.has_sql)
    )
    return msgspec.json.decode(decompress(body), type=Shape).script if body else None


def exact_script_of(connection: Connection, arc: Arc) -> Script | None:
    """The same with the literals of its latest run, which must be read from the log."""
    its_runs = select(runs.c.id).where(runs.c.shape_id == _latest_shape(arc))
    key = connection.scalar(its_runs.order_by(runs.c.last_seen.desc(), runs.c.id).limit(1))
    run = read_run(connection, key) if key else None
    found = run and shape_of(run, arc.job_id, sql_of(run))
    return found[1].script if found else None


def _latest_shape(arc: Arc) -> str:
    latest, _ = max(arc.parts, key=lambda part: (part[1].last, part[0].shape_id))
    return str(latest.shape_id)


@lru_cache(maxsize=1024)
def demands_of(sql: str, dialect: str | None) -> Demands:
    trees = list(_trees(sql, known_dialect(dialect) or GENERIC))
    inserts = [insert for tree in trees for insert in tree.find_all(exp.Insert)]
    filled = [
        insert.this.find(exp.Table)
        for insert in inserts
        if insert.this and not insert.args.get("by_name")
    ]
    aggregated = [
        (isinstance(call, NUMERIC_AGGREGATES), column.name.lower())
        for tree in trees
        for call in tree.find_all(exp.AggFunc)
        for column in call.find_all(exp.Column)
    ]
    return Demands(
        filled_by_position=frozenset(table.name.lower() for table in filled if table),
        summed=frozenset(name for is_numeric, name in aggregated if is_numeric),
        picked=frozenset(name for is_numeric, name in aggregated if not is_numeric),
    )


def _trees(sql: str, dialect: str) -> Iterator[exp.Expr]:
    for step in steps(tokenize(*scan(plain_script(sql, dialect), dialect)), dialect):
        try:
            yield parse(step, dialect)
        except UnreadableError:
            continue
