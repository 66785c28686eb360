"""What a script leaves in the table that it writes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

from sqlglot import exp

from downriver.impact.diff.canonical import Aspect, Meaning, Term, before_step, stacked
from downriver.impact.diff.queries import meaning_of_query, with_ctes
from downriver.impact.diff.scopes import Scope, Statement
from downriver.sql.behaviour.fingerprints import digest
from downriver.sql.behaviour.kinds import is_housekeeping
from downriver.sql.lineage.script import Names
from downriver.sql.parsing import UnreadableError, parse, reason_for
from downriver.sql.text.clients import plain_script
from downriver.sql.text.lexer import scan, unclosed
from downriver.sql.text.procedural import steps
from downriver.sql.text.templates import first_branches, with_placeholders
from downriver.sql.text.tokens import Kind, Step, Token, tokenize, without_comments

Tables = Callable[[str], Meaning | None]
"""The columns of a table, by its name in lower case, where they are known."""

WITHOUT_EFFECT = (exp.Drop, exp.Comment, exp.Grant, exp.Analyze)
ADD_COLUMNS = (exp.LikeProperty, exp.InheritsProperty, exp.PartitionedByProperty)
CHANGE_ROWS = (exp.AddPartition, exp.DropPartition, exp.Query)
ALTER_ROWS = {"DELETE", "UPDATE", "TRUNCATE", "LOCATION"}
WHERE_ROWS_ARE = (exp.LocationProperty, exp.FileFormatProperty)
HOW_TO_INSERT = ("conflict", "overwrite", "where", "alternative", "ignore")
DECLARE_VARIABLES = ("DECLARE", "PROCEDURE", "FUNCTION", "LOOP")
IDLE_CONFIG = re.compile(r"\{\{-?config\((?!.*(?:enabled|unique_key|incremental|alias|hook))")
# A placeholder's stand-in keeps only its letters and digits.
OPERATOR = re.compile(r"(?<!\{)[-+*/<>!|](?!\})")


@dataclass
class Script:
    tables: Tables
    names: Names
    dialect: str
    result: Meaning = field(default_factory=Meaning)
    made: dict[str, Meaning] = field(default_factory=dict)
    """In the order in which they were last written. A bare query has the empty name."""
    faults: set[str] = field(default_factory=set)
    missing: dict[str, list[str]] = field(default_factory=dict)
    unread: str | None = None
    """Why a statement could be compared only word by word."""
    syntax_error: str | None = None
    """Why the text cannot be parsed, as against a statement that parses and is not understood."""
    _other: list[tuple[Aspect, str]] = field(default_factory=list)
    _has_macros: bool = False
    _has_variables: bool = False

    def read(self, sql: str, target: str) -> Self:
        scanned = scan(plain_script(sql, self.dialect), self.dialect)
        self.syntax_error = unclosed(*scanned)
        tokens = tokenize(*scanned)
        self._other += (unrendered := list(_unrendered(tokens)))
        self._has_variables = any(token.word in DECLARE_VARIABLES for token in tokens)
        for step in steps(tokens, self.dialect):
            self._add(step)
        written = [name for name in self.made if _is_same(name, target.lower())] or list(self.made)
        found = self.made[written[-1]] if written else Meaning.opaque(target)
        is_partial = found.is_partial or bool(self.unread or unrendered or self._has_macros)
        self.result = replace(found, rows=found.rows.union(self._other), is_partial=is_partial)
        if self.unread or self._has_macros or self._has_variables:
            self.missing.clear()
        return self

    def _add(self, step: Step) -> None:
        for token in step:
            token.dropped = False
            if token.kind is Kind.TEMPLATE:
                token.text = OPERATOR.sub(lambda found: f" {ord(found[0])} ", token.text)
        words = digest(token.word or token.text for token in step)
        if step[0].word in ("SET", "USE", "DECLARE") or _alters_rows_alone(step):
            self._other.append((Aspect.OTHER, words))
        elif not is_housekeeping(step):
            statement = Statement(
                step, self.names, self._table, meaning_of_query, self.faults, self.missing
            )
            try:
                tree = parse(step, self.dialect)
                self._other += (macros := list(_macros_taken_for_aliases(tree)))
                self._has_macros |= bool(macros)
                self._apply(tree, Scope(statement), words)
            except Exception as error:
                self.unread = reason_for(error)
                if isinstance(error, UnreadableError):
                    self.syntax_error = self.syntax_error or self.unread
                self._other.append((Aspect.OTHER, words))

    def _table(self, name: str) -> Meaning:
        return self.made.get(name) or self.tables(name) or Meaning.opaque(name)

    def _apply(self, tree: exp.Expr, scope: Scope, words: str) -> None:
        if isinstance(tree, exp.Query):
            into = tree.args.get("into")
            self._write(self._name(into) if into else "", meaning_of_query(tree, scope))
        elif isinstance(tree, exp.Create) and tree.kind in ("TABLE", "VIEW"):
            self._write(self._name(tree), self._created(tree, with_ctes(tree, scope), words))
            self._other += ((Aspect.OTHER, how) for how in _how_it_is_filled(tree, scope))
        elif isinstance(tree, exp.Insert) and isinstance(tree.expression, exp.Query):
            self._insert(tree, with_ctes(tree, scope))
        elif isinstance(tree, exp.Alter):
            self._alter(tree, scope, words)
        elif not isinstance(tree, WITHOUT_EFFECT) and tree.args.get("kind") != "INDEX":
            read = [self._table(self._name(t)) for t in tree.find_all(exp.Table) if t.name]
            # Which columns of a scratch table such a statement uses is not followed.
            scratch = [table.whole for table in read if table in self.made.values() and table.rows]
            self._other.append((Aspect.OTHER, digest([words, *scratch])))

    def _name(self, node: exp.Expr) -> str:
        while not isinstance(node, exp.Table):
            node = node.this
        return self.names.table(node).lower()

    def _write(self, name: str, meaning: Meaning) -> None:
        self.made.pop(name, None)
        self.made[name] = meaning

    def _created(self, tree: exp.Create, scope: Scope, words: str) -> Meaning:
        listed = _listed_columns(tree.this)
        if tree.expression:
            return meaning_of_query(tree.expression, scope).named(listed)
        if (clone := tree.args.get("clone")) and self._name(clone) in self.made:
            return self.made[self._name(clone)]
        if not listed:
            return Meaning.opaque(words)
        definitions = tree.this.find_all(exp.ColumnDef)
        return Meaning(
            {d.name.lower(): _defined(d, scope) for d in definitions if d.parent is tree.this},
            is_partial=tree.find(*ADD_COLUMNS) is not None,
        )

    def _alter(self, tree: exp.Alter, scope: Scope, words: str) -> None:
        name = self._name(tree)
        table = _altered(self._table(name), tree, scope)
        self._write(name, table)
        for action in tree.args.get("actions") or ():
            if isinstance(action, exp.AlterRename):
                parts = self.names.parts(action.this)
                beside = ".".join([*name.split(".")[:-1], parts[-1].lower()])
                self.made.pop(name, None)
                self._write(self._name(action) if parts[1:] else beside, table)
            elif isinstance(action, exp.SwapTable):
                self._write(name, self._table(self._name(action)))
                self._write(self._name(action), table)
            elif isinstance(action, CHANGE_ROWS) or action.args.get("using"):
                self._other.append((Aspect.OTHER, words))

    def _insert(self, tree: exp.Insert, scope: Scope) -> None:
        name = self._name(tree)
        given, table = meaning_of_query(tree.expression, scope), self._table(name)
        listed = _listed_columns(tree.this)
        if not listed and not table.stars and not tree.args.get("by_name"):
            listed = list(table.columns)
        if not table.is_open:
            self.missing |= {n: list(table.columns) for n in listed if n not in table.columns}
        if listed and not given.stars and len(given.columns) > len(listed):
            self.faults.add(f"inserts more columns than {name} takes")
        given = given.named(listed)
        partition = tree.this.find(exp.Partition) or tree.args.get("partition")
        clauses = [
            scope.spell(part or []) for part in (*map(tree.args.get, HOW_TO_INSERT), partition)
        ]
        if scope.statement.tokens[0].word in ("REPLACE", "UPSERT"):
            clauses.append("replace")
        if any(clauses):
            self._other.append((Aspect.OTHER, digest(clauses)))
        if name not in self.made:
            self._write(name, replace(given, is_partial=True))
            return
        filled = {n: given.columns.get(n, term) for n, term in table.columns.items()}
        both = stacked([table, replace(given, columns=filled)]) if table.rows else given
        columns = {
            n: Term(both.columns.get(n, term).text, term.type) for n, term in table.columns.items()
        }
        rows = before_step("insert", both.rows)
        self._write(name, replace(both, columns=columns, rows=rows, is_partial=table.is_open))


def _alters_rows_alone(step: Step) -> bool:
    """Lineage passes over these, since they bring in no other table."""
    verbs = (token.word for before, token in pairwise(step) if before.word != "ON")
    return step[0].word == "ALTER" and is_housekeeping(step) and not ALTER_ROWS.isdisjoint(verbs)


def _how_it_is_filled(tree: exp.Create, scope: Scope) -> Iterator[str]:
    if not tree.expression:
        yield from map(scope.spell, tree.find_all(*WHERE_ROWS_ARE))
    elif tree.args.get("exists"):
        yield "only the first time"
    if any(data.args.get("no") for data in tree.find_all(exp.WithDataProperty)):
        yield "not at all"


def _altered(table: Meaning, tree: exp.Alter, scope: Scope) -> Meaning:
    columns, gone = dict(table.columns), set()
    for action in tree.args.get("actions") or ():
        if isinstance(action, exp.ColumnDef):
            columns[action.name.lower()] = _defined(action, scope)
        elif isinstance(action, exp.Drop) and action.args.get("kind") == "COLUMN":
            gone |= {column.name.lower() for column in action.find_all(exp.Column)}
        elif isinstance(action, exp.RenameColumn) and (
            old := table.column(action.this.name.lower())
        ):
            gone.add(action.this.name.lower())
            columns[action.args["to"].name.lower()] = old
        elif isinstance(action, exp.AlterColumn) and (type_ := action.args.get("dtype")):
            text = (table.column(action.name.lower()) or Term("")).text
            columns[action.name.lower()] = Term(text, scope.statement.names.type(type_))
    return replace(
        table,
        columns={name: term for name, term in columns.items() if name not in gone},
        stars=tuple(star._replace(excluded=star.excluded | gone) for star in table.stars),
    )


def _defined(column: exp.ColumnDef, scope: Scope) -> Term:
    made_by = column.find_all(exp.DefaultColumnConstraint, exp.ComputedColumnConstraint)
    type_ = scope.statement.names.type(column.kind) if column.kind else None
    return Term(column.name.lower() + scope.spell(list(made_by)), type_)


def _listed_columns(target: exp.Expr) -> list[str]:
    listed = target.expressions if isinstance(target, exp.Schema) else ()
    return [c.name.lower() for c in listed if isinstance(c, exp.ColumnDef | exp.Identifier)]


def _unrendered(tokens: list[Token]) -> Iterator[tuple[Aspect, str]]:
    """Jinja's tags, and the branches that are not parsed."""
    code = without_comments(tokens)
    parsed = set(map(id, first_branches(code)))
    rest = ["".join((t.word or t.text).split()) for t in code if id(t) not in parsed]
    if logic := [text for text in rest if not IDLE_CONFIG.match(text)]:
        yield Aspect.TEMPLATE, digest(logic)


def _macros_taken_for_aliases(tree: exp.Expr) -> Iterator[tuple[Aspect, str]]:
    """In `SELECT a {{ more_columns() }} FROM t {{ more_filters() }}`, neither is a mere name."""
    for node in tree.find_all(exp.Alias, exp.Table, exp.Subquery):
        if with_placeholders(node.alias) != node.alias:
            yield Aspect.TEMPLATE, node.alias


def _is_same(name: str, other: str) -> bool:
    return f".{name}".endswith(f".{other}") or other.endswith(f".{name}")
