"""The `impact` command."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from rich.text import Text
from typer import Argument, Context, Exit, Option

from downriver.api.catalog import Catalog
from downriver.api.changes import is_incomplete, keep_predictions
from downriver.cli import change_options as flag
from downriver.cli.change_options import Gate, trips
from downriver.cli.options import AsJson, DefaultDatabase, DefaultSchema, Dialect, Namespace, Store
from downriver.cli.terminal import counted, plain, print_json, show, table, warn
from downriver.model.changes import AssetImpact, Change, DiffImpact, Edit, EditKind, Impact, Outcome
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.reports import Problem
from downriver.sources.changes import read_changes

# MERGED cli.impact

Diff = Annotated[
    str | None,
    Option(
        metavar="BEFORE",
        help="Work out the changes from a dbt manifest, a SQL folder or a git revision.",
    ),
]
After = Annotated[
    str | None,
    Argument(metavar="AFTER", help="With --diff: the new version. By default, this folder."),
]
AsMarkdown = Annotated[bool, Option("--markdown", help="Print a comment for a pull request.")]


def impact(
    context: Context,
    after: After = None,
    drop: flag.Drop = None,
    rename: flag.Rename = None,
    retype: flag.Retype = None,
    nulls: flag.Nulls = None,
    rescale: flag.Rescale = None,
    duplicate_rows: flag.DuplicateRows = None,
    lose_rows: flag.LoseRows = None,
    logic: flag.Logic = None,
    sql: flag.NewSql = None,
    late: flag.Late = None,
    each: flag.Each = None,
    diff: Diff = None,
    fail_on: flag.FailOn = None,
    markdown: AsMarkdown = False,
    namespace: Namespace = None,
    dialect: Dialect = None,
    default_database: DefaultDatabase = None,
    default_schema: DefaultSchema = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Predict what a change would break."""
    from downriver.api.changes import has_dataset
    from downriver.cli.change_options import change_from_flag, given_flags
    from downriver.cli.stores import existing_catalog

    given = given_flags(context.params)
    if len(given) + (diff is not None) != 1 or (after and diff is None):
        raise InputError(
            "give one change, such as --drop TABLE.COLUMN; or several, "
            "with --each FILE or --diff BEFORE [AFTER]"
        )
    if markdown and as_json:
        raise InputError("give --markdown or --json, not both")
    answers = Answers(as_json, markdown, fail_on)
    with existing_catalog(store, is_optional=diff is not None) as catalog:
        if diff is not None:
            answers.give(
                catalog.impact_of_diff(
                    diff,
                    after or ".",
                    namespace=namespace,
                    dialect=dialect,
                    default_database=default_database,
                    default_schema=default_schema,
                )
            )
        elif each:
            answers.give_each(catalog, each[0], namespace)
        else:
            is_dataset = partial(has_dataset, catalog, namespace)
            change = change_from_flag(*given[0], sql, is_dataset) | {"namespace": namespace}
            answers.give(catalog.impact(change))
        raise Exit(answers.finish(catalog))


# MERGED cli.views.impact

STYLES = dict(zip(Outcome, ("bold red", "yellow", "cyan", "green"), strict=True))
WORDING = {
    EditKind.DROPPED: "drops {}",
    EditKind.EXPRESSION: "changes the expression of {}",
    EditKind.ADDED: "adds {}",
}


def title_of(change: Change) -> str:
    subject = f"{change.dataset}.{change.column}" if change.column else change.dataset
    return f"{change.kind.replace('_', ' ')} {subject}{f' to {change.to}' if change.to else ''}"


def tally(outcomes: Iterable[Outcome]) -> str:
    found = list(outcomes)
    return ", ".join(
        f"{count} {outcome if count == 1 else outcome.removesuffix('s')}"
        for outcome in Outcome
        if (count := found.count(outcome))
    )


def verdict_on(diff: DiffImpact) -> str:
    if not diff.edits:
        return "No table is made differently"
    edits = counted(len(diff.edits), "edit")
    if diff.assets:
        return f"{edits}; downstream, {tally(asset.outcome for asset in diff.assets)}"
    if not all(map(_is_harmless, diff.edits)):
        return f"{edits}, with nothing known downstream"
    return f"{edits}, harmless"


def _is_harmless(edit: Edit) -> bool:
    return edit.change is None and edit.kind is not EditKind.BROKEN


def edits_in_words(edits: Iterable[Edit]) -> list[tuple[str, str]]:
    """The harmful first. Edits that differ only in their column share a line."""
    alike: dict[tuple[str, str], list[Edit]] = {}
    for edit in sorted(edits, key=_is_harmless):
        alike.setdefault((edit.dataset, WORDING.get(edit.kind, edit.what)), []).append(edit)
    rows = []
    for (dataset, wording), (first, *others) in alike.items():
        columns = ", ".join(edit.column or "" for edit in (first, *others))
        what = wording.format(columns) if first.kind in WORDING else first.what
        rows.append((dataset, f"{what}: harmless" if _is_harmless(first) else what))
    return rows


def show_impact(impact: Impact) -> None:
    for note in impact.notes:
        warn(f"Note: {note}")
    said = tally(asset.outcome for asset in impact.assets)
    title = plain(title_of(impact.change), "bold")
    show(Text.assemble(title, f": {said or 'no dataset is known to be made from it.'}"), "")
    _show_assets(impact.assets)


def show_diff(diff: DiffImpact) -> None:
    for note in diff.notes:
        warn(f"Note: {note}")
    show(plain(verdict_on(diff), "bold"), "")
    if diff.edits:
        show(table(["dataset", "edit"], edits_in_words(diff.edits)), "")
    _show_assets(diff.assets)


def _show_assets(assets: Sequence[AssetImpact]) -> None:
    rows = [
        (
            plain(a.outcome, STYLES[a.outcome]),
            f"{a.probability:.0%}",
            a.name,
            a.kind,
            ", ".join(a.owners),
            a.why,
        )
        for a in assets
        if a.reachable
    ]
    if rows:
        show(table(["outcome", "risk>", "asset", "kind", "owner", "why"], rows), "")
    if spared := [asset.name for asset in assets if not asset.reachable]:
        show(plain(f"Downstream, but out of its reach: {', '.join(spared)}", "dim"), "")


# MERGED cli.views.markdown
# A comment for a pull request. Names go in code spans, where nothing is a link or a mention.

# GitHub refuses a comment of more than 65,536 characters.
ROOM_FOR_A_TABLE = 14_000
LONGEST_TEXT = 400
HARMLESS_WORD = re.compile(r"[A-Za-z]+(?:'s)?[,.:;]?|\d{1,6}%?")


def as_markdown(answer: Impact | DiffImpact) -> str:
    if isinstance(answer, Impact):
        said = tally(asset.outcome for asset in answer.assets) or "nothing known downstream"
        parts = [f"### Downriver: {_prose(title_of(answer.change))}: {said}"]
    else:
        rows = [(_code(dataset), _prose(what)) for dataset, what in edits_in_words(answer.edits)]
        parts = [f"### Downriver: {verdict_on(answer)}", _table(["Dataset", "Edit"], rows)]
    parts.append(_assets([a for a in answer.assets if a.outcome is not Outcome.UNAFFECTED]))
    if unlikely := [a for a in answer.assets if a.reachable and a.outcome is Outcome.UNAFFECTED]:
        summary = f"<summary>{len(unlikely)} more within reach, but unlikely to change</summary>"
        parts.append(f"<details>{summary}\n\n{_assets(unlikely)}\n\n</details>")
    parts.append(_within_room([f"- Note: {_prose(note)}" for note in answer.notes]))
    return "\n\n".join(filter(None, parts)) + "\n\n"


def _assets(assets: Iterable[AssetImpact]) -> str:
    rows = [
        (
            f"**{asset.outcome}**" if asset.outcome is Outcome.FAILS else asset.outcome,
            f"{asset.probability:.0%}",
            _code(asset.name),
            asset.kind.replace("ml_", "ML "),
            ", ".join(map(_code, asset.owners)),
            _prose(asset.why),
        )
        for asset in assets
    ]
    return _table(["Outcome", "Risk", "Asset", "Kind", "Owner", "Why"], rows)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows) if rows else ()
    return _within_room(
        ["| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines]
    )


def _within_room(lines: Sequence[str]) -> str:
    used = 0
    for shown, line in enumerate(lines):
        if (used := used + len(line) + 1) > ROOM_FOR_A_TABLE:
            return "\n".join([*lines[:shown], "", f"And {len(lines) - shown:,} more."])
    return "\n".join(lines)


def _prose(text: str) -> str:
    """Our sentences hold users' names, so any word that is not plain letters is made code."""
    words = _shortened(text).split()
    return " ".join(word if HARMLESS_WORD.fullmatch(word) else _word(word) for word in words)


def _word(word: str) -> str:
    name, ending = (word[:-1], word[-1]) if len(word) > 1 and word[-1] in ",.:;" else (word, "")
    return _code(name) + ending


def _code(text: str) -> str:
    text = _shortened(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if fence != "`" or not text.strip() else f"`{text}`"


def _shortened(text: str) -> str:
    return plain(text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…").plain


# MERGED cli.answers
# Printing what `impact` finds, and the exit status that follows from it.

# More changes than this in one file are a survey, not a plan.
MAX_KEPT = 20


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
        if isinstance(answer, Impact) and self._answered <= MAX_KEPT:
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
        if self._answered <= MAX_KEPT:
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
