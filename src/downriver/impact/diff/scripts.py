"""Reduce a script to the canonical query of the table that it writes.

Names are resolved by `sql.lineage`, exactly as they are for lineage.
"""

import re
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from typing import Self

from sqlglot import exp

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.model.names import is_same_table
from downriver.model.roles import Role
from downriver.sql.dialects import GENERIC
from downriver.sql.fingerprints import digest
from downriver.sql.lineage.canonical import term_of
from downriver.sql.lineage.commands import command_for
from downriver.sql.lineage.extraction import resolve_statement, statement_scope
from downriver.sql.lineage.queries import stacked
from downriver.sql.lineage.relations import (
    STAR,
    Aspect,
    Clause,
    Column,
    Relation,
    joined_terms,
    rows_term,
)
from downriver.sql.lineage.scopes import Resolution, Scope
from downriver.sql.lineage.script import Names, Script
from downriver.sql.parsing import reason_for, storage_options
from downriver.sql.syntax import has_trailing_comma
from downriver.sql.text.kinds import HOLDING_DATA, is_housekeeping
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.templates import first_branches, with_placeholders
from downriver.sql.text.tokens import LITERALS, Kind, Step, Token, Use, without_comments, words

WITHOUT_EFFECT = (exp.Drop, exp.Comment, exp.Grant, exp.Analyze)
CHANGE_PARTITIONS = (exp.AddPartition, exp.DropPartition)
ALTER_ROWS = words("DELETE LOCATION TRUNCATE UPDATE")
LOADING = words("BULK COPY LOAD")
PADDING_INSERTS = words("postgres redshift")
CONSTRAINING = words("CHECK COLLATE CONSTRAINT DEFAULT FOREIGN NULL PRIMARY REFERENCES UNIQUE")
IDLE_ALTERS = words("CLUSTER COMMENT DESCRIPTION OWNER STATISTICS TABLESPACE TAG")
HOW_TO_INSERT = ("conflict", "overwrite", "where", "alternative", "ignore", "partition")
# What a CREATE may say that has no bearing on which rows the table accepts.
IDLE_OPTIONS = (
    *(exp.ClusteredByProperty, exp.CommentColumnConstraint, exp.DistKeyProperty),
    *(exp.DistStyleProperty, exp.PartitionedByProperty, exp.SchemaCommentProperty),
    *(exp.ClusterProperty, exp.SortKeyProperty, exp.WithDataProperty),
    *(exp.FileFormatProperty, exp.LocationProperty),
)
RANDOM = re.compile(r"\b(?:\w*UUID\w*|NEWID|NEXTVAL|RAND|RANDOM|UNIFORM) \(")
IDLE_CONFIG = re.compile(r"\{\{-?config\((?!.*(?:enabled|unique_key|incremental|alias|hook))")
# A placeholder's stand-in keeps only its letters and digits.
OPERATOR = re.compile(r"(?<!\{)[-+*/<>!|](?!\})")


class ScriptKind(Enum):
    """In all but a plain script, a query is no table's result, and may bear on anything."""

    PLAIN = auto()
    EXCERPT = auto()
    """It holds statements that were taken out of a routine."""
    QUERIES = auto()
    ROUTINE = auto()


@dataclass
class Uses:
    """What some SQL takes from other tables. Names are in lower case."""

    tables: set[str] = field(default_factory=set)
    named: set[tuple[str, str]] = field(default_factory=set)
    """The tables and columns that it names."""
    taken: set[tuple[str, str]] = field(default_factory=set)
    """Those, and the ones that it takes through `*`."""
    missing: set[str] = field(default_factory=set)
    """The names that no source has. Not all need be columns."""


