"""Judge what routines do to the tables that they write, beyond each table's own statements."""

from collections.abc import Iterable, Iterator

from downriver.impact.diff.edits import any_row, reconfigured
from downriver.impact.diff.table_effects import UNAFFECTED, TableEffect
from downriver.impact.diff.version import Version
from downriver.model.changes import Edit, Outcome, Unchecked
from downriver.model.definitions import Definition
from downriver.model.lineage import grouped


def edits_around(old: Definition, new: Definition) -> Iterator[Edit]:
    """Compare the control flow, the variables and the calls that bear on a table's statements."""
    name, was, now = new.target.name, old.context, new.context
    if was.code and now.code and len(was.calls) != len(now.calls):
        often = "less" if len(now.calls) < len(was.calls) else "more"
        yield any_row(name, f"is written by a routine that is called {often} often")
    elif was.calls != now.calls:
        yield reconfigured(name, "is written by a routine that is called differently")
    if (was.code, was.places) != (now.code, now.places):
        yield reconfigured(name, "depends on control flow or variables that are edited")


def fail_together(
    version: Version, effects: dict[str, TableEffect], unchecked: Iterable[Unchecked]
) -> None:
    """Fail all that a routine writes if any of it fails, and doubt all if any may."""
    failing = [table for table, effect in effects.items() if effect.outcome is Outcome.FAILS]
    for table, cause, why in _spread(version, failing, "fails"):
        # Each effect must follow the one that it comes through.
        differences = effects.pop(table, UNAFFECTED).differences
        effects[table] = TableEffect(
            Outcome.FAILS, why, cause, differences, effects[cause].failures
        )
    suspects = {name.name.lower() for gap in unchecked if gap.blocking for name in gap.writes}
    risks = {t: e.may_fail or e.roots for t, e in effects.items() if e.may_fail or t in suspects}
    for table, cause, why in _spread(version, [*risks], "is not shown to run with these edits"):
        risks[table] = risks[cause]
        if effects.get(table, UNAFFECTED).outcome is Outcome.UNAFFECTED:
            effects.pop(table, None)
            effects[table] = TableEffect(Outcome.MAY_CHANGE, why, cause, may_fail=risks[cause])


def _spread(version: Version, tables: list[str], state: str) -> Iterator[tuple[str, str, str]]:
    """Give what shares a routine with these tables, and its readers, each with a cause and why."""
    made = version.definitions
    written = dict(grouped((r, table) for table in made for r in made[table].context.routines))
    reached = [table for table in tables if table in made]
    given, seen = set(reached), set(reached)
    for table in reached:
        cause = version.names[table].name
        is_news = table not in given or made[table].context.routines
        readers = version.readers.get(table, ()) if is_news else ()
        reasons = dict.fromkeys(readers, f"reads {cause}, which {state}")
        for routine in sorted(made[table].context.routines):
            why = f"belongs to {routine}, which {state}" + f" (see {cause})" * (cause != routine)
            reasons |= dict.fromkeys(written.pop(routine, ()), why)
        for other in (other for other in reasons if other not in seen):
            seen.add(other)
            reached.append(other)
            yield other, table, reasons[other]
