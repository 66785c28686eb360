"""Data lineage, job behaviour, incidents and change impact.

The names in `__all__` are the public API. Each loads on first use, so the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from downriver.api.catalog import Catalog
    from downriver.api.catalog import open_catalog as open
    from downriver.api.profiles import backtest
    from downriver.model.errors import DownriverError
    from downriver.sql import sql_lineage

__all__ = ["Catalog", "DownriverError", "backtest", "open", "sql_lineage"]

_HOMES = {
    "Catalog": ("downriver.api.catalog", "Catalog"),
    "DownriverError": ("downriver.model.errors", "DownriverError"),
    "backtest": ("downriver.api.profiles", "backtest"),
    "open": ("downriver.api.catalog", "open_catalog"),
    "sql_lineage": ("downriver.sql", "sql_lineage"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'downriver' has no attribute {name!r}")
        module, attribute = _HOMES[name]
        return getattr(import_module(module), attribute)
