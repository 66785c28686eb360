"""What goes wrong in real pipelines, and the kind of anomaly that each should be reported as.

Each fault lists the places where it can strike, of which the seed picks one.
"""

import math
from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple

from benchmarks.faults.mishaps import (
    Mishap,
    also_calls,
    computes,
    configured,
    delivered,
    duplicated,
    edited,
    fits_on,
    hoards,
    overwritten,
    raises,
    refits,
    reshaped,
    truncated,
    undelivered,
    waits,
)
from downriver.example.bank import LOST_JOIN_CONDITION, ROUNDED_FEATURE


class When(Enum):
    ANY_NIGHT = auto()
    WEEKEND = auto()
    MONTH_END = auto()


class Fault(NamedTuple):
    kind: str
    story: str
    places: list[Mishap]
    when: When
    nights: int


def fault(kind, story, places, when=When.ANY_NIGHT, nights=1):
    return Fault(kind, story, list(places), when, nights)


def at(jobs, harm, *arguments, **settings):
    return [harm(job, *arguments, **settings) for job in jobs]


SNAPSHOTS = ("customers", "accounts", "loans", "prices")
DAILY_FEEDS = ("transactions", "trades")
LOADS = tuple(f"ingestion.load_{feed}" for feed in (*SNAPSHOTS, *DAILY_FEEDS))
EARLY_QUERIES = tuple(
    f"core_banking.{name}"
    for name in ("stage_trades", "stage_loans", "build_customers", "build_positions", "build_loans")
)
LATE_QUERIES = (
    "risk.measure_book_risk",
    "risk.measure_credit_exposures",
    "securitisation.bundle_pools",
    "regulatory.report_large_exposures",
    "collections.list_arrears",
    "marketing.describe_relationships",
)
DASHBOARDS = (
    "analytics.refresh_risk_overview",
    "collections.refresh_arrears_desk",
    "marketing.refresh_growth",
)
DEFAULT_MODEL = "analytics.train_loan_default"
LABELS = {
    DEFAULT_MODEL: "defaulted",
    "collections.train_write_off": "written_off",
    "marketing.train_loan_propensity": "borrows",
    "marketing.train_savings_propensity": "saves",
}
TRAINERS = tuple(LABELS)
PIPELINES = ("securitisation", "risk", "regulatory", "collections", "marketing")

COSTS = [
    fault("duration", "waits for a lock", at(EARLY_QUERIES, waits, 3)),
    fault("duration", "reads from a slow mount", at(LOADS, waits, 2), When.WEEKEND),
    fault("duration", "backs off from a rate limit", at(DASHBOARDS, waits, 5)),
    fault("duration", "queues in a busy warehouse", at(LATE_QUERIES, waits, 2), nights=3),
    fault("cpu", "compresses what it need not", at(LOADS, computes, 1.5)),
    fault("cpu", "polls in a busy loop", at(LATE_QUERIES, computes, 2), When.MONTH_END),
    fault("cpu", "loses its fast library", at(TRAINERS, computes, 1)),
    fault("memory", "buffers all that it reads", at(LOADS, hoards, 300)),
    fault("memory", "keeps an unbounded cache", at(TRAINERS, hoards, 150), nights=2),
    fault("memory", "builds a huge hash table", at(EARLY_QUERIES, hoards, 500), When.WEEKEND),
]

DATA = [
    fault("volume", "half a snapshot arrives", at(SNAPSHOTS, truncated, 0.5)),
    fault("volume", "a snapshot loses its last sixth", at(SNAPSHOTS, truncated, 0.84), nights=2),
    fault("volume", "a snapshot is exported twice", at(SNAPSHOTS[:3], duplicated)),
    fault("volume", "a day's file is empty", at(DAILY_FEEDS, truncated, 0)),
    fault("volume", "a day's file is sent twice", at(DAILY_FEEDS, duplicated)),
    fault("volume", "a quiet day's file is cut", at(DAILY_FEEDS, truncated, 0.3), When.WEEKEND),
    fault("volume", "a quiet day's is tripled", at(DAILY_FEEDS, duplicated, 3), When.WEEKEND),
    fault("volume", "the busiest file is cut", at(DAILY_FEEDS, truncated, 0.2), When.MONTH_END),
    fault(
        "volume",
        "an upstream code changes, and a filter or join drops its rows",
        [
            overwritten("trades", "status", 0.7, "CANCELLED"),
            overwritten("accounts", "currency", 0.4, "eur"),
        ],
    ),
    fault(
        "volume",
        "a join loses a condition",
        [Mishap(LOST_JOIN_CONDITION.job, LOST_JOIN_CONDITION.apply)],
    ),
    fault(
        "nulls",
        "a column arrives empty",
        [overwritten("customers", "country", 1), overwritten("loans", "term_months", 1)],
    ),
    fault(
        "nulls",
        "a sparse column gets much sparser",
        [overwritten("customers", "credit_score", 0.25)],
        nights=2,
    ),
    fault(
        "nulls",
        "a required column gets a few gaps",
        [overwritten("customers", "segment", 0.05), overwritten("accounts", "product", 0.05)],
    ),
    fault(
        "nulls",
        "a day's amounts are partly missing",
        [overwritten("trades", "price", 0.3), overwritten("transactions", "amount", 0.3)],
        When.WEEKEND,
    ),
    fault(
        "nulls",
        "a key is partly missing",
        [overwritten("accounts", "customer_id", 0.2), overwritten("loans", "customer_id", 0.2)],
        When.MONTH_END,
    ),
    fault(
        "schema",
        "the source adds a column",
        [reshaped("customers", email="VARCHAR"), reshaped("loans", branch="INTEGER")],
    ),
    fault(
        "schema",
        "the source drops a column that is read",
        [reshaped("customers", country=None), reshaped("loans", interest_rate=None)],
    ),
    fault(
        "schema",
        "the source retypes a column",
        [reshaped("loans", principal="DOUBLE"), reshaped("accounts", opening_balance="FLOAT")],
        nights=2,
    ),
    fault(
        "schema",
        "the source renames a column",
        [
            reshaped("instruments", ticker=None, symbol="VARCHAR"),
            reshaped("accounts", product=None, product_code="VARCHAR"),
        ],
        When.WEEKEND,
    ),
]

