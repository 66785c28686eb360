"""The `impact` command, and its answers for a terminal or a pull request."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec.structs import replace
from typer import Argument, Context, Exit, Option

from downriver.api.catalog import Catalog
from downriver.api.changes import has_dataset, is_incomplete, keep_predictions
from downriver.cli import change_options as flag
from downriver.cli.change_options import Gate, change_from_flag, given_flags, trips
from downriver.cli.lineage import show_gaps
from downriver.cli.options import AsJson, DefaultDatabase, DefaultSchema, Dialect, Namespace, Store
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import counted, plain, print_json, show, table, warn
from downriver.model.changes import AssetImpact, Change, DiffImpact, Edit, EditKind, Impact, Outcome
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.reports import Problem
from downriver.sources.changes import read_changes

STYLES = dict(zip(Outcome, ("bold red", "yellow", "cyan", "green"), strict=True))
WORDING = {
    EditKind.DROPPED: "drops {}",
    EditKind.EXPRESSION: "changes the expression of {}",
    EditKind.ADDED: "adds {}",
}
# GitHub refuses a comment of more than 65,536 characters.
MAX_TABLE_LENGTH = 14_000
MAX_TEXT_LENGTH = 400
HARMLESS_WORD = re.compile(r"[A-Za-z]+(?:'s)?[,.:;]?|\d{1,6}%?")
# More changes than this in one file are a survey, not a plan.
MAX_KEPT = 20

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
    given = given_flags(context.params)
    if len(given) + (diff is not None) != 1 or (after and diff is None):
        raise InputError(
            "give one change, such as --drop TABLE.COLUMN; or several, "
            "with --each FILE or --diff BEFORE [AFTER]"
        )
    if markdown and as_json:
        raise InputError("give --markdown or --json, not both")
    with existing_catalog(store, is_optional=diff is not None) as catalog:
        answers: Iterable[Impact | DiffImpact | Problem]
        if diff is not None:
            found = catalog.impact_of_diff(
                diff,
                after or ".",
                namespace=namespace,
                dialect=dialect,
                default_database=default_database,
                default_schema=default_schema,
            )
            answers = [found]
        elif each:
            answers = _answer_each(catalog, each[0], namespace)
        else:
            change = change_from_flag(*given[0], sql, partial(has_dataset, catalog, namespace))
            answers = [catalog.impact(change | {"namespace": namespace})]
        output = print_json if as_json else _print_markdown if markdown else _show_answer
        raise Exit(_report(catalog, answers, output, fail_on))


def _answer_each(catalog: Catalog, file: str, namespace: str | None) -> Iterator[Impact | Problem]:
    for item in read_changes(file):
        if isinstance(item, Problem):
            yield item
            continue
        where, change = item
        try:
            yield catalog.impact(replace(change, namespace=change.namespace or namespace))
        except (InputError, UnknownNameError, AmbiguousNameError) as error:
            yield Problem(where, str(error))


def _report(
    catalog: Catalog,
    answers: Iterable[Impact | DiffImpact | Problem],
    output: Callable[[Any], None],
    gate: Gate | None,
) -> int:
    """Print each answer as it comes, keep the predictions, and give the exit status."""
    answered, refused, tripped = 0, 0, False
    to_keep: list[Impact] = []
    for answer in answers:
        if isinstance(answer, Problem):
            refused += 1
            warn(f"{answer.where}: {answer.reason}")
            # A bad change gets a line too, so that answers match questions.
            if output is print_json:
                print_json({"assets": [], "error": answer.reason})
            continue
        answered += 1
        output(answer)
        tripped |= trips(gate, (asset.outcome for asset in answer.assets))
        if isinstance(answer, DiffImpact):
            # A broken file that writes no table has no asset to fail.
            tripped |= bool(gate) and any(edit.kind is EditKind.BROKEN for edit in answer.edits)
        else:
            to_keep = [*to_keep, answer] if answered <= MAX_KEPT else []
    # The answers are out before the store's lock is waited for.
    sys.stdout.flush()
    keep_predictions(catalog, to_keep)
    if tripped:
        warn(f"Stopped by --fail-on {gate}.")
    elif tripped := bool(gate and is_incomplete(catalog)):
        warn(f"--fail-on {gate} cannot pass while part of the log is not projected.")
    return 2 if refused and not answered else int(tripped or refused > 0)


def format_change(change: Change) -> str:
    subject = f"{change.dataset}.{change.column}" if change.column else change.dataset
    return f"{change.kind.replace('_', ' ')} {subject}{f' to {change.to}' if change.to else ''}"


def format_outcomes(outcomes: Iterable[Outcome]) -> str:
    found = list(outcomes)
    return ", ".join(
        f"{count} {(outcome if count == 1 else outcome.removesuffix('s')).replace('_', ' ')}"
        for outcome in Outcome
        if (count := found.count(outcome))
    )


def _headline(answer: Impact | DiffImpact, quote: Callable[[str], str] = str) -> str:
    outcomes = format_outcomes(asset.outcome for asset in answer.assets)
    if isinstance(answer, Impact):
        found = outcomes or "no dataset is known to be made from it."
        return f"{quote(format_change(answer.change))}: {found}"
    if not answer.edits:
        return "No table is made differently"
    edits = counted(len(answer.edits), "edit")
    if outcomes:
        return f"{edits}; downstream, {outcomes}"
    is_harmless = all(map(_is_harmless, answer.edits))
    return f"{edits}, {'harmless' if is_harmless else 'with nothing known downstream'}"


def _is_harmless(edit: Edit) -> bool:
    return edit.change is None and edit.kind is not EditKind.BROKEN


def _edit_rows(answer: Impact | DiffImpact) -> list[tuple[str, str]]:
    """Describe the edits, harmful ones first. Those that differ only in a column share a row."""
    edits = answer.edits if isinstance(answer, DiffImpact) else ()
    alike: dict[tuple[str, str], list[Edit]] = {}
    for edit in sorted(edits, key=_is_harmless):
        alike.setdefault((edit.dataset, WORDING.get(edit.kind, edit.what)), []).append(edit)
    rows = []
    for (dataset, wording), (first, *others) in alike.items():
        columns = ", ".join(edit.column or "" for edit in (first, *others))
        what = wording.format(columns) if first.kind in WORDING else first.what
        rows.append((dataset, f"{what}: harmless" if _is_harmless(first) else what))
    return rows


def _show_answer(answer: Impact | DiffImpact) -> None:
    for note in answer.notes:
        warn(f"Note: {note}")
    show(plain(_headline(answer), "bold"), "")
    if edits := _edit_rows(answer):
        show(table(["dataset", "edit"], edits), "")
    rows = [
        (
            plain(a.outcome, STYLES[a.outcome]),
            f"{a.probability:.0%}",
            a.name,
            a.kind,
            ", ".join(a.owners),
            a.why,
        )
        for a in answer.assets
        if a.reachable
    ]
    if rows:
        show(table(["outcome", "risk>", "asset", "kind", "owner", "why"], rows), "")
    if spared := [asset.name for asset in answer.assets if not asset.reachable]:
        show(plain(f"Downstream, but out of its reach: {', '.join(spared)}", "dim"), "")
    show_gaps(answer.unchecked, "Unchecked")


def _print_markdown(answer: Impact | DiffImpact) -> None:
    sys.stdout.buffer.write(as_markdown(answer).encode())


def as_markdown(answer: Impact | DiffImpact) -> str:
    """Format a comment for a pull request. Names go in code spans, which link to nothing."""
    rows = [(_code(dataset), _prose(what)) for dataset, what in _edit_rows(answer)]
    parts = [f"### Downriver: {_headline(answer, _prose)}", _table(["Dataset", "Edit"], rows)]
    parts.append(_assets(a for a in answer.assets if a.outcome in (Outcome.FAILS, Outcome.CHANGES)))
    if doubtful := [
        a
        for a in answer.assets
        if a.outcome is Outcome.MAY_CHANGE or (a.reachable and a.outcome is Outcome.UNAFFECTED)
    ]:
        summary = f"<summary>{len(doubtful)} more may change</summary>"
        parts.append(f"<details>{summary}\n\n{_assets(doubtful)}\n\n</details>")
    notes = [f"- Note: {_prose(note)}" for note in answer.notes]
    notes += [f"- Unchecked: {_code(g.where)}: {_prose(g.reason)}" for g in answer.unchecked]
    parts.append(_cut_to_fit(notes))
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
    return _cut_to_fit(
        ["| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines]
    )


def _cut_to_fit(lines: Sequence[str]) -> str:
    used = 0
    for shown, line in enumerate(lines):
        if (used := used + len(line) + 1) > MAX_TABLE_LENGTH:
            return "\n".join([*lines[:shown], "", f"And {len(lines) - shown:,} more."])
    return "\n".join(lines)


def _prose(text: str) -> str:
    """Put each word that is not plain letters in a code span, since it may be a user's name."""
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
    return plain(text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…").plain
