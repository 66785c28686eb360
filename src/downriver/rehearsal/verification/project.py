"""The two versions to verify, and what is found of each table on the way downstream."""

from collections import defaultdict
from collections.abc import Callable

from downriver.impact.diff.comparison import Comparison
from downriver.impact.diff.declared import is_beyond_query
from downriver.impact.diff.table_effects import UNAFFECTED
from downriver.model.changes import DiffImpact, Edit, EditKind, Outcome
from downriver.model.definitions import Definition, Definitions
from downriver.model.lineage import DatasetKind
from downriver.rehearsal.verification.findings import ALL_THE_SAME, Finding, unverified
from downriver.sql.dialects import require_dialect
from downriver.sql.syntax import first_fault

TESTS = ("test", "unit_test")
NOT_SHOWN_TO_RUN = "it is predicted to fail, and nothing shows that all of its new SQL ran"


def makes_rows(definition: Definition) -> bool:
    """Tell a table, or a folder's query that writes nothing, from a test, a metric or the like."""
    is_query = definition.kind is DatasetKind.CHECK and not definition.key
    return is_query or definition.kind is DatasetKind.TABLE


class Project:
    """Both versions and the predicted answer. Tables go by their names in lower case."""

    def __init__(self, comparison: Comparison, predicted: DiffImpact) -> None:
        self.before, self.after = comparison.old.code, comparison.new.code
        self.old, self.new = comparison.old.definitions, comparison.new.definitions
        self.inputs, self.upstream_first = comparison.new.inputs, comparison.new.upstream_first
        self.readers = comparison.new.readers
        self.edited, self.effects = set(comparison.edited), comparison.effects
        assets = {a.name.lower(): a for a in predicted.assets if a.kind != "pipeline"}
        self.predicted = {table: assets[table] for table in self.effects if table in assets}
        self.edits: defaultdict[str, list[Edit]] = defaultdict(list)
        for edit in predicted.edits:
            self.edits[edit.dataset.lower()].append(edit)
        gone = (EditKind.REMOVED_TABLE, EditKind.RENAMED)
        self.removed = {
            e.dataset.lower() for e in predicted.edits if e.kind in gone and not e.column
        }
        self.ci_database = min(_databases(self.after) - _databases(self.before), default=None)
        """What the new version was compiled for, if that is not the old version's database."""
        self.findings: dict[str, Finding] = {}
        self._keys: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
        for check in (one.check for one in self.new.values()):
            if check and check.table and check.unique:
                self._keys[check.table.name.lower()].append(check.unique)
        # A unit test runs its model's SQL on rows of its own, whatever becomes of the table.
        self.edited |= {
            name
            for name, one in self.new.items()
            if one.resource_type == "unit_test" and not self.edited.isdisjoint(self.inputs[name])
        }

    def keys(self, table: str) -> list[tuple[str, ...]]:
        """List the columns that the project says are unique."""
        key = self.new[table].config.get("unique_key") or []
        declared = tuple(map(str, key)) if isinstance(key, list) else (str(key),)
        return [*filter(None, [declared]), *self._keys[table]]

    def is_cleared(self, table: str) -> bool:
        """Tell whether the prediction holds that the edits cannot affect a table."""
        return self.effects.get(table, UNAFFECTED).outcome is Outcome.UNAFFECTED

    def is_equal(self, table: str) -> bool:
        """Tell whether a table is the same in both versions, by execution or else by the rules."""
        found = self.findings.get(table)
        if found and found.outcome:
            return found.outcome is Outcome.UNAFFECTED
        return self.is_cleared(table) and not (found and found.is_suspect)

    def has_run(self, table: str) -> bool:
        """Tell whether a table's new SQL is shown to run."""
        found = self.findings.get(table)
        return bool(found and found.has_run and found.outcome not in (None, Outcome.FAILS))

    def is_still_to_fail(self, table: str) -> bool:
        """Tell whether a table is predicted to fail, and not just by inputs that then ran."""
        if (effect := self.effects.get(table, UNAFFECTED)).outcome is not Outcome.FAILS:
            return False
        source = effect.through
        while source and self.effects.get(source, UNAFFECTED).outcome is Outcome.FAILS:
            if self.has_run(source):
                return False
            source = self.effects[source].through
        return True

    def walk(
        self,
        judge: Callable[[str], Finding | None],
        is_checked_anyway: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """Judge what the edits may reach, upstream first, for as long as something differs."""
        self.findings = {}
        for table in self.upstream_first(self.new):
            found = self._certain_failure(table)
            if not found and is_checked_anyway(table):
                found = judge(table)
            found = found or self._inferred(table) or (self._is_due(table) and judge(table)) or None
            is_lifted = found and found.outcome in (Outcome.CHANGES, Outcome.UNAFFECTED)
            if found and is_lifted and not found.has_run and self.is_still_to_fail(table):
                found = unverified(NOT_SHOWN_TO_RUN)
            if found:
                self.findings[table] = found

    def _is_due(self, table: str) -> bool:
        is_reached = not all(map(self.is_equal, self.inputs[table]))
        return is_reached or table in self.edited or not self.is_cleared(table)

    def _certain_failure(self, table: str) -> Finding | None:
        for source in self.inputs[table]:
            found = self.findings.get(source)
            if found and found.outcome is Outcome.FAILS and not found.is_built:
                return Finding(Outcome.FAILS, f"reads {self.new[source].target.name}, which fails")
        broken = self._broken_rule(table)
        return Finding(Outcome.FAILS, broken) if broken else None

    def _inferred(self, table: str) -> Finding | None:
        """Find that a table is the same without running it."""
        if table in self.edited or self.is_cleared(table) or not self.effects[table].through:
            return None
        template, inputs = self.new[table].template, self.inputs[table]
        if all(map(self.is_equal, inputs)) and not (template and template.doubt):
            has_run = all(self.findings[one].has_run for one in inputs if one in self.findings)
            return Finding(Outcome.UNAFFECTED, ALL_THE_SAME, has_run=has_run)
        return None

    def _broken_rule(self, table: str) -> str | None:
        """Find a predicted failure that running the table's query cannot disprove."""
        broken = (edit for edit in self.edits.get(table, ()) if edit.kind is EditKind.BROKEN)
        return next((e.what for e in broken if _is_outside_sql(e, self.new[table])), None)


def _is_outside_sql(broken: Edit, made: Definition) -> bool:
    if broken.what.startswith("cannot be parsed") and not made.error:
        # The fault is in another statement of its file, or another branch of its template.
        return not first_fault(made.sql or "", require_dialect(made.dialect))
    return bool(made.error) or is_beyond_query(broken)


def _databases(version: Definitions) -> set[str]:
    names = [one.relation.split(".") for one in version.definitions if one.relation]
    return {parts[0].strip('"`') for parts in names if len(parts) == 3}
