"""Plug-ins that are registered as an installed package's are, without running pip."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from downriver.plugins import registry

OUTSIDE = Path(__file__).parents[1] / "plugins/outside"


@contextmanager
def installed(folder, kind, **targets):
    (info := folder / "site/acme-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    lines = [f"[downriver.{kind}]", *(f"{name} = {target}" for name, target in targets.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(info.parent)
        patch.syspath_prepend(OUTSIDE)
        registry._installed.cache_clear()
        try:
            yield
        finally:
            registry._installed.cache_clear()
