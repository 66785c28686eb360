"""However a history was saved, it gives the events that the clean file gives."""

import gzip
from pathlib import Path

import pytest

HEADER = "query_id,query_text,start_time,total_elapsed_time,bytes_scanned\n"
SQL = 'INSERT INTO t (a)\nSELECT ""né"" FROM s'
FIRST = f'q1,"{SQL}",2026-01-02 03:04:00,1500,2048000\n'
SECOND = "q2,DELETE FROM u,2026-01-20 03:04:00,250,0\n"
CLEAN = HEADER + FIRST + SECOND
SEMICOLONS = CLEAN.replace(",", ";")

SAVED = {
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "a declared delimiter": "sep=~\n" + CLEAN.replace(",", "~"),
    "titles and blank rows": f'History, "January\n,,,,\n{HEADER}\n{FIRST},,,,\n{SECOND}\x1a',
    "headings in words": CLEAN.replace("query_id,query_text", "Query ID, queryText"),
    "an index and empty columns": f",{HEADER[:-1]},,\n0,{FIRST[:-1]},,\n1,{SECOND}",
    "files joined": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "Spark's quoting": CLEAN.replace('""', '\\"'),
    "decimal commas": SEMICOLONS.replace("1500", "1.500").replace("2048000", "2.048.000,00"),
    "thousands": CLEAN.replace("1500", '"1,500"').replace("2048000", "2\u202f048\u202f000"),
    "three decimals": CLEAN.replace("1500", "1500.000").replace("250", "250.000"),
    "exponents": CLEAN.replace("1500", "1.500E+03"),
    "day first": CLEAN.replace("2026-01-02", "02/01/2026").replace("2026-01-20", "20/01/2026"),
    "month first": CLEAN.replace("2026-01-02", "1/2/26").replace("2026-01-20", "1/20/26"),
}


def write(content, name="history.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def problems(report):
    return [f"{problem.where}: {problem.reason}" for problem in report.rejected]


@pytest.mark.parametrize("way", SAVED)
def test_reads_like_the_clean_file(catalog, way):
    catalog.ingest(write(CLEAN, "clean.csv"))
    report = catalog.ingest(write(SAVED[way]))

    assert (report.accepted, report.duplicates, problems(report)) == (0, 2, [])


def test_another_encoding_is_not_guessed(catalog):
    report = catalog.ingest(write(CLEAN.encode("cp1252")))

    assert problems(report) == [
        "history.csv: cannot be read: line 3 is not UTF-8; save the file as UTF-8"
    ]


def test_an_ambiguous_date_is_not_guessed(catalog):
    [problem] = problems(catalog.ingest(write(CLEAN.replace("2026-01-02", "01/02/2026"))))

    assert problem.startswith("history.csv:2: start_time: cannot tell the day from the month")


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("q3,DELETE FROM u\n", "the header has 5 columns, but this row has 2"),
        (SECOND.replace("0\n", "0,1\n"), "the header has 5 columns, but this row has 6"),
        (SECOND.replace("DELETE", '"DELETE'), "a quote is misplaced or never closed"),
        (FIRST.replace('""', '"'), "a quote is misplaced or never closed, which spoils all up to"),
    ],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_a_broken_row_spares_the_others(catalog, bad, problem, is_last):
    rows = [SECOND, FIRST, bad] if is_last else [bad, SECOND, FIRST]
    report = catalog.ingest(write(HEADER + "".join(rows)))

    assert report.accepted == 2
    [found] = problems(report)
    assert found.startswith(f"history.csv:{5 if is_last else 2}: {problem}")


@pytest.mark.parametrize(
    "template",
    [
        HEADER + 'q1,"DELETE FROM u /* {} */",2026-01-20,1,1\n',
        '[{{"query_text": "DELETE FROM u /* {} */", "start_time": "2026-01-20"}}]',
    ],
)
def test_a_cell_may_be_huge(catalog, template):
    assert catalog.ingest(write(template.format("words " * 50_000), "history")).accepted == 1


def test_json_may_follow_a_banner(catalog):
    row = '{"query_text": "DELETE FROM u", "start_time": 1769824800}'
    report = catalog.ingest(write(f"Connected.\n{row}\n", "history.json"))

    assert (report.accepted, [p.where for p in report.rejected]) == (1, ["history.json:1"])


def test_a_compressed_file_that_is_cut_short_gives_what_it_has(catalog):
    report = catalog.ingest(write(gzip.compress(CLEAN.encode())[:-8], "history.csv.gz"))

    assert report.accepted == 2
    assert problems(report) == ["history.csv.gz: the compressed file is cut short"]
