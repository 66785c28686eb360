"""Tell from dbt's run results which nodes ran, failed or were left out."""

from downriver.model.builds import INCREMENTAL
from downriver.model.definitions import Definition, Definitions
from downriver.model.errors import InputError
from downriver.rehearsal.verification.project import TESTS
from downriver.sources.dbt.formats import Result, RunResults, convert_each, load
from downriver.sources.files import open_file

# The types of node that each of dbt's commands runs.
RUNS = {
    "build": ("model", "seed", "snapshot", *TESTS),
    "run": ("model",),
    "seed": ("seed",),
    "snapshot": ("snapshot",),
    "test": TESTS,
}
FAILED = ("error", "fail", "runtime error", "partial success")


class DbtRun:
    """What `run_results.json`, beside a manifest, says that dbt did."""

    def __init__(self, version: Definitions) -> None:
        self.results: dict[str, Result] = {}
        self.kinds: tuple[str, ...] = ()
        self.is_partial = False
        if version.manifest and (path := version.manifest.with_name("run_results.json")).is_file():
            try:
                run = load(open_file(str(path)), RunResults)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if version.compile and version.compile.invocation in (None, run.metadata.invocation_id):
                self.kinds = RUNS.get(run.args.which or "", ())
                self.is_partial = bool(run.args.empty or run.args.sample)
                results = convert_each(
                    {str(n): one for n, one in enumerate(run.results)}, Result, str(path)
                )[0].values()
                self.results = {one.unique_id: one for one in results if self.kinds}

    def has_failed(self, definition: Definition) -> bool:
        result = self.results.get(definition.key or "")
        return result is not None and result.status in FAILED

    def has_run(self, definition: Definition) -> bool:
        """Tell whether all of a node's SQL ran. A first build leaves out what later ones add."""
        result = self.results.get(definition.key or "")
        is_whole = definition.branches.keys() <= {INCREMENTAL}
        return is_whole and result is not None and result.status == "success"

    def has_skipped(self, definition: Definition) -> bool:
        result = self.results.get(definition.key or "")
        return result is not None and result.status == "skipped"

    def left_out(self, definition: Definition) -> bool:
        is_absent = definition.key not in self.results or self.has_skipped(definition)
        return is_absent and definition.resource_type in self.kinds
