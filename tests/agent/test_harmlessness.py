"""A job does the same with the agent as without it."""

from pathlib import Path

import pytest

BREAKING_THE_AGENT = """
import sys
def broken(*arguments, **keywords):
    raise OSError("broken")
for name, module in list(sys.modules.items()):
    if name == "_downriver_agent.calls":
        module.CallStats.sample = broken
    if name == "_downriver_agent.startup":
        __import__("_downriver_agent.statements", fromlist=["*"]).Statement.executed = broken
"""


def test_the_libraries_cannot_tell(jobs):
    job = jobs.named("noticing_libraries")
    bare = jobs.run(job, agent=False)

    assert jobs.run(job, agent=True) == bare
    assert bare[0] == 0
    assert bare[2].count("ChainedAssignmentError") >= 3
    assert jobs.calls()["pandas.DataFrame.query"] == 1


def test_python_cannot_tell(plain_jobs):
    job = plain_jobs.named("noticing_python")
    bare = plain_jobs.run(job, agent=False)

    assert plain_jobs.run(job, agent=True) == bare
    assert bare[2].endswith("KeyError: 'the end'\n")
    assert plain_jobs.calls()["etl.waiting"] == 1


def test_an_error_of_a_database_has_the_same_traceback(plain_jobs):
    job = plain_jobs.written("import sqlite3\nsqlite3.connect(':memory:').execute('SELECT x')")

    assert plain_jobs.run(job, agent=True) == plain_jobs.run(job, agent=False)


@pytest.mark.parametrize("trouble", ["full disk", "folder gone", "fault"])
def test_the_agents_trouble_is_its_own(plain_jobs, trouble, monkeypatch):
    job = plain_jobs.named("noticing_python")
    options = {}
    if trouble == "full disk":
        # Python 3.9 would leave a cut-off file in its cache of bytecode.
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        options = {"under": ["prlimit", "--fsize=100"]}
    elif trouble == "folder gone":
        plain_jobs.reports.rmdir()
    else:
        Path("site").mkdir()
        Path("site/sitecustomize.py").write_text(BREAKING_THE_AGENT)
        options = {"path": [Path("site").resolve()]}

    assert plain_jobs.run(job, agent=True, **options) == plain_jobs.run(job, agent=False, **options)
    if trouble == "fault":
        assert any("the agent failed" in gap for gap in plain_jobs.gaps())


def test_the_jobs_own_sitecustomize_runs(plain_jobs):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('customised')\nMARK = 1")
    line = ("-c", "import sitecustomize; print(sitecustomize.MARK)")

    assert plain_jobs.run(*line, agent=True, path=["site"]) == (0, "customised\n1\n", "")


def test_dbt_and_sparks_workers_are_left_alone(jobs):
    Path("pyspark").mkdir()
    for program in ("dbt", "pyspark/__init__.py", "pyspark/daemon.py", "dbt_helper.py"):
        Path(program).write_text("pass")

    jobs.run("dbt", "build", agent=True)
    jobs.run("-m", "pyspark.daemon", "pyspark.worker", agent=True)
    assert not list(jobs.reports.iterdir())
    jobs.run("dbt_helper.py", agent=True)
    assert list(jobs.reports.iterdir())


def test_memory_does_not_grow_with_calls(jobs):
    job = jobs.written("""
import gc, sqlite3, sys
import pandas as pd
orders, database = pd.read_csv("orders.csv"), sqlite3.connect(":memory:")
def step(number, text):
    if number % 10 == 0:
        orders["amount"] + number
    database.execute(f"SELECT {number}")
def blocks_after(numbers):
    for number in numbers:
        step(number, str(number))
    gc.collect()
    return sys.getallocatedblocks()
before = blocks_after(range(4_000))
print(blocks_after(range(4_000, 40_000)) - before)
""")
    bare, watched = (int(jobs.run(job, agent=agent)[1]) for agent in (False, True))

    assert watched - bare < 2_000
    assert jobs.calls()["etl.step"] == 40_000


def test_counting_stops_at_a_limit_and_says_so(jobs_on):
    jobs = jobs_on("ours")
    seen = jobs.watch(jobs.written("def tiny(): pass\nfor _ in range(150_000): tiny()"))

    assert seen.gaps == ["calls of etl.tiny were counted only up to 100000 a process"]


def test_long_and_branching_functions_compute_the_same(plain_jobs):
    job = plain_jobs.named("probed_standard_library")

    assert plain_jobs.run(job, agent=True) == plain_jobs.run(job, agent=False)
    assert plain_jobs.calls()["own__pydecimal.Decimal.__pow__"] == 4


def test_a_debugger_sees_the_jobs_variables(plain_jobs):
    job = plain_jobs.written("""
import sys
def tracer(frame, event, value):
    if frame.f_code.co_name == "double" and event == "return":
        print(frame.f_lineno, frame.f_locals, value)
    return tracer
def double(number):
    twice = number * 2
    return twice
sys.settrace(tracer)
print(double(2))
""")

    assert plain_jobs.run(job, agent=True) == plain_jobs.run(job, agent=False)


FAILING_TO_SAMPLE = "import sys; sys.modules['_downriver_agent.calls'].CallStats.sample = None"
ALARMED_WHILE_THE_AGENT_WRITES = """
import os, signal

def interrupt(number, frame):
    raise TimeoutError

def first_called_now():
    pass

signal.signal(signal.SIGALRM, lambda *arguments: interrupt(*arguments))
write = os.write
os.write = lambda *_: (setattr(os, "write", write), signal.raise_signal(signal.SIGALRM))
try:
    first_called_now()
except TimeoutError:
    print("interrupted")
"""


@pytest.mark.parametrize("sitecustomize", ["", FAILING_TO_SAMPLE], ids=["a call", "its own fault"])
def test_the_jobs_alarm_is_not_lost_while_the_agent_writes_down(plain_jobs, sitecustomize):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(sitecustomize)
    job = plain_jobs.written(ALARMED_WHILE_THE_AGENT_WRITES)

    assert plain_jobs.run(job, agent=True, path=[Path("site").resolve()]) == (
        0,
        "interrupted\n",
        "",
    )
