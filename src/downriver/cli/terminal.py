"""Prints for a person. Users' text stays text: never markup, and never an escape sequence."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import msgspec
from rich import progress
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from downriver.model.reports import Problem, Progress

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# A pipe has no width, and a name that is folded cannot be found with grep.
WIDTH_OF_A_PIPE = 10_000
MAX_LISTED = 20
REDRAW_SECONDS = 0.1


def plain(text: object, style: str = "") -> Text:
    return Text(CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text)), style)


def lines(text: str, style: str = "") -> Text:
    return Text("\n").join(plain(line.expandtabs(4), style) for line in text.splitlines())


def diff_lines(diff: str) -> Text:
    styles = {"+": "green", "-": "red", "@": "dim"}
    return Text("\n").join(lines(line, styles.get(line[:1], "")) for line in diff.splitlines())


def show(*parts: RenderableType) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH_OF_A_PIPE
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().split("\n")[:-1])
    sys.stdout.flush()


def warn(message: str) -> None:
    print(lines(message).plain, file=sys.stderr)


def warn_of(label: str, problems: Sequence[Problem]) -> None:
    for problem in problems[:MAX_LISTED]:
        warn(f"{label}: {plain(problem.where).plain}: {problem.reason}")
    if len(problems) > MAX_LISTED:
        warn(the_rest(problems))


def the_rest(listed: Sequence[object]) -> str:
    return f"… and {len(listed) - MAX_LISTED:,} more, which --json lists."


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Build a table. A header that ends in `>` aligns its column to the right."""
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        title = header.removesuffix(">")
        grid.add_column(title, justify="left" if title == header else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid


def heading(text: str) -> Text:
    return Text("\n") + plain(text, "bold")


def section(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None
) -> None:
    """Print a table under a heading, unless it has no rows."""
    if rows:
        show(heading(title), table(headers, rows[:most]))
    if most and len(rows) > most:
        show(plain(f"and {len(rows) - most:,} more", "dim"))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = ("{task.description}", progress.BarColumn(), progress.MofNCompleteColumn())
    bar = progress.Progress(
        *columns,
        console=console,
        transient=True,
        # A refreshing thread would stop the process from forking its workers.
        auto_refresh=False,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}
    drawn = 0.0

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal drawn
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage, total=total)
        bar.update(tasks[stage], completed=done)
        if monotonic() > drawn + REDRAW_SECONDS:
            bar.refresh()
            drawn = monotonic()

    with bar:
        yield report
