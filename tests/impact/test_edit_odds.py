import pytest

from downriver.impact import edit_odds as odds
from downriver.impact.tables import Table
from downriver.model.lineage import Dataset

DATASET = Dataset("id", "db", "t", "table", (), (), False)
TYPES = {"n": "int", "price": "double", "day": "date"}
NULLS = {"n": {"nullCount": 0}, "price": {"nullCount": 4}}
TABLES = [Table(DATASET, rows, True, types=TYPES, metrics=NULLS) for rows in (10, 20)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("n * 2 from t", "n * 3 from t", odds.NEARLY_ALWAYS),
        ("sum(n) from t", "avg(n) from t", odds.USUALLY),
        ("n from t", "round(n) as n from t", odds.RULED_OUT),
        ("price from t", "round(price) as price from t", odds.USUALLY),
        ("n from t", "coalesce(n, 0) as n from t", odds.RULED_OUT),
        ("price from t", "coalesce(price, 0) as price from t", odds.USUALLY),
        ("n from t where n > 1", "n from t where n > 5", odds.OFTEN),
        ("n from t where price > 1", "n from t where price >= 1", odds.SOMETIMES),
        ("n from t where day < now()", "n from t where day <= now()", odds.USUALLY),
        ("n from t", "n from t where n is not null", odds.RULED_OUT),
        ("n from t", "n from t where n is null", odds.USUALLY),
        (
            "1 from t left join u on a",
            "1 from t left join u on a where u.n is not null",
            odds.OFTEN,
        ),
        ("1 from t left join u on a", "1 from t join u on a", odds.OFTEN),
        ("1 from t join u on a", "1 from t left outer join u on a", odds.SELDOM),
        ("n from t", "n from (", odds.USUALLY),
    ],
)
def test_the_kind_of_edit_sets_its_odds(before, after, expected):
    assert odds.edit_odds(f"select {before}", f"select {after}", "duckdb", TABLES) == expected


def test_a_filter_that_every_row_passed_is_seldom_missed():
    assert odds.edit_odds("select n from t where a", "select n from t", None, TABLES[:1] * 2) < 0.5
