"""OVERLAP"""

from downriver.sources.tabular.delimited import column_name
from downriver.sources.tabular.locale import NULLS

__all__ = ["NULLS", "column_name"]
