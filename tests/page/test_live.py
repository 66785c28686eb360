from playwright.sync_api import expect

from tests.page.browsing import check_accessibility, faulty_step, node, tab
from tests.page.stories import steady, suddenly_slow
from tests.support.serving import NOT_AWAITED

NEXT_POLL = "00:05"


def test_an_empty_store_fills_and_incidents_arrive_without_a_reload(browser, command, catalog):
    with command.serving() as address, tab(browser, address) as page:
        page.clock.install()
        page.goto("/")
        expect(page.get_by_text(f"export OPENLINEAGE_URL={address}")).to_be_visible()
        check_accessibility(page)

        catalog.ingest(suddenly_slow("clean", ["raw"], ["orders"]), label=NOT_AWAITED)
        page.clock.fast_forward(NEXT_POLL)
        expect(faulty_step(page)).to_have_accessible_name("Faulty step clean")
        page.get_by_role("link", name="Open the incident").click()
        expect(page.get_by_role("heading", level=2)).to_have_text("Incident in clean")
        expect(page.locator("[data-framed=true]")).to_be_visible()
        place = node(page, "orders").bounding_box()

        worse = suddenly_slow("load", ["feed"], ["prices"]) + steady("value", ["prices"], ["book"])
        catalog.ingest(worse, label=NOT_AWAITED)
        page.clock.fast_forward(NEXT_POLL)
        expect(page.get_by_role("link", name="Home 2 open incidents")).to_be_visible()
        expect(faulty_step(page)).to_have_accessible_name("Faulty step clean")
        assert node(page, "orders").bounding_box() == place
        page.get_by_role("link", name="Home").click()
        expect(page.get_by_role("article").first).to_have_accessible_name("load")


def test_a_quiet_store_says_so_and_a_lost_server_is_reported(browser, command, catalog):
    catalog.ingest(steady("clean", ["raw"], ["orders"]), label=NOT_AWAITED)
    with command.serving() as address, tab(browser, address, tolerating=["ERR_FAILED"]) as page:
        page.goto("/")
        expect(page.get_by_text("Watching 1 job and 2 datasets")).to_be_visible()

        page.route("**/api/**", lambda request: request.abort())
        page.get_by_role("link", name="Lineage").click()
        expect(page.get_by_role("main")).to_contain_text("The server does not answer")

        page.unroute_all()
        page.get_by_role("button", name="Try again").click()
        expect(node(page, "orders")).to_be_visible()
