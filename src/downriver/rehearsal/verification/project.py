"""The two versions to verify, and what is found of each table on the way downstream."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from downriver.model.changes import DiffImpact, Edit, EditKind, Outcome
from downriver.model.definitions import Definition, Definitions
from downriver.model.formatting import counted, format_list
from downriver.model.lineage import DatasetKind
from downriver.model.verification import Difference

SHOW_ROWS = "--show-rows shows the message, which may quote a value"


class Finding(NamedTuple):
    outcome: Outcome | None
    """None if it could not be verified."""
    why: str
    error: str | None = None
    difference: Difference | None = None

    @property
    def is_hit(self) -> bool:
        return self.outcome in (Outcome.FAILS, Outcome.CHANGES)


def unverified(why: str) -> Finding:
    return Finding(None, why)


def failure(error: str) -> Finding:
    return Finding(Outcome.FAILS, error, error)


def kind_of(definition: Definition) -> str:
    """Give a node's type as dbt names it. What is not from a manifest is a model."""
    return (definition.key or "model").partition(".")[0]


class Project:
    """Both versions and the predicted answer. Tables go by their names in lower case."""

    def __init__(self, before: Definitions, after: Definitions, predicted: DiffImpact) -> None:
        self.before, self.after = before, after
        self.old, self.new = (
            {d.target.name.lower(): d for d in v.definitions} for v in (before, after)
        )
        self.predicted = {a.name.lower(): a for a in predicted.assets if a.kind != "pipeline"}
        self.edits: defaultdict[str, list[Edit]] = defaultdict(list)
        for edit in predicted.edits:
            self.edits[edit.dataset.lower()].append(edit)
        self.edited = {name for name, now in self.new.items() if _differs(self.old.get(name), now)}
        self.findings: dict[str, Finding] = {}
        self._keys: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
        for check in (one.check for one in after.definitions):
            if check and check.table and check.unique:
                self._keys[check.table.name.lower()].append(check.unique)

    def inputs(self, table: str) -> list[str]:
        return [n.name.lower() for n in self.new[table].inputs if n.name.lower() != table]

    def upstream_first(self, tables: Iterable[str]) -> list[str]:
        """List these tables and their ancestors."""
        found, entered = [], set()
        waiting = [(table, False) for table in sorted(tables, reverse=True)]
        while waiting:
            table, is_ready = waiting.pop()
            if is_ready:
                found.append(table)
            elif table not in entered and table in self.new:
                entered.add(table)
                waiting += [(table, True), *((source, False) for source in self.inputs(table))]
        return found

    def keys(self, table: str) -> list[tuple[str, ...]]:
        """List the columns that the project says are unique."""
        key = self.new[table].config.get("unique_key") or []
        declared = tuple(map(str, key)) if isinstance(key, list) else (str(key),)
        return [*filter(None, [declared]), *self._keys[table]]

    def is_cleared(self, table: str) -> bool:
        """Tell whether the prediction holds that the edits cannot affect a table."""
        asset = self.predicted.get(table)
        return asset.outcome is Outcome.UNAFFECTED if asset else table not in self.edits

    def is_equal(self, table: str) -> bool:
        """Tell whether a table is the same in both versions, by execution or else by the rules."""
        found = self.findings.get(table)
        if found and found.outcome:
            return found.outcome is Outcome.UNAFFECTED
        return self.is_cleared(table)

    def walk(self, judge: Callable[[str], Finding | None]) -> None:
        """Judge what the edits may reach, upstream first, for as long as something differs."""
        self.findings = {}
        for table in self.upstream_first(self.new):
            if found := self._inferred(table) or (self._is_due(table) and judge(table)):
                self.findings[table] = found

    def _is_due(self, table: str) -> bool:
        is_reached = not all(map(self.is_equal, self.inputs(table)))
        return is_reached or table in self.edited or not self.is_cleared(table)

    def _inferred(self, table: str) -> Finding | None:
        """Find what follows without running a table."""
        inputs = {source: self.findings.get(source) for source in self.inputs(table)}
        for source, found in inputs.items():
            if found and found.outcome is Outcome.FAILS:
                return Finding(Outcome.FAILS, f"reads {self.new[source].target.name}, which fails")
        if broken := self._broken_rule(table):
            return Finding(Outcome.FAILS, broken)
        is_own = table in self.edited or table in self.edits
        if is_own or self.is_cleared(table) or not any(inputs.values()):
            return None
        template = self.new[table].template
        if all(map(self.is_equal, inputs)) and not (template and template.doubt):
            return Finding(Outcome.UNAFFECTED, "all that it reads is the same")
        return None

    def _broken_rule(self, table: str) -> str | None:
        """Find a predicted failure that running the table's query cannot disprove."""
        found = self.new[table]
        has_rules = found.build.contract or found.build.on_schema_change or found.build.needs
        if found.kind is not DatasetKind.TABLE or not (found.error or has_rules):
            return None
        return next((e.what for e in self.edits.get(table, ()) if e.kind is EditKind.BROKEN), None)


def _differs(old: Definition | None, new: Definition) -> bool:
    def essence(one: Definition) -> object:
        content = one.sql or one.checksum
        return content, one.branches, one.build.settings, one.build.contract, one.error, one.inputs

    return old is None or essence(old) != essence(new)


def judged(difference: Difference, is_reached: Callable[[str], bool]) -> Finding:
    """Judge a comparison. A column that was set aside proves nothing, if the edits reach it."""
    aside = difference.set_aside
    varies = f"{format_list(aside)} {'vary' if aside[1:] else 'varies'} by itself" if aside else ""
    varies = varies.replace("vary by itself", "vary by themselves")
    if said := describe(difference):
        return Finding(Outcome.CHANGES, "; ".join(filter(None, [said, varies])), None, difference)
    if any(map(is_reached, aside)):
        why = f"the edits reach a column that cannot be compared: {varies}"
        return Finding(None, why, None, difference)
    why = f"has the same {counted(difference.rows_after, 'row')}"
    return Finding(Outcome.UNAFFECTED, "; ".join(filter(None, [why, varies])), None, difference)


def describe(difference: Difference) -> str:
    """Say how a table differs. The text is empty if it does not."""
    return "; ".join(filter(None, [describe_columns(difference), describe_rows(difference)]))


def describe_columns(found: Difference) -> str:
    retyped = [f"{name} from {old} to {new}" for name, (old, new) in found.retyped_columns.items()]
    groups = {"loses": found.dropped_columns, "gains": found.added_columns, "retypes": retyped}
    return "; ".join(f"{verb} {format_list(names)}" for verb, names in groups.items() if names)


def describe_rows(found: Difference) -> str:
    columns = [f"{name} ({n:,})" if n else name for name, n in found.changed_columns.items()]
    where = f"; differs in {format_list(columns)}" if columns else ""
    if found.added is None:
        rows = f"{counted(found.rows_after, 'row')}, from {found.rows_before:,}"
        return f"has {rows}, and too many differ to count{where}"
    counts = {"added": found.added, "lost": found.lost, "changed": found.changed}
    said = ", ".join(f"{count:,} {how}" for how, count in counts.items() if count)
    return said and f"of {counted(found.rows_before, 'row')}, {said}{where}"
