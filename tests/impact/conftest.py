import pytest

import downriver
from downriver.impact.training.history import describe_history
from tests.support.warehouse import build_warehouse, labelled_changes


@pytest.fixture
def warehouse(catalog):
    build_warehouse(catalog)
    return catalog


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """The warehouse's past changes, as numbers."""
    with downriver.open(tmp_path_factory.mktemp("history")) as catalog:
        build_warehouse(catalog)
        with catalog._reading() as connection:
            return describe_history(connection, labelled_changes())[0]
