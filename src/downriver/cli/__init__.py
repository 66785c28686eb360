"""The `downriver` command.

A command imports what it needs when it runs, so that `--help` answers at once.
"""

import atexit
import gc
import io
import sys

from downriver.cli.app import app
from downriver.model.errors import DownriverError

UNUSABLE = 2
# Events are many small objects with no cycles, which the collector would visit over and over.
GC_THRESHOLD = 50_000


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # Python would otherwise go through every object once more before it ends.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="downriver")
    except DownriverError as error:
        from downriver.cli.terminal import warn

        warn(f"Error: {error}")
        sys.exit(UNUSABLE)
    except MemoryError:
        print("Error: there is not enough memory for this", file=sys.stderr)
        sys.exit(UNUSABLE)
