"""Line up two compiles of a dbt project, so that only what was edited differs between them.

Compiled SQL also varies with the target, the clock and what the warehouse held. Where a node's
template is unchanged and reads no variable, those are the only causes that there can be.
"""

import re
from collections import Counter
from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from downriver.model.builds import INCREMENTAL, NOT_INCREMENTAL
from downriver.model.definitions import Compile, Definition, Definitions
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.sources.dbt.empty_schema import refilled
from downriver.sources.dbt.project import COMPILE, NOT_COMPILED
from downriver.sources.dbt.relocation import relocated

MOMENT = re.compile(
    r"(?<![\w.-])(?:19|20)\d\d-?\d\d-?\d\d(?P<time>[ T]?\d\d:?\d\d:?\d\d(?:\.\d+)?)?"
    r"(?:Z|[+-]\d\d:?\d\d)?(?![\w-])"
)
MAX_COMPILE_TIME = timedelta(hours=1)
MAX_ZONE_OFFSET = timedelta(hours=14)
DAY = timedelta(days=1)
RELOCATED = "The two were compiled for different targets, so each model's schema is ignored."
GUESSED = "is not compiled, so its variables were taken to have their defaults"
UNRENDERED = "the branch of is_incremental() that dbt did not compile cannot be rendered"
UNCOMPILED = Gap("", "it reads a variable, and is not compiled", COMPILE)
UNSURE = Gap(
    "",
    "it compiles differently, through a variable or through its target's tables",
    "compile both against the same tables, as with `--defer`",
)
HIDDEN = Gap(
    "",
    "it reads a variable in a hook, or in the branch of is_incremental() that was not compiled",
    "compare two project folders",
)
EMPTY = Gap(
    "",
    "its Jinja is edited, and was compiled before the tables that it looks at were built",
    "compile with `--defer`",
)


def line_up(old: Definitions, new: Definitions) -> tuple[Definitions, Definitions, list[str]]:
    """Take out what differs only by when and where each was compiled. Also gives notes."""
    if not (old.compile and old.compile.invocation and new.compile):
        return old, new, []
    then, compiled = old.compile, new.compile
    # What neither of two real compiles reached is a doubt about the old one, and so no edit.
    is_parsed_only = not any(one.sql for one in new.definitions if one.kind is DatasetKind.TABLE)
    excused = set() if is_parsed_only else {one.key for one in old.definitions if not one.sql}
    old, new = _completed(old, then, new, set()), _completed(new, compiled, old, excused)
    moved = relocated(new, old, compiled, then)
    was = {one.key: one for one in old.definitions}
    now = {one.key: one for one in moved.definitions}
    for key in now.keys() - was.keys():
        now[key] = _with_tables_built(now[key], None)
    for key in was.keys() & now.keys():
        is_hidden = _hides_variables(was[key], now[key])
        timeless = _at_the_old_time(now[key], was[key], compiled, then)
        was[key], now[key] = _on_one_branch(
            *_steady(was[key], _with_tables_built(timeless, was[key]))
        )
        if is_hidden:
            # It counts as edited only if the variables' files are at hand, and so show an edit.
            side = now if then.variables() and compiled.variables() else was
            side[key] = _with_doubt(side[key], _doubt_about(side[key]) or HIDDEN)
    doubts = [(one, key) for one in (was, now) for key in one if _is_of_variables(one[key])]
    if doubts and (variables := then.variables()) and variables == compiled.variables():
        for one, key in doubts:
            one[key] = _with_doubt(one[key], None)
    notes = [] if moved is new else [RELOCATED]
    old, new = (replace(v, definitions=tuple(d.values())) for v, d in ((old, was), (moved, now)))
    return old, new, notes


def _completed(
    version: Definitions, compiled: Compile, other: Definitions, excused: Set[str | None]
) -> Definitions:
    """Render what dbt did not compile, unless the other version has it from the same code."""
    borrowed = {(d.key, d.template.digest) for d in other.definitions if d.template and d.sql}

    def complete(one: Definition) -> Definition:
        if not (template := one.template):
            return one
        if any(gap.reason == NOT_COMPILED for gap in one.gaps):
            if (one.key, template.digest) in borrowed or not (made := compiled.render(one)).sql:
                return one
            guessed = (Gap(one.where, GUESSED, COMPILE),) * template.reads_variables
            made = replace(made, gaps=made.gaps + guessed)
            return made if one.key in excused else _doubted(made, UNCOMPILED)
        if one.sql and template.is_incremental and one.config.get("materialized") == "incremental":
            return _with_other_branch(one, compiled.render(one))
        return one

    return replace(version, definitions=tuple(map(complete, version.definitions)))


def _with_other_branch(compiled: Definition, rendered: Definition) -> Definition:
    """Give an incremental model the branch of `is_incremental()` that its compile did not take."""
    if not rendered.sql:
        return replace(compiled, gaps=(Gap(compiled.where, UNRENDERED),))
    if not (full := rendered.branches.get(INCREMENTAL)):
        return compiled
    words = Counter((compiled.sql or "").split())

    def distance(sql: str) -> int:
        others = Counter(sql.split())
        return (words - others).total() + (others - words).total()

    is_full = distance(full) < distance(rendered.sql)
    return replace(
        compiled, branches={NOT_INCREMENTAL: rendered.sql} if is_full else {INCREMENTAL: full}
    )


def _on_one_branch(old: Definition, new: Definition) -> tuple[Definition, Definition]:
    """Set like beside like, where only one compile found an incremental model's table."""

    def swapped(one: Definition, other: Definition) -> Definition:
        if NOT_INCREMENTAL not in one.branches or INCREMENTAL not in other.branches:
            return one
        return replace(
            one, sql=one.branches[NOT_INCREMENTAL], branches={INCREMENTAL: one.sql or ""}
        )

    return swapped(old, new), swapped(new, old)


