"""One version of a pipeline: which table reads which, and what each table's SQL makes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.scripts import CanonicalScript, ScriptKind, Uses
from downriver.model.definitions import Definition, Definitions
from downriver.model.lineage import DatasetKind, grouped, postorder
from downriver.model.names import is_same_table
from downriver.sql import sql_lineage
from downriver.sql.lineage.script import Names
from downriver.sql.text.flow import called

DEFAULT_SCHEMAS = ("main", "public", "dbo")
WHOLE_KINDS = ("embedded", "full", "view")
"""The kinds of SQLMesh model that hold just what their query gives."""

Tables = Callable[[str], CanonicalQuery | None]


class Version:
    """One version's definitions. Names are in lower case.

    A table's stated columns may come from the `other` version: one catalog shows no change.
    """

    def __init__(self, code: Definitions, other: Definitions) -> None:
        self.code = code
        self.definitions = {d.target.name.lower(): d for d in code.definitions}
        self.schemas = {
            name.name.lower(): CanonicalQuery.of_table(name.name.lower(), columns)
            for name, columns in (*other.schemas.items(), *code.schemas.items())
        }
        named = (*code.schemas, *(n for d in code.definitions for n in d.inputs))
        self.names = {n.name.lower(): n for n in (*named, *(d.target for d in code.definitions))}
        self._other = {d.target.name.lower(): d for d in other.definitions}
        self._known = self.definitions.keys() | self._other.keys()
        self._routines = defaultdict[str, set[str]](set)
        for routine in (name for name in self._known if name.endswith("()")):
            self._routines[routine.removesuffix("()").rpartition(".")[2]].add(routine)

    def resolve(self, name: str) -> str:
        """Find the table that a name means, which may be written with a default schema or not."""
        schema, _, rest = name.partition(".")
        twins = [rest] if schema in DEFAULT_SCHEMAS else [f"{s}.{name}" for s in DEFAULT_SCHEMAS]
        found = (n for made in (self.definitions, self._known) for n in (name, *twins) if n in made)
        return next(found, name)

    @cached_property
    def inputs(self) -> dict[str, list[str]]:
        """For each table, the tables that it reads and the routines that it calls."""
        return {table: self._inputs(table, found) for table, found in self.definitions.items()}

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        return dict(grouped((s, table) for table, sources in self.inputs.items() for s in sources))

    def with_descendants(self, tables: Iterable[str]) -> set[str]:
        return set(postorder(tables, lambda table: self.readers.get(table, ())))

    def upstream_first(self, tables: Iterable[str], but: Container[str] = ()) -> Iterator[str]:
        """Yield these tables and their ancestors, each once, even in a cycle."""

        def wanted(names: Iterable[str]) -> list[str]:
            return [name for name in names if name in self.definitions and name not in but]

        return postorder(wanted(sorted(tables, reverse=True)), lambda t: wanted(self.inputs[t]))

    def read(self, table: str, tables: Tables) -> CanonicalScript:
        """Analyse a table's SQL, and each branch of its template, over these other tables."""
        found, uses = self.definitions[table], Uses()
        names, kind = Names.of(found), _kind_of(found)

        def consult(name: str) -> CanonicalQuery | None:
            source = self.resolve(name)
            return self.schemas.get(table) if source == table else tables(source)

        def script(sql: str | None) -> CanonicalScript:
            if not sql:
                return CanonicalScript(
                    consult, names, result=consult(table) or CanonicalQuery.opaque(table)
                )
            made = CanonicalScript(consult, names, uses, kind=kind).read(sql, table)
            made.result = self._as_stated(table, made.result)
            return made

        main = script(found.sql)
        main.branches = {key: script(sql) for key, sql in found.branches.items()}
        uses.tables = set(map(self.resolve, uses.tables))
        uses.named, uses.taken = (
            {(self.resolve(source), column) for source, column in pairs}
            for pairs in (uses.named, uses.taken)
        )
        main.is_one_query &= _is_made_afresh(found) and table not in uses.tables
        main.result = replace(main.result, key=main.result.key if main.is_one_query else None)
        return main

    def _inputs(self, table: str, found: Definition) -> list[str]:
        inputs = [self.resolve(name.name.lower()) for name in found.inputs]
        inputs += self._lost_inputs(table, found)
        if self._routines:
            names = called("\n".join([found.sql or "", *found.branches.values()]))
            names |= found.context.callees
            inputs += sorted(r for name in names for r in self._routines.get(name, ()))
        return [source for source in dict.fromkeys(inputs) if source != table]

    def _lost_inputs(self, table: str, found: Definition) -> list[str]:
        """Find the tables that only the other version makes, and a model names without `ref`."""
        was = self._other[table].inputs if table in self._other else ()
        lost = [name.name.lower() for name in was if name not in found.inputs]
        lost = [name for name in lost if name in self._other and name not in self.definitions]
        if not (lost and found.key and found.sql):
            return []
        reads = sql_lineage(found.sql, found.dialect).reads
        return [name for name in lost if any(is_same_table(read, name) for read in reads)]

    def _as_stated(self, table: str, made: CanonicalQuery) -> CanonicalQuery:
        """Add the stated columns that lie behind a table's `*`."""
        stated, prefix = self.schemas.get(table), "|".join(sorted(made.prefixes))
        behind = {
            name: replace(column, term=prefix + name)
            for name, column in (stated.columns.items() if stated else ())
            if name not in made.columns and made.may_have(name)
        }
        is_partial = made.is_partial or bool(self.definitions[table].gaps)
        return replace(made, columns={**made.columns, **behind}, is_partial=is_partial)


def _kind_of(definition: Definition) -> ScriptKind:
    if definition.target.name.endswith("()"):
        return ScriptKind.ROUTINE
    if definition.kind is DatasetKind.CHECK and not definition.key:
        return ScriptKind.QUERIES
    return ScriptKind.EXCERPT if definition.context.code else ScriptKind.PLAIN


def _is_made_afresh(definition: Definition) -> bool:
    """Tell whether each run replaces a table's rows by what its SQL gives, and no more."""
    config = definition.config
    is_replaced = config.get("materialized", "view") in ("table", "view", "ephemeral")
    has_more = definition.gaps or definition.branches or config.get("post-hook")
    return is_replaced and not has_more and str(config.get("kind", "full")).lower() in WHOLE_KINDS
