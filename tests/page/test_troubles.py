"""The Incident and Job views, for every sort of trouble."""

from datetime import timedelta
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import downriver
from downriver.sources.executions import Execution, StatementReader
from tests.anomalies.nights import nights
from tests.page.browsing import (
    chart,
    check_accessibility,
    downloaded,
    downloaded_rows,
    open_incident,
    panel,
    search,
    show,
)
from tests.support.command import Command
from tests.support.events import dataset, day, event, run
from tests.support.serving import NOT_AWAITED

QUIET = [{}] * 20
MARKUP = '<img src="x" id="injected">'
# An error's quoted values are hashed, so this has none.
UNQUOTED_MARKUP = "<b class=injected>here</b>"


def ending_in(job, *last, **usual):
    return nights(*QUIET, *last, job=job, **{"reads": [f"{job}_in"], "writes": [job], **usual})


def stream():
    streaming = {"jobType": {"processingType": "STREAMING", "integration": "FLINK"}}
    yield event("enrich", ["clicks"], ["visits"], kind="START", run_id="r", **streaming)
    for beat in range(1, 127):
        rows = {"rowCount": 0 if beat > 120 else 1_000 + beat * 37 % 50}
        visits = dataset("visits", outputStatistics=rows)
        yield event("enrich", ["clicks"], [visits], day(0, 300 * beat), kind="RUNNING", run_id="r")


def logged():
    """Two statements a night, of which the second is edited at last."""
    reader = StatementReader("test", "postgres")
    for night in range(21):
        total = "avg" if night == 20 else "sum"
        script = ["DELETE FROM total", f"INSERT INTO total (n) SELECT {total}(x) FROM trades"]
        for place, sql in enumerate(script):
            execution = Execution(
                where="log",
                key=f"{night} {place}",
                sql=sql,
                namespace="postgres://db",
                ended=day(night) + timedelta(minutes=place),
                seconds=1 + 29 * place,
                connection=str(night),
                user="maintenance",
            )
            yield from (found.event for found in reader.read(execution))


def fill(store):
    with downriver.open(store) as catalog:
        catalog.ingest(ending_in("absent"))
        catalog.incidents(overdue=True)
        checks = {"job": "check", "reads": ["customers"], "writes": [], "after": 600}
        rates = [{"parameters": {MARKUP: [1]}}] * 20 + [{"parameters": {MARKUP: [9]}}]
        catalog.ingest(
            ending_in("broken", {"error": f"division by zero\n  at {UNQUOTED_MARKUP}"}),
            ending_in("reshape", {"columns": ["id text"]}, columns=["id integer", "rate decimal"]),
            ending_in("customers", {}),
            nights(*QUIET, {"nulls": {"email": 600}}, nulls={"email": 10}, **checks),
            nights(*rates, job="tuned", reads=["rates"], writes=["=prices"]),
            ending_in("long_ago", {"seconds": 900}, *[{}] * 70),
            run("newcomer", ["rates"], ["fresh"]),
            list(stream()),
            list(logged()),
            label=NOT_AWAITED,
        )


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    store = tmp_path_factory.mktemp("troubles") / "store.db"
    fill(store)
    return Command(store)


def test_each_card_says_what_is_wrong_and_the_gravest_lead(page):
    page.goto("/")
    for job, words in {
        "absent": "TimingDid not run",
        "broken": "FailureFailed: division by zero",
        "reshape": "lost rate",
        "customers": "Nullsemail: 60%, usually 1%",
        "enrich": "Rows written0, usually 3,100",
        "total": "LogicChanged: +1 -1 lines",
    }.items():
        expect(page.get_by_role("article", name=job)).to_contain_text(words)
    severities = page.get_by_role("article").locator(".badge").all_text_contents()
    assert severities == sorted(severities, key=["Critical", "High", "Medium", "Low"].index)
    assert len(set(severities)) > 1


def test_a_run_that_never_came(page):
    open_incident(page, "absent")

    expect(panel(page, "Root cause")).to_contain_text("Did not run, where it runs every")
    expect(chart(page, "Duration of 20 runs")).to_contain_text("Overdue")
    expect(panel(page, "Similarity by part")).to_have_count(0)


def test_a_failure_shows_its_whole_error(page):
    open_incident(page, "broken")

    expect(panel(page, "Error")).to_contain_text(f"at {UNQUOTED_MARKUP}")
    expect(panel(page, "Duration")).to_contain_text("Failed")


def test_changes_show_their_diffs_and_who_ran_them(page):
    open_incident(page, "reshape")
    expect(panel(page, "Change of schema")).to_contain_text("-rate decimal")
    open_incident(page, "total")
    expect(panel(page, "Change of logic")).to_contain_text("Run by maintenance")
    open_incident(page, "tuned")
    expect(panel(page, "Change of parameters")).to_contain_text(f"+{MARKUP}: 9")

    page.get_by_role("link", name="The job's runs").click()
    show(page, "Behaviour")
    expect(panel(page, "Parameters")).to_contain_text(["1 to 9"])
    svg = ElementTree.fromstring(downloaded(page, "Export Parameters as SVG"))
    assert {MARKUP, "20 times"} <= set(svg.itertext())
    expect(page.locator("#injected")).to_have_count(0)


def test_nulls_that_a_check_found_are_put_down_to_the_writer(page):
    open_incident(page, "customers")

    expect(panel(page, "Root cause")).to_contain_text("Found by check")
    expect(chart(page, "Nulls in customers.email of 21 runs, 1 anomalous")).to_contain_text("10%")


def test_a_stream_is_plotted_by_the_window(page):
    open_incident(page, "enrich")

    expect(chart(page, "Rows written")).to_be_visible()
    rows = downloaded_rows(page, "Export Rows written as CSV")
    assert len(rows) > 40
    assert {row[1] for row in rows if row[5] == "true"} == {"0"}


def test_an_old_incident_is_plotted_as_it_was_then(page):
    page.goto("/")
    show(page, "Resolved")
    page.get_by_role("article", name="long_ago").click()

    expect(chart(page, "Duration of 21 runs, 1 anomalous")).to_be_visible()
    page.get_by_role("link", name="The job's runs").click()
    expect(chart(page, "Duration of 60 runs, none anomalous")).to_be_visible()
    page.get_by_role("link", name="200 runs").click()
    expect(chart(page, "Duration of 91 runs, 1 anomalous")).to_be_visible()


def test_each_step_of_a_job_has_its_own_charts(page):
    open_incident(page, "total")
    page.get_by_role("link", name="The job's runs").click()
    expect(panel(page, "Duration")).to_contain_text("Last 1 s")

    show(page, "Steps")
    panel(page, "Statements").get_by_role("link", name="insert").click()
    expect(panel(page, "Duration")).to_contain_text("Last 30 s")
    check_accessibility(page)


def test_a_new_job_says_that_it_is_learning(page):
    page.goto("/")
    search(page, "newcomer", "newcomer")

    expect(page.get_by_text("Too little history yet to judge")).to_contain_text("Duration")
    show(page, "Behaviour")
    expect(page.get_by_role("heading", name="This job has shown no code")).to_be_visible()
