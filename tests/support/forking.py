"""Runs the command in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from downriver.cli import main

STREAMS = ("stdin", "stdout", "stderr")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["alembic.command", "downriver.cli.stores", "downriver.cli.terminal", "pytest", __name__]
)


def run_forked(line, stdin, timeout, prelude=""):
    """`prelude` is code for the process to run first."""
    with TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in STREAMS]
        files[0].write_text(stdin)
        child = FORKS.Process(
            target=_become_the_command, args=(line, dict(os.environ), files, prelude)
        )
        child.start()
        try:
            child.join(timeout)
            assert child.exitcode is not None, f"{line} did not end"
        finally:
            child.kill()
            child.join()
        return CompletedProcess(line, child.exitcode, files[1].read_text(), files[2].read_text())


def _become_the_command(line, environment, files, prelude):
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, (name, file) in enumerate(zip(STREAMS, files, strict=True)):
        mode = "w" if number else "r"
        with file.open(mode) as opened:
            os.dup2(opened.fileno(), number)
        setattr(sys, name, os.fdopen(number, mode, closefd=False))
    sys.argv = line
    exec(prelude, {})
    main()
