"""Run a pipeline in a scratch copy, make a change, and run what is downstream again."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from downriver.model.changes import Change, ChangeKind, Outcome, RehearsedChange
from downriver.model.definitions import Definition
from downriver.model.errors import InputError
from downriver.model.names import quoted
from downriver.rehearsal.sandbox import CannotRunError
from downriver.rehearsal.scratch import (
    Contents,
    Saved,
    Scratch,
    altered_columns,
    difference,
)

DEFAULT_FRACTION = 0.3
DEFAULT_FACTOR = 100
NEWEST_FRACTION = 0.1
ROW_NUMBER = "downriver_place"
DATE_TYPE = re.compile(r"DATE|TIMESTAMP[\w ]*")
NO_SQL = "it has no compiled SQL, or is a snapshot or a conditional template"
UNSTABLE = "differs from one run to the next"
# A model that dbt builds incrementally reads itself, so it must be replaced.
AS_DBT_DECLARES = re.compile(r"\Acreate (?:table|view) ")


class Pipeline:
    """A pipeline that has run once in a scratch copy, which gives the baseline."""

    def __init__(self, scratch: Scratch, definitions: Sequence[Definition]) -> None:
        self.scratch = scratch
        self.definitions = {d.target.name: d for d in definitions}
        self.inputs = {d.target.name: [name.name for name in d.inputs] for d in definitions}
        self.tables: dict[str, Contents] = {}
        """Those that can be changed, as they are before any change."""
        self.set_aside: dict[str, str] = {}
        self._appending: set[str] = set()
        self._results: dict[str, Contents] = {}
        self._order = self._in_dependency_order()
        self._run_baseline()

    def descendants(self, table: str) -> list[str]:
        reached = {table: None}
        for name in self._order:
            if any(source in reached for source in self.inputs.get(name, ())):
                reached[name] = None
        return list(reached)[1:]

    def can_run(self, name: str) -> bool:
        return name in self._results

    def _find_unstable(self) -> None:
        for name in filter(self.can_run, self._order):
            try:
                if self._run(name) != self._results[name]:
                    self.set_aside[name] = UNSTABLE
            except CannotRunError:
                self.set_aside[name] = UNSTABLE
        self._restore(list(self._results))

    def without_unstable(self, done: Sequence[RehearsedChange]) -> list[RehearsedChange]:
        """Run everything once more, and withdraw comparisons of what proves to vary by itself."""
        known = set(self.set_aside)
        self._find_unstable()
        unstable = self.set_aside.keys() - known

        def corrected(one: RehearsedChange) -> RehearsedChange:
            doubted = [n for n, o in one.outcomes.items() if n in unstable and o != Outcome.FAILS]
            return replace(
                one,
                outcomes={name: one.outcomes[name] for name in one.outcomes if name not in doubted},
                details={name: one.details[name] for name in one.details if name not in doubted},
                not_compared=(*one.not_compared, *doubted),
            )

        return list(map(corrected, done))

    def rehearse(self, change: Change, seed: int = 0) -> RehearsedChange:
        """Make a change, see what it does, and undo it. Raises `InputError` for a bad change."""
        touched = [change.dataset]
        try:
            if change.kind is ChangeKind.LOGIC:
                self._run(change.dataset, change.sql)
            else:
                _inject(change, self.tables[change.dataset], self.scratch, seed)
        except CannotRunError as error:
            raise InputError(f"cannot make this change to {change.dataset}: {error}") from None
        else:
            return self._run_descendants(change, touched)
        finally:
            self._restore(touched)

    def _run_descendants(self, change: Change, touched: list[str]) -> RehearsedChange:
        outcomes: dict[str, Outcome] = {}
        details: dict[str, str] = {}
        differing = {change.dataset}
        not_run: list[str] = []
        not_compared: list[str] = []
        for name in self.descendants(change.dataset):
            inputs = self.inputs[name]
            is_reached = not differing.isdisjoint(inputs)
            if failed := [source for source in inputs if outcomes.get(source) is Outcome.FAILS]:
                outcomes[name], details[name] = Outcome.FAILS, f"reads {failed[0]}, which fails"
            elif is_reached and self.can_run(name):
                touched.append(name)
                try:
                    if (result := self._run(name)) != self._results[name]:
                        differing.add(name)
                        if name not in self.set_aside:
                            outcomes[name] = Outcome.CHANGES
                            details[name] = difference(self._results[name], result)
                except CannotRunError as error:
                    outcomes[name], details[name] = Outcome.FAILS, str(error)
            if name in outcomes:
                continue
            is_in_doubt = any(s in not_compared for s in inputs if s not in differing)
            is_stuck = (is_reached or is_in_doubt) and not self.can_run(name)
            if is_stuck or any(source in not_run for source in inputs):
                not_run.append(name)
            elif is_in_doubt or (is_reached and self._may_change_unseen(name, differing)):
                not_compared.append(name)
            elif name not in self.set_aside:
                outcomes[name] = Outcome.UNAFFECTED
        return RehearsedChange(change, outcomes, details, tuple(not_run), tuple(not_compared))

    def _may_change_unseen(self, name: str, differing: set[str]) -> bool:
        """Check for a table set aside, or an incremental dbt model that uses what differs."""
        if name in self.set_aside:
            return True
        if name not in self._appending or not self.definitions[name].key:
            return False
        sql = (self.definitions[name].sql or "").lower()
        for source in differing.intersection(self.inputs[name]) - {name}:
            altered = altered_columns(self.tables[source], self.scratch.contents(source))
            if altered is None or "*" in sql or any(column.lower() in sql for column in altered):
                return True
        return False

    def _in_dependency_order(self) -> list[str]:
        while True:
            needs = {
                name: [] if name in self.set_aside else [s for s in inputs if s != name]
                for name, inputs in self.inputs.items()
            }
            try:
                return list(TopologicalSorter(needs).static_order())
            except CycleError as cycle:
                self.set_aside[min(cycle.args[1])] = "is made from what is made from it"

    def _run_baseline(self) -> None:
        for name in self._order:
            if name in self.inputs and name not in self.set_aside:
                try:
                    self._results[name] = self._run_first(name)
                except CannotRunError as error:
                    self.set_aside[name] = f"cannot run: {error}"
                    self.scratch.restore(name, Saved.ORIGINAL)
            if self._only_declares(name):
                del self._results[name], self.definitions[name]
                self.scratch.restore(name, Saved.ORIGINAL)
            if self.can_run(name) or self.scratch.has(name, Saved.ORIGINAL):
                self._keep(name)
        self._find_unstable()

    def _keep(self, name: str) -> None:
        self.scratch.save_baseline(name)
        self._restore([name])
        self.tables[name] = self.scratch.contents(name)

    def _only_declares(self, name: str) -> bool:
        """Tell whether the SQL is only a source's CREATE TABLE, whose rows are in the database."""
        is_empty = self.can_run(name) and not self._results[name].rows
        return is_empty and not self.inputs[name] and self.scratch.has(name, Saved.ORIGINAL)

    def _run_first(self, name: str) -> Contents:
        """Run a table's SQL. If it does not make the table anew, start from the database's."""
        try:
            return self._run(name)
        except CannotRunError:
            if not self.scratch.has(name, Saved.ORIGINAL):
                raise
            self._appending.add(name)
            return self._run(name)

    def _run(self, name: str, sql: str | None = None) -> Contents:
        definition = self.definitions.get(name)
        if not (sql := sql or (definition.sql if definition else None)):
            raise CannotRunError(NO_SQL)
        if name in self._appending or not definition:
            self.scratch.restore_as_declared(name)
        else:
            self.scratch.drop(name)
        schema = definition.default_schema if definition else None
        self.scratch.make(name, AS_DBT_DECLARES.sub("CREATE OR REPLACE TABLE ", sql), schema)
        return self.scratch.contents(name)

    def _restore(self, names: Sequence[str]) -> None:
        for name in names:
            self.scratch.restore(name, Saved.BASELINE)


