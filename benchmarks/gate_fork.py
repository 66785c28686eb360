"""Run a package's command many times, each in a fork of a process that has imported the package.

    python benchmarks/gate_fork.py MODULE

MODULE has the command's `main`. Each line of input is a JSON list of a folder to run in, a file for
the output, one for the errors, and the arguments. Each line of output is the exit code and CPU
time.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import signal
import sys
import traceback

CRASHED = 70
MAX_SECONDS = 300


def import_all(package):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", lambda _: None):
        if "__main__" not in module.name and "agent" not in module.name:
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)


def run(main, folder, output, errors, *arguments):
    os.chdir(folder)
    for stream, path in ((1, output), (2, errors)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
    sys.argv[1:] = arguments
    signal.alarm(MAX_SECONDS)
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0
    except Exception:
        traceback.print_exc()
        return CRASHED
    return 0


if __name__ == "__main__":
    main = importlib.import_module(sys.argv[1]).main
    import_all(sys.modules[sys.argv[1].partition(".")[0]])
    for line in sys.stdin:
        if not (child := os.fork()):
            code = run(main, *json.loads(line))
            sys.stdout.flush()
            os._exit(code)
        _, status, usage = os.wait4(child, 0)
        print([os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime], flush=True)
