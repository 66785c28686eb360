"""The catalog's methods for lineage from data alone."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from downriver.api.base import OpenStore, action_by
from downriver.lineage.graph import LineageGraph
from downriver.lineage.inferred.redundancy import read_findings, reviewed
from downriver.lineage.inferred.review import current_flows, review
from downriver.model.access import ActionKind
from downriver.model.inference import DEFAULT_SAMPLE_ROWS, Flow, Inference, InferenceReport, Verdict
from downriver.model.reports import Progress
from downriver.projection.projector import catch_up
from downriver.sources.dispatch import Stream
from downriver.sources.inferences import End, InferenceRun, events_of, place_of, with_storable_names
from downriver.sources.intake import Intake
from downriver.store.access import record_action
from downriver.store.scrubbing import Scrubber

Columns = tuple[str, str] | None


class InferenceMethods(OpenStore):
    def infer(
        self,
        sources: Mapping[str, str | Path],
        *,
        ordered: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        sample_rows: int = DEFAULT_SAMPLE_ROWS,
        engine: str = "duckdb",
        progress: Progress | None = None,
    ) -> Inference:
        """Find keys, lineage and redundancy among databases, each a URL, a file or a folder.

        What is found joins the graph, and `inferred` reads it back. With the `engine`
        "spark", files are scanned by the active Spark session, or by one that is started.
        """
        from downriver.infer.pipeline import infer

        found = infer(
            sources,
            ordered=ordered,
            include=include,
            exclude=exclude,
            sample_rows=sample_rows,
            engine=engine,
            progress=progress,
            settings=self._settings,
        )
        found = with_storable_names(found)
        places = {name: place_of(source) for name, source in sources.items()}
        run = InferenceRun(found, places, datetime.now(UTC), is_whole=not (include or exclude))
        with self._graph() as graph:
            events = list(events_of(run, _earlier_flows(graph)))
        scrubber = Scrubber(self._store.hasher(self._settings.literal_key))
        intake = Intake(self._store, scrubber, lambda _: None)
        intake.take([Stream(run.label, iter(events))])
        catch_up(self._store, progress)
        with self._graph() as graph:
            flows = current_flows(graph, sources)
            redundancy = reviewed(graph, found.redundancy, flows, found.scanned)
        problems = found.problems + intake.report().rejected
        return replace(found, redundancy=redundancy, problems=problems)

    def inferred(self, *databases: str) -> InferenceReport:
        """Give what `infer` last found among these databases, or among all. It reads none."""
        with self._graph() as graph:
            return read_findings(graph, databases)

    def confirm_flow(
        self, source: str, target: str, *, columns: Columns = None, by: str | None = None
    ) -> Flow:
        """Confirm an inferred edge and its direction. Later runs do not withdraw it."""
        return self._review(source, target, columns, Verdict.CONFIRMED, by)

    def reject_flow(
        self, source: str, target: str, *, columns: Columns = None, by: str | None = None
    ) -> Flow:
        """Take an inferred edge out of the graph, however often it is found again."""
        return self._review(source, target, columns, Verdict.REJECTED, by)

    def restore_flow(
        self, source: str, target: str, *, columns: Columns = None, by: str | None = None
    ) -> Flow:
        """Undo `confirm_flow` or `reject_flow`."""
        return self._review(source, target, columns, None, by)

    def _review(
        self, source: str, target: str, columns: Columns, verdict: Verdict | None, by: str | None
    ) -> Flow:
        catch_up(self._store)
        with self._store.writing() as connection:
            flow = review(connection, source, target, columns, verdict)
            subject = f"the flow {flow.source} → {flow.target}"
            subject += ", column {} → {}".format(*columns) if columns else ""
            done = ActionKind(verdict) if verdict else ActionKind.RESTORED
            record_action(connection, action_by(by, done, subject))
        return flow


def _earlier_flows(graph: LineageGraph) -> Iterator[tuple[End, End]]:
    for flow in graph.inferred():
        if not flow.withdrawn:
            source = End(flow.ends.source, flow.found.source, flow.places[0])
            yield source, End(flow.ends.target, flow.found.target, flow.places[1])
