"""Resolve a script statement by statement, carrying what it has defined."""

from collections.abc import Callable
from typing import Any

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.dialects import TSQL_FAMILY, require_dialect
from downriver.sql.lineage import commands, ddl
from downriver.sql.lineage.commands import command_for, keep_tables
from downriver.sql.lineage.modifications import MODIFICATIONS, relation_of
from downriver.sql.lineage.queries import with_ctes
from downriver.sql.lineage.relations import STAR, Origin, Relation, reading
from downriver.sql.lineage.result import SqlLineage, lineage_of
from downriver.sql.lineage.scopes import Resolution, Scope
from downriver.sql.lineage.script import Names, Schema, SchemaIndex, Script
from downriver.sql.parsing import NOT_A_STATEMENT, SqlSyntaxError, parse, reason_for
from downriver.sql.text.clients import plain_script
from downriver.sql.text.kinds import is_housekeeping
from downriver.sql.text.lexer import scan, unclosed, unquote
from downriver.sql.text.procedural import steps
from downriver.sql.text.rewriting import output_file, output_table
from downriver.sql.text.templates import other_branches
from downriver.sql.text.tokens import Kind, Step, Token, tokenize

_HANDLERS: dict[type[exp.Expr], Callable[[Any, Scope], None]] = {
    exp.Alter: ddl.alter,
    exp.Cache: ddl.cache,
    exp.Copy: commands.copy,
    exp.Create: ddl.create,
    exp.Drop: ddl.drop,
    exp.Export: commands.export,
    exp.TruncateTable: ddl.truncate,
}


def sql_lineage(
    sql: str,
    dialect: str | None = None,
    schema: Schema | None = None,
    default_database: str | None = None,
    default_schema: str | None = None,
) -> SqlLineage:
    """Find the table and column lineage of a statement or a script.

    `schema` maps a table to its column names, or to `{column: type}`. What cannot be resolved is
    listed in `unresolved`. Only an unknown dialect raises, with `InputError`.

    >>> found = sql_lineage("CREATE VIEW big AS SELECT id FROM orders WHERE amount > 100")
    >>> [(edge.source_column, edge.target_column, edge.role.value) for edge in found.columns]
    [('id', 'id', 'identity'), ('amount', None, 'filter')]
    """
    name = require_dialect(dialect)
    script = Script(
        name, Names(name, default_database, default_schema), SchemaIndex(schema or {}).relation
    )
    normalized, fillers = scan(plain_script(sql, name), name)
    tokens = tokenize(normalized, fillers)
    if reason := unclosed(normalized, fillers):
        script.line = tokens[-2].line
        script.report(reason)
    for line in other_branches(tokens):
        script.line = line
        script.report("only the first branch of a template's `if` is read")
    for step in steps(tokens, name, script.variables):
        script.line = step[0].line
        _add_step(step, script)
    return lineage_of(script)


def statement_scope(step: Step, script: Script) -> Scope:
    return Scope(Resolution(script, step, relation_of))


def resolve_statement(scope: Scope) -> exp.Expr | None:
    """Resolve the scope's statement. Give its tree, if that alone says what the statement does."""
    step, dialect = scope.resolution.step, scope.script.dialect
    if command := command_for(step):
        command(step, scope)
    elif file := output_file(step):
        commands.unload(scope.query(parse(step, dialect)), [unquote(file, dialect)], scope)
    elif dialect in TSQL_FAMILY and (into := output_table(step)):
        _output(scope.query(parse(step, dialect)), step[into.start : into.stop], scope)
    elif not is_housekeeping(step):
        _resolve(tree := parse(step, dialect), scope)
        return tree
    return None


def _add_step(step: Step, script: Script) -> None:
    read_before, script.reads = script.reads, set()
    try:
        resolve_statement(scope := statement_scope(step, script))
        _commit(scope.resolution)
    except Exception as error:
        script.report(reason_for(error))
        script.reads = set()
        keep_tables(step, script)
    read_before |= script.reads
    script.reads = read_before


def _output(rows: Relation, into: Step, scope: Scope) -> None:
    insert = parse([Token(Kind.WORD, "INSERT", "INSERT"), *into], scope.script.dialect)
    target = ddl.target_of(insert.this, scope)
    scope.write(target.name, target.filled(rows), rows.indirect)


def _resolve(tree: exp.Expr, scope: Scope) -> None:
    if handler := _HANDLERS.get(type(tree)):
        handler(tree, with_ctes(tree, scope))
    elif type(tree) in MODIFICATIONS:
        scope.query(tree)
    elif isinstance(tree, exp.Query | exp.Pivot | exp.Values):
        _resolve_query(tree, scope)
    else:
        raise SqlSyntaxError(NOT_A_STATEMENT)


def _resolve_query(tree: exp.Expr, scope: Scope) -> None:
    rows = scope.query(tree)
    first = tree
    while isinstance(first, exp.SetOperation | exp.Subquery):
        first = first.this
    into = first.args.get("into") if isinstance(first, exp.Select) else None
    if into and isinstance(into.this, exp.Table) and not _fills_variable(into.this, scope.script):
        temporary = bool(into.args.get("temporary"))
        ddl.create_from(ddl.target_of(into.this, scope), rows, temporary=temporary)
    else:
        scope.write(None, rows.columns, rows.indirect)


def _fills_variable(table: exp.Table, script: Script) -> bool:
    makes_tables = script.dialect not in ("mysql", "oracle", "snowflake")
    return not makes_tables or table.name.lower() in script.variables


def _commit(resolution: Resolution) -> None:
    """Give the last write whatever the statement names or reads to no effect."""
    script, writes = resolution.script, resolution.writes
    if not writes:
        return
    named = frozenset(resolution.named)
    origins = frozenset().union(*[write.origins for write in writes])
    unused = named - {origin[:2] for origin in origins}
    writes[-1].indirect |= {Origin(table, column, Role.UNUSED) for table, column in unused}
    writes[-1].indirect |= reading(script.reads - {o.table for o in origins if o.column == STAR})
    for write in writes:
        write.named = named
        stars = [origin for c in write.columns if c.name == STAR for origin in c.origins]
        for table in sorted({origin.table for origin in stars if origin.column == STAR}):
            script.report(f"the columns of {table} are unknown")
    script.writes += writes
