import numpy as np
import pytest

from downriver.infer.pipeline import infer
from downriver.infer.scanning.scan import Selection, scan
from tests.infer.saved import PRICES, SAVED, german, spelled


@pytest.mark.parametrize("way", SAVED)
def test_csv_as_people_save_it(shop, tmp_path, way):
    (tmp_path / "saved.csv").write_bytes(SAVED[way](shop))
    source = shop.write(t=f"SELECT * REPLACE (sum + 1 AS sum) FROM ({PRICES})")
    found = infer({"a": source, "b": tmp_path}, ordered=True)
    assert {edge.target_column: (edge.expression, edge.match) for edge in found.columns} == {
        "Order No": ("order_id", 1),
        "who": ("who", 1),
        "shipped": ("shipped_on", 1),
        "sum": ("sum", 1),
    }
    assert found.problems == found.notices == ()


def test_what_a_csv_file_leaves_open_is_said(tmp_path):
    (tmp_path / "t.csv").write_text("id,day,id\n1,01/02/2026,a\n2,03/02/2026,b\n3\n")
    found = infer({"db": tmp_path})
    assert [column.name for column in found.scanned[0].columns] == ["id", "day", "id_3"]
    assert "cannot tell the day from the month" in found.notices[0].reason
    assert found.problems[0].where.endswith("t.csv:4")


def test_units_and_totals_are_no_rows(shop, tmp_path):
    header, rows = spelled(shop, ";", number=german).split("\r\n", 1)
    (tmp_path / "t.csv").write_text(f"{header}\n;;;EUR\n{rows}Total;;;1.234,00\n", "utf-8")
    found = infer({"db": tmp_path})
    assert (found.scanned[0].rows, found.primary_keys["db.t"]) == (600, ("Order No",))
    assert len(found.notices) == 2


def test_a_file_that_is_not_text_is_named(tmp_path):
    (tmp_path / "t.csv").write_bytes(bytes(range(1, 256)) * 9)
    found = infer({"db": tmp_path})
    assert (found.scanned, found.problems[0].reason) == ((), "it is not text; save it as CSV")


@pytest.mark.parametrize("rows_before", [0, 20_000])
def test_another_encoding_is_refused_with_its_line_and_no_value(tmp_path, rows_before):
    rows = "1,Ada\n" * rows_before
    (tmp_path / "t.csv").write_bytes(f"id,who\n{rows}2,Müller\n".encode("cp1252"))
    found = infer({"db": tmp_path})
    reason = f"cannot be read: line {rows_before + 2} is not UTF-8; save the file as UTF-8"
    assert (found.scanned, found.problems[0].reason) == ((), reason)


