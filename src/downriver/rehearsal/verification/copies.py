"""Two scratch copies of production: one for the old version's tables, and one for the new's."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from downriver.connectors.hashing import Session
from downriver.model.builds import INCREMENTAL
from downriver.model.definitions import Definition, Definitions
from downriver.model.lineage import DatasetKind, postorder
from downriver.model.verification import Difference
from downriver.rehearsal.sandbox import CannotRunError, RefusedError
from downriver.rehearsal.scratch import Saved, Scratch
from downriver.rehearsal.verification.columns import RANDOM, ROWS, SAMPLES
from downriver.rehearsal.verification.differences import Table, compare
from downriver.rehearsal.verification.findings import describe_rows
from downriver.rehearsal.verification.materialization import (
    Built,
    UnreadableViewError,
    build,
    run_each,
)
from downriver.rehearsal.verification.project import Project, makes_rows
from downriver.sql import split_statements

OLD, NEW = "downriver_old", "downriver_new"
PROBE = "downriver_probe"
CLOCKS = {
    "TIMESTAMPTZ": ("now", "get_current_timestamp", "transaction_timestamp"),
    "TIMESTAMP": ("current_localtimestamp",),
    "DATE": ("today", "current_date"),
    "TIMESTAMP::TIME": ("current_localtime",),
    "TIMETZ": ("get_current_time",),
}
MAKES_MACRO = re.compile(r"\bcreate\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?=macro|function)", re.I)
CREATE_AS = re.compile(r"\s*create\s+(?:or\s+replace\s+)?(?:table|view)\s.*?\sas\b", re.I)
MACROS = """
    SELECT lower(function_name), macro_definition FROM duckdb_functions()
    WHERE database_name = current_database()
