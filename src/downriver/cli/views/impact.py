from collections.abc import Iterable, Sequence

from rich.text import Text

from downriver.cli.terminal import counted, plain, show, table, warn
from downriver.model.changes import AssetImpact, Change, Impact, Outcome
from downriver.model.edits import DiffImpact, Edit, EditKind

STYLES = {Outcome.FAILS: "bold red", Outcome.CHANGES: "yellow", Outcome.UNAFFECTED: "green"}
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
