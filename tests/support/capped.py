"""The command in a process of its own, with a cap on its memory and its CPU time."""

import os
import subprocess
import sys

MEMORY = 2 << 30
CPU_SECONDS = 120

CAP = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
"""
COMMAND = "from downriver.cli import main; main()"
# Each thread reserves address space, and a larger machine would start more of them.
FEW_THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}


def run_capped(code, *arguments, status=0, **options):
    line = [sys.executable, "-c", CAP + code, *map(str, arguments)]
    environment = os.environ | FEW_THREADS
    done = subprocess.run(line, env=environment, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done
