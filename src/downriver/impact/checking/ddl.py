"""Say which columns a statement of DDL needs, adds and takes away. Names are in lower case."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from downriver.impact.checking.names import NOT_A_COLUMN


@dataclass
class Alteration:
    """What the actions of one ALTER TABLE do."""

    needed: list[str] = field(default_factory=list)
    """The columns that it fails without."""
    added: list[str] = field(default_factory=list)
    """The names that must be free."""
    dropped: dict[str, bool] = field(default_factory=dict)
    """Each with whether it says CASCADE."""
    retyped: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)


def alteration_of(tree: exp.Alter) -> Alteration:
    found = Alteration()
    for action in tree.args.get("actions") or ():
        is_strict = not action.args.get("exists")
        if isinstance(action, exp.ColumnDef):
            found.added += _plain([action.this] * is_strict)
        elif isinstance(action, exp.Drop) and action.kind == "COLUMN":
            names = _plain(action.iter_expressions())
            found.needed += names * is_strict
            found.dropped |= dict.fromkeys(names, bool(action.args.get("cascade")))
        elif isinstance(action, exp.RenameColumn):
            old, new = _plain([action.this]), _plain([action.args["to"]])
            found.needed += old * is_strict
            found.added += new * is_strict
            found.renamed |= zip(old, new, strict=False)
        elif isinstance(action, exp.AlterColumn):
            found.needed += _plain([action.this] * is_strict)
            found.retyped += _plain([action.this] * bool(action.args.get("dtype")))
        elif isinstance(action, exp.ModifyColumn):
            old = _plain([action.args.get("rename_from") or action.this.this])
            found.needed += old * is_strict
            found.renamed |= zip(old, _plain([action.this.this]), strict=False)
    return found


def constrained_columns(tree: exp.Expr) -> Iterator[str]:
    """Name the columns of its own table that a statement's indexes, keys and checks use."""
    for node in tree.walk():
        if isinstance(node, exp.PrimaryKey | exp.ForeignKey):
            yield from _plain(node.expressions)
        elif isinstance(node, exp.UniqueColumnConstraint) and isinstance(node.this, exp.Schema):
            yield from _plain(node.this.expressions)
        elif isinstance(node, exp.Index | exp.CheckColumnConstraint):
            # A name in quotes may be a collation, or in SQLite a string.
            columns = node.find_all(exp.Column)
            yield from _plain(c for c in columns if _is_listed(c) or not c.this.args.get("quoted"))


def referenced_columns(tree: exp.Expr) -> Iterator[tuple[exp.Table, str]]:
    """Find the tables and columns that a statement's foreign keys point to."""
    for reference in tree.find_all(exp.Reference):
        if isinstance(target := reference.this, exp.Schema):
            yield from ((target.this, name) for name in _plain(target.expressions))


def _is_listed(column: exp.Column) -> bool:
    return isinstance(column.parent, exp.Ordered)


def _plain(nodes: Iterable[exp.Expr]) -> list[str]:
    """Name those that are surely a column, and not a struct's field or a word of the engine's."""
    nodes = (node.this if isinstance(node, exp.Ordered) else node for node in nodes)
    names = (
        node.name.lower()
        for node in nodes
        if isinstance(node, exp.Identifier)
        or (isinstance(node, exp.Column | exp.Table) and not node.parts[1:])
        if not (isinstance(node.parent, exp.Collate) and node.arg_key == "expression")
    )
    return [name for name in names if not NOT_A_COLUMN.fullmatch(name)]
