"""Run both versions of what the edits reach, on two scratch copies of a DuckDB database."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from downriver.connectors.hashing import Session
from downriver.impact.diff.unit_tests import passes
from downriver.model.changes import EditKind, Outcome
from downriver.model.definitions import Definition, Definitions
from downriver.model.errors import InputError
from downriver.model.formatting import counted
from downriver.model.lineage import DatasetKind
from downriver.model.verification import Difference, VerifyOptions
from downriver.rehearsal.sandbox import PRODUCTION, CannotRunError, RefusedError
from downriver.rehearsal.scratch import Scratch, Version, catalog_of
from downriver.rehearsal.verification.builds import (
    HEADER,
    BrokenRuleError,
    Built,
    UnreadableViewError,
    build,
    run_each,
)
from downriver.rehearsal.verification.columns import RANDOM, ROWS, SAMPLES, ColumnFlow
from downriver.rehearsal.verification.confinement import confined, readable_files
from downriver.rehearsal.verification.differences import Table, compare
from downriver.rehearsal.verification.project import (
    SHOW_ROWS,
    Finding,
    Project,
    describe_columns,
    describe_rows,
    failure,
    judged,
    kind_of,
    unverified,
)

OLD, NEW = "downriver_old", "downriver_new"
# DuckDB raises these before it reads a row.
WITHOUT_VALUES = ("Parser Error", "Binder Error", "Catalog Error", "Permission Error")
CLOCKS = {
    "TIMESTAMPTZ": ("now", "get_current_timestamp", "transaction_timestamp"),
    "TIMESTAMP": ("current_localtimestamp",),
    "DATE": ("today", "current_date"),
    "TIMESTAMP::TIME": ("current_localtime",),
    "TIMETZ": ("get_current_time",),
}
MAKES_MACRO = re.compile(r"\bcreate\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?=macro|function)", re.I)
MACROS = """
    SELECT lower(function_name), macro_definition FROM duckdb_functions()
    WHERE database_name = current_database()
"""
VIEWS = f"SELECT sql FROM duckdb_views() WHERE database_name = '{PRODUCTION}'"
APPLIED_SETTINGS = {"pre-hook", "post-hook", "sql_header", "column_types", "delimiter"}


def run_both(project: Project, folder: Path, database: Path | None, options: VerifyOptions) -> None:
    """Fill in the project's findings."""
    if others := {one.dialect for one in project.new.values() if one.dialect} - {"duckdb"}:
        raise InputError(
            f"the SQL is for {others.pop()}, and only DuckDB's can be run. To compare the tables "
            "that CI built with production's, give --database URL"
        )
    catalog = catalog_of([*project.old.values()]) or (database.stem if database else "memory")
    with confined(database, catalog, project, options.timeout) as sandbox:
        sandbox.add_copy(OLD)
        sandbox.add_copy(NEW)
        views = [sql for (sql,) in sandbox.rows(VIEWS)]
        sandbox.confine(folder, readable_files(project, folder, views), options.timeout)
        scratch = Scratch(sandbox, catalog)
        run = ScratchRun(project, scratch, options.show_rows, has_database=database is not None)
        run.walk()
        with suppress(RefusedError):
            if run.rebuild_outdated() or run.runs_now():
                run.walk()


