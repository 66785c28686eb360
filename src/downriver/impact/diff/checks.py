"""Decide a dbt test where that needs no data: by its fixtures, or by a column's literal values."""

from collections.abc import Mapping
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.impact.checking.projects import ProjectChecker
from downriver.impact.diff.effects import UNAFFECTED, Effect
from downriver.impact.diff.pipeline import Version
from downriver.impact.diff.unit_tests import passes
from downriver.impact.diff.views import Views
from downriver.model.builds import Check
from downriver.model.changes import Outcome
from downriver.model.definitions import Definition
from downriver.model.lineage import DatasetKind


def verdict(table: str, views: Views, checker: ProjectChecker) -> str | bool:
    """Say why a test must fail. Otherwise, tell whether it is shown to pass."""
    check = views.new.definitions[table].check
    model = check and check.table and views.new.definitions.get(check.table.name.lower())
    if not (check and model):
        return False
    if check.unit_test:
        now, is_exact = _unit_test(table, views.new, checker, old=False)
        if now is not False:
            return bool(now and is_exact)
        # If the old version fails here too, it is this run that differs from dbt's.
        was, _ = _unit_test(table, views.old, checker, old=True)
        is_sure = was or (is_exact and was is None)
        return "gives other rows than it expects" if is_sure else False
    earlier = views.old.definitions.get(model.target.name.lower())
    # One that was as hopeless before, and passed, has no rows to find.
    is_old = table in views.old.definitions and earlier and refusal(check, earlier)
    return (not is_old and refusal(check, model)) or False


def skipped(version: Version, effects: Mapping[str, Effect]) -> dict[str, Effect]:
    """Find what `dbt build` would leave as it is, only because a test above it fails."""
    found: dict[str, Effect] = {}
    for name, effect in effects.items():
        test = version.definitions.get(name)
        if not (test and test.check and effect.failures):
            continue
        if test.key and test.key.startswith("unit_test.") and test.check.table:
            behind = version.with_descendants([test.check.table.name.lower()])
        else:
            below = [version.with_descendants([t]) for t in version.inputs[name]] or [set()]
            behind = set.intersection(*below) - set(version.inputs[name])
        why = f"is skipped by `dbt build`, since {test.target.name} fails"
        for table in sorted(behind - found.keys()):
            is_spared = effects.get(table, UNAFFECTED).outcome is Outcome.UNAFFECTED
            if is_spared and version.definitions[table].kind is DatasetKind.TABLE:
                found[table] = Effect(Outcome.MAY_CHANGE, why, name, is_doubtful=True)
    return found


def _unit_test(
    table: str, version: Version, checker: ProjectChecker, *, old: bool
) -> tuple[bool | None, bool]:
    """Run one version of a unit test. Also tell whether its inputs' types were all known."""
    check = version.definitions[table].check if table in version.definitions else None
    model = check and check.table and version.definitions.get(check.table.name.lower())
    if not (check and check.unit_test and model and model.sql and model.dialect == "duckdb"):
        return None, False
    test, template = check.unit_test, model.template
    if test.is_incremental or (template and (template.introspects or template.reads_clock)):
        return None, False
    schemas = {name: checker.schema(name.name.lower(), old=old) for name in test.given}
    types = {name: schema.exact_types for name, schema in schemas.items()}
    is_exact = all(s.is_complete and all(s.exact_types.values()) for s in schemas.values())
    return passes(test, model.query, types), is_exact


def refusal(check: Check, model: Definition) -> str | None:
    """Say why no row of a table could pass a test."""
    values = _outputs(model, check.column) if check.column else None
    if not values or model.build.hooks:
        return None
    if check.allowed is None:
        return f"finds {check.column} always NULL" if values == {None} else None
    is_refused = None not in values and check.allowed.isdisjoint(values)
    return f"accepts none of the values that {check.column} can have" if is_refused else None


def _outputs(model: Definition, column: str) -> set[str | None] | None:
    """Find all the values that a column can have, if they are written out. NULL is None."""
    with suppress(SqlglotError, RecursionError):
        query = sqlglot.parse_one(model.query, model.dialect)
        ctes = {cte.alias.lower(): cte.this for cte in query.find_all(exp.CTE)}
        while isinstance(query, exp.Select):
            named = [one for one in query.selects if one.alias_or_name.lower() == column]
            value = named[0].unalias() if named else None
            source = query.args.get("from_")
            if value and not isinstance(value, exp.Column):
                return _literals(value)
            is_passed_on = value or any(
                s.is_star and not s.find(exp.Identifier) for s in query.selects
            )
            if (
                not is_passed_on
                or not source
                or source.this.args.get("db")
                or query.args.get("joins")
            ):
                return None
            column = value.name.lower() if value else column
            query = ctes.pop(source.name.lower(), exp.null())
    return None


def _literals(value: exp.Expr) -> set[str | None] | None:
    if isinstance(value, exp.Cast) and isinstance(value.this, exp.Null):
        value = value.this
    if isinstance(value, exp.Null) or value.is_string:
        return {value.name if value.is_string else None}
    if not isinstance(value, exp.Case):
        return None
    results = [one.args["true"] for one in value.args["ifs"]]
    parts = [_literals(one) for one in (*results, value.args.get("default") or exp.null())]
    return None if None in parts else {one for part in parts for one in part or ()}
