"""Run several dbt commands in one process, which saves starting dbt for each.

This runs in dbt's own environment. Each line of the input is a folder, where to keep the
artifacts, and the command. The answer is a line with what the command listed.
"""

import json
import os
import sys

from dbt.cli.main import dbtRunner

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in sys.stdin:
    folder, target, arguments = json.loads(line)
    os.chdir(folder)
    done = dbtRunner().invoke([*arguments, "--target-path", target, "--log-level", "error"])
    listed = done.result if isinstance(done.result, list) else []
    print(json.dumps([str(done.exception or ""), listed]), file=answers, flush=True)
