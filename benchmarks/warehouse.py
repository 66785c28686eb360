"""The runs of a large warehouse, a job at a time.

Each nightly job reads three source tables of its own and two tables that other jobs wrote, and
writes ten columns from four columns each. Jobs come in domains of five layers, and within a layer
some tables are far more read than others. Most runs are those of hourly loaders, one for each
twenty jobs, which fill one of that job's source tables from another. Some runs of both kinds fail.
"""

import random
from datetime import UTC, datetime, timedelta

NIGHTS = 4
HOURS = 720
JOBS_TO_A_LOADER = 20
FEEDS = ("feed", "changes", "lookup")
ORIGINS = 4
FIRST_NIGHT = datetime(2025, 1, 6, tzinfo=UTC)
LAYERS = ("staging", "core", "facts", "marts", "reports")
JOBS_IN_A_LAYER = 100
JOBS_IN_A_DOMAIN = JOBS_IN_A_LAYER * len(LAYERS)
COLUMNS = 10
FAILING_JOBS, FAILING_LOADERS = 1 / 500, 1 / 5_000
NAMESPACE = "postgres://warehouse:5432"
NOUNS = ["order", "customer", "invoice", "payment", "product", "store", "shipment", "refund"]
NOUNS += ["account", "ledger", "campaign", "visit", "ticket", "contract", "supplier", "forecast"]
TRAITS = ("id", "name", "amount", "status", "count", "date", "code", "share", "total", "rank")


class Warehouse:
    def __init__(self, jobs):
        self.jobs = jobs
        self.runs = NIGHTS * jobs + HOURS * jobs // JOBS_TO_A_LOADER

    def __str__(self):
        return (
            f"{(len(FEEDS) + 1) * self.jobs:,} datasets, "
            f"{ORIGINS * COLUMNS * self.jobs:,} column edges, {self.runs:,} runs"
        )

    def job_name(self, job):
        return {"namespace": "etl", "name": f"build.{self.output(job)}"}

    def loader_name(self, job):
        return {"namespace": "etl", "name": f"load.{self.output(job - job % JOBS_TO_A_LOADER)}"}

    def output(self, job):
        domain, place = divmod(job, JOBS_IN_A_DOMAIN)
        return f"domain{domain}.{LAYERS[place // JOBS_IN_A_LAYER]}.{_subject(job)}_{job}"

    def inputs(self, job):
        chance, (domain, place) = random.Random(job), divmod(job, JOBS_IN_A_DOMAIN)
        own = [f"domain{domain}.raw.{_subject(job)}_{job}_{feed}" for feed in FEEDS]
        if place < JOBS_IN_A_LAYER:
            return own
        layer_before = job - job % JOBS_IN_A_LAYER - JOBS_IN_A_LAYER
        read = {layer_before + int(JOBS_IN_A_LAYER * chance.random() ** 2) for _ in range(2)}
        return [*own, *map(self.output, sorted(read))]

    def columns(self, table):
        chance = random.Random(table)
        return [f"{chance.choice(NOUNS)}_{chance.choice(NOUNS)}_{trait}" for trait in TRAITS]

    def history(self, jobs):
        for job in jobs:
            yield from self.builds(job, range(NIGHTS))
            if job % JOBS_TO_A_LOADER == 0:
                yield from self._loads(job)

    def builds(self, job, nights):
        inputs, output = self._datasets(job)
        for night in nights:
            chance = random.Random(f"{job} {night}")
            ended = FIRST_NIGHT + timedelta(days=night, seconds=job + chance.random())
            costs = {"metrics": {"duration_seconds": chance.lognormvariate(4, 0.05)}}
            rows = {"outputStatistics": {"rowCount": round(chance.gauss(5_000, 100))}}
            yield {
                "eventType": "FAIL" if chance.random() < FAILING_JOBS else "COMPLETE",
                "eventTime": ended.isoformat(),
                "run": {"runId": f"{job}-{night}", "facets": {"downriver_behaviour": costs}},
                "job": self.job_name(job),
                "inputs": inputs,
                "outputs": [output | {"outputFacets": rows}],
            }

    def _loads(self, job):
        chance, name = random.Random(job), self.loader_name(job)
        feed, changes = ({"namespace": NAMESPACE, "name": table} for table in self.inputs(job)[:2])
        for hour in range(HOURS):
            yield {
                "eventType": "FAIL" if chance.random() < FAILING_LOADERS else "COMPLETE",
                "eventTime": (FIRST_NIGHT - timedelta(hours=HOURS - hour)).isoformat(),
                "run": {"runId": f"{job}-{hour}"},
                "job": name,
                "inputs": [changes],
                "outputs": [feed],
            }

    def _datasets(self, job):
        chance, tables = random.Random(job), self.inputs(job)
        origins = [(table, column) for table in tables for column in self.columns(table)]
        fields = {
            column: {
                "inputFields": [
                    {"namespace": NAMESPACE, "name": table, "field": origin}
                    for table, origin in chance.sample(origins, ORIGINS)
                ]
            }
            for column in self.columns(self.output(job))
        }
        output = self._dataset(self.output(job))
        output["facets"]["columnLineage"] = {"fields": fields}
        others = [{"namespace": NAMESPACE, "name": table} for table in tables[len(FEEDS) :]]
        return [*map(self._dataset, tables[: len(FEEDS)]), *others], output

    def _dataset(self, table):
        schema = {"fields": [{"name": name, "type": "text"} for name in self.columns(table)]}
        return {"namespace": NAMESPACE, "name": table, "facets": {"schema": schema}}


def _subject(job):
    return f"{NOUNS[job % len(NOUNS)]}_{NOUNS[job // 7 % len(NOUNS)]}"
