"""Run a dbt data test or unit test in a scratch copy."""

from collections.abc import Mapping

from downriver.impact.diff.unit_tests import passes
from downriver.model.builds import Check
from downriver.model.definitions import Definition
from downriver.model.formatting import counted
from downriver.model.names import quoted
from downriver.rehearsal.sandbox import CannotRunError, RefusedError
from downriver.rehearsal.scratch import Scratch
from downriver.rehearsal.verification.materialization import BrokenRuleError

DEFAULTS = {"fail_calc": "count(*)", "error_if": "!= 0", "limit": "ALL"}
QUERY = "SELECT {fail_calc}, {fail_calc} {error_if} FROM (FROM (\n{sql}\n) LIMIT {limit})"


def run_test(
    scratch: Scratch, test: Definition, tables: Mapping[str, Definition]
) -> CannotRunError | None:
    """Give the error, if it does not pass: a `BrokenRuleError` if it runs and finds a fault."""
    try:
        if test.resource_type == "unit_test":
            _run_unit_test(scratch, test, tables)
        else:
            _run_data_test(scratch, test)
    except CannotRunError as error:
        return error
    return None


def _run_data_test(scratch: Scratch, test: Definition) -> None:
    is_compiled = test.check and test.check.is_compiled and not test.gaps
    if not (sql := test.sql if is_compiled else test.check and _query_for(test.check, scratch)):
        raise RefusedError("it has no compiled SQL")
    given = {name: test.config[name] for name in DEFAULTS if test.config.get(name) is not None}
    settings = DEFAULTS | given
    found = scratch.run(QUERY.format(sql=sql.rstrip("; \n"), **settings))
    if found and found[1]:
        # Any other calculation may give a value of the data.
        is_count = settings["fail_calc"] == DEFAULTS["fail_calc"]
        raise BrokenRuleError(f"finds {counted(found[0], 'bad row') if is_count else 'bad rows'}")


def _query_for(check: Check, scratch: Scratch) -> str | None:
    """Write the query of a test of uniqueness, nulls or accepted values that is not compiled."""
    if not check.table or not (check.unique or check.column):
        return None
    table = scratch.name(check.table.name)
    if not check.column:
        key = ", ".join(check.unique)
        known = "" if check.unique[1:] else f"WHERE {key} IS NOT NULL"
        return f"SELECT {key} FROM {table} {known} GROUP BY {key} HAVING count(*) > 1"
    column = quoted(check.column)
    if check.allowed is None:
        return f"FROM {table} WHERE {column} IS NULL"
    allowed = ", ".join(quoted(value, quote="'") for value in sorted(check.allowed))
    return f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOT IN ({allowed})"


def _run_unit_test(scratch: Scratch, test: Definition, tables: Mapping[str, Definition]) -> None:
    """Run it on its fixtures, with the types that its model's inputs really have."""
    check = test.check
    model = tables.get(check.table.name.lower()) if check and check.table else None
    verdict, unit_test = None, check and check.unit_test
    if unit_test and model and not (model.gaps or test.error or unit_test.is_incremental):
        types = {table: scratch.columns(scratch.name(table.name)) for table in unit_test.given}
        varies = model.template and (model.template.introspects or model.template.reads_clock)
        verdict = None if varies else passes(unit_test, model.query, types)
    if verdict is None:
        raise RefusedError("only dbt can run it")
    if not verdict:
        raise BrokenRuleError("gets other rows than it expects")
