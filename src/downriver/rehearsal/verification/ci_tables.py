"""Compare the tables that CI built with production's, in a database that is only read."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from downriver.connectors.base import Database
from downriver.connectors.hashing import QueryError, Row, Session, open_session
from downriver.connectors.urls import existing_file, url_of
from downriver.model.changes import EditKind, Outcome
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.model.settings import Settings
from downriver.model.verification import Difference, VerifyOptions
from downriver.plugins.connectors import URL, Relation
from downriver.rehearsal.sandbox import PRODUCTION, CannotRunError, Sandbox
from downriver.rehearsal.verification.columns import ROWS, ColumnFlow
from downriver.rehearsal.verification.confinement import confined, readable_files
from downriver.rehearsal.verification.dbt_run import DbtRun
from downriver.rehearsal.verification.differences import Table, compare
from downriver.rehearsal.verification.findings import (
    SHOW_ROWS,
    Finding,
    describe_columns,
    describe_rows,
    failure,
    judged,
    unverified,
)
from downriver.rehearsal.verification.project import TESTS, Project

HIDDEN = "the login cannot see all of its columns"
OF_DATA = ("Conversion Error", "Out of Range Error", "Invalid Input Error")
FILE_NAME = re.compile(r"[./\\]")
MAX_CONTROLS = 2
MAX_CHECKED_ANYWAY, MAX_ROWS_CHECKED_ANYWAY = 200, 1_000_000


class OpenDatabase:
    """An open database, and its tables."""

    def __init__(self, database: Database, connect: Callable[[Database, str], Session]) -> None:
        """`connect` opens a session in a dialect, when the first table is needed."""
        url = database.url
        # MySQL's catalog is read for the URL's schema alone, and CI builds in another.
        self.default_schema = url.database if url.drivername == "mysql" else None
        whole = database.at(url._replace(database=None)) if self.default_schema else database
        try:
            with whole.snapshot() as snapshot:
                self.origin, self.database = snapshot.origin, snapshot.database
        except InputError as error:
            raise InputError(f"{database.label}: {error}") from None
        self.dialect = snapshot.dialect
        self._connect = partial(connect, database, snapshot.dialect)
        self._relations: defaultdict[str, dict[str, Relation]] = defaultdict(dict)
        for relation in snapshot.relations.values():
            self._relations[self._leaf(relation).lower()][relation.schema.lower()] = relation

    @cached_property
    def session(self) -> Session:
        return self._connect()

    def named(self, leaf: str) -> dict[str, Relation]:
        """Give the tables of this name, by their schemas in lower case."""
        return self._relations.get(leaf.lower(), {})

    def table(self, relation: Relation) -> Table:
        name = self.session.name(relation.schema, self._leaf(relation))
        return Table(self.session, name, {c.name: c.type or "" for c in relation.columns})

    def is_small(self, relation: Relation) -> bool:
        first = f"SELECT 1 AS one FROM {self.table(relation).name} LIMIT {MAX_ROWS_CHECKED_ANYWAY}"
        [(count,)] = self.session.rows(f"SELECT COUNT(*) FROM ({first}) counted")
        return bool(count < MAX_ROWS_CHECKED_ANYWAY)

    def _leaf(self, relation: Relation) -> str:
        return relation.name.removeprefix(f"{self.database}.").removeprefix(f"{relation.schema}.")


def compare_built(
    project: Project,
    folders: Sequence[Path],
    production: URL,
    options: VerifyOptions,
    settings: Settings,
) -> None:
    """Fill in the project's findings. `folders` are where each version's SQL was run."""

    def connect(folder: Path, database: Database, dialect: str) -> Session:
        if database.url.drivername != "duckdb":
            return stack.enter_context(open_session(database, dialect, options.timeout))
        # A view may read files, and those that CI made are the pull request's own SQL.
        file = existing_file(database.url)
        sandbox = stack.enter_context(confined(file, file.stem, project, options.timeout))
        sandbox.use(PRODUCTION)
        files = readable_files(project, folder, *comparison.views())
        sandbox.confine(folder, files, options.timeout, os.cpu_count() or 1)
        return Session(dialect, partial(_rows_in, sandbox))

    with ExitStack() as stack:
        database = Database(production, settings)
        ours = theirs = OpenDatabase(database, partial(connect, folders[0]))
        ci, built_in = options.ci or "", project.ci_database
        is_schema = "://" not in ci and not FILE_NAME.search(ci)
        if not is_schema:
            theirs = OpenDatabase(database.at(url_of(ci)), partial(connect, folders[-1]))
        elif built_in and ours.database and built_in.lower() != ours.database.lower():
            is_file = production.drivername == "duckdb"
            place = str(existing_file(production).with_stem(built_in)) if is_file else built_in
            theirs = OpenDatabase(
                database.at(production.set(database=place)), partial(connect, folders[-1])
            )
        if theirs.dialect != ours.dialect:
            raise InputError(
                "--database and --ci are different engines, so they cannot be compared"
            )
        schema = ci if is_schema else theirs.default_schema
        shares_files = theirs is ours or folders[0] == folders[-1]
        comparison = BuiltComparison(project, ours, theirs, schema, options.show_rows, shares_files)
        comparison.require_tables()
        project.walk(comparison.judge, comparison.is_checked_anyway)


def _rows_in(sandbox: Sandbox, sql: str) -> list[Row]:
    try:
        return sandbox.rows(sql)
    except CannotRunError as error:
        kind = str(error).partition(":")[0]
        raise QueryError(kind, str(error), is_of_data=kind in OF_DATA) from None


class BuiltComparison:
    def __init__(
        self,
        project: Project,
        production: OpenDatabase,
        ci: OpenDatabase,
        schema: str | None,
        show_rows: int,
        shares_files: bool,
    ) -> None:
        self._project, self._production, self._ci = project, production, ci
        self._schema, self._show_rows, self._shares_files = schema, show_rows, shares_files
        self._earlier, self._run = DbtRun(project.before), DbtRun(project.after)
        self._flow = ColumnFlow(project, self._columns_of)
        self._controls: dict[str, bool | None] = {}
        """For tables that the edits cannot reach, whether they differ. None if it is not known."""
        self._drifted: dict[str, str] = {}
        """For tables that were built from other data, what shows that."""
        self._outdated: set[str] = set()
        """The tables that CI has as the old version makes them."""
        self._checked_anyway = 0

    def require_tables(self) -> None:
        tables = [name for name, one in self._project.new.items() if one.kind is DatasetKind.TABLE]
        if not any(map(self._in_production, self._project.old)):
            raise InputError("--database has none of the project's tables")
        if not self._run.results and not any(map(self._in_ci, tables)):
            raise InputError(
                "none of the project's tables was found as CI built it, apart from production's: "
                "give their schema, file or URL with --ci"
            )

    def views(self) -> tuple[list[str], list[str]]:
        """Give the SQL of production's views, and of CI's."""
        stored = filter(None, map(self._in_production, self._project.old))
        built = filter(None, map(self._in_ci, self._project.new))
        return [one.definition or "" for one in stored], [one.definition or "" for one in built]

    def is_checked_anyway(self, table: str) -> bool:
        """Tell whether to compare a table whatever the rules say, since nothing tells what ran."""
        if self._run.results or self._project.new[table].kind is not DatasetKind.TABLE:
            return False
        if not (built := self._in_ci(table)):
            return self._is_missing(table)
        stored = self._in_production(table)
        if not stored or self._checked_anyway == MAX_CHECKED_ANYWAY or not self._is_steady(table):
            return False
        self._checked_anyway += 1
        with suppress(QueryError):
            return self._ci.is_small(built) and self._production.is_small(stored)
        return True

    def judge(self, table: str) -> Finding | None:
        old, new = self._project.old.get(table), self._project.new[table]
        if self._run.has_failed(new):
            if old and self._earlier.has_failed(old):
                return unverified("it failed in CI, and in production's last run too")
            message = str(self._run.results[new.key or ""].message or "").strip()
            return failure(
                f"failed in CI: {message}" if self._show_rows else f"failed in CI ({SHOW_ROWS})"
            )
        if self._run.has_skipped(new):
            return unverified("dbt skipped it in CI, after a failure")
        if new.kind is not DatasetKind.TABLE:
            is_test = new.resource_type in TESTS and new.resource_type in self._run.kinds
            has_run = is_test and not self._run.left_out(new)
            return (
                Finding(Outcome.UNAFFECTED, "passed in CI")
                if has_run and not self._run.is_partial
                else None
            )
        try:
            found = self._judge_table(table)
        except QueryError as error:
            return unverified(f"cannot be compared: {self._said(error)}")
        return found._replace(has_run=found.outcome is Outcome.FAILS or self._run.has_run(new))

    def _judge_table(self, table: str) -> Finding:
        project = self._project
        if not (built := self._in_ci(table)):
            is_missing = self._is_missing(table)
            return Finding(
                None, "CI did not build it", is_suspect=is_missing, is_missing=is_missing
            )
        if table not in project.old:
            return Finding(Outcome.CHANGES, "is new, and was built")
        if not self._in_production(table):
            return unverified("production does not have it")
        was, now = project.old[table].config, project.new[table].config
        is_same_file = self._shares_files and was.get("location") == now.get("location")
        if is_same_file and now.get("materialized") == "external":
            return unverified("CI wrote to the file that production reads")
        if self._run.is_partial:
            return unverified("CI built it from no rows, or from a sample")
        try:
            difference = self._compare(table, self._show_rows)
        except QueryError as error:
            if error.is_of_data and built.is_view and self._is_readable_in_production(table):
                return failure(f"cannot be read: {self._said(error)}", is_built=True)
            raise
        return self._judge_difference(table, difference)

    def _judge_difference(self, table: str, difference: Difference) -> Finding:
        project, found = self._project, judged(difference, partial(self._flow.is_reached, table))
        if describe_rows(difference) and (why := self._other_cause(table, difference)):
            self._drifted[table] = why
            if not describe_columns(difference):
                why = f"{why}: {describe_rows(difference)}"
                return Finding(None, why, None, difference, is_suspect=self._is_steady(table))
        if found.outcome is not Outcome.UNAFFECTED:
            return found
        if not self._run.has_run(project.new[table]) and self._is_to_have_other_columns(table):
            self._outdated.add(table)
            return unverified(
                "CI's table lacks the edit of its columns, so its SQL may have failed"
            )
        if stale := next(filter(self._is_stale, project.inputs[table]), None):
            return unverified(f"reads {stale}, which CI did not build")
        return found

    def _is_missing(self, table: str) -> bool:
        """Tell whether CI should have a table that it lacks, where no run results tell why."""
        project, made = self._project, self._project.new[table]
        if self._run.results or (table in project.old and not self._in_production(table)):
            return False
        if made.key:
            return not project.is_cleared(table)
        return table in project.effects or bool(made.inputs and self._is_full_build)

    @cached_property
    def _is_full_build(self) -> bool:
        """Whether CI has most of the tables that are out of the edits' reach."""
        spared = filter(
            self._in_production, self._project.new.keys() - self._project.effects.keys()
        )
        found = [self._in_ci(table) is not None for table in spared]
        return 2 * sum(found) > len(found)

    def _is_to_have_other_columns(self, table: str) -> bool:
        kinds = (EditKind.ADDED, EditKind.DROPPED, EditKind.RENAMED)
        return any(e.column and e.kind in kinds for e in self._project.edits.get(table, ()))

    def _is_steady(self, table: str) -> bool:
        """Tell whether two builds from the same data give a table the same rows."""
        keeps_rows = self._project.new[table].build.on_schema_change is not None
        return not keeps_rows and ROWS not in self._flow.varying(table)

    def _is_stale(self, table: str) -> bool:
        """Tell whether CI read production's table, or an earlier run's, in place of a new one."""
        project = self._project
        is_absent = table in project.new and not self._in_ci(table)
        return table in self._outdated or (is_absent and not project.is_equal(table))

    def _compare(self, table: str, show_rows: int = 0) -> Difference:
        was, now = self._in_production(table), self._in_ci(table)
        assert was and now
        versions = self._production.table(was), self._ci.table(now)
        if not all(version.columns for version in versions):
            raise QueryError(HIDDEN, HIDDEN)
        keys = [*self._project.keys(table), was.primary_key, now.primary_key]
        found = compare(*versions, keys, self._flow.varying(table), show_rows)
        if not describe_rows(found) and any(
            self._flow.is_reached(table, c) for c in found.set_aside
        ):
            # What may vary need not have, and then the tables are simply equal.
            whole = compare(*versions, keys)
            return found if describe_rows(whole) else whole
        return found

    def _is_readable_in_production(self, table: str) -> bool:
        with suppress(QueryError):
            if relation := self._in_production(table):
                compare(stored := self._production.table(relation), stored)
                return True
        return False

    def _other_cause(self, table: str, found: Difference) -> str | None:
        """Find a reason other than the edits for the rows of a table to differ."""
        is_reached = partial(self._flow.is_reached, table)
        columns = set(self._columns_of(table)) - {*found.key, *found.set_aside}
        controls = {name for name in columns if not is_reached(name)}
        if (
            found.key
            and found.changed_columns
            and controls
            and controls.isdisjoint(found.changed_columns)
        ):
            # Rows that both have differ just where the edits reach.
            return None
        if ROWS in self._flow.varying(table):
            return "its rows depend on the clock or on chance"
        if self._project.new[table].build.on_schema_change and found.lost:
            return "production keeps rows from earlier runs"
        older = "production was built from other data"
        if self._project.is_cleared(table):
            return f"the edits should not change it, so {older}, or CI's build went wrong"
        if ROWS not in self._flow.reached(table):
            if found.rows_before != found.rows_after:
                return f"{older}, since the edits cannot change its rows"
            if spared := sorted(controls.intersection(found.changed_columns)):
                return f"{older}, since the edits cannot reach {spared[0]}"
        for source in self._project.inputs[table]:
            if source in self._drifted:
                return self._drifted[source]
        control = next(filter(self._control_differs, self._controls_of(table)), None)
        return control and f"{older}, since {control} differs too, out of the edits' reach"

    def _controls_of(self, table: str) -> Iterator[str]:
        """Yield tables that the edits cannot reach, which are a table's inputs or share them."""
        for source in self._project.inputs[table]:
            beside = (source, *self._project.readers[source])
            yield from islice(filter(self._is_control, beside), MAX_CONTROLS)

    def _is_control(self, table: str) -> bool:
        project = self._project
        is_spared = (
            table in project.new and table not in project.edited and project.is_cleared(table)
        )
        return is_spared and bool(self._in_ci(table) and self._in_production(table))

    def _control_differs(self, table: str) -> bool:
        if table not in self._controls:
            self._controls[table] = None
            with suppress(QueryError):
                if self._is_steady(table):
                    self._controls[table] = bool(describe_rows(self._compare(table)))
        return bool(self._controls[table])

    def _in_production(self, table: str) -> Relation | None:
        found = self._project.old.get(table)
        *_, schema, leaf = "", *table.split(".")
        named = self._production.named(leaf)
        schema = schema or (found and found.default_schema) or self._production.default_schema or ""
        usual = (named.get(name) for name in ([schema.lower()] if schema else ["main", "public"]))
        return next(filter(None, usual), None)

    def _in_ci(self, table: str) -> Relation | None:
        """Find a table as CI built it, never taking production's own for it."""
        found, stored = self._project.new[table], self._in_production(table)
        if self._run.left_out(found):
            return None
        *_, compiled, leaf = (
            "",
            *(part.strip('"`') for part in (found.relation or table).split(".")),
        )
        named, theirs = self._ci.named(leaf), stored.schema if stored else compiled
        schemas = [compiled, theirs]
        if self._schema:
            # dbt names a custom schema after the target's: `analytics_marts` becomes `ci_marts`.
            parts = theirs.split("_")
            custom = ["_".join([self._schema, *parts[at:]]) for at in range(len(parts) + 1)]
            schemas = [name for name in [compiled] if name.startswith(self._schema)] + custom
        is_same_place = self._ci.origin == self._production.origin
        own = theirs.lower() if is_same_place and stored else None
        return next((named[s] for s in map(str.lower, schemas) if s in named and s != own), None)

    def _columns_of(self, table: str) -> list[str]:
        relation = (table in self._project.new and self._in_ci(table)) or self._in_production(table)
        return [column.name for column in relation.columns] if relation else []

    def _said(self, error: QueryError) -> str:
        return error.detail if self._show_rows else f"{error} ({SHOW_ROWS})"
