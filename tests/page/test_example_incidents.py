"""The Incident, Job and Bottlenecks views, on the example bank."""

import sqlite3
import struct
from contextlib import closing
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.page.browsing import (
    chart,
    check_accessibility,
    details,
    downloaded,
    downloaded_rows,
    faulty_step,
    node,
    open_incident,
    panel,
    search,
    show,
    tab,
)
from tests.support.command import Command

SCENARIOS, FEATURES = "risk.simulate_scenarios", "analytics.build_loan_features"
LOST_JOIN = "-  ON history.instrument_id = positions.instrument_id"


def test_an_incident_is_explained(bank):
    open_incident(bank, SCENARIOS)
    expect(faulty_step(bank)).to_contain_text(SCENARIOS)
    expect(panel(bank, "Change of logic")).to_contain_text(LOST_JOIN)
    expect(panel(bank, "Similarity by part")).to_contain_text("Volume")
    expect(chart(bank, "Rows written of 28 runs, 1 anomalous")).to_be_visible()
    check_accessibility(bank)

    *_, (_, seen, _, low, high, anomalous, _) = downloaded_rows(bank, "Export Rows written as CSV")
    assert (float(low) < float(high) < float(seen), anomalous) == (True, "true")
    svg = ElementTree.fromstring(downloaded(bank, "Export Rows written as SVG"))
    assert {"Rows written", "Expected", "100,000"} <= set(svg.itertext())
    png = downloaded(bank, "Export Rows written as PNG")
    assert struct.unpack(">I", png[16:20])[0] == 2 * int(svg.get("width"))

    show(bank, "Causes")
    expect(panel(bank, "Causes").get_by_role("link").first).to_have_text(SCENARIOS)
    show(bank, "At risk")
    bank.reload()
    expect(bank.get_by_role("row").filter(has_text="risk_overview")).to_contain_text("%")
    check_accessibility(bank)

    panel(bank, "Assets at risk").get_by_role("link", name="risk.book_risk").press("Enter")
    expect(details(bank)).to_be_focused()
    what_if = details(bank).get_by_role("link", name="What if it changes?").first
    assert "column=" in what_if.get_attribute("href")
    bank.keyboard.press("Escape")
    expect(bank.get_by_role("link", name="risk.book_risk", exact=False).last).to_be_focused()


def test_a_recent_change_of_logic_leads_to_its_diff(bank):
    bank.goto("/")
    panel(bank, "Recent changes").get_by_role("link", name=FEATURES).click()

    expect(panel(bank, "Change of logic")).to_contain_text("+  ROUND(loans.outstanding")


def decide(page, decision, note=""):
    page.get_by_role("button", name=decision).click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Note")).to_be_focused()
    page.keyboard.insert_text(note)
    if decision == "Silence":
        dialog.get_by_role("combobox").select_option("4 hours")
        check_accessibility(page)
    dialog.get_by_role("button", name=decision).click()
    expect(dialog).to_have_count(0)


def test_decisions_are_kept_and_sort_the_lists(browser, example, tmp_path):
    copy = Command(tmp_path / "copy.db")
    with (
        closing(sqlite3.connect(example.store)) as old,
        closing(sqlite3.connect(copy.store)) as new,
    ):
        old.backup(new)
    with copy.serving() as address, tab(browser, address) as page:
        notes = page.get_by_role("list", name="Notes")
        open_incident(page, SCENARIOS)
        decide(page, "Silence", "<b>until the fix</b>")
        expect(notes).to_contain_text("<b>until the fix</b>")

        page.get_by_role("link", name="Home").click()
        expect(page.get_by_role("article", name=FEATURES)).to_be_visible()
        expect(page.get_by_role("article", name=SCENARIOS)).to_have_count(0)
        show(page, "Silenced")
        page.get_by_role("article", name=SCENARIOS).click()
        page.get_by_role("button", name="Lift the silence").click()
        expect(notes).to_contain_text("Silence lifted by anonymous")
        expect(notes).not_to_contain_text("No alerts until")

        decide(page, "Acknowledge", "on it")
        page.get_by_role("link", name="Home").click()
        show(page, "Acknowledged")
        page.get_by_role("article", name=SCENARIOS).click()
        decide(page, "Resolve")
        open_incident(page, FEATURES)
        decide(page, "Accept", "as planned")

        page.get_by_role("link", name="Home").click()
        show(page, "Resolved")
        for job, how in ((SCENARIOS, "Closed by a person"), (FEATURES, "Accepted as expected")):
            expect(page.get_by_role("article", name=job).first).to_contain_text(how)
    with closing(sqlite3.connect(copy.store)) as kept:
        decided = set(kept.execute("SELECT decision, note FROM decisions"))
    assert {("accepted", "as planned")} <= decided
    assert "resolved" in {decision for decision, _ in decided}


def test_a_job_is_searched_for_and_its_runs_compared(bank):
    bank.emulate_media(color_scheme="dark")
    bank.goto("/")
    search(bank, "build_loan_features", FEATURES)
    expect(chart(bank, "CPU of 28 runs")).to_be_visible()
    check_accessibility(bank)

    panel(bank, "Runs").get_by_role("link", name="Compare").first.click()
    expect(panel(bank, "Logic")).to_contain_text("+  ROUND(")
    expect(panel(bank, "Functions and types")).to_contain_text("Calls of round()none1new")
    bank.get_by_role("link", name="Week on week").click()
    bank.reload()
    expect(panel(bank, "Metrics")).to_contain_text("7 runs before, and 7 runs after")
    check_accessibility(bank)

    show(bank, "Behaviour")
    expect(panel(bank, "Functions")).to_contain_text("coalesce28 calls")
    expect(panel(bank, "Parameters")).to_contain_text("coalesce(credit_score, ?)always 600")
    expect(panel(bank, "Types")).to_contain_text("text28 uses")
    show(bank, "Incidents")
    expect(bank.get_by_role("article", name=FEATURES).first).to_be_visible()
    bank.get_by_role("link", name="See its lineage").click()
    expect(node(bank, "analytics.loan_features")).to_be_visible()


def test_the_critical_path_to_a_dashboard(bank, example):
    bank.goto("/#/bottlenecks")
    expect(panel(bank, "Costliest").get_by_role("link")).to_have_count(10)
    bank.get_by_role("combobox", name="On the way to a dataset").fill("risk_overview")
    bank.get_by_role("option").first.click()
    bank.reload()

    legs = example.json("profile", "--bottlenecks", "risk_overview")["critical_path"]
    jobs = [leg["job"]["name"] for leg in legs]
    expect(panel(bank, "Critical path").get_by_role("link")).to_have_text(jobs)
    check_accessibility(bank)
    assert [row[0] for row in downloaded_rows(bank, "Export Critical path as CSV")[1:]] == jobs
    panel(bank, "Critical path").get_by_role("link").last.click()
    expect(bank.get_by_role("heading", level=2)).to_have_text(jobs[-1])