@dataclass
class CanonicalScript:
    """One version of a table's SQL."""

    tables: Callable[[str], CanonicalQuery | None]
    """Finds another table by its name in lower case."""
    names: Names
    uses: Uses = field(default_factory=Uses)
    result: CanonicalQuery = field(default_factory=CanonicalQuery)
    branches: dict[str, "CanonicalScript"] = field(default_factory=dict)
    """What its template makes when other conditions hold."""
    kind: ScriptKind = ScriptKind.PLAIN
    code: str = ""
    """Its words, without layout or comments."""
    writes_table: bool = False
    creates_table: bool = True
    """False if it only fills or alters a table that is made elsewhere."""
    inserts_by_position: bool = False
    """Whether it does so into a table whose columns are unknown, and so are named as selected."""
    is_one_query: bool = False
    """Whether the table holds just what one query gives, with no parameters and no chance."""
    storage: set[str] = field(default_factory=set)
    """What it says of how the table is kept: as a view or not, with which constraints."""
    widths: set[tuple[str, int]] = field(default_factory=set)
    """For stars of unknown width that are lined up by position, how wide they must be."""
    fallible: set[str] = field(default_factory=set)
    """The terms of its expressions that fail on some values."""
    spellings: set[str] = field(default_factory=set)
    """Its names, in the case that the engine looks for."""
    unread: str | None = None
    """Why a statement could be compared only word by word."""
    unread_code: list[str] = field(default_factory=list)
    """The words of each such statement."""
    refreshes: int = 0
    """How often it refreshes a materialized view."""
    _other: set[Clause] = field(default_factory=set)
    """What else it says that may decide the table's rows."""
    _resolution: Resolution | None = None
    _order: str = ""
    _target: str = ""

    def read(self, sql: str, target: str) -> Self:
        self._target, is_routine = target, self.kind is ScriptKind.ROUTINE
        tokens, self.unread = script_tokens(sql, self.names.dialect)
        code = [token for token in without_comments(tokens) if token.word != ";"]
        self.code = " ".join(token.word or token.text for token in code)
        self.unread_code += [self.code] * bool(self.unread)
        self._other.update(_unrendered(tokens))
        script = Script(copy(self.names), self._table, is_canonical=True)
        seen: set[int] = set()
        for step in steps(tokens, script.dialect, script.variables):
            self._add(step, script)
            seen.update(map(id, step))
        if control := [self.code] if is_routine else _control_flow(tokens, seen):
            self._note(*control)
        made = [name for name in script.tables if is_same_table(name, target)]
        if self.kind is ScriptKind.PLAIN:
            made = made or [name for name in script.tables if name not in script.dropped]
        self.writes_table = bool(made) and made[-1] not in script.dropped
        self.creates_table = bool(made) and made[-1] in {"", *script.created}
        self.creates_table |= is_routine or self.kind is ScriptKind.QUERIES
        found = self.tables(target) or CanonicalQuery.opaque(target)
        if made:
            found = CanonicalQuery.of_relation(script.tables[made[-1]])
        is_unsure = bool(self.unread) or any(c.aspect is Aspect.TEMPLATE for c in self._other)
        has_parameters = any(token.kind in (Kind.BIND, Kind.TEMPLATE) for token in code)
        self.is_one_query = self.creates_table and bool(found.rows) and not self._other
        self.is_one_query &= not (has_parameters or self.is_random or "{" in self.code)
        self.result = replace(
            found,
            rows=found.rows | self._other,
            is_partial=found.is_partial or is_unsure,
            key=found.key if self.is_one_query else None,
            order=self._order,
        )
        return self

    @property
    def is_random(self) -> bool:
        return RANDOM.search(self.code) is not None

    def _note(self, *parts: str) -> None:
        # Numbered, since the order of statements matters.
        self._other.add(Clause(Aspect.OTHER, digest([str(len(self._other)), *parts])))

    def _table(self, name: str) -> Relation:
        self.uses.tables.add(name := name.lower())
        found = self.tables(name) or CanonicalQuery.opaque(name)
        if found.order and self._resolution:
            self._resolution.ordering = digest([self._resolution.ordering, found.order])
        return found.relation()

    def _add(self, step: Step, script: Script) -> None:
        for token in step:
            token.dropped = False
            if token.kind is Kind.TEMPLATE:
                token.text = OPERATOR.sub(lambda found: f" {ord(found[0])} ", token.text)
        text = digest(token.word or token.text for token in step)
        scope = statement_scope(step, script)
        self._resolution = resolution = scope.resolution
        script.reads, script.unresolved = set(), {}
        if step[0].word in ("CREATE", "DROP"):
            # What wrote the table so far may run after this: a routine, or another file.
            for name, held in script.tables.items():
                may_run_later = self.kind is ScriptKind.EXCERPT or name not in script.created
                if may_run_later and held.rows and is_same_table(name, self._target):
                    self._note(held.named_term)
        try:
            tree = resolve_statement(scope)
            if not (tree and self._follow(tree, scope, text)):
                self._add_by_its_words(tree, scope, text)
            if tree:
                self.spellings.update(_spellings(tree, script.names))
                self.widths.update(_widths(tree, resolution))
        except Exception as error:
            self._leave_unread(step, reason_for(error))
            self._note(text)
        if script.dialect == GENERIC and has_trailing_comma(step):
            self._note("a trailing comma, which only some engines take")
        self.fallible |= resolution.fallible
        self._order = joined_terms([self._order, resolution.ordering])
        named = {(table.lower(), column.lower()) for table, column in resolution.named}
        self.uses.named |= named
        self.uses.taken |= named | _taken(resolution)
        self.uses.missing |= {node.name.lower() for node, _ in resolution.missing}

    def _add_by_its_words(self, tree: exp.Expr | None, scope: Scope, text: str) -> None:
        """Let a statement whose logic is not followed, and all that it uses, decide the rows."""
        script, step = scope.script, scope.resolution.step
        if step[0].word == "REFRESH" and "NO DATA" not in self.code:
            self.refreshes += 1
        elif step[0].word in LOADING:
            # A file's fields go into the columns by position.
            order = (c.name for write in scope.resolution.writes for c in write.columns)
            self._note(text, *_terms_used(scope), *order)
        elif tree or command_for(step) or scope.resolution.writes or _alters_rows(step):
            self._note(text, *_terms_used(scope))
        elif _sets_rules(step):
            self.storage.add(text)
        elif step[0].word in ("PRAGMA", "SET"):
            self._note(text)
        if not tree and command_for(step) and script.unresolved:
            self._leave_unread(step, next(iter(script.unresolved)).reason)

    def _leave_unread(self, step: Step, reason: str) -> None:
        self.unread = reason
        self.unread_code.append(" ".join(token.word or token.text for token in step))

    def _bears_on_all(self, scope: Scope) -> bool:
        """Recognise a statement that writes several tables, or serves another in its routine."""
        targets = {write.target for write in scope.resolution.writes}
        if len(targets - {None}) > 1:
            return scope.resolution.step[0].word not in ("ALTER", "DROP")
        others = (
            t for t in targets - scope.script.created if not is_same_table(t or "", self._target)
        )
        return self.kind is not ScriptKind.PLAIN and any(True for _ in others)

    def _follow(self, tree: exp.Expr, scope: Scope, text: str) -> bool:
        """Add what a statement does beyond defining tables. False if its logic is not followed."""
        self._other.update(_macros_taken_for_aliases(tree))
        writes, relations = scope.resolution.writes, scope.resolution.relations
        if self._bears_on_all(scope):
            return False
        if isinstance(tree, exp.Query):
            if writes[-1].target is None:
                is_audit = bool(scope.script.created - scope.script.temporary)
                if (earlier := scope.script.tables.get("")) and not is_audit:
                    self._note(earlier.named_term)
                scope.script.define("", relations[id(tree)])
        elif isinstance(tree, exp.Create) and tree.kind in HOLDING_DATA:
            self._create(tree, scope, text)
        elif isinstance(tree, exp.Insert) and isinstance(tree.expression, exp.Query):
            parts = [*map(tree.args.get, HOW_TO_INSERT), tree.this.find(exp.Partition)]
            how = [term_of(part or [], scope) for part in parts]
            if scope.resolution.step[0].word in ("REPLACE", "UPSERT") or any(how):
                self._note(scope.resolution.step[0].word, *how)
            is_named = tree.this.expressions or tree.args.get("by_name")
            is_known = scope.script.column_names(writes[-1].target or "")
            self.inserts_by_position |= not (is_named or is_known)
            self._insert(relations[id(tree.expression)], scope)
        elif isinstance(tree, exp.Alter):
            actions = tree.args.get("actions") or ()
            if any(isinstance(a, CHANGE_PARTITIONS) or a.args.get("using") for a in actions):
                self._note(text)
            if _sets_rules(scope.resolution.step):
                self.storage.add(text)
        else:
            return isinstance(tree, WITHOUT_EFFECT) or tree.args.get("kind") == "INDEX"
        return True

    def _create(self, tree: exp.Create, scope: Scope, text: str) -> None:
        write = scope.resolution.writes[-1]
        if how := list(_how_it_is_filled(tree, scope, text)):
            self._note(*how)
        if write.target not in scope.script.temporary:
            self.storage.update(_how_it_is_kept(tree, scope))
        if tree.expression and not write.replaces:
            self._insert(scope.resolution.relations[id(tree.expression)], scope)

    def _insert(self, rows: Relation, scope: Scope) -> None:
        script, write = scope.script, scope.resolution.writes[-1]
        name = write.target or ""
        # The assignments of an upsert have no terms, and were noted as part of how it inserts.
        given = replace(rows, columns=[column for column in write.columns if column.term], key=None)
        if (table := script.tables.get(name)) is None:
            script.define(name, replace(given, is_partial=True))
            return
        if not table.rows:
            # An empty table adds nothing to the columns that are filled.
            empty = [replace(c, term="") if given.named(c.name) else c for c in table.columns]
            table = replace(table, columns=empty)
        both = stacked([table, given], scope, by_name=True)
        # A column keeps its declared type, whatever is inserted.
        types = {column.name: column.type for column in table.columns}
        columns = [replace(c, type=types.get(c.name), uncast="") for c in both.columns]
        script.define(name, replace(both, columns=columns, is_partial=table.is_partial))


