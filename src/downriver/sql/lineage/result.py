"""Turn a script's writes into what `sql_lineage` returns, following columns between them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from downriver.model.roles import Role
from downriver.sql.lineage.relations import STAR, Column, Origin, Origins, Write, through
from downriver.sql.lineage.script import Script, Unresolved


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


def lineage_of(script: Script) -> SqlLineage:
    history = _with_stars_filled(script.writes)
    return SqlLineage(
        columns=_column_edges(history),
        tables=_table_edges(history),
        reads=tuple(sorted(script.reads)),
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
