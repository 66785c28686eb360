"""Find the column that a name refers to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from downriver.model.roles import Role
from downriver.sql.lineage.relations import (
    STAR,
    Clause,
    Column,
    Origin,
    Origins,
    Relation,
    Write,
    through,
)
from downriver.sql.lineage.script import Script
from downriver.sql.parsing import UnreadableError
from downriver.sql.text.tokens import Step, words

MAX_WORK = 1_000_000

_LATERAL_ALIASES = words(
    "clickhouse databricks dremio duckdb redshift snowflake spark starrocks teradata"
)
_HAVING_WITHOUT_ALIASES = words("athena fabric postgres presto trino tsql")
_ROW_VALUES = words("bigquery duckdb postgres")
_PSEUDO_COLUMNS = words(
    """$action _file_name _partitiondate _partitiontime _table_suffix current_catalog current_role
    current_schema current_user default nextval rownum session_user sysdate systimestamp"""
)
_ORACLE_PSEUDO_COLUMNS = words("connect_by_isleaf currval level rowid user")


@dataclass(slots=True)
class Resolution:
    """The state that all the scopes of one statement share."""

    script: Script
    step: Step
    relation_of: Callable[[exp.Expr, "Scope"], Relation]
    """Resolves a nested query or a statement in a CTE."""
    named: set[tuple[str, str]] = field(default_factory=set)
    writes: list[Write] = field(default_factory=list)
    relations: dict[int, Relation] = field(default_factory=dict)
    """What each query and table resolved to, by the `id` of its node."""
    missing: list[tuple[exp.Expr, list["Source"]]] = field(default_factory=list)
    """Each name that was not found, with where it was looked for."""
    ordering: str = ""
    """The canonical text of every ORDER BY so far."""
    fallible: set[str] = field(default_factory=set)
    """The terms of the expressions that fail on some values."""
    work: int = 0

    def spend(self, amount: int) -> None:
        """Count work against `MAX_WORK`, since nested stars and recursions grow exponentially."""
        self.work += amount
        if self.work > MAX_WORK:
            raise UnreadableError("too complex to resolve")


@dataclass(slots=True)
class Source:
    """Something in a FROM clause."""

    alias: str
    relation: Relation
    table: str | None = None
    """The stored table, if it is one."""
    element: Column | None = None
    """For an unnested array, the value whose fields can be named as if they were columns."""
    is_aliased: bool = False
    hidden: bool = False
    """Reached only by its alias, as `excluded` is in an upsert."""
    level: int = 0

    def answers_to(self, qualifier: Sequence[str]) -> bool:
        parts = (self.table or "").lower().split(".")
        return all(a == b for a, b in zip(parts[-2::-1], qualifier[-2::-1], strict=False))


class Scope:
    """What one query or statement can refer to, and what has decided its rows so far."""

    def __init__(self, resolution: Resolution, parent: "Scope | None" = None) -> None:
        self.resolution = resolution
        self.script = resolution.script
        self.name = self.script.names.column
        self.report = self.script.report
        self.parent = parent
        self.level: int = parent.level + bool(parent.sources) if parent else 0
        """How many queries around it have sources that it can refer to."""
        self.ctes: dict[str, Relation] = {}
        self.sources: list[Source] = []
        self.columns: list[Column] = []
        """What `*` expands to."""
        self.merged: dict[str, Column] = {}
        """The columns of USING and NATURAL joins."""
        self.aliases: dict[str, Column] = {}
        self.is_past_where = False
        """From GROUP BY on, every dialect sees the aliases of the select list."""
        self.windows: dict[str, exp.Expr] = {}
        self.where: exp.Expr | None = None
        self.window_input = ""
        """The canonical text of what its windows see, once one has asked."""
        self.joins = 0
        """How many of its joins may add or remove rows."""
        self.indirect: set[Origin] = set()
        self.rows: set[Clause] = set()
        self._by_alias: dict[str, list[Source]] = {}
        self._by_column: dict[str, list[Source]] = {}

    def child(self) -> "Scope":
        return type(self)(self.resolution, self)

    def query(self, node: exp.Expr) -> Relation:
        self.resolution.relations[id(node)] = found = self.resolution.relation_of(node, self)
        return found

    def type_of(self, value: exp.Expr) -> str | None:
        """Give the type of a computed column. Lineage knows only those that a cast states."""
        return self.script.names.type(value.to) if isinstance(value, exp.Cast) else None

    def inspect(self, select: exp.Select, result: Relation) -> None:
        """Let a subclass look at a SELECT once all its names are resolved."""

    def relation(self, columns: list[Column]) -> Relation:
        """Make a relation of these columns and the scope's rows."""
        return Relation(columns, frozenset(self.indirect), frozenset(self.rows))

    def add(self, source: Source) -> None:
        self.resolution.spend(len(source.relation.columns) + len(source.relation.indirect) // 100)
        source.level = self.level
        self.sources.append(source)
        self._by_alias.setdefault(source.alias, []).append(source)
        self.indirect |= source.relation.indirect
        self.rows |= source.relation.rows
        if not source.hidden:
            self.columns += source.relation.columns
            for name in source.relation.by_name:
                self._by_column.setdefault(name, []).append(source)

    def clear_sources(self) -> None:
        self.sources, self.columns, self._by_alias, self._by_column = [], [], {}, {}

    def write(self, table: str | None, rows: Relation, *, replaces: bool = False) -> None:
        self.resolution.writes.append(Write(table, rows.columns, rows.indirect, replaces=replaces))

    def cte(self, name: str) -> Relation | None:
        return next((s.ctes[name] for s in self._outwards() if name in s.ctes), None)

    def source(self, qualifier: Sequence[str]) -> Source | None:
        lowered = [part.lower() for part in qualifier]
        found = (s for scope in self._outwards() for s in scope._by_alias.get(lowered[-1], ()))
        return next((source for source in found if source.answers_to(lowered)), None)

    def mention(self, column: Column) -> Column:
        """Record that the statement names a column, as opposed to passing it through `*`."""
        self.resolution.spend(len(column.origins))
        self.resolution.named.update([origin[:2] for origin in column.origins])
        return column

    def names(self, nodes: Iterable[exp.Expr]) -> list[str]:
        return [self.name(node) for node in nodes]

    def name_parts(self, node: exp.Column) -> list[str]:
        return self.names(filter(None, map(node.args.get, ("catalog", "db", "table", "this"))))

    def column(self, node: exp.Column) -> Column:
        """Resolve a name in an expression."""
        parts = self.name_parts(node)
        alias = self.aliases.get(parts[0].lower()) if self.is_past_where and not parts[1:] else None
        # Outside its aggregates, HAVING sees the groups rather than the source's rows.
        if alias and self.script.dialect not in _HAVING_WITHOUT_ALIASES:
            clause = node.find_ancestor(exp.AggFunc, exp.Having, exp.Select)
            if isinstance(clause, exp.Having):
                return self.mention(alias)
        return self.find(parts, node)

    def find(self, parts: Sequence[str], node: exp.Expr | None = None) -> Column:
        """Resolve a dotted name. If there is no such column, report it and give a stand-in."""
        for length in range(len(parts) - 1, 0, -1):
            if source := self.source(parts[:length]):
                name = parts[length]
                column = self.among([source], name) or self._missing(name, node, source)
                return self._reached(column, parts[length + 1 :], source.level)
        if len(parts) == 1 or not self._is_variable(parts[0], parts[-1]):
            for scope in self._outwards():
                if found := scope._unqualified(parts[0]):
                    return self._reached(found, parts[1:], scope.level)
            if not self._is_variable(parts[0], parts[0]):
                return self._reached(self._missing(parts[0], node), parts[1:], self.level)
        return Column(parts[-1], term=".".join(parts).lower() * self.script.is_canonical)

    def among(self, sources: Sequence[Source], name: str) -> Column | None:
        """Find the column of that name in these sources, if they can have one."""
        return self._certain(sources, name) or self._possible(sources, name)

    def whole(self, columns: Sequence[Column], role: Role) -> Origins:
        """Give the origins of all these columns taken as one value."""
        origins = [origin for column in columns for origin in column.origins]
        self.script.report_stars(origins)
        return through((origin for origin in origins if origin.column != STAR), role)

    def _outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def _reached(self, column: Column, path: Sequence[str], level: int) -> Column:
        column = self.mention(field_of(column, path))
        # An outer query's row is not this one's, even in the same table.
        is_outer = column.term and level < self.level
        return column.within("^" * (self.level - level)) if is_outer else column

    def _missing(self, name: str, node: exp.Expr | None, named: Source | None = None) -> Column:
        """Make the best guess at a column that no source lists."""
        sources = [named] if named else [s for scope in self._outwards() for s in scope.sources]
        if element := next((source.element for source in sources if source.element), None):
            return field_of(element, [name])
        term = ""
        if self.script.is_canonical:
            # It may be a whole row, or a column that the engine names.
            unsure = (s for s in sources if s.alias == name.lower() or s.relation.has_made_up_names)
            term = "?".join([*(source.relation.term for source in unsure), "", name.lower()])
        self.resolution.missing += [(node, sources)] if node else []
        if len(sources) == 1 and (table := sources[0].table):
            self.report(f"the schema of {table} has no column {name}")
            return Column(name, frozenset([Origin(table, name)]), term=term)
        owner = f"{named.alias} has no" if named else "no table has a"
        self.report(f"{owner} column {name}")
        return Column(name, term=term)

    def _unqualified(self, name: str) -> Column | None:
        key = name.lower()
        if merged := self.merged.get(key):
            return merged
        sources = [source for source in self._by_column.get(key, ()) if not source.hidden]
        # In BigQuery an element's alias hides a column, as in `UNNEST(tags) tags`.
        if self.script.dialect == "bigquery":
            elements = [s for s in self._by_alias.get(key, ()) if s.element and s.is_aliased]
            sources = elements or sources
        sources = sources or [source for source in self.sources if not source.hidden]
        self.resolution.spend(len(sources))
        if column := self._certain(sources, name):
            return column
        alias = self.aliases.get(key)
        may_be_alias = alias and all(origin.column.lower() != key for origin in alias.origins)
        if may_be_alias and (self.is_past_where or self.script.dialect in _LATERAL_ALIASES):
            return alias
        if self._is_variable(name, name):
            return None
        column = self._row(sources, key) or self._possible(sources, name)
        if column and alias and may_be_alias:
            # The dialect that was given may not be the engine's.
            return replace(column, term=_either([column, alias]))
        return column or alias

    def _certain(self, sources: Sequence[Source], name: str) -> Column | None:
        found = [column for source in sources for column in source.relation.named(name)]
        found = found or [
            field_of(source.element, [name])
            for source in sources
            if source.element and self.script.dialect == "bigquery"
            if any(known.name.lower() == name.lower() for known in source.element.fields)
        ]
        if len(found) > 1 and len(sources) > 1 and len({c.origins for c in found}) > 1:
            return self._ambiguous(name, found)
        return found[0] if found else None

    def _possible(self, sources: Sequence[Source], name: str) -> Column | None:
        found = [column for source in sources for column in source.relation.members(name)]
        if not found and (len(sources) > 1 or self._is_field(sources, name)):
            found = [field_of(source.element, [name]) for source in sources if source.element]
        if len(found) < 2:
            return found[0] if found else None
        if len({column.origins for column in found}) == 1:
            return replace(found[0], term=_either(found))
        # Elsewhere the statement may have said which table has it.
        named = self.resolution.named
        proven = [c for c in found if any(origin[:2] in named for origin in c.origins)]
        if len(proven) == 1:
            return replace(proven[0], term=_either(found))
        return self._ambiguous(name, found)

    def _is_field(self, sources: Sequence[Source], name: str) -> bool:
        """Tell whether a name that no outer table has is a field of an UNNEST with no alias."""
        outer = (s for scope in self._outwards() if scope is not self for s in scope.sources)
        is_anonymous = any(source.element and not source.is_aliased for source in sources)
        return is_anonymous and not any(source.relation.named(name) for source in outer)

    def _row(self, sources: Sequence[Source], key: str) -> Column | None:
        """Resolve a table's alias that is used as a value, as in `to_json(t)`."""
        source = next((source for source in sources if source.alias == key), None)
        if source is None or self.script.dialect not in _ROW_VALUES:
            return None
        if source.relation.is_open and not source.is_aliased:
            return None
        columns = tuple(source.relation.columns)
        origins = self.whole(columns, Role.TRANSFORMATION)
        return Column(key, origins, fields=columns, term=source.relation.named_term)

    def _ambiguous(self, name: str, found: Sequence[Column]) -> Column:
        tables = sorted({origin.table for column in found for origin in column.origins})
        self.report(f"column {name} could be from any of {', '.join(tables[:10])}")
        return Column(name, term=_either(found))

    def _is_variable(self, first: str, last: str) -> bool:
        if first.lower() in self.script.variables or first.startswith("{"):
            return True
        is_oracles = self.script.dialect == "oracle" and last.lower() in _ORACLE_PSEUDO_COLUMNS
        return is_oracles or last.lower() in _PSEUDO_COLUMNS


def field_of(struct: Column, path: Sequence[str]) -> Column:
    """Follow a path into a struct. Where its fields are unknown, all of it is the origin."""
    if not path:
        return struct
    found = [known for known in struct.fields if known.name.lower() == path[0].lower()]
    stars = [known.member(path[0]) for known in struct.fields if known.name == STAR]
    if found or len(stars) == 1:
        column = field_of((found or stars)[0], path[1:])
    else:
        column = Column(path[-1], through(struct.origins, Role.TRANSFORMATION, ["field"]))
    return column.with_term(struct.term and ".".join([struct.term, *path]).lower())


def _either(columns: Sequence[Column]) -> str:
    return columns[0].term and "|".join(column.term for column in columns)
