import os
import stat
import subprocess
from pathlib import Path

import psycopg
import pytest

import downriver
from tests.support.events import event


@pytest.fixture(params=[0o000, 0o022, 0o277], ids=oct)
def _any_umask(request):
    usual = os.umask(request.param)
    yield
    os.umask(usual)


def modes(folder):
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}


def untracked():
    subprocess.run(["git", "init", "--quiet"], check=True)
    return subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)


@pytest.mark.usefixtures("_any_umask")
def test_a_new_store_and_its_backup_are_their_owners_alone():
    locks = (".lock", ".lock-queue", ".lock-log", ".lock-log-queue")
    files = ["store.db" + end for end in ("", "-wal", "-shm", *locks)]
    meanwhile = {}
    with downriver.open() as catalog:
        catalog.ingest(event("load"))
        catalog.copy("backups/old/one.db", progress=lambda *_: meanwhile.update(modes("backups")))
        assert modes(".downriver") == {
            ".downriver": 0o700,
            **dict.fromkeys([".gitignore", *files], 0o600),
        }
    assert modes("backups") == {"backups": 0o700, "old": 0o700, "one.db": 0o600}
    assert "one.db-wal" in meanwhile
    assert not any(mode & 0o077 for mode in meanwhile.values())


def test_an_empty_file_becomes_a_private_store():
    Path("made.db").touch(0o644)
    downriver.open("made.db").close()
    assert modes(".")["made.db"] == 0o600


def test_a_shared_store_stays_shared():
    downriver.open("team/store.db").close()
    for path in Path("team").glob("*.lock*"):
        path.unlink()
    Path("team").chmod(0o770)
    Path("team/store.db").chmod(0o660)
    with downriver.open("team/store.db") as catalog:
        catalog.ingest(event("load"))
        found = modes("team")
    assert (found.pop("team"), len(found), set(found.values())) == (0o770, 7, {0o660})


def test_the_default_folder_ignores_itself_also_if_it_was_there():
    downriver.open().close()
    assert untracked() == ""
    Path(".downriver/.gitignore").unlink()
    Path(".downriver").chmod(0o750)
    assert "store.db" in untracked()
    downriver.open().close()
    assert modes(".downriver")[".gitignore"] == 0o640
    assert untracked() == ""


def test_the_users_own_folders_and_rules_are_left_alone(tmp_path):
    Path("project/.downriver").mkdir(parents=True)
    Path("project/.downriver/.gitignore").write_text("*.db\n")
    Path("data").mkdir()
    Path(".downriver").symlink_to("data")
    for store in (None, "here.db", "new/store.db", "project/.downriver"):
        downriver.open(store).close()
    assert [path.read_text() for path in tmp_path.rglob(".gitignore")] == ["*.db\n"]


def test_another_role_cannot_read_a_new_postgresql_store(postgres):
    database = postgres.new_database()
    downriver.open(postgres.url(database)).close()
    postgres.execute(f"CREATE ROLE reader_of_{database} LOGIN")
    with (
        psycopg.connect(postgres.url(database, f"reader_of_{database}")) as other,
        pytest.raises(psycopg.errors.InsufficientPrivilege),
    ):
        other.execute("SELECT * FROM events")
