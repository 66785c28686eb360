"""How `gate_score.py` asks each tool about a case, and what it takes the answer to say."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

RANKS = ("unaffected", "widens", "may_change", "changes", "fails")
EDIT_OUTCOMES = {
    "broken": "fails",
    "added": "widens",
    "cosmetic": "unaffected",
    "new_table": "unaffected",
}
MODES = ("compiled", "source", "scratch", "ci", "parrant", "parrant-any")


class Answer(NamedTuple):
    blocks: bool
    said: dict[str, str]
    """The outcome of each table that is named, by the last part of its name."""
    reasons: list[str]
    seconds: float
    refusal: str | None = None


class Command:
    """A tool's command, run by `gate_fork.py` in the tool's own Python."""

    def __init__(self, python, module):
        self.server = subprocess.Popen(
            [python, Path(__file__).with_name("gate_fork.py"), module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"PATH": os.environ["PATH"], "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"},
        )

    def __call__(self, folder, *arguments):
        with TemporaryDirectory() as scratch:
            output, errors = Path(scratch, "output"), Path(scratch, "errors")
            request = json.dumps([folder, output, errors, *arguments], default=str)
            print(request, file=self.server.stdin, flush=True)
            code, seconds = json.loads(self.server.stdout.readline())
            return code, seconds, output.read_text(), errors.read_text()


def short(name):
    return name.rpartition(".")[2].strip('"').lower()


def ask_downriver(command, mode, before, after):
    old, new = (before / "project").resolve(), (after / "project").resolve()
    production = old / "target-built/manifest.json"
    compiled, built = new / "target-compiled/manifest.json", new / "target-built/manifest.json"
    verify = ["--verify", "--database", before / "warehouse.duckdb"]
    arguments = {
        "compiled": [production, compiled],
        "source": [old, new, "--dialect", "duckdb"],
        "scratch": [production, compiled, *verify],
        "ci": [production, built, *verify, "--ci", after / "warehouse.duckdb"],
    }[mode]
    code, seconds, output, errors = command(
        new, "impact", "--diff", *arguments, "--json", "--fail-on", "fails"
    )
    if code not in (0, 1) or not output:
        return Answer(False, {}, [], seconds, f"exit {code}: {errors[-300:]}")
    found = json.loads(output)
    return Answer(code == 1, _said(found), list(_reasons(found)), seconds)


def _said(found):
    """The worst that is said of each table. What was verified stands by itself."""
    assets = [(asset["name"], asset["outcome"]) for asset in found["assets"]]
    edits = [
        (edit["dataset"], EDIT_OUTCOMES.get(edit["kind"], "changes")) for edit in found["edits"]
    ]
    unread = [(Path(gap["where"]).stem, "may_change") for gap in found.get("unchecked", ())]
    claims = sorted(assets + edits, key=lambda claim: RANKS.index(claim[1]))
    said = {short(name): outcome for name, outcome in unread + claims}
    if found.get("verification"):
        verified = {fact["name"] for fact in found["verification"]["facts"]}
        said |= {short(name): outcome for name, outcome in assets if name in verified}
    return said


def _reasons(found):
    yield from (f"{e['dataset']} {e['what']}" for e in found["edits"] if e["kind"] == "broken")
    yield from (
        f"{g['where']}: {g['reason']}" for g in found.get("unchecked", ()) if g.get("blocking")
    )
    yield from (f"{a['name']}: {a['why']}" for a in found["assets"] if a["outcome"] == "fails")


def ask_parrant(command, mode, before, after):
    """It asks for a catalog of each side, so it is given that of the new version's build too.

    What it would rebuild without calling it affected is taken for `may_change`. It blocks as under
    `--fail-on tests`, the level that it advises, or for `parrant-any` under `--fail-on any`.
    """
    old, new = before / "project/target-built", after / "project/target-built"
    code, seconds, output, errors = command(
        new,
        *("impact", "--format", "json"),
        *("--manifest", new / "manifest.json", "--catalog", new / "catalog.json"),
        *("--base-manifest", old / "manifest.json", "--base-catalog", old / "catalog.json"),
    )
    if code:
        return Answer(False, {}, [], seconds, f"exit {code}: {errors[-300:]}")
    found = json.loads(output)
    said = dict.fromkeys(found["selection"]["rebuild_models"], "may_change")
    said |= {model["name"]: "changes" for model in found["affected_models"]}
    said |= {change["model"]: "changes" for change in found["changeset"]["changes"]}
    levels = ("affected_models", "affected_columns", "affected_exposures")
    counted = levels if mode == "parrant-any" else ("provable_break_count",)
    blocks = any(found["summary"].get(count) for count in counted)
    return Answer(blocks, {short(name): outcome for name, outcome in said.items()}, [], seconds)
