"""The flags that name a change or a gate, which `impact` and `rehearse` share."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from downriver.cli.terminal import warn
from downriver.model.changes import NEEDS, ChangeKind, Outcome, Rehearsal
from downriver.model.errors import InputError
from downriver.model.formatting import format_list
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
    return [(flag, text) for flag in (*ChangeKind, "each") for text in parameters[flag] or ()]


def change_from_flag(
    flag: str, text: str, sql_file: str | None, is_dataset: Callable[[str], bool]
) -> dict[str, Any]:
    kind = ChangeKind(flag)
    change: dict[str, Any] = {"kind": kind, "dataset": text}
    if kind in VALUE_OF and "=" in text:
        change["dataset"], _, change[VALUE_OF[kind]] = text.rpartition("=")
    if kind not in OF_ROWS:
        must_split = "column" in NEEDS.get(kind, ())
        change["dataset"], change["column"] = _split(change["dataset"], is_dataset, must_split)
    if sql_file:
        change["sql"] = read_sql_file(sql_file)
    return change


def changes_to_rehearse(flag: str, text: str, sql_file: str | None) -> list[dict[str, Any]]:
    """Read a flag's changes. The rehearsal, which knows the tables, splits off the column."""
    if flag != "each":
        return [change_from_flag(flag, text, sql_file, lambda _: True)]
    changes = []
    for item in read_changes(text):
        if isinstance(item, Problem):
            raise InputError(f"{item.where}: {item.reason}")
        changes.append(item[1].to_dict())
    return changes


def trips(gate: Gate | None, outcomes: Iterable[Outcome]) -> bool:
    barred = set(Outcome) - {Outcome.UNAFFECTED} if gate is Gate.CHANGES else {gate}
    return not barred.isdisjoint(outcomes)


def rehearsal_status(gate: Gate | None, rehearsal: Rehearsal) -> int:
    """Give the exit status. A gate passes only if it could judge all that the changes reach."""
    changes = rehearsal.changes
    if gate is None or any(trips(gate, one.outcomes.values()) for one in changes):
        return int(gate is not None)
    unknown = {name for one in changes for name in one.not_run}
    if gate is Gate.CHANGES:
        unknown.update(name for one in changes for name in one.not_compared)
    if not unknown:
        return 0
    warn(f"Stopped by --fail-on {gate}: {format_list(sorted(unknown))} could not be judged.")
    return 1 if any(one.outcomes for one in changes) else 2


def _split(
    text: str, is_dataset: Callable[[str], bool], must_split: bool
) -> tuple[str, str | None]:
    """Split `table.column`. Either may hold dots, so ask which names are datasets."""
    cuts = [(text[:at], text[at + 1 :]) for at in range(len(text) - 2, 0, -1) if text[at] == "."]
    if not cuts or (not must_split and is_dataset(text)):
        return text, None
    return next((cut for cut in cuts if is_dataset(cut[0])), cuts[0])
