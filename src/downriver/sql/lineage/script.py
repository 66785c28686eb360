"""Keep what a script has done so far: the tables that it knows, its writes, drops and renames."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sqlglot import exp
from sqlglot.dialects.dialect import NormalizationStrategy

from downriver.model.definitions import Definition
from downriver.sql.dialects import grammar, require_dialect
from downriver.sql.lineage.relations import STAR, Column, Origin, Relation, Write, reading
from downriver.sql.parsing import UnreadableError, marked_position
from downriver.sql.text.templates import with_placeholders
from downriver.sql.text.tokens import words

Schema = Mapping[str, Iterable[str] | Mapping[str, str | None]]

_MYSQL_FAMILY = words("doris mysql singlestore starrocks")
_ONE_QUALIFIER = _MYSQL_FAMILY | words("clickhouse exasol hive oracle sqlite teradata")
_SCHEMAS_OF_A_SESSION = words("_session pg_temp")
_UPPER = (NormalizationStrategy.UPPERCASE, NormalizationStrategy.CASE_INSENSITIVE_UPPERCASE)
_QUOTES_KEEP_CASE = (NormalizationStrategy.UPPERCASE, NormalizationStrategy.LOWERCASE)


class Names:
    """Write names as the dialect stores them, under the default database and schema."""

    def __init__(self, dialect: str, database: str | None, schema: str | None) -> None:
        strategy = grammar(dialect).normalization_strategy
        sensitive = strategy is NormalizationStrategy.CASE_SENSITIVE
        self.dialect = dialect
        self._fold = str.upper if strategy in _UPPER else str.lower
        self._quotes_keep_case = strategy in _QUOTES_KEEP_CASE
        self._tables_keep_case = sensitive or dialect == "bigquery"
        self._columns_keep_case = sensitive and dialect not in _MYSQL_FAMILY
        self.database = self._default(database)
        self.schema = self._default(schema)

    @classmethod
    def of(cls, definition: Definition) -> Self:
        dialect = require_dialect(definition.dialect)
        return cls(dialect, definition.default_database, definition.default_schema)

    def column(self, node: exp.Expr) -> str:
        identifier = node.this if isinstance(node, exp.Column | exp.ColumnDef) else node
        if isinstance(identifier, exp.Parameter):
            return "$" + identifier.name
        quoted = self._quotes_keep_case and identifier.args.get("quoted")
        name = identifier.name
        return with_placeholders(name if quoted or self._columns_keep_case else self._fold(name))

    def part(self, text: str, quoted: bool) -> str:
        keeps_case = self._tables_keep_case or (quoted and self._quotes_keep_case)
        return with_placeholders(text if keeps_case else self._fold(text))

    def parts(self, table: exp.Table) -> list[str]:
        parts = [self.part(part.name, bool(part.args.get("quoted"))) for part in table.parts]
        if isinstance(table.this, exp.Identifier | exp.Parameter):
            marks = table.this.args
            sigil = "##" if marks.get("global_") else "#" if marks.get("temporary") else ""
            parts[-1] = ("@" if isinstance(table.this, exp.Parameter) else sigil) + parts[-1]
        if self.dialect == "bigquery":
            # `sales$20240101` is one partition of `sales`.
            parts[-1] = parts[-1].partition("$")[0]
        if table.catalog and not table.db:
            parts.insert(1, self.schema or "dbo")
        return parts

    def qualified(self, parts: Sequence[str]) -> str:
        if parts[-1].startswith(("#", "@")):
            return parts[-1]
        if len(parts) == 2 and parts[0].lower() in _SCHEMAS_OF_A_SESSION:
            parts = parts[1:]
        defaults = [self.database, self.schema]
        if self.dialect in _ONE_QUALIFIER:
            defaults = [self.schema or self.database]
        missing = defaults[: max(len(defaults) + 1 - len(parts), 0)]
        return ".".join(part for part in (*missing, *parts) if part)

    def table(self, table: exp.Table) -> str:
        """Give a table's qualified name, or the path of the file or stage in its place."""
        if isinstance(table.this, exp.DynamicIdentifier):
            name = self.written(table.this.name) if table.this.this.is_string else ""
        else:
            name = _path(table) or self.qualified(self.parts(table))
        if not name or marked_position(name) is not None:
            raise UnreadableError("a table's name is only known at run time")
        return name

    def written(self, name: str) -> str:
        """Give the table that a dotted name in a string means."""
        parts = [self.part(part.strip('"`[]'), part[:1] in '"`[') for part in name.split(".")]
        return self.qualified(parts)

    def type(self, node: exp.Expr) -> str:
        """Format a type, without an enum's values and the like, which the parser saw as markers."""
        text = node.sql(self.dialect)
        return text if marked_position(text) is None else re.split(r"[(<\[]", text)[0]

    def _default(self, name: str | None) -> str | None:
        # A name in mixed case can only be the stored one, so it is taken as quoted.
        return name and self.part(name, not (name.islower() or name.isupper()))


def _path(table: exp.Table) -> str | None:
    if isinstance(table.this, exp.Literal | exp.Var):
        return table.name
    is_file = "/" in table.name or table.name.endswith((".csv", ".gz", ".json", ".parquet"))
    return table.name if is_file and not table.catalog else None