OPERATIONS = [
    fault("freshness", "a job is left paused", at(LATE_QUERIES, Mishap, is_paused=True), nights=2),
    fault("freshness", "a load is skipped", at(LOADS, Mishap, is_paused=True), When.WEEKEND),
    fault("freshness", "a pipeline is left paused", at(PIPELINES, Mishap, is_paused=True)),
    fault(
        "freshness",
        "a pipeline starts five hours late",
        at(PIPELINES, Mishap, lateness=timedelta(hours=5)),
    ),
    fault("freshness", "a job hangs, and its pipeline", at(LATE_QUERIES, Mishap, hangs=True)),
    fault(
        "freshness",
        "the only worker dies in a job",
        at(EARLY_QUERIES, Mishap, hangs=True, stops_the_night=True),
    ),
    fault(
        "freshness",
        "the scheduler is down",
        [Mishap("ingestion", is_paused=True, stops_the_night=True)],
    ),
    fault("failure", "a file never lands", at(SNAPSHOTS, undelivered), When.MONTH_END),
    fault(
        "failure",
        "a number arrives as a word",
        [overwritten("loans", "principal", 0.01, "n/a"), overwritten("trades", "price", 0.1, "-")],
    ),
    fault(
        "failure",
        "a password has expired",
        at(DASHBOARDS, raises, PermissionError("the password has expired")),
        nights=3,
    ),
    fault(
        "failure",
        "the connection drops",
        at(EARLY_QUERIES, raises, ConnectionResetError("connection reset by peer")),
        When.WEEKEND,
    ),
    fault(
        "failure",
        "a typo is deployed",
        [
            edited("securitisation.bundle_pools", "count(*)", "cuont(*)"),
            edited("collections.age_arrears", "sum(principal)", "sum(principle)"),
        ],
    ),
]

