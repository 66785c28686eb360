"""Check that what a statement writes fits the table that it goes to."""

from collections import Counter

from sqlglot import exp

from downriver.impact.checking.engines import Use
from downriver.impact.checking.results import Certainty, nearest
from downriver.impact.checking.statements import Statement, has_known_width, lacks
from downriver.impact.checking.types import Operand, TypeChecker, stored, values_of
from downriver.sql.lineage.ddl import Target, target_of
from downriver.sql.lineage.relations import STAR, UNNAMED, Relation
from downriver.sql.lineage.scopes import Scope

_COPYING_BY_POSITION = ("duckdb", "postgres")


def check_write(tree: exp.Expr, scope: Scope, statement: Statement) -> None:
    if isinstance(tree, exp.Insert | exp.Update | exp.Merge | exp.Copy):
        _check_names(tree, statement)
    if isinstance(tree, exp.Insert):
        _check_insert(tree, target_of(tree.this, scope), statement)


def load_by_position(tree: exp.Expr, scope: Scope) -> dict[tuple[str, str], int]:
    """Give the table and the file of a COPY that takes a file's columns in order, and how many."""
    is_load = isinstance(tree, exp.Copy) and tree.args.get("kind")
    if not is_load or scope.script.dialect not in _COPYING_BY_POSITION:
        return {}
    target = target_of(tree.this, scope)
    file = "".join(end.name for end in tree.args.get("files") or ())
    width = len(target.listed or scope.script.column_names(target.name))
    # The rows of a COPY from the client are in the script, or nowhere to be seen.
    is_seen = width and file.lower() != "stdin" and not file.lower().endswith("json")
    return {(target.name.lower(), file): width} if is_seen else {}


def check_new_table(query: exp.Expr, rows: Relation, statement: Statement) -> None:
    """Report two columns of one name, where the engine will not store them."""
    is_renamed = query.parent and isinstance(query.parent.this, exp.Schema)
    if statement.engine.repeats_names or is_renamed:
        return
    for name, count in Counter(column.name for column in rows.columns).items():
        if count > 1 and name != STAR and "{" not in name and not name.startswith(UNNAMED):
            statement.report(f"makes two columns named {name.lower()}", query)


def _check_names(tree: exp.Expr, statement: Statement) -> None:
    write = statement.writes[-1]
    if write.target:
        table = statement.script.contents(write.target)
        for name in (column.name.lower() for column in write.columns):
            if name.isidentifier() and lacks(table, name):
                hint = nearest(name, table.by_name) if statement.is_detailed else ""
                what = f"names {name}, which {write.target.lower()} lacks"
                statement.report(what, tree.this, hint=hint)


def _check_insert(tree: exp.Insert, target: Target, statement: Statement) -> None:
    """Check the number and the types of the values that an INSERT gives by position."""
    rows, table = (
        statement.relations.get(id(tree.expression)),
        statement.script.contents(target.name),
    )
    is_by_position = not tree.args.get("by_name") and not tree.this.find(exp.Partition)
    if not (rows and has_known_width(rows) and is_by_position):
        return
    if not target.listed and not has_known_width(table):
        return
    filled = target.listed or [column.name for column in table.columns]
    surplus = len(rows.columns) - len(filled)
    if surplus > 0 or (surplus and (target.listed or not statement.engine.fills_columns)):
        how = "more" if surplus > 0 else "fewer"
        statement.report(f"inserts {how} columns than {target.name.lower()} takes", tree.this)
        return
    given = {name.lower() for name in filled[: len(rows.columns)]}
    for name in sorted(statement.constraints(target.name).required - given):
        # A trigger may fill it.
        statement.report(f"inserts no {name}, which cannot be null", tree.this, Certainty.SUSPECT)
    for value, name in zip(values_of(tree.expression, rows), filled, strict=False):
        for column in table.named(name)[:1]:
            into = Operand(stored(column.type), tree.this, name.lower())
            TypeChecker(statement).meet(value, into, Use.INSERT)
