"""Reduce a script to the canonical query of the table that it writes, and find its mistakes.

Names are resolved by `sql.lineage`, exactly as they are for lineage.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

from sqlglot import exp

from downriver.model.names import has_suffix
from downriver.sql.fingerprints import digest
from downriver.sql.lineage import script as lineage
from downriver.sql.lineage.canonical import term_of
from downriver.sql.lineage.commands import command_for
from downriver.sql.lineage.extraction import resolve_statement, statement_scope
from downriver.sql.lineage.queries import stacked
from downriver.sql.lineage.relations import STAR, Aspect, Clause, Column, Relation, Rows
from downriver.sql.lineage.scopes import Scope, Source
from downriver.sql.parsing import SqlSyntaxError, reason_for
from downriver.sql.text.kinds import HOLDING_DATA, is_housekeeping
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.templates import first_branches, with_placeholders
from downriver.sql.text.tokens import LITERALS, Kind, Step, Token, Use, without_comments

WITHOUT_EFFECT = (exp.Drop, exp.Comment, exp.Grant, exp.Analyze)
CHANGE_PARTITIONS = (exp.AddPartition, exp.DropPartition)
ALTER_ROWS = {"DELETE", "UPDATE", "TRUNCATE", "LOCATION"}
HOW_TO_INSERT = ("conflict", "overwrite", "where", "alternative", "ignore", "partition")
DECLARE_VARIABLES = ("DECLARE", "PROCEDURE", "FUNCTION", "LOOP")
IDLE_CONFIG = re.compile(r"\{\{-?config\((?!.*(?:enabled|unique_key|incremental|alias|hook))")
# A placeholder's stand-in keeps only its letters and digits.
OPERATOR = re.compile(r"(?<!\{)[-+*/<>!|](?!\})")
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


@dataclass(frozen=True)
class CanonicalQuery:
    """A table's columns and rows, in a form that is equal only where the results are."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    """By their names in lower case. Each has only its type and its terms."""
    stars: tuple[Column, ...] = ()
    rows: Rows = frozenset()
    is_partial: bool = field(default=False, compare=False)
    """Whether it may have columns besides these, even with no star."""

    @classmethod
    def opaque(cls, table: str) -> Self:
        return replace(cls.of_table(table, {}), stars=(Column(STAR, term=f"{table}."),))

    @classmethod
    def of_table(cls, table: str, types: Mapping[str, str | None]) -> Self:
        lowered = {name.lower(): type_ for name, type_ in types.items()}
        columns = {n: Column(n, type=t, term=f"{table}.{n}") for n, t in lowered.items()}
        return cls(columns, rows=frozenset({Clause(Aspect.SOURCE, table)}))

    @classmethod
    def of_relation(cls, relation: Relation) -> Self:
        """Take what the resolver found. A name that is repeated gets a number."""
        columns, seen = {}, Counter[str]()
        for c in relation.columns:
            if (name := c.name.lower()) != STAR:
                unique = f"{name}_{seen[name]}" if seen[name] else name
                columns[unique] = Column(unique, type=c.type, term=c.term, uncast=c.uncast)
                seen[name] += 1
        stars = tuple(Column(STAR, excluded=c.excluded, term=c.term) for c in relation.named(STAR))
        return cls(columns, stars, relation.rows, relation.is_partial or len(seen) < len(columns))

    def relation(self) -> Relation:
        """Give it to the resolver, as a table to read."""
        columns = [*self.columns.values(), *self.stars]
        return Relation(columns, rows=self.rows, is_partial=self.is_partial)

    @property
    def prefixes(self) -> set[str]:
        """What the terms of the columns behind its stars start with."""
        return {star.term for star in self.stars}