CODE = [
    fault(
        "new_function",
        "a tidy-up rounds a number",
        [
            Mishap(ROUNDED_FEATURE.job, ROUNDED_FEATURE.apply),
            edited("risk.measure_position_risk", "-avg(pnl)", "-round(avg(pnl), -3)"),
        ],
    ),
    fault(
        "new_function",
        "a column is hashed",
        [
            edited("core_banking.stage_customers", "upper(trim(country))", "md5(trim(country))"),
            edited("marketing.pick_audience", "segment, country", "segment, md5(country) country"),
        ],
        nights=2,
    ),
    fault("new_function", "a trainer squashes its weights", at(TRAINERS, also_calls, math.atan)),
    fault("call_frequency", "a retry loop fits three times", at(TRAINERS, refits, 3)),
    fault("call_frequency", "a search is left on", at(TRAINERS, refits, 10), When.MONTH_END),
    fault(
        "call_frequency",
        "a sample for debugging is left in",
        at(TRAINERS, fits_on, "FROM {} LIMIT 30"),
        When.WEEKEND,
    ),
    fault(
        "parameter_shift",
        "the learning rate loses a zero",
        at(TRAINERS, configured, learning_rate=0.2),
    ),
    fault("parameter_shift", "the epochs are raised", at(TRAINERS, configured, epochs=8), nights=2),
    fault(
        "parameter_shift",
        "a constant is mistyped",
        [
            edited("regulatory.report_capital_requirements", "0.08", "0.8"),
            edited("risk.measure_book_risk", "0.01", "0.1"),
            edited("core_banking.stage_loans", ">= 90", ">= 900"),
        ],
    ),
    fault(
        "parameter_shift",
        "a backfill's date is left in",
        at(
            ("risk.record_var_history", "marketing.describe_relationships"),
            edited,
            "{{ night }}",
            "2024-11-30",
        ),
    ),
    fault(
        "type_usage",
        "a trainer reads its labels as numbers",
        [
            fits_on(job, f"SELECT * REPLACE ({label}::INTEGER AS {label}) FROM {{}}")
            for job, label in LABELS.items()
        ],
    ),
    fault(
        "type_usage",
        "a trainer reads a feature as whole numbers",
        [
            fits_on(DEFAULT_MODEL, f"SELECT * REPLACE ({name}::INTEGER AS {name}) FROM {{}}")
            for name in ("debt_to_income", "interest_rate")
        ],
        When.WEEKEND,
    ),
    fault(
        "type_usage",
        "money is cast to a float",
        at(
            ("core_banking.build_loans", "core_banking.build_account_balances"),
            edited,
            "DECIMAL(18, 2)",
            "FLOAT",
        ),
    ),
    fault(
        "logic_change",
        "an outer join becomes an inner one",
        at(
            ("core_banking.build_loans", "core_banking.build_customers"),
            edited,
            "LEFT JOIN",
            "JOIN",
        ),
    ),
    fault(
        "logic_change",
        "a sign is flipped",
        [
            edited("core_banking.stage_transactions", "ELSE -amount", "ELSE amount"),
            edited("core_banking.build_loans", "principal - coalesce", "principal + coalesce"),
        ],
        nights=3,
    ),
    fault(
        "logic_change",
        "a filter is lost",
        [
            edited("core_banking.stage_trades", "WHERE status <> 'CANCELLED'", ""),
            edited("securitisation.select_pool_loans", " AND status <> 'defaulted'", ""),
        ],
        When.MONTH_END,
    ),
    fault(
        "logic_change",
        "someone hides one customer",
        [
            edited(
                "regulatory.report_large_exposures",
                "FROM by_customer",
                "FROM by_customer WHERE customer_id <> 417",
            ),
            edited("collections.list_arrears", "WHERE", "WHERE customer_id <> 417 AND"),
        ],
    ),
    fault(
        "new_source",
        "a query reads the raw table",
        [
            edited("marketing.count_cohorts", "staging.customers", "raw.customers"),
            edited("core_banking.build_daily_returns", "staging.prices", "raw.prices"),
        ],
    ),
    fault(
        "new_source",
        "a query looks into the customers",
        [
            edited(job, old, f"{old} SEMI JOIN raw.customers USING (customer_id)")
            for job, old in (
                ("securitisation.select_pool_loans", "FROM core.loans"),
                ("regulatory.report_liquidity_outflows", "FROM core.account_balances"),
            )
        ],
        When.WEEKEND,
    ),
    fault(
        "new_source",
        "a trainer is pointed at unscaled data",
        [configured(DEFAULT_MODEL, table="analytics.loan_features")],
    ),
    fault(
        "new_destination",
        "a query writes to a scratch table",
        at(LATE_QUERIES, configured, table="analytics.scratch"),
    ),
    fault(
        "new_destination",
        "a model is saved under another name",
        at(TRAINERS, configured, model="experiment"),
        nights=2,
    ),
    fault(
        "new_destination",
        "a dashboard is published elsewhere",
        at(DASHBOARDS, configured, dashboard="public_copy"),
        When.MONTH_END,
    ),
]


def _labours(job, seconds, megabytes):
    """A little more computing and a little more memory."""
    busy, heavy = computes(job, seconds), hoards(job, megabytes)
    return Mishap(job, lambda usual: heavy.apply(busy.apply(usual)))


SEVERAL_MILD_SHIFTS = [
    fault(
        "behavioral_deviation",
        "a flaky export is a little short, gappy and slow",
        [
            overwritten(feed, column, 0.02, kept=0.96) & _labours(f"load_{feed}", 0.2, 30)
            for feed, column in (("customers", "credit_score"), ("loans", "term_months"))
        ],
    ),
    fault(
        "behavioral_deviation",
        "a trainer skips some rows, and labours",
        [
            Mishap(
                job,
                lambda usual, job=job: _labours(job, 0.2, 30).apply(
                    fits_on(job, "FROM {} USING SAMPLE 85% (bernoulli, 1)").apply(usual)
                ),
            )
            for job in TRAINERS
        ],
    ),
    fault(
        "behavioral_deviation",
        "a day's file is somewhat padded, and its load labours",
        [
            delivered(feed, lambda rows: rows + rows[: len(rows) // 3])
            & _labours(f"load_{feed}", 0.3, 40)
            for feed in DAILY_FEEDS
        ],
    ),
]

FAULTS = [*COSTS, *DATA, *OPERATIONS, *CODE, *SEVERAL_MILD_SHIFTS]
