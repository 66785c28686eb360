"""Put a condition in a normal form, so that other ways of writing it get the same term.

Each rule holds in three-valued logic, so NULLs do not tell the two ways apart.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sqlglot import exp

from downriver.sql.fingerprints import digest
from downriver.sql.text.tokens import words

# Elsewhere NaN is neither less than a number nor at least it.
_TOTALLY_ORDERED = words(
    "databricks duckdb fabric mysql oracle postgres redshift snowflake spark sqlite tsql"
)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ)


class Condition(NamedTuple):
    """Parts that must all hold, or of which any may. Each is its term and its negation's."""

    parts: frozenset[tuple[str, str]]
    needs_all: bool = True

    @classmethod
    def of(cls, *parts: str) -> "Condition":
        """Make a condition that is not taken apart."""
        term = digest(parts)
        return cls(frozenset({(term, f"not {term}")}))

    @classmethod
    def joined(cls, conditions: Iterable["Condition"], *, needs_all: bool) -> "Condition":
        parts: set[tuple[str, str]] = set()
        for one in conditions:
            is_flat = one.needs_all == needs_all or len(one.parts) == 1
            parts |= one.parts if is_flat else {(one.term, one.negated().term)}
        return cls(frozenset(parts), needs_all or len(parts) == 1)

    def negated(self) -> "Condition":
        parts = frozenset((negation, term) for term, negation in self.parts)
        return Condition(parts, not self.needs_all or len(parts) == 1)

    @property
    def conjuncts(self) -> list[str]:
        return sorted(term for term, _ in self.parts) if self.needs_all else [self.term]

    @property
    def term(self) -> str:
        terms = sorted(term for term, _ in self.parts)
        return terms[0] if len(terms) == 1 else digest([str(self.needs_all), *terms])


ALWAYS = Condition(frozenset())


def equality(left: str, right: str) -> Condition:
    return Condition.of("=", *sorted([left, right]))


def chain(node: exp.Expr, connector: type[exp.Expr]) -> Iterator[exp.Expr]:
    """Give the operands of a run of ANDs, or of ORs."""
    waiting = [node]
    while waiting:
        if isinstance(part := waiting.pop(), exp.Paren):
            waiting.append(part.this)
        elif type(part) is connector:
            waiting += [part.expression, part.this]
        else:
            yield part


def normal_form(
    node: exp.Expr,
    term: Callable[[exp.Expr], str],
    condition: Callable[[exp.Expr], Condition],
    dialect: str,
) -> Condition | None:
    """Give a node's normal form, if it has one, from its operands' terms and conditions."""
    if isinstance(node, exp.And | exp.Or):
        parts = map(condition, chain(node, type(node)))
        return Condition.joined(parts, needs_all=isinstance(node, exp.And))
    if isinstance(node, exp.Not):
        return condition(node.this).negated()
    if isinstance(node, exp.Boolean):
        return ALWAYS if node.this else ALWAYS.negated()
    if isinstance(node, _COMPARISONS):
        return _comparison(type(node), node.this, node.expression, term, dialect)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        bounds = ((exp.GTE, node.args["low"]), (exp.LTE, node.args["high"]))
        both = (_comparison(kind, node.this, bound, term, dialect) for kind, bound in bounds)
        return Condition.joined(both, needs_all=True)
    if isinstance(node, exp.In) and _are_alike_literals(node.expressions):
        each = (equality(term(node.this), term(item)) for item in node.expressions)
        return Condition.joined(each, needs_all=False)
    if isinstance(node, exp.Like | exp.ILike) and not _is_quantified(node.expression):
        like = Condition.of(node.key, term(node.this), term(node.expression))
        return like.negated() if node.args.get("negate") else like
    return None


def _comparison(
    kind: type[exp.Expr],
    left: exp.Expr,
    right: exp.Expr,
    term: Callable[[exp.Expr], str],
    dialect: str,
) -> Condition:
    first, second = term(left), term(right)
    has_literal = isinstance(left, exp.Literal) or isinstance(right, exp.Literal)
    # SQLite compares two columns by the collation of the left one.
    if _is_quantified(right) or (dialect == "sqlite" and not has_literal):
        return Condition.of(kind.key, first, second)
    if kind is exp.EQ and first == second and left.is_number:
        return ALWAYS
    if kind in (exp.EQ, exp.NEQ):
        return equality(first, second) if kind is exp.EQ else equality(first, second).negated()
    if kind in (exp.NullSafeEQ, exp.NullSafeNEQ):
        same = Condition.of("is", *sorted([first, second]))
        return same if kind is exp.NullSafeEQ else same.negated()
    low, high = (first, second) if kind in (exp.LT, exp.LTE) else (second, first)
    if kind in (exp.LT, exp.GT):
        return Condition.of("<", low, high)
    if dialect in _TOTALLY_ORDERED:
        return Condition.of("<", high, low).negated()
    return Condition.of("<=", low, high)


def _is_quantified(operand: exp.Expr) -> bool:
    is_a_call = isinstance(operand, exp.Anonymous) and operand.name.upper() in ("ALL", "SOME")
    return is_a_call or isinstance(operand, exp.Any | exp.All)


def _are_alike_literals(items: list[exp.Expr]) -> bool:
    """Tell a list that engines compare item by item, as they may not one of mixed types."""
    are_literals = all(isinstance(item, exp.Literal) for item in items)
    return are_literals and len({item.is_string for item in items}) == 1
