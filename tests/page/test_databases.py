"""Databases: inferred flows, replication, copies and keys."""

import csv
import random
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import downriver
from tests.page.browsing import (
    check_accessibility,
    click_line,
    details,
    downloaded,
    downloaded_rows,
    line,
    node,
    section,
    tab,
)
from tests.support.command import Command
from tests.support.events import event

MARKUP = "<img src=x id=injected>"
FORMULA = "=1+1"
LONG = "long" * 50
LOANS, LOAN_BOOK = "bank.core.loans", "audit.loan_book"


@pytest.fixture(scope="module")
def events():
    return [event("load", ["source"], ["target"])]


@pytest.fixture
def own_bank(browser, example, tmp_path):
    """A tab on a copy of the example, and the command on that copy."""
    copy = Command(tmp_path / "copy.db")
    with (
        closing(sqlite3.connect(example.store)) as source,
        closing(sqlite3.connect(copy.store)) as target,
    ):
        source.backup(target)
    with copy.serving() as address, tab(browser, address) as page:
        yield page, copy


def flow_link(page, source, target):
    return page.get_by_role("table", name="flows").get_by_title(f"{source} → {target}", exact=True)


def press(page, name):
    details(page).get_by_role("button", name=name, exact=True, disabled=False).press("Enter")


def texts_in(svg):
    return list(ElementTree.fromstring(svg).itertext())


def test_flows_between_databases_open_into_tables_and_columns(bank):
    bank.goto("/#/databases")
    expect(node(bank, "treasury")).to_be_visible()
    expect(bank.get_by_role("row", name=LOAN_BOOK).first).to_contain_text("Unexplained")
    check_accessibility(bank)

    click_line(bank, line(bank, "bank", "branches"))
    expect(node(bank, "branches.clients")).to_be_visible()
    expect(node(bank, LOAN_BOOK)).to_have_count(0)
    bank.get_by_label("Show only").select_option("drifted")
    drifted = flow_link(bank, "bank.core.customers", "branches.clients")
    drifted.press("Enter")

    expect(section(bank, "Drift")).to_contain_text("missing")
    expect(section(bank, "Columns").get_by_role("row", name="income_k")).to_contain_text(
        "annual_income / 1000"
    )
    bank.emulate_media(color_scheme="dark")
    check_accessibility(bank)
    bank.keyboard.press("Escape")
    expect(drifted).to_be_focused()


def test_the_matrix_opens_into_tables_and_columns(bank):
    bank.goto("/#/databases/replication")
    cell = bank.get_by_role("link", name="bank → audit")
    expect(cell).to_contain_text("%")
    assert {"bank", "audit"} <= {*texts_in(downloaded(bank, "Export as SVG"))}
    assert downloaded(bank, "Export as PNG").startswith(b"\x89PNG")
    check_accessibility(bank)

    cell.click()
    bank.get_by_role("link", name="core.loans → loan_book").click()
    bank.reload()

    expect(section(bank, "Columns").get_by_role("row", name="loan_id")).to_contain_text("100%")
    copied = [LOANS, "loan_id", LOAN_BOOK, "loan_id"]
    assert copied in [row[:4] for row in downloaded_rows(bank, "Export as CSV")]
    bank.emulate_media(color_scheme="dark")
    check_accessibility(bank)


def test_copies_and_keys(bank):
    bank.goto("/#/databases/keys")
    foreign = bank.get_by_role("table", name="foreign keys")
    expect(foreign).to_contain_text(f"{LOANS}customer_idbank.core.customerscustomer_id")
    expect(bank.get_by_role("table", name="primary keys")).to_contain_text(f"{LOANS}loan_id")
    check_accessibility(bank)

    bank.get_by_role("link", name="Copies").click()
    expect(bank.get_by_role("table", name="replica groups")).to_contain_text(LOAN_BOOK)
    expect(bank.get_by_role("table", name="drifted")).to_contain_text("branches.clients")
    check_accessibility(bank)
    candidates = bank.get_by_role("table", name="candidates for removal")
    expect(bank.get_by_role("table", name="not offered")).to_contain_text("branches.clients")
    expect(candidates).not_to_contain_text("branches.clients")
    loan_book = candidates.get_by_role("row", name=LOAN_BOOK)
    loan_book.get_by_text("SQL", exact=True).click()
    expect(loan_book.locator("pre")).to_contain_text('FROM bank."core.loans"')
    expect(loan_book).to_contain_text("Who queries it is not known")
    loan_book.get_by_role("link", name="What if?").click()
    expect(bank.get_by_role("complementary", name="Impact")).to_be_visible()


