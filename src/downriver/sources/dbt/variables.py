"""Tell whether two compiles had the same variables, which their manifests do not hold.

A project's variables are in its `dbt_project.yml` and its packages', and on the command line.
"""

from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from downriver.model.errors import InputError
from downriver.model.names import id_of
from downriver.model.times import parse_time
from downriver.sources.dbt.files import PARSE_CACHE, is_older
from downriver.sources.dbt.formats import PROJECT_FILE, Arguments, Metadata, RunResults, load
from downriver.sources.dbt.project import Project
from downriver.sources.files import open_file


class FileHash(Struct):
    checksum: str


class StateCheck(Struct):
    project_hashes: dict[str, FileHash]


class ParseCache(Struct):
    state_check: StateCheck


def variables_digest(manifest: Path | None, project: Project, metadata: Metadata) -> str | None:
    """Digest all that set a compile's variables, if the files beside its manifest show that."""
    if not manifest or (manifest.absolute().parent.parent / "vars.yml").exists():
        return None
    packages = {project.name, *(node.package_name for node in project.nodes.values())}
    with suppress(InputError, OSError, ValueError, KeyError, msgspec.MsgspecError):
        arguments = _arguments(manifest, metadata)
        if (cache := manifest.with_name(PARSE_CACHE)).is_file():
            state = msgspec.msgpack.decode(cache.read_bytes(), type=ParseCache).state_check
            found = {name: state.project_hashes[name].checksum for name in packages}
        else:
            folder = manifest.resolve().parent.parent
            # Production's manifest is often copied into a project that it was not compiled from.
            if folder != Path(str(arguments.project_dir)):
                return None
            found = _checksums(folder, project.name, packages, metadata)
        if found.keys() == packages:
            return id_of(sorted(found.items()), str(arguments.vars or {}))
    return None


def _arguments(manifest: Path, metadata: Metadata) -> Arguments:
    """Find the command line that wrote a manifest. `dbt parse` leaves none."""
    if (path := manifest.with_name("run_results.json")).is_file():
        results = load(open_file(str(path)), RunResults)
        if results.metadata.invocation_id == metadata.invocation_id:
            return results.args
    return Arguments()


def _checksums(
    folder: Path, root: str, packages: Collection[str], metadata: Metadata
) -> dict[str, str]:
    """Take dbt's checksum of each package's settings, if they are untouched since the compile."""
    homes = {name: folder / "dbt_packages" / name for name in packages} | {root: folder}
    return {
        name: sha256(file.read_text(encoding="utf-8").encode()).hexdigest()
        for name, home in homes.items()
        if is_older(file := home / PROJECT_FILE, parse_time(metadata.generated_at))
    }
