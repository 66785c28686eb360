"""Workers, each test in a process of its own: only one with a single thread may fork."""

import os
import signal
import subprocess
import sys
from textwrap import dedent

import psutil
import psycopg
import pytest

PRELUDE = """
import os, signal, sys, threading
from functools import partial
from downriver.infer import workers
workers.MIN_SECONDS, parent = 0, os.getpid()
os.sched_getaffinity = lambda _: range(3)
run = partial(workers.Workers(lambda *_: None).run, "stage")
"""


def started(script, *arguments, **options):
    command = [sys.executable, "-c", PRELUDE + dedent(script), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


def output_of(script, *arguments):
    with started(script, *arguments) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output.strip()


def test_results_keep_their_order_and_refer_to_what_is_shared():
    script = """
        shared = [object() for _ in range(9)]
        found = run([lambda one=one: (os.getpid(), one) for one in shared], shared)
        assert [one for _, one in found] == shared
        print(len({pid for pid, _ in found} - {parent}))
    """
    assert output_of(script) == "3"


def test_what_fails_in_a_worker_is_run_in_the_parent():
    script = """
        assert run([lambda: workers.leave_to_parent() or os.getpid()] * 3) == [parent] * 3
        assert [cannot_pickle() for cannot_pickle in run([lambda: lambda: 1] * 3)] == [1, 1, 1]
        try:
            run([lambda: 1 / 0] * 3)
        except ZeroDivisionError:
            print("raised")
    """
    assert output_of(script) == "raised"


def test_where_forking_is_unsafe_or_not_worth_it_all_runs_in_the_parent():
    script = """
        from unittest.mock import patch
        def forks():
            return set(run([os.getpid] * 3)) != {parent}
        for change in (
            patch.object(workers, "MIN_SECONDS", 1e9),
            patch.object(sys, "platform", "darwin"),
            patch.object(os, "sched_getaffinity", lambda _: {0}),
            patch.object(os, "fork", side_effect=BlockingIOError),
        ):
            with change:
                assert not forks()
        assert forks()
        threading.Thread(target=lambda: print(forks())).start()
    """
    assert output_of(script) == "False"


def test_a_killed_worker_is_a_clear_error_and_leaves_no_other():
    script = """
        import psutil
        from downriver.model.errors import DownriverError
        try:
            run([signal.pause, lambda: os.kill(os.getpid(), signal.SIGKILL), signal.pause])
        except DownriverError as error:
            print(error, psutil.Process().children())
    """
    said = output_of(script)
    assert said.startswith("a worker process was killed") and said.endswith("[]")


@pytest.mark.parametrize("ending", ["ctrl-c", "killed"])
def test_workers_end_with_their_parent(ending):
    script = """
        def task():
            os.write(1, b"started\\n")
            signal.pause()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            run([task] * 3)
        except KeyboardInterrupt:
            pass
    """
    with started(script, start_new_session=True) as process:
        assert [process.stdout.readline() for _ in range(3)] == ["started\n"] * 3
        assert len(psutil.Process(process.pid).children()) == 3
        os.killpg(process.pid, signal.SIGINT) if ending == "ctrl-c" else process.kill()
        # The pipes close only once every worker has ended.
        assert process.communicate() == ("", "")


def test_results_do_not_depend_on_the_number_of_workers(shop, postgres, tmp_path):
    marts = shop.write(
        copy="FROM orders",
        stale="SELECT * REPLACE (if(order_id % 20 = 0, 0, freight) AS freight) FROM orders",
        joined="SELECT order_id, upper(last_name) AS who, freight * 100 AS cents "
        "FROM orders JOIN customers USING (customer_id)",
        totals="SELECT customer_id, count(*) AS n, sum(freight) AS total FROM orders GROUP BY 1",
    )
    (marts / "cut.parquet").write_text("PAR1")
    shop.connection.sql("FROM customers").write_csv(str(marts / "people.csv"))
    shop.connection.execute(f"""ATTACH '{tmp_path}/d.duckdb' AS d;
        CREATE TABLE d.sales AS FROM orders; DETACH d""")
    url = postgres.url(postgres.new_database())
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE names (id int PRIMARY KEY, name text)")
        rows = shop.rows("SELECT customer_id, last_name FROM customers")
        cursor.executemany("INSERT INTO names VALUES (%s, %s)", rows)
    script = """
        from downriver.infer.pipeline import infer
        from downriver.infer.scanning import scan
        sources = dict(zip(("shop", "marts", "duck", "server"), sys.argv[1:]))
        read, read_here = scan._read, []
        scan._read = lambda *given: read_here.append(given[1].name) or read(*given)
        with_three = infer(sources, ordered=True)
        print(read_here)
        os.sched_getaffinity = lambda _: {0}
        assert with_three == infer(sources, ordered=True)
        found = with_three.redundancy
        assert found.drifted and len(found.removal_candidates) > 3
    """
    assert output_of(script, shop.folder, marts, tmp_path / "d.duckdb", url) == "['cut']"
