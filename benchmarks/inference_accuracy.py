"""F1 of `downriver infer` against declared keys and the lineage of authors' SQL.

    python benchmarks/inference_accuracy.py DATA [--variants NAME ...]

DATA/keys/* are folders of Parquet files, each with a `truth.json` of `primary_keys` and
`foreign_keys` as `infer --json` prints them, less the database's name. DATA/derived/* each hold
such folders, and a `truth.json` whose `tables` and `columns` are pairs of source and target.

The variants are: as given; with the names of all tables and columns scrambled; and with no order
given and the databases listed backwards, where an edge counts only if it points the right way.
The rankers learn from made-up data alone, so every database here is left out of their training.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter
from hashlib import blake2b
from pathlib import Path

import numpy as np

from downriver.infer.pipeline import analyse
from downriver.infer.scanning.scan import Selection, scan
from downriver.model.inference import DEFAULT_SAMPLE_ROWS

VARIANTS = ("given", "scrambled", "unordered")


class Names:
    """A column's scrambled name depends on its table, so that no two are alike."""

    def __init__(self, variant):
        self._is_scrambled = variant == "scrambled"

    def last(self, dotted):
        digest = blake2b(dotted.encode(), digest_size=8).digest()
        scrambled = "".join(chr(ord("a") + byte % 26) for byte in digest)
        return scrambled if self._is_scrambled else dotted.split(".", 2)[-1]

    def whole(self, dotted):
        parts = dotted.split(".", 2)
        return ".".join(
            [parts[0], *(self.last(".".join(parts[:n])) for n in range(2, len(parts) + 1))]
        )

    def columns(self, table, columns):
        return [self.last(f"db.{table}.{column}") for column in columns]


def run(folders, names, ordered):
    scanned = scan(folders, Selection((), (), DEFAULT_SAMPLE_ROWS), lambda *_: None)
    for place, table in enumerate(scanned.tables):
        columns = tuple(
            replace(c, name=names.last(f"{table.label}.{c.name}")) for c in table.columns
        )
        scanned.tables[place] = replace(table, name=names.last(table.label), columns=columns)
    with np.errstate(all="ignore"):
        return analyse(scanned, list(folders), ordered=ordered)


def keys(folder, variant):
    truth, names = json.loads((folder / "truth.json").read_text()), Names(variant)
    found = run({"db": folder}, names, ordered=False)
    primary = {
        names.whole(f"db.{table}"): frozenset(names.columns(table, key))
        for table, key in truth["primary_keys"].items()
        if key
    }
    guessed = {t: frozenset(key) for t, key in found.primary_keys.items() if key and t in primary}
    yield "primary keys", set(primary.items()), set(guessed.items())
    foreign = {
        (
            *(names.whole(f"db.{key[end]}") for end in ("from", "to")),
            frozenset(
                zip(
                    *(names.columns(key[end], key[f"{end}_columns"]) for end in ("from", "to")),
                    strict=True,
                )
            ),
        )
        for key in truth["foreign_keys"]
    }
    pairs = [
        frozenset(zip(k.source_columns, k.target_columns, strict=True)) for k in found.foreign_keys
    ]
    yield (
        "foreign keys",
        foreign,
        {(k.source, k.target, p) for k, p in zip(found.foreign_keys, pairs, strict=True)},
    )


def lineage(folder, variant):
    truth, names = json.loads((folder / "truth.json").read_text()), Names(variant)
    flows = TopologicalSorter()
    for source, target in ([name.partition(".")[0] for name in edge] for edge in truth["tables"]):
        flows.add(target, *{source} - {target})
    ordered = variant != "unordered"
    layers = list(flows.static_order())[:: 1 if ordered else -1]
    found = run({layer: folder / layer for layer in layers}, names, ordered)
    for level, edges in (("columns", found.columns), ("tables", found.tables)):
        actual = {tuple(map(names.whole, edge)) for edge in truth[level]}
        yield level, actual, {(edge.source, edge.target) for edge in edges}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments = parser.parse_args()
    for variant in arguments.variants:
        counts = defaultdict(dict)
        for score, kind in ((keys, "keys"), (lineage, "derived"))[variant == "unordered" :]:
            for folder in sorted((arguments.data / kind).iterdir()):
                for name, actual, found in score(folder, variant):
                    counts[name][folder.name] = np.array(
                        [2 * len(actual & found), len(actual) + len(found)]
                    )
        for name, cases in counts.items():
            each = ", ".join(f"{case} {np.divide(*own):.2f}" for case, own in cases.items())
            print(f"{variant}, {name}: {np.divide(*sum(cases.values())):.3f} ({each})", flush=True)


if __name__ == "__main__":
    main()