def test_a_flow_is_rejected_restored_and_confirmed(own_bank):
    page, command = own_bank

    def stored():
        with downriver.open(command.store) as catalog:
            flows = catalog.inferred().flows
        return next(flow for flow in flows if {flow.source, flow.target} == {LOANS, LOAN_BOOK})

    page.goto("/#/databases/copies")
    candidate = page.get_by_role("table", name="removal").get_by_role("row", name=LOAN_BOOK)
    candidate.get_by_role("link", name=LOANS).click()
    review = details(page).get_by_role("group", name="Review")

    press(page, "Reject")
    expect(review).to_contain_text("Rejected")
    expect(review).to_be_focused()
    expect(candidate).to_have_count(0)
    assert stored().verdict == "rejected"

    press(page, "Restore")
    expect(candidate).to_have_count(1)
    press(page, "Reject loan_id → loan_id")
    expect(details(page).get_by_role("button", pressed=True)).to_have_count(1)
    assert [column.target_column for column in stored().columns if column.verdict] == ["loan_id"]
    press(page, "Reject loan_id → loan_id")
    expect(details(page).get_by_role("button", pressed=True)).to_have_count(0)

    press(page, "Confirm in reverse")
    expect(review).to_contain_text("Confirmed")
    assert (stored().source, stored().verdict) == (LOAN_BOOK, "confirmed")
    press(page, "Restore")
    press(page, "Confirm")
    expect(review).to_contain_text("Confirmed")
    assert (stored().source, stored().verdict) == (LOANS, "confirmed")


def test_a_verdict_that_is_not_saved_says_so(browser, example_address):
    with tab(browser, example_address, tolerating=["ERR_FAILED"]) as page:
        page.route("**/inferred/reject", lambda route: route.abort())
        page.goto("/#/databases")
        flow_link(page, LOANS, LOAN_BOOK).click()
        press(page, "Reject")
        expect(details(page).get_by_role("alert")).to_contain_text("That was not saved")


def test_the_first_findings_appear_and_their_names_stay_text(page, own, tmp_path):
    page.goto("/#/databases")
    expect(page.get_by_text("downriver infer")).to_be_visible()
    check_accessibility(page)

    draw = random.Random(0).randrange
    rows = [[FORMULA, MARKUP, LONG], *([n, f"w{draw(10**6)}", draw(10**6)] for n in range(200))]
    for database, table in {"one": MARKUP, "two": LONG}.items():
        (tmp_path / database).mkdir()
        with (tmp_path / database / f"{table}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    with downriver.open(own.store) as catalog:
        catalog.infer({name: tmp_path / name for name in ("one", "two")})

    page.get_by_role("table", name="flows").get_by_role("link").click()
    expect(details(page)).to_contain_text("Direction unknown")
    expect(section(page, "Columns")).to_contain_text(MARKUP)
    assert details(page).evaluate("pane => pane.scrollWidth <= pane.clientWidth")
    assert f"'{FORMULA}" in [row[0] for row in downloaded_rows(page, "Export columns of")]
    for name in ("Copies", "Keys", "Replication"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator(".sheet")).to_contain_text(MARKUP)
        assert page.locator(".sheet").evaluate("sheet => sheet.scrollWidth <= sheet.clientWidth")
        expect(page.locator("#injected")).to_have_count(0)


def multiplied(findings, databases=30, tables=1_000):
    """One of its flows many times over: half between the first two databases, half all over."""
    names = [f"db{n:02}" for n in range(databases)]
    draw = random.Random(0).sample
    pairs = [draw(names, 2) if n % 2 else names[:2] for n in range(tables // 2)]
    flows = [
        findings["flows"][0]
        | {"from": f"{source}.source_{n}", "from_id": f"s{n}", "from_database": source}
        | {"to": f"{target}.copy_{n}", "to_id": f"c{n}", "to_database": target}
        for n, (source, target) in enumerate(pairs)
    ]
    return findings | {
        "databases": [findings["databases"][0] | {"name": name} for name in names],
        "database_flows": [
            {"from": source, "to": target, "flows": pairs.count([source, target])}
            for source, target in sorted({*map(tuple, pairs)})
        ],
        "flows": flows,
    }


def test_thirty_databases_and_a_thousand_tables(bank):
    bank.route("**/inferred", lambda route: route.fulfill(json=multiplied(route.fetch().json())))
    bank.goto("/#/databases?tables=all")
    expect(bank.get_by_role("note")).to_contain_text("Too large to draw at once")
    bank.get_by_label("Filter flows").fill("copy_432")
    flow_link(bank, "db00.source_432", "db01.copy_432").click()
    expect(node(bank, "db01.copy_432")).to_be_in_viewport()

    bank.get_by_role("link", name="Replication").click()
    expect(bank.get_by_role("columnheader", name="db29")).to_be_in_viewport()
    sources = bank.get_by_role("rowheader").all_text_contents()
    assert sources == sorted(sources)
    bank.get_by_role("rowheader", name="db29").scroll_into_view_if_needed()
    expect(bank.get_by_role("columnheader", name="db29")).to_be_in_viewport()
    assert texts_in(downloaded(bank, "Export as SVG")).count("db29") == 2
    bank.get_by_role("link", name="db00 → db01").click()
    expect(bank.get_by_role("note")).to_contain_text("Too large to draw at once")
    assert "db01.copy_432" in [row[2] for row in downloaded_rows(bank, "Export as CSV")]
