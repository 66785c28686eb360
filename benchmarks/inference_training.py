"""Fits the rankers of `downriver infer` on made-up databases, and writes `rankers.json`.

    python benchmarks/inference_training.py [--databases N]

In a quarter of the databases the names mean nothing, so that the rankers learn to do without.
It prints how well each is calibrated on a fifth of the databases, held out from a first fit.
"""

import argparse
import json
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from inference_data import Maker
from scipy.optimize import minimize

from downriver.infer.candidates import WEIGHTS_FILE, Features, copy_candidates
from downriver.infer.keys import inclusion_dependencies, primary_key
from downriver.infer.scanning.base import RawColumn, encode
from downriver.infer.tables import Declared, Table
from downriver.model.names import Name

SHRINKAGE = 1.0
# Their signs are known, whatever the quirks of made-up data.
FOR = {"named_as_key", "same_name", "in_own_key", "distinct", "reverse_containment", "parent_width"}
AGAINST = {"unlike_key_against_habit", "one_value", "below_expected_coverage"}


def tables_of(made, database, maker, scrambled):
    """Each table keeps its true name as its identity, and its columns' order."""
    tables = []
    for name, frame in made.tables.items():
        columns = [encode(raw_column(frame[column])) for column in frame]
        if scrambled:
            columns = [replace(column, name=maker.word()) for column in columns]
        shown = maker.word() if scrambled else name
        tables.append(
            Table(database, shown, Name(database, name), tuple(columns), len(frame), Declared())
        )
    return tables


def raw_column(series):
    if series.dtype.kind in "if":
        type_name = "DOUBLE" if (series % 1).any() else "BIGINT"
        return RawColumn(series.name, type_name, series.to_numpy(float))
    if series.dtype.kind == "M":
        return RawColumn(series.name, "TIMESTAMP", series.to_numpy())
    return RawColumn(series.name, "VARCHAR", series.to_numpy(object, na_value=None))


def true_name(field, made):
    table = field.table.identity.name
    place = field.table.columns.index(field.column)
    return table, made.tables[table].columns[place]


def examples(seed):
    maker = Maker(seed)
    scrambled = seed % 4 == 0
    largest = maker.pick(40, 300, 3_000)
    sizes = np.geomspace(3, largest, maker.pick(5, 8, 12, 20, 35)) * maker.random.lognormal(0, 0.5)
    sizes = np.where(maker.random.random(len(sizes)) < 0.25, maker.random.permutation(sizes), sizes)
    source = maker.database([max(int(size * maker.random.lognormal(0, 0.7)), 2) for size in sizes])
    tables = tables_of(source, "source", maker, scrambled)
    pairs, references = inclusion_dependencies(tables, {t: primary_key(t) for t in tables})
    is_reference = [
        (*true_name(child, source), parent.table.identity.name) in source.references
        for child, parent in pairs
    ]
    derived = maker.derived(source, 6)
    tables += tables_of(derived, "derived", maker, scrambled)
    pairs, copies = copy_candidates(
        tables, lambda s, t: (s.database, t.database) == ("source", "derived")
    )
    # No derivation here takes a part of a value, so parts would only be learned to be wrong.
    whole = np.array([not (t.column.whole or s.column.whole) for t, s in pairs], bool)
    copies = Features({n: f[whole] for n, f in copies.columns.items()}, copies.rivals[whole])
    pairs = list(compress(pairs, whole))
    keys = {(t, c): (p, source.keys[p][0]) for t, c, p in source.references}

    def is_copy(target, origin):
        """A key is as much a copy of its parent's as of the column that refers to that."""
        columns, is_plain = derived.origins.get(true_name(target, derived), ([], False))
        return is_plain and true_name(origin, source) in (columns[0], keys.get(columns[0]))

    return {
        "references": (references, is_reference),
        "copies": (copies, [is_copy(*p) for p in pairs]),
    }


def pooled(cases):
    cases = [(candidates, labels) for candidates, labels in cases if len(labels)]
    features = {n: np.concatenate([c.columns[n] for c, _ in cases]) for n in cases[0][0].columns}
    rivals = np.concatenate([c.rivals + (number << 32) for number, (c, _) in enumerate(cases)])
    labels = np.concatenate([labels for _, labels in cases]).astype(float)
    return Features(features, np.unique(rivals, return_inverse=True)[1]), labels


def fit(candidates, labels):
    matrix = np.column_stack(list(candidates.columns.values()))

    def loss(weights):
        scores = matrix @ weights
        totals = 1 + np.bincount(candidates.rivals, np.exp(scores))
        errors = np.exp(scores) / totals[candidates.rivals] - labels
        value = np.log(totals).sum() - labels @ scores + SHRINKAGE * weights @ weights / 2
        return value, matrix.T @ errors + SHRINKAGE * weights

    signs = [
        (0, None) if n in FOR else (None, 0) if n in AGAINST else (None, None)
        for n in candidates.columns
    ]
    weights = minimize(loss, np.zeros(matrix.shape[1]), jac=True, bounds=signs).x
    return dict(zip(candidates.columns, weights.round(2).tolist(), strict=True))


def calibration_error(probabilities, labels):
    """The mean gap between confidence and accuracy, among candidates of more than 5%."""
    shown = probabilities > 0.05
    bins = (probabilities[shown] * 10).astype(int)
    return np.abs(np.bincount(bins, (probabilities - labels)[shown])).sum() / shown.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", type=int, default=120)
    count = parser.parse_args().databases
    with np.errstate(all="ignore"):
        made = [examples(seed) for seed in range(count)]
    rankers = {}
    for name in made[0]:
        cases = [own[name] for own in made]
        held_out, labels = pooled(cases[: count // 5])
        error = calibration_error(held_out.probabilities(fit(*pooled(cases[count // 5 :]))), labels)
        print(f"{name}: calibration error {error:.3f} on {len(labels):,} held-out candidates")
        rankers[name] = fit(*pooled(cases))
    Path(str(WEIGHTS_FILE)).write_text(json.dumps(rankers, indent=2) + "\n")


if __name__ == "__main__":
    main()
