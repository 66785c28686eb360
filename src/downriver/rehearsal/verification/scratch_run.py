"""Run both versions of what the edits reach on scratch copies of DuckDB, and judge the results."""

from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from downriver.model.builds import HOOKS
from downriver.model.changes import Outcome
from downriver.model.definitions import Definition
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.model.verification import VerifyOptions
from downriver.rehearsal.sandbox import PRODUCTION, CannotRunError, RefusedError
from downriver.rehearsal.scratch import Scratch, catalog_of
from downriver.rehearsal.verification.checks import run_test
from downriver.rehearsal.verification.columns import ROWS, ColumnFlow
from downriver.rehearsal.verification.confinement import confined, readable_files
from downriver.rehearsal.verification.copies import NEW, OLD, Copies
from downriver.rehearsal.verification.findings import (
    SHOW_ROWS,
    Finding,
    describe_columns,
    describe_rows,
    failure,
    judged,
    suspected,
    unverified,
)
from downriver.rehearsal.verification.materialization import (
    BrokenRuleError,
    Built,
    UnreadableViewError,
)
from downriver.rehearsal.verification.project import TESTS, Project, makes_rows

# DuckDB raises these before it reads a row.
WITHOUT_VALUES = ("Parser Error", "Binder Error", "Catalog Error", "Permission Error", "INTERRUPT")
VIEWS = f"SELECT sql FROM duckdb_views() WHERE database_name = '{PRODUCTION}'"
ANEW = "so only a build can tell what it now is"
APPLIED_SETTINGS = {"sql_header", "column_types", "delimiter"}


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
        copies = Copies(project, Scratch(sandbox, catalog, project.ci_database))
        project.edited |= {t for t, one in project.new.items() if copies.calls_edited_macro(one)}
        walk = partial(_Walk, project, copies, options.show_rows, database is not None)
        failed = walk().run()
        with suppress(RefusedError):
            if copies.rebuild_outdated(failed) or _any_runs_now(project, copies):
                walk().run()


def _any_runs_now(project: Project, copies: Copies) -> bool:
    """Tell whether a table failed for running too early, since it reads another without `ref`."""
    failed = (project.new[table] for table, found in project.findings.items() if found.error)
    results = (copies.build(NEW, one) for one in failed if makes_rows(one))
    return any(isinstance(result, Built) and not result.hook_error for result in results)


