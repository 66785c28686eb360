"""Any command under `watch` behaves as it does alone, and is recorded."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from downriver.sources.watch import run as process
from downriver.sources.watch.run import default_job_name

ECHO = 'cat; echo "$1 $MARK"; echo problem >&2; echo more >&3; exit 3'
WAITS = "echo ready; while :; do sleep 0.05; done"


def watching(command, *program):
    return command.line("watch", "--job", "job", "--", *program)


def test_streams_descriptors_arguments_and_status_are_the_commands_own(command, catalog, tmp_path):
    def outcome(program):
        line = ["sh", "-c", '"$@" 3>extra', "sh", *program]
        environment = {**os.environ, "MARK": "kept"}
        done = subprocess.run(line, input=b"\xffin\n", capture_output=True, env=environment)
        return done.returncode, done.stdout, done.stderr, (tmp_path / "extra").read_text()

    program = ["sh", "-c", ECHO, "sh", "--help"]
    expected = (3, b"\xffin\n--help kept\n", b"problem\n", "more\n")
    assert outcome(program) == outcome(watching(command, *program)) == expected
    (run,) = catalog.job("job").recent_runs
    assert (run.state, run.error) == ("failed", "exited with status 3")


def test_the_costs_of_children_count(command, catalog):
    # Each holds its memory until both have it, and for longer than the slowest sampling.
    child = (
        "import glob, os, time; held = b'x' * 200_000_000; open(f'{os.getpid()}.up', 'w').close()\n"
        "while len(glob.glob('*.up')) < 2 or time.process_time() < 0.5: pass\n"
        "time.sleep(2)"
    )
    command.run("watch", "sh", "-c", '"$0" -c "$1" & "$0" -c "$1"; wait', sys.executable, child)
    metrics = catalog.job("sh").recent_runs[0].metrics
    assert metrics["peak_memory_bytes"] > 400_000_000
    assert metrics["cpu_seconds"] >= 1
    assert metrics["duration_seconds"] >= 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_command_and_ends_watch_alike(command, catalog, number):
    line = watching(command, "sh", "-c", WAITS)
    with subprocess.Popen(line, stdout=subprocess.PIPE, start_new_session=True) as watch:
        watch.stdout.readline()
        watch.send_signal(number)
    assert watch.returncode == -number
    (run,) = catalog.job("job").recent_runs
    assert (run.state, run.error.startswith(f"killed by signal {number}")) == ("failed", True)


def test_a_command_that_handles_the_signal_chooses_its_own_end(command, catalog):
    line = watching(command, "sh", "-c", f"trap 'echo tidy; exit 0' TERM; {WAITS}")
    with subprocess.Popen(line, stdout=subprocess.PIPE) as watch:
        watch.stdout.readline()
        watch.terminate()
        assert watch.stdout.read() == b"tidy\n"
    assert (watch.returncode, catalog.job("job").recent_runs[0].state) == (0, "completed")


def test_a_killed_command_is_a_failed_run(command, catalog):
    command.run("watch", "--job", "job", "sh", "-c", "kill -9 $$", status=-signal.SIGKILL)
    assert catalog.profile("job").failures == 1


def test_what_nohup_ignores_stays_ignored(command):
    line = ["nohup", *watching(command, "sh", "-c", "kill -HUP $$; echo alive")]
    assert subprocess.check_output(line, stdin=subprocess.DEVNULL) == b"alive\n"


def test_the_keyboards_interrupt_arrives_once(command):
    counts = (
        "import signal, time; got = []; signal.signal(signal.SIGINT, lambda *_: got.append(1))\n"
        "print('ready', flush=True)\n"
        "while not got: time.sleep(0.01)\n"
        "time.sleep(0.5); print('interrupts', len(got))"
    )
    ours, theirs = pty.openpty()
    line = ["setsid", "--ctty", *watching(command, sys.executable, "-c", counts)]
    with (
        os.fdopen(ours, "r+b", buffering=0) as terminal,
        subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs),
    ):
        os.close(theirs)
        terminal.readline()
        terminal.write(b"\x03")
        assert b"interrupts 1" in terminal.readline()
        assert b"recorded a run of job" in terminal.readline()


@pytest.mark.parametrize(("is_from_keyboard", "status"), [(True, 0), (False, -signal.SIGINT)])
def test_an_interrupt_as_the_command_starts_is_passed_on_unless_the_terminal_did(
    monkeypatch, is_from_keyboard, status
):
    start = subprocess.Popen
    waiting, finish = os.pipe()

    def interrupted(line, **options):
        child = start(line, stdin=waiting, **options)
        signal.raise_signal(signal.SIGINT)
        return child

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    monkeypatch.setattr(process, "_is_in_the_foreground", lambda: is_from_keyboard)
    ending = process.run_command(["cat"], os.environ, lambda: os.close(finish))
    os.close(waiting)
    assert ending.status == status


def test_a_command_that_cannot_start(command, catalog, tmp_path):
    (tmp_path / "plain").touch()
    assert "cannot run absent" in command.run("watch", "absent", status=127).stderr
    assert "Permission denied" in command.run("watch", "./plain", status=126).stderr
    assert catalog.profile("absent").failures == 1


def test_broken_settings_do_not_stop_the_command(command, tmp_path):
    (tmp_path / "downriver.toml").write_text("[")
    done = command.run("watch", "echo", "ran")
    assert (done.stdout, "without recording" in done.stderr) == ("ran\n", True)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("python3.12 -u jobs/etl.py --day 2026-01-05", "etl"),
        ("uv run python -m bank.nightly", "bank.nightly"),
        ("spark-submit --py-files lib.py --conf a=b.jar job.py in.py", "job"),
        ("uv run dbt --quiet build --select x", "dbt build"),
        ("./load.sh other.py", "load"),
        ("python -c pass x.py", "python"),
        ("psql -f x.sql", "psql"),
    ],
)
def test_default_job_names(line, name):
    assert default_job_name(line.split()) == name
