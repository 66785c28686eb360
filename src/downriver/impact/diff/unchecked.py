"""What could not be parsed or read, and whether it stands in the way of a change."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from downriver.impact.checking.results import Certainty, Mistake
from downriver.impact.diff.scripts import CanonicalScript
from downriver.impact.diff.table_effects import Inputs, TableEffect
from downriver.model.changes import EditKind, Outcome, Unchecked
from downriver.model.definitions import Definition, Definitions, SqlFile
from downriver.model.gaps import Gap, file_of
from downriver.model.names import mentions
from downriver.model.reports import Problem
from downriver.sql.dialects import GENERIC, require_dialect
from downriver.sql.syntax import SyntaxFault, first_fault, placed_in
from downriver.sql.text.splitting import script_tokens
from downriver.sql.text.tokens import without_comments

NOT_FOLLOWED = "differs, but is not followed"
NOT_SQL = (".py", ".yaml", ".yml")
BY_HAND = "Check it by hand."
OR_VERIFY = "Check it by hand, or run it with --verify."
GIVE_DIALECT = "If the SQL is valid, give --dialect."
PLACEHOLDER = re.compile(r"\{\{.*?\}\}", re.DOTALL)
CALL_WITH_NO_ARGUMENTS = re.compile(r"\{\{[^{}()]*\(\s*\)[^{}()]*\}\}")
TAKES_EVERY_COLUMN = re.compile(r"(?:\bselect|\bdistinct|[,.])\s*\*", re.IGNORECASE)
IS_TEMPLATE = re.compile(r"\{[{%#]|^\s*model\s*\(", re.IGNORECASE | re.MULTILINE)


def unparsed(error: Problem, verb: str = "parsed") -> str:
    return f"cannot be {verb} ({error.where}: {error.reason})"


def new_errors_in_files(
    old: Definitions, new: Definitions, dialect: str
) -> Iterator[tuple[str, Problem]]:
    """Find each file that is new or parsed before, and does not now."""
    for place, file in sorted(new.files.items()):
        was = old.files.get(place)
        is_edited = was is None or (was.text, was.error) != (file.text, file.error)
        error = _error_in(place, file, dialect) if is_edited else None
        if error and not (was and _error_in(place, was, dialect)):
            yield place, error


def new_error_in_sql(old: Definition | None, new: Definition) -> Problem | None:
    """Find why a table's SQL, or a branch of it, no longer compiles or parses."""
    if new.error and not (old and old.error and old.error.reason == new.error.reason):
        return new.error
    if old and old.sql and not new.sql and new.source is not None and not new.source.strip():
        return Problem(new.where, "it is empty")
    dialect = require_dialect(new.dialect)
    was = {"": old.sql, **old.branches} if old else {}
    # A new branch may join conditions that never hold together.
    now = {"": new.sql} | {branch: sql for branch, sql in new.branches.items() if branch in was}
    for branch, sql in now.items():
        fault = first_fault(sql, dialect) if sql and sql != was.get(branch) else None
        if sql and fault and not first_fault(was.get(branch) or "", dialect):
            if new.source is None:
                return Problem(new.where, fault.reason)
            return _placed(file_of(new.where), placed_in(new.source, sql, fault))
    return None


def placed(mistake: Mistake, definition: Definition) -> Mistake:
    """Give a mistake its line in the user's own file, or none if that is not known."""
    sql, source = definition.sql, definition.source
    if not (mistake.line and sql and source):
        return dataclasses.replace(mistake, line=None)
    text = "".join(sql.split("\n")[mistake.line - 1 : mistake.line])
    start = SyntaxFault(mistake.line, len(text) - len(text.lstrip()) + 1, "")
    return dataclasses.replace(mistake, line=placed_in(source, sql, start).line)


def in_table(
    old: Definition | None,
    new: Definition,
    script: CanonicalScript,
    inputs: Inputs,
    *,
    is_edited: bool,
) -> list[Unchecked]:
    """List what was not read of a table that is edited, or whose inputs are affected."""
    gaps = list(new.gaps)
    if script.unread:
        remedy = None if new.dialect else GIVE_DIALECT
        gaps.append(Gap(new.where, f"was compared word by word: {script.unread}", remedy))
    elif not new.sql and not gaps and mentions(new.source or "", inputs.gone):
        gaps.append(Gap(new.where, "is not SQL, and mentions a column that is gone"))
    if not gaps:
        return []
    # A Python model is judged by the names that its code mentions.
    is_edited &= not _is_python(new)
    if is_edited and not (script.unread and _is_unread_sql_edited(old, new, script)):
        is_edited = bool(new.gaps) and _is_unread_part_edited(old, new, inputs)
    blocking = is_edited or _may_use(inputs, new, script)
    about = {"reads": new.inputs, "writes": (new.target,)}
    return [replace(_listed(gap, new, blocking=blocking), **about) for gap in gaps]


def words_removed(old: Definition | None, new: Definition) -> set[str]:
    """Find the names that a Python model no longer mentions. Any may have been a column."""
    if old is None or not _is_python(new):
        return set()
    was, now = (set(re.findall(r"\w+", (one.source or "").lower())) for one in (old, new))
    return was - now


def in_use(new: Definition, script: CanonicalScript, inputs: Inputs) -> Iterator[Unchecked]:
    """List the columns that a table names, and that code which was not read may no longer make."""
    named = script.uses.named
    traced = {column for _, column in named}
    for source, effect in inputs.effects.items():
        name = inputs.name(source)
        reasons = [
            f"names {column}, which the code of {name} no longer mentions"
            for column in sorted(effect.words_removed)
            if (source, column) in named
        ]
        # Where a table's columns were not read, a name may not be traced to it.
        reasons += [
            f"names {column}, which is gone from what {name} reads"
            for column in sorted(effect.may_lack)
            if (source, column) in named
            or (column not in traced and mentions(script.code, [column]))
        ]
        for reason in reasons:
            yield _listed(Gap(new.where, reason, writes=(new.target,)), new, blocking=True)


