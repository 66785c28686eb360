import pytest
from playwright.sync_api import expect

from tests.anomalies.test_datasets import QUIET, USUAL, measured
from tests.page.browsing import node, panel
from tests.page.stories import steady


@pytest.fixture(scope="module")
def events():
    return [*measured(*[USUAL] * QUIET, {"rows": 5}), *steady("report", ["feed"], ["summary"])]


def test_a_fault_with_no_job_is_shown_in_its_dataset(page):
    page.goto("/")
    page.get_by_role("article", name="feed").click()

    expect(page.get_by_role("heading", name="Incident in feed")).to_be_visible()
    expect(panel(page, "Root cause")).to_contain_text("Had 5 rows")
    expect(node(page, "feed")).to_have_accessible_name("Table db feed Faulty data, Affected path")
    expect(node(page, "summary")).to_have_accessible_name("Table db summary At risk, Affected path")
    expect(page.get_by_role("link", name="The job's runs")).to_have_count(0)
