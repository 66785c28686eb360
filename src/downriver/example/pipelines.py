"""The bank's pipelines, and the jobs of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from importlib.resources import files
from importlib.resources.abc import Traversable

from downriver.example.jobs import Check, Job, Load, RefreshDashboard, TrainModel, Transform
from downriver.example.source_systems import FEEDS

LOAN_DEFAULT = TrainModel(
    "train_loan_default",
    "Fits the model that predicts which loans will default.",
    model="loan_default",
    table="analytics.loan_training_set",
    features=("credit_score", "debt_to_income", "deposit_cover", "interest_rate"),
    label="defaulted",
)


def _model(name: str, table: str, features: str, label: str, *, skips: bool = False) -> TrainModel:
    return TrainModel(
        f"train_{name}",
        f"Fits the model that predicts `{label}` in {table}.",
        model=name,
        table=table,
        features=tuple(features.split()),
        label=label,
        epochs=1,
        standardises=True,
        skips_incomplete_rows=skips,
    )


MODELS = {
    "payments": [
        _model(
            "payment_review",
            "analytics.payment_signals",
            "times_usual account_activity is_foreign",
            "was_reviewed",
            skips=True,
        ),
    ],
    "collections": [
        _model("write_off", "core.call_list", "principal annual_income recoverable", "written_off"),
        _model("late_stage", "core.call_list", "term_months place", "written_off", skips=True),
    ],
    "marketing": [
        _model(
            "loan_propensity",
            "analytics.relationships",
            "credit_score annual_income tenure_months",
            "borrows",
            skips=True,
        ),
        _model(
            "savings_propensity", "analytics.relationships", "account_count deposits_eur", "saves"
        ),
    ],
    "finance": [
        _model(
            "unprofitable_loan",
            "core.loan_margins",
            "outstanding yearly_interest",
            "loses_money",
            skips=True,
        ),
    ],
    "markets": [
        _model(
            "next_move", "risk.instrument_signals", "trend volatility", "rises_next", skips=True
        ),
        _model(
            "off_market_trade", "risk.trade_slippage", "signed_quantity notional", "is_off_market"
        ),
        _model("limit_breach", "risk.limit_usage", "open_positions", "is_breached"),
    ],
}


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


def bank_pipelines(*, whole: bool = False) -> list[Pipeline]:
    """List the pipelines in running order: the demo's six, or with `whole` all of them."""
    return _lending_and_risk() + (_other_departments() if whole else [])


def _lending_and_risk() -> list[Pipeline]:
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
                *_transforms("core_banking"),
                _check("staging.trades", "trade_id", "book", "price"),
                _check("core.customers", "customer_id", "segment", "annual_income"),
                _check("core.loans", "loan_id", "customer_id", "outstanding"),
            ],
        ),
        Pipeline(
            "securitisation",
            "team:treasury",
            "Bundles loans into pools and slices the pools into tranches.",
            _transforms("securitisation"),
        ),
        Pipeline(
            "risk",
            "team:risk",
            "Measures market and credit risk.",
            [*_transforms("risk"), _check("risk.book_risk", "book", "value_at_risk")],
        ),
        Pipeline(
            "regulatory",
            "team:regulatory-reporting",
            "Prepares the supervisor's reports.",
            _transforms("regulatory"),
        ),
        Pipeline(
            "analytics",
            "team:analytics",
            "Refreshes the risk dashboard and retrains the default model.",
            [
                *_transforms("analytics"),
                _dashboard("risk_overview", "the risk committee's morning dashboard"),
                LOAN_DEFAULT,
            ],
        ),
    ]


def _other_departments() -> list[Pipeline]:
    def department(name: str, description: str, **dashboards: str) -> Pipeline:
        refreshes = [_dashboard(*dashboard) for dashboard in dashboards.items()]
        jobs = [*_transforms(name), *refreshes, *MODELS[name]]
        return Pipeline(name, f"team:{name}", description, jobs)

    return [
        department(
            "payments",
            "Follows the money that moves in and out of accounts.",
            cash_flow="the chart of each day's net flow",
            fraud_watch="the list of unusual payments",
        ),
        department(
            "collections",
            "Chases the loans that are behind.",
            arrears_desk="the collectors' morning screen",
        ),
        department(
            "marketing",
            "Finds the customers to whom something could be offered.",
            growth="the count of customers",
            campaign_reach="the size of the loan campaign's audience",
        ),
        department(
            "finance",
            "Keeps the books.",
            board_pack="the board's figures",
            investor_report="the report to the buyers of tranches",
        ),
        department(
            "markets",
            "Watches the traders' limits and prices.",
            desk_limits="the list of books over their limit",
            execution_quality="the cost of trading",
        ),
    ]


def _sql_files(*folders: str) -> list[Traversable]:
    entries = files("downriver.example").joinpath("sql", *folders).iterdir()
    return sorted((file for file in entries if file.name.endswith(".sql")), key=lambda f: f.name)


def _transforms(folder: str) -> list[Transform]:
    return [Transform.from_file(file) for file in _sql_files(folder)]


def _check(table: str, key: str, *required: str) -> Check:
    name = f"check_{table.partition('.')[2]}"
    return Check(name, f"Checks the key and required columns of {table}.", table, key, required)


def _dashboard(name: str, what: str) -> RefreshDashboard:
    tiles = {
        file.name.removesuffix(".sql"): file.read_text(encoding="utf-8")
        for file in _sql_files("dashboards", name)
    }
    return RefreshDashboard(f"refresh_{name}", f"Refreshes {what}.", name, tiles)
