"""Two versions of a pipeline, read so that only what was edited differs."""

import io
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from downriver.model.changes import Definition, Definitions
from downriver.model.errors import InputError
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.sources.base import ReadOptions
from downriver.sources.dbt.formats import PROJECT_FILE
from downriver.sources.dbt.project import resource_type
from downriver.sources.definitions.reading import (
    is_dbt_project,
    manifest_in,
    project_within,
    read_definitions,
)
from downriver.sources.files import describe_read_error
from downriver.sources.sql_folder.source import SQL_FILE_NAME

# MERGED sources.definitions.revisions
# A folder's SQL as git has it at some revision. The repository is only read.

REGULAR_FILE = b"100"


def commits_of(revisions: str, path: Path) -> tuple[str, str | None]:
    """`A`, `A..B` or `A...B`, as for `git diff`. With no `B`, the other side is the files."""
    first, dots, second = revisions.partition("..." if "..." in revisions else "..")
    before, after = _commit(first, path), _commit(second, path) if second else None
    if dots == "...":
        problem = f"{revisions}: the two share no commit here; a shallow clone may lack it"
        before = _git(path, problem, "merge-base", before, after or "HEAD").decode().strip()
    return before, after


def check_out(commit: str, path: Path, into: Path) -> Path:
    """Gives what stands for `path` under `into`: an empty folder if the commit has no such path."""
    copy = into / commit / path.resolve().name
    folder = copy if path.is_dir() else copy.parent
    folder.mkdir(parents=True, exist_ok=True)
    problem = f"{path} cannot be read at {commit}"
    listed = _git(
        path, problem, "ls-tree", "-rz", commit, "--", "." if path.is_dir() else path.name
    )
    entries = [
        entry.split(b"\t", 1) for entry in listed.split(b"\0") if entry.startswith(REGULAR_FILE)
    ]
    blobs = {Path(os.fsdecode(name)): about.split()[2] for about, name in entries}
    wanted = {
        name: blob
        for name, blob in blobs.items()
        if ".." not in name.parts
        if not path.is_dir() or _is_code(name)
    }
    contents = io.BytesIO(
        _git(path, problem, "cat-file", "--batch", given=b"\n".join(wanted.values()))
    )
    for name in wanted:
        if not (size := contents.readline().split()[-1]).isdigit():
            raise InputError(f"{problem}: the clone lacks {name}")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents.read(int(size) + 1)[:-1])
    return copy if copy.exists() else folder


def working_files(path: Path, into: Path) -> Path:
    """The folder as it is, less what git ignores, which no revision has."""
    if not path.is_dir():
        return path
    copy = into / "working" / path.resolve().name
    copy.mkdir(parents=True)
    listed = _git(path, f"{path} cannot be listed", "ls-files", "-zco", "--exclude-standard")
    for name in map(Path, map(os.fsdecode, listed.split(b"\0"))):
        if _is_code(name) and (path / name).is_file() and not (path / name).is_symlink():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(path / name, copy / name)
            except OSError as error:
                raise InputError(f"{path / name}: {describe_read_error(error)}") from None
    return copy


def _is_code(name: Path) -> bool:
    return bool(SQL_FILE_NAME.search(name.name)) or name.name == PROJECT_FILE


def _commit(revision: str, path: Path) -> str:
    problem = f"{revision!r} is no file or folder, nor a revision that git knows in {path}"
    arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return _git(path, problem, *arguments).decode().strip()


def _git(path: Path, problem: str, *arguments: str, given: bytes = b"") -> bytes:
    folder = path if path.is_dir() else path.parent
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *arguments], cwd=folder, input=given, capture_output=True
        )
    except (OSError, ValueError):
        raise InputError(f"{problem} (git cannot be run)") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise InputError(f"{problem} ({said})" if said else problem)
    return done.stdout


# MERGED sources.definitions.versions

TEMPLATES = (
    "The dbt models were compared as templates, so edits of macros, variables and seeds are not "
    "seen, nor all that a macro reads or makes. Compare two compiled manifests to see those."
)
RELOCATED = "The two were compiled for different targets, so each model's schema is set aside."


class Versions(NamedTuple):
    before: Definitions
    after: Definitions
    notes: tuple[str, ...]


def read_versions(before: str, after: str, options: ReadOptions) -> Versions:
    """`before` is a path like `after`, or else revisions of the repository that `after` is in."""
    if not os.path.exists(after):  # noqa: PTH110 (never raises)
        raise InputError(f"{after}: no such file or folder")
    if os.path.exists(before):  # noqa: PTH110
        return _read(before, after, (before, after), options)
    commits = commits_of(before, Path(after))
    with TemporaryDirectory(prefix="downriver-") as folder:
        path, into = Path(after), Path(folder)
        old, new = (check_out(c, path, into) if c else working_files(path, into) for c in commits)
        return _read(str(old), str(new), (f"{after} at {before}", after), options)


