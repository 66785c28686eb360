"""Find by column lineage which columns vary by themselves, and which the edits reach."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import sqlglot
from sqlglot import exp

from downriver.impact.diff.table_effects import UNAFFECTED
from downriver.model.changes import Outcome
from downriver.model.definitions import Definition
from downriver.model.names import has_suffix, is_same_table, mentions
from downriver.model.roles import Role
from downriver.rehearsal.verification.project import Project
from downriver.sql import ColumnEdge, SqlLineage, split_statements, sql_lineage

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
MARKED = f"(SELECT v FROM {MARK})"
# These read a routine's body too, which is one statement to the splitter.
STEP = re.compile(r"(?:'[^']*'|--.*|/\*(?s:.*?)\*/|[^;])+")
COMMENT_OR_TEXT = re.compile(r"'[^']*'|--.*|/\*(?s:.*?)\*/")
OF_DATA = re.compile(r"\b(?:select|from|insert|update|merge|values|execute|call)\b", re.IGNORECASE)
LOGS = re.compile(r"\b(?:raise|print)\s+(?:\w+\s+)?''", re.IGNORECASE)
ASSIGNS = re.compile(
    r"(?:.*\b(?:declare|begin|then|else|loop)\b)?\s*(\w+)[^:]*:=", re.IGNORECASE | re.DOTALL
)
Marked = Mapping[str, Collection[str]]


class ColumnFlow:
    """Columns and tables go by their names in lower case."""

    def __init__(self, project: Project, columns_of: Callable[[str], Collection[str]]) -> None:
        self._project, self._columns_of = project, columns_of
        self._lineages: dict[str, SqlLineage] = {}
        self._varying: dict[str, set[str]] = {}
        self._stamps: dict[str, set[str]] = {}
        """The columns that only a default fills, the same in both versions, and their copies."""

    def varying(self, table: str) -> set[str]:
        """Find the columns that come from the clock or from chance."""
        for name in self._project.upstream_first([table], but=self._varying):
            found, sql = self._project.new[name], self._marked_sql(name)
            own = {MARK: {ROWS}} if MARK in sql else {}
            inputs = {one: self._varying.get(one, set()) for one in self._project.inputs[name]}
            varying = self.carried(name, inputs | own)
            defaults = _varying_defaults(found)
            varying.update(defaults)
            self._stamps[name] = self._stamps_of(name, defaults) if varying else set()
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
        reached, name = self.reached(table), column.lower()
        return name in reached or (ROWS in reached and name not in self._stamps.get(table, ()))

    def carried(self, table: str, marked: Marked) -> set[str]:
        """Find the columns that are made from marked ones. What is not understood counts."""
        inputs = [name for name in (*self._project.inputs[table], MARK) if marked.get(name)]
        if not inputs:
            return set()
        lineage = self._lineage(table)
        has_all_rows = any(ROWS in marked[name] for name in inputs if name != MARK)
        found = {ROWS} if has_all_rows or lineage.unresolved or not lineage.columns else set()
        for edge in self._edges(table):
            for name in (name for name in inputs if has_suffix(edge.source.lower(), name)):
                is_marked = name == MARK or edge.source_column.lower() in {*marked[name], "*"}
                if is_marked and edge.role is not Role.UNUSED:
                    found.add((edge.target_column or ROWS).lower())
        return found

    def _stamps_of(self, table: str, defaults: Mapping[str, str]) -> set[str]:
        old, edges = self._project.old.get(table), self._edges(table)
        steady = defaults.items() & (_varying_defaults(old) if old else {}).items()
        sources = [(one, self._stamps.get(one, ())) for one in self._project.inputs[table]]
        stamps, filled = {name for name, _ in steady}, set[str]()
        for edge in edges:
            is_copy = edge.role is Role.IDENTITY and any(
                edge.source_column.lower() in names and has_suffix(edge.source.lower(), one)
                for one, names in sources
            )
            (stamps if is_copy else filled).add((edge.target_column or ROWS).lower())
        return set() if self._lineage(table).unresolved else stamps - filled

    def _edges(self, table: str) -> list[ColumnEdge]:
        """List the edges into a table, whose SQL may be a routine that writes others too."""
        edges = self._lineage(table).columns
        return [e for e in edges if e.target and is_same_table(e.target.lower(), table)] or [*edges]

    def _marked_sql(self, table: str) -> str:
        """Make each value that varies a column of one table, so that lineage follows it."""
        found = self._project.new[table]
        if found.sql is None or found.resource_type == "seed":
            return ""
        sql = _marked(found.sql, found.context.code)
        return RUN_VALUE.sub(
            lambda text: MARKED if _is_of_the_run(text[1], found) else text[0], sql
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


def _marked(sql: str, assignments: Collection[str]) -> str:
    """Mark what varies where it can reach a table, and not where a routine only times itself."""
    variables: set[str] = set()

    def mark(step: re.Match[str]) -> str:
        code = COMMENT_OR_TEXT.sub(lambda text: "''" if text[0][0] == "'" else " ", step[0])
        assigned = ASSIGNS.match(code)
        if assigned and not OF_DATA.search(assigned[0]):
            if VARIES.search(step[0]) or (variables and mentions(code, variables)):
                variables.add(assigned[1])
        elif OF_DATA.search(LOGS.split(code)[0]):
            uses = [rf"(?<![\w.]){name}\b" for name in sorted(variables)]
            return re.sub("|".join([VARIES.pattern, *uses]), MARKED, step[0], flags=re.IGNORECASE)
        return step[0]

    # The assignments around a routine's statement are in no order, and one may use another.
    known = -1
    while known < len(variables):
        known = len(variables)
        STEP.sub(mark, ";".join(assignments))
    return STEP.sub(mark, sql) if variables or VARIES.search(sql) else sql


def _varying_defaults(definition: Definition) -> dict[str, str]:
    """Find the columns whose default is the time or a random value, each with that default."""
    found, sql = {}, definition.sql or ""
    if not (mentions(sql, ["default"]) and VARIES.search(sql)):
        return {}
    for statement in split_statements(sql, definition.dialect):
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            is_ddl = re.search(r"\b(?:create|alter)\b[\w\s]*\btable\b", statement.text, re.I)
            tree = sqlglot.parse_one(statement.text, definition.dialect) if is_ddl else exp.null()
            for column in tree.find_all(exp.ColumnDef, exp.AlterColumn):
                default = column.find(exp.DefaultColumnConstraint) or column.args.get("default")
                if default and VARIES.search(text := default.sql(definition.dialect)):
                    found[column.name.lower()] = text
    return found


def _is_python_of_chance(definition: Definition) -> bool:
    return not definition.sql and PYTHON_VARIES.search(definition.source or "") is not None


def _is_of_the_run(value: str, definition: Definition) -> bool:
    is_written = definition.source is None or value in definition.source
    return not is_written and "00:00:00" not in value and "23:59:59" not in value
