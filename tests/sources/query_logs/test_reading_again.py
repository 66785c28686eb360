"""Logs that are cut short, damaged, or met more than once."""

import gzip

import pytest

import downriver
from downriver.sources.query_logs.formats import MAX_ENTRY_BYTES
from tests.sources.query_logs.logs import SUFFIXES, line, ran, reasons, statements

DELETE = "DELETE FROM totals"


def test_identical_lines_are_distinct_runs_and_are_taken_once(catalog, tmp_path):
    log = tmp_path / "postgresql.log"
    log.write_text(ran(DELETE) * 3)
    assert catalog.ingest(log).accepted == 3
    assert "nothing new" in reasons(catalog.ingest(log).notices)

    log.write_text(ran(DELETE) * 5)
    assert catalog.ingest(log).accepted == 2

    renamed = log.rename("postgresql.log.1")
    zipped = tmp_path / "postgresql.log.2.gz"
    zipped.write_bytes(gzip.compress(renamed.read_bytes()))
    assert catalog.ingest(renamed).accepted == catalog.ingest(zipped, renamed).accepted == 0
    assert catalog.profile("totals").runs == 5


def test_a_copy_in_another_folder_adds_nothing(catalog, tmp_path):
    for name, count in [("archive", 2), ("live", 3)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.log").write_text(ran(DELETE) * count)

    report = catalog.ingest("archive", "live")

    assert (report.accepted, report.duplicates) == (3, 0)


def test_logs_joined_or_trimmed_add_nothing_twice(catalog, command, tmp_path):
    lines = [ran(DELETE, second) for second in range(6)]
    (tmp_path / "a.log").write_text("".join(lines[:3]))
    (tmp_path / "b.log").write_text("".join(lines[3:]))
    catalog.ingest("b.log", "a.log")

    report = command.json("ingest", "-", stdin="".join(lines[1:]))

    assert (report["accepted"], report["duplicates"]) == (0, 5)


def test_another_log_with_the_same_first_line_is_read(catalog, tmp_path):
    log = tmp_path / "postgresql.log"
    for second, table in enumerate(["a", "b", "longer"], 1):
        log.write_text(line("database system is ready") + ran(f"DELETE FROM {table}", second))
        assert catalog.ingest(log).accepted == 1


def test_a_forgotten_log_can_be_read_again(catalog, tmp_path):
    (tmp_path / "a.log").write_text(ran(DELETE))
    catalog.ingest("a.log")
    catalog.forget(ingest=1)

    assert catalog.ingest("a.log").accepted == 1
    assert catalog.ingest("a.log", namespace="postgres://other:5432").accepted == 1


def test_connections_carry_over_from_one_file_to_the_next(catalog, tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    (folder / "z.log").write_text(ran("SET search_path = mart") + line(f"statement: {DELETE}"))
    catalog.ingest(folder)
    (folder / "a.log").write_text(line("duration: 9000.000 ms", 9) + ran(DELETE, 10))

    catalog.ingest(folder)

    profile = catalog.profile("bank.mart.totals")
    assert (profile.runs, profile.metrics["duration_seconds"].max) == (2, 9)


@pytest.mark.parametrize("log_format", SUFFIXES)
def test_a_log_read_as_it_is_written_gives_what_the_whole_gives(
    bank, tmp_path, log_format, monkeypatch
):
    monkeypatch.setenv("DOWNRIVER_LITERAL_KEY", "the same for both stores")
    with bank.connect(log_statement="all") as connection:
        connection.execute("DELETE FROM totals\nWHERE region = %s\nAND amount > 1", ["ö\n"])
        with pytest.raises(Exception, match="duplicate key"):
            connection.execute("INSERT INTO orders SELECT * FROM orders")
    whole = bank.log(log_format).read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(whole) if byte == ord("\n")]
    growing = tmp_path / "growing.log"

    def read(store, cuts):
        with downriver.open(tmp_path / store) as catalog:
            for cut in cuts:
                growing.write_bytes(whole[:cut])
                catalog.ingest(growing)
            return statements(catalog), catalog.profile("totals"), catalog.profile("orders")

    cuts = sorted({*line_ends, *(end - 9 for end in line_ends), *(end + 9 for end in line_ends)})
    assert read("pieces.db", [cut for cut in cuts if cut > 0]) == read("whole.db", [len(whole)])


def test_a_half_written_entry_waits(catalog, tmp_path):
    log = tmp_path / "postgresql.log"
    whole = ran("DELETE FROM a") + ran("DELETE FROM b\nWHERE n > 12345", 1)
    log.write_text(whole[:-3])

    report = catalog.ingest(log)

    assert (report.accepted, report.rejected) == (1, ())
    assert report.notices[-1].where == f"{log}:2"
    log.write_text(whole)
    catalog.ingest(log)
    assert statements(catalog) == ["DELETE FROM a", "DELETE FROM b\nWHERE n > 12345"]


def test_statements_of_one_second_keep_their_order(catalog, tmp_path):
    script = [sql.format(n) for n in range(20) for sql in ("DROP TABLE t{}", "CREATE TABLE t{} ()")]
    lines = [ran(sql, pid=pid).replace(".000 UTC", " UTC") for pid, sql in enumerate(script)]
    (tmp_path / "a.log").write_text("".join(lines))

    catalog.ingest("a.log")

    assert not any(dataset.dropped for dataset in catalog.lineage().datasets)


@pytest.mark.parametrize(
    "bad",
    [
        "INSERT INTO a SELECT FROM WHERE (",
        "SELECT " + "(" * 5_000 + "1" + ")" * 5_000,
        "SELECT 1" + "+x" * 500_000,
        "SELECT '" + "x" * 2 * MAX_ENTRY_BYTES + "'",
        "SELECT 1" + ("\n+ 1" + " " * 1_000) * 3_000,
    ],
    ids=["unparseable", "deep", "many tokens", "one long line", "many lines"],
)
def test_a_bad_statement_is_rejected_with_its_place(catalog, tmp_path, bad):
    (tmp_path / "a.log").write_text(ran(DELETE) + ran(bad, 1) + ran(DELETE, 2))

    report = catalog.ingest("a.log")

    # A statement that names a table also leaves a gap on it.
    assert report.accepted == (3 if "INTO a" in bad else 2)
    assert [problem.where for problem in report.rejected] == ["a.log:2"]


def test_a_bulk_insert_is_not_too_long(catalog, tmp_path):
    rows = ",\n".join(f"(-{number}, 'it''s; )', NULL)" for number in range(50_000))
    (tmp_path / "a.log").write_text(ran(f"INSERT INTO a (x, y, z) VALUES {rows} RETURNING x"))

    catalog.ingest("a.log")

    (stored,) = statements(catalog)
    assert stored.endswith(") RETURNING x")
    assert "it'" not in stored


@pytest.mark.parametrize("log_format", ["csvlog", "jsonlog"])
def test_an_entry_cut_by_a_crash_spoils_no_other(bank, catalog, log_format):
    bank.run(*[DELETE] * 3)
    log = bank.log(log_format)
    first, second, *rest = log.read_text().splitlines(keepends=True)
    log.write_text("".join([first, second[: second.index("FROM")], "\n", *rest]))

    report = catalog.ingest(log)

    assert (report.accepted, [problem.where for problem in report.rejected]) == (2, [f"{log}:2"])


def test_a_compressed_log_that_is_cut_short_gives_what_it_has(catalog, tmp_path):
    whole = gzip.compress("".join(ran(DELETE, second) for second in range(900)).encode())
    (tmp_path / "a.log.gz").write_bytes(whole[:-20])
    assert "cut short" in reasons(catalog.ingest("a.log.gz").rejected)

    (tmp_path / "a.log.gz").write_bytes(whole)
    catalog.ingest("a.log.gz")

    assert catalog.profile("totals").runs == 900


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (f"LOG:  statement: {DELETE}\n".encode(), "put %m in log_line_prefix"),
        (f"Mar  1 02:00:00 db postgres[7]: [5-1] {ran(DELETE)}".encode(), "syslog"),
        (ran(DELETE, zone="XYZ").encode(), "unknown time zone XYZ"),
    ],
)
def test_an_unusable_log_says_what_to_change(catalog, tmp_path, content, advice):
    (tmp_path / "a.log").write_bytes(content)

    assert advice in reasons(catalog.ingest("a.log").rejected)


