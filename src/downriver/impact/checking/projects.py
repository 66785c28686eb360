"""Check the tables of a pipeline's new version, with types flowing down from its sources."""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import cached_property

from downriver.impact.checking.names import defined_functions, untried_function
from downriver.impact.checking.results import (
    Certainty,
    Checked,
    Mistake,
    TableSchema,
    nearest,
    slip_for,
)
from downriver.impact.checking.scripts import check
from downriver.model.builds import OnSchemaChange
from downriver.model.definitions import Definition, Definitions
from downriver.model.lineage import DatasetKind, postorder
from downriver.model.names import has_suffix
from downriver.sql.lineage.script import Names

_WORD = re.compile(r"\w+")
_CALL = re.compile(r"(?:\b(?=\w++\s*+\()|::\s*+)(\w+)")

_Consulted = dict[str, TableSchema | None]
_Results = dict[tuple[str, str], tuple[_Consulted, Checked]]
"""By table and SQL: the schemas that a check looked up, and what it found."""


class ProjectChecker:
    """Checks only the tables whose SQL or inputs' schemas differ, and their ancestors, once."""

    def __init__(self, before: Definitions, after: Definitions) -> None:
        self._before, self._after = before, after
        self._results: _Results = {}
        self._reshaped: dict[str, bool] = {}
        """Whether a table's readers see another schema than before."""

    def mistakes(self, table: str) -> list[Mistake]:
        """List what is wrong with a table's SQL, or a branch of it, and was not before."""
        definition = self._new.definitions.get(table)
        if not definition or not definition.sql:
            return []
        was = self._old.definitions.get(table)
        is_edited = not was or (was.sql, was.branches) != (definition.sql, definition.branches)
        if not (is_edited or self._reads_reshaped(table)):
            return []
        found: list[Mistake] = []
        for branch in (None, *definition.branches):
            after = self._new.checked(table, branch)
            after = after if is_edited else replace(after, assumed=frozenset())
            after = self._against_stored(table, after)
            if after.mistakes or after.assumed or after.loads:
                found += after.since(self._old.checked(table, branch), self._words)
            found += map(untried_function, sorted(after.calls) if is_edited else ())
        judged = (self._judged(mistake, definition) for mistake in found)
        return list(dict.fromkeys(filter(None, judged)))

    def schema(self, table: str, *, old: bool = False) -> TableSchema:
        """Give a table's columns and their types as its readers see them, in one version."""
        version = self._old if old else self._new
        version.checked(table)
        return version.schema(table) or TableSchema()

    def query_schema(self, table: str, *, old: bool = False) -> TableSchema:
        """Give the columns that a table's SQL gives, before its build adds to them."""
        return (self._old if old else self._new).checked(table).schema

    def revise(self, definition: Definition) -> None:
        """Replace a definition of the new version, before any of its readers is checked."""
        self._new.definitions[table := definition.target.name.lower()] = definition
        self._new.made.pop(table, None)
        self._reshaped.pop(table, None)

    def set_columns(self, table: str, names: Iterable[str]) -> None:
        """Say which columns a table has in the new version, whatever its query gives."""
        was, now = self.schema(table, old=True), self.schema(table)
        types = {name: now.types.get(name) or was.types.get(name) for name in names}
        self._new.fixed[table] = replace(
            now, types=types, is_partial=was.is_partial or now.is_partial
        )
        self._reshaped[table] = True

    def _against_stored(self, table: str, after: Checked) -> Checked:
        """Settle what an incremental model names of its own table, as the last run left that."""
        build, was = self._new.definitions[table].build, self._old.definitions.get(table)
        named = {(source, name) for source, name in after.assumed if source == table}
        if not (named and build.on_schema_change) or build.hooks_add_columns:
            return after
        stored = self.schema(table, old=bool(was and was.build.is_stored))
        # What the old SQL named is there, perhaps from a version before it.
        ran = (
            (self._old.checked(table, one).assumed for one in (None, *was.branches)) if was else ()
        )
        unknown = {pair for pair in named.difference(*ran) if pair[1] not in stored.types}
        if not stored.is_complete or build.on_schema_change is OnSchemaChange.APPEND:
            return replace(after, assumed=after.assumed - (named - unknown))
        lacked = (
            Mistake(f"names {name}, which its own table lacks", hint=nearest(name, stored.types))
            for _, name in sorted(unknown)
        )
        return replace(after, mistakes=(*after.mistakes, *lacked), assumed=after.assumed - named)

    def _reads_reshaped(self, table: str) -> bool:
        """Tell whether an input's schema differs. The same SQL on the same ones is not checked."""
        old, new, reshaped = self._old, self._new, self._reshaped
        for source in new.upstream_first(new.inputs(table), but=reshaped):
            was, now = (_shaping(version.definitions.get(source)) for version in (old, new))
            # An input that has no answer yet lies on a cycle.
            if was and was == now and not any(reshaped.get(s, True) for s in new.inputs(source)):
                reshaped[source] = False
            else:
                old.checked(source)
                new.checked(source)
                reshaped[source] = not _is_same(old.schema(source), new.schema(source))
        return any(reshaped[source] for source in new.inputs(table))

    @cached_property
    def _old(self) -> "_CheckedVersion":
        return _CheckedVersion(self._before, self._after, self._known, self._results)

    @cached_property
    def _new(self) -> "_CheckedVersion":
        return _CheckedVersion(self._after, self._before, self._known, self._results)

    @cached_property
    def _known(self) -> set[str]:
        """The tables that exist, since they are made, described, declared to dbt or were read."""
        old, new = self._before, self._after
        declared = (
            *old.definitions,
            *(definition for definition in new.definitions if definition.key),
        )
        names = [*old.schemas, *new.schemas, *(name for d in declared for name in d.inputs)]
        names += (definition.target for definition in (*old.definitions, *new.definitions))
        return {name.name.lower() for name in names}

    @cached_property
    def _words(self) -> set[str]:
        """Every word of the old version's SQL."""
        return {
            word for d in self._before.definitions for word in _WORD.findall((d.sql or "").lower())
        }

    @cached_property
    def _functions(self) -> set[str]:
        """The functions and types that the old version used, or that the new one defines."""
        old = "\n".join(definition.sql or "" for definition in self._before.definitions)
        new = "\n".join(f"{d.sql} {d.config} {d.build.hooks}" for d in self._after.definitions)
        return {*_CALL.findall(old.lower()), *defined_functions(new)}

    def _judged(self, mistake: Mistake, definition: Definition) -> Mistake | None:
        """Judge a function or a table that was not found by what the rest of the project knows."""
        if mistake.function in self._functions:
            return None
        if mistake.function and not mistake.hint and mistake.certainty is not Certainty.UNKNOWN:
            # Code that is not followed may define it, if that is edited or named after it.
            old, new = self._before.other_files, self._after.other_files
            if old != new or any(mistake.function in file.lower() for file in new):
                return replace(mistake, certainty=Certainty.UNKNOWN)
        if mistake.table and mistake.certainty is Certainty.UNKNOWN:
            return self._judged_table(mistake, definition)
        return mistake

    def _judged_table(self, mistake: Mistake, definition: Definition) -> Mistake:
        schema, _, name = Names.of(definition).written(mistake.table).lower().rpartition(".")
        beside = {t.rpartition(".")[2]: t for t in self._known if t.rpartition(".")[0] == schema}
        # Nothing else is known to write to a schema whose known tables are all made here.
        is_ours = bool(beside) and self._new.definitions.keys() >= {*beside.values()}
        if hint := slip_for(name, beside):
            certainty = Certainty.CERTAIN if is_ours and schema else Certainty.SUSPECT
            return replace(mistake, certainty=certainty, hint=hint)
        elsewhere = [table for table in self._known if has_suffix(table, name)]
        if schema and (hint := slip_for(f"{schema}.{name}", elsewhere)):
            return replace(mistake, certainty=Certainty.SUSPECT, hint=hint)
        # dbt writes every table with its schema, so a bare name is meant for a CTE.
        is_bare = definition.key and "." not in mistake.table
        if (is_ours and schema) or ((is_bare or is_ours) and not elsewhere):
            mistake = replace(mistake, certainty=Certainty.SUSPECT)
        return replace(mistake, hint=nearest(name, beside))


