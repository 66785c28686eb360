"""Tokens that expire, and tokens in a store that was restored."""

import lzma
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import downriver
from downriver.api.access import begin_session, end_session
from downriver.model.errors import StoreUnavailableError
from downriver.server import guard
from downriver.server.guard import COOKIE
from downriver.store.durable import tokens
from downriver.store.store import Store
from tests.alerts.receivers import eventually
from tests.support.events import event
from tests.support.serving import client, served_here

RELEASED = Path(__file__).parents[1] / "releases/0.1.0.db.xz"
DAY = timedelta(days=1)


def ask(address, token=None, session=None):
    with client(address, token) as http:
        return http.get("/api/v1/silences", headers={"cookie": f"{COOKIE}={session}"})


def signed_in(location, token):
    with closing(Store(location)) as store:
        return begin_session(store, token)


def expire_all(location):
    with closing(Store(location)) as store, store.writing() as connection:
        connection.execute(tokens.update().values(expires=datetime(2020, 1, 2, tzinfo=UTC)))


def test_a_token_and_its_sessions_end_when_it_expires(location, either_catalog, caplog):
    token = either_catalog.create_token("ana", scope="read", expires=30 * DAY).token
    session = signed_in(location, token)
    with served_here(location) as address, client(address) as http:
        assert ask(address, token).status_code == ask(address, session=session).status_code == 200
        expire_all(location)
        eventually(lambda: ask(address, token).status_code == 401)
        signing_in = http.post("/api/v1/session", json={"token": token})
        for answer in (ask(address, token), ask(address, session=session), signing_in):
            assert answer.status_code == 401
            assert "the token ana expired at 2020-01-02" in answer.json()["error"]
        assert caplog.text.count("the token ana expired") == 1
    with served_here(location) as restarted:
        assert ask(restarted).status_code == 401


def test_a_token_expires_while_the_store_is_away(catalog, store_at, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + 2 * DAY

    def away(_):
        raise StoreUnavailableError

    token = catalog.create_token("ana", scope="read", expires=DAY).token
    with served_here(store_at) as address:
        monkeypatch.setattr(guard, "read_keys", away)
        assert ask(address, token).status_code == 200
        monkeypatch.setattr(guard, "datetime", Later)
        assert ask(address, token).status_code == 503


def test_status_warns_until_the_token_is_replaced(catalog, store_at, command):
    for name, expires in {"never": None, "far": date(2999, 1, 1), "near": 3 * DAY}.items():
        catalog.create_token(name, scope="send", expires=expires)
    assert [w.where for w in catalog.status().token_warnings] == ["the send token near"]
    expire_all(store_at)
    assert command.run("status").stdout.count("expired at 2020-01-02") == 3
    catalog.create_token("near", scope="send")
    catalog.revoke_token("far")
    assert [w.where for w in catalog.status().token_warnings] == ["the send token never"]


def test_the_expires_option(command):
    def create(name, expires, **options):
        return command.run(
            "tokens", "create", name, "--scope=send", "--expires", expires, **options
        )

    assert "It expires at 2999-01-31" in create("dated", "2999-01-31").stderr
    create("lasting", "90d")
    lasting = command.json("tokens")["tokens"][1]
    created, expires = (datetime.fromisoformat(lasting[key]) for key in ("created", "expires"))
    assert expires - created == 90 * DAY
    assert "2999-01-31 00:00 UTC  in force" in command.run("tokens").stdout
    wrong = {"2001-01-01": "has passed", "soon": "--expires takes", "999999w": "year 10000"}
    for expires, words in wrong.items():
        assert words in create("wrong", expires, status=2).stderr


def test_a_restore_revives_no_token_and_no_session(location, either_catalog, vacancy):
    gone, kept = (either_catalog.create_token(n, scope="read").token for n in ("gone", "kept"))
    session = signed_in(location, kept)
    assert either_catalog.copy("backup.db").suspended_tokens == ("gone", "kept")
    either_catalog.revoke_token("gone")
    with closing(Store(location)) as store:
        end_session(store, session)

    with served_here(Path("backup.db")) as backup:
        assert {ask(backup, token).status_code for token in (gone, kept, None)} == {401}
    with downriver.open("backup.db") as backup:
        backup.copy(vacancy)
    with served_here(vacancy) as address, downriver.open(vacancy) as restored:
        assert "tokens resume kept" in ask(address, kept).json()["error"]
        assert len(restored.status().token_warnings) == 2
        restored.resume_tokens("kept", by="ana")
        assert [ask(address, token).status_code for token in (gone, kept, None)] == [401, 200, 401]
        assert ask(address, session=session).status_code == 401
        assert (restored.audit()[0].by, restored.audit()[0].action) == ("ana", "resumed")


def test_nor_does_a_restore_by_pg_dump(postgres):
    live, restored = (postgres.url(postgres.new_database()) for _ in range(2))
    with downriver.open(live) as catalog:
        token = catalog.create_token("ana", scope="read").token
        session = signed_in(live, token)
        dump = subprocess.check_output(["pg_dump", live])
        catalog.rebuild()
        assert not catalog.tokens()[0].suspended
    subprocess.run(["psql", "--quiet", restored], input=dump, check=True, capture_output=True)
    with served_here(restored) as address, downriver.open(restored) as catalog:
        assert ask(address, token).status_code == ask(address, session=session).status_code == 401
        catalog.resume_tokens("ana")
        assert ask(address, token).status_code == 200
        assert ask(address, session=session).status_code == 401


@pytest.mark.parametrize(
    ("statements", "has_lock_file", "is_backup"),
    [
        ("", False, False),
        ("UPDATE derived_cursor SET seq = 0", True, True),
        ("UPDATE derived_cursor SET seq = 0; DELETE FROM events", False, True),
        ("UPDATE derived_cursor SET seq = 0; DELETE FROM events", True, False),
    ],
    ids=["a store in use", "a backup put in its place", "a backup of tokens", "a store of tokens"],
)
def test_the_last_releases_backup_is_told_from_its_store(statements, has_lock_file, is_backup):
    Path("old.db").write_bytes(lzma.decompress(RELEASED.read_bytes()))
    with closing(sqlite3.connect("old.db")) as old:
        old.executescript(statements)
    if has_lock_file:
        Path("old.db.lock").touch()
    with downriver.open("old.db") as catalog:
        assert [t.suspended for t in catalog.tokens() if not t.revoked] == [is_backup]


@pytest.mark.sqlite
def test_the_commands_of_a_restore(catalog, command):
    catalog.ingest(event("load"))
    for name in ("ana", "bo", "cy"):
        catalog.create_token(name, scope="read")
    assert "suspended in the copy: ana, bo, cy" in command.run("copy", "restored.db").stderr
    command.store = "restored.db"
    assert command.run("tokens").stdout.count("suspended") == 3
    assert "or --all" in command.run("tokens", "resume", status=2).stderr
    assert "'di'" in command.run("tokens", "resume", "ana", "di", status=2).stderr
    command.run("tokens", "revoke", "bo")
    assert "Resumed ana, cy." in command.run("tokens", "resume", "--all").stdout
