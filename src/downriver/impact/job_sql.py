"""What a job's SQL says that its column lineage does not."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from sqlglot import exp

from downriver.impact.checking.results import Checked, TableSchema
from downriver.impact.tables import Table
from downriver.lineage.signatures import Script
from downriver.model.lineage import grouped, postorder
from downriver.model.names import mentions
from downriver.sql.dialects import GENERIC, known_dialect
from downriver.sql.lineage.script import Names
from downriver.sql.parsing import UnreadableError, marked_position, parse
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import scan
from downriver.sql.text.procedural import steps
from downriver.sql.text.tokens import at, tokenize

SPREADS = (exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
NUMERIC_AGGREGATES = (exp.Sum, exp.Avg, exp.Corr, exp.CovarPop, exp.CovarSamp, *SPREADS)
# A star that is neither a product's nor that of `count(*)`, or DuckDB's query with no select list.
STAR = re.compile(r"(?:[.,/]|\b(?:select|distinct|all))\s*\*|\bcolumns\s*\(|(?:\(|\bas|^)\s*from\b")
TEMPLATE = re.compile(r"\{[{%]")


class Demands(NamedTuple):
    filled_by_position: set[str]
    """The last part of the name of each table that an INSERT fills by position."""
    summed: set[str]
    """The columns inside aggregates that need numbers, such as `sum`."""
    picked: set[str]
    """The columns inside other aggregates, such as `max`."""
    made_from_rows: set[str]
    """The aliases whose values depend on which rows there are, as that of `count(*)` does."""
    has_set_operation: bool


class JobSql:
    """The SQL with which a job makes `target`. `find` gives a table by its name in the SQL."""

    def __init__(
        self, script: Script, target: str | None, find: Callable[[str], Table | None]
    ) -> None:
        context = script.context
        self.text, self.target, self.find = script.text, target, find
        self.dialect = known_dialect(script.dialect)
        self.database = context.default_database if context else None
        self.schema = context.default_schema if context else None

    @property
    def demands(self) -> Demands:
        return _demands_of(self.text, self.dialect or GENERIC)

    @cached_property
    def has_star(self) -> bool:
        return STAR.search(self.text.lower()) is not None

    def may_name(self, column: str) -> bool:
        """Check whether the text has the column's name, or a template that could supply it."""
        return mentions(self.text, [column.rpartition(".")[2]]) or bool(TEMPLATE.search(self.text))

    @property
    def lines_up_stars(self) -> bool:
        """Whether it has a `*` and a set operation, so that it may rely on the columns' order."""
        return self.has_star and self.demands.has_set_operation

    def may_need(self, column: str) -> bool:
        """Check whether it may fail without a column: by name, or by the width of a `*`."""
        inserts_star = self.has_star and bool(self.demands.filled_by_position)
        return self.may_name(column) or self.lines_up_stars or inserts_star

    def check(self, schemas: Mapping[str, TableSchema], text: str | None = None) -> Checked:
        """Check it, or other text in its place. `schemas` stand in for those of some nodes."""
        # Incidents follow changes too, and never need the checker, which is slow to import.
        from downriver.impact.checking.scripts import check

        def schema_of(name: str) -> TableSchema | None:
            table = self.find(name)
            return schemas.get(table.dataset.id, table.schema) if table else None

        names = Names(self.dialect or GENERIC, self.database, self.schema)
        return check(self.text if text is None else text, names, schema_of, self.target)


def trees_of(sql: str, dialect: str | None) -> list[exp.Expr]:
    """Parse those of a script's statements that can be, and put their literals back."""
    dialect, trees = known_dialect(dialect) or GENERIC, []
    for step in steps(tokenize(*scan(plain_script(sql, dialect), dialect)), dialect):
        with suppress(UnreadableError):
            trees.append(parse(step, dialect).copy())
            for node in trees[-1].find_all(exp.Literal, exp.Var):
                if (position := marked_position(node.name)) is not None:
                    node.set("this", at(step, position).text)
    return trees


@lru_cache(maxsize=1024)
def _demands_of(sql: str, dialect: str) -> Demands:
    trees = trees_of(sql, dialect)
    aliases = [alias for tree in trees for alias in tree.find_all(exp.Alias)]
    has_set_operation = any(tree.find(exp.SetOperation) for tree in trees)
    demands = Demands(set(), set(), set(), _made_from_rows(aliases), has_set_operation)
    for node in (node for tree in trees for node in tree.find_all(exp.Insert, exp.AggFunc)):
        if isinstance(node, exp.AggFunc):
            names = demands.summed if isinstance(node, NUMERIC_AGGREGATES) else demands.picked
            names.update(column.name.lower() for column in node.find_all(exp.Column))
        elif node.this and not node.args.get("by_name") and (table := node.this.find(exp.Table)):
            demands.filled_by_position.add(table.name.lower())
    return demands


def _made_from_rows(aliases: list[exp.Alias]) -> set[str]:
    """Follow such values from alias to alias by name alone, which is enough to rank by."""
    users = grouped(
        (column.name.lower(), alias.alias.lower())
        for alias in aliases
        for column in alias.find_all(exp.Column)
    )
    first = [alias.alias.lower() for alias in aliases if _depends_on_rows(alias)]
    return set(postorder(first, users.__getitem__))


def _depends_on_rows(alias: exp.Alias) -> bool:
    if not alias.find(exp.Column) and alias.find_ancestor(exp.CTE, exp.Join):
        # A constant, which an outer join turns into a sign that a row was found.
        return not alias.find(exp.Null)
    calls = alias.find_all(exp.AggFunc, exp.RowNumber, exp.Exists)
    return any(isinstance(call, exp.Exists) or not call.find(exp.Column) for call in calls)
