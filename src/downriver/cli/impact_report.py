"""Format what a change would do, for a terminal and as a comment on a pull request."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from downriver.cli.lineage import show_gaps
from downriver.cli.terminal import (
    MAX_LISTED,
    heading,
    plain,
    section,
    show,
    table,
    warn,
)
from downriver.impact.gate import (
    TRAILER,
    Gate,
)
from downriver.model.changes import (
    AssetImpact,
    Change,
    DiffImpact,
    Edit,
    EditKind,
    Impact,
    Outcome,
)
from downriver.model.formatting import counted
from downriver.model.verification import Method, Verification

STYLES = dict(zip(Outcome, ("bold red", "yellow", "cyan", "green"), strict=True))
WORDING = {
    EditKind.DROPPED: "drops {}",
    EditKind.EXPRESSION: "changes the expression of {}",
    EditKind.ADDED: "adds {}",
}
# GitHub refuses a comment of more than 65,536 characters.
MAX_TABLE_LENGTH = 9_000
MAX_TEXT_LENGTH = 400
HARMLESS_WORD = re.compile(r"[A-Za-z]+(?:'s)?[,.:;]?|\d{1,6}%?")
MAX_SELECTOR_LENGTH = 4_000
MAX_NAMED = 5
VERIFIED = {
    Method.SCRATCH: "by running both versions on a scratch copy",
    Method.COMPARISON: "by comparing CI's tables with production's",
}
HOW_TO_ACCEPT = "If this is intended, add a line like this to the description, with the reason:"

Answer = Impact | DiffImpact
Quote = Callable[[str], str]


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


def show_answer(answer: Answer, gate: Gate | None) -> None:
    for note in _notes(answer, gate):
        warn(f"Note: {note}")
    show(plain(_headline(answer), "bold"), "")
    if edits := _edit_rows(answer):
        show(table(["dataset", "edit"], edits), "")
    rows = []
    for a in (asset for asset in answer.assets if asset.outcome is not Outcome.UNAFFECTED):
        outcome = plain(a.outcome, STYLES[a.outcome])
        rows.append((outcome, f"{a.probability:.0%}", a.name, a.kind, ", ".join(a.owners), a.why))
    if rows:
        show(table(["outcome", "risk>", "asset", "kind", "owner", "why"], rows), "")
    for title, names in _spared(answer).items():
        show(plain(f"{title}: {', '.join(names)}", "dim"))
    show_gaps(sorted(answer.unchecked, key=lambda gap: not gap.blocking), "Unchecked")
    section("Not verified", ["", ""], _unverified(answer), MAX_LISTED)
    for name, (headers, *values) in _differing_rows(answer):
        section(f"Rows of {name}", [header.rstrip(">") for header in headers], values)
    section("Accepted", ["", ""], _accepted(gate), MAX_LISTED)
    if command := _rebuild_command(answer):
        show(heading("To rebuild what can be affected"), plain(command))


def format_markdown(answer: Answer, gate: Gate | None = None) -> str:
    """Format a comment for a pull request. Names go in code spans, which link to nothing."""
    parts = [f"### Downriver: {_headline(answer, _prose)}", *_verdict(gate)]
    edits = [(_code(dataset), _prose(what)) for dataset, what in _edit_rows(answer)]
    parts.append(_table(["Dataset", "Edit"], edits))
    parts.append(_assets(a for a in answer.assets if a.outcome is not Outcome.UNAFFECTED))
    gaps = sorted(answer.unchecked, key=lambda gap: not gap.blocking)
    unchecked = [(_code(g.where), _prose(g.reason), _prose(g.remedy or "")) for g in gaps]
    parts.append(_table(["Unchecked", "Why", "Remedy"], unchecked))
    accepted = [(_code(name), _code(reason)) for name, reason in _accepted(gate)]
    parts.append(_table(["Accepted", "Reason"], accepted))
    if command := _rebuild_command(answer):
        is_short = len(command) <= MAX_SELECTOR_LENGTH
        shown = _code(command, MAX_SELECTOR_LENGTH) if is_short else "see `selector` in `--json`"
        parts.append(f"To rebuild what can be affected: {shown}")
    lines = [f"- Note: {_prose(note)}" for note in _notes(answer, gate)]
    lines += [f"- Not verified: {_code(name)}: {_prose(why)}" for name, why in _unverified(answer)]
    lines += [f"- {title}: {len(names):,}" for title, names in _spared(answer).items()]
    parts.append(_cut_to_fit(lines))
    rows = []
    for name, (headers, *values) in _differing_rows(answer):
        grid = _table(list(map(_code, headers)), [list(map(_code, row)) for row in values])
        rows += [f"Rows of {_code(name)}:", "", *grid.splitlines(), ""]
    parts.append(_cut_to_fit(rows).strip())
    return "\n\n".join(filter(None, parts)) + "\n\n"


def format_failure(reason: str) -> str:
    """Format the comment that replaces an earlier answer when there is none now."""
    return f"### Downriver: not checked\n\n**Blocked.** {_prose(reason)}\n"


def _headline(answer: Answer, quote: Quote = str) -> str:
    outcomes = format_outcomes(asset.outcome for asset in answer.assets)
    unchecked = f"; {len(answer.unchecked):,} unchecked" if answer.unchecked else ""
    if isinstance(answer, Impact):
        found = outcomes or "no dataset is known to be made from it"
        return f"{quote(format_change(answer.change))}: {found}{unchecked}"
    edits = counted(len(answer.edits), "edit")
    if not answer.edits:
        edits = "No edit was found" if unchecked else "No table is made differently"
    elif all(map(_is_harmless, answer.edits)) and not unchecked:
        edits += ", harmless"
    return f"{edits}; {outcomes}{unchecked}" if outcomes else edits + unchecked


def _verdict(gate: Gate | None) -> list[str]:
    if gate is None:
        return []
    if gate.passed:
        return [f"**Passed**{', with accepted breaks' if gate.blockers else ''}."]
    names = list(dict.fromkeys(b.name for b in gate.blockers if not b.accepted))
    named = ", ".join(map(_code, names[:MAX_NAMED]))
    more = f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    example = _code(f"{TRAILER}: {names[0]}: REASON")
    return [f"**Blocked** by {named}{more}. {HOW_TO_ACCEPT} {example}"]


def _is_harmless(edit: Edit) -> bool:
    is_idle = edit.kind is EditKind.CONFIGURATION and edit.change is None
    return is_idle or edit.kind is EditKind.COSMETIC


def _notes(answer: Answer, gate: Gate | None) -> list[str]:
    notes = [*answer.notes, *(gate.notes if gate else ())]
    if verification := _verification(answer):
        count = counted(len(verification.facts), "asset")
        notes.append(f"Verified {count} {VERIFIED[verification.method]}.")
    return notes


def _verification(answer: Answer) -> Verification | None:
    return answer.verification if isinstance(answer, DiffImpact) else None


def _spared(answer: Answer) -> dict[str, list[str]]:
    """List the unaffected assets by their proof."""
    verification = _verification(answer)
    run = {fact.name for fact in verification.facts} if verification else set()
    spared: dict[str, list[str]] = {}
    for asset in answer.assets:
        if asset.outcome is Outcome.UNAFFECTED:
            title = "Run, and found the same" if asset.name in run else "Out of its reach"
            spared.setdefault(title, []).append(asset.name)
    return spared


def _unverified(answer: Answer) -> list[tuple[str, str]]:
    verification = _verification(answer)
    return [(one.where, one.reason) for one in verification.unverified] if verification else []


def _differing_rows(answer: Answer) -> Iterator[tuple[str, list[list[str]]]]:
    """Give each table's differing rows under a header, marked as in a diff."""
    verification = _verification(answer)
    for fact in verification.facts if verification else ():
        pairs = fact.difference.rows if fact.difference else ()
        sides = [side for row in pairs for side in (("-", row.before), ("+", row.after))]
        if rows := [(sign, values) for sign, values in sides if values]:
            columns = list(dict.fromkeys(column for _, values in rows for column in values))
            cells = [[sign, *(_cell(values, c) for c in columns)] for sign, values in rows]
            yield fact.name, [["row", *columns], *cells]


def _cell(values: Mapping[str, str | None], column: str) -> str:
    return "NULL" if (value := values.get(column, "")) is None else value


def _accepted(gate: Gate | None) -> list[tuple[str, str]]:
    """List each acceptance that lets something pass, with its reason."""
    used = (one for blocker in (gate.blockers if gate else ()) for one in blocker.accepted)
    return [(one.name, one.reason) for one in dict.fromkeys(used)]


def _rebuild_command(answer: Answer) -> str | None:
    selector = answer.selector if isinstance(answer, DiffImpact) else None
    return selector and shlex.join(["dbt", "build", "--select", selector])


def _edit_rows(answer: Answer) -> list[tuple[str, str]]:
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


def _code(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    text = _shortened(text, length)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if fence != "`" or not text.strip() else f"`{text}`"


def _shortened(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    return plain(text if len(text) <= length else f"{text[:length]}…").plain
