"""What the three formats share."""

import re
from abc import ABC, abstractmethod
from datetime import UTC

from downriver.sources.query_logs.formats import Beginning, Defaults
from downriver.sources.query_logs.postgres.parser import PostgresParser
from downriver.sources.query_logs.postgres.records import Record
from downriver.sources.query_logs.postgres.times import read_time


class PostgresFormat(ABC):
    dialect = "postgres"
    default_namespace = "postgres://localhost:5432"
    how_to_log_statements = "set log_min_duration_statement = 0 and lc_messages = 'C'"
    first_line: re.Pattern[str]
    """Matches an entry's first line, with its `time`."""

    @abstractmethod
    def record(self, text: str) -> Record | None:
        """None for text that is not the server's. Raises `InputError` where it is malformed."""

    def recognises(self, head: str) -> bool:
        return bool(self.first_line.search(head))

    def beginning(self, head: str) -> Beginning | None:
        first = self.first_line.search(head)
        if first is None:
            return None
        line_end = head.find("\n", first.end())
        text = head[: first.end() + 1_000 if line_end < 0 else min(line_end, first.end() + 1_000)]
        return Beginning(read_time(first["time"]).astimezone(UTC), text)

    def parser(self, defaults: Defaults) -> PostgresParser:
        return PostgresParser(self.record, defaults)
