"""Predicted impact against what executed changes really did.

    python benchmarks/impact_accuracy.py EXECUTED_CHANGES REHEARSALS [--fresh FOLDER]

Takes what `impact_model.py` takes. Each pipeline is judged by a model made in the same way from the
others alone: as it is, with a third of its jobs' column lineage hidden, and after `train` on the
first half of its changes. FOLDER holds rehearsals of the example with another seed. Those that
repeat a change that the shipped model learned from are dropped, and it is judged on the rest.
"""

import argparse
import json
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from impact_data import catalog_of, histories_of, labelled_changes, lines_of, pipelines_in
from pretraining import Pretraining

from downriver.impact import ensemble
from downriver.impact.training.history import describe_history
from downriver.impact.training.trainer import scores_of

HIDING = {"as it is": None, "lineage hidden": 1}


@contextmanager
def shipping(model, scratch):
    real, ensemble.SHIPPED = ensemble.SHIPPED, scratch / "shipped.npz"
    ensemble.SHIPPED.write_bytes(ensemble.write_model(model))
    ensemble.shipped_model.cache_clear()
    yield
    ensemble.SHIPPED = real
    ensemble.shipped_model.cache_clear()


def answers(catalog, changes):
    """Each real outcome with what `impact` said, which is None where it lists no such asset."""
    for change in changes:
        assets = {asset.name: asset for asset in catalog.impact(change).assets}
        yield from ((real, assets.get(name)) for name, real in change["outcomes"].items())


def report(title, pairs):
    affected = np.array([real != "unaffected" for real, _ in pairs])
    said = np.array([asset.probability if asset else 0.0 for _, asset in pairs])
    failed = np.array([real == "fails" for real, _ in pairs])
    failing = np.array([bool(asset and asset.outcome == "fails") for _, asset in pairs])
    scores, reach = scores_of(affected, said), scores_of(affected, 1.0 * (said > 0))
    print(
        f"{title:52} {scores.pairs:5} pairs, {scores.affected:5} affected: F1 {scores.f1}, "
        f"AUC {scores.auc}, fails F1 {scores_of(failed, 1.0 * failing).f1}, "
        f"reachable recall {reach.recall} at precision {reach.precision}"
    )


def report_by_type(title, pairs):
    report(title, pairs)
    kinds = sorted({asset.kind for _, asset in pairs if asset})
    for kind in kinds if len(kinds) > 1 else ():
        report(f"  {kind}", [pair for pair in pairs if pair[1] and pair[1].kind == kind])


def leave_out(folder, models, scratch, together, apart):
    changes = lines_of(folder / "changes.jsonl.gz")
    past, later = changes[: len(changes) // 2], changes[len(changes) // 2 :]
    (scratch / "past.jsonl").write_text("\n".join(map(json.dumps, past)))
    for variant, seed in HIDING.items():
        with shipping(models["combined"], scratch), catalog_of(folder, seed) as catalog:
            unseen = list(answers(catalog, later))
            together[variant] += [*answers(catalog, past), *unseen]
            with catalog._reading() as connection:
                history, _ = describe_history(connection, labelled_changes(folder))
            for name, model in models.items():
                said = history.by_pair(model.probabilities(history.samples))
                apart[variant, name].append((history.pairs["affected"], said))
            together[f"{variant}, second half, untrained"] += unseen
            print(f"{folder.name}, {variant}: {catalog.train(scratch / 'past.jsonl').verdict}")
            together[f"{variant}, second half, trained"] += answers(catalog, later)


def essence(change):
    kind = "drop" if change["kind"] == "rename" else change["kind"]
    return kind, change["dataset"], change.get("column"), change.get("sql")


def judge_shipped(fresh, pipelines):
    learned = [lines_of(folder / "changes.jsonl.gz") for folder in pipelines.values()]
    seen = {essence(change) for changes in learned for change in changes}
    changes = [c for c in lines_of(fresh / "changes.jsonl.gz") if essence(c) not in seen]
    with catalog_of(fresh) as catalog:
        report_by_type(f"shipped, {len(changes)} fresh changes", list(answers(catalog, changes)))
        for kind in sorted({change["kind"] for change in changes}):
            alike = [change for change in changes if change["kind"] == kind]
            report(f"  {len(alike)} {kind}", list(answers(catalog, alike)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--fresh", type=Path)
    arguments = parser.parse_args()

    pipelines = dict(sorted(pipelines_in(*arguments.folders).items()))
    if arguments.fresh:
        judge_shipped(arguments.fresh, pipelines)
    pretraining = Pretraining([histories_of(folder) for folder in pipelines.values()])
    for group in arguments.folders:
        print(f"\nLeaving out each pipeline of {group}")
        together, apart = defaultdict(list), defaultdict(list)
        for name, folder in pipelines_in(group).items():
            models = pretraining.without(list(pipelines).index(name))
            with TemporaryDirectory() as scratch:
                leave_out(folder, models, Path(scratch), together, apart)
        for title, pairs in together.items():
            report_by_type(title, pairs)
        for (variant, name), parts in apart.items():
            scores = scores_of(*map(np.concatenate, zip(*parts, strict=True)))
            print(f"{variant + ', ' + name:52} F1 {scores.f1}, AUC {scores.auc}")


if __name__ == "__main__":
    main()
