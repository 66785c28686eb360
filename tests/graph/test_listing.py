import pytest

from downriver.lineage.search import suggest
from downriver.model.errors import InputError
from tests.support.events import dataset, event, symlink

LONG = "".join(f"{number * 7919 % 10007:x}" for number in range(2_000))


def pages(listing, field, **given):
    after = None
    while True:
        page = listing(after=after, **given)
        yield [each.name for each in getattr(page, field)]
        if (after := page.next) is None:
            return


def test_jobs_come_by_name_whatever_the_case_each_once(either_catalog):
    either_catalog.ingest(event(name) for name in ("d", "B", "a", "c"))
    assert list(pages(either_catalog.jobs, "jobs", limit=2)) == [["a", "B"], ["c", "d"]]


def test_long_names_that_begin_alike_are_not_lost_between_pages(either_catalog):
    names = [f"{LONG}_{end}" for end in "abc"]
    either_catalog.ingest(event("load", outputs=names))
    listed = pages(either_catalog.datasets, "datasets", limit=1)
    assert sorted(name for page in listed for name in page) == names


def test_a_dataset_is_listed_once_under_the_name_that_people_use(catalog):
    stored = dataset("lake/orders", "s3://bucket", symlinks=symlink("shop.orders"))
    catalog.ingest(event("load", ["raw"], [stored]))
    assert [each.name for each in catalog.datasets().datasets] == ["raw", "shop.orders"]


def test_a_namespace_is_matched_however_it_is_spelled(catalog):
    catalog.ingest(event("load", ["raw"], [dataset("orders", "postgres://db:5432")]))
    assert list(pages(catalog.datasets, "datasets", namespace="postgresql://DB")) == [["orders"]]
    assert not catalog.jobs(namespace="elsewhere").jobs


@pytest.mark.parametrize("given", [{"after": "nothing"}, {"limit": 0}])
def test_a_page_that_cannot_be_is_refused(catalog, given):
    with pytest.raises(InputError):
        catalog.jobs(**given)


def test_a_near_name_is_suggested_from_among_thousands():
    known = [*(f"mart.orders_{number}" for number in range(5_000)), "mart.shipments"]
    assert suggest("shipmnets", known) == ". Did you mean 'mart.shipments'?"