def _taken(resolution: Resolution) -> set[tuple[str, str]]:
    origins = (o for write in resolution.writes for o in write.origins if o.role != Role.UNUSED)
    return {(origin.table.lower(), origin.column.lower()) for origin in origins}


def _terms_used(scope: Scope) -> Iterator[str]:
    """Give the terms of the rows and columns that a statement uses. In doubt, it uses all."""
    script, resolution = scope.script, scope.resolution
    used = _taken(resolution) | {(t.lower(), c.lower()) for t, c in resolution.named}
    for table in sorted(script.reads):
        held = script.contents(table)
        if script.unresolved or held.is_open:
            yield held.named_term
        else:
            yield rows_term(held.rows)
            yield from (c.term for c in held.columns if (table.lower(), c.name.lower()) in used)


def _widths(tree: exp.Expr, resolution: Resolution) -> Iterator[tuple[str, int]]:
    """Work out how wide the unknown stars in each UNION or INSERT must be, if it is to run."""
    for node in tree.find_all(exp.SetOperation, exp.Insert):
        first = node.this
        while isinstance(first, exp.SetOperation):
            first = first.this
        left, right = (resolution.relations.get(id(side)) for side in (first, node.expression))
        if isinstance(node, exp.Insert) and resolution.writes and not node.find(exp.Partition):
            known = resolution.script.column_names(resolution.writes[-1].target or "")
            # PostgreSQL gives the last columns their defaults, unless they are listed.
            names = first.expressions or known * (resolution.script.dialect not in PADDING_INSERTS)
            left = Relation([Column("") for _ in names]) if names else None
        if left and right and not (node.args.get("by_name") or left.is_partial or right.is_partial):
            stars = [[star.text for star in side.named(STAR)] for side in (left, right)]
            if any(stars):
                yield str(stars), len(left.columns) - len(right.columns)


