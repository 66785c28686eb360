"""Find by column lineage which columns vary by themselves, and which the edits reach."""

import re
from collections.abc import Callable, Collection, Mapping

from downriver.impact.diff.table_effects import UNAFFECTED
from downriver.model.changes import Outcome
from downriver.model.definitions import Definition
from downriver.model.names import has_suffix
from downriver.model.roles import Role
from downriver.rehearsal.verification.project import Project
from downriver.sql import SqlLineage, sql_lineage

ROWS = "*"
"""Among a table's columns, it stands for which rows there are, and so for every column."""

RANDOM = (
    r"\b(?:random|rand|randomblob|uuid\w*|gen_random_uuid|generate_uuid|newid|nextval)"
    r"\s*\([^()]*\)"
)
CLOCK = (
    r"\b(?:now|today|getdate|getutcdate|curdate|curtime|sysdatetime|timeofday|unix_timestamp"
    r"|unixepoch|get_current_time(?:stamp)?|(?:clock|statement|transaction)_timestamp)\s*\(\s*\)"
    r"|\b(?:(?:current|utc)_(?:date|datetime|time|timestamp)|localtime(?:stamp)?|sysdate)\b"
    r"(?:\s*\(\s*\d*\s*\))?|'now'"
)
VARIES = re.compile(f"{RANDOM}|{CLOCK}", re.IGNORECASE)
SAMPLES = re.compile(r"\b(?:tablesample|using\s+sample)\b", re.IGNORECASE)
PYTHON_VARIES = re.compile(r"random|uuid|\.(?:now|utcnow|today|sample)\(")
# What dbt may have written into the SQL about its own run: a time of day, or an id.
RUN_VALUE = re.compile(
    r"(?:\btimestamp\w*\s*)?'"
    r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^']*|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})'",
    re.IGNORECASE,
)
MARK = "downriver_varies"
Marked = Mapping[str, Collection[str]]


class ColumnFlow:
    """Columns and tables go by their names in lower case."""

    def __init__(self, project: Project, columns_of: Callable[[str], Collection[str]]) -> None:
        self._project, self._columns_of = project, columns_of
        self._lineages: dict[str, SqlLineage] = {}
        self._varying: dict[str, set[str]] = {}

    def varying(self, table: str) -> set[str]:
        """Find the columns that come from the clock or from chance."""
        for name in self._project.upstream_first([table], but=self._varying):
            found, sql = self._project.new[name], self._marked_sql(name)
            own = {MARK: {ROWS}} if MARK in sql else {}
            inputs = {one: self._varying.get(one, set()) for one in self._project.inputs[name]}
            varying = self.carried(name, inputs | own)
            # Readers ask only whether a snapshot's `valid_to`, its fourth column, is null.
            varying.update(list(found.build.extra_columns)[:3])
            if SAMPLES.search(sql) or _is_python_of_chance(found):
                varying.add(ROWS)
            self._varying[name] = varying
        return self._varying[table]

    def reached(self, table: str) -> set[str]:
        """Find the columns whose values the edits may change."""
        effect = self._project.effects.get(table, UNAFFECTED)
        if effect.is_doubtful or effect.outcome is Outcome.FAILS:
            return {ROWS}
        reached = {(edit.column or ROWS).lower() for edit in effect.differences}
        return reached or (set() if effect.outcome is Outcome.UNAFFECTED else {ROWS})

    def is_reached(self, table: str, column: str) -> bool:
        return not self.reached(table).isdisjoint({ROWS, column.lower()})

    def carried(self, table: str, marked: Marked) -> set[str]:
        """Find the columns that are made from marked ones. What is not understood counts."""
        inputs = [name for name in (*self._project.inputs[table], MARK) if marked.get(name)]
        if not inputs:
            return set()
        lineage = self._lineage(table)
        has_all_rows = any(ROWS in marked[name] for name in inputs if name != MARK)
        if has_all_rows or lineage.unresolved or not lineage.columns:
            return {ROWS}
        found = set()
        for edge in lineage.columns:
            for name in (name for name in inputs if has_suffix(edge.source.lower(), name)):
                is_marked = name == MARK or edge.source_column.lower() in {*marked[name], "*"}
                if is_marked and edge.role is not Role.UNUSED:
                    found.add((edge.target_column or ROWS).lower())
        return found

    def _marked_sql(self, table: str) -> str:
        """Make each value that varies a column of one table, so that lineage follows it."""
        found, marked = self._project.new[table], f"(SELECT v FROM {MARK})"
        if found.sql is None or found.resource_type == "seed":
            return ""
        sql = VARIES.sub(marked, found.sql)
        return RUN_VALUE.sub(
            lambda text: marked if _is_of_the_run(text[1], found) else text[0], sql
        )

    def _lineage(self, table: str) -> SqlLineage:
        if table not in self._lineages:
            found = self._project.new[table]
            known = {name: list(self._columns_of(name)) for name in self._project.inputs[table]}
            schema = {name: columns for name, columns in known.items() if columns} | {MARK: ["v"]}
            sql = self._marked_sql(table)
            self._lineages[table] = sql_lineage(
                sql, found.dialect, schema, found.default_database, found.default_schema
            ).without_temporaries()
        return self._lineages[table]


def _is_python_of_chance(definition: Definition) -> bool:
    return not definition.sql and PYTHON_VARIES.search(definition.source or "") is not None


def _is_of_the_run(value: str, definition: Definition) -> bool:
    is_written = definition.source is None or value in definition.source
    return not is_written and "00:00:00" not in value and "23:59:59" not in value
