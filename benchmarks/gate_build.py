"""Build one version of a dbt-duckdb project on a copy of its parent's database, as in production.

A version's folder holds `tree/`, its files; `project`, a link to the dbt project among them;
`warehouse.duckdb`; and `version.json`, which is what was found. The project has `target-compiled/`,
as CI has it before the build, and `target-built/`, with the catalog and run results after it.

Every model is run. Tests run after the models, so that a failed one hides no table. A seed that was
not edited is not loaded again, and a test keeps its result if its SQL and its tables are the same.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import time

import duckdb
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner
from gate_tables import differing, fingerprints, outcome

DATABASE = "warehouse.duckdb"
COMPILED = "project/target-compiled"
BUILT = "project/target-built"
TABLES = ("model", "seed", "snapshot")
SOUND = ("success", "pass", "warn")
SKIPPED = {"status": "skipped", "message": None}
QUIET = ("--log-level", "none", "--log-level-file", "none", "--no-send-anonymous-usage-stats")


class RefusedError(Exception):
    """dbt stopped before it had run anything."""


def read(path):
    return json.loads(path.read_text())


def write(path, value):
    path.write_text(json.dumps(value, indent=1, default=sorted))


def build(folder, parent, variables, noise):
    """Fills the folder, and adds to `noise`. With no `parent`, `dbt build` is timed first."""
    target = folder / BUILT
    target.mkdir()
    (folder / COMPILED).mkdir()
    before = {"nodes": {}, "tables": {}}
    if parent:
        before = read(parent / "version.json")
        shutil.copy(parent / DATABASE, folder)
        shutil.copy(parent / BUILT / "partial_parse.msgpack", target)
    with contextlib.chdir(folder / "project"):
        try:
            found = _run(Dbt(folder, variables), before, noise)
        except RefusedError as error:
            found = {"refused": str(error)}
        DuckDBConnectionManager.close_all_connections()
    for bulky in ("compiled", "run"):
        shutil.rmtree(target / bulky, ignore_errors=True)
    write(folder / "version.json", found)


class Dbt:
    """dbt's commands in this process, with the project parsed once."""

    def __init__(self, folder, variables):
        self.folder, self.target = folder, folder / BUILT
        self.flags = [*QUIET, "--vars", variables, "--profiles-dir", str(folder)]
        self.flags += ["--profile", "replay"]
        self.flags += ["--target-path", str(self.target), "--log-path", str(self.target)]
        settings = {"threads": 1, "autoinstall_known_extensions": False}
        output = {
            "type": "duckdb",
            "path": os.path.relpath(folder / DATABASE),
            "config_options": settings,
        }
        write(folder / "profiles.yml", {"replay": {"target": "dev", "outputs": {"dev": output}}})
        self.results, self.manifest = {}, None
        self.manifest = self("parse", "--no-write-json").result

    def __call__(self, *command):
        done = dbtRunner(self.manifest).invoke([*command, *self.flags])
        if done.exception:
            raise RefusedError(str(done.exception))
        return done

    def run(self, command, selection, *flags):
        if selection:
            self(command, *flags, "--indirect-selection", "empty", "--select", " ".join(selection))
            self.report = read(self.target / "run_results.json")
            self.results |= {result["unique_id"]: result for result in self.report["results"]}

    def compile(self):
        self("compile")
        shutil.copy(self.target / "manifest.json", self.folder / COMPILED)
        manifest = read(self.target / "manifest.json")
        return manifest["nodes"] | manifest["unit_tests"]

    def fingerprints(self, nodes):
        relations = {key: node["relation_name"] for key, node in nodes.items() if _is_table(node)}
        DuckDBConnectionManager.close_all_connections()
        return fingerprints(str(self.folder / DATABASE), relations)

    def noise(self, nodes, tables):
        """Builds the nodes a second time, and puts the first build back."""
        database, first = self.folder / DATABASE, self.folder / "first.duckdb"
        shutil.copy(database, first)
        self("run", "--no-write-json", "--select", " ".join(map(_selector, nodes.values())))
        again = self.fingerprints(nodes)
        first.replace(database)
        return {key: differing(tables[key], again[key]) for key in again}

    def drop(self, nodes):
        """A build in CI would lack the tables that failed, where this one has the parent's."""
        DuckDBConnectionManager.close_all_connections()
        with duckdb.connect(self.folder / DATABASE) as connection:
            for node, kind in itertools.product(nodes, ("TABLE", "VIEW")):
                with contextlib.suppress(duckdb.CatalogException):
                    connection.execute(f"DROP {kind} {node['relation_name']}")

    def document(self, nodes):
        """Leaves what production keeps. It compiles again only if the build altered some SQL."""
        write(self.target / "run_results.json", self.report | {"results": [*self.results.values()]})
        kept = (self.target / "run_results.json").read_bytes()
        altered = any(
            result["compiled_code"] not in (None, nodes[key].get("compiled_code"))
            for key, result in self.results.items()
            if key in nodes and _is_table(nodes[key])
        )
        self("docs", "generate", "--compile" if altered else "--no-compile")
        if not altered:
            shutil.copy(self.folder / COMPILED / "manifest.json", self.target)
        (self.target / "run_results.json").write_bytes(kept)
        (self.target / "index.html").unlink()