@dataclass
class Script:
    """One version of a table's SQL."""

    tables: Callable[[str], CanonicalQuery | None]
    """Finds another table by its name in lower case."""
    names: lineage.Names
    result: CanonicalQuery = field(default_factory=CanonicalQuery)
    writes_table: bool = False
    faults: set[str] = field(default_factory=set)
    """Reasons why it cannot run."""
    missing: dict[str, list[str]] = field(default_factory=dict)
    """Each column that it names and that no source has, with those that they do have."""
    unread: str | None = None
    """Why a statement could be compared only word by word."""
    syntax_error: str | None = None
    """Why the text cannot be parsed, as against a statement that parses and is not understood."""
    _other: set[Clause] = field(default_factory=set)
    """What else it says that may decide the table's rows."""
    _has_macros: bool = False

    def read(self, sql: str, target: str) -> Self:
        tokens, self.syntax_error = script_tokens(sql, self.names.dialect)
        self._other.update(_unrendered(tokens))
        script = lineage.Script(copy(self.names), self._table, is_canonical=True)
        seen: set[int] = set()
        for step in steps(tokens, script.dialect, script.variables):
            self._add(step, script)
            seen.update(map(id, step))
        if control := _control_flow(tokens, seen):
            self._note(*control)
        made = [name for name in script.tables if is_same_table(name, target)]
        made = made or [name for name in script.tables if name not in script.dropped]
        self.writes_table = bool(made) and made[-1] not in script.dropped
        found = CanonicalQuery.opaque(target)
        if made:
            found = CanonicalQuery.of_relation(script.tables[made[-1]])
        is_unsure = bool(self.unread) or any(c.aspect is Aspect.TEMPLATE for c in self._other)
        is_partial = found.is_partial or is_unsure
        self.result = replace(found, rows=found.rows | self._other, is_partial=is_partial)
        if self.unread or self._has_macros or any(t.word in DECLARE_VARIABLES for t in tokens):
            self.missing.clear()
        return self

    def _table(self, name: str) -> Relation:
        return (self.tables(name.lower()) or CanonicalQuery.opaque(name.lower())).relation()

    def _note(self, *parts: str) -> None:
        # Numbered, since the order of statements matters.
        self._other.add(Clause(Aspect.OTHER, digest([str(len(self._other)), *parts])))

    def _add(self, step: Step, script: lineage.Script) -> None:
        for token in step:
            token.dropped = False
            if token.kind is Kind.TEMPLATE:
                token.text = OPERATOR.sub(lambda found: f" {ord(found[0])} ", token.text)
        words = digest(token.word or token.text for token in step)
        scope = statement_scope(step, script)
        script.reads, script.unresolved = set(), {}
        try:
            tree = resolve_statement(scope)
            if tree and self._follow(tree, scope, words):
                self.faults |= scope.resolution.faults
                for node, sources in scope.resolution.missing:
                    self._note_missing(node, sources)
            elif tree or command_for(step) or scope.resolution.writes or _alters_rows(step):
                # Which columns of the script's own tables such a statement uses is not followed.
                read = sorted(script.reads) if scope.resolution.writes else []
                own = [script.tables[table].named_term for table in read if table in script.tables]
                self._note(words, *own)
            if not tree and command_for(step):
                self.unread = next((gap.reason for gap in script.unresolved), self.unread)
        except Exception as error:
            self.unread = reason_for(error)
            if isinstance(error, SqlSyntaxError):
                self.syntax_error = self.syntax_error or self.unread
            self._note(words)

    def _follow(self, tree: exp.Expr, scope: Scope, words: str) -> bool:
        """Add what a statement does beyond defining tables. False if its logic is not followed."""
        self._other.update(macros := set(_macros_taken_for_aliases(tree)))
        self._has_macros |= bool(macros)
        writes, relations = scope.resolution.writes, scope.resolution.relations
        if isinstance(tree, exp.Query):
            if writes[-1].target is None:
                scope.script.define("", relations[id(tree)])
        elif isinstance(tree, exp.Create) and tree.kind in HOLDING_DATA:
            if how := list(_how_it_is_filled(tree, scope, words)):
                self._note(*how)
            if tree.expression and not writes[-1].replaces:
                self._insert(relations[id(tree.expression)], scope)
        elif isinstance(tree, exp.Insert) and isinstance(tree.expression, exp.Query):
            parts = [*map(tree.args.get, HOW_TO_INSERT), tree.this.find(exp.Partition)]
            how = [term_of(part or [], scope) for part in parts]
            if scope.resolution.step[0].word in ("REPLACE", "UPSERT") or any(how):
                self._note(scope.resolution.step[0].word, *how)
            self._insert(relations[id(tree.expression)], scope)
        elif isinstance(tree, exp.Alter):
            for action in tree.args.get("actions") or ():
                if isinstance(action, CHANGE_PARTITIONS) or action.args.get("using"):
                    self._note(words)
        else:
            return isinstance(tree, WITHOUT_EFFECT) or tree.args.get("kind") == "INDEX"
        return True

    def _insert(self, rows: Relation, scope: Scope) -> None:
        script, write = scope.script, scope.resolution.writes[-1]
        name = write.target or ""
        # The assignments of an upsert have no terms, and were noted as part of how it inserts.
        given = replace(rows, columns=[column for column in write.columns if column.term], key=None)
        table = script.contents(name)
        if _is_complete(table):
            unknown = (c.name.lower() for c in given.columns if not table.named(c.name))
            self.missing |= {column: _names([table]) for column in unknown}
        if name in script.tables:
            if not table.rows:
                # An empty table adds nothing to the columns that are filled.
                empty = [replace(c, term="") if given.named(c.name) else c for c in table.columns]
                table = replace(table, columns=empty)
            both = stacked([table, given], scope, by_name=True)
            # A column keeps its declared type, whatever is inserted.
            types = {column.name: column.type for column in table.columns}
            columns = [replace(c, type=types.get(c.name), uncast="") for c in both.columns]
            script.define(name, replace(both, columns=columns, is_partial=table.is_partial))
        else:
            script.define(name, replace(given, is_partial=True))

    def _note_missing(self, node: exp.Expr, sources: list[Source]) -> None:
        parts = node.parts if isinstance(node, exp.Column) else [node]
        names = [part.name.lower() for part in parts]
        relations = [source.relation for source in sources]
        is_row = len(names) == 1 and any(source.alias == names[0] for source in sources)
        if sources and all(map(_is_complete, relations)) and not is_row and _is_column(node, names):
            self.missing[".".join(names)] = _names(relations)