def _spellings(tree: exp.Expr, names: Names) -> Iterator[str]:
    for node in tree.find_all(exp.Identifier):
        is_table = isinstance(node.parent, exp.Table)
        yield names.part(node.name, node.quoted) if is_table else names.column(node)


def _alters_rows(step: Step) -> bool:
    """Recognise an ALTER that changes rows, which lineage passes over as it reads no table."""
    verbs = (token.word for before, token in pairwise(step) if before.word != "ON")
    return step[0].word == "ALTER" and is_housekeeping(step) and not ALTER_ROWS.isdisjoint(verbs)


def _sets_rules(step: Step) -> bool:
    """Recognise DDL that may decide which rows a table takes or shows."""
    said = {token.word for token in step}
    is_unknown = step[0].word == "ALTER" and is_housekeeping(step) and said.isdisjoint(IDLE_ALTERS)
    return is_unknown or (step[0].word in ("ALTER", "CREATE") and bool(said & CONSTRAINING))


def _how_it_is_filled(tree: exp.Create, scope: Scope, text: str) -> Iterator[str]:
    if tree.expression:
        yield from ["only the first time"] * bool(tree.args.get("exists"))
    elif isinstance(tree.this, exp.Schema):
        for where in tree.find_all(exp.LocationProperty, exp.FileFormatProperty):
            yield term_of(where, scope)
    else:
        yield text
    if any(data.args.get("no") for data in tree.find_all(exp.WithDataProperty)):
        yield "not at all"


def _how_it_is_kept(tree: exp.Create, scope: Scope) -> Iterator[str]:
    yield from ["as a view"] * (tree.kind == "VIEW")
    step, properties = scope.resolution.step, tree.args.get("properties")
    options = [*properties.expressions] if properties else []
    for part in tree.this.expressions:
        if isinstance(part, exp.ColumnDef):
            said = (c.kind for c in part.constraints if not isinstance(c.kind, IDLE_OPTIONS))
            yield from (part.name.lower() + term_of(constraint, scope) for constraint in said)
        elif not isinstance(part, exp.Identifier):
            options.append(part)
    for option in options:
        is_described = option.name.lower() in ("description", "labels")
        if not isinstance(option, IDLE_OPTIONS) and not is_described:
            yield term_of(option, scope)
    if not properties:
        # Any options are ones that the parser refused, and passed over.
        yield from (step[index].word or step[index].text for index in storage_options(step))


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
