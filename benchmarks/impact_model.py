"""Make the shipped impact model.

    python benchmarks/rehearse_example.py REHEARSALS/example
    python benchmarks/impact_model.py EXECUTED_CHANGES REHEARSALS

Each argument holds a folder for each pipeline. Needs the `gnn` extra.
"""

import argparse
from pathlib import Path

from impact_data import histories_of, pipelines_in
from pretraining import Pretraining

from downriver.cli.training import show_evaluation
from downriver.impact.ensemble import SHIPPED, write_model


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=SHIPPED)
    arguments = parser.parse_args()

    pipelines = pipelines_in(*arguments.folders)
    note = (
        f"Changes were injected into these pipelines and executed: {', '.join(sorted(pipelines))}. "
        "The rules were written with such changes in view, so expect less of your own."
    )
    model = Pretraining([histories_of(pipelines[name]) for name in sorted(pipelines)]).model(note)
    size = arguments.output.write_bytes(write_model(model))
    show_evaluation(model.evaluation)
    print(f"Wrote {size:,} bytes to {arguments.output}")


if __name__ == "__main__":
    main()