def is_same_table(name: str, other: str) -> bool:
    """Tell whether two names differ only in their case, or in how far they are qualified."""
    return has_suffix(name.lower(), other.lower()) or has_suffix(other.lower(), name.lower())


def _is_complete(relation: Relation) -> bool:
    """Tell whether all of a relation's columns are known by name."""
    is_unsure = relation.is_open or relation.is_partial or relation.has_made_up_names
    return bool(relation.columns) and not is_unsure


def _names(relations: list[Relation]) -> list[str]:
    return [column.name.lower() for relation in relations for column in relation.columns]


def _is_column(node: exp.Expr, names: list[str]) -> bool:
    """Tell a column from other things that parse as one. In doubt, it is not one."""
    select = node.find_ancestor(exp.Query, *OWN_NAMES)
    if not isinstance(select, exp.Select) or node.find_ancestor(exp.Lambda, exp.Comprehension):
        return False
    if any(NOT_A_COLUMN.fullmatch(name) or with_placeholders(name) != name for name in names):
        return False
    return not _is_keyword_argument(node, names) and not _is_an_output(node, names[0])


def _is_keyword_argument(node: exp.Expr, names: list[str]) -> bool:
    parent = node.parent
    if isinstance(parent, exp.PropertyEQ | exp.EQ) and node.arg_key == "this":
        return isinstance(parent, exp.PropertyEQ) or isinstance(parent.parent, exp.Anonymous)
    if isinstance(parent, exp.Bracket):
        return node.arg_key != "this"
    return node.arg_key == "unit" or (
        isinstance(parent, exp.Func)
        and not isinstance(parent, exp.AggFunc | exp.Cast | exp.Binary)
        and UNIT_OF_TIME.fullmatch(".".join(names)) is not None
    )


def _is_an_output(node: exp.Expr, name: str) -> bool:
    """Recognise the alias of another output, which many dialects let a query use."""
    while parent := node.parent:
        outputs = parent.expressions if isinstance(parent, exp.Select) else ()
        if any(o is not node and o.alias.lower() == name for o in outputs):
            return True
        node = parent
    return False


def _alters_rows(step: Step) -> bool:
    """Recognise an ALTER that changes rows, which lineage passes over as it reads no table."""
    verbs = (token.word for before, token in pairwise(step) if before.word != "ON")
    return step[0].word == "ALTER" and is_housekeeping(step) and not ALTER_ROWS.isdisjoint(verbs)


def _how_it_is_filled(tree: exp.Create, scope: Scope, words: str) -> Iterator[str]:
    if tree.expression:
        yield from ["only the first time"] * bool(tree.args.get("exists"))
    elif isinstance(tree.this, exp.Schema):
        for where in tree.find_all(exp.LocationProperty, exp.FileFormatProperty):
            yield term_of(where, scope)
    else:
        yield words
    if any(data.args.get("no") for data in tree.find_all(exp.WithDataProperty)):
        yield "not at all"


def _unrendered(tokens: list[Token]) -> Iterator[Clause]:
    """Give a clause for Jinja's tags and for the branches that are not parsed."""
    code = without_comments(tokens)
    parsed = set(map(id, first_branches(code)))
    rest = ["".join((t.word or t.text).split()) for t in code if id(t) not in parsed]
    if logic := [text for text in rest if not IDLE_CONFIG.match(text)]:
        yield Clause(Aspect.TEMPLATE, digest(logic))


def _control_flow(tokens: list[Token], seen: set[int]) -> list[str]:
    """Give the words outside every plain statement, if they hold a value, as an IF may."""
    code = first_branches(without_comments(tokens))
    rest = [t for t in code if id(t) not in seen and t.word != ";" and t.use is not Use.BODY]
    has_logic = any(token.kind in LITERALS or token.word in ("IF", "WHILE") for token in rest)
    return [token.word or token.text for token in rest if has_logic]


def _macros_taken_for_aliases(tree: exp.Expr) -> Iterator[Clause]:
    """Find the macros in the likes of `SELECT a {{ more() }} FROM t {{ filters() }}`."""
    for node in tree.find_all(exp.Alias, exp.Table, exp.Subquery):
        if with_placeholders(node.alias) != node.alias:
            yield Clause(Aspect.TEMPLATE, node.alias)
