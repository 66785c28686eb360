"""Runs the example bank into a store."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from msgspec.structs import replace

from downriver.api.catalog import Catalog
from downriver.api.watch import observers
from downriver.example import NIGHTS, run_bank, warehouse
from downriver.example.departments import DEPARTMENTS, copy_data
from downriver.model.events import Document
from downriver.model.inference import ScannedTable
from downriver.model.names import Name
from downriver.model.reports import IngestReport, Progress
from downriver.plugins.sources import ReadOptions, SourceEvent
from downriver.sources.inferences import InferenceRun, events_of
from downriver.sources.watch.run import watch_command

LABEL = "demo"
# The bank's night begins at 02:00 UTC, and its last one must be over.
NIGHT_IS_OVER = timedelta(hours=3)
BANK = "bank"
# Reading the whole warehouse, with its millions of scenarios, would slow the demo down.
BANK_TABLES = ("core.customers", "core.loans", "risk.position_risk")


def discover_copies(folder: Path, progress: Progress) -> Iterator[Document]:
    """Infer lineage between the bank and its departments."""
    from downriver.infer.pipeline import infer

    folder = folder.resolve()
    paths = {BANK: warehouse.FILE_NAME, **{d.name: d.path for d in DEPARTMENTS}}
    found = infer(
        {name: folder / path for name, path in paths.items()},
        include=[*BANK_TABLES, *(f"{department.name}.*" for department in DEPARTMENTS)],
        ordered=True,
        progress=progress,
    )
    found = replace(found, scanned=tuple(_as_events_name_it(t, folder) for t in found.scanned))
    for reading in events_of(InferenceRun(found, paths, datetime.now(UTC))):
        yield cast(Document, reading.event)


def _as_events_name_it(table: ScannedTable, folder: Path) -> ScannedTable:
    """Name a table as the bank's jobs do: with no database, and no temporary folder."""
    if table.database == BANK:
        return replace(table, name=table.name.removeprefix(f"{BANK}."))
    namespace, name = (
        part.replace(folder.as_posix(), "") for part in (table.namespace, table.name)
    )
    return replace(table, namespace=namespace, name=name)


def run_demo(catalog: Catalog, progress: Progress) -> IngestReport:
    """Run the bank, replacing an earlier demo, whose nights would otherwise count twice."""
    if any(ingest.source == LABEL for ingest in catalog.status().ingests):
        catalog.forget(ingest=LABEL)

    def events(folder: Path) -> Iterator[Document]:
        last_night = (datetime.now(UTC) - NIGHT_IS_OVER).date()
        for done, night in enumerate(run_bank(folder, last_night=last_night, watch=_watch), 1):
            progress("Running the bank's nightly pipelines", done, NIGHTS)
            copy_data(folder, nights_to_come=NIGHTS - done)
            yield from night
        yield from discover_copies(folder, progress)

    with TemporaryDirectory(prefix="downriver-demo-") as folder:
        return catalog.ingest(events(Path(folder)), label=LABEL)


def _watch(command: Sequence[str], job: Name) -> list[Document]:
    outcome = watch_command(command, os.environ, job, observers(), ReadOptions(), lambda _: None)
    return [
        cast(Document, found.event) for found in outcome.readings if isinstance(found, SourceEvent)
    ]
