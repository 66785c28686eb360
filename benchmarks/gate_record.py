"""Record what commits of a dbt-duckdb project really did, for `gate_score.py`.

    python benchmarks/gate_record.py CLONE OLDEST..NEWEST CACHE --name NAME
    python benchmarks/gate_record.py CLONE COMMIT CACHE --name NAME --edits PATCH...

Run it with a Python that has dbt-duckdb, on a project that you trust: its code is run. Every
first-parent commit that touches the project's code is a case, unless its parent does not build.
With `--edits`, each patch to COMMIT is one. A build is *broken* if it has an error or a failed test
that the parent's has not. `gate_build.py` says how each side is built, and `gate_tables.py` how the
tables are compared. A second run takes up where the first stopped.

Source files are data, not code, so both sides of a case have the same `--data`: that of an earlier
commit for as long as the builds pass with it, and otherwise the commit's own.
"""

import argparse
import gc
import shutil
import subprocess
from pathlib import Path

from gate_build import DATABASE, SOUND, build, is_test, read, write
from gate_tables import outcome

CODE = ("*.sql", "*.py", "*.csv", "*.yml", "*.yaml")
DBT_FOLDERS = ("models", "macros", "seeds", "snapshots", "tests", "data-tests")


class Recorder:
    def __init__(self, options):
        self.options = options
        self.versions = options.cache.resolve() / ".versions" / options.name
        self.versions.mkdir(parents=True, exist_ok=True)
        self.noise_file = self.versions / "noise.json"
        known = read(self.noise_file) if self.noise_file.exists() else {}
        self.noise = {table: set(columns) for table, columns in known.items()}
        self.cases = []

    def git(self, *arguments, **more):
        command = ["git", "-C", self.options.clone, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, **more).stdout

    def commits(self, revisions):
        project = self.options.project
        paths = [f"{project / folder}/{code}" for folder in DBT_FOLDERS for code in CODE]
        paths.append(project / "dbt_project.yml")
        listed = ("log", "--first-parent", "--reverse", "--format=%h %s", revisions, "--", *paths)
        return [line.split(" ", 1) for line in self.git(*listed, text=True).splitlines()]

    def check_out(self, commit, path, tree):
        """Files that a partial clone lacks are left for `--prepare` to supply."""
        for line in self.git("ls-tree", "-rlz", commit, "--", path, text=True).split("\0")[:-1]:
            facts, name = line.split("\t")
            *_, blob, size = facts.split()
            if size.isdigit():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).write_bytes(self.git("cat-file", "blob", blob))

    def version(self, name, commit, data, parent, patch=None):
        folder, options = self.versions / name, self.options
        if (folder / "version.json").exists():
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        self.check_out(commit, options.project, folder / "tree")
        if options.data:
            self.check_out(data, options.data, folder / "tree")
        project = folder / "project"
        project.symlink_to("tree" / options.project)
        if options.prepare:
            subprocess.run([options.prepare.resolve()], cwd=project, check=True)
        if patch:
            subprocess.run(["patch", "-sp1", "-i", patch.resolve()], cwd=project, check=True)
        if options.database:
            shutil.copy(options.database, folder / DATABASE)
        build(folder, parent, options.vars, self.noise)
        write(self.noise_file, self.noise)
        return folder

    def replay(self, revisions):
        commits = self.commits(revisions)
        data, sound = commits[0][0], None
        before = self.version(f"before-{data}", f"{data}^", data, None)
        for commit, subject in commits:
            sound = before if builds(before) else sound
            after = self.version(commit, commit, data, sound)
            if (
                self.options.data
                and data != commit
                and (breaks(before, after) or not builds(after))
            ):
                data = commit
                before = self.version(f"before-{data}", f"{data}^", data, sound)
                sound = before if builds(before) else sound
                after = self.version(f"{commit}-own-data", commit, data, sound)
            self.add(commit, "commit", subject, before, after)
            before = after

    def edit(self, commit, patches):
        before = self.version(commit, commit, commit, None)
        for patch in patches:
            after = self.version(patch.stem, commit, commit, before, patch)
            self.add(patch.stem, "edit", patch.read_text().partition("\n")[0], before, after)

    def add(self, name, origin, subject, before, after):
        if not builds(before):
            print(name, "is left out: its parent does not build", flush=True)
            return
        print(name, "is broken" if breaks(before, after) else "is good", flush=True)
        self.cases.append((name, origin, subject, before, after))
        self.write_cases(self.cases[-1:])

    def write_cases(self, cases):
        for name, origin, subject, before, after in cases:
            folder = self.options.cache / f"{self.options.name}-{name}"
            folder.mkdir(exist_ok=True)
            for side, version in (("before", before), ("after", after)):
                (folder / side).unlink(missing_ok=True)
                (folder / side).symlink_to(Path("../.versions", self.options.name, version.name))
            facts = {"origin": origin, "subject": subject, "vars": self.options.vars}
            write(folder / "truth.json", facts | truth(before, after, self.noise))


def builds(version):
    found = read(version / "version.json")
    return "nodes" in found and all(
        is_test(key) or node["status"] in SOUND for key, node in found["nodes"].items()
    )


def breaks(before, after):
    """Each error and failed test that is new, with dbt's message."""
    before, after = read(before / "version.json"), read(after / "version.json")
    if "refused" in after:
        return {"dbt compile": after["refused"]}
    return {
        key: node["message"]
        for key, node in after["nodes"].items()
        if node["status"] in ("error", "fail")
        and node["status"] != before.get("nodes", {}).get(key, {}).get("status")
    }


def truth(before, after, noise):
    errors = breaks(before, after)
    before, after = read(before / "version.json"), read(after / "version.json")
    tables = {}
    for key, fingerprint in after.get("tables", {}).items():
        node = after["nodes"][key]
        if node["status"] not in SOUND:
            became = "skipped" if node["status"] == "skipped" else "fails"
        elif key not in before["tables"]:
            became = "new"
        else:
            became = outcome(before["tables"][key], fingerprint, noise.get(key, set()))
        tables[key] = {"relation": node["relation"].replace('"', ""), "outcome": became}
    return {
        "compiles": "refused" not in after,
        "errors": errors,
        "build_seconds": before["build_seconds"],
        "tables": tables,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone", type=Path)
    parser.add_argument("revisions")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--name", required=True, help="begins the name of each case")
    parser.add_argument("--project", type=Path, default=".", help="its folder in the clone")
    parser.add_argument("--data", help="the folder of source files, if outside the project")
    parser.add_argument("--database", type=Path, help="a DuckDB file that holds the sources")
    parser.add_argument("--prepare", type=Path, help="a program to run in each checked-out project")
    parser.add_argument("--vars", default="{}", help="as for dbt")
    parser.add_argument("--edits", type=Path, nargs="+", help="patches, each under a subject line")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    recorder = Recorder(options)
    if options.edits:
        recorder.edit(options.revisions, options.edits)
    else:
        recorder.replay(options.revisions)
    recorder.write_cases(recorder.cases)  # Again, now that all the noise is known.


if __name__ == "__main__":
    main()
