"""Input of any size is streamed, or refused with the limit that it is past."""

import gzip
import json
import re
import subprocess

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from downriver.sources import files, intake, json_values
from downriver.sources.files import InputFile
from tests.support.capped import COMMAND, run_capped
from tests.support.events import event

FIRST, LAST = (json.dumps(event(job)).encode() for job in ("first", "last"))
MIB = 1 << 20
# The memory that is left to a reader, so that none of these inputs could be held.
TIGHT = "resource.setrlimit(resource.RLIMIT_AS, (768 << 20, 768 << 20))\n" + COMMAND


def swollen(path, start, filler, mebibytes, end=b""):
    """A small file of concatenated frames, which unpacks to this size."""
    pack = gzip.compress if path.suffix == ".gz" else zstandard.compress
    path.write_bytes(pack(start) + pack(filler * (MIB // len(filler))) * mebibytes + pack(end))
    return path


def ingest(source, status, **options):
    return json.loads(
        run_capped(TIGHT, "ingest", source, "--json", status=status, **options).stdout
    )


def test_an_array_of_a_gigabyte_streams(tmp_path):
    padded = FIRST + b"," + b" " * (MIB // 2)
    report = ingest(
        swollen(tmp_path / "a.json.zst", b"[", padded[: MIB // 2], 1024, LAST + b"]"), 0
    )
    assert (report["accepted"], report["duplicates"]) == (2, 2047)


def test_indented_objects_stream_from_a_pipe(tmp_path):
    padded = json.dumps(event("first"), indent=1).encode().ljust(MIB - 1) + b"\n"
    swollen(tmp_path / "a.gz", b"", padded, 100, LAST)
    with subprocess.Popen(["gzip", "-dc", "a.gz"], stdout=subprocess.PIPE) as unpacking:
        report = ingest("-", 0, stdin=unpacking.stdout)
    assert (report["accepted"], report["duplicates"]) == (2, 99)


HISTORY = b"query_id,query_text,start_time,total_elapsed_time,execution_status\n"
MANIFEST = b'{"metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json"'
ASPECT = b'[{"entityUrn": "urn:li:dataset:x", "aspect": "'


def test_what_cannot_stream_is_refused_with_its_limit(tmp_path):
    (folder := tmp_path / "in").mkdir()
    swollen(folder / "line.jsonl.zst", FIRST + b'\n{"eventTime": "', b"x", 800, b'"}\n' + LAST)
    swollen(folder / "parts.json.gz", b'[{"eventTime": [', b"[],", 800)
    swollen(folder / "datahub.json.zst", ASPECT, b"x", 800)
    swollen(folder / "history.csv.zst", HISTORY, b"x", 800)
    swollen(folder / "manifest.json.zst", MANIFEST, b" ", 800)
    report = ingest(folder, 1)
    assert report["accepted"] == 2
    reasons = {found["where"].rpartition("/")[2]: found["reason"] for found in report["rejected"]}
    for where, limit in {
        "line.jsonl.zst:2": "64 MiB",
        "parts.json.gz:1": "4,000,000 parts",
        "datahub.json.zst:1": "64 MiB",
        "history.csv.zst": "64 MiB",
        "manifest.json.zst": "512 MiB",
    }.items():
        assert f"over the limit of {limit}" in reasons[where]


def test_endless_input_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_PIPED", 32 * MIB)
    with pytest.raises(files.InputError, match="piped input is over the limit of 32 MiB"):
        files.open_file("/dev/zero")


def test_input_that_is_all_faults_is_given_up(catalog, monkeypatch):
    monkeypatch.setattr(intake, "MAX_REJECTED", 50)
    report = catalog.ingest(event("first"), iter(dict, None))
    assert (report.accepted, len(report.rejected)) == (1, 51)
    assert "the rest was not read" in report.rejected[-1].reason


VALUES = st.sampled_from(
    [
        '{"a": 1}',
        '{"a": [true, null, -1.5e3, "\\u00e9 \\" }"], "b": "' + "long " * 60 + '"}',
        '{\n  "a": {\n    "b": [1,\n 2]\n  }\n}',
        '{"a": tru}',
        '{"a": 1 "b": "' + "x" * 700 + '"}',
        "12345",
    ]
)


@settings(max_examples=150)
@given(st.lists(VALUES, max_size=30), st.sampled_from([",", ",\n", "\n"]), st.integers(64, 200))
def test_where_the_blocks_end_changes_nothing(values, between, block):
    file = InputFile("f", f"[{between.join(values)}]".encode())

    def read():
        """Without columns, which are given only where a line's start is in view."""
        return [re.sub(r", column \d+", "", repr(item)) for item in json_values.read_values(file)]

    at_once = read()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "BLOCK", block)
        assert read() == at_once
