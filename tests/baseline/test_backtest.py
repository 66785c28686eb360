import gzip

import pytest

import downriver
from tests.baseline.histories import spaced
from tests.support.command import Command

ROWS = [f"{time:%d.%m.%Y %H:%M},{rows}" for time, rows in spaced([1000] * 20 + [0, 0, 1000, 780])]
FIRST, SECOND, LAST = "22.03.2026 02:00", "23.03.2026 02:00", "25.03.2026 02:00"


@pytest.fixture
def history(tmp_path):
    path = tmp_path / "rows $x_.csv"
    path.write_text("\n".join(["timestamp,value", *ROWS]))
    return path


def test_the_command_echoes_times_in_the_order_of_files_and_stores_nothing(history, tmp_path):
    newest_first = tmp_path / "a.csv.gz"
    newest_first.write_bytes(gzip.compress("\n".join(["Timestamp,Value", *ROWS[::-1]]).encode()))
    command = Command(tmp_path / "store")
    found = command.json("backtest", history, newest_first)["series"]
    assert [(s["file"], s["alerts"], s["flagged"]) for s in found] == [
        (str(file), [FIRST], [FIRST, SECOND]) for file in (history, newest_first)
    ]
    assert not command.store.exists()


def test_a_bad_row_is_named_and_the_rest_is_scored(history, tmp_path):
    history.write_text(history.read_text() + "\n26.03.2026 02:00,NaN\n27.03.2026 02:00,many")
    done = Command(tmp_path / "store").run("backtest", history, status=1)
    assert done.stderr == f"Rejected: {history}:27: value: not a number\n"
    assert f"{FIRST}  Was 0, where about 1,000 was expected" in done.stdout


def test_the_metric_and_the_sensitivity_count(history):
    assert downriver.backtest(history, metric="duration_seconds").series[0].alerts == ()
    assert downriver.backtest(history, sensitivity=2).series[0].alerts == (FIRST, LAST)


def test_a_plot_is_drawn(history, tmp_path):
    downriver.backtest(history, plot=tmp_path / "plot.svg")
    assert "alert" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "speed"}, "choose from duration_seconds"),
        ({"sensitivity": float("nan")}, "from 0.1 to 10"),
        ({"plot": "plot.txt"}, "must end in"),
        ({"plot": "no/such/folder.png"}, "cannot be written"),
    ],
)
def test_bad_options_are_explained(history, options, message):
    with pytest.raises(downriver.DownriverError, match=message):
        downriver.backtest(history, **options)


def test_other_columns_are_explained(history):
    history.write_text("day,rows\n2026-01-01,5\n")
    with pytest.raises(downriver.DownriverError, match="columns timestamp and value"):
        downriver.backtest(history)