class ScratchRun:
    def __init__(
        self, project: Project, scratch: Scratch, show_rows: int, *, has_database: bool
    ) -> None:
        self._project, self._scratch = project, scratch
        self._show_rows, self._has_database = show_rows, has_database
        self._session = Session("duckdb", scratch.sandbox.rows)
        self._flow = ColumnFlow(project, self._columns_of)
        self._built: set[str] = set()
        self._failed: set[str] = set()
        """Those that raised an error, in either version."""
        self._differing: set[str] = set()
        self._doubted: set[str] = set()
        """Those whose new version is not in the copy as it really would be."""
        self._varying: dict[str, set[str]] = {}
        now = datetime.now(UTC)
        old, new = self._prepare(OLD, project.before, now), self._prepare(NEW, project.after, now)
        self._chance = re.compile("|".join([RANDOM, SAMPLES.pattern, *_callers(new, RANDOM)]), re.I)
        if edited := {rf"\b{re.escape(name)}\s*\(" for name, _ in old ^ new}:
            calls = re.compile("|".join(_callers(new, "|".join(edited)) | edited), re.IGNORECASE)
            project.edited |= {t for t, one in project.new.items() if calls.search(one.sql or "")}
        self._removed = {
            edit.dataset.lower()
            for edits in project.edits.values()
            for edit in edits
            if edit.kind in (EditKind.REMOVED_TABLE, EditKind.RENAMED) and not edit.column
        }
        for table in self._removed:
            scratch.drop(table)

    def walk(self) -> None:
        project = self._project
        self._differing = set(self._removed)
        self._doubted = project.effects.keys() - project.new.keys() - self._removed
        self._varying = {}
        project.walk(self._judge)

    def rebuild_outdated(self) -> bool:
        """Rebuild what failures read, where production's columns are not yet the old version's."""
        project, scratch, is_any = self._project, self._scratch, False
        for table in project.upstream_first(self._failed):
            old = project.old.get(table)
            if table in self._built or not old or not HEADER.match(old.sql or ""):
                continue
            with suppress(CannotRunError):
                scratch.sandbox.use(OLD)
                scratch.run(f"CREATE OR REPLACE VIEW downriver_probe AS\n{old.query}")
                if scratch.columns("downriver_probe") != scratch.columns(scratch.name(table)):
                    self._build_for_both(old)
                    is_any = True
        return is_any

    def runs_now(self) -> bool:
        """Tell whether a table failed for running too early, as it read another without `ref`."""
        new = self._project.new
        failed = (new[t] for t, found in self._project.findings.items() if found.error)
        return any(isinstance(self._attempt(NEW, one), Built) for one in failed if _makes_rows(one))

    def _prepare(self, copy: str, version: Definitions, now: datetime) -> set[tuple[str, str]]:
        """Stop a copy's clock, and run what comes before the tables. Gives the macros."""
        scratch, project = self._scratch, self._project
        scratch.sandbox.use(copy)
        every = (*project.old.values(), *project.new.values())
        scratch.add_schemas(one.target.name for one in every if _makes_rows(one))
        for type_, names in CLOCKS.items():
            for name in names:
                value = f"TIMESTAMPTZ '{now.isoformat()}'::{type_}"
                scratch.sandbox.rows(f'CREATE OR REPLACE MACRO "{name}"() AS {value}')
        scripts = [one.sql or "" for one in version.definitions if one.kind is DatasetKind.FUNCTION]
        for hook in (one for one in version.definitions if kind_of(one) == "operation"):
            scripts += [sql or "" for name, sql in hook.build.hooks.items() if "run-start" in name]
        for script in scripts:
            run_each(scratch, MAKES_MACRO.sub("CREATE OR REPLACE ", script))
        return set(scratch.sandbox.rows(MACROS))

    def _judge(self, table: str) -> Finding | None:
        project, inputs = self._project, self._project.inputs[table]
        is_table, is_own = _makes_rows(project.new[table]), table in project.edited
        if project.new[table].kind is DatasetKind.FUNCTION:
            self._differing.add(table)
            return None
        if not is_table and kind_of(project.new[table]) not in ("test", "unit_test"):
            return None
        differing = self._differing.intersection(inputs)
        if not is_own and project.is_cleared(table) and all(map(self._is_foreseen, differing)):
            return None
        found = None
        if is_own or differing:
            try:
                self._provide(table)
                found = self._judge_table(table) if is_table else self._judge_test(table)
            except CannotRunError as error:
                found = unverified(f"cannot be run here: {self._said(error)}")
                self._doubted.add(table)
        elif not project.is_cleared(table):
            self._doubted.add(table)
        if doubted := [source for source in inputs if source in self._doubted]:
            self._doubted.add(table)
            if not found or found.outcome is not Outcome.CHANGES or not is_table:
                return unverified(f"reads {doubted[0]}, which was not verified")
        return found

    def _is_foreseen(self, table: str) -> bool:
        """Tell whether a table differs only in values, as the rules knew that it might."""
        found = self._project.findings.get(table)
        if not found or not found.difference or describe_columns(found.difference):
            return False
        return bool(describe_rows(found.difference)) and not self._project.is_cleared(table)

    def _provide(self, table: str) -> None:
        """Build the tables upstream that production lacks."""

        def is_missing(name: str) -> bool:
            is_there = name in self._built or self._scratch.has(name, Version.ORIGINAL)
            return not is_there and name in self._project.old and name in self._project.new

        missing, waiting = set[str](), [table]
        while waiting:
            waiting += (
                found := set(filter(is_missing, self._project.inputs[waiting.pop()])) - missing
            )
            missing |= found
        for name in filter(missing.__contains__, self._project.upstream_first(missing)):
            try:
                self._build_for_both(self._project.old[name])
            except CannotRunError as error:
                raise RefusedError(
                    f"{name} is missing, and cannot be built: {self._said(error)}"
                ) from None

    def _build_for_both(self, definition: Definition) -> None:
        self._build(OLD, definition)
        self._make_alike(definition.target.name)
        self._built.add(definition.target.name.lower())

    def _build(self, copy: str, definition: Definition, seed: float = 0) -> Built:
        self._scratch.sandbox.use(copy)
        return build(self._scratch, definition, seed)

    def _attempt(self, copy: str, definition: Definition) -> Built | CannotRunError:
        """Build a table. If that fails, production's stands in for it."""
        try:
            return self._build(copy, definition)
        except CannotRunError as error:
            if not isinstance(error, UnreadableViewError):
                self._scratch.link(definition.target.name)
            if not isinstance(error, RefusedError):
                self._failed.add(definition.target.name.lower())
            return error

    def _make_alike(self, table: str) -> None:
        self._scratch.sandbox.use(NEW)
        self._scratch.drop(table)
        self._scratch.copy(self._scratch.name_in(OLD, table), self._scratch.name(table))

    def _judge_table(self, table: str) -> Finding:
        old, new = self._project.old.get(table), self._project.new[table]
        before, after = old and self._attempt(OLD, old), self._attempt(NEW, new)
        self._built.add(table)
        self._differing.add(table)
        if old and kind_of(old) == "seed" and not old.file and self._is_stored(table):
            before = Built()
        if isinstance(after, Built) and after.hook_error:
            after = (
                after.hook_error if isinstance(before, Built) and not before.hook_error else after
            )
        if isinstance(after, RefusedError):
            raise after
        if isinstance(after, CannotRunError):
            if isinstance(before, Built) or (not before and (self._has_database or not new.inputs)):
                return failure(self._said(after))
            self._doubted.add(table)
            why = "the old version fails too" if before else "it fails, and no --database was given"
            return unverified(f"{why}: {self._said(after)}")
        if not old or not before:
            return Finding(Outcome.CHANGES, "is new, and runs")
        if isinstance(before, RefusedError):
            raise before
        if isinstance(before, CannotRunError):
            return Finding(Outcome.CHANGES, f"runs, and did not before: {self._said(before)}")
        return self._judge_results(table, _doubt(old, new, before, after), before, after)

    def _judge_results(self, table: str, doubt: str | None, before: Built, after: Built) -> Finding:
        difference = self._compare(table)
        if describe_rows(difference) and (varying := self._find_varying(table)):
            self._varying[table] = varying
            if ROWS not in varying:
                difference = self._compare(table, varying)
        found = judged(difference, partial(self._flow.is_reached, table))
        has_more = before.doubt and difference.rows_after > difference.rows_before
        if not describe_columns(difference):
            if ROWS in self._varying.get(table, ()):
                return unverified("its rows differ between identical runs")
            if before.is_increment != after.is_increment or has_more:
                doubt, found = "the two versions are compiled for different runs", unverified("")
        if doubt and found.outcome is not Outcome.CHANGES:
            self._doubted.add(table)
            return unverified(doubt)
        if found.outcome is Outcome.UNAFFECTED and self._is_in_same_order(table):
            self._make_alike(table)
            self._differing.remove(table)
            self._varying.pop(table, None)
        elif found.outcome is Outcome.UNAFFECTED:
            return found._replace(outcome=Outcome.CHANGES, why="has its columns in another order")
        return found

    def _versions(self, table: str) -> tuple[Table, Table]:
        self._scratch.sandbox.use(NEW)
        return self._table(self._scratch.name_in(OLD, table)), self._table(
            self._scratch.name(table)
        )

    def _table(self, name: str) -> Table:
        return Table(self._session, name, self._scratch.columns(name))

    def _compare(
        self, table: str, set_aside: frozenset[str] | set[str] = frozenset()
    ) -> Difference:
        keys = self._project.keys(table)
        return compare(*self._versions(table), keys, set_aside, self._show_rows)

    def _is_in_same_order(self, table: str) -> bool:
        before, after = ([name.lower() for name in one.columns] for one in self._versions(table))
        return before == after

    def _find_varying(self, table: str) -> set[str]:
        """Find what differs between identical runs, by running the old version once more."""
        old, scratch = self._project.old[table], self._scratch
        varying = self._flow.carried(table, self._varying)
        if not self._chance.search(old.sql or ""):
            return varying
        scratch.sandbox.use(OLD)
        scratch.copy(scratch.name(table), first := scratch.name("downriver_first"))
        self._build(OLD, old, seed=0.5)
        runs, keys = (
            (self._table(first), self._table(scratch.name(table))),
            self._project.keys(table),
        )
        own = set(map(str.lower, compare(*runs, keys).changed_columns))
        return varying | own | ({ROWS} if describe_rows(compare(*runs, keys, own)) else set())

    def _judge_test(self, test: str) -> Finding:
        old, new = self._project.old.get(test), self._project.new[test]
        if not (error := self._test(NEW, new)):
            return Finding(Outcome.UNAFFECTED, "passes")
        if isinstance(error, RefusedError):
            raise error
        self._failed.add(test)
        if isinstance(error, BrokenRuleError) and new.check and new.check.warns_only:
            return Finding(Outcome.UNAFFECTED, f"only warns: {error}")
        earlier = old and self._test(OLD, old)
        if not earlier:
            return failure(self._said(error))
        if isinstance(earlier, BrokenRuleError) and isinstance(error, BrokenRuleError):
            outcome = Outcome.UNAFFECTED if str(earlier) == str(error) else Outcome.CHANGES
            return Finding(outcome, f"{error}, and failed before too")
        if isinstance(earlier, BrokenRuleError):
            return failure(self._said(error))
        return unverified(f"the old version cannot be run: {self._said(earlier)}")

    def _test(self, copy: str, test: Definition) -> CannotRunError | None:
        """Run a data test, and give the error if it fails."""
        self._scratch.sandbox.use(copy)
        if kind_of(test) == "unit_test":
            return self._unit_test(test, self._project.old if copy == OLD else self._project.new)
        if test.gaps or not (test.sql and test.check and test.check.is_compiled):
            return RefusedError("it has no compiled SQL")
        settings = {"fail_calc": "count(*)", "error_if": "!= 0", "limit": "ALL"}
        settings |= {
            name: test.config[name] for name in settings if test.config.get(name) is not None
        }
        query = "SELECT {fail_calc}, {fail_calc} {error_if} FROM (FROM (\n{sql}\n) LIMIT {limit})"
        try:
            found = self._scratch.run(query.format(sql=test.sql.rstrip("; \n"), **settings))
        except CannotRunError as error:
            return error
        if not found or not found[1]:
            return None
        is_count = settings["fail_calc"] == "count(*)"
        return BrokenRuleError(f"finds {counted(found[0], 'bad row') if is_count else 'bad rows'}")

    def _unit_test(
        self, test: Definition, tables: Mapping[str, Definition]
    ) -> CannotRunError | None:
        """Run a unit test on its fixtures, with the types that its inputs really have."""
        check, scratch = test.check, self._scratch
        model = tables.get(check.table.name.lower()) if check and check.table else None
        verdict, unit_test = None, check and check.unit_test
        if unit_test and model and not (model.gaps or test.error or unit_test.is_incremental):
            types = {table: scratch.columns(scratch.name(table.name)) for table in unit_test.given}
            varies = model.template and (model.template.introspects or model.template.reads_clock)
            verdict = None if varies else passes(unit_test, model.query, types)
        if verdict is None:
            return RefusedError("it needs dbt to run it")
        return None if verdict else BrokenRuleError("gives other rows than it expects")

    def _is_stored(self, table: str) -> bool:
        return self._scratch.has(table, Version.ORIGINAL)

    def _columns_of(self, table: str) -> list[str]:
        self._scratch.sandbox.use(NEW)
        with suppress(CannotRunError):
            return list(self._scratch.columns(self._scratch.name(table)))
        return []

    def _said(self, error: CannotRunError) -> str:
        """Give an error's message, unless it may quote a value."""
        kind, is_duckdbs, _ = str(error).partition(" Error: ")
        is_safe = isinstance(error, BrokenRuleError) or str(error).startswith(WITHOUT_VALUES)
        if self._show_rows or is_safe or not is_duckdbs:
            return str(error)
        return f"{kind} Error ({SHOW_ROWS})"


