import json

import pytest

from downriver.plugins.extras import install_command

COMMIT = {"vcs": "git", "commit_id": "3f2a"}


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file:///src/down%20river", "dir_info": {}}, "'/src/down river[plot]'"),
        ({"url": "file:///src/dr", "dir_info": {"editable": True}}, "--editable '/src/dr[plot]'"),
        ({"url": "file:///dist/dr.whl", "archive_info": {}}, "'/dist/dr.whl[plot]'"),
        (
            {"url": "file:///src/dr", "vcs_info": COMMIT},
            "'downriver[plot] @ git+file:///src/dr@3f2a'",
        ),
        ({"url": "https://example.com/dr.whl"}, "'downriver[plot] @ https://example.com/dr.whl'"),
        (None, "'.[plot]', in a clone of Downriver"),
    ],
)
def test_an_extra_is_installed_from_where_downriver_came(origin, arguments):
    assert install_command("plot", origin and json.dumps(origin)) == f"pip install {arguments}"