def test_a_log_without_statements_says_what_to_switch_on(catalog, tmp_path):
    (tmp_path / "a.log").write_text(line("checkpoint starting: time"))

    assert "log_min_duration_statement" in reasons(catalog.ingest("a.log").notices)


def test_windows_line_ends_are_read(catalog, tmp_path):
    text = "noise from a script\n" + ran("DELETE FROM a\nWHERE größe > 1")
    (tmp_path / "a.log").write_bytes(text.replace("\n", "\r\n").encode())

    catalog.ingest("a.log")

    assert statements(catalog) == ["DELETE FROM a\nWHERE größe > 1"]


@pytest.mark.parametrize(
    ("zone", "utc"),
    [("CET", "01:00"), ("CEST", "00:00"), ("EST", "07:00"), ("+0530", "20:30"), ("-03", "05:00")],
)
def test_time_zones(catalog, tmp_path, zone, utc):
    (tmp_path / "a.log").write_text(ran(DELETE, zone=zone))

    catalog.ingest("a.log")

    assert f"{catalog.profile('totals').last_run:%H:%M}" == utc


def test_an_ambiguous_zone_waits_until_it_is_named(command, catalog, tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text(ran(DELETE, zone="CST"))
    monkeypatch.setenv("TZ", "UTC")
    assert "CST may be UTC-06:00 or" in command.run("ingest", "a.log", status=2).stderr
    assert catalog.status().events == 0

    monkeypatch.setenv("TZ", "Asia/Shanghai")
    command.run("ingest", "a.log")

    assert f"{catalog.profile('totals').last_run:%H:%M}" == "18:00"


def test_the_end_of_summer_time_is_not_ambiguous(catalog, tmp_path):
    (tmp_path / "a.log").write_text(line("ready", zone="PDT") + ran(DELETE, zone="PST"))

    assert not catalog.ingest("a.log").rejected
    assert f"{catalog.profile('totals').last_run:%H:%M}" == "10:00"


@pytest.mark.parametrize(
    ("prefix", "tab"),
    [
        pytest.param("db-1  | ", "\t", id="docker compose"),
        pytest.param("2026-03-01T02:00:00.123456789Z ", "\t", id="timestamps"),
        pytest.param("db_1 | 2026-03-01T03:00:00.1+01:00 ", "\t", id="both"),
        pytest.param("Mar 01 02:00:00 db postgres[5]: ", " " * 8, id="journalctl"),
    ],
)
def test_a_collectors_prefix_cuts_no_statement_short(catalog, tmp_path, prefix, tab):
    sql = "DELETE FROM a\nWHERE id IN (SELECT id FROM b)"
    lines = (ran(sql) + ran(sql, 1)).replace("\t", tab).splitlines(keepends=True)
    (tmp_path / "a.log").write_text("".join(prefix + line for line in lines))

    catalog.ingest("a.log")

    assert statements(catalog) == [sql, sql]
