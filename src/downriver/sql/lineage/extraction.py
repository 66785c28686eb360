"""Find a script's lineage: resolve each statement, then follow columns between their writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.dialects import TSQL_FAMILY, require_dialect
from downriver.sql.lineage import commands, ddl
from downriver.sql.lineage.commands import command_for, keep_tables
from downriver.sql.lineage.modifications import MODIFICATIONS, relation_of
from downriver.sql.lineage.queries import with_ctes
from downriver.sql.lineage.relations import STAR, Column, Origin, Origins, Write, reading, through
from downriver.sql.lineage.scopes import Resolution, Scope
from downriver.sql.lineage.script import Names, Schema, SchemaIndex, Script, Unresolved
from downriver.sql.parsing import (
    NOT_A_STATEMENT,
    SqlSyntaxError,
    output_file,
    output_table,
    parse,
    reason_for,
)
from downriver.sql.text.kinds import is_housekeeping
from downriver.sql.text.lexer import unquote
from downriver.sql.text.procedural import steps
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.templates import other_branches
from downriver.sql.text.tokens import Kind, Step, Token

_HANDLERS: dict[type[exp.Expr], Callable[[Any, Scope], None]] = {
    exp.Alter: ddl.alter,
    exp.Cache: ddl.cache,
    exp.Copy: commands.copy,
    exp.Create: ddl.create,
    exp.Drop: ddl.drop,
    exp.Export: commands.export,
    exp.TruncateTable: ddl.truncate,
}


@dataclass(frozen=True, slots=True)
class ColumnEdge:
    source: str
    source_column: str
    target: str | None
    """None for a bare query."""
    target_column: str | None
    """None where the source bears on the whole result."""
    role: Role
    via_star: bool = False
    """The statement never names the column, which only passes through `*`."""
    operations: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SqlLineage:
    columns: tuple[ColumnEdge, ...] = ()
    tables: tuple[tuple[str, str], ...] = ()
    """Source and target, even where their columns could not be resolved."""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    drops: tuple[str, ...] = ()
    """Dropped, and not created again by the script's end."""
    renames: tuple[tuple[str, str], ...] = ()
    schemas: Mapping[str, tuple[tuple[str, str | None], ...]] = field(default_factory=dict)
    """Names and types of the columns of what the script creates or alters, where all are known."""
    temporary: tuple[str, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    _history: Sequence[Write] = field(default=(), repr=False, compare=False)
    _transient: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    def without_temporaries(self) -> "SqlLineage":
        """Give the lineage between the tables that outlast the script."""
        gone = self._transient
        if not gone:
            return self
        history = _collapsed(self._history, gone)
        return replace(
            self,
            columns=_column_edges(history),
            tables=_table_edges(history),
            reads=tuple(table for table in self.reads if table not in gone),
            writes=tuple(table for table in self.writes if table not in gone),
            drops=tuple(table for table in self.drops if table not in gone),
            renames=tuple(pair for pair in self.renames if gone.isdisjoint(pair)),
            schemas={table: schema for table, schema in self.schemas.items() if table not in gone},
            temporary=(),
            _history=history,
            _transient=frozenset(),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": [
                {
                    "from": edge.source,
                    "from_column": edge.source_column,
                    "to": edge.target,
                    "to_column": edge.target_column,
                    "role": edge.role.value,
                    "via_star": edge.via_star,
                    "operations": list(edge.operations),
                }
                for edge in self.columns
            ],
            "tables": [{"from": source, "to": target} for source, target in self.tables],
            "reads": list(self.reads),
            "writes": list(self.writes),
            "drops": list(self.drops),
            "renames": [{"from": old, "to": new} for old, new in self.renames],
            "schemas": {table: dict(columns) for table, columns in self.schemas.items()},
            "temporary": list(self.temporary),
            "unresolved": [asdict(problem) for problem in self.unresolved],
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
    names = Names(name, default_database, default_schema)
    script = Script(names, SchemaIndex(schema or {}).relation)
    tokens, unclosed = script_tokens(sql, name)
    if unclosed:
        script.report(unclosed, tokens[-2].line)
    for line in other_branches(tokens):
        script.report("only the first branch of a template's `if` is read", line)
    reads: set[str] = set()
    for step in steps(tokens, name, script.variables):
        script.line, script.reads = step[0].line, set()
        try:
            resolve_statement(scope := statement_scope(step, script))
            _commit(scope.resolution)
        except Exception as error:
            script.report(reason_for(error))
            keep_tables(step, script)
        reads |= script.reads
    history = _with_stars_filled(script.writes)
    return SqlLineage(
        columns=_column_edges(history),
        tables=_table_edges(history),
        reads=tuple(sorted(reads)),
        writes=tuple(sorted({write.target for write in history if write.target})),
        drops=tuple(sorted(script.dropped)),
        renames=tuple(script.renames),
        schemas={
            table: tuple((column.name, column.type) for column in held.columns)
            for table, held in script.tables.items()
            if not held.is_open
        },
        temporary=tuple(sorted(script.temporary)),
        unresolved=tuple(sorted(script.unresolved, key=lambda problem: problem.line)),
        _history=history,
        _transient=script.transient(),
    )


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
        rows = scope.query(parse(step, dialect))
        insert = parse([Token(Kind.WORD, "INSERT", "INSERT"), *step[into]], dialect)
        ddl.target_of(insert.this, scope).insert(rows)
    elif not is_housekeeping(step):
        _resolve(tree := parse(step, dialect), scope)
        return tree
    return None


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
        ddl.target_of(into.this, scope).create(rows, temporary=bool(into.args.get("temporary")))
    else:
        scope.write(None, rows)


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
        script.report_stars(o for c in write.columns if c.name == STAR for o in c.origins)
    script.writes += writes


def _table_edges(writes: Iterable[Write]) -> tuple[tuple[str, str], ...]:
    edges = {
        (origin.table, write.target)
        for write in writes
        for origin in write.indirect
        if write.target and origin.column == STAR
    }
    return tuple(sorted(edges))


def _column_edges(writes: Iterable[Write]) -> tuple[ColumnEdge, ...]:
    found: dict[tuple[str, str, str | None, str | None, Role], tuple[bool, frozenset[str]]] = {}
    for write in writes:
        flows = [(c.name, o) for c in write.columns if c.name != STAR for o in sorted(c.origins)]
        used = {o[:2] for _, o in flows} | {o[:2] for o in write.indirect if o.role != Role.UNUSED}
        indirect = sorted(o for o in write.indirect if o.role != Role.UNUSED or o[:2] not in used)
        for name, origin in [*flows, *((None, origin) for origin in indirect)]:
            if origin.column != STAR:
                key = (origin.table, origin.column, write.target, name, origin.role)
                via_star, operations = found.get(key, (True, frozenset()))
                if origin.role is not Role.UNUSED:
                    operations |= origin.operations
                found[key] = via_star and origin[:2] not in write.named, operations
    return tuple(ColumnEdge(*key, star, tuple(sorted(ops))) for key, (star, ops) in found.items())


def _with_stars_filled(writes: Sequence[Write]) -> list[Write]:
    """Add to each `*` the columns that a later statement shows it to have included."""
    wanted: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
    filled = []
    for write in reversed(writes):
        stars = [column for column in write.columns if column.name == STAR]
        if len(stars) == 1:
            taken = stars[0].excluded | {column.name.lower() for column in write.columns}
            members = [stars[0].member(n) for n in wanted[write.target] if n.lower() not in taken]
            write = replace(write, columns=[*write.columns, *members])
        if write.replaces:
            wanted.pop(write.target, None)
        for origin in write.origins:
            wanted[origin.table][origin.column] = None
        filled.append(write)
    return filled[::-1]


def _collapsed(writes: Iterable[Write], transient: Collection[str]) -> list[Write]:
    """Give the writes to lasting tables, tracing each transient one to what it then held."""
    contents: dict[str, _Content] = {}
    lasting = []
    for write in writes:
        write = _traced(write, contents)
        if write.target is None or write.target not in transient:
            lasting.append(write)
            continue
        if write.replaces or write.target not in contents:
            contents[write.target] = _Content()
        contents[write.target].add(write)
    return lasting


class _Content:
    def __init__(self) -> None:
        self.columns: defaultdict[str, set[Origin]] = defaultdict(set)
        self.indirect: set[Origin] = set()
        self.named: set[tuple[str, str]] = set()

    def add(self, write: Write) -> None:
        for column in write.columns:
            self.columns[column.name.lower()] |= column.origins
        self.indirect |= write.indirect
        self.indirect |= through((o for o in write.origins if o[:2] in write.named), Role.UNUSED)
        self.named |= write.named


def _traced(write: Write, contents: dict[str, _Content]) -> Write:
    named = set(write.named)

    def trace(origins: Origins) -> Origins:
        traced: set[Origin] = set()
        for origin in origins:
            if origin.table not in contents:
                traced.add(origin)
                continue
            earlier = contents[origin.table].columns.get(origin.column.lower(), set())
            traced |= through(earlier, origin.role, origin.operations)
            if origin[:2] in write.named:
                named.update(source[:2] for source in earlier)
        return frozenset(traced)

    read = [contents[table] for table in {o.table for o in write.origins} if table in contents]
    indirect = trace(write.indirect).union(*[content.indirect for content in read])
    columns = [Column(column.name, trace(column.origins)) for column in write.columns]
    named.update(*[content.named for content in read])
    return Write(write.target, columns, indirect, frozenset(named), write.replaces)