"""


class Copies:
    """A table that is not built is read from production, and so is the same in both."""

    def __init__(self, project: Project, scratch: Scratch) -> None:
        self._project, self._scratch = project, scratch
        self._session = Session("duckdb", scratch.sandbox.rows)
        self._built: set[str] = set()
        now = datetime.now(UTC)
        old, new = self._prepare(OLD, project.before, now), self._prepare(NEW, project.after, now)
        self._chance = _with_callers({RANDOM, SAMPLES.pattern}, old)
        self._edited_macros = _with_callers({_call(name) for name, _ in old ^ new}, new)
        for table in project.removed:
            scratch.drop(table)

    def use(self, copy: str) -> Scratch:
        self._scratch.sandbox.use(copy)
        return self._scratch

    def calls_edited_macro(self, definition: Definition) -> bool:
        return self._edited_macros.search(definition.sql or "") is not None

    def build(self, copy: str, definition: Definition) -> Built | CannotRunError:
        """Build a table. If that fails, production's stands in for it."""
        table, scratch = definition.target.name.lower(), self.use(copy)
        self._built.add(table)
        try:
            return build(scratch, definition)
        except UnreadableViewError as error:
            return error
        except CannotRunError as error:
            scratch.link(table)
            is_old_seed = copy == OLD and definition.resource_type == "seed" and not definition.file
            return Built() if is_old_seed and scratch.has(table, Saved.ORIGINAL) else error

    def make_alike(self, table: str) -> None:
        """Give the new copy the old one's table, whose order of rows may break a tie."""
        scratch = self.use(NEW)
        scratch.drop(table)
        scratch.copy(scratch.name_in(OLD, table), scratch.name(table))

    def provide_for(self, table: str) -> None:
        """Build the tables upstream that production lacks. Raises `RefusedError`."""
        inputs = self._project.inputs
        missing = set(postorder([table], lambda name: filter(self._is_missing, inputs[name])))
        missing.remove(table)
        for name in filter(missing.__contains__, self._project.upstream_first(missing)):
            if not self._build_for_both(name):
                raise RefusedError(f"the database lacks {name}, which cannot be built")

    def rebuild_outdated(self, failed: Collection[str]) -> bool:
        """Rebuild what these read, where production does not yet have the old version's columns."""
        ancestors = (t for t in self._project.upstream_first(failed) if t not in self._built)
        return [t for t in ancestors if self._is_outdated(t) and self._build_for_both(t)] != []

    def compare(self, table: str, set_aside: Collection[str], show_rows: int) -> Difference:
        scratch = self.use(NEW)
        before, after = self._table(scratch.name_in(OLD, table)), self._table(scratch.name(table))
        return compare(before, after, self._project.keys(table), set_aside, show_rows)

    def varying(self, table: str) -> set[str]:
        """Find the columns that differ between identical runs, by running the old version again."""
        old, keys = self._project.old[table], self._project.keys(table)
        if not self._chance.search(old.sql or ""):
            return set()
        scratch = self.use(OLD)
        name, first = scratch.name(table), scratch.name("downriver_first")
        scratch.copy(name, first)
        build(scratch, old, is_rerun=True)
        runs = self._table(first), self._table(name)
        found = set(map(str.lower, compare(*runs, keys).changed_columns))
        found |= {ROWS} if describe_rows(compare(*runs, keys, found)) else set()
        scratch.copy(first, name)
        return found

    def columns(self, table: str) -> list[str]:
        with suppress(CannotRunError):
            return list(self.use(NEW).columns(self._scratch.name(table)))
        return []

    def differ_in_columns(self, table: str) -> bool:
        scratch = self.use(NEW)
        with suppress(CannotRunError):
            was, now = map(scratch.columns, (scratch.name_in(OLD, table), scratch.name(table)))
            return list(was.items()) != list(now.items())
        return True

    def _prepare(self, copy: str, version: Definitions, now: datetime) -> set[tuple[str, str]]:
        """Stop a copy's clock, and run what comes before the tables. Gives the macros."""
        scratch, every = self.use(copy), (*self._project.old.values(), *self._project.new.values())
        scratch.add_schemas(one.target.name for one in every if makes_rows(one))
        for type_, names in CLOCKS.items():
            value = f"TIMESTAMPTZ '{now.isoformat()}'::{type_}"
            for name in names:
                scratch.sandbox.rows(f'CREATE OR REPLACE MACRO "{name}"() AS {value}')
        scripts = [one.sql or "" for one in version.definitions if one.kind is DatasetKind.FUNCTION]
        for hook in (one for one in version.definitions if one.resource_type == "operation"):
            scripts += [sql or "" for name, sql in hook.build.hooks.items() if "run-start" in name]
        for script in scripts:
            run_each(scratch, MAKES_MACRO.sub("CREATE OR REPLACE ", script))
        return set(scratch.sandbox.rows(MACROS))

    def _is_missing(self, table: str) -> bool:
        old = self._project.old.get(table)
        is_there = table in self._built or self._scratch.has(table, Saved.ORIGINAL)
        return not is_there and table in self._project.new and old is not None and makes_rows(old)

    def _is_outdated(self, table: str) -> bool:
        old = self._project.old.get(table)
        sql = old and old.sql and (old.branches.get(INCREMENTAL) or old.sql)
        if sql and (made := CREATE_AS.match(sql)) and len([*split_statements(sql, "duckdb")]) == 1:
            with suppress(CannotRunError):
                scratch, query = self.use(OLD), sql[made.end() :]
                scratch.run(f"CREATE OR REPLACE VIEW {(probe := scratch.name(PROBE))} AS {query}")
                return scratch.columns(probe) != scratch.columns(scratch.name(table))
        return False

    def _build_for_both(self, table: str) -> bool:
        if isinstance(self.build(OLD, self._project.old[table]), CannotRunError):
            self._built.remove(table)
            return False
        self.make_alike(table)
        return True

    def _table(self, name: str) -> Table:
        return Table(self._session, name, self._scratch.columns(name))


def _call(name: str) -> str:
    return rf"\b{re.escape(name)}\s*\("


def _with_callers(calls: set[str], macros: set[tuple[str, str]]) -> re.Pattern[str]:
    """Make a pattern for these calls, and for the macros that make them, however indirectly."""
    pattern = re.compile("|".join(calls) or "(?!)", re.IGNORECASE)
    callers = {_call(name) for name, body in macros if pattern.search(body)}
    return pattern if callers <= calls else _with_callers(calls | callers, macros)
