from datetime import date

import pandas as pd

from downriver.example import trading_review
from downriver.example.source_systems import SourceSystems


def test_cancelled_trades_are_left_out(tmp_path):
    day = date(2026, 1, 5)
    SourceSystems(day).deliver(day, tmp_path)
    trading_review.main(tmp_path / "landing", tmp_path / "review.csv")

    statuses = pd.read_csv(tmp_path / "landing/trades.csv")["status"]
    reviewed = pd.read_csv(tmp_path / "review.csv")["trades"].sum()
    assert reviewed == (statuses == "CONFIRMED").sum() < len(statuses)
