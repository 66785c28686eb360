"""Each step of each kind of rotation, made to fall between any two of the follower's own."""

import gzip
import itertools
from pathlib import Path
from threading import Event

import pytest
import zstandard

from downriver.plugins.sources import Bookmark, ReadOptions, Rejected, SourceEvent
from downriver.sources.dispatch import open_streams
from tests.sources.query_logs.logs import ran, reasons


def delete(number):
    return f"DELETE FROM t WHERE x = {10**number}"


def append(path, text):
    with path.open("a") as log:
        log.write(text)


def writing(path, content):
    for size in (0, 12, len(content) - 30, len(content)):
        path.write_bytes(content[:size])
        yield


def rename(log):
    log.rename(f"{log}.1")
    yield
    log.touch()
    yield


def copy_and_truncate(log):
    yield from writing(Path(f"{log}.1"), log.read_bytes())
    log.write_bytes(b"")
    yield


def story(log, move, compress):
    """The last statement's table is in `mart` only for one who read the old file's end first."""
    append(log, ran(delete(2), 2) + ran("SET search_path = mart", 3))
    yield
    yield from move(log)
    append(log, ran(delete(3), 4))
    yield
    if compress:
        rotated = Path(f"{log}.1")
        suffix = ".gz" if compress is gzip.compress else ".zst"
        yield from writing(Path(f"{rotated}{suffix}"), compress(rotated.read_bytes()))
        rotated.unlink()
        yield


class Script(Event):
    """Does one thing between each two rounds, then says stop."""

    def __init__(self, *acts):
        super().__init__()
        self._acts = list(acts)

    def wait(self, timeout=None):
        if self._acts:
            self._acts.pop(0)()
        return not self._acts


class Ingests:
    def __init__(self, source):
        self._source = source
        self._bookmarks = {}
        self.jobs = []
        self.rejected = []

    def run(self, follow, on_event=lambda: None):
        def bookmarks(prefix):
            return {key: mark for key, mark in self._bookmarks.items() if key.startswith(prefix)}

        options = ReadOptions("pg", bookmarks=bookmarks, follow=follow)
        for stream in open_streams([str(self._source)], options, None):
            for reading in stream.readings:
                match reading:
                    case SourceEvent(_, event):
                        self.jobs.append(event["job"]["facets"])
                        on_event()
                    case Bookmark(key, value):
                        self._bookmarks[key] = value
                    case Rejected(problem):
                        self.rejected.append(problem)

    @property
    def statements(self):
        return [job["sql"]["query"] for job in self.jobs]


class Interruption:
    """Acts just before the follower's nth look at the disk."""

    def __init__(self, monkeypatch):
        self.act = None
        for name in ("open", "stat", "iterdir"):
            monkeypatch.setattr(Path, name, self._counted(getattr(Path, name)))

    def plan(self, looks, act):
        self._looks, self.act = looks, act

    def _counted(self, look):
        def counted(*arguments, **options):
            if self.act:
                self._looks -= 1
                if self._looks < 0:
                    act, self.act = self.act, None
                    act()
            return look(*arguments, **options)

        return counted


def begin(folder, followed, move, compress):
    folder.mkdir()
    log = folder / "a.log"
    log.write_text(ran(delete(1), 1))
    return Ingests(log if followed == "file" else folder), story(log, move, compress)


def assert_whole(ingests):
    assert not ingests.rejected
    assert ingests.statements == [delete(1), delete(2), delete(3)]
    assert ["mart" in str(job) for job in ingests.jobs] == [False, False, True]


