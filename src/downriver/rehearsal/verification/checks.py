"""Run a dbt data test or unit test in a scratch copy."""

from collections.abc import Mapping

from downriver.impact.diff.unit_tests import passes
from downriver.model.definitions import Definition
from downriver.model.formatting import counted
from downriver.rehearsal.sandbox import CannotRunError, RefusedError
from downriver.rehearsal.scratch import Scratch
from downriver.rehearsal.verification.builds import BrokenRuleError
from downriver.rehearsal.verification.project import kind_of

DEFAULTS = {"fail_calc": "count(*)", "error_if": "!= 0", "limit": "ALL"}
QUERY = "SELECT {fail_calc}, {fail_calc} {error_if} FROM (FROM (\n{sql}\n) LIMIT {limit})"


def run_test(
    scratch: Scratch, test: Definition, tables: Mapping[str, Definition]
) -> CannotRunError | None:
    """Give the error, if it does not pass: a `BrokenRuleError` if it runs and finds a fault."""
    try:
        if kind_of(test) == "unit_test":
            _run_unit_test(scratch, test, tables)
        else:
            _run_data_test(scratch, test)
    except CannotRunError as error:
        return error
    return None


def _run_data_test(scratch: Scratch, test: Definition) -> None:
    if test.gaps or not (test.sql and test.check and test.check.is_compiled):
        raise RefusedError("it has no compiled SQL")
    given = {name: test.config[name] for name in DEFAULTS if test.config.get(name) is not None}
    settings = DEFAULTS | given
    found = scratch.run(QUERY.format(sql=test.sql.rstrip("; \n"), **settings))
    if found and found[1]:
        # Any other calculation may give a value of the data.
        is_count = settings["fail_calc"] == DEFAULTS["fail_calc"]
        raise BrokenRuleError(f"finds {counted(found[0], 'bad row') if is_count else 'bad rows'}")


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
