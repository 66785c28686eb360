"""What is normal for a job. Unlike its history, this leaves out what was judged abnormal."""

from msgspec import Struct, field

from downriver.model.facets import Scalar
from downriver.profiles.baseline import Baseline
from downriver.profiles.norms.envelope import Envelope
from downriver.profiles.norms.repertoire import Repertoire
from downriver.profiles.norms.scaling import Scaling


class Habit(Struct, array_like=True):
    """What one parameter has been."""

    values: Repertoire = field(default_factory=Repertoire)
    numbers: Envelope = field(default_factory=Envelope)
    ages: Envelope = field(default_factory=Envelope)
    """Of the dates in it, in days before the run."""
    date: float | None = None
    date_moves: int = 0
    last: list[Scalar] = []
    time: float = 0.0
    shrunk: float = 0.0
    """When its list of values last lost one."""
    before_edit: list[Scalar] | None = None
    """What it was before a change that is reported only once."""


class Norms(Struct):
    baselines: dict[str, Baseline] = {}
    scalings: dict[str, Scaling] = {}
    repertoires: dict[str, Repertoire] = {}
    calls: dict[str, Envelope] = {}
    habits: dict[str, Habit] = {}
    type_shares: dict[str, float] = {}
    schemas: dict[str, str] = {}
    """The latest schema of each dataset."""
    code_run: str | None = None
    """The latest run that showed its code."""
    successes: int = 0
    failures: int = 0
    """One bit a run, the latest lowest."""
    last_failure: float = 0.0
    first_failure: float | None = None
    failing_checks: list[str] = []
    accepted_checks: dict[str, float] = {}
    """Those that a person said may fail, and when each last did."""
    schedule_shift: float = 0.0
    """By how many seconds its latest runs, if they were late, have moved its schedule."""
    reported_runs: dict[str, int] = {}
    """For each count that its volume is judged by: how many runs in a row have given it."""
    unreported: list[str] = []
    """Those that it always gave, until its latest run."""
    backfills_may_be_empty: bool = False

    def repertoire(self, name: str) -> Repertoire:
        return self.repertoires.get(name) or self.repertoires.setdefault(name, Repertoire())

    def scaling(self, name: str) -> Scaling:
        return self.scalings.get(name) or self.scalings.setdefault(name, Scaling())
