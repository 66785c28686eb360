"""Apply the rules that a build tool declares beside a query: keys, contracts and settings.

The verdicts are those of a build on the tables as they stand, without a full refresh.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from downriver.impact.checking.projects import ProjectChecker
from downriver.impact.checking.results import Certainty
from downriver.impact.checking.scripts import check
from downriver.impact.diff import checks
from downriver.impact.diff.canonical import CanonicalQuery
from downriver.impact.diff.contracts import (
    breaches,
    breaking_changes,
    is_same_type,
    lacks,
    lost_its_cast,
    type_of,
)
from downriver.impact.diff.edits import OF_SHAPE, any_row, broken, reconfigured
from downriver.impact.diff.introspection import is_blind
from downriver.impact.diff.table_effects import TAKING_AWAY, Inputs
from downriver.impact.diff.unchecked import words_removed
from downriver.impact.diff.version import Version
from downriver.impact.diff.views import Views, with_extra_columns
from downriver.model.builds import Check, OnSchemaChange
from downriver.model.changes import Change, ChangeKind, Edit, EditKind, Unchecked
from downriver.model.definitions import Definition
from downriver.model.formatting import format_list
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind, grouped
from downriver.sql.lineage.relations import STAR, Column
from downriver.sql.lineage.script import Names

OF_VALUES = (EditKind.EXPRESSION, EditKind.RETYPED)
READERS = {DatasetKind.CHECK: EditKind.CHECK, DatasetKind.METRIC: EditKind.CONFIGURATION}
CANNOT_BE_BUILT = "cannot be built"


@dataclass
class Applied:
    edits: list[Edit]
    table: CanonicalQuery
    """The columns that its readers find."""
    unchecked: list[Unchecked] = field(default_factory=list)


def is_edited(old: Definition, new: Definition) -> bool:
    """Tell whether a definition differs in something other than its SQL."""
    was, now = old.build, new.build
    is_doubted = bool(new.template and new.template.doubt)
    declared = (was.settings, was.layout, was.contract), (now.settings, now.layout, now.contract)
    return is_doubted or declared[0] != declared[1]


class Rules:
    """The declared rules of one table, whose query may have changed, or whose inputs may."""

    def __init__(self, table: str, views: Views, inputs: Inputs, checker: ProjectChecker) -> None:
        self._table, self._views, self._inputs, self._checker = table, views, inputs, checker
        self._old, self._new = views.old.definitions.get(table), views.new.definitions[table]
        self._name = self._new.target.name
        self._before = views.before[table].result if table in views.before else None

    def apply(self, after: CanonicalQuery, edits: list[Edit], *, are_own: bool) -> Applied:
        """Amend how a query's result differs: by its own edits alone, or by its inputs' too."""
        new, applied = self._new, Applied(list(edits), with_extra_columns(self._new, after))
        if not new.key:
            return applied
        if new.kind is not DatasetKind.TABLE:
            applied.edits = self._of_reader([*edits, *self._settings()], are_own=are_own)
            is_open = not any(edit.kind is EditKind.BROKEN for edit in applied.edits)
            if is_open and (why := checks.suspicion(self._table, self._views)):
                remedy = "Add the value to the test, or run it with --verify."
                applied.unchecked.append(self._unchecked(why, remedy, blocking=True))
            return applied
        # The statement around the query is not dbt's own, whose settings are compared below.
        applied.edits = [edit for edit in edits if edit.kind is not EditKind.CONFIGURATION]
        is_unlisted = is_blind(new, after) and new.template and new.template.has_open_columns
        if is_unlisted:
            self._keep_looked_up_columns(applied)
        applied.edits += [*self._settings(), *self._keys(applied.edits)]
        if not are_own:
            applied.edits += [*self._reads_beside_query(after), *self._hooks()]
            applied.unchecked += self._doubts(edits)
            self._meet_needs(applied)
            self._keep_contract(applied, replace(after, is_partial=applied.table.is_partial))
        if self._old and self._old.build.is_stored and self._before and not is_unlisted:
            self._add_to_stored(applied, self._before, after)
        return applied

    def _doubts(self, edits: Iterable[Edit]) -> Iterator[Unchecked]:
        config, build = self._new.config, self._new.build
        is_reloaded = config.get("materialized") == "seed" and not config.get("full_refresh")
        if is_reloaded and any(edit.kind in OF_SHAPE for edit in edits):
            reason = "its columns differ, so it cannot be loaded into its table as that stands"
            yield self._unchecked(reason, "Run `dbt seed --full-refresh`.")
        needed = {column for need in build.needs if need.is_certain for column in need.columns}
        needed.update(build.contract.types if build.contract else ())
        if lost := sorted(needed & words_removed(self._old, self._new)):
            reason = f"must have {format_list(lost)}, which its code no longer mentions"
            yield self._unchecked(reason, "Check that code.", blocking=True)

    def _of_reader(self, edits: list[Edit], *, are_own: bool) -> list[Edit]:
        """Sum up what differs in a test, a metric or an exposure, whose columns nothing reads."""
        is_check = self._new.kind is DatasetKind.CHECK
        faults = [edit for edit in edits if edit.kind is EditKind.BROKEN]
        if self._old is None and not is_check:
            return [Edit(self._name, EditKind.NEW_TABLE, None, "is new", None)]
        if not are_own:
            edits = [edit for edit in edits if edit.kind not in OF_SHAPE or edit.kind in OF_VALUES]
            match checks.verdict(self._table, self._views, self._checker):
                case str(why):
                    faults.append(broken(self._name, why))
                case True:
                    return faults
        if not any(edit.change or edit.column or self._old is None for edit in edits):
            return faults
        what = "is edited" if self._old else "is new"
        kind = EditKind.CHECK if is_check else EditKind.CONFIGURATION
        return [*faults, Edit(self._name, kind, None, what, Change(ChangeKind.LOGIC, self._name))]

    def _settings(self) -> Iterator[Edit]:
        if not self._old:
            return
        was, now = self._old.build, self._new.build
        if names := _differing(was.settings, now.settings):
            yield reconfigured(self._name, f"changes its {format_list(names)}")
        if self._new.template and (doubt := self._new.template.doubt):
            yield reconfigured(self._name, f"may differ: {doubt.reason} ({doubt.remedy})")
        stored = [name for name in _differing(was.layout, now.layout) if name not in names]
        if stored := stored + ["contract"] * (was.contract != now.contract):
            what = f"changes its {format_list(stored)}, which alters no row"
            yield Edit(self._name, EditKind.CONFIGURATION, None, what, None)

    def _keys(self, edits: Iterable[Edit]) -> list[Edit]:
        """Find a changed column, such as a key, that decides which rows a run keeps."""
        needs = [n for n in self._new.build.needs if n.decides_rows and n.table is None]
        return [
            reconfigured(self._name, f"has {edit.column} in {need.by}, so any row may differ")
            for edit in edits
            for need in needs
            if (edit.column and STAR in need.columns)
            or (edit.kind in OF_VALUES and edit.column in need.columns)
        ][:1]

    def _reads_beside_query(self, after: CanonicalQuery) -> list[Edit]:
        """Find a difference in an input that is read by a way that the SQL does not show."""
        needs = [need for need in self._new.build.needs if need.decides_rows and need.table]
        is_reached = is_blind(self._new, after) and bool(self._inputs.effects)
        is_reached = is_reached or any(
            not need.is_certain or edit.column in need.columns
            for source, edit, _ in self._inputs.used(None)
            for need in needs
            if need.table and need.table.name.lower() == source
        )
        return [any_row(self._name, "reads more than its SQL shows")] if is_reached else []

    def _keep_looked_up_columns(self, applied: Applied) -> None:
        """Take a macro to find the columns that it did before, where this compile found none."""
        template, before = self._new.template, self._before or CanonicalQuery()
        was = self._old.template if self._old else None
        written = frozenset[str]().union(*(one.words for one in (template, was) if one))
        kept = {name: column for name, column in before.columns.items() if name not in written}
        columns = {**kept, **applied.table.columns}
        applied.table = replace(applied.table, columns=columns, is_partial=True)
        if any(edit.column in kept for edit in applied.edits):
            applied.edits = [edit for edit in applied.edits if edit.column not in kept]
            what = "may differ: it was compiled before the tables that it looks at were built"
            applied.edits.append(reconfigured(self._name, what))

    def _hooks(self) -> Iterator[Edit]:
        """Check the SQL that runs after a table is built, against the columns that it will have."""
        new, checker = self._new, self._checker
        names = Names.of(new)
        if (sql := new.build.hooks.get("post-hook")) and not new.build.hooks_add_columns:
            was = self._old.build.hooks.get("post-hook") if self._old else None
            known = check(was or "", names, partial(checker.schema, old=True))
            for mistake in check(sql, names, checker.schema).since(known):
                if mistake.certainty is Certainty.CERTAIN and not mistake.function:
                    yield self._unbuildable(f"its post-hook {mistake.what}")

    def _meet_needs(self, applied: Applied) -> None:
        for need in self._new.build.needs:
            before, after, owner = self._before, applied.table, "its query"
            if need.table:
                owner = need.table.name
                before, after = self._views.was(owner.lower()), self._views.now(owner.lower())
            missing = {column for column in need.columns if lacks(after, column)}
            if need.is_certain:
                # The old version ran, so what it lacked too is something that is not known here.
                met = (n for n in self._old.build.needs if n.by == need.by) if self._old else ()
                missing -= {c for one in met for c in one.columns if before and lacks(before, c)}
            else:
                missing &= set(before.columns if before else ())
            what = f"{need.by} names {format_list(sorted(missing) or [''])}, which {owner} lacks"
            if missing and need.is_certain:
                applied.edits.append(self._unbuildable(what))
            elif missing and not any(edit.kind is EditKind.BROKEN for edit in applied.edits):
                applied.unchecked.append(self._unchecked(what, "Check that code.", blocking=True))

    def _keep_contract(self, applied: Applied, after: CanonicalQuery) -> None:
        old, new = self._old, self._new
        if new.build.contract:
            schema = self._checker.query_schema(self._table)
            faults, unsure = breaches(old, new, self._before, after, schema, applied.edits)
            # A view has no constraints.
            for column in new.build.contract.not_null if new.build.is_stored else ():
                if why := checks.refusal(Check(column=column), new):
                    faults.append(f"its contract's constraint {why}")
            applied.edits += map(self._unbuildable, faults)
            if unsure:
                what = f"the type of {format_list(unsure)} may not be what its contract says"
                is_likely = any(lost_its_cast(column, self._before, after) for column in unsure)
                applied.unchecked.append(self._unchecked(what, "Cast it.", blocking=is_likely))
        if old and (contract := old.build.contract) and (changes := breaking_changes(old, new)):
            what = f"its contract {format_list(changes)}, and other projects may rely on it"
            remedy = "Make the change in a new version of the model."
            # dbt's `state:modified` refuses this of a model with versions, and warns of another.
            gap = Unchecked(new.where, what, remedy, blocking=contract.is_versioned)
            applied.unchecked.append(gap)

    def _add_to_stored(
        self, applied: Applied, before: CanonicalQuery, after: CanonicalQuery
    ) -> None:
        """Follow a change of columns into a table that each run adds to."""
        rule, edits = self._new.build.on_schema_change, applied.edits
        dropped = {c for c in before.columns if lacks(after, c)}
        dropped |= {edit.column for edit in edits if edit.kind in TAKING_AWAY and edit.column}
        added = {c for c in after.columns if lacks(before, c)}
        added |= {edit.column for edit in edits if edit.kind is EditKind.ADDED and edit.column}
        added -= {STAR}
        faults = [f"loses {format_list(sorted(dropped))}"] if dropped else []
        if rule is OnSchemaChange.FAIL:
            faults += [f"gains {format_list(sorted(added))}"] if added else []
            faults += (f"changes the type of {column}" for column in self._retyped(edits))
        if faults and rule in (OnSchemaChange.FAIL, OnSchemaChange.IGNORE):
            what = f"its query {format_list(faults)}, and on_schema_change is {rule}"
            edits.append(broken(self._name, f"{CANNOT_BE_BUILT} without a full refresh: {what}"))
        elif rule is OnSchemaChange.IGNORE and added:
            self._set_columns(c for c in applied.table.columns if c not in added)
            applied.edits = [
                structs.replace(
                    edit, what=f"{edit.what}, but not to its table until a full refresh"
                )
                if edit.kind is EditKind.ADDED
                else edit
                for edit in edits
            ]
        elif rule is OnSchemaChange.APPEND and dropped:
            kept = {c: before.columns.get(c) or Column(c) for c in sorted(dropped)}
            applied.table = replace(applied.table, columns={**applied.table.columns, **kept})
            self._set_columns(applied.table.columns)
            applied.edits = [restated for edit in edits for restated in _left_empty(edit)]

    def _set_columns(self, names: Iterable[str]) -> None:
        if self._checker.schema(self._table).is_complete:
            self._checker.set_columns(self._table, list(names))

    def _retyped(self, edits: list[Edit]) -> Iterator[str]:
        for column in dict.fromkeys(e.column for e in edits if e.kind in OF_VALUES and e.column):
            was, now = (self._checker.query_schema(self._table, old=old) for old in (True, False))
            types = type_of(was, column), type_of(now, column)
            if is_same_type(*types, self._new.dialect) is False:
                yield column

    def _unbuildable(self, why: str) -> Edit:
        return broken(self._name, f"{CANNOT_BE_BUILT}: {why}")

    def _unchecked(self, reason: str, remedy: str, *, blocking: bool = False) -> Unchecked:
        """Describe a doubt that running this table would settle."""
        gap = Gap(self._new.where, reason, remedy, writes=(self._new.target,))
        return Unchecked.of(gap, blocking=blocking)


def removed_readers(old: Version, new: Version) -> Iterator[Edit]:
    for name, was in sorted(old.definitions.items()):
        if was.key and name not in new.definitions and was.kind in READERS:
            yield Edit(was.target.name, READERS[was.kind], None, "is removed", None)


def unseen_edits(old: Version, new: Version) -> Iterator[Unchecked]:
    """List the nodes of which the two manifests cannot show whether they are edited."""
    for one in new.definitions.values():
        if one.key and one.checksum is None:
            reason = "may be edited: dbt takes no checksum of a seed over 1 MB"
            yield Unchecked(one.where, reason, "Compare two project folders.")
    doubts = ((d.template and d.template.doubt, d.target.name) for d in old.definitions.values())
    for doubt, names in grouped((doubt, name) for doubt, name in doubts if doubt).items():
        reason = f"an edited variable is not seen in {format_list(names)}: {doubt.reason}"
        yield Unchecked(str(old.code.manifest), reason, doubt.remedy)


def is_reader_in(version: Version, name: str) -> bool:
    """Recognise a stored graph's name for one of a dbt project's tests, contracts or metrics."""
    tested = version.definitions.get(name.lower().rpartition(".")[0])
    if tested and tested.key and name.endswith(".tests"):
        return True
    package, _, rest = name.partition(".")
    keys = (one.key or "" for one in version.definitions.values())
    return ":" in rest and any(f".{package}." in key for key in keys)


def is_beyond_query(edit: Edit) -> bool:
    """Tell whether a failure comes of these rules, so that running the query cannot disprove it."""
    return edit.what.startswith(CANNOT_BE_BUILT)


def _left_empty(edit: Edit) -> Iterator[Edit]:
    """Restate the loss of a column for a table that keeps it."""
    name, column = edit.dataset, edit.column
    if edit.kind not in TAKING_AWAY:
        yield edit
        return
    what = f"no longer fills {column}: it is NULL in new rows, and goes with a full refresh"
    yield Edit(name, EditKind.EXPRESSION, column, what, Change(ChangeKind.LOGIC, name, column))
    if heir := edit.change and edit.change.to:
        yield Edit(name, EditKind.ADDED, heir, f"adds {heir}", None)


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(dict(old.items() ^ new.items()))
