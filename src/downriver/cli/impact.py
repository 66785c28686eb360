"""The `impact` command, and the flags that `rehearse` shares."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Annotated, Any

from msgspec.structs import replace
from typer import Context, Exit, Option

from downriver.api.catalog import Catalog
from downriver.api.changes import has_dataset, is_incomplete, keep_predictions
from downriver.cli.impact_report import Answer, format_failure, format_markdown, show_answer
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
from downriver.cli.terminal import plain, print_json, warn
from downriver.impact.gate import (
    Acceptance,
    Blocker,
    FailOn,
    Gate,
    acceptances_in,
    judge,
    read_acceptance,
)
from downriver.model.changes import (
    NEEDS,
    ChangeKind,
    Impact,
    Unchecked,
)
from downriver.model.errors import AmbiguousNameError, DownriverError, InputError, UnknownNameError
from downriver.model.reports import Problem
from downriver.model.verification import DEFAULT_TIMEOUT_SECONDS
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
# More changes than this in one file are a survey, not a plan.
MAX_KEPT = 20

INCOMPLETE = Unchecked("the store", "part of the log is not projected", blocking=True)

Given = list[str] | None
Output = Callable[[Answer, Gate | None], None]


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
FailOnFlag = Annotated[
    FailOn | None, Option(help="Exit with 1 if anything fails; or fails or may change.")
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
    fail_on: FailOnFlag = None,
    accept: Given = option("'NAME: REASON'", "Let an intended break pass --fail-on."),
    verify: bool = flag("--verify", "With --diff: run or compare the tables, to be sure."),
    database: str | None = option(
        "FILE|URL", "With --verify: production.", envvar="DOWNRIVER_DATABASE"
    ),
    ci: str | None = option(
        "SCHEMA|FILE|URL",
        "With --verify: where CI built the new version.",
        envvar="DOWNRIVER_CI_DATABASE",
    ),
    show_rows: int = option(
        "N", "With --verify: show so many differing rows of each table.", default=0, min=0
    ),
    timeout: float = option(
        "SECONDS", "With --verify: for each statement.", default=DEFAULT_TIMEOUT_SECONDS, min=1
    ),
    pull_request: bool = flag(
        "--pull-request", "In GitHub's or GitLab's CI: read what is accepted, and comment."
    ),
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
    if diff is None and (verify or pull_request):
        raise InputError("--verify and --pull-request go with --diff")
    if show_rows and not verify:
        raise InputError("--show-rows goes with --verify")
    accepted = list(map(read_acceptance, accept or ()))
    output: Output = _print_json if as_json else _print_markdown if markdown else show_answer
    with ExitStack() as stack:
        if pull_request:
            in_request, output = stack.enter_context(_commenting(after or ".", output))
            accepted += in_request
        catalog = stack.enter_context(existing_catalog(store, is_optional=diff is not None))
        answers: Iterable[Answer | Problem]
        if diff is not None:
            found = catalog.impact_of_diff(
                diff,
                after or ".",
                namespace=namespace,
                dialect=dialect,
                default_database=default_database,
                default_schema=default_schema,
                verify=verify,
                database=database if verify else None,
                ci=ci if verify else None,
                show_rows=show_rows,
                timeout=timeout,
            )
            answers = [found]
        elif each:
            answers = _answer_each(catalog, each[0], namespace)
        else:
            change = change_from_flag(*given[0], sql, partial(has_dataset, catalog, namespace))
            answers = [catalog.impact(change | {"namespace": namespace})]
        status = _report(catalog, answers, output, fail_on, accepted)
    raise Exit(status)


@contextmanager
def _commenting(subject: str, output: Output) -> Iterator[tuple[list[Acceptance], Output]]:
    """Give what the pull request accepts, and an output that also comments on it."""
    from downriver.delivery.pull_requests import API_ERRORS, find_pull_request

    request = find_pull_request(os.environ)
    state = request.at_start
    with suppress(*API_ERRORS):
        # A job that is run again still has the description as it first was.
        state = request.now()

    def comment(text: str) -> None:
        try:
            request.comment(text, subject)
        except API_ERRORS as error:
            # The token of a fork's run cannot write, which is no reason to block its change.
            warn(f"The comment was not written: {error}")

    def both(answer: Answer, gate: Gate | None) -> None:
        output(answer, gate)
        comment(format_markdown(answer, gate))

    try:
        yield acceptances_in(state.text), both
    except Exception as error:
        # An earlier commit's all-clear must not be left standing.
        comment(format_failure(str(error) if isinstance(error, DownriverError) else "See the log."))
        raise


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
    answers: Iterable[Answer | Problem],
    output: Output,
    fail_on: FailOn | None,
    accepted: Sequence[Acceptance],
) -> int:
    """Print each answer as it comes, keep the predictions, and give the exit status."""
    answered, refused = 0, 0
    blockers: list[Blocker] = []
    to_keep: list[Impact] = []
    for answer in answers:
        if isinstance(answer, Problem):
            refused += 1
            warn(f"{answer.where}: {answer.reason}")
            # A bad change gets a line too, so that answers match questions.
            if output is _print_json:
                print_json({"assets": [], "error": answer.reason})
            continue
        answered += 1
        if fail_on and is_incomplete(catalog):
            answer = replace(answer, unchecked=(*answer.unchecked, INCOMPLETE))
        gate = judge(answer, fail_on, accepted) if fail_on else None
        output(answer, gate)
        blockers += [blocker for blocker in gate.blockers if not blocker.accepted] if gate else []
        if isinstance(answer, Impact):
            to_keep = [*to_keep, answer] if answered <= MAX_KEPT else []
    # The answers are out before the store's lock is waited for.
    sys.stdout.flush()
    keep_predictions(catalog, to_keep)
    if blockers:
        first = plain(f"{blockers[0].name} {blockers[0].why}").plain
        more = f" (and {len(blockers) - 1:,} more)" if blockers[1:] else ""
        warn(f"Stopped by --fail-on {fail_on}: {first}{more}.")
    return 2 if refused and not answered else int(bool(blockers or refused))


def _print_json(answer: Answer, gate: Gate | None) -> None:
    print_json(answer.to_dict() | {"gate": gate} if gate else answer)


def _print_markdown(answer: Answer, gate: Gate | None) -> None:
    sys.stdout.buffer.write(format_markdown(answer, gate).encode())