def _inject(change: Change, table: Contents, scratch: Scratch, seed: int) -> None:
    """Make a change to a table's schema or data."""
    name, source = scratch.name(change.dataset), scratch.name(change.dataset, Saved.BASELINE)
    if change.column is None and change.kind in (ChangeKind.DROP, ChangeKind.RENAME):
        scratch.drop(change.dataset)
        return
    column = quoted(change.column or "")
    fraction = DEFAULT_FRACTION if change.fraction is None else change.fraction
    chosen = (
        f"{ROW_NUMBER} IN (SELECT rowid FROM {source} ORDER BY hash(rowid, {seed}) "
        f"LIMIT {round(table.rows * fraction) or int(fraction > 0)})"
    )
    numbered = f"(SELECT *, rowid AS {ROW_NUMBER} FROM {source})"
    rest = f"* EXCLUDE ({ROW_NUMBER})"
    match change.kind:
        case ChangeKind.DROP:
            query = f"SELECT * EXCLUDE ({column}) FROM {source}"
        case ChangeKind.RENAME:
            query = f"SELECT * RENAME ({column} AS {quoted(change.to or '')}) FROM {source}"
        case ChangeKind.RETYPE:
            retyped = f"{column}::{_type(change, scratch)}"
            query = f"SELECT * REPLACE ({retyped} AS {column}) FROM {source}"
        case ChangeKind.RESCALE:
            factor = DEFAULT_FACTOR if change.factor is None else change.factor
            scaled = f"CAST({column} * '{factor}'::DOUBLE AS {table.columns[change.column or '']})"
            query = f"SELECT * REPLACE ({scaled} AS {column}) FROM {source}"
        case ChangeKind.NULLS:
            blanked = f"CASE WHEN NOT {chosen} THEN {column} END AS {column}"
            query = f"SELECT {rest} REPLACE ({blanked}) FROM {numbered} ORDER BY {ROW_NUMBER}"
        case ChangeKind.LOSE_ROWS:
            query = f"SELECT {rest} FROM {numbered} WHERE NOT {chosen} ORDER BY {ROW_NUMBER}"
        case ChangeKind.DUPLICATE_ROWS:
            query = f"FROM {source} UNION ALL SELECT {rest} FROM {numbered} WHERE {chosen}"
        case ChangeKind.LATE if dated := date_column_of(table):
            day = f"{quoted(dated)}::DATE"
            query = f"FROM {source} WHERE {day} IS DISTINCT FROM (SELECT max({day}) FROM {source})"
        case _:
            query = f"FROM {source} WHERE rowid < {int(table.rows * (1 - NEWEST_FRACTION))}"
    scratch.run(f"CREATE OR REPLACE TABLE {name} AS {query}")


def date_column_of(table: Contents) -> str | None:
    """Guess which column says when each row came: the first date or timestamp."""
    dated = (name for name, type_ in table.columns.items() if DATE_TYPE.fullmatch(type_))
    return next(dated, None)


def _type(change: Change, scratch: Scratch) -> str:
    """Have DuckDB format a type, so that nothing but a type gets into the statement."""
    try:
        with scratch.session() as cursor:
            return str(cursor.sqltype(change.to or ""))
    except CannotRunError:
        raise CannotRunError(f"DuckDB has no type {change.to!r}") from None