def read(folder, **files):
    """Each table's columns, as their kinds and clean texts, and all that was reported."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    found = scan({"db": folder}, Selection((), (), 5_000), lambda *_: None)
    (table,) = found.tables
    columns = {c.name: (c.kind.value, c.texts_at(np.arange(c.rows))) for c in table.columns}
    return columns, [reported.reason for reported in (*found.notices, *found.problems)]


def one_column(folder, name, cells):
    rows = "".join(f"r{n};{cell}\n" for n, cell in enumerate(cells))
    columns, reported = read(folder, **{"t.csv": f"row;{name}\n{rows}"})
    return *columns[name], reported


@pytest.mark.parametrize(
    ("cells", "kind", "clean"),
    [
        (["$1,250.50", "-$3.25"], "number", ["1250.5", "-3.25"]),
        (["1.250,50 €", "7,00 €"], "number", ["1250.5", "7"]),
        (["1.5", "#DIV/0!", "inf", "#####", "2.5"], "number", ["1.5", "", "", "", "2.5"]),
        (["ab\0\0", "cd\u00a0"], "text", ["ab", "cd"]),
        (["2026-01-31", "31.01.2025"], "time", ["2026-01-31", "2025-01-31"]),
    ],
)
def test_cells_as_spreadsheets_leave_them(tmp_path, cells, kind, clean):
    assert one_column(tmp_path, "value", cells) == (kind, clean, [])


def test_a_few_cells_that_are_no_dates_spoil_no_others(tmp_path):
    days = [f"{day:02}/01/2026" for day in range(1, 32)]
    _, clean, _ = one_column(tmp_path, "day", [*days, "unknown", "00/00/0000"])
    assert (clean[1], *clean[-2:]) == ("2026-01-02", "unknown", "00/00/0000")


def test_a_late_row_shows_that_the_day_comes_first(tmp_path):
    _, clean, reported = one_column(tmp_path, "day", ["02/01/2026"] * 2_500 + ["13/01/2026"])
    assert (clean[0], reported) == ("2026-01-02", [])


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [("shipped_on", ["45292", "45300,5"], "numbers for days"), ("mass", ["5 kg", "7 kg"], "unit")],
)
def test_what_is_left_as_text_is_named(tmp_path, name, cells, cause):
    _, clean, (reported,) = one_column(tmp_path, name, cells)
    assert clean == cells
    assert cause in reported


def test_a_dash_may_stand_in_a_row_of_units(tmp_path):
    rows = "".join(f"{n},{n}.5,{n * 7}\n" for n in range(9))
    columns, reported = read(tmp_path, **{"t.csv": f"id,amount,count\n,$,-\n{rows}"})
    assert (len(columns["amount"][1]), reported) == (9, ["passed over a row of units"])


FIRMS = "".join(f"Firm {letter},Paris,{n + 1}\n" for n, letter in enumerate("ABCDEFGHIJKL"))


@pytest.mark.parametrize("header", ["", "name,city,staff\n"])
@pytest.mark.parametrize(
    "rows",
    [
        f"Babbage,London,pending\n{FIRMS}",
        f"Babbage,London,SW1Y 4JH\n{FIRMS}",
        f"Babbage,,kg\n{FIRMS}",
        f"{FIRMS},,\nTotal,Paris,9\n",
        f"{FIRMS}Total,,9\n",
    ],
)
def test_no_row_of_data_is_passed_over_as_units_or_totals(tmp_path, header, rows):
    columns, reported = read(tmp_path, **{"t.csv": header + rows})
    assert len(next(iter(columns.values()))[1]) == 13
    assert not any("passed over" in notice for notice in reported)


def test_a_last_row_that_adds_up_is_of_totals(tmp_path):
    _, reported = read(tmp_path, **{"t.csv": f"name,city,staff\n{FIRMS}Total,all,78\n"})
    assert reported == ["passed over a row of totals"]


def test_a_first_row_is_not_taken_for_names_and_stored(tmp_path):
    columns, reported = read(tmp_path, **{"t.csv": "1,Ada,1815-12-10\n2,Alan,1912-06-23\n"})
    assert list(columns) == ["column1", "column2", "column3"]
    assert columns["column2"] == ("text", ["Ada", "Alan"])
    assert reported == ["it has no clear header, so its columns are numbered"]


@pytest.mark.parametrize(
    "text",
    [
        "Ada Byron,London\nAlan Turing,Wilmslow\nGrace Hopper,Arlington\n",
        "Ada Byron,ada@byron.test\n",
        "Ada Byron,Mexico City\nAlan Turing,Wilmslow\n",
        "Bill Price,Main Street\nAlan Turing,Adlington Road\n",
        "Ada Byron,N/A\nAlan Turing,41\nGrace Hopper,85\n",
        "Ada Byron,unknown,7\nAlan Turing,41,8\nGrace Hopper,85,9\n",
        "Ada Byron,ada@byron.test,later\nAlan Turing,alan@turing.test,41\n",
        "Ada Byron,1985,1986\nAlan Turing,1972,2001\n",
        "Ada Byron,1,2,3\nAlan Turing,7,1,4\n",
        "Ada Byron,AB-10293\nAlan Turing,AT-88123\n",
        "Ada Byron,customer\nAlan Turing,customer\n",
        "Bill,Price\nAlan,Turing\n",
        "Ada Byron,Rose Cottage\nAlan Turing,2 Elm Rd\nGrace Hopper,7 Oak St\nEd Codd,9 Ash St\n",
        "ada\nalan\ngrace\n",
        "Ada,Byron,12 Elm St,SW1Y 4JH\nAlan,Turing,Ringweg 3,14700\nEd,Codd,Torget 1,1010\n",
        "Ada Byron,W1A 1AA\nAlan Turing,14700\n",
        "Ada,Retired\nAlan,41\nGrace,85\n",
        "Ada,Byron,London,retired,never\nAlan,Turing,Wilmslow,41,2026-01-31\n",
        "Ada,Byron,in_review\nAlan,Turing,41\n",
        "Ada,Byron,ask manager\nAlan,Turing,41\n",
        "Ada,no date\nAlan,2026-01-31\n",
        "Ada,Rose Cottage,vacant\nAlan,2 Elm Rd,41\n",
        "Ada Byron,,,\nAlan Turing,41,Wilmslow,7\nGrace Hopper,85,Arlington,9\n",
    ],
)
def test_a_first_row_in_doubt_is_a_row(tmp_path, text):
    columns, _ = read(tmp_path, **{"t.csv": text})
    assert list(columns) == [f"column{n + 1}" for n in range(len(columns))]
    assert columns["column1"][1] == [line.split(",")[0] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name,city\nAda Byron,London\n", "name,city"),
        ("First Name,Employer\nAda,Babbage\n", "First Name,Employer"),
        ("Kunde,Betrag\nAda Byron,7.5\n", "Kunde,Betrag"),
        ("kunde,ort\nAda,London\nAlan,Wilmslow\nGrace,Arlington\n", "kunde,ort"),
        ("Land,2024,2025\nNord,5,9\n", "Land,2024,2025"),
        ("id,email\n", "id,email"),
        ("x,y\n1,2\n", "x,y"),
        ("sepal_len\n5.1\n", "sepal_len"),
        ("species,wingspan\nRobin,21\n", "species,wingspan"),
        ("Bird,Wingspan,Clutch\nRobin,21,5\n", "Bird,Wingspan,Clutch"),
        ("Shop,Q1 2024,Q2 2024\nNorth,21,5\n", "Shop,Q1 2024,Q2 2024"),
        ("id,who\n1,Ada\nid,who\n2,Alan\n", "id,who"),
        ("Customer,Ada Byron\ndate,amount\n2026-01-31,5\n2026-02-01,6\n", "date,amount"),
        ("id,size,mass,8812345\n1,2,3,4\n", "id,size,mass,column4"),
    ],
)
def test_a_header_is_known_by_evidence(tmp_path, text, names):
    assert ",".join(read(tmp_path, **{"t.csv": text})[0]) == names


def test_a_part_whose_header_is_known_only_from_the_first(tmp_path):
    parts = {"t/part-0.csv": "Kunde,Betrag\nAda,5\n", "t/part-1.csv": "Betrag,Kunde\n,Alan\n"}
    assert read(tmp_path, **parts)[0]["Kunde"] == ("text", ["Ada", "Alan"])


@pytest.mark.parametrize("header", ["region,2024,2025,2026", "region,1,2,3", "region,1,2,sum"])
def test_a_pivot_tables_labels_are_names(tmp_path, header):
    columns, reported = read(tmp_path, **{"t.csv": f"{header}\nNorth,5,9,7\nSouth,8,2,4\n"})
    assert (",".join(columns), reported) == (header, [])


def test_parts_are_joined_by_their_names_and_keep_their_partitions(tmp_path):
    parts = {
        "t/year=2024/part-0.csv": "",
        "t/year=2024/part-1.csv": "id,who\n1,Ada\n",
        "t/year=2024/part-2.csv": "2,Alan\n",
        "t/year=2025/part-0.csv": "WHO;ID;town\nGrace;3;Arlington\n",
    }
    assert read(tmp_path, **parts) == (
        {
            "id": ("number", ["1", "2", "3"]),
            "who": ("text", ["Ada", "Alan", "Grace"]),
            "town": ("text", ["", "", "Arlington"]),
            "year": ("number", ["2024", "2024", "2025"]),
        },
        [],
    )
