from collections import Counter, defaultdict

from rich.text import Text

from downriver.cli.terminal import counted, plain, show, table, warn
from downriver.cli.views.impact import STYLES, tally, title_of
from downriver.model.changes import ChangeKind, Outcome
from downriver.model.rehearsals import Rehearsal


def show_outcomes(rehearsal: Rehearsal) -> None:
    _warn(rehearsal)
    for one in rehearsal.changes:
        said = tally(one.outcomes.values()) or "nothing that can be judged is made from it."
        show(Text.assemble(plain(title_of(one.change), "bold"), f": {said}"), "")
        rows = [
            (plain(outcome, STYLES[outcome]), name, one.details.get(name, ""))
            for outcome in Outcome
            for name in one.outcomes
            if one.outcomes[name] is outcome
        ]
        rows += [
            (plain("not known"), name, "it, or what it reads, cannot run") for name in one.not_run
        ]
        rows += [(plain("not known"), name, "cannot be compared") for name in one.not_compared]
        if rows:
            show(table(["outcome", "table", "what happened"], rows), "")


def show_summary(rehearsal: Rehearsal) -> None:
    _warn(rehearsal)
    made = Counter(one.change.kind for one in rehearsal.changes)
    found: defaultdict[ChangeKind, Counter[Outcome]] = defaultdict(Counter)
    for one in rehearsal.changes:
        found[one.change.kind].update(one.outcomes.values())
    if not made:
        show("No table is made from another that has rows, so there is nothing to rehearse.")
        return
    rows = [
        (kind, made[kind], *(found[kind][o] for o in Outcome)) for kind in ChangeKind if made[kind]
    ]
    show(
        f"Rehearsed {counted(made.total(), 'change')}, and kept the outcomes for `train`.",
        "",
        table(["kind", "made>", *(f"{outcome}>" for outcome in Outcome)], rows),
    )


def _warn(rehearsal: Rehearsal) -> None:
    for problem in rehearsal.set_aside:
        warn(f"Set aside: {problem.where} {problem.reason}")
    for note in rehearsal.notes:
        warn(f"Note: {note}")
