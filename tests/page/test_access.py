"""Signing in, and what another site in the same browser can and cannot do."""

import json

import pytest
from playwright.sync_api import expect

from tests.page.browsing import PATIENCE_MS, check_accessibility, tab
from tests.page.neighbours import another_site, tls_proxy
from tests.page.stories import suddenly_slow
from tests.support.events import event
from tests.support.serving import NOT_AWAITED, client, metrics, served_here

# Requests that a browser sends without asking the server's leave first, cookies and all.
ATTEMPTS = """async ({ address, writes }) => {
    const blind = { mode: "no-cors", credentials: "include" };
    for (const [path, body] of writes) {
        await fetch(address + path, { ...blind, method: "POST", body }).catch(() => {});
    }
    await fetch(`${address}/api/v1/status`, blind).catch(() => {});
    return fetch(`${address}/api/v1/status`, { credentials: "include" }).then(
        (answer) => answer.text(),
        () => "unreadable",
    );
}"""


@pytest.fixture(autouse=True)
def _an_incident(catalog):
    catalog.ingest(suddenly_slow("clean", ["raw_orders"], ["orders"]), label=NOT_AWAITED)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def link_to(catalog):
    return f"/#/incidents/{catalog.incidents()[0].id}"


def acknowledge(page):
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_role("dialog").get_by_role("button", name="Acknowledge").click()


def test_a_reader_signs_in_sees_no_actions_and_is_out_once_revoked(browser, catalog, store_at):
    sender = catalog.create_token("airflow", scope="send").token
    reader = catalog.create_token("bo", scope="read").token
    catalog.silence(job="clean", by="user:ana")
    with served_here(store_at) as address, tab(browser, address, tolerating=["401", "403"]) as page:
        page.goto(link_to(catalog))
        sign_in(page, "a guess")
        expect(page.get_by_role("alert")).to_contain_text("not a valid token")
        check_accessibility(page)
        sign_in(page, sender)
        expect(page.get_by_role("alert")).to_contain_text("only sends events")
        sign_in(page, reader)

        expect(page.get_by_text("Deciding needs an admin token")).to_be_visible()
        expect(page.get_by_role("list", name="Notes")).to_contain_text("Silenced by user:ana")
        for name in ("Acknowledge", "Accept", "Lift the silence"):
            expect(page.get_by_role("button", name=name)).to_have_count(0)
        check_accessibility(page)

        catalog.revoke_token("bo")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_behind_a_tls_proxy_under_another_name(browser, catalog, store_at, tmp_path):
    token = catalog.create_token("ana", scope="admin").token
    options = {"ignore_https_errors": True, "tolerating": ["401"]}
    with (
        served_here(store_at) as address,
        tls_proxy(address, tmp_path) as port,
        tab(browser, f"https://lineage.test:{port}", **options) as page,
    ):
        page.goto(link_to(catalog))
        sign_in(page, token)
        acknowledge(page)
        expect(page.get_by_role("list", name="Notes")).to_contain_text("Acknowledged by token:ana")
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")

        page.get_by_role("banner").get_by_text("ana", exact=True).click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert not page.context.cookies()


def test_over_plain_http_under_another_name(browser, catalog, store_at):
    token = catalog.create_token("ana", scope="admin").token
    with (
        served_here(store_at) as address,
        tab(browser, address.replace("127.0.0.1", "lineage.test")) as page,
    ):
        page.goto(link_to(catalog))
        sign_in(page, token)
        acknowledge(page)
        expect(page.get_by_role("list", name="Notes")).to_contain_text("by token:ana")


def test_a_command_is_copied_over_plain_http(browser, catalog, store_at):
    catalog.create_token("ana", scope="admin")
    with (
        served_here(store_at) as address,
        tab(browser, address.replace("127.0.0.1", "lineage.test")) as page,
    ):
        page.goto("/")
        page.get_by_role("button", name="Copy").click()
        page.get_by_label("Token").press("Control+V")
        expect(page.get_by_label("Token")).to_have_value(
            "downriver tokens create NAME --scope read"
        )


@pytest.mark.parametrize("has_tokens", [False, True], ids=["open", "signed in"])
def test_another_site_can_neither_read_nor_write(browser, catalog, store_at, has_tokens):
    token = catalog.create_token("ana", scope="admin").token if has_tokens else None
    accept = f"/api/v1/incidents/{catalog.incidents()[0].id}/accept"
    writes = [("/api/v1/lineage", json.dumps(event("forged"))), (accept, "{}")]
    with served_here(store_at) as address, another_site() as port, browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.goto(address)
        if token:
            sign_in(page, token)
        expect(page.get_by_role("article", name="clean")).to_be_visible()

        # Another port is the same site to a cookie, so only the server's own check stops that one.
        page.goto(f"http://127.0.0.1:{port}")
        assert page.evaluate(ATTEMPTS, {"address": address, "writes": writes}) == "unreadable"
        page.set_content(f'<iframe src="{address}"></iframe>')
        assert page.frames[1].locator("#page").count() == 0
        page.set_content(f'<form method="post" action="{address}{accept}"><button>Go</form>')
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("came from another web site")

        page.goto(f"http://elsewhere.test:{port}")
        page.set_content(f'<a href="{address}{link_to(catalog)}">An alert</a>')
        page.get_by_role("link").click()
        expect(page.get_by_role("button", name="Acknowledge")).to_be_visible()

        # A site may point its own name at this machine.
        rebound = page.goto(f"{address.replace('127.0.0.1', 'elsewhere.test')}/api/v1/status")
        assert rebound.status == (401 if token else 403)
        with client(address, token) as http:
            counts = metrics(http)

    assert counts["downriver_request_seconds_count POST /api/v1/lineage 403"] == 1
    assert counts["downriver_request_seconds_count POST other 403"] == 2
    assert counts["downriver_request_seconds_count GET other 403"] >= 2
    assert (catalog.search("forged"), catalog.incidents()[0].status) == ([], "open")
