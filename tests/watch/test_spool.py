"""No watched run is lost in silence."""

import gzip
import json
import os
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import downriver
from downriver.api.watch import route_to
from downriver.delivery import spool
from downriver.delivery.spool import Spool, SpooledRun
from downriver.delivery.watched_runs import RunSender, ServerDestination, StoreDestination
from downriver.model.names import id_of
from downriver.model.settings import Settings
from tests.alerts.receivers import endpoint, eventually
from tests.support.events import event
from tests.support.serving import served_here

ECHO = ("--job", "job", "--", "echo", "ran")


@pytest.fixture
def away():
    """The address of a port that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def kept(tmp_path):
    return Spool(tmp_path / "spool")


def spooled(job, events=1):
    return SpooledRun([(event(f"{job}{n or ''}"), None) for n in range(events)], job=job)


def finish(url, kept, run):
    sender = RunSender(ServerDestination(url, kept), kept)
    return sender.finish(run), "\n".join(sender.alarms)


def flush(location, kept, **options):
    sender = RunSender(StoreDestination(location), kept)
    sender.send_waiting(**options)
    return sender


def jobs(catalog):
    return [logged["job"]["name"] for logged in catalog.export()]


def lost(catalog):
    return "\n".join(p.reason for p in catalog.status().unresolved if p.where == "lost-runs")


def test_a_full_spool_drops_nothing_and_tells_of_what_it_refused(
    location, either_catalog, away, kept, monkeypatch
):
    monkeypatch.setattr(spool, "MAX_RUNS", 2)
    alarms = [finish(away, kept, spooled(job))[1] for job in ("a", "b", "late", "late")]
    assert ["the run is lost" in alarm for alarm in alarms] == [False, False, True, True]
    with served_here(location) as address:
        assert finish(address, kept, spooled("c")) == (True, "")
    assert jobs(either_catalog) == ["a", "b", "lost-runs", "c"]
    assert f"2 runs of late on {socket.gethostname()}" in lost(either_catalog)
    assert "the spool was full" in lost(either_catalog)
    assert not any(kept.folder.iterdir())
    assert not either_catalog.incidents()
    either_catalog.forget(job="lost-runs")
    assert not lost(either_catalog)


def test_the_limit_in_bytes_and_that_of_the_notes(catalog, store_at, away, kept, monkeypatch):
    monkeypatch.setattr(spool, "MAX_NOTES", 2)
    small = Spool(kept.folder, max_bytes=kept.put(spooled("a")).stat().st_size + 10)
    assert all("the spool is full" in finish(away, small, spooled("b"))[1] for _ in range(3))
    assert flush(store_at, kept).sent == 1
    assert "2 runs of b" in lost(catalog) and "were not counted" in lost(catalog)


def test_a_later_loss_does_not_hide_an_earlier_one(catalog, store_at, kept):
    for job in ("first", "second"):
        spool.Losses(kept.folder).note(spool.Cause.FULL, job)
        flush(store_at, kept)
    assert "of first" in lost(catalog) and "of second" in lost(catalog)


def test_a_spool_that_cannot_be_made(catalog, store_at, away, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("home").touch()
    broken = Spool(tmp_path / "home/spool")
    assert "the run is lost" in finish(away, broken, spooled("a"))[1]
    assert RunSender(StoreDestination(store_at), broken).finish(spooled("b"))
    assert "1 run of a" in lost(catalog) and "could not be written" in lost(catalog)


@pytest.mark.parametrize(
    "damage", [b"", b"damaged", gzip.compress(b"[1]", mtime=0), gzip.compress(b"{", mtime=0)]
)
def test_a_damaged_file_is_kept_and_blocks_nothing(catalog, store_at, kept, damage):
    kept.put(spooled("a")).write_bytes(damage)
    kept.put(spooled("b"))
    assert "its file is damaged" in flush(store_at, kept).alarms[0]
    assert not flush(store_at, kept, refused_too=True).alarms
    assert [path.read_bytes() for path in kept.folder.iterdir()] == [damage]
    assert jobs(catalog) == ["b", "lost-runs"]
    assert "damaged" in lost(catalog)


def test_a_refused_run_is_kept_for_another_try(catalog, store_at, kept):
    with endpoint() as server:
        server.answers += [(400, {}, "The plain HTTP request was sent to HTTPS port")] * 2
        is_delivered, alarm = finish(server.url, kept, spooled("a"))
    assert not is_delivered and "a run of a was refused" in alarm
    assert flush(store_at, kept).sent == 0
    assert "1 run of a" in lost(catalog) and "refused" in lost(catalog)
    assert flush(store_at, kept, refused_too=True).sent == 1
    assert "a" in jobs(catalog) and not any(kept.folder.iterdir())


def test_an_event_that_a_store_or_a_server_cannot_take(catalog, store_at, kept):
    bad = SpooledRun([({"eventTime": "never"}, None)], job="bad")
    kept.put(bad)
    kept.put(spooled("b"))
    assert flush(store_at, kept).sent == 1
    with served_here(store_at) as address:
        assert "was refused" in finish(address, kept, bad)[1]
    assert len(kept.files(spool.REFUSED)) == 2


@pytest.mark.parametrize(
    "answer", [(200, {}, "<html>Sign in</html>"), (404, {}, ""), (307, {"location": "/new"}, "")]
)
def test_an_answer_that_is_not_downrivers_is_no_delivery(kept, answer):
    with endpoint() as server:
        server.answers.append(answer)
        is_delivered, alarm = finish(server.url, kept, spooled("a"))
    assert not is_delivered and "not as Downriver does" in alarm
    assert (len(server.requests), len(kept.files(spool.WAITING))) == (1, 1)


def test_a_body_that_is_too_large_for_a_proxy_is_split(kept):
    with endpoint() as server:
        server.answers += [(413, {}, ""), (204, {}, ""), (204, {}, "")]
        assert finish(server.url, kept, spooled("a", events=5)) == (True, "")
    assert [len(json.loads(gzip.decompress(body))) for _, body in server.requests] == [5, 2, 3]


def test_a_new_password_keeps_the_spool(tmp_path):
    def spool_of(url):
        return route_to(None, url, Settings(spool=str(tmp_path))).spool

    Spool(tmp_path / id_of("postgresql://etl:old@db/lineage")).put(spooled("a"))
    for password in ("old", "new"):
        assert len(spool_of(f"postgresql://etl:{password}@db/lineage").files(spool.WAITING)) == 1
    assert not spool_of("postgresql://etl:new@db/other").files(spool.WAITING)


def test_the_spool_is_private_under_any_umask(tmp_path):
    usual = os.umask(0)
    try:
        file = Spool(tmp_path / "state/spool").put(spooled("a"))
    finally:
        os.umask(usual)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


@pytest.mark.sqlite
def test_runs_follow_a_store_that_was_moved(command):
    with downriver.open(command.store) as old:
        old.copy("new.db", move=True)
    said = command.run("watch", *ECHO).stderr
    (folder,) = Path("spool").absolute().iterdir()
    assert "was moved to" in said and f"the run waits in {folder}" in said
    command.store = "new.db"
    assert f"{folder} holds 1 run" in command.run("flush").stderr
    assert command.json("flush", "--from", folder) == {"sent": 1}


def test_a_watch_that_is_killed_while_the_server_is_away_leaves_its_start(
    command, catalog, store_at, away
):
    with subprocess.Popen(
        command.line("watch", "--url", away, "cat"), stdin=subprocess.PIPE
    ) as job:
        eventually(lambda: any(Path("spool").rglob("*.json.gz")))
        job.kill()
    flush(store_at, Spool(*Path("spool").iterdir()))
    assert catalog.status().unfinished_runs == 1
