"""Turn SQL text into column lineage, behaviour and a form that is safe to store. No I/O."""

from downriver.sql.analysis import SqlBehaviour, analysis_of, behaviour
from downriver.sql.dialects import known_dialect
from downriver.sql.lineage.extraction import ColumnEdge, SqlLineage, sql_lineage
from downriver.sql.lineage.script import Unresolved
from downriver.sql.redaction import redact, redact_binds
from downriver.sql.text.lexer import UNCLOSED_COMMENT, UNCLOSED_QUOTE
from downriver.sql.text.splitting import Statement, split_statements

__all__ = [
    "UNCLOSED_COMMENT",
    "UNCLOSED_QUOTE",
    "ColumnEdge",
    "SqlBehaviour",
    "SqlLineage",
    "Statement",
    "Unresolved",
    "analysis_of",
    "behaviour",
    "known_dialect",
    "redact",
    "redact_binds",
    "split_statements",
    "sql_lineage",
]
