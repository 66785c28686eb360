"""Check a script statement by statement, and find the schema of the table that it makes."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

from sqlglot import exp

from downriver.impact.checking import binder
from downriver.impact.checking.engines import Use
from downriver.impact.checking.names import check_functions, check_missing
from downriver.impact.checking.queries import CheckedScope, values_of
from downriver.impact.checking.results import (
    Certainty,
    Checked,
    Kind,
    Mistake,
    TableSchema,
    nearest,
)
from downriver.impact.checking.statements import (
    Statement,
    has_known_width,
    is_complete,
    is_placeholder,
)
from downriver.impact.checking.types import Types, Value, parsed_type, stored
from downriver.model.names import has_suffix
from downriver.sql.lineage.ddl import target_of
from downriver.sql.lineage.extraction import resolve_statement
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Origin, Relation, reading
from downriver.sql.lineage.script import Names, Script
from downriver.sql.text import tokens as text
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.templates import stand_in

Schemas = Callable[[str], TableSchema | None]
"""Finds a table by its qualified name in lower case. None means that it is not known to exist."""

_DECLARING_VARIABLES = text.words("DECLARE PROCEDURE FUNCTION LOOP TRIGGER")
_STARTING_A_QUERY = text.words("SELECT WITH FROM")
_AS_DUCKDB_HAS_THEM = {Kind.TEXT: "VARCHAR", Kind.BOOLEAN: "BOOLEAN"}


def check(sql: str, names: Names, schemas: Schemas, target: str | None = None) -> Checked:
    """Find the mistakes in a query, a statement or a script that makes `target`. Never raises.

    What cannot be parsed is passed over, since lineage reports that.

    >>> orders = TableSchema({"id": "int", "total": "text"})
    >>> sql = "SELECT sum(total) AS total FROM orders"
    >>> print(*check(sql, Names("postgres", None, None), {"orders": orders}.get).mistakes)
    sums or averages total (text) (line 1)
    """
    tokens, _ = script_tokens(sql, names.dialect)
    script = _CheckedScript(copy(names), schemas, target)
    # A variable looks like a column, and a template's loop or macro may stand for many.
    if any(token.word in _DECLARING_VARIABLES for token in tokens):
        return Checked()
    for step in steps(tokens, names.dialect, script.variables):
        script.add(step)
    mistakes, schema = list(script.mistakes), script.schema()
    if any(token.text.startswith("{%") for token in tokens):
        mistakes = [mistake for mistake in mistakes if mistake.what.startswith(("names", "reads"))]
        schema = replace(schema, is_partial=True)
    return Checked(tuple(mistakes), schema, frozenset(script.aliases))


class _CheckedScript(Script):
    def __init__(self, names: Names, schemas: Schemas, target: str | None) -> None:
        super().__init__(names, self._from_schema)
        self._schemas, self._target = schemas, target
        self.mistakes: dict[Mistake, None] = {}
        self.aliases: set[str] = set()
        self._read: dict[str, Relation] = {}
        """The tables that the current statement reads, as they were before it."""
        self._made: Relation | None = None

    def relation(self, table: str) -> Relation:
        held = self._read.setdefault(table, self.contents(table))
        columns = [
            replace(c, origins=frozenset([Origin(table, c.name)]), type=stored(c.type))
            for c in held.columns
        ]
        return Relation(columns, reading([table]), is_partial=held.is_partial)

    def add(self, step: text.Step) -> None:
        statement, self._read = Statement(self, step), {}
        for token in step:
            token.dropped = False
        try:
            if tree := resolve_statement(scope := CheckedScope(statement)):
                self._check(tree, scope, statement)
        except Exception:
            # The parser accepts much that is not SQL, so errors vary. The statement may have
            # changed any of the script's tables.
            for table in [*self.tables, self._target or ""]:
                self.define(table, None)
        else:
            self.mistakes |= statement.mistakes

    def schema(self) -> TableSchema:
        made = [name for name in self.tables if self._is_target(name)]
        made = made or [name for name in self.tables if name not in self.dropped]
        if not made:
            return TableSchema()
        rows = self.tables[made[-1]]
        named = [c for c in rows.columns if c.name != STAR and not c.name.startswith(UNNAMED)]
        types = {c.name.lower(): stored(c.type) for c in reversed(named) if "{" not in c.name}
        is_partial = not is_complete(rows) or len(types) < len(rows.columns)
        order = (name for column in named if (name := column.name.lower()) in types)
        return TableSchema({name: types[name] for name in order}, is_partial, rows.key is None)

    def _is_target(self, name: str) -> bool:
        name, target = name.lower(), (self._target or "").lower()
        return name == target or has_suffix(name, target) or has_suffix(target, name)

    def _from_schema(self, table: str) -> Relation:
        schema = self._schemas(table.lower()) or TableSchema()
        types = schema.types
        # Some catalogs list a struct's fields beside it, as `address.city`.
        names = (name for name in types if "." not in name or name.split(".")[0] not in types)
        columns = [self._column(name, types[name]) for name in names]
        columns += [] if schema.is_complete else [Column(STAR)]
        return Relation(columns, key=None if schema.may_have_key else frozenset())

    def _column(self, name: str, type_: str | None) -> Column:
        parsed = parsed_type(type_, self.dialect) if type_ else None
        parts = parsed.expressions if parsed and parsed.is_type("struct") else []
        if not all(isinstance(part, exp.ColumnDef) and part.kind for part in parts):
            parts = []
        fields = (self._column(part.name, part.kind.sql(self.dialect)) for part in parts)
        return Column(name, type=type_, fields=tuple(fields))

    def _check(self, tree: exp.Expr, scope: CheckedScope, statement: Statement) -> None:
        self.aliases |= {alias.name.lower() for alias in tree.find_all(exp.TableAlias)}
        self.aliases |= {
            table.name.lower() for table in tree.find_all(exp.Table) if not table.alias
        }
        query = tree if isinstance(tree, exp.Query) else tree.expression
        rows = statement.relations.get(id(query)) if isinstance(query, exp.Query) else None
        check_missing(statement)
        if rows and (isinstance(tree, exp.Create) or (self._target and tree is query)):
            self._check_distinct_names(query, rows, statement)
        if isinstance(tree, exp.Update | exp.Delete) and tree.args.get("where"):
            scope.type_of(tree.args["where"])
        if _is_beyond_the_resolver(tree):
            statement.mistakes.clear()
            for unsure in filter(None, [rows, *self.tables.values()]):
                unsure.is_partial = True
        elif rows:
            check_functions(tree, statement)
        tables = list(self._stored_tables(tree, statement))
        if rows and self.dialect == "duckdb" and (tokens := _query_of(tree, statement.step)):
            self._ask_duckdb(tokens, rows, tables, statement)
        self._check_tables(tree, tables, statement)
        if isinstance(tree, exp.Insert | exp.Update | exp.Merge):
            self._check_written_names(tree, statement)
        if isinstance(tree, exp.Insert):
            self._check_insert(tree, scope, statement)
        if rows and tree is query and statement.writes[-1].target is None:
            self.define(self._target or "", replace(rows, key=frozenset()))
        elif rows and isinstance(tree, exp.Create) and not isinstance(tree.this, exp.Schema):
            self.tables[statement.writes[-1].target or ""].key = frozenset()
        elif not isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge):
            # It may have added a key.
            for held in self.tables.values():
                held.key = None

    def _check_distinct_names(self, query: exp.Expr, rows: Relation, statement: Statement) -> None:
        is_renamed = query.parent and isinstance(query.parent.this, exp.Schema)
        if statement.engine.repeats_names or is_renamed:
            return
        for name, count in Counter(column.name for column in rows.columns).items():
            if count > 1 and name != STAR and "{" not in name and not name.startswith(UNNAMED):
                statement.report(f"makes two columns named {name.lower()}", query)

    def _check_written_names(self, tree: exp.Expr, statement: Statement) -> None:
        write = statement.writes[-1]
        table = self.contents(write.target or "")
        for column in write.columns if write.target and is_complete(table) else ():
            name = column.name.lower()
            if name.isidentifier() and not table.named(name):
                what = f"names {name}, which {write.target} lacks"
                statement.report(what.lower(), tree.this, hint=nearest(name, table.by_name))

    def _check_insert(self, tree: exp.Insert, scope: CheckedScope, statement: Statement) -> None:
        target = target_of(tree.this, scope)
        name, table = target.name.lower(), self.contents(target.name)
        rows = statement.relations.get(id(tree.expression))
        is_by_position = not tree.args.get("by_name") and not tree.this.find(exp.Partition)
        if not (rows and has_known_width(rows) and is_by_position):
            return
        if not target.listed and not has_known_width(table):
            return
        filled = target.listed or [column.name for column in table.columns]
        may_be_fewer = statement.engine.fills_columns and not target.listed
        if len(rows.columns) > len(filled) or (
            len(rows.columns) < len(filled) and not may_be_fewer
        ):
            how = "more" if len(rows.columns) > len(filled) else "fewer"
            statement.report(f"inserts {how} columns than {name} takes", tree.this)
            return
        for value, column in zip(values_of(tree.expression, rows), filled, strict=False):
            for held in table.named(column)[:1]:
                into = Value(stored(held.type), tree.this, column.lower())
                Types(statement).meet(value, into, Use.INSERT)

    def _stored_tables(
        self, tree: exp.Expr, statement: Statement
    ) -> Iterator[tuple[exp.Table, str]]:
        """Find each place where a stored table is read, with the table's qualified name."""
        for node in tree.find_all(exp.Table):
            rows = statement.relations.get(id(node))
            if rows and isinstance(node.this, exp.Identifier):
                with suppress(Exception):
                    name = self.names.table(node)
                    if name in self._read and rows.indirect == reading([name]):
                        yield node, name

    def _check_tables(
        self, tree: exp.Expr, tables: list[tuple[exp.Table, str]], statement: Statement
    ) -> None:
        ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        unused = ctes - {table.name.lower() for table in tree.find_all(exp.Table)}
        for node, name in tables:
            is_own = name in self.tables or self._is_target(name)
            if is_own or "{" in name or "/" in name or self._schemas(name.lower()) is not None:
                continue
            written = ".".join(part.name for part in node.parts).lower()
            hint = "" if node.db else nearest(written, unused)
            certainty = Certainty.CERTAIN if hint else Certainty.UNKNOWN
            what = f"reads {written}, which nothing here makes"
            statement.report(what, node, certainty, hint=hint, table=written)

    def _ask_duckdb(
        self,
        query: text.Step,
        rows: Relation,
        tables: list[tuple[exp.Table, str]],
        statement: Statement,
    ) -> None:
        """Let DuckDB find what the rules did not, overrule them, and give exact types."""
        types = {
            name: {c.name.lower(): _duckdb_type(c.type) for c in held.columns if c.name != STAR}
            for name, held in self._read.items()
        }
        named = sorted((t, c.lower()) for t, c in statement.named if t in types and c != STAR)
        for table, name in named:
            if not is_complete(self._read[table]):
                types[table].setdefault(name, None)
        known = binder.Knowledge(
            has_names=all(map(is_complete, self._read.values())),
            has_types=all(types[table].get(column, "none") for table, column in named),
        )
        given = {
            tuple(p.name for p in node.parts): types[name] or {STAR: None} for node, name in tables
        }
        bound = binder.bind(query, given, known)
        sure = [m for m in statement.mistakes if m.certainty is Certainty.CERTAIN]
        if bound.mistake and not sure:
            statement.mistakes = {bound.mistake: None}
        if bound.columns and known.has_names and known.has_types:
            # Reading a literal is the one certain failure that comes after binding.
            for mistake in sure:
                if "a string" not in mistake.what:
                    del statement.mistakes[mistake]
        exact = {name.lower(): type_ for name, type_ in reversed(bound.columns)}
        for column in rows.columns:
            is_typed = all(types.get(o.table, {}).get(o.column.lower()) for o in column.origins)
            if is_typed and not rows.named(column.name)[1:]:
                column.type = exact.get(column.name.lower()) or column.type


