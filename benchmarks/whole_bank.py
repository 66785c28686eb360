"""The example bank with five more departments, which only the benchmarks run."""

from pathlib import Path

from downriver.example.jobs import TrainModel
from downriver.example.pipelines import Pipeline, bank_pipelines, dashboard_in, transforms_in

SQL = Path(__file__).with_name("whole_bank_sql")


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


def whole_bank():
    def department(name, description, **dashboards):
        refreshes = [dashboard_in(SQL / "dashboards" / d, what) for d, what in dashboards.items()]
        jobs = [*transforms_in(SQL / name), *refreshes, *MODELS[name]]
        return Pipeline(name, f"team:{name}", description, jobs)

    return [
        *bank_pipelines(),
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
