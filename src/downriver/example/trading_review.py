"""The weekly trading review: the day's turnover by book and currency.

python trading_review.py LANDING_FOLDER REPORT_FILE
"""

import sys
from pathlib import Path

import pandas as pd


def turnover(trades: pd.DataFrame, instruments: pd.DataFrame) -> pd.DataFrame:
    standing = trades[trades["status"] != "CANCELLED"]
    priced = standing.merge(instruments, on="instrument_id")
    priced["notional"] = priced["quantity"] * priced["price"]
    return priced.groupby(["book", "currency"], as_index=False).agg(
        turnover=("notional", "sum"), trades=("trade_id", "count")
    )


def main(landing: Path, report: Path) -> None:
    trades = pd.read_csv(landing / "trades.csv")
    instruments = pd.read_csv(landing / "instruments.csv")
    report.parent.mkdir(exist_ok=True)
    turnover(trades, instruments).to_csv(report, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
