"""TEMP"""

from downriver.lineage.edges import sql_of as sql_of
from downriver.monitoring.lookups import code_of as code_of