def _read(before: str, after: str, labels: tuple[str, str], options: ReadOptions) -> Versions:
    before, after = (project_within(path, labels[1]) for path in (before, after))
    compiled = not any(is_dbt_project(path) and not manifest_in(path) for path in (before, after))
    old, new = (read_definitions(path, options, compiled=compiled) for path in (before, after))
    sides = ((labels[1], new, "the new version"), (labels[0], old, "the version before"))
    for label, version, which in sides:
        # A checkout or a compile that went wrong looks like this, and must not pass for no edit.
        if not any(map(_is_model, version.definitions)):
            raise InputError(
                f"nothing to compare: {label} holds no dbt model, and no SQL that writes a table, "
                f"so {which} has none to check"
            )
    if bool(old.definitions[0].key) != bool(new.definitions[0].key):
        raise InputError("only one of the two is a dbt manifest: compare like with like")
    notes = [f"{problem.where}: {problem.reason}" for problem in new.problems]
    others = {place for place, _ in old.other_files.items() ^ new.other_files.items()}
    notes += [
        f"{place} differs, but writes no table, so it is not followed." for place in sorted(others)
    ]
    if not compiled:
        notes.append(TEMPLATES)
    if (moved := _relocated(new, old)) is not new:
        notes.append(RELOCATED)
    return Versions(old, _as_built_before(moved, old), tuple(notes))


def _is_model(definition: Definition) -> bool:
    is_seed = resource_type(definition.key or "") == "seed"
    return definition.kind is DatasetKind.TABLE and not is_seed


def _relocated(new: Definitions, old: Definitions) -> Definitions:
    """A pull request is compiled for a schema of its own. Name its tables as production does."""
    was = {d.key: d for d in old.definitions if d.key and d.relation}
    shared = [(was[d.key], d) for d in new.definitions if d.key in was and d.relation]
    moved = [(o, n) for o, n in shared if o.target != n.target and _leaf(o) == _leaf(n)]
    if 2 * len(moved) <= len(shared):
        return new
    namespace = moved[0][0].target.namespace
    names = {n.target: o.target for o, n in moved}
    relations = {n.relation or "": o.relation or "" for o, n in moved}
    # A DuckDB target may have a file of its own, whose name is then in each source's too.
    databases = {(n.default_database, o.default_database) for o, n in moved}
    for table in {table for d in new.definitions for table in d.inputs} - names.keys():
        database, _, rest = table.name.partition(".")
        for ours, theirs in databases:
            if ours == database != theirs and _is_read(Name(namespace, f"{theirs}.{rest}"), old):
                names[table] = Name(namespace, f"{theirs}.{rest}")
                relations[_quoted(table)] = _quoted(names[table])
    spelled = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, relations))})(?!\w)")

    def named(name: Name) -> Name:
        is_ours = name.namespace == moved[0][1].target.namespace
        return names.get(name) or (Name(namespace, name.name) if is_ours else name)

    definitions = (
        replace(
            d,
            target=named(d.target),
            inputs=tuple(map(named, d.inputs)),
            sql=d.sql and spelled.sub(lambda found: relations[found[0]], d.sql),
            default_database=was.get(d.key or "", d).default_database,
            default_schema=was.get(d.key or "", d).default_schema,
        )
        for d in new.definitions
    )
    schemas = {named(table): columns for table, columns in new.schemas.items()}
    return Definitions(tuple(definitions), schemas, new.problems)


def _as_built_before(new: Definitions, old: Definitions) -> Definitions:
    """An incremental model compiles otherwise where its table does not exist yet."""
    was = {d.key: d for d in old.definitions if d.key}

    def steady(now: Definition) -> Definition:
        then = was.get(now.key or "")
        if then and then.checksum == now.checksum and _reads_itself(then) != _reads_itself(now):
            return replace(now, sql=then.sql or now.sql)
        return now

    return replace(new, definitions=tuple(map(steady, new.definitions)))


def _reads_itself(definition: Definition) -> bool:
    relation = re.escape(_own_relation(definition))
    return bool(relation) and len(re.findall(rf"{relation}(?!\w)", definition.sql or "")) > 1


def _own_relation(definition: Definition) -> str:
    header = re.match(r"create \w+ (.*) as\n", definition.sql or "")
    return header[1] if header else ""


def _leaf(definition: Definition) -> str:
    return definition.target.name.rpartition(".")[2]


def _is_read(table: Name, version: Definitions) -> bool:
    return any(table in definition.inputs for definition in version.definitions)


def _quoted(table: Name) -> str:
    return ".".join(f'"{part}"' for part in table.name.split("."))
