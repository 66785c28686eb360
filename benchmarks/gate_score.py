"""Set a pull-request gate's answers beside what the builds of `gate_record.py` really did.

    python benchmarks/gate_score.py CACHE... [--mode MODE...] [--case PATTERN...] [--python PYTHON]

The modes are two `compiled` manifests, two `source` trees, `--verify` on a `scratch` copy,
`--verify` against the database that `ci` built, and Parrant. PYTHON is the one that has the tool.

A table is *affected* if it failed, was skipped after a failure, or has other columns, types or
rows. New tables are left out, and so are those that differ only where identical builds do. A *miss*
is an affected table that is called unaffected or is not named. A version that dbt cannot compile is
counted apart, as is an answer that is refused. Times are CPU seconds, without the tool's imports.
"""

import argparse
import functools
import json
import statistics
import sys
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from gate_tools import MODES, Command, ask_downriver, ask_parrant, short

AFFECTED = ("fails", "skipped", "changes", "widens")
MAX_SHOWN = 6


def judge(truth, answer):
    """Counts for one case, and what was wrong in words."""
    counts, wrong = Counter(), {}
    group = "uncompilable" if not truth["compiles"] else "broken" if truth["errors"] else "good"
    if answer.refusal:
        return Counter({(group, "refused"): 1}), {"REFUSED": [answer.refusal]} if truth[
            "compiles"
        ] else {}
    counts[group, truth["origin"]] += 1
    counts[group, truth["origin"], "blocked"] += answer.blocks
    if group == "good" and answer.blocks:
        wrong["FALSE BLOCK"] = answer.reasons[:2]
    if group != "good" and not answer.blocks:
        errors = [f"{key}: {message}" for key, message in truth["errors"].items()]
        wrong["NOT BLOCKED"] = errors[:2]
    for table in truth["tables"].values():
        name, became = short(table["relation"]), table["outcome"]
        said = answer.said.get(name, "left out")
        if said == "widens":
            said = "changes" if became == "widens" else "unaffected"
        claim = {"fails": "yes", "changes": "yes", "may_change": "maybe"}.get(said, "no")
        fact = "affected" if became in AFFECTED else became
        counts[fact, claim] += 1
        if (fact, claim) == ("affected", "no"):
            counts["misses", became] += 1
            wrong.setdefault("MISS", []).append(f"{name} {became} ({said})")
        elif (fact, claim) in (("same", "yes"), ("affected", "maybe")):
            wrong.setdefault("inexact", []).append(f"{name} {became} ({said})")
    counts["cases with a miss"] += "MISS" in wrong
    return counts, wrong


def share(part, whole):
    return f"{part / whole:.3f} ({part} of {whole})" if whole else "none"


def report(counts, seconds, build_seconds):
    def tables(facts, claims):
        return sum(counts[fact, claim] for fact in facts for claim in claims)

    claims, judged = ("yes", "maybe", "no"), ("affected", "same")
    affected = tables(["affected"], claims)
    kinds = {became: counts["misses", became] for became in AFFECTED}
    print(
        f"  misses: {counts['affected', 'no']} of {affected} affected tables, "
        f"in {counts['cases with a miss']} cases {kinds}; {tables(['noise'], claims)} set aside"
    )
    for group in ("broken", "good", "uncompilable"):
        blocked = (
            f"{origin}s {counts[group, origin, 'blocked']} of {counts[group, origin]}"
            for origin in ("commit", "edit")
        )
        print(f"  {group} blocked: {', '.join(blocked)}; {counts[group, 'refused']} refused")
    for label, found in (("not found", ["yes"]), ("found", ["yes", "maybe"])):
        right = tables(["affected"], found)
        print(
            f"  may_change as {label}: precision {share(right, tables(judged, found))}, "
            f"recall {share(right, affected)}"
        )
    flagged = tables(judged, ["yes", "maybe"])
    print(f"  may_change, of the tables flagged: {share(tables(judged, ['maybe']), flagged)}")
    for label, times in (("answer", seconds), ("dbt build", build_seconds)):
        print(f"  {label}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def score(caches, mode, command, options):
    ask = ask_parrant if mode.startswith("parrant") else ask_downriver
    scored = {cache.name: [] for cache in caches}
    for cache in caches:
        for file in sorted(cache.resolve().glob("*/truth.json")):
            case, truth = file.parent, json.loads(file.read_text())
            if not any(fnmatch(case.name, f"*{pattern}*") for pattern in options.case):
                continue
            if not truth["compiles"] and mode != "source":
                continue
            if ask is ask_parrant:  # It speaks of models alone.
                tables = truth["tables"].items()
                truth["tables"] = {key: table for key, table in tables if key.startswith("model.")}
            answer = ask(command, mode, (case / "before").resolve(), (case / "after").resolve())
            counts, wrong = judge(truth, answer)
            scored[cache.name].append((counts, answer.seconds, truth["build_seconds"]))
            for label, items in wrong.items():
                if not options.quiet and (label.isupper() or mode in ("scratch", "ci")):
                    shown = "; ".join(" ".join(item.split())[:240] for item in items[:MAX_SHOWN])
                    print(f"{mode} {case.name} {label} ({len(items)}): {shown}", flush=True)
    if len(caches) > 1:
        scored["all"] = [row for rows in scored.values() for row in rows]
    for name, rows in scored.items():
        if rows:
            counts, seconds, build_seconds = zip(*rows, strict=True)
            print(f"{mode}, on {len(rows)} cases of {name}")
            report(sum(counts, Counter()), seconds, build_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("caches", type=Path, nargs="+")
    parser.add_argument("--mode", nargs="+", choices=MODES, default=["compiled"])
    parser.add_argument("--case", nargs="+", default=["*"], help="parts of the cases' names")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--quiet", action="store_true", help="print only the totals")
    options = parser.parse_args()
    module = "parrant.cli.main" if options.mode[0].startswith("parrant") else "downriver.cli"
    command = functools.cache(Command(options.python, module))  # Parrant's modes share an answer.
    for mode in options.mode:
        score(options.caches, mode, command, options)


if __name__ == "__main__":
    main()
