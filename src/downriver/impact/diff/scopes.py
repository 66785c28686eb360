"""Spelling an expression with each name replaced by what it stands for."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from sqlglot import exp

from downriver.impact.diff.canonical import Meaning, Rows, Term, spell_rows
from downriver.sql.behaviour.fingerprints import digest
from downriver.sql.lineage.script import Names
from downriver.sql.parsing import marked_position
from downriver.sql.text.templates import with_placeholders
from downriver.sql.text.tokens import Step

# MERGED impact.diff.mistakes
# Telling a column that does not exist from the other things that parse as a column.

# What engines supply by themselves, and what their functions take as bare words.
NOT_A_COLUMN = re.compile(
    r"[_$@#:].*|.*\$.*|(current|connect_by|ora|session|system|utc)_\w+|local(time|timestamp)"
    r"|row(id|num|_id)|level|ctid|oid|tableoid|[cx]m(in|ax)|(input__)?file_*name|nextval|currval"
    r"|sys(date|timestamp)|user|uid|default|infinity|nan"
)
UNIT_OF_TIME = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?"
    r"|dayof\w+|do[wy]|epoch|date|yy(yy)?|qq|mm|wk|dd|hh|mi|ss|ms|[dhmsy]"
)
# Within these, a name may be a parameter, a variable, a field or a column of a table not yet seen.
OWN_NAMES = (
    *(exp.From, exp.Table, exp.Lateral, exp.Unnest, exp.Pivot, exp.MatchRecognize, exp.Connect),
    *(exp.Lambda, exp.Comprehension, exp.Columns, exp.Kwarg, exp.Hint, exp.Collate, exp.DataType),
)


def must_be_a_column(node: exp.Column) -> bool:
    """False wherever there is doubt, since a mistake stops a pull request."""
    select = node.find_ancestor(exp.Query, *OWN_NAMES)
    names = [part.name.lower() for part in node.parts]
    if not isinstance(select, exp.Select) or node.find_ancestor(exp.Lambda, exp.Comprehension):
        return False
    if any(NOT_A_COLUMN.fullmatch(name) or with_placeholders(name) != name for name in names):
        return False
    return not _is_keyword_argument(node) and not _is_an_output(node, names[0])


def _is_keyword_argument(node: exp.Column) -> bool:
    parent = node.parent
    if isinstance(parent, exp.PropertyEQ | exp.EQ) and node.arg_key == "this":
        return isinstance(parent, exp.PropertyEQ) or isinstance(parent.parent, exp.Anonymous)
    if isinstance(parent, exp.Bracket):
        return node.arg_key != "this"
    return node.arg_key == "unit" or (
        isinstance(parent, exp.Func)
        and not isinstance(parent, exp.AggFunc | exp.Cast | exp.Binary)
        and not node.table
        and UNIT_OF_TIME.fullmatch(node.name.lower()) is not None
    )


def _is_an_output(node: exp.Expr, name: str) -> bool:
    """Many dialects let a query use its outputs' aliases, though not in their own making."""
    while parent := node.parent:
        outputs = parent.expressions if isinstance(parent, exp.Select) else ()
        if any(o is not node and o.alias.lower() == name for o in outputs):
            return True
        node = parent
    return False


# MERGED impact.diff.scopes

EITHER_WAY_ROUND = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Mul)


@dataclass
class Statement:
    """What all the queries of one statement share."""

    tokens: Step
    names: Names
    table: Callable[[str], Meaning]
    query: Callable[[exp.Expr, "Scope"], Meaning]
    faults: set[str]
    """Reasons why it cannot run."""
    missing: dict[str, list[str]]
    """Each column that it names and that no source has, with those that they do have."""


