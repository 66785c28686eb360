"""The `sql` command."""

from downriver.cli.options import AsJson, DefaultDatabase, DefaultSchema, Dialect, argument, option
from downriver.cli.terminal import print_json, show, table, warn
from downriver.model.formatting import format_column
from downriver.sources.sql_text import read_schema_file, read_sql_file
from downriver.sql import SqlLineage, sql_lineage

RESULT = "(result)"


def sql(
    file: str = argument("FILE", "A file of SQL, or - for stdin."),
    dialect: Dialect = None,
    default_database: DefaultDatabase = None,
    default_schema: DefaultSchema = None,
    schema: str | None = option(
        "FILE", 'JSON like {"db.s.t": ["a", "b"]}, so that * can be resolved.'
    ),
    as_json: AsJson = False,
) -> None:
    """Show the lineage of SQL text. Stores nothing."""
    found = sql_lineage(
        read_sql_file(file),
        dialect=dialect,
        schema=read_schema_file(schema) if schema else None,
        default_database=default_database,
        default_schema=default_schema,
    )
    print_json(found.to_dict()) if as_json else _show_lineage(found, file)


def _show_lineage(lineage: SqlLineage, file: str) -> None:
    rows: list[tuple[str, str, str]] = []
    for edge in lineage.columns:
        target = format_column(edge.target or RESULT, edge.target_column)
        rows.append((target, edge.role, f"{edge.source}.{edge.source_column}"))
    explained = {(edge.source, edge.target) for edge in lineage.columns}
    rows += [
        (to, "table", source) for source, to in lineage.tables if (source, to) not in explained
    ]
    show(table(["column", "role", "from"], rows) if rows else "No lineage.")
    for gap in lineage.unresolved:
        warn(f"Not resolved: {file}:{gap.line}: {gap.reason}")