class _CheckedVersion:
    """One version's tables, by their names in lower case."""

    def __init__(
        self, code: Definitions, other: Definitions, known: set[str], results: _Results
    ) -> None:
        self.definitions = {d.target.name.lower(): d for d in code.definitions}
        self._known, self._results = known, results
        self.made: dict[str, Checked] = {}
        self.fixed: dict[str, TableSchema] = {}
        """The tables whose columns are not those of their SQL."""
        self._catalog = {n.name.lower(): TableSchema(types) for n, types in code.schemas.items()}
        twins = {d.target.name.lower(): d.checksum for d in other.definitions}
        for name, types in other.schemas.items():
            # The other version's catalog will do, but an edited seed may differ from it.
            own = self.definitions.get(table := name.name.lower())
            is_edited = own is not None and own.checksum != twins.get(table)
            found = TableSchema(dict.fromkeys(types) if is_edited else types, is_partial=is_edited)
            self._catalog.setdefault(table, found)

    def checked(self, table: str, branch: str | None = None) -> Checked:
        for ancestor in self.upstream_first([table], but=self.made):
            if ancestor in self.definitions:
                self.made[ancestor] = self._check(ancestor)
        if branch is not None and table in self.definitions:
            return self._check(table, branch)
        return self.made.get(table) or Checked()

    def schema(self, table: str) -> TableSchema | None:
        definition = self.definitions.get(table)
        if not definition or not definition.sql:
            return self._catalog.get(table) or (TableSchema() if table in self._known else None)
        return self.fixed.get(table) or _as_built(
            self.made.get(table, Checked()).schema, definition
        )

    def inputs(self, table: str) -> list[str]:
        names = self.definitions[table].inputs if table in self.definitions else ()
        return [source for name in names if (source := name.name.lower()) != table]

    def upstream_first(self, tables: Iterable[str], but: Container[str]) -> list[str]:
        """List these tables and their ancestors, each once, even in a cycle."""

        def others(names: Iterable[str]) -> list[str]:
            return [name for name in names if name not in but]

        return list(postorder(others(tables), lambda table: others(self.inputs(table))))

    def _check(self, table: str, branch: str | None = None) -> Checked:
        definition = self.definitions[table]
        sql = definition.branches.get(branch or "") or definition.sql
        if not sql:
            return Checked()

        def schema(name: str) -> TableSchema | None:
            # What a table held before it is made again may be of an older version.
            return TableSchema() if name == table else self.schema(name)

        consulted, found = self._results.get((table, sql), ({}, None))
        if found and all(_is_same(schema(name), was) for name, was in consulted.items()):
            return found
        consulted, names = {}, Names.of(definition)
        target = table if definition.kind is DatasetKind.TABLE else None
        found = check(sql, names, lambda t: consulted.setdefault(t, schema(t)), target)
        if table in consulted and found.schema.types:
            # It reads itself, as an incremental model does, and its own types may settle others.
            known = consulted | {table: replace(found.schema, is_partial=True)}
            found = replace(found, schema=check(sql, names, known.get, target).schema)
        self._results[table, sql] = consulted, found
        return found


def _shaping(definition: Definition | None) -> object:
    """Give all that decides a table's schema besides its inputs'. None if its SQL does not."""
    if definition and definition.sql:
        is_open = definition.template and definition.template.has_open_columns
        return definition.sql, definition.inputs, definition.build, is_open
    return None


def _as_built(query: TableSchema, definition: Definition) -> TableSchema:
    """Add what a build does to the result of a table's query."""
    build, template = definition.build, definition.template
    declared = build.contract.types if build.contract else {}
    types = {name: declared.get(name) or type_ for name, type_ in query.types.items()}
    is_unsure = build.hooks_add_columns or bool(template and template.has_open_columns)
    return TableSchema(
        {**types, **build.extra_columns},
        is_partial=not query.is_complete or is_unsure,
        key=None if build.contract or build.hooks else query.key,
    )


def _is_same(one: TableSchema | None, other: TableSchema | None) -> bool:
    return one == other and (not one or not other or list(one.types) == list(other.types))
