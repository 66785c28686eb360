"""The bank's pipelines, and the jobs of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from downriver.example.jobs import Check, Job, Load, RefreshDashboard, TrainModel, Transform
from downriver.example.source_systems import FEEDS

SQL = Path(__file__).with_name("sql")

LOAN_DEFAULT = TrainModel(
    "train_loan_default",
    "Fits the model that predicts which loans will default.",
    model="loan_default",
    table="analytics.loan_training_set",
    features=("credit_score", "debt_to_income", "deposit_cover", "interest_rate"),
    label="defaulted",
)


@dataclass(frozen=True)
class Pipeline:
    name: str
    owner: str
    description: str
    jobs: Sequence[Job]

    def name_of(self, job: Job) -> str:
        return f"{self.name}.{job.name}"

    def in_dependency_order(self) -> list[Job]:
        writers = {job.output: index for index, job in enumerate(self.jobs)}
        needs = {
            index: [writers[dataset] for dataset in job.inputs if dataset in writers]
            for index, job in enumerate(self.jobs)
        }
        return [self.jobs[index] for index in TopologicalSorter(needs).static_order()]


def bank_pipelines() -> list[Pipeline]:
    """List the pipelines in running order."""
    return [
        Pipeline(
            "ingestion",
            "team:data-platform",
            "Loads the source systems' files.",
            [Load.from_feed(feed) for feed in FEEDS],
        ),
        Pipeline(
            "core_banking",
            "team:core-banking",
            "Cleans the raw data and models customers, loans and positions.",
            [
                *transforms_in(SQL / "core_banking"),
                _check("staging.trades", "trade_id", "book", "price"),
                _check("core.customers", "customer_id", "segment", "annual_income"),
                _check("core.loans", "loan_id", "customer_id", "outstanding"),
            ],
        ),
        Pipeline(
            "securitisation",
            "team:treasury",
            "Bundles loans into pools and slices the pools into tranches.",
            transforms_in(SQL / "securitisation"),
        ),
        Pipeline(
            "risk",
            "team:risk",
            "Measures market and credit risk.",
            [*transforms_in(SQL / "risk"), _check("risk.book_risk", "book", "value_at_risk")],
        ),
        Pipeline(
            "regulatory",
            "team:regulatory-reporting",
            "Prepares the supervisor's reports.",
            transforms_in(SQL / "regulatory"),
        ),
        Pipeline(
            "analytics",
            "team:analytics",
            "Refreshes the risk dashboard and retrains the default model.",
            [
                *transforms_in(SQL / "analytics"),
                dashboard_in(
                    SQL / "dashboards/risk_overview", "the risk committee's morning dashboard"
                ),
                LOAN_DEFAULT,
            ],
        ),
    ]


def transforms_in(folder: Path) -> list[Transform]:
    return [Transform.from_file(file) for file in sorted(folder.glob("*.sql"))]


def _check(table: str, key: str, *required: str) -> Check:
    name = f"check_{table.partition('.')[2]}"
    return Check(name, f"Checks the key and required columns of {table}.", table, key, required)


def dashboard_in(folder: Path, what: str) -> RefreshDashboard:
    tiles = {file.stem: file.read_text(encoding="utf-8") for file in sorted(folder.glob("*.sql"))}
    return RefreshDashboard(f"refresh_{folder.name}", f"Refreshes {what}.", folder.name, tiles)
