from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

import downriver
from downriver.api.access import begin_session
from downriver.model.errors import StoreError, StoreMovedError
from downriver.server.guard import COOKIE
from downriver.store.store import Store
from tests.support.events import event
from tests.support.serving import client, served_here


def test_each_write_is_carried_over_or_refused(location, vacancy):
    taken, is_sending = [], Event()

    def send_until_refused(http):
        while True:
            answer = http.post("/api/v1/lineage", json=event(f"job{len(taken)}"))
            if answer.status_code != 200:
                return answer
            taken.append(f"job{len(taken)}")
            is_sending.set()

    with downriver.open(location) as old, closing(Store(location)) as store:
        token = old.create_token("ana", scope="admin").token
        cookie = {"cookie": f"{COOKIE}={begin_session(store, token)}"}
        with served_here(location) as at, client(at, token) as http, ThreadPoolExecutor() as pool:
            sender = pool.submit(send_until_refused, http)
            assert is_sending.wait(60)
            moved = old.copy(vacancy, move=True)
            for answer in (sender.result(), http.get("/api/v1/status")):
                assert answer.status_code == 503
                assert f"was moved to {moved.store}" in answer.json()["error"]
            assert http.get("/healthz").status_code == 503
        for use in (old.lineage, lambda: old.ingest(event("late")), lambda: Store(location)):
            with pytest.raises(StoreMovedError):
                use()

    with downriver.open(vacancy) as new:
        assert [sent["job"]["name"] for sent in new.export()] == taken
    with served_here(vacancy) as at, client(at, token) as http, client(at) as browser:
        assert http.post("/api/v1/lineage", json=event("next")).status_code == 200
        assert browser.get("/api/v1/status", headers=cookie).status_code == 200


def test_a_move_that_fails_leaves_the_store_in_use(either_catalog, location):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(StoreError, match="already"):
        either_catalog.copy(location, move=True)
    either_catalog.ingest(event("load"))
    with pytest.raises(KeyboardInterrupt):
        either_catalog.copy("new.db", move=True, progress=interrupt)
    assert not Path("new.db").exists()
    assert either_catalog.ingest(event("more")).accepted == 1


def test_a_move_does_not_resume_a_backups_tokens(catalog):
    catalog.create_token("ana", scope="read")
    catalog.copy("backup.db")
    with downriver.open("backup.db") as backup:
        assert backup.copy("new.db", move=True).suspended_tokens == ("ana",)


@pytest.mark.sqlite
def test_commands_name_the_new_place_without_its_password(command, postgres, tmp_path):
    database = postgres.new_database()
    with downriver.open(command.store) as catalog:
        catalog.ingest(event("load"))
    said = command.run("copy", "--move", postgres.url(database, "postgres:hunter2")).stdout
    assert "Moved 1 event" in said
    for words in (["status"], ["copy", "backup.db"], ["ingest", "-"]):
        said += (refusal := command.run(*words, status=2).stderr)
        assert f"was moved to postgresql://127.0.0.1:{postgres.port}/{database}." in refusal
    assert "hunter2" not in said
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("store.db*"))

    command.run("copy", "--from-moved", "back.db")
    with downriver.open("back.db") as back:
        assert back.status().events == 1