class SchemaIndex:
    """Find a table's columns in a schema whose keys may be in another case or qualification."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def types(self, table: str) -> dict[str, str | None]:
        given = self._schema.get(table) or self._schema.get(self._key(table)) or ()
        types = given if isinstance(given, Mapping) else dict.fromkeys(given)
        # Some catalogs list a struct's fields beside it, as `address.city`.
        return {n: t for n, t in types.items() if "." not in n or n.split(".")[0] not in types}

    def relation(self, table: str) -> Relation:
        columns = [Column(name, type=type_) for name, type_ in self.types(table).items()]
        return Relation(columns or [Column(STAR)])

    def _key(self, table: str) -> str:
        name = table.lower()
        keys = self._keys_by_last_part.get(name.rpartition(".")[2], [])
        matches = [key for key in keys if key.lower() == name]
        matches = matches or [key for key in keys if f".{name}".endswith(f".{key.lower()}")]
        matches = matches or [key for key in keys if key.lower().endswith(f".{name}")]
        return matches[0] if len(matches) == 1 else table

    @cached_property
    def _keys_by_last_part(self) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for key in self._schema:
            keys.setdefault(key.lower().rpartition(".")[2], []).append(key)
        return keys


@dataclass(frozen=True, slots=True)
class Unresolved:
    line: int
    reason: str


class Script:
    def __init__(
        self, names: Names, catalog: Callable[[str], Relation], *, is_canonical: bool = False
    ) -> None:
        self.dialect = names.dialect
        self.names = names
        self.is_canonical = is_canonical
        """Whether to work out terms and rows, for the canonical query."""
        self.line = 1
        self.reads: set[str] = set()
        """The tables that the current statement reads."""
        self.writes: list[Write] = []
        self.dropped: set[str] = set()
        self.renames: list[tuple[str, str]] = []
        self.created: set[str] = set()
        self.temporary: set[str] = set()
        self.tables: dict[str, Relation] = {}
        """What it has left in each table that it defined, in the order of the last change."""
        self.unresolved: dict[Unresolved, None] = {}
        self.variables: set[str] = set()
        self._renamed_away: set[str] = set()
        self._catalog = catalog

    def report(self, reason: str, line: int | None = None) -> None:
        self.unresolved[Unresolved(line or self.line, reason)] = None

    def report_stars(self, origins: Iterable[Origin]) -> None:
        for table in sorted({origin.table for origin in origins if origin.column == STAR}):
            self.report(f"the columns of {table} are unknown")

    def contents(self, table: str) -> Relation:
        """Give what a table holds at this point of the script."""
        return self.tables.get(table) or self._catalog(table)

    def column_names(self, table: str) -> list[str]:
        """Name a table's columns, if all are known."""
        held = self.contents(table)
        return [] if held.is_open else [column.name for column in held.columns]

    def relation(self, table: str) -> Relation:
        """Give a table as a statement sees it, with itself as the origin of each column."""
        held = self.contents(table)
        if held.is_open and not self.is_canonical:
            # Later statements show which columns its `*` held: see `extraction.py`.
            return Relation.unknown(table)
        columns = [
            Column(
                c.name, frozenset([Origin(table, c.name)]), c.type, c.excluded, (), c.term, c.uncast
            )
            for c in held.columns
        ]
        return replace(held, columns=columns, indirect=reading([table]))

    def read(self, table: str) -> Relation:
        self.reads.add(table)
        return self.relation(table)

    def define(self, table: str, contents: Relation | None) -> None:
        """Record what a table now holds, or that this is unknown."""
        self.tables.pop(table, None)
        unknown = Column(STAR, term=f"{table.lower()}." * self.is_canonical)
        self.tables[table] = contents if contents and contents.columns else Relation([unknown])

    def create(self, table: str, contents: Relation | None, *, temporary: bool = False) -> None:
        self.define(table, contents)
        self.created.add(table)
        self.dropped.discard(table)
        self._renamed_away.discard(table)
        if temporary or table.startswith(("#", "@")):
            self.temporary.add(table)

    def drop(self, table: str) -> None:
        self.define(table, None)
        self.dropped.add(table)

    def rename(self, old: str, new: str) -> None:
        contents = self._move(old, new)
        self.define(old, None)
        self._renamed_away.add(old)
        self.create(new, contents, temporary=old in self.temporary)

    def swap(self, first: str, second: str) -> None:
        # What the script built moves first, so that it is not mistaken for what it replaces.
        first, second = sorted([first, second], key=lambda table: table not in self.created)
        self.tables |= {second: self._move(first, second), first: self._move(second, first)}

    def transient(self) -> frozenset[str]:
        """Name its temporary tables, and those that it both created and removed."""
        return frozenset(self.temporary | (self.created & (self.dropped | self._renamed_away)))

    def _move(self, old: str, new: str) -> Relation:
        rows = self.read(old)
        self.renames.append((old, new))
        self.writes.append(Write(new, rows.columns, rows.indirect, replaces=True))
        return self.contents(old)
