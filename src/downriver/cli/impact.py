"""The `impact` command, the flags that `rehearse` shares, and the answers for a pull request."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

from msgspec.structs import replace
from typer import Context, Exit, Option

from downriver.api.catalog import Catalog
from downriver.api.changes import has_dataset, is_incomplete, keep_predictions
from downriver.cli.lineage import show_gaps
from downriver.cli.options import (
    AsJson,
    DefaultDatabase,
    DefaultSchema,
    Dialect,
    Namespace,
    Store,
    argument,
    flag,
    option,
)
from downriver.cli.stores import existing_catalog
from downriver.cli.terminal import plain, print_json, show, table, warn
from downriver.model.changes import (
    NEEDS,
    AssetImpact,
    Change,
    ChangeKind,
    DiffImpact,
    Edit,
    EditKind,
    Impact,
    Outcome,
)
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.formatting import counted
from downriver.model.reports import Problem
from downriver.sources.changes import read_changes
from downriver.sources.sql_text import read_sql_file

VALUE_OF = {
    ChangeKind.RENAME: "to",
    ChangeKind.RETYPE: "to",
    ChangeKind.RESCALE: "factor",
    ChangeKind.NULLS: "fraction",
    ChangeKind.DUPLICATE_ROWS: "fraction",
    ChangeKind.LOSE_ROWS: "fraction",
}
OF_ROWS = (ChangeKind.DUPLICATE_ROWS, ChangeKind.LOSE_ROWS, ChangeKind.LATE)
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

Given = list[str] | None


class Gate(StrEnum):
    FAILS = "fails"
    CHANGES = "changes"


def _change(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


Drop = Annotated[Given, _change("T[.C]", "Drop a column, or a whole dataset.")]
Rename = Annotated[Given, _change("T[.C]=NEW", "Rename a column or a dataset.")]
Retype = Annotated[Given, _change("T.C=TYPE", "Change a column's type.")]
Nulls = Annotated[Given, _change("T.C[=FRACTION]", "Some of a column goes null.")]
Rescale = Annotated[Given, _change("T.C[=FACTOR]", "A column's unit changes.")]
DuplicateRows = Annotated[Given, _change("T[=FRACTION]", "Some rows come twice.")]
LoseRows = Annotated[Given, _change("T[=FRACTION]", "Some rows go missing.")]
Logic = Annotated[Given, _change("T[.C]", "How a dataset or column is made changes.")]
NewSql = Annotated[str | None, Option("--sql", metavar="FILE", help="With --logic: the new SQL.")]
Late = Annotated[Given, _change("T", "A dataset arrives late.")]
Each = Annotated[Given, _change("FILE", "Answer each change in a JSON Lines file.")]
FailOn = Annotated[
    Gate | None, Option(help="Exit with 1 if anything downstream fails; or fails or may change.")
]


def given_flags(parameters: Mapping[str, Any]) -> list[tuple[str, str]]:
    """List each flag that names a change or a file of them, with its text."""
    if parameters["sql"] and not parameters["logic"]:
        raise InputError("--sql goes with --logic TABLE")
    return [(name, text) for name in (*ChangeKind, "each") for text in parameters[name] or ()]


def change_from_flag(
    name: str, text: str, sql_file: str | None, is_dataset: Callable[[str], bool]
) -> dict[str, Any]:
    kind = ChangeKind(name)
    change: dict[str, Any] = {"kind": kind, "dataset": text}
    if kind in VALUE_OF and "=" in text:
        change["dataset"], _, change[VALUE_OF[kind]] = text.rpartition("=")
    if kind not in OF_ROWS:
        must_split = "column" in NEEDS.get(kind, ())
        change["dataset"], change["column"] = _split(change["dataset"], is_dataset, must_split)
    if sql_file:
        change["sql"] = read_sql_file(sql_file)
    return change


def trips(gate: Gate | None, outcomes: Iterable[Outcome]) -> bool:
    barred = set(Outcome) - {Outcome.UNAFFECTED} if gate is Gate.CHANGES else {gate}
    return not barred.isdisjoint(outcomes)


def _split(
    text: str, is_dataset: Callable[[str], bool], must_split: bool
) -> tuple[str, str | None]:
    """Split `table.column`. Either may hold dots, so ask which names are datasets."""
    cuts = [(text[:at], text[at + 1 :]) for at in range(len(text) - 2, 0, -1) if text[at] == "."]
    if not cuts or (not must_split and is_dataset(text)):
        return text, None
    return next((cut for cut in cuts if is_dataset(cut[0])), cuts[0])


def impact(
    context: Context,
    after: str | None = argument(
        "AFTER", "With --diff: the new version. By default, this folder.", default=None
    ),
    drop: Drop = None,
    rename: Rename = None,
    retype: Retype = None,
    nulls: Nulls = None,
    rescale: Rescale = None,
    duplicate_rows: DuplicateRows = None,
    lose_rows: LoseRows = None,
    logic: Logic = None,
    sql: NewSql = None,
    late: Late = None,
    each: Each = None,
    diff: str | None = option(
        "BEFORE", "Work out the changes from a dbt manifest, a SQL folder or a git revision."
    ),
    fail_on: FailOn = None,
    markdown: bool = flag("--markdown", "Print a comment for a pull request."),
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
    rows = []
    for a in (asset for asset in answer.assets if asset.reachable):
        outcome = plain(a.outcome, STYLES[a.outcome])
        rows.append((outcome, f"{a.probability:.0%}", a.name, a.kind, ", ".join(a.owners), a.why))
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
