"""How many rows a model's run wrote, from its adapter's response."""

from datetime import datetime

from downriver.sources.dbt.formats import Result
from downriver.sources.dbt.ledger import Ledger
from downriver.sources.dbt.project import Project

# Snowflake fills these by itself, so the statement that makes one counts nothing.
FILLED_LATER = ("dynamic_table", "interactive_table", "materialized_view")


class RowCounts:
    """Snowflake answers CREATE TABLE with one row, which says that it did so.

    Its newer adapters put the number of rows inserted in that 1's place, unless there were none.
    So where an adapter is known to count, a bare 1 means an empty table.
    """

    def __init__(self, project: Project, ledger: Ledger, time: datetime) -> None:
        self._project = project
        self._ledger = ledger
        self._time = time

    def learn(self, result: Result) -> None:
        """Call this for each result of an invocation before asking about any."""
        response = result.adapter_response
        if response and self._project.adapter == "snowflake" and self._kind(result) == "table":
            has_counted = response.rows_inserted is not None or (response.rows_affected or 0) > 1
            if has_counted:
                self._ledger.note_row_count(self._time)

    def written_by(self, result: Result) -> int | None:
        response, kind = result.adapter_response, self._kind(result)
        rows = response.rows_affected if response else None
        if response is None or rows is None or not 0 <= rows < 2**63 or kind == "view":
            return None
        if self._project.adapter != "snowflake" or rows != 1:
            return int(rows)
        changed = (response.rows_inserted, response.rows_updated, response.rows_deleted)
        if kind in FILLED_LATER:
            return None
        if any(count is not None for count in changed):
            return int(any(changed))
        if kind == "table":
            return 0 if self._ledger.counts_rows_at(self._time) else None
        return 1

    def _kind(self, result: Result) -> str | None:
        return self._project.nodes[result.unique_id].config.materialized