@dataclass
class Scope:
    statement: Statement
    outer: "Scope | None" = None
    ctes: dict[str, Meaning] = field(default_factory=dict)
    sources: list[tuple[str, Meaning]] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)
    """The columns that a join's USING makes one."""
    aliases: dict[str, Term] = field(default_factory=dict)
    prefers_aliases: bool = False
    rows: Rows = frozenset()
    windows: str = ""

    def inner(self) -> "Scope":
        return Scope(self.statement, self, dict(self.ctes))

    def table(self, node: exp.Table) -> Meaning:
        if not node.db and node.name.lower() in self.ctes:
            return self.ctes[node.name.lower()]
        return self.statement.table(self.statement.names.table(node).lower())

    def term(self, node: exp.Expr) -> Term:
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node)
        if isinstance(node, exp.Cast):
            inner = self.term(node.this)
            type_ = self.statement.names.type(node.to)
            return Term(self._compound(node, this=inner.text), type_, inner.text)
        return Term(self._spell(node))

    def spell(self, node: object) -> str:
        if isinstance(node, list):
            return ",".join([self.spell(item) for item in node])
        if isinstance(node, exp.Expr):
            return self.term(node).text
        # The parser saw a marker in place of each literal.
        position = marked_position(str(node))
        return str(node) if position is None else self.statement.tokens[position].text

    def _spell(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Identifier | exp.Var) and marked_position(node.name) is None:
            return node.name.lower()
        if isinstance(node, exp.Query):
            found = self.statement.query(node, self)
            return replace(found, columns=_unnamed(found, node)).whole
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            return self._compound(node, this=self.table(node).whole, db="", catalog="")
        if isinstance(node, exp.And | exp.Or):
            return digest([node.key, *sorted(map(self.spell, operands(node, type(node))))])
        if isinstance(node, EITHER_WAY_ROUND):
            return digest([node.key, *sorted([self.spell(node.left), self.spell(node.right)])])
        if isinstance(node, exp.In):
            return self._compound(node, expressions=str(sorted(map(self.spell, node.expressions))))
        if isinstance(node, exp.Anonymous):
            return self._compound(node, this=node.name.lower())
        if isinstance(node, exp.Window):
            named = self.windows if node.args.get("alias") else ""
            return self._compound(node, rows=spell_rows(self.rows), named=named)
        if isinstance(node, exp.Star | exp.Columns) and not isinstance(node.parent, exp.Count):
            return self._compound(node, of=digest(source.whole for _, source in self.sources))
        return self._compound(node)

    def _compound(self, node: exp.Expr, **spelled: str) -> str:
        rest = {k: self.spell(v) for k, v in node.args.items() if v and k not in spelled}
        return digest([node.key, *(f"{k}={v}" for k, v in sorted((rest | spelled).items()))])

    def _column(self, node: exp.Column) -> Term:
        parts = [part.name.lower() for part in node.parts]
        for depth, scope in enumerate(self._outwards()):
            for at, qualifier in enumerate(parts[:-1]):
                if source := dict(scope.sources).get(qualifier):
                    if not (found := source.column(parts[at + 1])):
                        self._miss(node, [source])
                        found = Term(f"?{parts[at + 1]}")
                    return _field(found, parts[at + 2 :]).within("^" * depth)
        for depth, scope in enumerate(self._outwards()):
            if unqualified := scope._unqualified(parts[0]):
                return _field(unqualified, parts[1:]).within("^" * depth)
        self._miss(node, [source for scope in self._outwards() for _, source in scope.sources])
        return Term("?" + ".".join(parts))

    def _miss(self, node: exp.Column, sources: list[Meaning]) -> None:
        if sources and not any(source.is_open for source in sources) and must_be_a_column(node):
            name = ".".join(part.name.lower() for part in node.parts)
            self.statement.missing[name] = [c for source in sources for c in source.columns]

    def _unqualified(self, name: str) -> Term | None:
        known = [source.columns[name] for _, source in self.sources if name in source.columns]
        certain = sum(name in s.columns and not s.is_partial for _, s in self.sources)
        if certain > 1 and name not in self.merged and not self.prefers_aliases:
            self.statement.faults.add(f"names {name}, which more than one of its sources has")
        if known:
            return known[0]
        # Where the columns are unknown, `status` in `FROM status` is likelier one of them.
        if (whole_row := dict(self.sources).get(name)) and not whole_row.stars:
            return Term(whole_row.whole)
        possible = [term for _, source in self.sources if (term := source.column(name))]
        if alias := self.aliases.get(name):
            possible = [alias] if self.prefers_aliases else [*possible, alias]
        if len(possible) > 1 and name not in self.merged:
            return Term("|".join(term.text for term in possible))
        return possible[0] if possible else None

    def _outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            if scope.sources or scope.aliases:
                yield scope
            scope = scope.outer


def operands(node: exp.Expr, connector: type[exp.Expr]) -> Iterator[exp.Expr]:
    """Without recursion, since generated SQL chains thousands of terms."""
    waiting = [node]
    while waiting:
        if isinstance(part := waiting.pop(), exp.Paren):
            waiting.append(part.this)
        elif type(part) is connector:
            waiting += [part.expression, part.this]
        else:
            yield part


def _field(term: Term, path: list[str]) -> Term:
    return Term(".".join([term.text, *path])) if path else term


def _unnamed(found: Meaning, subquery: exp.Expr) -> dict[str, Term]:
    if isinstance(subquery.parent, exp.Exists):
        return {}
    return {str(at): term for at, term in enumerate(found.columns.values())}
