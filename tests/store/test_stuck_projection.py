"""Whatever is in the log, `status` and `forget` work, and no answer hides what is missing."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from threading import Event

import pytest

import downriver
from downriver.model.errors import ProjectionBusyError, StoreError
from downriver.projection import crash_recovery, projector, runs
from downriver.sources.intake import prepare
from downriver.store import durable, formats, log
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store
from tests.sources.query_logs.logs import eventually
from tests.support.capped import CAP
from tests.support.command import PATIENCE, Command
from tests.support.events import event
from tests.support.forking import run_forked
from tests.support.graphs import edges
from tests.support.serving import client, served_here

SENT = [event(job, [job], ["t"]) for job in ("one", "cursed", "two")]
CURSE = """
import os, time
from downriver.projection import crash_recovery, projector, runs
def curse(module, name, is_cursed):
    real = getattr(module, name)
    def cursed(*arguments):
        if is_cursed(*arguments):
            {fault}
        return real(*arguments)
    setattr(module, name, cursed)
"""
PROJECTING = "curse(runs, 'read_behaviour', lambda run, _: run.job.name == 'cursed')\n"
JUDGING = "curse(projector, 'examine', lambda *_: True)\n"
IMPATIENT = "crash_recovery.MAX_GROUP_SECONDS = crash_recovery.STUCK_SECONDS = 0.5\n"
DIES = "os.kill(os.getpid(), 9)"


def log_only(location, events):
    with closing(Store(location)) as store:
        scrubber = Scrubber(store.hasher(None))
        with store.writing() as connection:
            log.append(connection, [prepare(sent, scrubber) for sent in events], "sent")


def cursed(location, fault, *arguments, where=PROJECTING, status=0):
    line = Command(location).line(*arguments, "--json")
    # A child process gets the command's module path, and so runs this too as it starts.
    (folder := Path(mkdtemp(dir="."))).joinpath("sitecustomize.py").write_text(
        curse := CURSE.format(fault=fault) + where
    )
    prelude = f"{CAP}sys.path.insert(0, {str(folder.resolve())!r}){curse}"
    done = run_forked(line, "", PATIENCE, prelude)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("fault", "where", "reason"),
    [
        ("bytearray(1 << 33)", PROJECTING, "MemoryError"),
        (DIES, PROJECTING, projector.FATAL),
        ("time.sleep(3600)", IMPATIENT + PROJECTING, projector.FATAL),
    ],
    ids=["memory", "death", "hang"],
)
def test_status_names_the_event_and_forget_removes_it(location, fault, where, reason):
    log_only(location, [SENT[1]] if "sleep" in fault else SENT)
    status = json.loads(cursed(location, fault, "status", where=where))
    (skipped,) = status["skipped_events"]
    assert (skipped["reason"], status["behind"]) == (reason, None)
    with downriver.open(location) as catalog:
        catalog.forget(event=int(skipped["where"].removeprefix("event ")))
        assert "cursed" not in str(list(catalog.export()))
        assert catalog.status().jobs == status["jobs"] == status["events"] - 1


def test_forget_needs_no_projection_even_where_another_bad_event_stays(location):
    log_only(location, SENT)
    assert json.loads(cursed(location, DIES, "forget", "--job", "two"))["removed"] == 1
    with downriver.open(location) as catalog:
        assert edges(catalog.lineage()) == {("one", "t")}
        assert catalog.forget(job="cursed").removed == 1
        assert catalog.lineage().notes == ()


def test_a_process_that_keeps_dying_gets_past_the_event(tmp_path):
    log_only(location := tmp_path / "store.db", [SENT[1]])
    for _ in range(2):
        cursed(location, DIES, "lineage", status=-signal.SIGKILL)
    assert "may be incomplete" in json.loads(cursed(location, DIES, "lineage"))["notes"][0]


def test_status_names_a_job_that_it_cannot_examine_in_time(tmp_path):
    log_only(location := tmp_path / "store.db", SENT[:1])
    with closing(Store(location)) as store:
        projector.catch_up_to_read(store, monitored=False)
    status = json.loads(cursed(location, "time.sleep(3600)", "status", where=IMPATIENT + JUDGING))
    assert status["behind"].endswith("has not got past the runs of one")
    with downriver.open(location) as catalog:
        assert (catalog.profile("one").runs, catalog.status().skipped_events) == (1, ())


def test_an_interrupt_is_not_held_against_an_event(either_catalog, location, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    log_only(location, SENT[:1])
    with monkeypatch.context() as patch:
        patch.setattr(runs, "read_behaviour", interrupted)
        for process in "abc":
            patch.setattr(crash_recovery, "INSTANCE", process)
            with pytest.raises(KeyboardInterrupt):
                either_catalog.lineage()
    assert edges(either_catalog.lineage()) == {("one", "t")}


@pytest.mark.both_engines
def test_a_damaged_event_is_in_nothings_way_and_no_answer_hides_it(command, store_at):
    log_only(store_at, [*SENT, event("sesame")])
    with closing(Store(store_at)) as store, store.writing() as connection:
        connection.execute(
            durable.events.update().where(durable.events.c.seq == 2).values(body=b"?")
        )
    with downriver.open(store_at) as catalog:
        assert [problem.where for problem in catalog.status().skipped_events] == ["event 2"]
        assert "damaged, and were not searched: 2" in catalog.forget(secret="sesame").notes[0]
        exported = []
        with pytest.raises(StoreError, match="forget --event 2"):
            exported.extend(catalog.export())
        assert len(exported) == 3
        late = catalog.impact({"kind": "late", "dataset": "t"})
        for answer in (late, catalog.lineage("t"), catalog.overview()):
            assert "1 part of the log could not be projected" in answer.notes[-1]
        with served_here(store_at) as address, client(address) as http:
            assert http.get("/healthz").json() == {"status": "incomplete"}
        assert "may be incomplete" in command.run("incidents").stderr
        command.run("impact", "--late", "t", "--fail-on", "fails", status=1)
        catalog.forget(event=2)
        assert catalog.overview().notes == ()


@contextmanager
def held_up(monkeypatch, work):
    """Does the work in a thread, which stays in the projection for the length of the block."""
    has_arrived, may_go_on = Event(), Event()

    def observe(run, sql, real=runs.read_behaviour):
        has_arrived.set()
        may_go_on.wait()
        return real(run, sql)

    monkeypatch.setattr(runs, "read_behaviour", observe)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        try:
            assert has_arrived.wait(60)
            yield
        finally:
            may_go_on.set()
        done.result()


def test_readiness_reports_a_projection_that_hangs(location, monkeypatch):
    monkeypatch.setattr(crash_recovery, "HOLDING_SECONDS", 0.05)
    with served_here(location) as address, client(address) as http:
        with held_up(monkeypatch, lambda: http.post("/api/v1/lineage", json=SENT[0])):
            assert http.get("/healthz").json() == {"status": "ok"}
            monkeypatch.setattr(crash_recovery, "STUCK_SECONDS", 0)
            unready = http.get("/healthz")
            assert (unready.status_code, http.get("/livez").status_code) == (503, 200)
            assert "projection is stuck" in unready.json()["error"]
            if "://" not in str(location):
                assert "got past event 1" in http.get("/api/v1/status").json()["behind"]
                assert http.get("/api/v1/overview").status_code == 503
        eventually(lambda: http.get("/healthz").status_code == 200)


def test_readiness_tells_a_backlog_that_stands_from_one_that_advances(location, monkeypatch):
    monkeypatch.setattr(projector.Projector, "catch_up", lambda _: None)
    monkeypatch.setattr(crash_recovery, "STUCK_SECONDS", 0)
    with served_here(location) as address, client(address) as http:
        for sent in SENT:
            http.get("/api/v1/overview").raise_for_status()
            http.post("/api/v1/lineage", json=sent).raise_for_status()
            assert http.get("/healthz").status_code == 200
        assert http.get("/healthz").status_code == 503


@pytest.fixture
def long_log(monkeypatch):
    monkeypatch.setattr(projector, "MAX_SHORT_LOG", 0)
    for name in ("ABANDONED_SECONDS", "REBUILD_WAIT_SECONDS"):
        monkeypatch.setattr(projector, name, 0.05)


@pytest.mark.parametrize("work", [{}, {"event": 2}], ids=["rebuild", "forget"])
def test_reads_are_refused_during_a_rebuild(either_catalog, location, monkeypatch, long_log, work):
    catalog = either_catalog
    catalog.ingest(SENT)
    with served_here(location) as address, client(address) as http:
        with held_up(monkeypatch, lambda: catalog.forget(**work) if work else catalog.rebuild()):
            for read in (catalog.lineage, catalog.incidents):
                with pytest.raises(ProjectionBusyError, match="is rebuilding"):
                    read()
            assert "is rebuilding" in catalog.status().behind
            refused = http.get("/api/v1/incidents")
            assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
            assert http.get("/healthz").json() == {"status": "rebuilding"}
        assert http.get("/api/v1/status").json()["jobs"] == len(SENT) - len(work)


def test_intake_goes_on_during_a_rebuild(either_catalog, location, monkeypatch, long_log):
    either_catalog.ingest(SENT[:2])
    with closing(Store(location)) as store, store.writing() as connection:
        formats.reset_derived(connection)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "is_locked", lambda _: True)
        report = either_catalog.ingest(SENT[2])
    assert (report.accepted, "not projected yet" in report.notices[0].reason) == (1, True)
    # Nobody is at the rebuild any more, so the next reader finishes it.
    assert len(either_catalog.lineage().edges) == 3


def test_a_read_that_a_rebuild_overtakes_is_not_empty(either_catalog):
    def overtaken(store, **options):
        patch.undo()
        projector.catch_up_to_read(store, **options)
        with store.writing() as connection:
            formats.reset_derived(connection)

    either_catalog.ingest(SENT)
    patch = pytest.MonkeyPatch()
    patch.setattr(projector, "catch_up_to_read", overtaken)
    assert len(either_catalog.lineage().edges) == 3
