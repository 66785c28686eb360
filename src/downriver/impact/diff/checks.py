"""Decide a dbt test where that needs no data: by its fixtures, or by a column's literal values."""

from collections.abc import Mapping
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from downriver.impact.checking.projects import ProjectChecker
from downriver.impact.diff.table_effects import UNAFFECTED, TableEffect
from downriver.impact.diff.unit_tests import passes
from downriver.impact.diff.version import Version
from downriver.impact.diff.views import Views
from downriver.model.builds import Check
from downriver.model.changes import Outcome
from downriver.model.definitions import Definition
from downriver.model.lineage import DatasetKind

ANY = object()


def verdict(table: str, views: Views, checker: ProjectChecker) -> str | bool:
    """Say why a test must fail. Otherwise, tell whether it is shown to pass."""
    check, model = _subject(table, views.new)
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


def skipped(version: Version, effects: Mapping[str, TableEffect]) -> dict[str, TableEffect]:
    """Find what `dbt build` would leave as it is, only because a test above it fails."""
    found: dict[str, TableEffect] = {}
    for name, effect in effects.items():
        test = version.definitions.get(name)
        if not (test and test.check and effect.failures):
            continue
        if test.resource_type == "unit_test" and test.check.table:
            behind = version.with_descendants([test.check.table.name.lower()])
        else:
            below = [version.with_descendants([t]) for t in version.inputs[name]] or [set()]
            behind = set.intersection(*below) - set(version.inputs[name])
        why = f"is skipped by `dbt build`, since {test.target.name} fails"
        for table in sorted(behind - found.keys()):
            is_spared = effects.get(table, UNAFFECTED).outcome is Outcome.UNAFFECTED
            if is_spared and version.definitions[table].kind is DatasetKind.TABLE:
                found[table] = TableEffect(Outcome.MAY_CHANGE, why, name, is_doubtful=True)
    return found


def _unit_test(
    table: str, version: Version, checker: ProjectChecker, *, old: bool
) -> tuple[bool | None, bool]:
    """Run one version of a unit test. Also tell whether its inputs' types were all known."""
    check, model = _subject(table, version)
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
    values = _values(model, check.column)
    if ANY in values or model.build.hooks:
        return None
    if check.allowed is None:
        return f"finds {check.column} always NULL" if values == {None} else None
    is_refused = None not in values and check.allowed.isdisjoint(values)
    return f"accepts none of the values that {check.column} can have" if is_refused else None


def suspicion(table: str, views: Views) -> str | None:
    """Find a value that a model newly spells out, and a test refuses if it ever occurs."""

    def refused(version: Version) -> set[object]:
        check, model = _subject(table, version)
        if not (check and model and check.allowed):
            return set()
        return _values(model, check.column) - {ANY, None, *check.allowed}

    check, model = _subject(table, views.new)
    if (
        check
        and model
        and table in views.old.definitions
        and refused(views.new) - refused(views.old)
    ):
        return f"{model.target.name}.{check.column} has a new value, which its test does not accept"
    return None


def _subject(table: str, version: Version) -> tuple[Check | None, Definition | None]:
    """Find a test's assertion, and the model that it is about."""
    check = version.definitions[table].check if table in version.definitions else None
    name = check.table.name.lower() if check and check.table else ""
    return check, version.definitions.get(name)


def _values(model: Definition, column: str | None) -> set[object]:
    """Find the strings that a column can hold, with None for NULL and `ANY` for whatever else."""
    with suppress(SqlglotError, RecursionError):
        if column and model.sql:
            query = sqlglot.parse_one(model.query, model.dialect)
            return _output(
                query, column, {c.alias.lower(): c.this for c in query.find_all(exp.CTE)}
            )
    return {ANY}


def _output(query: exp.Expr | None, column: str, ctes: dict[str, exp.Expr]) -> set[object]:
    """Follow a column back through the CTEs that pass it on. Each is entered once."""
    # An empty table, as from `WHERE false`, passes any test.
    if not isinstance(query, exp.Select) or _is_made_empty(query):
        return {ANY}
    named = [one.unalias() for one in query.selects if one.alias_or_name.lower() == column]
    if named and not isinstance(named[0], exp.Column):
        return _literals(named[0])
    if not named and not any(s.is_star and not s.find(exp.Alias) for s in query.selects):
        return {ANY}
    clauses = filter(None, (query.args.get("from_"), *query.args.get("joins", ())))
    sources = [clause.this for clause in clauses]
    # An outer join may bring NULLs.
    found: set[object] = set() if len(sources) == 1 else {ANY}
    name, qualifier = (named[0].name, named[0].text("table")) if named else (column, "")
    for source in (s for s in sources if qualifier.lower() in ("", s.alias_or_name.lower())):
        cte = None if source.args.get("db") else ctes.pop(source.name.lower(), None)
        found |= _output(cte, name.lower(), ctes)
    return found or {ANY}


def _is_made_empty(query: exp.Select) -> bool:
    where, limit = query.args.get("where"), query.args.get("limit")
    is_constant = where is not None and where.find(exp.Column) is None
    return is_constant or (limit is not None and limit.expression == exp.Literal.number(0))


def _literals(value: exp.Expr) -> set[object]:
    if isinstance(value, exp.Cast) and isinstance(value.this, exp.Null):
        value = value.this
    if isinstance(value, exp.Case):
        results = [one.args["true"] for one in value.args["ifs"]]
        return set().union(*map(_literals, (*results, value.args.get("default") or exp.null())))
    return {value.name if value.is_string else None if isinstance(value, exp.Null) else ANY}