@pytest.mark.parametrize("followed", ["file", "folder"])
@pytest.mark.parametrize("compress", [None, gzip.compress, zstandard.compress])
@pytest.mark.parametrize("move", [rename, copy_and_truncate])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_follower_may_come_at_any_step(tmp_path, followed, move, compress, restarts):
    for done in itertools.count(1):
        ingests, steps = begin(tmp_path / str(done), followed, move, compress)

        def some(steps=steps, done=done):
            some.are_all = len(list(itertools.islice(steps, done))) < done

        if restarts:
            ingests.run(Script())
            some()
            (tmp_path / str(done) / "a.log").touch()
            ingests.run(Script(lambda steps=steps: list(steps)))
        else:
            ingests.run(Script(some, lambda steps=steps: list(steps)))
        assert_whole(ingests)
        if some.are_all:
            break


@pytest.mark.parametrize("followed", ["file", "folder"])
@pytest.mark.parametrize(
    ("move", "done"),
    [(rename, 1), (rename, 4), (rename, 7), (copy_and_truncate, 1), (copy_and_truncate, 4)],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_rotation_may_end_at_any_moment_of_a_round(
    tmp_path, monkeypatch, followed, move, done, restarts
):
    interruption = Interruption(monkeypatch)
    for looks in itertools.count():
        ingests, steps = begin(tmp_path / str(looks), followed, move, gzip.compress)

        def start(steps=steps, looks=looks):
            list(itertools.islice(steps, done))
            interruption.plan(looks, lambda: list(steps))

        def finish(steps=steps):
            finish.was_late, interruption.act = bool(interruption.act), None
            list(steps)

        if restarts:
            ingests.run(Script())
            start()
            ingests.run(Script(finish))
        else:
            ingests.run(Script(start, finish))
        assert_whole(ingests)
        if finish.was_late:
            break
    assert looks > 5


def test_a_log_that_is_truncated_and_refilled_while_it_is_read(tmp_path):
    log = tmp_path / "a.log"
    queries = [f"DELETE FROM t WHERE x = {n} /* {'-' * 9_000} */" for n in range(80)]
    entries = [ran(query, second) for second, query in enumerate(queries)]
    log.write_text("".join(entries[:39]))
    ingests = Ingests(log)

    def rotate():
        if len(ingests.jobs) == 1:
            list(copy_and_truncate(log))
            log.write_text("".join(entries[39:]))

    ingests.run(Script(), rotate)

    assert not ingests.rejected
    assert [query.split()[6] for query in ingests.statements] == [str(n) for n in range(80)]


def test_a_restart_after_a_copy_that_missed_what_we_had_read(tmp_path):
    log = tmp_path / "a.log"
    log.write_text(ran(delete(1), 1) + ran(delete(2), 2))
    ingests = Ingests(log)
    ingests.run(Script())
    (tmp_path / "a.log.1").write_text(ran(delete(1), 1))
    log.write_text(ran(delete(3), 3))

    ingests.run(Script())

    assert ingests.statements == [delete(1), delete(2), delete(3)]


@pytest.mark.parametrize("size", [0, 12, -30])
def test_one_reading_of_a_folder_passes_over_a_half_compressed_copy(tmp_path, size):
    text = ran(delete(1), 1) + ran(delete(2), 2)
    (tmp_path / "a.log.1").write_text(text)
    (tmp_path / "a.log.1.gz").write_bytes(gzip.compress(text.encode())[:size])
    ingests = Ingests(tmp_path)

    ingests.run(None)

    assert (ingests.statements, ingests.rejected) == ([delete(1), delete(2)], [])


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_compressed_log_that_arrives_slowly_is_rejected_only_if_it_stays_cut(
    tmp_path, is_finished
):
    (tmp_path / "a.log").write_text(ran(delete(1), 1))
    packed = gzip.compress((ran(delete(2), 2) + ran(delete(3), 3)).encode())
    arriving, ingests = tmp_path / "b.log.gz", Ingests(tmp_path)

    ingests.run(
        Script(
            lambda: arriving.write_bytes(packed[:-10]),
            lambda: is_finished and arriving.write_bytes(packed),
        )
    )

    assert reasons(ingests.rejected) == ("" if is_finished else "the compressed file is cut short")
    assert not is_finished or ingests.statements == [delete(1), delete(2), delete(3)]