def _with_tables_built(new: Definition, old: Definition | None) -> Definition:
    """Take a macro that found an empty schema to find the columns that it did before."""
    template, before = new.template, (old and old.sql) or ""
    if not (template and new.sql) or new.sql == before or new.gaps:
        return new
    is_same = not (old and old.template) or old.template.jinja == template.jinja
    if not (found := refilled(new.sql, before, template, new.dialect, is_same_jinja=is_same)):
        return new
    new = replace(new, sql=before if found.is_as_before else found.sql)
    return new if is_same else _with_doubt(new, EMPTY)


def _steady(old: Definition, new: Definition) -> tuple[Definition, Definition]:
    """Give both versions of a node the same SQL, unless what differs may be an edit."""
    template = new.template
    if None in (old.checksum, new.checksum):
        return replace(old, checksum=None), replace(new, checksum=None)
    if not template or not old.template or template.digest != old.template.digest:
        return old, new
    # What is not compiled lacks the inputs that its SQL names without `ref`.
    if not (old.sql and new.sql):
        inputs = max(old.inputs, new.inputs, key=len)
        if {*old.inputs, *new.inputs} == set(inputs):
            old, new = replace(old, inputs=inputs), replace(new, inputs=inputs)
    if old.inputs != new.inputs or (old.sql, old.branches) == (new.sql, new.branches):
        return old, new
    as_before = replace(new, sql=old.sql, branches=old.branches, gaps=old.gaps)
    if not _is_compiled(new):
        return old, _doubted(as_before, UNCOMPILED)
    if not _is_compiled(old):
        as_now = replace(old, sql=new.sql, branches=new.branches, gaps=new.gaps)
        return _doubted(as_now, UNCOMPILED), new
    if not template.reads_variables:
        varies = template.reads_clock or template.reads_target or template.is_incremental
        return old, as_before if varies or template.introspects else new
    if (NOT_INCREMENTAL in old.branches) != (NOT_INCREMENTAL in new.branches):
        was, now = ((one.sql, one.branches) for one in _on_one_branch(old, new))
        is_same = was == now or _differ_by_a_branch(old.sql or "", new.sql or "")
        return old, as_before if is_same else _doubted(as_before, UNSURE)
    if template.introspects or (template.reads_target and old.relation != new.relation):
        return old, _doubted(as_before, UNSURE)
    return old, new


def _is_compiled(definition: Definition) -> bool:
    if definition.check and definition.resource_type == "test":
        return definition.check.is_compiled
    return bool(definition.sql)


def _doubted(definition: Definition, why: Gap) -> Definition:
    """Mark a node whose code is as it was, if it reads a variable that may not be."""
    reads_variables = definition.template and definition.template.reads_variables
    return _with_doubt(definition, why) if reads_variables else definition


def _hides_variables(old: Definition, new: Definition) -> bool:
    """Tell whether a build runs SQL that reads a variable, and that a compile did not show."""
    template = new.template
    is_unseen = NOT_INCREMENTAL in (*old.branches, *new.branches)
    return bool(
        template
        and (template.hook_reads_variables or (template.branch_reads_variables and is_unseen))
    )


def _doubt_about(definition: Definition) -> Gap | None:
    return definition.template.doubt if definition.template else None


def _with_doubt(definition: Definition, why: Gap | None) -> Definition:
    template = definition.template
    return replace(definition, template=template and replace(template, doubt=why))


def _is_of_variables(definition: Definition) -> bool:
    """Tell whether a node is in doubt only because a variable may have been edited."""
    template = definition.template
    return bool(
        template and template.doubt in (UNCOMPILED, UNSURE, HIDDEN) and not template.reads_project
    )


def _differ_by_a_branch(one: str, other: str) -> bool:
    """Tell whether one text is the other with words added, as by `is_incremental()`."""
    shorter, longer = sorted((one.split(), other.split()), key=len)
    remaining = iter(longer)
    return all(word in remaining for word in shorter)


def _at_the_old_time(new: Definition, old: Definition, now: Compile, then: Compile) -> Definition:
    """Put back the old compile's id, and each date or time that has moved with the clock."""
    if not (new.sql and old.sql and now.time and then.time) or new.sql == old.sql:
        return new
    compiled, elapsed = now.time, now.time - then.time
    reads_clock = bool(new.template and new.template.reads_clock)
    earlier = {found[0]: _moment(found) for found in MOMENT.finditer(old.sql)}
    earlier = {text: moment for text, moment in earlier.items() if text not in new.sql}

    def as_it_was(found: re.Match[str]) -> str:
        text, moment = found[0], _moment(found)
        if moment is None or text in (old.sql or "") or text in (new.source or ""):
            return text
        slack = MAX_COMPILE_TIME if found["time"] else DAY
        # A variable may hold the time of the run, and then only its value shows that.
        if not reads_clock and abs(moment - compiled) > MAX_ZONE_OFFSET + slack:
            return text
        drifts = {abs(moment - was - elapsed): t for t, was in earlier.items() if was}
        return drifts[min(drifts)] if drifts and min(drifts) < slack else text

    def rewound(sql: str) -> str:
        if now.invocation and then.invocation:
            sql = sql.replace(now.invocation, then.invocation)
        return MOMENT.sub(as_it_was, sql)

    branches = {when: rewound(sql) for when, sql in new.branches.items()}
    return replace(new, sql=rewound(new.sql), branches=branches)


def _moment(found: re.Match[str]) -> datetime | None:
    digits = re.sub(r"\D", "", found[0])[: 14 if found["time"] else 8].ljust(14, "0")
    with suppress(ValueError):
        return datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    return None
