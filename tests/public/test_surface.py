import inspect

import pytest

import downriver
from tests.public.surface import breaks, extended, offered, pinned, shown


def test_a_program_written_against_a_release_keeps_working():
    assert list(breaks(pinned(), offered())) == []


def test_all_that_the_manual_shows_is_pinned():
    assert extended(pinned(), shown(offered())) == pinned(), "run `python -m tests.public.surface`"


def test_what_the_manual_leaves_out_is_free_to_change(tmp_path):
    (page := tmp_path / "page.md").write_text("`f(x, depth=1)`, `GET /a/{id}` and `--all`. g(y)")
    surface = {
        "Catalog.f": ["1=name", "2=at", "depth", "columns"],
        "Catalog.g": ["1=name"],
        "GET /a/{id}": ["limit"],
        "GET /b": [],
        "downriver list": ["--all", "--hidden"],
    }
    assert shown(surface, [page]) == {
        "Catalog.f": ["1=name", "depth"],
        "GET /a/{id}": [],
        "downriver list": ["--all"],
    }


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"f": ["1=name", "depth", "columns"]}, []),
        ({}, ["f is gone"]),
        ({"f": ["1=name!"]}, ["f lost depth"]),
        ({"f": ["1=at", "2=name", "depth"]}, ["f lost 1=name!"]),
        ({"f": ["1=name!", "depth!"]}, ["f now needs depth!"]),
    ],
)
def test_what_counts_as_a_break(now, found):
    assert list(breaks({"f": ["1=name!", "depth"]}, now)) == found


def test_every_public_function_is_documented():
    members = [getattr(downriver, name) for name in downriver.__all__]
    members += [m for name, m in inspect.getmembers(downriver.Catalog) if name[0] != "_"]
    assert [member for member in members if not member.__doc__] == []
