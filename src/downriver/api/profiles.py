"""The API of profiles and backtests."""

from datetime import date
from os import PathLike, fspath
from pathlib import Path

from downriver.api.base import OpenStore, bounded, find_id, moment_of
from downriver.lineage.graph import stored_graph
from downriver.model.anomalies import Backtest
from downriver.model.errors import InputError
from downriver.model.events import storable
from downriver.model.profiles import Bottlenecks, Comparison, ScoredRun, TransformationProfile
from downriver.monitoring.backtest import check_plot, chosen_tolerance, replay, save_plot
from downriver.monitoring.profiles import compare, find_bottlenecks, read_profile, recent_runs
from downriver.sources.files import open_file
from downriver.sources.series import read_series


class ProfileMethods(OpenStore):
    def profile(self, job: str, *, namespace: str | None = None) -> TransformationProfile:
        """Show how a job behaves. An edge's `job_id` will do for `job`."""
        with self._reading() as connection:
            return read_profile(connection, find_id(connection, job, namespace, "job"))

    def runs(
        self,
        job: str,
        *,
        namespace: str | None = None,
        limit: int = 60,
        until: date | str | None = None,
    ) -> list[ScoredRun]:
        """List a job's latest runs, oldest first, each beside what was expected of it."""
        moment = moment_of(until)
        with self._reading() as connection:
            job_id = find_id(connection, job, namespace, "job")
            return recent_runs(connection, job_id, bounded(limit), moment)

    def compare(
        self, job: str, before: str, after: str, *, namespace: str | None = None
    ) -> Comparison:
        """Compare two runs or periods: a run's id, `last`, `previous`, a date, or `START..END`."""
        with self._reading() as connection:
            job_id = find_id(connection, job, namespace, "job")
            return compare(connection, job_id, storable(before), storable(after))

    def bottlenecks(
        self, dataset: str | None = None, *, namespace: str | None = None, limit: int = 10
    ) -> Bottlenecks:
        """Find the critical path and the costliest steps: to a dataset, or of all jobs."""
        with self._reading() as connection:
            graph = stored_graph(connection)
            node = graph.find(dataset, namespace, "dataset").id if dataset else None
            return find_bottlenecks(connection, graph, node, bounded(limit))


def backtest(
    *files: str | PathLike[str],
    metric: str | None = None,
    sensitivity: float = 1.0,
    plot: str | PathLike[str] | None = None,
) -> Backtest:
    """Find when each `timestamp,value` file would have alerted. `plot` names a picture to draw."""
    if not files:
        raise InputError("backtest needs at least one file")
    tolerance = chosen_tolerance(metric, sensitivity)
    if plot is not None:
        check_plot(Path(plot), len(files))
    series, rejected, drawn = [], [], []
    for file in files:
        name = fspath(file)
        points, problems = read_series(open_file(name), is_count=tolerance.is_count)
        replayed = replay(name, points, tolerance)
        series.append(replayed.summary())
        rejected += problems
        if plot is not None:
            drawn.append(replayed)
    if plot is not None:
        save_plot(drawn, Path(plot), rises_only=tolerance.rises_only)
    return Backtest(tuple(series), tuple(rejected))
