"""Build one table in a scratch copy, as dbt or its script would."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

import sqlglot
from sqlglot import exp

from downriver.model.builds import INCREMENTAL, NOT_INCREMENTAL, Contract, OnSchemaChange
from downriver.model.definitions import UNKNOWN, Definition, query_in
from downriver.model.formatting import format_list
from downriver.model.names import quoted
from downriver.rehearsal.sandbox import CannotRunError, RefusedError
from downriver.rehearsal.scratch import Saved, Scratch
from downriver.sql import split_statements

MAKES_VIEW = re.compile(r"\bcreate\s+(?:or\s+replace\s+)?view\b", re.IGNORECASE)
MATERIALIZATIONS = (None, "table", "view", "incremental", "external", "seed", "snapshot")
SEED_NULLS = "['', 'null', 'NULL', 'Null']"
# The first that all of a column's values fit, as dbt infers them.
SEED_TYPES = {
    "INTEGER": r"[-+]?\d+",
    "BIGINT": r"[-+]?\d+",
    "DOUBLE": r"[-+]?[\d.]+(e[-+]?\d+)?",
    "DATE": r"\d{4}-\d\d?-\d\d?",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d[ t]\d\d:.*",
    "BOOLEAN": "true|false",
}


class BrokenRuleError(CannotRunError):
    """A table breaks a rule of its project. The message holds no value."""


class UnreadableViewError(CannotRunError):
    """A view can be made, but not read whole. Its readers may not touch what fails."""


class Built(NamedTuple):
    is_partial: bool = False
    """Whether it may lack rows that production's table would have."""
    reads_itself: bool = False
    """Whether it holds only the rows that an incremental run would add."""
    skipped_hook: bool = False
    skipped_branch: bool = False
    hook_error: CannotRunError | None = None


def build(scratch: Scratch, definition: Definition, *, is_rerun: bool = False) -> Built:
    """Build a table in the copy that is in use. Raises `CannotRunError`.

    Its random numbers are always the same, except in a rerun.
    """
    seed = crc32(f"{definition.target.name} {is_rerun}".encode()) / 2**32
    return _Build(scratch, definition, seed).run()


