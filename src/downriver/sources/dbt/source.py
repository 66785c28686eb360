"""Ingest dbt's artifacts, given as files, target folders, archives or projects."""

from collections.abc import Iterator, Sequence

from downriver.model.errors import InputError
from downriver.model.facets import Environment
from downriver.model.names import id_of
from downriver.plugins.sources import (
    Idle,
    Notice,
    ReadOptions,
    SourceItem,
    each_problem_once,
    notice,
    rejected,
)
from downriver.sources.dbt.artifacts import Archive, Bundle
from downriver.sources.dbt.declarations import Declarations, ProjectState
from downriver.sources.dbt.formats import (
    Arguments,
    Kind,
    is_by_product,
    is_in_a_package,
    kind_of,
    project_of,
)
from downriver.sources.dbt.project import Project
from downriver.sources.dbt.runs import Invocation
from downriver.sources.dbt.targets import classify_target
from downriver.sources.files import InputFile
from downriver.sources.ledger import Ledger

NEVER_COMPILED = "a dbt project with no manifest.json: run `dbt compile` in it first"
EVENT_SUFFIXES = (".jsonl", ".ndjson")


class DbtArtifacts:
    files_belong_together = True

    def recognises(self, file: InputFile) -> bool:
        """Claim artifacts, and the rest of a project, whose SQL the manifest accounts for."""
        if kind_of(file) or is_by_product(file):
            return True
        return file.suffix not in EVENT_SUFFIXES and project_of(file) is not None

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        return each_problem_once(_read([f for f in files if not is_in_a_package(f)], options))


def _read(files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
    archive = Archive()
    for file in files:
        yield from archive.add(file)
    bundles, strays = archive.bundles()
    yield from strays
    yield from _projects_without_manifest(files)
    settings = options.settings
    bundles.sort(key=lambda bundle: classify_target(bundle.arguments, settings.production_targets))
    ledgers: dict[str, Ledger[ProjectState]] = {}
    for bundle in bundles:
        try:
            project = Project(bundle.manifest.load(), bundle.manifest.label, options)
            key = f"dbt {id_of(project.name, options.namespace or project.adapter)}"
            ledger = ledgers.get(key) or ledgers.setdefault(key, Ledger(key, ProjectState, options))
            yield from _read_bundle(bundle, project, ledger, options)
        except InputError as error:
            yield rejected(bundle.manifest.label, str(error))


def _read_bundle(
    bundle: Bundle, project: Project, ledger: Ledger[ProjectState], options: ReadOptions
) -> Iterator[SourceItem]:
    def environment_of(arguments: Arguments) -> Environment:
        kind = classify_target(arguments, options.settings.production_targets)
        return ledger.state.production.environment_of(kind, arguments.target, project.schemas)

    manifest = bundle.manifest
    yield from project.rejections
    environment = environment_of(bundle.arguments)
    if environment.production:
        yield from Declarations(project, ledger, manifest.label, manifest.time).of_manifest()
        for catalog in bundle.catalogs:
            yield from Declarations(project, ledger, catalog.label, catalog.time).of_catalog(
                catalog
            )
    else:
        yield _left_out(manifest.label, environment, bundle.arguments)
    # The log compares a subject with what is committed, so one manifest's must be before the next.
    yield from (ledger.bookmark(), Idle())
    for results in sorted(bundle.results, key=lambda results: results.time):
        yield from Invocation(
            results, project, environment_of(results.arguments), ledger.state
        ).read()
    yield ledger.bookmark()


def _left_out(label: str, environment: Environment, arguments: Arguments) -> Notice:
    if arguments.empty or arguments.sample:
        why = "it ran with --empty or --sample"
    elif arguments.target:
        why = f"the target {environment.name!r} is not production (see `production_targets`)"
    else:
        why = "it builds in other schemas than production does"
    return notice(label, f"left out of the graph and the baselines: {why}")


def _projects_without_manifest(files: Sequence[InputFile]) -> Iterator[SourceItem]:
    with_manifest = {project_of(file) for file in files if kind_of(file) is Kind.MANIFEST}
    if None in with_manifest:
        return
    for root, named in {project_of(file): file.folder for file in files}.items():
        if root and root not in with_manifest:
            yield (rejected if root == named else notice)(str(root), NEVER_COMPILED)
