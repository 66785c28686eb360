"""Printing what `impact` finds, and the exit status that follows from it."""

import sys
from dataclasses import dataclass, field

from msgspec.structs import replace

from downriver.catalog.catalog import Catalog
from downriver.catalog.methods.changes import is_incomplete, keep_predictions
from downriver.cli.change_options import Gate
from downriver.cli.changes import trips
from downriver.cli.terminal import print_json, warn
from downriver.cli.views.impact import show_diff, show_impact
from downriver.cli.views.markdown import as_markdown
from downriver.model.changes import Change, Impact
from downriver.model.edits import DiffImpact, EditKind
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.reports import Problem
from downriver.sources.changes import read_changes

# More changes than this in one file are a survey, not a plan.
MOST_KEPT = 20


@dataclass
class Answers:
    as_json: bool
    as_markdown: bool
    gate: Gate | None
    _answered: int = 0
    _refused: int = 0
    _tripped: bool = False
    _to_keep: list[Impact] = field(default_factory=list)

    def give(self, answer: Impact | DiffImpact) -> None:
        self._answered += 1
        self._tripped |= trips(self.gate, (asset.outcome for asset in answer.assets))
        if self.gate and isinstance(answer, DiffImpact):
            # A broken file that writes no table has no asset to fail.
            self._tripped |= any(edit.kind is EditKind.BROKEN for edit in answer.edits)
        if isinstance(answer, Impact) and self._answered <= MOST_KEPT:
            self._to_keep.append(answer)
        if self.as_json:
            print_json(answer)
        elif self.as_markdown:
            sys.stdout.buffer.write(as_markdown(answer).encode())
        elif isinstance(answer, Impact):
            show_impact(answer)
        else:
            show_diff(answer)

    def give_each(self, catalog: Catalog, file: str, namespace: str | None) -> None:
        """A bad change gets a line too, so that answers match questions."""
        for item in read_changes(file):
            answer = item if isinstance(item, Problem) else _answer(catalog, *item, namespace)
            if isinstance(answer, Impact):
                self.give(answer)
                continue
            self._refused += 1
            warn(f"{answer.where}: {answer.reason}")
            if self.as_json:
                print_json({"assets": [], "error": answer.reason})

    def finish(self, catalog: Catalog) -> int:
        """Gives the exit status. The answers are out before the store's lock is waited for."""
        sys.stdout.flush()
        if self._answered <= MOST_KEPT:
            keep_predictions(catalog, self._to_keep)
        if self._tripped:
            warn(f"Stopped by --fail-on {self.gate}.")
        elif self.gate and is_incomplete(catalog):
            warn(f"--fail-on {self.gate} cannot pass while part of the log is not projected.")
            self._tripped = True
        if self._refused and not self._answered:
            return 2
        return int(self._tripped or self._refused > 0)


def _answer(
    catalog: Catalog, where: str, change: Change, namespace: str | None
) -> Impact | Problem:
    try:
        return catalog.impact(replace(change, namespace=change.namespace or namespace))
    except (InputError, UnknownNameError, AmbiguousNameError) as error:
        return Problem(where, str(error))