class _Walk:
    """One pass downstream."""

    def __init__(self, project: Project, copies: Copies, show_rows: int, has_data: bool) -> None:
        self._project, self._copies = project, copies
        self._show_rows, self._has_data = show_rows, has_data
        self._flow = ColumnFlow(project, copies.columns)
        self._failed: set[str] = set()
        self._varying: dict[str, set[str]] = {}
        self._differing = set(project.removed)
        """The tables that are not the same in the two copies."""
        self._doubted = project.effects.keys() - project.new.keys() - project.removed
        """Those that the new copy does not hold as they really would be."""
        self._outdated: dict[str, Finding] = {}
        """Those whose SQL a build would generate anew, and all behind them."""

    def run(self) -> set[str]:
        """Fill in the findings, and give what failed in either version."""
        self._project.walk(self._judge)
        return self._failed

    def _judge(self, table: str) -> Finding | None:
        project, made = self._project, self._project.new[table]
        if made.kind is DatasetKind.FUNCTION:
            self._differing.add(table)
        if not makes_rows(made) and made.resource_type not in TESTS:
            return None
        is_own, differing = table in project.edited, self._differing & {*project.inputs[table]}
        if outdated := self._outdated_by(table):
            self._outdated[table] = outdated
            self._doubted.add(table)
            return outdated if outdated.is_suspect or not project.is_cleared(table) else None
        if not is_own and project.is_cleared(table) and all(map(self._is_foreseen, differing)):
            return None
        found = self._run(table) if is_own or differing else self._doubt(table, "it is not run")
        if doubted := sorted(self._doubted.intersection(project.inputs[table])):
            inherited = self._doubt(table, f"reads {doubted[0]}, which was not verified")
            return found if self._holds_anyway(table, found) else inherited
        return found

    def _outdated_by(self, table: str) -> Finding | None:
        """Find whether macros made a table's SQL, or an ancestor's, from what now differs."""
        made, inputs = self._project.new[table], self._project.inputs[table]
        if made.template and made.template.introspects:
            reads_rows = any(need.decides_rows and need.table for need in made.build.needs)
            for source in inputs:
                if reads_rows and (source in self._differing or source in self._doubted):
                    return suspected(f"its SQL is generated from the rows of {source}, {ANEW}")
                if source in self._differing and self._copies.differ_in_columns(source):
                    return unverified(f"its SQL is generated from the columns of {source}, {ANEW}")
        behind = [(one, self._outdated[one]) for one in inputs if one in self._outdated]
        if not behind:
            return None
        source, found = max(behind, key=lambda pair: pair[1].is_suspect)
        return found._replace(why=f"reads {source}, which was not verified")

    def _doubt(self, table: str, why: str) -> Finding:
        self._doubted.add(table)
        return unverified(why)

    def _is_foreseen(self, table: str) -> bool:
        """Tell whether a table differs only in its rows, as the rules knew that it might."""
        found = self._project.findings.get(table)
        if not found or not found.difference or describe_columns(found.difference):
            return False
        return not self._project.is_cleared(table)

    def _holds_anyway(self, table: str, found: Finding) -> bool:
        """Tell whether a finding stands, though production's tables stood in for some inputs."""
        project = self._project
        if not (found.error or "").startswith(WITHOUT_VALUES):
            return found.outcome is Outcome.CHANGES and makes_rows(project.new[table])
        # A name or a type is wrong, unless one of those inputs has other columns now.
        doubted = self._doubted.intersection(project.upstream_first(project.inputs[table]))
        sources = {name for one in doubted for name in project.inputs[one]} & self._differing
        return project.edited.isdisjoint(doubted) and all(map(self._is_foreseen, sources - doubted))

    def _run(self, table: str) -> Finding:
        try:
            self._copies.provide_for(table)
            is_table = makes_rows(self._project.new[table])
            return self._run_table(table) if is_table else self._run_test(table)
        except CannotRunError as error:
            return self._doubt(table, f"cannot be run here: {self._said(error)}")

    def _run_table(self, table: str) -> Finding:
        old, new = self._project.old.get(table), self._project.new[table]
        before, after = old and self._copies.build(OLD, old), self._copies.build(NEW, new)
        self._differing.add(table)
        if isinstance(after, Built) and isinstance(before, Built) and not before.hook_error:
            after = after.hook_error or after
        if isinstance(after, RefusedError):
            raise after
        if isinstance(after, CannotRunError):
            self._failed.add(table)
            if isinstance(before, Built) or (not old and self._has_data):
                return failure(self._said(after), is_built=isinstance(after, UnreadableViewError))
            why = "the old version fails too" if old else "it fails, but no --database was given"
            return self._doubt(table, f"{why}: {self._said(after)}")
        has_run = not (after.skipped_hook or after.skipped_branch)
        if not old or not before:
            return Finding(Outcome.CHANGES, "is new, and runs", has_run=has_run)
        if isinstance(before, RefusedError):
            raise before
        if isinstance(before, CannotRunError):
            self._failed.add(table)
            why = f"runs, and did not before: {self._said(before)}"
            return Finding(Outcome.CHANGES, why, has_run=has_run)
        return self._compare(table, before, after)._replace(has_run=has_run)

    def _compare(self, table: str, before: Built, after: Built) -> Finding:
        difference, varying = self._copies.compare(table, (), self._show_rows), set[str]()
        if describe_rows(difference):
            varying = self._flow.carried(table, self._varying) | self._copies.varying(table)
            self._varying[table] = varying
        if varying and ROWS not in varying:
            difference = self._copies.compare(table, varying, self._show_rows)
        if not describe_columns(difference):
            if ROWS in varying:
                return unverified("its rows differ between identical runs")
            has_more = before.is_partial and difference.rows_after > difference.rows_before
            if has_more or before.reads_itself != after.reads_itself:
                return self._doubt(table, "only one version is compiled for a full refresh")
        found = judged(difference, partial(self._flow.is_reached, table))
        unseen = _unseen(self._project.old[table], self._project.new[table], before, after)
        if unseen and found.outcome is not Outcome.CHANGES:
            return self._doubt(table, unseen)
        if found.outcome is Outcome.UNAFFECTED:
            self._copies.make_alike(table)
            self._differing.remove(table)
            self._varying.pop(table, None)
        return found

    def _run_test(self, test: str) -> Finding:
        project = self._project
        old, new = project.old.get(test), project.new[test]
        if not (error := run_test(self._copies.use(NEW), new, project.new)):
            return Finding(Outcome.UNAFFECTED, "passes")
        if isinstance(error, RefusedError):
            raise error
        self._failed.add(test)
        finds_faults = isinstance(error, BrokenRuleError)
        if finds_faults and new.check and new.check.warns_only:
            return Finding(Outcome.UNAFFECTED, f"{error}, but only warns")
        earlier = old and run_test(self._copies.use(OLD), old, project.old)
        if earlier and not isinstance(earlier, BrokenRuleError):
            return unverified(f"the old version cannot be run: {self._said(earlier)}")
        if earlier and finds_faults and not (old and old.check and old.check.warns_only):
            outcome = Outcome.UNAFFECTED if str(earlier) == str(error) else Outcome.CHANGES
            return Finding(outcome, f"{error}, and failed before too")
        return failure(self._said(error))

    def _said(self, error: CannotRunError) -> str:
        """Give an error's message, unless it may quote a value."""
        kind, is_duckdbs, _ = str(error).partition(" Error: ")
        is_safe = isinstance(error, BrokenRuleError) or str(error).startswith(WITHOUT_VALUES)
        if self._show_rows or is_safe or not is_duckdbs:
            return str(error)
        return f"{kind} Error ({SHOW_ROWS})"


def _unseen(old: Definition, new: Definition, before: Built, after: Built) -> str | None:
    """Say why equal results would not show that the table stays the same."""
    edited = {name for name, _ in old.build.settings.items() ^ new.build.settings.items()}
    edited |= {"configuration"} if not new.key and old.config != new.config else set()
    edited -= APPLIED_SETTINGS.union(() if before.skipped_hook or after.skipped_hook else HOOKS)
    if old.branches and new.branches and _branch_words(old) != _branch_words(new):
        edited.add("template's other branches")
    if edited:
        return f"one run does not show what the edit of its {min(edited)} does"
    if new.template and new.template.doubt:
        return new.template.doubt.reason
    if before.is_partial or after.is_partial:
        return "only part of what its materialization does can be run"
    return None


def _branch_words(definition: Definition) -> set[frozenset[tuple[str, int]]]:
    """Give the words by which each branch of a template differs from its main one."""
    main = Counter((definition.sql or "").split())
    branches = (Counter(sql.split()) for sql in definition.branches.values())
    return {frozenset(((words - main) + (main - words)).items()) for words in branches}