def _makes_rows(definition: Definition) -> bool:
    """Tell a table, or a folder's query that writes nothing, from a test, a metric or the like."""
    is_query = definition.kind is DatasetKind.CHECK and not definition.key
    return is_query or definition.kind is DatasetKind.TABLE


def _doubt(old: Definition, new: Definition, before: Built, after: Built) -> str | None:
    """Say why equal results would not show that the table stays the same."""
    edited = {name for name, _ in old.build.settings.items() ^ new.build.settings.items()}
    applied = (
        APPLIED_SETTINGS - {*new.build.hooks, *old.build.hooks}
        if before.skipped_hook or after.skipped_hook
        else APPLIED_SETTINGS
    )
    if unseen := sorted(edited - applied):
        return f"one run does not show what the edit of its {unseen[0]} does"
    if not new.key and old.config != new.config:
        return "one run does not show what the edit of its configuration does"
    if new.template and new.template.doubt:
        return new.template.doubt.reason
    if old.branches and new.branches and _branch_words(old) != _branch_words(new):
        return "a branch of its template is edited, which one run does not take"
    return before.doubt or after.doubt


def _branch_words(definition: Definition) -> set[frozenset[tuple[str, int]]]:
    """Give the words by which each branch of a template differs from its main one."""
    main = Counter((definition.sql or "").split())
    branches = (Counter(sql.split()) for sql in definition.branches.values())
    return {frozenset(((words - main) + (main - words)).items()) for words in branches}


def _callers(macros: set[tuple[str, str]], calls: str) -> set[str]:
    """Give a pattern for each macro that makes one of these calls, however indirectly."""
    found: set[str] = set()
    while (
        more := {
            rf"\b{re.escape(name)}\s*\("
            for name, body in macros
            if re.search("|".join([calls, *found]), body, re.IGNORECASE)
        }
        - found
    ):
        found |= more
    return found
