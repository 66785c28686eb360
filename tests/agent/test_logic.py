"""A watched job's code: what is kept of it, and what counts as a change."""

from pathlib import Path

import pytest

from downriver.sources.watch.python import program_of, without_values
from tests.anomalies.nights import QUIET, nights

LOAD = "insert into b select x from a where n > 100"
TIDY = "delete from b where x is null"
CODE = "# etl.py\nrun(load)"


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ('"""Why."""\nx  =  f( 1,"hunter2", None )  # note', "x = f(..., ..., None)"),
        ("url = f'db://me:hunter2@{host}'", "url = ..."),
        ("VIPS = [('ann', -1), ('bo', 2)]; PAY = {'ann': 9}", "VIPS = ...\nPAY = ..."),
        ("df['net'] = df[['a', 'b c']].sum() * 1.2", "df['net'] = df[['a', 'b c']].sum() * ..."),
        ("pay['ann@example.com']", "pay[...]"),
    ],
)
def test_code_is_kept_without_its_values(source, kept):
    assert without_values(source) == kept


def test_code_that_cannot_be_read_is_a_gap():
    Path("new.py").write_text("def f(:")
    Path("etl.py").write_bytes("# coding: latin-1\r\ndf['prix'] = 'é'\r\n".encode("latin-1"))
    program, gaps = program_of(["gone.py", "new.py", "etl.py"], [], keeps_columns=False)
    assert program.modules == ["# etl.py\ndf[...] = ..."]
    assert gaps == ["changes to new.py are not seen: Downriver's Python cannot parse it"]


def history(*latest):
    """Quiet nights, and then one for each list of parts."""
    events = nights(*[{}] * (QUIET + len(latest)))
    endings = [event for event in events if event["eventType"] == "COMPLETE"]
    for ending, (code, *queries) in zip(
        endings, [[CODE, LOAD, TIDY]] * QUIET + [*latest], strict=True
    ):
        program = {"modules": [code], "statements": [{"query": query} for query in queries]}
        ending["job"]["facets"] = {"downriver_program": program}
    return events


def test_a_run_that_comes_to_fewer_statements_has_the_same_logic(catalog):
    catalog.ingest(history([CODE, LOAD.replace("100", "7")], [CODE, TIDY, LOAD]))
    assert catalog.incidents() == []


def test_an_edited_module_is_shown_as_a_diff(catalog):
    catalog.ingest(history([CODE.replace("load", "dump"), LOAD, TIDY]))
    (incident,) = catalog.incidents(status="open")
    assert incident.anomalies[0].kind == "logic_change"
    assert incident.anomalies[0].diff.endswith("-run(load)\n+run(dump)")


@pytest.mark.parametrize(("code", "status"), [(CODE, "resolved"), (f"{CODE}\nleak()", "open")])
def test_released_sql_covers_only_itself(catalog, code, status):
    released = LOAD.replace("select x", "select -x")
    Path("b.sql").write_text(released)
    catalog.accept_release("b.sql")
    catalog.ingest(history([code, released, TIDY]))
    assert [incident.status for incident in catalog.incidents()] == [status]
