"""Simulates, from a seed, the systems that deliver the bank's files every night."""

import csv
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import chain, count
from pathlib import Path, PurePosixPath
from random import Random
from typing import Annotated, NamedTuple

Rows = Iterable[Sequence[object]]

Money = Annotated[float, "to the cent"]
SQL_TYPES: dict[object, str] = {
    int: "INTEGER",
    int | None: "INTEGER",
    float: "DOUBLE",
    Money: "DECIMAL(18, 2)",
    str: "VARCHAR",
    date: "DATE",
}


@dataclass(frozen=True)
class Feed:
    """A nightly file. An incremental one holds only what is new; any other is a snapshot."""

    name: str
    contents: str
    columns: dict[str, str]
    incremental: bool = False

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath("landing", f"{self.name}.csv")


class Customer(NamedTuple):
    customer_id: int
    segment: str
    country: str
    credit_score: int | None
    annual_income: Money
    joined_on: date


class Account(NamedTuple):
    account_id: int
    customer_id: int
    product: str
    currency: str
    opening_balance: Money


class Loan(NamedTuple):
    loan_id: int
    customer_id: int
    product: str
    principal: Money
    interest_rate: float
    term_months: int
    originated_on: date
    days_past_due: int


class Instrument(NamedTuple):
    instrument_id: int
    ticker: str
    asset_class: str
    currency: str


def _columns(**types: object) -> dict[str, str]:
    return {name: SQL_TYPES[kind] for name, kind in types.items()}


CUSTOMERS = Feed("customers", "the customer master", _columns(**Customer.__annotations__))
ACCOUNTS = Feed("accounts", "the deposit accounts", _columns(**Account.__annotations__))
TRANSACTIONS = Feed(
    "transactions",
    "the day's account movements",
    _columns(transaction_id=int, account_id=int, direction=str, amount=Money, booked_on=date),
    incremental=True,
)
LOANS = Feed("loans", "the loan book", _columns(**Loan.__annotations__))
LOAN_PAYMENTS = Feed(
    "loan_payments",
    "the day's loan instalments",
    _columns(loan_id=int, principal_paid=Money, interest_paid=Money, paid_on=date),
    incremental=True,
)
INSTRUMENTS = Feed("instruments", "the securities master", _columns(**Instrument.__annotations__))
PRICES = Feed(
    "prices",
    "recent closing prices",
    _columns(instrument_id=int, price_date=date, close_price=float),
)
FX_RATES = Feed(
    "fx_rates",
    "the day's exchange rates",
    _columns(currency=str, rate_date=date, eur_per_unit=float),
    incremental=True,
)
TRADES = Feed(
    "trades",
    "the day's trades",
    _columns(trade_id=int, book=str, instrument_id=int, side=str, quantity=int)
    | _columns(price=float, status=str, traded_on=date),
    incremental=True,
)
RETAIL_FEEDS = (CUSTOMERS, ACCOUNTS, TRANSACTIONS, LOANS, LOAN_PAYMENTS)
FEEDS = (*RETAIL_FEEDS, INSTRUMENTS, PRICES, FX_RATES, TRADES)

_OPENING_CUSTOMERS = 1200
_NEW_CUSTOMERS_A_DAY = 12
_TRANSACTIONS_A_DAY = 500
_DAYS_BETWEEN_INSTALMENTS = 30
_TYPICAL_INCOMES = {"retail": 38_000, "premier": 110_000, "business": 420_000}


# Each product, with its usual multiple of income, its interest rate and its term in months.
_LOAN_PRODUCTS = (
    ("mortgage", 3.0, 0.035, 300),
    ("auto", 0.6, 0.06, 60),
    ("personal", 0.3, 0.09, 36),
)


class Retail:
    def __init__(self, random: Random, opening_day: date) -> None:
        self._random = random
        self._customers: list[Customer] = []
        self._accounts: list[Account] = []
        self._loans: list[Loan] = []
        self._transaction_ids = count(1)
        for _ in range(_OPENING_CUSTOMERS):
            self._add_customer(opening_day - timedelta(days=random.randint(1, 1000)), opening_day)

    def do_business(self, day: date, activity: float) -> Iterator[tuple[Feed, Rows]]:
        for _ in range(round(_NEW_CUSTOMERS_A_DAY * activity)):
            self._add_customer(day, day)
        transaction_count = round(_TRANSACTIONS_A_DAY * activity)
        yield CUSTOMERS, self._customers
        yield ACCOUNTS, self._accounts
        yield TRANSACTIONS, [self._transaction(day) for _ in range(transaction_count)]
        yield LOANS, self._loans
        yield LOAN_PAYMENTS, self._instalments(day)

    def _add_customer(self, joined_on: date, today: date) -> None:
        random = self._random
        [segment] = random.choices(list(_TYPICAL_INCOMES), weights=(80, 15, 5))
        has_credit_history = random.random() < 0.97
        customer = Customer(
            customer_id=len(self._customers) + 1,
            segment=segment,
            country=random.choice(("DE", "de", "FR", "NL", "IE", "ES")),
            credit_score=round(random.triangular(450, 850, 720)) if has_credit_history else None,
            annual_income=round(_TYPICAL_INCOMES[segment] * random.lognormvariate(0, 0.35)),
            joined_on=joined_on,
        )
        self._customers.append(customer)
        for product in random.sample(("current", "savings", "term_deposit"), random.randint(1, 2)):
            self._open_account(customer, product)
        if random.random() < 0.7:
            self._lend(customer, today)

    def _open_account(self, customer: Customer, product: str) -> None:
        [currency] = self._random.choices(("EUR", "USD", "GBP"), weights=(90, 6, 4))
        balance = round(customer.annual_income * self._random.uniform(0.05, 1.5), 2)
        account_id = len(self._accounts) + 1
        self._accounts.append(Account(account_id, customer.customer_id, product, currency, balance))

    def _lend(self, customer: Customer, today: date) -> None:
        """Grant a loan. Low scores and heavy debts fall into arrears, for the model to find."""
        product, multiple_of_income, interest_rate, term_months = self._random.choice(
            _LOAN_PRODUCTS
        )
        debt_to_income = multiple_of_income * self._random.uniform(0.5, 1.5)
        log_odds = -3 + (680 - (customer.credit_score or 600)) / 60 + 0.35 * debt_to_income
        in_arrears = self._random.random() < 1 / (1 + math.exp(-log_odds))
        age_in_days = (today - customer.joined_on).days
        loan = Loan(
            loan_id=len(self._loans) + 1,
            customer_id=customer.customer_id,
            product=product,
            principal=round(customer.annual_income * debt_to_income),
            interest_rate=round(interest_rate + self._random.uniform(0, 0.015), 4),
            term_months=term_months,
            originated_on=customer.joined_on,
            days_past_due=min(self._random.randint(30, 270), age_in_days) if in_arrears else 0,
        )
        self._loans.append(loan)

    def _transaction(self, day: date) -> tuple[object, ...]:
        account = self._random.choice(self._accounts)
        direction = self._random.choice(("CR", "DR"))
        amount = round(self._random.lognormvariate(4.5, 1.1), 2)
        return next(self._transaction_ids), account.account_id, direction, amount, day

    def _instalments(self, day: date) -> Rows:
        for loan in self._loans:
            age = (day - loan.originated_on).days
            if age > 0 and age % _DAYS_BETWEEN_INSTALMENTS == 0 and not loan.days_past_due:
                principal = round(loan.principal / loan.term_months, 2)
                interest = round(loan.principal * loan.interest_rate / 12, 2)
                yield loan.loan_id, principal, interest, day


