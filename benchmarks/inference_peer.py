"""CPU seconds to find column lineage: Downriver against Valentine's COMA matcher.

    python benchmarks/inference_peer.py PEER_PYTHON FOLDER,FOLDER[,FOLDER]...

PEER_PYTHON is the interpreter of an environment with `valentine` and `pyarrow`. Each further
argument is a case: folders of Parquet files, in the order that data flows. Each side does all the
cases in one fresh process, and is timed from reading the files to having its answer. COMA compares
names and values, with its default sample, of each table with each of a later folder. Downriver
also looks within each folder, and finds keys, expressions and redundancy.
"""

import argparse
import os
import sys
import time
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import measure


def downriver_matcher():
    from downriver.infer.pipeline import infer

    return lambda folders: infer({f"db{n}": f for n, f in enumerate(folders)}, ordered=True)


def coma_matcher():
    import pandas as pd
    from nltk.corpus import stopwords
    from valentine import valentine_match
    from valentine.algorithms import Coma

    # Fails here if the list is missing, before Valentine would try to fetch it.
    stopwords.words("english")

    def match(folders):
        layers = [[pd.read_parquet(path) for path in sorted(f.glob("*.parquet"))] for f in folders]
        for sources, targets in combinations(layers, 2):
            for pair in product(sources, targets):
                valentine_match(pair, Coma(use_instances=True))

    return match


MATCHERS = {"downriver": downriver_matcher, "coma": coma_matcher}


def supply_stop_words(folder):
    """Without a list, Valentine would download NLTK's. It gets scikit-learn's."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = folder / "corpora/stopwords/english"
    words.parent.mkdir(parents=True)
    words.write_text("\n".join(sorted(ENGLISH_STOP_WORDS)))
    os.environ["NLTK_DATA"] = str(folder)


def seconds(python, side):
    output = measure([python, __file__, *sys.argv[1:], "--side", side]).output
    return [float(line) for line in output.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--side", choices=MATCHERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        match = MATCHERS[arguments.side]()
        for case in arguments.cases:
            began = time.process_time()
            match([Path(folder) for folder in case.split(",")])
            print(time.process_time() - began)
        return
    with TemporaryDirectory() as folder:
        supply_stop_words(Path(folder))
        ours, theirs = seconds(sys.executable, "downriver"), seconds(arguments.peer_python, "coma")
    for case, own, other in [
        *zip(arguments.cases, ours, theirs, strict=True),
        ("all", sum(ours), sum(theirs)),
    ]:
        print(f"{own:7.2f} s against {other:7.2f} s, {other / own:5.1f} times as fast: {case}")


if __name__ == "__main__":
    main()
