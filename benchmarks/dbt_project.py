"""Time `ingest` and `impact --diff` on a compiled dbt project, as ratios of CPU time.

    python benchmarks/dbt_project.py PROJECT [--store URL] [--baseline PATH/TO/downriver]

`ingest` is set beside one call of `sql_lineage` for each model. The project is then compared with
the same code compiled a day earlier, and that is set beside the same by `--baseline`, another
release. Last, a filter is added to the model that has most descendants, and that comparison is set
beside `sql_lineage` on those models. Each is a whole process, start-up included. `--store` names an
empty PostgreSQL database, whose server's time is not counted.
"""

import argparse
import json
import sys
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import downriver, measure

from downriver.model.lineage import postorder

LINEAGE_OF_EACH_MODEL = """
import json, sys, downriver
manifest = json.load(open(sys.argv[1], encoding="utf-8"))
for key in sys.argv[2:]:
    sql = manifest["nodes"][key]["compiled_code"]
    downriver.sql_lineage(sql, dialect=manifest["metadata"]["adapter_type"])
"""


def cpu_seconds(name, command):
    cost = measure(command)
    print(f"{name:28} {cost.cpu_seconds:6.2f} CPU s {cost.wall_seconds:6.2f} s")
    return cost.cpu_seconds


def lineage_of(manifest, models):
    return [sys.executable, "-c", LINEAGE_OF_EACH_MODEL, manifest, *models]


def filter_widest(content, models):
    """Edit the model with most descendants. Gives it and those."""
    below = {key: set(postorder([key], content["child_map"].__getitem__)) for key in models}
    widest = max(models, key=lambda key: len(below[key].intersection(models)))
    node = content["nodes"][widest]
    for code in ("raw_code", "compiled_code"):
        node[code] = f"select * from (\n{node[code]}\n) as whole where current_date > '2000-01-01'"
    return below[widest].intersection(models)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("project", type=Path)
    parser.add_argument("--store", metavar="URL")
    parser.add_argument("--baseline", type=Path, metavar="PROGRAM")
    arguments = parser.parse_args()
    manifest = arguments.project / "target" / "manifest.json"
    text = manifest.read_text(encoding="utf-8")
    content = json.loads(text)
    nodes = content["nodes"]
    models = [key for key in nodes if key.startswith("model.") and nodes[key].get("compiled_code")]
    print(len(models), "compiled models")
    day = date.fromisoformat(content["metadata"]["generated_at"][:10])

    with TemporaryDirectory() as folder:
        earlier = Path(folder, "manifest.json")
        earlier.write_text(text.replace(str(day), str(day - timedelta(1))), encoding="utf-8")
        diff = ["impact", "--diff", earlier, manifest, "--json"]
        store = arguments.store or Path(folder, "store.db")
        floor = cpu_seconds("sql_lineage", lineage_of(manifest, models))
        ingest = cpu_seconds("ingest", downriver(store, "ingest", manifest, "--json"))
        compare = cpu_seconds("compare", downriver(store, *diff))
        print(f"ingest / sql_lineage         {ingest / floor:6.2f}")
        print(f"compare / sql_lineage        {compare / floor:6.2f}")
        if arguments.baseline:
            baseline = cpu_seconds("compare, by the baseline", [arguments.baseline, *diff])
            print(f"compare / baseline's         {compare / baseline:6.2f}")

        edited, reached = Path(folder, "edited.json"), filter_widest(content, models)
        edited.write_text(json.dumps(content), encoding="utf-8")
        floor = cpu_seconds(f"sql_lineage, {len(reached)} reached", lineage_of(edited, reached))
        diff = ["impact", "--diff", earlier, edited, "--json"]
        edit = cpu_seconds("compare, with an edit", downriver(store, *diff))
        print(f"with an edit / sql_lineage   {edit / floor:6.2f}")


if __name__ == "__main__":
    main()