_INSTRUMENTS = 200
_DAYS_OF_PRICES = 41
_TRADES_A_DAY = 450
_REGIONS = ("emea", "amer", "apac")
_DAILY_VOLATILITIES = {"equity": 0.018, "rates": 0.004, "credit": 0.007, "commodity": 0.022}
_OPENING_FX_RATES = {"USD": 0.92, "GBP": 1.17, "CHF": 1.05}


class Trading:
    def __init__(self, random: Random, opening_day: date) -> None:
        self._random = random
        self._instruments = [self._list(number) for number in range(1, _INSTRUMENTS + 1)]
        self._prices = {instrument: random.uniform(20, 400) for instrument in self._instruments}
        self._closes: deque[Rows] = deque(maxlen=_DAYS_OF_PRICES)
        self._fx_rates = dict(_OPENING_FX_RATES)
        self._trade_ids = count(1)
        for days_ago in range(_DAYS_OF_PRICES, 0, -1):
            self._move_markets(opening_day - timedelta(days=days_ago))

    def do_business(self, day: date, activity: float) -> Iterator[tuple[Feed, Rows]]:
        self._move_markets(day)
        fx_rates = {"EUR": 1.0} | self._fx_rates
        yield INSTRUMENTS, self._instruments
        yield PRICES, chain.from_iterable(self._closes)
        yield FX_RATES, [(name, day, round(rate, 5)) for name, rate in fx_rates.items()]
        yield TRADES, [self._trade(day) for _ in range(round(_TRADES_A_DAY * activity))]

    def _list(self, number: int) -> Instrument:
        asset_class = self._random.choice(list(_DAILY_VOLATILITIES))
        currency = self._random.choice(["EUR", *_OPENING_FX_RATES])
        return Instrument(number, f"{asset_class[:3].upper()}{number:04}", asset_class, currency)

    def _move_markets(self, day: date) -> None:
        for instrument in self._instruments:
            volatility = _DAILY_VOLATILITIES[instrument.asset_class]
            self._prices[instrument] *= self._random.lognormvariate(0, volatility)
        for currency in self._fx_rates:
            self._fx_rates[currency] *= self._random.lognormvariate(0, 0.003)
        prices = self._prices.items()
        self._closes.append([(i.instrument_id, day.isoformat(), f"{p:.4f}") for i, p in prices])

    def _trade(self, day: date) -> tuple[object, ...]:
        random = self._random
        instrument = random.choice(self._instruments)
        return (
            next(self._trade_ids),
            f"{instrument.asset_class}-{random.choice(_REGIONS)}",
            instrument.instrument_id,
            random.choice(("BUY", "SELL")),
            random.randint(10, 900),
            round(self._prices[instrument] * random.gauss(1, 0.002), 4),
            "CANCELLED" if random.random() < 0.02 else "CONFIRMED",
            day,
        )


_SEED = 1694
_SATURDAY = 5
_WEEKEND_ACTIVITY = 0.3


class SourceSystems:
    def __init__(self, opening_day: date, month_end_rush: float = 1.0) -> None:
        self._month_end_rush = month_end_rush
        self._random = Random(_SEED)
        self._systems = (Retail(self._random, opening_day), Trading(self._random, opening_day))

    def deliver(self, day: date, folder: Path) -> None:
        """Do a day's business, and write its landing files over those of the day before."""
        usual_activity = _WEEKEND_ACTIVITY if day.weekday() >= _SATURDAY else 1.0
        if (day + timedelta(days=1)).day == 1:
            usual_activity *= self._month_end_rush
        for system in self._systems:
            activity = usual_activity * self._random.uniform(0.88, 1.12)
            for feed, rows in system.do_business(day, activity):
                path = folder / feed.path
                path.parent.mkdir(exist_ok=True)
                with path.open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows([list(feed.columns), *rows])
