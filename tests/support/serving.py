"""A server within the tests' own process, and ways to call any server."""

from contextlib import closing, contextmanager
from threading import Thread

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from downriver.model.settings import Settings
from downriver.server.app import create_app
from downriver.server.serving import address_of, listen
from downriver.store.job_activity import DEMO
from downriver.store.store import Store

NOT_AWAITED = DEMO
"""A label for history that ended long ago. Under any other, a server reports its jobs missing."""


@contextmanager
def served_here(location, *, is_exposed=False, **settings):
    """Gives its address. It starts far sooner than the command does."""
    with closing(Store(location)) as store, listen("127.0.0.1", 0) as listener:
        app = create_app(store, Settings(**settings), is_exposed=is_exposed)
        server = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None))
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join()


def client(address, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=120)


def metrics(http):
    """By name, followed by the values of any labels in the order of their names."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {
        " ".join([sample.name, *(text for _, text in sorted(sample.labels.items()))]): sample.value
        for family in families
        for sample in family.samples
    }