def in_mistakes(new: Definition, mistakes: Iterable[Mistake]) -> Iterator[Unchecked]:
    """List what looks like a mistake, or rests on something unknown."""
    for mistake in mistakes:
        # What is unknown of a placeholder is already among the definition's gaps.
        is_unknown = mistake.certainty is Certainty.UNKNOWN and "{" not in mistake.what
        if is_unknown or mistake.certainty is Certainty.SUSPECT:
            gap = Gap(new.where, str(mistake), writes=(new.target,))
            yield _listed(gap, new, blocking=mistake.certainty is Certainty.SUSPECT)


def in_files(
    old: Definitions, new: Definitions, effects: Mapping[str, TableEffect], listed: Collection[str]
) -> Iterator[Unchecked]:
    """List the unread files that are edited or mention what changes, but for those `listed`."""
    for place in sorted(dict(old.other_files.items() ^ new.other_files.items())):
        if place not in listed:
            yield _listed(Gap(place, NOT_FOLLOWED), blocking=place in new.other_files)
    for place, file in sorted(new.files.items()):
        if file.error and place not in listed and file.tables.isdisjoint(listed):
            was = old.files.get(place)
            is_edited = was is None or _words(was.text) != _words(file.text)
            read = [e for t, e in effects.items() if _may_read(file, t, e)]
            if is_edited or read:
                blocking = is_edited or any(_may_miss(effect, file.text) for effect in read)
                yield _listed(Gap(file.error.where, file.error.reason), blocking=blocking)
    if not new.files:
        for problem in (problem for problem in new.problems if problem not in old.problems):
            yield _listed(Gap(problem.where, problem.reason), blocking=True)


def _is_python(definition: Definition) -> bool:
    return bool(definition.source) and file_of(definition.where).endswith(".py")


def _words(sql: str, dialect: str = GENERIC) -> list[str]:
    return [token.word or token.text for token in without_comments(script_tokens(sql, dialect)[0])]


def _listed(gap: Gap, made: Definition | None = None, *, blocking: bool) -> Unchecked:
    # Only dbt's run results and a scratch run show that SQL runs.
    can_be_run = made and (made.key or (made.dialect == "duckdb" and made.sql and not made.gaps))
    remedy = gap.remedy or (OR_VERIFY if can_be_run else BY_HAND)
    return Unchecked.of(replace(gap, remedy=remedy), blocking=blocking)


def _error_in(place: str, file: SqlFile, dialect: str) -> Problem | None:
    if place.endswith(NOT_SQL) or IS_TEMPLATE.search(file.text):
        return file.error
    fault = first_fault(file.text, dialect)
    return _placed(place, fault) if fault else file.error


def _placed(file: str, fault: SyntaxFault) -> Problem:
    return Problem(f"{file}:{fault.line}:{fault.column}", fault.reason)


def _is_unread_sql_edited(old: Definition | None, new: Definition, script: CanonicalScript) -> bool:
    """Tell whether what was not read is edited. In a routine, so is code that may build it."""
    if old is None or not new.context.code or old.context.code != new.context.code:
        return True
    was = " ".join(_words(old.sql or "", require_dialect(old.dialect)))
    return not all(f" {code} ;" in f" {was} ;" for code in script.unread_code)


def _is_unread_part_edited(old: Definition | None, new: Definition, inputs: Inputs) -> bool:
    """Tell whether a template's unrendered calls are edited, other than to follow a rename."""
    if old is None or not new.sql or old.sql == new.sql or old.checksum != new.checksum:
        return True
    edits = (edit for _, edit, _ in inputs.used(None) if edit.kind is EditKind.RENAMED)
    renames = {e.column: e.change.to for e in edits if e.change and e.column}
    was, now = _calls(old), _calls(new)
    followed = {tuple(renames.get(word) or word for word in call) for call in was}
    return not now or not now <= was | followed


def _calls(definition: Definition) -> set[tuple[str, ...]]:
    calls = PLACEHOLDER.findall("\n".join([definition.sql or "", *definition.branches.values()]))
    return {tuple(re.findall(r"\w+|[^\s'\"]", call.lower())) for call in calls}


def _may_use(inputs: Inputs, definition: Definition, script: CanonicalScript) -> bool:
    """Tell whether the unread part of a table may use a column that is gone."""
    text, gone = script.code or definition.source or "", inputs.gone | inputs.may_lack
    if not gone or not text:
        return bool(gone)
    if script.unread:
        text = (
            " ".join([*script.unread_code, *definition.context.code])
            if definition.context.code
            else text
        )
        return mentions(text, gone) or TAKES_EVERY_COLUMN.search(text) is not None
    # An input that only the unread part reads may give its columns to any of the rest.
    losing = {source for source, e in inputs.effects.items() if e.gone or e.may_lack}
    is_all_seen = script.uses.tables >= losing
    unread = " ".join(PLACEHOLDER.findall(text)) if is_all_seen else text
    return mentions(unread, gone) or CALL_WITH_NO_ARGUMENTS.search(text) is not None


def _may_read(file: SqlFile, table: str, effect: TableEffect) -> bool:
    name = table.removesuffix("()").rpartition(".")[2]
    is_named = mentions(file.text, [name])
    return is_named and effect.outcome is not Outcome.UNAFFECTED


def _may_miss(effect: TableEffect, text: str) -> bool:
    takes_all = TAKES_EVERY_COLUMN.search(text)
    return bool(effect.failures or (effect.gone and takes_all) or mentions(text, effect.gone))