def _run(dbt, before, noise):
    """`before` is what was found of the parent. It is empty for the first version."""
    if not before["nodes"]:
        dbt("seed")
        began = time.process_time()
        dbt("build")
        before["build_seconds"] = time.process_time() - began
    nodes = dbt.compile()
    digests = {key: _digest(node) for key, node in nodes.items()}
    stale = {key for key in nodes if digests[key] != before["nodes"].get(key, {}).get("digest")}
    stale |= {key for key, node in before["nodes"].items() if node["status"] == "skipped"}
    seeds = {key for key in stale if key.startswith("seed.") and key in nodes}
    # Seeds come first, since a source may be one. Those that fail go again, to have dbt skip below.
    dbt.run("seed", [_selector(nodes[key]) for key in seeds], "--full-refresh")
    failed = [_selector(nodes[key]) for key in seeds if dbt.results[key]["status"] not in SOUND]
    dbt.run("build", ["resource_type:model", "resource_type:snapshot", *failed])
    tables = dbt.fingerprints(nodes)
    unbuilt = {key for key, result in dbt.results.items() if result["status"] not in SOUND}
    moved = {key for key in tables if tables[key] != before["tables"].get(key)} - unbuilt
    doubted = {
        key
        for key in moved
        if key not in before["tables"]
        or outcome(before["tables"][key], tables[key], noise.get(key, set())) != "noise"
    }
    doubted |= {key for key in _ancestors(doubted, nodes) if noise.get(key)}
    if again := {key: nodes[key] for key in doubted if key.startswith("model.")}:
        for key, columns in dbt.noise(again, tables).items():
            noise[key] = noise.get(key, set()) | columns
    tests = {key: _parents(node, nodes) for key, node in nodes.items() if is_test(key)}
    skipped = {key for key, parents in tests.items() if parents & unbuilt}
    dbt.run(
        "test",
        [
            _selector(nodes[key])
            for key, parents in tests.items()
            if key not in skipped and (key in stale or parents & (moved | stale) or seeds)
        ],
    )
    dbt.document(nodes)
    dbt.drop(nodes[key] for key in unbuilt & tables.keys())
    results = dict.fromkeys(skipped, SKIPPED) | dbt.results
    return {
        "nodes": {
            key: {
                "digest": digests[key],
                "relation": node.get("relation_name"),
                "status": result["status"],
                "message": result["message"],
            }
            for key, node in nodes.items()
            if (result := results.get(key) or before["nodes"].get(key))
        },
        "tables": tables,
        "build_seconds": before["build_seconds"],
    }


def is_test(key):
    return key.startswith(("test.", "unit_test."))


def _is_table(node):
    return node["resource_type"] in TABLES and node["relation_name"] is not None


def _selector(node):
    return "fqn:" + ".".join(node["fqn"])


def _ancestors(keys, nodes):
    found = set()
    while keys:
        parents = {key for child in keys for key in nodes[child]["depends_on"].get("nodes", ())}
        keys = (parents & nodes.keys()) - found
        found |= keys
    return found


def _parents(node, nodes):
    """A unit test takes its columns' types from the tables that its model reads."""
    parents = set(node["depends_on"].get("nodes", ()))
    for key in parents & nodes.keys():
        if node["resource_type"] == "unit_test" or not _is_table(nodes[key]):
            parents |= _parents(nodes[key], nodes)
    return parents


def _digest(node):
    facts = [node.get(key) for key in ("checksum", "compiled_code", "config", "relation_name")]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
