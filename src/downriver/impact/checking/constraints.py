"""Follow what a script says of a table's primary key, and of the columns that need a value."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

_SERIALS = (exp.DType.SERIAL, exp.DType.BIGSERIAL, exp.DType.SMALLSERIAL)
_GIVING_NO_VALUE = (
    *(exp.NotNullColumnConstraint, exp.UniqueColumnConstraint, exp.CheckColumnConstraint),
    *(exp.Reference, exp.CommentColumnConstraint, exp.CollateColumnConstraint),
)


@dataclass(frozen=True)
class Constraints:
    """Names are in lower case."""

    key: frozenset[str] | None = None
    """As in `TableSchema`."""
    required: frozenset[str] = frozenset()
    """The columns that are NOT NULL and have no default."""

    def after(self, tree: exp.Create | exp.Alter) -> "Constraints":
        """Add what a statement declares. An ALTER that does more than add may undo the rest."""
        parts = tree.args.get("actions") or tree.this.expressions
        is_adding = all(isinstance(part, exp.ColumnDef | exp.AddConstraint) for part in parts)
        kept = self if is_adding and isinstance(tree, exp.Alter) else Constraints()
        key = frozenset(name.lower() for part in parts for name in _key_in(part))
        required = {part.name.lower() for part in parts if _is_required(part)}
        # An engine may number a key by itself.
        return Constraints(key or kept.key, (kept.required | required) - key)


def _key_in(part: exp.Expr) -> Iterator[str]:
    if part.find(exp.PrimaryKeyColumnConstraint):
        yield part.name
    for key in part.find_all(exp.PrimaryKey):
        yield from (name.name for one in key.expressions for name in one.find_all(exp.Identifier))


def _is_required(part: exp.Expr) -> bool:
    if not isinstance(part, exp.ColumnDef) or not part.kind or part.kind.this in _SERIALS:
        return False
    said = [constraint.args.get("kind") for constraint in part.constraints]
    not_null = part.find(exp.NotNullColumnConstraint)
    is_unfilled = all(isinstance(one, _GIVING_NO_VALUE) for one in said)
    return is_unfilled and not_null is not None and not not_null.args.get("allow_null")
