"""Check a script statement by statement, and find the schema of the table that it makes."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace

from sqlglot import exp

from downriver.impact.checking import binder, writes
from downriver.impact.checking.constraints import Constraints
from downriver.impact.checking.names import (
    assumed_columns,
    check_columns,
    check_functions,
    check_tables,
    defined_functions,
)
from downriver.impact.checking.queries import CheckedScope
from downriver.impact.checking.results import Checked, Mistake, TableSchema
from downriver.impact.checking.statements import Statement, is_complete, is_placeholder
from downriver.impact.checking.types import parsed_type, stored
from downriver.model.names import is_same_table
from downriver.sql.dialects import GENERIC
from downriver.sql.lineage.extraction import resolve_statement
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Origin, Relation, reading
from downriver.sql.lineage.script import Names, Script
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.kinds import HOLDING_DATA
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.tokens import Step, at, words

Schemas = Callable[[str], TableSchema | None]
"""Finds a table by its qualified name in lower case. None means that it is not known to exist."""

_DECLARING_VARIABLES = words("DECLARE PROCEDURE LOOP TRIGGER")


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
    # A statement that was taken out of a routine lists all its variables, as in `DECLARE n;`.
    bare = {
        i for i, t in enumerate(tokens) if t.word == "DECLARE" and at(tokens, i + 2).word == ";"
    }
    script.listed = {tokens[index + 1].text.lower() for index in bare}
    declaring = (i for i, token in enumerate(tokens) if token.word in _DECLARING_VARIABLES)
    script.has_variables = not bare.issuperset(declaring)
    for step in steps(tokens, names.dialect, script.variables):
        script.add(step)
    schema = script.schema()
    if any(token.text.startswith("{%") for token in tokens):
        # Another branch of the template may give other columns.
        schema = replace(schema, is_partial=True)
    own = defined_functions(sql) if any(mistake.function for mistake in script.mistakes) else ()
    mistakes = tuple(mistake for mistake in script.mistakes if mistake.function not in own)
    written = {token.word.lower() for token in tokens if token.word}
    # DuckDB's binder knows all its functions, and with no dialect any may exist.
    calls = set() if names.dialect in ("duckdb", GENERIC) else script.calls
    given = script.ctes, script.aliases, script.outputs
    return Checked(mistakes, schema, *given, written, script.assumed, calls, script.loads)


class _CheckedScript(Script):
    def __init__(self, names: Names, schemas: Schemas, target: str | None) -> None:
        super().__init__(names, self._from_schema)
        self._schemas, self._target = schemas, target or ""
        self.has_variables = False
        self.listed: set[str] = set()
        self.mistakes: dict[Mistake, None] = {}
        self.ctes: set[str] = set()
        self.aliases: set[str] = set()
        self.outputs: set[str] = set()
        self.assumed: set[tuple[str, str]] = set()
        self.calls: set[str] = set()
        self.loads: dict[tuple[str, str], int] = {}
        self._constraints: dict[str, Constraints] = {}
        self._statement = Statement(self, (), self._constraints_of)

    def add(self, step: Step) -> None:
        self._statement = statement = Statement(self, step, self._constraints_of)
        for token in step:
            token.dropped = False
        try:
            if tree := resolve_statement(scope := CheckedScope(statement)):
                self._check(tree, scope)
                writes.check_write(tree, scope, statement)
                self.loads |= writes.load_by_position(tree, scope)
                self._keep(tree)
            self._constrain(tree or self._alteration(step))
        except Exception:
            # The parser accepts much that is not SQL, so errors vary. The statement may have
            # changed any of the script's tables.
            for table in [*self.tables, self._target]:
                self.define(table, None)
            statement.mistakes.clear()
            if self.dialect == "duckdb":
                binder.check_syntax(statement)
        self.mistakes |= statement.mistakes
        self.calls |= statement.calls

    def relation(self, table: str) -> Relation:
        held = self._statement.tables.setdefault(table, self.contents(table))
        columns = [
            replace(c, origins=frozenset([Origin(table, c.name)]), type=stored(c.type))
            for c in held.columns
        ]
        return Relation(columns, reading([table]), is_partial=held.is_partial)

    def schema(self) -> TableSchema:
        made = [name for name in self.tables if is_same_table(name, self._target)]
        if not made and not self._target:
            made = [name for name in self.tables if name not in self.dropped]
        if not made:
            return TableSchema()
        rows, types = self.tables[made[-1]], dict[str, str | None]()
        for column in rows.columns:
            if (
                column.name != STAR
                and not column.name.startswith(UNNAMED)
                and "{" not in column.name
            ):
                types.setdefault(column.name.lower(), stored(column.type))
        is_partial = not is_complete(rows) or len(types) < len(rows.columns)
        return TableSchema(types, is_partial, self._constraints_of(made[-1]).key)

    def _constraints_of(self, table: str) -> Constraints:
        if table in self.tables:
            return self._constraints.get(table, Constraints())
        return Constraints((self._schemas(table.lower()) or TableSchema()).key)

    def _alteration(self, step: Step) -> exp.Expr | None:
        """Parse an ALTER that lineage passes over, as it does one that adds a constraint."""
        with suppress(UnreadableError):
            return parse(step, self.dialect) if step[0].word == "ALTER" else None
        return None

    def _constrain(self, tree: exp.Expr | None) -> None:
        if isinstance(tree, exp.Create | exp.Alter) and tree.kind in HOLDING_DATA:
            table = self.names.table(tree.this.find(exp.Table))
            is_of_query = isinstance(tree, exp.Create) and not isinstance(tree.this, exp.Schema)
            was = self._constraints_of(table)
            self._constraints[table] = Constraints(frozenset()) if is_of_query else was.after(tree)
        elif self._statement.step[0].word in ("ALTER", "CALL", "DO", "EXEC", "EXECUTE"):
            self._constraints.clear()

    def _from_schema(self, table: str) -> Relation:
        schema = self._schemas(table.lower()) or TableSchema()
        types = schema.types
        # Some catalogs list a struct's fields beside it, as `address.city`.
        names = (name for name in types if "." not in name or name.split(".")[0] not in types)
        columns = [self._column(name, types[name]) for name in names]
        return Relation(columns if schema.is_complete else [*columns, Column(STAR)])

    def _column(self, name: str, type_: str | None) -> Column:
        parsed = parsed_type(type_, self.dialect) if type_ else None
        parts = parsed.expressions if parsed and parsed.this is exp.DType.STRUCT else []
        if not all(isinstance(part, exp.ColumnDef) and part.kind for part in parts):
            parts = []
        fields = (self._column(part.name, part.kind.sql(self.dialect)) for part in parts)
        return Column(name, type=type_, fields=tuple(fields))

    def _check(self, tree: exp.Expr, scope: CheckedScope) -> None:
        statement = self._statement
        query = tree if isinstance(tree, exp.Query) else tree.expression
        rows = statement.relations.get(id(query)) if isinstance(query, exp.Query) else None
        # A variable looks like a column.
        if not self.has_variables and self.variables <= self.listed:
            check_columns(statement)
            self.assumed.update(assumed_columns(tree, statement))
        if isinstance(tree, exp.Update | exp.Delete) and (condition := tree.args.get("where")):
            scope.type_of(condition)
        if rows and (isinstance(tree, exp.Create) or (self._target and tree is query)):
            writes.check_new_table(query, rows, statement)
        if _is_beyond_the_resolver(tree):
            statement.mistakes.clear()
            for unsure in filter(None, [rows, *self.tables.values()]):
                unsure.is_partial = True
        tables = self._stored_tables(tree)
        if rows or isinstance(tree, exp.Update | exp.Delete | exp.Merge):
            check_functions(tree, statement)
        if rows and self.dialect == "duckdb":
            binder.check_query(tree, rows, tables, statement)
        check_tables(tree, (node for node, name in tables if self._is_unknown(name)), statement)

    def _keep(self, tree: exp.Expr) -> None:
        """Keep the names that a statement gives, and the table that a bare query makes."""
        # Once the script has created its table, a query only looks at something.
        is_made = any(is_same_table(table, self._target) for table in self.created - self.temporary)
        is_bare = any(write.target is None for write in self._statement.writes[-1:])
        if isinstance(tree, exp.Query) and is_bare and not is_made:
            self.define(self._target, self._statement.relations[id(tree)])
            self._constraints[self._target] = Constraints(frozenset())
        for node in tree.find_all(exp.CTE, exp.Table, exp.Subquery, exp.Alias):
            names = {exp.CTE: self.ctes, exp.Alias: self.outputs}.get(type(node), self.aliases)
            names.update(filter(None, [node.alias_or_name.lower()]))

    def _stored_tables(self, tree: exp.Expr) -> list[tuple[exp.Table, str]]:
        """Find each place where a stored table is read, with the table's qualified name."""
        found = []
        for node in tree.find_all(exp.Table):
            rows = self._statement.relations.get(id(node))
            if rows and isinstance(node.this, exp.Identifier):
                # A CTE may have the name of the table that it reads.
                name = self.names.table(node)
                if name in self._statement.tables and rows.indirect == reading([name]):
                    found.append((node, name))
        return found

    def _is_unknown(self, table: str) -> bool:
        is_own = table in self.tables or is_same_table(table, self._target)
        return (
            not is_own and not {"{", "/", "*"} & set(table) and self._schemas(table.lower()) is None
        )


def _is_beyond_the_resolver(tree: exp.Expr) -> bool:
    """Recognise columns that an engine names from the data, and macros taken for aliases."""
    nodes = tree.find_all(exp.Pivot, exp.MatchRecognize, exp.Alias, exp.Table, exp.Subquery)
    return any(
        not node.args.get("unpivot")
        if isinstance(node, exp.Pivot | exp.MatchRecognize)
        else is_placeholder(node.alias)
        for node in nodes
    )
