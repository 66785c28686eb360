"""Damaged input is taken or rejected, and all that is taken can be projected and shown."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest

import downriver
from downriver.model.errors import DownriverError, InputError
from downriver.plugins.sources import SourceEvent
from downriver.sources.spans import SpanReader
from downriver.sql import redact, split_statements
from tests.fuzz import samples
from tests.fuzz.damage import NUMBERS, TEXTS, TIMES, damaged_json, damaged_text, rounds
from tests.support.events import dataset, day, run

COPIES = 25
"""Of a sample in one store, since making a store costs more than reading a file."""
DIALECTS = [None, "postgres", "mysql", "tsql", "snowflake", "bigquery"]
AS_JSON = {
    "events.jsonl": (samples.EVENTS, samples.as_lines),
    "postgresql.json": (samples.POSTGRES_JSON, samples.as_lines),
    "spark-events": (samples.SPARK_LOG, samples.as_lines),
    "manifest.json": (samples.MANIFEST, samples.as_json),
    "run_results.json": (samples.RUN_RESULTS, samples.as_json),
    "catalog.json": (samples.CATALOG, samples.as_json),
    "snowflake.json": (samples.SNOWFLAKE, samples.as_json),
    "datahub.json": (samples.DATAHUB, samples.as_json),
    "bigquery.json": (samples.BIGQUERY, samples.as_json),
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with downriver.open(tmp_path_factory.mktemp("loaded")) as catalog:
        catalog.ingest(samples.EVENTS)
        yield catalog


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, errors="backslashreplace")
    return path


def survives(make_sources, copies=COPIES):
    with TemporaryDirectory() as folder, downriver.open(folder) as catalog:
        for number in range(copies):
            msgspec.json.encode(catalog.ingest(*make_sources(Path(folder, str(number)))))
        assert not catalog.status().skipped_events
        lineage = catalog.lineage(columns=True)
        shown = [lineage, catalog.overview(), catalog.incidents(), catalog.bottlenecks()]
        for job in lineage.jobs:
            shown += [catalog.job(job.id), catalog.profile(job.id), catalog.runs(job.id)]
        for node in lineage.datasets:
            shown.append(catalog.dataset(node.id))
        msgspec.json.encode(shown)


@pytest.mark.parametrize("name", samples.FILES)
@rounds(1)
def test_damaged_text(name, chance):
    survives(lambda folder: [saved(folder / name, damaged_text(chance, samples.FILES[name]))])


@pytest.mark.parametrize("name", AS_JSON)
@rounds(1)
def test_damaged_structure(name, chance):
    value, as_text = AS_JSON[name]

    def sources(folder):
        if name in ("run_results.json", "catalog.json"):
            yield saved(folder / "manifest.json", samples.FILES["manifest.json"])
        yield saved(folder / name, as_text(damaged_json(chance, value)))

    survives(sources)


@rounds(1)
def test_extreme_values_in_a_history_that_is_long_enough_to_be_judged(chance):
    def nights(folder):
        extremes, start = chance.sample(NUMBERS, 2), chance.choice([0, 0, -20_454, 355_700])
        often = chance.choice([0.05, 0.3, 1])

        def odd(usual, others=extremes):
            return chance.choice(others) if chance.random() < often else usual

        for night in range(40):
            did = {
                "metrics": {"cpu_seconds": odd(1 + night % 3), "peak_memory_bytes": odd(10**9)},
                "functions": {"sum": odd(2)},
                "parameters": {"limit": [odd(5)], "day": [odd(f"{day(night):%F}", TEXTS + TIMES)]},
                "types": {"int": odd(1)},
            }
            quality = {"rowCount": odd(900), "columnMetrics": {"id": {"nullCount": odd(1)}}}
            written = dataset(
                folder.name, outputStatistics={"rowCount": odd(900)}, dataQualityMetrics=quality
            )
            facets = {"downriver_behaviour": did}
            seconds = odd(10, [0, -5, 10**7])
            yield from run(
                folder.name, [], [written], day(start + night), seconds=seconds, facets=facets
            )

    survives(lambda folder: [nights(folder)], copies=3)


@rounds(2)
def test_damaged_spans(chance):
    def events(_folder):
        with suppress(InputError):
            readings = SpanReader().read(damaged_json(chance, samples.TRACE))
            yield from (reading.event for reading in readings if isinstance(reading, SourceEvent))

    survives(events)


@rounds(100)
def test_damaged_sql(chance):
    text = damaged_text(chance, chance.choice([samples.SCRIPT, samples.ROUTINES]))
    dialect = chance.choice(DIALECTS)
    lines = [statement.line for statement in split_statements(text, dialect)]
    assert lines == sorted(lines)
    redact(text, dialect, hash_key=chance.choice([None, b"key"]))
    downriver.sql_lineage(text, dialect=dialect).to_dict()


@rounds(50)
def test_damaged_changes(loaded, chance):
    with suppress(DownriverError):
        msgspec.json.encode(loaded.impact(damaged_json(chance, chance.choice(samples.CHANGES))))


@rounds(25)
def test_damaged_series(chance):
    with TemporaryDirectory() as folder, suppress(InputError):
        downriver.backtest(saved(Path(folder, "a.csv"), damaged_text(chance, samples.SERIES)))
