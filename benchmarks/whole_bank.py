"""The example bank with five more departments, which only the benchmarks run."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from downriver.example.jobs import TrainModel
from downriver.example.pipelines import Pipeline, bank_pipelines, dashboard_in, transforms_in

SQL = Path(__file__).with_name("whole_bank_sql")


@dataclass(frozen=True)
class StandardisedModel(TrainModel):
    """Scales the features itself, and takes the rows in an order of its own."""

    skips_incomplete_rows: bool = False

    def examples(self, database):
        names = ", ".join((*self.features, self.label))
        rows = database.execute(f"SELECT {names} FROM {self.table} ORDER BY ALL").fetchall()
        if self.skips_incomplete_rows:
            rows = [row for row in rows if None not in row]
        *columns, labels = zip(*rows, strict=True)
        scaled, scaling = [], {}
        for name, column in zip(self.features, columns, strict=True):
            values = list(map(float, column))
            mean = fmean(values)
            spread = math.sqrt(fmean((value - mean) ** 2 for value in values)) or 1.0
            scaled.append([(value - mean) / spread for value in values])
            scaling |= {f"{name}_mean": mean, f"{name}_spread": spread}
        return list(zip(*scaled, labels, strict=True)), scaling


def _model(name, table, features, label, *, skips=False):
    return StandardisedModel(
        f"train_{name}",
        f"Fits the model that predicts `{label}` in {table}.",
        model=name,
        table=table,
        features=tuple(features.split()),
        label=label,
        epochs=1,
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