class _Build:
    def __init__(self, scratch: Scratch, definition: Definition, seed: float) -> None:
        self._scratch, self._definition, self._config = scratch, definition, definition.config
        self._table, self._schema = definition.target.name, definition.default_schema
        self._name = scratch.name(self._table)
        self._is_stored = scratch.has(self._table, Saved.ORIGINAL)
        self._prelude = f"SELECT setseed({seed});\n{self._config.get('sql_header') or ''}\n;"

    def run(self) -> Built:
        definition, built = self._definition, Built()
        is_whole = definition.sql and not definition.gaps and UNKNOWN not in definition.sql
        if definition.resource_type != "seed" and not is_whole:
            raise RefusedError("it has no SQL that is compiled in full")
        skipped = self._hook("pre-hook")
        if definition.resource_type == "seed":
            self._load_seed()
        elif definition.resource_type == "snapshot":
            self._take_snapshot()
        elif self._config.get("materialized") == "incremental":
            built = self._build_incrementally()
        else:
            self._run_script()
        if contract := definition.build.contract:
            self._enforce(contract)
        if self._config.get("materialized") not in MATERIALIZATIONS:
            built = Built(is_partial=True)
        error = self._hook("post-hook")
        is_failure = error and not isinstance(error, RefusedError)
        taken = {INCREMENTAL, NOT_INCREMENTAL} if self._is_stored else set()
        return built._replace(
            skipped_hook=bool(skipped or error),
            skipped_branch=not definition.branches.keys() <= taken,
            hook_error=error if is_failure else None,
        )

    def _make(self, sql: str) -> None:
        self._scratch.make(self._table, sql, self._schema, self._prelude)

    def _replace_with(self, query: str) -> None:
        """Replace the table with a query's result. The query may read the table."""
        result = self._scratch.name(f"{self._table}_downriver")
        self._scratch.run(
            f"{self._prelude}CREATE OR REPLACE TABLE {result} AS\n{query}", self._schema
        )
        self._scratch.drop(self._table)
        self._scratch.rename(result, self._table)

    def _run_script(self) -> None:
        definition, scratch, sql = self._definition, self._scratch, self._definition.sql or ""
        scratch.drop(self._table)
        try:
            self._make(sql)
        except CannotRunError:
            if definition.key or not self._is_stored:
                raise
            # The script adds to its table, or alters it.
            scratch.restore_as_declared(self._table)
            self._make(sql)
        if MAKES_VIEW.search(sql):
            try:
                self._replace_with(f"FROM {self._name}")
            except RefusedError:
                raise
            except CannotRunError as error:
                raise UnreadableViewError(str(error)) from None
        if self._is_stored and not (definition.key or definition.inputs or self._count(self._name)):
            # The script only declares a source, whose rows are production's.
            stored = scratch.columns(self._original)
            shared = ", ".join(quoted(c) for c in scratch.columns(self._name) if c in stored)
            scratch.run(f"INSERT INTO {self._name} BY NAME SELECT {shared} FROM {self._original}")

    @property
    def _original(self) -> str:
        return self._scratch.name(self._table, Saved.ORIGINAL)

    def _count(self, source: str) -> int:
        return int((self._scratch.run(f"SELECT count(*) FROM {source}") or [0])[0])

    def _build_incrementally(self) -> Built:
        """Run the query against production's table, and then as for a full refresh."""
        definition = self._definition
        whole, reads_itself = _without_increment(definition.query, self._table)
        if not self._is_stored:
            self._replace_with(whole)
            return Built()
        statement = definition.branches.get(NOT_INCREMENTAL) or definition.sql or ""
        query = query_in(statement)
        self._scratch.link(self._table)
        self._replace_with(query)
        if whole != query:
            self._scratch.link(self._table)
            try:
                self._replace_with(whole)
            except CannotRunError:
                if whole == definition.query:
                    raise
                self._replace_with(query)
                reads_itself = True
        self._fit_existing_table()
        has_fewer = self._count(self._name) < self._count(self._original)
        return Built(reads_itself or has_fewer, reads_itself)

    def _fit_existing_table(self) -> None:
        """Give the result the columns that an incremental run would leave."""
        policy, columns = self._definition.build.on_schema_change, self._scratch.columns
        stored, made = (
            {c.lower(): t for c, t in columns(n).items()} for n in (self._original, self._name)
        )
        gone, new = sorted(stored.keys() - made.keys()), sorted(made.keys() - stored.keys())
        retyped = [name for name in made if stored.get(name, made[name]) != made[name]]
        if policy is OnSchemaChange.FAIL and (differing := [*gone, *new, *retyped]):
            raise BrokenRuleError(
                f"on_schema_change is fail, and {format_list(differing)} differ from its table"
            )
        if policy is OnSchemaChange.IGNORE and gone:
            raise BrokenRuleError(
                f"an incremental run cannot fill {format_list(gone)} in its table"
            )
        key = self._config.get("unique_key")
        if key and self._config.get("incremental_strategy") != "append":
            self._scratch.run(f"SELECT {_listed(key)} FROM {self._name} LIMIT 0")
        if policy in (OnSchemaChange.IGNORE, OnSchemaChange.APPEND):
            for name in retyped:
                self._scratch.run(f"SELECT count({quoted(name)}::{stored[name]}) FROM {self._name}")
        for name in new if policy is OnSchemaChange.IGNORE else ():
            self._scratch.run(f"ALTER TABLE {self._name} DROP COLUMN {quoted(name)}")
        for name in gone if policy is OnSchemaChange.APPEND else ():
            self._scratch.run(f"ALTER TABLE {self._name} ADD COLUMN {quoted(name)} {stored[name]}")

    def _take_snapshot(self) -> None:
        """Make the current rows as the next snapshot would, beside production's closed ones."""
        config, query = self._config, (self._definition.sql or "").rstrip().removesuffix(";")
        key = _listed(config.get("unique_key"))
        when = config.get("updated_at") or "now()::TIMESTAMP"
        valid_to = f"nullif({when}, {when})"
        values = (f"md5(concat_ws('|', {key}, {when}))", when, when, valid_to, "'False'")
        names = list(map(quoted, self._definition.build.extra_columns))
        extra = ", ".join(f"{value} AS {name}" for value, name in zip(values, names, strict=False))
        self._replace_with(f"SELECT *, {extra} FROM (\n{query}\n)")
        if isinstance(checked := config.get("check_cols"), list):
            self._scratch.run(f"SELECT {_listed(checked)} FROM {self._name} LIMIT 0")
        if not self._is_stored:
            return
        is_closed = f"coalesce({names[3]} < '9000-01-01', false)"
        if watched := config.get("updated_at") if checked is None else checked:
            self._keep_unnoticed(f"row({key}, {_listed(watched)})::VARCHAR", is_closed)
        closed = f"FROM {self._original} WHERE {is_closed}"
        self._replace_with(f"FROM {self._name} UNION ALL BY NAME {closed}")

    def _keep_unnoticed(self, version: str, is_closed: str) -> None:
        """Keep production's row wherever the columns that a snapshot watches are as they were."""
        current = f"FROM {self._original} WHERE NOT {is_closed}"
        try:
            self._scratch.run(f"SELECT {version} {current} LIMIT 0")
        except CannotRunError:
            # It watches `all`, or a new column.
            return
        self._replace_with(
            f"FROM {self._name} WHERE {version} NOT IN (SELECT {version} {current}) UNION ALL "
            f"BY NAME {current} AND {version} IN (SELECT {version} FROM {self._name})"
        )

    def _load_seed(self) -> None:
        if self._definition.file is None:
            raise RefusedError("its file is not at hand as it was compiled")
        texts = (str(self._definition.file.absolute()), str(self._config.get("delimiter") or ","))
        path, delimiter = (quoted(text, quote="'") for text in texts)
        self._replace_with(
            f"FROM read_csv({path}, delim = {delimiter}, header = true, all_varchar = true, "
            f"quote = '\"', escape = '\"', skip = 0, comment = '', nullstr = {SEED_NULLS})"
        )
        declared: Mapping[str, str] = self._config.get("column_types") or {}
        types = {
            c: declared.get(c) or self._seed_type(c) for c in self._scratch.columns(self._name)
        }
        casts = [
            f"CAST({quoted(name)} AS {type_}) AS {quoted(name)}" for name, type_ in types.items()
        ]
        self._replace_with(f"SELECT {', '.join(casts)} FROM {self._name}")

    def _seed_type(self, name: str) -> str:
        value = f"lower(trim({quoted(name)}))"
        fits = ", ".join(
            f"bool_and({value} SIMILAR TO '{form}' AND TRY_CAST({value} AS {type_}) IS NOT NULL)"
            for type_, form in SEED_TYPES.items()
        )
        [found] = self._scratch.sandbox.rows(f"SELECT {fits} FROM {self._name} WHERE {value} <> ''")
        return next(
            (t for t, fit in zip(SEED_TYPES, found, strict=True) if fit is not False), "TEXT"
        )

    def _enforce(self, contract: Contract) -> None:
        made = {name.lower(): type_ for name, type_ in self._scratch.columns(self._name).items()}
        if differing := sorted(made.keys() ^ contract.types.keys()):
            raise BrokenRuleError(f"it and its contract differ in having {format_list(differing)}")
        for name, declared in contract.types.items():
            found = declared and self._scratch.run(f"SELECT typeof(CAST(NULL AS {declared}))")
            if found and found[0].partition("(")[0] != made[name].partition("(")[0]:
                raise BrokenRuleError(f"its contract makes {name} {declared}, not {made[name]}")
        for kind, about in sorted(contract.constraints):
            subject = quoted(about) if about in made else about
            rest = {
                "not_null": [f"WHERE {subject} IS NULL"],
                "unique": [f"GROUP BY {subject} HAVING count(*) > 1 AND concat({subject}) <> ''"],
                "primary_key": [
                    f"GROUP BY {subject} HAVING count(*) > 1 OR concat({subject}) = ''"
                ],
                "check": [] if about in made else [f"WHERE NOT ({subject})"],
            }
            if any(self._count(f"(SELECT 1 FROM {self._name} {r})") for r in rest.get(kind, ())):
                raise BrokenRuleError(f"it breaks its contract's {kind} constraint on {about}")

    def _hook(self, name: str) -> CannotRunError | None:
        """Run a hook's statements, and give the last error."""
        hooks = self._definition.build.hooks
        if name in hooks and hooks[name] is None:
            return RefusedError("it is not rendered")
        return run_each(self._scratch, hooks.get(name) or "", self._schema)


def run_each(scratch: Scratch, script: str, schema: str | None = None) -> CannotRunError | None:
    """Run those of a script's statements that will run, and give the last error."""
    last = None
    for statement in split_statements(script, "duckdb"):
        try:
            scratch.run(statement.text, schema)
        except CannotRunError as error:
            last = error
    return last


def _listed(setting: object) -> str:
    return ", ".join(map(str, setting)) if isinstance(setting, list) else str(setting)


def _without_increment(query: str, table: str) -> tuple[str, bool]:
    """Remove the conditions that read the table itself. Also tell whether it is still read."""
    place = table.lower().split(".")[-2:]

    def uses(tree: exp.Expr) -> list[exp.Table]:
        return [t for t in tree.find_all(exp.Table) if [t.db.lower(), t.name.lower()] == place]

    with suppress(sqlglot.errors.SqlglotError, RecursionError):
        if not (found := uses(tree := sqlglot.parse_one(query, "duckdb"))):
            return query, False
        for use in found:
            condition: exp.Expr | None = use.parent_select
            while condition and not isinstance(condition.parent, exp.Where | exp.And):
                condition = condition.parent
            if condition:
                condition.replace(exp.true())
        return tree.sql("duckdb"), bool(uses(tree))
    return query, True