def _duckdb_type(type_: str | None) -> str | None:
    if isinstance(type_ := stored(type_), Kind):
        return _AS_DUCKDB_HAS_THEM.get(type_)
    return type_ and binder.duckdb_type(type_)


def _is_beyond_the_resolver(tree: exp.Expr) -> bool:
    """Recognise columns that an engine names from the data, and macros taken for aliases."""
    pivots = tree.find_all(exp.Pivot, exp.MatchRecognize)
    aliased = tree.find_all(exp.Alias, exp.Table, exp.Subquery)
    has_pivot = any(not pivot.args.get("unpivot") for pivot in pivots)
    return has_pivot or any(is_placeholder(node.alias) for node in aliased)


def _query_of(tree: exp.Expr, step: text.Step) -> text.Step:
    """Cut out a statement's query, if it is plain SQL and runs to the statement's end."""
    for token in step:
        is_template = token.kind is text.Kind.TEMPLATE and is_placeholder(stand_in(token.text))
        if (
            is_template
            or token.kind is text.Kind.BIND
            or (token.kind is text.Kind.NAME and "{" in token.text)
        ):
            return ()
    if isinstance(tree, exp.Query):
        return step
    if any(map(tree.args.get, ("with_", "conflict", "returning"))) or tree.find(
        exp.WithDataProperty
    ):
        return ()
    for index, word in text.outermost(step):
        following = text.at(step, index + 1).word
        if (following if word == "(" else word) in _STARTING_A_QUERY and (word, following) != (
            "WITH",
            "(",
        ):
            return step[index:]
    return ()
