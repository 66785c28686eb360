"""The manual's examples. Each command is parsed, and run unless it needs an outside system."""

import doctest
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from downriver.cli.app import app
from downriver.model.settings import Settings
from tests.public.manual import PAGES, blocks
from tests.public.workspace import fill_workspace
from tests.support.example import shared_example

OUTSIDE = re.compile(
    r"://|\b(dbt|spark|spark-submit|airflow|docker|serve|demo|alerts|publish|some-command)\b"
    r"|target/|/var/|export\.sh|history\.csv|events\.jsonl\.gz|warehouse\.duckdb|shop\.duckdb"
    r"|23d6d77d|shop\.load|my_dbt_project|forget|--job nightly"
)
"""A program, server or history of the reader's own. What follows in its block may need it too."""


def lines_of(block):
    return [line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines()]


def calls_in(line):
    for found in re.finditer(r"(?:^|[|&(] ?|=\S+ )downriver (.*?)(?= [|&>#]|\)|$)", line):
        yield shlex.split(found[1])


def examples(language):
    return [
        pytest.param(page, block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, language), 1)
    ]


@pytest.mark.parametrize(("page", "block"), examples("sh"))
def test_commands_are_spelled_rightly(page, block):
    for words in (words for line in lines_of(block) for words in calls_in(line)):
        command, words = get_command(app), words[2:] if words[0] == "--store" else words
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        assert command.make_context("downriver", words).args == []


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    fill_workspace(folder)
    shared_example(tmp_path_factory).run("copy", folder / ".downriver/store.db")
    return folder


def runnable(block):
    lines = lines_of(block)
    ends = [n for n, line in enumerate(lines) if OUTSIDE.search(line.partition(" #")[0])]
    return [words for line in lines[: min(ends, default=None)] for words in calls_in(line)]


@pytest.mark.parametrize(("page", "block"), [e for e in examples("sh") if runnable(e.values[1])])
def test_commands_run(page, block, workspace, tmp_path, command):
    """On the demo's store, unless the block begins by filling one."""
    shutil.copytree(workspace, tmp_path, dirs_exist_ok=True)
    command.store = tmp_path / ".downriver/store.db"
    if runnable(block)[0][0] in ("ingest", "watch", "infer"):
        shutil.rmtree(command.store.parent)
    for words in runnable(block):
        for name in (word for word in words if word.endswith(".jsonl") and "/" not in word):
            Path(name).write_text(blocks(page, "json")[0])
        if words[0] == "watch":
            command.run(*(sys.executable if word == "python" else word for word in words))
            continue
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code in ((0, 1) if "--fail-on" in words else (0,)), done.output


@pytest.mark.parametrize(
    ("page", "block"), [e for e in examples("toml") if not e.values[1].startswith("[project")]
)
def test_settings_load(page, block):
    assert msgspec.convert(tomllib.loads(block), Settings) != Settings()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if ">>> " in p.read_text()], ids=lambda p: p.stem
)
def test_python_examples_run(page):
    assert not doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed
