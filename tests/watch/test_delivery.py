import os
import socket
import subprocess

import pytest

from downriver.model.names import Name
from downriver.plugins.sources import ReadOptions
from downriver.sources.watch.run import watch_command
from tests.support.postgres import free_port

ECHO = ("--job", "job", "--", "echo", "ran")


def is_undisturbed(done):
    return (done.stdout, done.stderr) == ("ran\n", "")


def test_runs_wait_while_the_server_is_down_and_arrive_once(command, catalog):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    assert is_undisturbed(command.run("watch", "--url", url, *ECHO))
    assert "the run waits in" in command.run("watch", "--verbose", "--url", url, *ECHO).stderr
    assert "cannot reach" in command.run("flush", "--url", url, status=2).stderr
    assert catalog.status().events == 0
    with command.serving(port):
        assert is_undisturbed(command.run("watch", "--url", url, *ECHO))
        assert command.json("flush", "--url", url) == {"sent": 0}
    assert (catalog.profile("job").runs, catalog.status().events) == (3, 6)


def test_a_server_that_hangs_does_not_hold_the_job(command, catalog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert is_undisturbed(command.run("watch", "--url", f"http://127.0.0.1:{port}", *ECHO))
    with command.serving(port) as url:
        assert command.json("flush", "--url", url) == {"sent": 1}
    assert catalog.profile("job").runs == 1


@pytest.mark.sqlite
def test_a_run_waits_for_a_store_that_cannot_be_used(command):
    command.store.write_text("This is no database. " * 100)
    assert is_undisturbed(command.run("watch", *ECHO))
    command.store.unlink()
    assert command.json("flush") == {"sent": 1}
    assert command.json("profile", "job")["runs"] == 1


@pytest.mark.sqlite
def test_with_nowhere_to_write_the_job_still_runs(command):
    line = ["prlimit", "--fsize=0", *command.line("watch", *ECHO)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "the run is lost" in done.stderr
    assert "Traceback" not in done.stderr
    assert command.json("flush") == {"sent": 0}
    (lost,) = command.json("status")["unresolved"]
    assert "1 run of an unknown job" in lost["reason"]
    assert "the spool could not be written" in lost["reason"]


@pytest.mark.parametrize("stage", ["prepare", "collect"])
def test_an_observer_that_fails_is_only_a_gap(stage):
    class Broken:
        def prepare(self, watched, environment):
            return 1 / 0 if stage == "prepare" else {}

        def collect(self, watched):
            return 1 / 0

    job = Name("watch", "job")
    outcome = watch_command(["true"], os.environ, job, [Broken()], ReadOptions(), lambda _: None)
    assert outcome.status == 0
    assert outcome.gaps == ["Broken failed: ZeroDivisionError: division by zero"]
